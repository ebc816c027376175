"""Losses for structured prediction and their gradients, in float32 on the CPU, with PyTorch's threads."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import fwdbwd as fb
from benchmarks.timing import in_turns, print_header, print_row

Calls = dict[str, Callable[[], Any]]


def gradients(loss: Callable[[], torch.Tensor], *tensors: torch.Tensor) -> Any:
    return torch.autograd.grad(loss(), tensors)


def ctc(n_items: int, n_steps: int, n_labels: int, device: str = "cpu") -> Calls:
    """Over 32 classes."""
    logits = torch.randn(n_steps, n_items, 32, requires_grad=True, device=device)
    targets = torch.randint(1, 32, (n_items, n_labels), device=device)
    rest = targets, torch.full((n_items,), n_steps), torch.full((n_items,), n_labels)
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


def crf(n_items: int, n_steps: int, size: int) -> Calls:
    import torchcrf  # not at the top, as the GPU benchmark does without it

    layers = {"ours": fb.torch.CRF(size), "theirs": torchcrf.CRF(size)}
    layers["ours"].load_state_dict(layers["theirs"].state_dict())
    emissions = torch.randn(n_steps, n_items, size, requires_grad=True)
    tags = torch.randint(size, (n_steps, n_items))
    mask = torch.ones(n_steps, n_items, dtype=torch.bool)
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
    """Each with its rival and its aim."""
    torch.manual_seed(0)
    return (
        ("CTC: B = 32, T = 400, 60 labels", ctc(32, 400, 60), "PyTorch's", 2),
        ("CTC: B = 16, T = 1,000, 200 labels", ctc(16, 1000, 200), "PyTorch's", 2),
        (
            "a matrix for each item and step: B = 32, T = 100, K = 16",
            by_step(fb.torch.log_likelihood, loop, torch.mean),
            "logsumexp loop",
            4,
        ),
        (
            "a loss on its marginals",
            by_step(fb.torch.marginals, loop_marginals, lambda probs: probs.square().sum()),
            "the loop, differentiated twice",
            4,
        ),
        ("CRF on one sentence, T = 20, K = 9", crf(1, 20, 9), "pytorch-crf", 8),
        ("CRF: B = 32, T = 128, K = 9", crf(32, 128, 9), "pytorch-crf", None),
        ("CRF: B = 32, T = 50, K = 128", crf(32, 50, 128), "pytorch-crf", None),
    )


def main() -> None:
    torch.set_default_dtype(torch.float64)  # in float32 the rivals have too few digits to check by
    for _, calls, _, _ in jobs():
        torch.testing.assert_close(calls["ours"](), calls["theirs"](), atol=1e-9, rtol=1e-9)
    torch.set_default_dtype(torch.float32)
    print_header("value and gradient", "ms", "rival", "its ms", "ratio", "aim")
    for name, calls, rival, aim in jobs():
        ours, theirs = (seconds for seconds, _ in in_turns(calls).values())
        verdict = f"{aim}×" + " (missed)" * (theirs / ours < aim) if aim else ""
        print_row(name, f"{1e3 * ours:.3g}", rival, f"{1e3 * theirs:.3g}", f"{theirs / ours:.1f}×", verdict)
