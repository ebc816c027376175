"""Rows whose columns each have a family of their own."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, Self

import numpy as np

from fwdbwd.data.covariates import Needs
from fwdbwd.data.values import Columns, Values, as_columns, as_values, naming_column
from fwdbwd.emissions.base import Family, Recipe, Spike
from fwdbwd.emissions.custom import as_family, unwrapped
from fwdbwd.emissions.laws import Law
from fwdbwd.emissions.recipes import as_recipe, blank_from
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.results import Path
from fwdbwd.parameters.domains import Domain
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats


def _needs_of(part: Any) -> Needs:
    if isinstance(part, Family):
        return part.needs
    recipe = as_recipe(part)
    return recipe.family.needs_for(**recipe.options)


def _joint_needs(parts: Mapping[Any, Any]) -> Needs:
    needs = {name: _needs_of(part) for name, part in parts.items()}
    regressors = dict.fromkeys(column for need in needs.values() for column in need.regressors)
    return Needs(
        (), tuple(regressors), tuple((name, count) for name, need in needs.items() for _, count in need.lags)
    )


def _by_column(x: Values, parts: Mapping[Any, Any]) -> Iterator[tuple[Any, Any, Values]]:
    table = as_columns(x, tuple(parts))
    for name, part in parts.items():
        yield (
            name,
            part,
            Columns({name: table.columns[name]}, table.extras) if _needs_of(part) else table.columns[name],
        )


class Independent(Family):
    """Columns that are independent given the state: Independent({"count": Poisson(...), "x": Gaussian(...)}).

    Observations are a data frame, a dict of columns, or an array with the columns in this order.
    To fit, give a dict of classes as the emission: {"count": Poisson, "x": Gaussian}.
    """

    family = "independent"
    learnt = ()

    def __new__(cls, parts: Any = None) -> Any:
        if isinstance(parts, Mapping) and any(isinstance(part, type | Recipe) for part in parts.values()):
            return cls.using(parts=parts)
        return super().__new__(cls)

    def __init__(self, parts: Mapping[Any, Any]) -> None:
        if not isinstance(parts, Mapping) or not parts:
            raise FwdbwdError(
                f"Independent takes a dict with an emission for each column; got {checks.show(parts)}"
            )
        sizes = [part.n_states for part in parts.values() if hasattr(part, "n_states")]
        if not sizes:
            raise FwdbwdError(
                "Independent needs a built-in family, or an emission with n_states, among its parts"
            )
        self.n_states, self.n_columns = sizes[0], len(parts)
        self._parts: dict[Any, Family] = {}
        for name, part in parts.items():
            if (
                getattr(part, "n_states", self.n_states) != self.n_states
                or getattr(part, "n_columns", 1) != 1
            ):
                raise FwdbwdError(
                    f"the part {checks.show(name)} must have {self.n_states} states and one column"
                )
            self._parts[name] = as_family(part, self.n_states)

    @property
    def column_names(self) -> tuple[Any, ...]:
        return tuple(self._parts)

    @property
    def parts(self) -> dict[Any, Any]:
        return {name: unwrapped(part) for name, part in self._parts.items()}

    def _log_density(self, x: Values) -> Floats:
        total = np.zeros((len(x), self.n_states))
        for name, part, column in _by_column(x, self._parts):
            with naming_column(name):
                total += part._log_density(column)
        return total

    def sample(self, states: Path, rng: np.random.Generator) -> dict[Any, Any]:
        return self.sample_given(states, rng, None)

    def sample_given(self, states: Path, rng: np.random.Generator, x: Values | None) -> dict[Any, Any]:
        return {
            name: part.sample_given(states, rng, x).reshape(len(states)) for name, part in self._parts.items()
        }

    def laws(self, x: Values | None) -> list[Law | None]:
        columns = {} if x is None else {name: column for name, _, column in _by_column(x, self._parts)}
        return [part.laws(columns.get(name))[0] for name, part in self._parts.items()]

    def observed(self, x: Values) -> Floats:
        return np.hstack([part.observed(column) for _, part, column in _by_column(x, self._parts)])

    def column(self, x: Values, index: int) -> Values:
        return as_columns(x, self.column_names).columns[self.column_names[index]]

    @classmethod
    def columns_for(cls, **options: Any) -> tuple[Any, ...]:
        if not isinstance(options.get("parts"), Mapping):
            raise FwdbwdError('for a family per column, give a dict such as {"n": Poisson, "x": Gaussian}')
        return tuple(options["parts"])

    @classmethod
    def needs_for(cls, **options: Any) -> Needs:
        return _joint_needs(options["parts"])

    @property
    def needs(self) -> Needs:
        return _joint_needs(self._parts)

    @property
    def closed_form(self) -> bool:
        return all(part.closed_form for part in self._parts.values())

    def parameters(self) -> dict[str, Any]:
        return {"parts": dict(self._parts)}

    @property
    def parameter_counts(self) -> dict[str, int]:
        return {name: sum(part.parameter_counts.values()) for name, part in self._parts.items()}

    def statistics(self, x: Any, weights: Floats) -> dict[Any, Any]:
        return {name: part.statistics(c, weights) for name, part, c in _by_column(as_values(x), self._parts)}

    def domains(self) -> dict[Any, Domain]:
        return {
            (name, (key,)): domain
            for name, part in self._parts.items()
            for key, domain in part.domains().items()
        }

    def with_values(self, values: dict[Any, Floats]) -> Self:
        by_part: dict[Any, dict[Any, Floats]] = {}
        for (name, (key,)), value in values.items():
            by_part.setdefault(name, {})[key] = value
        return type(self)(
            self._parts | {name: self._parts[name].with_values(v) for name, v in by_part.items()}
        )

    def gradient(self, statistics: dict[Any, Any]) -> dict[Any, Floats]:
        parts = self._parts.items()
        return {
            (name, (key,)): slope for name, p in parts for key, slope in p.gradient(statistics[name]).items()
        }

    def refit(self, statistics: dict[Any, Any], fixed: Collection[str] = ()) -> Self:
        parts = self._parts.items()
        return type(self)(
            {name: part if name in fixed else part.refit(statistics[name]) for name, part in parts}
        )

    @classmethod
    def blank(cls, x: Values, n_states: int, *, parts: Any = None) -> Family:
        blanks = {}
        for name, part, column in _by_column(x, parts):
            with naming_column(name):
                blanks[name] = blank_from(as_recipe(part), column, n_states)
        return cls(blanks)

    @classmethod
    def witnesses(cls, x: Values, **options: Any) -> Path:
        recipes = ((as_recipe(part), column) for _, part, column in _by_column(x, options["parts"]))
        return np.concatenate(
            [recipe.family.witnesses(column, **recipe.options) for recipe, column in recipes]
        )

    def features(self, x: Values) -> Floats:
        return np.hstack([part.features(column) for _, part, column in _by_column(x, self._parts)])

    def compact(self, x: Values) -> Values:
        if not isinstance(x, Columns):
            return x
        return Columns({name: part.compact(x.columns[name]) for name, part in self._parts.items()}, x.extras)

    def guarded(self, sample: Values) -> Self:
        return type(self)({name: part.guarded(c) for name, part, c in _by_column(sample, self._parts)})

    def started(self, x: Values, weights: Floats, rng: np.random.Generator) -> Self:
        return type(self)(
            {name: part.started(c, weights, rng) for name, part, c in _by_column(x, self._parts)}
        )

    def spikes(self, occupancy: Floats) -> list[Spike]:
        return [spike for part in self._parts.values() for spike in part.spikes(occupancy)]

    def pseudocounts(self, amount: float, labelled: Any = None) -> dict[Any, Any]:
        return {
            name: part.pseudocounts(amount, labelled and labelled[name]) for name, part in self._parts.items()
        }

    def log_prior(self, pseudocounts: dict[Any, Any]) -> float:
        return sum(part.log_prior(pseudocounts[name]) for name, part in self._parts.items())

    @property
    def built_in(self) -> bool:
        return all(part.built_in for part in self._parts.values())

    def sort_keys(self) -> Floats:
        return np.hstack([part.sort_keys() for part in self._parts.values()])

    def reordered(self, order: Path) -> Self:
        return type(self)({name: part.reordered(order) for name, part in self._parts.items()})

    def describe(self, columns: tuple[Any, ...] | None) -> dict[str, Floats]:
        parts = self._parts.items()
        return {f"{name} {label}": row for name, part in parts for label, row in part.describe(None).items()}
