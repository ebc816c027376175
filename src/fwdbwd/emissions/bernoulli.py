"""Observations that are 0 or 1."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np

from fwdbwd.data.values import Values, as_numbers, as_values, refuse_values
from fwdbwd.emissions.base import Family, ratio_or, sum_of_logs, weighted_sums
from fwdbwd.emissions.laws import Law, ScipyLaw
from fwdbwd.inference.results import Path
from fwdbwd.parameters.domains import Chance, Domain
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats


def _as_bits(x: Values, n_columns: int | None) -> Floats:
    bits = as_numbers(x, n_columns)
    refuse_values(bits, (bits != 0) & (bits != 1) & ~np.isnan(bits), "is neither 0 nor 1")
    return bits


class Bernoulli(Family):
    """1 with probability probs[k] in state k, else 0. probs: (K,), or (K, D) for independent columns."""

    family = "bernoulli"
    discrete = True
    learnt = ("probs",)

    def __init__(self, probs: Any) -> None:
        self.probs = checks.non_negative("probs", probs, 1, 2)
        checks.require("probs", self.probs, self.probs <= 1, "1 or less")
        ones = self.probs.reshape(len(self.probs), -1)
        self.n_states, self.n_columns = ones.shape
        self._outcomes = np.stack([1 - ones, ones])
        with np.errstate(divide="ignore"):
            self._logs = np.stack([np.log1p(-ones.T), np.log(ones.T), 0 * ones.T], axis=1)

    def _log_density(self, x: Values) -> Floats:
        total = np.zeros((len(x), self.n_states))
        for column, logs in zip(_as_bits(x, self.n_columns).T, self._logs, strict=True):
            total += logs.take(np.fmin(column, 2).astype(np.intp), axis=0)
        return total

    def sample(self, states: Path, rng: np.random.Generator) -> Any:
        return rng.binomial(1, self.probs[states])

    def laws(self, x: Values | None) -> list[Law | None]:
        return [ScipyLaw("bernoulli", probs) for probs in self._outcomes[1].T]

    def parameters(self) -> dict[str, Any]:
        return {"probs": self.probs}

    def statistics(self, x: Any, weights: Floats) -> Floats:
        bits = _as_bits(as_values(x), self.n_columns)
        return np.stack([weighted_sums(weights, (bits == value) * 1.0) for value in (0, 1)])

    def domains(self) -> dict[Any, Domain]:
        return {"probs": Chance(self.probs)}

    def gradient(self, statistics: Floats) -> dict[Any, Floats]:
        return {"probs": np.moveaxis(statistics, 0, -1)}

    def refit(self, statistics: Floats, fixed: Collection[str] = ()) -> Self:
        probs = ratio_or(statistics[1], statistics.sum(axis=0), self._outcomes[1])
        probs[(probs == 1) & (statistics[0] > 0)] = np.nextafter(1, 0)  # rounding must not rule out a 0
        return self._with(probs=probs.reshape(self.probs.shape))

    @classmethod
    def blank(cls, x: Values, n_states: int) -> Family:
        n_columns = _as_bits(x, None).shape[1]
        return cls(np.full((n_states, n_columns) if n_columns > 1 else n_states, 0.5))

    def pseudocounts(self, amount: float, labelled: Any = None) -> Floats:
        return np.where(self._outcomes > 0, amount, 0.0)

    def log_prior(self, pseudocounts: Floats) -> float:
        return sum_of_logs(pseudocounts, self._outcomes)
