"""Reading a column's cells as numbers, dates or times of day. Arrow does the parsing."""

import re
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fwdbwd.data.frames import IN_UTC, PARTLY_IN_UTC
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.support.checks import Floats

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n")
MISSING_NUMBER = (*MISSING, "-", "–", "—", ".", "?")
HOUR, DAY = 3600.0, 86400.0

_DIGITS = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
_RUN_TOGETHER = re.compile(rf"(18|19|20)\d\d(0[1-9]|1[0-2])|{_DIGITS}(([01]\d|2[0-4])([0-5]\d){{0,2}})?")
_YEAR_FIRST = re.compile(r"(19|20)\d\d\D?[01]\d(\D?[0-5]\d){0,4}Z?")  # with any marks between the parts
_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    r"|(nov|dec)(ember)?)"
)
DATE = re.compile(
    r"(?i:((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(\d+([-/._])\d+\4\d+|\d\d?[- ][a-z]{3,9}[- ]\d+|[a-z]{3,9} \d\d?, \d{4}|\d{4}年\d\d?月\d\d?日"
    rf"|\d\d?\.?[ /]?{_MONTH}[ /]?\d\d(\d\d)?|{_MONTH} \d\d? \d{{4}}|\d{{4}}-{_MONTH}-\d\d?"
    rf"|{_DIGITS})(,?[ T]\d.*)?"
    r"|\d{4}([-/ ]?[QMW]\d\d?|[-/]\d\d)|([a-z]{3,9}[- ]|Q\d[- ]|\d\d?/|(0\d|1[0-2])-)\d{4}"
    rf"|\d{{4}}-\d\d-\d\d/\d{{4}}-\d\d-\d\d|{_MONTH}-\d\d|\d{{4}}[- ]{_MONTH})"
)
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?", re.IGNORECASE)
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_MONTHS = "JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"
_PART_OF_YEAR = re.compile(rf"Q[1-4]|{_MONTH}", re.IGNORECASE)
_DAY_FORMS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d-%b-%Y", "%d %b %Y", "%b %d, %Y", "%b %d %Y", "%d%b%Y", "%d/%b/%Y", "%d. %b %Y"),
)
_FORMS = (
    *(form.replace("%Y", year) for form in _DAY_FORMS for year in ("%y", "%Y")),
    *("%Y%m%d", "%Y_%m_%d", "%Y-%b-%d", "%Y年%m月%d日", "%b-%d"),
    *("%Y-%m", "%Y/%m", "%YM%m", "%m/%Y", "%m-%Y", "%b %Y", "%b-%Y", "%b-%y", "%Y %b", "%Y-%b"),
)
_PERIOD_FORMS = (
    r"^(?P<year>\d{4})[-/ ]?(?P<unit>[QW])(?P<n>\d\d?)$",
    r"^(?P<unit>Q)(?P<n>\d)[- ](?P<year>\d{4})$",
)
_AROUND_THE_DAY = r"^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? |,?[ T]\d\d?:\d\d.*$|/\d{4}-\d\d-\d\d$"
_CLOCK_FACE = (
    r"(?:^|[ T])(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[AP]M)? ?"
    r"(?P<zone>[A-Z]*) ?(?P<ahead>[+-]\d\d?)?:?(?P<minutes_ahead>\d\d)?$"
)
# Hours ahead of UTC, for the zones whose clocks change in summer. Only differences matter.
_ZONES = {
    "BST": 1,
    "WEST": 1,
    "CET": 1,
    "CEST": 2,
    "MEZ": 1,
    "MESZ": 2,
    "EET": 2,
    "EEST": 3,
    "EST": -5,
    "EDT": -4,
    "CST": -6,
    "CDT": -5,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
    "AEST": 10,
    "AEDT": 11,
    "NZST": 12,
    "NZDT": 13,
}
_TRIED_CELLS = 100
_FEWEST_MONTHS = 4  # that tell 2001.01 from a price


class Kind(Enum):
    NUMBER = auto()
    DATE = auto()  # read as seconds since 1970, in UTC if it has a zone
    DURATION = auto()  # read as seconds, as is a time of day
    TIME_OF_DAY = auto()
    PART_OF_YEAR = auto()  # a month or quarter without its year, read as its number
    TEXT = auto()


Reading = Callable[[Any], Floats]
"""From cells to numbers that sort by time, with NaN where a cell cannot be read."""


class Readings(NamedTuple):
    kind: Kind
    ways: tuple[Reading, ...] = ()  # 01/02/2024 has two


def _arrow(cells: Any) -> Any:
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells
    if cells.dtype.kind != "O":
        return pa.array(cells)
    with suppress(pa.ArrowException):
        if not hasattr(next(iter(cells), None), "start_time"):  # pandas' periods are read as their text
            return pa.array(cells, from_pandas=True)
    return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())


def _floats(cells: Any) -> Floats:
    return np.asarray(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), np.float64)


def _text(cells: Any) -> Any:
    return pc.utf8_upper(pc.utf8_trim_whitespace(_arrow(cells).cast(pa.string())))


def _typed(cells: Any) -> Floats:
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf":
        return np.asarray(cells, np.float64)
    cells = _arrow(cells)
    if isinstance(cells.type, pa.ExtensionType):  # a period's ordinal
        cells = cells.cast(cells.type.storage_type)
    if not pa.types.is_temporal(cells.type):
        return _floats(cells)
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("s"))
    ticks = cells.cast(pa.int32() if cells.type.bit_width == 32 else pa.int64())
    return _floats(ticks) / {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[cells.type.unit]


def _written_numbers(cells: Any) -> Floats:
    text = _text(cells)
    return _floats(pc.if_else(pc.match_substring_regex(text, _NUMBER), text, None))


def _time_of_day(cells: Any) -> Floats:
    """Seconds after midnight, less the zone's lead on UTC."""
    found = pc.extract_regex(_text(cells), _CLOCK_FACE)

    def number(name: str) -> Floats:
        return _written_numbers(pc.struct_field(found, name))

    def looked_up(name: str, table: dict[str, int]) -> Floats:
        places = pc.index_in(pc.struct_field(found, name), pa.array(table)).fill_null(-1)
        return np.asarray(np.append(list(table.values()), np.nan)[np.asarray(places)])

    half_day = looked_up("half", {"AM": 0, "PM": 12})
    hours = np.where(np.isnan(half_day), number("hour"), number("hour") % 12 + half_day)
    ahead = number("ahead") + np.copysign(np.nan_to_num(number("minutes_ahead")), number("ahead")) / 60
    hours -= np.nan_to_num(ahead) + np.nan_to_num(looked_up("zone", _ZONES))
    return np.asarray(hours * HOUR + number("minute") * 60 + np.nan_to_num(number("second")))


def _day(form: str, cells: Any) -> Floats:
    days = pc.replace_substring_regex(_text(cells), _AROUND_THE_DAY, "")
    days = pc.replace_substring_regex(days, r"SEPT\b", "SEP")
    return _typed(pc.strptime(days, format=form, unit="s", error_is_null=True))


def _date(form: str, cells: Any) -> Floats:
    if form == _DAY_FORMS[0]:
        for kind in pa.timestamp("ns"), pa.timestamp("ns", "UTC"):
            with suppress(pa.ArrowException):  # ISO 8601 throughout is many times quicker
                return _typed(_arrow(cells).cast(kind))
    return np.asarray(_day(form, cells) + np.nan_to_num(_time_of_day(cells)))


def month_starts(years: Floats, months_later: Any = 0) -> Floats:
    """The instants at which these months begin."""
    months = (years - 1970) * 12 + months_later
    known = abs(months) < 1e6
    starts = np.where(known, months, 0).astype(np.int64).astype("datetime64[M]").astype("datetime64[s]")
    return np.where(known, starts.astype(np.float64), np.nan)


def week_starts(weeks: Floats) -> Floats:
    """Seconds into the year. Week 53 must end before the next year's week 0."""
    return np.asarray(np.minimum(weeks, 52.1) * 7 * DAY)


def _period(pattern: str, cells: Any) -> Floats:
    found = pc.extract_regex(_text(cells), pattern)
    years = _written_numbers(pc.struct_field(found, "year"))
    numbers = _written_numbers(pc.struct_field(found, "n"))
    quarters = np.asarray(pc.equal(pc.struct_field(found, "unit"), "Q").fill_null(False))
    return np.where(
        quarters, month_starts(years, 3 * (numbers - 1)), month_starts(years) + week_starts(numbers)
    )


def _digits_as_date(numbers: Reading, units: tuple[float, ...], cells: Any) -> Floats:
    """As in 202401 or 20240131. units: the seconds in each pair of digits after the month."""
    rest = numbers(cells)
    seconds: Any = -DAY if units else 0.0  # days count from 1
    for unit in reversed(units):
        rest, count = np.divmod(rest, 100)
        seconds = seconds + count * unit
    years, months = np.divmod(rest, 100)
    return np.asarray(month_starts(years, months - 1) + seconds)


def _without_marks(cells: Any) -> Floats:
    return _written_numbers(pc.replace_substring_regex(_text(cells), r"\D", ""))


@np.errstate(all="ignore")
def _months_as_hundredths(numbers: Reading, cells: Any) -> Floats:
    """As in 2001.01, where October is 2001.1."""
    return np.round(numbers(cells) * 100, 6)


def _part_of_year(cells: Any) -> Floats:
    names = pa.array([*_MONTHS, "Q1", "Q2", "Q3", "Q4"])
    return _floats(pc.index_in(pc.utf8_slice_codeunits(_text(cells), 0, 3), names)) % 12 + 1


def _of_digits(read: Reading, cells: Any) -> Readings | None:
    """Dates whose digits run together, if that is what these numbers are."""
    numbers = read(cells[:_TRIED_CELLS])
    texts = [f"{number:.15g}" for number in numbers[~np.isnan(numbers)].tolist()]
    if len({len(text) for text in texts}) != 1 or not all(map(_RUN_TOGETHER.fullmatch, texts)):
        return None
    units = (DAY, HOUR, 60.0, 1.0)[: len(texts[0][6:]) // 2]
    if not units and len({text[:4] for text in texts}) == 1:  # 200001, 200002, ... are as likely a count
        return None
    return Readings(Kind.DATE, (partial(_digits_as_date, read, units),))


@np.errstate(invalid="ignore")
def _of_numbers(read: Reading, cells: Any) -> Readings:
    dated = _of_digits(read, cells)
    if (
        not dated
        and len(np.unique(_months_as_hundredths(read, cells[:_TRIED_CELLS]) % 100)) >= _FEWEST_MONTHS
    ):
        dated = _of_digits(partial(_months_as_hundredths, read), cells)
    return dated or Readings(Kind.NUMBER, (read,))


def _ways_to_read_dates(sample: Any) -> tuple[Reading, ...]:
    """Those that make sense of the most cells, if that is at least half of them."""
    days = [partial(_day, form) for form in _FORMS]
    dates = [partial(_date, form) for form in _FORMS]
    periods = [partial(_period, pattern) for pattern in _PERIOD_FORMS]
    seconds = [read(sample) for read in (*days, *periods)]
    counts = [np.count_nonzero(each > -3e10) for each in seconds]  # 01/02/03 is not in the year 1
    if 2 * max(counts) < len(sample):
        return ()
    return tuple(read for read, count in zip((*dates, *periods), counts, strict=True) if count == max(counts))


def readings(cells: Any) -> Readings:
    """What a NumPy or Arrow column holds, by its type or by most of its first cells."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf":
        return _of_numbers(_typed, cells)
    cells = _arrow(cells)
    kind = cells.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return Readings(Kind.DATE, (_typed,))
    if pa.types.is_time(kind):
        return Readings(Kind.TIME_OF_DAY, (_typed,))
    if pa.types.is_duration(kind) or getattr(kind, "extension_name", "") == "pandas.period":
        return Readings(Kind.DURATION, (_typed,))
    tests = (
        pa.types.is_integer,
        pa.types.is_floating,
        pa.types.is_boolean,
        pa.types.is_decimal,
        pa.types.is_null,
    )
    if any(test(kind) for test in tests):
        return _of_numbers(_typed, cells)
    if not any(
        test(kind) for test in (pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view)
    ):
        return Readings(Kind.TEXT)
    sample = _text(cells.drop_null()[:_TRIED_CELLS])
    texts = sample.to_pylist()

    def mostly(pattern: str | re.Pattern[str]) -> bool:
        return 2 * sum(bool(re.fullmatch(pattern, text)) for text in texts) > len(texts)

    if not texts or mostly(_NUMBER):
        return _of_numbers(_written_numbers, cells)
    ways = _ways_to_read_dates(sample) if mostly(DATE) else ()
    if not ways and mostly(_YEAR_FIRST) and (dated := _of_digits(_without_marks, cells)):
        return dated
    if mostly(DATE):
        return Readings(Kind.DATE, ways)
    if mostly(_TIME_OF_DAY):
        return Readings(Kind.TIME_OF_DAY, (_time_of_day,))
    if mostly(_PART_OF_YEAR):
        return Readings(Kind.PART_OF_YEAR, (_part_of_year,))
    return Readings(Kind.TEXT)


def as_days(cells: Any) -> Floats | None:
    """Dates as days from 1970, and durations as days. None if the cells hold neither."""
    kind, ways = readings(cells)
    if kind not in (Kind.DATE, Kind.DURATION) or not ways:
        return None
    each = [read(cells) / DAY for read in ways]
    most = max(np.count_nonzero(np.isfinite(days)) for days in each)
    best, *others = (days for days in each if np.count_nonzero(np.isfinite(days)) == most)
    for days in others:
        if (differ := abs(days - best) > 0).any():
            raise StepError(
                "the date could have its day or its month first; write it as 2024-01-31", int(differ.argmax())
            )
    return best


def have_zone(cells: NDArray[Any]) -> bool | None:
    """Whether dates are instants, and not times on some wall clock. None if the cells hold no dates."""
    if cells.dtype.kind == "M":
        if cells.dtype.metadata == PARTLY_IN_UTC:
            raise FwdbwdError("the dates of some sequences have a time zone, and those of others have none")
        return None if np.isnat(cells).all() else cells.dtype.metadata == IN_UTC
    if cells.dtype.kind not in "OU" or readings(cells).kind is not Kind.DATE:
        return None
    found = pc.extract_regex(_text(_arrow(cells).drop_null()[:_TRIED_CELLS]), _CLOCK_FACE).drop_null()
    return any(face["zone"] or face["ahead"] for face in found.to_pylist())


def as_text(cells: Any) -> list[str]:
    """The cells that are not empty, as they would be written."""
    return [str(cell).strip() for cell in _arrow(cells).drop_null().to_pylist()]


def first_stranger(cells: Any) -> int | None:
    """The place of the first cell that neither stands for a missing value nor looks like a date."""
    text = _text(cells).fill_null("")
    for cell in pc.unique(text).to_pylist():
        if cell.lower() not in (*MISSING_NUMBER, "nat") and not DATE.fullmatch(cell):
            return int(pc.index(text, cell).as_py())
    return None


def codes(cells: Any) -> Floats:
    """A number for each distinct cell, and NaN for an empty one."""
    try:
        return _floats(pc.index_in(_arrow(cells), pc.unique(_arrow(cells)), skip_nulls=True))
    except pa.ArrowException:  # lists and structs
        return np.arange(len(cells), dtype=np.float64)
