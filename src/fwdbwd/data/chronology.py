"""Which way the dates of some rows run. Arrow reads the dates; this only compares them."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_DAYS = "%Y-%m-%d %Y/%m/%d %Y.%m.%d %d/%m/%Y %m/%d/%Y %d.%m.%Y %d-%m-%Y %m-%d-%Y %d-%b-%Y %d_%b_%Y %b_%d,_%Y"
_CLOCKS = "%H:%M %H:%M:%S %I:%M_%p %I:%M:%S_%p"
# A quarter sorts as a month does, and a week as a day of the year does.
_PERIODS = "%Y-%m %Y/%m %YM%m %YQ%m %Y-Q%m %Y_Q%m Q%m_%Y Q%m-%Y Q%m %Y-W%j %YW%j %m/%Y %b_%Y %b-%Y %b"
_FORMATS = [
    *(
        f"{day.replace('%Y', year)} {clock}"
        for day in _DAYS.split()
        for year in ("%y", "%Y")
        for clock in ("", *_CLOCKS.split())
    ),
    *_PERIODS.split(),
    *_CLOCKS.split(),
]
_TRIMMINGS = r"^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? |(:\d\d)(\.\d+)?( ?[A-Z]{3,4}|Z)?$"
_CASTS = [
    (r"^[+-]?\d+\.?\d*([eE][+-]?\d+)?$", pa.float64()),
    (r"^\d{4}-\d\d-\d\d([T ][\d:.]+)?$", pa.timestamp("ns")),
    (r"^\d{4}-\d\d-\d\d[T ][\d:.]+(Z|[+-][\d:]+)$", pa.timestamp("ns", "UTC")),
]

Rows = NDArray[np.intp]
Reading = Callable[[Any], Any]


def _cast(pattern: str, kind: Any, text: Any) -> Any:
    try:
        return text.cast(kind)
    except pa.ArrowInvalid:
        return pc.if_else(pc.match_substring_regex(text, pattern), text, None).cast(kind)


def _parse(form: str, text: Any) -> Any:
    bare = pc.replace_substring_regex(pc.utf8_upper(text), _TRIMMINGS, r"\2")
    return pc.strptime(bare, format=form.replace("_", " ").strip(), unit="s", error_is_null=True)


def _keys(reading: Reading | None, cells: Any) -> NDArray[np.float64]:
    """Numbers that sort by time, or NaN."""
    try:
        keys = cells if reading is None else reading(pc.utf8_trim_whitespace(cells.cast(pa.string())))
        if pa.types.is_temporal(keys.type):
            keys = keys.cast(pa.int32() if keys.type.bit_width == 32 else pa.int64())
        return np.asarray(keys.cast(pa.float64(), safe=False).to_numpy(), np.float64)
    except pa.ArrowException:
        return np.full(len(cells), np.nan)


def _readings(cells: Any) -> list[Reading | None]:
    """The ways of reading that make sense of the most cells. 01/02/2024 has two; typed cells need none."""
    if (
        pa.types.is_temporal(cells.type)
        or pa.types.is_integer(cells.type)
        or pa.types.is_floating(cells.type)
    ):
        return [None]
    sample = cells.drop_null().slice(0, 100)
    for group in [partial(_cast, *cast) for cast in _CASTS], [partial(_parse, form) for form in _FORMATS]:
        read = [np.isfinite(_keys(reading, sample)).sum() for reading in group]
        if 2 * max(read) >= max(len(sample), 1):
            return [reading for reading, count in zip(group, read, strict=True) if count == max(read)]
    return []


class Direction:
    """How the rows run under one reading of their columns of time. Rows count over all batches."""

    def __init__(self, readings: list[Reading | None]) -> None:
        self._readings, self._last = readings, np.empty((0, len(readings)))
        self.n_read = self.read_until = 0  # how many rows have a time, and the row after the last of them
        self.first_fall: int | None = None
        self.only_falls = True

    def keys(self, columns: Sequence[Any]) -> NDArray[np.float64]:
        return np.stack([_keys(*pair) for pair in zip(self._readings, columns, strict=False)], axis=1)

    def add(self, columns: Sequence[Any], groups: Rows, first_row: int) -> None:
        keys = self.keys(columns)
        rows = np.flatnonzero(~np.isnan(keys[:, 0]))
        if not len(rows):
            return
        self.n_read, self.read_until = self.n_read + len(rows), first_row + int(rows[-1]) + 1
        rows = rows[np.argsort(groups[rows], kind="stable")]
        keys, groups = keys[rows], groups[rows]
        unseen = np.full((max(groups[-1] + 1 - len(self._last), 0), keys.shape[1]), np.nan)
        self._last, earlier = np.vstack([self._last, unseen]), np.roll(keys, 1, axis=0)
        opening = np.flatnonzero(np.diff(groups, prepend=-1))
        earlier[opening], closing = self._last[groups[opening]], np.append(opening[1:], len(rows)) - 1
        self._last[groups[closing]] = keys[closing]
        steps = np.zeros(len(rows))
        for column in (keys - earlier).T:  # a finer column counts only where the coarser ones tie
            steps = np.where(steps == 0, column, steps)
        self.only_falls &= not (steps >= 0).any()
        if self.first_fall is None and (steps < 0).any():
            self.first_fall = first_row + int(rows[steps < 0].min())


class Chronology:
    """Follows the columns of time, the coarsest first, a batch at a time."""

    def __init__(self) -> None:
        self._directions: list[Direction] = []
        self.n_rows = 0

    def add(self, columns: Sequence[Any], groups: Rows | None) -> None:
        if not self.n_rows:
            finer = [found[0] for found in takewhile(bool, map(_readings, columns[1:]))]
            self._directions = [Direction([reading, *finer]) for reading in _readings(columns[0])]
        for direction in self._directions:
            direction.add(
                columns, np.zeros(len(columns[0]), np.intp) if groups is None else groups, self.n_rows
            )
        self.n_rows += len(columns[0])

    @property
    def directions(self) -> list[Direction]:
        """Under the readings that make sense of the most rows; none if the dates cannot be read."""
        return [d for d in self._directions if d.n_read == max(other.n_read for other in self._directions)]

    @property
    def first_fall(self) -> int | None:
        """The row by which time has gone back under every reading, if it has."""
        falls = [d.first_fall for d in self.directions if d.first_fall is not None]
        return max(falls) if falls and len(falls) == len(self.directions) else None

    @property
    def reversed(self) -> bool:
        """Whether every step goes back in time."""
        return self.first_fall is not None and any(direction.only_falls for direction in self.directions)
