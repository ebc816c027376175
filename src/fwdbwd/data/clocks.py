"""Following a table's clock: whether it runs backwards, repeats a time or has holes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data import dates
from fwdbwd.data.spellings import DATE, MISSING_NUMBER
from fwdbwd.errors import argument
from fwdbwd.support.checks import Floats, show

Rows = NDArray[np.intp]

_ON_THE_GRID = 0.12  # how far a step may be from the usual one: months differ by a tenth
_GRID_SHARE = 0.6
_HOLE = 1.5  # usual steps
_LONGEST_HOLIDAY = 3.5  # weekdays from one row to the next


def _month_starts(years: Floats, months_later: Any) -> Floats:
    months = (years - 1970) * 12 + months_later
    return dates.as_floats(np.where(abs(months) < 1e6, months, np.nan).astype("M8[M]").astype("M8[s]"))


class Unit(Enum):
    """What one of a clock's columns counts."""

    OWN = auto()  # seconds, or whatever a plain number counts
    YEARS = auto()
    QUARTERS = auto()
    MONTHS = auto()
    WEEKS = auto()
    DAYS = auto()
    HOURS = auto()
    MINUTES = auto()


_MONTHS_IN = {Unit.QUARTERS: 3, Unit.MONTHS: 1}
_SECONDS_IN = {Unit.OWN: 1, Unit.DAYS: dates.DAY, Unit.HOURS: dates.HOUR, Unit.MINUTES: 60}


def earlier_rows(groups: Rows) -> Rows:
    """For each row, the one before it in its sequence, or -1."""
    order = np.argsort(groups, kind="stable")
    earlier = np.full(len(groups), -1)
    follows = groups[order[1:]] == groups[order[:-1]]
    earlier[order[1:][follows]] = order[:-1][follows]
    return earlier


def steps_within(keys: Floats, groups: Rows) -> Floats:
    """The changes from one known key to the next in the same sequence."""
    known = np.isfinite(keys)
    earlier = earlier_rows(groups[known])
    return np.asarray((keys[known] - keys[known][earlier])[earlier >= 0])


def usual_step(steps: Floats) -> float | None:
    """The step of the grid that most of the steps keep to, if they do."""
    sizes = abs(steps[steps != 0])
    if len(sizes) < 3:
        return None
    near = abs(sizes / np.quantile(sizes, 0.5, method="lower") - 1) <= _ON_THE_GRID
    return float(sizes[near].mean()) if near.mean() >= _GRID_SHARE else None


def _in_weekdays(seconds: Floats) -> Floats:
    """Days since a Monday, leaving out Saturdays and Sundays."""
    weeks, days = np.divmod(seconds / dates.DAY + 3, 7)
    return np.asarray(5 * weeks + np.minimum(days, 5))


@dataclass(frozen=True)
class Scale:
    """One way to turn a clock's columns into times."""

    parts: tuple[tuple[dates.Reading, Unit], ...]
    step: float | None = None  # None if the times are on no grid, and so have no holes
    weekdays: bool = False  # whether the grid passes over weekends, and so may over holidays

    def times(self, columns: Sequence[Any]) -> Floats:
        """NaN where the first column has none."""
        (read, unit), *finer = self.parts
        coarse = read(columns[0])
        months: Any = 0
        seconds: Any = 0
        for (read, finer_unit), cells in zip(finer, columns[1:], strict=True):
            values = np.nan_to_num(read(cells))
            if finer_unit in _MONTHS_IN:
                months = (values - 1) * _MONTHS_IN[finer_unit]
            elif finer_unit is Unit.WEEKS:  # week 53 must end before the next year's week 0
                seconds = seconds + np.minimum(values, 52.1) * 7 * dates.DAY
            else:
                seconds = seconds + values * _SECONDS_IN[finer_unit]
        return np.asarray((_month_starts(coarse, months) if unit is Unit.YEARS else coarse) + seconds)

    def with_grid(self, times: Floats, groups: Rows, dated: bool) -> "Scale":
        """The scale with the grid that this sample of its times keeps to."""
        steps = steps_within(times, groups)
        step = usual_step(steps)
        if dated and step and abs(step / dates.DAY - 1) < _ON_THE_GRID:
            # Noon, since midnight in another zone is the day before in UTC.
            on_weekends = ((times + dates.DAY / 2) // dates.DAY + 3) % 7 >= 5
            if np.count_nonzero(np.round(abs(steps) / dates.DAY) == 3) and not on_weekends.any():
                return replace(self, step=1.0, weekdays=True)
        return replace(self, step=step)

    def missing_between(self, before: Floats, after: Floats) -> Rows:
        """How many steps of the grid lie between these times."""
        if self.step is None:
            return np.zeros(len(after), np.intp)
        if self.weekdays:
            before = _in_weekdays(np.round(before / dates.DAY) * dates.DAY)
            after = _in_weekdays(np.round(after / dates.DAY) * dates.DAY)
        steps = np.minimum(abs(after - before) / self.step, 1e15)
        is_hole = steps > (_LONGEST_HOLIDAY if self.weekdays else _HOLE)
        return np.where(is_hole, np.round(steps) - 1, 0).astype(np.intp)


class Clock(NamedTuple):
    """The columns that say when each row happened, the coarsest first."""

    names: tuple[Any, ...]
    scales: tuple[Scale, ...]  # 01/02/2024 has two, and dates that cannot be read have none


class Place(NamedTuple):
    row: int
    between: str  # as in "from 2024-01-05 to 2024-03-01"
    n_missing: int = 0


class Findings(NamedTuple):
    """How the rows run on one scale."""

    n_read: int = 0  # rows that have a time
    read_until: int = 0  # the row after the last of them
    rises: bool = False
    first_fall: Place | None = None
    n_repeats: int = 0
    first_repeat: Place | None = None
    n_holes: int = 0
    largest_hole: Place | None = None
    first_misprint: Place | None = None  # a cell that is neither empty nor a time like the others

    def followed_by(self, later: "Findings") -> "Findings":
        holes = filter(None, (self.largest_hole, later.largest_hole))
        return Findings(
            self.n_read + later.n_read,
            max(self.read_until, later.read_until),
            self.rises or later.rises,
            self.first_fall or later.first_fall,
            self.n_repeats + later.n_repeats,
            self.first_repeat or later.first_repeat,
            self.n_holes + later.n_holes,
            max(holes, key=lambda hole: hole.n_missing, default=None),
            self.first_misprint or later.first_misprint,
        )


class _LastTimes:
    """The latest time of each sequence, from batch to batch."""

    def __init__(self) -> None:
        self._times = np.empty(0)

    def before(self, times: Floats, groups: Rows, earlier: Rows) -> Floats:
        """The time of the row before each, in this batch or an earlier one."""
        unseen = max(groups.max(initial=-1) + 1 - len(self._times), 0)
        self._times = np.append(self._times, np.full(unseen, np.nan))
        before = np.where(earlier >= 0, times[earlier], self._times[groups])
        is_last = np.ones(len(times), bool)
        is_last[earlier[earlier >= 0]] = False
        self._times[groups[is_last]] = times[is_last]
        return before


def _written(columns: Sequence[Any], row: int) -> str:
    text = " ".join(cell for column in columns for cell in dates.as_text(column[row : row + 1]))
    return text.removesuffix(" 00:00:00")


class Timeline:
    """Follows a clock down a table, a batch at a time. Rows count over all the batches."""

    def __init__(self, clock: Clock, first_row: int = 0) -> None:
        self.clock = clock
        self.n_rows = first_row
        self.by_scale = [Findings() for _ in clock.scales]
        self._last = [(_LastTimes(), _LastTimes()) for _ in clock.scales]

    def _follow(self, number: int, columns: Sequence[Any], groups: Rows) -> tuple[Findings, Rows]:
        scale = self.clock.scales[number]
        last, last_known = self._last[number]
        times = scale.times(columns)
        earlier = earlier_rows(groups)
        missing = scale.missing_between(last.before(times, groups, earlier), times)
        rows = np.flatnonzero(np.isfinite(times))
        earlier_known = earlier if len(rows) == len(times) else earlier_rows(groups[rows])
        steps = times[rows] - last_known.before(times[rows], groups[rows], earlier_known)

        def place(chosen: Rows) -> Place | None:
            if not len(chosen):
                return None
            row = int(chosen[0])
            start = f"from {_written(columns, earlier[row])} to" if earlier[row] >= 0 else "at"
            return Place(self.n_rows + row, f"{start} {_written(columns, row)}", int(missing[row]))

        repeats = rows[steps == 0]
        holes = np.flatnonzero(missing)
        found = Findings(
            n_read=len(rows),
            read_until=self.n_rows + int(rows[-1]) + 1 if len(rows) else 0,
            rises=bool((steps > 0).any()),
            first_fall=place(rows[steps < 0]),
            n_repeats=len(repeats),
            first_repeat=place(repeats),
            n_holes=len(holes),
            largest_hole=place(holes[np.argsort(-missing[holes], kind="stable")]),
            first_misprint=self._misprint(columns[0], np.flatnonzero(np.isnan(times))),
        )
        return found, missing

    def _misprint(self, cells: Any, unread: Rows) -> Place | None:
        for row, cell in zip(unread, dates.as_arrow(cells.take(unread)).to_pylist(), strict=True):
            text = str(cell).strip()
            if text.lower() not in (*MISSING_NUMBER, "nat") and not DATE.fullmatch(text):
                return Place(self.n_rows + int(row), show(text))
        return None

    def add(self, columns: Sequence[Any], groups: Rows | None = None) -> list[Rows]:
        """Take in the clock's columns for some more rows, and each row's sequence.

        Returns, for each scale, the steps that are missing between each row and the one before it.
        """
        groups = np.zeros(len(columns[0]), np.intp) if groups is None else groups
        missing_by_scale = []
        for number, found in enumerate(self.by_scale):
            later, missing = self._follow(number, columns, groups)
            self.by_scale[number] = found.followed_by(later)
            missing_by_scale.append(missing)
        self.n_rows += len(groups)
        return missing_by_scale

    def followed_by(self, later: "Timeline") -> "Timeline":
        """The findings of two parts of a table together, where each part was followed on its own."""
        joined = Timeline(self.clock, later.n_rows)
        joined.by_scale = [a.followed_by(b) for a, b in zip(self.by_scale, later.by_scale, strict=True)]
        return joined

    @property
    def best(self) -> int:
        """The number of the scale that makes the most sense of the rows. The clock must have one."""

        def oddness(number: int) -> tuple[int, bool, bool, int]:
            found = self.by_scale[number]
            off_grid = self.clock.scales[number].step is None
            return -found.n_read, bool(found.first_fall and found.rises), off_grid, found.n_holes

        return min(range(len(self.by_scale)), key=oddness)

    @property
    def findings(self) -> Findings:
        return self.by_scale[self.best] if self.by_scale else Findings()

    @property
    def reversed(self) -> bool:
        """Whether the clock only falls."""
        return self.findings.first_fall is not None and not self.findings.rises

    def warnings(self) -> list[str]:
        """Where one row is not one step."""
        found = self.findings
        name = show(self.clock.names[0])
        warnings = []
        if hole := found.largest_hole:
            warnings.append(
                f"{name} has {found.n_holes:,} hole(s), the largest of {hole.n_missing:,} step(s) "
                f"{hole.between}; each row counts as one step, unless "
                f"{argument('Sequences.from_frame(fill_gaps=True)')} fills them with missing steps"
            )
        if repeat := found.first_repeat:
            time = repeat.between.rpartition(" to ")[2].removeprefix("at ")
            warnings.append(
                f"{name} repeats a time in {found.n_repeats:,} row(s), first at {time}; each counts as a step"
            )
        if not found.n_read:
            warnings.append(f"could not read the dates in {name}, and took the rows as they came")
        return warnings
