"""Observations that are counts in several categories."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from fwdbwd.data.values import Values, as_counts, missing_rows
from fwdbwd.emissions.base import weighted_sums
from fwdbwd.emissions.by_step import ByStep, weighted
from fwdbwd.emissions.categorical import ProbabilityTable
from fwdbwd.emissions.guide import TableGuide
from fwdbwd.emissions.laws import Law, ScipyLaw
from fwdbwd.engine.scratch import matrix_product
from fwdbwd.errors import FwdbwdError
from fwdbwd.parameters.declarations import Indices
from fwdbwd.parameters.part import Tree
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats


class Multinomial(ProbabilityTable, name="multinomial"):
    """Rows of counts that share some number of trials among S categories.

    The data are whole numbers from 0, (T, S). Each row's total is taken as given, so totals may differ. Where
    part of a row is missing, the other counts are scored as a draw among their own categories.

    For a fit, give the class. The fitted `trials` is the median of the rows' totals.

    Args:
        probs: (K, S), the probability that a trial falls in each category. Each row sums to 1.
        trials: The total of a row that is simulated or forecast. Without it, those two are refused.

    Examples:
        >>> family = fb.Multinomial([[0.8, 0.1, 0.1], [0.1, 0.1, 0.8]])
        >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], family)
        >>> hmm.viterbi([[8, 1, 1], [4, 0, 0], [0, 2, 9]]).path.tolist()
        [0, 0, 1]
    """

    discrete = True
    n_columns = 2  # or more

    def __init__(self, probs: ArrayLike, trials: int | None = None) -> None:
        super().__init__(probs)
        self.n_columns = self.probs.shape[1]
        self.trials = None if trials is None else checks.whole_number("trials", trials, 0)

    def _parts(self, x: Values) -> tuple[Floats, Floats, Floats | float]:
        """The counts with 0 for missing, which are missing, and each state's chance of the others."""
        counts = as_counts(x, self.n_columns)
        missing = np.isnan(counts)
        if not missing.any():
            return counts, missing * 1.0, 1.0
        chances = weighted_sums(~missing.T * 1.0, self.probs.T)
        return np.nan_to_num(counts), missing * 1.0, np.where(chances > 0, chances, 1)

    def evidence(self, x: Values) -> Floats:
        counts, _, chances = self._parts(x)
        totals, impossible = counts.sum(axis=1, keepdims=True), self.probs == 0
        ways = scipy.special.gammaln(totals + 1) - scipy.special.gammaln(counts + 1).sum(
            axis=1, keepdims=True
        )
        logs = matrix_product(counts, np.log(self.probs + impossible).T)
        logs += ways - totals * np.log(chances)
        if impossible.any():
            logs[weighted_sums(counts.T, impossible.T * 1.0) > 0] = -np.inf
        return np.asarray(logs)

    def sample(self, states: Indices, rng: np.random.Generator, x: Values | None = None) -> Any:
        if x is not None and not missing_rows(x).all():
            return rng.multinomial(np.nansum(self.observed(x), axis=1).astype(int), self.probs[states])
        if self.trials is None:
            raise FwdbwdError("simulating a Multinomial needs its trials")
        return rng.multinomial(self.trials, self.probs[states])

    def laws(self, x: Values | None) -> list[Law | None]:
        return [ScipyLaw(scipy.stats.binom(self.trials_in(x), probs)) for probs in self.probs.T]

    def trials_in(self, x: Values | None) -> Any:
        """The totals of these steps, or its own for steps that have not been seen."""
        if x is not None and not (len(x) and missing_rows(x).all()):
            return self.observed(x).sum(axis=1, keepdims=True)
        if self.trials is None:
            raise FwdbwdError("forecasting a Multinomial needs its trials")
        return self.trials

    def statistics(self, x: Values, weights: Floats) -> Floats:
        counts, missing, chances = self._parts(x)
        unseen = weighted_sums(weights * counts.sum(axis=1, keepdims=True) / chances, missing) * self.probs
        return weighted_sums(weights, counts) + unseen


class _MultinomialGuide(TableGuide, family=Multinomial):
    @classmethod
    def template(cls, family: Any, x: Values, n_states: int) -> Any:
        counts = as_counts(x, None)
        if counts.shape[1] < 2:
            raise FwdbwdError("a Multinomial needs a column of counts for each of two or more categories")
        trials = int(np.median(np.nansum(counts, axis=1)))
        return family(np.full((n_states, counts.shape[1]), 1 / counts.shape[1]), trials)

    def features(self, x: Values) -> Floats:
        counts = as_counts(x, self.emission.n_columns)
        totals = counts.sum(axis=1, keepdims=True)
        return np.asarray(counts / np.where(totals > 0, totals, np.nan))


class _MultinomialByStep(ByStep, family=Multinomial):
    def _parts(self, x: Values) -> tuple[Floats, Floats]:
        """The counts, (n, 1, S), and the log-probabilities among the categories that are observed."""
        counts = as_counts(x, self.emission.n_columns)[:, None]
        logs = scipy.special.log_softmax(np.where(np.isnan(counts), -np.inf, self.linked["probs"]), axis=2)
        return np.nan_to_num(counts), logs

    def log_density(self, x: Values) -> Floats:
        counts, logs = self._parts(x)
        ways = scipy.special.gammaln(counts.sum(axis=2) + 1) - scipy.special.gammaln(counts + 1).sum(axis=2)
        return np.asarray(ways + np.where(counts > 0, counts * logs, 0).sum(axis=2))

    def gradient(self, x: Values, weights: Floats) -> Tree:
        counts, logs = self._parts(x)
        return {"probs": weighted(weights, counts - counts.sum(axis=2, keepdims=True) * np.exp(logs))}

    def laws(self, x: Values) -> list[Law | None]:
        trials = self.emission.trials_in(x)
        return [
            ScipyLaw(scipy.stats.binom(trials, probs)) for probs in np.moveaxis(self.value("probs"), 2, 0)
        ]
