"""Transitions that stay or jump, which the engine solves without a list of their links."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from fwdbwd.engine import wide
from fwdbwd.engine.best_paths import Ranked, best_paths, by_lists
from fwdbwd.engine.blocks import Block, Moves
from fwdbwd.engine.ordered_pass import BACKWARDS, FORWARDS, Sweep, kernels_in_order, moves_in_order
from fwdbwd.engine.problem import Problem, Span
from fwdbwd.engine.scratch import flat, padded, scratch, to_tile
from fwdbwd.engine.serial_pass import SerialPass, serial_pass
from fwdbwd.engine.transitions import ByRows, Graph, Transitions, Weights, reversed_weights, weights_at
from fwdbwd.engine.viterbi_pass import viterbi_pass
from fwdbwd.kernels import jumps, ordered, viterbi
from fwdbwd.kernels.jit import Floats, Ints
from fwdbwd.kernels.jumps import JUMP, STAY
from fwdbwd.kernels.sweep import Links
from fwdbwd.kernels.weights import take_logs

_FEW_STATES = 10  # up to which every link in the lanes is quicker than O(K) in order
_LEAST_SHARE = 1e-15  # times a weight that has been raised, it is still above 0
_NO_MOVES = np.empty((0, 2, 0))


@np.errstate(divide="ignore")
def link_weights(chances: Weights, origins: Floats, landing: Floats) -> Weights:
    """On the links of the complete graph."""
    size = len(landing)
    logs = chances.logs[:, JUMP, None] + (np.log(landing)[:, None] + np.log(origins)).ravel()
    logs[:, :: size + 1] = np.logaddexp(logs[:, :: size + 1], chances.logs[:, STAY, None])
    return Weights(np.minimum(logs, 0), are_logs=True)


class Jumps(Transitions):
    """stay * I + jump * outer(origins, landing). chances: weights with two links, STAY and JUMP.

    An E-step counts the arrivals in each state by staying, then those by jumping.
    """

    can_forget = True
    has_links = False

    def __init__(self, chances: ByRows, landing: Floats, origins: Floats | None = None) -> None:
        self.graph = Graph.complete(len(landing))
        self.vary = not isinstance(chances, Weights)
        self.landing = landing
        self.origins = self.graph.ones if origins is None else origins
        self._chances = chances

    def chances(self, start: int, stop: int) -> Weights:
        return weights_at(self._chances, start, stop)

    @cached_property
    def wide_vectors(self) -> tuple[Floats, Floats]:
        return wide.of(self.origins), wide.of(self.landing)

    @cached_property
    def padded_vectors(self) -> tuple[Floats, Floats]:
        return padded(self.origins), padded(self.landing)

    @property
    def n_counts(self) -> int:
        return 2 * self.graph.n_states

    @property
    def cells_per_row(self) -> int:
        return 0

    @cached_property
    def by_links(self) -> Transitions:
        graph, size = self.graph, self.graph.n_states

        def weights(start: int, stop: int) -> Weights:
            return link_weights(self.chances(start, stop), self.origins, self.landing)

        def fill(start: int, stop: int, tile: Floats) -> None:
            chances = to_tile("chances", self.chances(start, stop).coarse, len(tile))
            np.multiply(chances[:, [JUMP]], np.outer(self.landing, self.origins).reshape(-1, 1), out=tile)
            tile[:, :: size + 1] += chances[:, [STAY]]

        def fill_logs(start: int, stop: int, tile: Floats) -> bool:
            fill(start, stop, tile)
            return take_logs(tile)

        if not self.vary:
            return Transitions(graph, weights(0, 1))
        is_solid = min(own[own > 0].min() for own in (self.landing, self.origins)) > _LEAST_SHARE
        return Transitions(graph, weights, fill, fill_logs) if is_solid else Transitions(graph, weights)

    @property
    def for_states(self) -> Transitions:
        return self.by_links if self.graph.n_states <= _FEW_STATES else self

    def arrivals(self, counts: Floats) -> Floats:
        return np.asarray(counts.reshape(2, -1).sum(axis=0))

    def reversed(self, n_rows: int) -> "Jumps":
        return Jumps(reversed_weights(self._chances, n_rows, np.arange(2)), self.origins, self.landing)

    def leaving(self, start: int, stop: int) -> Weights:
        return self.by_links.leaving(start, stop)

    @np.errstate(divide="ignore")
    def log_weights_along(self, start: int, path: Ints) -> Floats:
        logs = self.chances(start, start + len(path) - 1).logs
        stayed = np.where(path[1:] == path[:-1], logs[:, STAY], -np.inf)
        return np.asarray(np.logaddexp(stayed, logs[:, JUMP] + np.log(self.landing)[path[1:]]))

    def walk(self, start: int, stops: Floats, uniforms: Floats, path: Ints) -> int:
        n_moves = len(path) - 1
        chances = np.broadcast_to(self.chances(start, start + n_moves).plain[:, JUMP], n_moves)
        jumps = np.flatnonzero(uniforms[:n_moves] < chances)
        cumulative = self.landing.cumsum()
        landed = (cumulative / cumulative[-1]).searchsorted(uniforms[jumps] / chances[jumps], "right")
        path[:] = np.repeat([path[0], *landed], np.diff([0, *(jumps + 1), len(path)]))
        return len(path)


@serial_pass.register(Jumps)
class _SerialPass(SerialPass):
    def __init__(self, transitions: Jumps, problem: Problem, span: Span) -> None:
        self._jumps = transitions
        super().__init__(problem, span)

    def _forward(self, *arguments: Any) -> bool:
        origins, self._landing = self._jumps.wide_vectors
        self._weights = self._jumps.chances(self._span.start, self._span.stop).plain_and_wide
        return jumps.forward(self._weights, origins, self._landing, *arguments)

    def _backward(self, probs: Floats, last: Floats | None, pairs: Floats) -> None:
        span = self._span
        self._set_last_rows(probs, last)
        moves = np.zeros((len(probs), 2, probs.shape[1])) if pairs.size else _NO_MOVES
        jumps.backward(self._weights, self._landing, span.bounds, self.tables, probs, moves)
        if pairs.size:
            wanted = moves[span.low : span.high].reshape(-1, pairs.shape[1])
            Block.of_rows("moves", wanted, span.wanted.start).scale(self._problem.pair_weights)
            pairs += wanted if len(pairs) > 1 else wanted.sum(axis=0)

    def _fill_by_lag(self, lag: int, out: Floats) -> None:
        jumps.smooth_by_lag(self._weights, self._landing, self.tables, lag, out, _NO_MOVES)

    def _draw(self, uniforms: Floats, paths: Ints) -> None:
        jumps.sample(self._weights, self._landing, self._span.bounds, self.tables, uniforms, paths)


@viterbi_pass.register(Jumps)
class _ViterbiPass:
    def __init__(self, transitions: Jumps, problem: Problem, span: Span) -> None:
        self._span = span
        self._n_states = problem.n_states
        n_rows = span.stop - span.start
        initial = padded(wide.log(problem.initial.wide), -np.inf)
        self._scores = scratch("predicted", (n_rows + 1, len(initial)))
        self._origins = scratch("origins", (n_rows,), np.intp)
        self._stayed = scratch("pointers", (n_rows, len(initial)), np.int32)
        evidence = flat(problem.evidence.many_rows(span.start, span.stop, problem.n_states))
        self.log_scales = scratch("log_scales", (n_rows,))
        jumps.viterbi(
            np.array(transitions.chances(span.start, span.stop).logs),
            padded(wide.log(transitions.wide_vectors[1]), -np.inf),
            np.arange(len(initial), dtype=np.float64) * viterbi.TIE_BREAK,
            evidence,
            span.bounds,
            initial if span.entry is None else padded(span.entry, -np.inf),
            initial,
            self._scores,
            self._origins,
            self._stayed,
            self.log_scales,
        )
        self.possible = bool(self.log_scales[span.bounds[1:] - 1].min() > -np.inf)

    def message(self, row: int) -> Floats:
        return self._scores[row, : self._n_states].copy()

    def trace_back(self, last: Ints | None) -> Ints:
        path = self._origins.copy()
        if last is not None:
            path[-1:] = last
        jumps.trace_back(self._origins, self._stayed, self._span.bounds, path)
        return path


@kernels_in_order.register
def _sweeps(transitions: Jumps) -> Callable[[Span], dict[int, Sweep]]:
    def sweeps(span: Span) -> dict[int, Sweep]:
        chances = transitions.chances(span.start, span.stop).coarse
        origins, landing = transitions.padded_vectors
        return {
            FORWARDS: partial(ordered.sweep_jumps, chances, origins, landing),
            BACKWARDS: partial(ordered.sweep_jumps, chances, landing, origins),
        }

    return sweeps


@moves_in_order.register
@np.errstate(under="ignore")
def _moves(transitions: Jumps, problem: Problem, span: Span, filtered: Floats, ratios: Floats) -> Moves:
    n_moves = len(filtered) - 1
    chances = transitions.chances(span.start, span.stop).coarse[:n_moves]
    moves = scratch("moves", (span.high, 2, filtered.shape[1]))
    moves[:n_moves, STAY] = filtered[:-1] * chances[:, [STAY]] * ratios[1:]
    jumped = filtered[:-1].sum(axis=1, keepdims=True) * chances[:, [JUMP]]
    moves[:n_moves, JUMP] = jumped * transitions.landing * ratios[1:]
    moves[span.ends - 1] = 0
    each = Block.of_rows("moves", moves.reshape(span.high, -1), span.start)
    each.scale(problem.pair_weights)
    return Moves(each.rows().sum(axis=0), each)


@best_paths.register
def _best_paths(transitions: Jumps, problem: Problem, n: int) -> Ranked:
    """A state's best paths come from itself or from the n + 1 leaders, so those are its only links."""
    size = problem.n_states
    count = min(n + 1, size) + 1
    links = Links(count * np.arange(size + 1, dtype=np.uint32), np.zeros(size * count, np.uint32), False)
    chances = np.array(transitions.chances(0, problem.n_rows).logs)
    ends = wide.log(problem.initial.wide), wide.log(problem.wide_final)
    landing = wide.log(transitions.wide_vectors[1])
    return by_lists(problem, n, links, np.empty((1, size * count)), *ends, (chances, landing))
