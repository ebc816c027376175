"""Default fits where the structure tells the states apart, or the data is wide."""

import dask.array as da
import numpy as np
import pytest

import fwdbwd as fb
from benchmarks import hard
from fwdbwd.learning.climbing import effort
from tests.support.places import shared_numbers

pytestmark = pytest.mark.slow
IN_TURN = [[0, 1], [1, 0]]
POISSON_STAYS = fb.Durations.using(dwell=fb.Poisson)


def faint_spells(seed):
    rng = np.random.default_rng(seed)
    states = np.tile([0, 1], 120).repeat(1 + rng.poisson(np.tile([40, 7], 120)))
    truth = fb.HMM([1, 0], fb.Durations(IN_TURN, fb.Poisson([40, 7])), fb.Gaussian([0, 1.2], [1, 1]))
    return truth, rng.normal(1.2 * states)


@pytest.mark.parametrize("fixed", [None, {"dwell.rates": [40, np.nan]}, {"dwell.rates": [np.nan, 7]}])
@pytest.mark.parametrize("seed", range(4))
def test_faint_states_with_regular_spells(seed, fixed):
    truth, x = faint_spells(seed)
    fit = fb.fit(x, 2, transition=POISSON_STAYS, fixed=fixed)
    assert fit.log_likelihood > fb.baum_welch(truth, x, fixed=fixed).log_likelihood - 0.01


@pytest.mark.parametrize("seed", range(6))
def test_a_richer_model_is_not_below_one_that_it_contains(seed):
    """Three states on faint data of two, so that there are many peaks."""
    rng = np.random.default_rng(seed)
    table = {"y": faint_spells(seed)[1][:700], "z": rng.normal(size=700), "t": np.arange(700.0)}

    def peak(**options):
        return fb.fit(table, 3, columns=["y"], **options).log_likelihood

    plain = peak()
    assert peak(transition="~ z") > plain - 0.01
    assert peak(emission=fb.Gaussian.using(means="~ z")) > plain - 0.01
    assert peak(transition=fb.Durations.using(dwell=fb.NegativeBinomial)) > plain - 0.01


def autoregression(rng, size, width, n_rows):
    slopes = rng.normal(0, 0.17 / width**0.5, (size, width, 3 * width))
    noise = np.eye(width) * rng.uniform(0.5, 1.5, (size, 1, width))
    emission = fb.VectorRegression(rng.normal(0, 0.5, (size, width)), slopes, noise, lags=3)
    truth = fb.HMM(np.full(size, 1 / size), 0.95 * np.eye(size) + 0.05 / size, emission)
    return truth, truth.simulate(n_rows, seed=rng).observations


@pytest.mark.parametrize("size", [2, 3, 4])
@pytest.mark.parametrize("seed", range(3))
def test_no_state_of_an_autoregression_rests_on_too_few_steps(seed, size):
    _, x = autoregression(np.random.default_rng(seed), 2, 6, 600)
    fit = fb.fit(x, size, fb.Regression.using(lags=3))
    assert not fit.degenerate
    assert fit.model.smooth(x).probs.sum(axis=0).min() > 1 + 3 * 6 + 6
    assert np.linalg.eigvalsh(fit.model.emission.covariances).min() > 1e-6


@pytest.mark.parametrize("weights", [[3] * 6, [100] * 6, [0.3, 3, 1, 2, 0, 3]])
def test_weights_do_not_stand_in_for_rows(weights):
    parts = np.random.default_rng(0).normal(size=(6, 50, 6))
    fit = fb.fit(fb.Sequences([*parts], weights=weights), 3, fb.Regression.using(lags=1))
    assert not fit.degenerate
    rows = fit.model.smooth(fb.Sequences([*parts[np.array(weights) > 0]])).probs.sum(axis=0)
    assert rows.min() > 1 + 6 + 6  # for an intercept, the slopes and a covariance


@pytest.mark.parametrize("weights", [[1e-3] * 2, [1, 300]])
def test_a_narrow_state_in_a_light_sequence_is_sound(weights):
    rng = np.random.default_rng(0)
    parts = [rng.normal(0, np.repeat([1, 0.02, 1], 100)), rng.normal(size=300)]
    truth = fb.HMM([0.5, 0.5], [[0.99, 0.01], [0.01, 0.99]], fb.Gaussian([0, 0], [0.02**2, 1]))
    fit = fb.baum_welch(truth, fb.Sequences(parts, weights=weights), fixed=["initial", "transition"])
    assert fit.model.emission.variances.min() < 0.05**2
    assert not fit.degenerate


def neurons(rng):
    truth = fb.HMM(np.full(10, 0.1), 0.95 * np.eye(10) + 0.005, fb.Poisson(rng.gamma(4, 0.15, (10, 150))))
    return truth, truth.simulate(60_000, seed=rng).observations


@pytest.mark.parametrize(
    ("made", "family"),
    [(lambda rng: autoregression(rng, 12, 10, 10_000), fb.Regression.using(lags=3)), (neurons, fb.Poisson)],
)
def test_wide_data_takes_a_few_climbs(made, family, monkeypatch):
    truth, x = made(np.random.default_rng(0))
    efforts = []
    monkeypatch.setattr(effort.Effort, "foresee", lambda self, work: efforts.append(self))
    fit = fb.fit(x, truth.n_states, family)
    assert fit.log_likelihood > fb.baum_welch(truth, x).log_likelihood - 0.01
    assert len(x) < efforts[-1].done < 15 * 30 * len(x)


def test_a_gamma_law_with_a_continuous_covariate():
    z = np.random.default_rng(0).normal(size=500)
    rng, states = np.random.default_rng(1), []
    for state in np.arange(200) % 2:
        states += [state] * int(np.ceil(rng.gamma(6, np.exp(0.5 * z[min(len(states), 499)]))))
    table = {"y": rng.normal(3.0 * np.array(states[:500])), "z": z}
    fit = fb.fit(table, 2, transition=fb.Durations.using(dwell=fb.Gamma.using(scales="~ z")), max_seconds=100)
    slopes = [each for each in fit.estimates() if each.name.endswith(" z")]
    assert fit.converged
    assert len(slopes) == 2
    assert all(abs(each.value - 0.5) < 3 * each.se < 0.4 for each in slopes)


@pytest.mark.parametrize("seed", range(4))
def test_observed_rates_with_a_forbidden_move_that_happens(seed):
    rng = np.random.default_rng(seed)
    rates = rng.gamma(1, 0.4, (4, 4)) * (1 - np.eye(4))
    names = list("abcd")
    truth = fb.HMM(np.full(4, 0.25), fb.Rates(rates, "t"), fb.Observed(names), states=names)
    t = rng.exponential(1, 1500).cumsum()
    table = {"state": truth.simulate(1500, seed, covariates={"t": t}).observations, "t": t}
    allowed = np.ones((4, 4), bool)
    allowed[[0, 1, 2, 3], [1, 0, 3, 1]] = False
    options = {"transition": fb.Rates.using(time="t"), "allowed": allowed, "states": names}
    assert fb.fit(table, 4, fb.Observed, n_starts=12, **options).n_starts == 12
    starts = [
        truth.replace(transition=fb.Rates(rng.lognormal(0, 2, (4, 4)) * allowed * (rates > 0), "t"))
        for _ in range(12)
    ]
    best = max(fb.baum_welch(start, table).log_likelihood for start in starts)
    assert fb.fit(table, 4, fb.Observed, **options).log_likelihood > best - 0.05


@pytest.mark.parametrize("seed", range(2))
def test_a_short_stage_in_long_data_on_dask(seed):
    x = np.random.default_rng(seed).normal(np.repeat([0, 3, 1], [190_000, 300, 110_000]))
    allowed = np.eye(3, dtype=bool) | np.eye(3, k=1, dtype=bool)
    fit = fb.dask.fit(da.from_array(x, chunks=70_000), 3, allowed=allowed)
    assert fit.model.emission.means == pytest.approx([0, 3, 1], abs=0.2)
    assert fit.log_likelihood == pytest.approx(fb.fit(x, 3, allowed=allowed).log_likelihood, abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_states_that_differ_only_in_their_routes(seed):
    """Of 16 states, three pairs have one mean each."""
    rng, size = np.random.default_rng(seed), 16
    jumps = np.roll(np.eye(size), 1, axis=1) / 2
    for state in range(size):
        jumps[state, rng.choice(np.delete(np.arange(size), state), 3, replace=False)] += 1 / 6
    means = 4.0 * rng.permutation(np.r_[: size - 3, :3])
    truth = fb.HMM(np.full(size, 1 / size), 0.9 * np.eye(size) + 0.1 * jumps, fb.Gaussian(means, [1] * size))
    x = truth.simulate(400 * size, seed).observations
    assert fb.fit(x, size).log_likelihood > fb.baum_welch(truth, x).log_likelihood - hard.SAME_PEAK


@pytest.mark.parametrize(
    ("group", "seed", "number"),
    [
        ("many states", 100, 2),  # two states pass for one, and only whole visits tell them apart
        ("many states", 112, 50),
        ("many states", 205, 14),  # one state occurs once
        ("many states", 219, 2),  # the state that is least missed is not the one to give up
        ("many states", 240, 26),  # rare moves are held at 0
        ("faint", 110, 92),
        ("wide", 104, 63),  # each state fits the noise of its own steps
        ("wide", 129, 27),
        ("wide", 205, 63),  # only the thinnest does
        ("wide", 207, 75),
    ],
)
def test_generated_problems_with_many_peaks(group, seed, number):
    problem = [*hard.problems(seed, number + 1)][-1]
    truth, x, fit = problem.made()
    assert problem.group == group
    assert fit().log_likelihood > fb.baum_welch(truth, x).log_likelihood - hard.SAME_PEAK


def test_a_rare_move_that_is_likely_only_at_an_extreme_of_its_covariate():
    truth, x, fit = hard.Problem("many states", "logit", "Gaussian", 8, 3, 4.5, 4000, 23).made()
    assert fit().log_likelihood > fb.baum_welch(truth, x).log_likelihood - hard.SAME_PEAK


def test_starts_still_count_when_a_rare_move_is_set_right_after_them():
    fit = hard.Problem("many states", "logit", "Gaussian", 5, 8, 4.5, 1250, 6).made()[2]()
    assert fit.n_starts >= fit.n_at_best > fit.n_starts / 2


@pytest.mark.parametrize(("size", "seed"), [(14, 1), (24, 2)])
def test_many_states_find_their_places_in_a_sparse_graph(size, seed):
    rng = np.random.default_rng(seed)
    allowed = np.eye(size, dtype=bool) | np.roll(np.eye(size, dtype=bool), 1, axis=1)
    allowed[np.arange(size).repeat(2), rng.integers(size, size=2 * size)] = True
    moves = allowed + 20 * np.eye(size)
    emission = fb.Gaussian(rng.normal(0, 20, (size, 2)), np.ones((size, 2)))
    truth = fb.HMM(np.full(size, 1 / size), moves / moves.sum(axis=1, keepdims=True), emission)
    x = truth.simulate(300 * size, seed).observations
    fit = fb.fit(x, size, allowed=allowed)
    assert not fit.model.transition[~allowed].any()
    assert fit.log_likelihood > fb.baum_welch(truth, x).log_likelihood - hard.SAME_PEAK


@pytest.mark.parametrize(("width", "seed"), [(3, 904), (8, 909)])
def test_many_states_find_their_rows_of_a_fixed_matrix(width, seed):
    truth, x, fit = hard.Problem("many states", "matrix", "Gaussian", 12, width, 4.5, 6000, seed).made()
    peak = fb.baum_welch(truth, x, fixed=["transition"]).log_likelihood
    assert fit(fixed={"transition": np.asarray(truth.transition)}).log_likelihood > peak - hard.SAME_PEAK


@pytest.mark.parametrize(
    ("name", "columns", "size", "covariance"),
    [
        ("fedfunds", "fedfunds ogap inf", 6, "diagonal"),
        ("fedfunds", "fedfunds ogap inf", 9, "diagonal"),
        ("energy", "Price Oil EurDol", 6, "full"),
        ("us_macro_growth", "realgdp realcons realinv", 7, "diagonal"),
    ],
)
def test_four_of_five_seeds_agree_on_a_real_table(name, columns, size, covariance):
    table = {column: shared_numbers(f"{name}.csv", column) for column in columns.split()}
    family = fb.Gaussian.using(covariance=covariance)
    peaks = np.array([fb.fit(table, size, family, seed).log_likelihood for seed in range(5)])
    assert np.count_nonzero(peaks > peaks.max() - hard.SAME_PEAK) >= 4
