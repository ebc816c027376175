"""Forward-backward over one span on the log-space kernels."""

import numpy as np

from fwdbwd.engine import wide
from fwdbwd.engine.problem import Problem, Span
from fwdbwd.engine.scratch import flat, scratch
from fwdbwd.kernels import logspace
from fwdbwd.kernels.jit import Floats, Ints
from fwdbwd.kernels.simd import LANES

_NO_PAIRS = np.empty((1, 0))


class SerialPass:
    """Runs forwards when it is made. It has the methods of LanePass, and never gives up."""

    def __init__(self, problem: Problem, span: Span) -> None:
        self._final, self._span = problem.final, span
        self._links = problem.transitions.graph.incoming
        self._weights = problem.transitions.leaving(span.start, span.stop).plain_and_wide
        rows = problem.evidence.rows(span.start, span.stop)
        rows = flat(rows).reshape(rows.shape)
        self.filtered = wide.exp(rows, scratch("evidence", (2, *rows.shape)))
        self.predicted = scratch("predicted", (2, *rows.shape))
        self.log_scales = scratch("log_scales", rows.shape[:1])
        self._plain = scratch("plain", rows.shape[1:])
        self.possible = logspace.forward(
            self._links,
            self._weights,
            rows,
            span.bounds,
            problem.initial.wide if span.entry is None else span.entry,
            problem.initial.wide,
            self.filtered,
            self.predicted,
            self.log_scales,
            self._plain,
            scratch("spare", (3, LANES)),
        )
        if problem.final is not None:
            last_rows = span.ends - 1
            last_rows = last_rows[self.log_scales[last_rows] > -np.inf]
            self._stopped, log_stops = wide.weighted(self.filtered[:, last_rows], problem.final)
            self.log_scales[last_rows] += log_stops
            self.possible &= bool((log_stops > -np.inf).all())

    def message(self, row: int) -> Floats:
        return wide.of(self.predicted[0, row], self.predicted[1, row])

    def filter(self, out: Floats) -> None:
        logspace.to_plain(self.filtered, self._span.low, out)

    def _last_rows(self, probs: Floats) -> None:
        """Set each sequence's last row of probs: there, smoothing adds only the chance of stopping."""
        logspace.last_to_plain(self.filtered, self._span.bounds, probs)
        if self._final is not None:
            probs[self._span.ends - 1] = self._stopped

    def smooth(self, out: Floats, last: Floats | None, pairs: Floats | None) -> None:
        """As LanePass.smooth, but pairs may also have a row for each wanted row."""
        span, shape = self._span, self.filtered.shape[1:]
        self._probs = probs = out if out.shape == shape else scratch("beta", shape)
        self._last_rows(probs)
        if last is not None:
            probs[-1] = last
        counted = (_NO_PAIRS, 0, 0) if pairs is None else (pairs, span.low, span.high)
        logspace.backward(
            self._links,
            self._weights,
            span.bounds,
            self.filtered,
            self.predicted,
            probs,
            *counted,
            self._plain,
        )
        if probs is not out:
            out[:] = probs[span.low : span.high]

    def smoothed(self, row: int) -> Floats:
        return np.array(self._probs[row])

    def sample(self, n_draws: int, last: Ints | None, rng: np.random.Generator) -> Ints:
        """Paths from the posterior, (rows, n_draws). last: their states in the last row, if known."""
        span, shape = self._span, self.filtered.shape[1:]
        probs, uniforms = scratch("beta", shape), rng.random((shape[0], n_draws))
        paths = np.empty(uniforms.shape, np.intp)
        self._last_rows(probs)
        for row in span.bounds[1:] - 1:
            cumulative = probs[row].cumsum()
            paths[row] = np.searchsorted(cumulative / cumulative[-1], uniforms[row], side="right")
        if last is not None:
            paths[-1] = last
        logspace.sample(
            self._links, self._weights, span.bounds, self.filtered, self.predicted, uniforms, paths
        )
        return paths
