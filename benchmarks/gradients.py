"""The value and gradient of a batch's log-likelihood on the CPU, in float64."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from dynamax.hidden_markov_model import hmm_filter

import fwdbwd as fb
from benchmarks.cases import sticky
from benchmarks.timing import in_turns, print_header, print_row

jax.config.update("jax_enable_x64", True)
SHAPE = 64, 500, 32


def torch_loop(initial: torch.Tensor, transition: torch.Tensor, evidence: torch.Tensor) -> torch.Tensor:
    alpha = initial + evidence[:, 0]
    for step in evidence.unbind(dim=1)[1:]:
        alpha = torch.logsumexp(alpha[:, :, None] + transition, dim=1) + step
    return torch.logsumexp(alpha, dim=1)


def dynamax_filter(initial: jax.Array, transition: jax.Array, evidence: jax.Array) -> jax.Array:
    probs = jax.numpy.exp(initial), jax.numpy.exp(transition)
    return jax.vmap(lambda rows: hmm_filter(*probs, rows).marginal_loglik)(evidence)


def in_torch(function: Callable[..., Any], arrays: tuple[np.ndarray, ...]) -> Callable[[], Any]:
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    return lambda: torch.autograd.grad(-function(*tensors).mean(), tensors)


def in_jax(function: Callable[..., Any], arrays: tuple[np.ndarray, ...]) -> Callable[[], Any]:
    on_device, run = jax.device_put(arrays), jax.jit(jax.value_and_grad(lambda a: -function(*a).mean()))
    return lambda: jax.block_until_ready(run(on_device))[1]


def main() -> None:
    size = SHAPE[2]
    arrays = np.full(size, -np.log(size)), np.log(sticky(size)), np.random.default_rng(0).normal(size=SHAPE)
    calls = {
        "fwdbwd.torch": in_torch(fb.torch.log_likelihood, arrays),
        "fwdbwd.jax": in_jax(fb.jax.log_likelihood, arrays),
        "logsumexp loop": in_torch(torch_loop, arrays),
        "dynamax": in_jax(dynamax_filter, arrays),
    }
    timed = in_turns(calls)
    print_header("B = 64, T = 500, K = 32", "ms", "against the loop", "against dynamax")
    for name, (seconds, gradients) in timed.items():
        for found, truth in zip(gradients, timed["logsumexp loop"][1], strict=True):
            np.testing.assert_allclose(found, truth, rtol=1e-7, atol=1e-8)
        ratios = (f"{timed[peer][0] / seconds:.1f}×" for peer in ("logsumexp loop", "dynamax"))
        print_row(name, f"{1e3 * seconds:.1f}", *ratios)
