"""Forward-backward over one span on the kernels that go in order, with the states in the lanes."""

from collections.abc import Callable
from functools import partial, singledispatch

import numpy as np

from fwdbwd.engine.blocks import Block, Moves
from fwdbwd.engine.lane_moves import count_moves, weights_tile
from fwdbwd.engine.problem import Problem, Span, UnprovenError
from fwdbwd.engine.scratch import aligned_copy, flat, padded, padded_width, scratch, tile_length, to_tile
from fwdbwd.engine.transitions import Transitions
from fwdbwd.kernels import ordered
from fwdbwd.kernels.jit import Floats
from fwdbwd.kernels.simd import LANES
from fwdbwd.kernels.tiles import interleave

FORWARDS, BACKWARDS = 1, -1
_ALWAYS_DENSE = 32  # states, up to which multiplying by zeros is quicker than following links
_LONG_ROW = 48  # states, from which evidence is quicker to make in rows than in a tile
_NOTHING = np.empty(0)

Sweep = Callable[[int, ordered.Walk], None]


def _in_blocks(matrix: Floats) -> tuple[Floats, Floats]:
    size = len(matrix)
    whole = np.zeros((size + size % 2, padded_width(size)))
    whole[:size, :size] = matrix
    split = whole.shape[1] - whole.shape[1] % ordered.BLOCK
    blocks = whole[:, :split].reshape(len(whole), -1, ordered.BLOCK).swapaxes(0, 1)
    return aligned_copy(blocks), aligned_copy(whole[:, split:])


@singledispatch
def kernels_in_order(transitions: Transitions) -> Callable[[Span], dict[int, Sweep]]:
    """For a span, the kernel for each direction."""
    graph = transitions.graph
    if not transitions.vary and (graph.n_states <= _ALWAYS_DENSE or graph.incoming.dense):
        matrix = graph.scatter(transitions.leaving(0, 1).coarse[0])
        ways = (FORWARDS, matrix), (BACKWARDS, matrix.T)
        dense: dict[int, Sweep] = {way: partial(ordered.sweep_dense, *_in_blocks(own)) for way, own in ways}
        return lambda span: dense

    def by_links(span: Span) -> dict[int, Sweep]:
        weights = transitions.leaving(span.start, span.stop).coarse
        return {
            FORWARDS: partial(ordered.sweep_links, graph.incoming, graph.columns[0], weights),
            BACKWARDS: partial(ordered.sweep_links, graph.outgoing, graph.columns[1], weights),
        }

    return by_links


@singledispatch
def moves_in_order(
    transitions: Transitions, problem: Problem, span: Span, filtered: Floats, ratios: Floats
) -> Moves:
    length = tile_length(len(filtered))
    weights = weights_tile(problem, span, length) if transitions.vary else transitions.leaving(0, 1).coarse[0]
    ratio_tile = scratch("beta", (length + 1, problem.n_states, LANES))
    interleave(ratios.reshape(-1), ratio_tile[:-1])
    return count_moves(problem, span, weights, to_tile("evidence", filtered, length), ratio_tile)


class Sweeps:
    """What the spans of a problem share: its matrix and its vectors, in the kernels' form."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.final = problem.transitions.graph.ones if problem.final is None else problem.final
        if not self.final.any():
            raise UnprovenError
        self.floors = padded(np.ones(problem.n_states))
        self.fresh = {
            FORWARDS: padded(problem.initial.plain * ordered.TOP),
            BACKWARDS: padded(self.final / self.final.max() * ordered.TOP),
        }
        self.of = kernels_in_order(problem.transitions)


class OrderedPass:
    """Its span has no margin, but for the row after the wanted ones. Any method may raise UnprovenError.

    Its vectors hold added mass, so they are no messages for another kind of pass. And its log_scales are
    proven only once smooth or expect has run, here and on every other span of the same sequences.
    """

    possible = True  # impossible data fails the guard

    def __init__(self, sweeps: Sweeps, span: Span) -> None:
        self._sweeps = sweeps
        self._problem = problem = sweeps.problem
        self._span = span
        self._kernels = sweeps.of(span)
        n_rows, n_states = span.stop - span.start, problem.n_states
        self._evidence = scratch("evidence in rows", (n_rows * n_states + LANES,))
        self._evidence[-LANES:] = 0
        self.log_scales = scratch("log_scales", (n_rows,))
        if n_states >= _LONG_ROW:
            rows = flat(problem.evidence.rows(span.start, span.stop))
            ordered.exponentiate_rows(rows, self._evidence, self.log_scales)
        else:
            tile = scratch("evidence", (tile_length(n_rows), n_states, LANES))
            problem.evidence.fill(span.start, span.stop, tile)
            shifts = scratch("shifts", (len(tile), 1, LANES))
            ordered.evidence_rows(tile, shifts, self._evidence[:-LANES], self.log_scales)
        shape = n_rows, len(sweeps.floors)
        self.vectors = {FORWARDS: scratch("predicted", shape), BACKWARDS: scratch("beta", shape)}
        self._factors = {way: scratch(f"factors {way}", (n_rows,)) for way in self.vectors}

    @staticmethod
    def of_whole(problem: Problem, span: Span) -> "OrderedPass":
        """For whole sequences, swept both ways."""
        whole = OrderedPass(Sweeps(problem), span)
        whole.sweep(FORWARDS, None)
        whole.sweep(BACKWARDS, None)
        return whole

    def sweep(self, direction: int, entry: Floats | None) -> None:
        """entry: the vector of the first row that it meets, unless a sequence begins or ends there."""
        sweeps = self._sweeps
        fresh = sweeps.fresh[direction]
        walk = ordered.Walk(
            self._evidence,
            self._span.bounds,
            direction,
            fresh if entry is None else entry,
            fresh,
            sweeps.floors,
            scratch("product", fresh.shape),
            self.vectors[direction],
            self._factors[direction],
        )
        self._kernels[direction](self._problem.n_states, walk)
        if direction == FORWARDS:
            ordered.subtract_logs(walk.factors, self.log_scales)
            self._close()

    @np.errstate(under="ignore")
    def _close(self) -> None:
        """Add what is left of each sequence's likelihood in its last vector."""
        last_rows, n_states = self._span.ends - 1, self._problem.n_states
        if len(last_rows):
            final = self._sweeps.final
            evidence = self._evidence[:-LANES].reshape(-1, n_states).take(last_rows, axis=0)
            vectors = self.vectors[FORWARDS].take(last_rows, axis=0)[:, :n_states]
            totals = np.einsum("nk,nk,k->n", vectors, evidence, final / final.max())
            if not (totals > 1).all():
                raise UnprovenError
            self.log_scales[last_rows] += np.log(totals / ordered.TOP) + np.log(final.max())

    def _combine(
        self, n_rows: int, probs: Floats, filtered: Floats = _NOTHING, ratios: Floats = _NOTHING
    ) -> None:
        if not ordered.combine(
            self._evidence,
            self._problem.n_states,
            self.vectors[FORWARDS][:n_rows],
            self.vectors[BACKWARDS],
            self._factors[FORWARDS],
            probs.reshape(-1),
            filtered.reshape(-1),
            ratios.reshape(-1),
        ):
            raise UnprovenError

    def smooth(self, out: Floats = _NOTHING, last: object = None) -> None:
        self._combine(self._span.high, out)

    def expect(self, last: object, each_move: bool) -> Moves:
        problem, span = self._problem, self._span
        shape = span.stop - span.start, problem.n_states
        filtered, ratios = scratch("filtered", shape), scratch("ratios", shape)
        self._probs = scratch("smoothed", (span.high, problem.n_states))
        self._combine(shape[0], self._probs, filtered, ratios)
        return moves_in_order(problem.transitions, problem, span, filtered, ratios)

    def states(self) -> Block:
        return Block.of_rows("states", self._probs, self._span.start)
