"""Forward-backward for batches in which every sequence, or every step, may have potentials of its own.

The states are in the lanes. The forward pass keeps logarithms, so nothing can underflow. It leaves each move
as sources[i] * weights[i, j] / totals[j], the chance of having come from i, given j and the past. The
backward pass then needs plain probabilities only.

A matrix that serves all steps is exponentiated once. A step that it leaves too small to trust, like every
step with a matrix of its own, exponentiates its own terms.
"""

import math
from typing import NamedTuple

from fwdbwd.kernels.elementary import log
from fwdbwd.kernels.jit import Floats, Ints, as_bool, as_int, helper, kernel, routine, template
from fwdbwd.kernels.scaled import LOWEST
from fwdbwd.kernels.simd import (
    LANES,
    Lanes,
    Pointer,
    any_lane,
    fma,
    lane_max,
    lane_sum,
    load,
    maximum,
    pointer,
    splat,
    store,
    where,
)
from fwdbwd.kernels.wide import HUGE
from fwdbwd.kernels.windows import FLUSHED, flushed_exp

_LARGE = 1e3  # a part of this size that all of a matrix has in common is taken out
NO_STEP = -1
_TRUSTED = 1e-128  # a sum above this lost nothing to flushing
READ, PRIOR, PEAKS, COMMON_PEAKS, PROBS, SHIFT = range(6)  # the rows of Work.rows
N_ROWS = 6
COMMON = 0


class Items(NamedTuple):
    """Log-potentials in any one float type. A first axis of 1 serves all the sequences."""

    initial: Floats  # (B, K)
    transition: Floats  # (B, 1 or T - 1, K, K), from row to column
    evidence: Floats  # (B, T, K)
    final: Floats  # (B, K)
    lengths: Ints  # (B,)


class Work(NamedTuple):
    """Scratch memory for one sequence. P is K, padded to a whole number of LANES."""

    rows: Floats  # (N_ROWS, P)
    logs: Floats  # (T, P): filtered, with a largest of 0
    sources: Floats  # (T, P), of the move out of each step
    totals: Floats  # (T, P)
    is_common: Ints  # (T,): whether that move has the common weights
    matrix: Floats  # (K, P): the potentials of the move at hand
    weights: Floats  # (1 + T, K, P): the common ones, then each step's own. With (2, K, P), steps take turns.
    counts: Floats  # (K, P)


@template
def of_item(array: Floats, b: int) -> Floats:
    return array[min(b, len(array) - 1)]  # type: ignore[no-any-return]


@helper
def read(values: Floats, row: Pointer) -> bool:
    """Copy a row, and say whether it has no NaN and no +inf."""
    given = pointer(values, 0)
    n_sound = 0
    for k in range(len(values)):
        row[k] = given[k]
        n_sound += given[k] < math.inf
    return n_sound == len(values)


@helper
def write(row: Pointer, values: Floats) -> None:
    out = pointer(values, 0)
    for k in range(len(values)):
        out[k] = row[k]


@helper
def fill(row: Pointer, count: int, value: float) -> None:
    for at in range(0, count, LANES):
        store(row, at, splat(value))


@helper
def _take_out_largest(values: Pointer, count: int, least: float) -> float:
    """Subtract it and return it, unless its size is below `least`, or infinite."""
    largest = splat(-math.inf)
    for at in range(0, count, LANES):
        largest = maximum(load(values, at), largest)
    top = lane_max(largest)
    if not least <= abs(top) < math.inf:
        return 0.0
    for at in range(0, count, LANES):
        store(values, at, load(values, at) - top)
    return float(top)


@routine
def _read_matrix(potentials: Floats, matrix: Floats) -> float:
    """Returns what has been taken out of it, or NaN if it is not sound."""
    is_sound = True
    for i in range(len(matrix)):
        is_sound &= read(potentials[i], pointer(matrix, i, 0))
    return _take_out_largest(pointer(matrix, 0, 0), matrix.size, _LARGE) if is_sound else math.nan


@routine
def _find_peaks(logs: Pointer, matrix: Floats, peaks: Pointer) -> None:
    """The largest term into each state."""
    for at in range(0, matrix.shape[1], LANES):
        peak = splat(-math.inf)
        for i in range(len(matrix)):
            peak = maximum(load(pointer(matrix, i, 0), at) + logs[i], peak)
        store(peaks, at, peak)


@routine
def _exponentiate(logs: Pointer, matrix: Floats, peaks: Pointer, weights: Floats) -> None:
    """Each term into a state, over the largest."""
    _find_peaks(logs, matrix, peaks)
    for i in range(len(matrix)):
        potentials = pointer(matrix, i, 0)
        row = pointer(weights, i, 0)
        for at in range(0, matrix.shape[1], LANES):
            peak = maximum(load(peaks, at), splat(LOWEST))
            store(row, at, flushed_exp(load(potentials, at) + logs[i] - peak))


@helper
def _add_up(sources: Pointer, weights: Floats, totals: Pointer) -> None:
    """totals = sources @ weights."""
    n, width = weights.shape
    fill(totals, width, 0.0)
    for i in range(0, n, 2):  # two rows at a time halves the stores
        following = min(i + 1, n - 1)
        first = sources[i]
        second = sources[following] if following > i else 0.0
        if first + second > 0:
            upper = pointer(weights, i, 0)
            lower = pointer(weights, following, 0)
            for at in range(0, width, LANES):
                store(
                    totals,
                    at,
                    load(totals, at) + fma(load(upper, at), splat(first), load(lower, at) * second),
                )


@helper
def _take_common_move(work: Work, t: int) -> bool:
    """Whether every sum can be trusted."""
    width = work.logs.shape[1]
    sources = pointer(work.sources, t, 0)
    totals = pointer(work.totals, t, 0)
    for at in range(0, width, LANES):
        store(sources, at, flushed_exp(load(pointer(work.logs, t, 0), at)))
    _add_up(sources, work.weights[COMMON], totals)
    for at in range(0, width, LANES):
        can_be_entered = load(pointer(work.rows, COMMON_PEAKS, 0), at) > -math.inf
        if any_lane(can_be_entered & (load(totals, at) < _TRUSTED)):
            return False
    return True


@helper
def _move(work: Work, t: int, is_constant: bool) -> None:
    """From step t, to the logarithms of the prior of the next."""
    width = work.logs.shape[1]
    totals = pointer(work.totals, t, 0)
    peaks = pointer(work.rows, COMMON_PEAKS, 0)
    work.is_common[t] = is_constant and _take_common_move(work, t)
    if not work.is_common[t]:
        peaks = pointer(work.rows, PEAKS, 0)
        weights = of_item(work.weights, 1 + t)
        _exponentiate(pointer(work.logs, t, 0), work.matrix, peaks, weights)
        fill(pointer(work.sources, t, 0), width, 1.0)
        _add_up(pointer(work.sources, t, 0), weights, totals)
    for at in range(0, width, LANES):
        total = maximum(load(totals, at), splat(_TRUSTED))  # only where the peak is -inf
        store(totals, at, total)
        store(pointer(work.rows, PRIOR, 0), at, log(total) + load(peaks, at))


@routine
def _weigh(prior: Pointer, scores: Floats, work: Work, logs: Pointer) -> tuple[float, bool]:
    """logs = prior + scores, less its largest, which is returned. That is NaN if the scores are not sound.

    Also whether digits are lost, as a state leads that has come from HUGE behind.
    """
    width = work.logs.shape[1]
    row = pointer(work.rows, READ, 0)
    if not read(scores, row):
        return math.nan, False
    largest = behind = splat(-math.inf)
    for at in range(0, width, LANES):
        sums = load(prior, at) + load(row, at)
        largest = maximum(sums, largest)
        behind = maximum(where(load(prior, at) < -HUGE, sums, behind), behind)
    top = float(lane_max(largest))
    if not abs(top) < math.inf:
        return top, False
    for at in range(0, width, LANES):  # what the scores have in common goes first, or it drowns the prior
        store(logs, at, load(prior, at) + (load(row, at) - top))
    return top + _take_out_largest(logs, width, 0.0), lane_max(behind) >= top - 1e-13 * abs(top) - 40


@routine
def _prepare(items: Items, b: int, is_first: bool, work: Work) -> None:
    """Pad the rows that are read into, and exponentiate a constant matrix."""
    width = work.logs.shape[1]
    if is_first:
        fill(pointer(work.matrix, 0, 0), work.matrix.size, -math.inf)
        fill(pointer(work.rows, READ, 0), width, -math.inf)
    if items.transition.shape[1] == 1 and (is_first or len(items.transition) > 1):
        work.rows[SHIFT, 0] = _read_matrix(of_item(items.transition, b)[0], work.matrix)
        zeros = pointer(work.rows, PRIOR, 0)
        fill(zeros, width, 0.0)
        _exponentiate(zeros, work.matrix, pointer(work.rows, COMMON_PEAKS, 0), work.weights[COMMON])


@routine
def forward(items: Items, b: int, is_first: bool, best: bool, work: Work) -> tuple[float, int]:
    """A sequence's score, and the step at which that became -inf or NaN, or else first lost digits.

    best: of its best path alone. is_first: whether the work is new.
    The last step's probabilities are left in rows[PROBS], as logarithms if best.
    """
    width = work.logs.shape[1]
    length = as_int(items.lengths[b])
    matrices = of_item(items.transition, b)
    prior = pointer(work.rows, PRIOR, 0)
    _prepare(items, b, is_first, work)
    fill(prior, width, -math.inf)
    if not read(of_item(items.initial, b), prior):
        return math.nan, 0
    if not length:
        return 0.0, NO_STEP
    score = _take_out_largest(prior, width, 0.0)
    blurred = NO_STEP
    probs = pointer(work.rows, PROBS, 0)
    for t in range(length):
        gain, is_blurred = _weigh(prior, items.evidence[b, t], work, pointer(work.logs, t, 0))
        score += gain
        if t + 1 == length and abs(score) < math.inf:
            gain, ends_blurred = _weigh(pointer(work.logs, t, 0), of_item(items.final, b), work, probs)
            is_blurred |= ends_blurred
            score += gain
        elif t + 1 < length:
            gain = _read_matrix(matrices[t], work.matrix) if len(matrices) > 1 else work.rows[SHIFT, 0]
            score += gain
        if not abs(score) < math.inf:
            return score, t
        if is_blurred and blurred == NO_STEP:
            blurred = t
        if t + 1 < length and best:
            _find_peaks(pointer(work.logs, t, 0), work.matrix, prior)
            work.totals[t, 0] = gain  # for tracing back
        elif t + 1 < length:
            _move(work, t, len(matrices) == 1)
    if best:
        return score, blurred
    sums = splat(0.0)
    for at in range(0, width, LANES):
        store(probs, at, flushed_exp(load(probs, at)))
        sums += load(probs, at)
    total = lane_sum(sums)
    for at in range(0, width, LANES):
        store(probs, at, load(probs, at) / total)
    return score + math.log(total), blurred


@routine
def place_of_weights(work: Work, t: int) -> int:
    """For the move out of step t, after a forward pass. If they were not kept, they are worked out again."""
    if work.is_common[t]:
        return COMMON
    if len(work.weights) > 2:
        return 1 + t
    _exponentiate(pointer(work.logs, t, 0), work.matrix, pointer(work.rows, PEAKS, 0), work.weights[1])
    return 1


@helper
def step_back(work: Work, t: int, weights: Floats) -> None:
    """Turn totals[t] into ratios, the next step's probabilities over them, and rows[PROBS] into step t's."""
    n, width = weights.shape
    probs = pointer(work.rows, PROBS, 0)
    ratios = pointer(work.totals, t, 0)
    for at in range(0, width, LANES):
        later = load(probs, at)
        store(ratios, at, where(later > FLUSHED, later / load(ratios, at), splat(0.0)))
    for i in range(n):
        source = work.sources[t, i]
        sums = splat(0.0)
        if source > 0:
            for at in range(0, width, LANES):
                sums = fma(load(pointer(weights, i, 0), at), load(ratios, at), sums)
        probs[i] = source * lane_sum(sums)


@helper
def _count_own_move(work: Work, t: int, weights: Floats) -> None:
    """Its ratios are then cleared, so that _count_common_moves passes over it."""
    ratios = pointer(work.totals, t, 0)
    for i in range(len(weights)):
        counts = pointer(work.counts, i, 0)
        for at in range(0, weights.shape[1], LANES):
            store(counts, at, fma(load(pointer(weights, i, 0), at), load(ratios, at), load(counts, at)))
    fill(ratios, weights.shape[1], 0.0)


@helper
def _add_weighted(work: Work, i: int, at: int, sums: Lanes) -> None:
    if i < len(work.counts):
        counts = pointer(work.counts, i, 0)
        store(counts, at, fma(sums, load(pointer(work.weights, COMMON, i, 0), at), load(counts, at)))


@routine
def _count_common_moves(work: Work, n_moves: int) -> None:
    """counts += common * (sources.T @ ratios), four rows at a time."""
    n, width = work.counts.shape
    for at in range(0, width, LANES):
        for i in range(0, n, 4):
            first = second = third = fourth = splat(0.0)
            for t in range(n_moves):
                ratios = load(pointer(work.totals, t, 0), at)
                sources = pointer(work.sources, t, i)
                first = fma(ratios, splat(sources[0]), first)
                second = fma(ratios, splat(sources[1]), second)
                third = fma(ratios, splat(sources[2]), third)
                fourth = fma(ratios, splat(sources[3]), fourth)
            _add_weighted(work, i, at, first)
            _add_weighted(work, i + 1, at, second)
            _add_weighted(work, i + 2, at, third)
            _add_weighted(work, i + 3, at, fourth)


@routine
def hand_over(counts: Floats, out: Floats) -> None:
    """Write the counts, and clear them."""
    for i in range(len(counts)):
        write(pointer(counts, i, 0), out[i])
        fill(pointer(counts, i, 0), counts.shape[1], 0.0)


@routine
def _backward(work: Work, length: int, probs: Floats, moves: Floats) -> None:
    fill(pointer(work.counts, 0, 0), work.counts.size, 0.0)
    write(pointer(work.rows, PROBS, 0), probs[length - 1])
    for t in range(length - 2, -1, -1):
        weights = work.weights[place_of_weights(work, t)]
        step_back(work, t, weights)
        write(pointer(work.rows, PROBS, 0), probs[t])
        if len(moves) and not work.is_common[t]:
            _count_own_move(work, t, weights)
        if len(moves) > 1:
            hand_over(work.counts, moves[t])
    if len(moves) == 1:
        _count_common_moves(work, length - 1)
        hand_over(work.counts, moves[0])


@kernel
def expectations(
    items: Items,
    first: int,
    last: int,
    work: Work,
    scores: Floats,
    failures: Ints,
    probs: Floats,
    moves: Floats,
) -> None:
    """For the sequences first..last. failures: the steps that `forward` gives.

    probs: (B, T or 0, K) and moves: (B, 1 or T - 1 or 0, K, K) are zeros, to be filled where they have steps.
    """
    for b in range(first, last):
        scores[b], failures[b] = forward(items, b, b == first, as_bool(False), work)
        if probs.shape[1] and items.lengths[b] and abs(scores[b]) < math.inf:
            _backward(work, as_int(items.lengths[b]), probs[b], moves[b])


@kernel
def viterbi(
    items: Items, first: int, last: int, work: Work, scores: Floats, failures: Ints, paths: Ints
) -> None:
    """Of equal paths, it takes the one whose last differing state is the lowest."""
    n = items.evidence.shape[2]
    for b in range(first, last):
        scores[b], failures[b] = forward(items, b, b == first, as_bool(True), work)
        length = items.lengths[b] if abs(scores[b]) < math.inf else 0
        matrices = of_item(items.transition, b)
        state = 0
        for t in range(length - 1, -1, -1):
            later = state
            best = -math.inf
            for i in range(n):
                if t == length - 1:
                    score = work.rows[PROBS, i]
                else:
                    score = work.logs[t, i] + (of_item(matrices, t)[i, later] - work.totals[t, 0])
                if score > best:
                    best = score
                    state = i
            paths[b, t] = state
