"""Forward-backward and Viterbi over visits whose lengths have laws of their own. All numbers are logarithms.

State k's visits are followed for cuts[k] steps. A longer one joins the state's *tail*, where it keeps the
chance of lasting beyond the cut, whenever it ends. That is too much, so the results are upper bounds, and the
share of the likelihood that passes through the tails says by how much at most.
"""

import math
from typing import NamedTuple

from fwdbwd.kernels import windows as win
from fwdbwd.kernels.jit import Floats, Ints, helper, kernel, routine
from fwdbwd.kernels.simd import LANES, Pointer, fma, load, pointer, splat, store
from fwdbwd.kernels.windows import N_LIVE, N_PLAIN, Windows, log_add

ENDS, LASTS, FIRST_ENDS, FIRST_LASTS = range(4)
SUMS, PREDICTIONS, MAXIMA = range(3)
NO_TAIL = -1
_NOISE = 1e-10  # of a probability that is a running sum of entries less exits
_UNCOUNTED = -60.0


class Laws(NamedTuple):
    """Tables are by length - 1, and reach LANES beyond the longest cut."""

    tables: Floats  # (codes, 2 or 4, K, lengths). With 2, a sequence's first visit is like any other.
    plain: Floats  # (2, K, lengths), if there is one code
    codes: Ints  # for each row, the table of a visit that opens there
    cuts: Ints  # (K,)
    jumps: Floats  # (K, K)
    plain_jumps: Floats


class Lattice(NamedTuple):
    """Each is (rows, K)."""

    evidence: Floats  # the forward pass takes each row's scale out of it
    entered: Floats  # the past, and a visit that opens at the row
    left: Floats  # the past and the row, and a visit that ends with it
    tails: Floats  # the part of that which is in the tail
    opening: Floats  # the row and the future, given a visit that opens at the row
    closing: Floats  # the future, given a visit that ends with the row


@helper
def _kind(laws: Laws, is_first: bool, is_last: bool) -> int:
    return (FIRST_ENDS if is_first and laws.tables.shape[1] > FIRST_ENDS else ENDS) + is_last


@helper
def _chance(laws: Laws, start: int, row: int, k: int, age: int, is_last: bool) -> float:
    """That a visit which opened at the row ends at this age, from 0; or, for the last one, reaches it."""
    return float(laws.tables[laws.codes[row], _kind(laws, row == start, is_last), k, age])


@helper
def _window_sum(laws: Laws, windows: Windows, k: int, kind: int, table: Pointer) -> tuple[float, float]:
    """Its logarithm, and the plain sum if that was good enough, or else 0."""
    if windows.marks[k, N_LIVE] == 0:
        return -math.inf, 0.0
    if len(laws.tables) == 1:
        total = win.plain_sum(windows, k, pointer(laws.plain, kind, k, 0))
        if total > win.TRUSTED:
            return windows.offsets[k] + math.log(total), total
    return win.log_sum(windows, k, table), 0.0


@helper
def _by_age(laws: Laws, windows: Windows, t: int, k: int, kind: int, spare: Floats) -> Pointer:
    """For the visits under way at row t, each from the table of the row at which it opened."""
    if len(laws.tables) == 1:
        return pointer(laws.tables, 0, kind, k, 0)
    for age in range(windows.marks[k, N_LIVE]):
        spare[age] = laws.tables[laws.codes[t - age], kind, k, age]
    return pointer(spare, 0)


@helper
def _jumped(laws: Laws, logs: Pointer, backwards: bool, best: bool, work: Floats, out: Pointer) -> None:
    n = len(laws.cuts)
    along, across = (1, n) if backwards else (n, 1)
    jumps, plain_jumps = pointer(laws.jumps, 0, 0), pointer(laws.plain_jumps, 0, 0)
    top = -math.inf
    for i in range(n):
        top = max(top, logs[i])
    for i in range(n):
        work[i] = math.exp(logs[i] - top) if logs[i] > top + win.LOG_FLUSHED and not best else 0.0
    for j in range(n):
        total = 0.0
        for i in range(n):
            total += work[i] * plain_jumps[i * along + j * across]
        if total > win.TRUSTED:
            out[j] = top + math.log(total)
            continue
        out[j] = -math.inf
        for i in range(n):
            term = logs[i] + jumps[i * along + j * across]
            out[j] = max(out[j], term) if best else log_add(out[j], term)


@helper
def _rescale(windows: Windows, firsts: Floats, tails: Floats, evidence: Pointer) -> float:
    """Take a scale out of a row of evidence, so that the largest weight will be about 1, and return it."""
    top = level = -math.inf
    for k in range(len(firsts)):
        if max(windows.offsets[k], firsts[k], tails[k]) > -math.inf:
            top = max(top, evidence[k])
    if top == -math.inf:
        return top
    for k in range(len(firsts)):
        level = max(level, max(windows.offsets[k], firsts[k], tails[k]) + (evidence[k] - top))
    for k in range(len(firsts)):
        evidence[k] = (evidence[k] - top) - level
    return top + level


@kernel
def forward(
    laws: Laws,
    lattice: Lattice,
    windows: Windows,
    initial: Floats,
    bounds: Ints,
    mode: int,
    log_tail: float,
    log_scales: Floats,
    predicted: Floats,
    work: Floats,
    spare: Floats,
) -> None:
    """log_scales is -inf from a sequence's first impossible row on. log_tail: 0, or -inf for lower bounds.

    predicted: (rows, K), for PREDICTIONS. work: (3, K). spare: as long as a table, and finite.
    """
    firsts, tails = work[0], work[1]
    best = mode == MAXIMA
    for sequence in range(len(bounds) - 1):
        start, stop = bounds[sequence], bounds[sequence + 1]
        for k in range(len(initial)):
            win.clear(windows, k)
            firsts[k] = lattice.entered[start, k] = initial[k]
            tails[k] = -math.inf
        for t in range(start, stop):
            age = t - start
            for k in range(len(initial)):
                cut = laws.cuts[k]
                dropped = win.push(windows, k, lattice.entered[t, k] if age else -math.inf, cut)
                if age == cut:
                    dropped, firsts[k] = firsts[k], -math.inf
                if dropped > -math.inf:
                    dropped += _chance(laws, start, t - cut, k, cut, True) + log_tail
                    tails[k] = max(tails[k], dropped) if best else log_add(tails[k], dropped)
                if mode == PREDICTIONS:
                    total = _window_sum(laws, windows, k, LASTS, _by_age(laws, windows, t, k, LASTS, spare))[
                        0
                    ]
                    if age < cut:
                        total = log_add(total, firsts[k] + _chance(laws, start, start, k, age, True))
                    predicted[t, k] = log_add(total, tails[k])
            log_scales[t] = _rescale(windows, firsts, tails, pointer(lattice.evidence, t, 0))
            if log_scales[t] == -math.inf:
                for later in range(t, stop):
                    log_scales[later] = -math.inf
                break
            for k in range(len(initial)):
                evidence = lattice.evidence[t, k]
                if evidence == -math.inf:
                    win.clear(windows, k)
                windows.offsets[k] += evidence
                firsts[k] += evidence
                tails[k] += evidence
                first = (
                    firsts[k] + _chance(laws, start, start, k, age, False)
                    if age < laws.cuts[k]
                    else -math.inf
                )
                table = _by_age(laws, windows, t, k, ENDS, spare)
                if best:
                    lattice.left[t, k] = max(win.log_best(windows, k, table), first, tails[k])
                else:
                    total = _window_sum(laws, windows, k, ENDS, table)[0]
                    lattice.left[t, k] = log_add(log_add(total, first), tails[k])
                lattice.tails[t, k] = tails[k]
            if t + 1 < stop:
                _jumped(
                    laws,
                    pointer(lattice.left, t, 0),
                    False,
                    best,
                    work[2],
                    pointer(lattice.entered, t + 1, 0),
                )


@kernel
def scores_back(laws: Laws, lattice: Lattice, start: int, t: int, k: int, is_last: bool, out: Floats) -> int:
    """For a visit that ends with row t, the past's score by length - 1. Returns the place of the tail's."""
    count = min(laws.cuts[k], t - start + 1)
    evidence = 0.0
    for age in range(count):
        evidence += lattice.evidence[t - age, k]
        out[age] = lattice.entered[t - age, k] + evidence + _chance(laws, start, t - age, k, age, is_last)
    out[count] = lattice.tails[t, k]
    return int(count)


@routine
def _scores_ahead(laws: Laws, lattice: Lattice, start: int, stop: int, t: int, k: int, out: Floats) -> int:
    """For a visit that opens at row t, the whole sequence's score by length - 1.

    Returns how many there are.
    """
    count = min(laws.cuts[k], stop - t)
    score = lattice.entered[t, k]
    for age in range(count):
        score += lattice.evidence[t + age, k]
        out[age] = score + _chance(laws, start, t, k, age, t + age == stop - 1) + lattice.closing[t + age, k]
    return int(count)


@kernel
def close(laws: Laws, lattice: Lattice, bounds: Ints, best: bool, spare: Floats, out: Floats) -> None:
    """out[sequence, k]: the score of all its rows, if the last is in state k."""
    for sequence in range(len(bounds) - 1):
        for k in range(len(laws.cuts)):
            count = scores_back(laws, lattice, bounds[sequence], bounds[sequence + 1] - 1, k, True, spare)
            total = -math.inf
            for age in range(count + 1):
                total = max(total, spare[age]) if best else log_add(total, spare[age])
            out[sequence, k] = total


@helper
def _count_window(
    laws: Laws, windows: Windows, t: int, k: int, log_share: float, plain: float, counts: Floats
) -> None:
    """Share a probability out among the lengths that a backward window's sum was made of."""
    out = pointer(counts, laws.codes[t], ENDS, k, 0)
    if plain:
        weights, table = win.plain_of(windows, k), pointer(laws.plain, ENDS, k, 0)
        factor = math.exp(log_share + windows.offsets[k])
        for at in range(0, windows.marks[k, N_PLAIN], LANES):
            terms = load(weights, at) * load(table, at)
            store(out, at, fma(terms, splat(factor), load(out, at)))
    else:
        logs, table = win.logs_of(windows, k), pointer(laws.tables, laws.codes[t], ENDS, k, 0)
        shift = log_share + windows.offsets[k]
        for at in range(0, windows.marks[k, N_LIVE], LANES):
            store(out, at, load(out, at) + win.flushed_exp(load(logs, at) + load(table, at) + shift))


@kernel
def backward(
    laws: Laws, lattice: Lattice, windows: Windows, bounds: Ints, shifts: Floats, counts: Floats, work: Floats
) -> None:
    """Without the tails. Adds the finished visits, but for the first, to counts unless that is empty.

    shifts: for each sequence, the logarithm of its weight less that of its score.
    """
    lasts = work[0]
    for sequence in range(len(bounds) - 1):
        start, stop = bounds[sequence], bounds[sequence + 1]
        for k in range(len(lasts)):
            win.clear(windows, k)
            lasts[k] = lattice.closing[stop - 1, k] = 0.0
        for t in range(stop - 1, start, -1):
            age = stop - 1 - t
            for k in range(len(lasts)):
                win.push(windows, k, lattice.closing[t, k] if age else -math.inf, laws.cuts[k])
                evidence = lattice.evidence[t, k]
                if evidence == -math.inf:
                    win.clear(windows, k)
                windows.offsets[k] += evidence
                lasts[k] += evidence
                total, plain = _window_sum(
                    laws, windows, k, ENDS, pointer(laws.tables, laws.codes[t], ENDS, k, 0)
                )
                log_share = lattice.entered[t, k] + shifts[sequence]
                if len(counts) and log_share + total > _UNCOUNTED:
                    _count_window(laws, windows, t, k, log_share, plain, counts)
                if age < laws.cuts[k]:
                    total = log_add(total, lasts[k] + _chance(laws, start, t, k, age, True))
                lattice.opening[t, k] = total
            _jumped(
                laws, pointer(lattice.opening, t, 0), True, False, work[2], pointer(lattice.closing, t - 1, 0)
            )


@kernel
def count_outer_visits(
    laws: Laws, lattice: Lattice, bounds: Ints, shifts: Floats, counts: Floats, spare: Floats
) -> None:
    """Add each sequence's first and last visit to counts, which is shaped as the tables."""
    for sequence in range(len(bounds) - 1):
        start, stop = bounds[sequence], bounds[sequence + 1]
        for k in range(len(laws.cuts)):
            for age in range(
                min(_scores_ahead(laws, lattice, start, stop, start, k, spare), stop - start - 1)
            ):
                counts[laws.codes[start], _kind(laws, True, False), k, age] += math.exp(
                    spare[age] + shifts[sequence]
                )
            for age in range(scores_back(laws, lattice, start, stop - 1, k, True, spare)):
                row = stop - 1 - age
                counts[laws.codes[row], _kind(laws, row == start, True), k, age] += math.exp(
                    spare[age] + shifts[sequence]
                )


@helper
def _probability(log: float) -> float:
    return math.exp(log) if log > -700 else 0.0


@kernel
def smooth(
    lattice: Lattice, bounds: Ints, closed: Floats, totals: Floats, probs: Floats, tail_shares: Floats
) -> None:
    """Fill probs, unless it is empty, and add the share of each sequence that passes through each tail.

    A state's probability is its entries less its exits so far. Below the rounding of that, the entry or exit
    at the row itself stands in, which is a lower bound and is 0 where the state is impossible.
    """
    for sequence in range(len(bounds) - 1):
        start, stop = bounds[sequence], bounds[sequence + 1]
        total = totals[sequence]
        for k in range(len(tail_shares)):
            running = math.exp(closed[sequence, k] - total)
            share = 0.0
            for t in range(stop - 1, start - 1, -1):
                closing = lattice.closing[t, k] - total
                if lattice.tails[t, k] + closing > _UNCOUNTED:
                    share += math.exp(lattice.tails[t, k] + closing)
                if len(probs):
                    left = _probability(lattice.left[t, k] + closing) if t < stop - 1 else 0.0
                    entered = (
                        _probability(lattice.entered[t, k] + lattice.opening[t, k] - total)
                        if t > start
                        else 0.0
                    )
                    running += left
                    probs[t, k] = running if running > _NOISE else max(left, entered)
                    running -= entered
            tail_shares[k] = max(tail_shares[k], share)
    for t in range(len(probs)):
        row_total = 0.0
        for k in range(len(tail_shares)):
            row_total += probs[t, k]
        for k in range(len(tail_shares)):
            probs[t, k] /= row_total


@kernel
def log_smooth(laws: Laws, lattice: Lattice, bounds: Ints, spare: Floats, out: Floats) -> None:
    """Slowly, with all their digits however small they are, and not normalised. out must be -inf."""
    for sequence in range(len(bounds) - 1):
        start, stop = bounds[sequence], bounds[sequence + 1]
        for t in range(start, stop):
            for k in range(len(laws.cuts)):
                longer = -math.inf
                for age in range(_scores_ahead(laws, lattice, start, stop, t, k, spare) - 1, -1, -1):
                    longer = log_add(longer, spare[age])
                    out[t + age, k] = log_add(out[t + age, k], longer)


@routine
def _chosen(scores: Floats, count: int, uniforms: Floats, at: int) -> int:
    """The best, if there are no uniforms, and otherwise one at random. scores is overwritten."""
    best = 0
    for place in range(count):
        if scores[place] > scores[best]:
            best = place
    if not len(uniforms):
        return best
    top, total = scores[best], 0.0
    for place in range(count):
        total += math.exp(scores[place] - top)
        scores[place] = total
    for place in range(count):
        if scores[place] > uniforms[at] * total:
            return place
    return best


@kernel
def trace_back(
    laws: Laws, lattice: Lattice, bounds: Ints, closed: Floats, uniforms: Floats, spare: Floats, path: Ints
) -> int:
    """The best path, or one that is drawn with two uniforms a row.

    Returns a state whose tail it met, or NO_TAIL.
    """
    n = len(laws.cuts)
    for sequence in range(len(bounds) - 1):
        start, stop = bounds[sequence], bounds[sequence + 1]
        t, k = stop - 1, 0
        while t >= start:
            for i in range(n):
                spare[i] = closed[sequence, i] if t == stop - 1 else lattice.left[t, i] + laws.jumps[i, k]
            k = _chosen(spare, n, uniforms, 2 * t)
            count = scores_back(laws, lattice, start, t, k, t == stop - 1, spare)
            age = _chosen(spare, count + (len(uniforms) == 0), uniforms, 2 * t + 1)
            if age == count:
                return k
            for row in range(t - age, t + 1):
                path[row] = k
            t -= age + 1
    return NO_TAIL
