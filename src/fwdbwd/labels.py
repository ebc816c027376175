"""Columns that label the steps and are not data: ids and dates, and the order that dates run in."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

DATE = re.compile(
    r"(\d+([-/.])\d+\2\d+|\d\d?[- ][A-Za-z]{3,9}[- ]\d+|[A-Za-z]{3,9} \d\d?, \d{4})([ T]\d.*)?"
    r"|\d{4}([-/ ]?[QM]\d\d?|[-/]\d\d)|([A-Za-z]{3,9}[- ]|\d\d?/)\d{4}"
)
_ID_NAME = re.compile(r"(.*[ _.-])?(id|ID|Id)|.*[a-z]I[dD]|(?i:id[ _.-].*|index|unnamed.*|subject|#?)")
_TIME_NAME = re.compile(
    r"(.*[ _.-])?(date|datetime|timestamp)|date[ _.-].*|t|time|year|quarter|month|week|day"
)
_DAYS = "%Y-%m-%d %Y/%m/%d %Y.%m.%d %d/%m/%Y %m/%d/%Y %d.%m.%Y %d-%m-%Y %m-%d-%Y %d-%b-%Y %d_%b_%Y %b_%d,_%Y"
_MONTHS = "%Y-%m %Y/%m %YM%m %YQ%m %Y-Q%m %Y_Q%m %m/%Y %b_%Y %b-%Y"  # a quarter sorts as a month does
_CLOCKS = "", "_%H:%M", "_%H:%M:%S", "_%I:%M_%p", "_%I:%M:%S_%p"
_YEARS = [day.replace("%Y", year) for day in _DAYS.split() for year in ("%y", "%Y")]
_FORMATS = [form.replace("_", " ") for form in (*(d + c for d in _YEARS for c in _CLOCKS), *_MONTHS.split())]

Rows = NDArray[np.intp]


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name.strip()))


def is_time_name(name: str) -> bool:
    return bool(_TIME_NAME.fullmatch(name.strip().lower()))


def _readings(sample: Any) -> list[Callable[[Any], Any]]:
    """The ways to turn these cells into something that sorts by time. 01/02/2024 has two."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if sample.type not in (pa.string(), pa.large_string(), pa.string_view()):
        return [lambda cells: cells]

    def parses(reading: Callable[[Any], Any]) -> bool:
        try:
            return bool(reading(sample.cast(pa.string())).null_count * 2 < len(sample) or not len(sample))
        except pa.ArrowInvalid:
            return False

    def read(parse: Callable[[Any], Any], cells: Any) -> Any:
        return parse(pc.utf8_trim_whitespace(cells.cast(pa.string())))

    for kind in pa.float64(), pa.timestamp("ns"), pa.timestamp("ns", "UTC"):
        if parses(reading := partial(read, partial(pc.cast, target_type=kind))):
            return [reading]
    formats = (partial(pc.strptime, format=form, unit="s", error_is_null=True) for form in _FORMATS)
    readings = list(filter(parses, (partial(read, parse) for parse in formats)))
    unread = [reading(sample).null_count for reading in readings]
    return [reading for reading, count in zip(readings, unread, strict=True) if count == min(unread)]


class _Direction:
    """Where one reading of the dates first rises, and first falls, within a sequence."""

    def __init__(self, reading: Callable[[Any], Any]) -> None:
        self.reading, self.unread = reading, 0
        self.first_rise: int | None = None
        self.first_fall: int | None = None
        self._last = np.empty(0)

    def keys(self, cells: Any) -> NDArray[np.float64]:
        import pyarrow as pa

        try:
            keys = self.reading(cells)
            if pa.types.is_temporal(keys.type):
                keys = keys.cast(pa.int32() if keys.type.bit_width == 32 else pa.int64())
            return np.asarray(keys.cast(pa.float64(), safe=False).to_numpy(), np.float64)
        except pa.ArrowException:
            return np.full(len(cells), np.nan)

    def add(self, cells: Any, groups: Rows, first_row: int) -> None:
        keys = self.keys(cells)
        rows = np.flatnonzero(~np.isnan(keys))
        self.unread += len(keys) - len(rows)
        if not len(rows):
            return
        rows = rows[np.argsort(groups[rows], kind="stable")]
        keys, groups = keys[rows], groups[rows]
        self._last = np.append(self._last, np.full(max(groups[-1] + 1 - len(self._last), 0), np.nan))
        steps = keys - np.where(np.diff(groups, prepend=-1) > 0, self._last[groups], np.roll(keys, 1))
        self._last[groups] = keys
        if self.first_rise is None and (steps > 0).any():
            self.first_rise = first_row + int(rows[steps > 0].min())
        if self.first_fall is None and (steps < 0).any():
            self.first_fall = first_row + int(rows[steps < 0].min())


class Chronology:
    """Follows a column of dates, a batch at a time. Cells that are not dates are passed over."""

    def __init__(self) -> None:
        self._directions: list[_Direction] | None = None
        self._n_rows = 0

    def add(self, cells: Any, groups: Rows | None) -> None:
        if self._directions is None:
            self._directions = list(map(_Direction, _readings(cells.drop_null().slice(0, 100))))
        for direction in self._directions:
            direction.add(cells, np.zeros(len(cells), np.intp) if groups is None else groups, self._n_rows)
        self._n_rows += len(cells)

    @property
    def readings(self) -> list[_Direction]:
        """Those that make sense of the most cells."""
        directions = self._directions or []
        return [d for d in directions if d.unread == min(other.unread for other in directions)]

    @property
    def first_fall(self) -> int | None:
        """The row by which time has gone back under every reading, if it has."""
        falls = [direction.first_fall for direction in self.readings]
        return None if not falls or None in falls else max(fall or 0 for fall in falls)

    @property
    def reversed(self) -> bool:
        """Whether time runs backwards all the way."""
        return self.first_fall is not None and any(
            direction.first_rise is None for direction in self.readings
        )
