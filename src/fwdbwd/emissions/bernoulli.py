"""Observations that are 0 or 1."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from fwdbwd.emissions.columnwise import ColumnwiseFamily
from fwdbwd.parameters.declarations import Parameter
from fwdbwd.parameters.domains import Probability
from fwdbwd.parameters.part import Tree
from fwdbwd.parameters.settling import Settle
from fwdbwd.support.checks import Floats


class Bernoulli(ColumnwiseFamily, name="bernoulli"):
    """Observations that are 0 or 1.

    The data are (T,) or (T, D). For a fit, `Bernoulli.using(probs="~ age")` makes the log-odds of a 1 depend
    on other columns.

    Args:
        probs: (K,), the probability of a 1 in each state, or (K, D) for D independent columns.

    Examples:
        >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], fb.Bernoulli(probs=[0.1, 0.9]))
        >>> hmm.viterbi([0, 0, 0, 1, 1, 1]).path.tolist()
        [0, 0, 0, 1, 1, 1]
    """

    probs = Parameter(Probability(), ndims=(1, 2))
    refusal = "is neither 0 nor 1"

    def __init__(self, probs: ArrayLike) -> None:
        super().__init__(probs)

    @staticmethod
    def supports(x: Floats) -> NDArray[np.bool]:
        return np.asarray((x == 0) | (x == 1))

    @staticmethod
    @np.errstate(divide="ignore")
    def log_mass(x: Floats, means: Floats) -> Floats:
        return np.where(x == 1, np.log(means), np.where(x == 0, np.log1p(-means), 0))

    @staticmethod
    def distribution(means: Floats) -> Any:
        return scipy.stats.binom(1, means)

    @staticmethod
    def _other_term(x: Floats) -> Floats:
        return 1 - x

    def gradient(self, statistics: Floats) -> Tree:
        return {"probs": statistics[0] - self.probs * statistics.sum(axis=0)}

    def update(self, statistics: Floats, settle: Settle) -> Tree:
        return {"probs": settle.chances("probs", statistics[0], statistics[1], self.probs)}
