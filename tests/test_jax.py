import numpy as np
import pytest
from numpy.testing import assert_allclose

import fwdbwd as fb
from tests.support.potentials import plain_answers, random_batch
from tests.support.processes import optional

jax = optional("jax")
jax.config.update("jax_enable_x64", True)


@pytest.mark.parametrize("seed", range(2))
def test_under_jit_grad_and_vmap(seed):
    batch, weights = random_batch(seed, 4, [90, 0, 1, 33]), np.array([0.5, 3, -2, 1] if seed else [-0.25] * 4)
    scores, _, expected = plain_answers(*batch, weights)
    one_by_one = jax.vmap(fb.jax.log_likelihood, (None, None, 0, 0))
    for function in fb.jax.log_likelihood, one_by_one:
        assert_allclose(jax.jit(function)(*batch), scores, rtol=1e-12)
        gradients = jax.jit(jax.grad(lambda *arrays, f=function: f(*arrays) @ weights, (0, 1, 2)))(*batch)
        for found, truth in zip(gradients, expected, strict=True):
            assert_allclose(found, truth, atol=1e-10)


def test_single_precision_and_an_impossible_sequence():
    evidence = np.array([[[0, 0], [0, 0]], [[0, 0], [-np.inf, -np.inf]]], np.float32)
    initial, transition = evidence[0, 0], evidence[0]
    value = fb.jax.log_likelihood(initial, transition, evidence)
    gradient = jax.grad(lambda x: fb.jax.log_likelihood(initial, transition, x).sum())(evidence)
    assert value.dtype == gradient.dtype == np.float32
    assert_allclose(value, [np.log(4), -np.inf], rtol=1e-6)
    assert_allclose(gradient.sum(axis=(1, 2)), [2, 0])


def test_second_derivatives_are_refused():
    with pytest.raises(fb.FwdbwdError, match="no second derivative"):
        jax.hessian(lambda x: fb.jax.log_likelihood(np.zeros(2), np.zeros((2, 2)), x))(np.zeros((3, 2)))


def test_an_empty_sequence_spoils_no_gradient():
    lengths = np.array([3, 0])

    def per_step(*arrays):
        return jax.numpy.where(lengths > 0, fb.jax.log_likelihood(*arrays, lengths) / lengths, 0).sum()

    gradients = jax.grad(per_step, (0, 1, 2))(np.zeros(2), np.zeros((2, 2)), np.zeros((2, 3, 2), np.float32))
    assert_allclose([gradient.sum() for gradient in gradients], [1 / 3, 2 / 3, 1], rtol=1e-6)
