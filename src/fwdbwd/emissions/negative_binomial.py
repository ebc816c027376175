"""Counts that vary more than a Poisson's do."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from fwdbwd.data.values import Values
from fwdbwd.emissions import special
from fwdbwd.emissions.moments import CountFamily, MomentGuide, weighted_moments
from fwdbwd.parameters.declarations import Parameter
from fwdbwd.parameters.domains import Positive
from fwdbwd.parameters.part import Tree
from fwdbwd.support.checks import Floats

_LEAST_MEAN = 1e-12


class NegativeBinomial(CountFamily, name="negative-binomial"):
    """Counts that vary more than Poisson counts do.

    The data are one column of whole numbers from 0. The variance in state k is
    `means[k] + means[k] ** 2 / sizes[k]`. For a fit, `NegativeBinomial.using(...)` takes a formula for either
    parameter.

    Args:
        means: (K,), the mean count in each state, above 0.
        sizes: (K,), above 0. A small size gives a large variance, and a large one is close to a Poisson.

    Examples:
        >>> family = fb.NegativeBinomial(means=[2, 30], sizes=[3, 3])
        >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], family)
        >>> hmm.viterbi([0, 4, 55, 17]).path.tolist()
        [0, 0, 1, 1]
    """

    means = Parameter(Positive(least=_LEAST_MEAN))
    sizes = Parameter(Positive(most=special.MAX_SHAPE))

    def __init__(self, means: ArrayLike, sizes: ArrayLike) -> None:
        super().__init__(means, sizes)

    def distribution(self, covariates: Floats) -> Any:
        return scipy.stats.nbinom(self.sizes, self.sizes / (self.sizes + self.means))

    def log_pdf(self, x: Floats, covariates: Floats) -> Floats:
        ways = -scipy.special.betaln(self.sizes, x + 1) - np.log(self.sizes + x)
        odds = self.means / self.sizes
        return np.asarray(ways - self.sizes * np.log1p(odds) - x * np.log1p(self.sizes / self.means))

    def _terms(self, x: Floats) -> list[Floats]:
        """A count is Poisson, with its mean times a gamma variable. The last term is about that."""
        rates = self.sizes + self.means
        return [x, (self.sizes + x) / rates - 1 - scipy.special.digamma(self.sizes + x) + np.log(rates)]

    def _slopes(self, means: Floats) -> Tree:
        sizes = self.sizes * (special.log_gap(self.sizes) - means[1])
        return {"means": (means[0] - self.means) * self.sizes / (self.sizes + self.means), "sizes": sizes}

    def _fitted(self, means: Floats, settled: Any) -> Tree:
        sizes = settled("sizes", special.gamma_shapes(means[1]))
        return {"means": settled("means", np.maximum(means[0], _LEAST_MEAN)), "sizes": sizes}


class _NegativeBinomialGuide(MomentGuide, family=NegativeBinomial):
    blur = 1e-4

    def _values(self, x: Floats, weights: Floats) -> tuple[Floats, ...]:
        means, variances = weighted_moments(x, weights, self._least)
        means = np.maximum(means, 1e-3)
        return means, means**2 / np.maximum(variances - means, means / 2)

    def features(self, x: Values) -> Floats:
        return np.sqrt(super().features(x))
