"""The things that can be computed on a span, each with the output it writes."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fwdbwd.engine.lane_pass import LanePass, UnprovenError, suits_lanes
from fwdbwd.engine.problem import Maxima, Problem, Span, Sums
from fwdbwd.engine.scratch import scratch
from fwdbwd.engine.serial_pass import SerialPass
from fwdbwd.engine.viterbi_pass import ViterbiPass
from fwdbwd.kernels.jit import Floats, Ints

Pass = LanePass | SerialPass | ViterbiPass
Message = NDArray[Any]
Result = TypeVar("Result")
Statistic = Callable[[int, int, Floats], Any]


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
    cells_per_row = 0  # working memory that the job needs on top of the K cells of a row

    def solve(self, problem: Problem, span: Span, then: Callable[[Pass], Result]) -> Result:
        """then(the forward pass), on the quickest kernels that can vouch for the span."""
        if not self.serial_only and suits_lanes(problem, span):
            try:
                return then(LanePass(problem, span))
            except UnprovenError:
                pass
        return then(SerialPass(problem, span))

    def finish(self, forward: Any, span: Span, last: Message | None) -> Answer:
        """Do the rest, for possible data. last: the result in the span's last row, if it is known."""
        return Answer()


def _wanted(span: Span) -> slice:
    return slice(span.start + span.low, span.start + span.high)


def _answer(result_at: Callable[[int], Message], span: Span, total: Any = None) -> Answer:
    first = None if span.entry is None and span.low == 0 else result_at(span.low)
    return Answer(first, result_at(span.high) if span.start + span.high < span.stop else None, total)


def _write_rows(out: Any, span: Span, n_states: int, write: Callable[[Floats], None]) -> Floats:
    """Have `write` fill the wanted rows of out: anything that takes slices, or None. Returns the rows."""
    direct = isinstance(out, np.ndarray) and out.dtype == np.float64 and out.flags.carray
    rows: Floats = (
        np.asarray(out[_wanted(span)]) if direct else scratch("rows", (span.high - span.low, n_states))
    )
    write(rows)
    if not direct and out is not None:
        out[_wanted(span)] = rows
    return rows


class Filter(Job):
    def __init__(self, n_states: int, out: Any) -> None:
        self.n_states, self.out = n_states, out

    def finish(self, forward: LanePass | SerialPass, span: Span, last: Message | None) -> Answer:
        _write_rows(self.out, span, self.n_states, forward.filter)
        return Answer()


class LogPredict(Filter):
    """Writes the logarithm of each row's predicted probabilities, which need not sum to 1."""

    def finish(self, forward: LanePass | SerialPass, span: Span, last: Message | None) -> Answer:
        _write_rows(self.out, span, self.n_states, forward.log_predict)
        return Answer()


class Smooth(Job):
    """Writes the smoothed rows to out, if there is one.

    With n_links, the total is (each link's expected count, statistic(start, stop, smoothed rows)).
    """

    looks_back = True

    def __init__(
        self, n_states: int, out: Any, n_links: int | None, statistic: Statistic | None = None
    ) -> None:
        self.n_states, self.out, self.n_links, self.statistic = n_states, out, n_links, statistic

    def finish(self, forward: LanePass | SerialPass, span: Span, last: Message | None) -> Answer:
        pairs = None if self.n_links is None else np.zeros((1, self.n_links))
        probs = _write_rows(self.out, span, self.n_states, lambda rows: forward.smooth(rows, last, pairs))
        answer = _answer(forward.smoothed, span)
        if pairs is None:
            return answer
        rows = _wanted(span)
        return answer._replace(
            total=(pairs[0], self.statistic and self.statistic(rows.start, rows.stop, probs))
        )


class SmoothEachPair(Job):
    """Calls use(start, stop, smoothed rows, the probability of each link out of each row)."""

    looks_back = serial_only = True

    def __init__(self, n_states: int, n_links: int, use: Callable[[int, int, Floats, Floats], Any]) -> None:
        self.n_states, self.cells_per_row, self.use = n_states, n_links, use

    def finish(self, forward: SerialPass, span: Span, last: Message | None) -> Answer:
        rows, n_rows = _wanted(span), span.high - span.low
        probs, pairs = scratch("rows", (n_rows, self.n_states)), np.zeros((n_rows, self.cells_per_row))
        forward.smooth(probs, last, pairs)
        answer = _answer(forward.smoothed, span)
        return answer._replace(total=self.use(rows.start, rows.stop, probs, pairs))


class Viterbi(Job):
    messages = Maxima
    looks_back = True

    def __init__(self, out: Any) -> None:
        self.out = out

    def solve(self, problem: Problem, span: Span, then: Callable[[Pass], Result]) -> Result:
        return then(ViterbiPass(problem, span))

    def finish(self, forward: ViterbiPass, span: Span, last: Message | None) -> Answer:
        path = forward.trace_back(last)
        self.out[_wanted(span)] = path[span.low : span.high]
        return _answer(lambda row: path[row : row + 1].copy(), span)


class Sample(Job):
    """Writes paths drawn from the posterior to out, (draws, rows)."""

    looks_back = serial_only = True
    speculates = False

    def __init__(self, out: Ints, rng: np.random.Generator) -> None:
        self.out, self.cells_per_row = out, len(out)
        self._seed = rng.integers(2**63, size=2).tolist()

    def finish(self, forward: SerialPass, span: Span, last: Message | None) -> Answer:
        paths = forward.sample(len(self.out), last, np.random.default_rng([*self._seed, span.start]))
        self.out[:, _wanted(span)] = paths[span.low : span.high].T
        return _answer(lambda row: paths[row].copy(), span)
