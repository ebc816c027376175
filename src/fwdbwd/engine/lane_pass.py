"""Forward-backward over one span on the scaled SIMD kernels."""

import numpy as np

from fwdbwd.engine import wide
from fwdbwd.engine.blocks import Block, Moves
from fwdbwd.engine.draws import DrawsBack
from fwdbwd.engine.lane_moves import count_moves, weights_tile
from fwdbwd.engine.problem import Problem, Shadowed, Span, UnprovenError
from fwdbwd.engine.scratch import from_tile, scratch, tile_length
from fwdbwd.kernels import passes, scaled
from fwdbwd.kernels.jit import Floats, Ints
from fwdbwd.kernels.simd import LANES
from fwdbwd.kernels.tiles import clear_margins
from fwdbwd.kernels.walk import sample

_FEWEST_ROWS = 64
FEW_LINKS = 64
_SLOW_FORGETTING = 2048  # steps


def _max_rounds(problem: Problem, n_rows: int) -> int:
    """How many rounds the lanes may take to settle before one pass in order would be cheaper."""
    n_links = problem.transitions.graph.n_links
    if n_links <= FEW_LINKS:
        return LANES
    return min(max(_SLOW_FORGETTING * LANES // n_rows, 4), 4 + 512 * problem.n_states // n_links, LANES)


def suits_lanes(problem: Problem, span: Span) -> bool:
    n_rows = span.stop - span.start
    if n_rows < _FEWEST_ROWS or not problem.transitions.has_links:
        return False
    if n_rows > _SLOW_FORGETTING:
        if (
            len(span.bounds) > 4 and np.diff(span.bounds).max() < n_rows // 4
        ):  # a new sequence lets lanes meet
            return True
        if not problem.transitions.can_forget:
            return False
    return n_rows * _max_rounds(problem, n_rows) >= _FEWEST_ROWS * LANES


class LanePass(DrawsBack):
    """Runs forwards when it is made. Any method may raise UnprovenError."""

    possible = True  # impossible data fails the guard

    def __init__(self, problem: Problem, span: Span) -> None:
        self._final, self._span, self._graph = problem.final, span, problem.transitions.graph
        self._problem = problem
        self._initial = problem.initial.wide
        self._n_rows = n_rows = span.stop - span.start
        self._length = length = tile_length(n_rows)
        self._rounds = _max_rounds(problem, n_rows)
        if problem.transitions.vary:
            self._weights = weights_tile(problem, span, length)
            leaving = self._weights[1:]
        else:
            self._weights = leaving = problem.transitions.leaving(0, 1).coarse[0]
        n_states, initial = problem.n_states, problem.initial.plain
        self._tiles = tiles = passes.Tiles(
            scratch("evidence", (length, n_states, LANES)),
            scratch("predicted", (length + 1, n_states, LANES)),
            scratch("scales", (length, 1, LANES)),
            scratch("shifts", (length, 1, LANES)),
            scratch("marks", (length + 1,), np.int32),
            scratch("sweep", (2, n_states, LANES)),
            scratch("shadows", (1,), np.int32),
        )
        allowed = scaled.SHADOWS_ALLOWED if problem.allows_shadows else scaled.NO_SHADOWS
        tiles.shadows[0] = scaled.HAS_SHADOWS if isinstance(span.entry, Shadowed) else allowed
        problem.evidence.fill(span.start, span.stop, tiles.evidence)
        self.log_scales = scratch("log_scales", (n_rows,))
        entry = initial if span.entry is None else wide.plain(span.entry)
        if not passes.forward(
            scaled.Matrix(self._graph.incoming, leaving, self._graph.columns[0]),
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

    @property
    def _has_shadows(self) -> bool:
        return bool(self._tiles.shadows[0] == scaled.HAS_SHADOWS)

    def _at(self, rows: np.ndarray | int) -> tuple[np.ndarray | int, slice, np.ndarray | int]:
        """The index of rows in a tile."""
        return rows % self._length, slice(None), rows // self._length

    @np.errstate(under="ignore")
    def _weigh_stopping(self, final: Floats) -> None:
        last_rows = self._span.ends - 1
        at = self._at(last_rows)
        self._stopping = np.where(final > 0, self._tiles.evidence[at] * final, -0.0)  # -0.0 is a true zero
        totals = (self._tiles.predicted[at] * self._stopping).sum(axis=1)
        if (totals < (scaled.LEAST_TOTAL if self._has_shadows else scaled.FLOOR)).any():
            raise UnprovenError
        self.log_scales[last_rows] += np.log(totals / self._tiles.scales[at][:, 0])

    def message(self, row: int) -> Floats:
        message = wide.of(self._tiles.predicted[self._at(row)])
        return message.view(Shadowed) if self._has_shadows else message

    def log_predict(self, out: Floats) -> None:
        with np.errstate(divide="ignore"):
            np.log(from_tile(self._tiles.predicted[: self._length], self._span.low, out), out=out)
        opening = self._span.bounds[self._span.entry is not None : -1] - self._span.low
        # The start may be too small for a float.
        out[opening[(opening >= 0) & (opening < len(out))]] = wide.log(self._initial)

    def filter(self, out: Floats) -> None:
        scaled.filtered(self._tiles.predicted, self._tiles.evidence, self._tiles.scales, self._tiles.shadows)
        from_tile(self._tiles.evidence, self._span.low, out)

    @np.errstate(under="ignore")
    def last_rows(self) -> Floats:
        at = self._at(self._span.bounds[1:] - 1)
        evidence = self._tiles.evidence[at]
        if self._final is not None:
            evidence[: len(self._stopping)] = self._stopping
        return np.asarray(self._tiles.predicted[at] * evidence)

    def _draw(self, uniforms: Floats, paths: Ints) -> None:
        tiles, probs = self._tiles, scratch("filtered", (self._n_rows, self._graph.n_states))
        scaled.filtered(tiles.predicted, tiles.evidence, tiles.scales, tiles.shadows)
        from_tile(tiles.evidence, 0, probs)
        sample(self._graph.incoming, self._weights, probs, self._span.bounds, uniforms, paths)

    def _look_back(self, out: Floats, last: Floats | None, for_pairs: bool) -> Floats:
        span, graph, tiles = self._span, self._graph, self._tiles
        if self._final is not None:
            tiles.evidence[self._at(span.ends - 1)] = self._stopping
        if last is not None:
            self._pin(last)
        beta = scratch("beta", tiles.predicted.shape)
        entering = self._weights[graph.by_source] if self._weights.ndim == 1 else self._weights[:-1]
        matrix = scaled.Matrix(graph.outgoing, entering, graph.columns[1])
        if not passes.backward(
            matrix, tiles, beta, span.bounds, graph.ones, self._rounds, for_pairs, span.low, out.reshape(-1)
        ):
            raise UnprovenError
        return beta

    def smooth(self, out: Floats, last: Floats | None) -> None:
        """Write the wanted smoothed rows to out. last: those of the span's last row, if they are known."""
        self._look_back(out, last, False)

    def expect(self, last: Floats | None, each_move: bool) -> Moves:
        """Smooth, and count the moves. The smoothed rows are then in states()."""
        ratios = self._look_back(np.empty(0), last, True)
        return count_moves(self._problem, self._span, self._weights, self._tiles.evidence, ratios)

    def states(self) -> Block:
        """It clears the rows that are not wanted."""
        span, tile = self._span, self._tiles.predicted[: self._length]
        clear_margins(tile, span.low, span.high)
        return Block("states", tile, span.rows, span.low, span.high)

    @np.errstate(under="ignore")
    def _pin(self, probs: Floats) -> None:
        """Give the last row the evidence that makes probs its smoothed probabilities."""
        at = self._at(self._n_rows - 1)
        ratios = probs / np.maximum(self._tiles.predicted[at], scaled.FLUSHED)
        self._tiles.evidence[at] = np.where(ratios > 0, ratios / ratios.max(), -0.0)  # a true zero

    def smoothed(self, row: int) -> Floats:
        return self._tiles.predicted[self._at(row)].copy()
