"""Cutting a problem into pieces. The cuts depend on the input alone, never on the thread count."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fwdbwd.engine.jobs import Job
from fwdbwd.engine.problem import Problem
from fwdbwd.kernels.jit import Ints

CACHE_CELLS = 1 << 17  # rows times states of a piece that stays in cache
MAX_CELLS = 5 << 18  # and of the largest piece, which bounds working memory
MAX_PRODUCTS = 1 << 30  # rows times links of the largest piece, which bounds the wait after Ctrl-C
MIN_ROWS = 1 << 13  # shorter lanes would spend much of their time on settling
MARGIN_SHARE = 32


class Piece(NamedTuple):
    number: int
    start: int
    stop: int
    bounds: Ints  # of the sequences that it overlaps, so the outer two may lie beyond it

    @property
    def opens(self) -> bool:
        return bool(self.bounds[0] == self.start)

    @property
    def closes(self) -> bool:
        return bool(self.bounds[-1] == self.stop)


def size_range(problem: Problem, job: Job) -> tuple[int, int]:
    """The rows in a piece: the quickest number for a chain that forgets soon, and the most allowed."""
    n_links = len(problem.transitions.graph.sources)
    cells = problem.n_states + job.cells_per_row + (n_links if problem.transitions.vary else 0)
    largest = max(min(MAX_CELLS // cells, MAX_PRODUCTS // (n_links + 1)), 1)
    return min(max(CACHE_CELLS // cells, MIN_ROWS), largest), largest


def plans(smallest: int, largest: int) -> Iterator[tuple[int, int]]:
    """(piece size, margin) to try in turn, for chains that take longer and longer to forget."""
    size = smallest
    yield size, size // MARGIN_SHARE + 1
    while size < largest:
        size = min(size * 4, largest)
        yield size, 2 * size // MARGIN_SHARE + 1
    yield size, 8 * size // MARGIN_SHARE + 1


def cut(bounds: Ints, size: int) -> list[Piece]:
    """Pieces of about equal size, cut between sequences where that is near: such a cut needs no join."""
    n_rows = int(bounds[-1])
    count = -(-n_rows // size)
    if 1 < count < n_rows:
        count += count % 2  # keeps a pair of threads evenly loaded
    ideal = np.arange(count + 1) * n_rows // count
    above = np.searchsorted(bounds, ideal)
    lower, upper = bounds[np.maximum(above - 1, 0)], bounds[above]
    nearest = np.where(upper - ideal <= ideal - lower, upper, lower)
    cuts = np.where(abs(nearest - ideal) * 4 < n_rows // count, nearest, ideal)
    firsts, lasts = np.searchsorted(bounds, cuts[:-1], side="right") - 1, np.searchsorted(bounds, cuts[1:])
    return [
        Piece(number, start, stop, bounds[firsts[number] : lasts[number] + 1])
        for number, (start, stop) in enumerate(pairwise(cuts.tolist()))
    ]
