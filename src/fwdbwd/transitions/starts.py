"""Where a sequence starts."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from fwdbwd.engine.transitions import Weights
from fwdbwd.parameters.declarations import Parameter
from fwdbwd.parameters.domains import Simplex
from fwdbwd.parameters.part import Part, Tree
from fwdbwd.parameters.settling import Settle
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.base import Transition
from fwdbwd.transitions.long_run import log_stationary, relative_values


class Start(Part, ABC):
    """The distribution of the state at initial_time. Its statistics are the expected counts of that state."""

    follows_transition = False  # whether it depends on the matrix of a sequence's first row

    @property
    @abstractmethod
    def given(self) -> Any:
        """As its user knows it."""

    @abstractmethod
    def log_vectors(self, transition: Transition, first: Weights | None) -> Floats:
        """(n or 1, K), from the weights into the first rows of n sequences, if it follows them."""

    def as_moves(self, transition: Transition, first: Weights, counts: Floats) -> Floats:
        """What these (n, K) counts add to the transition's gradient, as if they were (n, links) moves."""
        raise NotImplementedError


class Vector(Start):
    """The same probabilities for every sequence."""

    initial = Parameter(Simplex(), state_axes=1, ndims=(1,))

    @property
    def given(self) -> Floats:
        return self.initial

    @np.errstate(divide="ignore")
    def log_vectors(self, transition: Transition, first: Weights | None) -> Floats:
        return np.log(self.initial)[None]

    def gradient(self, statistics: Floats) -> Tree:
        return {"initial": statistics}

    def update(self, statistics: Floats, settle: Settle) -> Tree:
        return {"initial": settle.shares("initial", statistics, self.initial)}


class Stationary(Start):
    """The distribution that the matrix leaves unchanged; with covariates, the matrix of the first row."""

    follows_transition = True

    def __init__(self, n_states: int) -> None:
        self.n_states = n_states

    @property
    def given(self) -> str:
        return "stationary"

    def log_vectors(self, transition: Transition, first: Weights | None) -> Floats:
        assert first
        return log_stationary(transition.graph, first.plain)

    def as_moves(self, transition: Transition, first: Weights, counts: Floats) -> Floats:
        graph = transition.graph
        probs = np.exp(self.log_vectors(transition, first))
        pull = relative_values(graph, first.plain, probs, counts / np.where(probs > 0, probs, 1))
        return np.asarray(probs[:, graph.sources] * first.plain * pull[:, graph.targets])
