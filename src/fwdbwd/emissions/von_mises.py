"""Angles with a von Mises distribution."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from fwdbwd.emissions import special
from fwdbwd.emissions.collapse import Dispersion
from fwdbwd.emissions.laws import CircularLaw
from fwdbwd.emissions.moments import AngleFamily, AngleGuide, CompiledFamily
from fwdbwd.emissions.special import concentrations_for
from fwdbwd.kernels.elementary import cos_and_sin
from fwdbwd.kernels.families import Kernels, Range, Shared, Terms, by_cell, densities, weighted_terms
from fwdbwd.kernels.jit import helper, kernel
from fwdbwd.kernels.simd import Lanes, Pointer, splat
from fwdbwd.parameters.declarations import Parameter
from fwdbwd.parameters.domains import Angle, Positive, wrapped
from fwdbwd.parameters.part import Tree
from fwdbwd.support.checks import Floats


@helper
def _von_mises_terms(shared: Shared, constants: Pointer) -> Terms:
    """constants: the mean's cosine and sine, the concentration, and the normaliser."""
    cosine, sine = shared
    along = cosine * constants[0] + sine * constants[1]
    across = sine * constants[0] - cosine * constants[1]
    return along, across, splat(0.0), splat(0.0)


@helper
def _von_mises(shared: Shared, constants: Pointer) -> Lanes:
    return (_von_mises_terms(shared, constants)[0] - 1.0) * constants[2] - constants[3]


@kernel
def _densities(values: Floats, x: Floats, constants: Floats, out: Floats) -> Range:
    return densities(cos_and_sin, _von_mises, values, x, constants, out)


@kernel
def _sums(values: Floats, x: Floats, constants: Floats, weights: Floats, sums: Floats) -> None:
    weighted_terms(cos_and_sin, _von_mises_terms, values, x, constants, weights, sums)


@kernel
def _by_cell(cells: Floats, out: Floats) -> None:
    by_cell(cos_and_sin, _von_mises, _von_mises_terms, cells, out)


class VonMises(AngleFamily, CompiledFamily, name="von-mises"):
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
    _law = CircularLaw
    _kernels = Kernels(_densities, _sums, _by_cell)

    def __init__(self, means: ArrayLike, concentrations: ArrayLike) -> None:
        super().__init__(means, concentrations)

    def distribution(self, covariates: Floats) -> Any:
        return scipy.stats.vonmises(np.maximum(self.concentrations, 1e-300), self.means)

    def _constants(self) -> list[Floats]:
        normalisers = np.log(2 * np.pi * scipy.special.i0e(self.concentrations))
        return [np.cos(self.means), np.sin(self.means), self.concentrations, normalisers]

    def _features(self, x: Floats) -> list[Floats]:
        return [np.cos(x), np.sin(x)]

    def natural(self) -> Floats:
        cosines, sines, concentrations, normalisers = self._table.T
        return np.column_stack(
            [-concentrations - normalisers, concentrations * cosines, concentrations * sines]
        )

    def statistics_from(self, sums: Floats) -> Floats:
        turned = (sums[:, 1] + 1j * sums[:, 2]) * np.exp(-1j * self.means)
        return np.array([sums[:, 0], turned.real, turned.imag])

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


class _VonMisesGuide(AngleGuide, family=VonMises):
    def _values(self, x: Floats, weights: Floats) -> tuple[Floats, ...]:
        centres = (weights * np.exp(1j * x)).sum(axis=0)
        return np.angle(centres), concentrations_for(abs(centres))

    def dispersions(self, emission: VonMises) -> list[Dispersion]:
        return self._capped(
            emission.means, 1 / np.sqrt(emission.concentrations + 0.3), emission.concentrations
        )
