"""Counts in many columns, whose evidence and statistics are products of matrices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fwdbwd as fb
from fwdbwd.engine.scratch import matrix_product


@pytest.mark.parametrize("seed", range(12))
def test_a_product_of_any_shape(seed):
    rng = np.random.default_rng(seed)
    n, inner, m = rng.choice([1, 2, 5, 17, 70, 300], 3)
    left, right = rng.normal(size=(n, inner)), rng.normal(size=(inner, m))
    assert_allclose(matrix_product(left, right), left @ right, atol=1e-12)
    assert_allclose(matrix_product(left.T, right, True), left @ right, atol=1e-12)


@pytest.mark.parametrize(("family", "law"), [(fb.Poisson, stats.poisson), (fb.Bernoulli, stats.bernoulli)])
@pytest.mark.parametrize("seed", range(8))
def test_evidence_and_a_step_of_em(family, law, seed):
    rng = np.random.default_rng(seed)
    size, width = rng.choice([2, 3, 19]), rng.choice([1, 7, 33, 150])
    means = rng.random((size, width)) * (1 if family is fb.Bernoulli else [3, 5000][seed % 2])
    means[0, 0] = 0
    x = law(means[rng.integers(size, size=200)]).rvs(random_state=rng) * 1.0
    x[rng.random(x.shape) < 0.1] = np.nan
    hmm = fb.HMM(np.full(size, 1 / size), np.full((size, size), 1 / size), family(means))
    expected = np.where(np.isnan(x)[:, None], 0, law(means).logpmf(x[:, None])).sum(axis=2)
    assert_allclose(hmm.emission.evidence(x), expected, rtol=1e-10, atol=1e-9)
    weights = rng.dirichlet(np.ones(size), 200)
    refitted = hmm.emission.refit(hmm.emission.statistics(x, weights))
    (found,) = (each.value for each in refitted.parameters().values())
    assert_allclose(found, weights.T @ np.nan_to_num(x) / (weights.T @ ~np.isnan(x)))
