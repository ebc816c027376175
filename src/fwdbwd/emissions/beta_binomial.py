"""Successes that vary more than a binomial's do."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from fwdbwd.emissions.moments import weighted_moments
from fwdbwd.emissions.special import MAX_SHAPE
from fwdbwd.emissions.trials import TrialsFamily, TrialsGuide
from fwdbwd.parameters.declarations import Parameter
from fwdbwd.parameters.domains import Positive, Probability
from fwdbwd.parameters.part import Tree
from fwdbwd.support.checks import Floats


class BetaBinomial(TrialsFamily, name="beta-binomial", gives_way=True):
    """Counts of successes whose chance itself varies from step to step, with a beta distribution.

    For a fit, give `BetaBinomial.using(trials=...)`.

    Args:
        probs: (K,), the mean chance of success in each state.
        sizes: (K,), the sum of the beta's two shapes. A large one is close to a `Binomial`.
        trials: The number of trials in every step, or the name of a column that has each step's.

    Examples:
        >>> fb.BetaBinomial([0.5], sizes=[2], trials=3).log_density([0, 2]).round(2).tolist()
        [[-1.39], [-1.39]]
    """

    probs = Parameter(Probability())
    sizes = Parameter(Positive(most=MAX_SHAPE))

    def __init__(self, probs: ArrayLike, sizes: ArrayLike, trials: Hashable) -> None:
        super().__init__(probs, sizes)
        self._set_trials(trials)

    def _shapes(self) -> tuple[Floats, Floats]:
        return (self.probs * self.sizes).clip(1e-300), ((1 - self.probs) * self.sizes).clip(1e-300)

    def log_pdf(self, x: Floats, covariates: Floats) -> Floats:
        (alphas, betas), betaln = self._shapes(), scipy.special.betaln
        logs = betaln(x + alphas, self.totals(covariates) - x + betas) - betaln(alphas, betas)
        return np.asarray(self.log_ways(x, covariates) + logs)

    def scores(self, x: Floats, covariates: Floats) -> Tree:
        (alphas, betas), totals, digamma = self._shapes(), self.totals(covariates), scipy.special.digamma
        both = digamma(self.sizes) - digamma(self.sizes + totals)
        by_alpha = alphas * (digamma(x + alphas) - digamma(alphas) + both)
        by_beta = betas * (digamma(totals - x + betas) - digamma(betas) + both)
        return {"probs": by_alpha * (1 - self.probs) - by_beta * self.probs, "sizes": by_alpha + by_beta}

    def distribution(self, covariates: Floats) -> Any:
        return scipy.stats.betabinom(np.nan_to_num(self.totals(covariates)).astype(np.int64), *self._shapes())


class _BetaBinomialGuide(TrialsGuide, family=BetaBinomial):
    def _values(self, x: Floats, weights: Floats) -> tuple[Floats, ...]:
        means, variances = weighted_moments(x, weights, np.array(1e-3))
        return means, (2 * means * (1 - means) / variances).clip(1, 1e3)
