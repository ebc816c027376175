"""Counts that vary more than a Poisson's do."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fwdbwd.data.values import Values, is_count
from fwdbwd.emissions.family import MAX_SHAPE, MomentFamily, frozen, gamma_shapes
from fwdbwd.parameters.declarations import Parameter
from fwdbwd.parameters.domains import Positive
from fwdbwd.parameters.part import Tree
from fwdbwd.support.checks import Floats

_LEAST_MEAN = 1e-12


class NegativeBinomial(MomentFamily, name="negative-binomial"):
    """Counts with mean means[k] and variance means[k] + means[k]² / sizes[k]."""

    means = Parameter(Positive(least=_LEAST_MEAN))
    sizes = Parameter(Positive(most=MAX_SHAPE))
    support = "a count, which must be a whole number, 0 or more"
    discrete = True

    def __init__(self, means: ArrayLike, sizes: ArrayLike) -> None:
        super().__init__(means, sizes)

    def supports(self, x: Floats) -> NDArray[np.bool]:
        return is_count(x)

    def distribution(self, covariates: Floats) -> Any:
        return frozen("nbinom", self.sizes, self.sizes / (self.sizes + self.means))

    def log_pdf(self, x: Floats, covariates: Floats) -> Floats:
        from scipy.special import betaln

        ways = -betaln(self.sizes, x + 1) - np.log(self.sizes + x)
        return np.asarray(
            ways - self.sizes * np.log1p(self.means / self.sizes) - x * np.log1p(self.sizes / self.means)
        )

    def statistics(self, x: Values, weights: Floats) -> Floats:
        """A count is Poisson, with its mean times a gamma variable. The last term is about that."""
        from scipy.special import digamma

        counts, _, rows = self.scored(x)
        shapes, rates = self.sizes + counts, self.sizes + self.means
        terms = 1, counts, shapes / rates - 1 - digamma(shapes) + np.log(rates)
        return np.array([(weights[rows] * term).sum(axis=0) for term in terms])

    def _slopes(self, means: Floats) -> Tree:
        from scipy.special import digamma

        sizes = self.sizes * (np.log(self.sizes) - digamma(self.sizes) - means[1])
        return {"means": (means[0] - self.means) * self.sizes / (self.sizes + self.means), "sizes": sizes}

    def _fitted(self, means: Floats, settled: Any) -> Tree:
        return {
            "means": settled("means", np.maximum(means[0], _LEAST_MEAN)),
            "sizes": settled("sizes", gamma_shapes(means[1])),
        }
