"""Finding the columns that the user or the model names, and asking the rule about the others."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from fwdbwd.data import dates
from fwdbwd.data.clocks import Rows, earlier_rows
from fwdbwd.data.columns import Holds, Roles, listed
from fwdbwd.errors import FwdbwdError
from fwdbwd.io.readers.cells import SymbolParser
from fwdbwd.io.readers.request import Request, Symbols, folded
from fwdbwd.support.checks import show

ALL = "all"
_FEWEST_INTERVALS = 4  # two columns of counts could fall into fewer by chance


def named_column(headings: list[str], name: str) -> int | None:
    """The column of this name. If none is spelt exactly so, spaces and letter case do not count."""
    spellings: list[Callable[[str], str]] = [str, folded]
    for spelling in spellings:
        matches = [index for index, heading in enumerate(headings) if spelling(heading) == spelling(name)]
        if len(matches) > 1:
            raise FwdbwdError(f"{len(matches)} columns are named {show(name)}; rename one")
        if matches:
            return matches[0]
    return None


def no_such_column(headings: list[str], name: str) -> FwdbwdError:
    return FwdbwdError(f"there is no column {show(name)}; the columns are {listed(headings)}")


def find_column(headings: list[str], name: str) -> int:
    """The column of this name, or else of this number, counting from 1."""
    place = named_column(headings, name)
    if place is not None:
        return place
    if re.fullmatch(r"[1-9][0-9]{0,8}", name) and int(name) <= len(headings):
        return int(name) - 1
    raise no_such_column(headings, name)


def find_columns(headings: list[str], text: str) -> list[int]:
    """One column, or a range such as 3-12 or first:last. A real column of that name wins."""
    if named_column(headings, text) is None:
        for mark in re.finditer(r":|(?<=\d)-(?=\d)", text):
            try:
                first = find_column(headings, text[: mark.start()])
                last = find_column(headings, text[mark.end() :])
            except FwdbwdError:
                continue
            if first > last:
                raise FwdbwdError(f"--column {text} runs backwards; the columns are {listed(headings)}")
            return list(range(first, last + 1))
    return [find_column(headings, text)]


def find_intervals(columns: dict[int, Any], groups: Rows) -> tuple[int, int] | None:
    """Two neighbouring columns of whole numbers that mark out stretches with no overlap in a sequence."""
    numbers = {}
    for place, cells in columns.items():
        kind, ways = dates.readings(cells)
        if kind is dates.Kind.NUMBER and not ((values := ways[0](cells)) % 1 != 0).any():
            numbers[place] = values
    for left, right in pairwise(numbers):
        order = np.lexsort((numbers[left], groups))
        starts = numbers[left][order]
        ends = numbers[right][order]
        earlier = earlier_rows(groups[order])
        follows = earlier >= 0
        apart = (ends > starts).all() and (ends[earlier[follows]] <= starts[follows]).all()
        if right == left + 1 and apart and follows.sum() + 1 >= _FEWEST_INTERVALS:
            return left, right
    return None


def find_bins(columns: dict[int, Any]) -> tuple[int, int] | None:
    """The intervals of a single sequence, which need more to show for it: whole bins, and no dates."""
    if not columns or any(dates.readings(cells).kind is dates.Kind.DATE for cells in columns.values()):
        return None
    found = find_intervals(columns, np.zeros(len(next(iter(columns.values()))), np.intp))
    if found is None:
        return None
    starts, ends = (dates.as_floats(columns[place]) for place in found)
    widths = (ends - starts)[:-1]  # the last may be cut short
    return found if widths.min() > 1 and not (widths % widths.min()).any() else None


class Unnamed:
    """A sample of the columns that nobody has named, by their places in the table."""

    def __init__(
        self,
        headings: list[str],
        columns: dict[int, Any],
        groups: Rows | None,
        index: set[int],
        covariates: set[int],
    ):
        """index: those that may be the clock, but not the data. covariates: likewise, if they hold dates."""
        self._groups = groups
        self._cells = {}
        self.places: dict[str, int] = {}
        for place, cells in columns.items():
            name = headings[place].strip()
            if not name or name in self.places:
                name = f"{name} (column {place + 1})".strip()
            self.places[name] = place
            self._cells[name] = cells
        self._index, self._covariates = (
            {name: self._cells.pop(name) for name, place in self.places.items() if place in own}
            for own in (index - covariates, covariates)
        )

    @cached_property
    def roles(self) -> Roles:
        return Roles(self._cells, self._groups, self._index, self._covariates)

    def _could_hold(self, name: str, symbols: Symbols | None, request: Request) -> bool:
        cells = self._cells[name]
        kind = dates.readings(cells).kind
        if symbols is None:
            return kind is dates.Kind.NUMBER
        if not symbols:
            return kind in (dates.Kind.NUMBER, dates.Kind.TEXT)
        texts = dates.as_text(cells.drop_null()[:1000])
        return 2 * sum(map(SymbolParser(symbols, request.missing).resembles, texts)) >= len(texts)

    def candidates(self, symbols: Symbols | None, request: Request) -> list[str]:
        """The columns whose cells are of the kind that is wanted."""
        return [name for name in self._cells if self._could_hold(name, symbols, request)]

    def empty(self, but: list[str]) -> list[int]:
        empty = (name for name, cells in self._cells.items() if cells.null_count == len(cells))
        return [self.places[name] for name in empty if name not in but]

    def all_data(self, symbols: Symbols | None, request: Request) -> list[str]:
        clock = self.roles.clock.names if self.roles.clock else ()
        names = [name for name in self.candidates(symbols, request) if name not in clock]
        if not names:
            raise FwdbwdError(f"none of the columns {listed(self._cells)} could hold the data")
        return names

    def data(self, symbols: Symbols | None, request: Request) -> list[str]:
        if symbols:
            names = self.roles.data(request.count, lambda name: self._could_hold(name, symbols, request))
        else:
            names = self.roles.data(request.count, Holds.NUMBERS if symbols is None else Holds.ANYTHING)
        if request.count is None and len(names) > 1:
            raise FwdbwdError(
                f"the data could be in {listed(names)}; name them with --column NAME, or say --column {ALL}"
            )
        return list(names)


def refuse_decimal_commas(sample: pa.Table) -> None:
    """For two columns with no header that were split at a comma."""
    with suppress(pa.ArrowInvalid):
        for column in sample.columns:
            column.cast(pa.int64())
        raise FwdbwdError(
            "these could be two columns, or one with decimal commas; say --column or --delimiter"
        )
