"""Choosing a table's data columns. An index, a date or an id is never chosen."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from fwdbwd.data.labels import is_id_name, is_time, timeline
from fwdbwd.errors import FwdbwdError
from fwdbwd.io.readers.cells import MISSING_NUMBER, SymbolParser
from fwdbwd.io.readers.request import Request, folded
from fwdbwd.support.checks import show

_SAMPLE_ROWS = 1000
_OTHER_LABELS = "position", "sequence", "series", "state"
_DRESSED_NUMBER = re.compile(r"\W{0,3}\d[\d.,\s]*([eE][+-]?\d+)?\D{0,4}")  # as in $5, 5% or (5 kg)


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


def _sample(column: Any) -> list[str]:
    return [str(cell).strip() for cell in column.slice(0, _SAMPLE_ROWS).drop_null().to_pylist()]


def time_columns(table: pa.Table, request: Request, taken: set[int]) -> list[int]:
    """The columns that say when each row happened, the coarsest first."""
    headings = table.column_names
    if request.sort is not None:
        return [find_column(headings, request.sort)]
    return timeline({i: (heading, _sample(table[i])) for i, heading in enumerate(headings) if i not in taken})


def _is_label(heading: str, cells: list[str]) -> bool:
    return (
        is_id_name(heading)
        or folded(heading) in _OTHER_LABELS
        or _counts_rows(cells)
        or is_time(heading, cells)
    )


def _could_be_data(heading: str, column: Any, request: Request) -> bool:
    """Malformed data counts too, so that it is refused and no other column is taken in its place."""
    symbols = request.symbols_of(heading)
    parser = SymbolParser(symbols or (), request.missing, MISSING_NUMBER)
    cells = [cell for cell in _sample(column) if parser.known_code(cell) != -1]
    if _is_label(heading, cells):
        return False
    if not cells:  # on a pipe, its values may be yet to come
        return request.live and bool(heading.strip()) and len(column) == 1
    if symbols == ():
        return True
    fitting = parser.resembles if symbols else _DRESSED_NUMBER.fullmatch
    return pa.types.is_boolean(column.type) or 2 * sum(bool(fitting(cell)) for cell in cells) >= len(cells)


def _refuse_doubtful(table: pa.Table, request: Request, has_header: bool) -> None:
    first, *others = table.column_names
    if has_header and not others and folded(first) not in map(folded, request.columns):
        if is_id_name(first) or is_time(first, _sample(table[0])):
            raise FwdbwdError(
                f"its one column, {show(first)}, seems to hold dates or ids; to use it, say --column"
            )
    elif not (has_header or request.delimiter) and len(others) == (request.count or 1) == 1:
        cells = _sample(table[0]) + _sample(table[1])
        if all(cell.lstrip("-").isdecimal() for cell in cells):
            raise FwdbwdError(
                "these could be two columns, or one with decimal commas; say --column or --delimiter"
            )


def data_columns(table: pa.Table, request: Request, has_header: bool) -> dict[str, int]:
    """The data columns by name, with their places in the table. The table is a sample of the file."""
    headings = table.column_names
    unnamed = not has_header or len(headings) == 1
    if request.any_name_will_do or not request.columns:
        _refuse_doubtful(table, request, has_header)
    if request.columns and not (request.any_name_will_do and unnamed):
        return {name: find_column(headings, name) for name in request.columns}
    taken = [find_column(headings, name) for name in (request.by, *request.covariates) if name is not None]
    others = [index for index in range(len(headings)) if index not in taken]
    if len(headings) > 1:
        others = [index for index in others if _could_be_data(headings[index], table[index], request)]
    if len(others) != (request.count or 1):
        need = (
            "it is not clear which hold the data"
            if request.count is None
            else f"the model takes {request.count}"
        )
        raise FwdbwdError(f"the columns are {listed(headings)}, and {need}; name them with --column NAME")
    names = request.columns or [headings[index].strip() for index in others]
    return {name: find_column(headings, headings[index]) for name, index in zip(names, others, strict=True)}
