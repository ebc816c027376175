"""A CRF's log-likelihood and its gradient on the card, in a few launches."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from fwdbwd.inference.potentials import Wanted
from fwdbwd.torch.arguments import Potentials
from fwdbwd.torch.gpu.launching import launch, width_of
from fwdbwd.torch.gpu.rows import NEVER, finite
from fwdbwd.torch.gpu.sums import solved

_CELLS = 2048  # that a program takes at a time


@triton.jit
def _kept_steps(
    is_kept: tl.tensor, first: tl.tensor, n_before: tl.tensor, n_steps: tl.tensor, STEPS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Some steps, which of them count, and their places among those that do."""
    steps = first + tl.arange(0, STEPS).to(tl.int64)
    counts = tl.load(is_kept + steps, mask=steps < n_steps, other=0).to(tl.int64)
    return steps, counts, n_before + tl.cumsum(counts, axis=0) - 1


@triton.jit(do_not_specialize=["n_items"])
def both_lattices(
    is_kept: tl.tensor,
    n_items: tl.tensor,
    n_steps: tl.tensor,
    size: tl.tensor,
    possible: tl.tensor,
    emissions: tl.tensor,
    evidence: tl.tensor,
    lengths: tl.tensor,
    STEPS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """evidence: (2 B, T, K), the steps that count with all their tags, and then with the possible ones."""
    item = tl.program_id(0).to(tl.int64)
    states, length = tl.arange(0, WIDTH)[None, :], item * 0
    for first in range(0, n_steps, STEPS):
        steps, counts, places = _kept_steps(is_kept + item * n_steps, first, length, n_steps, STEPS)
        inside = (counts > 0)[:, None] & (states < size)
        cells = (item * n_steps + steps)[:, None] * size + states
        scores = tl.load(emissions + cells, mask=inside, other=NEVER).to(tl.float64)
        scores -= finite(tl.max(scores, axis=1))[:, None]  # what a step's scores have in common cancels
        targets = evidence + (item * n_steps + places)[:, None] * size + states
        tl.store(targets, scores, mask=inside)
        is_possible = tl.load(possible + cells, mask=inside, other=0) != 0
        tl.store(
            targets + n_items.to(tl.int64) * n_steps * size, tl.where(is_possible, scores, NEVER), mask=inside
        )
        length += tl.sum(counts, axis=0)
    tl.store(lengths + item, length)
    tl.store(lengths + n_items + item, length)


@triton.jit(do_not_specialize=["n_items"])
def gains(
    is_kept: tl.tensor,
    n_items: tl.tensor,
    n_steps: tl.tensor,
    size: tl.tensor,
    by_item: tl.tensor,
    item_stride: tl.tensor,
    lengths: tl.tensor,
    scores: tl.tensor,
    probs: tl.tensor,
    moves: tl.tensor,
    by_emission: tl.tensor,
    by_parameter: tl.tensor,
    STEPS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """The second lattice's expectations less the first's, weighed. by_parameter: (B, 2 + K, K)."""
    item = tl.program_id(0).to(tl.int64)
    states, length, done = tl.arange(0, WIDTH)[None, :], tl.load(lengths + item), item * 0
    value = tl.load(scores + n_items + item) - tl.load(scores + item)
    weight = tl.load(by_item + item * item_stride).to(tl.float64)
    weight = tl.where(
        (length == 0) | (weight == 0), 0.0, tl.where(tl.abs(value) < float("inf"), weight, float("nan"))
    )
    own, other = probs + item * n_steps * size, n_items.to(tl.int64) * n_steps * size
    for first in range(0, n_steps, STEPS):
        steps, counts, places = _kept_steps(is_kept + item * n_steps, first, done, n_steps, STEPS)
        inside, cells = (counts > 0)[:, None] & (states < size), own + places[:, None] * size + states
        gain = tl.load(cells + other, mask=inside, other=0.0) - tl.load(cells, mask=inside, other=0.0)
        found = tl.where(inside, gain * weight, 0.0).to(
            tl.float32 if by_emission.dtype.element_ty.primitive_bitwidth < 64 else tl.float64
        )
        targets = by_emission + (item * n_steps + steps)[:, None] * size + states
        tl.store(targets, found, mask=(steps < n_steps)[:, None] & (states < size))
        done += tl.sum(counts, axis=0)
    rows = by_parameter + item * (2 + size) * size + states
    for end in tl.static_range(2):
        edge = own + end * tl.maximum(length - 1, 0) * size + states
        at_edge = tl.load(edge + other, mask=states < size) - tl.load(edge, mask=states < size)
        tl.store(rows + end * size, at_edge * weight, mask=states < size)
    for first in range(0, size, STEPS):
        sources = first + tl.arange(0, STEPS)[:, None].to(tl.int64)
        is_move, links = (sources < size) & (states < size), moves + (item * size + sources) * size + states
        moved = tl.load(links + n_items.to(tl.int64) * size * size, mask=is_move) - tl.load(
            links, mask=is_move
        )
        tl.store(rows + (2 + sources) * size, moved * weight, mask=is_move)


def tagging(*arguments: Any) -> tuple[Tensor, Any]:
    """As on the host. Tags that are impossible score -inf, and their gradient is NaN."""
    *tensors, wanted = arguments
    possible, is_kept, starts, moves, ends, emissions = (each.contiguous() for each in tensors)
    n_items, n_steps, size = shape = emissions.shape
    sizes = {"STEPS": min(max(_CELLS // width_of(size), 1), 128), "WIDTH": width_of(size), "num_warps": 4}
    evidence = emissions.new_empty(2 * n_items, n_steps, size, dtype=torch.float64)
    lengths = emissions.new_empty(2 * n_items, dtype=torch.long)
    launch(both_lattices, n_items, is_kept, *shape, possible, emissions, evidence, lengths, **sizes)
    batch = Potentials(starts[None], moves[None, None], evidence, ends[None], lengths)
    scores, probs, counts = solved(batch, Wanted(wanted))
    dtype, own_type = (
        torch.float64 if torch.float64 in (moves.dtype, emissions.dtype) else torch.float32,
        emissions.dtype,
    )

    def gradients(by_item: Tensor) -> tuple[Tensor, ...]:
        by_emission = probs.new_empty(shape, dtype=own_type)
        by_parameter = probs.new_empty(n_items, 2 + size, size, dtype=dtype)
        found = lengths, scores, probs, counts, by_emission, by_parameter
        launch(gains, n_items, is_kept, *shape, by_item, by_item.stride(0), *found, **sizes)
        totals = by_parameter.sum(dim=0)
        return totals[0], totals[2:], totals[1], by_emission

    return torch.sub(
        scores[n_items:], scores[:n_items], out=scores.new_empty(n_items, dtype=dtype)
    ), gradients
