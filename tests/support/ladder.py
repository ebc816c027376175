"""Holding every call of a chain against the plain recursion."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fwdbwd as fb
from tests.support.reference import by_recursion


def assert_matches_reference(arguments, parts, chain=None):
    """Check every method on the parts, as one sequence or as several."""
    chain = chain or fb.Chain(**arguments)
    x = parts[0] if len(parts) == 1 else fb.Sequences(parts)
    numbers = [number for number, part in enumerate(parts) if len(part)]
    truths = [by_recursion(log_evidence=parts[number], **arguments) for number in numbers]

    def assert_scores(found, name):
        expected = np.zeros(len(parts))
        expected[numbers] = [getattr(truth, name) for truth in truths]
        assert_allclose(np.atleast_1d(found), expected, rtol=1e-12, atol=1e-11)

    def joined(name):
        return np.concatenate([getattr(truth, name) for truth in truths])

    assert_scores(chain.log_likelihood(x), "log_likelihood")
    for number, truth in zip(numbers, truths, strict=True):
        if truth.log_likelihood == -np.inf:
            for method in chain.filter, chain.smooth, chain.viterbi, chain.sample_paths:
                with pytest.raises(fb.StepError, match="impossible") as refusal:
                    method(x)
                assert (refusal.value.sequence or 0, refusal.value.step) == (number, truth.first_impossible)
            return

    assert_allclose(chain.filter(x).probs, joined("filtered"), atol=1e-11, rtol=0)
    for pairwise in None, "sum", "each":
        result = chain.smooth(x, pairwise)
        assert_allclose(result.probs, joined("smoothed"), atol=1e-11, rtol=0)
        assert_scores(result.log_likelihood, "log_likelihood")
        if pairwise:
            expected = joined("pairwise")
            assert_allclose(result.pairwise, expected.sum(0) if pairwise == "sum" else expected, 1e-11, 1e-11)
    best = chain.viterbi(x)
    assert_scores(best.log_prob, "best_log_prob")
    assert_scores(chain.path_log_prob(x, best.path), "best_log_prob")
    assert np.isfinite(chain.path_log_prob(x, chain.sample_paths(x, 1, seed=0)[0])).all()
