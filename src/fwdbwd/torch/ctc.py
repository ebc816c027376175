"""Connectionist temporal classification, with the arguments of torch.nn.functional.ctc_loss."""

from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from fwdbwd.errors import FwdbwdError
from fwdbwd.support import checks
from fwdbwd.torch import derivatives, operators
from fwdbwd.torch.arguments import integers, result_type
from fwdbwd.torch.calls import BestPaths

Lengths: TypeAlias = Tensor | Sequence[int] | int


def _padded(targets: Tensor, lengths: Tensor) -> Tensor:
    """From targets that lie end to end."""
    sizes = lengths.tolist()
    if sum(sizes) != len(targets) or min(sizes, default=0) < 0:
        raise FwdbwdError(f"target_lengths are {checks.show(sizes)}, but targets has {len(targets)} labels")
    places = (lengths.cumsum(0) - lengths)[:, None] + torch.arange(
        max(sizes, default=0), device=lengths.device
    )
    return targets[places.clamp(max=len(targets) - 1)]


def _batch(
    log_probs: Tensor, targets: Tensor, input_lengths: Lengths, target_lengths: Lengths, blank: int
) -> tuple[Tensor, ...]:
    """With the items first."""
    log_probs = log_probs.to(result_type("log_probs", log_probs))
    if log_probs.ndim not in (2, 3):
        checks.wrong_shape("log_probs", tuple(log_probs.shape), "(T, B, C) or (T, C)", "with the steps first")
    if checks.whole_number("blank", blank, 0) >= log_probs.shape[-1]:
        raise FwdbwdError(f"blank is {blank}, but log_probs has {log_probs.shape[-1]} classes")
    targets = torch.as_tensor(targets, device=log_probs.device)
    if targets.is_floating_point():  # as PyTorch takes them; a fraction is no class
        targets = targets.where(targets % 1 == 0, -1)
    targets = targets.long()
    if log_probs.ndim == 2:
        log_probs = log_probs[:, None]
        targets = targets[None] if targets.ndim == 1 else targets
    n_items = log_probs.shape[1]
    lengths = []
    for name, given in ("input_lengths", input_lengths), ("target_lengths", target_lengths):
        lengths.append(integers(name, given, log_probs.device).flatten())
        if len(lengths[-1]) != n_items:
            reason = "as log_probs is (T, B, C), with the steps first"
            checks.wrong_shape(name, tuple(lengths[-1].shape), (n_items,), reason)
    if targets.ndim == 1:
        targets = _padded(targets, lengths[1])
    if targets.ndim != 2 or len(targets) != n_items:
        checks.wrong_shape(
            "targets", tuple(targets.shape), f"({n_items}, S)", "or all the targets end to end"
        )
    return log_probs.transpose(0, 1), targets, *lengths


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Compute the loss of connectionist temporal classification (CTC).

    The loss is minus the logarithm of the sum over all alignments of each target. The arguments and the
    values are those of `torch.nn.functional.ctc_loss`.

    Args:
        log_probs: (T, B, C), the score of each of C classes at each step, or (T, C) for one item. They need
            not be normalised.
        targets: (B, S), the padded labels of each item, or all the targets end to end.
        input_lengths: (B,), the number of steps in each item.
        target_lengths: (B,), the number of labels in each target.
        blank: The class that stands for no label.
        reduction: "none", "sum", or "mean", which first divides each loss by its target's length.
        zero_infinity: Whether an item that cannot be aligned has a loss of 0, in place of infinity. Its
            gradient is zero either way.

    Returns:
        A scalar, or (B,) for a batch if `reduction` is "none".

    Examples:
        >>> import torch
        >>> log_probs = torch.full((2, 1, 2), 0.5).log()
        >>> loss = fb.torch.ctc_loss(log_probs, torch.tensor([[1]]), [2], [1])
        >>> round(torch.exp(-loss).item(), 2)  # the alignments are (1, 1), (1, blank) and (blank, 1)
        0.75
    """
    checks.one_of("reduction", reduction, "none", "mean", "sum")
    batch = _batch(log_probs, targets, input_lengths, target_lengths, blank)
    losses = -derivatives.ctc(*batch, blank, torch.is_grad_enabled() and log_probs.requires_grad)[0]
    if zero_infinity:
        losses = losses.where(losses < torch.inf, 0)
    if reduction == "mean":
        return (losses / batch[3].clamp(min=1)).mean()
    return losses.sum() if reduction == "sum" or log_probs.ndim == 2 else losses


def forced_align(
    log_probs: Tensor, targets: Tensor, input_lengths: Lengths, target_lengths: Lengths, blank: int = 0
) -> BestPaths:
    """Find the best CTC alignment of each target to its steps.

    An item that cannot be aligned is refused.

    Args:
        log_probs: (T, B, C), the score of each of C classes at each step, or (T, C) for one item.
        targets: (B, S), the padded labels of each item, or all the targets end to end.
        input_lengths: (B,), the number of steps in each item.
        target_lengths: (B,), the number of labels in each target.
        blank: The class that stands for no label.

    Returns:
        A `BestPaths` with `.path` (B, T), the class at each step with -1 in the padding, and `.log_prob`
            (B,). If `log_probs` is (T, C), both lack the first axis.

    Examples:
        >>> import torch
        >>> log_probs = torch.tensor([[0.1, 0.9], [0.2, 0.8], [0.1, 0.9]]).log()
        >>> fb.torch.forced_align(log_probs, torch.tensor([1, 1]), 3, 2).path.tolist()
        [1, 0, 1]
    """
    batch = _batch(log_probs, targets, input_lengths, target_lengths, blank)
    paths, scores = operators.forced_align(*(tensor.detach() for tensor in batch), blank)
    return BestPaths(paths, scores) if log_probs.ndim == 3 else BestPaths(paths[0], scores[0])
