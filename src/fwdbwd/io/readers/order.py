"""Where a file's rows go, so that each sequence lies together and in time order."""

from typing import Any

import numpy as np

from fwdbwd.data import dates
from fwdbwd.data.clocks import Rows
from fwdbwd.errors import FwdbwdError

Places = slice | Rows


def as_rows(places: Places) -> Rows:
    return np.arange(places.start, places.stop) if isinstance(places, slice) else places


def sorted_rows(cells: Any, sequences: Rows) -> Rows:
    """The rows in order of sequence, and then of these dates or numbers."""
    keys = [read(cells) for read in dates.readings(cells).ways]
    orders = [np.lexsort((key, sequences)) for key in keys if not np.isnan(key).any()]
    if not orders:
        raise FwdbwdError("not every cell is a number or a date in one format")
    if any((order != orders[0]).any() for order in orders):
        raise FwdbwdError("the dates could have the day or the month first; write them as 2024-01-31")
    return orders[0]


class RowOrder:
    """Gives each row its rank: its place among the file's rows once they are in order."""

    def __init__(self, offsets: Rows, scattered: bool, falling: bool, ranks: Rows | None = None) -> None:
        """scattered: the sequences are interleaved. falling: time runs backwards. ranks: if sorted."""
        self._offsets = offsets
        self._falling = falling
        self._ranks = ranks
        self.is_the_files = not (scattered or falling) and ranks is None

    def ranks(self, rows: slice, sequences: Any, seen: Rows) -> Places:
        """seen: how many rows of each sequence came before these. It is brought up to date."""
        if self.is_the_files:
            return rows
        if self._ranks is not None:
            return self._ranks[rows]
        if sequences is None:
            sequences = np.zeros(rows.stop - rows.start, np.intp)
        order = np.argsort(sequences, kind="stable")
        counts = np.bincount(sequences, minlength=len(seen))
        within = np.empty(len(sequences), np.intp)
        within[order] = np.arange(len(order)) + (seen - counts.cumsum() + counts)[sequences[order]]
        seen += counts
        if self._falling:
            return np.asarray(self._offsets[sequences + 1] - 1 - within)
        return np.asarray(self._offsets[sequences] + within)


class Gaps:
    """Missing steps that go in among the ordered rows."""

    def __init__(self, ranks: Any = (), sizes: Any = ()) -> None:
        """ranks: of the row that follows each gap."""
        order = np.argsort(ranks)
        self._ranks = np.asarray(ranks, np.intp)[order]
        self._before = np.append(0, np.asarray(sizes, np.intp)[order].cumsum())
        self.n_steps = int(self._before[-1])

    def places(self, ranks: Places) -> Places:
        """Where these rows lie once the gaps are filled."""
        if not self.n_steps:
            return ranks
        rows = as_rows(ranks)
        return np.asarray(rows + self._before[self._ranks.searchsorted(rows, side="right")])

    def filled(self) -> tuple[Rows, Rows]:
        """The place of each missing step, and that of the row before its gap."""
        before = self._ranks - 1
        sizes = np.diff(self._before)
        return self._ranks.repeat(sizes) + np.arange(self.n_steps), as_rows(self.places(before)).repeat(sizes)
