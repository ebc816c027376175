"""Any input as parts that lie end to end, with the lengths of the sequences that run through them."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import dask
import numpy as np
from dask import array as dask_array
from dask import bag as dask_bag
from distributed import Client

from fwdbwd.dask.tasks import compute, current_client, held, opaque, task
from fwdbwd.data.covariates import UNNAMED
from fwdbwd.data.sequences import Data, Offsets, Sequences
from fwdbwd.data.values import Columns, Values, as_columns, as_values
from fwdbwd.errors import FwdbwdError
from fwdbwd.support import checks

_ROWS_SENT = 1 << 20
_SEQUENCE, _ROW = "__sequence", "__row"
Reader = Callable[[Any], Data]


class Parts(NamedTuple):
    values: list[Any]  # a delayed Values for each part
    bounds: Offsets  # part i is rows bounds[i] to bounds[i + 1]
    offsets: Offsets  # and so for the sequences
    several: bool
    names: tuple[Any, ...] | None = None


def _starts(lengths: Any) -> Offsets:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.intp)])


def _column_names(values: Values) -> tuple[Any, ...] | None:
    """Of the observations and covariates. They are chosen once, so that all parts agree on their order."""
    if not isinstance(values, Columns) or UNNAMED in values.columns:
        return None
    return *values.columns, *(name for name in values.extras if not isinstance(name, tuple))


def _with_columns(values: Values, names: tuple[Any, ...] | None) -> Values:
    if not names or not len(values):
        return values
    return as_columns(
        Columns(values.columns | values.extras) if isinstance(values, Columns) else values, names
    )


def _from_bag(bag: Any, read: Reader) -> Parts:
    def as_data(items: Any) -> Data:
        sequences = Sequences(items)
        return read(sequences) if len(sequences.values) else Data(sequences)

    parts = held([task(as_data, part) for part in bag.to_delayed()])
    lengths = compute([task(lambda data: np.diff(data.offsets), part) for part in parts])
    first = next((part for part, own in zip(parts, lengths, strict=True) if own.sum()), parts[0])
    (found,) = compute([task(lambda data: _column_names(data.values), first)])
    names = opaque(found if found and len(found) > 1 else None)  # a lone column may go by any name
    values = [task(lambda data, names: _with_columns(data.values, names), part, names) for part in parts]
    return Parts(values, _starts([part.sum() for part in lengths]), _starts(np.concatenate(lengths)), True)


def _from_array(array: Any) -> Parts:
    array = array.rechunk(dict.fromkeys(range(1, array.ndim), -1))
    values = [task(as_values, block) for block in array.to_delayed().ravel()]
    bounds = _starts(
        compute([task(len, part) for part in values]) if np.isnan(array.shape[0]) else array.chunks[0]
    )
    return Parts(values, bounds, bounds[[0, -1]], False)


def _from_local(data: Data, client: Client | None) -> Parts:
    n_rows = len(data.values)
    wanted = max(-(-n_rows // _ROWS_SENT), sum(client.nthreads().values()) if client else 1)
    bounds = np.linspace(0, n_rows, wanted + 1).astype(np.intp)
    values = [held([opaque(data.values[start:stop])])[0] for start, stop in pairwise(bounds)]
    return Parts(values, bounds, data.offsets, data.several, data.origin.names if data.origin else None)


def _tally(frame: Any, by: Any) -> tuple[list[Any], list[int], bool]:
    """The sequences in a partition, their rows there, and whether each one's rows are together."""
    if by is None:
        return [None] * bool(len(frame)), [len(frame)] * bool(len(frame)), True
    codes, names = frame[by].factorize()
    if (codes < 0).any():
        raise FwdbwdError(f"column {checks.show(by)} is missing in a row")
    return names.tolist(), np.bincount(codes).tolist(), bool((np.diff(codes) >= 0).all())


def _regrouped(
    parts: list[Any], meta: Any, by: Any, tallies: list[Any], lengths: dict[Any, int]
) -> list[Any]:
    """Move rows between the workers, so that each sequence lies in one partition, in its own order."""
    from dask import dataframe

    numbers = opaque({name: n for n, name in enumerate(lengths)})
    firsts = _starts([sum(t[1]) for t in tallies])

    def numbered(frame: Any, number_of: dict[Any, int], first: int) -> Any:
        sequence = frame[by].astype(object).map(number_of).astype(np.int64)
        return frame.assign(**{_SEQUENCE: sequence, _ROW: first + np.arange(len(frame))})

    marked = [task(numbered, part, numbers, first) for part, first in zip(parts, firsts, strict=False)]
    cuts = _starts(list(lengths.values())).searchsorted(np.linspace(0, firsts[-1], len(parts) + 1)[:-1])
    divisions = [*np.unique(cuts.clip(max=len(lengths) - 1)).tolist(), len(lengths)]
    frame = dataframe.from_delayed(marked, numbered(meta, {}, 0), verify_meta=False).set_index(
        _SEQUENCE, divisions=divisions
    )
    ordered = [
        task(lambda f: f.sort_values([_SEQUENCE, _ROW]).drop(columns=_ROW), p) for p in frame.to_delayed()
    ]
    return held(ordered, even_locally=True)


def _from_frame(frame: Any, by: Any, read: Reader) -> Parts:
    import pandas as pd

    if by is not None:
        if by == frame.index.name and by not in getattr(frame, "columns", ()):
            frame = frame.reset_index()
        checks.one_of("by", by, *getattr(frame, "columns", ()))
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
        parts = _regrouped(parts, frame._meta, by, tallies, lengths)
        sizes = compute([task(len, part) for part in parts])
    parts, sizes = [part for part, size in zip(parts, sizes, strict=True) if size], list(filter(None, sizes))

    def as_data(rows: Any) -> Data:
        return Data(rows if by is None else Sequences.from_frame(rows, by))

    def columns_of(*samples: Any) -> tuple[Any, ...] | None:
        """Reading rows of all partitions together also sees time run back between them."""
        return _column_names(read(as_data(pd.concat(samples))).values) if samples else None

    def values_of(rows: Any, names: tuple[Any, ...] | None) -> Values:
        return _with_columns(as_data(rows).values, names)

    ends = [
        task(lambda rows: rows.iloc[np.unique(np.linspace(0, len(rows) - 1, 50).astype(int))], part)
        for part in parts
    ]
    chosen = opaque(compute([task(columns_of, *ends)])[0])
    offsets = _starts(list(lengths.values()) or [0] * (by is None))
    return Parts(
        [task(values_of, part, chosen) for part in parts],
        _starts(sizes),
        offsets,
        by is not None,
        tuple(lengths),
    )


def as_parts(x: Any, by: Any, read: Reader) -> Parts:
    if not dask.is_dask_collection(x):
        return _from_local(read(x if by is None else Sequences.from_frame(x, by)), current_client())
    if hasattr(x, "_meta") and hasattr(x, "divisions"):
        return _from_frame(x, by, read)
    if by is not None:
        raise FwdbwdError("by names a column, so it needs a DataFrame")
    if isinstance(x, dask_array.Array) and x.ndim:
        return _from_array(x)
    if isinstance(x, dask_bag.Bag):
        return _from_bag(x, read)
    raise FwdbwdError(f"x must be a Dask array, bag, Series or DataFrame; got {type(x).__name__}")
