"""Observations that are counts."""

import math
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from fwdbwd.data.values import COUNT, Values, as_counts, is_count
from fwdbwd.emissions import special
from fwdbwd.emissions.by_step import Compiled
from fwdbwd.emissions.columnwise import ColumnsByStep, ColumnwiseFamily
from fwdbwd.emissions.guide import Guide
from fwdbwd.kernels.elementary import exp
from fwdbwd.kernels.jit import helper, kernel
from fwdbwd.kernels.predictors import Cell, Job, bounded, predict
from fwdbwd.kernels.simd import Lanes, Pointer, splat
from fwdbwd.parameters.declarations import Parameter
from fwdbwd.parameters.domains import Positive
from fwdbwd.parameters.part import Tree
from fwdbwd.parameters.settling import Settle, ratio_or
from fwdbwd.support.checks import Floats

_SMALL_COUNT = 1000  # below it, the terms of a Poisson's log-mass cancel no more than three digits
_LOG_FACTORIALS = np.array([math.lgamma(count + 1) for count in range(_SMALL_COUNT)])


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
    slope, bases = 0.0, -_LOG_FACTORIALS
    supports = staticmethod(is_count)
    log_mass = staticmethod(special.poisson_log_mass)

    def __init__(self, rates: ArrayLike) -> None:
        super().__init__(rates)

    @staticmethod
    def distribution(means: Floats) -> Any:
        return scipy.stats.poisson(means)

    @staticmethod
    def drawn(means: Floats, rng: np.random.Generator) -> Any:
        return rng.poisson(means)

    @np.errstate(divide="ignore")
    def natural(self) -> Floats:
        return np.column_stack([np.log(self.rates), -self.rates])

    def conjugate_prior(self, name: str) -> str:
        return "gamma"

    def gradient(self, statistics: Floats) -> Tree:
        sums, steps = statistics
        return {"rates": sums - self.rates * steps}

    def update(self, statistics: Floats, settle: Settle) -> Tree:
        sums, steps = statistics
        return {"rates": settle("rates", ratio_or(sums, steps, self.rates), steps)}


class _PoissonGuide(Guide, family=Poisson):
    blur = 0.001

    @classmethod
    def template(cls, family: Any, x: Values, n_states: int) -> Any:
        rates = np.tile(np.ma.masked_invalid(as_counts(x, None)).mean(axis=0).filled(1), (n_states, 1))
        return family(rates if rates.shape[1] > 1 else rates[:, 0])

    def features(self, x: Values) -> Floats:
        return np.sqrt(super().features(x))  # which has the same spread at every rate


@helper
def _cell(count: Lanes, log_factorial: Lanes, linear: Lanes, constants: Pointer) -> Cell:
    rate = exp(bounded(linear))
    return count * bounded(linear) - rate - log_factorial, count - rate, splat(0.0)


@kernel
def _predicted(job: Job) -> bool:
    return predict(_cell, job)


def _with_log_factorials(x: Floats) -> tuple[Floats, Floats] | None:
    return (x, _LOG_FACTORIALS[x.astype(np.intp)]) if (is_count(x) & (x < _SMALL_COUNT)).all() else None


class _PoissonByStep(ColumnsByStep, family=Poisson):
    @staticmethod
    def compiled(emission: Poisson, name: str) -> Compiled:
        return Compiled(_predicted, _with_log_factorials)
