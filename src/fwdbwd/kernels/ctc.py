"""Connectionist temporal classification: a banded chain of blanks and labels, with its own for each item.

Place l has a blank, and then label l. The places are in the lanes. The forward pass is in the wide numbers of
kernels/logspace.py, and keeps only what share of each sum came from where. The backward pass hands plain
probabilities back by those shares.
"""

import math
from typing import NamedTuple

import numpy as np

from fwdbwd.kernels.elementary import LN2, powers_of_two
from fwdbwd.kernels.jit import Floats, Ints, as_int, helper, kernel, routine
from fwdbwd.kernels.lattices import fill
from fwdbwd.kernels.simd import LANES, Lanes, Pointer, lane_sum, load, maximum, pointer, splat, store, where
from fwdbwd.kernels.wide import normal_forms, wide_exp

_ZERO = -1e300  # the exponent of 0
_LOWEST_GAP = -200.0  # a term that is this many halvings behind another is dropped
_NEGLIGIBLE = 1e-150
MAY_SKIP, SCORES, BLANK_M, BLANK_E, LABEL_M, LABEL_E = range(6)  # the rows of Work.rows
N_ROWS = 6
FROM_LABEL, STAYED = range(2)

Wide = tuple[Lanes, Lanes]


class Items(NamedTuple):
    log_probs: Floats  # (B, T, C), with any strides
    targets: Ints  # (B, S)
    lengths: Ints  # (B,)
    target_lengths: Ints  # (B,)
    blank: int


class Work(NamedTuple):
    """P is a whole number of LANES, above S. In rows, place 0 comes after LANES empty ones."""

    rows: Floats  # (N_ROWS, LANES + P + LANES)
    shares: Floats  # (T, 2, P); or (1, 2, P) if there will be no backward pass


@helper
def _row(work: Work, name: int) -> Pointer:
    return pointer(work.rows, name, LANES)


@helper
def _sum(a: Wide, b: Wide) -> tuple[Wide, Lanes]:
    """With the share that a has in it."""
    top = maximum(a[1], b[1])
    first = where(a[1] - top > _LOWEST_GAP, a[0] * powers_of_two(a[1] - top), splat(0.0))
    second = where(b[1] - top > _LOWEST_GAP, b[0] * powers_of_two(b[1] - top), splat(0.0))
    total = first + second
    return (total, top), first / maximum(total, splat(_NEGLIGIBLE))


@helper
def _store_product(a: Wide, b: Wide, m: Pointer, e: Pointer, at: int) -> None:
    mantissa, gained = normal_forms(a[0] * b[0])
    exponent = a[1] + b[1] + gained
    is_positive = (mantissa > 0.0) & (exponent > _ZERO)
    store(m, at, where(is_positive, mantissa, splat(0.0)))
    store(e, at, where(is_positive, exponent, splat(_ZERO)))


@helper
def _gather(log_probs: Floats, target: Ints, blank: int, scores: Pointer) -> bool:
    """Whether what it reads has no NaN and no +inf."""
    n_sound = as_int(log_probs[blank] < math.inf)
    for place in range(len(target)):
        scores[place] = pointer(log_probs, target[place])[0]
        n_sound += scores[place] < math.inf
    return n_sound > len(target)


@helper
def _open(work: Work, target: Ints) -> None:
    """Before the first step, all the weight is in the first blank."""
    for name, value in (MAY_SKIP, 0.0), (SCORES, -math.inf), (BLANK_M, 0.0), (LABEL_M, 0.0):
        fill(pointer(work.rows, name, 0), work.rows.shape[1], value)
    fill(pointer(work.rows, BLANK_E, 0), work.rows.shape[1], _ZERO)
    fill(pointer(work.rows, LABEL_E, 0), work.rows.shape[1], _ZERO)
    _row(work, BLANK_M)[0] = 1.0
    _row(work, BLANK_E)[0] = 0.0
    for place in range(1, len(target)):
        _row(work, MAY_SKIP)[place] = target[place] != target[place - 1]


@routine
def _forward(log_probs: Floats, target: Ints, blank: int, work: Work) -> tuple[float, float]:
    """The log-likelihood, and the share of it that ends in the last label."""
    _open(work, target)
    blank_m, blank_e = _row(work, BLANK_M), _row(work, BLANK_E)
    label_m, label_e = _row(work, LABEL_M), _row(work, LABEL_E)
    for t in range(len(log_probs)):
        if not _gather(log_probs[t], target, blank, _row(work, SCORES)):
            return math.nan, 0.0
        blank_chance = wide_exp(splat(np.float64(log_probs[t, blank])))
        slot = min(t, len(work.shares) - 1)
        # From the last place down, so that each still finds the old label before it.
        for at in range(len(target) // LANES * LANES, -1, -LANES):
            blanks = load(blank_m, at), load(blank_e, at)
            into_blank, from_label = _sum((load(label_m, at - 1), load(label_e, at - 1)), blanks)
            may_skip = load(_row(work, MAY_SKIP), at) > 0.0
            entering = where(may_skip, into_blank[0], blanks[0]), where(may_skip, into_blank[1], blanks[1])
            into_label, stayed = _sum((load(label_m, at), load(label_e, at)), entering)
            _store_product(into_blank, blank_chance, blank_m, blank_e, at)
            _store_product(into_label, wide_exp(load(_row(work, SCORES), at)), label_m, label_e, at)
            store(pointer(work.shares, slot, FROM_LABEL, 0), at, from_label)
            store(pointer(work.shares, slot, STAYED, 0), at, stayed)
    last = len(target)
    top = max(blank_e[last], label_e[last - 1])
    in_label = label_m[last - 1] * 2.0 ** (label_e[last - 1] - top)
    total = in_label + blank_m[last] * 2.0 ** (blank_e[last] - top)
    return (top * LN2 + math.log(total), in_label / total) if total > 0 else (-math.inf, 0.0)


@helper
def _flushed(probs: Lanes) -> Lanes:
    return where(probs > _NEGLIGIBLE, probs, splat(0.0))


@routine
def _backward(target: Ints, blank: int, in_label: float, work: Work, probs: Floats) -> None:
    """Add each class's probability at each step to probs."""
    blanks, labels, passed = _row(work, BLANK_M), _row(work, LABEL_M), _row(work, SCORES)
    for name in BLANK_M, LABEL_M, SCORES:
        fill(pointer(work.rows, name, 0), work.rows.shape[1], 0.0)
    last = len(target)
    blanks[last] = 1 - in_label
    labels[last - 1] = in_label
    for t in range(len(probs) - 1, -1, -1):
        out = pointer(probs, t, 0)
        for place in range(last):
            if labels[place] > 0:
                out[target[place]] += labels[place]
        in_blanks = splat(0.0)
        for at in range(0, last + 1, LANES):
            in_blanks += load(blanks, at)
            stayed = load(labels, at) * load(pointer(work.shares, t, STAYED, 0), at)
            entered = load(labels, at) - stayed
            skipping = entered * load(_row(work, MAY_SKIP), at)
            through = load(blanks, at) + skipping
            from_label = through * load(pointer(work.shares, t, FROM_LABEL, 0), at)
            store(blanks, at, _flushed((through - from_label) + (entered - skipping)))
            store(labels, at, stayed)
            store(passed, at, from_label)
        for at in range(0, last + 1, LANES):
            store(labels, at, _flushed(load(labels, at) + load(passed, at + 1)))
        out[blank] = lane_sum(in_blanks)


@kernel
def expectations(items: Items, first: int, last: int, work: Work, scores: Floats, probs: Floats) -> None:
    """For the items first..last.

    probs: (B, T or 0, C) zeros. A score is NaN if what it read was not sound.
    """
    for b in range(first, last):
        length = items.lengths[b]
        target = items.targets[b, : items.target_lengths[b]]
        scores[b], in_label = _forward(items.log_probs[b, :length], target, items.blank, work)
        if probs.shape[1] and scores[b] > -math.inf:
            _backward(target, items.blank, in_label, work, probs[b, :length])
