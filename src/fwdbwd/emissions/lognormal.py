"""Positive observations whose logarithms are normal."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from fwdbwd.emissions import special
from fwdbwd.emissions.moments import CompiledFamily, PositiveFamily, PositiveGuide, weighted_moments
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
from fwdbwd.kernels.simd import Lanes, Pointer, splat
from fwdbwd.parameters.declarations import Parameter
from fwdbwd.parameters.domains import Positive, Real
from fwdbwd.parameters.part import Tree
from fwdbwd.support.checks import Floats


@helper
def _log_normal_terms(shared: Shared, constants: Pointer) -> Terms:
    """constants: the logarithm's mean, 1 over its deviation, and the normaliser."""
    score = (shared[1] - constants[0]) * constants[1]
    return score, score * score, splat(0.0), splat(0.0)


@helper
def _log_normal(shared: Shared, constants: Pointer) -> Lanes:
    return _log_normal_terms(shared, constants)[1] * -0.5 - shared[1] - constants[2]


@kernel
def _densities(values: Floats, x: Floats, constants: Floats, out: Floats) -> Range:
    return densities(with_log, _log_normal, values, x, constants, out)


@kernel
def _sums(values: Floats, x: Floats, constants: Floats, weights: Floats, sums: Floats) -> None:
    weighted_terms(with_log, _log_normal_terms, values, x, constants, weights, sums)


@kernel
def _by_cell(cells: Floats, out: Floats) -> None:
    by_cell(with_log, _log_normal, _log_normal_terms, cells, out)


class LogNormal(PositiveFamily, CompiledFamily, name="log-normal"):
    """Positive observations whose logarithms are normally distributed.

    The data are one column of numbers above 0. For a fit, `LogNormal.using(...)` takes a formula for either
    parameter.

    Args:
        log_means: (K,), the mean of the observation's natural logarithm in each state.
        log_sds: (K,), the standard deviation of that logarithm, above 0.

    Examples:
        >>> family = fb.LogNormal(log_means=[0, 3], log_sds=[0.5, 0.5])
        >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], family)
        >>> hmm.viterbi([0.9, 1.4, 25.0, 18.0]).path.tolist()
        [0, 0, 1, 1]
    """

    log_means = Parameter(Real(unit="log_sds"))
    log_sds = Parameter(Positive())
    _exact = True
    _kernels = Kernels(_densities, _sums, _by_cell)

    def __init__(self, log_means: ArrayLike, log_sds: ArrayLike) -> None:
        super().__init__(log_means, log_sds)

    def distribution(self, covariates: Floats) -> Any:
        return scipy.stats.lognorm(self.log_sds, 0, np.exp(self.log_means))

    def _constants(self) -> list[Floats]:
        return [self.log_means, 1 / self.log_sds, np.log(self.log_sds) + special.LOG_ROOT_TWO_PI]

    def _features(self, x: Floats) -> list[Floats]:
        return [np.log(x), np.log(x) ** 2]

    def natural(self) -> Floats:
        means, precisions = self.log_means, self.log_sds**-2
        return (
            np.column_stack([np.log(precisions) - means**2 * precisions, 2 * means * precisions, -precisions])
            / 2
        )

    def statistics_from(self, sums: Floats) -> Floats:
        steps, first, second = sums.T
        centred = first - self.log_means * steps
        squares = second - self.log_means * (first + centred)
        return np.array([steps, centred / self.log_sds, squares / self.log_sds**2])

    def _slopes(self, means: Floats) -> Tree:
        return {"log_means": means[0] / self.log_sds, "log_sds": means[1] - 1}

    def _fitted(self, means: Floats, settled: Any) -> Tree:
        log_means = settled("log_means", self.log_means + self.log_sds * means[0], self.log_sds**-2)
        shifts = (log_means - self.log_means) / self.log_sds
        squares = np.maximum(means[1] - shifts * (2 * means[0] - shifts), 0)
        return {"log_means": log_means, "log_sds": settled("log_sds", self.log_sds * np.sqrt(squares))}


class _LogNormalGuide(PositiveGuide, family=LogNormal):
    @staticmethod
    def _scaled(x: Floats) -> Floats:
        return np.log(x)

    def _values(self, x: Floats, weights: Floats) -> tuple[Floats, ...]:
        means, variances = weighted_moments(np.log(x), weights, self._least)
        return means, np.sqrt(variances)
