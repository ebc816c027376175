"""Where the steps lie along a picture's axis: at their times, or else at their numbers."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, tzinfo
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib import dates as calendar
from matplotlib.ticker import FuncFormatter, MaxNLocator

from fwdbwd.data import dates
from fwdbwd.data.values import are_numbers, as_array, as_values
from fwdbwd.errors import FwdbwdError
from fwdbwd.plot.canvas import label
from fwdbwd.support.checks import Floats

_HOLE = 7  # times the usual spacing, so that weekends and holidays are none
_VISIBLE = 0.01  # of the axis; narrower holes would only stripe the picture
_UNITS = {"days": 1, "hours": 24, "minutes": 1440, "seconds": 86400}


def _zone_of(times: Any, cells: Any) -> tzinfo | None:
    if not dates.have_zone(cells):
        return None
    with suppress(AttributeError, ValueError):  # an entry knows its zone, unless it is missing or odd text
        first = next(iter(times))
        first = first.as_py() if hasattr(first, "as_py") else first
        return (datetime.fromisoformat(first) if isinstance(first, str) else first).tzinfo or UTC
    return UTC


@dataclass(frozen=True)
class Clock:
    cells: Any  # the time of each step, as it was given
    numbers: Floats | None  # the same as numbers, if they can be. Dates count days, as in matplotlib.
    name: object = None
    are_dates: bool = False
    zone: tzinfo | None = None
    are_visits: bool = False  # in continuous time, where each lasts until the next

    @staticmethod
    def counting(start: int, stop: int) -> "Clock":
        steps = np.arange(start, stop)
        return Clock(steps, steps.astype(float), "step")

    @staticmethod
    def of(times: Any, name: object = None) -> "Clock":
        times = times.to_native() if hasattr(times, "to_native") else times
        if hasattr(times, "to_timestamp") and str(times.dtype).startswith("period"):
            times = getattr(times, "dt", times).to_timestamp()
        cells = as_array(as_values(times))[:]
        kind = dates.readings(cells).kind
        if kind is dates.Kind.DATE:
            with suppress(FwdbwdError):  # the day or the month could come first
                if (days := dates.as_days(cells)) is not None:
                    days += calendar.date2num(np.datetime64("1970-01-01"))
                    return Clock(cells, days, name, True, _zone_of(times, cells))
            return Clock(cells, None, name)
        if kind is dates.Kind.DURATION and (days := dates.as_days(cells)) is not None:
            longest = np.abs(np.nan_to_num(days)).max()
            unit = next((unit for unit, count in _UNITS.items() if longest * count >= 3), "seconds")
            return Clock(cells, days * _UNITS[unit], unit if name is None else f"{name} ({unit})")
        return Clock(cells, cells.astype(float) if are_numbers(cells) else None, name)

    def taken(self, rows: slice) -> "Clock":
        numbers = None if self.numbers is None else self.numbers[rows]
        return replace(self, cells=self.cells[rows], numbers=numbers)

    def followed_by(self, later: "Clock") -> "Clock":
        if self.cells.dtype.kind == "m":  # the two may have been given different units
            return Clock.of(np.append(self.cells, later.cells))
        has_numbers = self.numbers is not None and later.numbers is not None
        numbers = np.append(self.numbers, later.numbers) if has_numbers else None  # type: ignore[arg-type]
        return replace(self, cells=np.append(self.cells.astype(object), later.cells), numbers=numbers)

    @cached_property
    def _rising(self) -> Floats | None:
        """Steps that lack a time, or repeat one, are spread out between their neighbours."""
        if self.numbers is None:
            return None
        known = np.flatnonzero(np.isfinite(self.numbers))
        gaps = np.diff(self.numbers[known])
        if (gaps < 0).any() or not gaps.any():
            return None
        if not self.are_visits:
            known = known[np.append(True, gaps > 0)]
        steps, times = np.arange(len(self.cells)), self.numbers[known]
        beyond = steps - steps.clip(known[0], known[-1])
        return np.asarray(
            np.interp(steps, known, times) + beyond * np.median(np.diff(times) / np.diff(known))
        )

    @cached_property
    def places(self) -> Floats:
        return np.arange(len(self.cells), dtype=float) if self._rising is None else self._rising

    def spans(self) -> tuple[Floats, Floats]:
        """Where each step starts and ends. A hole belongs to no step."""
        places, gaps = self.places, np.diff(self.places)
        usual = np.median(gaps[gaps > 0]) if len(gaps) else 1
        if self.are_visits:
            return places, np.append(places[1:], places[-1] + usual / 2)
        is_hole = gaps > max(_HOLE * usual, _VISIBLE * np.ptp(places))
        middles = places[:-1] + gaps / 2
        starts = np.where(is_hole, places[1:] - usual / 2, middles)
        ends = np.where(is_hole, places[:-1] + usual / 2, middles)
        return np.append(places[0] - usual / 2, starts), np.append(ends, places[-1] + usual / 2)

    def _text(self, step: float, _: object) -> str:
        is_a_step = 0 <= step < len(self.cells) and step % 1 == 0
        cell = self.cells[int(step)] if is_a_step else ""
        return label(np.datetime_as_string(cell, "auto") if isinstance(cell, np.datetime64) else cell)

    def label_axis(self, ax: Any) -> None:
        title = "" if self.name is None else label(self.name)
        if self._rising is None:
            ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
            ax.xaxis.set_major_formatter(FuncFormatter(self._text))
        elif self.are_dates:
            ax.xaxis_date(self.zone or UTC)
            locator = calendar.AutoDateLocator(self.zone or UTC, minticks=3, maxticks=9)
            ax.xaxis.set_major_locator(locator)
            ax.xaxis.set_major_formatter(calendar.ConciseDateFormatter(locator, self.zone or UTC))
            title = "" if self.zone is None else f"time ({label(self.zone)})"
        else:
            is_whole = not (self._rising % 1).any()
            ax.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10], integer=is_whole))
            ax.xaxis.set_major_formatter(FuncFormatter(lambda time, _: f"{time:.13g}"))
        ax.set_xlabel(title)
