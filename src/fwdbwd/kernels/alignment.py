"""The best CTC alignment, within a band of places that holds it for certain.

Place l has a blank, and then label l. A vector is (2, width): the best scores of paths into the blanks and
into the labels, with one empty column before its first place, and LANES spare ones after its last.
"""

import math
from typing import NamedTuple

from fwdbwd.kernels.jit import Floats, Ints, as_int, helper, kernel, routine
from fwdbwd.kernels.simd import LANES, load, maximum, pointer, splat, store, store_first

BLANKS, LABELS = range(2)


class Item(NamedTuple):
    log_probs: Floats  # (T, C), with any strides
    classes: Ints  # of each place's label, and the blank for the last
    skips: Floats  # for each place, 0 if its label may follow the one before at once, and else -inf
    blank: int
    scores: Floats  # scratch, for each place


@kernel
def bounds(log_probs: Floats, used: Ints, later: Floats) -> None:
    """later[t]: the most that the steps after t can add. The last entry has that for all, or NaN."""
    total = 0.0
    for t in range(len(log_probs) - 1, -1, -1):
        later[t], top = total, -math.inf
        for own in used:
            top = max(top, log_probs[t, own])
            if not log_probs[t, own] < math.inf:
                total = math.nan
        total += top
    later[len(log_probs)] = total


@routine
def _step(item: Item, t: int, low: int, high: int, first: int, source: Floats, target: Floats) -> None:
    """For the places low..high, in vectors that begin at the place `first`. They may be one."""
    row, scores, classes = item.log_probs[t], pointer(item.scores, 0), pointer(item.classes, 0)
    for place in range(low, high):
        scores[place] = pointer(row, classes[place])[0]
    blank, offset = splat(float(row[item.blank])), 1 - first
    blanks, labels = pointer(source, BLANKS, 0), pointer(source, LABELS, 0)
    # From the last place down, so that each still finds the old label before it.
    for place in range(low + (high - low - 1) // LANES * LANES, low - 1, -LANES):
        at = place + offset
        before, own = load(labels, at - 1), load(blanks, at)
        entering = maximum(own, before + load(item.skips, place))
        into_blank = maximum(own, before) + blank
        into_label = maximum(load(labels, at), entering) + load(scores, place)
        if place + LANES <= high:
            store(pointer(target, BLANKS, 0), at, into_blank)
            store(pointer(target, LABELS, 0), at, into_label)
        else:
            store_first(pointer(target, BLANKS, 0), at, high - place, into_blank)
            store_first(pointer(target, LABELS, 0), at, high - place, into_label)
    if high == len(item.classes):
        target[LABELS, high - 1 + offset] = -math.inf


@helper
def _best_at(vector: Floats, place: int) -> float:
    return float(max(vector[BLANKS, place + 1], vector[LABELS, place + 1]))


@kernel
def sweep(item: Item, start: int, stop: int, least: Floats, widest: int, band: Ints, vector: Floats) -> None:
    """Take the vector through the steps start..stop. band: the places low..high that it has.

    An end of the band goes if it is below least[t], too far behind to finish, or the worse of too many.
    """
    low, high, n_places = band[0], band[1], len(item.classes)
    for t in range(start, stop):
        high = min(high + 1, n_places)
        _step(item, t, low, high, as_int(0), vector, vector)
        behind = n_places - 1 - (len(item.log_probs) - t)
        while high - low > 1:
            left, right = _best_at(vector, low), _best_at(vector, high - 1)
            if low < behind or left < least[t] or (high - low > widest and left < right):
                dropped, low = low, low + 1
            elif right < least[t] or right == -math.inf or high - low > widest:
                dropped = high = high - 1
            else:
                break
            vector[BLANKS, dropped + 1] = vector[LABELS, dropped + 1] = -math.inf
    band[0], band[1] = low, high


@kernel
def trace_back(item: Item, start: int, stop: int, state: int, entry: Floats, cone: Floats, path: Ints) -> int:
    """Write the steps start..stop of the best path that ends them in a state, and return its state before.

    State 2 l is blank l, and the next is label l. entry: the vector before them. cone: scratch, for the
    vectors of the few places from which that state can be reached.
    """
    high = state // 2 + 1
    first = max(high - 1 - (stop - start), 0)
    for kind in range(2):
        cone[0, kind, 0] = -math.inf
        for place in range(first, high):
            cone[0, kind, place + 1 - first] = entry[kind, place + 1]
    for done in range(stop - start - 1):
        low = max(high - (stop - start) + done, 0)
        cone[done + 1, LABELS, low - first] = -math.inf
        _step(item, start + done, low, high, first, cone[done], cone[done + 1])
    for t in range(stop - 1, start - 1, -1):
        place, before = state // 2, cone[t - start]
        at, is_label = place + 1 - first, state % 2
        path[t] = item.classes[place] if is_label else item.blank
        best = before[is_label, at]
        if is_label and before[BLANKS, at] > best:
            best, state = before[BLANKS, at], 2 * place
        if before[LABELS, at - 1] + (item.skips[place] if is_label else 0.0) > best:
            state = 2 * place - 1
    return state
