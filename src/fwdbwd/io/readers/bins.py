"""Intervals of unequal width, as coverage tools write neighbours of equal value, as a row for each bin."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from fwdbwd.data.clocks import Rows, earlier_rows
from fwdbwd.errors import FwdbwdError
from fwdbwd.io.readers.source import Batch
from fwdbwd.support.checks import Floats

_ROWS_AT_ONCE = 1 << 18
_MOST_UNASKED, _MOST_BINS = 10**8, 10**10  # one mistyped end should not fill the disk
_ADVICE = "say --bin-size N for the width of a step, or --no-bins if each row is one step whatever its width"


class Bins:
    """starts, ends, groups: of the first rows. size: of a bin; by default, that of the narrowest interval."""

    def __init__(self, starts: Floats, ends: Floats, groups: Rows, half_open: bool, size: int | None) -> None:
        order = np.lexsort((starts, groups))
        earlier = earlier_rows(groups[order])
        before = order[earlier[earlier >= 0]]  # each sequence's last interval may be cut short
        distances = starts[order[earlier >= 0]] - ends[before]
        self._has_its_end = not half_open and 1 in distances and 0 not in distances  # as in 1-200, 201-400
        widths = ends - starts + self._has_its_end
        self._limit = _MOST_BINS if size else _MOST_UNASKED
        self.size = size or max(np.nanmin(widths[before] if len(before) else widths), 1)
        self.cuts_some = bool((widths > self.size).any())
        self._with_odd_width = np.empty(0, np.intp)  # sequences
        self.n_rows = self.n_bins = 0

    def expanded(
        self, batch: Batch, columns: tuple[int, int], starts: Floats, ends: Floats
    ) -> Iterator[Batch]:
        """columns: the places of the starts and the ends."""
        widths = ends - starts + self._has_its_end
        sequences = np.zeros(len(widths), np.intp) if batch.sequences is None else batch.sequences
        self._with_odd_width = np.append(self._with_odd_width, sequences[widths % self.size != 0])
        if len(np.unique(self._with_odd_width)) < len(self._with_odd_width):
            raise FwdbwdError(
                f"the widths of its intervals are not all multiples of {self.size:.0f}; {_ADVICE}"
            )
        counts = np.fmax(np.ceil(widths / self.size), 1)
        self.n_rows, self.n_bins = self.n_rows + len(counts), self.n_bins + counts.sum()
        if self.n_bins > max(self._limit, self.n_rows):
            raise FwdbwdError(
                f"its intervals make more than {self._limit:,} bins of {self.size:.0f}; {_ADVICE}"
            )
        if (counts == 1).all():
            yield batch
            return
        stops = counts.astype(np.intp).cumsum()
        for first in range(0, stops[-1], _ROWS_AT_ONCE):
            bins = np.arange(first, min(first + _ROWS_AT_ONCE, stops[-1]))
            rows = stops.searchsorted(bins, "right")
            lows = starts[rows] + (bins - stops[rows] + counts[rows]) * self.size
            highs = np.minimum(lows + self.size - self._has_its_end, ends[rows])
            table = batch.table.take(rows)
            for place, edges in zip(columns, (lows, highs), strict=True):
                field = table.field(place)
                table = table.set_column(
                    place, field, pa.array(edges, from_pandas=True).cast("int64").cast(field.type)
                )
            yield Batch(table, batch.values[rows], None if batch.sequences is None else sequences[rows])
