"""Turning a column of cells into numbers or symbols."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fwdbwd.data.values import Coded
from fwdbwd.errors import StepError
from fwdbwd.io.readers.request import Symbols
from fwdbwd.support.checks import Floats, show

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n")
MISSING_NUMBER = (*MISSING, "-", "–", "—", ".", "?")
_EXPONENT = r"([eE][+-]?\d+)?"
NUMBER = re.compile(rf"[+\-−]?(\d[\d.,]*|[.,]\d+){_EXPONENT}")
_MAYBE_THOUSANDS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"


def _grouped(decimal: str) -> str:
    """A pattern for numbers with this decimal mark, whose thousands may be set apart."""
    group = "[,'\xa0\u202f]" if decimal == "." else "[.'\xa0\u202f]"
    return rf"^[+-]?((\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)([{decimal}]\d*)?|[{decimal}]\d+){_EXPONENT}$"


def _first(flags: Any) -> int:
    """The index of the first true flag, or -1."""
    return int(pc.index(flags, True).as_py())


class NumberParser:
    """Parses one column's batches. A StepError counts its step within the batch."""

    def __init__(self, missing: Sequence[str], decimal: str | None, commas_likely: bool) -> None:
        self._missing = pa.array([*MISSING_NUMBER, *(text.strip().lower() for text in missing)])
        self._missing_numbers = [
            float(text) for text in missing if re.fullmatch(rf"[+-]?\d+\.?\d*{_EXPONENT}", text)
        ]
        self._decimal, self._commas_likely = decimal, commas_likely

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
        if self._decimal == "," or (self._decimal is None and self._commas_likely):
            return None
        try:
            return cells.cast(pa.float64())
        except pa.ArrowInvalid:
            return None

    def _from_text(self, given: Any) -> Any:
        if (plain := self._as_plain(given)) is not None:
            return plain
        cells = pc.utf8_trim_whitespace(given)
        cells = pc.if_else(pc.is_in(pc.utf8_lower(cells), self._missing), None, cells)
        if (plain := self._as_plain(cells)) is not None:
            return plain
        cells = pc.replace_substring(cells, "−", "-")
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

    def __call__(self, cells: Any) -> Coded:
        encoded = cells.cast(pa.string()).combine_chunks().dictionary_encode()
        codes = np.array([*map(self.code, encoded.dictionary.to_pylist()), -1], np.int32)
        return Coded(codes[encoded.indices.fill_null(-1).to_numpy()], self.symbols)
