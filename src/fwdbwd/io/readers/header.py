"""Telling a table's header from the title above it and from the data below it."""

import re
from collections.abc import Callable
from statistics import median_high, mode

from fwdbwd.data.spellings import DATE, MISSING_NUMBER
from fwdbwd.io.readers.cells import SymbolParser, is_number
from fwdbwd.io.readers.request import Request, folded

Rows = list[list[str]]
_MISTYPED_NUMBER = re.compile(r"[+-]?(inf|infinity|\d[\d.,]*\S?)", re.IGNORECASE)
_FURTHER_ROWS = 3  # of a header


def is_number_or_date(cell: str) -> bool:
    return is_number(cell.strip()) or bool(DATE.fullmatch(cell.strip()))


def data_test(request: Request) -> Callable[[str], bool]:
    """A test for cells that are numbers, dates, missing values or the model's symbols."""
    names = request.names
    parsers = [SymbolParser(symbols, request.missing) for symbols in request.symbols.values()]

    def is_data(cell: str) -> bool:
        text = cell.strip()
        if not text or folded(text) in names:
            return False
        if is_number_or_date(text) or text.lower() in MISSING_NUMBER:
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
    if is_data(first) or (mistyped and len(first) > 1 and not request.names):
        return (top, True) if request.header else (0, False)
    for line in used[:10]:
        if request.mentions([cells[line]]):
            return line, True
    free_text = () in request.symbols.values()
    if not free_text:  # a title is set apart from the header by an empty line
        top = next((line for line in used[1:3] if line - 1 not in used and not is_data(cells[line])), top)
    return top, request.header or not (free_text and cells.count(cells[top]) > 1)


def _has_default_headings(rows: Rows) -> bool:
    """Whether the first row is pandas' 0, 1, ... above fractions, which it never writes without a point."""
    below = [cell.strip() for row in rows[1:] for cell in row if cell.strip().lower() not in MISSING_NUMBER]
    first = " ".join(rows[0]).split()
    counts = first == [str(number) for number in range(len(first))]
    return (
        counts and len(below) > 1 and all(re.fullmatch(r"[-−]?\d+([.,]\d+|\S*e\S+)", cell) for cell in below)
    )


def _starts_with_words(rows: Rows, request: Request) -> bool:
    """Whether the first row is words like those below it, with nothing to mark it as a header."""
    first, *below = (row for row in rows if any(row))
    if not request.symbols or not below or request.mentions(first) or len(first) != len(below[0]):
        return False
    if any(map(is_number_or_date, below[0])):
        return False
    recurs = any(cell and cell == under for row in below for cell, under in zip(first, row, strict=False))
    return recurs or (bool(request.columns) and not request.names and "all" not in request.columns)


def _is_spoilt_data(row: list[str], request: Request) -> bool:
    """Whether a row with a word in it is still mostly data, as when one cell is #DIV/0!."""
    cells = [cell.strip() for cell in row if cell.strip()]
    if request.mentions(row) or not is_number_or_date(row[0]):
        return False
    return bool(DATE.fullmatch(cells[0])) or 2 * sum(map(is_number_or_date, cells)) > len(cells)


def with_further_rows(rows: Rows, top: int) -> tuple[list[str], int]:
    """The headings, and the line after the header. Rows of units or tickers below the first belong to it."""
    headings = list(rows[top])
    below = range(top + 1, min(top + 2 + _FURTHER_ROWS, len(rows)))
    first = next((line for line in below if any(map(is_number_or_date, rows[line]))), top + 1)
    end = top + 1
    for row in rows[end:first]:
        cells = [cell.strip() for cell in row]
        pairs = list(zip(cells, rows[first], strict=False))
        worded = [under for cell, under in pairs if cell.lower() not in MISSING_NUMBER]
        undated = any(DATE.fullmatch(under.strip()) for under in worded)
        follows_another = end > top + 1 and not any(cells[1:])
        if len(headings) < 2 or not (undated or follows_another or sum(map(is_number_or_date, worded)) > 1):
            break
        if cells[0] and not any(cells[1:]):  # pandas gives the name of its index a row of its own
            headings[0] = cells[0]
        end += 1
    return headings, end


def find_header(rows: Rows, request: Request) -> tuple[int, bool]:
    """The line on which the table starts, and whether that line holds the columns' names."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    used = [line for line, count in enumerate(filled) if count]
    if not used or request.header is False:
        return 0, False
    if request.header and request.skip is not None:
        return used[0], True
    top = next((line for line in used if any(map(is_number_or_date, rows[line]))), used[0])
    if (
        (top == used[0] or top - 1 not in used)
        and _has_default_headings(rows[top:])
        and not request.knows_symbols
    ):
        return top, True
    is_data = data_test(request)
    width = mode(len(rows[line]) for line in reversed(used))
    if width == 1 and len(rows[used[0]]) == 1:
        return _in_one_column([row[0] for row in rows], is_data, request)

    usual = median_high(filled[line] for line in used)
    # A spreadsheet pads a title, and the empty row below it, to the width of the table.
    apart = next((line for line in used[1:6] if line - 1 not in used), 0)
    padded = usual > 1 and all(
        filled[line] == 1 and not is_number_or_date(rows[line][0]) for line in used if line < apart
    )
    top = next((line for line in used if len(rows[line]) == width and not (padded and line < apart)), used[0])
    if not request.header and _starts_with_words(rows[top:], request):
        return top, False

    # A few lines that an empty one sets apart from a line of names are a title, even with numbers in them.
    for line in used[1:6]:
        names = (
            len(rows[line]) == width
            and all(map(str.strip, rows[line][1:]))
            and not any(map(is_data, rows[line]))
        )
        if names and not request.symbols and line - 1 not in used and line + 1 in used:
            return line, True

    # The header is the fullest line above the first full line of data.
    full = [line for line in used if len(rows[line]) >= width and 2 * filled[line] > usual] or used
    first = next((line for line in full if any(map(is_data, rows[line]))), full[0] + 1)
    above = [line for line in used if line < first and len(rows[line]) > 1]
    top = max(above, key=lambda line: (filled[line], request.mentions(rows[line])), default=first)
    below = rows[next((line for line in full if line > top), top)]

    def differs(column: int, cell: str, under: str) -> bool:
        return is_data(under) and not is_data(cell) and (column == 0 or bool(cell.strip()))

    named = any(map(differs, range(width), rows[top], below)) or not any(map(is_data, rows[top]))
    return top, request.header or (named and not _is_spoilt_data(rows[top], request))
