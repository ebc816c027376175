"""Data frames and Series, in and out, through narwhals."""

import re
import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwdbwd.errors import FwdbwdError
from fwdbwd.support import checks

Rows = NDArray[np.intp]
IN_UTC = {"zone": "UTC"}  # the metadata of times that had a zone, for which NumPy has no type
PARTLY_IN_UTC = {"zone": "mixed"}
FILLED = -1  # in place of a frame's row, for a step that fills a hole


def wrapped(x: Any) -> Any:
    """x as a narwhals DataFrame or Series, or None if it is neither."""
    if isinstance(x, np.ndarray | list | tuple | str | dict) or type(x).__module__.startswith("fwdbwd"):
        return None
    import narwhals as nw

    if type(x).__name__ == "RecordBatch":
        import pyarrow as pa

        x = pa.table(x)
    try:
        native = nw.from_native(x, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise FwdbwdError(re.sub(r"\s+", " ", f"x has two columns of one name. {error}")) from None
    if isinstance(native, nw.LazyFrame):
        raise FwdbwdError("x is a lazy frame; collect it first, or for Dask use fwdbwd.dask")
    return native if isinstance(native, nw.DataFrame | nw.Series) else None


def is_pandas(x: Any) -> bool:
    """Whether it is a DataFrame of pandas with plain names, whose numbers need no translation."""
    pandas = sys.modules.get("pandas")
    return type(x) is getattr(pandas, "DataFrame", None) and x.columns.nlevels == 1 and x.columns.is_unique


def plain_columns(frame: Any) -> dict[Any, NDArray[Any] | None]:
    """Those of such a frame, with None for any that is not held as NumPy's numbers."""
    kinds = frame.dtypes.tolist()
    are_plain = [isinstance(kind, np.dtype) and (kind.kind in "biu" or kind == np.float64) for kind in kinds]
    if all(are_plain) and len(set(kinds)) == 1:
        return dict(zip(frame.columns.tolist(), frame.to_numpy().T, strict=True))
    return {
        name: frame[name].to_numpy() if is_plain else None
        for name, is_plain in zip(frame.columns.tolist(), are_plain, strict=True)
    }


def to_array(series: Any) -> NDArray[Any]:
    """A column with NaN or None for its nulls."""
    import narwhals as nw

    kind = series.dtype
    if kind.is_numeric() or kind == nw.Boolean:
        whole = (kind.is_integer() or kind == nw.Boolean) and not series.null_count()
        return np.asarray((series if whole else series.cast(nw.Float64)).to_numpy())
    if kind.is_temporal():
        times = np.asarray(series.to_numpy())
        has_zone = getattr(kind, "time_zone", None) and times.dtype.kind == "M"
        return times.view(np.dtype(times.dtype, metadata=IN_UTC)) if has_zone else times
    return np.fromiter(series.to_list(), object, len(series))


def ordered_categories(series: Any) -> tuple[Any, ...] | None:
    """The categories of a column that gives them an order of its own."""
    import narwhals as nw

    if series.dtype == nw.Enum:
        return tuple(series.dtype.categories)
    if series.dtype == nw.Categorical and getattr(
        getattr(series.to_native(), "type", None), "ordered", False
    ):
        return tuple(series.cat.get_categories().to_list())
    return None


@dataclass(frozen=True, eq=False)
class Origin:
    """What is known of the table that some values came from. Arrays follow the rows of the values."""

    library: str | None = None
    index: Any = None  # a pandas index
    rows: Rows | None = None  # the frame's row for each, unless they are alike
    by: tuple[Any, ...] = ()  # the columns that name the sequences
    names: tuple[Any, ...] | None = None  # of the sequences: tuples, if there are several such columns
    observed: tuple[Any, ...] | None = None  # the columns that the caller has named as data
    carries: bool = False  # whether a FILLED step has the covariates of the row before its hole

    # Until a model has read the table, the frames that it came from. From then on, what was found.
    frames: tuple[Any, ...] | None = None
    times: Any = None  # a narwhals Series, a pandas index or an array, to label steps with
    clock: Any = None  # the column that they are, if they are all of one
    shows_times: bool = False  # in results, as it does for steps that the table does not have
    warnings: tuple[str, ...] = ()

    @staticmethod
    def of(frame: Any) -> "Origin":
        """frame: as `wrapped` gives it, or one of pandas."""
        import narwhals as nw

        if is_pandas(frame):
            return Origin("pandas", frame.index, frames=(frame,))
        return Origin(frame.implementation.value, nw.maybe_get_index(frame), frames=(frame,))

    def keys_of(self, sequence: int) -> dict[Any, Any]:
        """A sequence's value in each column of `by`."""
        name = self.names[sequence] if self.names else None
        return dict(
            zip(self.by, name if isinstance(name, tuple) and len(self.by) > 1 else [name], strict=False)
        )

    def native_column(self, name: Any) -> Any:
        """A column with the type that it has in the frames, or None if they disagree or there are none."""
        import narwhals as nw

        columns = [wrapped(frame).get_column(name) for frame in self.frames or () if name in frame.columns]
        if not columns or len(columns) < len(self.frames or ()):
            return None
        if any((c.implementation, c.dtype) != (columns[0].implementation, columns[0].dtype) for c in columns):
            return None
        if len(columns) == 1:
            return columns[0].alias("time")
        return nw.concat([column.alias("time").to_frame() for column in columns]).get_column("time")

    def index_levels(self) -> dict[Any, NDArray[Any]]:
        """Those that could be a clock. Unnamed numbers are only left over from the order of some rows."""
        levels = {}
        for number in range(0 if self.index is None else self.index.nlevels):
            level = self.index.get_level_values(number)
            if level.name is not None or level.dtype.kind not in "biuf":
                level = level.to_timestamp() if hasattr(level, "to_timestamp") else level
                level = level.tz_convert(None) if getattr(level, "tz", None) else level
                levels["the index" + "'" * number if level.name is None else level.name] = np.asarray(level)
        return levels

    def taken(self, rows: Rows | slice) -> "Origin":
        """The origin of some of the rows."""
        return replace(
            self,
            index=None if self.index is None else self.index[rows],
            times=None if self.times is None else self.times[rows],
            rows=None if self.rows is None else self.rows[rows],
            frames=(wrapped(self.frames[0])[rows],)
            if self.frames and len(self.frames) == 1
            else self.frames and (),
        )


def as_keys(by: Any) -> tuple[Any, ...]:
    """The argument `by`, as columns. A tuple is one name, as pandas has it."""
    return () if by is None else checks.names("by", by, None) if isinstance(by, list) else (by,)


def joined(origins: list[Origin]) -> Origin:
    """The origin of several tables end to end."""
    indexes = [origin.index for origin in origins]
    index = None if any(index is None for index in indexes) else indexes[0].append(indexes[1:])
    frames = [origin.frames for origin in origins if origin.frames]
    kept = tuple(frame for (frame, *_) in frames) if len(frames) == len(origins) else ()
    return Origin(origins[0].library, index, frames=kept)


def make_frame(columns: dict[Any, Any], library: str | None, index: Any = None) -> Any:
    """A frame of that library, or else of pandas."""
    import narwhals as nw

    backend: Any = library or "pandas"

    def plain(column: Any) -> Any:
        if isinstance(column, nw.Series):
            return column.to_native().array if backend == "pandas" else column
        mixed = isinstance(column, np.ndarray) and column.dtype == object and backend != "pandas"
        return column.tolist() if mixed else column

    frame = nw.from_dict({name: plain(column) for name, column in columns.items()}, backend=backend)
    return frame.to_native() if index is None else frame.to_native().set_axis(index)
