"""Choosing a table's data columns. An index, a date or an id is never chosen."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from fwdbwd.checks import show
from fwdbwd.errors import FwdbwdError
from fwdbwd.readers.cells import MISSING_NUMBER, NUMBER, SymbolParser
from fwdbwd.readers.request import Request, folded

_SAMPLE_ROWS = 1000
_LABEL_NAME = re.compile(
    r"(.*[ _.-])?(id|index|date|datetime|timestamp)|(id|date)[ _.-].*|unnamed.*|[t#]?"
    r"|time|year|quarter|month|week|day|row|position|sequence|series|state"
)


def find_column(headings: list[str], name: str) -> int:
    """The column of this name. If none is spelt exactly so, spaces and letter case do not count."""
    spellings: list[Callable[[str], str]] = [str, folded]
    for spelling in spellings:
        matches = [index for index, heading in enumerate(headings) if spelling(heading) == spelling(name)]
        if len(matches) > 1:
            raise FwdbwdError(f"{len(matches)} columns are named {show(name)}; rename one")
        if matches:
            return matches[0]
    raise FwdbwdError(f"there is no column {show(name)}; the columns are {listed(headings)}")


def listed(headings: list[str]) -> str:
    return ", ".join(map(show, headings[:30])) + ", ..." * (len(headings) > 30)


def _counts_rows(cells: list[str]) -> bool:
    """Whether cells are whole numbers that move by a fixed step, as row numbers and years do."""
    if len(cells) < 4 or not all(cell.isdecimal() for cell in cells):
        return False
    steps = np.diff([float(cell) for cell in cells])
    return bool(steps[0] and (steps == steps[0]).all())


def _could_be_data(heading: str, column: Any, request: Request) -> bool:
    cells = [str(cell).strip() for cell in column.slice(0, _SAMPLE_ROWS).drop_null().to_pylist()]
    if _LABEL_NAME.fullmatch(folded(heading)) or _counts_rows(cells):
        return False
    symbols = request.symbols_of(heading)
    if symbols:
        parser = SymbolParser(symbols, request.missing)
        codes = [code for code in map(parser.known_code, cells) if code != -1]
        return 2 * codes.count(None) < len(codes) or not codes
    cells = [cell for cell in cells if cell.lower() not in MISSING_NUMBER and cell not in request.missing]
    numbers = sum(bool(NUMBER.fullmatch(cell)) and cell.count(".") < 2 for cell in cells)
    return symbols is not None or 2 * numbers > len(cells) or not cells


def data_columns(table: pa.Table, request: Request) -> dict[str, int]:
    """The data columns by name, with their places in the table. The table is a sample of the file."""
    headings = table.column_names
    if request.columns:
        return {name: find_column(headings, name) for name in request.columns}
    others = [i for i in range(len(headings)) if request.by is None or i != find_column(headings, request.by)]
    if len(headings) > 1:
        others = [index for index in others if _could_be_data(headings[index], table[index], request)]
    if len(others) != (request.count or 1):
        need = (
            "say which hold the data"
            if request.count is None
            else f"the model takes {request.count}; name them"
        )
        raise FwdbwdError(f"the columns are {listed(headings)}, and {need} with --column NAME")
    names = [headings[index].strip() for index in others]
    return {name: find_column(headings, headings[index]) for name, index in zip(names, others, strict=True)}
