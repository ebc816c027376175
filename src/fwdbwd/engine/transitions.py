"""Transition matrices in the form that kernels read: a list of links, and a weight for each."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwdbwd.engine import wide
from fwdbwd.engine.scratch import flat, kernel_array
from fwdbwd.errors import counting_from
from fwdbwd.kernels.jit import Floats, Ints
from fwdbwd.kernels.scaled import exp_weights
from fwdbwd.kernels.sweep import Links
from fwdbwd.kernels.tiles import interleave
from fwdbwd.kernels.walk import walk
from fwdbwd.support import checks

_DENSE_SHARE = 0.4  # above this share of non-zeros, multiplying by the zeros is quicker than skipping them
_BYTES_PER_LINK = 100
_BLOCK_LINKS = 1 << 20


def _links(n_states: int, sources: Ints, targets: Ints) -> Links:
    starts = np.searchsorted(targets, np.arange(n_states + 1))
    return Links(starts.astype(np.uint32), sources.astype(np.uint32), len(sources) == n_states**2)


class Graph:
    """Which states lead to which. Links are ordered by target, then by source."""

    def __init__(self, n_states: int, sources: Ints, targets: Ints) -> None:
        self.n_states, self.sources, self.targets = n_states, sources, targets
        self.n_links = len(sources)

    @cached_property
    def incoming(self) -> Links:
        return _links(self.n_states, self.sources, self.targets)

    @staticmethod
    def is_dense(possible: NDArray[Any]) -> bool:
        return bool(np.count_nonzero(possible) > _DENSE_SHARE * possible.size)

    @staticmethod
    def of(possible: NDArray[Any]) -> "Graph":
        """The graph of a square array's non-zeros, or the complete graph if they are many."""
        if Graph.is_dense(possible):
            return Graph.complete(len(possible))
        targets, sources = np.nonzero(possible.T)
        return Graph(len(possible), sources, targets)

    @staticmethod
    @lru_cache(maxsize=4)
    def complete(n_states: int) -> "Graph":
        return _Complete(n_states)

    @cached_property
    def by_source(self) -> Ints:
        """The order of the links in `outgoing`."""
        return np.argsort(self.sources, kind="stable")

    @cached_property
    def outgoing(self) -> Links:
        """The links of the transposed matrix."""
        return _links(self.n_states, self.targets[self.by_source], self.sources[self.by_source])

    @cached_property
    def columns(self) -> tuple[Ints, Ints]:
        """Each link's number, in the order of `incoming` and in that of `outgoing`."""
        return np.arange(self.n_links, dtype=np.uint32), self.by_source.astype(np.uint32)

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

    @cached_property
    def cells(self) -> Ints:
        """Each link's place in a flat matrix."""
        return self.sources * self.n_states + self.targets

    def gather(self, matrices: Floats, out: Floats | None = None) -> Floats:
        """(..., K, K) matrices as (..., links) values."""
        cells = matrices.reshape(*matrices.shape[:-2], self.n_states**2)
        return np.asarray(cells.take(self.cells, axis=-1, out=out, mode="clip"))  # which skips a buffer

    def scatter(self, values: Floats, out: Floats | None = None) -> Floats:
        """The inverse of gather. `out` must be zero where there is no link."""
        out = np.zeros((*values.shape[:-1], self.n_states, self.n_states)) if out is None else out
        out[..., self.sources, self.targets] = values
        return out


class _Complete(Graph):
    """Its links are listed only when they are needed, which for a stay-or-jump chain may be never."""

    def __init__(self, n_states: int) -> None:
        self.n_states = n_states
        self.n_links = n_states**2

    @cached_property
    def sources(self) -> Ints:  # type: ignore[override]
        what = f"this, which needs every move between {self.n_states:,} states,"
        checks.fits_in_memory(what, _BYTES_PER_LINK * self.n_links, "use fewer states")
        return np.tile(np.arange(self.n_states), self.n_states)

    @cached_property
    def targets(self) -> Ints:  # type: ignore[override]
        return np.arange(len(self.sources)) // self.n_states


class Weights:
    """The links' weights, (1 or steps, links), each at most 1, in every form that a kernel needs."""

    def __init__(self, values: Floats, *, are_logs: bool = False) -> None:
        self._values, self._are_logs = values, are_logs

    def picked(self, rows: Ints, links: Ints) -> "Weights":
        return Weights(self._values[np.ix_(rows, links)], are_logs=self._are_logs)

    def of_rows(self, rows: Ints) -> "Weights":
        return Weights(self._values.take(rows, axis=0), are_logs=self._are_logs)

    def of_links(self, links: Ints) -> "Weights":
        return Weights(self._values.take(links, axis=1), are_logs=self._are_logs)

    @np.errstate(divide="ignore")
    def logs_at(self, cells: Ints) -> Floats:
        """Some of the logarithms, by their flat places."""
        values = self._values.take(cells)
        return values if self._are_logs else np.log(values)

    @cached_property
    def plain(self) -> Floats:
        return wide.plain(wide.exp(self._values)) if self._are_logs else self._values

    @cached_property
    def coarse(self) -> Floats:
        """As plain, and quicker. Any below 1e-290 may be raised to that, which the scaled kernels allow."""
        if not self._are_logs:
            return flat(self._values).reshape(self._values.shape)
        weights = np.empty(self._values.shape)
        exp_weights(flat(self._values), weights.reshape(-1))
        return weights

    @cached_property
    def logs(self) -> Floats:
        with np.errstate(divide="ignore"):
            return self._values if self._are_logs else np.log(self._values)

    @cached_property
    def plain_and_wide(self) -> Floats:
        split = wide.exp(self._values) if self._are_logs else wide.of(self._values)
        return np.concatenate([self.plain[None], split])


ByRows = Weights | Callable[[int, int], Weights]


def weights_at(weights: ByRows, start: int, stop: int) -> Weights:
    return weights if isinstance(weights, Weights) else weights(start, stop)


def reversed_weights(weights: ByRows, n_rows: int, order: Ints) -> ByRows:
    """For the rows from last to first, with the links in another order."""
    if isinstance(weights, Weights):
        return weights.picked(np.array([0]), order)

    def leaving(start: int, stop: int) -> Weights:
        rows = np.maximum(n_rows - 2 - np.arange(start, stop), 0)  # no link leaves the last row
        return weights(rows[-1], rows[0] + 1).picked(rows - rows[-1], order)

    return leaving


class Transitions:
    """One matrix for all steps, or a function that gives the matrices out of rows start..stop.

    fill(start, stop, tile): a quicker way to write the same matrices into a tile. fill_logs: the same for
    their logarithms, which says whether it could.
    """

    has_links = True  # whether a step is a plain sum over the links of its graph

    def __init__(
        self,
        graph: Graph,
        weights: ByRows,
        fill: Callable[[int, int, Floats], None] | None = None,
        fill_logs: Callable[[int, int, Floats], bool] | None = None,
    ) -> None:
        self.graph = graph
        self.vary = not isinstance(weights, Weights)
        self._weights = weights
        self._fill, self._fill_logs = fill, fill_logs

    @property
    def n_counts(self) -> int:
        """How many kinds of move an E-step counts, and about how many products a step takes."""
        return self.graph.n_links

    @property
    def cells_per_row(self) -> int:
        return self.graph.n_links if self.vary else 0

    @property
    def by_links(self) -> "Transitions":
        """The same, for a job that needs every link."""
        return self

    @property
    def for_states(self) -> "Transitions":
        """The same in its quickest form, for a job that counts no moves."""
        return self

    def arrivals(self, counts: Floats) -> Floats:
        """The moves into each state, from an E-step's counts."""
        return np.asarray(np.bincount(self.graph.targets, counts, self.graph.n_states), np.float64)

    def fill(self, start: int, stop: int, tile: Floats) -> None:
        if self._fill is None:
            interleave(flat(self.leaving(start, stop).coarse), tile)
        else:
            self._fill(start, stop, tile)

    def fill_logs(self, start: int, stop: int, tile: Floats) -> None:
        if not (self._fill_logs and self._fill_logs(start, stop, tile)):
            interleave(flat(self.leaving(start, stop).logs), tile)

    @cached_property
    def can_forget(self) -> bool:
        """False if the structure keeps the start in mind: it is periodic, or has cycles that lie apart."""
        if self.vary:
            return True
        graph, possible = self.graph, self.leaving(0, 1).plain[0] > 0
        if graph.incoming.dense and possible.all():
            return True
        from scipy.sparse import csgraph, csr_array

        # Older versions of SciPy take only 32-bit indices here.
        sources, targets = (each[possible].astype(np.int32) for each in (graph.sources, graph.targets))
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
        return Transitions(transposed, reversed_weights(self._weights, n_rows, order))

    def leaving(self, start: int, stop: int) -> Weights:
        return weights_at(self._weights, start, stop)

    def block_rows(self, n_rows: int) -> int:
        """How many rows to make the weights for at a time."""
        return max(_BLOCK_LINKS // (self.cells_per_row + 1) if self.vary else n_rows, 1)

    def log_terms(self, path: Ints, bounds: Ints) -> Floats:
        """For each row, what entering its state adds to the log-probability of a path."""
        terms, block = np.empty(len(path)), self.block_rows(len(path))
        for start in range(0, len(path) - 1, block):
            with counting_from(start):
                terms[start + 1 : start + 1 + block] = self.log_weights_along(
                    start, path[start : start + block + 1]
                )
        terms[bounds[:-1]] = 0
        return terms

    def log_weights_along(self, start: int, path: Ints) -> Floats:
        """Of the moves of a path whose first state is in row `start`."""
        links = self.graph.find(path[:-1], path[1:])
        logs = self.leaving(start, start + len(links)).logs
        rows = np.flatnonzero(links >= 0)
        found = np.full(len(links), -np.inf)
        found[rows] = logs[rows if self.vary else 0, links[rows]]
        return found

    def walk(self, start: int, stops: Floats, uniforms: Floats, path: Ints) -> int:
        """Draw such a path from its first state, and return how many states it has before it stops."""
        weights = kernel_array(self.leaving(start, start + len(path) - 1).plain)
        return walk(self.graph.outgoing, self.graph.columns[1], weights, stops, uniforms, path)
