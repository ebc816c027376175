"""Huge terms give the right state probabilities, or a refusal that names the step."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fwdbwd as fb
from fwdbwd.inference.potentials import Batch, Wanted
from tests.support.hard_cases import exact_answers

START, APART = [0.3, 0.7], np.eye(2)


def crossing(mask):
    """Each of the two paths crosses one mask, so they are still told apart by the other steps."""
    return np.array([[0, -1], [mask, -0.5], [-2, 0], [-0.25, mask], [0, -0.125]])


@pytest.mark.parametrize("mask", [-1e4, -1e9, -9e11])
def test_masks_that_a_float_can_carry(mask):
    expected = exact_answers(START, APART, crossing(-1000) + 0)["smoothed"]
    assert_allclose(fb.Chain(START, APART).smooth(crossing(mask)).probs, expected, atol=1e-9 - mask * 3e-16)


@pytest.mark.parametrize("mask", [-1e13, -1e17, -1e30, float(np.finfo(np.float32).min)])
@pytest.mark.parametrize("padding", [0, 3000])
def test_masks_on_every_path_are_refused(mask, padding):
    chain, x = fb.Chain(START, APART), np.vstack([np.zeros((padding, 2)), crossing(mask)])
    calls = chain.smooth, chain.filter, chain.viterbi, chain.sample_paths, chain.stream().update
    for call in *calls, lambda x: fb.dask.smooth(chain, x), lambda x: fb.dask.viterbi(chain, x):
        with pytest.raises(fb.StepError, match="-inf") as refusal:
            call(x)
        assert refusal.value.step == padding + 3
    assert chain.log_likelihood(x) == pytest.approx(mask, rel=1e-12)


def test_masked_potentials():
    moves, evidence = np.array([[0, -1e30], [-1e30, 0]]), np.array([[[0, -np.inf], [-1, -2], [-np.inf, 0]]])
    ends, matrices = np.zeros((1, 2)), moves[None, None]
    batch = Batch(ends, matrices, evidence, ends, np.array([3]))
    for call in lambda: batch.expectations(Wanted.MARGINALS), lambda: batch.viterbi(1):
        with pytest.raises(fb.StepError, match="step 2"):
            call()
    harmless = Batch(ends, matrices, evidence[:, :2], ends, np.array([2]))
    assert_allclose(harmless.expectations(Wanted.MARGINALS)[1], [[[1, 0], [1, 0]]])


def test_a_fill_value_among_the_observations():
    sticky, x = [[0.9, 0.1], [0.1, 0.9]], [0, 5, 9.97e36, 0]
    with pytest.raises(fb.StepError, match=r"step 2 .* fill value"):
        fb.HMM(START, sticky, fb.Gaussian([0, 5], [1, 1])).smooth(x)
    assert_allclose(fb.HMM(START, sticky, fb.Gaussian([0, 5], [4, 1])).smooth(x).probs[2], [1, 0])


def test_a_lattice_whose_every_move_is_huge_is_refused():
    lattice = fb.Chain.from_log_potentials([0, 0], np.full((2, 2), -1e30))
    with pytest.raises(fb.StepError, match="step 1"):
        lattice.smooth(np.array([[0.0, 3], [0, 3]]))
