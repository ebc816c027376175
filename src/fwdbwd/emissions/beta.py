"""Proportions with a beta distribution."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from fwdbwd.emissions.collapse import Dispersion
from fwdbwd.emissions.family import Family
from fwdbwd.emissions.moments import MomentGuide, weighted_moments
from fwdbwd.emissions.special import MAX_SHAPE
from fwdbwd.parameters.declarations import Parameter
from fwdbwd.parameters.domains import Positive
from fwdbwd.parameters.part import Tree
from fwdbwd.support.checks import Floats


class Beta(Family, name="beta", gives_way=True):
    """Proportions between 0 and 1 with a beta distribution. If some are 0, use `ZeroInflated`.

    The mean in state k is `alphas[k] / (alphas[k] + betas[k])`.

    Args:
        alphas: (K,), the first shape, above 0.
        betas: (K,), the second shape, above 0.

    Examples:
        >>> fb.Beta(alphas=[1, 2], betas=[2, 1]).log_density([0.25]).round(2).tolist()
        [[0.41, -0.69]]
    """

    alphas = Parameter(Positive(most=MAX_SHAPE))
    betas = Parameter(Positive(most=MAX_SHAPE))
    support = "a number above 0 and below 1; ZeroInflated allows for zeros, but not for ones"

    def __init__(self, alphas: ArrayLike, betas: ArrayLike) -> None:
        super().__init__(alphas, betas)

    def supports(self, x: Floats) -> NDArray[np.bool]:
        return (x > 0) & (x < 1)

    def log_pdf(self, x: Floats, covariates: Floats) -> Floats:
        logs = (self.alphas - 1) * np.log(x) + (self.betas - 1) * np.log1p(-x)
        return np.asarray(logs - scipy.special.betaln(self.alphas, self.betas))

    def scores(self, x: Floats, covariates: Floats) -> Tree:
        both = scipy.special.digamma(self.alphas + self.betas)
        return {
            "alphas": self.alphas * (np.log(x) + (both - scipy.special.digamma(self.alphas))),
            "betas": self.betas * (np.log1p(-x) + (both - scipy.special.digamma(self.betas))),
        }

    def distribution(self, covariates: Floats) -> Any:
        return scipy.stats.beta(self.alphas, self.betas)


class _BetaGuide(MomentGuide, family=Beta):
    def _values(self, x: Floats, weights: Floats) -> tuple[Floats, ...]:
        means, variances = weighted_moments(x, weights, self._least)
        sizes = (means * (1 - means) / variances - 1).clip(0.1, MAX_SHAPE)
        return means * sizes, (1 - means) * sizes

    def dispersions(self, emission: Beta) -> list[Dispersion]:
        means = emission.alphas / (sizes := emission.alphas + emission.betas)
        return self._capped(means, np.sqrt(means * (1 - means) / (sizes + 1)), sizes)

    def sort_keys(self, emission: Beta) -> Floats:
        return (emission.alphas / emission.betas)[:, None]
