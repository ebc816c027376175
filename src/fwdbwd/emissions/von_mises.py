"""Angles with a von Mises distribution."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fwdbwd.data.values import Values
from fwdbwd.emissions.family import MAX_SHAPE, CompiledFamily, frozen
from fwdbwd.emissions.laws import CircularLaw, Law
from fwdbwd.kernels import families
from fwdbwd.parameters.declarations import Parameter, Quantity
from fwdbwd.parameters.domains import Angle, Positive, wrapped
from fwdbwd.parameters.part import Tree
from fwdbwd.support.checks import Floats


def _mean_length(concentrations: Floats) -> Floats:
    from scipy.special import i0e, i1e

    return np.asarray(i1e(concentrations) / i0e(concentrations))


def concentrations_for(lengths: Floats) -> Floats:
    """The inverse of _mean_length, by Newton's method."""
    lengths = lengths.clip(1e-9, 1 - 0.5 / MAX_SHAPE)
    found = lengths * (2 - lengths**2) / (1 - lengths**2)
    for _ in range(4):
        length = _mean_length(found)
        found = found - (length - lengths) / (1 - length**2 - length / found)
    return np.asarray(found.clip(max=MAX_SHAPE))


class VonMises(CompiledFamily, name="von-mises"):
    """Angles in radians, gathered about means[k] the more tightly the larger concentrations[k] is."""

    means = Parameter(Angle())
    concentrations = Parameter(Positive(most=MAX_SHAPE, or_zero=True))
    support = "an angle in radians, from -2π to 2π"
    _kernels = families.von_mises_densities, families.von_mises_sums

    def __init__(self, means: ArrayLike, concentrations: ArrayLike) -> None:
        super().__init__(means, concentrations)

    def supports(self, x: Floats) -> NDArray[np.bool]:
        return abs(x) <= 6.3

    def distribution(self, covariates: Floats) -> Any:
        return frozen("vonmises", np.maximum(self.concentrations, 1e-300), self.means)

    def laws(self, x: Values | None) -> list[Law | None]:
        return [CircularLaw(self.distribution(np.empty(0)))]

    def _constants(self) -> list[Floats]:
        from scipy.special import i0e

        tightness = self.concentrations
        return [np.cos(self.means), np.sin(self.means), tightness, np.log(2 * np.pi * i0e(tightness))]

    def _slopes(self, means: Floats) -> Tree:
        tightness = self.concentrations
        return {
            "means": tightness * means[1],
            "concentrations": tightness * (means[0] - _mean_length(tightness)),
        }

    def _fitted(self, means: Floats, settled: Any) -> Tree:
        lengths = np.hypot(means[0], means[1])
        best = wrapped(self.means + np.arctan2(means[1], means[0]))
        centres = settled("means", best, lengths * self.concentrations)
        concentrations = concentrations_for(lengths * np.cos(centres - best))
        return {"means": centres, "concentrations": settled("concentrations", concentrations)}

    def units(self) -> dict[str, Any]:
        return {"means": 1 / np.sqrt(1 + self.concentrations)}

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        means, concentrations = super().quantities(names)
        return [means._replace(label="mean angle"), concentrations]
