"""Positive observations with a gamma distribution."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fwdbwd.emissions.family import MAX_SHAPE, CompiledFamily, frozen, gamma_shapes
from fwdbwd.kernels import families
from fwdbwd.parameters.declarations import Parameter, Quantity
from fwdbwd.parameters.domains import Link, Positive
from fwdbwd.parameters.part import Tree
from fwdbwd.support.checks import Floats


class Gamma(CompiledFamily, name="gamma"):
    """Values above 0, with mean shapes[k] * scales[k] in state k: fb.Gamma([2, 6], [0.5, 1])."""

    shapes = Parameter(Positive(most=MAX_SHAPE, against="scales"))
    scales = Parameter(Positive())
    support = "a finite number above 0; for zeros, use ZeroInflated"
    _kernels = families.gamma_densities, families.gamma_sums

    def __init__(self, shapes: ArrayLike, scales: ArrayLike) -> None:
        super().__init__(shapes, scales)

    def supports(self, x: Floats) -> NDArray[np.bool]:
        return (x > 0) & (x < np.inf)

    def distribution(self, covariates: Floats) -> Any:
        return frozen("gamma", self.shapes, 0, self.scales)

    def _constants(self) -> list[Floats]:
        from scipy.special import gammaln

        logs = np.log(self.scales)
        return [self.scales, logs, self.shapes - 1, gammaln(self.shapes) + logs]

    def _slopes(self, means: Floats) -> Tree:
        from scipy.special import digamma

        return {"shapes": self.shapes * (means[1] - digamma(self.shapes)), "scales": means[0] - self.shapes}

    def _fitted(self, means: Floats, settled: Any) -> Tree:
        shapes = gamma_shapes(np.log(means[0]) - means[1])
        scales = settled("scales", self.scales * means[0] / settled("shapes", shapes), shapes)
        return {"shapes": settled("shapes", self.scales * means[0] / scales), "scales": scales}

    def units(self) -> dict[str, Any]:
        return {"scales": 1 / np.sqrt(np.maximum(self.shapes, 1))}

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        rows = {
            "mean": self.shapes * self.scales,
            "sd": np.sqrt(self.shapes) * self.scales,
            "shape": self.shapes,
        }
        return [Quantity(label, values, Link.LOG) for label, values in rows.items()]
