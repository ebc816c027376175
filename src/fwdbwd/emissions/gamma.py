"""Positive observations with a gamma distribution."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from fwdbwd.emissions import special
from fwdbwd.emissions.moments import PositiveFamily
from fwdbwd.kernels.families import GAMMA
from fwdbwd.parameters.declarations import Parameter, Quantity
from fwdbwd.parameters.domains import Link, Positive
from fwdbwd.parameters.part import Tree
from fwdbwd.support.checks import Floats


class Gamma(PositiveFamily, name="gamma"):
    """Positive observations with a gamma distribution, such as distances or amounts.

    The data are one column of numbers above 0. If it has zeros, use `ZeroInflated`. The mean in state k is
    `shapes[k] * scales[k]`. For a fit, `Gamma.using(...)` takes a formula for either parameter.

    Args:
        shapes: (K,), the shape of each state, above 0.
        scales: (K,), the scale of each state, above 0. A scale is 1 divided by a rate.

    Examples:
        >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], fb.Gamma(shapes=[2, 6], scales=[0.5, 1]))
        >>> hmm.viterbi([0.8, 1.1, 6.5, 5.2]).path.tolist()
        [0, 0, 1, 1]
    """

    shapes = Parameter(Positive(most=special.MAX_SHAPE, against="scales"))
    scales = Parameter(Positive())
    _kernels = GAMMA

    def __init__(self, shapes: ArrayLike, scales: ArrayLike) -> None:
        super().__init__(shapes, scales)

    def distribution(self, covariates: Floats) -> Any:
        return scipy.stats.gamma(self.shapes, 0, self.scales)

    def _constants(self) -> list[Floats]:
        logs = np.log(self.scales)
        return [self.scales, logs, self.shapes - 1, scipy.special.gammaln(self.shapes) + logs]

    def _slopes(self, means: Floats) -> Tree:
        shapes = self.shapes * (means[1] - scipy.special.digamma(self.shapes))
        return {"shapes": shapes, "scales": means[0] - self.shapes}

    def _fitted(self, means: Floats, settled: Any) -> Tree:
        shapes = special.gamma_shapes(np.log(means[0]) - means[1])
        scales = settled("scales", self.scales * means[0] / settled("shapes", shapes), shapes)
        return {"shapes": settled("shapes", self.scales * means[0] / scales), "scales": scales}

    def units(self) -> dict[str, Any]:
        return {"scales": 1 / np.sqrt(np.maximum(self.shapes, 1))}

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        sd = np.sqrt(self.shapes) * self.scales
        rows = {"mean": self.shapes * self.scales, "sd": sd, "shape": self.shapes}
        return [Quantity(label, values, Link.LOG) for label, values in rows.items()]
