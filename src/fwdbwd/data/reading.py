"""From the input of a call to the observations and inputs that a model wants of it."""

from dataclasses import replace
from typing import Any

import numpy as np

from fwdbwd.data.design import require_covariates, warn_of_strangers
from fwdbwd.data.frames import FILLED, Origin
from fwdbwd.data.lags import lagged_in, with_lags
from fwdbwd.data.sequences import Sequences, as_sequences
from fwdbwd.data.values import UNNAMED, Columns, as_array, as_columns, as_values, missing_rows
from fwdbwd.data.wanted import Wanted
from fwdbwd.errors import FwdbwdError, argument
from fwdbwd.support.checks import Floats, show


def check_names(wanted: Wanted, by: tuple[Any, ...]) -> None:
    """by: the columns that name the sequences, and that nothing else can read."""
    for name in wanted.covariates:
        if name in (wanted.columns or ()):
            raise FwdbwdError(f"the column {show(name)} cannot be both observed and a covariate")
    for name in set(by) & set(wanted.named):
        raise FwdbwdError(
            f"the column {show(name)} names the sequences, as {argument('by')}, so it cannot also be data or "
            "a covariate; copy it under another name"
        )


def _block_among(names: list[Any], table: Any, n_columns: int | None) -> tuple[Any, ...]:
    """The one entry of a dict that holds all the observed columns, as a Chain's evidence may."""
    blocks = tuple(name for name in names if getattr(table.columns[name], "shape", ())[1:] == (n_columns,))
    return blocks if len(blocks) == 1 else ()


def _with_clock(origin: Origin, x: Sequences, name: Any) -> Origin:
    assert x.origin
    times = x.origin.native_column(name)
    return replace(
        origin, times=as_columns(x.values, (name,)).columns[name] if times is None else times, clock=name
    )


def _settled(x: Sequences, wanted: Wanted) -> tuple[Sequences, Wanted]:
    """The table with its clock found and checked, and the observed columns by name."""
    origin = x.origin
    assert origin
    if origin.observed and not wanted.columns:
        wanted = wanted._replace(
            columns=tuple(name for name in origin.observed if name not in wanted.sources)
        )
    named = (*wanted.named, *(origin.observed or ()))
    is_table = isinstance(x.values, Columns)
    others = [name for name in x.values.columns if name not in named] if isinstance(x.values, Columns) else []
    found = replace(origin, frames=None, times=origin.index)
    if wanted.time is not None:
        found = _with_clock(found, x, wanted.time)
    if not wanted.columns and (block := _block_among(others, x.values, wanted.n_columns)):
        return _settled(x, wanted._replace(columns=block))
    dated = wanted.clocks_among(x.values.columns) if isinstance(x.values, Columns) else ()
    has_no_clock = wanted.time is not None or not (others or dated or origin.index_levels())
    if has_no_clock and (wanted.columns or not is_table):
        return x.replace(origin=found), wanted

    from fwdbwd.data.clocks import Timeline
    from fwdbwd.data.tables import Table, refuse_disorder, refuse_totals
    from fwdbwd.data.totals import tally

    table = Table(x.values, x.groups, origin, wanted)
    is_filled = origin.rows is not None and bool((origin.rows == FILLED).any())
    sample = table.sample()
    roles = table.roles(sample if origin.rows is None else sample[origin.rows[sample] != FILLED])
    columns, warnings = wanted.chosen_by(roles) if is_table else (wanted.columns, [])
    if isinstance(x.values, Columns) and columns and wanted.time is None and roles.may_end_in_totals:
        refuse_totals(tally(x.values.columns[name]) for name in columns)
    if wanted.time is None and roles.clock and not set(roles.clock.names) & set(columns or ()):
        if not is_filled:
            timeline = Timeline(roles.clock)
            table.follow(timeline)
            refuse_disorder(timeline, x.several)
            warnings += timeline.warnings()
        if (name := roles.clock.names[0]) in others:
            found = replace(_with_clock(found, x, name), clock=name if len(roles.clock.names) == 1 else None)
    return x.replace(origin=replace(found, warnings=tuple(warnings))), wanted._replace(columns=columns)


def _with_keys(data: Sequences, origin: Origin, table: Columns, names: list[Any]) -> Columns:
    """With these columns of `by` among its inputs."""
    keys = [origin.keys_of(number) for number in range(len(data))] if names else []
    found = {
        name: np.repeat(as_array(as_values([own[name] for own in keys])), data.lengths) for name in names
    }
    return Columns(table.columns, found | table.inputs)


def _carried(column: Any, is_filled: Any) -> Any:
    """A date that a filled step was given stays."""
    rows = np.arange(len(is_filled))
    last = np.maximum.accumulate(np.where(is_filled, 0, rows))
    return column[np.where(is_filled & missing_rows(column), last, rows)]


def completed(data: Sequences, wanted: Wanted) -> Sequences:
    """With the covariates that its table implies: the sequences' names, and those of filled steps."""
    origin, table = data.origin, data.values
    if not (origin and wanted.covariates and isinstance(table, Columns)):
        return data
    table = _with_keys(data, origin, table, [name for name in origin.by if name in wanted.groups])
    names = table.columns.keys() & (wanted.covariates if origin.carries else wanted.groups)
    if names and origin.rows is not None and (is_filled := origin.rows == FILLED).any():
        carried = {name: _carried(table.columns[name], is_filled) for name in names}
        table = Columns(table.columns | carried, table.inputs)
    return data.replace(values=table)


def read(x: Any, wanted: Wanted, before: Floats | None = None) -> Sequences:
    """x with only the observed columns as its values, and the inputs beside them. It can be read again.

    before: what came before each sequence in the columns that are lagged.
    """
    data = as_sequences(x)
    if type(data.values) is not Columns and not wanted.inputs and data.origin is None:
        return data
    keys = data.origin.by if data.origin else ()
    check_names(wanted, tuple(name for name in keys if name not in wanted.groups))
    if (
        isinstance(data.values, Columns)
        and data.values.inputs
        and not wanted.columns
        and UNNAMED not in data.values.columns
    ):
        wanted = wanted._replace(columns=tuple(data.values.columns))  # it has been read before
    data = completed(data, wanted)
    given = require_covariates(data.values, wanted.covariates)
    if not (isinstance(data.values, Columns) and data.values.inputs.keys() - keys):
        warn_of_strangers(given, wanted.inputs)
    if isinstance(data.values, Columns) and wanted.columns and UNNAMED not in data.values.columns:
        as_columns(data.values, wanted.columns)
    if data.origin and data.origin.frames is not None:
        data, wanted = _settled(data, wanted)
    values = data.values
    covariates = wanted.read_in(require_covariates(values, wanted.covariates), before)
    if not isinstance(values, Columns):
        if not wanted.inputs:
            return data
        values = as_columns(values, wanted.columns) if wanted.columns else Columns({UNNAMED: values})
    names = wanted.columns or tuple(name for name in values.columns if name not in covariates)
    if not names:
        raise FwdbwdError("the columns of x are all covariates")
    values = Columns(as_columns(values, names).columns, values.inputs | covariates)
    if lagged_in(wanted.sources)[1]:
        values = with_lags(values, wanted.sources, np.asarray(data.offsets), before)
    return data.replace(values=values)
