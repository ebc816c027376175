"""The n best paths, against the probability of every path."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fwdbwd as fb

rng = np.random.default_rng(0)
X = {"y": rng.normal(size=5), "z": rng.normal(size=5), "t": np.arange(5.0) ** 2}
START, MOVES = rng.dirichlet(np.ones(3)), rng.dirichlet(np.ones(3), 3)
NORMAL = fb.Gaussian([-1, 0, 1], [1, 1, 1])
MODELS = {
    "matrix": (START, MOVES, NORMAL),
    "few paths": ([1, 0, 0], [[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]], NORMAL),
    "stopping from time 0": (START, 0.9 * MOVES * [[1], [0.5], [1]], NORMAL, None, [0.1, 0.55, 0.1], 0),
    "per step": (START, rng.dirichlet(np.ones(3), (4, 3)), NORMAL),
    "logit": ("stationary", fb.LogitTransition(np.log(MOVES), rng.normal(size=(3, 3)), "z"), NORMAL),
    "stay or jump": (START, fb.StayOrJump(0.3, START), NORMAL),
    "rates": (START, fb.Rates(MOVES * (1 - np.eye(3)), "t"), NORMAL),
    "mean form": (START, MOVES, fb.Regression([-1, 0, 1], [[0.5, 0.2]] * 3, 1.0, lags=2, form="mean")),
}


@pytest.mark.parametrize("name", MODELS)
def test_they_are_the_best(name):
    hmm = fb.HMM(*MODELS[name], columns=["y"])
    logs = {path: hmm.path_log_prob(X, path) for path in product(range(3), repeat=5)}
    expected = sorted((log for log in logs.values() if log > -np.inf), reverse=True)[:30]
    found = hmm.best_paths(fb.Sequences([X, X]), 30)[1]
    assert_allclose([each.log_prob for each in found], expected)
    assert_allclose([logs[tuple(each.path)] for each in found], expected)
    assert len({tuple(each.path) for each in found}) == len(expected)
    assert found[0].log_prob == pytest.approx(hmm.viterbi(X).log_prob)


def test_scores_and_known_states():
    chain = fb.Chain.from_log_potentials([0, 1], [[2, -np.inf], [0, 3]], [5, 0])
    found = chain.best_paths(np.zeros((3, 2)), 9, known=[None, 1, None])
    assert [(each.path.tolist(), round(each.log_prob, 9)) for each in found] == [
        ([1, 1, 0], 9),
        ([1, 1, 1], 7),
    ]
