"""The estimators for symbols and counts."""

from typing import Any, ClassVar

import numpy as np

from fwdbwd.data.values import as_counts, refuse_values
from fwdbwd.emissions.base import Emission
from fwdbwd.emissions.categorical import Categorical
from fwdbwd.emissions.multinomial import Multinomial
from fwdbwd.emissions.poisson import Poisson
from fwdbwd.errors import FwdbwdError
from fwdbwd.hmmlearn.base import Estimator
from fwdbwd.hmmlearn.updates import dirichlet_mode, quotient
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_BLUR = 0.05  # of the overall frequencies in a starting value, as EM could never leave a zero
_TILT = 0.5  # the Dirichlet concentration with which the states share a symbol at the start


def _blurred(counts: Floats) -> Floats:
    """Each row of counts as a distribution with no zeros."""
    overall = (counts.sum(axis=0) + _BLUR) / (counts.sum() + _BLUR * counts.shape[1])
    own = quotient(counts, counts.sum(axis=1, keepdims=True), overall)
    return np.asarray((1 - _BLUR) * own + _BLUR * overall)


class _TableEstimator(Estimator):
    _attributes: ClassVar[dict[str, str]] = {"e": "emissionprob_"}
    emissionprob_: Floats

    def _starting_values(
        self, rough: Any, rows: Floats, wanted: set[str], rng: np.random.Generator
    ) -> dict[str, Floats]:
        return {"e": rough.probs}

    def _update(self, emission: Any, statistics: Floats) -> None:
        if "e" in self.params:
            self.emissionprob_ = dirichlet_mode(
                statistics, getattr(self, "emissionprob_prior", 1), emission.probs
            )

    def _emission_counts(self) -> dict[str, int]:
        return {"e": self.n_components * (self.n_features - 1)}


class CategoricalHMM(_TableEstimator):
    """X is one column of symbols, numbered from 0. emissionprob_: (n_components, n_features)."""

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        *,
        emissionprob_prior: Any = 1.0,
        n_features: int | None = None,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 0.01,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
    ) -> None:
        self._keep(locals())

    @staticmethod
    def _emission(model: Any) -> Emission:
        return Categorical(checks.distributions("emissionprob_", model.emissionprob_, 2))

    def _width(self, emission: Any) -> int:
        if self.n_features not in (None, width := len(emission.symbols)):
            raise FwdbwdError(f"n_features is {self.n_features}, but emissionprob_ has {width} column(s)")
        return width

    def _rows(self, X: Any) -> np.ndarray:
        rows = super()._rows(X)
        if rows.ndim == 2 and len(rows) > 1:
            raise FwdbwdError(f"X has shape {rows.shape}; it must be one column of symbols")
        return rows.ravel()

    def _see(self, values: np.ndarray) -> Floats:
        symbols = as_counts(values, 1)
        if self.n_features is None and hasattr(self, "emissionprob_") and "e" not in self.init_params:
            self.n_features = np.shape(self.emissionprob_)[-1]
        if self.n_features is None:
            self.n_features = int(np.fmax.reduce(symbols[:, 0], initial=0)) + 1
        refuse_values(symbols, symbols >= self.n_features, f"is not a symbol, 0 to {self.n_features - 1}")
        checks.fits_in_memory(
            f"a model with {self.n_features:,} symbols", 500 * self.n_features, "number them from 0"
        )
        return symbols

    def _tally(self, rows: Floats, weights: Floats) -> Floats:
        even = np.full((weights.shape[1], self.n_features), 1 / self.n_features)
        return Categorical(even).statistics(rows[:, 0], weights)

    def _rough_fit(self, rows: Floats, weights: Floats) -> Emission:
        return Categorical(_blurred(self._tally(rows, weights)))

    def _guess(self, rows: Floats, rng: np.random.Generator) -> Emission:
        """Without their order, symbols say nothing of the states, so each is shared among them at random."""
        shares = rng.dirichlet(np.full(self.n_components, _TILT), self.n_features).T
        return Categorical(_blurred(shares * self._tally(rows, np.ones((len(rows), 1)))))


class MultinomialHMM(_TableEstimator):
    """Each row of X holds counts that sum to n_trials. emissionprob_: (n_components, n_features)."""

    n_trials: Any

    def __init__(
        self,
        n_components: int = 1,
        n_trials: Any = None,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 0.01,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
    ) -> None:
        self._keep(locals())

    @staticmethod
    def _emission(model: Any) -> Emission:
        trials = np.unique(getattr(model, "_trials_seen", []) if model.n_trials is None else model.n_trials)
        return Multinomial(model.emissionprob_, int(trials[0]) if len(trials) == 1 else None)

    def _see(self, values: np.ndarray) -> Floats:
        if values.ndim == 1:
            raise FwdbwdError(
                "X must have a column of counts for each category; for symbols, use CategoricalHMM"
            )
        counts = as_counts(values, None)
        totals = counts.sum(axis=1)
        trials = totals if self.n_trials is None else self.n_trials
        if np.shape(trials) not in ((), totals.shape) or (abs(totals - trials) > 0).any():
            raise FwdbwdError("each row of X must sum to n_trials")
        self._trials_seen = np.unique(totals[~np.isnan(totals)])
        return self._keep_width(counts)

    def _features(self, rows: Floats) -> Floats:
        return np.sqrt(quotient(rows, rows.sum(axis=1, keepdims=True), np.full_like(rows, np.nan)))

    def _rough_fit(self, rows: Floats, weights: Floats) -> Emission:
        even = np.full((self.n_components, self.n_features), 1 / self.n_features)
        return Multinomial(_blurred(Multinomial(even).statistics(rows, weights)))


class PoissonHMM(Estimator):
    """X holds counts. lambdas_: (n_components, n_features)."""

    _attributes: ClassVar[dict[str, str]] = {"l": "lambdas_"}
    lambdas_: Floats
    lambdas_prior: Any
    lambdas_weight: Any

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        lambdas_prior: Any = 0.0,
        lambdas_weight: Any = 0.0,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 0.01,
        verbose: bool = False,
        params: str = "stl",
        init_params: str = "stl",
        implementation: str = "log",
    ) -> None:
        self._keep(locals())

    @staticmethod
    def _emission(model: Any) -> Emission:
        return Poisson(model.lambdas_)

    def _see(self, values: np.ndarray) -> Floats:
        return self._keep_width(as_counts(values, None))

    def _features(self, rows: Floats) -> Floats:
        return np.sqrt(rows)  # which has the same spread at every rate

    def _rough_fit(self, rows: Floats, weights: Floats) -> Emission:
        statistics = Poisson(np.ones((self.n_components, self.n_features))).statistics(rows, weights)
        sums, steps = statistics
        overall = (sums.sum(axis=0) + 1) / (steps.sum(axis=0) + 1)
        return Poisson((sums + _BLUR * overall) / (steps + _BLUR))

    def _starting_values(
        self, rough: Any, rows: Floats, wanted: set[str], rng: np.random.Generator
    ) -> dict[str, Floats]:
        return {"l": rough.rates}

    def _emission_counts(self) -> dict[str, int]:
        return {"l": self.n_components * self.n_features}

    def _update(self, emission: Any, statistics: Floats) -> None:
        if "l" in self.params:
            sums, steps = statistics
            means, total = quotient(sums, steps, emission.rates.reshape(sums.shape)), steps.sum(axis=0)
            self.lambdas_ = (self.lambdas_prior + total * means) / (self.lambdas_weight + total)
