"""The one rule for which columns of a table are its clock and which its data.

It sees only the columns that nobody has named, and goes by their types and values. A name may cause a
refusal, but never a choice.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from enum import Enum, auto
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from fwdbwd.data.clocks import Clock, Rows, Scale, Unit, steps_within, usual_step
from fwdbwd.data.dates import Kind, readings
from fwdbwd.data.patterns import NO_ACCIDENT, YEARS, Column, Pattern, log_orders
from fwdbwd.errors import FwdbwdError, argument
from fwdbwd.support.checks import Floats, show

SAMPLE_ROWS = 10_000
_TIME = re.compile(
    r"(t|ts|time|timestamp|date|datetime|days?|years?|seconds?)([ _.]\W*(m?s|sec|min|h|d)\W*)?", re.I
)


class Holds(Enum):
    """What the observations are."""

    NUMBERS = auto()
    ANYTHING = auto()


def _could_hold(column: Column, holds: Holds | Callable[[Any], bool]) -> bool:
    if isinstance(holds, Holds):
        return holds is Holds.ANYTHING or column.looks_numeric
    return holds(column.name)


def _subgroups(groups: Rows, keys: Floats) -> Rows:
    """A number for each pair of a sequence and a key."""
    return np.unique(groups + 1j * np.nan_to_num(keys), return_inverse=True)[1]


def _one_way(steps: Floats) -> bool:
    return bool(steps.any()) and not ((steps > 0).any() and (steps < 0).any())


def _calendar_unit(column: Column, coarser: Unit, n_years: int) -> Unit | None:
    """What the column would count, if it came next in a date that is spread over several columns."""
    if coarser is Unit.YEARS and column.within(1, 12):
        return Unit.QUARTERS if column.within(1, 4) and n_years > 1 else Unit.MONTHS
    if coarser is Unit.YEARS and column.within(0, 366):
        return Unit.WEEKS if column.within(0, 53) else Unit.DAYS
    if coarser is Unit.MONTHS and column.within(1, 31):
        return Unit.DAYS
    # Fewer hours than a day's could as well be the ids of a panel.
    if coarser is Unit.DAYS and column.within(0, 24) and len(np.unique(column.known)) >= 23:
        return Unit.HOURS
    return Unit.MINUTES if coarser is Unit.HOURS and column.within(0, 59) else None


def listed(names: Any) -> str:
    shown = [show(name) for name in islice(names, 31)]
    return ", ".join(shown if len(shown) <= 30 else [*shown[:30], "..."])


class Roles:
    """What the columns of a table are for.

    columns: a sample of those that nobody has named, as NumPy or Arrow arrays; see telling_rows.
    groups: each row's sequence, if there are several. index: more columns, which may only be the clock.
    covariates: others that the model names. One of dates is the clock, if it runs like one and no other is.
    """

    def __init__(
        self,
        columns: Mapping[Any, Any],
        groups: Rows | None = None,
        index: Mapping[Any, Any] | None = None,
        covariates: Mapping[Any, Any] | None = None,
    ) -> None:
        cells = {**(index or {}), **columns}
        n_rows = len(next(iter((cells or covariates or {}).values()), ()))
        self._groups = np.zeros(n_rows, np.intp) if groups is None else groups
        self._all = [Column(name, column, self._groups) for name, column in cells.items()]
        self._columns = [column for column in self._all if column.name in columns]
        if covariates and not self._of_kind(Kind.DATE):
            dated = {name: own for name, own in covariates.items() if readings(own).kind is Kind.DATE}
            each = (Column(name, own, self._groups) for name, own in dated.items())
            self._all += [column for column in each if column.runs_like_a_clock]

    def _of_kind(self, *kinds: Kind) -> list[Column]:
        return [column for column in self._all if column.kind in kinds and len(column.known)]

    def _with_finer_parts(self, first: Column, unit: Unit) -> list[tuple[Column, Unit]]:
        """A date or a year, then the columns that put in order the rows that share it."""
        parts = [(first, Unit.YEARS if unit is Unit.YEARS else Unit.OWN)]
        ties = _subgroups(self._groups, first.keys)
        n_years = len(np.unique(first.known))
        while ties.max(initial=-1) + 1 < len(ties):
            if unit is Unit.DAYS and (times := self._of_kind(Kind.TIME_OF_DAY)):
                return [*parts, (times[0], Unit.OWN)]
            unused = [c for c in self._of_kind(Kind.NUMBER, Kind.PART_OF_YEAR) if c not in dict(parts)]
            for column in sorted(unused, key=lambda column: np.count_nonzero(column.steps)):
                steps = steps_within(column.keys, ties)
                finer = _calendar_unit(column, unit, n_years)
                by_one = set(abs(steps).tolist()) <= {0, 1}
                one_month = finer is Unit.MONTHS and not steps.any() and len(unused) > 1
                if finer and (one_month or (_one_way(steps) and (by_one or len(steps) > 6))):
                    break
            else:
                break
            parts.append((column, finer))
            unit = finer
            ties = _subgroups(ties, column.keys)
        return parts

    def _candidates(self) -> Iterator[list[tuple[Column, Unit]]]:
        """Dates, then dates that are spread over several columns, then any other kind of time."""
        dated = [column for column in self._of_kind(Kind.DATE, Kind.DURATION) if column.steps.any()]
        dated += [column for column in self._of_kind(Kind.DATE) if column not in dated]
        for column in sorted(dated, key=lambda column: not _one_way(column.steps)):
            if column.kind is Kind.DATE or _one_way(column.steps) or column not in self._columns:
                yield self._with_finer_parts(column, Unit.DAYS)
        numbers = self._of_kind(Kind.NUMBER)
        for column in numbers:
            if column.within(*YEARS) and len(parts := self._with_finer_parts(column, Unit.YEARS)) > 1:
                yield parts
        others = [column for column in numbers if column.pattern is Pattern.ONE_WAY]
        others.sort(key=lambda column: (not column.like_dates, column.steps.sum() < 0, not column.even))
        others += self._of_kind(Kind.TIME_OF_DAY)
        others += [column for column in numbers if column.pattern is Pattern.OUT_OF_ORDER]
        for column in others:
            yield [(column, Unit.OWN)]

    @cached_property
    def _parts(self) -> list[tuple[Column, Unit]]:
        return next((parts for parts in self._candidates() if any(c.steps.any() for c, _ in parts)), [])

    @cached_property
    def clock(self) -> Clock | None:
        """The columns that say when each row happened, if any do."""
        if not self._parts:
            return None
        (first, unit), *finer = self._parts
        cells = [column.cells for column, _ in self._parts]
        dated = first.kind is Kind.DATE or unit is Unit.YEARS
        scales = [Scale(((way, unit), *((c.ways[0], u) for c, u in finer))) for way in first.ways]
        gridded = tuple(scale.with_grid(scale.times(cells), self._groups, dated) for scale in scales)
        return Clock(tuple(column.name for column, _ in self._parts), gridded)

    def _doubtful_times(self) -> Iterator[tuple[Any, Floats]]:
        """The clock, and any other column of numbers that could be one within each of several sequences."""
        if self.clock and self.clock.scales:
            yield self.clock.names[0], self.clock.scales[0].times([column.cells for column, _ in self._parts])
        if not self._parts or (self._parts[0][0].kind is Kind.NUMBER and len(self._parts) == 1):
            leaning = [column for column in self._of_kind(Kind.NUMBER) if column.lean >= 2 / 3]
            for column in sorted(leaning, key=lambda column: -np.count_nonzero(column.steps)):
                yield column.name, column.keys

    def refuse_a_panel(self) -> None:
        """Refuse rows whose times repeat, if another column tells them apart as several sequences."""
        for name, times in self._doubtful_times():
            steps = steps_within(times, self._groups)
            if _one_way(steps) and np.mean(steps == 0) < 0.25:
                continue
            in_order = steps_within(np.sort(times), self._groups[np.argsort(times)])
            is_clock = self.clock is not None and name == self.clock.names[0]
            if is_clock and in_order.all() and usual_step(in_order):
                continue  # one sequence out of order, as in a folder for each month
            for column in self._all:
                if not column.whole or column.name == name or column in dict(self._parts):
                    continue
                known = np.isfinite(times)
                sequences = _subgroups(self._groups, column.keys)[known]
                within = steps_within(times[known], sequences)
                if 2 * len(within) < len(sequences) or not within.all() or not _one_way(within):
                    continue
                if is_clock or log_orders(times[known], sequences) > NO_ACCIDENT:
                    raise FwdbwdError(
                        f"the times in {show(name)} repeat or start again, and {show(column.name)} tells "
                        f"the rows apart; if it names sequences, use {argument('Sequences.from_frame(by=)')}"
                        f", and otherwise {argument('pass the columns that the model reads and no others')}"
                    )

    def _is_doubtful(self, column: Column) -> bool:
        """Whether it is not the clock, but runs like one and unlike a plain counter."""
        if column.pattern is Pattern.ONE_WAY:
            return not column.even
        return column.pattern in (Pattern.STEPWISE, Pattern.BLOCKS, Pattern.CYCLE, Pattern.OUT_OF_ORDER)

    def data(
        self, count: int | None, holds: Holds | Callable[[Any], bool] = Holds.NUMBERS
    ) -> tuple[Any, ...]:
        """The names of the observed columns.

        count: how many the model takes, or None for all that there are.
        holds: what they hold, or a function of a column's name that says whether it could hold that.
        """
        columns = [c for c in self._columns if c.kind not in (Kind.DATE, Kind.DURATION, Kind.TIME_OF_DAY)]
        if len(columns) == len(self._columns) == 1 and count in (None, 1):
            return (columns[0].name,)
        columns = [
            column for column in columns if column not in dict(self._parts) and _could_hold(column, holds)
        ]
        chosen = [column for column in columns if column.pattern is Pattern.VARIES]
        doubtful = [column for column in columns if self._is_doubtful(column)]
        for column in chosen if count is None and len(chosen) > 1 else ():
            if _TIME.fullmatch(str(column.name).strip()) and len(np.unique(column.known)) == len(
                column.known
            ):
                raise FwdbwdError(
                    f"the column {show(column.name)} is headed like a time, but its values are in no order; "
                    f"sort the rows by it, or if it is data, name the columns with {argument('columns=')}"
                )
        if count is None and chosen:
            for column in doubtful:
                if not (column.whole and column.lean == 1):
                    raise FwdbwdError(
                        f"the column {show(column.name)} {column.pattern.value}, so it may not be data; "
                        f"name the columns to fit with {argument('columns=')}"
                    )
        still = [column for column in columns if column.pattern is Pattern.STILL]
        counters = [column for column in columns if column.pattern is Pattern.SHORT_COUNT]
        for reserve in doubtful, still, counters:
            if len(chosen) < (count or 1):
                chosen += reserve
        if not chosen or len(chosen) != (count or len(chosen)):
            raise FwdbwdError(self._unclear(chosen, count))
        return tuple(column.name for column in self._columns if column in chosen)

    @property
    def may_end_in_totals(self) -> bool:
        """A last row that has a date is a step, and so is one that has a time and no label."""
        is_dated = any(column.kind is Kind.DATE or unit is Unit.YEARS for column, unit in self._parts)
        return not self._parts or (not is_dated and bool(self._of_kind(Kind.TEXT)))

    @property
    def has_data(self) -> bool:
        return any(
            c.looks_numeric and c.pattern is Pattern.VARIES and c not in dict(self._parts)
            for c in self._columns
        )

    def _unclear(self, chosen: list[Column], count: int | None) -> str:
        if not self._columns:
            return "every column is in other use, and none is left to hold the data"
        found = f"the data could be in {listed(column.name for column in chosen)}"
        if len(chosen) < (count or 1):
            found = f"the columns are {listed(column.name for column in self._columns)}"
            if self.clock:
                found += f", of which {show(self.clock.names[0])} seems to be the clock"
            if texts := [column.name for column in self._of_kind(Kind.TEXT) if column in self._columns]:
                found += f" (text, as in {show(texts[0])}, is data only as a categorical emission's symbols)"
        wanted = (
            "it is not clear which hold the data" if count is None else f"the model takes {count} column(s)"
        )
        return f"{found}, and {wanted}; name them with {argument('columns=')}"

    def left_out(self, chosen: tuple[Any, ...]) -> list[str]:
        """A warning for each column that was not chosen, and might have been a measurement."""
        calendar = dict(self._parts) if len(self._parts) > 1 else {}
        return [
            f"the column {show(column.name)} {column.pattern.value}, so it was not fitted; "
            f"if it is data, name it with {argument('columns=')}"
            for column in self._columns
            if column.name not in chosen and column not in calendar and self._is_doubtful(column)
        ]


def telling_rows(columns: Mapping[Any, Any], groups: Rows | None, n_first: int = SAMPLE_ROWS) -> Rows:
    """The rows to give Roles: the first, and enough others to show each NumPy column going up and down.

    The rows of a sequence must be together.
    """
    n_rows = len(next(iter(columns.values()), ()))
    rows = [np.arange(min(n_rows, n_first))]
    for cells in columns.values() if n_rows > n_first else ():
        if not isinstance(cells, np.ndarray) or cells.dtype.kind not in "biuf":
            continue
        for compare in np.greater, np.less:
            for stop in n_first, n_rows:
                known = np.flatnonzero(cells[:stop] == cells[:stop])
                found = compare(cells[known[1:]], cells[known[:-1]])
                if groups is not None:
                    found &= groups[known[1:]] == groups[known[:-1]]
                if found.any():
                    rows.append(known[found.argmax() :][:2])
                    break
    return np.unique(np.concatenate(rows))
