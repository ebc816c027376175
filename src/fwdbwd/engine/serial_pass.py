"""Forward-backward over one span on the log-space kernels."""

from functools import singledispatch
from typing import Any

import numpy as np

from fwdbwd.engine import wide
from fwdbwd.engine.blocks import Block, Moves
from fwdbwd.engine.draws import DrawsBack
from fwdbwd.engine.problem import Problem, Shadowed, Span, UnprovenError
from fwdbwd.engine.scratch import flat, scratch
from fwdbwd.engine.transitions import Transitions
from fwdbwd.kernels import logspace
from fwdbwd.kernels.fixed_lag import smooth_by_lag
from fwdbwd.kernels.jit import Floats, Ints

_UNWEIGHTED = np.empty(0)
_NO_PAIRS = np.empty((1, 0))


class SerialPass(DrawsBack):
    """Runs forwards when it is made. It has the methods of LanePass, and is right for all data."""

    def __init__(self, problem: Problem, span: Span) -> None:
        if isinstance(span.entry, Shadowed):
            raise UnprovenError
        self._problem = problem
        self._span = span
        rows = problem.evidence.many_rows(span.start, span.stop, problem.n_states)
        self._shape = n_rows, n_states = rows.shape
        self.tables = scratch("tables", (2, 2, n_rows, n_states))
        self.log_scales = scratch("log_scales", (n_rows,))
        self._work = scratch("plain", (n_states,))
        initial = problem.initial.wide
        entry = initial if span.entry is None else span.entry
        self.possible = self._forward(
            flat(rows), span.bounds, entry, initial, self.tables, self.log_scales, self._work
        )
        if problem.final is not None:
            last_rows = span.ends - 1
            last_rows = last_rows[self.log_scales[last_rows] > -np.inf]
            log_stops = wide.weighted(self.tables[0][:, last_rows], problem.wide_final[:, None])[1]
            self.log_scales[last_rows] += log_stops
            self.possible &= bool((log_stops > -np.inf).all())

    def _forward(self, *arguments: Any) -> bool:
        transitions = self._problem.transitions
        self._links = links = transitions.graph.incoming
        self._weights = transitions.leaving(self._span.start, self._span.stop).plain_and_wide
        return logspace.forward(links.starts, links.sources, self._weights, *arguments)

    def message(self, row: int) -> Floats:
        message = wide.of(self.tables[1, 0, row])
        message[1] += self.tables[1, 1, row]
        return message

    def log_predict(self, out: Floats) -> None:
        out[:] = wide.log(self.tables[1, :, self._span.low : self._span.high])

    def filter(self, out: Floats) -> None:
        logspace.filtered(self.tables, self._span.low, out)

    def _set_last_rows(self, probs: Floats, last: Floats | None) -> None:
        probs[self._span.bounds[1:] - 1] = self.last_rows()
        if last is not None:
            probs[-1] = last

    def _backward(self, probs: Floats, last: Floats | None, pairs: Floats) -> None:
        """pairs: zeros to add the wanted moves to, with one row, a row for each wanted one, or no columns."""
        span, links, row_weights = self._span, self._links, self._problem.pair_weights
        ends_given = last is not None or self._problem.final is not None
        if ends_given:
            self._set_last_rows(probs, last)
        logspace.backward(
            links.starts,
            links.sources,
            self._weights,
            span.bounds,
            self.tables,
            probs,
            ends_given,
            pairs,
            span.low,
            span.high if pairs.size else 0,
            _UNWEIGHTED if row_weights is None else row_weights[span.rows],
            self._work,
        )

    def smooth(self, out: Floats, last: Floats | None) -> None:
        self._probs = out if out.shape == self._shape else scratch("beta", self._shape)
        self._backward(self._probs, last, _NO_PAIRS)
        if self._probs is not out:
            out[:] = self._probs[self._span.low : self._span.high]

    def expect(self, last: Floats | None, each_move: bool) -> Moves:
        span = self._span
        pairs = np.zeros((span.high - span.low if each_move else 1, self._problem.transitions.n_counts))
        self._probs = scratch("beta", self._shape)
        self._backward(self._probs, last, pairs)
        if not each_move:
            return Moves(pairs[0])
        return Moves(pairs.sum(axis=0), Block.of_rows("moves", pairs, span.wanted.start))

    def states(self) -> Block:
        span = self._span
        return Block.of_rows("states", self._probs[span.low : span.high], span.wanted.start)

    def smooth_by_lag(self, lag: int) -> Floats:
        """The probabilities of each row that has `lag` rows after it, given those and no more."""
        n_rows, n_states = self._shape
        out = np.empty((max(n_rows - lag, 0), n_states))
        if len(out):
            self._fill_by_lag(lag, out)
        return out

    def _fill_by_lag(self, lag: int, out: Floats) -> None:
        shares = scratch("shares", (lag, len(self._links.sources)))
        work = scratch("lagged", (2, out.shape[1]))
        smooth_by_lag(self._links, self._weights, self.tables, lag, shares, out, work)

    def smoothed(self, row: int) -> Floats:
        return np.array(self._probs[row])

    def last_rows(self) -> Floats:
        """The smoothed probabilities of each sequence's last row: filtered, and weighed by stopping."""
        rows = self._span.bounds[1:] - 1
        weights = wide.of(np.ones((len(rows), self._shape[1])))
        if self._problem.final is not None:
            weights[:, : len(self._span.ends)] = self._problem.wide_final[:, None]
        return wide.weighted(self.tables[0][:, rows], weights)[0]

    def _draw(self, uniforms: Floats, paths: Ints) -> None:
        logspace.sample(self._links, self._weights, self._span.bounds, self.tables, uniforms, paths)


@singledispatch
def serial_pass(transitions: Transitions, problem: Problem, span: Span) -> SerialPass:
    return SerialPass(problem, span)
