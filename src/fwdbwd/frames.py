"""Data frames and Series, in and out, through narwhals."""

import re
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwdbwd.checks import show
from fwdbwd.errors import FwdbwdError
from fwdbwd.labels import DATE, Chronology, is_id_name, is_time_name

_LIBRARIES = "pandas", "polars", "pyarrow"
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
        raise FwdbwdError("x is a lazy frame; collect it first")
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


def _holds_dates(series: Any) -> bool:
    import narwhals as nw

    if series.dtype in (nw.Datetime, nw.Date):
        return True
    head = [] if series.dtype.is_numeric() else series.head(20).drop_nulls().to_list()
    return bool(head) and all(DATE.fullmatch(str(cell)) for cell in head)


def _is_time(name: Any, series: Any, groups: Rows | None) -> bool:
    if _holds_dates(series):
        return True
    if not (is_time_name(str(name)) and series.dtype.is_numeric()):
        return False
    steps = np.diff(to_array(series).astype(float))[slice(None) if groups is None else np.diff(groups) == 0]
    return bool((steps >= 0).mean() > 0.9 or (steps <= 0).mean() > 0.9) if len(steps) else True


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


def _refuse_disorder(name: Any, times: Any, groups: Rows | None) -> None:
    import pyarrow as pa

    is_index = not hasattr(times, "to_native")
    cells = (
        (times.to_timestamp() if hasattr(times, "to_timestamp") else times) if is_index else times.to_native()
    )
    chronology = Chronology()
    chronology.add(
        pa.chunked_array([cells.to_arrow() if hasattr(cells, "to_arrow") else pa.array(cells)]), groups
    )
    if (row := chronology.first_fall) is not None:
        advice = (
            "sort the rows by it"
            if groups is not None
            else "sort the rows, or use Sequences.from_frame(by=...)"
        )
        raise FwdbwdError(f"{name} runs backwards, from {times[row - 1]} to {times[row]}; {advice}")


def origin_of(frame: Any, groups: Rows | None = None) -> Origin:
    """groups: each row's sequence, for a frame that is already in their order. Time must not run back."""
    import narwhals as nw

    index = nw.maybe_get_index(frame)
    columns = {} if isinstance(frame, nw.Series) else {name: frame.get_column(name) for name in frame.columns}
    timed = [name for name, series in columns.items() if _is_time(name, series, groups)]
    timed.sort(key=lambda name: not _holds_dates(columns[name]))
    labels = (*timed, *(name for name in columns if is_id_name(str(name))))
    times, called = index, "the index"
    dated = index is not None and (
        index.inferred_type in ("datetime64", "datetime", "date", "period")
        or (index.inferred_type == "string" and bool(DATE.fullmatch(str(index[0]))))
        or (is_time_name(str(index.name)) and index.dtype.kind in "if")
    )
    if not dated and timed and len(columns) > 1:
        times, called, dated = columns[timed[0]], f"column {show(timed[0])}", True
    if dated and len(frame) > 1:
        _refuse_disorder(called, times, groups)
    return Origin(frame.implementation.value, index, times, labels)


def joined(origins: list[Origin]) -> Origin:
    """The origin of several frames end to end."""
    first = origins[0]
    if any(origin.index is None for origin in origins):
        return Origin(first.library, labels=first.labels)
    index = first.index.append([origin.index for origin in origins[1:]])
    return Origin(first.library, index, index, first.labels)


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
