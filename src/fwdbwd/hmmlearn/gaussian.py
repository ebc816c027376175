"""The estimators for normal observations, and for mixtures of them."""

from functools import partial
from typing import Any, ClassVar

import numpy as np

from fwdbwd.emissions.base import Family, Recipe
from fwdbwd.emissions.gaussian import Gaussian
from fwdbwd.emissions.mixture import GaussianMixture
from fwdbwd.emissions.normal_forms import Moments
from fwdbwd.errors import FwdbwdError
from fwdbwd.hmmlearn.base import Estimator, dirichlet_mode, quotient
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_DEFAULT_PRIOR, _DEFAULT_MIN_COVAR = 0.01, 0.001
_RIDGE = 1e-7  # relative to the variances
_MATRIX_TYPES = "full", "tied"


def _products(a: Floats, b: Floats, matrices: bool) -> Floats:
    return a[..., :, None] * b[..., None, :] if matrices else a * b


def _variances(values: np.ndarray) -> Floats:
    """Of each column, and 0 for one that varies by no more than rounding."""
    columns = np.asarray(values, np.float64).reshape(len(values), -1)
    known = np.ma.masked_invalid(columns) if np.isnan(columns).any() else columns
    variances, means = np.ma.filled(known.var(axis=0), 0), np.ma.filled(known.mean(axis=0), 0)
    return np.where(np.sqrt(variances) > 1e-12 * abs(means), variances, 0)


def _usable_or(covars: Floats, previous: Floats, matrices: bool) -> Floats:
    """A variance that has collapsed stays as it was, and a singular matrix gets a slight ridge."""
    if not matrices:
        return np.where(covars > 1e-14 * previous, covars, previous)
    found, identity = np.diagonal(covars, 0, -2, -1), np.eye(covars.shape[-1])
    variances = _usable_or(found, np.diagonal(previous, 0, -2, -1), False)
    covars = np.where(identity, variances[..., None], covars)
    scales = _products(np.sqrt(variances), np.sqrt(variances), True)
    least = np.linalg.eigvalsh(covars / scales)[..., :1, None]
    # One ridge for all states, so that it favours none.
    ridge = _RIDGE * identity * variances.reshape(-1, len(identity)).max(axis=0)
    return np.where(least > -_RIDGE / 2, covars + (least < 1e-12) * ridge, previous)


class _NormalEstimator(Estimator):
    covariance_type: str
    min_covar: float | None
    means_prior: Any
    means_weight: Any
    covars_prior: Any
    covars_weight: Any
    means_: Floats

    @staticmethod
    def _type_of(model: Any) -> str:
        checks.one_of("covariance_type", model.covariance_type, "spherical", "diag", "full", "tied")
        return str(model.covariance_type)

    def _see(self, values: np.ndarray) -> None:
        """The default priors are for data of ordinary size, so they shrink for a column in small units."""
        self.n_features, self._data_variances = values[0].size, _variances(values)
        self._scales = np.where(self._data_variances > 0, np.minimum(4 * np.sqrt(self._data_variances), 1), 1)

    def _starting_covars(self, rough: Floats, all_ours: bool) -> Floats:
        """From (..., D) variances, in the shape of the covariance_type."""
        least = _DEFAULT_MIN_COVAR * self._scales**2 if self.min_covar is None else self.min_covar
        variances = np.broadcast_to(rough if all_ours else self._data_variances, rough.shape) + least
        kind = self._type_of(self)
        if kind in _MATRIX_TYPES:
            matrices = variances[..., None] * np.eye(variances.shape[-1])
            return matrices if kind == "full" else np.asarray(matrices.mean(axis=-3))
        return variances if kind == "diag" else np.asarray(variances.mean(axis=-1))

    def _new_means(self, means: Floats, moments: Moments, weight: Any) -> Floats:
        if "m" not in self.params:
            return means
        pull = moments.first + weight * (self.means_prior - means)
        return means + quotient(pull, moments.counts + weight, np.zeros_like(means))


class GaussianHMM(_NormalEstimator):
    """means_: (n_components, n_features). covars_ is set in its type's shape, and read as full matrices."""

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
        covars, kind = self._covars_, self._type_of(self)
        if kind == "full":
            return covars  # itself, so that it can be edited in place
        if kind == "tied":
            return np.tile(covars, (self.n_components, 1, 1))
        size = covars.shape[1] if kind == "diag" else np.shape(self.means_)[1]
        return np.asarray(covars.reshape(len(covars), -1, 1) * np.eye(size))

    @covars_.setter
    def covars_(self, covars: Any) -> None:
        kind = self._type_of(self)
        check = checks.numbers if kind in _MATRIX_TYPES else checks.positive
        self._covars_ = check(f"{kind} covars_", covars, *{"spherical": (1, 2), "full": (3,)}.get(kind, (2,)))

    @staticmethod
    def _emission(model: Any) -> Family:
        means, covars = checks.numbers("means_", model.means_, 2), np.asarray(model._covars_)
        kind = _NormalEstimator._type_of(model)
        if kind in _MATRIX_TYPES:
            return Gaussian(means, covariances=covars)
        if kind == "spherical" and covars.ndim == 2:
            if np.ptp(covars, axis=1).any():
                raise FwdbwdError("spherical covars_ must be the same for all the features of a state")
            covars = covars[:, 0]
        return Gaussian(means, covars)

    def _recipe(self, values: np.ndarray) -> Recipe:
        self._see(values)
        return Gaussian.using()

    def _starting_values(self, emission: Any, all_ours: bool) -> dict[str, Floats]:
        means = emission.means.reshape(self.n_components, -1)
        return {"m": means, "c": self._starting_covars(emission.variances.reshape(means.shape), all_ours)}

    def _scatter(self, old_means: Floats, moments: Moments) -> Floats:
        """About the new means, from moments about the old, with the means' prior counted in."""
        products = partial(_products, matrices=self.covariance_type in _MATRIX_TYPES)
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
        matrices = kind in _MATRIX_TYPES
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
        self._covars_ = _usable_or(covars, previous, matrices)


class GMMHMM(_NormalEstimator):
    """weights_: (n_components, n_mix). means_ and covars_ start with those axes; tied covars_ lack n_mix."""

    _attributes: ClassVar[dict[str, str]] = {"m": "means_", "c": "covars_", "w": "weights_"}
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
    def _emission(model: Any) -> Family:
        kind, means = _NormalEstimator._type_of(model), checks.numbers("means_", model.means_, 3)
        covars = checks.numbers(f"{kind} covars_", model.covars_, {"spherical": 2, "full": 4}.get(kind, 3))
        if kind in _MATRIX_TYPES:
            full = covars if kind == "full" else covars[:, None].repeat(means.shape[1], axis=1)
            return GaussianMixture(model.weights_, means, covariances=full)
        return GaussianMixture(model.weights_, means, covars)

    def _recipe(self, values: np.ndarray) -> Recipe:
        self._see(values)
        return GaussianMixture.using(components=self.n_mix)

    def _starting_values(self, emission: Any, all_ours: bool) -> dict[str, Floats]:
        shape = self.n_components, self.n_mix, -1
        covars = self._starting_covars(emission.variances.reshape(shape), all_ours)
        return {"w": emission.weights, "m": emission.means.reshape(shape), "c": covars}

    def _n_emission_parameters(self) -> int:
        """Only one state's weights count, as in hmmlearn, so that AIC and BIC compare with its own."""
        size, covars = np.shape(self.means_)[-1], int(np.size(self.covars_))
        covars = covars * (size + 1) // (2 * size) if self.covariance_type in _MATRIX_TYPES else covars
        return int(np.size(self.means_)) + covars + self.n_mix - 1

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
        shares, matrices = statistics[0], self.covariance_type in _MATRIX_TYPES
        moments = Moments(*(part.reshape(*shares.shape, *part.shape[1:]) for part in statistics[1]))
        weight = np.broadcast_to(self.means_weight, shares.shape)[..., None]
        if "w" in self.params:
            self.weights_ = dirichlet_mode(shares, self.weights_prior, emission.weights)
        self.means_ = np.array(self._new_means(emission.means, moments, weight))
        if "c" in self.params:  # about the means from before this update, as in hmmlearn
            pulled, previous = self.means_ - self.means_prior, np.asarray(self.covars_, np.float64)
            scatter = moments.second + _products(weight * pulled, pulled, matrices)
            mode = self._wishart_mode if matrices else self._gamma_mode
            self.covars_ = _usable_or(quotient(*mode(scatter, moments.counts), previous), previous, matrices)
