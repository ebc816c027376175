"""Runs of one state, placed by the file's own coordinates where it has them."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fwdbwd.cli import tables
from fwdbwd.data import dates
from fwdbwd.data.clocks import Rows
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.results import runs
from fwdbwd.io.readers.dataset import Dataset
from fwdbwd.io.readers.several import FILE
from fwdbwd.model import HMM
from fwdbwd.support.disk import DiskArray

_PART_ROWS = 1 << 20
_LARGEST = 2**53  # coordinates pass through floats
_NO_COORDINATES = (
    "BED needs coordinates, and row numbers are not bases: give a table with start and end columns or "
    "a rising position, or say --bin-size N"
)


class _Extents(NamedTuple):
    """The bases that each row covers, from its start up to but not including its end."""

    numbers: DiskArray  # by rank: a position, or a start and an end
    start_shift: int
    end_shift: int
    holes: Rows  # the ranks of the rows that do not touch the one before

    def of(self, first_rows: Rows, last_rows: Rows) -> tuple[Rows, Rows]:
        starts = self.numbers[first_rows][:, 0].astype(np.int64) + self.start_shift
        return starts, self.numbers[last_rows][:, -1].astype(np.int64) + self.end_shift


def _coordinate_columns(dataset: Dataset) -> tuple[int, ...]:
    """The start and the end, or a clock of plain numbers, or nothing."""
    source = dataset.source
    if source.plan and source.plan.intervals:
        return source.plan.intervals
    if len(source.times) != 1:
        return ()
    first = dataset.cells(source.times[0], np.arange(min(dataset.offsets[-1], 100)))
    return (source.times[0],) if dates.readings(first).kind is dates.Kind.NUMBER else ()


def _extents(dataset: Dataset, columns: tuple[int, ...], bin_size: int | None) -> _Extents:
    numbers = dataset.numbers(columns)
    width = bin_size or 0
    lowest = np.inf
    seen: set[float] = set()  # of the distances 0 and 1 from an end to the next start
    wide = [np.empty(0, np.intp)]
    narrow = [np.empty(0, np.intp)]
    for start in range(0, len(numbers), _PART_ROWS):
        before = max(start - 1, 0)
        part = numbers[before : start + _PART_ROWS]
        rows = np.arange(before + 1, before + len(part))
        follows = ~np.isin(rows, dataset.offsets)
        whole = ((part >= 0) & (part + width < _LARGEST) & (part == np.floor(part))).all()
        if not whole or (np.diff(part[:, 0])[follows] < 0).any() or (part[:, -1] < part[:, 0]).any():
            raise FwdbwdError("coordinates must be whole numbers, 0 or more, that rise along each sequence")
        lowest = min(lowest, part[:, 0].min())
        if len(columns) == 2 or bin_size:
            distances = np.where(follows, part[1:, 0] - part[:-1, -1] - width, -1)
            seen |= {distance for distance in (0, 1) if (distances == distance).any()}
            wide.append(rows[distances > 1])
            narrow.append(rows[distances == 1])
    if bin_size:
        on_grid_from_one = bin_size > 1 and lowest % bin_size == 1
        shift = -1 if on_grid_from_one else 0
        return _Extents(numbers, shift, shift + bin_size, np.concatenate(wide + narrow))
    if len(columns) == 1:
        if lowest == 0:
            raise FwdbwdError(
                "the positions start at 0, so they may be bins; say --bin-size N, or 1 for bases"
            )
        return _Extents(numbers, -1, 0, wide[0])
    if seen == {1} and lowest > 0 and not dataset.source.half_open:  # as in 1-200, 201-400
        return _Extents(numbers, -1, 0, np.concatenate(wide))
    return _Extents(numbers, 0, 0, np.concatenate(wide + narrow))


def _sequence_names(dataset: Dataset, sequences: Rows) -> Any:
    source = dataset.source
    if source.by:
        names = source.keys().columns[-1].take(sequences)
        if source.by == (FILE,):  # chr1.csv names chr1
            return pa.array([Path(name).name.partition(".")[0] for name in names.to_pylist()])
        return names
    if source.sequence_name is None:
        raise FwdbwdError("BED needs named sequences: say --by NAME")
    return pa.repeat(source.sequence_name, len(sequences))


def _times(dataset: Dataset, first_rows: Rows, last_rows: Rows) -> dict[str, Any]:
    if not dataset.source.times:
        return {}
    column = dataset.source.times[0]
    heading = dataset.source.headings[column] or "index"
    rows = np.union1d(first_rows, last_rows)
    times = dataset.cells(column, rows)
    return {
        f"first_{heading}": times.take(rows.searchsorted(first_rows)),
        f"last_{heading}": times.take(rows.searchsorted(last_rows)),
    }


def segments(hmm: HMM, dataset: Dataset, path: Any, bin_size: int | None, as_bed: bool) -> pa.Table:
    """Without coordinates, positions count rows from 1 within each sequence and include the end."""
    plan = dataset.source.plan
    has_intervals = bool(plan and plan.intervals)
    if bin_size is not None and plan is None:
        raise FwdbwdError("--bin-size is for a table")
    bin_size = None if has_intervals else bin_size  # the reader has cut those into bins
    if bin_size is not None and not 0 < bin_size * int(dataset.offsets[-1]) < _LARGEST:
        raise FwdbwdError(f"--bin-size is {bin_size}; it must be 1 or more, and no longer than a genome")
    columns = _coordinate_columns(dataset) if has_intervals or bin_size or as_bed else ()
    if as_bed and plan and not (columns or bin_size):
        raise FwdbwdError(_NO_COORDINATES)
    extents = _extents(dataset, columns, bin_size) if columns else None

    offsets = dataset.offsets
    path = dataset.by_rank(path)
    bounds = runs(path, offsets)[0]
    if extents:
        bounds = np.union1d(bounds, extents.holes)
    first_rows = bounds[:-1]
    last_rows = bounds[1:] - 1
    sequences = offsets.searchsorted(first_rows, side="right") - 1
    states = tables.named(hmm.states, path[first_rows])
    if extents:
        starts, ends = extents.of(first_rows, last_rows)
    else:
        starts = (first_rows - offsets[sequences]) * (bin_size or 1)
        ends = (last_rows + 1 - offsets[sequences]) * (bin_size or 1)
    if as_bed:
        return pa.table(
            {"chrom": _sequence_names(dataset, sequences), "start": starts, "end": ends, "name": states}
        )

    lengths = ends - starts
    if extents:
        starts = starts - extents.start_shift  # as the file counts them
    elif not bin_size:
        starts = starts + 1
    results = {"start": starts, "end": ends, "length": lengths, "state": states}
    if not extents:
        results |= _times(dataset, first_rows, last_rows)
    return tables.by_sequence(dataset, sequences, results)
