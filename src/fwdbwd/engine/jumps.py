"""Transitions that stay or jump, which the engine solves without a list of their links."""

from functools import cached_property

import numpy as np

from fwdbwd.engine import wide
from fwdbwd.engine.scratch import padded
from fwdbwd.engine.transitions import ByRows, Graph, Transitions, Weights, reversed_weights, weights_at
from fwdbwd.kernels.jit import Floats, Ints
from fwdbwd.kernels.jumps import JUMP, STAY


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
        graph = Graph(self.graph.n_states, self.graph.sources, self.graph.targets)

        def weights(start: int, stop: int) -> Weights:
            return link_weights(self.chances(start, stop), self.origins, self.landing)

        return Transitions(graph, weights if self.vary else weights(0, 1))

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
