"""Solving long sequences from both ends at once, for chains that forget too slowly for guesses to hold.

One thread sweeps forwards and one backwards, until they meet in the middle. Each then carries on through the
other's half, where the other has left a vector at the edge of every piece.
"""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from fwdbwd.engine import pieces as cutting
from fwdbwd.engine.jobs import Job
from fwdbwd.engine.joiner import add, runs_of, sums_by_sequence
from fwdbwd.engine.lane_pass import FEW_LINKS
from fwdbwd.engine.ordered_pass import BACKWARDS, FORWARDS, OrderedPass, Sweeps
from fwdbwd.engine.pieces import Piece
from fwdbwd.engine.problem import Problem, Span
from fwdbwd.engine.threads import in_order
from fwdbwd.kernels.jit import Floats, Ints
from fwdbwd.kernels.sweep import JOIN_TOLERANCE

_COSTLY_LINKS = 24  # for each state, from which a sweep costs more than keeping its vectors
_LONG_STAY = 200  # steps
_PROBE_ROWS = 1024

Half = tuple[int, list[Piece]]
"""A direction, and pieces in that order."""


def forgets_slowly(problem: Problem, bounds: Ints) -> bool:
    """Whether lanes would be a waste: they cost much, and two starts stay apart for as long as a lane is."""
    transitions = problem.transitions
    graph = transitions.graph
    if not transitions.has_links:
        return True
    if transitions.vary or graph.n_links <= FEW_LINKS:
        return False
    stays = transitions.leaving(0, 1).coarse[0, graph.sources == graph.targets].sum() / graph.n_states
    longest = int(np.diff(bounds).argmax())
    start = int(bounds[longest])
    if stays < 1 - 1 / _LONG_STAY or bounds[longest + 1] - start < 2 * _PROBE_ROWS:
        return False
    n_rows = min(_PROBE_ROWS, cutting.MAX_CELLS // graph.n_states + 1)
    sweeps = Sweeps(problem)
    probe = OrderedPass(sweeps, Span(start, start + n_rows, 0, n_rows, np.array([0, n_rows]), None, False))
    ends = []
    for entry in sweeps.floors, sweeps.floors.cumsum() * sweeps.floors:
        probe.sweep(FORWARDS, entry * sweeps.fresh[FORWARDS].max() / entry.sum())
        ends.append(probe.vectors[FORWARDS][-1] / probe.vectors[FORWARDS][-1].sum())
    return not np.allclose(ends[0], ends[1], rtol=JOIN_TOLERANCE, atol=0)


class BothEnds:
    """solve may raise UnprovenError, or a StepError that has not been given its place."""

    def __init__(self, problem: Problem, job: Job, bounds: Ints) -> None:
        self._job = job
        self._sweeps = Sweeps(problem)
        size = cutting.size_in_order(problem, job)
        self._pieces = cutting.cut(bounds, size, 0, problem.n_rows)
        self._entries: dict[tuple[int, int], Floats] = {}  # by direction and piece
        self._sums: dict[int, Floats] = {}
        self._stopped = threading.Event()
        self._total: Any = None
        costly = problem.transitions.n_counts >= _COSTLY_LINKS * problem.n_states
        self._kept = job.spare_rows if costly else None

    def _span(self, piece: Piece) -> Span:
        stop = piece.stop if piece.closes else piece.stop + 1
        bounds = piece.bounds - piece.start
        bounds[0], bounds[-1] = 0, stop - piece.start
        return Span(piece.start, stop, 0, piece.stop - piece.start, bounds, None, piece.closes)

    def _sweep(self, solved: OrderedPass, span: Span, piece: Piece, direction: int) -> None:
        solved.sweep(direction, self._entries.get((direction, piece.number)))
        if direction == FORWARDS:
            self._sums[piece.number] = span.sums(solved.log_scales)
        if not (piece.closes if direction == FORWARDS else piece.opens):
            leaving = solved.vectors[direction][-1 if direction == FORWARDS else 0]
            self._entries[direction, piece.number + direction] = leaving.copy()

    def _approach(self, piece: Piece, direction: int) -> None:
        span = self._span(piece)
        solved = OrderedPass(self._sweeps, span)
        self._sweep(solved, span, piece, direction)
        if self._kept is not None:
            self._kept[span.wanted] = solved.vectors[direction][: span.high, : self._kept.shape[1]]

    def _finish(self, piece: Piece, direction: int) -> Any:
        span = self._span(piece)
        solved = OrderedPass(self._sweeps, span)
        self._sweep(solved, span, piece, direction)
        if self._kept is None or (piece.opens and piece.closes):
            self._sweep(solved, span, piece, -direction)
        else:
            vectors = solved.vectors[-direction][: span.high]
            vectors[:, : self._kept.shape[1]] = self._kept[span.wanted]
            vectors[:, self._kept.shape[1] :] = 0
        return self._job.finish(solved, span, None).total

    def _run(self, work: Callable[[Piece, int], Any], halves: list[Half]) -> None:
        def through(half: Half) -> Any:
            direction, pieces = half
            total = None
            try:
                for piece in pieces:
                    if self._stopped.is_set():
                        break
                    total = add(total, work(piece, direction))
            except BaseException:
                self._stopped.set()
                raise
            return total

        def count(half: Half, total: Any) -> None:
            self._total = add(self._total, total)

        in_order(through, halves, count, self._stopped.set)

    def solve(self) -> tuple[Floats, Any]:
        """The log-likelihood of each sequence, and the job's total."""
        inwards: list[Half] = []
        outwards: list[Half] = []
        for run in runs_of(self._pieces):
            early, late = run[: len(run) // 2], run[len(run) // 2 :]
            if early:
                inwards += [(FORWARDS, early), (BACKWARDS, late[::-1])]
                outwards.append((BACKWARDS, early[::-1]))
            outwards.append((FORWARDS, late))
        self._run(self._approach, inwards)
        self._run(self._finish, outwards)
        return sums_by_sequence(
            self._pieces, [self._sums[piece.number] for piece in self._pieces]
        ), self._total
