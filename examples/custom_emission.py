"""A family of your own: waiting times that are exponential, with a mean for each state."""

import numpy as np

import fwdbwd as fb


class Exponential:
    def __init__(self, means):
        self.means = np.asarray(means, float)

    def log_density(self, x):
        return -np.log(self.means) - x[:, None] / self.means

    # For learning: totals that add up over parts of the data, and the best fit to them.
    def statistics(self, x, weights):
        return weights.sum(axis=0), x @ weights

    def refit(self, statistics):
        steps, totals = statistics
        return Exponential(totals / steps)

    # For simulation, residuals and forecasts.
    def sample(self, states, rng):
        return rng.exponential(self.means[states])

    def cdf(self, x):
        return -np.expm1(-np.maximum(x, 0)[:, None] / self.means)

    def mean(self):
        return self.means


truth = fb.HMM([1, 0], [[0.95, 0.05], [0.1, 0.9]], Exponential([1, 20]))
waits = truth.simulate(20_000, seed=0).observations

fit = fb.fit(waits, n_states=2, emission=Exponential([1, 1]))
print(fit)
print(f"Standard deviation of the residuals: {fit.model.pseudo_residuals(waits).std():.1f}")
lower, upper = fit.model.forecast(waits, steps=1).interval(0.9)
print(f"The next wait is between {lower[0]:.2f} and {upper[0]:.2f}, nine times in ten")
