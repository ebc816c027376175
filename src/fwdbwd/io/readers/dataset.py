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

from fwdbwd.data.clocks import Rows, Timeline
from fwdbwd.data.columns import SAMPLE_ROWS, Roles
from fwdbwd.data.sequences import Sequences
from fwdbwd.data.tables import refuse_totals
from fwdbwd.data.totals import tally
from fwdbwd.data.values import Coded, Columns
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.io.readers.files import Input, naming
from fwdbwd.io.readers.order import Gaps, Places, RowOrder, as_rows, sorted_rows
from fwdbwd.io.readers.request import Request
from fwdbwd.io.readers.source import Batch, Source
from fwdbwd.support.checks import show
from fwdbwd.support.disk import DiskArray

_PART_ROWS = 1 << 20
# One mistyped date should not fill the disk.
_MOST_FILLED_PER_ROW = 100
_ALWAYS_FILLED = 10_000_000


def refuse_disorder(source: Source, timeline: Timeline) -> None:
    fall = timeline.findings.first_fall
    if fall is None:
        return
    advice = "--sort NAME to sort the rows, or --keep-order if they are right"
    if not source.by:
        advice = f"--by NAME if there are several sequences, {advice}"
    raise FwdbwdError(
        f"{source.place(fall.row, 0, 0)}: column {show(timeline.clock.names[0])} goes back in time "
        f"{fall.between}; use {advice}"
    )


def _plain(column: Any) -> NDArray[Any]:
    return np.asarray(column.codes if isinstance(column, Coded) else column)


def _all_missing(n_rows: int, dtype: np.dtype[Any]) -> DiskArray:
    store = DiskArray((n_rows,), dtype)
    part = np.full(min(n_rows, _PART_ROWS), np.nan if dtype.kind == "f" else -1, dtype)
    for start in range(0, n_rows, _PART_ROWS):
        store[start:] = part[: n_rows - start]
    return store


class Dataset:
    """x holds the observations, a sequence after another and in time order, whatever the file's order.

    A row's rank is its place among the file's rows in that order, and offsets are in ranks. They differ
    from places in x only if gaps are filled. names: what to call the columns of x.
    """

    def __init__(self, file: Input, request: Request, names: tuple[Any, ...] | None = None) -> None:
        self._file = file
        self._request = request
        self._timeline: Timeline | None = None
        self._holes: list[list[Rows]] = []  # for each batch and scale, the rows after holes and their sizes
        self._gaps = Gaps()
        file.make_rereadable()
        with file.source(request) as self.source:
            stores, last = self._read()
            if request.sort is None:
                self._check_times()
        if request.sort is not None:
            self._sort()
        if request.fill_gaps:
            self._find_gaps()
        offsets = as_rows(self._gaps.places(self.offsets))
        if self._gaps.n_steps:
            stores = [_all_missing(int(offsets[-1]), store.dtype) for store in stores]
        if self._gaps.n_steps or not self._order.is_the_files:
            for batch, places in self.batches():
                for store, column in zip(stores, batch.values.columns.values(), strict=True):
                    store[places] = _plain(column)
        if request.carry and self._gaps.n_steps:
            filled, before = self._gaps.filled()
            for store in stores[len(stores) - len(request.other_columns) :][: len(request.covariates)]:
                store[filled] = store[before]
        kinds = zip(names or last.values.columns, stores, last.values.columns.values(), strict=True)
        columns = {
            name: Coded(store, kind.symbols, kind.ordered) if isinstance(kind, Coded) else store
            for name, store, kind in kinds
        }
        if (plan := self.source.plan) and plan.may_end_in_totals:
            with naming(file.label):
                refuse_totals(map(tally, list(columns.values())[: len(plan.observed)]))
        self.x = Sequences.from_lengths(Columns(columns), np.diff(offsets))

    def _follow(self, cells: list[Any], sequences: Any) -> None:
        assert self._timeline is not None
        start = self._timeline.n_rows
        by_scale = self._timeline.add(cells, sequences)
        if self._request.fill_gaps:
            self._holes.append([np.stack([start + np.flatnonzero(n), n[n > 0]]) for n in by_scale])

    def _read(self) -> tuple[list[Any], Batch]:
        source = self.source
        follows_clock = not self._request.keep_order and self._request.sort is None
        stores: list[Any] = []
        lengths = np.zeros(1, np.intp)
        latest = 0
        scattered = False
        batch = None
        for batch in source.batches():
            columns = list(map(_plain, batch.values.columns.values()))
            stores = stores or [DiskArray((0,), column.dtype) for column in columns]
            for store, column in zip(stores, columns, strict=True):
                store.append(column)
            if batch.sequences is None:
                lengths += len(batch.values)
            else:
                counts = np.bincount(batch.sequences, minlength=len(lengths))
                lengths = counts + np.pad(lengths, (0, len(counts) - len(lengths)))
                scattered |= bool((np.diff(batch.sequences, prepend=latest) < 0).any())
                latest = batch.sequences[-1]
            if follows_clock and source.plan and source.plan.clock:
                self._timeline = self._timeline or Timeline(source.plan.clock)
                self._follow(source.plan.time_cells(batch.table), batch.sequences)
        if batch is None:
            raise FwdbwdError("it has no data")
        lengths = np.pad(lengths, (0, max(len(source.names) - len(lengths), 0)))
        self.offsets = np.append(0, lengths.cumsum())
        self._falling = self._timeline is not None and self._timeline.reversed
        self._order = RowOrder(self.offsets, scattered, self._falling)
        return stores, batch

    def _check_times(self) -> None:
        timeline = self._timeline
        if timeline is None:
            return
        if not timeline.reversed:
            refuse_disorder(self.source, timeline)
        found = timeline.findings
        if 0 < found.n_read == found.read_until < timeline.n_rows:
            raise FwdbwdError(
                f"{self.source.place(found.read_until, 0, 0)} has no {show(timeline.clock.names[0])}, so it "
                "looks like a row of totals or a footnote; remove it, or say --keep-order"
            )
        if misprint := found.first_misprint:
            raise FwdbwdError(
                f"{self.source.place(misprint.row, 0, 0)}: {misprint.between} is no time like the others in "
                f"{show(timeline.clock.names[0])}; mend or remove it, or say --keep-order"
            )

    def _sort(self) -> None:
        """Work out each row's rank. This is the one step that holds something for every row in memory."""
        assert self.source.plan is not None
        chunks = []
        parts = []
        for batch, _ in self._ranked():
            chunks += self.source.plan.time_cells(batch.table)[0].chunks
            parts.append(np.zeros(len(batch.values), np.intp) if batch.sequences is None else batch.sequences)
        cells = pa.chunked_array(chunks)
        sequences = np.concatenate(parts)
        try:
            order = sorted_rows(cells, sequences)
        except FwdbwdError as error:
            raise FwdbwdError(f"{self._file.label}: --sort {self._request.sort}: {error}") from None
        self._order = RowOrder(self.offsets, False, False, np.argsort(order))
        first = order[:SAMPLE_ROWS]
        clock = Roles({self._request.sort: cells.take(first)}, sequences[first]).clock
        if clock and self._request.time is None:
            self._timeline = Timeline(clock)
            self._follow([cells.take(order)], sequences[order])

    def _find_gaps(self) -> None:
        timeline = self._timeline
        label = self._file.label
        if timeline is None or not timeline.clock.scales or timeline.clock.scales[timeline.best].step is None:
            raise FwdbwdError(f"{label}: --fill-gaps needs a column of times that mostly move by one step")
        rows, sizes = np.hstack([by_scale[timeline.best] for by_scale in self._holes])
        n_missing = sizes.sum(dtype=float)
        if n_missing > max(_MOST_FILLED_PER_ROW * timeline.n_rows, _ALWAYS_FILLED):
            assert timeline.findings.largest_hole is not None
            raise FwdbwdError(
                f"{label}: --fill-gaps would add {n_missing:,.0f} steps to {timeline.n_rows:,} rows; "
                f"the largest hole is {timeline.findings.largest_hole.between}"
            )
        if self._request.sort is None and not self._order.is_the_files:
            start = 0
            found = []
            for batch, ranks in self._ranked():
                low, high = rows.searchsorted([start, start + len(batch.values)])
                found.append(as_rows(ranks)[rows[low:high] - start])
                start += len(batch.values)
            rows = np.concatenate(found) + self._falling  # read from the bottom, the hole follows the row
        self._gaps = Gaps(rows, sizes)

    def notes(self) -> list[str]:
        """What was decided on the user's behalf, and where a row is not a step."""
        notes = list(self.source.notes)
        timeline = self._timeline
        if timeline is None:
            return notes
        name = show(timeline.clock.names[0])
        n_unread = timeline.n_rows - timeline.findings.n_read
        if 0 < n_unread < timeline.n_rows:
            notes.append(
                f"{n_unread:,} row(s) have no time that can be read in {name}; each counts as a step"
            )
        if self._falling:
            notes.append(f"column {name} runs backwards, so the last row was read first")
        warnings = timeline.warnings()
        if self._gaps.n_steps:
            n_holes = timeline.findings.n_holes
            warnings[0] = f"filled {n_holes:,} hole(s) in {name} with {self._gaps.n_steps:,} missing step(s)"
        return notes + warnings

    def _ranked(self) -> Iterator[tuple[Batch, Places]]:
        start = 0
        seen = np.zeros(len(self.offsets) - 1, np.intp)
        with self._file.source(self._request) as source:
            for batch in source.batches():
                rows = slice(start, start + len(batch.values))
                if rows.stop > self.offsets[-1] or len(source.names) > len(seen):
                    break
                yield batch, self._order.ranks(rows, batch.sequences, seen)
                start = rows.stop
            else:
                if start == self.offsets[-1]:
                    return
            raise FwdbwdError("it changed while it was being read")

    def batches(self) -> Iterator[tuple[Batch, Places]]:
        """The file's rows again, in its own order, with their places in x."""
        return ((batch, self._gaps.places(ranks)) for batch, ranks in self._ranked())

    def by_rank(self, results: Any) -> Any:
        """Of a result for each step of x, those that belong to rows of the file."""
        if not self._gaps.n_steps:
            return results
        kept = DiskArray((0,), results.dtype)
        for start in range(0, self.offsets[-1], _PART_ROWS):
            kept.append(results[self._gaps.places(slice(start, min(start + _PART_ROWS, self.offsets[-1])))])
        return kept

    def numbers(self, columns: tuple[int, ...]) -> DiskArray:
        """These columns of the file as numbers, by rank."""
        assert self.source.plan is not None
        parsers = {column: self.source.plan.number_parser() for column in columns}
        store = DiskArray((int(self.offsets[-1]), len(columns)), np.float64)
        for batch, ranks in self._ranked():
            try:
                store[ranks] = np.column_stack([parse(batch.table[c]) for c, parse in parsers.items()])
            except StepError as error:
                raise FwdbwdError(f"{self._file.label}: the coordinate {error.problem}") from None
        return store

    def cells(self, column: int, ranks: Rows) -> Any:
        """The file's cells at these ranks, which are in order."""
        chunks = []
        found = []
        for batch, places in self._ranked():
            rows = as_rows(places)
            wanted = np.flatnonzero(ranks[ranks.searchsorted(rows).clip(max=len(ranks) - 1)] == rows)
            chunks += batch.table[column].take(wanted).chunks
            found.append(rows[wanted])
        return pa.chunked_array(chunks).take(np.argsort(np.concatenate(found)))

    def times_of_steps(self) -> Any:
        """A time for each step of x, or None if some have none."""
        if self._gaps.n_steps or not self.source.times:
            return None
        return self.cells(self.source.times[0], np.arange(self.offsets[-1]))

    def _place_of(self, sequence: int, step: int) -> str:
        place = int(self.x.offsets[sequence]) + step
        if self._order.is_the_files and not self._gaps.n_steps:
            return self.source.place(place, sequence, step)
        start = 0
        for batch, places in self.batches():
            if place in as_rows(places):
                return self.source.place(start + int(np.argmax(as_rows(places) == place)), sequence, step)
            start += len(batch.values)
        return "a step that --fill-gaps added"

    @contextmanager
    def naming_rows(self) -> Iterator[None]:
        """Reword an error about a step of x as one about a place in the file."""
        try:
            yield
        except StepError as error:
            place = self._place_of(error.sequence or 0, error.step)
            if self._request.time is not None and self.source.by:
                place += f", in {self.source.title_of(error.sequence or 0)}"
            raise FwdbwdError(f"{self._file.label}: {place}: {error.problem}") from None
