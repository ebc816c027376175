"""Solving a problem piece by piece, in parallel, and proving that the pieces fit together.

A piece inside a sequence first guesses what comes before and after it, from a margin of extra rows
on each side. Its guesses are then compared with what its neighbours found, and it is solved again
wherever they differ. If many differ, the margins grow; at worst the pieces are solved in order.
"""

from collections.abc import Iterable
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from fwdbwd.engine import pieces as cutting
from fwdbwd.engine.jobs import Job, Message
from fwdbwd.engine.pieces import Piece
from fwdbwd.engine.problem import Problem, Span
from fwdbwd.engine.threads import in_order
from fwdbwd.errors import StepError
from fwdbwd.kernels.jit import Floats

JOIN_TOLERANCE = 1e-12
_NEGLIGIBLE = 1e-200  # an error in a smoothed probability never grows on its way back
_JOINS_PER_FAILURE = 8  # repairs run in order, so more than this are worth a wider margin


class Solution(NamedTuple):
    log_likelihoods: Floats  # one per sequence
    first_impossible: int | None  # the first row that the model rules out; then the job is unfinished
    total: Any


class _Outcome(NamedTuple):
    log_likelihoods: Floats  # of each sequence's part in the piece
    first_impossible: int | None
    entered: Message | None  # the forward message into the piece's first row
    leaving: Message | None  # and into the row after its last; None if the sequence is over
    first: Message | None
    assumed: Message | None


def add(a: Any, b: Any) -> Any:
    """The sum of numbers or arrays, or of tuples, lists or dicts of them. None is nothing."""
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, dict):
        return {key: add(a.get(key), b.get(key)) for key in a | b}
    if isinstance(a, tuple | list):
        return getattr(a, "_make", type(a))([add(*pair) for pair in zip(a, b, strict=True)])
    return a + b


def _solve_piece(
    problem: Problem,
    job: Job,
    piece: Piece,
    margin: int,
    entry: Message | None,
    last: Message | None,
    finish: bool,
) -> tuple[_Outcome, Any]:
    """Solve one piece. Of the messages `entry` and `last`, what is missing is guessed from a margin."""
    first_bound, last_bound = int(piece.bounds[0]), int(piece.bounds[-1])
    start = piece.start if entry is not None else max(piece.start - margin, first_bound)
    stop = min(piece.stop + 1 + (margin if job.looks_back and last is None else 0), last_bound)
    if entry is None and start > first_bound:
        entry = job.messages.guess(problem.n_states)
    low, high, bounds = piece.start - start, piece.stop - start, piece.bounds - start
    bounds[0], bounds[-1] = 0, stop - start
    span = Span(start, stop, low, high, bounds, entry, stop == last_bound)
    try:
        forward, answer = job.solve(problem, span, last, finish)
    except StepError as error:
        raise StepError(error.problem, error.step + start) from None

    log_scales, first_impossible = forward.log_scales, None
    entered = None if piece.start == first_bound else forward.message(low)
    leaving = None if piece.stop == last_bound else forward.message(high)
    if not forward.possible:
        ruled_out = np.flatnonzero(log_scales[low:high] == -np.inf)
        first_impossible = piece.start + int(ruled_out[0]) if len(ruled_out) else None
        entered = None if low and log_scales[low - 1] == -np.inf else entered
        leaving = None if log_scales[high - 1] == -np.inf else leaving
    bounds[0] = low
    sums = np.add.reduceat(log_scales[:high], bounds[:-1])  # pairwise, so rounding does not pile up
    return _Outcome(sums, first_impossible, entered, leaving, answer.first, answer.assumed), answer.total


class _TooManyFailuresError(Exception):
    pass


class _Joiner:
    def __init__(self, problem: Problem, job: Job, pieces: list[Piece]) -> None:
        self.problem, self.job, self.pieces = problem, job, pieces
        self.outcomes: dict[int, _Outcome] = {}
        self.total: Any = None

    def _forward_holds(self, piece: Piece) -> bool:
        """Whether the piece started from what the one before it found."""
        if piece.number not in self.outcomes:
            return False
        truth, entered = self._entry(piece), self.outcomes[piece.number].entered
        return truth is None or (
            entered is not None and self.job.messages.agree(entered, truth, JOIN_TOLERANCE)
        )

    def _backward_holds(self, piece: Piece) -> bool:
        """Whether the piece looked back from what the one after it found."""
        if piece.closes or not self.job.looks_back:
            return True
        truth, assumed = self.outcomes[piece.number + 1].first, self.outcomes[piece.number].assumed
        if truth is None or assumed is None:
            return False
        return bool((abs(assumed - truth) <= JOIN_TOLERANCE * truth + _NEGLIGIBLE).all())

    def _entry(self, piece: Piece) -> Message | None:
        return None if piece.opens else self.outcomes[piece.number - 1].leaving

    def _keep(self, piece: Piece, result: tuple[_Outcome, Any]) -> None:
        self.outcomes[piece.number] = result[0]
        self.total = add(self.total, result[1])

    def speculate(self, margin: int) -> bool:
        """Solve all pieces at once from guesses. Returns whether every join holds."""
        failures = 0

        def check(piece: Piece, result: tuple[_Outcome, Any]) -> None:
            nonlocal failures
            self._keep(piece, result)
            if not piece.opens:
                failures += not (
                    self._forward_holds(piece) and self._backward_holds(self.pieces[piece.number - 1])
                )
                if failures > (piece.number + _JOINS_PER_FAILURE // 2) // _JOINS_PER_FAILURE:
                    raise _TooManyFailuresError

        in_order(
            lambda piece: _solve_piece(self.problem, self.job, piece, margin, None, None, True),
            self.pieces,
            check,
        )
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

    def _solve_from_neighbours(self, pieces: list[Piece], finish: bool) -> None:
        def solve(piece: Piece) -> tuple[_Outcome, Any]:
            known = finish and self.job.looks_back and not piece.closes
            last = self.outcomes[piece.number + 1].first if known else None
            return _solve_piece(self.problem, self.job, piece, 0, self._entry(piece), last, finish)

        in_order(solve, pieces, self._keep)

    def repair(self) -> None:
        """Solve again, from true messages, every piece whose guesses were wrong or which has none."""
        stale: set[int] = set()
        for wave in self._waves(1):
            wrong = [piece for piece in wave if not self._forward_holds(piece)]
            self._solve_from_neighbours(wrong, finish=not self.job.looks_back)
            stale.update(piece.number for piece in wrong)
        if not self.job.looks_back or self.first_impossible() is not None:
            return

        had_total, self.total = self.total is not None, None
        for wave in self._waves(-1):
            wrong = [piece for piece in wave if piece.number in stale or not self._backward_holds(piece)]
            self._solve_from_neighbours(wrong, finish=True)
            stale.update(piece.number for piece in wrong)
        if had_total:  # a piece's share cannot be taken out of a total, so add the good ones up anew
            self._solve_from_neighbours(
                [piece for piece in self.pieces if piece.number not in stale], finish=True
            )

    def first_impossible(self) -> int | None:
        rows = [outcome.first_impossible for outcome in self.outcomes.values()]
        return min((row for row in rows if row is not None), default=None)

    def solution(self) -> Solution:
        parts = [self.outcomes[piece.number].log_likelihoods for piece in self.pieces]
        opens = np.concatenate([piece.bounds[:-1] >= piece.start for piece in self.pieces])
        sums = np.add.reduceat(np.concatenate(parts), np.flatnonzero(opens))
        return Solution(sums, self.first_impossible(), self.total)


def _solve_sequences(problem: Problem, job: Job, bounds: np.ndarray) -> Solution:
    n_rows = problem.n_rows
    smallest, largest = cutting.size_range(problem, job)
    if n_rows <= smallest:
        outcome, total = _solve_piece(problem, job, Piece(0, 0, n_rows, bounds), 0, None, None, True)
        return Solution(outcome.log_likelihoods, outcome.first_impossible, total)

    for size, margin in cutting.plans(smallest, largest) if job.speculates else ():
        joiner = _Joiner(problem, job, cutting.cut(bounds, size))
        try:
            if not joiner.speculate(margin):
                joiner.repair()
            return joiner.solution()
        except _TooManyFailuresError:
            continue
    joiner = _Joiner(problem, job, cutting.cut(bounds, largest))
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
