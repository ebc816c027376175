"""Counting moves on tiles."""

import numpy as np

from fwdbwd.engine.blocks import Block, Moves
from fwdbwd.engine.problem import Problem, Span
from fwdbwd.engine.scratch import marks, scratch, to_tile
from fwdbwd.kernels import pairs
from fwdbwd.kernels.jit import Floats
from fwdbwd.kernels.simd import LANES
from fwdbwd.kernels.tiles import set_rows


def weights_tile(problem: Problem, span: Span, length: int) -> Floats:
    """The weights into each step of a tile, and then those out of its last: (length + 1, links, LANES)."""
    tile = scratch("link weights", (length + 1, problem.transitions.graph.n_links, LANES))
    problem.transitions.fill(span.start, span.stop, tile[1:])
    set_rows(tile[1:], span.stop - span.start - 1, length * LANES, 1.0)  # padding must not trip the guard
    tile[0, :, 0] = 1.0
    tile[0, :, 1:] = tile[-1, :, :-1]
    return tile


def count_moves(problem: Problem, span: Span, weights: Floats, filtered: Floats, ratios: Floats) -> Moves:
    """weights: one for each link, or as from weights_tile. filtered and ratios are overwritten."""
    graph = problem.transitions.graph
    length = len(filtered)
    if problem.pair_weights is not None:
        filtered *= to_tile("row weights", problem.pair_weights[span.rows, None], length)
    skipped = marks(span.bounds[1:-1], 0, span.low + 1, min(span.high + 1, span.stop - span.start), length)
    totals = np.zeros(graph.n_links)
    if weights.ndim == 1:
        by_state = scratch("by_state", (2, graph.n_states * graph.incoming.dense, pairs.PAIR_STEPS, LANES))
        pairs.pair_sums(graph.incoming, weights, filtered, ratios, skipped, by_state, totals)
        return Moves(totals)
    moves = scratch("moves", weights[1:].shape)
    pairs.each_pair(graph.incoming, weights[1:], filtered, ratios, skipped, moves, totals)
    extent = span.rows, span.low, span.high
    return Moves(totals, Block("moves", moves, *extent), Block("link weights", weights[1:], *extent))
