import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fwdbwd as fb
from tests.support.reference import by_recursion


@pytest.mark.parametrize("initial_time", [0, 1])
@pytest.mark.parametrize("rows", [None, 5])
def test_a_matrix_for_each_move_of_unequal_sequences(initial_time, rows, piece_rows):
    if rows:
        piece_rows(rows)
    rng, lengths = np.random.default_rng(0), [7, 0, 1, 22, 3]
    parts = [rng.normal(size=(length, 3)) for length in lengths]
    matrices = [rng.dirichlet(np.ones(3), (max(length - initial_time, 0), 3)) for length in lengths]
    chain = fb.Chain([0.2, 0.3, 0.5], np.concatenate(matrices), initial_time=initial_time)
    x = fb.Sequences(parts)
    smoothed, best = chain.smooth(x, "sum"), chain.viterbi(x)
    for index in 0, 2, 3, 4:
        truth = by_recursion(chain.initial, matrices[index], parts[index], None, initial_time)
        assert_allclose(smoothed[index].probs, truth.smoothed, atol=1e-12)
        assert_allclose(smoothed[index].pairwise, truth.pairwise.sum(axis=0), atol=1e-12)
        assert_allclose([best.log_prob[index], chain.path_log_prob(x, best.path)[index]], truth.best_log_prob)
    with pytest.raises(fb.FwdbwdError, match="end to end, it needs"):
        chain.smooth(fb.Sequences(parts[:-1]))


def test_building_takes_one_copy_and_places_a_bad_row():
    matrices = np.tile(np.full((20, 20), 0.05), (10_000, 1, 1))
    tracemalloc.start()
    try:
        chain = fb.Chain(np.ones(20) / 20, matrices)
        assert chain.transition.shape == matrices.shape
        assert tracemalloc.get_traced_memory()[1] < 1.1 * matrices.nbytes
    finally:
        tracemalloc.stop()
    matrices[9000, 3, 4] = 0.5
    with pytest.raises(fb.FwdbwdError, match=r"transition\[9000\] row 3 sums to 1.45"):
        fb.Chain(np.ones(20) / 20, matrices)


def test_a_mask_is_refused_and_values_can_be_fixed():
    hmm = fb.HMM([0.5, 0.5], np.full((3, 2, 2), 0.5), fb.Gaussian([0, 1], [1, 1]))
    with pytest.raises(fb.FwdbwdError, match="zeros of allowed"):
        fb.baum_welch(hmm, [0.0, 1, 2, 3], fixed=["transition"], allowed="left-to-right")
    fit = fb.baum_welch(hmm, [0.0, 1, 2, 3], 2, fixed={"transition": True, "means": [5, None]})
    assert fit.model.emission.means[0] == 5
