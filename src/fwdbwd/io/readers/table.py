"""Observations from the rows of a table."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from fwdbwd.data.clocks import Rows
from fwdbwd.data.columns import SAMPLE_ROWS, listed
from fwdbwd.data.spellings import MISSING
from fwdbwd.data.values import Coded, Columns, Values, as_array, missing_rows
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.io.readers.bins import Bins
from fwdbwd.io.readers.cells import NumberParser, SymbolParser, as_text, is_number, without_missing
from fwdbwd.io.readers.plan import Plan, empty_rows
from fwdbwd.io.readers.request import Request, Tables, folded
from fwdbwd.io.readers.source import Batch, Source
from fwdbwd.support.checks import Floats, show

_TOTAL = re.compile(r"((grand )?totals?|sum|average|mean):?")
_BLOCK = "block"


def _holds_units(table: pa.Table, columns: list[int]) -> bool:
    """Whether the first row has neither a time nor a value, as when a dash stands for no unit."""
    return len(table) > 1 and all((table[column][0].as_py() or "").strip() in ("", "-") for column in columns)


def _holds_words(cells: Any, request: Request) -> bool:
    """Or dates or truth values, which a formula does not take for numbers."""
    texts = without_missing(as_text(cells[:SAMPLE_ROWS]), request.missing).drop_null()[:100].to_pylist()
    numbers = [text for text in texts if is_number(text) and not re.fullmatch(r"\d+\.\d\d?\.\d+", text)]
    return 2 * len(numbers) < len(texts)


def _with_truth_values(column: Values) -> Values:
    if not (isinstance(column, Coded) and {symbol.lower() for symbol in column.symbols} <= {"true", "false"}):
        return column
    codes = np.array([*(symbol.lower() == "true" for symbol in column.symbols), -1], np.int32)
    return Coded(codes[column.codes], (False, True))


class _Blocks:
    """Numbers the runs of rows between empty lines, from table to table."""

    def __init__(self) -> None:
        self.count = 0
        self._after_gap = True

    def numbers(self, empty: Any) -> Rows:
        """The block of each row that is not empty."""
        opens = (~empty & np.append(self._after_gap, empty[:-1]))[~empty]
        numbers = self.count - 1 + np.cumsum(opens)
        self.count += int(opens.sum())
        self._after_gap = bool(empty[-1])
        return np.asarray(numbers)


class _Keys:
    """Numbers the sequences that some columns name together, from table to table."""

    def __init__(self) -> None:
        self.numbers_of: dict[tuple[str, ...], int] = {}
        self.firsts: list[pa.Table] = []  # the first cells of each, if they are not text

    def numbers(self, table: pa.Table) -> Rows:
        """An empty cell is the name None."""
        columns = [SymbolParser((), (), blanks=[""]).in_order_of_appearance(cells) for cells in table.columns]
        codes = np.zeros(len(table), np.intp)
        for column in columns:  # in order of first appearance
            codes = (
                pa.array(codes * (len(column.symbols) + 1) + column.codes)
                .dictionary_encode()
                .indices.to_numpy()
                .astype(np.intp)
            )
        rows = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
        n_known, names = (
            len(self.numbers_of),
            zip(*(as_array(column[rows]) for column in columns), strict=True),
        )
        numbers = np.array(
            [self.numbers_of.setdefault(name, len(self.numbers_of)) for name in names], np.intp
        )
        if not all(map(pa.types.is_string, table.schema.types)):
            self.firsts.append(table.take(rows[numbers >= n_known]))
        return np.asarray(numbers[codes])


class TableSource(Source):
    plan: Plan

    def __init__(self, file: Tables, request: Request) -> None:
        if file.holds_symbols and request.family_is_open:
            request = replace(request, symbols=request.symbols | {None: ()})
        self._file = file
        self._request = request
        self._in_blocks = file.blocks and not request.by if request.blocks is None else request.blocks
        self._keys = _Keys()
        self._bins: Bins | None = None
        self.names = []
        self.sequence_name = file.sequence_name
        self.half_open = file.intervals is not None
        if self._in_blocks and not file.delimiter:
            raise FwdbwdError("--blocks is for text with empty lines between its sequences; use --by NAME")

    def place(self, row: int, sequence: int, step: int) -> str:
        file = self._file
        if self._bins and self._bins.n_bins > self._bins.n_rows:
            return f"bin {row + 1}"
        return (
            f"{file.row_word} {file.lines_above + row + 1}"
            if row < file.regular_rows
            else f"data row {row + 1}"
        )

    def keys(self) -> pa.Table:
        return pa.concat_tables(self._keys.firsts) if self._keys.firsts else super().keys()

    def _empty(self, table: pa.Table) -> Any:
        return empty_rows(table) if self._file.delimiter else np.zeros(len(table), bool)

    def _sample(self, tables: list[pa.Table]) -> tuple[pa.Table, Rows | None]:
        """The first rows that are not empty, and their sequences."""
        table = pa.concat_tables(tables).slice(0, SAMPLE_ROWS)
        empty = self._empty(table)
        if empty.any():
            table = table.filter(~empty)
        if self._in_blocks:
            return table, _Blocks().numbers(empty)
        return table, _Keys().numbers(table.select(self.plan.by)) if self.plan.by else None

    def _settle(self, tables: Iterator[pa.Table]) -> list[pa.Table]:
        """Make the plan. Returns the tables that were read to make it."""
        request = self._request
        first: list[pa.Table] = []
        n_rows = 0
        for table in tables:
            if not first:
                self.plan = Plan(self._file, request, table.column_names)
            first.append(table)
            n_rows += len(table)
            if n_rows >= SAMPLE_ROWS or (
                request.live and not self.plan.needs_more_rows(*self._sample(first))
            ):
                break
        if not first:
            return []
        plan = self.plan
        plan.settle(*self._sample(first))
        headings = first[0].column_names
        chosen = [headings[place].strip() for place in plan.observed]
        if (
            plan.by_rule
            and self._file.header
            and list(map(folded, chosen)) != list(map(folded, request.remembered))
        ):
            self.notes = [f"took the data from the column headed {listed(chosen)}"]
        self.notes = [*self.notes, *plan.warnings]
        self.names_columns = self._file.header or len(headings) > len(chosen) or chosen != headings
        self.headings = [heading.strip() for heading in headings]
        self.by = (_BLOCK,) if self._in_blocks else tuple(headings[place] for place in plan.by)
        if plan.times and self._file.delimiter and _holds_units(first[0], [*plan.times, *plan.observed]):
            first[0] = first[0].slice(1)
            self._file.lines_above += 1
        if plan.intervals and request.bins and request.time is None:
            sample, groups = self._sample(first)
            groups = np.zeros(len(sample), np.intp) if groups is None else groups
            self._bins = Bins(*self._edges(sample), groups, self.half_open, request.bin_size)
            self.bin_size = self._bins.size
            if plan.clock and plan.times == [plan.intervals[0]] and self._bins.cuts_some:
                scales = tuple(replace(scale, step=self.bin_size) for scale in plan.clock.scales)
                plan.clock = plan.clock._replace(scales=scales)
        return first

    def _refusing_blocks(self, tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
        """An empty line among symbols may end a sentence, be a missing step, or mean nothing."""
        blocks = _Blocks()
        n_rows = 0
        for table in tables:
            empty = self._empty(table)
            numbers = blocks.numbers(empty)
            if blocks.count > 1:
                row = n_rows + int(np.flatnonzero(~empty)[np.argmax(numbers > 0)])
                raise FwdbwdError(
                    f"an empty line comes before {self.place(row, 0, 0)}; say --blocks if each block of "
                    "lines is a sequence, or --no-blocks if they are all one"
                )
            n_rows += len(table)
            yield table

    def _with_missing_steps(self, tables: Iterator[pa.Table]) -> Iterator[tuple[pa.Table, None]]:
        """Where every column is data, an empty row is a missing step, except at the very end."""
        held: list[pa.Table] = []
        for table in tables:
            filled = np.flatnonzero(~self._empty(table))
            end = int(filled[-1]) + 1 if len(filled) else 0
            if end:
                yield pa.concat_tables([*held, table.slice(0, end)]), None
                held.clear()
            held.append(table.slice(end))

    def _without_empty_rows(self, tables: Iterator[pa.Table]) -> Iterator[tuple[pa.Table, Rows | None]]:
        blocks = _Blocks()
        n_rows = 0
        for table in tables:
            empty = self._empty(table)
            numbers = blocks.numbers(empty) if self._in_blocks else None
            if empty.any():
                self._file.regular_rows = min(self._file.regular_rows, n_rows + int(empty.argmax()))
                table = table.filter(~empty)
            n_rows += len(table)
            if len(table):
                yield table, numbers

    def _parser(self, name: str, first_cells: Any) -> NumberParser | SymbolParser:
        symbols = self._request.symbols_of(name)
        if name in self._request.covariates and _holds_words(first_cells, self._request):
            symbols = ()  # the levels of a factor, or dates
        if symbols is None:
            return self.plan.number_parser()
        if self._file.holds_symbols:  # in a corpus, "null" is a word
            return SymbolParser(symbols, self._request.missing, [""])
        blanks = [text for text in MISSING if symbols or text != "none"]  # it may well be a category
        return SymbolParser(symbols, self._request.missing, blanks)

    def _edges(self, table: pa.Table) -> tuple[Floats, Floats]:
        assert self.plan.intervals
        try:
            starts, ends = (self.plan.number_parser()(table[place]) for place in self.plan.intervals)
        except StepError as error:
            raise FwdbwdError(f"the coordinate {error.problem}") from None
        return starts, ends

    def _steps(self, tables: Iterator[pa.Table], places: dict[str, int]) -> Iterator[tuple[pa.Table, Any]]:
        request = self._request
        all_symbols = all(request.symbols_of(name) is not None for name in self.plan.data_names())
        may_be_sentences = all_symbols and not self.by and not self.plan.times
        if may_be_sentences and request.blocks is None and self._file.delimiter:
            tables = self._refusing_blocks(tables)
        if not self.by and len(places) >= sum(map(bool, self.headings)):
            return self._with_missing_steps(tables)
        return self._without_empty_rows(tables)

    def batches(self) -> Iterator[Batch]:
        tables = filter(len, self._file.tables())
        first = self._settle(tables)
        if not first:
            return
        places = self.plan.data_names() | self.plan.others
        parsers = {name: self._parser(name, first[0][place]) for name, place in places.items()}
        n_rows = 0
        for table, sequences in self._steps(chain(first, tables), places):
            self.plan.refuse_late_values(table)
            values: dict[str, Values] = {}
            try:
                for name, parse in parsers.items():
                    column = places[name]
                    values[name] = parse(table[column])
                    if name in self._request.covariates:
                        values[name] = _with_truth_values(values[name])
                if self.plan.by and not self._in_blocks:
                    sequences = self._keys.numbers(table.select(self.plan.by))
                    n_known, self.names = len(self.names), list(self._keys.numbers_of)
                    for number in (
                        number for number in range(n_known, len(self.names)) if None in self.names[number]
                    ):
                        column = self.plan.by[self.names[number].index(None)]
                        raise StepError(
                            "is empty, so the row belongs to no sequence",
                            np.argmax(sequences == number).item(),
                        )
            except StepError as error:
                place = self.place(n_rows + error.step, 0, 0)
                raise FwdbwdError(f"{place}, column {show(self.headings[column])}: {error.problem}") from None
            if self._in_blocks:
                self.names += zip(range(len(self.names) + 1, sequences[-1] + 2), strict=True)
                table = table.append_column(_BLOCK, pa.array(sequences + 1))
            n_rows += len(table)
            batch = Batch(table, Columns(values), sequences)
            if self._bins and self.plan.intervals:
                yield from self._bins.expanded(batch, self.plan.intervals, *self._edges(table))
            else:
                yield batch
        if self._bins and self._bins.n_bins > self._bins.n_rows:
            self.notes = [
                *self.notes,
                f"its intervals differ in width, so each bin of {self._bins.size:.0f} is a step",
            ]
        if n_rows and min(places.values()) > 0 and not self._in_blocks and 0 not in self.plan.by:
            self._refuse_totals(table, missing_rows(Columns(values)), n_rows)
        if self._file.n_comments:
            self.notes = [*self.notes, f"passed over {self._file.n_comments:,} line(s) that start with #"]

    def _refuse_totals(self, last: pa.Table, is_missing: Any, n_rows: int) -> None:
        row = -1 - int(is_missing[::-1].argmin())  # notes may follow it
        cell = str(last[0][row].as_py())
        if _TOTAL.fullmatch(folded(cell)):
            place = self.place(n_rows + row, 0, 0)
            raise FwdbwdError(f"{place} is a row of totals ({show(cell)}), not a step; remove it")
