"""Transitions in which the logarithm of each move's rate or odds is linear in some terms."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from fwdbwd.support.checks import Floats
from fwdbwd.transitions.base import Transition


class Levels(NamedTuple):
    """How readily each move happens at some rows, as a logarithm. At 0 it is about as usual as staying."""

    values: Floats  # (n, K, K), and 0 where there is no move
    terms: Floats  # (n, P): what each of a move's P free numbers adds to its level
    saturation: float  # above this level, rows look much the same however high it goes


class LogLinear(Transition, ABC):
    """It has one parameter, with an entry or a row of coefficients for each move."""

    @abstractmethod
    def levels(self, covariates: Floats) -> Levels:
        """At (n, P) inputs of some rows."""
