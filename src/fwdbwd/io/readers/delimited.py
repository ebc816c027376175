"""Delimited text as tables of text cells. Arrow parses it."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fwdbwd.data.spellings import MISSING_NUMBER
from fwdbwd.errors import FwdbwdError
from fwdbwd.io.readers.header import is_number_or_date
from fwdbwd.io.readers.layout import COMMENT, HEAD_LINES, QUOTED, find_layout, is_comment, without_gaps
from fwdbwd.io.readers.request import Request, Tables, folded
from fwdbwd.support.checks import show

VERBATIM = {b"origin": b"text"}  # marks a column whose cells can go back into a text file as they came
_TOP_COMMENTS = re.compile(rb"(?:#.*\n)*+")
_SECOND_TABLE = "if a second table starts there, put it in a file of its own, or reach it with --skip"
_REMARK = r"# +\S"  # a comment that cannot be a hashtag


def _unquote(cells: Any) -> Any:
    if not pc.any(pc.starts_with(cells, '"')).as_py():
        return cells
    inner = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
    return pc.if_else(pc.match_substring_regex(cells, f"^{QUOTED}$"), inner, cells)


class DelimitedText(Tables):
    """Reads blocks of whole lines. In tab-separated text a lone quote is an ordinary character."""

    verbatim = True
    has_comments = has_quotes = True

    def __init__(self, blocks: Iterator[bytes], request: Request) -> None:
        self._blocks = blocks
        first = next(blocks)
        n_comments = len(first) - len(_TOP_COMMENTS.sub(b"", first, count=1))
        lines = first.split(b"\n", HEAD_LINES + first.count(b"\n", 0, n_comments))[:-1]
        self.has_comments &= request.comments is not False
        head = [(line if self.has_quotes else line.replace(b'"', b"'")).decode() for line in lines]
        layout = find_layout(head, request, self.has_comments)
        self.delimiter: str = layout.delimiter
        self.header = layout.header
        self._gap = layout.gap
        self._set_headings(layout.headings)
        self.lines_above = (request.skip or 0) + layout.first_row
        self._first = first[sum(len(line) + 1 for line in lines[: layout.first_row]) :]
        self.regular_rows = float("inf")
        if self.header and self.delimiter == "\t" and list(map(len, layout.title)) == [2]:
            self.sequence_name = layout.title[0][1] or None  # ChromHMM's title is the cell and the chromosome
        holds_symbols = bool(request.symbols) and not request.by and request.blocks is None
        self._keeps_empty_lines = holds_symbols or bool(self.blocks or request.blocks)
        quoted_field = rf'(?:^|(?<={re.escape(self.delimiter)}))"((?:[^"]|"")*+)("?)'
        self._quoted_field = re.compile(quoted_field.encode(), re.MULTILINE)  # its text and its closing quote
        first_cells = [row[0] for row in layout.rows if row[0]]
        self._comments = self._comment_pattern(first_cells, request)
        # Where the first column holds names, # may begin one.
        holds_names = not all(map(is_number_or_date, first_cells)) or {"1", folded(self.headings[0])} & set(
            map(folded, request.by)
        )
        self._doubts_comments = bool(holds_names) and request.comments is None and len(self.headings) > 1
        self._further_header = None
        if layout.header and layout.first_row:
            has_numbers = all(any(map(is_number_or_date, row)) for row in layout.rows[:3])
            names = rb"|(?<=\n\n)[^\d\n]+" * has_numbers
            self._further_header = re.compile(
                rb"\n(%b%b)(?=\n)" % (re.escape(lines[layout.first_row - 1]), names)
            )

    def _comment_pattern(self, first_cells: list[str], request: Request) -> re.Pattern[bytes] | None:
        """Matches comments, and the quoted fields that could hide what looks like one."""
        if not self.has_comments or (first_cells and all(map(is_comment, first_cells))):
            return None
        words = bool(request.symbols) and not all(map(is_number_or_date, first_cells))
        comment = f"^(?P<comment>{_REMARK if words else COMMENT}.*\n)".encode()
        quoted = [] if self.delimiter == "\t" else [self._quoted_field.pattern]
        return re.compile(b"|".join([comment, *quoted]), re.MULTILINE)

    def _set_headings(self, headings: Sequence[str]) -> None:
        self.headings = list(headings)
        metadata = VERBATIM if self.verbatim else None
        self._schema = pa.schema([pa.field(name, pa.string(), metadata=metadata) for name in headings])

    def name_columns(self, names: Sequence[str]) -> None:
        """Give the first columns the names that their format has for them."""
        self._set_headings([*names[: len(self.headings)], *self.headings[len(names) :]])
        self.header = True

    def _without_comments(self, block: bytes) -> bytes:
        if self._comments is None or b"#" not in block:
            return block
        return self._comments.sub(self._unless_a_comment, block)

    def _unless_a_comment(self, found: re.Match[bytes]) -> bytes:
        if not found["comment"]:
            return found[0]
        line = found[0].decode().rstrip("\n")
        fields = without_gaps(line, self._gap) if self._gap else line
        is_whole = fields.count(self.delimiter) >= len(self.headings) - 1
        if self._doubts_comments and is_whole and re.match(r'"?#[^\s#]', line):
            raise FwdbwdError(f"{show(line)} could be a row or a comment; say --no-comments or --comments")
        return b""

    def _refuse_ragged(self, row: Any) -> str:
        if row.text.strip(f' \t"{self.delimiter}') and not (self.has_comments and is_comment(row.text)):
            self._ragged = row
            return "error"
        return "skip"

    def _parse(self, block: bytes, first_line: int) -> pa.Table:
        names = [str(number) for number in range(len(self.headings))]
        tabs = self.delimiter == "\t"
        one_column = sum(bool(heading.strip()) for heading in self.headings) <= 1
        rows = self._without_comments(block)
        self.n_comments += block.count(b"\n") - rows.count(b"\n") if rows is not block else 0
        if self._gap:
            rows = without_gaps(rows.decode(), self._gap).encode()
            block = without_gaps(block.decode(), self._gap).encode() if b"#" in block else rows
        if self._keeps_empty_lines and (b" \n" in rows or b"\t\n" in rows):
            rows = re.sub(rb"(?m)^[ \t]+$", b"", rows)
        if not rows:
            return self._schema.empty_table()
        self._ragged = None
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(rows),
                pyarrow.csv.ReadOptions(column_names=names, block_size=len(block) + 1, use_threads=False),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter,
                    quote_char=False if tabs else '"',
                    newlines_in_values=True,
                    ignore_empty_lines=not (one_column or self._keeps_empty_lines),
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
            above = (b"\n" + block).partition(f"\n{text}\n".encode())[0]
            line, follows_a_gap = first_line + above.count(b"\n"), above.endswith(b"\n")
            raise FwdbwdError(
                f"line {line} has {found} field(s) where the table has {len(names)}: {show(text)} "
                f"({_SECOND_TABLE if follows_a_gap else 'see --delimiter and --skip'})"
            ) from None
        return pa.table(
            [_unquote(cells) if tabs and self.has_quotes else cells for cells in table.columns],
            schema=self._schema,
        )

    def _whole_records(self) -> Iterator[bytes]:
        """The blocks, joined where one ends inside quotes."""
        held: list[bytes] = []
        for block in chain([self._first], self._blocks):
            held.append(block)
            if self.delimiter != "\t" and (len(held) > 1 or b'"' in block):
                if b'"' not in block:
                    continue
                fields = self._quoted_field.findall(self._without_comments(b"".join(held)))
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

    def _refuse_a_second_table(self, block: bytes, first_line: int) -> None:
        """It opens with the same header or, among numbers, with a line of names below an empty one."""
        for found in self._further_header.finditer(b"\n" + block) if self._further_header else ():
            cells = [cell.strip(' "').lower() for cell in found[1].decode().split(self.delimiter)]
            if len(set(cells) - set(MISSING_NUMBER)) > 1 and not is_comment(cells[0]):
                line = first_line + block.count(b"\n", 0, found.start(1) - 1)
                raise FwdbwdError(f"line {line} looks like another header ({_SECOND_TABLE})")

    def tables(self) -> Iterator[pa.Table]:
        first_line = self.lines_above + 1  # now, as a row of units may be added to those lines later
        n_lines = n_rows = 0
        for block in filter(None, self._whole_records()):
            self._refuse_a_second_table(block, first_line + n_lines)
            table = self._parse(block, first_line + n_lines)
            n_new = block.count(b"\n")
            if len(table) < n_new and self.delimiter != "\t" and b'"' in block:
                self._refuse_stray_quotes(self._without_comments(block), first_line + n_lines)
            n_lines += n_new
            if n_lines != n_rows + len(table):
                self.regular_rows = min(self.regular_rows, n_rows)
            n_rows += len(table)
            yield table
