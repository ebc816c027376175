"""Observations with heavy tails."""

import math
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from fwdbwd.emissions import special
from fwdbwd.emissions.guide import keys_by_separation
from fwdbwd.emissions.moments import CompiledFamily, MomentGuide, weighted_moments
from fwdbwd.kernels.elementary import log1p, log_of_any
from fwdbwd.kernels.families import Kernels, Range, Shared, Terms, by_cell, densities, weighted_terms
from fwdbwd.kernels.jit import helper, kernel
from fwdbwd.kernels.simd import Lanes, Pointer, any_lane, maximum, minimum, splat, where
from fwdbwd.parameters.declarations import Parameter
from fwdbwd.parameters.domains import Positive, Real
from fwdbwd.parameters.part import Tree
from fwdbwd.support.checks import Floats


@helper
def _itself(x: Lanes) -> Shared:
    return x, x


@helper
def _student_t(shared: Shared, constants: Pointer) -> Lanes:
    """constants: the location, 1 / scale, 1 / df, (df + 1) / 2, the normaliser, and part of the last term."""
    score = (shared[0] - constants[0]) * constants[1]
    logs = log1p(score * score * constants[2])
    if any_lane(logs == math.inf):  # only the square has overflowed
        logs = where(
            logs == math.inf,
            2.0 * log_of_any(maximum(score, 0.0 - score)) + log_of_any(splat(0.0) + constants[2]),
            logs,
        )
    return 0.0 - logs * constants[3] - constants[4]


@helper
def _student_t_terms(shared: Shared, constants: Pointer) -> Terms:
    """A t is a normal with a random precision. These are expectations over that precision."""
    score = maximum(minimum((shared[0] - constants[0]) * constants[1], splat(1e150)), splat(-1e150))
    precision = (1.0 + constants[2]) / (score * score * constants[2] + 1.0)
    gap = precision - 1.0 - log_of_any(precision) + constants[5]
    return precision, precision * score, precision * score * score, gap


@kernel
def _densities(values: Floats, x: Floats, constants: Floats, out: Floats) -> Range:
    return densities(_itself, _student_t, values, x, constants, out)


@kernel
def _sums(values: Floats, x: Floats, constants: Floats, weights: Floats, sums: Floats) -> None:
    weighted_terms(_itself, _student_t_terms, values, x, constants, weights, sums)


@kernel
def _by_cell(cells: Floats, out: Floats) -> None:
    by_cell(_itself, _student_t, _student_t_terms, cells, out)


class StudentT(CompiledFamily, name="student-t"):
    """Real observations with heavy tails, for data that has outliers.

    The data are one column of real numbers. In state k, an observation is `locations[k]` plus `scales[k]`
    times a Student's t variable with `dfs[k]` degrees of freedom. For a fit, `StudentT.using(...)` takes a
    formula for any parameter.

    Args:
        locations: (K,), the centre of each state.
        scales: (K,), the spread of each state, above 0.
        dfs: (K,), the degrees of freedom, above 0. Smaller values give heavier tails.

    Examples:
        >>> family = fb.StudentT(locations=[0, 5], scales=[1, 1], dfs=[3, 3])
        >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], family)
        >>> hmm.viterbi([0.1, 30.0, -0.2, 5.3, 4.8]).path.tolist()  # the outlier does not change the state
        [0, 0, 0, 1, 1]
    """

    locations = Parameter(Real(unit="scales"))
    scales = Parameter(Positive())
    dfs = Parameter(Positive(most=special.MAX_SHAPE))
    _kernels = Kernels(_densities, _sums, _by_cell)

    def __init__(self, locations: ArrayLike, scales: ArrayLike, dfs: ArrayLike) -> None:
        super().__init__(locations, scales, dfs)

    def distribution(self, covariates: Floats) -> Any:
        return scipy.stats.t(self.dfs, self.locations, self.scales)

    def profile(self) -> tuple[Floats, Floats]:
        return self.locations[:, None], self.scales[:, None]

    def _constants(self) -> list[Floats]:
        half = (self.dfs + 1) / 2
        normalisers = scipy.special.betaln(0.5, self.dfs / 2) + np.log(self.scales * np.sqrt(self.dfs))
        return [self.locations, 1 / self.scales, 1 / self.dfs, half, normalisers, special.log_gap(half)]

    def _slopes(self, means: Floats) -> Tree:
        dfs = self.dfs / 2 * (special.log_gap(self.dfs / 2) - means[3])
        return {"locations": means[1] / self.scales, "scales": means[2] - 1, "dfs": dfs}

    def _fitted(self, means: Floats, settled: Any) -> Tree:
        best = self.locations + self.scales * means[1] / means[0]
        locations = settled("locations", best, means[0] / self.scales**2)
        shifts = (locations - self.locations) / self.scales
        squares = np.maximum(means[2] - shifts * (2 * means[1] - shifts * means[0]), 0)
        scales = settled("scales", self.scales * np.sqrt(squares))
        dfs = settled("dfs", 2 * special.gamma_shapes(means[3]))
        return {"locations": locations, "scales": scales, "dfs": dfs}


class _StudentTGuide(MomentGuide, family=StudentT):
    def sort_keys(self, emission: StudentT) -> Floats:
        return keys_by_separation(*emission.profile())

    def _values(self, x: Floats, weights: Floats) -> tuple[Floats, ...]:
        """By quartiles, as the moments of a heavy tail say nothing of the bulk."""
        order = x[:, 0].argsort(kind="stable")
        shares = weights[order].cumsum(axis=0)
        low, middle, high = (x[order, 0][(shares >= level).argmax(axis=0)] for level in (0.25, 0.5, 0.75))
        deviations = np.sqrt(weighted_moments(x, weights, self._least)[1])
        return (
            middle,
            np.where(high - low > self._least, (high - low) / 1.45, deviations),
            np.full(len(middle), 5.0),
        )
