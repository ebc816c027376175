"""The inputs that a model conditions on: other columns of the data, and earlier values of any column."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.values import UNNAMED, Columns, Values, as_numbers, missing_rows, naming_column
from fwdbwd.errors import FwdbwdError
from fwdbwd.support.checks import Floats, show


@dataclass(frozen=True)
class Lag:
    """A column's value some steps earlier in the same sequence. UNNAMED is the emission's own column."""

    column: Any
    steps: int


Inputs = tuple[Any, ...]
"""Names of columns, and Lags."""


def covariates_in(inputs: Inputs) -> tuple[Any, ...]:
    return tuple(name for name in inputs if not isinstance(name, Lag))


def lagged_in(inputs: Inputs) -> tuple[tuple[Any, ...], int]:
    """The columns that are lagged, and the longest lag."""
    lags = [lag for lag in inputs if isinstance(lag, Lag)]
    return tuple(dict.fromkeys(lag.column for lag in lags)), max((lag.steps for lag in lags), default=0)


def _named(column: Any, x: Columns) -> Any:
    return next(iter(x.columns)) if column is UNNAMED else column


def _key(name: Any, x: Columns) -> Any:
    return Lag(_named(name.column, x), name.steps) if isinstance(name, Lag) else name


class _LaggedColumn:
    """A column moved down by some steps, and read a slice at a time.

    before: (sequences, at least `steps`), the values that came before each sequence. By default, none did.
    """

    def __init__(self, column: Values, steps: int, offsets: NDArray[np.intp], before: Floats | None) -> None:
        self._column = column
        self._steps = steps
        self._offsets = offsets
        self._before = before

    def __len__(self) -> int:
        return len(self._column)

    def __getitem__(self, rows: Any) -> Floats:
        if not isinstance(rows, slice):
            return np.asarray(self[:][rows])
        start, stop, _ = rows.indices(len(self))
        earlier = as_numbers(self._column[max(start - self._steps, 0) : max(stop - self._steps, 0)], 1)[:, 0]
        values = np.append(np.full(max(stop - start, 0) - len(earlier), np.nan), earlier)
        low, high = self._offsets[:-1].searchsorted((start - self._steps + 1, stop))
        opening = self._offsets[low:high, None] + np.arange(self._steps)  # rows whose lag is before the start
        ends = np.minimum(self._offsets[low + 1 : high + 1, None], stop)
        sequences, steps = np.nonzero((opening >= start) & (opening < ends))
        before = np.nan if self._before is None else self._before[low + sequences, steps - self._steps]
        values[opening[sequences, steps] - start] = before
        return values


def require_covariates(x: Values, names: tuple[Any, ...]) -> dict[Any, Any]:
    """The columns of these names, whether or not they have been set apart from the observations."""
    found = x.columns | x.inputs if isinstance(x, Columns) else {}
    for name in names:
        if name not in found:
            raise FwdbwdError(
                f"the model depends on the covariate {show(name)}, so it needs a table with that column"
            )
    return {name: found[name] for name in names}


def with_lags(x: Columns, inputs: Inputs, offsets: NDArray[np.intp], before: Floats | None = None) -> Columns:
    """x with the Lags among its inputs, unless it has them. No lag reaches into another sequence.

    before: what came before each sequence, as last_values gives it.
    """
    lagged = lagged_in(inputs)[0]
    lags = {}
    for lag in inputs:
        if isinstance(lag, Lag):
            earlier = None if before is None else before[:, :, lagged.index(lag.column)]
            lags[_key(lag, x)] = _LaggedColumn(x.columns[_named(lag.column, x)], lag.steps, offsets, earlier)
    return Columns(x.columns, lags | x.inputs)


def last_values(
    x: Columns, inputs: Inputs, offsets: NDArray[np.intp], before: Floats | None = None
) -> Floats:
    """What later steps will need for their lags: (sequences, longest lag, lagged columns)."""
    lagged, depth = lagged_in(inputs)
    last = np.full((len(offsets) - 1, depth, len(lagged)), np.nan) if before is None else before.copy()
    for sequence, stop in enumerate(offsets[1:]):
        start = max(offsets[sequence], stop - depth)
        for number, name in enumerate(lagged):
            latest = as_numbers(x.columns[_named(name, x)][start:stop], 1)[:, 0]
            last[sequence, :, number] = np.append(last[sequence, :, number], latest)[-depth:]
    return last


def pushed(before: Floats, x: Columns, inputs: Inputs) -> Floats:
    """As last_values, for sequences of one row each."""
    latest = [as_numbers(x.columns[_named(name, x)], 1) for name in lagged_in(inputs)[0]]
    return np.concatenate([before[:, 1:], np.stack(latest, axis=2)], axis=1)


def design_matrix(x: Values | None, inputs: Inputs, n_rows: int, out: Floats | None = None) -> Floats:
    """These inputs of x as numbers, (n_rows, len(inputs)), with NaN where one is missing."""
    matrix = np.empty((n_rows, len(inputs))) if out is None else out
    for number, name in enumerate(inputs):
        table = x if isinstance(x, Columns) else Columns({})
        (column,) = require_covariates(table, (_key(name, table),)).values()
        with naming_column(name):
            matrix[:, number] = as_numbers(column[:n_rows], 1)[:, 0]
    return matrix


def unscored_rows(x: Values, inputs: Inputs) -> NDArray[np.bool]:
    """The steps with nothing observed, or whose one column lacks an input that its emission depends on."""
    missing = missing_rows(x)
    if inputs and isinstance(x, Columns) and len(x.columns) == 1:
        return missing | np.isnan(design_matrix(x, inputs, len(x))).any(axis=1)
    return missing
