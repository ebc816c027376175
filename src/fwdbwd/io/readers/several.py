"""Several files as one source, in which each file's sequences are its own."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import pyarrow as pa

from fwdbwd.data.values import Coded, Columns
from fwdbwd.errors import FwdbwdError
from fwdbwd.io.readers.source import Batch, Source
from fwdbwd.support.checks import show

FILE = "file"


class SeveralSources(Source):
    """Each is read as it would be alone. The first settles the clock, and all must have the same columns."""

    def __init__(self, openers: dict[str, Callable[[], AbstractContextManager[Source]]]) -> None:
        self._openers = openers
        self._read: list[tuple[int, int, str, Source]] = []  # with the rows and the sequences before each
        self._codes: dict[Any, dict[Any, int]] = {}  # of each column's symbols, over all the files
        self.names = []

    def place(self, row: int, sequence: int, step: int) -> str:
        n_rows, n_sequences, label, source = self._read[
            bisect_right(self._read, row, key=lambda own: own[0]) - 1
        ]
        return f"{label}, {source.place(row - n_rows, max(sequence - n_sequences, 0), step)}"

    def _shared(self, name: Any, column: Any) -> Any:
        if not isinstance(column, Coded):
            return column
        codes = self._codes.setdefault(name, {})
        own = np.array([*(codes.setdefault(symbol, len(codes)) for symbol in column.symbols), -1], np.int32)
        return Coded(own[column.codes], tuple(codes), column.ordered)

    @staticmethod
    def _in_order(batch: Batch, first: Any) -> Batch:
        """With its columns in the order of the first file's, if it has the same ones."""
        headings, columns = batch.table.column_names, batch.values.columns
        if first is None or sorted(set(headings)) != sorted(first[0].names) or set(columns) != set(first[2]):
            return batch
        values = Columns({name: columns[name] for name in first[2]})
        return Batch(batch.table.select(first[0].names), values, batch.sequences)

    def batches(self) -> Iterator[Batch]:
        n_rows, first = 0, None
        for label, opener in self._openers.items():
            n_before = len(self.names)
            with opener() as source:
                self._read.append((n_rows, n_before, label, source))
                for read in source.batches():
                    batch = self._in_order(read, first)
                    columns = batch.values.columns
                    outline = batch.table.schema, list(map(type, columns.values())), list(columns), source.by
                    if first is None:
                        first, self.plan, self.headings = outline, source.plan, source.headings
                        self.names_columns, self.half_open = source.names_columns, source.half_open
                        self.bin_size = source.bin_size
                        self.by = FILE, *(source.by or ["chrom"] * bool(source.sequence_name))
                    if outline != first:
                        raise FwdbwdError(f"its columns are not those of {show(self._read[0][2])}")
                    if source.bin_size != self.bin_size:
                        raise FwdbwdError(
                            f"its narrowest intervals are not as wide as those of {show(self._read[0][2])}; "
                            "say --bin-size N for the width of a step in all the files"
                        )
                    own = source.names[len(self.names) - n_before :] if source.by else []
                    self.names += [(label, *name) for name in own]
                    if len(self.names) == n_before:
                        self.names.append((label, source.sequence_name)[: len(self.by)])
                    sequences = (
                        np.zeros(len(batch.values), np.intp) if batch.sequences is None else batch.sequences
                    )
                    yield Batch(
                        batch.table.append_column(FILE, pa.repeat(label, len(sequences))),
                        Columns({name: self._shared(name, column) for name, column in columns.items()}),
                        sequences + n_before,
                    )
                    n_rows += len(sequences)
                if len(self.names) == n_before:
                    raise FwdbwdError("it has no data")
                self.notes = list(dict.fromkeys([*self.notes, *source.notes]))
