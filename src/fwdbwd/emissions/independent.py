"""Rows whose columns each have a family of their own."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.design import Inputs, has_lags
from fwdbwd.data.lags import Lag
from fwdbwd.data.values import UNNAMED, Columns, Values, as_columns, naming_column
from fwdbwd.data.wanted import Wanted
from fwdbwd.emissions.base import Emission
from fwdbwd.emissions.composite import CompositeGuide
from fwdbwd.emissions.custom import as_emission
from fwdbwd.emissions.laws import Law, SymbolLaw
from fwdbwd.emissions.per_state import PerState, awaits_a_fit
from fwdbwd.emissions.recipes import as_recipe, essential_rows, template, wanted
from fwdbwd.engine.blocks import Block
from fwdbwd.engine.scratch import scratch
from fwdbwd.errors import FwdbwdError
from fwdbwd.parameters.declarations import Indices, Quantity
from fwdbwd.parameters.part import Recipe, Tree
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats


def joint_inputs(inputs: Mapping[Any, Inputs]) -> Inputs:
    """Those of the columns' emissions together.

    A lag of an emission's own column takes that column's name.
    """
    named = (
        Lag(column, name.steps) if isinstance(name, Lag) and name.column is UNNAMED else name
        for column, own in inputs.items()
        for name in own
    )
    return tuple(dict.fromkeys(named))


def by_column(x: Values, names: Iterable[Any]) -> dict[Any, Columns]:
    """Each column as a table of its own, with all the inputs."""
    table = as_columns(x, tuple(names))
    return {name: Columns({name: column}, table.inputs) for name, column in table.columns.items()}


class Independent(Emission, name="independent"):
    """Columns that each have their own family, and are independent given the state.

    The data are a data frame, a dict of columns, or an array with the columns in the order of `parts`.

    For a fit, give a dict of classes as the emission, such as `{"count": fb.Poisson, "size": fb.Gaussian}`.
    Each may have its own `.using(...)`.

    Args:
        parts: A dict from the name of each column to its family, which has K states and takes one column. A
            list in place of a family gives each state its own, as in `PerState`.

    Examples:
        >>> family = fb.Independent({"count": fb.Poisson([1, 10]), "size": fb.Gaussian([0, 5], [1, 1])})
        >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], family)
        >>> hmm.viterbi(pd.DataFrame({"count": [0, 2, 9], "size": [0.3, None, 5.2]})).path.tolist()
        [0, 0, 1]
    """

    def __new__(cls, parts: Any = None) -> Any:
        if isinstance(parts, Mapping) and any(map(awaits_a_fit, parts.values())):
            return cls.using(parts=parts)
        return super().__new__(cls)

    def __init__(self, parts: Mapping[Any, Any]) -> None:
        if not isinstance(parts, Mapping) or not parts:
            raise FwdbwdError(
                f"Independent takes a dict with an emission for each column; got {checks.show(parts)}"
            )
        parts = {name: PerState(part) if isinstance(part, list) else part for name, part in parts.items()}
        sizes = [part.n_states for part in parts.values() if hasattr(part, "n_states")]
        if not sizes:
            raise FwdbwdError(
                "Independent needs a built-in family, or an emission with n_states, among its parts"
            )
        self.n_states = sizes[0]
        self.n_columns = len(parts)
        for name, part in parts.items():
            if (
                getattr(part, "n_states", self.n_states) != self.n_states
                or getattr(part, "n_columns", 1) != 1
            ):
                raise FwdbwdError(
                    f"the part {checks.show(name)} must have {self.n_states} states and one column"
                )
        self._parts = {name: as_emission(part, self.n_states) for name, part in parts.items()}
        self.memory = max(part.memory for part in self._parts.values())

    @property
    def column_names(self) -> tuple[Any, ...]:
        return tuple(self._parts)

    @property
    def state_names(self) -> tuple[Any, ...] | None:
        return next(filter(None, (part.state_names for part in self._parts.values())), None)

    @property
    def parts(self) -> dict[Any, Any]:
        return {name: part.given for name, part in self._parts.items()}

    @property
    def inputs(self) -> Inputs:
        return joint_inputs({name: part.inputs for name, part in self._parts.items()})

    def children(self) -> Mapping[Any, Emission]:
        return self._parts

    def prefix(self, child: Any) -> str:
        return f"{child}."

    def arguments(self) -> dict[str, Any]:
        return {"parts": dict(self._parts)}

    def with_values(self, values: Tree) -> Self:
        changed = {name: self._parts[name].with_values(tree) for name, tree in values.items()}
        return self._changed(_parts=self._parts | changed)

    def taken(self, states: Indices) -> Self:
        parts = {name: part.taken(states) for name, part in self._parts.items()}
        return self._changed(_parts=parts, n_states=len(states))

    def over_histories(self, paths: Indices) -> Self:
        parts = {name: part.over_histories(paths) for name, part in self._parts.items()}
        return self._changed(_parts=parts, n_states=len(paths), memory=0)

    def _each(self, x: Values) -> Iterator[tuple[Any, Emission, Values]]:
        for name, table in by_column(x, self._parts).items():
            part = self._parts[name]
            yield name, part, table if part.inputs else table.columns[name]

    def evidence(self, x: Values) -> Floats:
        total = np.zeros((len(x), self.n_states))
        for name, part, column in self._each(x):
            with naming_column(name):
                total += part.evidence(column)
        return total

    @property
    def rows_repeat(self) -> bool:
        return all(part.discrete and not part.inputs for part in self._parts.values())

    def fill_tile(self, x: Values, tile: Floats) -> None:
        own = scratch("column's evidence", tile.shape)
        for number, (name, part, column) in enumerate(self._each(x)):
            with naming_column(name):
                part.fill_tile(column, own if number else tile)
            if number:
                tile += own

    def sample(self, states: Indices, rng: np.random.Generator, x: Values | None = None) -> dict[Any, Any]:
        own = by_column(x, self._parts) if x is not None and has_lags(x) else {}
        return {
            name: part.sample(states, rng, own.get(name, x)).reshape(len(states))
            for name, part in self._parts.items()
        }

    def laws(self, x: Values | None) -> list[Law | None]:
        columns = {} if x is None else {name: column for name, _, column in self._each(x)}
        return [part.laws(columns.get(name))[0] for name, part in self._parts.items()]

    def symbol_laws(self, x: Values | None) -> list[SymbolLaw | None]:
        columns = {} if x is None else {name: column for name, _, column in self._each(x)}
        return [part.symbol_laws(columns.get(name))[0] for name, part in self._parts.items()]

    def observed(self, x: Values) -> Floats:
        return np.hstack([part.observed(column) for _, part, column in self._each(x)])

    def statistics(self, x: Values, weights: Floats) -> Tree:
        return {name: part.statistics(column, weights) for name, part, column in self._each(x)}

    def statistics_of(self, x: Values, weights: Block) -> Tree:
        return {name: part.statistics_of(column, weights) for name, part, column in self._each(x)}

    def sufficient(self, x: Values) -> Floats | None:
        each = [part.sufficient(column) for _, part, column in self._each(x)]
        features = [own for own in each if own is not None]
        return np.hstack(features) if len(features) == len(each) else None

    @cached_property
    def _naturals(self) -> list[Floats]:
        return [part.natural() for part in self._parts.values()]

    def natural(self) -> Floats:
        return np.hstack(self._naturals)

    def statistics_from(self, sums: Floats) -> Tree:
        each = np.hsplit(sums, np.cumsum([own.shape[1] for own in self._naturals]))
        return {
            name: part.statistics_from(own)
            for (name, part), own in zip(self._parts.items(), each, strict=False)
        }

    def compact(self, x: Values) -> Values:
        if not isinstance(x, Columns) or UNNAMED in x.columns:
            return x
        return Columns({name: part.compact(x.columns[name]) for name, part in self._parts.items()}, x.inputs)

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        parts = self._parts.items()
        return [
            row._replace(label=f"{name} {row.label}") for name, part in parts for row in part.quantities()
        ]


def _recipes(parts: Any) -> dict[Any, Recipe[Any]]:
    if not isinstance(parts, Mapping) or not parts:
        raise FwdbwdError('for a family per column, give a dict such as {"n": Poisson, "x": Gaussian}')
    return {name: as_recipe(part) for name, part in parts.items()}


class _IndependentGuide(CompositeGuide, family=Independent):
    @classmethod
    def wanted(cls, family: Any, **options: Any) -> Wanted:
        recipes = _recipes(options.get("parts"))
        return Wanted(
            tuple(recipes), inputs=joint_inputs({name: wanted(each).inputs for name, each in recipes.items()})
        )

    @classmethod
    def template(cls, family: Any, x: Values, n_states: int, *, parts: Any = None) -> Any:
        templates = {}
        for name, column in by_column(x, parts).items():
            with naming_column(name):
                templates[name] = template(as_recipe(parts[name]), column, n_states)
        return family(templates)

    @classmethod
    def essential_rows(cls, x: Values, **options: Any) -> Indices:
        recipes = _recipes(options["parts"])
        return np.concatenate(
            [essential_rows(recipes[name], column) for name, column in by_column(x, recipes).items()]
        )

    def _seen(self, x: Values) -> dict[Any, Values]:
        return dict(by_column(x, self.emission.column_names))

    def possible(self, x: Values) -> NDArray[np.bool] | None:
        masks = [self._guides[name].possible(seen) for name, seen in self._seen(x).items()]
        known = [mask for mask in masks if mask is not None]
        return np.logical_and.reduce(known) if known else None

    def sort_keys(self, emission: Independent) -> Floats:
        return np.hstack([self._guides[name].sort_keys(child) for name, child in emission.children().items()])
