"""Stationary starts, covariates and regressions: gradients, inference, and published fits."""

from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats

import fwdbwd as fb
from fwdbwd.learning.information import _information
from tests.support.fitting import assert_gradient_is_right
from tests.support.places import EXAMPLE_DATA, shared_file
from tests.support.reference import by_recursion

rng = np.random.default_rng(0)
ROWS, NORMAL = rng.dirichlet(np.ones(3), 3), fb.Gaussian([0, 1, 2], [1, 2, 1])
LOGIT = fb.LogitTransition(rng.normal(size=(3, 3)), rng.normal(size=(3, 3, 2)), ["u", "v"])
TABLE = dict(zip("xuv", rng.normal(1, 1, (3, 90)), strict=True))
REGRESSION = fb.Regression([0, 1, 2], rng.normal(0, 0.3, (3, 3)), [1, 2, 1], "u", lags=2)
RICH = fb.HMM(ROWS[0], LOGIT, REGRESSION)
RATES = pd.read_csv(EXAMPLE_DATA / "fedfunds.csv")


@pytest.mark.parametrize(
    ("hmm", "options"),
    [
        (fb.HMM("stationary", ROWS, NORMAL), {}),
        (fb.HMM("stationary", ROWS, NORMAL, initial_time=0), {"pseudocount": 0.5}),
        (fb.HMM("stationary", sparse.csr_array([[0.5, 0.5, 0], [0, 0.2, 0.8], [0.6, 0, 0.4]]), NORMAL), {}),
        (fb.HMM(ROWS[0], 0.9 * ROWS, NORMAL, final=[0.1] * 3, initial_time=0), {"pseudocount": 2}),
        (fb.HMM(ROWS[0], 0.9 * ROWS, NORMAL, final=[0.1] * 3), {"fixed": ["final", "means"]}),
        (RICH, {}),
        (RICH.replace(emission=fb.Independent({"x": REGRESSION})), {}),
    ],
)
def test_gradients_against_finite_differences(hmm, options, piece_rows):
    piece_rows(30)
    assert_gradient_is_right(
        hmm, fb.Sequences.from_lengths(TABLE if hmm.covariates else TABLE["x"], [60, 1, 29]), **options
    )


def plain_answers(rows):
    x, u, v = (TABLE[name][rows] for name in "xuv")
    matrices = special.softmax(
        LOGIT.intercepts + np.einsum("ijp,pt->tij", LOGIT.slopes, [u[1:], v[1:]]), axis=2
    )
    means = REGRESSION.intercepts + np.c_[x[1:-1], x[:-2], u[2:]] @ REGRESSION.slopes.T
    evidence = np.r_[np.zeros((2, 3)), stats.norm.logpdf(x[2:, None], means, np.sqrt([1, 2, 1]))]
    return by_recursion(ROWS[0], matrices, evidence)


@pytest.mark.parametrize("rows", [None, 7])
def test_covariates_and_lags_in_every_method(rows, piece_rows, tmp_path):
    if rows:
        piece_rows(rows)
    RICH.save(tmp_path / "model.json")
    hmm, x = fb.load(tmp_path / "model.json"), fb.Sequences.from_lengths(TABLE, [40, 50])
    truth = plain_answers(slice(40, None))  # so no lag may come from the first sequence
    assert hmm.log_likelihood(x)[1] == pytest.approx(truth.log_likelihood, rel=1e-12)
    assert_allclose(hmm.filter(x)[1].probs, truth.filtered, atol=1e-12)
    assert_allclose(hmm.smooth(x, "each")[1].pairwise, truth.pairwise, atol=1e-12)
    assert_allclose(hmm.smooth(x, "sum")[1].pairwise, truth.pairwise.sum(axis=0), atol=1e-11)
    assert_allclose(hmm.trellis(x)[1].log_beta, truth.log_beta, atol=1e-10)
    assert_allclose(
        [hmm.viterbi(x).log_prob[1], hmm.path_log_prob(x, hmm.viterbi(x).path)[1]], truth.best_log_prob
    )
    assert_allclose(
        (hmm.sample_paths(x, 4000, seed=0)[:, 40:] == 0).mean(axis=0), truth.smoothed[:, 0], atol=0.04
    )
    assert list(np.flatnonzero(np.isnan(hmm.pseudo_residuals(x)))) == [0, 1, 40, 41]


def test_covariates_and_lags_in_a_stream_a_forecast_and_on_dask(tmp_path):
    frame, truth, stream, rows = pd.DataFrame(TABLE), plain_answers(slice(None)), RICH.stream(), []
    for start in range(0, 90, 3):
        rows += [stream.update(frame[start : start + 1]), stream.update(frame[start + 1 : start + 3])]
        stream.save(tmp_path / "stream.json")
        stream = fb.load_stream(tmp_path / "stream.json")
    assert_allclose(np.concatenate(rows), truth.filtered, atol=1e-12)

    forecast, ahead = RICH.forecast(frame[:89], 1, future=frame[89:]), RICH.one_step_ahead(frame)
    assert_allclose([forecast.mean[0], forecast.upper[0]], [ahead.mean[89], ahead.upper[89]])

    spread = dd.from_pandas(frame, npartitions=4)
    assert_allclose(fb.dask.smooth(RICH, spread).probs.compute(), truth.smoothed, atol=1e-11)
    assert_allclose(
        fb.dask.baum_welch(RICH, spread, 2).history, fb.baum_welch(RICH, frame, 2).history, rtol=1e-9
    )


def test_simulated_covariate_effects_are_recovered_in_any_units():
    z = np.random.default_rng(1).normal(size=6000)
    logit = fb.LogitTransition([[0, -2], [-1, 0]], [[0, 1], [-0.5, 0]], "z")
    truth = fb.HMM([1, 0], logit, fb.Regression([0, 3], [1, -1], 1, "z"))
    x = truth.simulate(6000, seed=0, covariates={"z": z}).observations
    recipe = fb.Regression.using(covariates=["z"], shared_variance=True)
    fit = fb.fit({"x": x, "z": z}, 2, recipe, covariates="z", n_starts=8)
    assert_allclose(fit.model.transition.coefficients, logit.coefficients, atol=0.15)
    assert_allclose(fit.model.emission.slopes[:, 0], [1, -1], atol=0.05)
    moved = fb.fit({"x": x + 1e6, "z": 1e4 * z + 1e7}, 2, recipe, covariates="z", n_starts=8)
    assert moved.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RICH.smooth(TABLE["x"]), "covariate 'u'"),
        (
            lambda: RICH.smooth(TABLE | {"v": np.where(np.arange(90) == 5, np.nan, 0)}),
            "step 5 .* covariate 'v' is nan",
        ),
        (lambda: RICH.forecast(TABLE, 2), "give their values as future"),
        (lambda: RICH.simulate(2, covariates=TABLE), "90 rows; it must have 2"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(fb.FwdbwdError, match=message):
        call()


@pytest.mark.parametrize(
    ("n_states", "loss", "aic", "bic"),
    [(2, 342.31827, 692.6365, 703.3278), (3, 329.46028, 676.9206, 700.976)],
)
def test_stationary_earthquakes(n_states, loss, aic, bic):
    fit = fb.fit(pd.read_csv(shared_file("data/earthquakes.csv")), n_states, fb.Poisson, initial="stationary")
    assert fit.log_likelihood == pytest.approx(-loss, abs=1e-5)
    assert_allclose([fit.aic, fit.bic], [aic, bic], atol=1e-4, rtol=0)
    at_zero = [(e.name, e.state) for e in fit.estimates() if e.note == "boundary" and np.isnan(e.se)]
    assert at_zero == [("to 0", 2)] * (n_states == 3)


def test_federal_funds_against_stata():
    fit = fb.fit(RATES, 2, fb.Gaussian.using(covariance="tied"), initial="stationary")
    assert fit.log_likelihood == pytest.approx(-508.63592, abs=1e-5)
    errors = [e.se for name in ("to 0", "mean") for e in fit.estimates() if e.name == name]
    assert_allclose(errors, [0.0104002, 0.0268434, 0.1767083, 0.2999889], rtol=0.001)
    assert ["mean", "0", "3.709", "0.177"] in [line.split()[:4] for line in fit.summary().splitlines()]
    stata = pd.read_csv(shared_file("data/fedfunds.csv"))
    assert_allclose(fit.model.filter(RATES).probs[:, 0], stata["ref_filtered_low"], atol=1e-5)
    assert_allclose(fit.model.smooth(RATES).probs[:, 0], stata["ref_smoothed_low"], atol=1e-5)
    assert_allclose(fit.model.one_step_ahead(RATES).mean, stata["ref_onestep_mean"], atol=1e-4)


def test_federal_funds_with_a_lag():
    fit = fb.fit(RATES, 2, fb.Regression.using(lags=1, shared_variance=True), initial="stationary")
    assert fit.log_likelihood == pytest.approx(-264.71069, abs=1e-5)
    assert_allclose(fit.model.emission.slopes[:, 0], [0.7631424, 1.061174], atol=1e-5)


def test_elk():
    elk = pd.read_csv(shared_file("data/elk.csv"))
    emission = {"step": fb.ZeroInflated(fb.Gamma), "angle_legacy": fb.VonMises}
    fit = fb.fit(fb.Sequences.from_frame(elk, "ID"), 2, emission, covariates="dist_water")
    assert_allclose([fit.log_likelihood, fit.aic], [-1887.446, 3804.891], atol=5e-4, rtol=0)
    slopes = fit.model.transition.slopes[[0, 1], [1, 0], 0] * elk["dist_water"].std()
    assert_allclose(slopes, [-0.3657492, 1.059078], atol=1e-3)


def test_speed_and_accuracy():
    speed = pd.read_csv(shared_file("data/speed.csv"))
    assert fb.fit(speed["rt"], 2).log_likelihood == pytest.approx(-88.73, abs=0.005)
    z = (
        (speed["Pacc"] - speed["Pacc"].mean()) / speed["Pacc"].std()
    ).shift()  # depmixS4 reads the row before
    fit = fb.fit({"rt": speed["rt"], "z": z}, 2, covariates="z")
    assert fit.log_likelihood == pytest.approx(-44.2, abs=0.005)
    assert_allclose(
        fit.model.transition.coefficients[[0, 1], [1, 0]], [[-0.9518, 1.3924], [-2.472, -3.581]], atol=2e-3
    )


def test_standard_errors_of_one_state_are_the_textbook_ones():
    x = np.random.default_rng(0).normal(7e6, 1e-3, 400)
    fit = fb.fit(x, 1)
    assert_allclose([e.se for e in fit.estimates()[:2]], [x.std() / 20, x.std() / 800**0.5], rtol=0.01)
    twins = fb.baum_welch(
        fb.HMM("stationary", [[0.5, 0.5]] * 2, fb.Gaussian([0, 0], 1)), x, fixed=["emission"]
    )
    assert {e.note for e in twins.estimates() if e.name.startswith("to")} == {"not identified"}
    x[0] = 0
    with pytest.raises(fb.FwdbwdError, match="changed since the fit"):
        fit.estimates()


def test_the_command_line(command):
    rates = EXAMPLE_DATA / "fedfunds.csv"
    assert (
        "-264.7107"
        in command(f"fit {rates} --states 2 --lags 1 --shared-variance --initial stationary -o ar.json").out
    )
    assert_allclose(float(command(f"score ar.json {rates}").rows[0]["log_likelihood"]), -264.71069, atol=1e-5)
    logit = fb.LogitTransition([[0, -2], [-1, 0]], [[0, 1], [-1, 0]], "z")
    fb.HMM([1, 0], logit, fb.ZeroInflated(fb.Gamma([2, 9], [1, 2]), [0.2, 0.1])).save("truth.json")
    pd.DataFrame({"z": np.random.default_rng(0).normal(size=500)}).to_csv("z.csv", index=False)
    command("simulate truth.json --covariates z.csv --seed 0 -o drawn.csv")
    fitted = command("fit drawn.csv --states 2 --emission zero-inflated-gamma --covariate z -o fit.json")
    assert "95% interval" in fitted.out
    decoded = [int(row["state"]) for row in command("decode fit.json drawn.csv").rows]
    assert_array_equal(decoded, fb.load("fit.json").viterbi(pd.read_csv("drawn.csv")).path)
    Path("future.csv").write_text("z\n0\n1\n")
    assert len(command("forecast fit.json drawn.csv --future future.csv").rows) == 2


def two_states(emission, length=500, seed=0):
    return fb.HMM([0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]], emission).simulate(length, seed=seed)


def test_a_logit_coefficient_at_infinity_is_a_boundary():
    drawn = two_states(fb.Gaussian([0, 9], 1))
    stays = np.append(False, np.diff(drawn.states) == 0)
    rare = stays & (np.arange(500) % 10 == 0)  # no move ever comes with it
    fit = fb.fit(pd.DataFrame({"y": drawn.observations, "rare": rare * 1.0}), 2, covariates="rare")
    notes = {(each.name, each.state): each.note for each in fit.estimates()}
    assert notes["logit to 1: rare", 0] == notes["logit to 0: rare", 1] == "boundary"
    assert notes["logit to 1: intercept", 0] == notes["logit to 0: intercept", 1] == ""


def test_an_outlying_covariate_does_not_pin_the_slopes():
    logit = fb.LogitTransition([[0, -2], [-2, 0]], [[0, 1.5], [-1.5, 0]], "z")
    truth, z = fb.HMM([0.5, 0.5], logit, fb.Gaussian([0, 3], 1)), np.random.default_rng(11).normal(size=500)
    frame = pd.DataFrame({"y": truth.simulate(500, seed=2, covariates={"z": z}).observations, "z": z})
    frame.loc[100, "z"] = 99999
    assert fb.fit(frame, 2, covariates="z").log_likelihood > truth.log_likelihood(frame)


def test_constant_and_correlated_regressors_against_least_squares():
    year = np.linspace(1990, 2020, 300)
    y = ((year - 2000) / 10) ** 3 + np.random.default_rng(0).normal(size=300)
    frame = pd.DataFrame({"y": y, "a": year, "b": year**2, "c": year**3, "k": 0.1})
    found = {
        each.name: each for each in fb.fit(frame, 1, fb.Regression.using(covariates=[*"abck"])).estimates()
    }
    coefficients, covariance = np.polyfit(year - 2005, y, 3, cov=True)
    assert_allclose(found["slope c"].value, coefficients[0], rtol=1e-5)
    assert_allclose(found["slope c"].se, np.sqrt(covariance[0, 0] * 296 / 300), rtol=1e-3)
    assert found["slope k"].note == "not identified"


def test_twin_states_get_no_standard_errors():
    fit = fb.fit(np.random.default_rng(0).binomial(8, 0.5, 500), 2, fb.Poisson, initial="stationary")
    assert [each.note for each in fit.estimates()[:2]] == ["not identified"] * 2


@pytest.mark.parametrize(
    "truth", [fb.StudentT([0, 4], [1, 1], [1, 1]), fb.Gamma([2.67e5, 2.69e5], [1.16e-3] * 2)]
)
def test_very_heavy_tails_and_very_narrow_peaks(truth):
    x = two_states(truth, 400, seed=1).observations
    floor = fb.HMM([0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]], truth).log_likelihood(x)
    assert fb.fit(x, 2, type(truth)).log_likelihood > floor


def test_fixing_one_of_two_parameters_that_move_together():
    z = np.random.default_rng(0).normal(size=200)
    frame, start = pd.DataFrame({"y": np.exp(z / 3), "z": z}), ("stationary", [[1]])
    gamma = fb.baum_welch(fb.HMM(*start, fb.Gamma([2], [9])), frame["y"], fixed="shapes").model.emission
    assert_allclose([*gamma.shapes, *gamma.scales], [2, frame["y"].mean() / 2], rtol=1e-5)
    line = fb.baum_welch(
        fb.HMM(*start, fb.Regression([9], [2], 1, "z")), frame, fixed="slopes"
    ).model.emission
    assert_allclose([*line.slopes[0], *line.intercepts], [2, np.mean(frame["y"] - 2 * z)], rtol=1e-5)


def test_the_ends_of_an_autoregression():
    hmm = fb.HMM([1], [[1]], fb.Regression([50], [[0.95]], 1, lags=1))
    assert_allclose(hmm.simulate(3, seed=0).observations, 1000, atol=9)
    with pytest.raises(fb.FwdbwdError, match="one is missing"):
        hmm.forecast([1, 2, np.nan], 1)


def test_states_that_share_an_emission_by_design_keep_their_errors():
    cycle = fb.HMM(
        [1, 0, 0, 0], 0.9 * np.eye(4) + 0.1 * np.roll(np.eye(4), 1, 1), fb.Gaussian([0, 5, 0, -5], 1)
    )
    fit = fb.baum_welch(cycle, cycle.simulate(1000, seed=0).observations, fixed="means")
    assert [each.note for each in fit.estimates() if each.name == "mean dwell time"] == [""] * 4


@pytest.mark.parametrize(("weakest", "noise", "most_calls"), [(50, 0, 7), (1e-3, 0, 9), (50, 1e-9, 19)])
def test_the_information_is_precise_in_every_direction(weakest, noise, most_calls):
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(6, 6)))[0]
    curvatures = np.array([weakest, 100, 120, 200, 300, 400])
    calls = []

    def gradient(at):
        calls.extend(at)
        return (-curvatures * np.expm1(at @ axes)) @ axes.T + noise * rng.normal(size=at.shape)

    information = _information(gradient, np.zeros(6), np.zeros(6))
    assert_allclose(np.linalg.inv(information), axes / curvatures @ axes.T, rtol=1e-5, atol=1e-8)
    assert len(calls) <= most_calls


@pytest.mark.parametrize("offset", [1e6, 1e9, 3e9])
def test_standard_errors_do_not_depend_on_the_offset(offset):
    rng = np.random.default_rng(2)
    x = 3 * (np.cumsum(rng.random(1500) < 0.05) % 2) + rng.normal(size=1500)
    near, far = (fb.fit(each, 2).estimates().to_frame().se for each in (x, x + offset))
    assert_allclose(far, near, rtol=0.01)


class Bell(fb.Family):
    centres, widths = fb.Parameter(fb.Real()), fb.Parameter(fb.Positive())

    def log_pdf(self, x, covariates):
        return -0.5 * ((x - self.centres) / self.widths) ** 2 - np.log(self.widths * np.sqrt(2 * np.pi))


@pytest.mark.parametrize("units", [1e-4, 1e3, 1e4])
@pytest.mark.parametrize(
    "emission",
    [
        Bell([0, 1], [1, 1]),
        fb.Linked(fb.Gaussian([0, 1], [1, 1]), {"means": ["z"]}, {"means": [[0, 0], [1, 0]]}),
    ],
    ids=["a user's", "a formula"],
)
def test_a_start_in_other_units_than_the_data(emission, units):
    rng = np.random.default_rng(0)
    y, z = units * rng.normal(3.0 * (np.arange(600) // 25 % 2)), rng.normal(size=600)
    hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], emission, columns=["y"])
    fit = fb.baum_welch(hmm, {"y": y, "z": z})
    of_one_state = -len(y) / 2 * np.log(2 * np.pi * np.e * y.var())
    assert (fit.converged, fit.log_likelihood > of_one_state - 1e-3) == (True, True)


@pytest.mark.parametrize("seed", range(3))
def test_a_narrow_gamma_with_a_formula(seed):
    rng, states = np.random.default_rng(seed), np.arange(600) // 25 % 2
    z = rng.normal(size=600)
    x = {"y": rng.gamma(5e5, np.exp(states + z)), "z": z}
    truth = fb.Linked(fb.Gamma([5e5] * 2, [1, 1]), {"scales": ["z"]}, {"scales": [[0, 1], [1, 1]]})
    least = fb.HMM([1, 0], [[0.96, 0.04], [0.04, 0.96]], truth).log_likelihood(x)
    assert fb.fit(x, 2, fb.Gamma.using(scales="~ z"), columns="y").log_likelihood > least


def test_standard_errors_on_a_spike_are_refused_in_words():
    x = np.append(np.random.default_rng(0).normal(size=50), 1e6)
    spike = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], Bell([0, 1e6], [1, 1e-300]))
    with pytest.raises(fb.FwdbwdError, match="too steep"):
        fb.baum_welch(spike, x, 0).estimates()
