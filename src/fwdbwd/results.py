"""What inference returns. For a Sequences, rows run end to end and result[i] is sequence i."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fwdbwd.checks import Floats
from fwdbwd.sequences import Offsets, rows_of
from fwdbwd.values import objects

Path = NDArray[np.intp]


@dataclass(slots=True)
class Layout:
    """What a result's rows and columns stand for."""

    states: tuple[Any, ...]
    offsets: Offsets | None = None  # None for one sequence


class _PerStep:
    """A result with a state for each step."""

    layout: Layout
    path: Path

    @property
    def labels(self) -> NDArray[np.object_]:
        """The path as state names, (T,)."""
        return objects(self.layout.states)[self.path]

    def _part(self, index: int, rows: slice, layout: Layout) -> Self:
        raise NotImplementedError

    def _offsets(self) -> Offsets:
        if self.layout.offsets is None:
            raise TypeError("this result is for one sequence, so it has no parts; use its attributes")
        return self.layout.offsets

    def __getitem__(self, index: int) -> Self:
        offsets = self._offsets()
        index = range(len(offsets) - 1)[operator.index(index)]
        return self._part(index, rows_of(offsets, index), Layout(self.layout.states))

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def __len__(self) -> int:
        return len(self._offsets()) - 1

    def __bool__(self) -> bool:
        return True


@dataclass(eq=False)
class Filtered(_PerStep):
    """probs[t, k] is the probability of state k at step t, given the data up to and including t."""

    probs: Floats
    log_likelihood: Any
    layout: Layout = field(repr=False)

    @cached_property
    def path(self) -> Path:  # type: ignore[override]
        """Each step's likeliest state, (T,). As a whole, this need not be a possible path."""
        return np.asarray(self.probs.argmax(axis=1))

    def _part(self, index: int, rows: slice, layout: Layout) -> Self:
        return type(self)(self.probs[rows], float(self.log_likelihood[index]), layout)


@dataclass(eq=False)
class Smoothed(Filtered):
    """probs[t, k] is the probability of state k at step t, given all the data.

    pairwise is None, the expected count of each transition (K, K), or its probability at each step
    (T - 1, K, K). For a Sequences the counts are totals, and the steps run end to end.
    """

    pairwise: Any = None
    _pairwise_of: Callable[[int], Any] | None = field(default=None, repr=False)

    def _part(self, index: int, rows: slice, layout: Layout) -> Self:
        part = super()._part(index, rows, layout)
        if self._pairwise_of is not None:
            part.pairwise = self._pairwise_of(index)
        return part


@dataclass(eq=False)
class BestPath(_PerStep):
    """The likeliest path as state indices, (T,), and log P(path, data)."""

    path: Path
    log_prob: Any
    layout: Layout = field(repr=False)

    def _part(self, index: int, rows: slice, layout: Layout) -> Self:
        return type(self)(self.path[rows], float(self.log_prob[index]), layout)


@dataclass(eq=False)
class Simulation:
    """Simulated state indices, (T,), and their observations. A Chain has no observations."""

    states: Path
    observations: Any
    layout: Layout = field(repr=False)

    @property
    def labels(self) -> NDArray[np.object_]:
        """The states by name, (T,)."""
        return objects(self.layout.states)[self.states]
