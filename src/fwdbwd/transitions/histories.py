"""A chain whose states are histories of another's, for an emission that remembers."""

from functools import lru_cache
from typing import Any

import numpy as np

from fwdbwd.data.sequences import Sequences
from fwdbwd.engine.transitions import Graph, Weights
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.base import Transition
from fwdbwd.transitions.dynamics import Dynamics


@lru_cache(maxsize=8)
def _links(graph: Graph, n_histories: int) -> tuple[Graph, Indices]:
    """The graph between histories, and the link behind each of its own. A move drops the oldest state."""
    size = graph.n_states
    n_pasts = n_histories // size
    targets = np.arange(n_histories).repeat(size)
    sources = targets % n_pasts * size + np.tile(np.arange(size), n_histories)
    behind = np.asarray(graph.find(sources // n_pasts, targets // n_pasts), np.intp)
    return Graph(n_histories, sources[behind >= 0], targets[behind >= 0]), behind[behind >= 0]


class HistoryTransition(Transition):
    """Its statistics are those of the plain transition."""

    def __init__(self, plain: Transition, n_histories: int) -> None:
        self.plain = plain
        self.n_states = n_histories
        self.covariates = plain.covariates
        self.final = None if plain.final is None else plain.final.repeat(n_histories // plain.n_states)
        self._graph, self._behind = _links(plain.graph, n_histories)

    @property
    def graph(self) -> Graph:
        return self._graph

    @property
    def inputs(self) -> tuple[Any, ...]:
        return self.plain.inputs

    @property
    def stationary_inputs(self) -> tuple[Any, ...]:
        return self.plain.stationary_inputs

    def weights(self, covariates: Floats) -> Weights:
        return self.plain.weights(covariates).of_links(self._behind)

    def prepared(self, data: Sequences, initial_time: int, steps_before: int | None = None) -> Sequences:
        return self.plain.prepared(data, initial_time, steps_before)

    def by_state(self, values: Floats) -> Floats:
        """Numbers for each history on a last axis, summed for each present state."""
        size = self.plain.n_states
        return np.asarray(values.reshape(*values.shape[:-1], size, self.n_states // size).sum(axis=-1))

    def by_link(self, values: Floats) -> Floats:
        """Likewise for (n, links)."""
        sums = np.zeros((self.plain.graph.n_links, len(values)))
        np.add.at(sums, self._behind, values.T)
        return sums.T

    def statistics(self, covariates: Floats, moves: Floats, stops: Floats) -> Any:
        return self.plain.statistics(covariates, self.by_link(moves), self.by_state(stops))


class HistoryDynamics(Dynamics):
    """A sequence opens as if its first state had always held. The rows that could tell are not scored."""

    transition: HistoryTransition

    def __init__(self, plain: Dynamics, transition: HistoryTransition) -> None:
        super().__init__(plain.start, transition, plain.initial_time, plain.evidence_of)
        self._plain = plain
        self.starts_differ = plain.starts_differ
        self.reads_first_rows = True
        size = plain.graph.n_states
        self.lasting = np.arange(size) * ((transition.n_states - 1) // max(size - 1, 1))

    def log_starts(self, inputs: Floats) -> Floats:
        plain = self._plain.log_starts(inputs)
        logs = np.full((len(plain), self.transition.n_states), -np.inf)
        logs[:, self.lasting] = plain
        return logs

    def before_first_rows(self, inputs: Floats, counts: Floats) -> tuple[Floats, Any]:
        return self._plain.before_first_rows(inputs, self.transition.by_state(counts))
