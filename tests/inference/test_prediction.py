import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import fwdbwd as fb
from tests.support.generators import random_chain
from tests.support.places import shared_numbers
from tests.support.reference import by_recursion

STICKY = np.array([[0.9, 0.1], [0.2, 0.8]])
NORMAL = fb.HMM([0.5, 0.5], STICKY, fb.Gaussian([0, 5], [1, 4]))


@pytest.fixture(scope="module")
def earthquakes():
    """The counts, and the three-state stationary model at its maximum, found from the published digits."""
    counts = shared_numbers("earthquakes.csv", "count")

    def model(p):
        matrix = [[1 - p[0] - p[1], p[0], p[1]], [p[2], 1 - p[2] - p[3], p[3]], [0, p[4], 1 - p[4]]]
        return fb.HMM("stationary", matrix, fb.Poisson(100 * p[5:]))

    published = [0.0244, 0.0209, 0.0498, 0.0509, 0.1966, 0.13146, 0.19721, 0.29714]
    options = {"xatol": 1e-9, "fatol": 1e-12, "maxfev": 5000}
    best = optimize.minimize(
        lambda p: -model(p).log_likelihood(counts), published, method="Nelder-Mead", options=options
    )
    return counts, model(best.x)


def test_the_earthquake_forecasts(earthquakes):
    counts, hmm = earthquakes
    forecast, rows = hmm.forecast(counts, 30), [0, 1, 2, 9, 19, 29]
    published = [
        [0.951, 0.909, 0.871, 0.674, 0.538, 0.482],
        [0.028, 0.053, 0.077, 0.220, 0.328, 0.373],
        [0.021, 0.038, 0.052, 0.107, 0.134, 0.145],
    ]
    assert_allclose(forecast.probs[rows].T, published, atol=5e-4)
    assert_allclose(forecast.mean[rows], [13.679, 14.125, 14.521, 16.358, 17.529, 17.999], atol=5e-4)
    cdf = stats.poisson.cdf(np.arange(80)[:, None], hmm.emission.rates) @ forecast.probs.T
    assert_array_equal(
        [forecast.lower, forecast.upper], [(cdf < 0.025).sum(axis=0), (cdf < 0.975).sum(axis=0)]
    )
    assert_allclose(hmm.stationary_distribution(), [0.4436, 0.4045, 0.1519], atol=1e-4)


def test_the_earthquake_pseudo_residuals(earthquakes):
    residuals = earthquakes[1].pseudo_residuals(earthquakes[0])
    assert_allclose(residuals[:5], [-0.068614, 0.254743, -1.482207, -0.929801, -0.191303], atol=1e-5)
    assert_allclose([residuals.max(), residuals.min()], [2.701299, -2.452035], atol=1e-5)
    assert (1900 + residuals.argmax(), 1900 + residuals.argmin()) == (1957, 1958)


@pytest.mark.parametrize("seed", range(12))
def test_predictions_and_residuals_against_their_definitions(seed, piece_rows):
    rng = np.random.default_rng(seed)
    if seed % 2:
        piece_rows(8)
    chain = random_chain(rng, 3, rng.choice(["mixing", "zeros"]), 20 if seed % 3 == 0 else None)
    hmm, parts = fb.HMM(emission=fb.Gaussian([0, 1, 2], 1), **chain), rng.normal(1, 1, (2, 20))
    x, evidence = fb.Sequences(parts), stats.norm.logpdf(parts[1][:, None], [0, 1, 2])
    ordinary, forecast = (hmm.pseudo_residuals(x, kind)[20:] for kind in ("ordinary", "forecast"))
    ahead = hmm.one_step_ahead(x)[1]
    for t in 0, 7, 19:
        blanked = by_recursion(log_evidence=evidence * (np.arange(20) != t)[:, None], **chain)
        cdf = stats.norm.cdf(parts[1, t], [0, 1, 2])
        assert_allclose(ahead.probs[t], blanked.filtered[t], atol=1e-12)
        assert ahead.mean[t] == pytest.approx(blanked.filtered[t] @ [0, 1, 2])
        assert blanked.filtered[t] @ stats.norm.cdf(ahead.upper[t], [0, 1, 2]) == pytest.approx(0.975)
        assert_allclose(
            stats.norm.cdf([ordinary[t], forecast[t]]), [blanked.smoothed[t] @ cdf, blanked.filtered[t] @ cdf]
        )


def test_a_far_outlier_has_a_finite_residual_and_a_gap_has_none():
    residuals = NORMAL.pseudo_residuals([0, 205, None, 0])
    assert residuals[1] == pytest.approx(100, abs=0.1)
    assert list(np.isnan(residuals)) == [False, False, True, False]


def test_forecasts_of_several_sequences_and_of_symbols():
    forecast = NORMAL.forecast(fb.Sequences([[0, 6], []]), 2)
    assert_allclose(forecast[0].probs[1], NORMAL.filter([0, 6]).probs[-1] @ STICKY @ STICKY)
    assert_allclose(forecast[1].probs, [[0.5, 0.5], [0.55, 0.45]])
    assert list(forecast.to_frame().columns) == ["sequence", "state", "p_0", "p_1", "mean", "lower", "upper"]
    letters = fb.HMM([1, 0], STICKY, fb.Categorical([[1, 0], [0.5, 0.5]], "ab")).forecast("a", 1)
    assert_allclose(letters.symbol_probs, [[0.95, 0.05]])
    with pytest.raises(fb.FwdbwdError, match="observations that are numbers"):
        _ = letters.mean


def test_a_forecast_takes_it_that_the_chain_goes_on():
    chain = fb.Chain([1, 0], [[0.5, 0.5], [0, 0.5]], final=[0, 0.5])
    assert_allclose(chain.forecast([[0, 0]], 2).probs, [[0.5, 0.5], [1 / 3, 2 / 3]])
    assert_allclose(chain.dwell_times(), [2, 2])


def test_what_cannot_fit_in_memory_is_refused_at_once():
    long = np.broadcast_to(0.0, 10**13)
    many = fb.HMM(np.eye(500)[0], np.eye(500), fb.Gaussian(np.zeros(500), 1))
    for call, advice in [
        (lambda: many.smooth(long[: 10**5 * 50], "each"), 'pairwise="sum"|out='),
        (lambda: NORMAL.smooth(long), "out="),
        (lambda: NORMAL.trellis(long), "use smooth"),
        (lambda: NORMAL.forecast([0], 10**13), "fewer"),
        (lambda: NORMAL.simulate(10**19), "shorter"),
        (lambda: fb.Chain([1], np.broadcast_to(1e-6, (10**6, 10**6))), "scipy.sparse"),
        (lambda: fb.fit(long[:10], 10**6), "sparse"),
    ]:
        with pytest.raises(fb.FwdbwdError, match=f"needs [0-9,.]+ GB.*({advice})"):
            call()


def test_an_interval_of_angles_is_an_arc():
    hmm = fb.HMM([0.5, 0.5], [[0.5, 0.5]] * 2, fb.VonMises([3.1, -3.1], [20, 20]))
    ahead = hmm.forecast([3.1], 1)
    assert ahead.lower[0] < ahead.mean[0] < ahead.upper[0]
    assert ahead.upper[0] - ahead.lower[0] == pytest.approx(0.9, abs=0.01)
    opposite, central = abs(hmm.pseudo_residuals([0.0, 3.14]))
    assert opposite > 5
    assert central < 0.05


@pytest.mark.parametrize(
    ("emission", "seed"),
    [
        (fb.Poisson([0.2, 1.5]), 0),
        (fb.ZeroInflated(fb.Poisson([1, 3]), [0.8, 0.2]), 0),
        (fb.ZeroInflated(fb.Gamma([1, 2], [1, 4]), [0.9, 0.2]), None),
        (fb.Categorical([[0.9, 0.1], [0.3, 0.7]]), 1),
    ],
)
def test_residuals_of_a_right_model_are_normal_despite_its_jumps(emission, seed):
    hmm = fb.HMM([0.5, 0.5], STICKY, emission)
    x = hmm.simulate(5000, seed=0).observations
    residuals = hmm.pseudo_residuals(x, "forecast", seed)
    assert stats.kstest(residuals, "norm").pvalue > 0.01
    assert_array_equal(residuals, hmm.pseudo_residuals(x, "forecast", seed))


def test_the_command_spreads_the_residuals_of_counts(command):
    fb.HMM([0.5, 0.5], STICKY, fb.Poisson([0.2, 1.5])).save("counts.json")
    command("simulate counts.json -n 3000 --seed 0 -o drawn.csv")
    rows = command("check counts.json drawn.csv").rows
    assert stats.kstest([float(row["forecast_residual"]) for row in rows], "norm").pvalue > 0.01


def test_a_model_with_lags_has_no_ordinary_residuals(command):
    hmm, x = fb.HMM([1], [[1]], fb.Regression([0], [[0.9]], [1], lags=1)), np.array([0, 0.5, 3, 0.2, 0])
    with pytest.raises(fb.FwdbwdError, match='no ordinary residuals; use kind="forecast"'):
        hmm.pseudo_residuals(x, "ordinary")
    assert_allclose(hmm.pseudo_residuals(x)[1:], x[1:] - 0.9 * x[:-1])
    hmm.save("m.json")
    row = command("check m.json data.csv", "\n".join(map(str, x))).rows[2]
    assert ("residual" in row, float(row["forecast_residual"])) == (False, pytest.approx(2.55))


def test_a_forecast_has_the_symbols_of_each_column():
    sky, wind = (
        fb.Categorical([[0.9, 0.1], [0.2, 0.8]], ["sun", "rain"]),
        fb.Categorical([[1, 0], [0.5, 0.5]]),
    )
    hmm = fb.HMM(
        [1, 0],
        [[0.7, 0.3], [0, 1]],
        fb.Independent({"sky": sky, "wind": wind, "heat": fb.Gaussian([9, 5], [1, 1])}),
    )
    ahead = hmm.forecast({"sky": ["sun"], "wind": [0], "heat": [9]}, 1)
    assert list(ahead.symbol_probs) == ["sky", "wind"]
    assert_allclose(ahead.symbol_probs["sky"], [[0.69, 0.31]])
    assert_allclose(ahead.to_frame()[["P(sky=rain)", "P(wind=1)", "mean_heat"]], [[0.31, 0.15, 7.8]])


def test_a_forecast_of_symbols_that_depend_on_earlier_ones():
    x = np.random.default_rng(0).integers(0, 3, 200)
    hmm = fb.fit({"c": x}, 1, fb.Categorical.using(probs="~ C(lag(c))")).model
    counts = np.histogram2d(x[:-1], x[1:], 3)[0]
    chain = counts / counts.sum(axis=1, keepdims=True)
    assert_allclose(hmm.forecast({"c": [0, 1]}, 2).symbol_probs, [chain[1], chain[1] @ chain], atol=3e-3)
