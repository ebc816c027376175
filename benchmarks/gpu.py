"""On a card: the layers, smoothing in float64 and EM, each beside its rival if that is installed."""

import os
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

import fwdbwd as fb
from benchmarks.cases import draw, normal_model, sticky
from benchmarks.layers import crf, crf_layers, ctc, recording
from benchmarks.timing import best_time, print_header, print_row

DEVICE = "cuda"
SMOOTHED = (
    (1, 10**7, 4),
    (1, 10**6, 16),
    (1, 10**7, 16),
    (1024, 1000, 64),
    (100_000, 20, 17),
    (64, 500, 32),
    (256, 1000, 128),
    (64, 1000, 512),
)
_PEER_STEPS = 200_000  # dynamax takes one step after another, so its time is scaled up from this many


def finished(call: Callable[[], Any]) -> Any:
    result = call()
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


def report(job: str, ours: float, rival: str, theirs: float | None) -> None:
    beside = (f"{1e3 * theirs:.3g}", f"{theirs / ours:.1f}×") if theirs else ("not installed", "")
    print_row(job, f"{1e3 * ours:.3g}", rival, *beside)


def layers() -> Iterator[tuple[str, str, dict[str, Callable[[], Any]]]]:
    for shape in (32, 128, 9), (64, 512, 17), (32, 50, 128):
        name = "B = {}, T = {}, K = {}".format(*shape)
        yield f"CRF: {name}", "pytorch-crf", crf(*shape, device=DEVICE)
        emissions = torch.randn(shape[1], shape[0], shape[2], device=DEVICE)
        calls = {side: partial(own.decode, emissions) for side, own in crf_layers(shape[2], DEVICE).items()}
        yield f"decoding: {name}", "pytorch-crf", calls
    for shape in (32, 400, 60, 32), (16, 1000, 200, 32), (128, 400, 60, 1024), (32, 800, 150, 5000):
        yield (
            "CTC: B = {}, T = {:,}, {} labels, {:,} classes".format(*shape),
            "PyTorch's",
            ctc(*shape, DEVICE),
        )
    for shape in (1500, 300), (30_000, 4000):
        log_probs, target = (each.to(DEVICE) for each in recording(*shape))
        calls = {"ours": partial(fb.torch.forced_align, log_probs, target)}
        if find_spec("torchaudio"):
            theirs = import_module("torchaudio.functional").forced_align
            calls["theirs"] = partial(theirs, log_probs[None], target[None])
        yield "align: T = {:,}, {:,} labels".format(*shape), "torchaudio", calls


def iteration(hmm: fb.HMM, x: np.ndarray, device: str) -> float:
    """The time that one more takes, so without the data's crossing."""
    few, many = (best_time(partial(fb.baum_welch, hmm, x, n, None, device=device))[0] for n in (2, 22))
    return (many - few) / 20


def main() -> None:
    warnings.filterwarnings("error", "fwdbwd's GPU kernels")
    print_header(torch.cuda.get_device_name(), "ms", "rival", "its ms", "ratio")
    for job, rival, calls in layers():
        timed = {side: best_time(partial(finished, call)) for side, call in calls.items()}
        if job.startswith("C") and "theirs" in timed:
            torch.testing.assert_close(timed["ours"][1], timed["theirs"][1], atol=1e-3, rtol=1e-3)
        report(job, timed["ours"][0], rival, timed["theirs"][0] if "theirs" in timed else None)
    for shape in SMOOTHED:
        size, evidence = shape[2], np.random.default_rng(0).normal(size=shape)
        arrays = np.full(size, -np.log(size)), np.log(sticky(size)), evidence
        call = partial(fb.torch.marginals, *(torch.tensor(each, device=DEVICE) for each in arrays))
        ours, probs = best_time(partial(finished, call))
        rival = "dynamax" + f", scaled up from {_PEER_STEPS:,} steps" * (shape[1] > _PEER_STEPS)
        report(
            "smooth: B = {:,}, T = {:,}, K = {}".format(*shape), ours, rival, dynamax_seconds(arrays, probs)
        )
    x = draw(hmm := normal_model(sticky(4)), 10**7)
    report(
        "an iteration of EM: T = 10,000,000, K = 4",
        iteration(hmm, x, DEVICE),
        "our CPU",
        iteration(hmm, x, "cpu"),
    )
