"""Solving a problem piece by piece, on threads.

If many pieces guess their neighbours' messages wrongly, the margins grow. Then the sequences are solved from
both ends; at worst the forward passes run in order, in log space.
"""

import threading
from contextlib import suppress
from dataclasses import replace
from functools import partial, singledispatch
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from fwdbwd.data.sequences import Window
from fwdbwd.engine import pieces as cutting
from fwdbwd.engine.both_ends import BothEnds, forgets_slowly
from fwdbwd.engine.jobs import Job, Message, Pass
from fwdbwd.engine.joiner import Collect, Joiner, Task
from fwdbwd.engine.outcome import Outcome, solve_piece
from fwdbwd.engine.problem import Problem, Span, UnprovenError
from fwdbwd.engine.threads import in_order
from fwdbwd.engine.transitions import Transitions
from fwdbwd.errors import StepError
from fwdbwd.kernels.jit import Floats, Ints

_JOINS_PER_FAILURE = 8  # repairs run in order, so more than this are worth a wider margin
_SHORT = 4  # pieces are cut between sequences of which this many fit in one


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


class _TooManyFailuresError(Exception):
    pass


class _ThreadJoiner(Joiner):
    job: Job

    def __init__(self, problem: Problem, job: Job, bounds: Ints, size: int, margin: int) -> None:
        self._problem = problem
        self._margin = margin
        self._window = problem.window or Window(0, problem.n_rows)
        super().__init__(job, cutting.cut(bounds, size, self._window.low, self._window.high))

    def _solve(self, task: Task, **options: Any) -> tuple[Outcome, Any]:
        piece, entry, last, finish = task
        window, margin = self._window, self._margin
        if piece.start == window.low:
            entry = window.entry
            margin = max(margin, window.low)
        if piece.stop == window.high:
            last = window.last
            margin = max(margin, self._problem.n_rows - window.high)
        return solve_piece(self._problem, self.job, piece, margin, entry, last, finish, **options)

    def run(self, tasks: list[Task], collect: Collect) -> None:
        in_order(self._solve, tasks, collect)

    def speculate(self, lanes_only: bool) -> bool:
        """Solve all pieces at once from guesses. Returns whether every join holds.

        lanes_only: whether a piece that needs log space counts as a failure too.
        """
        failures = 0

        def check(task: Task, result: tuple[Outcome, Any]) -> None:
            nonlocal failures
            piece = task.piece
            self.keep(task, result)
            if not piece.opens:
                before = self.pieces[piece.number - 1]
                joined = self.started_from(self.entry(piece), piece) and self.looked_back_rightly(before)
                failures += not joined or (lanes_only and not result[0].in_lanes)
                if failures > (piece.number + _JOINS_PER_FAILURE // 2) // _JOINS_PER_FAILURE:
                    raise _TooManyFailuresError

        self.run(list(map(Task, self.pieces)), check)
        return failures == 0

    def relay_forwards(self) -> None:
        """Threads share their memory, so each piece can look back while the next runs forwards."""
        messages: dict[int, Message | None] = {}
        ready = [threading.Event() for _ in self.pieces]

        def pass_on(number: int, message: Message | None) -> None:
            messages.setdefault(number, message)
            ready[number].set()

        def solve(task: Task) -> tuple[Outcome, Any] | None:
            piece = task.piece
            try:
                entry = None
                if not piece.opens:
                    ready[piece.number - 1].wait()
                    entry = messages[piece.number - 1]
                if self.started_from(entry, piece):
                    pass_on(piece.number, self.outcomes[piece.number].leaving)
                    return None
                finish = self.job.speculates or piece.closes
                return self._solve(Task(piece, entry, finish=finish), pass_on=partial(pass_on, piece.number))
            finally:
                pass_on(piece.number, None)  # after an error, so that no thread waits for ever

        def keep(task: Task, result: tuple[Outcome, Any] | None) -> None:
            if result is not None:
                self.keep(task, result)

        def release_all() -> None:
            for piece in self.pieces:
                pass_on(piece.number, None)

        in_order(solve, list(map(Task, chain.from_iterable(self.waves(1)))), keep, release_all)

    def solution(self) -> Solution:
        first, last = self.outcomes[0], self.outcomes[len(self.pieces) - 1]
        edges = Edges(first.entered, last.leaving, first.first, last.assumed)
        return Solution(self.log_likelihoods(), self.first_impossible(), self.total, edges)


def _solve_at_once(problem: Problem, job: Job, bounds: Ints) -> Solution:
    n_rows = problem.n_rows
    span = Span(0, n_rows, 0, n_rows, bounds, None, True)

    def conclude(forward: Pass) -> Solution:
        sums = span.sums(forward.log_scales)
        if forward.possible:
            return Solution(sums, None, job.finish(forward, span, None).total)
        return Solution(sums, int(forward.log_scales.argmin()), None)

    return job.solve(problem, span, conclude)


def _solve_by_guesses(problem: Problem, job: Job, bounds: Ints, lanes_only: bool = False) -> Solution | None:
    if not (job.speculates and problem.transitions.can_forget):
        return None
    for size, margin in cutting.plans(*cutting.size_range(problem, job)):
        joiner = _ThreadJoiner(problem, job, bounds, size, margin)
        try:
            if not joiner.speculate(lanes_only):
                joiner.repair()
            return joiner.solution()
        except _TooManyFailuresError:
            if not all(outcome.in_lanes for outcome in joiner.outcomes.values()):
                break  # states that drift that far apart will not meet in a wider margin
    return None


def _solve_by_relay(problem: Problem, job: Job, bounds: Ints) -> Solution:
    joiner = _ThreadJoiner(problem, job, bounds, *next(cutting.plans(*cutting.size_range(problem, job))))
    joiner.repair()
    return joiner.solution()


def _solve_scaled(problem: Problem, job: Job, bounds: Ints, piece_rows: int) -> Solution:
    """With upper bounds for the smallest numbers, which may end in an UnprovenError."""
    lenient = replace(problem, allows_shadows=True)
    if not job.takes_floors or np.diff(bounds).max() <= piece_rows // _SHORT:
        return _solve_by_guesses(lenient, job, bounds) or _solve_by_relay(problem, job, bounds)
    with suppress(UnprovenError):
        if not forgets_slowly(problem, bounds) and (
            solution := _solve_by_guesses(lenient, job, bounds, True)
        ):
            return solution
    log_likelihoods, total = BothEnds(problem, job, bounds).solve()
    return Solution(log_likelihoods, None, total)


@singledispatch
def solve_sequences(transitions: Transitions, problem: Problem, job: Job, bounds: Ints) -> Solution:
    """bounds: of those that are not empty. A kind of transitions may register a way of its own."""
    return solve_in_pieces(problem, job, bounds)


def solve_in_pieces(problem: Problem, job: Job, bounds: Ints, may_scale: bool = True) -> Solution:
    piece_rows = cutting.size_range(problem, job)[0]
    if problem.window:  # a bound beyond the data marks a sequence that goes on there
        bounds = bounds.copy()
        bounds[0] -= problem.window.low > 0
        bounds[-1] += problem.window.high < problem.n_rows
    elif problem.n_rows <= piece_rows:
        return _solve_at_once(replace(problem, allows_shadows=job.takes_shadows), job, bounds)
    elif job.takes_shadows and may_scale:
        with suppress(UnprovenError, StepError):  # the ways below find the first bad step, and its place
            return _solve_scaled(problem, job, bounds, piece_rows)
    return _solve_by_guesses(problem, job, bounds) or _solve_by_relay(problem, job, bounds)


def solve(problem: Problem, job: Job) -> Solution:
    """Do a job on every sequence. A StepError from here counts its step over all the rows."""
    offsets = problem.offsets
    if problem.n_rows == 0:
        return Solution(np.zeros(len(offsets) - 1), None, None)
    if job.needs_links:
        problem = replace(problem, transitions=problem.transitions.by_links)
    elif not job.counts_moves and (quickest := problem.transitions.for_states) is not problem.transitions:
        problem = replace(problem, transitions=quickest)
    if len(offsets) == 2:
        return solve_sequences(problem.transitions, problem, job, offsets)
    filled = offsets[1:] > offsets[:-1]
    solution = solve_sequences(
        problem.transitions, problem, job, np.append(offsets[:-1][filled], offsets[-1])
    )
    log_likelihoods = np.zeros(len(filled))
    log_likelihoods[filled] = solution.log_likelihoods
    return solution._replace(log_likelihoods=log_likelihoods)
