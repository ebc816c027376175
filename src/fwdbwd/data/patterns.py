"""How the values of one column run down a table: like a measurement, a counter, a clock or a label."""

import re
from enum import Enum
from functools import cached_property
from math import lgamma, log
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fwdbwd.data import dates
from fwdbwd.data.clocks import Rows, earlier_rows, steps_within, usual_step
from fwdbwd.data.dates import Kind
from fwdbwd.support.checks import Floats

NO_ACCIDENT = log(500)  # odds against measurements falling into a pattern by chance
_DRESSED_NUMBER = re.compile(r"\W{0,3}\d[\d.,\s]*([eE][+-]?\d+)?\D{0,4}")  # as in $5, 5% or (5 kg)
YEARS = 1700, 2200
_UNIX_TIMES = 1e8, 1e19  # in seconds, or down to nanoseconds
_SHORTEST_BLOCK = 3  # rows, on average


class Pattern(Enum):
    """How a column's values run within each sequence, in the words that messages use."""

    VARIES = "varies"
    STILL = "is empty or never changes"
    SHORT_COUNT = "counts the rows"  # of which there are too few to be sure
    ONE_WAY = "only rises or only falls"
    STEPWISE = "only rises or only falls, in stretches"
    BLOCKS = "has each value in one block of rows, as the names of sequences do"
    CYCLE = "rises and starts again"
    OUT_OF_ORDER = "looks like a clock that is out of order"


def log_orders(keys: Floats, groups: Rows) -> float:
    """The logarithm of the number of orders that these values could have come in."""
    order = np.lexsort((keys, groups))
    changes = (np.diff(keys[order]) != 0) | (np.diff(groups[order]) != 0)
    ties = np.diff(np.flatnonzero(np.concatenate([[True], changes, [True]])))
    sizes = np.bincount(groups)
    return sum(lgamma(n + 1) for n in sizes[sizes > 1]) - sum(lgamma(n + 1) for n in ties[ties > 1])


def _never_repeats(keys: Floats, groups: Rows) -> bool:
    """Whether no sequence holds a value twice, although measurements on so coarse a grid would."""
    if len(np.unique(keys + 1j * groups)) < len(keys):
        return False
    distinct = np.unique(keys)
    n_points = np.ptp(distinct) / np.diff(distinct).min() + 1
    sizes = np.bincount(groups)
    if len(distinct) < len(keys):
        earlier = earlier_rows(groups)
        successions = np.unique((keys + 1j * keys[earlier])[earlier >= 0])
        if len(successions) < len(distinct) * 1.25:  # the sequences share one order, as they do the weather
            sizes = sizes.max(keepdims=True)
        elif 2 * len(distinct) <= len(keys):
            n_points = len(distinct)
    ranks = np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)
    odds = -np.log1p(-np.minimum(ranks / n_points, 0.99)).sum()
    return bool(odds > NO_ACCIDENT * (2 if (keys % 1).any() else 1))


def _codes(cells: Any) -> Floats:
    """A number for each distinct cell, and NaN for an empty one."""
    cells = dates.as_arrow(cells)
    try:
        return dates.as_floats(pc.index_in(cells, pc.unique(cells), skip_nulls=True))
    except pa.ArrowException:  # lists and structs
        return np.arange(len(cells), dtype=np.float64)


class Column:
    def __init__(self, name: Any, cells: Any, groups: Rows) -> None:
        self.name = name
        self.cells = cells
        self.kind, self.ways = dates.readings(cells)
        self.keys = self.ways[0](cells) if self.ways else _codes(cells)
        known = np.isfinite(self.keys)
        self.known = self.keys[known]
        self._groups = groups[known]
        self.steps = steps_within(self.known, self._groups)
        self.whole = not (self.known % 1).any()

    def within(self, low: float, high: float) -> bool:
        return bool(self.whole and len(self.known) and low <= self.known.min() <= self.known.max() <= high)

    @cached_property
    def lean(self) -> float:
        """The share of its changes that go the commoner way."""
        ups = int(np.count_nonzero(self.steps > 0))
        downs = int(np.count_nonzero(self.steps < 0))
        return max(ups, downs) / max(ups + downs, 1)

    @cached_property
    def even(self) -> bool:
        """Whether it keeps to a grid, as a counter does and a growing measurement does not."""
        if usual_step(self.steps) is None:
            return False
        sizes = abs(self.steps[self.steps != 0])
        return bool(np.mean(abs(sizes / np.median(sizes) - 1) < 1e-3) > 0.6)

    @property
    def runs_like_a_clock(self) -> bool:
        """Mostly one way, or else in any order through distinct times on a grid."""
        order = np.argsort(self.known)
        in_order = steps_within(self.known[order], self._groups[order])
        return self.lean >= 0.9 or bool(in_order.all() and usual_step(in_order))

    @property
    def like_dates(self) -> bool:
        """Years and Unix times have a better claim to be the clock than the row numbers beside them."""
        return self.even and (self.within(*YEARS) or self.within(*_UNIX_TIMES))

    @cached_property
    def pattern(self) -> Pattern:
        n_changes = np.count_nonzero(self.steps)
        if not len(self.known) or (not n_changes and len(self.steps) >= 3):
            return Pattern.STILL
        if self.kind is not Kind.NUMBER or not n_changes:
            return Pattern.VARIES
        if self.lean == 1:
            mostly_changes = n_changes >= 0.75 * len(self.steps)
            if (mostly_changes and self.even) or log_orders(self.known, self._groups) > NO_ACCIDENT:
                return Pattern.ONE_WAY if mostly_changes else Pattern.STEPWISE
            if self.whole and (abs(self.steps) == 1).all():
                return Pattern.SHORT_COUNT
        n_blocks = len(self.known) - len(self.steps) + n_changes
        in_blocks = n_changes >= 2 and len(self.known) >= _SHORTEST_BLOCK * n_blocks
        if in_blocks and n_blocks == len(np.unique(self.known + 1j * self._groups)) and self.lean < 1:
            return Pattern.BLOCKS
        if _never_repeats(self.known, self._groups):
            return Pattern.OUT_OF_ORDER
        if self.lean >= 0.95 and n_changes >= 20:
            n_distinct = len(np.unique(self.known + 1j * self._groups))
            return Pattern.OUT_OF_ORDER if n_distinct > 0.9 * len(self.known) else Pattern.CYCLE
        return Pattern.VARIES

    @property
    def looks_numeric(self) -> bool:
        """Malformed numbers count too, so that they are refused and no other column takes their place."""
        if self.kind is Kind.NUMBER:
            return True
        texts = dates.as_text(self.cells[:100])
        return 2 * sum(bool(_DRESSED_NUMBER.fullmatch(text)) for text in texts) > len(texts)
