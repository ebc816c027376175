"""Data and checks that the tests of learning share."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fwdbwd as fb
from fwdbwd.learning.coordinates import Coordinates
from fwdbwd.learning.corpus import LocalCorpus
from fwdbwd.learning.m_step import MaximumLikelihood

ICE_CREAM = fb.HMM(
    [0.5, 0.5],
    [[0.8, 0.1], [0.1, 0.8]],
    fb.Categorical([[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]], "123"),
    states="CH",
    final=[0.1, 0.1],
)
T = np.arange(200)
NOISE = np.random.default_rng(0).normal(size=200)
X = NOISE + 5 * (T // 25 % 2)


def assert_sound(fit, x):
    """The model is valid, it scores its data as the fit says, and the objective never fell."""
    assert np.isfinite(fit.log_likelihood)
    assert np.sum(fit.model.log_likelihood(x)) == pytest.approx(fit.log_likelihood, rel=1e-9, abs=1e-9)
    assert (np.diff(fit.history) >= 0).all()
    assert_allclose(fit.model.smooth(x).probs.sum(axis=1), 1)


def assert_gradient_is_right(hmm, x, **options):
    rule, corpus = MaximumLikelihood(hmm, **options), LocalCorpus(hmm._data(x))
    coordinates = Coordinates(hmm, rule)
    assert len(coordinates.start) == rule.n_parameters
    assert_allclose(coordinates.model(coordinates.start).log_likelihood(x), hmm.log_likelihood(x), rtol=1e-12)
    free = coordinates.start + np.random.default_rng(0).normal(0, 0.1, len(coordinates.start))

    def objective(at):
        return np.sum(coordinates.model(at).log_likelihood(x)) + rule.log_prior(coordinates.model(at))

    expected = [(objective(free + step) - objective(free - step)) / 2e-5 for step in 1e-5 * np.eye(len(free))]
    model = coordinates.model(free)
    assert_allclose(
        coordinates.gradient(free, model, corpus.expect(model, True)), expected, rtol=1e-6, atol=1e-6
    )
