"""Forward-backward over one span on the scaled SIMD kernels."""

import numpy as np

from fwdbwd.engine import wide
from fwdbwd.engine.problem import Problem, Span
from fwdbwd.engine.scratch import from_tile, marks, scratch, tile_length, to_tile
from fwdbwd.kernels import passes, scaled
from fwdbwd.kernels.jit import Floats
from fwdbwd.kernels.simd import LANES

_FEWEST_ROWS = 64
_FEW_LINKS = 64
_SLOW_FORGETTING = 2048  # steps


class UnprovenError(Exception):
    """The scaled kernels cannot vouch for this span, so it must go to the log-space ones."""


def _max_rounds(problem: Problem, n_rows: int) -> int:
    """How many rounds the lanes may take to settle before one pass in order would be cheaper."""
    n_links = len(problem.transitions.graph.sources)
    if n_links <= _FEW_LINKS:
        return LANES
    return min(max(_SLOW_FORGETTING * LANES // n_rows, 4), 4 + 512 * problem.n_states // n_links, LANES)


def suits_lanes(problem: Problem, span: Span) -> bool:
    n_rows = span.stop - span.start
    if n_rows < _FEWEST_ROWS or problem.transitions.vary:
        return False
    if n_rows > _SLOW_FORGETTING and not problem.transitions.can_forget:
        return bool(np.diff(span.bounds).max() < n_rows // 4)  # only a new sequence lets lanes meet
    return n_rows * _max_rounds(problem, n_rows) >= _FEWEST_ROWS * LANES


class LanePass:
    """Runs forwards when it is made. Any method may raise UnprovenError."""

    possible = True  # impossible data fails the guard

    def __init__(self, problem: Problem, span: Span) -> None:
        self._final, self._span, self._graph = problem.final, span, problem.transitions.graph
        self._pair_weights = problem.pair_weights
        self._initial = problem.initial.wide
        self._weights = problem.transitions.leaving(span.start, span.stop).plain[0]
        self._n_rows = n_rows = span.stop - span.start
        self._length = length = tile_length(n_rows)
        self._rounds = _max_rounds(problem, n_rows)
        n_states, initial = problem.n_states, problem.initial.plain
        self._tiles = tiles = passes.Tiles(
            scratch("evidence", (length, n_states, LANES)),
            scratch("predicted", (length + 1, n_states, LANES)),
            scratch("scales", (length, 1, LANES)),
            scratch("shifts", (length, 1, LANES)),
            scratch("marks", (length + 1,), np.int32),
            scratch("sweep", (3, n_states, LANES)),
        )
        problem.evidence.fill(span.start, span.stop, tiles.evidence)
        self.log_scales = scratch("log_scales", (n_rows,))
        entry = initial if span.entry is None else wide.plain(span.entry)
        if not passes.forward(
            self._graph.incoming,
            self._weights,
            tiles,
            span.bounds,
            entry,
            initial,
            self._rounds,
            self.log_scales,
        ):
            raise UnprovenError
        if problem.final is not None:
            self._weigh_stopping(problem.final)

    def _at(self, rows: np.ndarray | int) -> tuple[np.ndarray | int, slice, np.ndarray | int]:
        """The index of rows in a tile."""
        return rows % self._length, slice(None), rows // self._length

    @np.errstate(under="ignore")
    def _weigh_stopping(self, final: Floats) -> None:
        last_rows = self._span.ends - 1
        at = self._at(last_rows)
        self._stopping = np.where(final > 0, self._tiles.evidence[at] * final, -0.0)  # -0.0 is a true zero
        totals = (self._tiles.predicted[at] * self._stopping).sum(axis=1)
        if (totals < scaled.FLOOR).any():
            raise UnprovenError
        self.log_scales[last_rows] += np.log(totals / self._tiles.scales[at][:, 0])

    def message(self, row: int) -> Floats:
        return wide.of(self._tiles.predicted[self._at(row)])

    def log_predict(self, out: Floats) -> None:
        with np.errstate(divide="ignore"):
            np.log(from_tile(self._tiles.predicted[: self._length], self._span.low, out), out=out)
        opening = self._span.bounds[self._span.entry is not None : -1] - self._span.low
        # The start may be too small for a float.
        out[opening[(opening >= 0) & (opening < len(out))]] = wide.log(self._initial)

    def filter(self, out: Floats) -> None:
        scaled.filtered(self._tiles.predicted, self._tiles.evidence, self._tiles.scales)
        from_tile(self._tiles.evidence, self._span.low, out)

    def smooth(self, out: Floats, last: Floats | None, pairs: Floats | None) -> None:
        """Write the smoothed rows to out, and the links' counts to the zeroed pairs, (1, links).

        last: the smoothed probabilities of the last row, if they are known.
        """
        span, graph, tiles = self._span, self._graph, self._tiles
        if self._final is not None:
            tiles.evidence[self._at(span.ends - 1)] = self._stopping
        if last is not None:
            self._pin(last)
        beta, weights = scratch("beta", tiles.predicted.shape), self._weights[graph.by_source]
        wanted = pairs is not None, span.low, out.reshape(-1)
        if not passes.backward(
            graph.outgoing, weights, tiles, beta, span.bounds, graph.ones, self._rounds, *wanted
        ):
            raise UnprovenError
        if pairs is not None:
            self._sum_pairs(tiles.evidence, beta, pairs[0])

    def _sum_pairs(self, filtered: Floats, ratios: Floats, sums: Floats) -> None:
        span, graph = self._span, self._graph
        if self._pair_weights is not None:
            filtered *= to_tile("weights", self._pair_weights[span.start : span.stop, None], self._length)
        skipped = marks(span.bounds[1:-1], 0, span.low + 1, min(span.high + 1, self._n_rows), self._length)
        room = 2, graph.n_states * graph.incoming.dense, scaled.PAIR_STEPS, LANES
        scaled.pair_sums(
            graph.incoming, self._weights, filtered, ratios, skipped, scratch("by_state", room), sums
        )

    @np.errstate(under="ignore")
    def _pin(self, probs: Floats) -> None:
        """Give the last row the evidence that makes probs its smoothed probabilities."""
        at = self._at(self._n_rows - 1)
        ratios = probs / np.maximum(self._tiles.predicted[at], scaled.FLUSHED)
        self._tiles.evidence[at] = np.where(ratios > 0, ratios / ratios.max(), -0.0)  # a true zero

    def smoothed(self, row: int) -> Floats:
        return self._tiles.predicted[self._at(row)].copy()
