"""Positive observations with a gamma distribution."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from fwdbwd.emissions import special
from fwdbwd.emissions.base import weighted_sums
from fwdbwd.emissions.by_step import Compiled
from fwdbwd.emissions.collapse import Dispersion
from fwdbwd.emissions.family import FamilyByStep
from fwdbwd.emissions.moments import CompiledFamily, PositiveFamily, PositiveGuide
from fwdbwd.emissions.special import gamma_shapes
from fwdbwd.kernels.elementary import exp
from fwdbwd.kernels.families import (
    Kernels,
    Range,
    Shared,
    Terms,
    by_cell,
    densities,
    weighted_terms,
    with_log,
)
from fwdbwd.kernels.jit import helper, kernel
from fwdbwd.kernels.predictors import Cell, Job, bounded, predict
from fwdbwd.kernels.simd import Lanes, Pointer, splat
from fwdbwd.parameters.declarations import Parameter, Quantity
from fwdbwd.parameters.domains import Link, Positive
from fwdbwd.parameters.part import Tree
from fwdbwd.support.checks import Floats


@helper
def _gamma_terms(shared: Shared, constants: Pointer) -> Terms:
    """constants: the scale, its logarithm, the shape less 1, and the normaliser."""
    return shared[0] / constants[0], shared[1] - constants[1], splat(0.0), splat(0.0)


@helper
def _gamma(shared: Shared, constants: Pointer) -> Lanes:
    scaled, logs, _, _ = _gamma_terms(shared, constants)
    return logs * constants[2] - scaled - constants[3]


@kernel
def _densities(values: Floats, x: Floats, constants: Floats, out: Floats) -> Range:
    return densities(with_log, _gamma, values, x, constants, out)


@kernel
def _sums(values: Floats, x: Floats, constants: Floats, weights: Floats, sums: Floats) -> None:
    weighted_terms(with_log, _gamma_terms, values, x, constants, weights, sums)


@kernel
def _by_cell(cells: Floats, out: Floats) -> None:
    by_cell(with_log, _gamma, _gamma_terms, cells, out)


class Gamma(PositiveFamily, CompiledFamily, name="gamma"):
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
    _kernels = Kernels(_densities, _sums, _by_cell)

    def __init__(self, shapes: ArrayLike, scales: ArrayLike) -> None:
        super().__init__(shapes, scales)

    def distribution(self, covariates: Floats) -> Any:
        return scipy.stats.gamma(self.shapes, 0, self.scales)

    def _constants(self) -> list[Floats]:
        logs = np.log(self.scales)
        return [self.scales, logs, self.shapes - 1, scipy.special.gammaln(self.shapes) + logs]

    def _features(self, x: Floats) -> list[Floats]:
        return [x, np.log(x)]

    def natural(self) -> Floats:
        scales, logs, powers, normalisers = self._table.T
        return np.column_stack([-normalisers - powers * logs, -1 / scales, powers])

    def statistics_from(self, sums: Floats) -> Floats:
        steps, totals, logs = sums.T
        return np.array([steps, totals / self.scales, logs - steps * np.log(self.scales)])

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


@helper
def _cell(value: Lanes, logarithm: Lanes, linear: Lanes, constants: Pointer) -> Cell:
    """constants: the shape, and its log-gamma and digamma functions."""
    scaled, logs = value * exp(0.0 - bounded(linear)), logarithm - bounded(linear)
    density = logs * constants[0] - scaled - logarithm - constants[1]
    return density, scaled - constants[0], (logs - constants[2]) * constants[0]


@kernel
def _predicted(job: Job) -> bool:
    return predict(_cell, job)


def _with_logarithms(x: Floats) -> tuple[Floats, Floats] | None:
    return (x, np.log(x)) if ((x > 0) & (x < np.inf)).all() else None


class _GammaByStep(FamilyByStep, family=Gamma):
    @staticmethod
    def compiled(emission: Gamma, name: str) -> Compiled | None:
        shapes = emission.shapes
        constants = shapes, scipy.special.gammaln(shapes), scipy.special.digamma(shapes)
        return Compiled(_predicted, _with_logarithms, constants, "shapes") if name == "scales" else None


class _GammaGuide(PositiveGuide, family=Gamma):
    def _values(self, x: Floats, weights: Floats) -> tuple[Floats, ...]:
        means = weighted_sums(weights, x)[:, 0]
        shapes = gamma_shapes(np.log(means) - weighted_sums(weights, np.log(x))[:, 0])
        return shapes, means / shapes

    def dispersions(self, emission: Gamma) -> list[Dispersion]:
        shapes, scales = emission.shapes, emission.scales
        return self._capped(shapes * scales, np.sqrt(shapes) * scales, shapes)

    def sort_keys(self, emission: Gamma) -> Floats:
        return (emission.shapes * emission.scales)[:, None]
