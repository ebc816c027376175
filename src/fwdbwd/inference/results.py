"""What inference returns. For a Sequences, rows run end to end and result[i] is sequence i."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.frames import FILLED, Origin, make_frame
from fwdbwd.data.sequences import Offsets, rows_of
from fwdbwd.data.values import objects
from fwdbwd.support.checks import Floats

Path = NDArray[np.intp]
_SCANNED_ROWS = 1 << 20


@dataclass(slots=True)
class Layout:
    """What a result's rows and columns stand for."""

    states: tuple[Any, ...]
    offsets: Offsets | None = None  # None for one sequence
    origin: Origin | None = None


def runs(path: Any, offsets: Offsets) -> tuple[Offsets, Offsets, Path]:
    """The runs of one state: their bounds, and each one's sequence and state. path is read in parts."""
    bounds, states = [offsets[-1:]], [np.empty(0, np.intp)]
    for start in range(0, len(path), _SCANNED_ROWS):
        before = max(start - 1, 0)
        part, stop = np.asarray(path[before : start + _SCANNED_ROWS]), min(start + _SCANNED_ROWS, len(path))
        starts = np.union1d(
            np.flatnonzero(part[1:] != part[:-1]) + before + 1, offsets[(offsets >= start) & (offsets < stop)]
        )
        bounds.insert(-1, starts)
        states.append(part[starts - before])
    edges = np.concatenate(bounds)
    return edges, np.searchsorted(offsets, edges[:-1], side="right") - 1, np.concatenate(states)


class _PerStep:
    """A result with a state for each step."""

    layout: Layout
    path: Path

    @property
    def labels(self) -> NDArray[np.object_]:
        """The path as state names, (T,)."""
        return objects(self.layout.states)[np.asarray(self.path)]

    def columns(self) -> dict[str, Any]:
        return {"state": self.labels}

    def to_frame(self) -> Any:
        """A row for each step, with the input's kind of frame, index and order of rows."""
        origin, offsets, columns = self.layout.origin or Origin(), self.layout.offsets, self.columns()
        if origin.rows is not None:
            order = np.argsort(origin.rows)[np.count_nonzero(origin.rows == FILLED) :]
            columns = {name: column[order] for name, column in columns.items()}
            return make_frame(columns, origin.library, None if origin.index is None else origin.index[order])
        if origin.shows_times and origin.clock is None and offsets is None:
            return make_frame(columns, origin.library, origin.times)
        if origin.shows_times:
            times = origin.times if origin.library == "pandas" else objects(origin.times.tolist())
            columns = {origin.clock or origin.times.name or "time": times} | columns
        if offsets is not None and origin.index is None:
            columns = self._sequence_column(np.repeat(np.arange(len(self)), np.diff(offsets))) | columns
        return make_frame(columns, origin.library, origin.index)

    def _sequence_column(self, sequences: Offsets) -> dict[Any, Any]:
        origin = self.layout.origin or Origin()
        if origin.names is None:
            return {"sequence": sequences}
        taken = origin.by in ("start", "end", "length", "state")
        return {"sequence" if taken else origin.by: objects(origin.names)[sequences]}

    def segments(self) -> Any:
        """A frame of the runs of one state: start, end, length, state.

        start and end are a run's first and last step: its date or index label, or else its position.
        """
        origin, several = self.layout.origin or Origin(), self.layout.offsets is not None
        offsets = self._offsets() if several else np.array([0, len(self.path)])
        bounds, sequences, states = runs(self.path, offsets)
        ends = {
            name: rows - offsets[sequences] if origin.times is None else origin.times[rows]
            for name, rows in (("start", bounds[:-1]), ("end", bounds[1:] - 1))
        }
        columns = {**ends, "length": np.diff(bounds), "state": objects(self.layout.states)[states]}
        return make_frame((self._sequence_column(sequences) if several else {}) | columns, origin.library)

    def _part(self, index: int, rows: slice, layout: Layout) -> Self:
        raise NotImplementedError

    def _offsets(self) -> Offsets:
        if self.layout.offsets is None:
            raise TypeError("this result is for one sequence, so it has no parts; use its attributes")
        return self.layout.offsets

    def __getitem__(self, index: int) -> Self:
        index = range(len(self))[operator.index(index)]
        rows, origin = rows_of(self._offsets(), index), self.layout.origin
        return self._part(
            index,
            rows,
            Layout(self.layout.states, None, origin and replace(origin.taken(rows), by=None, names=None)),
        )

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def __len__(self) -> int:
        return len(self._offsets()) - 1

    def __bool__(self) -> bool:
        return True


@dataclass(eq=False)
class Annotated(_PerStep):
    """A path, with further columns for its frame."""

    path: Path
    further: dict[str, Any]
    layout: Layout

    def columns(self) -> dict[str, Any]:
        return super().columns() | self.further


class Probabilities(_PerStep):
    probs: Floats

    @property
    def times(self) -> Any:
        """The dates or other times of the steps, or None if they are not known."""
        times = self.layout.origin and self.layout.origin.times
        return times.to_native() if hasattr(times, "to_native") else times  # type: ignore[union-attr]

    @cached_property
    def path(self) -> Path:  # type: ignore[override]
        """Each step's likeliest state, (T,). As a whole, this need not be a possible path."""
        return np.asarray(self.probs.argmax(axis=1))

    def columns(self) -> dict[str, Any]:
        states = zip(self.layout.states, np.asarray(self.probs).T, strict=True)
        return super().columns() | {f"p_{state}": column for state, column in states}


@dataclass(eq=False)
class StateForecast(Probabilities):
    """probs[h, k] is the probability of state k, h + 1 steps after the data."""

    probs: Floats
    layout: Layout = field(repr=False)

    def _part(self, index: int, rows: slice, layout: Layout) -> Self:
        return type(self)(self.probs[rows], layout)


@dataclass(eq=False)
class Filtered(Probabilities):
    """probs[t, k] is the probability of state k at step t, given the data up to and including t."""

    probs: Floats
    log_likelihood: Any
    layout: Layout = field(repr=False)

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


class FullPaths(NamedTuple):
    states: tuple[Any, ...]  # with the silent ones
    paths: list[Path]  # for each sequence


@dataclass(eq=False)
class BestPath(_PerStep):
    """The likeliest path as state indices, (T,), and log P(path, data)."""

    path: Path
    log_prob: Any
    layout: Layout = field(repr=False)
    _full: FullPaths | None = field(default=None, repr=False)

    @property
    def full_path(self) -> Path:
        """With the silent states that it passes through, as indices among all the states."""
        return self.path if self._full is None else np.concatenate([np.empty(0, np.intp), *self._full.paths])

    @property
    def full_labels(self) -> NDArray[np.object_]:
        return self.labels if self._full is None else objects(self._full.states)[self.full_path]

    def _part(self, index: int, rows: slice, layout: Layout) -> Self:
        full = self._full and self._full._replace(paths=[self._full.paths[index]])
        return type(self)(self.path[rows], float(self.log_prob[index]), layout, full)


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
