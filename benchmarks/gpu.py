"""Smoothing on a GPU in float64, beside dynamax on the same card if it is installed."""

import os
from functools import partial
from importlib.util import find_spec
from unittest.mock import patch

import numpy as np
import torch

import fwdbwd as fb
from benchmarks.cases import sticky
from benchmarks.timing import best_time, print_header, print_row

_PEER_STEPS = 200_000  # dynamax takes one step after another, so its time is scaled up from this many


def on_the_card(*tensors: torch.Tensor) -> torch.Tensor:
    with patch("fwdbwd.torch.operators._on_host", side_effect=AssertionError("the CUDA kernel did not run")):
        probs = fb.torch.marginals(*tensors)
    torch.cuda.synchronize()
    return probs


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
        ours, probs = best_time(partial(on_the_card, *(torch.tensor(a, device="cuda") for a in arrays)))
        peer = "not on this card", ""
        if theirs := dynamax_seconds(arrays, probs):
            scaled = f" (scaled up from {_PEER_STEPS:,} steps)" * (shape[1] > _PEER_STEPS)
            peer = f"{1e3 * theirs:.0f}{scaled}", f"{theirs / ours:.1f}×"
        print_row("B = {:,}, T = {:,}, K = {}".format(*shape), f"{1e3 * ours:.1f}", *peer, f"{aim}×")
