"""A family of your own: waiting times that are exponential, with a mean for each state."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

import fwdbwd as fb


class Exponential(fb.Family, name="exponential"):
    means = fb.Parameter(fb.Positive())
    support = "a number, 0 or more"

    def supports(self, x: fb.Floats) -> NDArray[np.bool]:
        return (x >= 0) & (x < np.inf)

    def log_pdf(self, x: fb.Floats, covariates: fb.Floats) -> fb.Floats:
        return -np.log(self.means) - x / self.means

    # For simulation, residuals and forecasts.
    def distribution(self, covariates: fb.Floats) -> Any:
        return stats.expon(scale=self.means)


truth = fb.HMM([1, 0], [[0.95, 0.05], [0.1, 0.9]], Exponential([1, 20]))
waits = truth.simulate(5000, seed=0).observations

fit = fb.fit(waits, n_states=2, emission=Exponential, n_starts=8)
print(fit.summary())
print(
    f"The second state's waits are {fit.model.emission.means[1] / fit.model.emission.means[0]:.0f} "
    "times as long"
)
print(f"Standard deviation of the residuals: {fit.model.pseudo_residuals(waits).std():.1f}")
lower, upper = fit.model.forecast(waits, steps=1).interval(0.9)
print(f"The next wait is between {lower[0]:.2f} and {upper[0]:.2f}, nine times in ten")
