"""The second derivative of the log-likelihood, times a direction, in O(T K²).

The direction gives every path a score. The answer is the covariance of that score with each state and each
move. Going forwards, `arrivals` is the mean score so far, given the state and the past. Going back, the
changes in the probabilities are carried along with the probabilities of kernels/lattices.py.
"""

import math
from typing import NamedTuple

from fwdbwd.kernels import lattices
from fwdbwd.kernels.jit import Floats, as_bool, as_int, helper, kernel, routine
from fwdbwd.kernels.lattices import PROBS, Items, Work, fill, hand_over, of_item, read, write
from fwdbwd.kernels.simd import LANES, Pointer, fma, lane_sum, load, pointer, splat, store

MEANS, CHANGES, OFFSETS = range(3)
N_ROWS = 3


class Direction(NamedTuple):
    by_step: Floats  # (B or 1, T, K)
    by_move: Floats  # shaped as the transition, or with no steps for zeros


class Tangents(NamedTuple):
    """More scratch memory."""

    rows: Floats  # (N_ROWS, P)
    arrivals: Floats  # (T, P), before the step's own score
    by_move: Floats  # (K, P), for the move at hand


@helper
def _means_at(tangents: Tangents, by_step: Floats, t: int) -> Pointer:
    """With the step's own score."""
    means = pointer(tangents.rows, MEANS, 0)
    fill(means, tangents.rows.shape[1], 0.0)
    read(by_step[t], means)
    for at in range(0, tangents.rows.shape[1], LANES):
        store(means, at, load(means, at) + load(pointer(tangents.arrivals, t, 0), at))
    return means


@helper
def _read_move(by_move: Floats, t: int, tangents: Tangents) -> None:
    if len(by_move) > 1 or (len(by_move) == 1 and t == 0):
        for i in range(len(tangents.by_move)):
            read(by_move[t, i], pointer(tangents.by_move, i, 0))


@routine
def _carry_forwards(work: Work, tangents: Tangents, by_step: Floats, by_move: Floats, length: int) -> None:
    n, width = work.counts.shape
    fill(pointer(tangents.arrivals, 0, 0), width, 0.0)
    for t in range(length - 1):
        weights = work.weights[lattices.place_of_weights(work, t)]
        means = _means_at(tangents, by_step, t)
        _read_move(by_move, t, tangents)
        for at in range(0, width, LANES):
            sums = splat(0.0)
            for i in range(n):
                shares = load(pointer(weights, i, 0), at) * work.sources[t, i]
                sums = fma(shares, load(pointer(tangents.by_move, i, 0), at) + means[i], sums)
            store(pointer(tangents.arrivals, t + 1, 0), at, sums / load(pointer(work.totals, t, 0), at))


@helper
def _close(work: Work, tangents: Tangents, means: Pointer) -> None:
    """The changes in the last step."""
    width = work.counts.shape[1]
    probs = pointer(work.rows, PROBS, 0)
    sums = splat(0.0)
    for at in range(0, width, LANES):
        sums = fma(load(probs, at), load(means, at), sums)
    mean = lane_sum(sums)
    for at in range(0, width, LANES):
        store(pointer(tangents.rows, CHANGES, 0), at, load(probs, at) * (load(means, at) - mean))


@routine
def _carry_back(
    work: Work,
    tangents: Tangents,
    by_step: Floats,
    by_move: Floats,
    length: int,
    probs: Floats,
    moves: Floats,
) -> None:
    n, width = work.counts.shape
    changes = pointer(tangents.rows, CHANGES, 0)
    offsets = pointer(tangents.rows, OFFSETS, 0)
    _close(work, tangents, _means_at(tangents, by_step, length - 1))
    write(changes, probs[length - 1])
    fill(pointer(work.counts, 0, 0), work.counts.size, 0.0)
    for t in range(length - 2, -1, -1):
        ratios = pointer(work.totals, t, 0)
        for at in range(0, width, LANES):
            expected = load(pointer(work.rows, PROBS, 0), at) * load(pointer(tangents.arrivals, t + 1, 0), at)
            store(offsets, at, (load(changes, at) - expected) / load(ratios, at))
        weights = work.weights[lattices.place_of_weights(work, t)]
        lattices.step_back(work, t, weights)
        means = _means_at(tangents, by_step, t)
        _read_move(by_move, t, tangents)
        for i in range(n):
            counts = pointer(work.counts, i, 0)
            sums = splat(0.0)
            for at in range(0, width, LANES):
                scores = load(pointer(tangents.by_move, i, 0), at) + means[i]
                shares = load(pointer(weights, i, 0), at) * work.sources[t, i]
                change = shares * fma(load(ratios, at), scores, load(offsets, at))
                store(counts, at, load(counts, at) + change)
                sums += change
            changes[i] = lane_sum(sums)
        write(changes, probs[t])
        if len(moves) > 1 or (len(moves) == 1 and t == 0):
            hand_over(work.counts, moves[t])


@kernel
def covariances(
    items: Items,
    first: int,
    last: int,
    work: Work,
    direction: Direction,
    tangents: Tangents,
    probs: Floats,
    moves: Floats,
) -> None:
    """The changes in what lattices.expectations fills, for the sequences first..last."""
    fill(pointer(tangents.by_move, 0, 0), tangents.by_move.size, 0.0)
    for b in range(first, last):
        score, _ = lattices.forward(items, b, b == first, as_bool(False), work)
        length = as_int(items.lengths[b])
        if length and abs(score) < math.inf:
            by_step = of_item(direction.by_step, b)
            by_move = of_item(direction.by_move, b)
            _carry_forwards(work, tangents, by_step, by_move, length)
            _carry_back(work, tangents, by_step, by_move, length, probs[b], moves[b])
