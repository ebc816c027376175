"""The leaps that speed EM up, and the axes that they go along."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fwdbwd as fb
from fwdbwd.kernels.scoring import Scoring
from fwdbwd.kernels.secants import Ways, aim
from fwdbwd.learning.climbing.axes import Axes
from fwdbwd.learning.climbing.lanes import InLanes
from fwdbwd.learning.climbing.runs import start_run
from fwdbwd.learning.corpus import LocalCorpus

MOVES = 0.7 * np.eye(3) + 0.1
EMISSIONS = {
    "counts": fb.Poisson([4, 5, 9]),
    "full": fb.Gaussian([[0, 0], [0.6, 0], [3, 3]], covariances=[np.eye(2)] * 3),
    "binary": fb.Bernoulli([[0.2, 0.7], [0.4, 0.6], [0.9, 0.1]]),
    "angles": fb.VonMises([3.1, -2.8, 0], [2, 3, 1]),
    "symbols": fb.Categorical([[0.6, 0.3, 0.1, 0], [0.4, 0.3, 0.2, 0.1], [0.1, 0.1, 0.2, 0.6]]),
    "zeros": fb.ZeroInflated(fb.Gamma([2, 3, 6], [1, 1, 2]), [0.3, 0.2, 0.1]),
    "mixture": fb.GaussianMixture([[0.5, 0.5]] * 3, [[0, 1], [1, 2], [4, 6]], np.ones((3, 2))),
}


def simulated(name, length=800):
    hmm = fb.HMM(np.ones(3) / 3, MOVES, EMISSIONS[name])
    return hmm, hmm.simulate(length, seed=1).observations


@pytest.mark.parametrize("name", EMISSIONS)
@pytest.mark.parametrize("fixed", [{}, {"transition": [[0.8, None, None], [None] * 3, [None] * 3]}])
def test_the_gradient_along_the_axes_is_that_of_the_likelihood(name, fixed):
    hmm, x = simulated(name, 200)
    objective = fb.baum_welch(hmm, x, 0, fixed=fixed)._objective
    corpus = LocalCorpus(hmm.core.read(x))
    point = start_run(corpus, objective, objective.constrained(hmm.core)).state
    for axes in objective.rough_axes, Axes(objective.layout, objective.scales, ()):
        _, gradient, step, _ = axes.points(point)[0]
        ahead, behind, whole = axes.moved(np.tile(point.values, (3, 1)), np.outer([1e-5, -1e-5, 1], step))
        scores = [corpus.score(objective.layout.model(row, hmm.core)) for row in (ahead, behind)]
        assert gradient @ step == pytest.approx((scores[0] - scores[1]) / 2e-5, rel=1e-6)
        assert gradient @ step > 0
        if axes.is_monotone:
            assert_allclose(whole, point.updated[0], rtol=1e-12, atol=1e-15)


def test_secants_give_newtons_step_on_a_quadratic():
    rng = np.random.default_rng(0)
    factor, weights, gradient = rng.normal(size=(5, 5)), rng.uniform(20, 40, 5), rng.normal(size=5)
    curvature = factor @ factor.T + np.eye(5)
    moves = np.linalg.eigh(curvature)[1].T  # which are conjugate, so that none undoes another
    secants = np.stack([moves, moves @ curvature, moves @ curvature / weights], axis=1)
    points = np.array([[np.zeros(5), gradient, gradient / weights, np.zeros(5)]])
    ways = Ways(
        np.zeros(1),
        points,
        secants[None].copy(),
        np.array([7]),
        np.full(1, np.inf),
        np.zeros(1),
        np.full(5, np.inf),
        np.zeros(5, bool),
        Scoring(np.full(5, -1), np.ones(5), np.arange(0), np.arange(0), np.empty(0)),
    )
    targets = np.empty((1, 5))
    aim(ways, np.array([0]), True, np.empty((4, 5)), np.empty((5, 2)), targets)
    assert_allclose(targets[0], np.linalg.solve(curvature, gradient))


@pytest.mark.parametrize("name", ["counts", "full", "angles", "symbols"])
def test_leaps_outrun_plain_em_and_never_fall(name):
    hmm, x = simulated(name)
    with mock.patch.object(InLanes, "expect", autospec=True, side_effect=InLanes.expect) as passes:
        leaping = fb.baum_welch(hmm, x)
    plain = fb.baum_welch(hmm, x, 3 * passes.call_count, None)
    assert leaping.converged
    assert (np.diff(leaping.history) >= 0).all()
    assert_allclose(leaping.history[:50], plain.history[: min(len(leaping.history), 50)])
    assert leaping.log_likelihood > plain.log_likelihood - 1e-4
    assert leaping.model.log_likelihood(x) == pytest.approx(leaping.log_likelihood)


def test_leaps_keep_what_is_held_and_what_is_zero():
    hmm, x = simulated("symbols")
    fixed = {"transition": [[0.75, None, None], [None] * 3, [None, 0, None]], "initial": True}
    fit = fb.baum_welch(hmm, x, fixed=fixed, pseudocount=0.5)
    assert len(fit.history) > 55
    assert (np.diff(fit.history) >= 0).all()
    assert_array_equal(fit.model.transition[[0, 2], [0, 1]], [0.75, 0])
    assert_allclose(fit.model.transition.sum(axis=1), 1, rtol=1e-14)
    assert_array_equal(fit.model.initial, hmm.initial)
    assert fit.model.emission.probs[0, 3] == 0
    plain = fb.baum_welch(fit.model, x, 200, None, fixed, pseudocount=0.5)
    assert plain.history[-1] < fit.history[-1] + 1e-3


@pytest.mark.parametrize("full", [False, True])
def test_no_leap_goes_below_a_floor(full):
    x = np.random.default_rng(0).normal(size=(9000, 2)).round(2)
    x[100:140] = 7
    means = [[0, 0], [0.1, 0], [7, 7]]
    emission = (
        fb.Gaussian(means, covariances=[np.eye(2)] * 3) if full else fb.Gaussian(means, np.ones((3, 2)))
    )
    hmm = fb.HMM(np.ones(3) / 3, MOVES, emission)
    leaping, plain = fb.baum_welch(hmm, x), fb.baum_welch(hmm, x, 20, None)
    assert leaping.converged
    assert len(leaping.history) > 55
    spreads = (fit.model.emission.form.deviations[2] for fit in (leaping, plain))
    assert_allclose(*spreads, rtol=1e-6)


@pytest.mark.parametrize("seed", [42, 61, 142, 146, 368])
def test_a_climb_does_not_end_while_a_tiny_probability_rises(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=300) + np.arange(300) // 20 % 2
    hmm = fb.HMM(np.ones(3) / 3, rng.dirichlet(np.ones(3), 3), fb.Gaussian(rng.normal(size=3), [1, 1, 1]))
    fit = fb.baum_welch(hmm, x)
    assert fit.converged
    assert (np.diff(fit.history) >= 0).all()
    assert fb.baum_welch(fit.model, x, 200, None).log_likelihood < fit.log_likelihood + 0.01
