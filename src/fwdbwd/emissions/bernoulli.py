"""Observations that are 0 or 1."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from fwdbwd.data.values import Values
from fwdbwd.emissions.by_step import Compiled
from fwdbwd.emissions.columnwise import ColumnsByStep, ColumnwiseFamily
from fwdbwd.emissions.guide import Guide
from fwdbwd.kernels.elementary import exp, log1p
from fwdbwd.kernels.jit import helper, kernel
from fwdbwd.kernels.predictors import Cell, Job, bounded, predict
from fwdbwd.kernels.simd import Lanes, Pointer, minimum, splat, where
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
    slope, bases = -1.0, np.zeros(2)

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
    def drawn(means: Floats, rng: np.random.Generator) -> Any:
        return (rng.random(means.shape) < means).astype(np.int64)

    @np.errstate(divide="ignore")
    def natural(self) -> Floats:
        return np.column_stack([np.log(self.probs), np.log1p(-self.probs)])

    def gradient(self, statistics: Floats) -> Tree:
        return {"probs": statistics[0] - self.probs * statistics.sum(axis=0)}

    def update(self, statistics: Floats, settle: Settle) -> Tree:
        return {"probs": settle.chances("probs", statistics[0], statistics[1], self.probs)}


class _BernoulliGuide(Guide, family=Bernoulli):
    @classmethod
    def template(cls, family: Any, x: Values, n_states: int) -> Any:
        n_columns = family.numbers(x, None).shape[1]
        return family(np.full((n_states, n_columns) if n_columns > 1 else n_states, 0.5))


@helper
def _cell(sign: Lanes, _: Lanes, linear: Lanes, constants: Pointer) -> Cell:
    """sign: 1 for a one, and -1 for a zero."""
    odds = sign * linear
    tail = exp(bounded(minimum(odds, 0.0 - odds)))
    against = where(odds > 0.0, tail, splat(1.0)) / (1.0 + tail)
    return minimum(odds, splat(0.0)) - log1p(tail), sign * against, splat(0.0)


@kernel
def _predicted(job: Job) -> bool:
    return predict(_cell, job)


def _signs(x: Floats) -> tuple[Floats, Floats] | None:
    return (2 * x - 1, x) if Bernoulli.supports(x).all() else None


class _BernoulliByStep(ColumnsByStep, family=Bernoulli):
    @staticmethod
    def compiled(emission: Bernoulli, name: str) -> Compiled:
        return Compiled(_predicted, _signs)

    def log_density(self, x: Values) -> Floats:
        bits = self.emission.numbers(x, self.emission.n_columns)[:, None]
        ones, zeros = (
            logs.reshape(*logs.shape[:2], self.emission.n_columns) for logs in self.log_chances("probs")
        )
        return np.asarray(np.where(bits == 1, ones, np.where(bits == 0, zeros, 0)).sum(axis=2))
