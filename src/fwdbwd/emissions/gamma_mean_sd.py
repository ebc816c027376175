"""The gamma distribution, by its mean and its standard deviation."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from fwdbwd.emissions.base import weighted_sums
from fwdbwd.emissions.collapse import Dispersion
from fwdbwd.emissions.moments import PositiveFamily, PositiveGuide
from fwdbwd.emissions.special import MAX_SHAPE, gamma_shapes, log_gap
from fwdbwd.parameters.declarations import Parameter
from fwdbwd.parameters.domains import Positive
from fwdbwd.parameters.part import Tree
from fwdbwd.support.checks import Floats


class GammaMeanSd(PositiveFamily, name="gamma-mean-sd", gives_way=True):
    """A `Gamma` whose formulas, constraints and priors are for its mean and its standard deviation.

    Args:
        means: (K,), above 0.
        sds: (K,), the standard deviations, above 0.

    Examples:
        >>> fb.GammaMeanSd(means=[1, 10], sds=[1, 10]).log_density([2.0]).round(2).tolist()
        [[-2.0, -2.5]]
    """

    means = Parameter(Positive())
    sds = Parameter(Positive())

    def __init__(self, means: ArrayLike, sds: ArrayLike) -> None:
        super().__init__(means, sds)

    @property
    def shapes(self) -> Floats:
        """Beyond the largest, the density has no digits left."""
        return np.asarray(np.minimum(self.means / self.sds, MAX_SHAPE**0.5) ** 2)

    def log_pdf(self, x: Floats, covariates: Floats) -> Floats:
        shapes, logs = self.shapes, np.log(x) - np.log(self.means)
        normalisers = shapes * np.log(shapes) - scipy.special.gammaln(shapes)
        return np.asarray(shapes * (logs - x / self.means) + normalisers - np.log(x))

    def scores(self, x: Floats, covariates: Floats) -> Tree:
        shapes, excess = self.shapes, x / self.means - 1
        by_shape = shapes * (shapes < MAX_SHAPE) * (np.log(x) - np.log(self.means) - excess + log_gap(shapes))
        return {"means": shapes * excess + 2 * by_shape, "sds": -2 * by_shape}

    def distribution(self, covariates: Floats) -> Any:
        return scipy.stats.gamma(self.shapes, 0, self.means / self.shapes)

    def units(self) -> dict[str, Any]:
        return {"means": 1 / np.sqrt(self.shapes + 1)}


class _GammaMeanSdGuide(PositiveGuide, family=GammaMeanSd):
    def _values(self, x: Floats, weights: Floats) -> tuple[Floats, ...]:
        means = weighted_sums(weights, x)[:, 0]
        return means, means / np.sqrt(gamma_shapes(np.log(means) - weighted_sums(weights, np.log(x))[:, 0]))

    def dispersions(self, emission: GammaMeanSd) -> list[Dispersion]:
        return self._capped(emission.means, emission.sds, emission.shapes)
