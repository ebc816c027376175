"""Positive observations with a gamma distribution."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np

from fwdbwd.emissions.scalar import MAX_SHAPE, ScalarFamily, gamma_shapes, moments
from fwdbwd.parameters.domains import Domain, Positive, ShapeAndScale
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats


class Gamma(ScalarFamily):
    """Values above 0, with mean shapes[k] * scales[k] in state k. Both are (K,)."""

    family = "gamma"
    learnt = "shapes", "scales"
    support = "a finite number above 0; for zeros, use ZeroInflated"
    shapes: Floats
    scales: Floats

    def __init__(self, shapes: Any, scales: Any) -> None:
        super().__init__(
            shapes=checks.positive("shapes", shapes, 1), scales=checks.positive("scales", scales, 1)
        )

    @staticmethod
    def _supports(x: Floats) -> Any:
        return (x > 0) & (x < np.inf)

    def _scipy(self) -> tuple[Any, ...]:
        return "gamma", self.shapes, 0, self.scales

    def _log_pdf(self, x: Floats) -> Floats:
        from scipy.special import gammaln

        scaled, logs = self._terms(x)
        return np.asarray((self.shapes - 1) * logs - scaled - (gammaln(self.shapes) + np.log(self.scales)))

    def _terms(self, x: Floats) -> list[Floats]:
        return [x / self.scales, np.log(x) - np.log(self.scales)]

    def _fitted(self, means: Floats, fixed: Collection[str]) -> dict[str, Floats]:
        shapes = gamma_shapes(np.log(means[0]) - means[1])
        return {"shapes": shapes, "scales": self.scales * means[0] / shapes}

    def _slopes(self, means: Floats) -> dict[Any, Floats]:
        from scipy.special import digamma

        slopes = np.stack([self.shapes * (means[1] - digamma(self.shapes)), means[0] - self.shapes])
        return {self.learnt: slopes, "shapes": slopes[0], "scales": slopes[1]}

    def domains(self) -> dict[Any, Domain]:
        return {self.learnt: ShapeAndScale(self.shapes, self.scales, MAX_SHAPE)}

    def free_domains(self, fixed: Collection[str]) -> dict[Any, Domain]:
        apart = {"shapes": Positive(self.shapes, most=MAX_SHAPE), "scales": Positive(self.scales)}
        return super().free_domains(fixed) or {name: apart[name] for name in apart if name not in fixed}

    def with_values(self, values: dict[Any, Floats]) -> Self:
        both = values.get(self.learnt)
        return self._with(**values) if both is None else self._with(shapes=both[0], scales=both[1])

    @classmethod
    def _matching(cls, x: Floats, weights: Floats, floor: float) -> Self:
        means = moments(x, weights, floor)[0]
        shapes = gamma_shapes(np.log(means) - moments(np.log(x), weights, 0)[0])
        return cls(shapes, means / shapes)

    def _centre_and_spread(self) -> tuple[Floats, Floats]:
        spread = np.sqrt(self.shapes) * self.scales
        return self.shapes * self.scales, self._floored_at_cap(spread, self.shapes)

    def features(self, x: Any) -> Floats:
        return np.log(super().features(x))

    def sort_keys(self) -> Floats:
        return (self.shapes * self.scales)[:, None]

    def describe(self, columns: tuple[Any, ...] | None) -> dict[str, Floats]:
        return {
            "mean": self.shapes * self.scales,
            "sd": np.sqrt(self.shapes) * self.scales,
            "shape": self.shapes,
        }
