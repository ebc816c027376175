"""The things that can be computed on a span, each with the output it writes."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fwdbwd.engine.blocks import Block, Moves
from fwdbwd.engine.lane_pass import LanePass, suits_lanes
from fwdbwd.engine.ordered_pass import OrderedPass
from fwdbwd.engine.problem import Maxima, Problem, Span, Sums, UnprovenError
from fwdbwd.engine.scratch import scratch
from fwdbwd.engine.serial_pass import SerialPass, serial_pass
from fwdbwd.engine.viterbi_pass import ViterbiPass, viterbi_pass
from fwdbwd.kernels.jit import Floats, Ints

Pass = LanePass | OrderedPass | SerialPass | ViterbiPass
Smoother = LanePass | OrderedPass | SerialPass
Message = NDArray[Any]
Result = TypeVar("Result")

FEWEST_CELLS_IN_ORDER = 4096  # below this, the log-space kernels are done sooner


class Answer(NamedTuple):
    """What the backward half of a job found, beyond the output that it wrote."""

    first: Message | None = None  # the result in the first wanted row, if a span before needs it
    assumed: Message | None = None  # the result in the row after the wanted ones, if there is one
    total: Any = None  # something that adds up over spans


class Job:
    """The log-likelihood. Every other job adds to this."""

    messages: ClassVar[type[Sums] | type[Maxima]] = Sums
    looks_back = False  # whether later rows change the answer for earlier ones
    speculates = True  # whether a span may be solved from guessed messages, to be checked later
    serial_only = False
    takes_floors = True  # whether it can do with an OrderedPass, which proves nothing by the past alone
    takes_shadows = True  # whether it can do with upper bounds for the smallest predictions
    needs_links = False  # whether it is about every link, even of a chain that stays or jumps
    counts_moves = False
    cells_per_row = 0  # working memory that the job needs on top of the K cells of a row
    spare_rows: Floats | None = None  # (rows, K), which the job will write and has no use for till then

    def solve(self, problem: Problem, span: Span, then: Callable[[Pass], Result]) -> Result:
        """then(the forward pass), on the quickest kernels that can vouch for the span."""
        if not self.serial_only and suits_lanes(problem, span):
            with suppress(UnprovenError):
                return then(LanePass(problem, span))
        if span.high * problem.n_states >= FEWEST_CELLS_IN_ORDER and self.takes_floors and span.is_whole:
            with suppress(UnprovenError):
                return then(OrderedPass.of_whole(problem, span))
        return then(serial_pass(problem.transitions, problem, span))

    def finish(self, forward: Any, span: Span, last: Message | None) -> Answer:
        """Do the rest, for possible data. last: the result in the span's last row, if it is known."""
        if isinstance(forward, OrderedPass):
            forward.smooth()
        return Answer()


def _answer(result_at: Callable[[int], Message], span: Span, total: Any = None) -> Answer:
    first = None if span.entry is None and span.low == 0 else result_at(span.low)
    return Answer(first, result_at(span.high) if span.start + span.high < span.stop else None, total)


def _smoothed_edges(forward: Smoother, span: Span) -> Answer:
    return Answer() if isinstance(forward, OrderedPass) else _answer(forward.smoothed, span)


def _is_direct(out: Any) -> bool:
    return isinstance(out, np.ndarray) and out.dtype == np.float64 and out.flags.carray


def _write_rows(out: Any, wanted: slice, n_states: int, write: Callable[[Floats], None]) -> None:
    """Have `write` fill the wanted rows of out, which is anything that takes slices, or None."""
    direct = _is_direct(out)
    rows = np.asarray(out[wanted]) if direct else scratch("rows", (wanted.stop - wanted.start, n_states))
    write(rows)
    if not direct and out is not None:
        out[wanted] = rows


class Filter(Job):
    takes_floors = False

    def __init__(self, n_states: int, out: Any) -> None:
        self.n_states, self.out = n_states, out

    def finish(self, forward: LanePass | SerialPass, span: Span, last: Message | None) -> Answer:
        _write_rows(self.out, span.wanted, self.n_states, forward.filter)
        return Answer()


class LogPredict(Filter):
    """Writes the logarithm of each row's predicted probabilities, which need not sum to 1."""

    takes_shadows = False

    def finish(self, forward: LanePass | SerialPass, span: Span, last: Message | None) -> Answer:
        _write_rows(self.out, span.wanted, self.n_states, forward.log_predict)
        return Answer()


class ScoreRows(Filter):
    """Writes each row's log-likelihood, given the rows before it."""

    def __init__(self, out: Floats) -> None:
        self.out = out

    def finish(self, forward: LanePass | SerialPass, span: Span, last: Message | None) -> Answer:
        self.out[span.wanted] = forward.log_scales[span.low : span.high]
        return Answer()


class Smooth(Job):
    """Writes the smoothed rows to out."""

    looks_back = True

    def __init__(self, n_states: int, out: Any) -> None:
        self.n_states = n_states
        self.out = out
        self.spare_rows = out if type(out) is np.ndarray and _is_direct(out) else None

    def finish(self, forward: Smoother, span: Span, last: Message | None) -> Answer:
        _write_rows(self.out, span.wanted, self.n_states, lambda rows: forward.smooth(rows, last))
        return _smoothed_edges(forward, span)


class Expect(Job):
    """Its total is that of use(the smoothed rows, the expected moves out of them).

    moves_per_row: how many kinds of move there are, if each row's are wanted. Links whose weights are the
    same at every step have that only on the log-space kernels.
    """

    looks_back = counts_moves = True

    def __init__(self, use: Callable[[Block, Moves], Any], moves_per_row: int | None = None) -> None:
        self.use = use
        self.each_move = moves_per_row is not None
        self.cells_per_row = moves_per_row or 0

    def finish(self, forward: Smoother, span: Span, last: Message | None) -> Answer:
        moves = forward.expect(last, self.each_move)
        return _smoothed_edges(forward, span)._replace(total=self.use(forward.states(), moves))


class CountLinks(Expect):
    """Its total is each link's expected count. It writes the smoothed rows to out, if there is one."""

    needs_links = True

    def __init__(self, out: Any) -> None:
        def use(states: Block, moves: Moves) -> Floats:
            if out is not None:
                _write_rows(out, states.wanted, states.n_columns, states.copy_to)
            return moves.totals

        super().__init__(use)


class EachLink(Expect):
    """An Expect that has every link's probability at each row."""

    serial_only = needs_links = True
    takes_floors = takes_shadows = False


class Viterbi(Job):
    messages = Maxima
    looks_back = True
    takes_floors = takes_shadows = False

    def __init__(self, out: Any) -> None:
        self.out = out

    def solve(self, problem: Problem, span: Span, then: Callable[[Pass], Result]) -> Result:
        return then(viterbi_pass(problem.transitions, problem, span))

    def finish(self, forward: ViterbiPass, span: Span, last: Message | None) -> Answer:
        path = forward.trace_back(last)
        self.out[span.wanted] = path[span.low : span.high]
        return _answer(lambda row: path[row : row + 1].copy(), span)


class Sample(Job):
    """Writes paths drawn from the posterior to out, (draws, rows)."""

    looks_back = True
    speculates = takes_floors = takes_shadows = False

    def __init__(self, out: Ints, rng: np.random.Generator) -> None:
        self.out, self.cells_per_row = out, len(out)
        self._seed = rng.integers(2**63, size=2).tolist()

    def finish(self, forward: LanePass | SerialPass, span: Span, last: Message | None) -> Answer:
        paths = forward.sample(len(self.out), last, np.random.default_rng([*self._seed, span.start]))
        self.out[:, span.wanted] = paths[span.low : span.high].T
        return _answer(lambda row: paths[row].copy(), span)
