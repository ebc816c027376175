"""Transition probabilities that are given outright: one matrix, dense or sparse."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fwdbwd.engine.transitions import Graph, Weights
from fwdbwd.errors import FwdbwdError
from fwdbwd.parameters.declarations import Indices, Parameter, Quantity, View
from fwdbwd.parameters.domains import Simplex
from fwdbwd.parameters.part import Tree
from fwdbwd.parameters.settling import Settle
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.base import Transition

_LARGEST_DENSE_RESULT = 1000
_BYTES_PER_ENTRY = 32


def is_sparse(matrix: object) -> bool:
    return type(matrix).__module__.startswith("scipy.sparse")  # without importing SciPy


def require_square(shape: tuple[int, ...], name: str = "transition") -> None:
    if len(shape) < 2 or shape[-1] != shape[-2] or not shape[-1]:
        checks.wrong_shape(name, shape, "square", "with a row and a column for each state")


def checked_final(final: object, n_states: int) -> Floats:
    stops = checks.non_negative("final", final, 1)
    if len(stops) != n_states:
        checks.wrong_shape("final", stops.shape, (n_states,), "with an entry for each row of transition")
    return stops


def _sparse_links(transition: Any) -> tuple[Graph, Floats]:
    from scipy import sparse

    require_square(transition.shape)
    try:
        if transition.dtype.kind not in "biuf":
            raise ValueError(f"its values are {transition.dtype}")
        copy = transition.copy()
        if hasattr(copy, "check_format"):
            copy.check_format(full_check=True)
        entries = copy.tocoo()
        matrix = sparse.coo_array((entries.data.astype(np.float64), entries.coords), shape=copy.shape).tocsc()
    except ValueError as error:
        raise FwdbwdError(f"transition is not a valid sparse matrix: {error}") from None
    matrix.eliminate_zeros()
    size = matrix.shape[0]
    sources = matrix.indices.astype(np.intp)
    targets = np.repeat(np.arange(size), np.diff(matrix.indptr))
    bad = np.flatnonzero(~(np.isfinite(matrix.data) & (matrix.data > 0)))
    if len(bad):
        place = checks.place("transition", (sources[bad[0]], targets[bad[0]]))
        raise FwdbwdError(f"{place} is {matrix.data[bad[0]]}; it must be a probability")
    return Graph(size, sources, targets), matrix.data


def row_divisors(sums: Floats, errors: Any, final: Floats | None, first: int = 0) -> Floats:
    """errors: a function that gives what rounding explains in each row."""
    if final is None:
        return checks.row_divisors("transition", sums, errors, first=first)
    return checks.row_divisors(
        "transition",
        sums + final,
        lambda: errors() + checks.rounding_errors(final),
        ", with its final,",
        first,
    )


def given_matrix(transition: Any, final: object) -> "Matrix":
    """The transition for an array or a sparse matrix, checked."""
    if is_sparse(transition):
        return Matrix(*_sparse_links(transition), final, sparse=True)
    if isinstance(transition, np.ndarray):
        what = f"a dense transition of shape {transition.shape}"
        checks.fits_in_memory(what, _BYTES_PER_ENTRY * transition.size, "use scipy.sparse")
    matrix = checks.non_negative("transition", transition, 2, 3)
    require_square(matrix.shape)
    graph = Graph.of(matrix)
    return Matrix(graph, graph.gather(matrix), final, sparse=False)


class Matrix(Transition):
    """One matrix for all steps. Its one parameter holds each link's probability, then any of stopping."""

    transition: Floats

    def __init__(self, graph: Graph, values: Floats, final: object, sparse: bool) -> None:
        self.n_states = graph.n_states
        self._graph = graph
        self._sparse = sparse
        stops = None if final is None else checked_final(final, self.n_states)
        divisors = row_divisors(
            graph.sum_by_source(values), lambda: graph.sum_by_source(checks.rounding_errors(values)), stops
        )
        self._rows = graph.sources if stops is None else np.append(graph.sources, np.arange(self.n_states))
        self.transition = (values if stops is None else np.append(values, stops)) / divisors[self._rows]

    @property
    def graph(self) -> Graph:
        return self._graph

    @property
    def _links(self) -> Floats:
        return self.transition[: len(self._graph.sources)]

    @property
    def final(self) -> Floats | None:  # type: ignore[override]
        stops = self.transition[len(self._graph.sources) :]
        return stops if len(stops) else None

    def weights(self, covariates: Floats) -> Weights:
        return Weights(np.array(self._links[None]))

    @property
    def given(self) -> Any:
        if self._sparse:
            return self.sparse_matrix(np.array(self._links))
        matrix = self._graph.scatter(self._links)
        matrix.flags.writeable = False
        return matrix

    def as_matrix(self, values: Floats) -> Any:
        large = self._sparse and self.n_states > _LARGEST_DENSE_RESULT
        return self.sparse_matrix(values) if large else self._graph.scatter(values)

    def _views(self) -> dict[str, View]:
        graph, n_links = self._graph, len(self._graph.sources)
        views = {
            "transition": View((self.n_states,) * 2, 2, (graph.sources, graph.targets), np.arange(n_links))
        }
        if self.final is not None:
            views["final"] = View.of(n_links + np.arange(self.n_states), 1)
        return views

    def parameters(self) -> dict[str, Parameter]:
        exists = (self.transition > 0) | (np.arange(len(self.transition)) >= len(self._graph.sources))
        domain = Simplex(self._rows)
        return {
            "transition": Parameter(domain, 2, value=self.transition, exists=exists, named_parts=self._views)
        }

    def taken(self, states: Indices) -> Self:
        """The links keep their places in the graph, even those that a fit has brought to 0."""
        new_number = np.argsort(states)
        sources, targets = new_number[self._graph.sources], new_number[self._graph.targets]
        order = np.lexsort((sources, targets))
        graph = (
            self._graph
            if self._graph.incoming.dense
            else Graph(self.n_states, sources[order], targets[order])
        )
        if self.final is not None:
            order = np.append(order, len(order) + states)
        rows = np.append(graph.sources, np.arange(self.n_states))[: len(order)]
        return self._changed(_graph=graph, _rows=rows, transition=self.transition[order])

    def with_matrix(self, matrix: Any, final: Floats | None = None) -> Self:
        """The same links, with their probabilities from a dense or sparse matrix."""
        links = np.asarray(matrix[self._graph.sources, self._graph.targets]).ravel()
        return self._changed(transition=links if final is None else np.append(links, final))

    def guessed(self, shares: Floats, covariates: Floats) -> Self:
        assert self.final is None, "no fit from nothing has stops"
        links = self._graph.gather(shares) * (self.transition > 0)
        return self._changed(transition=links / self._graph.sum_by_source(links)[self._rows])

    def loosened(self, template: Transition, share: float) -> Self:
        if not isinstance(template, Matrix):
            return self
        return self._changed(transition=(1 - share) * self.transition + share * template.transition)

    def restricted(self, allowed: NDArray[np.bool]) -> Self:
        links = self._links * allowed[self._graph.sources, self._graph.targets]
        before, left = self._graph.sum_by_source(self._links), self._graph.sum_by_source(links)
        if ((left == 0) & (before > 0)).any():
            raise FwdbwdError(
                f"allowed rules out every move of state {np.argmax((left == 0) & (before > 0))}"
            )
        links *= (before / np.where(left > 0, left, 1))[self._graph.sources]
        matrix = self.sparse_matrix(links) if self._sparse else self._graph.scatter(links)
        return given_matrix(matrix, self.final)  # type: ignore[return-value]

    def statistics(self, covariates: Floats, moves: Floats, stops: Floats) -> Floats:
        return np.asarray(moves[0] if self.final is None else np.append(moves[0], stops))

    def gradient(self, statistics: Floats) -> Tree:
        return {"transition": statistics}

    @property
    def has_update(self) -> bool:
        return True

    def update(self, statistics: Floats, settle: Settle) -> Tree:
        return {"transition": settle.shares("transition", statistics, self.transition, self._rows)}

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        return []
