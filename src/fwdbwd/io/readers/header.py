"""Telling a table's header from the title above it and from the data below it."""

import re
from collections.abc import Callable
from statistics import median_high, mode

from fwdbwd.data.labels import DATE
from fwdbwd.io.readers.cells import MISSING_NUMBER, NUMBER, SymbolParser
from fwdbwd.io.readers.request import Request, folded

Rows = list[list[str]]
_MISTYPED_NUMBER = re.compile(r"[+-]?(inf|infinity|\d[\d.,]*\S?)", re.IGNORECASE)


def data_test(request: Request) -> Callable[[str], bool]:
    """A test for cells that are numbers, dates, missing values or the model's symbols."""
    names = {folded(name) for name in request.columns if not (name.isdecimal() and name != "0")}
    parsers = [SymbolParser(symbols, request.missing) for symbols in request.symbols.values()]

    def is_data(cell: str) -> bool:
        text = cell.strip()
        if not text or folded(text) in names:
            return False
        if NUMBER.fullmatch(text) or DATE.fullmatch(text) or text.lower() in MISSING_NUMBER:
            return True
        return any(parser.known_code(text) is not None for parser in parsers)

    return is_data


def _in_one_column(cells: list[str], is_data: Callable[[str], bool], request: Request) -> tuple[int, bool]:
    used = [line for line, cell in enumerate(cells) if cell.strip()]
    top = used[0]
    first = cells[top].strip()
    mistyped = _MISTYPED_NUMBER.fullmatch(first) or any(
        is_data(case) for case in (first.lower(), first.upper())
    )
    if is_data(first) or (mistyped and len(first) > 1 and not request.columns):
        return (top, True) if request.header else (0, False)
    for line in used[:10]:
        if folded(cells[line]) in map(folded, request.columns):
            return line, True
    free_text = () in request.symbols.values()
    if not free_text:  # a title is set apart from the header by an empty line
        top = next((line for line in used[1:3] if line - 1 not in used and not is_data(cells[line])), top)
    return top, request.header or not (free_text and cells.count(cells[top]) > 1)


def find_header(rows: Rows, request: Request) -> tuple[int, bool]:
    """The line on which the table starts, and whether that line holds the columns' names."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    used = [line for line, count in enumerate(filled) if count]
    if not used or request.header is False:
        return 0, False
    if request.header and request.skip is not None:
        return used[0], True
    is_data, width = data_test(request), mode(len(rows[line]) for line in reversed(used))
    if width == 1 and len(rows[used[0]]) == 1:
        return _in_one_column([row[0] for row in rows], is_data, request)

    # A few lines that an empty one sets apart from a line of names are a title, even with numbers in them.
    for line in used[1:6]:
        names = len(rows[line]) == filled[line] == width and not any(map(is_data, rows[line]))
        if names and not request.symbols and line - 1 not in used and line + 1 in used:
            return line, True

    # The header is the fullest line above the first full line of data.
    usual = median_high(filled[line] for line in used)
    full = [line for line in used if len(rows[line]) >= width and 2 * filled[line] > usual] or used
    first = next((line for line in full if any(map(is_data, rows[line]))), full[0] + 1)
    above = [line for line in used if line < first and len(rows[line]) > 1]
    wanted = {folded(name) for name in request.columns}
    top = max(above, key=lambda line: (filled[line], len(wanted & {*map(folded, rows[line])})), default=first)
    below = rows[next((line for line in full if line > top), top)]

    def differs(column: int, cell: str, under: str) -> bool:
        return is_data(under) and not is_data(cell) and (column == 0 or bool(cell.strip()))

    named = any(map(differs, range(width), rows[top], below)) or not any(map(is_data, rows[top]))
    return top, request.header or named
