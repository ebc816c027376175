"""Any input as parts that lie end to end, with the lengths of the sequences that run through them."""

from itertools import pairwise
from typing import Any, NamedTuple

import dask
import numpy as np
from dask import array as dask_array
from dask import bag as dask_bag
from distributed import Client

from fwdbwd.dask import tables
from fwdbwd.dask.tasks import compute, current_client, held, opaque, task
from fwdbwd.data.design import require_covariates
from fwdbwd.data.frames import Origin, as_keys
from fwdbwd.data.reading import check_names, read
from fwdbwd.data.sequences import Offsets, Sequences, offsets_of
from fwdbwd.data.values import UNNAMED, Columns, Values, as_columns, as_values
from fwdbwd.data.wanted import Wanted
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.labels import States, names_a_column, set_apart
from fwdbwd.support import checks
from fwdbwd.transitions.clusters import Together

_ROWS_SENT = 1 << 20
_SEQUENCE, _ROW, _INDEX = "__sequence", "__row", "__index"


class Parts(NamedTuple):
    values: list[Any]  # a delayed Values for each part
    bounds: Offsets  # part i is rows bounds[i] to bounds[i + 1]
    whole: Sequences  # all that is known here of the data, whose values only stand in for the real ones


def _layout(offsets: Offsets, several: bool, origin: Origin | None = None) -> Sequences:
    return Sequences.of(np.broadcast_to(np.nan, offsets[-1]), offsets, origin).replace(several=several)


def _column_names(data: Sequences) -> tuple[Any, ...] | None:
    """They are chosen once, so that all parts agree on their order. A lone column may go by any name."""
    values = data.values
    is_named = isinstance(values, Columns) and UNNAMED not in values.columns
    return tuple(values.columns) if is_named and len(values.columns | values.inputs) > 1 else None  # type: ignore[union-attr]


def _with_columns(values: Values, names: tuple[Any, ...] | None, wanted: Wanted) -> Values:
    if not names or not len(values):
        return values
    return Columns(
        as_columns(values, names).columns,
        require_covariates(values, wanted._replace(columns=names).covariates),
    )


def _from_bag(bag: Any, wanted: Wanted) -> Parts:
    def as_data(items: Any) -> Sequences:
        sequences = Sequences(items)
        return read(sequences, wanted) if len(sequences.values) else sequences

    parts = held([task(as_data, part) for part in bag.to_delayed()])
    lengths = compute([task(lambda data: data.lengths, part) for part in parts])
    first = next((part for part, own in zip(parts, lengths, strict=True) if own.sum()), parts[0])
    (names,) = compute([task(_column_names, first)])
    values = [task(lambda data: _with_columns(data.values, names, wanted), part) for part in parts]
    found = compute([task(lambda data: data.origin.warnings if data.origin else (), part) for part in parts])
    origin = Origin(warnings=tuple(dict.fromkeys(warning for own in found for warning in own)))
    whole = _layout(offsets_of(np.concatenate(lengths)), True, origin)
    return Parts(values, offsets_of([own.sum() for own in lengths]), whole)


def _from_array(array: Any) -> Parts:
    array = array.rechunk(dict.fromkeys(range(1, array.ndim), -1))
    values = [task(as_values, block) for block in array.to_delayed().ravel()]
    bounds = offsets_of(
        compute([task(len, part) for part in values]) if np.isnan(array.shape[0]) else array.chunks[0]
    )
    return Parts(values, bounds, _layout(bounds[[0, -1]], False))


def _from_local(data: Sequences, client: Client | None) -> Parts:
    n_rows = len(data.values)
    n_parts = max(-(-n_rows // _ROWS_SENT), sum(client.nthreads().values()) if client else 1)
    bounds = np.linspace(0, n_rows, n_parts + 1).astype(np.intp)
    values = [held([opaque(data.values[start:stop])])[0] for start, stop in pairwise(bounds)]
    return Parts(values, bounds, data.replace(values=np.broadcast_to(np.nan, n_rows)))


def _keyed(frame: Any, by: list[Any]) -> Sequences:
    """The frame's sequences, with none of its data."""
    return Sequences.from_frame(frame[by].assign(**{_ROW: 0}), by)


def _tally(frame: Any, by: Any) -> tuple[list[Any], list[int], bool]:
    """The sequences in a partition, their rows there, and whether each one's rows are together."""
    if not (by and len(frame)):
        return [None] * bool(len(frame)), [len(frame)] * bool(len(frame)), True
    data = _keyed(frame, by)
    assert data.origin
    assert data.origin.rows is not None
    return list(data.names), data.lengths.tolist(), bool((np.diff(data.origin.rows) > 0).all())


def _regrouped(
    parts: list[Any], meta: Any, by: Any, tallies: list[Any], lengths: dict[Any, int]
) -> list[Any]:
    """Move rows between the workers, so that each sequence lies in one partition, in its own order."""
    from dask import dataframe

    numbers = opaque({name: n for n, name in enumerate(lengths)})
    firsts = offsets_of([sum(t[1]) for t in tallies])

    def numbered(frame: Any, number_of: dict[Any, int], first: int) -> Any:
        keys = zip(*(frame[name] for name in by), strict=True) if len(by) > 1 else frame[by[0]]
        sequence = np.fromiter(map(number_of.__getitem__, keys), np.int64, len(frame))
        return frame.assign(**{_SEQUENCE: sequence, _ROW: first + np.arange(len(frame)), _INDEX: frame.index})

    marked = [task(numbered, part, numbers, first) for part, first in zip(parts, firsts, strict=False)]
    cuts = offsets_of(list(lengths.values())).searchsorted(np.linspace(0, firsts[-1], len(parts) + 1)[:-1])
    divisions = [*np.unique(cuts.clip(max=len(lengths) - 1)).tolist(), len(lengths)]
    frame = dataframe.from_delayed(marked, numbered(meta, {}, 0), verify_meta=False).set_index(
        _SEQUENCE, divisions=divisions
    )

    def in_order(rows: Any) -> Any:
        return (
            rows.sort_values([_SEQUENCE, _ROW])
            .drop(columns=_ROW)
            .set_index(_INDEX)
            .rename_axis(meta.index.name)
        )

    ordered = [task(in_order, part) for part in frame.to_delayed()]
    return held(ordered, even_locally=True)


def _with_key_columns(frame: Any, by: tuple[Any, ...]) -> Any:
    if frame.index.name in set(by) - set(getattr(frame, "columns", ())):
        frame = frame.reset_index()
    for name in by:
        checks.one_of("by", name, *getattr(frame, "columns", ()))
    return frame


def _from_frame(frame: Any, by: Any, wanted: Wanted) -> Parts:
    from dask.dataframe.utils import make_meta

    check_names(wanted, by := as_keys(by))
    if any(isinstance(each, Together) for each in wanted.inputs):
        raise FwdbwdError("clusters by a column need the data in one process, and not in Dask")
    frame, by = _with_key_columns(frame, by), list(by)
    parts = held(list(frame.to_delayed()))
    tallies = compute([task(_tally, part, by) for part in parts])
    lengths: dict[Any, int] = {}
    together = all(tally[2] for tally in tallies)
    for names, counts, _ in tallies:
        for place, (name, count) in enumerate(zip(names, counts, strict=True)):
            together &= name not in lengths or (place == 0 and name == next(reversed(lengths)))
            lengths[name] = lengths.get(name, 0) + count
    sizes = [sum(tally[1]) for tally in tallies]
    if not together:
        parts = _regrouped(parts, make_meta(frame), by, tallies, lengths)
        sizes = compute([task(len, part) for part in parts])
    parts, sizes = [part for part, size in zip(parts, sizes, strict=True) if size], list(filter(None, sizes))

    bounds = offsets_of(sizes)
    columns, warnings = tables.settled(parts, bounds, by, wanted) if parts else (None, [])
    values = [task(lambda rows: _with_columns(as_values(rows), columns, wanted), part) for part in parts]
    offsets = offsets_of(list(lengths.values()) if by else [lengths.get(None, 0)])
    origin = Origin(by=tuple(by), names=tuple(lengths) if by else None, warnings=tuple(warnings))
    return Parts(values, bounds, _layout(offsets, bool(by), origin))


def as_parts(x: Any, by: Any, wanted: Wanted) -> Parts:
    if not dask.is_dask_collection(x):
        return _from_local(
            read(x if by is None or isinstance(x, Sequences) else Sequences.from_frame(x, by), wanted),
            current_client(),
        )
    if hasattr(x, "_meta") and hasattr(x, "divisions"):
        return _from_frame(x, by, wanted)
    if by is not None:
        raise FwdbwdError("by names a column, so it needs a DataFrame")
    if isinstance(x, dask_array.Array) and x.ndim:
        return _from_array(x)
    if isinstance(x, dask_bag.Bag):
        return _from_bag(x, wanted)
    raise FwdbwdError(f"x must be a Dask array, bag, Series or DataFrame; got {type(x).__name__}")


def with_states_apart(x: Any, by: Any, states: States | None) -> tuple[Any, Any]:
    """As set_apart. The states of a frame come here, and are put in the order that `by` gives the rows."""
    if states is None:
        return x, None
    if not dask.is_dask_collection(x):
        return set_apart(x if by is None else Sequences.from_frame(x, by), states)
    if not hasattr(x, "columns"):
        return x, states
    if names_a_column(states, x.columns):
        x, states = x.drop(columns=[states]), x[states].compute()
    if keys := as_keys(by):
        layout = _keyed(_with_key_columns(x, keys)[list(keys)].compute(), list(keys))
        states = Sequences.of(layout.matching("known", states), layout.offsets)
    return x, states
