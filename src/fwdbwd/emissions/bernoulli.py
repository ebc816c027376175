"""Observations that are 0 or 1."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fwdbwd.data.values import Values, as_numbers, refuse_values
from fwdbwd.emissions.base import Emission, weighted_sums
from fwdbwd.emissions.family import frozen
from fwdbwd.emissions.laws import Law, ScipyLaw
from fwdbwd.parameters.declarations import Indices, Parameter
from fwdbwd.parameters.domains import Probability
from fwdbwd.parameters.part import Tree
from fwdbwd.parameters.settling import Settle
from fwdbwd.support.checks import Floats


def as_bits(x: Values, n_columns: int | None) -> Floats:
    bits = as_numbers(x, n_columns)
    refuse_values(bits, (bits != 0) & (bits != 1) & ~np.isnan(bits), "is neither 0 nor 1")
    return bits


class Bernoulli(Emission, name="bernoulli"):
    """1 with probability probs[k] in state k, else 0. probs: (K,), or (K, D) for independent columns."""

    probs = Parameter(Probability(), ndims=(1, 2))
    discrete = True

    def __init__(self, probs: ArrayLike) -> None:
        super().__init__(probs)
        self.n_columns = self.probs[0].size

    @cached_property
    def _logs(self) -> Floats:
        """(D, 3, K): of a 0, a 1 and a missing value."""
        ones = self.probs.reshape(self.n_states, -1).T
        with np.errstate(divide="ignore"):
            return np.stack([np.log1p(-ones), np.log(ones), 0 * ones], axis=1)

    def evidence(self, x: Values) -> Floats:
        total = np.zeros((len(x), self.n_states))
        for column, logs in zip(as_bits(x, self.n_columns).T, self._logs, strict=True):
            total += logs.take(np.fmin(column, 2).astype(np.intp), axis=0)
        return total

    def outside(self, x: Values) -> NDArray[np.bool]:
        values = self.observed(x)
        return np.asarray((np.isfinite(values) & (values != 0) & (values != 1)).any(axis=1))

    def sample(self, states: Indices, rng: np.random.Generator, x: Values | None = None) -> Any:
        return rng.binomial(1, self.probs[states])

    def laws(self, x: Values | None) -> list[Law | None]:
        return [ScipyLaw(frozen("bernoulli", probs)) for probs in self.probs.reshape(self.n_states, -1).T]

    def statistics(self, x: Values, weights: Floats) -> Floats:
        bits = as_bits(x, self.n_columns)
        counts = [weighted_sums(weights, (bits == value) * 1.0) for value in (0, 1)]
        return np.reshape(counts, (2, *self.probs.shape))

    def gradient(self, statistics: Floats) -> Tree:
        return {"probs": statistics[1] - self.probs * statistics.sum(axis=0)}

    def update(self, statistics: Floats, settle: Settle) -> Tree:
        return {"probs": settle.chances("probs", statistics[1], statistics[0], self.probs)}
