"""Observations from the rows of a table."""

import re
from collections.abc import Iterator
from functools import reduce
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fwdbwd.data.values import Columns, Values
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.io.readers.cells import MISSING, NumberParser, SymbolParser
from fwdbwd.io.readers.choice import data_columns, find_column, time_columns
from fwdbwd.io.readers.request import Batch, Request, Source, Tables, folded
from fwdbwd.support.checks import show

_TOTAL = re.compile(r"((grand )?totals?|sum|average|mean):?")


def _empty_rows(table: pa.Table) -> np.ndarray:
    if not all(column.null_count for column in table.columns):
        return np.zeros(len(table), bool)
    return np.asarray(reduce(pc.and_, (column.is_null() for column in table.columns)))


def _holds_units(table: pa.Table, columns: list[int]) -> bool:
    """Whether the first row has neither a time nor a value, as when a dash stands for no unit."""
    return len(table) > 1 and all((table[column][0].as_py() or "").strip() in ("", "-") for column in columns)


class TableSource(Source):
    def __init__(self, file: Tables, request: Request) -> None:
        self._file, self._request, self.names = file, request, []

    def place(self, row: int, sequence: int, step: int) -> str:
        return (
            f"line {self._file.lines_above + row + 1}"
            if row < self._file.regular_rows
            else f"data row {row + 1}"
        )

    def _steps(self, tables: Iterator[pa.Table], all_data: bool) -> Iterator[pa.Table]:
        """The tables without their empty rows. Where every column is data, a gap is a missing step."""
        held: list[pa.Table] = []
        n_rows = 0
        for table in tables:
            empty = _empty_rows(table) if self._file.delimiter else np.zeros(len(table), bool)
            if all_data:  # only the empty rows at the very end are dropped
                end = len(table) - (int(np.argmin(np.append(empty[::-1], False))) if empty[-1:].any() else 0)
                if end:
                    yield pa.concat_tables([*held, table.slice(0, end)])
                    held.clear()
                held.append(table.slice(end))
            elif not empty.all():
                if empty.any():
                    self._file.regular_rows = min(self._file.regular_rows, n_rows + int(empty.argmax()))
                yield table.filter(~empty) if empty.any() else table
                n_rows += int((~empty).sum())

    def _parser(self, name: str) -> NumberParser | SymbolParser:
        request, symbols = self._request, self._request.symbols_of(name)
        if symbols is None:
            return NumberParser(request.missing, request.decimal, commas_likely=self._file.delimiter == ";")
        blanks = [text for text in MISSING if symbols or text != "none"]  # it may well be a category
        return SymbolParser(symbols, request.missing, blanks)

    def batches(self) -> Iterator[Batch]:
        tables, request = self._file.tables(), self._request
        sample = next(tables, None)
        if sample is None:
            return
        places = data_columns(sample, request, self._file.header)
        headings = [sample.column_names[place].strip() for place in places.values()]
        if self._file.header and list(map(folded, headings)) != list(map(folded, request.columns)):
            self.chosen = headings
        self.has_header = self._file.header
        observed = set(places.values())
        places |= {name: find_column(sample.column_names, name) for name in request.covariates}
        parsers = {name: self._parser(name) for name in places}
        if request.by is not None:
            places[request.by] = find_column(sample.column_names, request.by)
            self.by = sample.column_names[places[request.by]]
        self.times = time_columns(
            sample, request, taken=observed | {places[request.by]} if request.by else observed
        )
        self.time_heading = sample.column_names[self.times[0]].strip() if self.times else None
        if self.times and self._file.delimiter and _holds_units(sample, [*self.times, *observed]):
            sample, self._file.lines_above = sample.slice(1), self._file.lines_above + 1
        names, n_rows = SymbolParser((), (), blanks=[""]), 0
        named = sum(bool(heading.strip()) for heading in sample.column_names)
        for table in self._steps(chain([sample], tables), all_data=len(parsers) >= named):
            values: dict[str, Values] = {}
            sequences = None
            try:
                for name, parse in parsers.items():
                    values[name] = parse(table[places[name]])
                if request.by is not None:
                    name, sequences = request.by, names(table[places[request.by]]).codes
                    self.names = list(names.symbols)
                    if sequences.min() < 0:
                        raise StepError(
                            "is empty, so the row belongs to no sequence", int(sequences.argmin())
                        )
            except StepError as error:
                place = self.place(n_rows + error.step, 0, 0)
                raise FwdbwdError(f"{place}, column {show(name)}: {error.problem}") from None
            n_rows += len(table)
            yield Batch(table, Columns(values), sequences)
        if n_rows and min(places.values()) > 0 and _TOTAL.fullmatch(folded(str(table[0][-1].as_py()))):
            place = self.place(n_rows - 1, 0, 0)
            raise FwdbwdError(
                f"{place} is a row of totals ({show(table[0][-1].as_py())}), not a step; remove it"
            )
