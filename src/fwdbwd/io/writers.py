"""Writing tables as CSV, TSV, JSON, BED or Parquet."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fwdbwd.engine.threads import in_order
from fwdbwd.io.readers.cells import as_text
from fwdbwd.io.readers.delimited import VERBATIM

_FORMULA = r"^\s*[-+=@]."
_SIGNED_NUMBER = r"(?i)^\s*[-+]((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|\d+ days .\d[\d:.]*)$"
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x{9f}]"
_BATCH_ROWS = 1 << 18


def _content(cells: Any) -> bytes:
    """The text of all the cells, end to end."""
    _, offsets, data = cells.buffers()
    first, last = np.frombuffer(offsets, np.int32)[[cells.offset, cells.offset + len(cells)]]
    return bytes(data[first:last]) if last > first else b""


def _is_number(column: Any) -> bool:
    return bool(pa.types.is_floating(column.type) or pa.types.is_integer(column.type))


def _each_value(column: Any, convert: Callable[[Any], Any]) -> Any:
    return (
        convert(column.dictionary).take(column.indices)
        if pa.types.is_dictionary(column.type)
        else convert(column)
    )


def _delimited_cells(column: Any, delimiter: str, verbatim: bool) -> Any:
    cells = as_text(column)
    if _is_number(column):
        return cells
    if not verbatim:  # a leading apostrophe keeps a spreadsheet from running the text
        runs = pc.and_not(
            *(pc.match_substring_regex(cells, pattern) for pattern in (_FORMULA, _SIGNED_NUMBER))
        )
        cells = pc.if_else(runs, pc.binary_join_element_wise("'", cells, ""), cells)
    special, content = f'"\r\n{delimiter}', _content(cells)
    if not any(mark in content for mark in special.encode()):
        return cells
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, f"[{special}]"), quoted, cells)


def _json_cells(column: Any) -> Any:
    cells = as_text(column)
    if pa.types.is_floating(column.type):  # JSON has no infinity, so that goes in quotes
        return pc.if_else(pc.is_finite(column), cells, pc.binary_join_element_wise('"', cells, '"', ""))
    if _is_number(column) or pa.types.is_boolean(column.type):
        return cells
    if pc.any(pc.match_substring_regex(cells, r'["\\\x00-\x1f]')).as_py():
        return pa.array([json.dumps(cell, ensure_ascii=False) for cell in cells.to_pylist()])
    return pc.binary_join_element_wise('"', cells, '"', "")


def _batches(tables: Iterable[pa.Table]) -> Iterator[Any]:
    return (batch for table in tables for batch in table.to_batches(_BATCH_ROWS) if len(batch))


def _write_lines(file: BinaryIO, parts: list[Any], skipped: int = 0) -> None:
    lines = pc.binary_join_element_wise(*parts, "")
    if file.isatty():
        lines = pc.replace_substring_regex(lines, _CONTROL, "\ufffd")
    file.write(_content(lines)[skipped:])
    file.flush()


def _delimited_parts(batch: Any, delimiter: str) -> list[Any]:
    def cells(index: int) -> Any:
        text = _each_value(
            batch[index],
            partial(
                _delimited_cells, delimiter=delimiter, verbatim=batch.schema.field(index).metadata == VERBATIM
            ),
        )
        return text.fill_null('""' if batch.num_columns == 1 else "")

    parts: list[Any] = []
    in_order(cells, range(batch.num_columns), lambda _, text: parts.extend([text, delimiter]))
    return [*parts[:-1], "\n"]


def _write_delimited(delimiter: str, file: BinaryIO, tables: Iterable[pa.Table]) -> None:
    for number, table in enumerate(tables):
        header = pa.table(
            [[name] for name in table.column_names],
            schema=pa.schema([f.with_type(pa.string()) for f in table.schema]),
        )
        for batch in _batches([header, table] if number == 0 else [table]):
            _write_lines(file, _delimited_parts(batch, delimiter))


def _write_json(file: BinaryIO, tables: Iterable[pa.Table]) -> None:
    file.write(b"[")
    for number, batch in enumerate(_batches(tables)):
        parts: list[Any] = []
        for index, (name, column) in enumerate(zip(batch.column_names, batch.columns, strict=True)):
            name = f"{name}_{index + 1}" if name in batch.column_names[:index] else name
            key = (", " if parts else ",\n{") + json.dumps(name, ensure_ascii=False) + ": "
            parts += [key, _each_value(column, _json_cells).fill_null("null")]
        _write_lines(file, [*parts, "}"], skipped=number == 0)
    file.write(b"\n]\n")


def _write_bed(file: BinaryIO, tables: Iterable[pa.Table]) -> None:
    """Tables of BED's own four columns."""
    for batch in _batches(tables):
        cells = [
            _delimited_cells(pc.replace_substring_regex(as_text(f), r'[\s"]', "_"), "\t", False)
            for f in batch.columns
        ]
        _write_lines(file, [pc.binary_join_element_wise(*cells, "\t"), "\n"])


def _write_parquet(file: BinaryIO, tables: Iterable[pa.Table]) -> None:
    from pyarrow import parquet

    rest = iter(tables)
    first = next(rest)
    repetitive = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with parquet.ParquetWriter(file, first.schema, use_dictionary=repetitive) as writer:
        writer.write_table(first)
        for table in rest:
            writer.write_table(table)


WRITERS: dict[str, Callable[[BinaryIO, Iterable[pa.Table]], None]] = {
    "csv": partial(_write_delimited, ","),
    "tsv": partial(_write_delimited, "\t"),
    "json": _write_json,
    "bed": _write_bed,
    "parquet": _write_parquet,
}
