"""A family and a kind of transition, as a user would write them."""

import numpy as np
from scipy import stats

import fwdbwd as fb


class Logistic(fb.Family, name="test-logistic"):
    locations = fb.Parameter(fb.Coefficients())
    scales = fb.Parameter(fb.Positive())

    def distribution(self, covariates):
        return stats.logistic(self.locations[:, 0] + covariates @ self.locations[:, 1:].T, self.scales)

    def log_pdf(self, x, covariates):
        distances = abs(x - self.locations[:, 0] - covariates @ self.locations[:, 1:].T) / self.scales
        return -distances - 2 * np.log1p(np.exp(-distances)) - np.log(self.scales)


class Restless(fb.Transition, name="test-restless"):
    """The log-odds of leaving each state are linear in the covariates, and all other states are as likely."""

    leaving = fb.Parameter(fb.Coefficients())

    def log_odds(self, covariates):
        odds = self.leaving[:, 0] + covariates @ self.leaving[:, 1:].T
        return odds[:, :, None] * (1 - np.eye(self.n_states))
