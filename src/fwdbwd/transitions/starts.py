"""Where a sequence starts."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from fwdbwd.parameters.declarations import Parameter
from fwdbwd.parameters.domains import Simplex
from fwdbwd.parameters.part import Part, Tree
from fwdbwd.parameters.settling import Settle
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.base import Transition


class Start(Part, ABC):
    """The distribution of the state at initial_time. Its statistics are the expected counts of that state."""

    follows_transition = False  # whether it depends on the matrix of a sequence's first row

    @property
    @abstractmethod
    def given(self) -> Any:
        """As its user knows it."""

    @abstractmethod
    def log_vectors(self, transition: Transition, inputs: Floats) -> Floats:
        """(n or 1, K), from the transition's inputs in the first rows of n sequences, if it follows them."""


class Vector(Start):
    """The same probabilities for every sequence."""

    initial = Parameter(Simplex(), state_axes=1, ndims=(1,))

    @property
    def given(self) -> Floats:
        return self.initial

    @np.errstate(divide="ignore")
    def log_vectors(self, transition: Transition, inputs: Floats) -> Floats:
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

    def log_vectors(self, transition: Transition, inputs: Floats) -> Floats:
        return transition.log_stationary(inputs)
