"""Carrying a clock on beyond its last row."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fwdbwd.data import dates
from fwdbwd.data.clocks import Scale, Unit, usual_step

LOOKED_AT = 100  # of the last times


def _as_index(times: Any) -> Any:
    if isinstance(times, pd.Index):
        return times
    return pd.Index(times.to_pandas() if hasattr(times, "to_pandas") else times)


def _frequency(latest: Any) -> Any:
    seconds = np.asarray((latest.tz_localize(None) - pd.Timestamp(0)).total_seconds())
    scale = Scale(((dates.as_floats, Unit.OWN),)).with_grid(seconds, np.zeros(len(seconds), np.intp), True)
    if scale.weekdays:
        return pd.offsets.BDay()
    if latest.freq is not None or scale.step is None:
        return latest.freq
    if scale.step > 27 * dates.DAY:
        months = round(scale.step / dates.DAY / 30.44)
        if latest.is_month_end.all():
            return pd.offsets.MonthEnd(months)
        if latest.day.nunique() == 1:
            return pd.DateOffset(months=months)
    step = pd.Series(latest.tz_localize(None)).diff().mode()[0]
    if not step:  # most times repeat, so nothing says when the next step is
        return None
    return pd.DateOffset(days=step.days) if step == step.floor("D") else step


def _after(latest: Any, lasts: Any, n_steps: int) -> list[Any] | None:
    """For each step ahead, the time of every sequence. latest: some times that show the grid."""
    ahead = range(1, n_steps + 1)
    if isinstance(latest, pd.PeriodIndex):
        return [lasts + step * int(usual_step(np.diff(latest.asi8) * 1.0) or 1) for step in ahead]
    if isinstance(latest, pd.DatetimeIndex):
        frequency = _frequency(latest)
        return None if frequency is None else [lasts + step * frequency for step in ahead]
    if pd.api.types.is_string_dtype(latest):
        with suppress(ValueError):  # text that pandas would write the same, such as 1954Q3, stays text
            periods, ends = (pd.PeriodIndex([pd.Period(text) for text in each]) for each in (latest, lasts))
            if periods.freqstr[0] in "YQM" and periods.astype(str).tolist() == latest.tolist():
                return [each.astype(str) for each in _after(periods, ends, n_steps) or ()]
    kind, ways = dates.readings(np.asarray(latest))
    if kind is dates.Kind.DATE and len(ways) == 1:
        days, ends = (pd.to_datetime(ways[0](np.asarray(each)), unit="s") for each in (latest, lasts))
        return _after(days, ends, n_steps)
    if latest.dtype.kind not in "iufm":
        return None
    gaps = pd.Series(latest).diff()
    is_even = usual_step(np.diff(ways[0](np.asarray(latest)))) is not None
    return [(lasts + step * gaps.mode()[0]).astype(latest.dtype) for step in ahead] if is_even else None


def carried_on(times: Any, offsets: NDArray[np.intp], n_steps: int, is_index: bool) -> Any:
    """The times of the steps after each sequence, as a pandas Index; or None if they keep to no grid."""
    longest = int(np.diff(offsets).argmax())
    stop = int(offsets[longest + 1])
    latest = _as_index(times[max(int(offsets[longest]), stop - LOOKED_AT) : stop]).dropna()
    if (
        latest.nlevels > 1
        or not len(latest)
        or (is_index and latest.name is None and latest.dtype.kind in "iuf")
    ):
        return None
    each = _after(latest, _as_index(times[offsets[1:] - 1]), n_steps)
    if each is None:
        return None
    by_sequence = np.arange(n_steps * (len(offsets) - 1)).reshape(n_steps, -1).T.ravel()
    return each[0].append(each[1:])[by_sequence].rename(latest.name if is_index else None)
