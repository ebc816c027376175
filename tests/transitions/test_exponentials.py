"""exp(Q t) and its gradient against mpmath, entry by entry."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fwdbwd.transitions.exponentials import InLogs, Plain


def random_rates(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(2, 6)
    rates = 10 ** rng.uniform(-3, 2, (size, size)) * (rng.random((size, size)) < 0.6)
    rates[0, 1] = 1
    return rates * (1 - np.eye(size))


MATRICES = {
    "defective": np.eye(5, k=1) * 0.7,
    "nearly defective": np.diag([1, 1 + 1e-9, 1 - 1e-9], k=1),
    "a cycle, with complex eigenvalues": np.roll(np.eye(4), 1, axis=1),
    "stiff": np.array([[0, 1e6, 0, 0], [2e6, 0, 1e-3, 0], [0, 1e-6, 0, 1e-9], [0, 0, 0, 0]]),
    **{f"random {seed}": random_rates(seed) for seed in range(6)},
}
TIMES = np.array([0, 1e-30, 1e-6, 0.3, 1, 7, 150, 1e5, 1e9])


def exact(rates, time, nudged=None, step=0):
    """With the logarithm of one rate moved by a step."""
    matrix = mpmath.matrix(rates.tolist())
    if nudged:
        matrix[nudged] *= mpmath.exp(step)
    for state in range(len(rates)):
        matrix[state, state] = -sum(matrix[state, :])
    return np.array(mpmath.expm(matrix * mpmath.mpf(time)).tolist())


def numbers(kind, rates):
    sources, targets = map(np.array, np.nonzero(rates))
    return kind(len(rates), sources, targets), np.log(rates[sources, targets])[None]


@pytest.mark.parametrize("name", MATRICES)
def test_the_matrices(name):
    rates = MATRICES[name]
    with mpmath.workdps(200):
        logs = np.array([[[float(mpmath.log(p)) for p in row] for row in exact(rates, t)] for t in TIMES])
    plain, log_rates = numbers(Plain, rates)
    for own in log_rates, log_rates.repeat(len(TIMES), axis=0):
        found = plain.exponentials(own, TIMES)
        assert (found[logs == -np.inf] == 0).all()
        assert (found >= 0).all()
        assert_array_equal(found[0], np.eye(len(rates)))
        is_a_float = logs > -600
        assert_allclose(np.log(found[is_a_float]), logs[is_a_float], rtol=2e-13, atol=1e-13)
    assert_allclose(numbers(InLogs, rates)[0].exponentials(log_rates, TIMES), logs, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("name", MATRICES)
def test_the_gradient(name):
    """Of weighted logarithms of the entries, as in a likelihood. Rounding grows with the expected moves."""
    rates, times = MATRICES[name], np.array([0, 1e-6, 0.3, 2.5])
    plain, log_rates = numbers(Plain, rates)
    matrices = plain.exponentials(log_rates, times)
    counts = np.random.default_rng(0).random(matrices.shape) * (matrices > 0)
    expected = np.empty((len(times), log_rates.size))
    with mpmath.workdps(80):
        step = mpmath.mpf(10) ** -20
        for row, time in enumerate(times):
            is_counted = counts[row] > 0
            for number, move in enumerate(zip(*map(np.ndarray.tolist, np.nonzero(rates)), strict=True)):
                up, down = (exact(rates, time, move, each)[is_counted] for each in (step, -step))
                expected[row, number] = (counts[row][is_counted] * (up - down) / (up + down)).sum() / step
    tolerance = {"rtol": 1e-11, "atol": 1e-12 + 1e-13 * rates.max() * times.max()}
    each = log_rates.repeat(len(times), axis=0)
    kinds = np.arange(len(times))
    assert_allclose(plain.slopes(each, times, plain.ratios(counts, matrices), kinds), expected, **tolerance)
    assert_allclose(
        plain.slopes(log_rates, times, plain.ratios(counts, matrices), kinds[:1])[0],
        expected.sum(0),
        **tolerance,
    )
    in_logs = numbers(InLogs, rates)[0]
    pulls = in_logs.ratios(counts, in_logs.exponentials(each, times))
    assert_allclose(
        in_logs.slopes(each, times, pulls, kinds), expected, rtol=1e-10, atol=10 * tolerance["atol"]
    )


@pytest.mark.parametrize("n_rows", [2, 9, 50, 333])
def test_rows_of_a_kind_share_their_work_and_have_the_same_results(n_rows):
    rng = np.random.default_rng(n_rows)
    plain, log_rates = numbers(Plain, MATRICES["random 3"])
    kinds = np.sort(rng.integers(4, size=n_rows))
    # Two of the kinds have the same rates, as all do where a fit begins.
    each = (log_rates + rng.normal(size=(3, log_rates.size)))[kinds.clip(max=2)]
    times = rng.exponential(size=n_rows)
    matrices = plain.exponentials(each, times)
    assert_array_equal(matrices, [plain.exponentials(each[[row]], times[[row]])[0] for row in range(n_rows)])
    pulls = rng.random(matrices.shape)
    together = plain.slopes(each, times, pulls, kinds)
    in_logs = numbers(InLogs, MATRICES["random 3"])[0]
    apart = in_logs.slopes(each, times, np.log(pulls), np.arange(n_rows))
    for kind in range(4):
        assert_allclose(together[kinds == kind].sum(axis=0), apart[kinds == kind].sum(axis=0), atol=1e-10)


def test_a_row_has_the_same_bits_whatever_its_neighbours():
    plain, log_rates = numbers(Plain, MATRICES["random 3"])
    together = plain.exponentials(log_rates, TIMES)
    assert_array_equal(
        [plain.exponentials(log_rates, TIMES[[row]])[0] for row in range(len(TIMES))], together
    )
