"""A row that the model rules out is named, wherever it lies among the partitions."""

import dask.array as da
import numpy as np
import pytest

import fwdbwd as fb
import fwdbwd.dask as fbd


@pytest.mark.parametrize("row", [0, 199, 200, 205, 333, 517])
def test_learning_names_an_impossible_row_in_a_neighbours_margin(row):
    x = np.arange(600) // 50 % 2
    x[row] = 2
    hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], fb.Categorical([[0.8, 0.2, 0], [0.2, 0.8, 0]]))
    with pytest.raises(fb.FwdbwdError, match=f"step {row} .*impossible"):
        fbd.baum_welch(hmm, da.from_array(x, chunks=200))
