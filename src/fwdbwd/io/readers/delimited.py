"""Delimited text as tables of text cells. The standard library sniffs the delimiter, and Arrow parses."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fwdbwd.errors import FwdbwdError
from fwdbwd.io.readers.header import data_test, find_header
from fwdbwd.io.readers.request import Request, Tables
from fwdbwd.support.checks import show

VERBATIM = {b"origin": b"text"}  # marks a column whose cells can go back into a text file as they came
_HEAD_LINES = 200
_SNIFFED_LINES = 10
_WRAPPED_LINES = 10
_NO_DELIMITER = "\x1f"
_QUOTED = r'"((?:[^"]|"")*)"'


def _sniff(lines: list[str]) -> str:
    """The delimiter of the first lines that agree on one. Lines above those are a title."""
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ";", "|", ","]  # a comma beside any of the others is a decimal mark
    bare = [re.sub(f"{_QUOTED}|['\"]", "", line) for line in lines if line.strip()]
    for top in range(min(max(len(bare) - 1, 1), _SNIFFED_LINES * 2)):
        with suppress(csv.Error):
            return sniffer.sniff(
                "\n".join(bare[top : top + _SNIFFED_LINES]), "".join(sniffer.preferred)
            ).delimiter
    shared = (mark for mark in sniffer.preferred if len(bare) > 1 and mark in bare[0] and mark in bare[1])
    return next(shared, _NO_DELIMITER) if not re.search(r"\d", "".join(bare[:1])) else _NO_DELIMITER


def reaches_data(head: bytes, request: Request) -> bool:
    """Whether the lines so far are enough to tell the layout: the last has a number, a date or a symbol."""
    lines, is_data = head.decode().splitlines()[request.skip or 0 :], data_test(request)
    cells = re.split(r'[,;|\t"]', lines[-1]) if lines else []
    return len(lines) > _SNIFFED_LINES or any(map(is_data, cells)) or head.startswith(b">")


def _grouped(lines: list[str], reach: int) -> Iterator[list[str]]:
    """Each line alone, unless it opens a quote that one of the next few closes."""
    start = 0
    while start < len(lines):
        odd = [place for place, line in enumerate(lines[start : start + reach]) if line.count('"') % 2]
        size = odd[1] + 1 if len(odd) > 1 and odd[0] == 0 else 1
        yield lines[start : start + size]
        start += size


def _unquote(cells: Any) -> Any:
    if not pc.any(pc.starts_with(cells, '"')).as_py():
        return cells
    inner = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
    return pc.if_else(pc.match_substring_regex(cells, f"^{_QUOTED}$"), inner, cells)


class DelimitedText(Tables):
    """Reads blocks of whole lines. In tab-separated text a lone quote is an ordinary character."""

    def __init__(self, blocks: Iterator[bytes], request: Request) -> None:
        self._blocks = blocks
        first = next(blocks)
        lines = first.split(b"\n", _HEAD_LINES + (request.skip or 0))[:-1]
        head = [line.decode() for line in lines[request.skip or 0 :]]
        self.delimiter: str = request.delimiter or _sniff(head)
        rows, starts = self._split(head)
        top, self.header = find_header(rows, request)
        if top and not self.header and not request.delimiter:
            self.delimiter = _NO_DELIMITER  # the commas are inside the values of a single column
            rows, starts = self._split(head)
            top, self.header = find_header(rows, request)
        top = top if self.header else 0  # lines above a table without a header are not known to be a title
        cells = rows[top] if rows else [""]
        self.headings = cells if self.header else [str(number + 1) for number in range(len(cells))]
        self._schema = pa.schema([pa.field(name, pa.string(), metadata=VERBATIM) for name in self.headings])
        self.lines_above = (request.skip or 0) + starts[top + self.header]
        self._first = first[sum(len(line) + 1 for line in lines[: self.lines_above]) :]
        self.regular_rows = float("inf")
        self._quoted_field = re.compile(  # its text, and its closing quote if it has one
            rf'(?:^|(?<={re.escape(self.delimiter)}))"((?:[^"]|"")*+)("?)'.encode(), re.MULTILINE
        )

    def _split(self, lines: list[str]) -> tuple[list[list[str]], list[int]]:
        """The records, which may wrap inside quotes, and the line on which each starts."""
        rows, starts = [], [0]
        try:
            for group in _grouped(lines, 0 if self.delimiter == "\t" else _WRAPPED_LINES):
                reader = csv.reader((f"{line}\n" for line in group), delimiter=self.delimiter)
                above = starts[-1]
                for row in reader:
                    rows.append([cell.rstrip("\n") for cell in row] or [""])
                    starts.append(above + reader.line_num)
        except csv.Error as error:
            raise FwdbwdError(f"it is not a table: {error}") from None
        return rows, starts

    def _refuse_ragged(self, row: Any) -> str:
        if row.text.strip(f' \t"{self.delimiter}'):
            self._ragged = row
            return "error"
        return "skip"

    def _parse(self, block: bytes, first_line: int) -> pa.Table:
        names, tabs = [str(number) for number in range(len(self.headings))], self.delimiter == "\t"
        self._ragged = None
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(block),
                pyarrow.csv.ReadOptions(column_names=names, block_size=len(block) + 1, use_threads=False),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter,
                    quote_char=False if tabs else '"',
                    newlines_in_values=True,
                    ignore_empty_lines=sum(bool(heading.strip()) for heading in self.headings) > 1,
                    invalid_row_handler=self._refuse_ragged,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=False,
                ),
            )
        except pa.ArrowInvalid:
            if self._ragged is None:
                raise
            text, found = self._ragged.text, self._ragged.actual_columns
            line = first_line + (b"\n" + block).partition(f"\n{text}\n".encode())[0].count(b"\n")
            raise FwdbwdError(
                f"line {line} has {found} field(s) where the table has {len(names)}: {show(text)} "
                "(see --delimiter and --skip)"
            ) from None
        return pa.table([_unquote(cells) if tabs else cells for cells in table.columns], schema=self._schema)

    def _whole_records(self) -> Iterator[bytes]:
        """The blocks, joined where one ends inside quotes."""
        held: list[bytes] = []
        for block in chain([self._first], self._blocks):
            held.append(block)
            if self.delimiter != "\t" and (len(held) > 1 or b'"' in block):
                fields = self._quoted_field.findall(b"".join(held)) if b'"' in block else [(b"", b"")]
                if fields and not fields[-1][1]:
                    continue
            yield b"".join(held)
            held.clear()
        if held:
            raise FwdbwdError("a quoted field is never closed")

    def _refuse_stray_quotes(self, block: bytes, first_line: int) -> None:
        """Two cells that each open with a quote read as one field, which swallows the rows between them."""
        delimiter = self.delimiter.encode()
        for field in self._quoted_field.finditer(block):
            text, following = field[1], block[field.end() : field.end() + 1]
            ditto_marks = text.startswith(b"\n") and text.endswith(delimiter)
            if b"\n" in text and (following not in delimiter + b" \n" or ditto_marks):
                line = first_line + block.count(b"\n", 0, field.start())
                raise FwdbwdError(f"line {line} opens a quote and does not close it; close or remove it")

    def tables(self) -> Iterator[pa.Table]:
        first_line = self.lines_above + 1  # now, as a row of units may be added to those lines later
        n_lines = n_rows = 0
        for block in filter(None, self._whole_records()):
            table = self._parse(block, first_line + n_lines)
            n_new = block.count(b"\n")
            if len(table) < n_new and self.delimiter != "\t" and b'"' in block:
                self._refuse_stray_quotes(block, first_line + n_lines)
            n_lines += n_new
            if n_lines != n_rows + len(table):
                self.regular_rows = min(self.regular_rows, n_rows)
            n_rows += len(table)
            yield table
