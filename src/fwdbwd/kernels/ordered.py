"""Forward-backward one step after another, with the states in the SIMD lanes. It needs no forgetting.

Vectors are kept near TOP, and no product of one with the evidence may fall below 1. So nothing underflows,
but mass is added: at most 1 to a state at a step. Both vectors are then upper bounds, and the share of the
likelihood that was added at a step is at most the other vector's sum, over the product of the two. The
guard in `combine` holds that below 1e-90 a state, at every step; until it has, nothing here is proven.

Rows of vectors are padded with zeros to a whole number of LANES. Rows of evidence lie end to end, with LANES
finite floats after the last.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from fwdbwd.kernels.elementary import exp
from fwdbwd.kernels.jit import Floats, Ints, helper, kernel, template
from fwdbwd.kernels.scaled import LOG_FLUSHED, LOWEST, exponentiate
from fwdbwd.kernels.simd import (
    LANES,
    Lanes,
    Pointer,
    broadcast,
    fma,
    lane_max,
    lane_sum,
    lanes_in,
    load,
    maximum,
    pointer,
    splat,
    store,
    store_first,
    where,
)
from fwdbwd.kernels.sweep import Links
from fwdbwd.kernels.tiles import deinterleave

TOP = 2.0**900
_LOW = TOP * 2.0**-30  # between these, a vector is not rescaled: that keeps the division off most steps
_HIGH = TOP * 2.0**30
_ROOT = 2.0**-450
_LEAST_OVERLAP = 2.0**330  # in units of TOP
_NEGLIGIBLE = 1e-70  # a smaller probability may be added mass, and comes back as 0
BLOCK = 4 * LANES  # states whose sums stay in registers together


class Walk(NamedTuple):
    """The part of a sweep that is the same for any kind of matrix."""

    evidence: Floats
    bounds: Ints
    direction: int
    entry: Floats  # the vector of the first row that it meets
    fresh: Floats  # and of the first row of each further sequence
    floors: Floats  # 1 for a state, and 0 for padding
    product: Floats  # scratch
    vectors: Floats  # (rows, width)
    factors: Floats  # what each row's product was rescaled by


@kernel
def evidence_rows(tile: Floats, shifts: Floats, evidence: Floats, log_scales: Floats) -> None:
    """From a tile of log-evidence to flat rows whose largest is 1, and the logarithms of their scales."""
    exponentiate(tile, len(log_scales), shifts)
    deinterleave(tile, 0, evidence)
    deinterleave(shifts, 0, log_scales)


@kernel
def exponentiate_rows(logs: Floats, evidence: Floats, log_scales: Floats) -> None:
    """The same from flat rows, of at least LANES states."""
    n = len(logs) // len(log_scales)
    for t in range(len(log_scales)):
        row = pointer(logs, t * n)
        tops = splat(LOWEST)
        for at in range(0, n, LANES):
            tops = maximum(load(row, min(at, n - LANES)), tops)  # the last vector overlaps the one before
        top = lane_max(tops)
        log_scales[t] = top
        for at in range(0, n, LANES):
            value = load(row, min(at, n - LANES)) - top
            store(evidence, t * n + min(at, n - LANES), where(value > LOG_FLUSHED, exp(value), splat(0.0)))


@template
def _sweep(move: Callable[..., Lanes], operands: tuple[Any, ...], n: int, walk: Walk) -> None:
    """Run move(operands, the row that the move leaves, product, target) from each row to the next.

    It returns the first LANES of the target, which few states then need not wait for from memory.
    """
    bounds, direction, vectors = walk.bounds, walk.direction, walk.vectors
    width = vectors.shape[1]
    product = pointer(walk.product, 0)
    for done in range(len(bounds) - 1):
        sequence = done if direction > 0 else len(bounds) - 2 - done
        first = bounds[sequence] if direction > 0 else bounds[sequence + 1] - 1
        last = bounds[sequence + 1] - 1 if direction > 0 else bounds[sequence]
        for k in range(width):
            vectors[first, k] = walk.fresh[k] if done else walk.entry[k]
        head = load(vectors[first], 0)
        for t in range(first, last, direction):
            vector = pointer(vectors, t, 0)
            sums = maximum(head * load(walk.evidence, t * n), load(walk.floors, 0))
            store(product, 0, sums)
            for at in range(LANES, width, LANES):
                value = maximum(load(vector, at) * load(walk.evidence, t * n + at), load(walk.floors, at))
                store(product, at, value)
                sums += value
            total = lane_sum(sums)
            factor = 1.0
            if not _LOW < total < _HIGH:
                factor = TOP / total
                for at in range(0, width, LANES):
                    store(product, at, load(product, at) * factor)
            pointer(walk.factors, t)[0] = factor
            head = move(operands, min(t, t + direction), product, pointer(vectors, t + direction, 0))
        walk.factors[last] = 1.0


@helper
def _move_densely(operands: tuple[Any, ...], t: int, source: Pointer, target: Pointer) -> Lanes:
    blocks, rest = operands
    n = len(rest)
    for turn in range(len(blocks)):
        # Every other step goes backwards, to meet first what is still in the cache.
        number = turn if t & 1 else len(blocks) - 1 - turn
        block = pointer(blocks, number, 0, 0)
        a = b = c = d = splat(0.0)
        for i in range(n):
            value = broadcast(source, i)
            a = fma(load(block, i * BLOCK), value, a)
            b = fma(load(block, i * BLOCK + LANES), value, b)
            c = fma(load(block, i * BLOCK + 2 * LANES), value, c)
            d = fma(load(block, i * BLOCK + 3 * LANES), value, d)
        store(target, number * BLOCK, a)
        store(target, number * BLOCK + LANES, b)
        store(target, number * BLOCK + 2 * LANES, c)
        store(target, number * BLOCK + 3 * LANES, d)
    stride = rest.shape[1]
    head = splat(0.0)
    for at in range(stride - LANES, -1, -LANES):
        column = pointer(rest, 0, at)
        even = odd = splat(0.0)
        for i in range(0, n, 2):  # rest has an even number of rows
            even = fma(load(column, i * stride), broadcast(source, i), even)
            odd = fma(load(column, (i + 1) * stride), broadcast(source, i + 1), odd)
        head = even + odd
        store(target, len(blocks) * BLOCK + at, head)
    return load(target, 0) if len(blocks) else head


@kernel
def sweep_dense(blocks: Floats, rest: Floats, n: int, walk: Walk) -> None:
    """For a matrix with a row for each source, as (blocks, rows, BLOCK) and its other columns."""
    _sweep(_move_densely, (blocks, rest), n, walk)


@helper
def _move_by_links(operands: tuple[Any, ...], t: int, source: Pointer, target: Pointer) -> Lanes:
    links, columns, weights, width = operands
    row = pointer(weights, min(t, len(weights) - 1), 0)
    n = len(links.starts) - 1
    store(target, width - LANES, splat(0.0))
    head = splat(0.0)  # to load it after scalar stores would stall
    for j in range(n):
        total = 0.0
        for edge in range(links.starts[j], links.starts[j + 1]):
            total += row[columns[edge]] * source[links.sources[edge]]
        target[j] = total
        if j < LANES:
            head = where(lanes_in(1 << j), splat(total), head)
    return head


@kernel
def sweep_links(links: Links, columns: Ints, weights: Floats, n: int, walk: Walk) -> None:
    """weights: (1 or steps, links). columns: of those, for each link."""
    _sweep(_move_by_links, (links, columns, weights, len(walk.floors)), n, walk)


@helper
def _stay_or_jump(operands: tuple[Any, ...], t: int, source: Pointer, target: Pointer) -> Lanes:
    chances, leaving, landing = operands
    row = pointer(chances, min(t, len(chances) - 1), 0)
    sums = splat(0.0)
    for at in range(0, len(leaving), LANES):
        sums = fma(load(source, at), load(leaving, at), sums)
    stay = splat(row[0])
    jumped = splat(row[1] * lane_sum(sums))
    for at in range(0, len(leaving), LANES):
        store(target, at, fma(load(source, at), stay, load(landing, at) * jumped))
    return load(target, 0)


@kernel
def sweep_jumps(chances: Floats, leaving: Floats, landing: Floats, n: int, walk: Walk) -> None:
    """For stay * I + jump * outer(leaving, landing). chances: (1 or steps, 2), of staying and of jumping."""
    _sweep(_stay_or_jump, (chances, leaving, landing), n, walk)


@kernel
def subtract_logs(factors: Floats, log_scales: Floats) -> None:
    for t in range(len(factors)):
        if factors[t] != 1:
            log_scales[t] -= math.log(factors[t])


@helper
def _put(rows: Floats, at: int, value: Lanes) -> None:
    """Into flat rows that are written in order, so that the padding is overwritten by the next row."""
    if at + LANES <= len(rows):
        store(rows, at, value)
    elif at < len(rows):
        store_first(rows, at, len(rows) - at, value)


@kernel
def combine(
    evidence: Floats,
    n: int,
    predicted: Floats,
    beta: Floats,
    factors: Floats,
    probs: Floats,
    filtered: Floats,
    ratios: Floats,
) -> bool:
    """Write the smoothed rows to the flat probs, as many as fit. False if the guard failed.

    filtered and ratios, unless they are empty, get rows such that a link has the probability
    filtered[t, i] * weight * ratios[t + 1, j].
    """
    width = predicted.shape[1]
    for t in range(len(predicted)):
        prior = pointer(predicted, t, 0)
        later = pointer(beta, t, 0)
        sums = splat(0.0)
        for at in range(0, width, LANES):
            product = maximum(load(prior, at) * load(evidence, t * n + at), splat(1.0))
            sums = fma(product * _ROOT, load(later, at) * _ROOT, sums)
        overlap = lane_sum(sums)
        if not overlap > _LEAST_OVERLAP:
            return False
        inverse = 1 / overlap
        for at in range(0, width if t * n < len(probs) or len(ratios) else 0, LANES):
            weight = load(evidence, t * n + at) + 0.0  # + 0.0 clears the sign of -0.0
            product = maximum(load(prior, at) * weight, splat(1.0))
            joint = (product * _ROOT) * (load(later, at) * _ROOT)
            counts = joint > overlap * _NEGLIGIBLE
            _put(probs, t * n + at, where(counts, joint, splat(0.0)) * inverse)
            if len(ratios):
                _put(filtered, t * n + at, where(counts, product, splat(0.0)) * (factors[t] / TOP))
                _put(ratios, t * n + at, where(counts, load(later, at), splat(0.0)) * weight * inverse)
    return True
