"""Turning a column of cells into numbers or symbols."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fwdbwd.data.spellings import MISSING, MISSING_NUMBER
from fwdbwd.data.values import Coded
from fwdbwd.errors import StepError
from fwdbwd.io.readers.request import Symbols
from fwdbwd.support.checks import Floats, show

_EXPONENT = r"([eE][+-]?\d+)?"
NUMBER = re.compile(rf"[+\-−]?(\d[\d.,]*|[.,]\d+){_EXPONENT}")
_MAYBE_THOUSANDS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_UNIT = r"[%‰]|°[CF]?|[A-Z]{0,2}[$¢£¥₹₩₽₺₪฿€]"
_WITH_UNIT = re.compile(rf"([+\-−]?)({_UNIT})\s*(.+)|(.+?)\s*({_UNIT})")
_THOUSANDS_MARKS = "' \xa0\u202f’"
_SECONDS_PER_DAY = 86_400


def is_number(text: str) -> bool:
    """Whether the text is a number, perhaps with a unit."""
    if found := _WITH_UNIT.fullmatch(text):
        text = found[3] or found[4]
    return bool(NUMBER.fullmatch(re.sub(rf"(?<=\d)[{_THOUSANDS_MARKS}](?=\d{{3}})", "", text)))


def is_written_integer(text: str) -> bool:
    """Whether the text is a whole number that would be written back the same."""
    return text.isdecimal() and len(text) < 19 and str(int(text)) == text


def _durations_as_text(cells: Any) -> Any:
    """As pandas writes and reads them: 1 days 02:00:00."""
    unit = cells.type.unit
    per_day = _SECONDS_PER_DAY * {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[unit]
    days, rest = np.divmod(np.asarray(cells.cast(pa.int64()).fill_null(0)), per_day)
    clock = pa.array(rest.astype(f"datetime64[{unit}]"), mask=np.asarray(cells.is_null())).cast(pa.string())
    clock = pc.replace_substring_regex(clock, r"^\S+ |\.0+$", "")
    between = pa.array(np.where(days < 0, " days +", " days "), pa.string())
    return pc.binary_join_element_wise(pa.array(days).cast(pa.string()), between, clock, "")


def as_text(cells: Any) -> Any:
    """Cells of any type as they would be written."""
    if pa.types.is_duration(cells.type):
        return _durations_as_text(cells)
    if getattr(cells.type, "extension_name", None) == "pandas.period":
        return pa.array(cells.to_pandas().astype("string"), pa.string(), from_pandas=True)
    try:
        return cells.cast(pa.string())
    except pa.ArrowException:  # lists, structs and bytes
        return pa.array([None if cell is None else str(cell) for cell in cells.to_pylist()], pa.string())


def without_missing(cells: Any, missing: Sequence[str]) -> Any:
    """Text without the spaces around it, and null where it stands for a missing number."""
    spellings = pa.array([*MISSING_NUMBER, *(text.strip().lower() for text in missing)])
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(pc.utf8_lower(cells), spellings), None, cells)


def _grouped(decimal: str) -> str:
    """A pattern for numbers with this decimal mark, whose thousands may be set apart."""
    group = f"[,{_THOUSANDS_MARKS}]" if decimal == "." else f"[.{_THOUSANDS_MARKS}]"
    return rf"^[+-]?((\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)([{decimal}]\d*)?|[{decimal}]\d+){_EXPONENT}$"


def _first(flags: Any) -> int:
    """The index of the first true flag, or -1."""
    return int(pc.index(flags, True).as_py())


class NumberParser:
    """Parses one column's batches. A StepError counts its step within the batch."""

    def __init__(self, missing: Sequence[str], decimal: str | None, commas_likely: bool) -> None:
        self._missing = missing
        self._missing_numbers = [
            float(text) for text in missing if re.fullmatch(rf"[+-]?\d+\.?\d*{_EXPONENT}", text)
        ]
        self._decimal = decimal
        self._commas_likely = commas_likely
        self._unit: str | None = None  # "" once a number has come without one
        self.is_local = False  # whether some were not written as programs write them

    def _without_unit(self, cells: Any) -> Any:
        """The first number settles the unit, and every other must have the same."""
        if self._unit is None and (first := _first(cells.is_valid())) >= 0:
            text = cells[first].as_py().strip("()")
            found = _WITH_UNIT.fullmatch(text) if is_number(text) else None
            self._unit = (found[2] or found[5]) if found else ""
        if not self._unit:
            return cells
        unit = self._unit.replace("$", r"\$")
        cells = pc.replace_substring_regex(cells, r"^\((.*)\)$", r"-\1")  # as accountants write a loss
        around = rf"^([+-]?){unit}\pZ*|\pZ*{unit}$"
        if (other := _first(pc.invert(pc.match_substring_regex(cells, around)))) >= 0:
            raise StepError(
                f"{show(cells[other].as_py())} lacks the {self._unit} of the numbers above", other
            )
        return pc.replace_substring_regex(cells, around, r"\1")

    def _settle_decimal(self, cells: Any) -> None:
        """Learn the decimal mark from the first number that can be read only one way."""
        fits = {mark: pc.match_substring_regex(cells, _grouped(mark)) for mark in ".,"}
        telling = _first(pc.xor(fits["."], fits[","]))
        if telling >= 0:
            self._decimal = "." if fits["."][telling].as_py() else ","
            return
        doubtful = _first(pc.match_substring_regex(cells, _MAYBE_THOUSANDS))
        if doubtful >= 0 and ("," in cells[doubtful].as_py()) != self._commas_likely:
            problem = "could have a decimal mark or a thousands separator; say --decimal . or --decimal ,"
            raise StepError(f"{show(cells[doubtful].as_py())} {problem}", doubtful)

    def _as_plain(self, cells: Any) -> Any:
        """The cells as floats if all are written as programs write them, or None."""
        if self._unit or self._decimal == "," or (self._decimal is None and self._commas_likely):
            return None
        try:
            numbers = cells.cast(pa.float64())
        except pa.ArrowInvalid:
            return None
        if numbers.null_count < len(numbers):
            self._unit = ""
        return numbers

    def _from_text(self, given: Any) -> Any:
        if (plain := self._as_plain(given)) is not None:
            return plain
        cells = without_missing(given, self._missing)
        if (plain := self._as_plain(cells)) is not None:
            return plain
        self.is_local = True
        cells = self._without_unit(pc.replace_substring(cells, "−", "-"))
        for word, digit in ("true", "1"), ("false", "0"):
            cells = pc.if_else(pc.equal(pc.utf8_lower(cells), word), digit, cells)
        if self._decimal is None:
            self._settle_decimal(cells.slice(0, 1000))
        if self._decimal is None:
            self._settle_decimal(cells)
        decimal = self._decimal or ("," if self._commas_likely else ".")
        bad = _first(pc.invert(pc.match_substring_regex(cells, _grouped(decimal))))
        if bad >= 0:
            text = given[bad].as_py()
            hint = (
                f"with the decimal mark {decimal!r}"
                if NUMBER.fullmatch(text.strip())
                else "(see --missing and --skip)"
            )
            raise StepError(f"{show(text)} is not a number {hint}", bad)
        digits = pc.replace_substring_regex(cells, rf"[^\d{decimal}eE+-]", "")
        return pc.replace_substring(digits, ",", ".").cast(pa.float64())

    def __call__(self, cells: Any) -> Floats:
        typed = (
            pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type) or cells.type == pa.bool_()
        )
        cells = cells.cast(pa.float64(), safe=False) if typed else self._from_text(cells.cast(pa.string()))
        numbers = np.asarray(cells.to_numpy(), np.float64)
        return (
            np.where(np.isin(numbers, self._missing_numbers), np.nan, numbers)
            if self._missing_numbers
            else numbers
        )


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


class SymbolParser:
    """Parses one column's batches. Symbols that are not yet known are added as they appear."""

    def __init__(self, known: Symbols, missing: Sequence[str], blanks: Sequence[str] = MISSING) -> None:
        self._symbols = list(known)
        self._ordered = False
        self._missing = {*blanks, *(text.strip().lower() for text in missing)}
        self._by_number = {s: code for code, s in enumerate(known) if isinstance(s, int | float)}
        self._by_text = {f"'{s}": code for code, s in enumerate(known) if str(s)[:1] in "=+-@"}  # as written
        self._by_text |= {_tidy(str(s)): code for code, s in enumerate(known)}
        self._by_text |= {str(s): code for code, s in enumerate(known)}

    def known_code(self, text: str) -> int | None:
        """A symbol's index, -1 for a missing value, or None. A known symbol is never taken as missing."""
        code = self._by_text.get(text, self._by_text.get(_tidy(text)))
        if code is not None:
            return code
        if text.strip().lower() in self._missing:
            return -1
        try:
            return self._by_number.get(float({"true": "1", "false": "0"}.get(text.strip().lower(), text)))
        except ValueError:
            return None

    def resembles(self, text: str) -> bool:
        """Whether the text is a known symbol, a missing value, or a symbol in the wrong letter case."""
        return any(
            self.known_code(case) is not None for case in (text, text.lower(), text.upper(), text.title())
        )

    def code(self, text: str) -> int:
        code = self.known_code(text)
        if code is None:
            code = self._by_text[_tidy(text)] = len(self._symbols)
            self._symbols.append(_tidy(text))
        return code

    @property
    def symbols(self) -> Symbols:
        return tuple(self._symbols)

    def in_order_of_appearance(self, cells: Any) -> Coded:
        text = as_text(cells)
        encoded = (text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text).dictionary_encode()
        codes = np.array([*map(self.code, encoded.dictionary.to_pylist()), -1], np.int32)
        return Coded(codes[encoded.indices.fill_null(-1).to_numpy()], self.symbols, self._ordered)

    def __call__(self, cells: Any) -> Coded:
        if pa.types.is_dictionary(cells.type) and cells.type.ordered:
            self._ordered = True
            for chunk in cells.chunks:
                for category in as_text(chunk.dictionary).to_pylist():
                    self.code(category)
        return self.in_order_of_appearance(cells)
