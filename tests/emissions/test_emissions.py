from math import nan

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fwdbwd as fb
from tests.support.reference import by_recursion

EVEN, STICKY = [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]]
MEANS = np.array([[0, 1, 2], [3, -1, 0.5]])
FULL = np.array([[[2, 0.5, -0.3], [0.5, 1, 0.2], [-0.3, 0.2, 3]], [[1, 0, 0.9], [0, 2, 0], [0.9, 0, 1]]])


@pytest.mark.parametrize(
    ("spread", "covariances"),
    [
        ({"covariances": FULL}, FULL),
        ({"covariances": FULL[0]}, [FULL[0]] * 2),
        ({"variances": [[1, 2, 3], [4, 5, 6]]}, [np.diag([1, 2, 3]), np.diag([4, 5, 6])]),
        ({"variances": [2, 3]}, [2 * np.eye(3), 3 * np.eye(3)]),
        ({"variances": 2}, [2 * np.eye(3)] * 2),
    ],
)
def test_gaussian_against_scipy_with_parts_of_rows_missing(spread, covariances):
    rng = np.random.default_rng(0)
    x = np.where(rng.random((150, 3)) < 0.3, nan, rng.normal(size=(150, 3)))
    expected = np.zeros((150, 2))
    for (t, state), _ in np.ndenumerate(expected):
        if (seen := ~np.isnan(x[t])).any():
            law = stats.multivariate_normal(MEANS[state, seen], covariances[state][np.ix_(seen, seen)])
            expected[t, state] = law.logpdf(x[t, seen])
    hmm = fb.HMM(EVEN, STICKY, fb.Gaussian(MEANS, **spread))
    assert_allclose(hmm.emission.log_density(x), expected, rtol=1e-13)
    assert_allclose(hmm.smooth(x).probs, by_recursion(EVEN, STICKY, expected).smoothed, atol=1e-12)

    drawn = hmm.simulate(60_000, seed=0)
    for state in range(2):
        assert_allclose(drawn.observations[drawn.states == state].mean(axis=0), MEANS[state], atol=0.06)
        assert_allclose(np.cov(drawn.observations[drawn.states == state].T), covariances[state], atol=0.2)


def test_poisson_against_scipy():
    x, rates = np.array([0, 1, 7, nan, 99, 100, 250]), [0, 0.5, 120]
    expected = np.nan_to_num(stats.poisson.logpmf(x[:, None], rates), neginf=-np.inf)
    assert_allclose(fb.Poisson(rates).log_density(x), expected, rtol=1e-12)
    assert_allclose(fb.Poisson(rates).log_density(np.tile(x, 50))[:7], expected, rtol=1e-12)


def test_poisson_keeps_its_digits_for_large_counts():
    count, rate = 10**12, 10**12 + 10**6
    with mpmath.workdps(50):
        expected = float(count * mpmath.log(rate) - rate - mpmath.loggamma(count + 1))
    assert fb.Poisson([rate]).log_density([count])[0, 0] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    "symbols",
    ["abc", [5, -2, 10**12], [(0, 1), (1, 0), (1, 1)], [1, "1", (1, "a")], [0.5, 1, 2], ["ab", "", "é"]],
)
def test_categorical_with_any_hashable_symbols(symbols):
    hmm = fb.HMM([1], [[1]], fb.Categorical([[0.2, 0.3, 0.5]], symbols))
    x = [symbols[index] for index in (0, 1, 2, 2)]
    for form in x, [*x, None], [nan, *x], fb.Sequences([x[:1], [None], x[1:]]):
        assert np.sum(hmm.log_likelihood(form)) == pytest.approx(np.log(0.2 * 0.3 * 0.5 * 0.5))
    assert np.isfinite(hmm.log_likelihood(hmm.simulate(100, seed=0).observations))


def test_a_users_emission_sees_no_missing_steps():
    class Exponential:
        def log_density(self, x):
            return stats.expon.logpdf(x[:, None], scale=[1, 5])

    x = np.array([0.5, nan, 7])
    expected = by_recursion(EVEN, STICKY, np.nan_to_num(Exponential().log_density(x)))
    assert_allclose(fb.HMM(EVEN, STICKY, Exponential()).smooth(x).probs, expected.smoothed)
    with pytest.raises(fb.FwdbwdError, match=r"log_density has shape \(2, 2\); it must be \(2, 1\)"):
        fb.HMM([1], [[1]], Exponential()).smooth(x)


def test_simulated_states_follow_the_chain():
    states = fb.Chain(EVEN, STICKY).simulate(100_000, seed=0).states
    counts = np.histogram2d(states[:-1], states[1:], 2)[0]
    assert_allclose(counts / counts.sum(axis=1, keepdims=True), STICKY, atol=0.01)
    swap = [[0, 1], [1, 0]]
    assert_array_equal(fb.Chain([1, 0], swap, initial_time=0).simulate(3).states, [1, 0, 1])
    assert_array_equal(fb.Chain([1, 0], [swap, np.eye(2)]).simulate(3).states, [0, 1, 1])
    stopping = fb.Chain([1], [[0.75]], final=[0.25])
    assert np.mean([len(stopping.simulate(99, seed).states) for seed in range(2000)]) == pytest.approx(
        4, abs=0.3
    )


def test_a_stationary_start():
    assert_allclose(fb.Chain("stationary", STICKY).initial, [2 / 3, 1 / 3])
    assert_allclose(fb.Chain("stationary", [[1, 1e-20], [3e-20, 1]]).initial, [0.75, 0.25])
    assert_allclose(fb.Chain("stationary", [[0.5, 0.5, 0], [0, 0, 1], [0, 1, 0]]).initial, [0, 0.5, 0.5])
    drifting = 0.6 * np.eye(1500, k=1) + 0.4 * np.eye(1500, k=-1)
    drifting[0, 0], drifting[-1, -1] = 0.4, 0.6
    assert_allclose(fb.Chain("stationary", drifting).initial[-3:], [4 / 27, 2 / 9, 1 / 3])


def test_a_stationary_start_too_small_for_a_float():
    matrix = 0.001 * np.eye(120, k=1) + 0.9 * np.eye(120, k=-1)
    chain = fb.Chain("stationary", matrix + np.diag(1 - matrix.sum(axis=1)))
    last_only = [[-np.inf] * 119 + [0]]
    assert chain.log_likelihood(last_only) == pytest.approx(np.log(1 - 1 / 900) - 119 * np.log(900))


def test_a_whole_row_may_be_none():
    emission = fb.Gaussian(MEANS, 1)
    assert_array_equal(
        emission.log_density([None, [0, None, 1]]), emission.log_density([[nan] * 3, [0, nan, 1]])
    )
