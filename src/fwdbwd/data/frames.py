"""Data frames and Series, in and out, through narwhals."""

import re
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.labels import is_id_name, is_time, timeline
from fwdbwd.errors import FwdbwdError
from fwdbwd.support.checks import show

_LIBRARIES = "pandas", "polars", "pyarrow"
_SAMPLE_ROWS = 100
Rows = NDArray[np.intp]


def wrapped(x: Any) -> Any:
    """x as a narwhals DataFrame or Series, or None if it is neither."""
    if isinstance(x, np.ndarray | list | tuple | str | dict) or type(x).__module__.startswith("fwdbwd"):
        return None
    import narwhals as nw

    try:
        native = nw.from_native(x, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise FwdbwdError(re.sub(r"\s+", " ", f"x has two columns of one name. {error}")) from None
    if isinstance(native, nw.LazyFrame):
        raise FwdbwdError("x is a lazy frame; collect it first, or for Dask use fwdbwd.dask")
    return native if isinstance(native, nw.DataFrame | nw.Series) else None


def to_array(series: Any) -> NDArray[Any]:
    """A column with NaN or None for its nulls."""
    import narwhals as nw

    kind = series.dtype
    if kind.is_numeric() or kind == nw.Boolean:
        whole = (kind.is_integer() or kind == nw.Boolean) and not series.null_count()
        return np.asarray((series if whole else series.cast(nw.Float64)).to_numpy())
    if kind.is_temporal():
        return np.asarray(series.to_numpy())
    return np.fromiter(series.to_list(), object, len(series))


@dataclass(frozen=True, eq=False)
class Origin:
    """What a result needs of the frame that its input came from. Arrays follow the rows of the values."""

    library: str | None = None
    index: Any = None  # a pandas index
    times: Any = None  # a narwhals Series or a pandas index, to label steps with
    labels: tuple[Any, ...] = ()  # the columns that are dates or ids
    rows: Rows | None = None  # the frame's row for each, unless they are alike
    by: Any = None  # the column that names the sequences
    names: tuple[Any, ...] | None = None

    def part(self, rows: slice) -> "Origin":
        index, times = (None if steps is None else steps[rows] for steps in (self.index, self.times))
        return replace(self, index=index, times=times, rows=None, by=None, names=None)


def _is_index(steps: Any) -> bool:
    return not hasattr(steps, "to_native")


def _sample(steps: Any) -> list[str]:
    cells = (
        steps[:_SAMPLE_ROWS].dropna().tolist()
        if _is_index(steps)
        else steps.head(_SAMPLE_ROWS).drop_nulls().to_list()
    )
    return [str(cell).strip() for cell in cells]


def _as_arrow(steps: Any) -> Any:
    import pyarrow as pa

    cells = steps if _is_index(steps) else steps.to_native()
    cells = getattr(cells, "array", cells)
    try:
        cells = cells.to_timestamp() if hasattr(cells, "to_timestamp") else cells
        return pa.chunked_array([cells.to_arrow() if hasattr(cells, "to_arrow") else pa.array(cells)])
    except pa.ArrowException:  # cells of several kinds
        return pa.chunked_array([list(map(str, cells))])


def _refuse_disorder(name: Any, columns: list[Any], groups: Rows | None) -> None:
    from fwdbwd.data.chronology import Chronology

    chronology = Chronology()
    chronology.add(list(map(_as_arrow, columns)), groups)
    if (row := chronology.first_fall) is not None:
        advice = "sort the rows" + ", or use Sequences.from_frame(by=...)" * (groups is None)
        times = (" ".join(str(column[at]) for column in columns) for at in (row - 1, row))
        raise FwdbwdError(f"{show(name)} runs backwards, from {' to '.join(times)}; {advice}")


def origin_of(frame: Any, groups: Rows | None = None) -> Origin:
    """groups: each row's sequence, for a frame that is already in their order. Time must not run back."""
    import narwhals as nw

    index = nw.maybe_get_index(frame)
    columns = {} if isinstance(frame, nw.Series) else {name: frame.get_column(name) for name in frame.columns}
    samples = {name: (str(name), _sample(series)) for name, series in columns.items()}
    labels = tuple(
        name for name, (text, cells) in samples.items() if is_id_name(text) or is_time(text, cells)
    )
    times = index
    levels = {} if index is None else {n: index.get_level_values(n) for n in range(index.nlevels)}
    named = {
        n: ("time" if level.dtype.kind == "m" else str(level.name), _sample(level))
        for n, level in levels.items()
    }
    if len(frame) > 1 and (keys := timeline(named)):
        _refuse_disorder(levels[keys[0]].name or "the index", [levels[key] for key in keys], groups)
    elif names := timeline(samples):
        _refuse_disorder(names[0], [columns[name] for name in names], groups)
        times = columns[names[0]]
    return Origin(frame.implementation.value, index, times, labels)


def joined(origins: list[Origin]) -> Origin:
    """The origin of several frames end to end."""
    import narwhals as nw

    def chained(steps: list[Any]) -> Any:
        if any(part is None or _is_index(part) != _is_index(steps[0]) for part in steps):
            return None
        if _is_index(steps[0]):
            return steps[0].append(steps[1:])
        alike = all(part.dtype == steps[0].dtype for part in steps)
        return (
            nw.concat([part.alias("time").to_frame() for part in steps]).get_column("time") if alike else None
        )

    index, times = chained([o.index for o in origins]), chained([o.times for o in origins])
    return Origin(origins[0].library, index, times, origins[0].labels)


def make_frame(columns: dict[Any, Any], library: str | None, index: Any = None) -> Any:
    """A frame of that library, or of the first one that is installed."""
    import narwhals as nw

    backend: Any = library or next(filter(find_spec, _LIBRARIES))

    def plain(column: Any) -> Any:
        if isinstance(column, nw.Series):
            return column.to_native().array if backend == "pandas" else column
        mixed = isinstance(column, np.ndarray) and column.dtype == object and backend != "pandas"
        return column.tolist() if mixed else column

    frame = nw.from_dict(
        {name: plain(column) for name, column in columns.items()}, backend=backend
    ).to_native()
    return frame if index is None else frame.set_axis(index)
