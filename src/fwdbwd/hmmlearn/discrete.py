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
    """A scikit-learn estimator for a hidden Markov model whose observations are symbols.

    It has the arguments, methods and attributes of hmmlearn's `CategoricalHMM`, and adds `filter_proba` and
    `to_fwdbwd`. `X` is (n_samples, 1), with symbols numbered from 0, and NaN is a missing value. The
    arguments not listed here are as in hmmlearn.

    Args:
        n_components: K, the number of states.
        n_features: S, the number of symbols. By default, it is found from the data or from `emissionprob_`.
        random_state: The seed. It gives other starting values and samples than it does in hmmlearn.
        implementation: "log" or "scaling". It has no effect.

    Attributes:
        startprob_: (K,), the probability of starting in each state.
        transmat_: (K, K), the probability of each move from row to column.
        emissionprob_: (K, S), the probability of each symbol in each state.

    Examples:
        >>> from fwdbwd.hmmlearn import hmm
        >>> model = hmm.CategoricalHMM(n_components=2)
        >>> model.startprob_, model.transmat_ = [0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]]
        >>> model.emissionprob_ = [[0.8, 0.1, 0.1], [0.1, 0.1, 0.8]]
        >>> model.predict([[0], [0], [2], [2]]).tolist()
        [0, 0, 1, 1]
    """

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
    """A scikit-learn estimator for a hidden Markov model whose rows are counts in several categories.

    It has the arguments, methods and attributes of hmmlearn's `MultinomialHMM`, and adds `filter_proba` and
    `to_fwdbwd`. `X` is (n_samples, S), with a count for each category, and NaN is a missing value. For one
    column of symbols, use `CategoricalHMM`. The arguments not listed here are as in hmmlearn.

    Args:
        n_components: K, the number of states.
        n_trials: The total that the counts of each row must have in a fit, as one number or (n_samples,). By
            default, the totals are taken from the data.
        random_state: The seed. It gives other starting values and samples than it does in hmmlearn.
        implementation: "log" or "scaling". It has no effect.

    Attributes:
        startprob_: (K,), the probability of starting in each state.
        transmat_: (K, K), the probability of each move from row to column.
        emissionprob_: (K, S), the probability of each category in each state.

    Examples:
        >>> from fwdbwd.hmmlearn import hmm
        >>> X = np.repeat([[9, 1], [2, 8]], 20, axis=0)
        >>> model = hmm.MultinomialHMM(n_components=2, n_trials=10, random_state=0).fit(X)
        >>> sorted(model.emissionprob_.round(1).tolist())
        [[0.2, 0.8], [0.9, 0.1]]
    """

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
    """A scikit-learn estimator for a hidden Markov model with Poisson counts.

    It has the arguments, methods and attributes of hmmlearn's `PoissonHMM`, and adds `filter_proba` and
    `to_fwdbwd`. `X` is (n_samples, D) counts, and NaN is a missing value. A count that is not a whole number
    is refused. The arguments not listed here are as in hmmlearn.

    Args:
        n_components: K, the number of states.
        random_state: The seed. It gives other starting values and samples than it does in hmmlearn.
        implementation: "log" or "scaling". It has no effect.

    Attributes:
        startprob_: (K,), the probability of starting in each state.
        transmat_: (K, K), the probability of each move from row to column.
        lambdas_: (K, D), the mean count of each column in each state.

    Examples:
        >>> from fwdbwd.hmmlearn import hmm
        >>> X = np.random.default_rng(0).poisson(np.repeat([2, 12], 200))[:, None]
        >>> model = hmm.PoissonHMM(n_components=2, random_state=0).fit(X)
        >>> np.sort(model.lambdas_.ravel()).round().tolist()
        [2.0, 12.0]
    """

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
