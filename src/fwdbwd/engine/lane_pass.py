"""Forward-backward over one span on the scaled SIMD kernels."""

import numpy as np

from fwdbwd.engine import wide
from fwdbwd.engine.problem import Problem, Span
from fwdbwd.engine.scratch import from_tile, marks, scratch, tile_length
from fwdbwd.kernels import scaled
from fwdbwd.kernels.jit import Floats
from fwdbwd.kernels.simd import LANES

_FEWEST_ROWS = 64


class UnprovenError(Exception):
    """The scaled kernels cannot vouch for this span, so it must go to the log-space ones."""


def _max_rounds(problem: Problem) -> int:
    """How many rounds the lanes may take to settle before one pass in order would be cheaper."""
    return min(LANES, 3 + 512 // problem.n_states) if problem.transitions.graph.incoming.dense else LANES


def suits_lanes(problem: Problem, span: Span) -> bool:
    enough = (span.stop - span.start) * _max_rounds(problem) >= _FEWEST_ROWS * LANES
    return enough and not problem.transitions.vary


class LanePass:
    """Runs forwards when it is made. Any method may raise UnprovenError."""

    possible = True  # impossible data fails the guard

    def __init__(self, problem: Problem, span: Span) -> None:
        self._problem, self._span = problem, span
        self._graph = problem.transitions.graph
        self._weights = problem.transitions.leaving(span.start, span.stop).plain[0]
        self._n_rows = n_rows = span.stop - span.start
        self._length = length = tile_length(n_rows)
        n_states = problem.n_states

        self._evidence = scratch("evidence", (length, n_states, LANES))
        self._predicted = scratch("predicted", (length + 1, n_states, LANES))
        self._scales = scratch("scales", (length, 1, LANES))
        shifts = scratch("shifts", (length, 1, LANES))
        problem.evidence.fill(span.start, span.stop, self._evidence)
        scaled.exponentiate(self._evidence, n_rows, shifts)

        self._predicted[0] = 1.0
        self._predicted[0, :, 0] = problem.initial.plain if span.entry is None else wide.plain(span.entry)
        restarts = marks(span.bounds[1:-1], 0, 0, n_rows, length)
        self._sweep(self._predicted, self._scales, restarts, problem.initial.plain, 1)
        scaled.add_logs(self._scales, shifts)
        self.log_scales = from_tile(shifts, 0, scratch("log_scales", (n_rows,)))
        if problem.final is not None:
            self._weigh_stopping(problem.final)

    def _sweep(
        self, vectors: Floats, scales: Floats, restarts: np.ndarray, fresh: Floats, direction: int
    ) -> None:
        graph, weights = self._graph, self._weights
        links, weights = (
            (graph.incoming, weights) if direction > 0 else (graph.outgoing, weights[graph.by_source])
        )
        work, rounds = scratch("work", (3, graph.n_states, LANES)), _max_rounds(self._problem)
        if not scaled.sweep(
            links, weights, self._evidence, vectors, scales, restarts, fresh, direction, rounds, work
        ):
            raise UnprovenError

    def _at(self, rows: np.ndarray | int) -> tuple[np.ndarray | int, slice, np.ndarray | int]:
        """The index of rows in a tile."""
        return rows % self._length, slice(None), rows // self._length

    @np.errstate(under="ignore")
    def _weigh_stopping(self, final: Floats) -> None:
        last_rows = self._span.ends - 1
        at = self._at(last_rows)
        self._stopping = np.where(final > 0, self._evidence[at] * final, -0.0)
        totals = (self._predicted[at] * self._stopping).sum(axis=1)
        if (totals < scaled.FLOOR).any():
            raise UnprovenError
        self.log_scales[last_rows] += np.log(totals / self._scales[at][:, 0])

    def message(self, row: int) -> Floats:
        return wide.of(self._predicted[self._at(row)])

    def filter(self, out: Floats) -> None:
        scaled.filtered(self._predicted, self._evidence, self._scales)
        from_tile(self._evidence, self._span.low, out)

    def smooth(self, out: Floats, last: Floats | None, pairs: Floats | None) -> None:
        """Write the smoothed rows to out, and add their links' probabilities to pairs, (1, links).

        last: the smoothed probabilities of the last row, if they are known.
        """
        span, length, n_rows = self._span, self._length, self._n_rows
        if self._problem.final is not None:
            self._evidence[self._at(span.ends - 1)] = self._stopping
        if last is not None:
            self._pin(last)
        beta = scratch("beta", self._predicted.shape)
        beta[length - 1] = 1.0
        restarts = marks(span.bounds[1:], -1, 0, n_rows, length)
        self._sweep(beta, scratch("shifts", self._scales.shape), restarts, np.ones(out.shape[1]), -1)

        self._probs = beta if pairs is None else scratch("probs", beta.shape)
        if not scaled.smoothed(self._predicted, self._evidence, beta, self._probs):
            raise UnprovenError
        from_tile(self._probs[:length], span.low, out)
        if pairs is not None:
            scaled.filtered(self._predicted, self._evidence, self._scales)
            skipped = marks(span.bounds[1:-1], 0, span.low + 1, min(span.high + 1, n_rows), length)
            sums = np.zeros_like(self._weights)
            scaled.pair_sums(self._graph.incoming, self._evidence, beta, skipped, sums)
            with np.errstate(under="ignore"):
                pairs += sums * self._weights

    @np.errstate(under="ignore")
    def _pin(self, probs: Floats) -> None:
        """Give the last row the evidence that makes probs its smoothed probabilities."""
        at = self._at(self._n_rows - 1)
        ratios = probs / np.maximum(self._predicted[at], scaled.FLUSHED)
        self._evidence[at] = np.where(ratios > 0, ratios / ratios.max(), -0.0)

    def smoothed(self, row: int) -> Floats:
        return self._probs[self._at(row)].copy()
