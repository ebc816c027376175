"""Telling the columns that label the steps, such as ids and dates, from those that hold data."""

import re
from collections.abc import Mapping
from typing import TypeVar

import numpy as np

Key = TypeVar("Key")

DATE = re.compile(
    r"(?i:((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(\d+([-/.])\d+\4\d+|\d\d?[- ][a-z]{3,9}[- ]\d+|[a-z]{3,9} \d\d?, \d{4})([ T]\d.*)?"
    r"|\d{4}([-/ ]?[QMW]\d\d?|[-/]\d\d)|([a-z]{3,9}[- ]|Q\d[- ]|\d\d?/)\d{4}"
    r"|(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01]))"
)
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?", re.IGNORECASE)
_ID_NAME = re.compile(
    r"(.*[ _.-])?(id|ID|Id)|.*[a-z]I[dD]|(?i:id[ _.-].*|(__)?index(_level.*)?|unnamed.*|subject|row|#?)"
)
_DATE_NAME = re.compile(r"(.*[ _.-])?(date|datetime|timestamp)|date[ _.-].*")
_UNITS = "year", "quarter", "month", "week", "day", "hour", "minute", "time", "t"  # the coarsest first
_PERIODS = "period", "datum"


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name.strip()))


def _mostly(pattern: re.Pattern[str], cells: list[str]) -> bool:
    return 2 * sum(bool(pattern.fullmatch(cell)) for cell in cells) > len(cells)


def is_time(name: str, cells: list[str]) -> bool:
    """Whether a column says when, by its name and some of its cells."""
    name = name.strip()
    if name in ("t", "time", "Time", "TIME") and all(re.fullmatch(r"-?\d+\.?\d*", cell) for cell in cells):
        steps = np.sign(np.diff(np.array(cells, float)))
        return bool(abs(steps.sum()) >= 0.6 * abs(steps).sum())  # otherwise they are durations
    named = name != "T" and (name.lower() in (*_UNITS, *_PERIODS) or _DATE_NAME.fullmatch(name.lower()))
    return bool(named) or _mostly(DATE, cells) or _mostly(_CLOCK, cells)


def timeline(columns: Mapping[Key, tuple[str, list[str]]]) -> list[Key]:
    """Of some (name, cells), those that together put the rows in order of time, the coarsest first."""
    names = {
        key: name.strip().lower() for key, (name, cells) in columns.items() if cells and is_time(name, cells)
    }
    units = sorted((key for key in names if names[key] in _UNITS), key=lambda key: _UNITS.index(names[key]))
    clocks = [key for key in names if _mostly(_CLOCK, columns[key][1]) or names[key] in _UNITS[5:]]
    dates = [key for key in names if _mostly(DATE, columns[key][1]) or key not in (*units, *clocks)]
    if not dates:
        return units or clocks[:1]
    date = min(dates, key=lambda key: (names[key] != "date", not is_time(names[key], ["x"])))
    return [date, *(key for key in dict.fromkeys(units + clocks) if key in clocks and key != date)]
