"""Applying the rule for columns and clocks to a frame that lies in partitions."""

from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from fwdbwd.dask.tasks import compute, task
from fwdbwd.data.clocks import Clock, Timeline
from fwdbwd.data.columns import SAMPLE_ROWS
from fwdbwd.data.sequences import Offsets, Sequences, as_sequences
from fwdbwd.data.tables import Table, refuse_disorder, refuse_totals
from fwdbwd.data.totals import tally
from fwdbwd.data.values import as_columns, as_values
from fwdbwd.data.wanted import Wanted
from fwdbwd.support.checks import Floats


def _as_data(rows: Any, by: Any) -> Sequences:
    """The rows of a sequence are together already, so they keep their order."""
    return Sequences.from_frame(rows, by) if by else as_sequences(rows)


def _table(rows: Any, by: Any, wanted: Wanted) -> Table:
    data = _as_data(rows, by)
    assert data.origin
    return Table(data.values, data.groups, data.origin, wanted)


def _telling(by: Any, wanted: Wanted, n_first: int, rows: Any) -> Any:
    return rows.iloc[_table(rows, by, wanted).sample(n_first)]


def _choose(
    by: Any, wanted: Wanted, *samples: Any
) -> tuple[tuple[Any, ...] | None, list[str], Clock | None, bool]:
    import pandas as pd

    sample = pd.concat(samples)
    roles = _table(sample, by, wanted).roles(np.arange(len(sample)))
    columns, warnings = wanted.chosen_by(roles) if sample.ndim == 2 else (None, [])
    is_data = roles.clock and set(roles.clock.names) & set(columns or ())
    return (
        columns,
        warnings,
        None if is_data else roles.clock,
        roles.may_end_in_totals and wanted.time is None,
    )


def _tallies(columns: tuple[Any, ...], rows: Any) -> list[Floats]:
    return list(map(tally, as_columns(as_values(rows), columns).columns.values()))


def _follow(by: Any, wanted: Wanted, clock: Clock, first_row: int, *parts: Any) -> Timeline:
    import pandas as pd

    timeline = Timeline(clock, first_row)
    _table(pd.concat(parts), by, wanted).follow(timeline)
    return timeline.followed_by(Timeline(clock, timeline.n_rows))  # its findings, and not its times


def settled(
    parts: list[Any], bounds: Offsets, by: Any, wanted: Wanted
) -> tuple[tuple[Any, ...] | None, list[str]]:
    """The observed columns, and any warnings. A clock that runs backwards is refused."""
    firsts = np.maximum(SAMPLE_ROWS - bounds[:-1], 1).tolist()
    samples = [
        task(partial(_telling, by, wanted, n_first), part)
        for n_first, part in zip(firsts, parts, strict=True)
    ]
    ((columns, warnings, clock, may_have_totals),) = compute([task(partial(_choose, by, wanted), *samples)])
    if columns and may_have_totals:
        each = np.array(compute([task(partial(_tallies, columns), part) for part in parts]))
        refuse_totals(np.column_stack([each[..., :-1].sum(axis=0), each[-1, :, -1]]))
    if clock is None:
        return columns, warnings
    follow = partial(_follow, by, wanted, clock)
    # Each partition follows on from the last row of the one before it.
    later = [
        task(follow, int(start) - 1, task(lambda rows: rows.iloc[-1:], before), part)
        for start, (before, part) in zip(bounds[1:], pairwise(parts), strict=False)
    ]
    timeline = reduce(Timeline.followed_by, compute([task(follow, 0, parts[0]), *later]))
    refuse_disorder(timeline, bool(by))
    return columns, warnings + timeline.warnings()
