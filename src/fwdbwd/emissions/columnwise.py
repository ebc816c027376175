"""The base of the families of counts whose one parameter is the mean, in any number of columns."""

from abc import abstractmethod
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fwdbwd.data.values import Values, as_numbers, refuse_values
from fwdbwd.emissions.base import Emission
from fwdbwd.emissions.by_step import ByStep, weighted
from fwdbwd.emissions.laws import Law, ScipyLaw
from fwdbwd.engine.scratch import kernel_array, scratch
from fwdbwd.kernels import products
from fwdbwd.parameters.declarations import Indices
from fwdbwd.parameters.part import Tree
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_LARGEST_DRAWN = 9e18
_LARGEST_NATURAL = 1e100
_IMPOSSIBLE = -1e200  # stands for the logarithm of 0, which may be multiplied by 0


class ColumnwiseFamily(Emission):
    """Its parameter is (K,) or (K, D). Its statistics are the weighted sums of its features."""

    discrete = True
    refusal: ClassVar[str]  # as in "-1 is not ..."
    slope: ClassVar[float]  # its features are x, and 1 + slope x
    bases: ClassVar[Floats]  # what each small count adds to the log-mass, whatever the state

    def __init__(self, means: ArrayLike) -> None:
        super().__init__(means)
        self.n_columns = self._means[0].size

    @staticmethod
    @abstractmethod
    def supports(x: Floats) -> NDArray[np.bool]: ...

    @staticmethod
    @abstractmethod
    def log_mass(x: Floats, means: Floats, /) -> Floats:
        """Of (n, 1) values under (K,) or (n, K) means. It is 0 where x is NaN."""

    @staticmethod
    @abstractmethod
    def distribution(means: Floats) -> Any: ...

    @staticmethod
    @abstractmethod
    def drawn(means: Floats, rng: np.random.Generator) -> Any: ...

    @classmethod
    def numbers(cls, x: Values, n_columns: int | None) -> Floats:
        """(n, D), with NaN for a missing value. Any that it cannot produce is refused."""
        values = as_numbers(x, n_columns)
        refuse_values(values, ~(cls.supports(values) | np.isnan(values)), cls.refusal)
        return values

    @property
    def _means(self) -> Floats:
        means: Floats = vars(self)[self.declared_names()[0]]
        return means

    @cached_property
    def _natural(self) -> Floats | None:
        """As the kernel takes them, unless one is too large to be told from that of a chance of 0."""
        natural = np.ascontiguousarray(
            self.natural() if self.n_states <= products.FEW_STATES else self.natural().T
        )
        return natural.clip(_IMPOSSIBLE) if np.isinf(natural[natural < -_LARGEST_NATURAL]).all() else None

    def _work(self) -> Floats:
        return scratch("features", (products.BLOCK, 2 * self.n_columns))

    def evidence(self, x: Values) -> Floats:
        total, values = np.empty((len(x), self.n_states)), kernel_array(as_numbers(x, self.n_columns))
        natural = self._natural
        if natural is not None and products.count_evidence(
            values, self.slope, self.bases, natural, self._work(), total
        ):
            return total if natural.min() > _IMPOSSIBLE else np.where(total > _IMPOSSIBLE / 2, total, -np.inf)
        total[:] = 0
        by_column = self._means.reshape(self.n_states, -1).T
        for column, means in zip(self.numbers(x, self.n_columns).T, by_column, strict=True):
            largest = np.fmax.reduce(column, initial=0)
            if largest < len(column):  # few distinct counts, so work each out once
                table = self.log_mass(np.append(np.arange(largest + 1), np.nan)[:, None], means)
                total += table.take(np.fmin(column, largest + 1).astype(np.intp), axis=0)
            else:
                total += self.log_mass(column[:, None], means)
        return total

    def outside(self, x: Values) -> NDArray[np.bool]:
        values = self.observed(x)
        return np.asarray((np.isfinite(values) & ~self.supports(values)).any(axis=1))

    def laws(self, x: Values | None) -> list[Law | None]:
        return [ScipyLaw(self.distribution(means)) for means in self._means.reshape(self.n_states, -1).T]

    def sample(self, states: Indices, rng: np.random.Generator, x: Values | None = None) -> Any:
        name = self.declared_names()[0]
        checks.require(name, self._means, self._means < _LARGEST_DRAWN, "below 9e18 to be simulated")
        return self.drawn(self._means.take(states, axis=0), rng)

    def sufficient(self, x: Values) -> Floats:
        values = self.numbers(x, self.n_columns)
        return np.fmax(np.hstack([values, 1 + self.slope * values]), 0)

    def statistics_from(self, sums: Floats) -> Floats:
        return sums.reshape(len(sums), 2, *self._means.shape[1:]).swapaxes(0, 1)

    def statistics(self, x: Values, weights: Floats) -> Floats:
        sums = np.zeros((weights.shape[1], 2 * self.n_columns))
        products.count_sums(
            kernel_array(as_numbers(x, self.n_columns)), self.slope, kernel_array(weights), self._work(), sums
        )
        return self.statistics_from(sums)


class ColumnsByStep(ByStep, family=ColumnwiseFamily):
    @cached_property
    def _means(self) -> Floats:
        """(n or 1, K, D)."""
        means = self.value(self.emission.declared_names()[0])
        return means.reshape(*means.shape[:2], self.emission.n_columns)

    def log_density(self, x: Values) -> Floats:
        columns = self.emission.numbers(x, self.emission.n_columns).T
        return sum(
            self.emission.log_mass(column[:, None], self._means[..., d]) for d, column in enumerate(columns)
        )  # type: ignore[return-value]

    def gradient(self, x: Values, weights: Floats) -> Tree:
        (name,) = self.emission.declared_names()
        excess = as_numbers(x, self.emission.n_columns)[:, None] - self._means
        return {name: self.summed(name, weighted(weights, np.nan_to_num(excess)))}

    def laws(self, x: Values) -> list[Law | None]:
        return [ScipyLaw(self.emission.distribution(means)) for means in np.moveaxis(self._means, 2, 0)]
