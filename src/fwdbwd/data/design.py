"""The inputs that a model conditions on: other columns of the data, their lags, and the terms of formulas."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.lags import Derived, Grouping, Lag, Marker, column_behind, key_of, spelt_out
from fwdbwd.data.times import with_times_read
from fwdbwd.data.values import (
    UNNAMED,
    Columns,
    Values,
    as_numbers,
    as_quantities,
    missing_rows,
    naming_column,
)
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.support.checks import Floats, show

Inputs = tuple[Any, ...]
"""Names of columns, Lags, and Derived inputs such as Terms."""
_MOST_KEPT_CELLS = 1 << 25


class Coder(Protocol):
    """A formula with the levels and knots that it has learnt, which makes the columns of its terms."""

    has_intercept: bool
    fields: dict[str, Any]  # as a model file has them

    @property
    def formula(self) -> Any: ...
    def terms(self) -> tuple["Term", ...]: ...
    def columns(self, x: Columns, n_rows: int, filled: bool) -> Floats: ...
    def columns_behind(self, number: int) -> list[Any]: ...
    def levels_of(self, column: Any) -> list[Any] | None: ...
    def has_dates_in(self, column: Any) -> bool: ...
    def periods_of(self, column: Any) -> list[float]: ...
    def random_effects(self) -> Iterator[Any]: ...
    def with_states(self, changes: dict[str, Any]) -> "Coder": ...
    def strangers(self, covariates: dict[Any, Any]) -> Iterator[str]: ...


@dataclass(frozen=True)
class Term(Derived):
    """One column of a formula's design. It is NaN where a lag is missing, and infinite where it has no value.

    penalty: the name of the one that its coefficient is under, with those of some other columns.
    filled: whether its mean stands in where a lag would lie before the sequence.
    """

    coding: Coder
    number: int
    name: str = field(compare=False)
    group: str = field(compare=False)  # as the formula has it, which may make several columns
    is_offset: bool = field(compare=False)
    penalty: str = field(compare=False, default="")
    filled: bool = False

    @property
    def sources(self) -> Inputs:
        return tuple(self.coding.formula.sources)

    def column_in(self, x: Columns) -> Floats:
        return np.asarray(self.coding.columns(x, len(x), self.filled)[self.number])

    def __hash__(self) -> int:
        return self.number  # terms are looked up in every pass, and few share a number

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return repr(self.name)


def is_formula(value: object) -> bool:
    return isinstance(value, str) and value.lstrip().startswith("~")


def filled(inputs: Inputs) -> Inputs:
    """For a start or a transition, which cannot pass over a row."""
    return tuple(replace(each, filled=True) if isinstance(each, Term) else each for each in inputs)


def coding_of(inputs: Inputs) -> Coder | None:
    return next((each.coding for each in inputs if isinstance(each, Term)), None)


@lru_cache(maxsize=64)
def sources_of(inputs: Inputs) -> Inputs:
    """The columns and Lags that they are worked out from."""
    sources: list[Any] = []
    for name in inputs:
        if isinstance(name, Lag) and isinstance(name.column, Derived):
            sources += name.column.sources
        sources += name.sources if isinstance(name, Derived) else [name]
    return tuple(dict.fromkeys(sources))


@lru_cache(maxsize=64)
def covariates_in(inputs: Inputs, observed: tuple[Any, ...] | None = None) -> tuple[Any, ...]:
    """The columns that they read, other than the observed ones that are only lagged."""
    names = []
    for source in sources_of(inputs):
        if not isinstance(source, Lag):
            names.append(source)
        elif not (
            isinstance(source.column, Derived) or source.column in (UNNAMED, Marker.ROW, *(observed or ()))
        ):
            names.append(source.column)
    return tuple(dict.fromkeys(names))


def feeds_back(inputs: Inputs, observed: tuple[Any, ...] | None) -> bool:
    """Whether they depend on earlier observations."""
    own = UNNAMED, *(observed or ())
    return any(isinstance(source, Lag) and source.column in own for source in sources_of(inputs))


def penalised_terms(inputs: Inputs) -> NDArray[np.bool]:
    """Which of an intercept and a slope for each input belong to smooths or random effects."""
    return np.array([False, *(isinstance(each, Term) and bool(each.penalty) for each in inputs)])


def neutral_coefficients(inputs: Inputs) -> Floats:
    """An offset's slope is 1."""
    return np.array([0, *(isinstance(each, Term) and each.is_offset for each in inputs)], np.float64)


def learnt_terms(inputs: Inputs) -> NDArray[np.bool]:
    """Which of an intercept and a slope for each input are parameters."""
    coding, is_learnt = coding_of(inputs), ~penalised_terms(inputs) & (neutral_coefficients(inputs) == 0)
    is_learnt[0] = coding is None or coding.has_intercept
    return np.asarray(is_learnt)


@lru_cache(maxsize=64)
def penalised_codings(inputs: Inputs) -> tuple[Coder, ...]:
    terms = (each for each in map(column_behind, inputs) if isinstance(each, Term) and each.penalty)
    return tuple(dict.fromkeys(each.coding for each in terms))


def warn_of_strangers(covariates: dict[Any, Any], inputs: Inputs) -> None:
    for text in dict.fromkeys(
        own for each in penalised_codings(inputs) for own in each.strangers(covariates)
    ):
        warnings.warn(text, stacklevel=2)


def require_covariates(x: Values, names: tuple[Any, ...]) -> dict[Any, Any]:
    """The columns of these names, whether or not they have been set apart from the observations."""
    found = x.columns | x.inputs if isinstance(x, Columns) else {}
    for name in names:
        if name not in found and isinstance(name, Grouping):
            found[name] = np.full(len(x), np.nan)
        elif name not in found:
            others = [each for each in found if each is not UNNAMED and not isinstance(each, Lag | Derived)]
            listed = f"; the columns are {', '.join(map(show, others[:30]))}" if others else ""
            raise FwdbwdError(
                f"the model depends on the covariate {show(name)}, so it needs a table with that "
                f"column{listed}"
            )
    return {name: found[name] for name in names}


def design_matrix(x: Values | None, inputs: Inputs, n_rows: int, out: Floats | None = None) -> Floats:
    """These inputs of x as numbers, (n_rows, len(inputs)), with NaN where one is missing."""
    matrix = np.empty((len(inputs), n_rows)).T if out is None else out
    table = x if isinstance(x, Columns) else Columns({})
    coded: dict[Any, Floats] = {}
    for number, name in enumerate(inputs):
        if (
            type(column := table.inputs.get(name)) is np.ndarray
            and column.dtype == np.float64
            and column.ndim == 1
        ):
            matrix[:, number] = column[:n_rows]
            continue
        if isinstance(name, Term) and name not in table.inputs:
            key = name.coding, name.filled
            if key not in coded:
                coded[key] = name.coding.columns(table, n_rows, name.filled)
            matrix[:, number] = coded[key][name.number]
            continue
        if isinstance(name, Derived) and name not in table.inputs:
            require_covariates(table, name.sources)
            matrix[:, number] = name.column_in(table[:n_rows]) if table.columns else 0
            continue
        (column,) = require_covariates(
            table, (key_of(name, table) if isinstance(name, Lag) else name,)
        ).values()
        with naming_column(name):
            matrix[:, number] = as_quantities(column[:n_rows])
    return matrix


def steady(x: Values, inputs: Inputs, observed: tuple[Any, ...] | None = None) -> Columns:
    """A table whose rows each stand alone, as if their values had held for as long as the lags reach."""
    n_rows = len(x)
    sources = sources_of(inputs)
    lags = {}
    if isinstance(x, Columns):
        x = Columns(with_times_read(x.columns, inputs), x.inputs)
    for lag in (source for source in sources if isinstance(source, Lag)):
        name = observed[lag.place] if lag.column is UNNAMED and observed else lag.column
        cells = np.zeros(n_rows) if name is Marker.ROW else require_covariates(x, (name,))[name]
        lags[Lag(name, lag.steps)] = as_quantities(cells)
    plain = require_covariates(x, tuple(source for source in sources if not isinstance(source, Lag)))
    return Columns(dict.fromkeys(observed or [UNNAMED], np.full(n_rows, np.nan)), plain | lags)


def worked_out(x: Values, inputs: Inputs) -> Values:
    """x with its Derived inputs and Lags worked out once, unless they would take too much memory."""
    if not isinstance(x, Columns) or len(x) * len(inputs) > _MOST_KEPT_CELLS:
        return x
    lags = {
        name: column[:]
        for name, column in x.inputs.items()
        if isinstance(name, Lag) and not isinstance(column, np.ndarray)
    }
    terms = tuple(each for each in inputs if isinstance(each, Derived) and each not in x.inputs)
    if not (lags or terms):
        return x
    return Columns(
        x.columns, x.inputs | lags | dict(zip(terms, design_matrix(x, terms, len(x)).T, strict=True))
    )


def has_lags(x: Values | None) -> bool:
    return isinstance(x, Columns) and any(
        isinstance(name, Lag) and name.column in (UNNAMED, *x.columns) for name in x.inputs
    )


def refusal_of_input(name: Any, value: float, step: int, needs: str) -> StepError:
    if isinstance(name, Lag) and isinstance(name.column, Term):
        inner = refusal_of_input(name.column, value, step, needs)
        return StepError(inner.problem.replace(" here:", " in the row before:"), step)
    if not isinstance(name, Term):
        shown = f"the lag of {show(name.column)}" if isinstance(name, Lag) else f"the covariate {show(name)}"
        return StepError(f"{shown} is {value}; {needs}", step)
    columns = " or ".join(map(show, name.coding.columns_behind(name.number)))
    return StepError(
        f"the term {name.group} has no value here: {columns} is missing, or out of its range", step
    )


def refuse_unusable(matrix: Floats, inputs: Inputs, counted: NDArray[np.bool]) -> None:
    """For an emission, which passes over the rows in which an input is NaN. counted: the observed rows."""
    if (bad := np.isinf(matrix) & counted[:, None]).any():
        step, column = np.argwhere(bad)[0]
        raise refusal_of_input(inputs[column], matrix[step, column], step, "it is not a finite number")


def require_known(matrix: Floats, inputs: Inputs, purpose: str = "a simulated step") -> Floats:
    if not np.isfinite(matrix).all():
        step, column = np.argwhere(~np.isfinite(matrix))[0]
        raise refusal_of_input(inputs[column], matrix[step, column], step, f"{purpose} needs a number")
    return matrix


def design_at(table: Columns, inputs: Inputs) -> Floats:
    return require_known(design_matrix(table, inputs, len(table)), inputs, "a prediction")


def unscored_rows(x: Values, inputs: Inputs) -> NDArray[np.bool]:
    """The steps with nothing observed, or that lack an input on which all their columns depend."""
    missing = missing_rows(x)
    if not (inputs and isinstance(x, Columns)):
        return missing
    sources = [source for source in sources_of(inputs) if isinstance(source, Lag)]
    is_joint = any(source.column is UNNAMED for source in sources)
    if len(x.columns) > 1 and not is_joint and x.columns.keys() - {source.column for source in sources}:
        return missing
    if is_joint:
        missing = missing | np.isnan(as_numbers(x, None)).any(axis=1)
    return missing | np.isnan(design_matrix(x, spelt_out(inputs, x), len(x))).any(axis=1)
