"""Solving one piece, and what it reports to its neighbours."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fwdbwd.engine.jobs import Answer, Job, Message
from fwdbwd.engine.pieces import Piece
from fwdbwd.engine.problem import Problem, Span
from fwdbwd.engine.serial_pass import SerialPass
from fwdbwd.errors import StepError
from fwdbwd.kernels.jit import Floats


class Outcome(NamedTuple):
    log_likelihoods: Floats  # of each sequence's part in the piece
    first_impossible: int | None
    entered: Message | None  # the forward message into the piece's first row
    leaving: Message | None  # and into the row after its last; None if the sequence is over
    first: Message | None  # as in Answer
    assumed: Message | None
    in_lanes: bool  # whether the SIMD kernels did the work


def solve_piece(
    problem: Problem,
    job: Job,
    piece: Piece,
    margin: int,
    entry: Message | None = None,
    last: Message | None = None,
    finish: bool = True,
    pass_on: Callable[[Message | None], None] = lambda message: None,
) -> tuple[Outcome, Any]:
    """The outcome and the job's total. Of `entry` and `last`, what is missing is guessed from a margin.

    pass_on gets the leaving message as soon as it is known.
    """
    first_bound, last_bound = int(piece.bounds[0]), int(piece.bounds[-1])
    start = piece.start if entry is not None else max(piece.start - margin, first_bound, 0)
    stop = min(
        piece.stop + 1 + (margin if job.looks_back and finish and last is None else 0),
        last_bound,
        problem.n_rows,
    )
    if entry is None and start > first_bound:
        entry = job.messages.guess(problem.n_states)
    low, high, bounds = piece.start - start, piece.stop - start, piece.bounds - start
    bounds[0], bounds[-1] = 0, stop - start
    span = Span(start, stop, low, high, bounds, entry, stop == last_bound)

    def conclude(forward: Any) -> tuple[Outcome, Any]:
        log_scales, first_impossible = forward.log_scales, None
        entered = None if piece.start == first_bound else forward.message(low)
        leaving = None if piece.stop == last_bound else forward.message(high)
        if not forward.possible:
            ruled_out = np.flatnonzero(log_scales[low:high] == -np.inf)
            first_impossible = piece.start + int(ruled_out[0]) if len(ruled_out) else None
            entered = None if low and log_scales[low - 1] == -np.inf else entered
            leaving = None if log_scales[high - 1] == -np.inf else leaving
        pass_on(leaving)
        sums = span.sums(log_scales)
        first, assumed, total = job.finish(forward, span, last) if finish and forward.possible else Answer()
        in_lanes = not isinstance(forward, SerialPass)
        return Outcome(sums, first_impossible, entered, leaving, first, assumed, in_lanes), total

    try:
        return job.solve(problem, span, conclude)
    except StepError as error:
        raise StepError(error.problem, error.step + start) from None
