"""States that a user gives mean the same in every call: by name first, and in the table's own order."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fwdbwd as fb

MOVES = np.array([[0.8, 0.1, 0.1], [0.2, 0.7, 0.1], [0.3, 0.3, 0.4]])
HMM = fb.HMM([0.5, 0.3, 0.2], MOVES, fb.Gaussian([0, 1, 2], [1, 1, 1]), states=[1, 2, 3])
X = np.array([0.1, 1.2, 0.7, -0.3])


def joint(path, x=X):
    return np.log(HMM.initial[path[0]] * MOVES[path[:-1], path[1:]].prod()) + stats.norm.logpdf(x, path).sum()


@pytest.mark.parametrize("kind", [list, tuple, np.array, pd.Series, lambda each: np.array(each, float)])
def test_names_win(kind):
    labels, expected = kind([1, 2, 2, 1]), joint([0, 1, 1, 0])
    assert HMM.viterbi(X, known=labels).labels.tolist() == [1, 2, 2, 1]
    assert HMM.path_log_prob(X, labels) == pytest.approx(expected)
    assert HMM.log_likelihood(X, known=labels) == pytest.approx(expected)
    assert fb.dask.log_likelihood(HMM, X, known=labels) == pytest.approx(expected)
    assert fb.baum_welch(HMM, X, max_iter=0, known=labels).log_likelihood == pytest.approx(expected)


def test_indices_serve_where_they_are_no_names():
    assert HMM.replace(states=list("abc")).path_log_prob(X, [1, 2, "c", 1]) == pytest.approx(
        joint([1, 2, 2, 1])
    )
    assert HMM.path_log_prob(X, [0, 3, 3, 0]) == pytest.approx(joint([0, 2, 2, 0]))
    with pytest.raises(fb.FwdbwdError, match="0 can only be an index, and 1 is the name of one state"):
        HMM.path_log_prob(X, [0, 1, 1, 0])


@pytest.mark.parametrize("given", [[1, 3, 2, 3], np.array([1, 3, 2, 3]), pd.Series([1, 3, 2, 3]), "s"])
def test_labels_follow_the_rows_of_an_interleaved_panel(given):
    frame = pd.DataFrame(
        {"id": list("abab"), "x": X} | ({"s": [1, 3, 2, 3]} if isinstance(given, str) else {})
    )
    x, expected = fb.Sequences.from_frame(frame, "id"), [joint([0, 1], X[::2]), joint([2, 2], X[1::2])]
    assert HMM.viterbi(x, known=given).to_frame().state.tolist() == [1, 3, 2, 3]
    assert_allclose(HMM.path_log_prob(x, given), expected)
    for table in frame, dd.from_pandas(frame, npartitions=2):
        assert_allclose(fb.dask.log_likelihood(HMM, table, known=given, by="id"), expected)
    assert_allclose(fb.fit_supervised(x, given, fb.Gaussian).model.emission.means, [0.1, 0.7, 0.45])
    assert_allclose(fb.fit(x, 3, known=given, n_starts=2).model.emission.means, [0.1, 0.7, 0.45])
