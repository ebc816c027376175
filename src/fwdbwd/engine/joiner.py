"""Proving that pieces fit together, and solving again those that do not, wherever the pieces are solved.

A piece inside a sequence first guesses what comes before and after it, from a margin of extra rows
on each side. Its guesses are then compared with what its neighbours found.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from fwdbwd.engine.jobs import Job, Message
from fwdbwd.engine.outcome import Outcome
from fwdbwd.engine.pieces import Piece
from fwdbwd.kernels.jit import Floats
from fwdbwd.kernels.sums import all_close

JOIN_TOLERANCE = 1e-12
_NEGLIGIBLE = 1e-200  # an error in a smoothed probability never grows on its way back


class Task(NamedTuple):
    """A piece to solve. Of `entry` and `last`, what is missing is guessed."""

    piece: Piece
    entry: Message | None = None
    last: Message | None = None
    finish: bool = True  # or else only the forward pass is wanted


Collect = Callable[[Task, tuple[Outcome, Any]], None]


def add(a: Any, b: Any) -> Any:
    """The sum of numbers or arrays, or of tuples, lists or dicts of them. None is nothing."""
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, dict):
        return {key: add(a.get(key), b.get(key)) for key in a | b}
    if isinstance(a, tuple | list):
        return getattr(a, "_make", type(a))([add(*pair) for pair in zip(a, b, strict=True)])
    return a + b


def runs_of(pieces: list[Piece]) -> list[list[Piece]]:
    """The pieces, split wherever two share no sequence."""
    runs: list[list[Piece]] = []
    for piece in pieces:
        if piece.opens:
            runs.append([])
        runs[-1].append(piece)
    return runs


def sums_by_sequence(pieces: list[Piece], parts: list[Floats]) -> Floats:
    """parts: for each piece, a number for each sequence that it overlaps."""
    opens = np.concatenate([piece.bounds[:-1] >= piece.start for piece in pieces])
    opens[0] = True
    return np.asarray(np.add.reduceat(np.concatenate(parts), np.flatnonzero(opens)))


class Joiner(ABC):
    def __init__(self, job: Job | type[Job], pieces: list[Piece]) -> None:
        self.job = job
        self.pieces = pieces
        self.outcomes: dict[int, Outcome] = {}
        self.total: Any = None
        self._counted: set[int] = set()
        self._counted_twice = False  # a piece's share cannot be taken out of a total

    @abstractmethod
    def run(self, tasks: list[Task], collect: Collect) -> None:
        """Solve the tasks side by side, and collect each one's outcome and total in their order."""

    def keep(self, task: Task, result: tuple[Outcome, Any]) -> None:
        number = task.piece.number
        self._counted_twice |= number in self._counted
        self.outcomes[number] = result[0]
        if result[1] is not None:
            self._counted.add(number)
            self._count(task, result)

    def _count(self, task: Task, result: tuple[Outcome, Any]) -> None:
        self.total = add(self.total, result[1])

    def entry(self, piece: Piece) -> Message | None:
        return None if piece.opens else self.outcomes[piece.number - 1].leaving

    def between_neighbours(self, piece: Piece) -> Task:
        last = None if piece.closes else self.outcomes[piece.number + 1].first
        return Task(piece, self.entry(piece), last)

    def started_from(self, truth: Message | None, piece: Piece) -> bool:
        """Whether its forward guess was right.

        Once a sequence is impossible, there is no truth and any will do.
        """
        if piece.number not in self.outcomes:
            return False
        entered = self.outcomes[piece.number].entered
        return truth is None or (
            entered is not None and self.job.messages.agree(entered, truth, JOIN_TOLERANCE)
        )

    def looked_back_rightly(self, piece: Piece) -> bool:
        if piece.closes or not self.job.looks_back:
            return True
        assumed = self.outcomes[piece.number].assumed
        truth = self.outcomes[piece.number + 1].first
        return (
            truth is not None
            and assumed is not None
            and all_close(assumed, truth, JOIN_TOLERANCE, _NEGLIGIBLE)
        )

    def waves(self, direction: int) -> Iterator[list[Piece]]:
        """The first piece of every run of joined pieces, then the second of every run, and so on."""
        for wave in zip_longest(*(run[::direction] for run in runs_of(self.pieces))):
            yield [piece for piece in wave if piece]

    def relay_forwards(self) -> None:
        """Hand the true message from piece to piece.

        The forward passes go in turn, and the rest side by side.
        """
        unfinished = []
        for wave in self.waves(1):
            wrong = [piece for piece in wave if not self.started_from(self.entry(piece), piece)]
            tasks = [
                Task(piece, self.entry(piece), finish=piece.closes or not self.job.looks_back)
                for piece in wrong
            ]
            self.run(tasks, self.keep)
            unfinished += [task._replace(finish=True) for task in tasks if not task.finish]
        self.run(unfinished, self.keep)

    def repair(self) -> None:
        """Solve again, from true messages, every piece whose guesses were wrong or which has none."""
        self.relay_forwards()
        if not self.job.looks_back or self.first_impossible() is not None:
            return
        for wave in self.waves(-1):
            wrong = [piece for piece in wave if not self.looked_back_rightly(piece)]
            self.run(list(map(self.between_neighbours, wrong)), self.keep)
        if self._counted_twice:
            self.total = None
            self.run(list(map(self.between_neighbours, self.pieces)), self._count)

    def first_impossible(self) -> int | None:
        rows = [outcome.first_impossible for outcome in self.outcomes.values()]
        return min((row for row in rows if row is not None), default=None)

    def log_likelihoods(self) -> Floats:
        """Of each sequence that the pieces overlap."""
        return sums_by_sequence(
            self.pieces, [self.outcomes[piece.number].log_likelihoods for piece in self.pieces]
        )
