"""On a GPU: smoothing in float64 beside dynamax, if that is installed, and CTC beside PyTorch's."""

import os
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

import fwdbwd as fb
from benchmarks.cases import sticky
from benchmarks.layers import ctc
from benchmarks.timing import best_time, print_header, print_row

_PEER_STEPS = 200_000  # dynamax takes one step after another, so its time is scaled up from this many


def on_the_card(call: Callable[..., Any], *tensors: torch.Tensor) -> Any:
    with patch("fwdbwd.torch.operators._arrays", side_effect=AssertionError("the GPU kernel did not run")):
        result = call(*tensors)
    torch.cuda.synchronize()
    return result


def dynamax_seconds(arrays: tuple[np.ndarray, ...], ours: torch.Tensor) -> float | None:
    if find_spec("dynamax") is None:
        return None
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax
    from dynamax.hidden_markov_model import hmm_smoother

    if jax.default_backend() != "gpu":
        return None
    jax.config.update("jax_enable_x64", True)
    initial = np.exp(arrays[0])
    transition = np.exp(arrays[1])
    evidence = jax.device_put(arrays[2][:, :_PEER_STEPS])
    run = jax.jit(
        jax.vmap(lambda rows: hmm_smoother(initial, jax.numpy.asarray(transition), rows).smoothed_probs)
    )
    seconds, probs = best_time(lambda: run(evidence).block_until_ready())
    np.testing.assert_allclose(ours[:, :500].cpu(), probs[:, :500], atol=1e-8)
    return seconds * arrays[2].shape[1] / evidence.shape[1]


def main() -> None:
    print_header(torch.cuda.get_device_name(), "ms", "dynamax ms", "ratio", "aim")
    for shape, aim in ((1, 10**7, 16), 10), ((1024, 1000, 64), 3):
        size, evidence = shape[2], np.random.default_rng(0).normal(size=shape)
        arrays = np.full(size, -np.log(size)), np.log(sticky(size)), evidence
        ours, probs = best_time(
            partial(on_the_card, fb.torch.marginals, *(torch.tensor(a, device="cuda") for a in arrays))
        )
        peer = "not on this card", ""
        if theirs := dynamax_seconds(arrays, probs):
            scaled = f" (scaled up from {_PEER_STEPS:,} steps)" * (shape[1] > _PEER_STEPS)
            peer = f"{1e3 * theirs:.0f}{scaled}", f"{theirs / ours:.1f}×"
        print_row("B = {:,}, T = {:,}, K = {}".format(*shape), f"{1e3 * ours:.1f}", *peer, f"{aim}×")
    print_header("CTC, value and gradient", "ms", "PyTorch's ms", "ratio", "aim")
    for shape in (32, 400, 60), (16, 1000, 200):
        calls = ctc(*shape, device="cuda")
        (ours, found), (theirs, expected) = (best_time(partial(on_the_card, call)) for call in calls.values())
        torch.testing.assert_close(found, expected, atol=2e-4, rtol=1e-3)
        name = "B = {}, T = {:,}, {} labels".format(*shape)
        print_row(name, f"{1e3 * ours:.2f}", f"{1e3 * theirs:.2f}", f"{theirs / ours:.1f}×", "1×")
