"""What a closed-form update passes its values through: constraints, floors and priors."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fwdbwd.parameters.constraints import UNVISITED, Constraint, Shares, solve_least_squares
from fwdbwd.parameters.declarations import Key
from fwdbwd.support.checks import Floats

_NOTHING: Mapping[Key, Any] = {}


def ratio_or(numerators: Floats, totals: Floats, fallback: Floats) -> Floats:
    """numerators / totals, or the fallback where the data says nothing."""
    return np.where(totals > UNVISITED, numerators / np.maximum(totals, UNVISITED), fallback)


class Settle:
    """Turns the values that fit each state best into those that the fit may take.

    floors: the least values, which keep a state from collapsing.
    pseudocounts: conjugate priors, (2, ...): a total and a weight to add to those behind each value.
    idle: the parts in which nothing is learnt.
    """

    def __init__(
        self,
        constraints: Mapping[Key, Constraint] = _NOTHING,
        floors: Mapping[Key, Any] = _NOTHING,
        pseudocounts: Mapping[Key, Floats] = _NOTHING,
        idle: frozenset[Key] = frozenset(),
        path: Key = (),
    ) -> None:
        self._constraints = constraints
        self._floors = floors
        self._pseudocounts = pseudocounts
        self._idle = idle
        self._path = path

    def within(self, child: Any) -> "Settle":
        return Settle(self._constraints, self._floors, self._pseudocounts, self._idle, (*self._path, child))

    def learns(self, name: Any) -> bool:
        """Whether anything in this parameter or child is learnt."""
        return (*self._path, name) not in self._idle

    def is_free(self, name: str) -> bool:
        return (*self._path, name) not in self._constraints

    def floor(self, name: str) -> Any:
        return self._floors.get((*self._path, name), 1e-300)

    def pooled(self, name: str, best: Floats, weights: Any) -> Floats:
        constraint = self._constraints.get((*self._path, name))
        if constraint is None:
            return best
        weights = np.broadcast_to(weights, best.shape).reshape(constraint.shape)
        return constraint.pooled(best.reshape(constraint.shape), weights).reshape(best.shape)

    def with_prior(self, name: str, best: Floats, weights: Any) -> tuple[Floats, Any]:
        if (prior := self._pseudocounts.get((*self._path, name))) is None:
            return best, weights
        total, weight = prior.reshape(2, *np.shape(best))
        return ratio_or(best * weights + total, weights + weight, best), weights + weight

    def __call__(self, name: str, best: Floats, weights: Any) -> Floats:
        """best: each entry's own best value. weights: how much each counts among those that it is tied to."""
        best, weights = self.with_prior(name, best, weights)
        floor = self._floors.get((*self._path, name))
        return self.pooled(name, np.asarray(best if floor is None else np.maximum(best, floor)), weights)

    def chances(self, name: str, yes: Floats, no: Floats, current: Floats) -> Floats:
        """Single probabilities, from the expected counts of their two outcomes."""
        total, weight = self._pseudocounts.get((*self._path, name), (0.0, 0.0))
        yes, no = yes + total, no + (weight - total)
        best = ratio_or(yes, yes + no, current)
        best[(best == 1) & (no > 0)] = np.nextafter(1, 0)  # rounding must not rule out a no
        return self.pooled(name, best, yes + no)

    def shares(self, name: str, counts: Floats, current: Floats, rows: Any = None) -> Floats:
        """Probabilities that sum to 1 along the last axis or within rows, from their expected counts."""
        key = *self._path, name
        if key in self._pseudocounts:
            counts = counts + self._pseudocounts[key][0]
        if isinstance(constraint := self._constraints.get(key), Shares):
            return constraint.from_counts(counts, current)
        totals = counts.sum(axis=-1, keepdims=True) if rows is None else np.bincount(rows, counts)[rows]
        return ratio_or(counts, totals, current)

    def least_squares(self, name: str, designs: Floats, targets: Floats) -> Floats:
        """The steps in (K, Q) coefficients that bring each designs[k] @ steps[k] nearest to targets[k]."""
        constraint = self._constraints.get((*self._path, name))
        return (solve_least_squares if constraint is None else constraint.least_squares)(designs, targets)


FREELY = Settle()
