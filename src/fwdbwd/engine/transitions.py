"""Transition matrices in the form that kernels read: a list of links, and a weight for each."""

from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np

from fwdbwd.engine import wide
from fwdbwd.kernels.jit import Floats, Ints
from fwdbwd.kernels.sweep import Links

_DENSE_SHARE = 0.4  # above this share of non-zeros, multiplying by the zeros is quicker than skipping them


def _links(n_states: int, sources: Ints, targets: Ints) -> Links:
    starts = np.searchsorted(targets, np.arange(n_states + 1))
    return Links(starts.astype(np.uint32), sources.astype(np.uint32), len(sources) == n_states**2)


class Graph:
    """Which states lead to which. Links are ordered by target, then by source."""

    def __init__(self, n_states: int, sources: Ints, targets: Ints) -> None:
        self.n_states, self.sources, self.targets = n_states, sources, targets
        self.incoming = _links(n_states, sources, targets)

    @staticmethod
    def of(possible: Floats) -> "Graph":
        """The graph of a square array's non-zeros, or the complete graph if they are many."""
        if np.count_nonzero(possible) > _DENSE_SHARE * possible.size:
            return Graph.complete(len(possible))
        targets, sources = np.nonzero(possible.T)
        return Graph(len(possible), sources, targets)

    @staticmethod
    @lru_cache(maxsize=4)
    def complete(n_states: int) -> "Graph":
        targets, sources = np.divmod(np.arange(n_states**2), n_states)
        return Graph(n_states, sources, targets)

    @cached_property
    def by_source(self) -> Ints:
        """The order of the links in `outgoing`."""
        return np.argsort(self.sources, kind="stable")

    @cached_property
    def outgoing(self) -> Links:
        """The links of the transposed matrix."""
        return _links(self.n_states, self.targets[self.by_source], self.sources[self.by_source])

    @cached_property
    def ones(self) -> Floats:
        return np.ones(self.n_states)

    @cached_property
    def origins(self) -> Floats:
        return self.sources.astype(np.float64)

    def find(self, sources: Ints, targets: Ints) -> Ints:
        """The index of each of these links, or -1 where there is none."""
        keys = np.append(self.targets * self.n_states + self.sources, self.n_states**2)
        wanted = targets * self.n_states + sources
        links = np.searchsorted(keys, wanted)
        return np.where(keys[links] == wanted, links, -1)

    def aligned(self, other: "Graph", values: Floats) -> Floats:
        """Values for another graph's links, on the links of this one."""
        return values if other is self else np.append(values, 0)[other.find(self.sources, self.targets)]

    def sum_by_source(self, values: Floats) -> Floats:
        return np.asarray(np.bincount(self.sources, values, self.n_states), np.float64)

    def gather(self, matrices: Floats) -> Floats:
        """(..., K, K) matrices as (..., links) values."""
        return np.ascontiguousarray(matrices[..., self.sources, self.targets])

    def scatter(self, values: Floats, out: Floats | None = None) -> Floats:
        """The inverse of gather. `out` must be zero where there is no link."""
        out = np.zeros((*values.shape[:-1], self.n_states, self.n_states)) if out is None else out
        out[..., self.sources, self.targets] = values
        return out


class Weights:
    """The links' weights, (1 or steps, links), each at most 1, in every form that a kernel needs."""

    def __init__(self, values: Floats, *, are_logs: bool = False) -> None:
        self._values, self._are_logs = values, are_logs

    def picked(self, rows: Ints, links: Ints) -> "Weights":
        return Weights(self._values[np.ix_(rows, links)], are_logs=self._are_logs)

    @cached_property
    def plain(self) -> Floats:
        return wide.plain(wide.exp(self._values)) if self._are_logs else self._values

    @cached_property
    def logs(self) -> Floats:
        with np.errstate(divide="ignore"):
            return self._values if self._are_logs else np.log(self._values)

    @cached_property
    def plain_and_wide(self) -> Floats:
        split = wide.exp(self._values) if self._are_logs else wide.of(self._values)
        return np.concatenate([self.plain[None], split])


class Transitions:
    """One matrix for all steps, or a function that gives the matrices out of rows start..stop."""

    def __init__(self, graph: Graph, weights: Weights | Callable[[int, int], Weights]) -> None:
        self.graph, self._weights = graph, weights
        self.vary = not isinstance(weights, Weights)

    @cached_property
    def can_forget(self) -> bool:
        """False if the structure keeps the start in mind: it is periodic, or has cycles that lie apart."""
        if self.vary:
            return True
        graph, possible = self.graph, self.leaving(0, 1).plain[0] > 0
        if graph.incoming.dense and possible.all():
            return True
        from scipy.sparse import csgraph, csr_array

        sources, targets = graph.sources[possible], graph.targets[possible]
        matrix = csr_array((np.ones(len(sources)), (sources, targets)), shape=(graph.n_states,) * 2)
        groups = csgraph.connected_components(matrix, connection="strong")[1]
        on_cycle = groups[sources] == groups[targets]
        if len(set(groups[sources[on_cycle]])) != 1:
            return False
        sources, targets = sources[on_cycle], targets[on_cycle]
        depths = csgraph.dijkstra(matrix, indices=sources[0])
        return bool(np.gcd.reduce((depths[sources] + 1 - depths[targets]).astype(int)) == 1)

    def reversed(self, n_rows: int) -> "Transitions":
        graph, order = self.graph, self.graph.by_source
        transposed = Graph(graph.n_states, graph.targets[order], graph.sources[order])
        if not self.vary:
            return Transitions(transposed, self.leaving(0, 1).picked(np.array([0]), order))

        def leaving(start: int, stop: int) -> Weights:
            rows = np.maximum(n_rows - 2 - np.arange(start, stop), 0)  # no link leaves the last row
            return self.leaving(rows[-1], rows[0] + 1).picked(rows - rows[-1], order)

        return Transitions(transposed, leaving)

    def leaving(self, start: int, stop: int) -> Weights:
        return self._weights if isinstance(self._weights, Weights) else self._weights(start, stop)
