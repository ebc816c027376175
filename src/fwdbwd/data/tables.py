"""Applying the rule for columns and clocks to a table in memory."""

from collections.abc import Iterable
from typing import Any

from fwdbwd.data.clocks import Timeline
from fwdbwd.data.columns import SAMPLE_ROWS, Roles, telling_rows
from fwdbwd.data.frames import Origin, Rows
from fwdbwd.data.totals import ends_in_totals
from fwdbwd.data.values import Columns, Values, as_array
from fwdbwd.data.wanted import Wanted
from fwdbwd.errors import FwdbwdError, argument
from fwdbwd.support.checks import Floats, show


class Table:
    """The columns that nobody has named, and the index. The rows of a sequence are together."""

    def __init__(self, values: Values, groups: Rows, origin: Origin, wanted: Wanted) -> None:
        columns = values.columns if isinstance(values, Columns) else {}
        named = *wanted.named, *(origin.observed or ())
        arrays = {name: as_array(column) for name, column in columns.items() if name not in named}
        self._covariates = {name: as_array(columns[name]) for name in wanted.clocks_among(columns)}
        levels = origin.index_levels().items()
        self._index = {name: cells for name, cells in levels if name not in columns and name not in origin.by}
        self._columns = {name: array for name, array in arrays.items() if array.ndim == 1}
        self._groups = groups

    def sample(self, n_first: int = SAMPLE_ROWS) -> Rows:
        return telling_rows(self._columns | self._index | self._covariates, self._groups, n_first)

    def roles(self, rows: Rows) -> Roles:
        """Their roles, as these rows show them."""
        roles = Roles(
            {name: cells[rows] for name, cells in self._columns.items()},
            self._groups[rows],
            {name: cells[rows] for name, cells in self._index.items()},
            {name: cells[rows] for name, cells in self._covariates.items()},
        )
        roles.refuse_a_panel()
        return roles

    def follow(self, timeline: Timeline, rows: Any = slice(None)) -> list[Rows]:
        cells = self._columns | self._index | self._covariates
        return timeline.add([cells[name][rows] for name in timeline.clock.names], self._groups[rows])


def refuse_disorder(timeline: Timeline, several: bool) -> None:
    if misprint := timeline.findings.first_misprint:
        raise FwdbwdError(
            f"{show(timeline.clock.names[0])} holds {misprint.between}, which is no time like the others; "
            "mend or drop that row. If the column is no clock, leave it out of x"
        )
    if 0 < timeline.findings.read_until == timeline.n_rows - 1:
        raise FwdbwdError(
            f"the last row alone has no {show(timeline.clock.names[0])}, so it looks like a row of "
            "totals; drop it"
        )
    if fall := timeline.findings.first_fall:
        advice = "sort the rows" if several else "sort the rows, or use Sequences.from_frame(by=...)"
        raise FwdbwdError(
            f"{show(timeline.clock.names[0])} runs backwards, {fall.between}; {advice}. "
            "If it is no clock, leave it out of x"
        )


def refuse_totals(tallies: Iterable[Floats]) -> None:
    if ends_in_totals(tallies):
        raise FwdbwdError(
            "the last row is the sum of the others, so it looks like a row of totals; drop it, or if it is a "
            f"step, {argument('pass the data as an array')}"
        )


def missing_steps(values: Values, groups: Rows, origin: Origin) -> Rows:
    """How many steps the clock passes over before each row."""
    table = Table(values, groups, origin, Wanted())
    clock = table.roles(table.sample()).clock
    if clock is None or not any(scale.step for scale in clock.scales):
        raise FwdbwdError("fill_gaps needs a column or index of times, most of them evenly spaced")
    timeline = Timeline(clock)
    missing = table.follow(timeline)
    refuse_disorder(timeline, bool(origin.by))
    return missing[timeline.best]
