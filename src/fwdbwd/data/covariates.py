"""What a model conditions its observations on: other columns, and earlier observations."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.values import Columns, Values, as_numbers
from fwdbwd.errors import FwdbwdError
from fwdbwd.support.checks import Floats, show

UNNAMED = None  # the name of a column of observations that came without one


class Needs(NamedTuple):
    transition: tuple[Any, ...] = ()  # columns that the transitions depend on
    regressors: tuple[Any, ...] = ()  # columns that the emission depends on
    lags: tuple[tuple[Any, int], ...] = ()  # (a column of observations or UNNAMED, how many lags of it)

    @property
    def columns(self) -> tuple[Any, ...]:
        return tuple(dict.fromkeys(self.transition + self.regressors))

    def __bool__(self) -> bool:
        return any(self)


class _Lagged:
    """A column moved down by some steps, read a slice at a time. Nothing crosses into the next sequence."""

    def __init__(self, column: Any, lag: int, offsets: NDArray[np.intp], before: Floats) -> None:
        self._column, self._lag, self._offsets = column, lag, offsets
        self._before = np.append(np.full(lag, np.nan), before)[-lag:]

    def __len__(self) -> int:
        return len(self._column)

    def __getitem__(self, rows: Any) -> Floats:
        if not isinstance(rows, slice):
            return np.asarray(self[:][rows])
        (start, stop, _), lag, offsets = rows.indices(len(self)), self._lag, self._offsets
        earlier = as_numbers(self._column[max(start - lag, 0) : max(stop - lag, 0)], 1)[:, 0]
        values = np.append(self._before[start : min(stop, lag)], earlier)
        openings = offsets[max(offsets.searchsorted(start - lag), 1) : offsets.searchsorted(stop)]
        blocked = (openings[:, None] + np.arange(lag) - start).ravel()
        values[blocked[(blocked >= 0) & (blocked < len(values))]] = np.nan
        return values


def extra_columns(x: Values, names: tuple[Any, ...]) -> Columns:
    """Covariates by name, whether or not they have been set apart from the observations."""
    found = x.columns | x.extras if isinstance(x, Columns) else {}
    for name in names:
        if name not in found:
            raise FwdbwdError(
                f"the model depends on the covariate {show(name)}, so it needs a table with that column"
            )
    return Columns({name: found[name] for name in names})


def set_apart(x: Values, needs: Needs) -> Columns:
    """x with the covariates as extras. Those of the emission have tuples as their keys."""
    x = x if isinstance(x, Columns) else Columns({UNNAMED: x})
    found = extra_columns(x, needs.columns).columns
    extras = x.extras | found | {("regressor", name): found[name] for name in needs.regressors}
    return Columns({name: column for name, column in x.columns.items() if name not in found}, extras)


def lagged_columns(x: Columns, needs: Needs) -> list[tuple[Any, int]]:
    return [(next(iter(x.columns)) if name is UNNAMED else name, count) for name, count in needs.lags]


def with_lags(x: Columns, needs: Needs, offsets: NDArray[np.intp], before: list[Floats]) -> Columns:
    """x with its lags as extras, unless it has them. before: what came before x in each lagged column."""
    lags = {
        ("lag", name, lag): _Lagged(x.columns[name], lag, offsets, before[number] if before else np.empty(0))
        for number, (name, count) in enumerate(lagged_columns(x, needs))
        for lag in range(1, count + 1)
    }
    return Columns(x.columns, lags | x.extras)


def regressors(x: Any, names: tuple[Any, ...], lags: int) -> Floats:
    """(n, lags + P): the lags of x's one column, latest first, then the named covariates."""
    earlier = [x.extras["lag", next(iter(x.columns)), lag + 1][:] for lag in range(lags)]
    return np.column_stack(earlier + ([as_numbers(extra_columns(x, names), len(names))] if names else []))
