"""Visits whose lengths have laws of their own: semi-Markov chains."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fwdbwd.data.sequences import Sequences
from fwdbwd.emissions.base import Emission
from fwdbwd.emissions.per_state import PerState
from fwdbwd.engine.transitions import Graph
from fwdbwd.engine.visits import NO_MATRIX, Visits
from fwdbwd.errors import FwdbwdError
from fwdbwd.parameters.declarations import Indices, Move, Parameter, Predicted, Quantity, View
from fwdbwd.parameters.domains import Link, Simplex
from fwdbwd.parameters.part import Tree
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats
from fwdbwd.transitions import first_laws, lengths
from fwdbwd.transitions.base import NO_COVARIATES, Allowed, Diagram, Transition, allowed_moves
from fwdbwd.transitions.dynamics import Dynamics
from fwdbwd.transitions.length_curves import fill_tables
from fwdbwd.transitions.length_slopes import law_gradient
from fwdbwd.transitions.long_run import log_stationary, relative_values
from fwdbwd.transitions.matrix import require_square

_CROWDED = 0.05  # a free-form law with more of its weight on its longest length needs more


def _grouped(dwell: Any) -> tuple[dict[int, Any], dict[int, Indices], int]:
    """The families, with those of one kind joined so that they can share parameters; and their states."""
    listed = list(dwell) if isinstance(dwell, list | tuple) else [dwell]
    families = [each for each in listed if each is not None]
    for family in families:
        if not hasattr(family, "laws") or isinstance(family, type):
            raise FwdbwdError(
                f"dwell takes families with their parameters, or None; got {checks.show(family)}. "
                "To fit, give "
                "Durations.using(dwell=...)"
            )
        lengths.require_lengths(family)
    has_law = np.repeat(
        [each is not None for each in listed], [getattr(each, "n_states", 1) for each in listed]
    )
    if not families:
        return {}, {}, len(has_law)
    joined = PerState(families)
    states_of = {number: np.flatnonzero(has_law)[own] for number, own in joined.states_of.items()}
    return dict(joined.children()), states_of, len(has_law)


class Durations(Transition, name="durations"):
    """Transitions in which each state has a distribution for the length of its visits.

    This makes the model semi-Markov. A visit lasts for a number of steps that is drawn from the state's
    family, and is followed by a jump to another state.

    For a fit, give `Durations.using(dwell=...)` as the transition, with a class or a list of them. The
    default is `NegativeBinomial`. A formula on a parameter of that family takes the covariates of each
    visit's first row.

    Args:
        jumps: (K, K), the probability of each next state when a visit ends. Each row sums to 1, and the
            diagonal is 0 for every state that has a family.
        dwell: A family with K states, or a list with one for each state. A visit lasts 1 plus a count, or a
            positive number rounded up. None in the list makes an ordinary Markov state, whose diagonal entry
            in `jumps` is its probability of staying.

    Examples:
        >>> cycle = fb.Durations(jumps=[[0, 1], [1, 0]], dwell=fb.Poisson([4, 9]))
        >>> hmm = fb.HMM([1, 0], cycle, fb.Gaussian([0, 5], [1, 1]))
        >>> hmm.dwell_times().round(2).tolist()
        [5.0, 10.0]
    """

    jumps = Parameter(Simplex(), state_axes=2, ndims=(2,))
    allowed: NDArray[np.bool]
    is_markov_chain = is_in_steps = False

    def __init__(self, jumps: ArrayLike, dwell: Any) -> None:
        matrix = checks.non_negative("jumps", jumps, 2)
        require_square(matrix.shape, "jumps")
        self._laws, self.states_of, size = _grouped(dwell)
        if size != len(matrix):
            raise FwdbwdError(f"dwell has {size} state(s), and jumps has {len(matrix)}")
        self.n_states = size
        matrix = matrix + np.diag(self.is_markov & ~matrix.any(axis=1))
        for state in np.flatnonzero(~self.is_markov & ((matrix.diagonal() > 0) | ~matrix.any(axis=1))):
            raise FwdbwdError(
                f"state {state} has a law for its visits, so its row of jumps must lead to other "
                "states only; for "
                "a state that stays by chance, or absorbs, put None in dwell"
            )
        inputs = tuple(dict.fromkeys(name for law in self._laws.values() for name in law.inputs))
        super().__init__(matrix, allowed=(matrix > 0) | np.eye(size, dtype=bool))
        self.covariates = inputs

    @classmethod
    def covariates_for(cls, options: Mapping[str, Any]) -> tuple[Any, ...]:
        return first_laws.inputs_of(options)

    @classmethod
    def template(cls, n_states: int, allowed: NDArray[np.bool] | None, options: Mapping[str, Any]) -> Self:
        """A state that cannot be left has no law."""
        jumps = ~np.eye(n_states, dtype=bool) & (True if allowed is None else allowed)
        pairs = zip(first_laws.neutral_laws(options, n_states), jumps, strict=True)
        laws = [law if ways_out.any() else None for law, ways_out in pairs]
        jumps |= np.diag([law is None for law in laws])
        return cls(jumps / jumps.sum(axis=1, keepdims=True), laws)

    def guessed(self, shares: Floats, covariates: Floats) -> Self:
        matrix = (shares / shares.sum(axis=1, keepdims=True) + 1e-9) * self.allowed
        jumps = matrix * (self.jumps > 0)
        means = matrix.sum(axis=1) / (matrix.sum(axis=1) - matrix.diagonal()).clip(1e-9)
        laws = {
            number: first_laws.like_markov(law, means[self.states_of[number]])
            for number, law in self._laws.items()
        }
        return self._changed(jumps=jumps / jumps.sum(axis=1, keepdims=True), _laws=laws)

    def warnings(self, names: tuple[Any, ...]) -> Iterator[str]:
        for number, law in self._laws.items():
            symbols = getattr(law, "symbols", ())
            for state in (
                self.states_of[number][law.probs[:, np.argmax(symbols)] > _CROWDED] if symbols else ()
            ):
                yield (
                    f"many visits to state {checks.show(names[state])} are as long as its law allows, "
                    f"{max(symbols) + 1} steps; give the law more symbols"
                )

    @property
    def is_markov(self) -> NDArray[np.bool]:
        return ~np.isin(np.arange(self.n_states), np.concatenate([[], *self.states_of.values()]))

    @property
    def dwell(self) -> Any:
        """One family if it covers all the states, and otherwise a list with each state's, or None."""
        if len(self._laws) == 1 and not self.is_markov.any():
            return next(iter(self._laws.values()))
        each: list[Any] = [None] * self.n_states
        for number, states in self.states_of.items():
            for place, state in enumerate(states):
                each[state] = self._laws[number].taken(np.array([place]))
        return each

    def arguments(self) -> dict[str, Any]:
        dwell = self.dwell
        return {"jumps": self.jumps, "dwell": tuple(dwell) if isinstance(dwell, list) else dwell}

    @property
    def regressors(self) -> tuple[Any, ...]:
        """They belong to its families."""
        return ()

    def children(self) -> Mapping[Any, Emission]:
        return self._laws

    def prefix(self, child: Any) -> str:
        return "dwell."

    def _views(self) -> dict[str, View]:
        return dict.fromkeys(
            ["jumps", "transition"], View.of(np.arange(self.jumps.size).reshape(self.jumps.shape), 2)
        )

    def parameters(self) -> dict[str, Parameter]:
        exists = self.allowed & ~np.diag(~self.is_markov)
        return {"jumps": replace(Durations.jumps, value=self.jumps, exists=exists, named_parts=self._views)}

    def with_values(self, values: Tree) -> Self:
        laws = {
            number: law.with_values(values[number]) if number in values else law
            for number, law in self._laws.items()
        }
        return self._changed(jumps=values.get("jumps", self.jumps), _laws=laws)

    def taken(self, states: Indices) -> Self:
        laws, states_of = {}, {}
        for number, own in self.states_of.items():
            states_of[number] = np.flatnonzero(np.isin(states, own))
            laws[number] = self._laws[number].taken(own.searchsorted(states[states_of[number]]))
        square = np.ix_(states, states)
        return self._changed(
            jumps=self.jumps[square], allowed=self.allowed[square], _laws=laws, states_of=states_of
        )

    @staticmethod
    def moves_in(allowed: Allowed, n_states: int) -> NDArray[np.bool] | None:
        return allowed_moves(allowed, n_states, may_stay=True)

    @staticmethod
    def idle_rows(data: Sequences, starts_stationary: bool) -> Indices:
        return np.empty(0, np.intp)

    def restricted(self, allowed: NDArray[np.bool]) -> Self:
        jumps = self.jumps * allowed
        return type(self)(jumps / jumps.sum(axis=1, keepdims=True).clip(1e-300), self.dwell)

    @property
    def graph(self) -> Graph:
        return Graph.complete(self.n_states)

    def weights(self, covariates: Floats) -> NoReturn:
        raise FwdbwdError(NO_MATRIX)

    def _own(self, law: Any, inputs: Floats) -> Floats:
        return inputs[:, [self.covariates.index(name) for name in law.inputs]]

    def tables(self, inputs: Floats, size: int, under_way: bool = False) -> Floats:
        """As kernels.visits.Laws has them, for (codes, P) inputs. under_way: whether a first visit is."""
        tables = np.empty((len(inputs), 4 if under_way else 2, self.n_states, size))
        tables[:, :, self.is_markov] = np.where(np.arange(size), -np.inf, 0)

        def tables_of(law: Any, own: Floats) -> Floats:
            return (
                lengths.with_visits_under_way(law, own, size)[0]
                if under_way
                else lengths.log_tables(law, own, size)
            )

        for number, law in self._laws.items():
            fill_tables(tables_of, law, self._own(law, inputs), tables, self.states_of[number])
        return tables

    def visits(self, covariates: Floats, under_way: bool) -> Visits:
        """In the engine's form, given the inputs of every row."""
        inputs, codes = NO_COVARIATES, None
        if self.covariates:
            firsts, codes = self.distinct(covariates)
            inputs = covariates[firsts] if len(firsts) else np.zeros((1, len(self.covariates)))
        largest = [np.empty(0)]

        def tables_for(size: int) -> Floats:
            if largest[0].shape[-1] < size:
                largest[0] = self.tables(inputs, size + size // 8, under_way)
            return largest[0]

        return Visits(self.jumps, tables_for, codes, partial(self._statistics_of_visits, inputs))

    @property
    def constant(self) -> Visits:
        return self.visits(NO_COVARIATES, False)

    def _law_gradients(self, inputs: Floats, counts: Floats, of_means: Floats) -> Tree:
        """counts: shaped as the tables. of_means: (codes, K), the slopes for the log-means."""
        gradient: Tree = {}
        for number, law in self._laws.items():
            own = counts[:, :, self.states_of[number]], of_means[:, self.states_of[number]]
            if not law.inputs:
                own = own[0].sum(axis=0, keepdims=True), own[1].sum(axis=0, keepdims=True)
            gradient[number] = law_gradient(law, self._own(law, inputs)[: len(own[0])], *own)
        return gradient

    def _statistics_of_visits(self, inputs: Floats, counts: Floats, jumps: Floats) -> Tree:
        return {"jumps": jumps} | self._law_gradients(inputs, counts, np.zeros((len(counts), self.n_states)))

    def statistics(self, covariates: Floats, moves: Floats, stops: Floats) -> None:
        """They come with the moves, which alone do not tell the lengths."""

    @property
    def learns_from_each_move(self) -> bool:
        return False

    def _log_means(self, inputs: Floats) -> Floats:
        """Of the engine's visits, of which a Markov state has one for each step."""
        logs = np.zeros((len(inputs), self.n_states))
        for number, law in self._laws.items():
            logs[:, self.states_of[number]] = lengths.with_visits_under_way(law, self._own(law, inputs), 1)[1]
        return logs

    @cached_property
    def _log_visit_shares(self) -> Floats:
        return log_stationary(self.graph, self.graph.gather(self.jumps)[None])

    def log_stationary(self, covariates: Floats) -> Floats:
        logs = self._log_visit_shares + self._log_means(covariates)
        return np.asarray(logs - np.logaddexp.reduce(logs, axis=1, keepdims=True))

    def stationary_statistics(self, covariates: Floats, counts: Floats) -> Tree:
        excess = counts - counts.sum(axis=1, keepdims=True) * np.exp(self.log_stationary(covariates))
        shares = np.exp(self._log_visit_shares)
        rewards = excess.sum(axis=0) / np.where(shares > 0, shares, 1)
        pull = relative_values(self.graph, self.graph.gather(self.jumps)[None], shares, rewards)
        by_law = self._law_gradients(covariates, np.zeros((len(excess), 2, self.n_states, 1)), excess)
        return {"jumps": shares.T * self.jumps * pull} | by_law

    @np.errstate(divide="ignore")
    def _mean_visits(self, covariates: Floats) -> Floats:
        return np.asarray(
            np.exp(self._log_means(covariates)) / (self.jumps * (1 - np.eye(self.n_states))).sum(axis=1)
        )

    def dwell_times(self) -> Floats:
        self.require_constant("a dwell time")
        return np.asarray(self._mean_visits(NO_COVARIATES)[0])

    def require_constant(self, purpose: str) -> None:
        if self.covariates:
            raise FwdbwdError(
                f"{purpose} depends on the covariates of the visits; fit.predict gives it at any"
            )

    def mean_matrix(self, covariates: Floats) -> Floats:
        """That whose visits are as long on average."""
        leaving = np.exp(-self._log_means(covariates).mean(axis=0))
        return np.asarray(np.diag(1 - leaving) + leaving[:, None] * self.jumps)

    def predictions(self) -> dict[str, Predicted]:
        return super().predictions() | {
            "transition": Predicted(lambda inputs: self.jumps[None], (), Link.LOGIT)
        }

    def random_path(
        self, first: int, inputs: Floats, n_steps: int, under_way: bool, rng: np.random.Generator
    ) -> Indices:
        """inputs: of every step."""
        visits = self.visits(inputs, under_way)
        next_states = self.jumps.cumsum(axis=1)
        path = np.empty(n_steps, np.intp)
        state, step, size = first, 0, 64
        while step < n_steps:
            kind = 3 if under_way and not step else 1
            log_uniform = np.log1p(-rng.random())
            while True:
                lasts = visits.tables_for(size)[
                    0 if visits.codes is None else visits.codes[step], kind, state, :size
                ]
                length = max(int(np.count_nonzero(lasts >= log_uniform)), 1)
                if length < size or step + length >= n_steps:
                    break
                size *= 4
            path[step : step + length] = state
            step += length
            state = int(next_states[state].searchsorted(rng.random() * next_states[state, -1], "right"))
        return path

    def diagram(self) -> Diagram:
        return Diagram(self.jumps, "chances of the next state, when a visit ends")

    def move_probabilities(self, names: tuple[Any, ...]) -> list[Quantity]:
        return [
            Quantity(f"jump to {name}", self.jumps[:, target], Link.LOGIT, move=Move("jump", target))
            for target, name in enumerate(names)
        ]

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        rows: dict[tuple[str, Link], Quantity] = {}
        for number, law in self._laws.items():
            for row in law.quantities():
                blank = row._replace(label=f"dwell {row.label}", values=np.full(self.n_states, np.nan))
                rows.setdefault((row.label, row.link), blank).values[self.states_of[number]] = row.values
        return list(rows.values())


class VisitDynamics(Dynamics, kind=Durations):
    """A visit follows the inputs of its first row. A stationary start joins one that is under way."""

    transition: Durations

    def inputs_of_visits(self, data: Sequences) -> Floats:
        if not (self.transition.covariates and len(data.values)):
            return NO_COVARIATES[:0].reshape(0, len(self.transition.covariates))
        return self.inputs_into(data, 0, len(data.values), openings_count=True)

    def leaving(self, data: Sequences, from_origin: bool = False) -> Visits:
        return self.transition.visits(self.inputs_of_visits(data), self.start.follows_transition)

    def path_from(self, first: int, steps: Sequences, rng: np.random.Generator) -> Indices:
        inputs, under_way = self.inputs_of_visits(steps), self.start.follows_transition
        return self.transition.random_path(first, inputs, len(steps.values), under_way, rng)
