"""Angles with a von Mises distribution."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from fwdbwd.emissions import special
from fwdbwd.emissions.laws import CircularLaw
from fwdbwd.emissions.moments import CompiledFamily
from fwdbwd.kernels.families import VON_MISES
from fwdbwd.parameters.declarations import Parameter
from fwdbwd.parameters.domains import Angle, Positive, wrapped
from fwdbwd.parameters.part import Tree
from fwdbwd.support.checks import Floats


class VonMises(CompiledFamily, name="von-mises"):
    """Angles with a von Mises distribution, such as wind directions or an animal's turns.

    The data are one column of angles in radians, from -2π to 2π. For a fit, `VonMises.using(...)` takes a
    formula for either parameter.

    Args:
        means: (K,), the mean angle of each state, in radians. It is stored within -π to π.
        concentrations: (K,), 0 or more. The larger it is, the more tightly the angles gather about the mean.
            At 0, all angles are equally likely.

    Examples:
        >>> family = fb.VonMises(means=[0, np.pi], concentrations=[4, 4])
        >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], family)
        >>> hmm.viterbi([0.1, -0.2, 3.0, -3.0]).path.tolist()
        [0, 0, 1, 1]
    """

    means = Parameter(Angle(), label="mean angle")
    concentrations = Parameter(Positive(most=special.MAX_SHAPE, or_zero=True))
    support = "an angle in radians, from -2π to 2π"
    _law = CircularLaw
    _kernels = VON_MISES

    def __init__(self, means: ArrayLike, concentrations: ArrayLike) -> None:
        super().__init__(means, concentrations)

    def supports(self, x: Floats) -> NDArray[np.bool]:
        return abs(x) <= 6.3

    def distribution(self, covariates: Floats) -> Any:
        return scipy.stats.vonmises(np.maximum(self.concentrations, 1e-300), self.means)

    def _constants(self) -> list[Floats]:
        normalisers = np.log(2 * np.pi * scipy.special.i0e(self.concentrations))
        return [np.cos(self.means), np.sin(self.means), self.concentrations, normalisers]

    def _slopes(self, means: Floats) -> Tree:
        excess = means[0] - special.mean_length(self.concentrations)
        return {"means": self.concentrations * means[1], "concentrations": self.concentrations * excess}

    def _fitted(self, means: Floats, settled: Any) -> Tree:
        lengths = np.hypot(means[0], means[1])
        best = wrapped(self.means + np.arctan2(means[1], means[0]))
        centres = settled("means", best, lengths * self.concentrations)
        concentrations = special.concentrations_for(lengths * np.cos(centres - best))
        return {"means": centres, "concentrations": settled("concentrations", concentrations)}

    def units(self) -> dict[str, Any]:
        return {"means": 1 / np.sqrt(1 + self.concentrations)}
