"""Several sequences, held end to end."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fwdbwd.data import frames
from fwdbwd.data.covariates import UNNAMED, Needs, set_apart, with_lags
from fwdbwd.data.values import Columns, Values, as_array, as_columns, as_values, concatenate, is_missing
from fwdbwd.data.window import Window
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.support import checks

Offsets = NDArray[np.intp]


def _offsets(lengths: ArrayLike) -> Offsets:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.intp)])


class Sequences(checks.Immutable):
    """Independent sequences of any lengths. Sequence i is values[offsets[i] : offsets[i + 1]]."""

    def __init__(self, sequences: Iterable[Any]) -> None:
        if isinstance(sequences, str | bytes | dict) or not isinstance(sequences, Iterable):
            raise FwdbwdError(f"Sequences takes a list of sequences; got {checks.show(sequences)}")
        if frames.wrapped(sequences) is not None and hasattr(sequences, "columns"):
            raise FwdbwdError(
                "Sequences takes a list of sequences; to split a frame, use Sequences.from_frame"
            )
        parts = []
        for number, sequence in enumerate(sequences):
            try:
                parts.append(Data(sequence))
            except FwdbwdError as error:
                raise FwdbwdError(f"sequence {number}: {error}") from None
        self._values = concatenate([part.values for part in parts])
        self.offsets = _offsets([len(part.values) for part in parts])
        origins = [part.origin for part in parts if part.origin]
        self._origin = frames.joined(origins) if parts and len(origins) == len(parts) else None

    @classmethod
    def _of(cls, values: Values, lengths: ArrayLike, origin: frames.Origin | None) -> "Sequences":
        sequences = cls.__new__(cls)
        sequences._values, sequences.offsets, sequences._origin = values, _offsets(lengths), origin
        return sequences

    @classmethod
    def from_frame(cls, frame: Any, by: Any, columns: Any = None) -> "Sequences":
        """A sequence for each value of the column `by`, in order of first appearance. Rows may interleave.

        columns: those that hold the observations; by default the others, less dates and ids.
        """
        table = frames.wrapped(frame)
        if not hasattr(table, "columns"):
            raise FwdbwdError(f"from_frame takes a pandas or Polars DataFrame; got {checks.show(frame)}")
        levels = [name for name in getattr(getattr(frame, "index", None), "names", ()) if name is not None]
        checks.one_of("by", by, *table.columns, *levels)
        keys = table.get_column(by) if by in table.columns else frame.index.get_level_values(by)
        number_of: dict[Any, int] = {}
        groups = np.array([number_of.setdefault(key, len(number_of)) for key in keys.to_list()], np.intp)
        for number in [number for key, number in number_of.items() if is_missing(key)][:1]:
            raise FwdbwdError(f"column {checks.show(by)} is missing in row {np.argmax(groups == number)}")
        rows = np.argsort(groups, kind="stable")
        table = table.drop(by, strict=False)[rows]
        origin = replace(frames.origin_of(table, groups[rows]), rows=rows, by=by, names=tuple(number_of))
        values = as_values(table)
        if columns is not None:
            values = as_columns(values, (columns,) if isinstance(columns, str) else tuple(columns))
            origin = replace(origin, labels=())
        return cls._of(values, np.bincount(groups), origin)

    @classmethod
    def from_lengths(cls, values: Any, lengths: ArrayLike) -> "Sequences":
        """Sequences that already lie end to end in values, which is not copied."""
        frame, values = frames.wrapped(values), as_values(values)
        sizes = (
            checks.non_negative("lengths", lengths, 1) if np.size(np.array(lengths, object)) else np.empty(0)
        )
        checks.require("lengths", sizes, sizes == np.floor(sizes), "a whole number")
        if sizes.sum() != len(values):
            raise FwdbwdError(f"lengths sum to {sizes.sum():.0f}, but there are {len(values)} values")
        counts = sizes.astype(np.intp)
        origin = None if frame is None else frames.origin_of(frame, np.repeat(np.arange(len(counts)), counts))
        return cls._of(values, counts, origin)

    @property
    def names(self) -> tuple[Any, ...]:
        """Each sequence's value of `by` if it came from a frame, or else its number."""
        return self._origin.names if self._origin and self._origin.names else tuple(range(len(self)))

    @property
    def values(self) -> Values:
        """All the observations, end to end."""
        return self._values

    @property
    def lengths(self) -> Offsets:
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Sequences([self[number] for number in range(len(self))[index]])
        values = self.values[rows_of(self.offsets, index)]
        labels = self._origin.labels if self._origin else ()
        return (
            as_columns(values, tuple(n for n in values.columns if n not in labels))
            if isinstance(values, Columns)
            else values
        )

    def __iter__(self) -> Iterator[Values]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"<Sequences: {len(self)} sequences, {len(self.values)} steps>"


def rows_of(offsets: Offsets, index: int) -> slice:
    """The rows of one sequence. Negative indices count from the end."""
    index = range(len(offsets) - 1)[index]
    return slice(int(offsets[index]), int(offsets[index + 1]))


class Data:
    """The input of a call, be it one sequence or several."""

    __slots__ = ("offsets", "origin", "several", "values", "window")

    def __init__(self, x: Any) -> None:
        cut = isinstance(x, Sequences | Data)
        self.several: bool = x.several if isinstance(x, Data) else cut
        self.values: Values = x.values if cut else as_values(x)
        self.offsets: Offsets = np.array(x.offsets if cut else (0, len(self.values)), np.intp)
        self.window: Window | None = x.window if isinstance(x, Data) else None
        self.origin: frames.Origin | None = None
        if cut:
            self.origin = x.origin if isinstance(x, Data) else x._origin
        elif self.values is not x and (frame := frames.wrapped(x)) is not None:
            self.origin = frames.origin_of(frame)

    def pick_columns(self, names: tuple[Any, ...] | None, needs: Needs, before: Any = None) -> "Data":
        """Keep the named columns of a table, or else those that are not dates, ids or covariates.

        before: earlier values of the columns that are lagged.
        """
        for name in set(names or ()) & set(needs.columns):
            raise FwdbwdError(f"the column {checks.show(name)} cannot be both observed and a covariate")
        values = set_apart(self.values, needs) if needs else self.values
        if isinstance(values, Columns):
            labels = self.origin.labels if self.origin else ()
            if names and list(values.columns) == [UNNAMED]:
                values = Columns(as_columns(values.columns[UNNAMED], names).columns, values.extras)
            names = names or tuple(name for name in values.columns if name not in labels)
            if not names:
                raise FwdbwdError("the columns of x are all dates, ids or covariates")
            values = as_columns(values, names)
            self.values = with_lags(values, needs, self.offsets, before or []) if needs.lags else values
        return self

    def with_values(self, values: Values) -> "Data":
        data = Data(self)
        data.values = values
        return data

    def matching(self, name: str, steps: Any, by_frame_row: bool = False) -> Values:
        """The values of an argument with an entry for each step. A Series follows the rows of the frame."""
        rows, series = self.origin.rows if self.origin else None, frames.wrapped(steps)
        steps = steps if series is None else as_values(series)
        other = Data(steps)
        if len(other.values) != len(self.values):
            raise FwdbwdError(f"{name} has {len(other.values)} steps, but x has {len(self.values)}")
        if other.several and not np.array_equal(other.offsets, self.offsets):
            raise FwdbwdError(f"the sequences in {name} and in x differ in their lengths")
        if rows is None or other.several or not (by_frame_row or series is not None):
            return other.values[: len(other.values)]
        return (as_array(other.values) if isinstance(other.values, str) else other.values)[rows]

    @property
    def first_rows(self) -> Offsets:
        """The first row of each sequence that is not empty."""
        return self.offsets[:-1][np.diff(self.offsets) > 0]

    @property
    def last_rows(self) -> Offsets:
        return self.offsets[1:][np.diff(self.offsets) > 0] - 1

    def per_sequence(self, numbers: NDArray[np.float64]) -> Any:
        """A float for one sequence, and an array for several."""
        return numbers if self.several else float(numbers[0])

    @contextmanager
    def placing_errors(self) -> Iterator[None]:
        """Give a StepError that counts over all the rows its sequence and step."""
        try:
            yield
        except StepError as error:
            raise self.error_at(error.step, error.problem) from None

    def error_at(self, row: int, problem: str) -> StepError:
        return error_at(self.offsets, self.several, row, problem)


def error_at(offsets: Offsets, several: bool, row: int, problem: str) -> StepError:
    """An error that names the sequence and step of a row."""
    if not several:
        return StepError(problem, row)
    sequence = int(np.searchsorted(offsets, row, side="right")) - 1
    return StepError(problem, row - offsets[sequence], sequence)
