"""What a family does with parameters that differ from step to step, as formulas make them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fwdbwd.data.values import Values, as_numbers
from fwdbwd.emissions.laws import Law
from fwdbwd.engine.scratch import with_tile
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.kernels import predictors
from fwdbwd.parameters.domains import Domain
from fwdbwd.parameters.part import Tree
from fwdbwd.support.checks import Floats


class Compiled(NamedTuple):
    """A family of one column, with a formula for one parameter, as one of `kernels.predictors` takes it."""

    kernel: Callable[[predictors.Job], bool]
    numbers: Callable[[Floats], tuple[Floats, Floats] | None]  # from (n,) values, if it can take them all
    constants: tuple[Floats, ...] = ()
    other: str = ""  # the parameter that has no formula

    def rows_for(self, n_rows: int, values: Values, design: Floats, scored: Any) -> Floats | None:
        """What the kernel reads of some rows, from the values and the terms of those that are scored."""
        try:
            numbers = self.numbers(as_numbers(values, 1)[:, 0])
        except StepError:  # the general way says where
            return None
        if numbers is None:
            return None
        rows = np.full((n_rows, 2 + design.shape[1]), np.nan)
        rows[scored, 0], rows[scored, 1], rows[scored, 2:] = *numbers, design
        return rows

    def run(self, rows: Floats, coefficients: Floats, tile: Floats, has_weights: bool) -> Floats | None:
        """Fill the tile with the evidence, or sum the slopes under its weights. None if it cannot."""
        constants = np.empty((len(coefficients), len(self.constants)))
        for column, own in zip(constants.T, self.constants, strict=True):
            column[:] = own
        sums = np.zeros((len(coefficients) * has_weights, rows.shape[1]))
        job = predictors.Job(
            *with_tile(rows, len(tile)), np.array(coefficients, order="C"), constants, tile, sums
        )
        return sums if self.kernel(job) else None


class ByStep(ABC):
    """linked: for some parameters a linear predictor, which has an axis for the steps before their own.

    Methods take those same steps, and each has something observed.
    """

    _kinds: ClassVar[dict[type, type["ByStep"]]] = {}

    def __init_subclass__(cls, family: type | None = None) -> None:
        if family is not None:
            cls._kinds[family] = cls

    def __init__(self, emission: Any, linked: Mapping[str, Floats], domains: Mapping[str, Domain]) -> None:
        self.emission = emission
        self.linked = linked
        self.domains = domains

    @classmethod
    def kind_for(cls, family: type) -> type["ByStep"]:
        kind = next((cls._kinds[base] for base in family.__mro__ if base in cls._kinds), None)
        if kind is None:
            raise FwdbwdError(f"the parameters of {family.__name__} take no formulas")
        return kind

    @staticmethod
    def compiled(emission: Any, name: str) -> Compiled | None:
        """If the family has a kernel for a formula on this parameter alone."""
        return None

    def value(self, name: str) -> Floats:
        """With an axis for the steps, which has length 1 if the parameter has no formula."""
        if name in self.linked:
            return self.domains[name].from_linked(self.linked[name])
        return np.asarray(getattr(self.emission, name))[None]

    def log_chances(self, name: str) -> tuple[Floats, Floats]:
        """Of a probability and of its complement, which keeps its digits."""
        if name in self.linked:
            return -np.logaddexp(0, -self.linked[name]), -np.logaddexp(0, self.linked[name])
        return np.log(self.value(name)), np.log1p(-self.value(name))

    def summed(self, name: str, slopes: Floats) -> Floats:
        """Slopes for each step and entry, summed over the steps unless the parameter has a formula."""
        if name in self.linked:
            return slopes.reshape(self.linked[name].shape)
        shape = getattr(self.emission, name).shape
        return np.asarray(slopes.sum(axis=0).reshape(-1, *shape).sum(axis=0))

    @abstractmethod
    def log_density(self, x: Values) -> Floats:
        """(n, K)."""

    @abstractmethod
    def gradient(self, x: Values, weights: Floats) -> Tree:
        """Of the weighted log-densities, by name: for each linear predictor, and each other parameter."""

    @abstractmethod
    def laws(self, x: Values) -> list[Law | None]: ...


def weighted(weights: Floats, slopes: Floats) -> Floats:
    """weights has the first axes of slopes. Where a state has no weight, its slope may not be a number."""
    weights = weights.reshape(weights.shape + (1,) * (slopes.ndim - weights.ndim))
    products = weights * slopes
    return products if np.isfinite(products.sum()) else np.where(weights > 0, products, 0)
