"""A whole file, ready for inference, with a way back from results to its rows.

The observations wait in temporary files, and the file is read again for its other columns, so memory
does not grow with its length.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fwdbwd.data.chronology import Chronology
from fwdbwd.data.sequences import Sequences
from fwdbwd.data.values import Coded, Columns
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.io.readers.files import Rereadable, open_binary, open_source
from fwdbwd.io.readers.request import Batch, Request, Source
from fwdbwd.support.checks import show
from fwdbwd.support.disk import DiskArray

Places = slice | NDArray[np.intp]


def refuse_disorder(source: Source, row: int) -> None:
    advice = "--sort NAME to sort the rows, or --keep-order if they are right"
    raise FwdbwdError(
        f"{source.place(row, 0, 0)}: column {show(source.time_heading)} goes back in time; "
        f"use {'--by NAME if there are several sequences, ' * (source.by is None)}{advice}"
    )


def _plain(column: Any) -> NDArray[Any]:
    return np.asarray(column.codes if isinstance(column, Coded) else column)


class Dataset:
    """x holds the observations, a sequence after another and in time order, whatever the file's order.

    names: what to call the columns of x, if not what the file does. file: the path, if it is already open.
    """

    def __init__(
        self, path: str, request: Request, names: tuple[Any, ...] | None = None, file: Any = None
    ) -> None:
        self._label, self._request = "standard input" if path == "-" else path, request
        self._file = Rereadable(file or open_binary(path))
        self._chronology, self._sorted = Chronology(), np.empty(0, np.intp)
        with open_source(self._file.rewound(), self._label, request) as self.source:
            stores, last = self._read()
            if request.sort is None:
                self._check_times()
        self.order_unknown = bool(self._chronology.n_rows) and not self._chronology.directions
        self.reversed = request.sort is None and self._chronology.reversed
        if request.sort is not None:
            self._sort()
        if self._scattered or self.reversed or request.sort is not None:
            for batch, places in self.batches():
                for store, column in zip(stores, batch.values.columns.values(), strict=True):
                    store[places] = _plain(column)
        kinds = zip(names or last.values.columns, stores, last.values.columns.values(), strict=True)
        columns = {
            name: Coded(store, c.symbols) if isinstance(c, Coded) else store for name, store, c in kinds
        }
        self.x = Sequences.from_lengths(Columns(columns), np.diff(self._offsets))

    def _read(self) -> tuple[list[Any], Batch]:
        stores: list[Any] = []
        lengths, latest, self._scattered, batch = np.zeros(1, np.intp), 0, False, None
        for batch in self.source.batches():
            columns = list(map(_plain, batch.values.columns.values()))
            stores = stores or [DiskArray((0,), column.dtype) for column in columns]
            for store, column in zip(stores, columns, strict=True):
                store.append(column)
            if batch.sequences is None:
                lengths += len(batch.values)
            else:
                counts = np.bincount(batch.sequences, minlength=len(lengths))
                lengths = counts + np.pad(lengths, (0, len(counts) - len(lengths)))
                self._scattered |= bool((np.diff(batch.sequences, prepend=latest) < 0).any())
                latest = batch.sequences[-1]
            if self.source.times and not self._request.keep_order:
                self._chronology.add(batch.table.select(self.source.times).columns, batch.sequences)
        if batch is None:
            raise FwdbwdError("it has no data")
        self._offsets = np.cumsum([0, *lengths, *[0] * (len(self.source.names) - len(lengths))])
        return stores, batch

    def _check_times(self) -> None:
        chronology, source = self._chronology, self.source
        if chronology.first_fall is not None and not chronology.reversed:
            refuse_disorder(source, chronology.first_fall)
        for direction in chronology.directions[:1]:
            if direction.n_read == direction.read_until < chronology.n_rows:
                raise FwdbwdError(
                    f"{source.place(direction.read_until, 0, 0)} has no {show(source.time_heading)}, so it "
                    "looks like a row of totals or a footnote; remove it, or say --keep-order"
                )

    def _sort(self) -> None:
        """Work out each row's place. This is the one step that holds something for every row in memory."""
        readings, keys, sequences = self._chronology.directions, [], []
        for batch, _ in self.batches():
            keys.append([reading.keys([batch.table[self.source.times[0]]])[:, 0] for reading in readings])
            sequences.append(np.zeros(len(batch.values)) if batch.sequences is None else batch.sequences)
        heading = f"{self._label}: --sort {self._request.sort}"
        if not readings or readings[0].n_read < self._offsets[-1]:
            raise FwdbwdError(f"{heading}: not every cell is a number or a date in one format")
        orders = [
            np.lexsort((np.concatenate(key), np.concatenate(sequences))) for key in zip(*keys, strict=True)
        ]
        if any((order != orders[0]).any() for order in orders):
            raise FwdbwdError(
                f"{heading}: the dates could have the day or the month first; write them as 2024-01-31"
            )
        self._sorted = np.argsort(orders[0])

    def _places(self, batch: Batch, start: int, seen: NDArray[np.intp]) -> Places:
        rows = slice(start, start + len(batch.values))
        if len(self._sorted) or not (self._scattered or self.reversed):
            return self._sorted[rows] if len(self._sorted) else rows
        sequences = np.zeros(len(batch.values), np.intp) if batch.sequences is None else batch.sequences
        order, ranks = np.argsort(sequences, kind="stable"), np.empty(len(sequences), np.intp)
        counts = np.bincount(sequences, minlength=len(seen))
        ranks[order] = np.arange(len(order)) + (seen - counts.cumsum() + counts)[sequences[order]]
        seen += counts
        return np.asarray(
            self._offsets[sequences + 1] - 1 - ranks if self.reversed else self._offsets[sequences] + ranks
        )

    def batches(self) -> Iterator[tuple[Batch, Places]]:
        """The file's rows again, in its own order, with their places in x."""
        start, seen = 0, np.zeros(len(self._offsets) - 1, np.intp)
        with open_source(self._file.rewound(), self._label, self._request) as source:
            for batch in source.batches():
                if start + len(batch.values) > self._offsets[-1] or len(source.names) > len(seen):
                    break
                yield batch, self._places(batch, start, seen)
                start += len(batch.values)
            else:
                if start == self._offsets[-1]:
                    return
            raise FwdbwdError("it changed while it was being read")

    def times(self, rows: NDArray[np.intp]) -> Any:
        """The file's dates for these rows of x, which are in order."""
        cells, found = [], []
        for batch, places in self.batches():
            places = np.arange(places.start, places.stop) if isinstance(places, slice) else places
            wanted = np.flatnonzero(rows[rows.searchsorted(places).clip(max=len(rows) - 1)] == places)
            cells += batch.table[self.source.times[0]].take(wanted).chunks
            found.append(places[wanted])
        return pa.chunked_array(cells).take(np.argsort(np.concatenate(found)))

    def _row_of(self, place: int) -> int:
        start = 0
        for batch, places in self.batches() if self._scattered or self.reversed or len(self._sorted) else ():
            if not isinstance(places, slice) and place in places:
                return start + int(np.argmax(places == place))
            start += len(batch.values)
        return place

    @contextmanager
    def naming_rows(self) -> Iterator[None]:
        """Reword an error about a step of x as one about a place in the file."""
        try:
            yield
        except StepError as error:
            sequence = error.sequence or 0
            place = self.source.place(
                self._row_of(int(self._offsets[sequence]) + error.step), sequence, error.step
            )
            raise FwdbwdError(f"{self._label}: {place}: {error.problem}") from None
