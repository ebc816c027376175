"""Solving a problem piece by piece, in parallel, and proving that the pieces fit together.

A piece inside a sequence first guesses what comes before and after it, from a margin of extra rows
on each side. Its guesses are then compared with what its neighbours found, and it is solved again
wherever they differ. If many differ, the margins grow; at worst the forward passes run in order.
"""

import threading
from collections.abc import Iterable
from functools import partial
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import numpy as np

from fwdbwd.data.window import Window
from fwdbwd.engine import pieces as cutting
from fwdbwd.engine.jobs import Job, Message, Pass
from fwdbwd.engine.outcome import Outcome, solve_piece
from fwdbwd.engine.pieces import Piece
from fwdbwd.engine.problem import Problem, Span
from fwdbwd.engine.threads import in_order
from fwdbwd.kernels.jit import Floats, Ints
from fwdbwd.kernels.sums import all_close

JOIN_TOLERANCE = 1e-12
_NEGLIGIBLE = 1e-200  # an error in a smoothed probability never grows on its way back
_JOINS_PER_FAILURE = 8  # repairs run in order, so more than this are worth a wider margin


class Edges(NamedTuple):
    """The messages at the ends of a problem's window, named as in an Outcome."""

    entered: Message | None = None
    leaving: Message | None = None
    first: Message | None = None
    assumed: Message | None = None


class Solution(NamedTuple):
    log_likelihoods: Floats  # one per sequence
    first_impossible: int | None  # the first row that the model rules out; then the job is unfinished
    total: Any
    edges: Edges = Edges()


def started_from(job: Job | type[Job], found: Outcome | Edges, truth: Message | None) -> bool:
    """Whether a forward guess was right. Once a sequence is impossible, there is no truth and any will do."""
    return truth is None or (
        found.entered is not None and job.messages.agree(found.entered, truth, JOIN_TOLERANCE)
    )


def looked_back_rightly(found: Outcome | Edges, truth: Message | None) -> bool:
    return (
        truth is not None
        and found.assumed is not None
        and all_close(found.assumed, truth, JOIN_TOLERANCE, _NEGLIGIBLE)
    )


def add(a: Any, b: Any) -> Any:
    """The sum of numbers or arrays, or of tuples, lists or dicts of them. None is nothing."""
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, dict):
        return {key: add(a.get(key), b.get(key)) for key in a | b}
    if isinstance(a, tuple | list):
        return getattr(a, "_make", type(a))([add(*pair) for pair in zip(a, b, strict=True)])
    return a + b


class _TooManyFailuresError(Exception):
    pass


class _Joiner:
    def __init__(self, problem: Problem, job: Job, bounds: Ints, size: int, margin: int) -> None:
        self.problem, self.job, self.margin = problem, job, margin
        self.window = problem.window or Window(0, problem.n_rows)
        self.pieces = cutting.cut(bounds, size, self.window.low, self.window.high)
        self.outcomes: dict[int, Outcome] = {}
        self.total: Any = None
        self._counted_twice = False  # a piece's share cannot be taken out of a total

    def _solve(self, piece: Piece, **known: Any) -> tuple[Outcome, Any]:
        window, margin = self.window, self.margin
        if piece.start == window.low:
            known["entry"], margin = window.entry, max(margin, window.low)
        if piece.stop == window.high:
            known["last"], margin = window.last, max(margin, self.problem.n_rows - window.high)
        return solve_piece(self.problem, self.job, piece, margin, **known)

    def _started_from(self, truth: Message | None, piece: Piece) -> bool:
        return piece.number in self.outcomes and started_from(self.job, self.outcomes[piece.number], truth)

    def _looked_back_rightly(self, piece: Piece) -> bool:
        if piece.closes or not self.job.looks_back:
            return True
        return looked_back_rightly(self.outcomes[piece.number], self.outcomes[piece.number + 1].first)

    def _entry(self, piece: Piece) -> Message | None:
        return None if piece.opens else self.outcomes[piece.number - 1].leaving

    def _keep(self, piece: Piece, result: tuple[Outcome, Any] | None) -> None:
        if result is not None:
            self._counted_twice |= piece.number in self.outcomes and self.total is not None
            self.outcomes[piece.number], self.total = result[0], add(self.total, result[1])

    def _count(self, piece: Piece, result: tuple[Outcome, Any]) -> None:
        """Add to the total only: other threads are reading the outcomes."""
        self.total = add(self.total, result[1])

    def speculate(self) -> bool:
        """Solve all pieces at once from guesses. Returns whether every join holds."""
        failures = 0

        def check(piece: Piece, result: tuple[Outcome, Any]) -> None:
            nonlocal failures
            self._keep(piece, result)
            if not piece.opens:
                before = self.pieces[piece.number - 1]
                failures += not (
                    self._started_from(self._entry(piece), piece) and self._looked_back_rightly(before)
                )
                if failures > (piece.number + _JOINS_PER_FAILURE // 2) // _JOINS_PER_FAILURE:
                    raise _TooManyFailuresError

        in_order(self._solve, self.pieces, check)
        return failures == 0

    def _waves(self, direction: int) -> Iterable[list[Piece]]:
        """The first piece of every run of joined pieces, then the second of every run, and so on."""
        runs: list[list[Piece]] = []
        for piece in self.pieces:
            if piece.opens:
                runs.append([])
            runs[-1].append(piece)
        for wave in zip_longest(*(run[::direction] for run in runs)):
            yield [piece for piece in wave if piece]

    def _relay_forwards(self) -> None:
        """Hand the true message from piece to piece. Each looks back while the next runs forwards."""
        messages: dict[int, Message | None] = {}
        ready = [threading.Event() for _ in self.pieces]

        def pass_on(number: int, message: Message | None) -> None:
            messages.setdefault(number, message)
            ready[number].set()

        def solve(piece: Piece) -> tuple[Outcome, Any] | None:
            try:
                entry = None
                if not piece.opens:
                    ready[piece.number - 1].wait()
                    entry = messages[piece.number - 1]
                if self._started_from(entry, piece):
                    pass_on(piece.number, self.outcomes[piece.number].leaving)
                    return None
                finish = self.job.speculates or piece.closes
                return self._solve(piece, entry=entry, finish=finish, pass_on=partial(pass_on, piece.number))
            finally:
                pass_on(piece.number, None)  # after an error, so that no thread waits for ever

        def release_all() -> None:
            for piece in self.pieces:
                pass_on(piece.number, None)

        in_order(solve, list(chain.from_iterable(self._waves(1))), self._keep, release_all)

    def _solve_between_neighbours(self, piece: Piece) -> tuple[Outcome, Any]:
        last = None if piece.closes else self.outcomes[piece.number + 1].first
        return self._solve(piece, entry=self._entry(piece), last=last)

    def repair(self) -> None:
        """Solve again, from true messages, every piece whose guesses were wrong or which has none."""
        self._relay_forwards()
        if not self.job.looks_back or self.first_impossible() is not None:
            return
        for wave in self._waves(-1):
            wrong = [piece for piece in wave if not self._looked_back_rightly(piece)]
            in_order(self._solve_between_neighbours, wrong, self._keep)
        if self._counted_twice:
            self.total = None
            in_order(self._solve_between_neighbours, self.pieces, self._count)

    def first_impossible(self) -> int | None:
        rows = [outcome.first_impossible for outcome in self.outcomes.values()]
        return min((row for row in rows if row is not None), default=None)

    def solution(self) -> Solution:
        parts = [self.outcomes[piece.number].log_likelihoods for piece in self.pieces]
        opens = np.concatenate([piece.bounds[:-1] >= piece.start for piece in self.pieces])
        opens[0] = True
        sums = np.add.reduceat(np.concatenate(parts), np.flatnonzero(opens))
        first, last = self.outcomes[0], self.outcomes[len(self.pieces) - 1]
        edges = Edges(first.entered, last.leaving, first.first, last.assumed)
        return Solution(sums, self.first_impossible(), self.total, edges)


def _solve_sequences(problem: Problem, job: Job, bounds: Ints) -> Solution:
    n_rows = problem.n_rows
    smallest, largest = cutting.size_range(problem, job)
    if problem.window:  # a bound beyond the data marks a sequence that goes on there
        bounds = bounds.copy()
        bounds[0] -= problem.window.low > 0
        bounds[-1] += problem.window.high < n_rows
    elif n_rows <= smallest:
        span = Span(0, n_rows, 0, n_rows, bounds, None, True)

        def conclude(forward: Pass) -> Solution:
            sums = span.sums(forward.log_scales)
            if forward.possible:
                return Solution(sums, None, job.finish(forward, span, None).total)
            return Solution(sums, int(forward.log_scales.argmin()), None)

        return job.solve(problem, span, conclude)

    plans = list(cutting.plans(smallest, largest))
    for size, margin in plans if job.speculates and problem.transitions.can_forget else ():
        joiner = _Joiner(problem, job, bounds, size, margin)
        try:
            if not joiner.speculate():
                joiner.repair()
            return joiner.solution()
        except _TooManyFailuresError:
            if not all(outcome.in_lanes for outcome in joiner.outcomes.values()):
                break  # states that drift that far apart will not meet in a wider margin
    joiner = _Joiner(problem, job, bounds, smallest, plans[0][1])
    joiner.repair()
    return joiner.solution()


def solve(problem: Problem, job: Job) -> Solution:
    """Do a job on every sequence. A StepError from here counts its step over all the rows."""
    offsets = problem.offsets
    if problem.n_rows == 0:
        return Solution(np.zeros(len(offsets) - 1), None, None)
    if len(offsets) == 2:
        return _solve_sequences(problem, job, offsets)
    filled = offsets[1:] > offsets[:-1]
    solution = _solve_sequences(problem, job, np.append(offsets[:-1][filled], offsets[-1]))
    log_likelihoods = np.zeros(len(filled))
    log_likelihoods[filled] = solution.log_likelihoods
    return solution._replace(log_likelihoods=log_likelihoods)
