"""Ticks at round times, on an axis that counts steps."""

from typing import Any

import numpy as np
from matplotlib import dates as calendar
from matplotlib.ticker import Formatter, FuncFormatter, Locator, MaxNLocator

from fwdbwd.data import dates
from fwdbwd.data.values import are_numbers, as_array, as_values
from fwdbwd.errors import FwdbwdError
from fwdbwd.plot.canvas import label
from fwdbwd.support.checks import Floats

_MOST_TICKS = 9


def cells_of(times: Any) -> Any:
    """Dates with a zone are shown by their wall clock."""
    times = times.to_native() if hasattr(times, "to_native") else times
    if hasattr(times, "to_timestamp") and str(times.dtype).startswith("period"):
        times = getattr(times, "dt", times).to_timestamp()
    if getattr(getattr(times, "dtype", None), "tz", None):
        times = getattr(times, "dt", times).tz_localize(None)
    return as_array(as_values(times))[:]


class _RoundTimes(Locator):
    def __init__(self, times: Floats, are_dates: bool) -> None:
        """times: of each step, rising. Dates count days from 1970."""
        self._times = times
        self._steps = np.arange(len(times))
        self.chooser: Any = calendar.AutoDateLocator(minticks=3, maxticks=_MOST_TICKS) if are_dates else None
        self.chosen: Any = []

    def __call__(self) -> Any:
        assert self.axis
        low, high = np.interp(sorted(self.axis.get_view_interval()), self._steps, self._times)
        ticks: Any
        if self.chooser is None:
            is_whole = not (self._times % 1).any()
            ticks = MaxNLocator(_MOST_TICKS - 2, steps=[1, 2, 5, 10], integer=is_whole).tick_values(low, high)
        else:
            epoch = calendar.date2num(np.datetime64("1970-01-01"))
            ends = calendar.num2date([low + epoch, max(high, low + 1e-4) + epoch])
            ticks = self.chooser.tick_values(*ends) - epoch
        ticks = np.asarray(ticks)
        self.chosen = ticks[(ticks >= low) & (ticks <= high)]
        return np.interp(self.chosen, self._times, self._steps)


class _TimeLabels(Formatter):
    def __init__(self, locator: _RoundTimes) -> None:
        self._locator = locator
        self._dates: Any = locator.chooser and calendar.ConciseDateFormatter(locator.chooser)

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"step {x:.0f}"

    def format_ticks(self, values: Any) -> list[str]:
        times = self._locator.chosen
        if self._dates is None or not len(times):
            return [f"{time:.10g}" for time in times]
        return list(self._dates.format_ticks(times + calendar.date2num(np.datetime64("1970-01-01"))))

    def get_offset(self) -> str:
        return str(self._dates.get_offset()) if self._dates else ""


def _as_numbers(cells: Any) -> tuple[Floats | None, bool]:
    """The times, and whether they are dates."""
    if dates.readings(cells).kind is dates.Kind.DATE:
        try:
            return dates.as_days(cells), True
        except FwdbwdError:  # the day or the month could come first
            return None, False
    return (cells.astype(np.float64) if are_numbers(cells) else None), False


def joined(past: Any, ahead: Any) -> Any:
    """The cells of the data and those of its forecast, which may spell their dates differently."""
    (before, are_dates), (after, _) = _as_numbers(past), _as_numbers(ahead)
    if before is None or after is None:
        return np.append(past.astype(object), ahead)
    times = np.append(before, after)
    return (times * 86400e3).astype("datetime64[ms]") if are_dates else times


def label_steps(ax: Any, cells: Any, name: object = None) -> None:
    """cells: the time of each step, or None. name: of the clock."""
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if cells is None:
        ax.set_xlabel("step")
        return
    times, are_dates = _as_numbers(cells)
    if times is not None and (is_known := np.isfinite(times)).sum() > 1:
        times = np.interp(np.arange(len(times)), np.flatnonzero(is_known), times[is_known])
        if (np.diff(times) >= 0).all() and times[-1] > times[0]:
            locator = _RoundTimes(times, are_dates)
            ax.xaxis.set_major_locator(locator)
            ax.xaxis.set_major_formatter(_TimeLabels(locator))
            ax.set_xlabel("" if are_dates or name is None else label(name))
            return

    def text(step: float, _: object) -> str:
        return label(cells[int(step)]).removesuffix("T00:00:00.000000") if 0 <= step < len(cells) else ""

    ax.xaxis.set_major_formatter(FuncFormatter(text))
