"""Data and checks that the tests of learning share."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fwdbwd as fb
from fwdbwd.learning.corpus import LocalCorpus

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
    """The model is valid, it scores its data as the fit says, and no update lowered the objective."""
    assert np.isfinite(fit.log_likelihood)
    assert np.sum(fit.model.log_likelihood(x)) == pytest.approx(fit.log_likelihood, rel=1e-9, abs=1e-9)
    assert (np.diff(fit.history) >= 0).all()
    assert fit.stop_reason in ("converged", "reached max_iter")  # a step that falls is never in the history
    assert_allclose(fit.model.smooth(x).probs.sum(axis=1), 1)


def assert_gradient_is_right(hmm, x, **options):
    fit = fb.baum_welch(hmm, x, max_iter=0, **options)
    objective, corpus = fit._objective, LocalCorpus(hmm.core.read(x))
    coordinates = objective.coordinates(fit._uncertainty._model)
    assert len(coordinates) == fit.n_parameters
    assert_allclose(
        corpus.score(coordinates.model(np.zeros(len(coordinates)))), fit.log_likelihood, rtol=1e-12
    )
    free = np.random.default_rng(0).normal(0, 0.1, len(coordinates))

    def value(at):
        model = coordinates.model(at)
        weights = 1 if corpus.data.weights is None else corpus.data.weights
        return (
            np.sum(weights * fb.HMM.of(model).log_likelihood(x))
            + objective.log_prior(objective.layout.row(model)[None])[0]
        )

    expected = [(value(free + step) - value(free - step)) / 2e-5 for step in 1e-5 * np.eye(len(free))]
    model = coordinates.model(free)
    found = coordinates.gradient(
        free, objective.layout.split(objective.gradient(model, corpus.expect(model, True)))
    )
    assert_allclose(found, expected, rtol=1e-6, atol=1e-6)


def described(emission):
    return {row.label: row.values for row in emission.quantities()}
