"""Losses for structured prediction and their gradients, in float32 on the CPU, with PyTorch's threads."""

import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

import fwdbwd as fb
from benchmarks.timing import in_turns, print_header, print_row

Calls = dict[str, Callable[[], Any]]


def gradients(loss: Callable[[], torch.Tensor], *tensors: torch.Tensor) -> Any:
    return torch.autograd.grad(loss(), tensors)


def ctc(n_items: int, n_steps: int, n_labels: int, n_classes: int = 32, device: str = "cpu") -> Calls:
    logits = torch.randn(n_steps, n_items, n_classes, requires_grad=True, device=device)
    targets = torch.randint(1, n_classes, (n_items, n_labels), device=device)
    rest = targets, *(torch.full((n_items,), each, device=device) for each in (n_steps, n_labels))
    return {
        name: partial(gradients, lambda loss=loss: loss(logits.log_softmax(2), *rest), logits)
        for name, loss in (("ours", fb.torch.ctc_loss), ("theirs", torch.nn.functional.ctc_loss))
    }


def loop(initial: torch.Tensor, transition: torch.Tensor, evidence: torch.Tensor) -> torch.Tensor:
    first, *later = evidence.unbind(dim=1)
    alpha = initial + first
    for matrix, step in zip(transition.unbind(dim=1), later, strict=True):
        alpha = torch.logsumexp(alpha[:, :, None] + matrix, dim=1) + step
    return torch.logsumexp(alpha, dim=1)


def loop_marginals(*potentials: torch.Tensor) -> torch.Tensor:
    return torch.autograd.grad(loop(*potentials).sum(), potentials[2], create_graph=True)[0]


def by_step(ours: Any, theirs: Any, loss: Callable[[torch.Tensor], torch.Tensor]) -> Calls:
    potentials = [torch.randn(shape, requires_grad=True) for shape in (16, (32, 99, 16, 16), (32, 100, 16))]
    return {
        name: partial(gradients, lambda function=function: loss(function(*potentials)), *potentials)
        for name, function in (("ours", ours), ("theirs", theirs))
    }


def crf_layers(size: int, device: str) -> dict[str, Any]:
    """Ours, and pytorch-crf's if that is installed."""
    layers = {"ours": fb.torch.CRF(size)}
    if find_spec("torchcrf"):
        layers["theirs"] = import_module("torchcrf").CRF(size)
        layers["ours"].load_state_dict(layers["theirs"].state_dict())
    return {name: layer.to(device) for name, layer in layers.items()}


def crf(n_items: int, n_steps: int, size: int, device: str = "cpu") -> Calls:
    layers = crf_layers(size, device)
    emissions = torch.randn(n_steps, n_items, size, requires_grad=True, device=device)
    tags = torch.randint(size, (n_steps, n_items), device=device)
    mask = torch.ones(n_steps, n_items, dtype=torch.bool, device=device)
    return {
        name: partial(
            gradients,
            lambda layer=layer: -layer(emissions, tags, mask, "mean"),
            emissions,
            *layer.parameters(),
        )
        for name, layer in layers.items()
    }


def jobs() -> tuple[tuple[str, Calls, str, int | None], ...]:
    """Each with its rival."""
    torch.manual_seed(0)
    return (
        ("CTC: B = 32, T = 400, 60 labels", ctc(32, 400, 60), "PyTorch's"),
        ("CTC: B = 16, T = 1,000, 200 labels", ctc(16, 1000, 200), "PyTorch's"),
        (
            "a matrix for each item and step: B = 32, T = 100, K = 16",
            by_step(fb.torch.log_likelihood, loop, torch.mean),
            "logsumexp loop",
        ),
        (
            "a loss on its marginals",
            by_step(fb.torch.marginals, loop_marginals, lambda probs: probs.square().sum()),
            "the loop, differentiated twice",
        ),
        ("CRF on one sentence, T = 20, K = 9", crf(1, 20, 9), "pytorch-crf"),
        ("CRF: B = 32, T = 128, K = 9", crf(32, 128, 9), "pytorch-crf"),
        ("CRF: B = 32, T = 50, K = 128", crf(32, 50, 128), "pytorch-crf"),
    )


def recording(n_steps: int, n_labels: int, clarity: float = 6) -> tuple[torch.Tensor, torch.Tensor]:
    """Noise over 29 classes, with `clarity` added to the class that is spoken."""
    target, spoken = torch.randint(1, 29, (n_labels,)), torch.zeros(n_steps, dtype=torch.long)
    spoken[2 * torch.randperm(n_steps // 2)[:n_labels].sort().values] = target
    scores = torch.randn(n_steps, 29) + clarity * torch.nn.functional.one_hot(spoken, 29)
    return scores.log_softmax(dim=1), target


def alignments() -> None:
    print_header("align 45,000 labels with 180,000 frames", "seconds", "MB")
    fb.torch.forced_align(*recording(2000, 600))
    for name, clarity in ("clear", 6), ("noisy", 3), ("pure noise", 0):
        call = partial(fb.torch.forced_align, *recording(180_000, 45_000, clarity))
        tracemalloc.start()
        start = time.perf_counter()
        call()
        print_row(
            name, f"{time.perf_counter() - start:.2g}", f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f}"
        )
        tracemalloc.stop()


def main() -> None:
    torch.set_default_dtype(torch.float64)  # in float32 the rivals have too few digits to check by
    for _, calls, _ in jobs():
        torch.testing.assert_close(calls["ours"](), calls["theirs"](), atol=1e-9, rtol=1e-9)
    torch.set_default_dtype(torch.float32)
    print_header("value and gradient", "ms", "rival", "its ms", "ratio")
    for name, calls, rival in jobs():
        ours, theirs = (seconds for seconds, _ in in_turns(calls).values())
        print_row(name, f"{1e3 * ours:.3g}", rival, f"{1e3 * theirs:.3g}", f"{theirs / ours:.1f}×")
    alignments()
