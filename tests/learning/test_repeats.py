"""A fit works out equal rows once. What it finds is what the rows give one by one."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fwdbwd as fb
from fwdbwd.learning.corpus import LocalCorpus

ALLOWED = np.array([[1, 1, 1], [1, 1, 1], [0, 0, 1]], bool)
COEFFICIENTS = np.random.default_rng(0).normal(0, 0.3, (3, 3, 3)) - [3, 0, 0]
RATES = {
    "plain": fb.Rates(0.05 * ALLOWED * (1 - np.eye(3)), "t"),
    "exact": fb.Rates(0.05 * ALLOWED * (1 - np.eye(3)), "t", "absorbing"),
    "tiny": fb.Rates([[0, 0.1, 0], [150, 0, 1e-250], [0, 0, 0]], "t"),
    "linked": fb.LinkedRates(COEFFICIENTS, "t", "absorbing", ["sex"], [9.5], ALLOWED),
}
LIVING = fb.Linked(fb.Gaussian([0, 0], [1, 2]), {"means": ["dose"]}, {"means": [[0, 1], [3, -1]]})


def panel(n_subjects):
    rng = np.random.default_rng(n_subjects)
    n_rows = 10 * n_subjects
    frame = pd.DataFrame(
        {"id": np.arange(n_rows) // 10, "t": rng.integers(1, 4, (n_subjects, 10)).cumsum(axis=1).ravel()}
    )
    frame["sex"] = rng.integers(2, size=n_rows)
    frame["dose"] = np.where(rng.random(n_rows) < 0.05, np.nan, rng.integers(3, size=n_rows))
    frame["y"] = np.where(rng.random(n_rows) < 0.05, np.nan, rng.normal(1, 2, n_rows).round(1))
    frame.loc[9::30, "y"] = 999
    return fb.Sequences.from_frame(frame, by="id")


@pytest.mark.parametrize("name", RATES)
@pytest.mark.parametrize("n_subjects", [30, 7000])
def test_a_suited_corpus_gives_the_same_likelihood_and_gradient(name, n_subjects):
    hmm = fb.HMM([0.6, 0.4, 0], RATES[name], [LIVING, fb.Exactly(999)], columns=["y"])
    x = panel(n_subjects)
    model = hmm.core
    data = model.read(x).replace(weights=np.random.default_rng(1).uniform(0.5, 2, n_subjects))
    objective = fb.baum_welch(hmm, panel(30), 0)._objective
    plain, suited = LocalCorpus(data), LocalCorpus(data).suited_to(model)
    assert suited._inputs
    assert suited.repeats
    expected = plain.expect(model, True)
    for _ in range(2):  # the second time with what the first has kept
        found = suited.expect(model, True)
        assert found.log_likelihood == pytest.approx(expected.log_likelihood, rel=1e-13)
        assert suited.score(model) == pytest.approx(expected.log_likelihood, rel=1e-13)
        gradients = (objective.gradient(model, counts) for counts in (found, expected))
        assert_allclose(*gradients, rtol=1e-9, atol=1e-9)
