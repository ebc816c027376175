"""A mixture of chains, as the start of one chain whose clusters of states never reach each other."""

import copy
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fwdbwd.data.design import Inputs, filled, neutral_coefficients, require_covariates
from fwdbwd.data.lags import Derived, Grouping
from fwdbwd.data.sequences import Sequences, offsets_of
from fwdbwd.data.values import Columns, as_array
from fwdbwd.engine.transitions import Graph
from fwdbwd.errors import FwdbwdError
from fwdbwd.parameters.declarations import (
    Effect,
    Indices,
    Parameter,
    Predicted,
    Quantity,
    coefficient_rows,
    linear_predictor,
)
from fwdbwd.parameters.domains import Link, Simplex
from fwdbwd.parameters.part import Recipe, Tree
from fwdbwd.parameters.settling import Settle
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.base import Transition
from fwdbwd.transitions.long_run import log_stationary, stationary_moves
from fwdbwd.transitions.starts import LogitStart, Start

_NEVER = -1e9  # for the logarithm of 0, where it is taken off again


@dataclass(frozen=True)
class Together(Derived):
    """An input for each sequence's share of its group. It is 1 until the other sequences are known."""

    column: str

    @property
    def sources(self) -> Inputs:
        return (Grouping(self.column),)

    def column_in(self, x: Columns) -> Floats:
        return np.ones(len(x))


class Clusters(Start):
    """The start of a mixture of chains, in which each sequence stays in one cluster of the states.

    For a fit, give `clusters=2` or `clusters=Clusters.using(...)`. The model's states are those of the first
    cluster, then those of the second, and so on. Its transition has no move from one cluster to another.

    Args:
        sizes: The number of states in each of C clusters.
        membership: (C,), the chance of each cluster. With covariates it is (C, 1 + P): an intercept and
            slopes for the logarithm of each cluster's weight.
        initial: (K,), the chance of starting in each state given its cluster, or "stationary".
        covariates: The names of P columns, which are read in each sequence's first row.
        by: A column whose sequences are all in one cluster if they have the same value in it.
        shared: "emission" if a fit is to keep each cluster's emissions the same as the first's.

    Examples:
        >>> start = fb.Clusters([1, 1], membership=[0.5, 0.5], initial=[1, 1])
        >>> hmm = fb.HMM(start, np.eye(2), fb.Poisson([1, 4]))
        >>> hmm.membership(fb.Sequences([[0, 1], [3, 5]])).cluster.tolist()
        [0, 1]
    """

    has_own_rows = True
    _looks_ahead = True  # whether a group's later sequences count for a sequence's cluster

    def __init__(
        self,
        sizes: Iterable[int],
        membership: ArrayLike,
        initial: ArrayLike | str,
        covariates: Iterable[Hashable] = (),
        by: str | None = None,
        shared: str | None = None,
    ) -> None:
        self.sizes = tuple(
            checks.whole_number("a size", size, 1) for size in checks.numbers("sizes", sizes, 1).astype(int)
        )
        self.n_states, self.by, self.shared = sum(self.sizes), by, shared
        self.covariates = filled(checks.column_names("covariates", covariates))
        self.membership = (
            LogitStart(membership, self.covariates).coefficients
            if self.covariates
            else checks.distributions("membership", membership, 1)
        )
        if len(self.membership) != len(self.sizes):
            checks.wrong_shape(
                "membership", self.membership.shape, (len(self.sizes),), "with a row for each cluster"
            )
        checks.one_of("shared", shared, None, "emission")
        if shared and len(set(self.sizes)) > 1:
            raise FwdbwdError("clusters that share their emissions must have the same number of states")
        if not isinstance(by, str | None):
            raise FwdbwdError(f"by is {checks.show(by)}; it must be the name of a column")
        self.follows_transition = isinstance(initial, str)
        self.initial: Any = initial if self.follows_transition else self._checked(initial)
        checks.one_of(
            "with clusters, initial", initial if self.follows_transition else "free", "free", "stationary"
        )

    def _checked(self, initial: Any) -> Floats:
        if len(probs := checks.non_negative("initial", initial, 1)) != self.n_states:
            checks.wrong_shape("initial", probs.shape, (self.n_states,), "with an entry for each state")
        return np.concatenate(
            [checks.distributions("a cluster's initial", probs[own], 1) for own in self.blocks]
        )

    @classmethod
    def using(cls, n_clusters: int = 2, **options: Any) -> "Recipe[Self]":
        """Set the options for a fit.

        Args:
            n_clusters: C, the number of clusters.
            **options: `formula`, such as "~ sex", for the log-odds of each cluster against the first; and
                `by` and `shared`, as for the class.

        Returns:
            A `Recipe`, to give to a fit as its `clusters`.

        Examples:
            >>> fb.Clusters.using(3, shared="emission").options
            {'n_clusters': 3, 'shared': 'emission'}
        """
        for name in options:
            checks.one_of("an option of Clusters", name, "formula", "by", "shared")
        return Recipe(cls, {"n_clusters": checks.whole_number("clusters", n_clusters, 1), **options})

    @staticmethod
    def even(sizes: list[int], initial: Any, formula: Inputs | None = None, **options: Any) -> "Clusters":
        """For a fit from nothing. initial: None to learn it."""
        if formula and neutral_coefficients(formula).any():
            raise FwdbwdError("a formula for the clusters takes no offset")
        membership = (
            np.zeros((len(sizes), 1 + len(formula))) if formula else np.full(len(sizes), 1 / len(sizes))
        )
        initial = 1 / np.repeat(sizes, sizes) if initial is None else initial
        return Clusters(sizes, membership, initial, formula or (), **options)

    @property
    def given(self) -> "Clusters":
        return self

    def arguments(self) -> dict[str, Any]:
        return {name: value for name, value in super().arguments().items() if name != "covariates" or value}

    @property
    def inputs(self) -> Inputs:
        return self.covariates if self.by is None else (*self.covariates, Together(self.by))

    def inputs_of(self, name: str) -> Inputs:
        return self.covariates

    @cached_property
    def blocks(self) -> list[slice]:
        """Each cluster's states."""
        return list(map(slice, (bounds := offsets_of(self.sizes).tolist()), bounds[1:]))

    @cached_property
    def owners(self) -> Indices:
        """Each state's cluster."""
        return np.arange(len(self.sizes)).repeat(self.sizes)

    @property
    def alike_states(self) -> Indices | None:
        return np.arange(self.n_states) % self.sizes[0] if self.shared else None

    def by_cluster(self, values: Floats) -> Floats:
        """Sums over each cluster's states, along a last axis."""
        return np.add.reduceat(values, [own.start for own in self.blocks], axis=-1)

    def require_suited(self, transition: Transition) -> None:
        graph, allowed = transition.graph, transition.allowed
        sources, targets = (graph.sources, graph.targets) if allowed is None else allowed.nonzero()
        is_apart = self.owners[sources] != self.owners[targets]
        if allowed is None and transition.is_markov_chain and not transition.varies:
            is_apart &= transition.constant_values("a mixture") > 0
        if is_apart.any():
            raise FwdbwdError("with Clusters, the transition must allow no move from one cluster to another")
        if self.follows_transition and not (transition.is_markov_chain and transition.is_in_steps):
            raise FwdbwdError('clusters with Rates or Durations take no "stationary" start; have it learnt')

    @cached_property
    def _logit(self) -> LogitStart:
        return LogitStart(self.membership, self.covariates)

    def parameters(self) -> dict[str, Parameter]:
        chances = Parameter(Simplex(), 0, value=self.membership)
        if self.covariates:
            exists = np.broadcast_to(np.arange(len(self.sizes))[:, None] > 0, self.membership.shape)
            own = replace(self._logit.parameters()["coefficients"], state_axes=0, exists=exists)
            chances = linear_predictor("membership", own, self.covariates)
        if self.follows_transition:
            return {"membership": chances}
        return {"membership": chances, "initial": Parameter(Simplex(self.owners), value=self.initial)}

    def taken(self, states: Indices) -> Self:
        """For an order that keeps each cluster together."""
        membership = self.membership[self.owners[states[[own.start for own in self.blocks]]]]
        initial = self.initial if self.follows_transition else self.initial[states]
        return self._changed(membership=membership - membership[0] * bool(self.covariates), initial=initial)

    def _terms(self, inputs: Floats) -> Floats:
        return inputs[:, inputs.shape[1] - len(self.inputs) :][:, : len(self.covariates)]

    @np.errstate(divide="ignore")
    def log_weights_at(self, terms: Floats) -> Floats:
        """Of the clusters, (n or 1, C)."""
        return self._logit.log_weights(terms) if self.covariates else np.log(self.membership)[None]

    def log_weights(self, inputs: Floats) -> Floats:
        return self.log_weights_at(self._terms(inputs))

    def _each_chain(
        self, transition: Transition, inputs: Floats
    ) -> Iterable[tuple[slice, Any, Graph, Floats]]:
        """Each cluster's states, links, graph and probabilities."""
        graph, values = transition.graph, transition.weights(inputs[:, : len(transition.inputs)]).plain
        for number, own in enumerate(self.blocks):
            links = (self.owners[graph.sources] == number) & (self.owners[graph.targets] == number)
            ends = (each[links].astype(np.intp) - own.start for each in (graph.sources, graph.targets))
            yield own, links, Graph(self.sizes[number], *ends), values[:, links]

    def log_shares(self, transition: Transition, inputs: Floats) -> Floats:
        """Of each state in the long run, within its own cluster."""
        return np.hstack([log_stationary(*own[2:]) for own in self._each_chain(transition, inputs)])

    @np.errstate(divide="ignore")
    def log_vectors(self, transition: Transition, inputs: Floats) -> Floats:
        within = self.log_shares(transition, inputs) if self.follows_transition else np.log(self.initial)
        return np.asarray(self.log_weights(inputs)[:, self.owners] + within)

    def implied_by(self, transition: Transition, inputs: Floats, counts: Floats) -> Any:
        moves = np.zeros((len(counts), transition.graph.n_links))
        for own, links, graph, values in self._each_chain(transition, inputs):
            moves[:, links] = stationary_moves(graph, values, counts[:, own])
        return transition.statistics(inputs[:, : len(transition.inputs)], moves, np.zeros(self.n_states))

    def statistics(self, inputs: Floats, counts: Floats) -> Any:
        chosen = self.by_cluster(counts) * (1 if self.by is None else inputs[:, -1:])
        own = self._logit.statistics(self._terms(inputs), chosen) if self.covariates else chosen.sum(axis=0)
        return {"membership": own, "initial": counts.sum(axis=0)}

    def gradient(self, statistics: Tree) -> Tree:
        return dict(statistics)

    @property
    def has_update(self) -> bool:
        return not self.covariates

    def update(self, statistics: Tree, settle: Settle) -> Tree:
        rows = {"membership": None, "initial": self.owners}
        own = self.parameters().items()
        return {name: settle.shares(name, statistics[name], each.value, rows[name]) for name, each in own}

    def _codes(self, data: Sequences, rows: Indices) -> Indices:
        """Of each sequence's value of `by`, with -1 if it is missing. These rows must not have another."""
        import pandas as pd

        column, firsts = require_covariates(data.values, (Grouping(self.by),))[self.by][:], data.first_rows
        codes, others = np.split(pd.factorize(as_array(column[np.append(firsts, rows)]))[0], [len(firsts)])
        if ((others != codes[firsts.searchsorted(rows, "right") - 1]) & (others >= 0)).any():
            raise FwdbwdError(f"the clusters go by {checks.show(self.by)}, but it changes within a sequence")
        return codes

    def require_suited_data(self, data: Sequences) -> None:
        if self.by is not None:
            self._codes(data, np.arange(len(data.values)))

    def groups(self, data: Sequences) -> Indices | None:
        import pandas as pd

        if self.by is None:
            return None
        codes = self._codes(data, data.last_rows)
        groups = np.asarray(pd.factorize(np.where(codes < 0, -1 - np.arange(len(codes)), codes))[0])
        if data.weights is not None:
            weights = data.weights[data.lengths > 0]
            if (weights != weights[np.unique(groups, return_index=True)[1][groups]]).any():
                raise FwdbwdError(f"all sequences of one {self.by} must have the same weight")
        return groups

    def without_hindsight(self) -> "Clusters":
        blind = copy.copy(self)
        vars(blind)["_looks_ahead"] = False
        return blind if self.by else self

    @np.errstate(invalid="ignore")
    def coupled(
        self, logs: Floats, inputs: Floats, groups: Indices, score: Callable[[Floats], Floats]
    ) -> Floats:
        """Each start is given the group's other sequences, and scaled to score its own given the earlier."""
        firsts = np.unique(groups, return_index=True)[1]
        if (self._terms(inputs) != self._terms(inputs)[firsts[groups]]).any():
            raise FwdbwdError(f"the clusters' covariates must be the same in all sequences of one {self.by}")
        priors = np.broadcast_to(self.log_weights(inputs), (len(groups), len(self.sizes)))
        joint = np.column_stack(
            [score(np.where(self.owners == own, logs, -np.inf)) for own in range(len(self.sizes))]
        )
        own = np.where(joint > -np.inf, joint - priors, _NEVER)
        order = groups.argsort(kind="stable")
        starts = groups[order].searchsorted(groups)
        so_far = np.empty(own.shape)
        so_far[order] = np.concatenate(
            [each.cumsum(axis=0) for each in np.split(own[order], np.unique(starts)[1:])]
        )
        whole = (
            so_far[order[groups[order].searchsorted(groups, "right") - 1]] if self._looks_ahead else so_far
        )
        total, after, before = (
            np.logaddexp.reduce(priors + each, axis=1) for each in (whole, so_far, so_far - own)
        )
        return np.asarray(logs + (whole - own + (after - before - total)[:, None])[:, self.owners])

    def drawn_together(self, probs: Floats, groups: Indices, draw: Callable[[Floats], Indices]) -> Floats:
        chosen = draw(self.by_cluster(probs[np.unique(groups, return_index=True)[1]]))
        within = probs * (self.owners == chosen[groups, None])
        return np.asarray(within / within.sum(axis=1, keepdims=True))

    def predictions(self, transition: Transition) -> dict[str, Predicted]:
        chances = Predicted(lambda terms: np.exp(self.log_weights_at(terms)), self.covariates, Link.LOGIT)
        shares = Predicted(lambda at: np.exp(self.log_shares(transition, at)), transition.inputs, Link.LOGIT)
        has_long_run = transition.is_markov_chain and transition.is_in_steps
        return {"membership": chances} | ({"stationary": shares} if has_long_run else {})

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        rows = [Quantity("cluster", self.owners.astype(np.float64))]
        if not self.covariates:
            rows.append(Quantity("chance of the cluster", self.membership[self.owners], Link.LOGIT))
        for number, own in list(enumerate(self.blocks))[1:] if self.covariates else ():
            values = np.full((self.n_states, self.membership.shape[1]), np.nan)
            values[own.start] = self.membership[number]
            rows += coefficient_rows(f"logit of cluster {number}", values, self.covariates, Effect.ODDS_RATIO)
        if not self.follows_transition:
            rows.append(Quantity("initial in the cluster", self.initial, Link.LOGIT))
        return rows
