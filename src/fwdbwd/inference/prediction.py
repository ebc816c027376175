"""Looking ahead: forecasts, one-step-ahead predictions and pseudo-residuals."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from fwdbwd.data.values import Values
from fwdbwd.emissions.base import Family
from fwdbwd.emissions.laws import Law
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.results import Layout, Probabilities
from fwdbwd.support import checks, text
from fwdbwd.support.checks import Floats

_PRINTED_ROWS = 20


def _by_column(laws: list[Law | None], n_rows: int, compute: Callable[[int, Law], Floats]) -> Floats:
    """(n,) for one column, or (n, D). A column of symbols has no law, and gets NaN."""
    if not any(laws):
        raise FwdbwdError("this needs observations that are numbers, and an emission with a cdf method")
    with np.errstate(all="ignore"):
        columns = [compute(index, law) if law else np.full(n_rows, np.nan) for index, law in enumerate(laws)]
    return columns[0] if len(columns) == 1 else np.stack(columns, axis=1)


@dataclass(eq=False, repr=False)
class Prediction(Probabilities):
    """probs[t, k] is the probability of state k at a step that has not been seen yet.

    mean, lower and upper describe that step's observation: (n,), or (n, D) for several columns.
    """

    probs: Floats
    level: float
    layout: Layout = field(repr=False)
    _family: Family = field(repr=False)
    _columns: tuple[Any, ...] | None = field(repr=False)
    _values: Values | None = field(repr=False)  # of the predicted steps, for a law that depends on them

    @cached_property
    def laws(self) -> list[Law | None]:
        return self._family.laws(self._values)

    @cached_property
    def mean(self) -> Floats:
        return _by_column(self.laws, len(self.probs), lambda _, law: law.mixed_mean(self.probs))

    def quantile(self, level: float) -> Floats:
        level = checks.share("level", level)
        return _by_column(self.laws, len(self.probs), lambda _, law: law.quantile(self.probs, level))

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """The central interval that holds the observation with at least this probability."""
        level = checks.share("level", level)
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    @cached_property
    def lower(self) -> Floats:
        return self.quantile((1 - self.level) / 2)

    @cached_property
    def upper(self) -> Floats:
        return self.quantile((1 + self.level) / 2)

    @property
    def symbol_probs(self) -> Floats:
        """For a Categorical emission, the probability of each of its symbols: (n, S)."""
        if not hasattr(self._family, "symbols"):
            raise FwdbwdError("symbol_probs needs a Categorical emission")
        return np.asarray(self.probs @ self._family.parameters()["probs"])

    def observation_columns(self) -> dict[str, Floats]:
        """What is predicted of the observations, by column heading."""
        columns: dict[str, Floats] = {}
        for name in ("mean", "lower", "upper") if any(self.laws) else ():
            columns |= headed(name, getattr(self, name), self._columns, self.laws)
        if hasattr(self._family, "symbols"):
            columns |= {f"P({s})": p for s, p in zip(self._family.symbols, self.symbol_probs.T, strict=True)}
        return columns

    def __repr__(self) -> str:
        first = self._part(0, slice(_PRINTED_ROWS), Layout(self.layout.states))._frame_columns()
        more = [["..."] * len(first)] * (len(self.probs) > _PRINTED_ROWS)
        return text.table([list(first), *zip(*first.values(), strict=True), *more])

    def _frame_columns(self) -> dict[str, Any]:
        return super()._frame_columns() | self.observation_columns()

    def _part(self, index: int, rows: slice, layout: Layout) -> Self:
        values = None if self._values is None else self._values[rows]
        return replace(self, probs=self.probs[rows], layout=layout, _values=values)


def headed(
    name: str, values: Floats, columns: tuple[Any, ...] | None, laws: list[Law | None]
) -> dict[str, Floats]:
    """(n,) or (n, D) values as columns of a table, without those that have no law."""
    if values.ndim == 1:
        return {name: values}
    labels = columns or range(1, len(laws) + 1)
    return {
        f"{name}_{label}": column for label, column, law in zip(labels, values.T, laws, strict=True) if law
    }


def pseudo_residuals(family: Family, x: Values, log_weights: Floats) -> Floats:
    """Normal scores of x under each row's mixture of states. Both tails are kept as logarithms."""
    from scipy.special import ndtri_exp

    observed = family.observed(x)
    log_weights = log_weights - np.logaddexp.reduce(log_weights, axis=1, keepdims=True)

    def scores(column: int, law: Law) -> Floats:
        values, missing = observed[:, column, None], np.isnan(observed[:, column])
        tails = law.log_tails(np.where(missing[:, None], np.nanmax(values, initial=0), values))
        below, above = np.logaddexp.reduce(log_weights + tails, axis=2)
        return np.where(missing, np.nan, np.where(below < above, ndtri_exp(below), -ndtri_exp(above)))

    return _by_column(family.laws(x), len(x), scores)
