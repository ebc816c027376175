"""What a pass over the data says of a batch of models."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from fwdbwd.errors import FwdbwdError
from fwdbwd.parameters.layout import Layout
from fwdbwd.parameters.part import Part, Tree
from fwdbwd.support.checks import Floats

P = TypeVar("P", bound=Part)


class Expected(NamedTuple):
    """Expected counts, with a row for each model."""

    first: Floats  # (M, K), of the sequences' first states
    links: Floats  # (M, links)
    steps: Floats  # (M, K)


class Evaluation(ABC, Generic[P]):
    """Arrays have a row for each model, in the order of the layout. Each is worked out when first needed."""

    scores: Floats  # (M,), of the objective; NaN for a model that could not be scored
    expected: Expected
    error: Exception | None = None  # why the only model could not

    def __init__(self, layout: Layout[P], values: Floats, likes: list[P]) -> None:
        """likes: for each, a model that has whatever the values do not say."""
        self.layout = layout
        self.values = values
        self.likes = likes
        self._models: dict[int, P] = {}

    def model(self, index: int) -> P:
        if index not in self._models:
            self._models[index] = self.layout.model(self.values[index], self.likes[index])
        return self._models[index]

    def log_likelihood(self, index: int) -> float:
        return float(self.scores[index])

    def successor(self, index: int) -> P:
        """A model that has whatever the updated values do not say."""
        return self.likes[index]

    @cached_property
    def updated(self) -> Floats:
        """After the M-step, in the parts that have one."""
        return self._updated()

    @cached_property
    def gradient(self) -> Floats:
        """On the scales of the parameters' links."""
        return self._gradient()

    def _updated(self) -> Floats:
        return self.values

    @abstractmethod
    def _gradient(self) -> Floats: ...

    @abstractmethod
    def units(self) -> Floats:
        """About how far one step of data can move each entry; NaN where its part does not say."""


class Point(NamedTuple, Generic[P]):
    """One model of an evaluation."""

    batch: Evaluation[P]
    place: int

    @property
    def score(self) -> float:
        return float(self.batch.scores[self.place])

    @property
    def values(self) -> Floats:
        return self.batch.values[self.place, :]

    @property
    def model(self) -> P:
        return self.batch.model(self.place)

    @property
    def steps(self) -> Floats:
        return self.batch.expected.steps[self.place, :]


class Evaluator(Protocol[P]):
    """An objective on some data."""

    layout: Layout[P]

    def __call__(self, values: Floats, likes: list[P], only_scores: bool = False) -> list[Point[P]]:
        """values: (M, layout.size). only_scores: whether nothing else will be asked of the points."""


def points_of(batch: Evaluation[P]) -> list[Point[P]]:
    return [Point(batch, place) for place in range(len(batch.scores))]


def units_in(part: Part) -> Tree:
    children: Mapping[Any, Part] = part.children()
    return part.units() | {name: units_in(child) for name, child in children.items()}


def units_of_one(layout: Layout[P], model: P) -> Floats:
    return layout.filled(np.full(layout.size, np.nan), units_in(model))[None]


def unscored(layout: Layout[P], values: Floats, like: P, error: Exception | None) -> Point[P]:
    """A point that is no model, or whose model cannot give the data."""
    return Point(_Failure(layout, values[None], [like], error or FwdbwdError("a parameter is no number")), 0)


class _Failure(Evaluation[P]):
    def __init__(self, layout: Layout[P], values: Floats, likes: list[P], error: Exception) -> None:
        super().__init__(layout, values, likes)
        self.scores = np.full(1, np.nan)
        self.error = error

    def _gradient(self) -> Floats:
        return np.full_like(self.values, np.nan)

    units = _gradient
