"""Connectionist temporal classification, with the arguments of torch.nn.functional.ctc_loss."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from fwdbwd.errors import FwdbwdError
from fwdbwd.support import checks
from fwdbwd.torch import derivatives, operators
from fwdbwd.torch.arguments import integers, result_type, whole_lengths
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
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths | None,
    target_lengths: Lengths | None,
    blank: int,
) -> tuple[Tensor, ...]:
    """With the items first."""
    log_probs = log_probs.to(result_type("log_probs", log_probs))
    if log_probs.ndim not in (2, 3):
        checks.wrong_shape("log_probs", tuple(log_probs.shape), "(T, B, C) or (T, C)", "with the steps first")
    checks_sizes = not torch.jit.is_tracing()  # whose sizes are tensors
    if checks_sizes and checks.whole_number("blank", blank, 0) >= log_probs.shape[-1]:
        raise FwdbwdError(f"blank is {blank}, but log_probs has {log_probs.shape[-1]} classes")
    targets = (targets if isinstance(targets, Tensor) else torch.as_tensor(targets)).to(log_probs.device)
    if targets.is_floating_point():  # as PyTorch takes them; a fraction is no class
        targets = targets.where(targets % 1 == 0, -1)
    targets = targets.long()
    if log_probs.ndim == 2:
        log_probs = log_probs[:, None]
        targets = targets[None] if targets.ndim == 1 else targets
    n_items = log_probs.shape[1]
    if input_lengths is None:
        input_lengths = whole_lengths(log_probs.transpose(0, 1))
    if target_lengths is None:
        if targets.ndim == 1 and n_items != 1:
            raise FwdbwdError("targets that lie end to end need their target_lengths")
        target_lengths = whole_lengths(targets if targets.ndim > 1 else targets[None])
    lengths = []
    for name, given in ("input_lengths", input_lengths), ("target_lengths", target_lengths):
        lengths.append(integers(name, given, log_probs.device).flatten())
        if checks_sizes and lengths[-1].shape[0] != n_items:
            reason = "as log_probs is (T, B, C), with the steps first"
            checks.wrong_shape(name, tuple(lengths[-1].shape), (n_items,), reason)
    if targets.ndim == 1:
        targets = _padded(targets, lengths[1])
    if targets.ndim != 2 or (checks_sizes and targets.shape[0] != n_items):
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
        A scalar, or (B,) for a batch if `reduction` is "none". An item with NaN or +inf has a loss of NaN.

    Examples:
        >>> import torch
        >>> log_probs = torch.full((2, 1, 2), 0.5).log()
        >>> loss = fb.torch.ctc_loss(log_probs, torch.tensor([[1]]), [2], [1])
        >>> round(torch.exp(-loss).item(), 2)  # the alignments are (1, 1), (1, blank) and (blank, 1)
        0.75
    """
    checks.one_of("reduction", reduction, "none", "mean", "sum")
    batch = _batch(log_probs, targets, input_lengths, target_lengths, blank)
    with_probs = not torch.jit.is_tracing() and torch.is_grad_enabled() and log_probs.requires_grad
    losses = derivatives.ctc(*batch, blank, with_probs, reduction == "mean")[0]
    if zero_infinity:
        losses = losses.masked_fill(losses == torch.inf, 0)
    if reduction == "mean":
        return losses.mean()
    return losses.sum() if reduction == "sum" or log_probs.ndim == 2 else losses


class Span(NamedTuple):
    """Where one label of a target lies, as a named tuple.

    Attributes:
        label: Its class.
        first: Its first step.
        last: Its last step, which is part of it.
        prob: The mean of its probability over those steps.

    Examples:
        >>> import torch
        >>> fb.torch.forced_align(torch.tensor([[0.0, 1.0]]).log(), torch.tensor([1])).spans
        [Span(label=1, first=0, last=0, prob=1.0)]
    """

    label: int
    first: int
    last: int
    prob: float


def _spans(path: Any, logs: Any, blank: int) -> list[Span]:
    firsts = np.flatnonzero(np.diff(path, prepend=-2))
    lasts = np.append(firsts[1:], len(path))[: len(firsts)] - 1
    means = np.add.reduceat(np.exp(logs, dtype=float), firsts) / (lasts - firsts + 1)
    is_label = (path[firsts] >= 0) & (path[firsts] != blank)
    return list(map(Span, *(each[is_label].tolist() for each in (path[firsts], firsts, lasts, means))))


class Alignment(BestPaths):
    """What `forced_align` returns: the named tuple of `path` and `log_prob`, with the labels' places.

    Attributes:
        spans: For each item, a list with a `Span` for each label of its target. For one item alone, its list.

    Examples:
        >>> import torch
        >>> log_probs = torch.tensor([[0.1, 0.9], [0.3, 0.7], [0.8, 0.2]]).log()
        >>> (span,) = fb.torch.forced_align(log_probs, torch.tensor([1])).spans
        >>> span.first, span.last, round(span.prob, 2)
        (0, 1, 0.8)
    """

    along: Tensor  # the score of each step's class
    blank: int

    @cached_property
    def spans(self) -> Any:
        paths, logs = (each.numpy(force=True) for each in (self.path, self.along))
        if paths.ndim == 1:
            return _spans(paths, logs, self.blank)
        return [_spans(*pair, self.blank) for pair in zip(paths, logs, strict=True)]


def forced_align(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths | None = None,
    target_lengths: Lengths | None = None,
    blank: int = 0,
) -> Alignment:
    """Find the best CTC alignment of each target to its steps.

    It is exact at any length. An item that cannot be aligned is refused, and so is one with NaN or +inf.

    Args:
        log_probs: (T, B, C), the score of each of C classes at each step, or (T, C) for one item.
        targets: (B, S), the padded labels of each item, or all the targets end to end.
        input_lengths: (B,), the number of steps in each item. By default, T.
        target_lengths: (B,), the number of labels in each target. By default, S.
        blank: The class that stands for no label.

    Returns:
        An `Alignment` with `.path` (B, T), the class at each step with -1 in the padding, `.log_prob` (B,)
            and `.spans`. If `log_probs` is (T, C), all lack the first axis.

    Examples:
        >>> import torch
        >>> log_probs = torch.tensor([[0.1, 0.9], [0.2, 0.8], [0.1, 0.9]]).log()
        >>> fb.torch.forced_align(log_probs, torch.tensor([1, 1]), 3, 2).path.tolist()
        [1, 0, 1]
    """
    batch = _batch(log_probs, targets, input_lengths, target_lengths, blank)
    paths, scores = operators.forced_align(*(tensor.detach() for tensor in batch), blank)
    along = batch[0].detach().gather(2, paths.clamp(min=0)[..., None])[..., 0]
    if log_probs.ndim == 2:
        paths, scores, along = paths[0], scores[0], along[0]
    found = Alignment(paths, scores)
    found.along, found.blank = along, blank
    return found
