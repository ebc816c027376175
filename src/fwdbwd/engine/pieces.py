"""Cutting a problem into pieces. The cuts depend on the input alone, never on the thread count."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fwdbwd.engine.jobs import Job
from fwdbwd.engine.problem import Problem
from fwdbwd.engine.scratch import padded_width
from fwdbwd.kernels.jit import Ints

CACHE_CELLS = 3 << 16  # rows times states of a piece that stays in cache
MAX_CELLS = 5 << 18  # and of the largest piece, which bounds working memory
MAX_PRODUCTS = 1 << 30  # rows times links of the largest piece, which bounds the wait after Ctrl-C
MIN_ROWS = 1 << 13  # shorter lanes would spend much of their time on settling
MARGIN_SHARE = 32
_LIGHTER = 4  # a state has a cell in about this many arrays, and a weight in one


class Piece(NamedTuple):
    number: int
    start: int
    stop: int
    bounds: Ints  # of the sequences that it overlaps, so the outer two may lie beyond it
    opens: bool  # whether no piece before it shares a sequence with it
    closes: bool  # and none after it


def size_range(problem: Problem, job: Job) -> tuple[int, int]:
    """The rows in a piece: the quickest number for a chain that forgets soon, and the most allowed."""
    transitions = problem.transitions
    cells = problem.n_states + job.cells_per_row + transitions.cells_per_row
    largest = max(min(MAX_CELLS // cells, MAX_PRODUCTS // (transitions.n_counts + 1)), 1)
    in_cache = problem.n_states + (cells - problem.n_states) // _LIGHTER
    return min(max(CACHE_CELLS // in_cache, MIN_ROWS), largest), largest


def size_in_order(problem: Problem, job: Job) -> int:
    """The rows in a piece for the kernels that have the states in the lanes."""
    return min(4 * CACHE_CELLS // 3 // padded_width(problem.n_states) + 1, size_range(problem, job)[0])


def plans(smallest: int, largest: int) -> Iterator[tuple[int, int]]:
    """(piece size, margin) to try in turn, for chains that take longer and longer to forget."""
    size = smallest
    yield size, size // MARGIN_SHARE + 1
    while size < largest:
        size = min(size * 4, largest)
        yield size, 2 * size // MARGIN_SHARE + 1
    yield size, 8 * size // MARGIN_SHARE + 1


def cut(bounds: Ints, size: int, low: int, high: int) -> list[Piece]:
    """Rows low..high in about equal pieces. A cut between sequences is preferred: it needs no join."""
    n_rows = high - low
    count = -(-n_rows // size)
    if 1 < count < n_rows:
        count += count % 2  # keeps a pair of threads evenly loaded
    ideal = low + np.arange(1, count) * n_rows // count
    above = np.searchsorted(bounds, ideal)
    lower, upper = bounds[above - 1], bounds[above]
    nearest = np.where(upper - ideal <= ideal - lower, upper, lower)
    cuts = [low, *np.where(abs(nearest - ideal) * 4 < n_rows // count, nearest, ideal).tolist(), high]
    firsts, lasts = np.searchsorted(bounds, cuts[:-1], side="right") - 1, np.searchsorted(bounds, cuts[1:])
    pieces = []
    for number, (start, stop) in enumerate(pairwise(cuts)):
        own = bounds[firsts[number] : lasts[number] + 1]
        pieces.append(Piece(number, start, stop, own, start in (low, own[0]), stop in (high, own[-1])))
    return pieces
