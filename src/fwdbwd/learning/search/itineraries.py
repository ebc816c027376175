"""Splits of states that look alike, and differ in where their visits come from, go to, or how long they last.

Each state's visits are a mixture of two classes, with the other states held as they are.
"""

import numpy as np
from scipy.special import expit

from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats

_STARTS, _ITERATIONS = 6, 12
_ODDEST = 500.0  # a logarithm
_PSEUDOCOUNT = 0.02  # which lets a visit leave a class that no other like it has left


class Itineraries:
    """Of visits that lie in order of their states. Shares, (..., visits), are those of the second class."""

    def __init__(self, states: Indices, sources: Indices, targets: Indices, lengths: Indices) -> None:
        self._states, self._lengths = states, lengths
        size = int(max(states.max(), sources.max(), targets.max())) + 1
        self._entries, self._exits = (
            np.unique(states * size + others, return_inverse=True)[1] for others in (sources, targets)
        )

    @staticmethod
    def _totals(groups: Indices, values: Floats) -> Floats:
        """For each visit, the sum over its group."""
        size = int(groups.max()) + 1
        places = groups + size * np.arange(values.size // len(groups)).reshape(*values.shape[:-1], 1)
        return np.asarray(np.bincount(places.ravel(), values.ravel())[places])

    def _log_chances(self, weights: Floats) -> Floats:
        steps = self._totals(self._states, weights * self._lengths) + 2 * _PSEUDOCOUNT
        entries, exits, visits = (
            self._totals(each, weights) + _PSEUDOCOUNT for each in (self._entries, self._exits, self._states)
        )
        return np.asarray(np.log(entries * exits / steps) + (self._lengths - 1) * np.log1p(-visits / steps))

    def log_ratios(self, shares: Floats) -> Floats:
        """(2, ..., visits): the chance of each entry, stay and exit in either class, over that without."""
        return self._log_chances(np.stack([1 - shares, shares])) - self._log_chances(
            np.ones(len(self._states))
        )

    def classes(self, means: Floats, rng: np.random.Generator) -> Floats:
        """Each state's best shares from several starts. means: (visits, any), of standardised points."""
        shares = rng.uniform(0.05, 0.95, (_STARTS, len(means)))
        oddities = np.exp(np.minimum(self._lengths * np.square(means).sum(axis=1) / 2, _ODDEST))
        shares[0] = oddities / self._totals(self._states, oddities)  # for a state that occurs only once
        for _ in range(_ITERATIONS):
            steps = np.stack([1 - shares, shares]) * self._lengths + 1e-9
            centres = self._totals(self._states, steps[..., None, :] * means.T)
            centres /= self._totals(self._states, steps)[..., None, :]
            logs = self.log_ratios(shares) - self._lengths * np.square(means.T - centres).sum(axis=-2) / 2
            shares = expit(logs[1] - logs[0])
        best = self._totals(self._states, np.logaddexp(*logs)).argmax(axis=0)
        return np.asarray(shares[best, np.arange(len(means))])
