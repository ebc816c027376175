"""Observations, whatever they came as, in a form that can be sliced by time without copying."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Number
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data import frames
from fwdbwd.errors import FwdbwdError, StepError, argument
from fwdbwd.support.checks import Floats, show
from fwdbwd.support.disk import DiskArray

UNNAMED = None  # the name of a column of observations that came without one
_TRIED_CELLS = 1000
COUNT = "a count, which must be a whole number, 0 or more"


def advice_on_several() -> str:
    return argument("several sequences go in a Sequences")


@dataclass(frozen=True, eq=False)
class Coded:
    """Symbols held as indices into a list of them. The index -1 is a missing value."""

    codes: NDArray[np.integer[Any]]
    symbols: tuple[Any, ...]
    ordered: bool = False  # whether the order of the symbols means something, so that a fit keeps it
    declared: bool = False  # whether a frame lists them as its categories, the first being the reference
    findings: dict[Hashable, Any] = field(default_factory=dict)  # about the symbols, shared by all slices

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Coded":
        return Coded(self.codes[rows], self.symbols, self.ordered, self.declared, self.findings)


@dataclass(frozen=True, eq=False)
class Columns:
    """Named columns of equal length. Inputs are not observations, but what a model conditions them on."""

    columns: dict[Any, "Values"]
    inputs: dict[Any, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(next(iter((self.columns or self.inputs).values())))

    def __getitem__(self, rows: Any) -> "Columns":
        return Columns(
            *({name: c[rows] for name, c in group.items()} for group in (self.columns, self.inputs))
        )


Found = TypeVar("Found")


class Kept(Columns):
    """Rows that a fit goes over again and again, in memory of their own."""

    @cached_property
    def findings(self) -> dict[Hashable, Any]:
        return {}


Values = NDArray[Any] | str | Coded | Columns


def once(x: Values, key: Hashable, work: Callable[[], Found]) -> Found:
    """work(), which follows from x and the key alone. For Kept rows it is done only the first time."""
    if not isinstance(x, Kept):
        return work()
    if key not in x.findings:
        x.findings[key] = work()
    return cast(Found, x.findings[key])


def objects(items: Iterable[Any]) -> NDArray[np.object_]:
    """A flat array of the items, even if they are tuples."""
    return np.fromiter(items, object)


def _column(series: Any) -> Values:
    if str(series.dtype) == "Boolean" and series.null_count():  # as floats, they would be no factor
        return Coded(np.nan_to_num(frames.to_array(series), nan=-1).astype(np.int8), (False, True))
    categories = frames.ordered_categories(series)
    if categories is None:
        own = getattr(series.to_native(), "cat", None) if series.implementation.is_pandas() else None
        return (
            frames.to_array(series)
            if own is None
            else Coded(own.codes.to_numpy(np.intp), tuple(own.categories.tolist()), declared=True)
        )
    code_of = {category: code for code, category in enumerate(categories)}
    return Coded(
        np.array([code_of.get(cell, -1) for cell in series.to_list()], np.intp), categories, True, True
    )


def as_values(x: Any) -> Values:
    """One sequence of observations, time first."""
    if (type(x) is np.ndarray and x.ndim) or isinstance(x, str | Coded | Columns | DiskArray):
        return cast(Values, x)  # whoever reads it slices it first
    if isinstance(x, bytes):
        return x.decode("latin-1")
    if isinstance(x, np.ma.MaskedArray) and x.ndim:
        if x.dtype.kind == "f":
            return np.asarray(x.filled(np.nan))
        return np.where(np.ma.getmaskarray(x), np.array(None), x.data.astype(object))
    if frames.is_pandas(x) and len(x.columns):
        plain = frames.plain_columns(x).items()
        return Columns({name: as_values(x[name]) if cells is None else cells for name, cells in plain})
    if (frame := frames.wrapped(x)) is not None:
        if not hasattr(frame, "columns"):
            return _column(frame)
        if not frame.columns:
            raise FwdbwdError("x has no columns")
        return Columns({name: _column(frame.get_column(name)) for name in frame.columns})
    if getattr(x, "ordered", False) and hasattr(x, "categories"):  # pandas' Categorical
        return Coded(np.asarray(x.codes, np.intp), tuple(x.categories.tolist()), True, True)
    if hasattr(x, "__array__") and np.ndim(x):
        return np.asarray(x)
    if isinstance(x, Mapping) and x:
        columns = {name: as_values(column) for name, column in x.items()}
        if len({len(column) for column in columns.values()}) > 1:
            raise FwdbwdError(
                f"the columns of x differ in length: {show({k: len(c) for k, c in columns.items()})}"
            )
        return Columns({name: as_array(c) if isinstance(c, str) else c for name, c in columns.items()})
    if isinstance(x, Mapping | Set | np.ndarray) or not isinstance(x, Iterable):
        raise FwdbwdError(f"x must be a sequence of observations, in time order; got {show(x)}")
    items = x if isinstance(x, Sequence) else list(x)
    try:
        array = np.asarray(items) if items and not isinstance(items[0], str) else objects(items)
    except ValueError:
        return objects(items)
    if not items:
        return np.empty(0)
    return array if array.dtype.kind in "biuf" else objects(items)  # NumPy would turn 1 and NaN into text


def shares_memory(x: Values, array: NDArray[Any]) -> bool:
    if isinstance(x, Columns):
        return any(shares_memory(column, array) for column in x.columns.values())
    return isinstance(x, np.ndarray) and np.may_share_memory(x, array)


def as_array(x: Values) -> NDArray[Any]:
    if isinstance(x, Columns):
        arrays = [as_array(column) for column in x.columns.values()]
        numeric = all(array.dtype.kind in "biuf" for array in arrays)
        return arrays[0] if len(arrays) == 1 else np.stack(arrays, axis=1, dtype=None if numeric else object)
    if isinstance(x, Coded):
        return objects([*x.symbols, None]).take(x.codes)
    return code_points(x).view("U1") if isinstance(x, str) else x


def code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


def is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def is_missing(value: Any) -> bool:
    try:
        return value is None or bool(value != value)  # noqa: PLR0124
    except TypeError:  # pandas.NA
        return True
    except ValueError:  # an array
        return False


@np.errstate(invalid="ignore")  # Python may raise that flag as it compares NaN
def missing_rows(x: Values) -> NDArray[np.bool]:
    """Which steps have nothing observed."""
    if isinstance(x, Columns):
        return np.asarray(np.logical_and.reduce([missing_rows(column) for column in x.columns.values()]))
    if isinstance(x, Coded):
        return x.codes < 0
    if not isinstance(x, str) and x.dtype.kind in "fO":
        missing = np.isnan(x) if x.dtype.kind == "f" else np.frompyfunc(is_missing, 1, 1)(x).astype(bool)
        return np.asarray(missing.all(axis=tuple(range(1, x.ndim))) if x.ndim > 1 else missing)
    return np.zeros(len(x), bool)


def blanked(x: Values, rows: NDArray[np.bool]) -> Values:
    """x with nothing observed in these rows."""
    if not rows.any():
        return x
    if isinstance(x, Columns):
        return type(x)({name: blanked(column, rows) for name, column in x.columns.items()}, x.inputs)
    if isinstance(x, Coded):
        return replace(x, codes=np.where(rows, -1, x.codes))
    array = as_array(x)
    if array.dtype.kind not in "mM":
        array = array.astype(np.float64 if array.dtype.kind in "biuf" else object)
    blank = np.array(None).astype(array.dtype)
    return np.where(rows.reshape(-1, *[1] * (array.ndim - 1)), blank, array).view(
        array.dtype
    )  # with its zone


def copied(x: Values) -> Values:
    """x in memory of its own."""
    if isinstance(x, Columns):
        return Columns(
            *({name: copied(c[:]) for name, c in group.items()} for group in (x.columns, x.inputs))
        )
    if isinstance(x, Coded):
        return replace(x, codes=np.array(x.codes[:]))
    return x if isinstance(x, str) else np.array(x[:])


def _parse_numbers(x: NDArray[Any]) -> Floats:
    """The slow way to floats, which finds the step at fault."""
    rows = []
    for step, item in enumerate(x.tolist() if x.dtype.kind in "OUS" else x):
        cells = np.array(item, object, ndmin=1)
        try:
            if x.dtype.kind != "O" or any(isinstance(cell, str | bytes) for cell in cells.flat):
                raise TypeError
            rows.append([np.nan if is_missing(cell) else float(cell) for cell in cells])
        except (TypeError, ValueError, OverflowError):
            advice = (
                f"; symbols need {argument('a Categorical emission')}, and {advice_on_several()}"
                if str(item).isalpha()
                else ""
            )
            raise StepError(f"{show(item)} is not a real number{advice}", step) from None
    width = max(map(len, rows), default=1)
    for step, row in enumerate(rows):
        if len(row) != width and not is_missing(x[step]):
            raise StepError(f"has {len(row)} values, but others have {width}; {advice_on_several()}", step)
    return np.array([row if len(row) == width else [np.nan] * width for row in rows])


@contextmanager
def naming_column(name: Any) -> Iterator[None]:
    try:
        yield
    except StepError as error:
        raise StepError(f"column {show(name)}: {error.problem}", error.step) from None


def _numbers_by_column(x: Columns) -> Floats:
    parts: list[Any] = list(x.columns.values())
    if len(parts) > 1 and all(
        type(part) is np.ndarray and part.ndim == 1 and part.dtype.kind in "biuf" for part in parts
    ):
        return np.array(parts, np.float64).T
    parts = []
    for name, column in x.columns.items():
        with naming_column(name):
            parts.append(as_numbers(column, 1))
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def as_numbers(x: Values, n_columns: int | None) -> Floats:
    """An (n, n_columns) float array with NaN for missing values."""
    if type(x) is np.ndarray and x.ndim == n_columns == 1 and x.dtype == np.float64:
        return x[:, None]
    if isinstance(x, Columns) and list(x.columns) == [UNNAMED]:
        return as_numbers(x.columns[UNNAMED], n_columns)
    if isinstance(x, Coded) and x.symbols == (False, True):
        x = np.where(x.codes[:] < 0, np.nan, x.codes[:])
    array = _numbers_by_column(x) if isinstance(x, Columns) else as_array(x)
    if array.dtype.kind not in "biuf":
        plain = array.dtype.kind == "O" and set(map(type, array.flat)) <= {float, int, type(None)}
        try:
            array = array.astype(np.float64) if plain else _parse_numbers(array)
        except OverflowError:
            array = _parse_numbers(array)
    if array.ndim == 1:
        array = array[:, None]
    if array.ndim != 2 or (n_columns is not None and array.shape[1] != n_columns):
        if array.size <= len(array) and np.isnan(array).all():  # nothing observed, so no width is known
            return np.full((len(array), n_columns or 1), np.nan)
        found = array.shape[1] if array.ndim == 2 else f"an array of shape {array.shape[1:]}"
        if n_columns == 1 and array.ndim == 2:
            raise FwdbwdError(
                "each step of x must hold 1 value, as the emission takes one column, but holds "
                f"{found}; pick one "
                f"column, or give {argument('a dict with a family for each')}. Time runs down the "
                "first axis, and "
                f"{advice_on_several()}"
            )
        raise FwdbwdError(
            f"each step of x must hold {n_columns or 'a row of'} value(s), but holds {found}; "
            f"time runs down the first axis, and {advice_on_several()}"
        )
    return np.asarray(array, np.float64)


def are_numbers(cells: NDArray[Any]) -> bool:
    if cells.dtype.kind != "O":
        return cells.dtype.kind in "biuf"
    return all(isinstance(cell, Number | np.bool) or is_missing(cell) for cell in cells[:_TRIED_CELLS].flat)


def as_quantities(x: Values) -> Floats:
    """One column of an input as (n,) numbers. Dates count days from 1970, and durations count days."""
    if isinstance(x, Coded):  # any date of the column may show which of the day and the month comes first
        if "quantities" not in x.findings:
            with suppress(StepError):  # which is raised below, with its step
                x.findings["quantities"] = np.append(as_quantities(objects(x.symbols)), np.nan)
        if "quantities" in x.findings:
            return np.asarray(x.findings["quantities"].take(x.codes[:]))
    cells = as_array(x)
    if cells.ndim == 1 and not are_numbers(cells):
        from fwdbwd.data.dates import as_days

        if (days := as_days(cells)) is not None:
            return days
    return as_numbers(cells, 1)[:, 0]


def refuse_values(x: NDArray[Any], bad: NDArray[np.bool], problem: str) -> None:
    """Raise a StepError for the first value of (n, D) x that is marked bad."""
    if bad.any():
        step, column = np.argwhere(bad)[0]
        where = f" in column {column} (counting from 0)" if x.shape[1] > 1 else ""
        raise StepError(f"{show(x[step, column])}{where} {problem}", step)


def refuse_infinities(x: Floats) -> None:
    refuse_values(x, np.isinf(x), "is not a finite number")


def is_count(x: Floats) -> NDArray[np.bool]:
    return np.asarray((x >= 0) & (x < np.inf) & (x == np.floor(x)))


def as_counts(x: Values, n_columns: int | None) -> Floats:
    counts = as_numbers(x, n_columns)
    bad = (counts < 0) | (counts == np.inf) | (counts > np.floor(counts))
    refuse_values(counts, bad, f"is not {COUNT}")
    return counts


def as_columns(x: Values, names: tuple[Any, ...]) -> Columns:
    """The named columns of x. If its columns have no names, they are taken in order."""
    if isinstance(x, Columns) and UNNAMED in x.columns and UNNAMED not in names:
        return Columns(as_columns(x.columns[UNNAMED], names).columns, x.inputs)
    if isinstance(x, Columns):
        for name in names:
            if name not in x.columns:
                raise FwdbwdError(f"x has no column {show(name)}; its columns are {show(list(x.columns))}")
        return Columns({name: x.columns[name] for name in names}, x.inputs)
    array = as_array(x)
    if array.ndim == 1 and len(names) == 1:
        return Columns({names[0]: x})
    if array.ndim == 1 and all(isinstance(row, tuple | list) and len(row) == len(names) for row in array):
        return Columns({name: as_values([row[index] for row in array]) for index, name in enumerate(names)})
    if array.shape[1:] != (len(names),):
        raise FwdbwdError(
            f"each step of x must hold {len(names)} values, for the columns {show(list(names))}"
        )
    return Columns(dict(zip(names, array.T, strict=True)))


def concatenate(parts: list[Values]) -> Values:
    """Sequences end to end, with no value changed on the way."""
    filled = [part for part in parts if len(part)]
    if not filled:
        return np.empty(0)
    if len(filled) == 1 and not isinstance(filled[0], np.ndarray):
        return filled[0]
    if all(isinstance(part, str) for part in filled):
        return "".join(map(str, filled))
    first = filled[0]
    if isinstance(first, Columns):
        tables = [as_columns(part, tuple(first.columns)) for part in filled]
        return Columns(
            {name: concatenate([table.columns[name] for table in tables]) for name in first.columns},
            {name: concatenate([table.inputs[name] for table in tables]) for name in first.inputs},
        )
    coded = [
        part for part in filled if isinstance(part, Coded) and part.symbols == getattr(first, "symbols", None)
    ]
    if len(coded) == len(filled):
        return replace(coded[0], codes=np.concatenate([part.codes for part in coded]))
    arrays = [as_array(part) for part in filled]
    kinds = {"f" if array.dtype.kind in "biu" else array.dtype.kind for array in arrays}
    if len(kinds) > 1 and len({array.shape[1:] for array in arrays}) > 1:
        return objects(tuple(row) if array.ndim > 1 else row for array in arrays for row in array.tolist())
    numbers = [number for number, part in enumerate(parts) if len(part)]
    for number, array in zip(numbers, arrays, strict=True):
        if array.shape[1:] != arrays[0].shape[1:]:
            raise FwdbwdError(
                f"sequence {number} has shape {array.shape}, but sequence {numbers[0]} has "
                f"{arrays[0].shape}; only their lengths may differ"
            )
    if len(kinds) > 1:
        return np.concatenate(arrays, dtype=object)
    whole = np.concatenate(arrays)
    have_zones = {array.dtype.metadata is not None for array in arrays}
    if kinds == {"M"} and True in have_zones:
        metadata = frames.IN_UTC if len(have_zones) == 1 else frames.PARTLY_IN_UTC
        return whole.view(np.dtype(whole.dtype, metadata=metadata))
    return whole
