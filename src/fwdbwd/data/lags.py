"""Earlier values of a column. No lag reaches into another sequence."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.values import UNNAMED, Columns, as_quantities
from fwdbwd.errors import StepError, counting_from
from fwdbwd.support.checks import Floats, show

EVERY = -1  # place, for a fit that does not know yet how many columns are observed


class Marker(Enum):
    ROW = "row"  # a column of zeros, whose lag is missing only before a sequence starts


class Grouping(str):
    """The name of a random effect's column. Data may lack it, and then has the population's values."""


class Derived(ABC):
    """An input that is worked out from others."""

    @property
    @abstractmethod
    def sources(self) -> tuple[Any, ...]:
        """The columns and Lags that it reads."""

    @abstractmethod
    def column_in(self, x: Columns) -> Floats: ...


@dataclass(frozen=True)
class Lag:
    """A column's value some steps earlier, or a Derived one's.

    UNNAMED stands for the observed column at this place.
    """

    column: Any
    steps: int
    place: int = 0


def column_behind(source: Any) -> Any:
    return source.column if isinstance(source, Lag) else source


def lagged_in(sources: tuple[Any, ...]) -> tuple[tuple[Lag, ...], int]:
    """The columns that are lagged, each as a Lag of no steps, and the longest lag."""
    lags = [lag for lag in sources if isinstance(lag, Lag)]
    return tuple(dict.fromkeys(replace(lag, steps=0) for lag in lags)), max(
        (lag.steps for lag in lags), default=0
    )


def _is_block(x: Columns) -> bool:
    """Whether its observed columns are one array with no names."""
    return UNNAMED in x.columns and len(getattr(x.columns[UNNAMED], "shape", ())) > 1


def key_of(lag: Lag, x: Columns) -> Lag:
    """Its name among the inputs of x."""
    if lag.column is not UNNAMED or _is_block(x):
        return lag
    return Lag(list(x.columns)[min(lag.place, len(x.columns) - 1)], lag.steps)


def spelt_out(inputs: tuple[Any, ...], x: Columns) -> tuple[Any, ...]:
    """With a Lag for each observed column in place of one for EVERY."""
    block: Any = x.columns.get(UNNAMED)
    places = range(block.shape[1] if _is_block(x) else len(x.columns))
    each = (
        [replace(name, place=at) for at in places]
        if isinstance(name, Lag) and name.place == EVERY
        else [name]
        for name in inputs
    )
    return tuple(name for names in each for name in names)


def _values(lag: Lag, x: Columns, rows: Any) -> Floats:
    """Of its column, with no shift."""
    lag = key_of(lag, x)
    if lag.column is Marker.ROW:
        return np.zeros(len(range(len(x))[rows]))
    if isinstance(lag.column, Derived):
        return lag.column.column_in(x[rows])
    cells: Any = (x.inputs | x.columns)[lag.column][rows]
    if lag.column is UNNAMED:
        return as_quantities(cells[:, lag.place] if _is_block(x) else cells)
    try:
        return as_quantities(cells)
    except StepError as error:
        problem, takes_symbols, _ = error.problem.partition("; symbols")
        if lag.column in x.columns or not takes_symbols:
            problem = error.problem
        else:
            problem += ", nor a date such as 2024-01-31. In a formula, only numbers have lags: C(lag(codes))"
        raise StepError(f"column {show(lag.column)}: {problem}", error.step) from None


class _LaggedColumn:
    """A column moved down by some steps, and read a slice at a time.

    before: (sequences, at least `steps`), the values that came before each sequence. By default, none did.
    """

    def __init__(self, x: Columns, lag: Lag, offsets: NDArray[np.intp], before: Floats | None) -> None:
        self._x = x
        self._lag = lag
        self._offsets = offsets
        self._before = before

    def __len__(self) -> int:
        return len(self._x)

    def __getitem__(self, rows: Any) -> Floats:
        if not isinstance(rows, slice):
            return np.asarray(self[:][rows])
        start, stop, _ = rows.indices(len(self))
        depth = self._lag.steps
        with counting_from(max(start - depth, 0) - start):
            earlier = _values(self._lag, self._x, slice(max(start - depth, 0), max(stop - depth, 0)))
        values = np.append(np.full(max(stop - start, 0) - len(earlier), np.nan), earlier)
        low, high = self._offsets[:-1].searchsorted((start - depth + 1, stop))
        opening = self._offsets[low:high, None] + np.arange(depth)  # rows whose lag is before the start
        ends = np.minimum(self._offsets[low + 1 : high + 1, None], stop)
        sequences, steps = np.nonzero((opening >= start) & (opening < ends))
        before = np.nan if self._before is None else self._before[low + sequences, steps - depth]
        values[opening[sequences, steps] - start] = before
        return values


def with_lags(
    x: Columns, sources: tuple[Any, ...], offsets: NDArray[np.intp], before: Floats | None = None
) -> Columns:
    """x with the Lags among its inputs, unless it has them.

    before: what came before each sequence, as last_values gives it.
    """
    lagged = lagged_in(sources)[0]
    lags = [each for each in spelt_out(sources, x) if isinstance(each, Lag)]
    for lag in sorted(lags, key=lambda lag: isinstance(lag.column, Derived)):  # which may read the others
        earlier = None if before is None else before[:, :, lagged.index(replace(lag, steps=0))]
        key = key_of(lag, x)
        if key not in x.inputs:
            x = Columns(x.columns, x.inputs | {key: _LaggedColumn(x, key, offsets, earlier)})
    return x


def last_values(
    x: Columns, sources: tuple[Any, ...], offsets: NDArray[np.intp], before: Floats | None = None
) -> Floats:
    """What later steps will need for their lags: (sequences, longest lag, lagged columns)."""
    lagged, depth = lagged_in(sources)
    last = np.full((len(offsets) - 1, depth, len(lagged)), np.nan) if before is None else before.copy()
    for sequence, stop in enumerate(offsets[1:]):
        rows = slice(max(offsets[sequence], stop - depth), stop)
        for number, lag in enumerate(lagged):
            last[sequence, :, number] = np.append(last[sequence, :, number], _values(lag, x, rows))[-depth:]
    return last


def pushed(before: Floats, x: Columns, sources: tuple[Any, ...]) -> Floats:
    """As last_values, for sequences of one row each."""
    latest = np.column_stack([_values(lag, x, slice(None)) for lag in lagged_in(sources)[0]])
    return np.concatenate([before[:, 1:], latest[:, None]], axis=1)
