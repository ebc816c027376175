"""Applying the rule for columns and clocks to a frame that lies in partitions."""

from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from fwdbwd.dask.tasks import compute, task
from fwdbwd.data.clocks import Clock, Timeline
from fwdbwd.data.columns import SAMPLE_ROWS
from fwdbwd.data.reading import Wanted
from fwdbwd.data.sequences import Offsets, Sequences, as_sequences
from fwdbwd.data.tables import Table, refuse_disorder


def _as_data(rows: Any, by: Any) -> Sequences:
    """The rows of a sequence are together already, so they keep their order."""
    return as_sequences(rows) if by is None else Sequences.from_frame(rows, by)


def _table(rows: Any, by: Any, wanted: Wanted) -> Table:
    data = _as_data(rows, by)
    assert data.origin
    return Table(data.values, data.groups, data.origin, wanted.named)


def _telling(by: Any, wanted: Wanted, n_first: int, rows: Any) -> Any:
    return rows.iloc[_table(rows, by, wanted).sample(n_first)]


def _choose(by: Any, wanted: Wanted, *samples: Any) -> tuple[tuple[Any, ...] | None, list[str], Clock | None]:
    import pandas as pd

    sample = pd.concat(samples)
    roles = _table(sample, by, wanted).roles(np.arange(len(sample)))
    columns, warnings = wanted.chosen_by(roles) if sample.ndim == 2 else (None, [])
    is_data = roles.clock and set(roles.clock.names) & set(columns or ())
    return columns, warnings, None if is_data else roles.clock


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
    ((columns, warnings, clock),) = compute([task(partial(_choose, by, wanted), *samples)])
    if clock is None:
        return columns, warnings
    follow = partial(_follow, by, wanted, clock)
    # Each partition follows on from the last row of the one before it.
    later = [
        task(follow, int(start) - 1, task(lambda rows: rows.iloc[-1:], before), part)
        for start, (before, part) in zip(bounds[1:], pairwise(parts), strict=False)
    ]
    timeline = reduce(Timeline.followed_by, compute([task(follow, 0, parts[0]), *later]))
    refuse_disorder(timeline, by is not None)
    return columns, warnings + timeline.warnings()
