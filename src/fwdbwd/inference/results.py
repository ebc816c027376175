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
from fwdbwd.data.values import as_array, objects
from fwdbwd.support.checks import Floats

Path = NDArray[np.intp]
_SEGMENT_COLUMNS = "start", "end", "length", "state"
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
        return self._named(np.asarray(self.path))

    def _named(self, states: Path) -> NDArray[np.object_]:
        """-1 is a step with no state, as a backtest has before its start."""
        return objects((*self.layout.states, None))[states]

    def columns(self) -> dict[str, Any]:
        return {"state": self.labels}

    def to_frame(self) -> Any:
        """Make a table with a row for each step.

        Returns:
            A frame with the input's kind of frame, index and order of rows. It has the column `state`, and
                `p_NAME` for each state if the result has probabilities. For input that is not a frame it is
                from pandas if that is installed, then Polars, then Arrow.

        Examples:
            >>> emission = fb.Gaussian([0, 3], [1, 1])
            >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], emission, states=["low", "high"])
            >>> hmm.filter([0.1, 1.6, 3.2]).to_frame().round(2)
              state  p_low  p_high
            0   low   0.99    0.01
            1   low   0.86    0.14
            2  high   0.02    0.98
        """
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
        keys = [origin.keys_of(sequence) for sequence in range(len(origin.names))]
        taken = {name: "sequence" if len(origin.by) == 1 else f"sequence_{name}" for name in _SEGMENT_COLUMNS}
        return {taken.get(by, by): objects(own[by] for own in keys)[sequences] for by in origin.by}

    def segments(self) -> Any:
        """Make a table of the runs of steps that `path` spends in one state.

        Returns:
            A frame with a row for each run, and the columns `start`, `end`, `length` and `state`. `start` and
                `end` are the run's first and last step: its date or index label, or else its position from 0.
                For several sequences, a first column names the sequence.

        Examples:
            >>> emission = fb.Gaussian([0, 3], [1, 1])
            >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], emission, states=["low", "high"])
            >>> hmm.filter([0.1, -0.4, 3.2, 2.9, 3.5]).segments()
               start  end  length state
            0      0    1       2   low
            1      2    4       3  high
        """
        origin, several = self.layout.origin or Origin(), self.layout.offsets is not None
        offsets = self._offsets() if several else np.array([0, len(self.path)])
        bounds, sequences, states = runs(self.path, offsets)
        ends = {
            name: rows - offsets[sequences] if origin.times is None else origin.times[rows]
            for name, rows in (("start", bounds[:-1]), ("end", bounds[1:] - 1))
        }
        columns = {**ends, "length": np.diff(bounds), "state": self._named(states)}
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
            Layout(self.layout.states, None, origin and replace(origin.taken(rows), by=(), names=None)),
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
    """The state probabilities at steps or times that have no observation.

    `Chain.forecast` and `probs_at` return it. It has `to_frame()` and `segments()`, as a `Filtered` does.

    Attributes:
        probs: (n, K). In a forecast, `probs[h, k]` is the probability of state k, h + 1 steps after the data.
            From `probs_at`, there is a row for each time.
        path: (n,), the index of each row's likeliest state.
        labels: (n,), that path as state names.
        times: The dates or other times of the rows, or None if they are not known.

    Examples:
        >>> chain = fb.Chain([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]])
        >>> ahead = chain.forecast(np.log([[0.1, 0.8]]), steps=4)
        >>> ahead.probs[:, 1].round(2).tolist(), ahead.path.tolist()
        ([0.72, 0.61, 0.52, 0.47], [1, 1, 1, 0])
    """

    probs: Floats
    layout: Layout = field(repr=False)

    def _part(self, index: int, rows: slice, layout: Layout) -> Self:
        return type(self)(self.probs[rows], layout)


@dataclass(eq=False)
class Filtered(Probabilities):
    """The state probabilities given the data so far, as `filter` returns them.

    For several sequences the rows run end to end, and `result[i]` is the result for sequence i.

    Attributes:
        probs: (T, K). `probs[t, k]` is the probability of state k at step t, given the data up to and
            including t.
        log_likelihood: log P(x), as a float, or an array with one for each of several sequences.
        path: (T,), the index of each step's likeliest state. As a whole, this need not be a possible path.
        labels: (T,), that path as state names.
        times: The dates or other times of the steps, or None if they are not known.

    Examples:
        >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
        >>> result = hmm.filter([0.1, 1.6, 3.2])
        >>> result.probs[:, 1].round(2).tolist(), result.path.tolist(), round(result.log_likelihood, 2)
        ([0.01, 0.14, 0.98], [0, 0, 1], -6.29)
    """

    probs: Floats
    log_likelihood: Any
    layout: Layout = field(repr=False)

    def _part(self, index: int, rows: slice, layout: Layout) -> Self:
        return type(self)(self.probs[rows], float(self.log_likelihood[index]), layout)


@dataclass(eq=False)
class Smoothed(Filtered):
    """The state probabilities given all the data, as `smooth` returns them.

    It has `to_frame()`, `segments()` and `result[i]` for sequence i, as a `Filtered` does.

    Attributes:
        probs: (T, K). `probs[t, k]` is the probability of state k at step t, given all the data.
        log_likelihood: log P(x), as a float, or an array with one for each of several sequences.
        pairwise: The expected count of each transition, (K, K), or its probability at each step, (T - 1, K,
            K), or None if neither was asked for. For several sequences the counts are totals, and the steps
            run end to end.
        path: (T,), the index of each step's likeliest state. As a whole, this need not be a possible path.
        labels: (T,), that path as state names.
        times: The dates or other times of the steps, or None if they are not known.

    Examples:
        >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
        >>> result = hmm.smooth([0.1, 1.6, 3.2], pairwise="sum")
        >>> result.probs[:, 1].round(2).tolist()
        [0.06, 0.56, 0.98]
        >>> result.pairwise.round(2).tolist()
        [[0.46, 0.92], [0.0, 0.62]]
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
    """A whole path of states with its probability, as `viterbi` and `best_paths` return it.

    It has `to_frame()`, `segments()` and `result[i]` for sequence i, as a `Filtered` does.

    Attributes:
        path: (T,), the index of the state at each step.
        labels: (T,), that path as state names.
        log_prob: log P(path, x), as a float, or an array with one for each of several sequences.
        full_path: The path with the silent states that it passes through, as indices among all the states.
        full_labels: The full path as state names.

    Examples:
        >>> emission = fb.Gaussian([0, 3], [1, 1])
        >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], emission, states=["low", "high"])
        >>> best = hmm.viterbi([0.1, 1.6, 3.2])
        >>> best.path.tolist(), best.labels.tolist(), round(best.log_prob, 2)
        ([0, 1, 1], ['low', 'high', 'high'], -6.98)
    """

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
class Simulation(_PerStep):
    """Random states and observations, as `simulate` returns them.

    For several sequences the rows run end to end, and `result[i]` is sequence i. `to_frame()` gives a table
    of the observations and the `state`, beside the other columns of any table that it was drawn like.

    Attributes:
        states: (T,), the index of the state at each step.
        labels: (T,), those states by name.
        observations: (T,) or (T, D), what the states emitted. A `Chain` has no observations, and gives None.

    Examples:
        >>> hmm = fb.HMM([1, 0], [[0.5, 0.5], [0.2, 0.8]], fb.Poisson([1, 9]), states=["calm", "busy"])
        >>> drawn = hmm.simulate(4, seed=0)
        >>> drawn.labels.tolist(), drawn.observations.tolist()
        (['calm', 'calm', 'calm', 'calm'], [3, 2, 1, 1])
        >>> hmm.simulate([2, 1], seed=0).to_frame().sequence.tolist()
        [0, 0, 1]
    """

    states: Path
    observations: Any
    layout: Layout = field(repr=False)
    _names: tuple[Any, ...] | None = field(default=None, repr=False)  # of the observed columns
    _covariates: dict[Any, Any] = field(default_factory=dict, repr=False)

    @property
    def path(self) -> Path:  # type: ignore[override]
        return self.states

    def columns(self) -> dict[Any, Any]:
        observed = {} if self.observations is None else self.observations
        if not isinstance(observed, dict):
            cells = np.atleast_2d(observed.T)
            usual = ["x"] if len(cells) == 1 else [f"x{number + 1}" for number in range(len(cells))]
            observed = dict(zip(self._names or usual, cells, strict=True))
        given = {name: as_array(cells) for name, cells in self._covariates.items()} | observed
        return {
            "input_state" if name == "state" else name: own for name, own in given.items()
        } | super().columns()

    def _part(self, index: int, rows: slice, layout: Layout) -> Self:
        def cut(cells: Any) -> Any:
            if isinstance(cells, dict):
                return {name: own[rows] for name, own in cells.items()}
            return None if cells is None else cells[rows]

        return type(self)(
            self.states[rows], cut(self.observations), layout, self._names, cut(self._covariates)
        )
