"""Observations that are counts."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fwdbwd.data.values import Values, as_counts, is_count
from fwdbwd.emissions.base import Emission, weighted_sums
from fwdbwd.emissions.family import frozen
from fwdbwd.emissions.laws import Law, ScipyLaw
from fwdbwd.parameters.declarations import Indices, Parameter
from fwdbwd.parameters.domains import Positive
from fwdbwd.parameters.part import Tree
from fwdbwd.parameters.settling import Settle, ratio_or
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_STIRLING_FROM = 100


@np.errstate(all="ignore")
def _log_mass(counts: Floats, rates: Floats) -> Floats:
    """(n, 1) counts under (K,) rates, measured from rate = count so that large counts lose no digits."""
    from scipy.special import gammaln

    stirling = (
        -0.5 * np.log(2 * np.pi * counts) - (1 / 12 - (1 / 360 - 1 / 1260 / counts**2) / counts**2) / counts
    )
    at_peak = np.where(
        counts < _STIRLING_FROM, counts * np.log(counts) - counts - gammaln(counts + 1), stirling
    )
    excess = rates - counts
    log_ratio = np.where(abs(excess) < counts / 2, np.log1p(excess / counts), np.log(rates) - np.log(counts))
    return np.where(counts > 0, at_peak + (counts * log_ratio - excess), np.where(counts == 0, -rates, 0.0))


class Poisson(Emission, name="poisson"):
    """Counts with mean rates[k] in state k. rates: (K,), or (K, D) for D independent columns."""

    rates = Parameter(Positive(or_zero=True), ndims=(1, 2))
    discrete = True

    def __init__(self, rates: ArrayLike) -> None:
        super().__init__(rates)
        self.n_columns = self.rates[0].size

    @property
    def _rates(self) -> Floats:
        return self.rates.reshape(self.n_states, -1)

    def evidence(self, x: Values) -> Floats:
        counts = as_counts(x, self.n_columns)
        total = np.zeros((len(counts), self.n_states))
        for column, rates in zip(counts.T, self._rates.T, strict=True):
            largest = np.fmax.reduce(column, initial=0)
            if largest < len(column):  # few distinct counts, so work each out once
                table = _log_mass(np.append(np.arange(largest + 1), np.nan)[:, None], rates)
                total += table.take(np.fmin(column, largest + 1).astype(np.intp), axis=0)
            else:
                total += _log_mass(column[:, None], rates)
        return total

    def outside(self, x: Values) -> NDArray[np.bool]:
        values = self.observed(x)
        return np.asarray((np.isfinite(values) & ~is_count(values)).any(axis=1))

    def sample(self, states: Indices, rng: np.random.Generator, x: Values | None = None) -> Any:
        checks.require("rates", self.rates, self.rates < 9e18, "below 9e18 to be simulated")
        return rng.poisson(self.rates[states])

    def laws(self, x: Values | None) -> list[Law | None]:
        return [ScipyLaw(frozen("poisson", rates)) for rates in self._rates.T]

    def statistics(self, x: Values, weights: Floats) -> Floats:
        """(K, 2 D): each column's sum, then its number of steps."""
        counts = as_counts(x, self.n_columns)
        return weighted_sums(weights, np.hstack([np.fmax(counts, 0), counts >= 0]))

    def _sums_and_steps(self, statistics: Floats) -> Floats:
        return statistics.reshape(self.n_states, 2, -1).swapaxes(0, 1).reshape(2, *self.rates.shape)

    def gradient(self, statistics: Floats) -> Tree:
        sums, steps = self._sums_and_steps(statistics)
        return {"rates": sums - self.rates * steps}

    def update(self, statistics: Floats, settle: Settle) -> Tree:
        sums, steps = self._sums_and_steps(statistics)
        return {"rates": settle("rates", ratio_or(sums, steps, self.rates), steps)}
