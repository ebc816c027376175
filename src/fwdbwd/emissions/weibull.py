"""Positive observations with a Weibull distribution."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from fwdbwd.emissions.collapse import Dispersion
from fwdbwd.emissions.moments import PositiveFamily, PositiveGuide, weighted_moments
from fwdbwd.emissions.special import MAX_SHAPE
from fwdbwd.parameters.declarations import Parameter
from fwdbwd.parameters.domains import Positive
from fwdbwd.parameters.part import Tree
from fwdbwd.support.checks import Floats


class Weibull(PositiveFamily, name="weibull", gives_way=True):
    """Positive observations with a Weibull distribution, such as step lengths or waiting times.

    The chance of exceeding x in state k is `exp(-(x / scales[k]) ** shapes[k])`.

    Args:
        shapes: (K,), above 0. With 1, the distribution is exponential.
        scales: (K,), above 0.

    Examples:
        >>> fb.Weibull(shapes=[1, 2], scales=[1, 1]).log_density([2.0]).round(2).tolist()
        [[-2.0, -2.61]]
    """

    shapes = Parameter(Positive(most=MAX_SHAPE))
    scales = Parameter(Positive())

    def __init__(self, shapes: ArrayLike, scales: ArrayLike) -> None:
        super().__init__(shapes, scales)

    def log_pdf(self, x: Floats, covariates: Floats) -> Floats:
        logs = self.shapes * (np.log(x) - np.log(self.scales))
        return np.asarray(np.log(self.shapes) - np.log(x) + logs - np.exp(logs))

    @np.errstate(over="ignore", invalid="ignore")
    def scores(self, x: Floats, covariates: Floats) -> Tree:
        logs = self.shapes * (np.log(x) - np.log(self.scales))
        excess = np.expm1(logs)
        return {"shapes": 1 - logs * excess, "scales": self.shapes * excess}

    def distribution(self, covariates: Floats) -> Any:
        return scipy.stats.weibull_min(self.shapes, 0, self.scales)

    def units(self) -> dict[str, Any]:
        return {"scales": 1 / self.shapes}


class _WeibullGuide(PositiveGuide, family=Weibull):
    def _values(self, x: Floats, weights: Floats) -> tuple[Floats, ...]:
        """The logarithms have a Gumbel distribution."""
        means, variances = weighted_moments(np.log(x), weights, np.array(2 / MAX_SHAPE))
        shapes = np.pi / np.sqrt(6 * variances)
        return shapes, np.exp(means + np.euler_gamma / shapes)

    def dispersions(self, emission: Weibull) -> list[Dispersion]:
        return self._capped(emission.scales, emission.scales / emission.shapes, emission.shapes)

    def sort_keys(self, emission: Weibull) -> Floats:
        return np.asarray(np.log(emission.scales) + scipy.special.gammaln(1 + 1 / emission.shapes))[:, None]
