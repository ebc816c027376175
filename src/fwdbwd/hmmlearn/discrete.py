"""The estimators for symbols and counts."""

from typing import Any, ClassVar

import numpy as np

from fwdbwd.data.values import as_counts
from fwdbwd.emissions.base import Family, Recipe
from fwdbwd.emissions.categorical import Categorical
from fwdbwd.emissions.multinomial import Multinomial
from fwdbwd.emissions.poisson import Poisson
from fwdbwd.errors import FwdbwdError
from fwdbwd.hmmlearn.base import Estimator, dirichlet_mode, quotient
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats


class _TableEstimator(Estimator):
    _attributes: ClassVar[dict[str, str]] = {"e": "emissionprob_"}
    emissionprob_: Floats

    def _starting_values(self, emission: Any, all_ours: bool) -> dict[str, Floats]:
        return {"e": emission.probs}

    def _update(self, emission: Any, statistics: Floats) -> None:
        if "e" in self.params:
            self.emissionprob_ = dirichlet_mode(
                statistics, getattr(self, "emissionprob_prior", 1), emission.probs
            )

    def _n_emission_parameters(self) -> int:
        return int(np.size(self.emissionprob_)) - self.n_components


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
    def _emission(model: Any) -> Family:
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

    def _recipe(self, values: np.ndarray) -> Recipe:
        if self.n_features is None:
            given = hasattr(self, "emissionprob_") and "e" not in self.init_params
            self.n_features = (
                np.shape(self.emissionprob_)[-1] if given else int(np.nanmax(as_counts(values, 1))) + 1
            )
        checks.fits_in_memory(
            f"a model with {self.n_features:,} symbols", 500 * self.n_features, "number them from 0"
        )
        return Categorical.using(symbols=range(self.n_features))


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
    def _emission(model: Any) -> Family:
        trials = np.unique(getattr(model, "_trials_seen", []) if model.n_trials is None else model.n_trials)
        return Multinomial(model.emissionprob_, int(trials[0]) if len(trials) == 1 else None)

    def _recipe(self, values: np.ndarray) -> Recipe:
        if values.ndim == 1:
            raise FwdbwdError(
                "X must have a column of counts for each category; for symbols, use CategoricalHMM"
            )
        counts = as_counts(values, None)
        totals = counts.sum(axis=1)
        trials = totals if self.n_trials is None else self.n_trials
        if np.shape(trials) not in ((), totals.shape) or (abs(totals - trials) > 0).any():
            raise FwdbwdError("each row of X must sum to n_trials")
        self.n_features, self._trials_seen = counts.shape[1], np.unique(totals[~np.isnan(totals)])
        return Multinomial.using()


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
    def _emission(model: Any) -> Family:
        return Poisson(model.lambdas_)

    def _recipe(self, values: np.ndarray) -> Recipe:
        self.n_features = values[0].size
        return Poisson.using()

    def _starting_values(self, emission: Any, all_ours: bool) -> dict[str, Floats]:
        return {"l": emission.rates.reshape(self.n_components, -1)}

    def _update(self, emission: Any, statistics: Floats) -> None:
        if "l" in self.params:
            sums, steps = np.hsplit(statistics, 2)
            means, total = quotient(sums, steps, emission.rates.reshape(sums.shape)), steps.sum(axis=0)
            self.lambdas_ = (self.lambdas_prior + total * means) / (self.lambdas_weight + total)
