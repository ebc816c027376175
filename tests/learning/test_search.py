"""Searches that are hard, and the short cuts that make them quick."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fwdbwd as fb
from fwdbwd.dask.spread import Spread
from fwdbwd.learning.climbing.runs import start_run
from fwdbwd.learning.corpus import LocalCorpus
from fwdbwd.learning.search.guesses import k_means
from fwdbwd.learning.search.overlooked import with_overlooked_regimes
from tests.support.places import shared_file
from tests.support.reference import by_recursion

pytestmark = pytest.mark.slow


def one_update(hmm, parts):
    """EM from the plain recursion."""
    means, deviations = hmm.emission.means, np.sqrt(hmm.emission.variances)
    truths = [
        by_recursion(
            hmm.initial, hmm.transition, np.nansum(stats.norm.logpdf(x[:, None], means, deviations), axis=2)
        )
        for x in parts
    ]
    x, moves = np.concatenate(parts), sum(truth.pairwise.sum(axis=0) for truth in truths)
    weights = np.concatenate([truth.smoothed for truth in truths])[..., None] * ~np.isnan(x)[:, None]
    means = np.nansum(weights * x[:, None], axis=0) / weights.sum(axis=0)
    variances = np.nansum(weights * (x[:, None] - means) ** 2, axis=0) / weights.sum(axis=0)
    initial = np.mean([truth.smoothed[0] for truth in truths], axis=0)
    return fb.HMM(initial, moves / moves.sum(axis=1, keepdims=True), fb.Gaussian(means, variances))


@pytest.mark.parametrize("seed", range(12))
def test_small_climbs_are_plain_em(seed):
    rng = np.random.default_rng(seed)
    size, columns = rng.integers(1, 5), rng.integers(1, 4)
    moves = rng.dirichlet(np.ones(size), size)
    if seed % 4 == 0:  # which fails the kernel's guard
        moves = np.triu(moves) / np.triu(moves).sum(axis=1, keepdims=True)
    emission = fb.Gaussian(rng.normal(size=(size, columns)), np.full((size, columns), 3.0))
    hmm = fb.HMM(np.ones(size) / size if seed % 4 else np.eye(size)[0], moves, emission)
    parts = [
        np.where(rng.random((n, columns)) < 0.1, np.nan, rng.normal(size=(n, columns)))
        for n in (40, 1, 70, 30, 30)
    ]
    fit = fb.baum_welch(hmm, fb.Sequences([*parts, parts[0][:0]]), 3, None)
    for score in fit.history[:-1]:
        assert score == pytest.approx(hmm.log_likelihood(fb.Sequences(parts)).sum(), rel=1e-12)
        hmm = one_update(hmm, parts)
    for name in "means", "variances":
        assert_allclose(getattr(fit.model.emission, name), getattr(hmm.emission, name), rtol=1e-9)
    assert_allclose(
        np.c_[fit.model.transition, fit.model.initial], np.c_[hmm.transition, hmm.initial], atol=1e-11
    )


def test_without_a_tolerance_a_direct_fit_runs_every_iteration():
    hmm = fb.HMM("stationary", [[0.9, 0.1], [0.2, 0.8]], fb.Poisson([1, 9]))
    assert len(fb.baum_welch(hmm, hmm.simulate(100, seed=0).observations, 80, None).history) == 81


@pytest.mark.parametrize("at", [31_000, 77_777])
def test_one_quiet_spell_in_a_long_series(at):
    x = (
        fb.HMM([0.5, 0.5], [[0.99, 0.01], [0.01, 0.99]], fb.Gaussian([0, 6], 1))
        .simulate(150_000, at)
        .observations
    )
    x[at : at + 400] = np.random.default_rng(0).normal(0, 0.1, 400)
    moves = [[0.99, 0.0099, 0.0001], [0.0099, 0.99, 0.0001], [0.001, 0.001, 0.998]]
    truth = fb.baum_welch(fb.HMM([0.4, 0.4, 0.2], moves, fb.Gaussian([0, 6, 0], [1, 1, 0.01])), x)
    assert fb.fit(x, 3).log_likelihood > truth.log_likelihood - 0.01


@pytest.mark.parametrize("on_dask", [False, True])
@pytest.mark.parametrize(
    "transition",
    [
        np.eye(3) * 0.97 + 0.01,
        fb.StayOrJump(0.03, np.ones(3) / 3),
        fb.LogitTransition(4 * np.eye(3), np.zeros((3, 3)), "z"),
    ],
    ids=["matrix", "stay or jump", "logit"],
)
def test_a_surplus_state_goes_to_a_quiet_spell_for_any_transition_and_anywhere(transition, on_dask):
    common = fb.HMM([0.5, 0.5], [[0.99, 0.01], [0.01, 0.99]], fb.Gaussian([0, 6], 1))
    x = common.simulate(12_000, 1).observations
    x[9000:9200] = np.random.default_rng(0).normal(0, 0.1, 200)
    table = {"x": x, "z": np.cos(np.arange(len(x)))}
    hmm = fb.HMM(np.ones(3) / 3, transition, fb.Gaussian([0, 5.9, 6.1], [1, 1, 1]), columns=["x"])
    corpus = LocalCorpus(hmm.core.read(table))
    if on_dask:
        corpus = Spread(dd.from_pandas(pd.DataFrame(table), npartitions=2), None, hmm.core.wanted)

    def climb(run):
        return run.advance(5, 1e-2, id)

    leader = climb(start_run(corpus, fb.baum_welch(hmm, table, 0)._objective, hmm.core))
    variances = with_overlooked_regimes(leader, climb, id).model.emission.variances
    assert_allclose(np.sort(variances), [0.01, 1, 1], rtol=0.3)


def test_one_island_in_a_long_genome():
    probs = [[0.3, 0.2, 0.2, 0.3], [0.2, 0.3, 0.3, 0.2], [0.02, 0.02, 0.94, 0.02]]
    common = fb.HMM([0.5, 0.5], [[0.999, 0.001], [0.001, 0.999]], fb.Categorical(probs[:2]))
    x = common.simulate(500_000, seed=0).observations
    x[105_000:105_600] = np.random.default_rng(0).choice(4, 600, p=probs[2])
    moves = [[0.999, 0.00099, 0.00001], [0.00099, 0.999, 0.00001], [0.001, 0.001, 0.998]]
    truth = fb.baum_welch(fb.HMM([0.4, 0.4, 0.2], moves, fb.Categorical(probs)), x)
    assert fb.fit(x, 3, fb.Categorical, n_starts=8).log_likelihood > truth.log_likelihood - 0.1


def test_rain_and_three_columns_of_rates():
    rain = fb.fit(pd.read_csv(shared_file("data/seattle.csv")).precipitation, 3, fb.ZeroInflated(fb.Gamma))
    assert (rain.log_likelihood > -2598.95, rain.warnings) == (True, ())
    rates = pd.read_csv(shared_file("data/fedfunds.csv"))[["fedfunds", "ogap", "inf"]].dropna().to_numpy()
    assert fb.fit(rates, 8).log_likelihood > -1077.355


@pytest.mark.parametrize(("n_starts", "seed"), [(4, 0), (32, 7)])
def test_a_dry_state_keeps_its_drizzle(n_starts, seed):
    rain = pd.read_csv(shared_file("data/seattle.csv")).precipitation
    drizzle = fb.ZeroInflated(fb.Gamma([15, 1], [0.025, 8]), [0.95, 0.2])
    known = fb.baum_welch(fb.HMM([0.5, 0.5], [[0.85, 0.15], [0.15, 0.85]], drizzle), rain)
    fit = fb.fit(rain, 2, fb.ZeroInflated(fb.Gamma), seed, n_starts=n_starts)
    assert (fit.log_likelihood > known.log_likelihood - 0.01, fit.degenerate) == (True, False)


@pytest.mark.parametrize("seed", [5, 6, 7])
def test_a_dry_state_with_a_few_light_showers_is_no_spike(seed):
    rng = np.random.default_rng(seed)
    is_wet = np.cumsum(rng.random(150) < 0.1) % 2
    is_zero = rng.random(150) < np.where(is_wet, 0.2, 0.9)
    amounts = rng.gamma(np.where(is_wet, 1, 2), np.where(is_wet, 8, 0.3))
    fit = fb.fit(np.where(is_zero, 0, np.ceil(10 * amounts) / 10), 2, fb.ZeroInflated(fb.Gamma))
    assert fit.model.emission.zeros == pytest.approx([0.9, 0.2], abs=0.1)
    assert fit.warnings == ()


def test_more_states_than_short_data_needs_from_any_seed():
    growth = pd.read_csv(shared_file("data/us_macro_growth.csv")).realgdp
    assert np.ptp([fb.fit(growth, 4, seed=seed).log_likelihood for seed in range(6)]) < 0.01


def test_a_fit_says_how_many_starts_agreed():
    fit = fb.fit(np.random.default_rng(0).normal(size=200) + 9 * (np.arange(200) // 25 % 2), 2)
    assert fit.n_starts >= fit.n_at_best > fit.n_starts / 2
    assert f"{fit.n_at_best} of {fit.n_starts} reached this peak" in fit.summary()


def test_states_that_take_turns_are_found_beside_one_that_lasts():
    moves = [[0.01, 0.98, 0, 0.01], [0, 0.01, 0.99, 0], [0.99, 0, 0.01, 0], [0.003, 0, 0, 0.997]]
    probs = [[0.2, 0.2, 0.45, 0.15], [0.35, 0.25, 0.1, 0.3], [0.15, 0.35, 0.3, 0.2], [0.35, 0.15, 0.15, 0.35]]
    hmm = fb.HMM(np.ones(4) / 4, moves, fb.Categorical(probs))
    x = hmm.simulate(6000, seed=0).observations
    assert fb.fit(x, 4, fb.Categorical).log_likelihood > fb.baum_welch(hmm, x).log_likelihood - 0.01


def test_a_short_trace_ends_no_lower_than_from_any_first_state():
    hmm = fb.HMM(np.ones(3) / 3, 0.9 * np.eye(3) + 0.1 / 3, fb.Gaussian([0, 1.5, 3], [1, 1, 1]))
    traces = [hmm.simulate(150, seed).observations for seed in range(40)]
    for x, fit in zip(traces, fb.fit_each(traces, 3), strict=True):
        for first in np.eye(3):
            other = fb.baum_welch(
                fb.HMM(first, 0.9999 * fit.model.transition + 0.0001 / 3, fit.model.emission), x, 15
            )
            assert other.degenerate or other.log_likelihood < fit.log_likelihood + 0.02


def test_a_spare_state_is_put_to_its_best_use():
    moves = [[0.02, 0.95, 0.03], [0.95, 0.02, 0.03], [0.02, 0.02, 0.96]]
    hmm = fb.HMM(np.ones(3) / 3, moves, fb.Gaussian([-0.4, 0.4, 5], [1, 1, 1]))
    traces = [hmm.simulate(400, seed).observations for seed in range(12)]
    for x, fit in zip(traces, fb.fit_each(traces, 3), strict=True):
        assert fit.log_likelihood > fb.baum_welch(hmm, x).log_likelihood - 0.01


def test_k_means_finds_clusters_that_lie_apart():
    rng = np.random.default_rng(0)
    truth = rng.integers(4, size=300)
    points = 100 * np.array([[0, 0], [1, 0], [0, 1], [1, 1]])[truth] + rng.normal(size=(300, 2))
    assert len(set(zip(truth, k_means(points, 4, rng), strict=True))) == 4
    assert len(set(k_means(points, 4, rng))) == 4
    assert not k_means(np.ones((5, 1)), 3, rng).any()


def test_a_direct_climb_comes_back_from_a_plateau():
    x = np.random.default_rng(0).negative_binomial(30, 0.9, 2000)
    table = {"n": x, "z": np.random.default_rng(1).normal(size=2000)}

    def climbed(size):
        counts = fb.Linked(fb.NegativeBinomial([1], [size]), {"means": ["z"]}, {"means": [[1, 0]]})
        return fb.baum_welch(fb.HMM([1], [[1]], counts), table).log_likelihood

    assert climbed(9e5) == pytest.approx(climbed(30), abs=1e-4)
