"""Observations with heavy tails."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from fwdbwd.emissions import special
from fwdbwd.emissions.moments import CompiledFamily
from fwdbwd.kernels.families import STUDENT_T
from fwdbwd.parameters.declarations import Parameter
from fwdbwd.parameters.domains import Positive, Real
from fwdbwd.parameters.part import Tree
from fwdbwd.support.checks import Floats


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
    _kernels = STUDENT_T

    def __init__(self, locations: ArrayLike, scales: ArrayLike, dfs: ArrayLike) -> None:
        super().__init__(locations, scales, dfs)

    def distribution(self, covariates: Floats) -> Any:
        return scipy.stats.t(self.dfs, self.locations, self.scales)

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
