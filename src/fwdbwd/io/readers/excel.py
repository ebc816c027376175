"""A sheet of an .xlsx workbook. It is read as the CSV that it would be, so titles and units are alike."""

import csv
import io
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime, time, timedelta
from functools import partial
from itertools import chain, islice
from typing import Any

from fwdbwd.data.columns import listed
from fwdbwd.errors import FwdbwdError
from fwdbwd.io.readers.decoding import skipping
from fwdbwd.io.readers.delimited import DelimitedText
from fwdbwd.io.readers.request import Request, folded
from fwdbwd.support.checks import show

_BLOCK_ROWS = 1 << 16


def _rows(sheet: Any, values_only: bool = True) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # some programs write them wrongly
    yield from sheet.iter_rows(values_only=values_only)


def _chosen_sheet(workbook: Any, name: str | None) -> Any:
    sheets = workbook.worksheets
    if name is not None:
        named = [sheet for sheet in sheets if folded(sheet.title) == folded(name)]
        if not named:
            titles = listed(sheet.title for sheet in sheets)
            raise FwdbwdError(f"there is no sheet {show(name)}; the sheets are {titles}")
        return named[0]
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    filled = [sheet for sheet in visible if any(cell is not None for row in _rows(sheet) for cell in row)]
    if not filled:
        raise FwdbwdError("it is empty")
    if len(filled) > 1:
        titles = listed(sheet.title for sheet in filled)
        raise FwdbwdError(f"the sheets {titles} hold data; choose one with --sheet NAME")
    return filled[0]


def _values(load: Callable[..., Any], name: str | None) -> list[tuple[Any, ...]]:
    """A formula that no spreadsheet has worked out has no value, and must not pass for a missing one."""
    sheet = _chosen_sheet(load(data_only=True), name)
    rows = []
    blanks = set()
    for row in _rows(sheet, values_only=False):
        rows.append(tuple(cell.value for cell in row))
        for cell in row:
            if cell.value is None and cell.data_type == "n" and hasattr(cell, "coordinate"):
                blanks.add(cell.coordinate)
    if blanks:
        for cell in chain.from_iterable(_rows(load(data_only=False)[sheet.title], values_only=False)):
            if cell.data_type == "f" and cell.coordinate in blanks:
                raise FwdbwdError(
                    f"the formula in {cell.coordinate} has no stored result; "
                    "open the workbook in a spreadsheet and save it"
                )
    return rows


def _read(stream: Any, name: str | None) -> list[tuple[Any, ...]]:
    try:
        import openpyxl
    except ImportError:
        raise FwdbwdError("reading .xlsx needs openpyxl: pip install 'fwdbwd[excel]'") from None
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and other things that are not data
            return _values(partial(openpyxl.load_workbook, stream, read_only=True), name)
    except (FwdbwdError, MemoryError):
        raise
    except Exception as error:  # the zip, XML and cell readers each fail in their own way
        raise FwdbwdError(
            f"it is a zip archive, but not a whole .xlsx workbook; if a .zip or .npz, unpack it ({error})"
        ) from None


def _blocks(rows: list[tuple[Any, ...]]) -> Iterator[bytes]:
    used = sorted({place for row in rows for place, cell in enumerate(row) if cell is not None})
    timed = {
        place
        for row in rows
        for place, cell in enumerate(row)
        if isinstance(cell, datetime) and cell.time() != time()
    }

    def cell_at(row: tuple[Any, ...], place: int) -> Any:
        cell = row[place] if place < len(row) else None
        if isinstance(cell, timedelta):  # Python would write 1 day, 2:00:00
            hours, rest = divmod(cell, timedelta(hours=1))
            return f"{hours}{str(rest).removeprefix('0')}"
        return cell.date() if isinstance(cell, datetime) and place not in timed else cell

    remaining = iter(rows)
    while part := list(islice(remaining, _BLOCK_ROWS)):
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        for row in part:
            cells = [cell_at(row, place) for place in used]
            writer.writerow(cells if any(cell is not None for cell in cells) else [])
        yield text.getvalue().encode()


class ExcelSheet(DelimitedText):
    verbatim = False  # text in a cell may look like a formula
    row_word = "row"

    def __init__(self, stream: Any, request: Request) -> None:
        rows = _read(stream, request.sheet)
        if not rows:
            raise FwdbwdError("it is empty")
        super().__init__(skipping(_blocks(rows), request.skip or 0), replace(request, delimiter=","))
