"""The estimators for normal observations, and for mixtures of them."""

from functools import partial
from typing import Any, ClassVar

import numpy as np

from fwdbwd.data.values import as_numbers, refuse_infinities, refuse_values
from fwdbwd.emissions.base import Emission
from fwdbwd.emissions.gaussian import Gaussian
from fwdbwd.emissions.mixture import GaussianMixture
from fwdbwd.emissions.normal_forms import Moments
from fwdbwd.errors import FwdbwdError
from fwdbwd.hmmlearn import starts
from fwdbwd.hmmlearn.base import Estimator
from fwdbwd.hmmlearn.covariances import MATRIX_TYPES, in_own_shape, usable_matrices, usable_variances
from fwdbwd.hmmlearn.updates import dirichlet_mode, quotient
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_DEFAULT_PRIOR, _DEFAULT_MIN_COVAR = 0.01, 0.001
_POOLED_ROWS = 5  # the weight of the pooled variance in each starting one
_LEAST_START = 1e-6  # keeps it above 0
_LARGEST = 1e145  # of a value whose square can be summed


def _products(a: Floats, b: Floats, matrices: bool) -> Floats:
    return a[..., :, None] * b[..., None, :] if matrices else a * b


def _variances(columns: Floats) -> Floats:
    """Of each column, and 0 for one that varies by no more than rounding."""
    known = np.ma.masked_invalid(columns) if np.isnan(columns).any() else columns
    variances, means = np.ma.filled(known.var(axis=0), 0), np.ma.filled(known.mean(axis=0), 0)
    return np.where(np.sqrt(variances) > 1e-12 * abs(means), variances, 0)


class _NormalEstimator(Estimator):
    covariance_type: str
    min_covar: float | None
    means_prior: Any
    means_weight: Any
    covars_prior: Any
    covars_weight: Any
    means_: Floats

    @staticmethod
    def type_of(model: Any) -> str:
        checks.one_of("covariance_type", model.covariance_type, "spherical", "diag", "full", "tied")
        return str(model.covariance_type)

    def _see(self, values: np.ndarray) -> Floats:
        rows = self._keep_width(as_numbers(values, None))
        if np.fmax.reduce(abs(rows), axis=None) > _LARGEST:
            refuse_infinities(rows)
            refuse_values(rows, abs(rows) > _LARGEST, "is too large to be squared; rescale the data")
        self._data_variances = _variances(rows)
        # The default priors are for data of ordinary size, so they shrink for a column in small units.
        self._scales = np.where(self._data_variances > 0, np.minimum(4 * np.sqrt(self._data_variances), 1), 1)
        return rows

    def _guess(self, rows: Floats, rng: np.random.Generator) -> Emission:
        if len(rows) < self.n_components and ("m" in self.init_params or not hasattr(self, "means_")):
            raise FwdbwdError(f"n_components is {self.n_components}, but X has only {len(rows)} row(s)")
        return super()._guess(rows, rng)

    def _rough_fit(self, rows: Floats, weights: Floats) -> Gaussian:
        """Each variance is drawn a little towards that of all the states, so that none starts as a spike."""
        shape = weights.shape[1], rows.shape[1]
        middle = np.nan_to_num(np.fmax.reduce(rows) / 2 + np.fmin.reduce(rows) / 2)
        counts, first, _ = Gaussian(np.broadcast_to(middle, shape), 1.0).statistics(rows, weights)
        means = middle + quotient(first, counts, np.zeros(shape))
        scatter = Gaussian(means, 1.0).statistics(rows, weights).second
        pooled = scatter.sum(axis=0) / np.maximum(counts.sum(axis=0), 1) + _LEAST_START * self._scales**2
        return Gaussian(means, (scatter + _POOLED_ROWS * pooled) / (counts + _POOLED_ROWS))

    def _covars_count(self, n_matrices: int) -> int:
        size = self.n_features
        return int(
            n_matrices * {"spherical": 1, "diag": size}.get(self.type_of(self), size * (size + 1) // 2)
        )

    def _usable(self, covars: Floats, previous: Floats, sizes: Floats) -> Floats:
        """sizes: those of the means, with one row for each variance or matrix."""
        if self.covariance_type in MATRIX_TYPES:
            return usable_matrices(covars, previous, sizes)
        return usable_variances(
            covars, previous, sizes if self.covariance_type == "diag" else sizes.max(axis=-1)
        )

    def _starting_covars(self, variances: Floats, shape: tuple[int, ...]) -> Floats:
        """From variances for means of this shape, in the shape of the covariance_type."""
        least = _DEFAULT_MIN_COVAR * self._scales**2 if self.min_covar is None else self.min_covar
        variances = np.broadcast_to(variances, shape) + least
        kind = self.type_of(self)
        if kind in MATRIX_TYPES:
            matrices = variances[..., None] * np.eye(variances.shape[-1])
            return matrices if kind == "full" else np.asarray(matrices.mean(axis=-3))
        return variances if kind == "diag" else np.asarray(variances.mean(axis=-1))

    def _new_means(self, means: Floats, moments: Moments, weight: Any) -> Floats:
        if "m" not in self.params:
            return means
        pull = moments.first + weight * (self.means_prior - means)
        return means + quotient(pull, moments.counts + weight, np.zeros_like(means))


class GaussianHMM(_NormalEstimator):
    """A scikit-learn estimator for a hidden Markov model with normal observations.

    It has the arguments, methods and attributes of hmmlearn's `GaussianHMM`, and adds `filter_proba` and
    `to_fwdbwd`. `X` is (n_samples, D), and NaN is a missing value. The arguments not listed here are as in
    hmmlearn.

    Args:
        n_components: K, the number of states.
        covariance_type: "diag", "full", "spherical" or "tied".
        min_covar: What is added to each starting variance. By default it is 0.001, or less for a column in
            small units.
        covars_prior: The prior on the covariances. By default it is 0.01 * min(1, 16 * the column's
            variance), so that it does not swamp data in small units. A value that you pass is used exactly.
        random_state: The seed. It gives other starting values and samples than it does in hmmlearn.
        implementation: "log" or "scaling". It has no effect.

    Attributes:
        startprob_: (K,), the probability of starting in each state.
        transmat_: (K, K), the probability of each move from row to column.
        means_: (K, D), the mean of each state.
        covars_: (K, D, D) when it is read. Set it in that shape, or in the shape of its type: (K, D) for
            "diag", (K,) for "spherical" and (D, D) for "tied".

    Examples:
        >>> from fwdbwd.hmmlearn import hmm
        >>> X = np.random.default_rng(0).normal(np.repeat([1, 6, 1], 100))[:, None]
        >>> model = hmm.GaussianHMM(n_components=2, random_state=0).fit(X)
        >>> np.sort(model.means_.ravel()).round().tolist()
        [1.0, 6.0]
    """

    _attributes: ClassVar[dict[str, str]] = {"m": "means_", "c": "covars_"}

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "diag",
        min_covar: float | None = None,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        means_prior: Any = 0,
        means_weight: Any = 0,
        covars_prior: Any = None,
        covars_weight: Any = 1,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 0.01,
        verbose: bool = False,
        params: str = "stmc",
        init_params: str = "stmc",
        implementation: str = "log",
    ) -> None:
        self._keep(locals())

    @property
    def covars_(self) -> Floats:
        covars, kind = self._covars_, self.type_of(self)
        if kind == "full":
            return covars  # itself, so that it can be edited in place
        if kind == "tied":
            return np.tile(covars, (self.n_components, 1, 1))
        own_width = kind == "diag" or (covars.ndim == 2 and not hasattr(self, "means_"))
        size = covars.shape[1] if own_width else np.shape(self.means_)[1]
        return np.asarray(covars.reshape(len(covars), -1, 1) * np.eye(size))

    @covars_.setter
    def covars_(self, covars: Any) -> None:
        self._covars_ = in_own_shape(covars, self.type_of(self), self.n_components)

    @staticmethod
    def _emission(model: Any) -> Emission:
        means, covars = checks.numbers("means_", model.means_, 2), np.asarray(model._covars_)
        kind = _NormalEstimator.type_of(model)
        if kind in MATRIX_TYPES:
            return Gaussian(means, covariances=covars)
        if kind == "spherical" and covars.ndim == 2:
            if np.ptp(covars, axis=1).any():
                raise FwdbwdError("spherical covars_ must be the same for all the features of a state")
            covars = covars[:, 0]
        return Gaussian(means, covars)

    def _starting_values(
        self, rough: Any, rows: Floats, wanted: set[str], rng: np.random.Generator
    ) -> dict[str, Floats]:
        variances = rough.variances if "m" in wanted else self._data_variances  # they suit only their means
        return {"m": rough.means, "c": self._starting_covars(variances, rough.means.shape)}

    def _emission_counts(self) -> dict[str, int]:
        n_matrices = 1 if self.covariance_type == "tied" else self.n_components
        return {"m": self.n_components * self.n_features, "c": self._covars_count(n_matrices)}

    def _scatter(self, old_means: Floats, moments: Moments) -> Floats:
        """About the new means, from moments about the old, with the means' prior counted in."""
        products = partial(_products, matrices=self.covariance_type in MATRIX_TYPES)
        moved, pulled = self.means_ - old_means, self.means_ - self.means_prior
        shift = products(moved, moments.counts * moved - moments.first) - products(moments.first, moved)
        return np.asarray(moments.second + shift + products(np.asarray(self.means_weight) * pulled, pulled))

    def _update(self, emission: Gaussian, statistics: Moments) -> None:
        self.means_ = np.array(self._new_means(emission.means, statistics, np.asarray(self.means_weight)))
        if "c" not in self.params:
            return
        kind = self.covariance_type
        counts = statistics.counts
        scatter = self._scatter(emission.means, statistics)
        matrices = kind in MATRIX_TYPES
        default_prior = _DEFAULT_PRIOR * _products(self._scales, self._scales, matrices)
        prior = default_prior if self.covars_prior is None else self.covars_prior
        previous = emission.covariances if matrices else emission.variances
        if matrices:
            shared = (0,) if kind == "tied" else ()
            steps = max(self.covars_weight - self.means_.shape[1], 0) + counts[..., None].sum(shared)
            covars = quotient(prior + scatter.sum(shared), steps, previous)
        else:
            steps = max(self.covars_weight - 1, 0) + counts
            covars = quotient(prior + scatter, steps * (steps > 1e-5), previous.reshape(len(scatter), -1))
            covars = covars.mean(axis=1) if kind == "spherical" else covars
        sizes = abs(self.means_).max(axis=0) if kind == "tied" else abs(self.means_)
        self._covars_ = self._usable(covars, previous, sizes)


class GMMHMM(_NormalEstimator):
    """A scikit-learn estimator for a hidden Markov model with a mixture of normals in each state.

    It has the arguments, methods and attributes of hmmlearn's `GMMHMM`, and adds `filter_proba` and
    `to_fwdbwd`. `X` is (n_samples, D), and NaN is a missing value. Unlike hmmlearn's, its `aic` and `bic`
    count the mixture weights of all states. The arguments not listed here are as in hmmlearn.

    Args:
        n_components: K, the number of states.
        n_mix: M, the number of normals in each state.
        min_covar: What is added to each starting variance. By default it is 0.001, or less for a column in
            small units.
        covariance_type: "diag", "full", "spherical", or "tied" for one matrix in each state.
        random_state: The seed. It gives other starting values and samples than it does in hmmlearn.
        implementation: "log" or "scaling". It has no effect.

    Attributes:
        startprob_: (K,), the probability of starting in each state.
        transmat_: (K, K), the probability of each move from row to column.
        weights_: (K, M), the probability of each normal in each state.
        means_: (K, M, D), the mean of each normal.
        covars_: (K, M, D) for "diag", (K, M, D, D) for "full", (K, M) for "spherical" and (K, D, D) for
            "tied".

    Examples:
        >>> from fwdbwd.hmmlearn import hmm
        >>> X = np.random.default_rng(0).normal(np.r_[np.tile([0, 5], 50), np.tile([20, 25], 50)])[:, None]
        >>> model = hmm.GMMHMM(n_components=2, n_mix=2, random_state=0).fit(X)
        >>> model.weights_.shape, model.means_.shape
        ((2, 2), (2, 2, 1))
    """

    _attributes: ClassVar[dict[str, str]] = {"m": "means_", "c": "covars_", "w": "weights_"}
    _staying: ClassVar = 0.5, 0.9  # only persistence tells which components share a state
    n_mix: int
    weights_prior: Any
    weights_: Floats
    covars_: Floats

    def __init__(
        self,
        n_components: int = 1,
        n_mix: int = 1,
        min_covar: float | None = None,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        weights_prior: Any = 1.0,
        means_prior: Any = 0.0,
        means_weight: Any = 0.0,
        covars_prior: Any = None,
        covars_weight: Any = None,
        algorithm: str = "viterbi",
        covariance_type: str = "diag",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 0.01,
        verbose: bool = False,
        params: str = "stmcw",
        init_params: str = "stmcw",
        implementation: str = "log",
    ) -> None:
        self._keep(locals())

    @staticmethod
    def _emission(model: Any) -> Emission:
        kind, means = _NormalEstimator.type_of(model), checks.numbers("means_", model.means_, 3)
        if means.shape[1] != model.n_mix:
            checks.wrong_shape("means_", means.shape, (len(means), model.n_mix, means.shape[2]), "for n_mix")
        covars = checks.numbers(f"{kind} covars_", model.covars_, {"spherical": 2, "full": 4}.get(kind, 3))
        if kind in MATRIX_TYPES:
            full = covars if kind == "full" else covars[:, None].repeat(means.shape[1], axis=1)
            return GaussianMixture(model.weights_, means, covariances=full)
        return GaussianMixture(model.weights_, means, covars)

    def _starting_values(
        self, rough: Any, rows: Floats, wanted: set[str], rng: np.random.Generator
    ) -> dict[str, Floats]:
        """Each rough state is clustered again. Components start wide, so that they can change state."""
        shape = self.n_components, self.n_mix, self.n_features
        sample = starts.sample_of(rows)
        states = rough.log_density(sample).argmax(axis=1)
        deviations = np.sqrt(rough.variances[:, None])
        means = rng.normal(rough.means[:, None], deviations, shape)  # for a state with too few rows
        for state in range(self.n_components):
            own = sample[states == state]
            if len(own) > self.n_mix:
                parts: Any = starts.best_mixture(own, own, self.n_mix, self._rough_fit, rng)
                means[state] = parts.means
        weights = np.full(shape[:2], 1 / self.n_mix)
        return {"w": weights, "m": means, "c": self._starting_covars(self._data_variances, shape)}

    def _emission_counts(self) -> dict[str, int]:
        n_normals = self.n_components * checks.whole_number("n_mix", self.n_mix, 1)
        n_matrices = self.n_components if self.covariance_type == "tied" else n_normals
        return {
            "w": n_normals - self.n_components,
            "m": n_normals * self.n_features,
            "c": self._covars_count(n_matrices),
        }

    def _wishart_mode(self, scatter: Floats, counts: Floats) -> tuple[Floats, Floats]:
        """The likeliest matrices under an inverse Wishart prior, as numerators and denominators."""
        shared, n_shared = ((1,), self.n_mix) if self.covariance_type == "tied" else ((), 1)
        scatter, steps = scatter.sum(shared), counts[..., 0].sum(shared)
        if self.covars_prior is not None:
            scatter = scatter + self.covars_prior
        if self.covars_weight is not None:
            steps = steps + self.covars_weight + n_shared + scatter.shape[-1] + 1
        return scatter, steps[..., None, None]

    def _gamma_mode(self, scatter: Floats, counts: Floats) -> tuple[Floats, Floats]:
        """The likeliest variances under an inverse gamma prior, as numerators and denominators."""
        spherical = self.covariance_type == "spherical"
        shared, n_shared = ((2,), scatter.shape[-1]) if spherical else ((), 1)
        default_shape = -(self.n_mix if spherical else 1) / 2 - 1
        shape = np.asarray(default_shape if self.covars_prior is None else self.covars_prior)
        scale = np.asarray(0 if self.covars_weight is None else self.covars_weight)
        return scatter.sum(shared) + 2 * scale, counts.sum(shared) + n_shared + 2 * (shape + 1)

    def _update(self, emission: Any, statistics: tuple[Floats, Moments]) -> None:
        shares, matrices = statistics[0], self.covariance_type in MATRIX_TYPES
        moments = Moments(*(part.reshape(*shares.shape, *part.shape[1:]) for part in statistics[1]))
        weight = np.broadcast_to(self.means_weight, shares.shape)[..., None]
        if "w" in self.params:
            self.weights_ = dirichlet_mode(shares, self.weights_prior, emission.weights)
        self.means_ = np.array(self._new_means(emission.means, moments, weight))
        if "c" in self.params:  # about the means from before this update, as in hmmlearn
            pulled, previous = self.means_ - self.means_prior, np.asarray(self.covars_, np.float64)
            scatter = moments.second + _products(weight * pulled, pulled, matrices)
            mode = self._wishart_mode if matrices else self._gamma_mode
            sizes = abs(self.means_).max(axis=1) if self.covariance_type == "tied" else abs(self.means_)
            self.covars_ = self._usable(quotient(*mode(scatter, moments.counts), previous), previous, sizes)
