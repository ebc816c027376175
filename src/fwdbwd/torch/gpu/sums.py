"""Sums over paths on the card: a quick way where there is one, and then logarithms for what that leaves."""

from typing import Any

import torch
from torch import Tensor

from fwdbwd.inference.potentials import Wanted
from fwdbwd.torch.arguments import Potentials
from fwdbwd.torch.gpu import sum_kernels
from fwdbwd.torch.gpu.launching import launch, width_of
from fwdbwd.torch.gpu.scaled import MOST_IN_LANES, Scaled

FEWEST_IN_LANES = 1 << 16  # steps in all; for fewer, the launches around the lanes cost more than they save
FEWEST_BY_PRODUCTS = 128  # states


def stride_of(potentials: Tensor) -> int:
    """From item to item."""
    return int(potentials[0].numel()) if len(potentials) > 1 else 0


def warps_for(width: int) -> int:
    return min(max(width * width // 512, 1), 16)


def solved(batch: Potentials, wanted: Wanted) -> tuple[Tensor, Tensor, Tensor]:
    """As Batch.expectations, with NaN for the score of whatever that refuses. It never waits for the card."""
    initial, transition, evidence, final, lengths = batch = Potentials(*(each.contiguous() for each in batch))
    n_items, n_steps, size = evidence.shape
    is_constant, counting = transition.shape[1] == 1, wanted == Wanted.MOVES
    probs = evidence.new_zeros(n_items, n_steps if wanted else 0, size)
    in_lanes = size <= MOST_IN_LANES and n_items * n_steps >= FEWEST_IN_LANES
    is_quick = is_constant and len(transition) == 1 and (in_lanes or size >= FEWEST_BY_PRODUCTS)
    logs = (torch.zeros_like if is_quick and counting else torch.empty_like)(evidence, dtype=torch.float64)
    quick = Scaled(batch, wanted, logs, probs) if is_quick else None
    if quick:
        quick.in_lanes() if in_lanes else quick.by_products()
    scores = quick.scores if quick else logs.new_empty(n_items)
    if quick and counting:
        moves = quick.moves()
    else:
        moves = (logs if is_constant else evidence).new_zeros(
            n_items, transition.shape[1] * counting, size, size
        )
    launch(
        sum_kernels.whole,
        n_items,
        lengths,
        initial,
        stride_of(initial),
        transition,
        stride_of(transition),
        evidence,
        final,
        stride_of(final),
        n_steps,
        size,
        quick.are_done if quick else lengths,
        logs,
        scores,
        probs if wanted else logs,
        moves if counting else logs,
        CONSTANT=is_constant,
        SKIPS=is_quick,
        LOOKS_BACK=bool(wanted),
        COUNTING=counting,
        WIDTH=width_of(size),
        num_warps=warps_for(width_of(size)),
        num_stages=1,
    )
    return scores, probs, moves


def expectations(*arguments: Any) -> tuple[Tensor, ...] | None:
    """strict: whether to wait, and leave to the CPU a batch of which it might refuse something."""
    *tensors, wanted, strict = arguments
    batch = Potentials(*tensors)
    if not (batch.evidence.numel() and batch.transition.numel()):
        return None
    found = solved(batch, wanted)
    if strict and not found[0].isfinite().all():
        return None
    return tuple(each.to(batch.evidence.dtype) for each in found)
