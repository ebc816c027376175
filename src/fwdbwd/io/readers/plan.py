"""What each column of a table is for, as the request and a sample of the rows settle it."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from fwdbwd.data import dates
from fwdbwd.data.clocks import Clock, Rows
from fwdbwd.data.columns import listed
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.io.readers import choice
from fwdbwd.io.readers.cells import NumberParser, without_missing
from fwdbwd.io.readers.request import Request, Tables, folded
from fwdbwd.support.checks import show

SURE_ROWS = 10  # fewer rows of a pipe cannot tell a clock of plain numbers from a measurement


class Plan:
    """Columns go by their places in the table."""

    def __init__(self, file: Tables, request: Request, headings: list[str]) -> None:
        self._file = file
        self._request = request
        self._headings = headings
        self._local_numbers: dict[int, NumberParser] = {}
        self.by = list(map(self._find, request.by)) or list(file.by)
        self.sort = None if request.sort is None else self._find(request.sort)
        self.others = {name: self._find(name) for name in request.other_columns}
        self.observed = self._named()
        self.by_rule = not self.observed and request.count != 0
        self.intervals = file.intervals
        self.clock: Clock | None = None
        self.times: list[int] = []
        self.may_end_in_totals = False
        self.warnings: list[str] = []
        self._empty_so_far: list[int] = []  # columns that were passed over for having no values yet
        if len(headings) < 3 and file.intervals:
            raise FwdbwdError("BED needs a chromosome, a start and an end on each line")
        self._refuse_double_use()

    def _find(self, name: str) -> int:
        return choice.find_column(self._headings, name)

    def _wants_all(self) -> bool:
        asked = list(self._request.columns) == [choice.ALL]
        return asked and choice.named_column(self._headings, choice.ALL) is None

    def _named(self) -> list[int]:
        """The data columns, if the user, the model or the format names them."""
        request = self._request
        headings = self._headings
        if self._wants_all() or request.count == 0:
            return []
        if request.columns:
            return [place for text in request.columns for place in choice.find_columns(headings, text)]
        found = [choice.named_column(headings, name) for name in request.remembered]
        if found and None not in found:
            return [place for place in found if place is not None]
        if self._file.data_column is not None:
            return [self._file.data_column]
        by_number = all(name.isdecimal() for name in request.remembered)
        if self._file.header and len(headings) > 1 and not by_number:
            raise choice.no_such_column(headings, request.remembered[found.index(None)])
        return []

    def _refuse_double_use(self) -> None:
        uses = [(place, "names the sequences") for place in self.by]
        uses += [(place, "is observed") for place in self.observed]
        for name, place in self.others.items():
            if place in self.by and name in self._request.factors:
                continue  # as the groups of a random effect
            uses.append((place, "holds the labels" if name == self._request.labels else "is a covariate"))
        seen: dict[int, str] = {}
        for column, use in uses:
            if column in seen:
                heading = show(self._headings[column].strip())
                if use == seen[column]:
                    raise FwdbwdError(f"the column {heading} is named twice")
                option = " (--by)" if column in self.by and self._request.by else ""
                raise FwdbwdError(
                    f"the column {heading} {seen[column]}{option}, and also {use}; it cannot do both"
                )
            seen[column] = use

    def number_parser(self) -> NumberParser:
        request = self._request
        return NumberParser(request.missing, request.decimal, commas_likely=self._file.delimiter == ";")

    def _tidy(self, place: int, cells: Any) -> Any:
        """Cells as the rule reads them: null where missing, and numbers as a program writes them."""
        if not pa.types.is_string(cells.type):
            return cells
        cells = without_missing(cells, self._request.missing)
        if place in self._local_numbers:
            with suppress(StepError):
                numbers = self._local_numbers[place](cells)
                return pa.chunked_array([pa.array(numbers, from_pandas=True).cast(pa.string())])
        return cells

    def _unnamed(self, sample: pa.Table, groups: Rows | None) -> choice.Unnamed:
        taken = {*self.by, *self.others.values(), *self._file.ignored}
        if not self.by_rule:
            taken.update(self.observed)
        if self._headings[0] in ("x", "x1") and self._headings[-1] == "state" and self.by_rule:
            taken.add(len(self._headings) - 1)  # as simulate writes its hidden states
        columns = {}
        for place, cells in enumerate(sample.columns):
            if place in taken:
                continue
            if pa.types.is_string(cells.type) and not self._request.knows_symbols:
                with suppress(StepError):
                    parser = self.number_parser()
                    parser(cells)
                    if parser.is_local:
                        self._local_numbers[place] = parser
            columns[place] = self._tidy(place, cells)
        if self.intervals is None and self.by and groups is not None:
            self.intervals = choice.find_intervals(columns, groups)
        elif self.intervals is None and not self._wants_all():
            self.intervals = choice.find_bins(columns)
        index = {*self._file.index, *(place for place in columns if not self._headings[place].strip())}
        if self.sort is not None:
            index.add(self.sort)
        if self.intervals:
            index.add(self.intervals[0])
            columns.pop(self.intervals[1], None)
        covariates = {self.others[name] for name in self._request.covariates if self._request.time is None}
        columns |= {place: self._tidy(place, sample[place]) for place in covariates}
        return choice.Unnamed(self._headings, columns, groups, index, covariates)

    def needs_more_rows(self, sample: pa.Table, groups: Rows | None) -> bool:
        """Whether the first rows of a pipe leave a choice of columns open."""
        if not self.by_rule or len(sample) >= SURE_ROWS:
            return False
        candidates = self._unnamed(sample, groups).candidates(self._symbols, self._request)
        return len(candidates) > (self._request.count or 1)

    @property
    def _symbols(self) -> Any:
        return self._request.symbols.get(None)

    def settle(self, sample: pa.Table, groups: Rows | None) -> None:
        """Choose the data columns if nobody named them, and find the clock."""
        request = self._request
        unnamed = self._unnamed(sample, groups)
        if not request.keep_order and request.time is None:
            unnamed.roles.refuse_a_panel()
        if self.by_rule:
            self._choose(unnamed, sample)
        if request.count is not None and len(self.observed) != request.count:
            raise FwdbwdError(
                f"the model takes {request.count} column(s), but --column names {len(self.observed)}"
            )
        self._take_clock(unnamed)
        self.may_end_in_totals = (
            unnamed.roles.may_end_in_totals and not request.keep_order and request.time is None
        )

    def _choose(self, unnamed: choice.Unnamed, sample: pa.Table) -> None:
        request = self._request
        file = self._file
        if self._wants_all():
            names = unnamed.all_data(self._symbols, request)
        else:
            split_at_commas = file.delimiter == "," and not (file.header or request.delimiter)
            if (
                split_at_commas
                and len(unnamed.places) - len(self.others) == sample.num_columns == 2
                and request.count in (None, 1)
            ):
                choice.refuse_decimal_commas(sample)
            names = unnamed.data(self._symbols, request)
        self.observed = [unnamed.places[name] for name in names]
        self.warnings = unnamed.roles.left_out(tuple(names))
        self._empty_so_far = [] if self._wants_all() else unnamed.empty(but=names)
        if request.live and self._empty_so_far:
            raise self._also_data(self._empty_so_far[0])
        for place in self.observed:
            choice.named_column(self._headings, self._headings[place])  # refuses two of one name

    def _also_data(self, place: int) -> FwdbwdError:
        names = listed(self._headings[column].strip() for column in sorted([*self.observed, place]))
        return FwdbwdError(f"the data could be in {names}; name them with --column")

    def refuse_late_values(self, table: pa.Table) -> None:
        """A column that starts empty may turn out to have as good a claim as the one that was chosen."""
        for place in self._empty_so_far:
            cells = self._tidy(place, table[place]).drop_null()
            if len(cells) and dates.readings(cells).kind is dates.Kind.NUMBER:
                raise self._also_data(place)

    def _take_clock(self, unnamed: choice.Unnamed) -> None:
        self.clock = unnamed.roles.clock
        self.times = [unnamed.places[name] for name in self.clock.names] if self.clock else []
        if set(self.times) & set(self.observed):
            self.clock = None
            self.times = []
        if self._request.time is not None:  # the model checks it
            self.clock = None
            self.times = [self.others[self._request.time]]
        if self.sort is not None:
            self.times = [self.sort]

    def look_again(self, rows: pa.Table, groups: Rows | None) -> None:
        """Find the clock anew, now that more of a pipe has arrived."""
        self.by_rule = False
        unnamed = self._unnamed(rows, groups)
        self._take_clock(unnamed)
        if len(rows) >= SURE_ROWS:
            unnamed.roles.refuse_a_panel()
        elif self.clock and self.clock.names[0] in unnamed.candidates(None, self._request):
            self.clock = None

    def time_cells(self, table: pa.Table) -> list[Any]:
        return [self._tidy(place, table[place]) for place in self.times]

    def data_names(self) -> dict[str, int]:
        """The data columns under the model's names. Others stand for the model's own, in order."""
        own = self._request.remembered
        headings = [self._headings[place].strip() for place in self.observed]
        if not own:
            return dict(zip(headings, self.observed, strict=True))
        by_heading = dict(zip(map(folded, headings), self.observed, strict=True))
        if list(own) != headings and sorted(by_heading) == sorted(map(folded, own)):
            return {name: by_heading[folded(name)] for name in own}
        return dict(zip(own, self.observed, strict=True))


def empty_rows(table: pa.Table) -> Any:
    if not all(column.null_count for column in table.columns):
        return np.zeros(len(table), bool)
    return np.logical_and.reduce([np.asarray(column.is_null()) for column in table.columns])
