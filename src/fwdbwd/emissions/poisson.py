"""Observations that are counts."""

from typing import Any

import scipy
from numpy.typing import ArrayLike

from fwdbwd.data.values import COUNT, is_count
from fwdbwd.emissions import special
from fwdbwd.emissions.columnwise import ColumnwiseFamily
from fwdbwd.parameters.declarations import Parameter
from fwdbwd.parameters.domains import Positive
from fwdbwd.parameters.part import Tree
from fwdbwd.parameters.settling import Settle, ratio_or
from fwdbwd.support.checks import Floats


class Poisson(ColumnwiseFamily, name="poisson"):
    """Counts with a Poisson distribution.

    The data are whole numbers from 0, (T,) or (T, D). For a fit, `Poisson.using(rates="~ temp")` makes the
    logarithm of the rates depend on other columns.

    Args:
        rates: (K,), the mean count in each state, or (K, D) for D independent columns.

    Examples:
        >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], fb.Poisson(rates=[1, 10]))
        >>> hmm.viterbi([0, 2, 11, 8]).path.tolist()
        [0, 0, 1, 1]
    """

    rates = Parameter(Positive(or_zero=True), ndims=(1, 2))
    refusal = f"is not {COUNT}"
    supports = staticmethod(is_count)
    log_mass = staticmethod(special.poisson_log_mass)

    def __init__(self, rates: ArrayLike) -> None:
        super().__init__(rates)

    @staticmethod
    def distribution(means: Floats) -> Any:
        return scipy.stats.poisson(means)

    @staticmethod
    def _other_term(x: Floats) -> Floats:
        return 0 * x + 1

    def gradient(self, statistics: Floats) -> Tree:
        sums, steps = statistics
        return {"rates": sums - self.rates * steps}

    def update(self, statistics: Floats, settle: Settle) -> Tree:
        sums, steps = statistics
        return {"rates": settle("rates", ratio_or(sums, steps, self.rates), steps)}
