"""The one container for data: sequences end to end, with their inputs, weights and known states."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, Union, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fwdbwd.data import frames
from fwdbwd.data.frames import FILLED, Origin, Rows
from fwdbwd.data.values import (
    Columns,
    Values,
    as_array,
    as_columns,
    as_numbers,
    as_values,
    blanked,
    concatenate,
    copied,
    is_missing,
)
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

if TYPE_CHECKING:
    from narwhals.typing import IntoDataFrame, IntoSeries

Offsets = NDArray[np.intp]
Frame: TypeAlias = "IntoDataFrame"
_Listed: TypeAlias = list[Any] | tuple[Any, ...] | range | bytes | Iterator[Any] | Mapping[Any, Any]
OneSequence: TypeAlias = Union[Values, _Listed, "IntoDataFrame", "IntoSeries"]
"""An array, list, string, frame or dict of columns, with time along its first axis."""
Data: TypeAlias = Union[OneSequence, "Sequences"]

UNKNOWN_STATE = -1


class Window(NamedTuple):
    """Rows low..high. Any before or after them are margins, in sequences that go on beyond the data."""

    low: int
    high: int
    entry: Any = None  # the forward message into row low, if it is known
    last: Any = None  # the result in row high, if it is known


def offsets_of(lengths: ArrayLike) -> Offsets:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.intp)])


def _checked_weights(weights: ArrayLike | None, n_sequences: int) -> Floats | None:
    if weights is None:
        return None
    checked = checks.non_negative("weights", weights, 1)
    if len(checked) != n_sequences:
        checks.wrong_shape("weights", checked.shape, (n_sequences,), "with a number for each sequence")
    return checked


def _origin_of(x: object) -> Origin | None:
    if isinstance(x, Mapping):
        return Origin(frames=())
    frame = x if frames.is_pandas(x) else frames.wrapped(x)
    return None if frame is None else Origin.of(frame)


class Sequences:
    """Several independent sequences of any lengths, held end to end without padding.

    A plain list or array is always one sequence, so wrap several in this class to pass them to a model or to
    a fit. `len(x)` is the number of sequences, N. `x[i]` is the data of sequence i, and a slice is another
    `Sequences`.

    Args:
        sequences: A list of N sequences. Each is an array, list, string or table, with time along its first
            axis.
        weights: (N,), how many times each sequence counts in a fit. By default, each counts once.

    Attributes:
        values: The observations of all T steps, end to end.
        lengths: (N,), the number of steps in each sequence.
        offsets: (N + 1,), the bounds of the sequences: sequence i has the rows from `offsets[i]` up to
            `offsets[i + 1]`.
        groups: (T,), the number of each row's sequence.
        names: Each sequence's value of `by` if it came from a frame, or else its number.
        weights: (N,), or None if none were given.

    Examples:
        >>> x = fb.Sequences([[0.1, 2.8, 3.2], [-0.4, 0.3]])
        >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
        >>> hmm.log_likelihood(x).round(2).tolist()
        [-5.88, -2.76]
        >>> hmm.viterbi(x)[1].path.tolist()
        [0, 0]
    """

    __slots__ = "known", "offsets", "origin", "several", "table", "values", "weights", "window"

    values: Values  # all the observations; once a model has read a table, its inputs too
    offsets: Offsets  # sequence i is values[offsets[i] : offsets[i + 1]]
    weights: Floats | None
    origin: Origin | None
    several: bool  # False for the one sequence of a call that was given no Sequences
    known: Rows | None  # each row's state, or UNKNOWN_STATE
    window: Window | None
    table: Values | None  # for the data of a fit, the values as they came, with the columns that it left

    def __init__(self, sequences: Iterable[Data], weights: ArrayLike | None = None) -> None:
        if isinstance(sequences, str | bytes | dict) or not isinstance(sequences, Iterable):
            raise FwdbwdError(f"Sequences takes a list of sequences; got {checks.show(sequences)}")
        if frames.wrapped(sequences) is not None and hasattr(sequences, "columns"):
            raise FwdbwdError(
                "Sequences takes a list of sequences; to split a frame, use Sequences.from_frame"
            )
        parts = []
        for number, sequence in enumerate(sequences):
            try:
                parts.append(as_sequences(sequence))
            except FwdbwdError as error:
                raise FwdbwdError(f"sequence {number}: {error}") from None
        filled = [part for part in parts if len(part.values)]
        origins = [part.origin for part in filled if part.origin]
        self._hold(
            concatenate([part.values for part in parts]),
            offsets_of([len(part.values) for part in parts]),
            frames.joined(origins) if origins and len(origins) == len(filled) else None,
            _checked_weights(weights, len(parts)),
        )

    def _hold(self, values: Values, offsets: Offsets, origin: Origin | None, weights: Floats | None) -> None:
        offsets.flags.writeable = False
        self.values = values
        self.offsets = offsets
        self.origin = origin
        self.weights = weights
        self.several = True
        self.known = None
        self.window = self.table = None

    @classmethod
    def of(
        cls, values: Values, offsets: Offsets, origin: Origin | None = None, weights: Floats | None = None
    ) -> "Sequences":
        """From parts that have been checked."""
        sequences = cls.__new__(cls)
        cls._hold(sequences, values, offsets, origin, weights)
        return sequences

    @classmethod
    def from_lengths(
        cls, values: OneSequence, lengths: ArrayLike, weights: ArrayLike | None = None
    ) -> "Sequences":
        """Make sequences from data that already lies end to end, without copying an array.

        Args:
            values: The T steps of all the sequences, one sequence after another.
            lengths: (N,), the number of steps in each sequence. They must sum to T.
            weights: (N,), how many times each sequence counts in a fit. By default, each counts once.

        Returns:
            A `Sequences` of N sequences.

        Examples:
            >>> x = fb.Sequences.from_lengths(np.array([0.1, 2.8, 3.2, -0.4, 0.3]), [3, 2])
            >>> x[1].tolist()
            [-0.4, 0.3]
        """
        rows = as_values(values)
        sizes = (
            checks.non_negative("lengths", lengths, 1)
            if np.size(lengths if type(lengths) is np.ndarray else np.array(lengths, object))
            else np.empty(0)
        )
        checks.require("lengths", sizes, sizes == np.floor(sizes), "a whole number")
        if sizes.sum() != len(rows):
            raise FwdbwdError(f"lengths sum to {sizes.sum():.0f}, but there are {len(rows)} values")
        offsets = offsets_of(sizes.astype(np.intp))
        return cls.of(rows, offsets, _origin_of(values), _checked_weights(weights, len(sizes)))

    @classmethod
    def from_frame(
        cls,
        frame: Frame,
        by: Hashable | list[Hashable] | None = None,
        columns: Hashable | Iterable[Hashable] | None = None,
        *,
        weights: Hashable | None = None,
        fill_gaps: bool | Literal["carry"] = False,
    ) -> "Sequences":
        """Split a frame into a sequence for each value of one column.

        The sequences come in order of first appearance, and their rows may interleave in the frame.

        Args:
            frame: A pandas or Polars frame with a row for each step.
            by: The column, or level of a pandas index, that names each row's sequence; or a list of those
                that do so together. By default, the whole frame is one sequence.
            columns: The column or columns that hold the observations, unless the model or the call names
                them. By default, the columns' types and values decide.
            weights: A column that holds each sequence's weight in all of its rows. By default, each counts
                once.
            fill_gaps: Whether to put missing steps in the holes of the frame's dates or times. A result's
                `to_frame()` leaves them out again. With "carry", they also keep the last row's covariates.

        Returns:
            A `Sequences` whose `names` are the values of `by`, as tuples if it lists several columns.

        Examples:
            >>> frame = pd.DataFrame({"id": ["a", "b", "a"], "level": [0.1, 2.8, -0.4]})
            >>> x = fb.Sequences.from_frame(frame, by="id")
            >>> x.names, x.lengths.tolist()
            (('a', 'b'), [2, 1])
        """
        table = frames.wrapped(frame)
        if not hasattr(table, "columns"):
            raise FwdbwdError(f"from_frame takes a pandas or Polars DataFrame; got {checks.show(frame)}")
        keys = frames.as_keys(by)
        groups, names = _grouped(table, keys) if keys else (np.zeros(len(table), np.intp), None)
        rows = np.argsort(groups, kind="stable")
        table = table.drop([key for key in keys if key in table.columns])
        if (groups[1:] < groups[:-1]).any():
            table = table[rows]
        offsets = offsets_of(np.bincount(groups, minlength=0 if keys else 1))
        counted = None
        if weights is not None:
            counted = _weights_in(as_columns(as_values(table), (weights,)), offsets)
            table = table.drop([weights])
        values = copied(as_values(table.to_native()))
        observed = None if columns is None else checks.column_names("columns", columns)
        if observed:
            as_columns(values, observed)
        checks.one_of("fill_gaps", fill_gaps, False, True, "carry")
        origin = replace(
            Origin.of(table), rows=rows, by=keys, names=names, observed=observed, carries=fill_gaps == "carry"
        )
        sequences = cls.of(values, offsets, origin, counted)
        sequences.several = bool(keys)
        return _with_gaps_filled(sequences) if fill_gaps else sequences

    def replace(self, **changes: Any) -> "Sequences":
        """The same data with some attributes changed."""
        changed = Sequences.__new__(Sequences)
        for name in self.__slots__:
            setattr(changed, name, changes[name] if name in changes else getattr(self, name))
        return changed

    @property
    def names(self) -> tuple[Any, ...]:
        """Each sequence's value of `by` if it came from a frame, or else its number."""
        return self.origin.names if self.origin and self.origin.names else tuple(range(len(self)))

    @property
    def lengths(self) -> Offsets:
        return np.diff(self.offsets)

    @property
    def groups(self) -> Rows:
        """Each row's sequence."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def first_rows(self) -> Offsets:
        """The first row of each sequence that is not empty."""
        return self.offsets[:-1][self.lengths > 0]

    @property
    def last_rows(self) -> Offsets:
        return self.offsets[1:][self.lengths > 0] - 1

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def one(self, index: int) -> "Sequences":
        """One of the sequences, as if it had been given alone."""
        rows = rows_of(self.offsets, index)
        alone = as_sequences(self.values[rows])
        alone.known = None if self.known is None else self.known[rows]
        return alone

    def taken(self, numbers: Any) -> "Sequences":
        """The sequences with these numbers."""
        lengths = self.lengths[numbers]
        offsets = offsets_of(lengths)
        rows = np.arange(offsets[-1]) + np.repeat(self.offsets[numbers] - offsets[:-1], lengths)
        origin = self.origin and self.origin.taken(rows)
        if origin and origin.names:
            origin = replace(origin, names=tuple(origin.names[number] for number in numbers))
        values = concatenate([self.values[rows_of(self.offsets, number)] for number in numbers])
        taken = Sequences.of(values, offsets, origin, None if self.weights is None else self.weights[numbers])
        taken.known = None if self.known is None else self.known[rows]
        return taken

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> "Sequences": ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self.taken(range(len(self))[index])
        values = self.values[rows_of(self.offsets, index)]
        if not (self.origin and isinstance(values, Columns)):
            return values
        return as_columns(values, self.origin.observed) if self.origin.observed else values.columns

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"<Sequences: {len(self)} sequences, {len(self.values)} steps>"

    def matching(self, name: str, steps: Any) -> Values:
        """The values of an argument with an entry for each row of the table, in the order of the steps."""
        other = as_sequences(steps)
        rows = self.origin.rows if self.origin and not other.several else None
        if rows is not None and FILLED in rows and len(other.values) == len(rows):
            rows = None  # it covers the filled steps too, which the table lacks
        n_steps = int(self.offsets[-1] if rows is None else np.count_nonzero(rows != FILLED))
        if len(other.values) != n_steps:
            nested = len(other.values) == len(self) and isinstance(other.values[:1], np.ndarray)
            advice = "; a list for each sequence goes in a Sequences" if nested and self.several else ""
            raise FwdbwdError(f"{name} has {len(other.values)} steps, but x has {n_steps}{advice}")
        if other.several and not np.array_equal(other.offsets, self.offsets):
            raise FwdbwdError(f"the sequences in {name} and in x differ in their lengths")
        if rows is None:
            return other.values[:n_steps]
        values = as_array(other.values) if isinstance(other.values, str) else other.values
        places = np.sort(rows[rows != FILLED]).searchsorted(rows)
        return blanked(values[places], rows == FILLED)

    def per_sequence(self, numbers: Floats) -> Any:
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
        """An error that names the sequence and step of a row."""
        if not self.several:
            return StepError(problem, row)
        sequence = int(np.searchsorted(self.offsets, row, side="right")) - 1
        keys = self.origin.keys_of(sequence) if self.origin else {}
        called = ", ".join(f"{column} {checks.show(key)}" for column, key in keys.items())
        return StepError(problem, row - self.offsets[sequence], sequence, called)


def as_sequences(x: Any) -> Sequences:
    """The input of a call, be it one sequence or several."""
    if isinstance(x, Sequences):
        return x
    values = as_values(x)
    one = Sequences.of(values, np.array((0, len(values)), np.intp), None if values is x else _origin_of(x))
    one.several = False
    return one


def rows_of(offsets: Offsets, index: int) -> slice:
    """The rows of one sequence. Negative indices count from the end."""
    index = range(len(offsets) - 1)[index]
    return slice(int(offsets[index]), int(offsets[index + 1]))


def _grouped(table: Any, by: tuple[Any, ...]) -> tuple[Rows, tuple[Any, ...]]:
    """Each row's sequence, and the names of the sequences."""
    index = Origin.of(table).index
    levels = [name for name in getattr(index, "names", ()) if name is not None]
    for name in by:
        checks.one_of("by", name, *table.columns, *levels)
    columns = [
        table.get_column(name) if name in table.columns else index.get_level_values(name) for name in by
    ]
    opens = np.arange(len(table)) == 0  # a run of equal keys
    arrays = [column.to_numpy() for column in columns]
    for cells in arrays:
        try:
            opens[1:] |= cells[1:] != cells[:-1]
        except TypeError:  # pandas.NA
            opens[:] = True
    firsts = np.flatnonzero(opens)
    keys = [column[firsts].to_list() for column in columns]
    for name, own in zip(by, keys, strict=True):
        if any(map(is_missing, set(own))):
            row = firsts[list(map(is_missing, own)).index(True)]
            raise FwdbwdError(f"column {checks.show(name)} is missing in row {row}")
    # Python's times have no nanoseconds.
    exact = (
        cells[firsts].view("i8").tolist() if cells.dtype.kind in "mM" else own
        for cells, own in zip(arrays, keys, strict=True)
    )
    number_of: dict[Any, int] = {}
    numbers = np.array(
        [number_of.setdefault(key, len(number_of)) for key in zip(*exact, strict=True)], np.intp
    )
    names = list(zip(*keys, strict=True)) if len(by) > 1 else keys[0]
    places = np.unique(numbers, return_index=True)[1].tolist()
    return numbers.repeat(np.diff(firsts, append=len(table))), tuple(names[place] for place in places)


def _weights_in(column: Columns, offsets: Offsets) -> Floats:
    by_row = checks.non_negative("weights", as_numbers(column, 1)[:, 0], 1)
    weights = by_row[offsets[:-1]]
    if (by_row != np.repeat(weights, np.diff(offsets))).any():
        raise FwdbwdError("weights are for whole sequences, but the column changes within one")
    return weights


def _with_gaps_filled(x: Sequences) -> Sequences:
    from fwdbwd.data.tables import missing_steps

    assert x.origin
    assert x.origin.rows is not None
    # A filled step repeats the row before its hole, and then has its values taken away.
    copies = 1 + np.append(missing_steps(x.values, x.groups, x.origin)[1:], 0)
    checks.fits_in_memory("filling the holes", 100.0 * copies.sum(dtype=float), "check the largest hole")
    rows = np.repeat(np.arange(len(copies)), copies)
    filled = np.diff(rows, prepend=-1) == 0
    origin = replace(x.origin.taken(rows), rows=np.where(filled, FILLED, x.origin.rows[rows]))
    values = blanked(x.values[rows], filled)
    if isinstance(x.values, Columns) and isinstance(values, Columns) and filled.any():
        for name, column in x.values.columns.items():
            if isinstance(column, np.ndarray) and column.dtype.kind == "M":
                _fill_times(column, copies, values.columns[name], filled)
    return x.replace(values=values, offsets=offsets_of(copies)[x.offsets], origin=origin)


def _fill_times(times: Any, copies: Rows, longer: Any, filled: Any) -> None:
    """Give the filled steps their dates, if one even step spans every hole."""
    before = np.flatnonzero(copies > 1)
    steps = (times[before + 1] - times[before]) / copies[before]
    if (steps == steps[0]).all() and (np.diff(times) == steps[0]).any():
        rows = np.repeat(np.arange(len(copies)), copies)[filled]
        longer[filled] = times[rows] + steps[0] * (np.flatnonzero(filled) - offsets_of(copies)[rows])
