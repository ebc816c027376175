"""Forward-backward over one span on the log-space kernels."""

import numpy as np

from fwdbwd.engine import wide
from fwdbwd.engine.problem import Problem, Span
from fwdbwd.engine.scratch import flat, scratch
from fwdbwd.kernels import logspace
from fwdbwd.kernels.fixed_lag import smooth_by_lag
from fwdbwd.kernels.jit import Floats, Ints

_UNWEIGHTED = np.empty(0)
_NO_PAIRS = np.empty((1, 0)), 0, 0, _UNWEIGHTED


class SerialPass:
    """Runs forwards when it is made. It has the methods of LanePass, and never gives up."""

    def __init__(self, problem: Problem, span: Span) -> None:
        self._final, self._span, initial = problem.final, span, problem.initial.wide
        self._pair_weights = (
            _UNWEIGHTED if problem.pair_weights is None else problem.pair_weights[span.start : span.stop]
        )
        self._links = links = problem.transitions.graph.incoming
        self._weights = problem.transitions.leaving(span.start, span.stop).plain_and_wide
        rows = problem.evidence.rows(span.start, span.stop)
        self._shape = n_rows, n_states = rows.shape
        self.tables = scratch("tables", (2, 2, n_rows, n_states))
        self.log_scales, self._work = scratch("log_scales", (n_rows,)), scratch("plain", (n_states,))
        self.possible = logspace.forward(
            links.starts,
            links.sources,
            self._weights,
            flat(rows),
            span.bounds,
            initial if span.entry is None else span.entry,
            initial,
            self.tables,
            self.log_scales,
            self._work,
        )
        if problem.final is not None:
            last_rows = span.ends - 1
            last_rows = last_rows[self.log_scales[last_rows] > -np.inf]
            log_stops = wide.weighted(self.tables[0][:, last_rows], problem.final)[1]
            self.log_scales[last_rows] += log_stops
            self.possible &= bool((log_stops > -np.inf).all())

    def message(self, row: int) -> Floats:
        message = wide.of(self.tables[1, 0, row])
        message[1] += self.tables[1, 1, row]
        return message

    def log_predict(self, out: Floats) -> None:
        out[:] = wide.log(self.tables[1, :, self._span.low : self._span.high])

    def filter(self, out: Floats) -> None:
        logspace.filtered(self.tables, self._span.low, out)

    def _last_rows(self) -> Floats:
        """The smoothed probabilities of each sequence's last row: filtered, and weighed by stopping."""
        rows, weights = self._span.bounds[1:] - 1, np.ones((len(self._span.bounds) - 1, self._shape[1]))
        if self._final is not None:
            weights[: len(self._span.ends)] = self._final
        return wide.weighted(self.tables[0][:, rows], weights)[0]

    def smooth(self, out: Floats, last: Floats | None, pairs: Floats | None) -> None:
        """As LanePass.smooth, but pairs may also have a row for each wanted row."""
        span, links = self._span, self._links
        self._probs = probs = out if out.shape == self._shape else scratch("beta", self._shape)
        ends_given = last is not None or self._final is not None
        if ends_given:
            probs[span.bounds[1:] - 1] = self._last_rows()
        if last is not None:
            probs[-1] = last
        counted = _NO_PAIRS if pairs is None else (pairs, span.low, span.high, self._pair_weights)
        logspace.backward(
            links.starts,
            links.sources,
            self._weights,
            span.bounds,
            self.tables,
            probs,
            ends_given,
            *counted,
            self._work,
        )
        if probs is not out:
            out[:] = probs[span.low : span.high]

    def smooth_by_lag(self, lag: int) -> Floats:
        """The probabilities of each row that has `lag` rows after it, given those and no more."""
        n_rows, n_states = self._shape
        out = np.empty((max(n_rows - lag, 0), n_states))
        if len(out):
            shares = scratch("shares", (lag, len(self._links.sources)))
            work = scratch("lagged", (2, n_states))
            smooth_by_lag(self._links, self._weights, self.tables, lag, shares, out, work)
        return out

    def smoothed(self, row: int) -> Floats:
        return np.array(self._probs[row])

    def sample(self, n_draws: int, last: Ints | None, rng: np.random.Generator) -> Ints:
        """Paths from the posterior, (rows, n_draws). last: their states in the last row, if known."""
        bounds, uniforms = self._span.bounds, rng.random((self._shape[0], n_draws))
        paths = np.empty(uniforms.shape, np.intp)
        for row, cumulative in zip(bounds[1:] - 1, self._last_rows().cumsum(axis=1), strict=True):
            paths[row] = np.searchsorted(cumulative / cumulative[-1], uniforms[row], side="right")
        if last is not None:
            paths[-1] = last
        logspace.sample(self._links, self._weights, bounds, self.tables, uniforms, paths)
        return paths
