"""Counts that vary more than a Poisson's do."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np

from fwdbwd.emissions.scalar import MAX_SHAPE, ScalarFamily, gamma_shapes, moments
from fwdbwd.parameters.domains import Domain, Positive
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_LEAST_MEAN = 1e-12


class NegativeBinomial(ScalarFamily):
    """Counts with mean means[k] and variance means[k] + means[k]² / sizes[k]."""

    family = "negative-binomial"
    learnt = "means", "sizes"
    support = "a count, which must be a whole number, 0 or more"
    discrete = True
    _start_blur = 1e-4
    means: Floats
    sizes: Floats

    def __init__(self, means: Any, sizes: Any) -> None:
        super().__init__(means=checks.positive("means", means, 1), sizes=checks.positive("sizes", sizes, 1))

    @staticmethod
    def _supports(x: Floats) -> Any:
        return (x >= 0) & (x < np.inf) & (x == np.floor(x))

    def _scipy(self) -> tuple[Any, ...]:
        return "nbinom", self.sizes, self.sizes / (self.sizes + self.means)

    def _log_pdf(self, x: Floats) -> Floats:
        from scipy.special import betaln

        ways = -betaln(self.sizes, x + 1) - np.log(self.sizes + x)
        return np.asarray(
            ways - self.sizes * np.log1p(self.means / self.sizes) - x * np.log1p(self.sizes / self.means)
        )

    def _terms(self, x: Floats) -> list[Floats]:
        """A count is Poisson, with its mean times a gamma variable. The second term is about that."""
        from scipy.special import digamma

        shapes, rates = self.sizes + x, self.sizes + self.means
        return [x, shapes / rates - 1 - digamma(shapes) + np.log(rates)]

    def _fitted(self, means: Floats, fixed: Collection[str]) -> dict[str, Floats]:
        return {"means": np.maximum(means[0], _LEAST_MEAN), "sizes": gamma_shapes(means[1])}

    def _slopes(self, means: Floats) -> dict[str, Floats]:
        from scipy.special import digamma

        sizes = self.sizes * (np.log(self.sizes) - digamma(self.sizes) - means[1])
        return {"means": (means[0] - self.means) * self.sizes / (self.sizes + self.means), "sizes": sizes}

    def domains(self) -> dict[Any, Domain]:
        return {"means": Positive(self.means, _LEAST_MEAN), "sizes": Positive(self.sizes, most=MAX_SHAPE)}

    @classmethod
    def _matching(cls, x: Floats, weights: Floats, floor: float) -> Self:
        means, variances = moments(x, weights, floor)
        means = np.maximum(means, 1e-3)
        return cls(means, means**2 / np.maximum(variances - means, means / 2))

    def features(self, x: Any) -> Floats:
        return np.sqrt(super().features(x))
