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
