"""Writing results to standard output or to a file."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fwdbwd.atomic import replacing
from fwdbwd.readers.choice import listed
from fwdbwd.readers.request import Source

_FORMULA = r"^(\s*(?:=.|[-+@].*[(|!]))"
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x{9f}]"


def note(message: str) -> None:
    print(f"fwdbwd: {message}", file=sys.stderr, flush=True)


def note_columns(source: Source) -> None:
    if source.chosen:
        note(f"took the data from the column headed {listed(list(source.chosen))}")


@contextmanager
def opened(path: str | None) -> Iterator[BinaryIO]:
    if path in (None, "-"):
        yield sys.stdout.buffer
    else:
        with replacing(str(path)) as draft, draft.open("wb") as file:
            yield file


def write_text(path: str | None, text: str) -> None:
    with opened(path) as file:
        file.write(f"{text}\n".encode(errors="backslashreplace"))


def _csv_cells(column: Any, verbatim: bool, alone: bool) -> Any:
    if pa.types.is_dictionary(column.type):
        return _csv_cells(column.dictionary, verbatim, alone).take(column.indices).fill_null("")
    cells = column.cast(pa.string())
    if not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        if not verbatim:  # a leading apostrophe keeps a spreadsheet from running the text
            cells = pc.replace_substring_regex(cells, _FORMULA, r"'\1")
        if any(mark in _content(cells) for mark in (b'"', b",", b"\n", b"\r")):
            quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
            cells = pc.if_else(pc.match_substring_regex(cells, '[",\r\n]'), quoted, cells)
    return cells.fill_null('""' if alone else "")


def _content(cells: Any) -> bytes:
    """The text of all the cells, end to end."""
    _, offsets, data = cells.buffers()
    first, last = np.frombuffer(offsets, np.int32)[[cells.offset, cells.offset + len(cells)]]
    return bytes(data[first:last]) if last > first else b""


def _write_rows(file: BinaryIO, cells: list[Any]) -> None:
    lines = pc.binary_join_element_wise(pc.binary_join_element_wise(*cells, ","), "", "\n")
    if file.isatty():
        lines = pc.replace_substring_regex(lines, _CONTROL, "\ufffd")
    file.write(_content(lines))
    file.flush()


def write_tables(path: str | None, tables: Iterable[pa.Table], verbatim: int = 0) -> None:
    """Write tables with the same columns as one CSV. The first `verbatim` columns came from such a file."""
    with opened(path) as file:
        for number, table in enumerate(tables):
            header = [pa.record_batch([[name] for name in table.column_names], table.column_names)]
            for batch in header * (number == 0) + table.to_batches(1 << 18):
                alone = batch.num_columns == 1
                if len(batch):
                    _write_rows(
                        file,
                        [_csv_cells(c, index < verbatim, alone) for index, c in enumerate(batch.columns)],
                    )
