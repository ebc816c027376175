"""Observations that are counts."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np

from fwdbwd.data.values import Values, as_counts, as_values
from fwdbwd.emissions.base import Family, ratio_or, weighted_sums
from fwdbwd.emissions.laws import Law, ScipyLaw
from fwdbwd.inference.results import Path
from fwdbwd.parameters.domains import Domain, Positive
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


class Poisson(Family):
    """Counts with mean rates[k] in state k. rates: (K,), or (K, D) for D independent columns."""

    family = "poisson"
    discrete = True
    learnt = ("rates",)
    _start_blur = 0.001

    def __init__(self, rates: Any) -> None:
        self.rates = checks.non_negative("rates", rates, 1, 2)
        self._rates = self.rates.reshape(len(self.rates), -1)
        self.n_states, self.n_columns = self._rates.shape

    def _log_density(self, x: Values) -> Floats:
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

    def sample(self, states: Path, rng: np.random.Generator) -> Any:
        checks.require("rates", self.rates, self.rates < 9e18, "below 9e18 to be simulated")
        return rng.poisson(self.rates[states])

    def laws(self, x: Values | None) -> list[Law | None]:
        return [ScipyLaw("poisson", rates) for rates in self._rates.T]

    def parameters(self) -> dict[str, Any]:
        return {"rates": self.rates}

    def statistics(self, x: Any, weights: Floats) -> Floats:
        counts = as_counts(as_values(x), self.n_columns)
        return weighted_sums(weights, np.hstack([np.fmax(counts, 0), counts >= 0]))

    def domains(self) -> dict[Any, Domain]:
        return {"rates": Positive(self.rates)}

    def gradient(self, statistics: Floats) -> dict[Any, Floats]:
        return {"rates": statistics[:, : self.n_columns] - self._rates * statistics[:, self.n_columns :]}

    def refit(self, statistics: Floats, fixed: Collection[str] = ()) -> Self:
        sums, steps = statistics[:, : self.n_columns], statistics[:, self.n_columns :]
        return self._with(rates=ratio_or(sums, steps, self._rates).reshape(self.rates.shape))

    @classmethod
    def blank(cls, x: Values, n_states: int) -> Family:
        rates = np.tile(np.ma.masked_invalid(as_counts(x, None)).mean(axis=0).filled(1), (n_states, 1))
        return cls(rates if rates.shape[1] > 1 else rates[:, 0])

    def features(self, x: Values) -> Floats:
        return np.sqrt(super().features(x))  # which has the same spread at every rate
