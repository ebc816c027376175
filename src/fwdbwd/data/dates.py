"""The one reading of a column's cells as numbers, dates or times of day. pandas parses the dates."""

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

from fwdbwd.data import spellings
from fwdbwd.data.frames import IN_UTC, PARTLY_IN_UTC
from fwdbwd.data.spellings import CLOCK_FACE, DAY_AND_FACE, DIGITS, FORMS, NUMBER, RUN_TOGETHER, TIDYING
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.support.checks import Floats

HOUR, DAY = 3600.0, 86400.0
_TRIED_CELLS = 100
_FEWEST_MONTHS = 4  # that tell 2001.01 from a price
_LAST_YEAR = 2040  # that two digits stand for, unless the dates run across it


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


def as_arrow(cells: Any) -> Any:
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells
    with suppress(pa.ArrowException):
        if not hasattr(next(iter(cells), None), "start_time"):  # pandas' periods are read as their text
            return pa.array(cells, from_pandas=True)
    return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())


def as_text(cells: Any) -> list[str]:
    """The cells that are not empty, as they would be written."""
    return [str(cell).strip() for cell in as_arrow(cells).drop_null().to_pylist()]


def _text(cells: Any) -> Any:
    return pc.utf8_upper(pc.utf8_trim_whitespace(as_arrow(cells).cast(pa.string())))


def as_floats(cells: Any) -> Floats:
    """Numbers, written or not, with NaN for other text; and typed times as seconds."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf":
        return np.asarray(cells, np.float64)
    cells = as_arrow(cells)
    if isinstance(cells.type, pa.ExtensionType):  # a period's ordinal
        cells = cells.cast(cells.type.storage_type)
    if "string" in str(cells.type):
        cells = pc.if_else(pc.match_substring_regex(_text(cells), NUMBER), _text(cells), None)
    if pa.types.is_temporal(cells.type):
        cells = cells.cast(pa.timestamp("s")) if pa.types.is_date(cells.type) else cells
        ticks = as_floats(cells.cast(pa.int32() if cells.type.bit_width == 32 else pa.int64()))
        return ticks / {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[cells.type.unit]
    return np.asarray(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), np.float64)


def _looked_up(text: Any, table: dict[str, int]) -> Floats:
    return as_floats(pc.take(pa.array(table.values()), pc.index_in(text, pa.array(table))))


def _time_of_day(cells: Any) -> Floats:
    """Seconds after midnight, less the zone's lead on UTC."""
    field = partial(pc.struct_field, pc.extract_regex(_text(cells), CLOCK_FACE))
    hours, ahead = as_floats(field("hour")), as_floats(field("ahead"))
    minutes, seconds, minutes_ahead = (np.nan_to_num(as_floats(field(name))) for name in ("m", "s", "lead"))
    half_day = _looked_up(field("half"), {"AM": 0, "PM": 12})
    hours = np.where(np.isnan(half_day), hours, hours % 12 + half_day)
    hours -= np.nan_to_num(ahead + np.copysign(minutes_ahead, ahead) / 60)
    hours -= np.nan_to_num(_looked_up(field("zone"), spellings.ZONES))
    return np.asarray(hours * HOUR + minutes * 60 + seconds)


def _by_distinct(read: Reading, cells: Any) -> Floats:
    """Days and times of day recur, so each is read once."""
    distinct = pc.unique(cells)
    return np.asarray(read(distinct)[pc.index_in(cells, distinct).to_numpy()])


def _days_and_faces(cells: Any) -> tuple[Any, Any]:
    found = pc.extract_regex(pc.replace_substring_regex(_text(cells), *RUN_TOGETHER), DAY_AND_FACE)
    return pc.struct_field(found, "day"), pc.struct_field(found, "face")


def _tidied(days: Any) -> Any:
    for pattern, replacement in TIDYING:
        days = pc.replace_substring_regex(days, pattern, replacement)
    return days.to_numpy(zero_copy_only=False)


def _parsed(form: str, days: Any, last_year: int = _LAST_YEAR) -> Any:
    import pandas as pd

    if "%y" not in form.lower() and "%G" not in form:  # Python 3.15 refuses a day without a year
        form, days = f"%Y {form}", "1900 " + pd.Index(days, dtype="string")
    found = pd.to_datetime(days, format=form, errors="coerce")
    return found.where(found.year <= last_year, found - pd.DateOffset(years=100)) if "%y" in form else found


def _last_year(form: str, days: Any) -> int:
    """Years of two digits lie in the shortest span that holds them all."""
    years = np.unique(_parsed(form, days).year.dropna())
    gaps = np.diff(years, prepend=years[-1] - 100)
    return 1999 + int(years[gaps.argmax()]) % 100 if gaps.argmax() else _LAST_YEAR


def _date(form: str, last_year: int, cells: Any) -> Floats:
    if form == FORMS[0]:
        for kind in pa.timestamp("ns"), pa.timestamp("ns", "UTC"):
            with suppress(pa.ArrowException):  # ISO 8601 throughout is many times quicker
                return as_floats(_text(cells).cast(kind))
    days, faces = _days_and_faces(cells)
    seconds = _by_distinct(lambda own: as_floats(_parsed(form, _tidied(own), last_year).to_numpy()), days)
    return seconds + np.nan_to_num(_by_distinct(_time_of_day, faces))


def _ways_to_read_dates(cells: Any) -> tuple[Reading, ...]:
    """Those that make sense of the most of the first cells, if that is at least half of them."""
    sample = _tidied(_days_and_faces(cells[:_TRIED_CELLS])[0])
    sizes = {len(day.split()) for day in sample if day}
    found = {form: _parsed(form, sample).dropna() for form in FORMS if len(form.split()) in sizes}
    most = max([*map(len, found.values()), len(sample) / 2])
    spans = {form: days.max() - days.min() for form, days in found.items() if len(days) == most}
    # A rare form is a rival only where it brings the dates much closer together.
    usual = [span / 2 for form, span in spans.items() if form not in spellings.RARE_FORMS]
    forms = [
        form for form in spans if form not in spellings.RARE_FORMS or all(spans[form] < s for s in usual)
    ]
    every = _tidied(pc.unique(_days_and_faces(cells)[0])) if "%y" in "".join(forms) else None
    return tuple(partial(_date, form, _last_year(form, every) if "%y" in form else 0) for form in forms)


@np.errstate(all="ignore")
def _digits(cells: Any) -> Floats:
    """Numbers that could be years have months for hundredths: October is 2001.1."""
    numbers = as_floats(cells)
    return np.where(numbers < 1e4, np.round(numbers * 100, 6), numbers)


def from_digits(cells: Any) -> Floats:
    """The reading of dates such as 202401 and 20240131."""
    numbers = _digits(cells)
    n_pairs = len(f"{np.fmax.reduce(numbers, initial=0):.0f}") // 2
    seconds: Any = 0
    for unit in (HOUR, 60, 1)[: max(n_pairs - 4, 0)][::-1]:
        numbers, count = np.floor(numbers / 100), numbers % 100
        seconds = seconds + count * unit
    days = pa.array(numbers, from_pandas=True)
    read = partial(_date, "%Y %m" if n_pairs == 3 else "%Y %m %d", 0)
    return np.asarray(_by_distinct(read, days) + seconds)


def are_digits(cells: Any, sure: bool = False) -> bool:
    """Whether these numbers are dates whose digits run together. sure: they are dates of some kind."""
    if not (as_floats(cells[:_TRIED_CELLS]) >= 1800).any():
        return False
    rows = np.union1d(np.arange(min(len(cells), _TRIED_CELLS)), np.linspace(0, len(cells) - 1, _TRIED_CELLS))
    numbers = as_floats(cells.take(rows.astype(int)) if hasattr(cells, "take") else cells[rows.astype(int)])
    texts = [f"{number:.15g}" for number in _digits(numbers[~np.isnan(numbers)]).tolist()]
    if len(set(map(len, texts))) > 1 or not (any if sure else all)(map(DIGITS.fullmatch, texts)):
        return False
    is_price = np.nanmax(numbers) < 1e4 and len({text[4:] for text in texts}) < _FEWEST_MONTHS
    is_count = len(texts[0]) == 6 and len({text[:4] for text in texts}) == 1  # 200001, 200002, ...
    return sure or not (is_price or is_count)


def _part_of_year(cells: Any) -> Floats:
    names = *spellings.MONTHS, "Q1", "Q2", "Q3", "Q4"
    first_letters = pc.utf8_slice_codeunits(_text(cells), 0, 3)
    return _looked_up(first_letters, {name: place % 12 + 1 for place, name in enumerate(names)})


def readings(cells: Any) -> Readings:
    """What a NumPy or Arrow column holds, by its type or by most of its first cells."""
    if not (isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf"):
        cells = as_arrow(cells)
        kind = str(getattr(cells.type, "extension_name", cells.type))
        for prefixes, meaning in (
            (("timestamp", "date"), Kind.DATE),
            (("time",), Kind.TIME_OF_DAY),
            (("duration", "pandas.period"), Kind.DURATION),
        ):
            if kind.startswith(prefixes):
                return Readings(meaning, (as_floats,))
        cells = cells.drop_null()
        if kind.removeprefix("large_").startswith("string"):
            if found := _of_text(cells):
                return found
        elif not kind.startswith(("int", "uint", "float", "halffloat", "double", "decimal", "bool", "null")):
            return Readings(Kind.TEXT)
    if are_digits(cells):
        return Readings(Kind.DATE, (from_digits,))
    return Readings(Kind.NUMBER, (as_floats,))


def _of_text(cells: Any) -> Readings | None:
    """None if it is written numbers."""
    texts = _text(cells[:_TRIED_CELLS]).to_pylist()

    def mostly(pattern: str | re.Pattern[str]) -> bool:
        return 2 * sum(bool(re.fullmatch(pattern, text)) for text in texts) > len(texts)

    if not texts or mostly(NUMBER):
        return None
    if mostly(r"\d{4}-(0\d|1[0-2])-\d\d([ T].*)?"):  # pandas need not be imported to tell
        return Readings(Kind.DATE, (partial(_date, FORMS[0], 0),))
    if mostly(spellings.DATE) or mostly(spellings.YEAR_FIRST):
        return Readings(Kind.DATE, _ways_to_read_dates(cells))
    if mostly(r"\d+:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?"):
        return Readings(Kind.TIME_OF_DAY, (_time_of_day,))
    if mostly(f"Q[1-4]|{spellings.MONTH}"):
        return Readings(Kind.PART_OF_YEAR, (_part_of_year,))
    return Readings(Kind.TEXT)


def _refuse_unknown_zones(cells: Any) -> None:
    """One zone throughout cancels in a difference, whatever it is."""
    if not re.search(r":\d\d ?[A-Z]{3,}$", "".join(as_text(cells.drop_null()[:1]))):
        return
    zones = pc.struct_field(pc.extract_regex(_text(cells), CLOCK_FACE), "zone")
    names = [name for name in pc.unique(zones).to_pylist() if name]
    for name in (name for name in names if name not in (*spellings.ZONES, "UTC") and len(names) > 1):
        problem = f"{name} may stand for several time zones; write its lead on UTC, as in 09:30+02:00"
        raise StepError(problem, pc.index(zones, name).as_py())


def as_days(cells: Any) -> Floats | None:
    """Dates as days from 1970, and durations as days. None if the cells hold neither."""
    kind, ways = readings(cells)
    if kind not in (Kind.DATE, Kind.DURATION) or not ways:
        return None
    _refuse_unknown_zones(as_arrow(cells))
    each = [read(cells) / DAY for read in ways]
    most = max(np.count_nonzero(np.isfinite(days)) for days in each)
    best, *others = (days for days in each if np.count_nonzero(np.isfinite(days)) == most)
    for days in others:
        if (differ := abs(days - best) > 0).any():
            problem = "the date could have its day or its month first; write it as 2024-01-31"
            raise StepError(problem, int(differ.argmax()))
    return best


def have_zone(cells: NDArray[Any]) -> bool | None:
    """Whether dates are instants, and not times on some wall clock. None if the cells hold no dates."""
    if cells.dtype.kind == "M":
        if cells.dtype.metadata == PARTLY_IN_UTC:
            raise FwdbwdError("the dates of some sequences have a time zone, and those of others have none")
        return None if np.isnat(cells).all() else cells.dtype.metadata == IN_UTC
    if readings(cells).kind is not Kind.DATE:
        return None
    found = pc.extract_regex(_text(as_arrow(cells).drop_null()[:_TRIED_CELLS]), CLOCK_FACE).drop_null()
    return any(face["zone"] or face["ahead"] for face in found.to_pylist())
