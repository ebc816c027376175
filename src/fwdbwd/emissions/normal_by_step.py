"""Normal distributions, plain and mixed, with parameters that differ from step to step."""

import math
from typing import Any, ClassVar

import numpy as np
import scipy

from fwdbwd.data.values import Values, as_numbers, refuse_infinities
from fwdbwd.emissions.by_step import ByStep, Compiled, weighted
from fwdbwd.emissions.gaussian import Gaussian
from fwdbwd.emissions.laws import Law, MixedLaw, ScipyLaw
from fwdbwd.emissions.mixture import GaussianMixture
from fwdbwd.emissions.special import LOG_ROOT_TWO_PI
from fwdbwd.kernels import predictors
from fwdbwd.parameters.part import Tree
from fwdbwd.support.checks import Floats


def _themselves(x: Floats) -> tuple[Floats, Floats] | None:
    return (x, x) if np.isfinite(x).all() else None


class _NormalByStep(ByStep, family=Gaussian):
    """Arrays run over the steps, the states, any components, and then the columns."""

    n_first_axes: ClassVar[int] = 2

    @staticmethod
    def compiled(emission: Any, name: str) -> Compiled | None:
        if name != "means" or emission.variances is None or emission.means.ndim > 1:
            return None
        deviations = np.sqrt(emission.variances).ravel()
        constants = 1 / deviations, np.log(deviations) + LOG_ROOT_TWO_PI
        return Compiled(predictors.normal, _themselves, constants, "variances")

    def _aligned(self, name: str) -> Floats:
        values = self.value(name)
        first = values.shape[: self.n_first_axes] if values.ndim > 1 else (1,) * self.n_first_axes
        return values.reshape(*first, math.prod(values.shape[self.n_first_axes :]))

    def _residuals(self, x: Values) -> tuple[Floats, Any]:
        """With 0 for those that are missing; and which are observed."""
        values = as_numbers(x, self.emission.n_columns)
        aligned = values.reshape(len(values), *[1] * (self.n_first_axes - 1), values.shape[1])
        residuals = aligned - self._aligned("means")
        if np.isfinite(values).all():
            return residuals, np.True_
        refuse_infinities(values)
        seen = ~np.isnan(aligned)
        return np.where(seen, residuals, 0), seen

    def _covariances(self, seen: Any) -> Floats:
        """A missing column gets the row of an identity matrix, so that it counts for nothing."""
        if not np.ndim(seen):
            return np.asarray(self.emission.covariances)
        both = seen[..., None] & seen[..., None, :]
        return np.where(both, self.emission.covariances, np.eye(self.emission.n_columns))

    def _components(self, x: Values) -> Floats:
        residuals, seen = self._residuals(x)
        if self.emission.variances is not None:
            variances = self._aligned("variances")
            terms = residuals**2 / (-2 * variances) - seen * (np.log(variances) / 2 + LOG_ROOT_TWO_PI)
            return np.asarray(terms[..., 0] if terms.shape[-1] == 1 else terms.sum(axis=-1))
        covariances = self._covariances(seen)
        squares = np.einsum("...i,...ij,...j->...", residuals, np.linalg.inv(covariances), residuals)
        n_seen = np.broadcast_to(seen, residuals.shape).sum(axis=-1)
        return np.asarray(-(squares + np.linalg.slogdet(covariances)[1]) / 2 - n_seen * LOG_ROOT_TWO_PI)

    def log_density(self, x: Values) -> Floats:
        return self._components(x)

    def gradient(self, x: Values, weights: Floats) -> Tree:
        residuals, seen = self._residuals(x)
        if self.emission.variances is not None:
            variances = self._aligned("variances")
            pulls = residuals / variances
            spread = weighted(weights, (pulls * residuals - seen) / 2)
            shared = tuple(
                axis for axis in range(1, spread.ndim) if variances.shape[axis] < spread.shape[axis]
            )
            spreads = {"variances": self.summed("variances", spread.sum(axis=shared) if shared else spread)}
        else:
            precisions = np.linalg.inv(self._covariances(seen))
            pulls = np.einsum("...ij,...j->...i", precisions, residuals)
            own = precisions * (seen[..., None] if np.ndim(seen) else 1)
            spread = weighted(weights, (pulls[..., None] * pulls[..., None, :] - own) / 2)
            spreads = {
                "covariances": spread.sum(axis=tuple(range(spread.ndim - self.emission.covariances.ndim)))
            }
        return {"means": self.summed("means", weighted(weights, pulls)), **spreads}

    def _by_column(self) -> list[tuple[Floats, Floats]]:
        if self.emission.variances is None:
            variances = np.diagonal(self.emission.covariances, axis1=-2, axis2=-1)
        else:
            variances = self._aligned("variances")
        means, deviations = np.broadcast_arrays(self._aligned("means"), np.sqrt(variances))
        return list(zip(np.moveaxis(means, -1, 0), np.moveaxis(deviations, -1, 0), strict=True))

    def laws(self, x: Values) -> list[Law | None]:
        return [ScipyLaw(scipy.stats.norm(means, deviations)) for means, deviations in self._by_column()]


class _MixtureByStep(_NormalByStep, family=GaussianMixture):
    n_first_axes = 3

    def _joint(self, x: Values) -> Floats:
        return self._components(x) + np.log(self.value("weights"))

    def log_density(self, x: Values) -> Floats:
        return np.asarray(np.logaddexp.reduce(self._joint(x), axis=2))

    def gradient(self, x: Values, weights: Floats) -> Tree:
        shares = weighted(weights, scipy.special.softmax(self._joint(x), axis=2))
        expected = weighted(weights, self.value("weights")) if "weights" in self.linked else 0
        return super().gradient(x, shares) | {"weights": self.summed("weights", shares - expected)}

    def laws(self, x: Values) -> list[Law | None]:
        components = range(self.emission.n_components)
        return [
            MixedLaw(
                self.value("weights"),
                [ScipyLaw(scipy.stats.norm(means[..., m], deviations[..., m])) for m in components],
            )
            for means, deviations in self._by_column()
        ]
