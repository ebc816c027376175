import os

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fwdbwd as fb
from fwdbwd.inference.potentials import Batch
from tests.support.potentials import SHAPES, plain_answers, random_batch, shaped_batch
from tests.support.processes import optional, run_python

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


def loop(initial, transition, evidence, lengths, log_final):
    """Autodiff goes through this one."""
    n_items, n_steps, size = evidence.shape
    matrices = transition.reshape(n_items if transition.ndim > 2 else 1, -1, size, size)
    logs = initial + evidence[:, 0]
    for step in range(1, n_steps):
        moved = jax.nn.logsumexp(logs[:, :, None] + matrices[:, min(step, matrices.shape[1]) - 1], axis=1)
        logs = jax.numpy.where((step < lengths)[:, None], moved + evidence[:, step], logs)
    return jax.nn.logsumexp(logs + log_final, axis=1) * (lengths > 0)


def loop_marginals(initial, transition, evidence, lengths, log_final):
    return jax.grad(lambda own: loop(initial, transition, own, lengths, log_final).sum())(evidence)


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_and_derivative_against_a_loop(shape):
    lengths = np.array([3, 0, 2])
    arrays = shaped_batch(0, shape, 2, lengths)

    def all_of(likelihood, marginals):
        def scores(own):
            return likelihood(*own[:3], lengths, log_final=own[3])

        def probs(own):
            return marginals(*own[:3], lengths, log_final=own[3])

        def loss(own):
            return jax.numpy.sin(scores(own)).sum()

        twice = jax.hessian(loss), jax.jacrev(jax.grad(loss))
        functions = scores, probs, jax.jacfwd(scores), jax.jacrev(probs), jax.jacfwd(probs), *twice
        return jax.tree.leaves(jax.jit(lambda own: [function(own) for function in functions])(arrays))

    pairs = zip(all_of(fb.jax.log_likelihood, fb.jax.marginals), all_of(loop, loop_marginals), strict=True)
    for found, expected in pairs:
        assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("place", range(4))
def test_a_gradient_of_marginals_for_one_argument_alone(place):
    arrays, lengths = shaped_batch(0, "shared", 2, [3, 2]), np.array([3, 2])
    found, expected = (
        jax.grad(lambda *own, f=f: (f(*own[:3], lengths, log_final=own[3]) ** 2).sum(), place)(*arrays)
        for f in (fb.jax.marginals, loop_marginals)
    )
    assert_allclose(found, expected, atol=1e-12)


def test_vmap_is_one_call_and_a_third_derivative_is_refused(monkeypatch):
    calls = []
    expectations = Batch.expectations
    monkeypatch.setattr(Batch, "expectations", lambda *own: calls.append(1) or expectations(*own))
    initial, transition, evidence, _ = shaped_batch(0, "by step", 3, [5] * 4)
    mapped = jax.vmap(fb.jax.marginals)(initial, transition, evidence).block_until_ready()
    assert len(calls) == 1
    assert_allclose(mapped, fb.jax.marginals(initial, transition, evidence))
    with pytest.raises(fb.FwdbwdError, match="two derivatives"):
        jax.hessian(lambda x: fb.jax.marginals(np.zeros(2), np.zeros((2, 2)), x))(np.zeros((3, 2)))


def test_an_empty_sequence_spoils_no_gradient():
    lengths = np.array([3, 0])

    def per_step(*arrays):
        return jax.numpy.where(lengths > 0, fb.jax.log_likelihood(*arrays, lengths) / lengths, 0).sum()

    gradients = jax.grad(per_step, (0, 1, 2))(np.zeros(2), np.zeros((2, 2)), np.zeros((2, 3, 2), np.float32))
    assert_allclose([gradient.sum() for gradient in gradients], [1 / 3, 2 / 3, 1], rtol=1e-6)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="cores cannot be chosen here")
def test_large_arrays_on_one_core_do_not_hang():
    code = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        import jax, numpy as np, fwdbwd as fb
        total = jax.jit(lambda x: fb.jax.marginals(np.zeros(32), np.zeros((32, 32)), jax.numpy.tanh(x)).sum())
        print(*(round(float(each)) for each in [total(np.ones((64, 500, 32)) * n) for n in range(3)]))
    """
    assert run_python(code) == "32000 32000 32000"


def test_tangents_of_what_is_ruled_out_are_not_read():
    def score(scale):
        return fb.jax.log_likelihood(np.zeros(2), jax.numpy.log(scale * np.eye(2)), np.zeros((4, 2)))

    assert jax.jvp(score, (1.0,), (1.0,))[1] == pytest.approx(3)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_nan_spoils_its_own_item_alone(value):
    clean = np.random.default_rng(0).normal(size=(2, 4, 3))
    spoilt = clean.copy()
    spoilt[1, 2, 0] = value

    def total(x):
        scores = fb.jax.log_likelihood(np.zeros(3), np.zeros((3, 3)), x)
        return scores.sum(), scores

    gradient, scores = jax.jit(jax.grad(total, has_aux=True))(spoilt)
    assert np.isnan(scores[1])
    assert np.isnan(gradient[1]).all()
    assert_allclose(scores[0], np.logaddexp.reduce(clean[0], axis=1).sum(), rtol=1e-6)
    assert_allclose(gradient[0], jax.nn.softmax(clean[0]), rtol=1e-5)
