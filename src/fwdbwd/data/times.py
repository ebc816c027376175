"""Inputs that a model in continuous time works out from its data."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fwdbwd.data.lags import Derived, Lag
from fwdbwd.data.values import (
    Coded,
    Columns,
    Values,
    are_numbers,
    as_array,
    as_quantities,
    as_values,
    missing_rows,
    naming_column,
)
from fwdbwd.errors import FwdbwdError, StepError, argument
from fwdbwd.support.checks import Floats, show

_TRIED_CELLS = 100
_MOST_DAYS = 1e5


def as_dates(cells: Values, dated: bool | None = None) -> Values:
    """Numbers such as 20240131 as dates, and any other cells as they are.

    dated: whether the column is known to hold dates. If not known, its values tell.
    """
    if dated is False or not are_numbers(as_array(cells[:_TRIED_CELLS])):
        return cells
    from fwdbwd.data import dates

    if dates.are_digits(as_array(cells) if isinstance(cells, Coded) else cells, sure=bool(dated)):
        return dates.from_digits(as_array(cells[:])).astype("datetime64[s]")
    return cells


def as_times(name: str, given: Any, dated: bool | None = None) -> tuple[Floats, bool]:
    """Numbers or dates, of which one may stand alone; and whether they are dates."""
    try:
        cells = as_dates(as_values(list(given) if np.ndim(given) else [given]), dated)
        if np.isfinite(times := as_quantities(cells)).all():
            return times, are_dates(cells)
    except (FwdbwdError, TypeError):
        pass
    raise FwdbwdError(
        f"{argument(name)} is {show(given)}; it must hold numbers or dates that can be read in one way "
        "only, such as 2024-01-31"
    )


def are_dates(cells: Values) -> bool:
    """Numbers are none, unless as_dates has made them so."""
    from fwdbwd.data import dates

    return not are_numbers(as_array(cells)) and dates.readings(as_array(cells)).kind is dates.Kind.DATE


def _coded(cells: Any) -> Any:
    """Written dates as symbols, so that any slice of them is read as the whole column is."""
    if not (isinstance(cells, np.ndarray) and cells.dtype.kind in "OU" and cells.ndim == 1):
        return cells
    first = next((cell for cell in cells[:_TRIED_CELLS] if isinstance(cell, str)), "")
    if not re.match(r"\D*\d\d?\D", first) or not are_dates(
        cells[:_TRIED_CELLS]
    ):  # a full year leaves no doubt
        return cells
    import pandas as pd

    codes, symbols = pd.factorize(cells)
    return Coded(codes, tuple(symbols.tolist()))


def with_times_read(columns: dict[Any, Any], inputs: tuple[Any, ...], before: Any = None) -> dict[Any, Any]:
    """These covariates, with each column of dates in a form that says how it is to be read.

    before: the times of earlier rows, as they were read. Days since 1970 have fewer digits than a date.
    """
    columns = {name: _coded(cells) for name, cells in columns.items()}
    for each in inputs:
        if isinstance(each, _OfTimes) and each.column in columns:
            were_numbers = each.dated is None and before is not None and (before > _MOST_DAYS).any()
            return columns | {each.column: as_dates(columns[each.column], not were_numbers and each.dated)}
    return columns


def require_kind(name: str, is_dated: bool, dated: bool | None) -> None:
    """dated: whether the model's times are dates, if it knows."""
    if dated is not None and is_dated != dated:
        kinds = "numbers", "dates"
        raise FwdbwdError(f"{name} holds {kinds[is_dated]}, but this model's times are {kinds[dated]}")


def _numbers(x: Columns, name: Any) -> Floats:
    with naming_column(name):
        return as_quantities(x.inputs[name][:])


@dataclass(frozen=True)
class _OfColumn(Derived):
    column: Any

    @property
    def sources(self) -> tuple[Any, ...]:
        return (self.column,)


@dataclass(frozen=True)
class _OfTimes(_OfColumn):
    dated: bool | None = field(default=None, compare=False)  # whether the model's are dates, if it knows


@dataclass(frozen=True)
class Interval(_OfTimes):
    """The time since the row before, which is NaN in a sequence's first row. Dates count in days."""

    @property
    def sources(self) -> tuple[Any, ...]:
        return self.column, Lag(self.column, 1)

    def column_in(self, x: Columns) -> Floats:
        times = _numbers(x, self.column)
        if not np.isfinite(times).all():
            raise StepError(f"{show(self.column)} has no time", int(np.isfinite(times).argmin()))
        if len(times):
            require_kind(show(self.column), are_dates(x.inputs[self.column][:]), self.dated)
        intervals = times - x.inputs[Lag(self.column, 1)][:]
        if (intervals < 0).any():
            row = int((intervals < 0).argmax())
            cell = as_array(x.inputs[self.column][row : row + 1])[0]
            raise StepError(
                f"{show(self.column)} falls by {-intervals[row]:.6g}, to {cell}; the rows of each subject "
                "must be in order of time, and each subject must be a sequence of its own",
                row,
            )
        return np.asarray(intervals)


@dataclass(frozen=True)
class Flag(_OfColumn):
    """1 in the rows that a column marks. An empty cell marks nothing, nor does a step yet to be seen."""

    def column_in(self, x: Columns) -> Floats:
        flags = np.nan_to_num(_numbers(x, self.column))
        if (wrong := (flags != 0) & (flags != 1)).any():
            row = int(wrong.argmax())
            raise StepError(
                f"{show(self.column)} is {flags[row]:g}; it must be 1 or 0, or True or False", row
            )
        return flags


@dataclass(frozen=True)
class IsDated(_OfTimes):
    """1 if a column of times holds dates, and 0 if it holds numbers or durations."""

    def column_in(self, x: Columns) -> Floats:
        return np.full(len(x), float(are_dates(x.inputs[self.column][:])))


@dataclass(frozen=True)
class Seen(Derived):
    """1 in the rows in which something is observed."""

    sources = ()

    def column_in(self, x: Columns) -> Floats:
        return np.where(missing_rows(x), 0.0, 1.0)


@dataclass(frozen=True)
class Period(_OfColumn):
    """1 in the rows whose time is after `start`, and not after `end`."""

    start: float
    end: float
    name: str = field(compare=False)
    group = "changes"

    def column_in(self, x: Columns) -> Floats:
        times = _numbers(x, self.column)
        return ((times > self.start) & (times <= self.end)).astype(np.float64)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Entry(Derived):
    """1 in a row whose observation only these states can give, unless an earlier row was such.

    It takes an emission to tell, so Dynamics fills it in.
    """

    states: tuple[int, ...]
    sources = ()

    def column_in(self, x: Columns) -> Floats:
        return np.zeros(len(x))

    def is_told(self, log_evidence: Floats) -> Floats:
        found = np.ones(len(log_evidence))
        for state in set(range(log_evidence.shape[1])) - set(self.states):
            found *= log_evidence[:, state] == -np.inf
        return found
