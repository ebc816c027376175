"""Whole climbs of EM for a queue of small Gaussian models. One that ends gives its lane to the next.

Each may have data of its own. No model's result depends on the others, in any bit.
"""

import math
from typing import NamedTuple

from fwdbwd.kernels.jit import Floats, Ints, helper, kernel
from fwdbwd.kernels.simd import LANES, load, pointer, store, take_ticket, where
from fwdbwd.kernels.small_em import Seats, Work, update_gaussians

_EMPTY = -1


class Sets(NamedTuple):
    """Sets of data, end to end."""

    x: Floats  # (rows, D)
    offsets: Ints  # (sets + 1,)
    opens: Ints  # whether each row of a set opens a sequence; it is the same for all
    floors: Floats  # (sets, K D), of the variances


class Queue(NamedTuple):
    """A row for each model. The lanes are fullest if those on the longest data come first."""

    owners: Ints  # which set each is for
    models: Floats  # they are replaced by the last that gained
    sums: Floats  # of those
    scores: Floats  # (models, most updates + 1)
    counts: Ints  # how many scores each has; 0 at first
    tickets: Ints  # (1,), the place of the next model to be seated; 0 at first


class Kept(NamedTuple):
    """For each lane, the last model that gained."""

    places: Ints  # (LANES,), in the queue
    models: Floats  # (numbers, LANES)
    sums: Floats


@helper
def _take_seat(
    sets: Sets, queue: Queue, place: int, lane: int, tile: Floats, seats: Seats, kept: Kept
) -> None:
    owner = queue.owners[place]
    own = sets.x[sets.offsets[owner] : sets.offsets[owner + 1]]
    kept.places[lane] = place
    kept.sums[0, lane] = math.nan
    seats.lengths[lane] = len(own)
    for row in range(len(seats.models)):
        seats.models[row, lane] = kept.models[row, lane] = queue.models[place, row]
    for row in range(len(seats.floors)):
        seats.floors[row, lane] = sets.floors[owner, row]
    if tile.shape[2] > 1:
        for t in range(len(tile)):
            for d in range(own.shape[1]):
                tile[t, d, lane] = own[t, d] if t < len(own) else math.nan


@helper
def _leave_seat(queue: Queue, lane: int, seats: Seats, kept: Kept) -> None:
    place = kept.places[lane]
    for row in range(len(kept.models)):
        queue.models[place, row] = kept.models[row, lane]
    for row in range(len(kept.sums)):
        queue.sums[place, row] = kept.sums[row, lane]
    kept.places[lane] = _EMPTY
    seats.lengths[lane] = 0


@helper
def _keep_gains(tol: float, seats: Seats, kept: Kept) -> None:
    """Keep each model whose score is a number and has not fallen, and seat the better one."""
    score = load(seats.sums, 0)
    has_fallen = score - load(kept.sums, 0) < min(tol, 0.0)
    is_sure = score > -math.inf
    for now, then in (seats.models, kept.models), (seats.sums, kept.sums):
        for row in range(len(now)):
            before = load(then, row)
            store(then, row, where(has_fallen, before, where(is_sure, load(now, row), before)))
    for row in range(len(seats.models)):
        store(seats.models, row, load(seats.better, row))


@helper
def _is_over(queue: Queue, place: int, score: float, tol: float) -> bool:
    """Note the score, and say whether it ends the climb."""
    count = queue.counts[place]
    queue.scores[place, count] = score
    queue.counts[place] = count + 1
    before = queue.scores[place, count - 1] if count else -math.inf
    return count + 1 == queue.scores.shape[1] or not score - before > tol


@kernel
def climb(
    sets: Sets,
    queue: Queue,
    least: float,
    tol: float,
    tile: Floats,
    seats: Seats,
    kept: Kept,
    work: Work,
) -> None:
    """Update each model until it gains no more than tol, which may be -inf. Threads may share a queue.

    A model that the arithmetic cannot vouch for at all stays as it is, and its first sum is NaN.
    tile: (rows, D, LANES) scratch memory, or (rows, D, 1) with the data itself if there is one set.
    seats: zeros.
    """
    for lane in range(LANES):
        kept.places[lane] = _EMPTY
    while True:
        n_rows = 0
        for lane in range(LANES):
            if kept.places[lane] == _EMPTY:
                place = take_ticket(pointer(queue.tickets, 0))
                if place < len(queue.owners):
                    _take_seat(sets, queue, place, lane, tile, seats, kept)
            n_rows = max(n_rows, int(seats.lengths[lane]))
        if not n_rows:
            return
        update_gaussians(tile[:n_rows], sets.opens[:n_rows], least, seats, work)
        _keep_gains(tol, seats, kept)
        for lane in range(LANES):
            place = kept.places[lane]
            if place != _EMPTY and _is_over(queue, place, seats.sums[0, lane], tol):
                _leave_seat(queue, lane, seats, kept)
