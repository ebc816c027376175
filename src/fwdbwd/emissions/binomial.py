"""Successes out of a number of trials."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from fwdbwd.emissions.base import weighted_sums
from fwdbwd.emissions.trials import TrialsFamily, TrialsGuide
from fwdbwd.parameters.declarations import Parameter
from fwdbwd.parameters.domains import Probability
from fwdbwd.parameters.part import Tree
from fwdbwd.support.checks import Floats


class Binomial(TrialsFamily, name="binomial", gives_way=True):
    """Counts of successes out of a known number of trials, such as methylated reads out of all reads.

    For a fit, give `Binomial.using(trials=...)`.

    Args:
        probs: (K,), the chance of success in each state.
        trials: The number of trials in every step, or the name of a column that has each step's.

    Examples:
        >>> family = fb.Binomial([0.5, 0.9], trials="reads")
        >>> family.log_density({"hits": [2], "reads": [2]}).round(2).tolist()
        [[-1.39, -0.21]]
    """

    probs = Parameter(Probability())

    def __init__(self, probs: ArrayLike, trials: Hashable) -> None:
        super().__init__(probs)
        self._set_trials(trials)

    def log_pdf(self, x: Floats, covariates: Floats) -> Floats:
        failures = self.totals(covariates) - x
        logs = scipy.special.xlogy(x, self.probs) + scipy.special.xlog1py(failures, -self.probs)
        return np.asarray(self.log_ways(x, covariates) + logs)

    def scores(self, x: Floats, covariates: Floats) -> Tree:
        return {"probs": x - self.totals(covariates) * self.probs}

    def distribution(self, covariates: Floats) -> Any:
        return scipy.stats.binom(np.nan_to_num(self.totals(covariates)).astype(np.int64), self.probs)


class _BinomialGuide(TrialsGuide, family=Binomial):
    def _values(self, x: Floats, weights: Floats) -> tuple[Floats, ...]:
        return (weighted_sums(weights, x)[:, 0],)
