"""Parameters as one vector, on scales along which EM's path is nearly straight."""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from fwdbwd.emissions.normal_forms import safe_covariances
from fwdbwd.parameters.constraints import group_sums
from fwdbwd.parameters.domains import Angle, Definite, Domain, Positive, Probability, Simplex, wrapped
from fwdbwd.parameters.part import Key, Tree, leaf
from fwdbwd.support.checks import Floats

Numbers = Mapping[Key, Floats]


class Axis:
    """For one parameter. moves: which of its entries are learnt."""

    longest = np.inf  # of a leap

    def __init__(self, domain: Any, like: Floats, floor: Any = None, moves: Any = True) -> None:
        self.domain = domain
        self.like = like
        self.floor = floor
        self.moves = moves

    def place(self, value: Floats) -> Floats:
        return value

    def value(self, place: Floats) -> Floats:
        return place

    def step(self, place: Floats, value: Floats) -> Floats:
        return self.place(value) - place

    def pull(self, value: Floats, gradient: Floats) -> Floats:
        """The gradient along the axis, from the one that a part gives."""
        return gradient


class _Turns(Axis):
    def value(self, place: Floats) -> Floats:
        return wrapped(place)

    def step(self, place: Floats, value: Floats) -> Floats:
        return wrapped(value - place)


class _Logs(Axis):
    longest = 0.25  # a longer one could pass a sound peak, and land on the slope of a spike

    def place(self, value: Floats) -> Floats:
        return np.asarray(np.log(np.maximum(value, self.domain.least)))

    def value(self, place: Floats) -> Floats:
        least = self.domain.least if self.floor is None else self.floor
        return np.where(self.like > 0, np.exp(place).clip(least, self.domain.most), 0.0)


class _Roots(Axis):
    """A probability whose peak is at 0 has a root with an ordinary peak, and no leap makes it negative."""

    def __init__(self, domain: Simplex, like: Floats, floor: Any = None, moves: Any = True) -> None:
        super().__init__(domain, like, floor, moves)
        self._rows = domain.row_numbers(like)

    def _row_sums(self, entries: Floats) -> Floats:
        sums = group_sums(self._rows, (entries * self.moves).ravel())
        return np.reshape(sums[self._rows], entries.shape)

    def place(self, value: Floats) -> Floats:
        return np.sqrt(value)

    def value(self, place: Floats) -> Floats:
        squares = place**2
        return np.where(self.moves, squares * self._row_sums(self.like) / self._row_sums(squares), self.like)

    def pull(self, value: Floats, gradient: Floats) -> Floats:
        excess = gradient - value * self._row_sums(gradient) / self._row_sums(value)
        return np.where(self.moves & (value > 0), 2 * excess / np.sqrt(value), 0.0)


class _Arcs(Axis):
    """As roots, for a probability that stands alone."""

    def place(self, value: Floats) -> Floats:
        return np.arcsin(np.sqrt(value))

    def value(self, place: Floats) -> Floats:
        return np.sin(place) ** 2

    def pull(self, value: Floats, gradient: Floats) -> Floats:
        return np.where(self.domain.interior(value), 2 * gradient / np.sqrt(value * (1 - value)), 0.0)


class _Covariances(Axis):
    def value(self, place: Floats) -> Floats:
        floors = np.broadcast_to(np.sqrt(1e-300 if self.floor is None else self.floor), place.shape[-1])
        return safe_covariances(place, self.like, floors)


_KINDS: dict[type, type[Axis]] = {
    Angle: _Turns,
    Positive: _Logs,
    Simplex: _Roots,
    Probability: _Arcs,
    Definite: _Covariances,
}


def axis_for(domain: Domain, like: Floats, floor: Any = None, moves: Any = True) -> Axis:
    return _KINDS.get(type(domain), Axis)(domain, like, floor, moves)


class Axes:
    def __init__(self, axes: Mapping[Key, Axis]) -> None:
        self._axes = axes
        ends = accumulate((axis.like.size for axis in axes.values()), initial=0)
        self._spans = [slice(*pair) for pair in pairwise(ends)]
        self.are_angles = self.joined({key: isinstance(axis, _Turns) for key, axis in axes.items()})
        self.longest = self.joined({key: axis.longest for key, axis in axes.items()})

    def joined(self, values: Mapping[Key, Any]) -> Any:
        each = (np.broadcast_to(values[key], axis.like.shape) for key, axis in self._axes.items())
        return np.concatenate([own.ravel() for own in each])

    @np.errstate(all="ignore")
    def point(self, values: Numbers, gradient: Tree, updated: Numbers) -> Floats:
        """(3, numbers): the place, the gradient, and the step to the updated values."""
        point = np.empty((3, len(self.are_angles)))
        for (key, axis), span in zip(self._axes.items(), self._spans, strict=True):
            value = values[key]
            place = axis.place(value)
            pull = axis.pull(value, np.reshape(leaf(gradient, key), value.shape))
            point[:, span] = place.ravel(), pull.ravel(), axis.step(place, updated[key]).ravel()
        return point

    @np.errstate(all="ignore")
    def values(self, place: Floats) -> dict[Key, Floats]:
        return {
            key: np.where(axis.moves, axis.value(place[span].reshape(axis.like.shape)), axis.like)
            for (key, axis), span in zip(self._axes.items(), self._spans, strict=True)
        }
