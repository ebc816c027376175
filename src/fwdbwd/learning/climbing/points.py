"""Batches of models as arrays, and what a pass over the data says of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Flag
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.values import objects
from fwdbwd.parameters.declarations import Indices
from fwdbwd.parameters.layout import Layout
from fwdbwd.parameters.part import Part, Tree
from fwdbwd.support.checks import Floats


@dataclass
class Models:
    """Every array has a row for each model, so a batch is indexed as an array is."""

    values: Floats  # (M, layout.size)
    likes: NDArray[np.object_]  # for each, an object that has whatever the values do not say
    owners: Indices  # which set of data each is for

    @staticmethod
    def of(layout: Layout[Any], parts: Sequence[Part], owner: int = 0) -> "Models":
        values = np.reshape([layout.row(part) for part in parts], (len(parts), layout.size))
        return Models(values, objects(parts), np.full(len(parts), owner))

    @classmethod
    def joined(cls, batches: Sequence[Self]) -> Self:
        if len(batches) == 1:
            return batches[0]
        return cls(*map(np.concatenate, zip(*(vars(each).values() for each in batches), strict=True)))

    def __len__(self) -> int:
        return len(self.owners)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        if isinstance(rows, slice):
            return type(self)(*[array[rows] for array in vars(self).values()])
        places = rows.nonzero()[0] if rows.dtype.kind == "b" else rows
        return type(self)(*[array.take(places, 0) for array in vars(self).values()])

    def __setitem__(self, rows: NDArray[Any], other: "Models") -> None:
        places = rows.nonzero()[0] if rows.dtype.kind == "b" else rows
        for name, array in vars(other).items():
            getattr(self, name)[places] = array

    def with_values(self, values: Floats) -> "Models":
        return Models(values, self.likes, self.owners)


@dataclass
class Points(Models):
    """A model that could not be scored has NaN, and so has whatever was not needed."""

    scores: Floats  # (M,), of the objective
    log_likelihoods: Floats
    first: Floats  # (M, K), the expected counts of the sequences' first states
    links: Floats  # (M, links), of the moves
    steps: Floats  # (M, K), of the steps in each state
    updated: Floats  # the values after the M-step, in the parts that have one
    successors: NDArray[np.object_]  # and the likes
    gradient: Floats  # on the scales of the parameters' links
    units: Floats  # about how far one step of data can move each entry; NaN where its part does not say

    @staticmethod
    def unscored(models: Models, n_states: int, n_links: int) -> "Points":
        size = models.values.shape[1]
        scores, log_likelihoods = np.full((2, len(models)), np.nan)
        first, steps = np.full((2, len(models), n_states), np.nan)
        gradient, units = np.full((2, len(models), size), np.nan)
        links = np.full((len(models), n_links), np.nan)
        own = models.values, models.likes, models.owners
        found = scores, log_likelihoods, first, links, steps
        return Points(*own, *found, models.values.copy(), models.likes.copy(), gradient, units)


class Need(Flag):
    """What will be asked of some points."""

    SCORES = 0
    UPDATES = 1
    GRADIENTS = 2
    ALL = 3


class Evaluator(Protocol):
    """An objective on some sets of data."""

    layout: Layout[Any]

    def __call__(self, models: Models, need: Need = Need.ALL) -> Points: ...

    def refuse(self, models: Models) -> None:
        """Raise what kept these from being scored, if that is the user's to know."""


def units_in(part: Part) -> Tree:
    children: Mapping[Any, Part] = part.children()
    return part.units() | {name: units_in(child) for name, child in children.items()}
