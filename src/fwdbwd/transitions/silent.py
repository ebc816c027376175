"""States that emit nothing, between the steps."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.sequences import Sequences
from fwdbwd.engine import wide
from fwdbwd.engine.problem import Start
from fwdbwd.engine.routes import Ends, Routes
from fwdbwd.engine.transitions import Graph, Transitions, Weights
from fwdbwd.errors import FwdbwdError
from fwdbwd.parameters.declarations import Indices, Parameter, Quantity
from fwdbwd.parameters.part import Part, Tree
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.base import NO_COVARIATES, Transition
from fwdbwd.transitions.dynamics import Dynamics
from fwdbwd.transitions.matrix import Matrix


class _Passage:
    """The links out of the silent states, which come after the first n.

    It also serves a graph turned round.
    """

    def __init__(
        self, n: int, sources: Indices, targets: Indices, logs: Floats, order: Iterable[int]
    ) -> None:
        by_source = np.argsort(sources, kind="stable")
        bounds = np.searchsorted(sources[by_source], np.arange(n, max(order, default=0) + 2))
        self._links = {state: by_source[bounds[state - n] : bounds[state - n + 1]] for state in order}
        self._targets = targets
        self._logs = logs

    def spread(self, logs: Floats) -> Floats:
        """(states, any) log-weights, each with what the silent states pass on to it."""
        logs = logs.copy()
        for state, links in self._links.items():
            targets = self._targets[links]
            logs[targets] = np.logaddexp(logs[targets], logs[state] + self._logs[links, None])
        return logs

    @np.errstate(under="ignore")
    def traced(self, own: Floats, counts: Floats) -> tuple[Floats, Floats]:
        """From counts of where spread(own) arrives, those of each link on the way and of where it began."""
        arrived = self.spread(own[:, None])[:, 0]
        divisors = np.where(arrived > -np.inf, arrived, np.inf)
        counts = np.append(counts, np.zeros(len(own) - len(counts)))
        flows = np.zeros(len(self._logs))
        for state, links in reversed(self._links.items()):
            targets = self._targets[links]
            flows[links] = counts[targets] * np.exp(arrived[state] + self._logs[links] - divisors[targets])
            counts[state] += flows[links].sum()
        return flows, counts * np.exp(own - divisors)


def _in_order(matrix: Matrix, silent: Indices, names: tuple[Any, ...]) -> list[int]:
    """The silent states, each after those that lead to it."""
    graph = matrix.graph
    is_inner = (
        np.isin(graph.sources, silent) & np.isin(graph.targets, silent) & (matrix.constant_values("") > 0)
    )
    sorter = TopologicalSorter({state: [] for state in silent.tolist()})
    for source, target in zip(
        graph.sources[is_inner].tolist(), graph.targets[is_inner].tolist(), strict=True
    ):
        sorter.add(target, source)
    try:
        return list(sorter.static_order())
    except CycleError as error:
        cycle = " → ".join(checks.show(names[state]) for state in error.args[1][:20])
        raise FwdbwdError(
            f"the silent states {cycle} form a cycle, which the chain could go round for ever with no step; "
            "to end in a silent state, give it a row of zeros and a final of 1"
        ) from None


def silent_among(silent: Any, names: tuple[Any, ...]) -> Indices:
    """States by name or index, as sorted indices."""
    index_of = {label: index for labels in (range(len(names)), names) for index, label in enumerate(labels)}
    if isinstance(silent, list | np.ndarray) and any(isinstance(state, bool | np.bool) for state in silent):
        raise FwdbwdError("silent lists states by name or index; for a mask, give np.flatnonzero(mask)")
    given = checks.names("silent", [silent] if isinstance(silent, str | int) else silent, None)
    for state in given:
        if state not in index_of or isinstance(state, bool):
            raise FwdbwdError(f"{checks.show(state)} in silent is neither a state's name nor its index")
    return np.unique([index_of[state] for state in given]).astype(np.intp)


class Silent(Transition):
    """A matrix over all the states, as the moves between those that emit, which are its own states."""

    def __init__(self, matrix: Transition, silent: Indices, names: tuple[Any, ...]) -> None:
        if not isinstance(matrix, Matrix):
            raise FwdbwdError("silent states need one transition matrix, dense or sparse")
        if len(silent) == matrix.n_states:
            raise FwdbwdError("every state is silent; at least one must emit")
        self.matrix = matrix
        self.names = names
        self.emitting = np.delete(np.arange(matrix.n_states), silent)
        self.n_states = len(self.emitting)
        self.order = np.append(self.emitting, _in_order(matrix, silent, names))  # the engine's
        graph, places = matrix.graph, self.order.argsort()
        kept = np.flatnonzero(matrix.constant_values("") > 0)
        sources, targets = places[graph.sources[kept]], places[graph.targets[kept]]
        by_target = np.lexsort((sources, targets))
        self._kept = kept[by_target]
        self._whole = Graph(matrix.n_states, sources[by_target], targets[by_target])

    def children(self) -> Mapping[Any, Part]:
        return {"matrix": self.matrix}

    def parameters(self) -> dict[str, Parameter]:
        return {}

    @property
    def given(self) -> Any:
        return self.matrix.given

    @property
    def whole(self) -> Matrix:
        return self.matrix

    def all_names(self, names: tuple[Any, ...]) -> tuple[Any, ...]:
        return self.names

    @property
    def graph(self) -> Graph:
        return Graph.complete(self.n_states)

    @cached_property
    def _weights(self) -> Floats:
        return self.matrix.constant_values("")[self._kept]

    @cached_property
    def _passages(self) -> tuple[_Passage, _Passage]:
        """Forwards, and backwards."""
        whole, logs = self._whole, Weights(self._weights).logs
        order = range(self.n_states, whole.n_states)
        sources, targets = np.asarray(whole.sources, np.intp), np.asarray(whole.targets, np.intp)
        return (
            _Passage(self.n_states, sources, targets, logs, order),
            _Passage(self.n_states, targets, sources, logs, order[::-1]),
        )

    @cached_property
    def _log_stops(self) -> Floats:
        """Without stop probabilities, a sequence ends with its last step."""
        final = self.matrix.final
        return Weights(
            np.isin(self.order, self.emitting).astype(float) if final is None else final[self.order]
        ).logs

    @cached_property
    def _log_final(self) -> Floats:
        return self._passages[1].spread(self._log_stops[:, None])[: self.n_states, 0]

    @cached_property
    def final(self) -> Floats | None:  # type: ignore[override]
        return None if self.wide_final is None else wide.plain(self.wide_final)

    @cached_property
    def wide_final(self) -> Floats | None:
        return None if self.matrix.final is None else wide.exp(self._log_final)

    def log_silent_ends(self, initial: Floats) -> Floats:
        """Of stopping in each state before anything has been emitted, in the engine's order."""
        logs = self._passages[0].spread(Weights(initial[self.order, None]).logs)[:, 0] + self._log_stops
        logs[: self.n_states] = -np.inf
        return np.asarray(logs)

    def log_starts(self, initial: Floats) -> Floats:
        """Of the state that emits first, from the start over all the states."""
        return self._passages[0].spread(Weights(initial[self.order, None]).logs)[: self.n_states, 0]

    @cached_property
    def _eliminated(self) -> Transitions:
        whole, size = self._whole, self.n_states
        what = f"this, which needs every move between the {size:,} states that emit,"
        checks.fits_in_memory(
            what, 48.0 * size * whole.n_states, "use log_likelihood, filter, smooth or viterbi"
        )
        logs = np.full((whole.n_states, size), -np.inf)
        direct = whole.sources < size
        logs[whole.targets[direct], whole.sources[direct]] = Weights(self._weights[direct]).logs
        return Transitions(
            self.graph,
            Weights(self._passages[0].spread(logs)[:size].reshape(1, -1).clip(max=0), are_logs=True),
        )

    @property
    def constant(self) -> Transitions:
        return self._eliminated

    def weights(self, covariates: Floats) -> Weights:
        return self._eliminated.leaving(0, 1)

    def routes(self, initial: Floats) -> Routes:
        own = Ends(Weights(initial[self.order]).logs, self._log_stops)
        return Routes(
            self._whole,
            self._weights,
            own,
            Ends(self.log_starts(initial), self._log_final),
            lambda: self._eliminated,
        )

    def restricted(self, allowed: NDArray[np.bool]) -> Self:
        return type(self)(self.matrix.restricted(allowed), self.order[self.n_states :], self.names)

    def _of_matrix(self, flows: Floats, stops: Floats) -> Tree:
        links = np.zeros((1, self.matrix.graph.n_links))
        links[0, self._kept] = flows
        return {"matrix": self.matrix.statistics(NO_COVARIATES, links, stops[self.order.argsort()])}

    def statistics(self, covariates: Floats, moves: Floats, stops: Floats) -> Tree:
        """moves: along the links of the engine's graph of all the states."""
        flows, ended = self._passages[1].traced(self._log_stops, stops)
        return self._of_matrix(moves[0] + flows, ended)

    def before_first_rows(self, initial: Floats, counts: Floats) -> tuple[Floats, Tree]:
        """counts: of the first states that emit, and perhaps then of the silent ones that end empty
        sequences.
        """
        flows, began = self._passages[0].traced(Weights(initial[self.order]).logs, counts)
        stops = np.zeros(len(began))
        stops[self.n_states : len(counts)] = counts[self.n_states :]
        return began[self.order.argsort()], self._of_matrix(flows, stops)

    def gradient(self, statistics: Tree) -> Tree:
        return {"matrix": self.matrix.gradient(statistics["matrix"])}

    @property
    def has_update(self) -> bool:
        return True

    def over_all(self, rows: list[Quantity]) -> list[Quantity]:
        places = self.order.argsort().clip(max=self.n_states)
        return [row._replace(values=np.append(row.values, np.nan)[places]) for row in rows]

    def move_probabilities(self, names: tuple[Any, ...]) -> list[Quantity]:
        return self.matrix.move_probabilities(names)

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        return []


class SilentDynamics(Dynamics, kind=Silent):
    """Its start is a vector over all the states."""

    transition: Silent

    @cached_property
    def _routes(self) -> Routes:
        return self.transition.routes(self.start.given)

    def leaving(self, data: Sequences, from_origin: bool = False) -> Routes:
        return self._routes

    def log_origins(self, inputs: Floats) -> Floats:
        return self._routes.folded.initial[None]

    @cached_property
    def common_start(self) -> Start:
        return Start(wide.exp(self._routes.folded.initial))

    @cached_property
    def log_empty(self) -> float:
        total = float(np.logaddexp.reduce(self.transition.log_silent_ends(self.start.given)))
        return total if total > -np.inf else 0.0

    def of_empty_sequences(self, count: float) -> tuple[Any, Any]:
        shares = np.exp(self.transition.log_silent_ends(self.start.given) - self.log_empty)
        return self.transition.before_first_rows(self.start.given, count * shares)

    def before_first_rows(self, inputs: Floats, counts: Floats) -> tuple[Floats, Any]:
        return self.transition.before_first_rows(self.start.given, counts.sum(axis=0))

    def first_state(self, steps: Sequences, rng: np.random.Generator) -> int | None:
        starts = np.exp(self.log_origin_of(steps))
        return None if rng.random() > starts.sum() else int(rng.choice(len(starts), p=starts / starts.sum()))
