"""A family for each state."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, partial
from itertools import groupby
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.design import Inputs, unscored_rows
from fwdbwd.data.values import Values, as_numbers, blanked, once
from fwdbwd.data.wanted import Wanted
from fwdbwd.emissions.base import Emission
from fwdbwd.emissions.composite import CompositeGuide
from fwdbwd.emissions.custom import as_emission, is_opaque
from fwdbwd.emissions.exactly import Exactly
from fwdbwd.emissions.laws import Law, SideBySideLaw, SymbolLaw
from fwdbwd.emissions.linked import Linked
from fwdbwd.emissions.recipes import as_recipe, essential_rows, template, wanted
from fwdbwd.errors import FwdbwdError, argument
from fwdbwd.parameters.declarations import Indices, Parameter, Quantity
from fwdbwd.parameters.domains import Link
from fwdbwd.parameters.part import Part, Recipe, Tree, parameters_of
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats


def awaits_a_fit(emission: Any) -> bool:
    """Whether it is a family with no parameters yet, or a list with one."""
    return isinstance(emission, type | Recipe) or (
        isinstance(emission, list) and any(map(awaits_a_fit, emission))
    )


def _joined(first: Any, second: Any) -> Any:
    """One emission with the states of both, or None if they differ in more than their values."""
    if type(first) is not type(second) or not parameters_of(first):
        return None
    if getattr(first, "terms", None) and type(first.base) is not type(second.base):
        return None
    values: Tree = {}
    for name, child in first.children().items():
        values[name] = _joined(child, second.children()[name]) if name in vars(first) else None
    for name in first.parameters():
        arrays = [_for_each_state(first, name), _for_each_state(second, name)]
        alike = all(array is not None for array in arrays) and arrays[0].shape[1:] == arrays[1].shape[1:]
        values[name] = np.concatenate(arrays) if alike else None
    settings = [
        {
            name: each
            for name, each in emission.arguments().items()
            if not isinstance(each, np.ndarray | Part) and name != "coefficients"
        }
        for emission in (first, second)
    ]
    if settings[0] != settings[1] or any(value is None for value in values.values()):
        return None
    return first.for_states(first.n_states + second.n_states, values)


def _for_each_state(owner: Emission, name: str) -> Any:
    """Its value with an axis for the states, or None if it is one that they can only share."""
    parameter = owner.parameters().get(name)
    if parameter is None:
        return None
    if parameter.state_axes:
        return parameter.value
    declared = getattr(type(owner), name, None)
    always_shared = isinstance(declared, Parameter) and parameter.value.ndim + 1 not in declared.allowed_ndims
    return None if always_shared or owner.n_states > 1 else parameter.value[None]


class PerState(Emission, name="per-state"):
    """A different family for each state.

    A list of families becomes one of these when you give it as an emission, and `emission[k]` is then the
    family of state k alone. A value that a state's family cannot produce rules that state out.

    For a fit, give a list with a class or its `.using(...)` for each state, such as
    `[fb.Gaussian, fb.Gamma]`.

    Args:
        families: The families, in the order of the states. Each covers as many states as it has, and all take
            the same number of columns.

    Examples:
        >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], [fb.Gaussian(0, 1), fb.Gamma(2, 3)])
        >>> hmm.viterbi([-0.5, 0.2, 6.0, 9.0]).path.tolist()
        [0, 0, 1, 1]
        >>> hmm.emission[1].scales.tolist()
        [3.0]
    """

    def __init__(self, families: Iterable[Emission]) -> None:
        groups: list[Emission] = []
        states: list[list[int]] = []
        for family in families if isinstance(families, Iterable) else [families]:
            if not isinstance(family, Emission) or is_opaque(as_emission(family, family.n_states)):
                raise FwdbwdError(
                    "a list of emissions takes families with their parameters, built in or "
                    "subclasses of Family, "
                    f"in place of one object with a log_density method; got {checks.show(family)}"
                )
            if family.memory:
                raise FwdbwdError(
                    'form="mean" needs a mean for every state, so it cannot be in a list of families'
                )
            if family.column_names or isinstance(family, PerState):
                raise FwdbwdError("give a dict with a list of families for each column, not a list of dicts")
            first = sum(map(len, states))
            own = list(range(first, first + family.n_states))
            # States of one family are kept together, so that they can share parameters.
            for number, group in enumerate(groups):
                if joined := _joined(group, family):
                    groups[number] = joined
                    states[number] += own
                    break
            else:
                groups.append(family)
                states.append(own)
        self._groups = dict(enumerate(groups))
        widths = {group.n_columns for number, group in enumerate(groups) if number not in self._exact}
        if len(widths) > 1 or not groups:
            raise FwdbwdError("a list of emissions needs families that all take the same number of columns")
        self.states_of = {number: np.array(own) for number, own in enumerate(states)}
        self.n_states = sum(map(len, states))
        self.n_columns = max(widths, default=1)
        self.takes_numbers = all(group.takes_numbers for group in groups)

    @cached_property
    def _exact(self) -> dict[int, Exactly]:
        """The groups whose one value no other may give."""
        return {number: group for number, group in self._groups.items() if isinstance(group, Exactly)}

    def __len__(self) -> int:
        return self.n_states

    def __getitem__(self, state: int) -> Any:
        state = range(self.n_states)[state]
        (number,) = (number for number, states in self.states_of.items() if state in states)
        return self._groups[number].taken(np.flatnonzero(self.states_of[number] == state))

    def __iter__(self) -> Iterator[Any]:
        return (self[state] for state in range(self.n_states))

    def children(self) -> Mapping[Any, Emission]:
        return self._groups

    def arguments(self) -> dict[str, Any]:
        """A family whose states are next to each other stays whole, as they may share a parameter."""
        families: dict[int, Emission] = {}
        for number, states in self.states_of.items():
            whole = (np.diff(states) == 1).all()
            families |= (
                {states[0]: self._groups[number]} if whole else {state: self[state] for state in states}
            )
        return {"families": tuple(families[state] for state in sorted(families))}

    @property
    def inputs(self) -> Inputs:
        return tuple(dict.fromkeys(name for group in self._groups.values() for name in group.inputs))

    def with_values(self, values: Tree) -> Self:
        changed = {number: self._groups[number].with_values(tree) for number, tree in values.items()}
        return self._changed(_groups=self._groups | changed)

    def taken(self, states: Indices) -> Self:
        groups, states_of = {}, {}
        for number, own in self.states_of.items():
            if len(places := np.flatnonzero(np.isin(states, own))):
                groups[number] = self._groups[number].taken(own.searchsorted(states[places]))
                states_of[number] = places
        return self._changed(_groups=groups, states_of=states_of, n_states=len(states))

    def _without_exact_values(self, x: Values) -> tuple[Values, NDArray[np.bool], NDArray[np.bool]]:
        """With the rows that had one, and the other rows that lack an input."""
        taken = np.zeros(len(x), bool)
        for group in self._exact.values():
            taken |= group.matches(x)
        unscored = unscored_rows(x, self.inputs) & ~taken if self.inputs else np.zeros(len(x), bool)
        return blanked(x, taken), taken, unscored

    def seen_by(self, x: Values) -> Iterator[tuple[int, Emission, Values, NDArray[np.bool]]]:
        """Each family, x without the rows that it cannot produce, and which those are."""
        exact = tuple(group.value for group in self._exact.values())
        rest, taken, unscored = once(x, ("rest", exact, self.inputs), partial(self._without_exact_values, x))
        for number, group in self._groups.items():
            if number in self._exact:
                yield number, group, x, np.zeros(len(x), bool)
            else:
                # All the families must score the same steps, or those that score fewer would be favoured.
                outside = group.outside(rest)
                yield number, group, blanked(rest, outside | unscored), outside | taken

    def evidence(self, x: Values) -> Floats:
        rows = np.empty((len(x), self.n_states))
        for number, group, seen, ruled_out in self.seen_by(x):
            for state, own in zip(self.states_of[number], group.evidence(seen).T, strict=True):
                rows[:, state] = np.where(ruled_out, -np.inf, own)  # NumPy is slow along a short axis
        return rows

    def sample(self, states: Indices, rng: np.random.Generator, x: Values | None = None) -> Any:
        parts, rows = [], []
        for number, group in self._groups.items():
            rows.append(np.flatnonzero(np.isin(states, self.states_of[number])))
            own = self.states_of[number].searchsorted(states[rows[-1]])
            drawn = group.sample(own, rng, None if x is None else x[rows[-1]]).reshape(
                len(own), group.n_columns
            )
            parts.append(np.broadcast_to(drawn, (len(own), self.n_columns)))
        numbers = all(part.dtype.kind in "biuf" for part in parts)
        drawn = np.concatenate(parts, dtype=None if numbers else object)[np.concatenate(rows).argsort()]
        return drawn[:, 0] if self.n_columns == 1 else drawn

    def laws(self, x: Values | None) -> list[Law | None]:
        by_group = [group.laws(x) * (self.n_columns // group.n_columns) for group in self._groups.values()]
        order = np.concatenate(list(self.states_of.values())).argsort()
        sizes = [group.n_states for group in self._groups.values()]
        return [
            SideBySideLaw(laws, sizes, order) if all(laws) else None for laws in zip(*by_group, strict=True)
        ]

    def symbol_laws(self, x: Values | None) -> list[SymbolLaw | None]:
        """Over the symbols of all its families, if each of those has symbols or gives one exact value."""
        laws = {}
        for number, group in self._groups.items():
            law = group.symbol_laws(x)[0]
            if number in self._exact:
                law = SymbolLaw((self._exact[number].value,), np.ones((1, 1, 1)))
            if law is None:
                return [None] * self.n_columns
            laws[number] = law
        symbols = tuple(dict.fromkeys(symbol for law in laws.values() for symbol in law.symbols))
        probs = np.zeros((max(len(law.probs) for law in laws.values()), self.n_states, len(symbols)))
        for number, law in laws.items():
            probs[:, self.states_of[number][:, None], list(map(symbols.index, law.symbols))] = law.probs
        return [SymbolLaw(symbols, probs)]

    def observed(self, x: Values) -> Floats:
        return (
            as_numbers(x, self.n_columns) if all(self.laws(x)) else np.full((len(x), self.n_columns), np.nan)
        )

    def compact(self, x: Values) -> Values:
        return super().compact(x) if self.takes_numbers else x

    def statistics(self, x: Values, weights: Floats) -> Tree:
        return {
            number: group.statistics(seen, weights.take(self.states_of[number], axis=1))
            for number, group, seen, _ in self.seen_by(x)
        }

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        rows: dict[tuple[str, Link], Quantity] = {}  # NaN for the states whose family has no such number
        for number, group in self._groups.items():
            for row in group.quantities(names):
                whole = rows.setdefault(
                    (row.label, row.link), row._replace(values=np.full(self.n_states, np.nan))
                )
                whole.values[self.states_of[number]] = row.values
        return list(rows.values())


def _without_exact_values(x: Values, recipes: list[Recipe[Any]]) -> Values:
    for recipe in recipes:
        if recipe.family is Exactly:
            x = blanked(x, Exactly(**recipe.options).matches(x))
    return x


class _PerStateGuide(CompositeGuide, family=PerState):
    @classmethod
    def wanted(cls, family: Any, **options: Any) -> Wanted:
        each = [wanted(as_recipe(item)) for item in options["families"]]
        inputs = tuple(dict.fromkeys(name for own in each for name in own.inputs))
        count = next((own.n_columns for own in each if own.n_columns), None)
        return Wanted(None, count, all(own.numbers for own in each), inputs)

    @classmethod
    def template(cls, family: Any, x: Values, n_states: int, *, families: Any = ()) -> Any:
        if len(families) != n_states:
            raise FwdbwdError(
                f"emission lists {len(families)} families, but {argument('n_states')} is {n_states}"
            )
        recipes = [as_recipe(item) for item in families]
        rest = _without_exact_values(x, recipes)
        templates = []
        for recipe, alike in groupby(recipes):  # so that neighbours share what their family shares
            size = len(list(alike))
            seen = blanked(rest, _outside(recipe, rest))
            templates += (
                [template(recipe, seen, 1)] * size
                if recipe.family is Exactly
                else [template(recipe, seen, size)]
            )
        return family(templates)

    @classmethod
    def essential_rows(cls, x: Values, **options: Any) -> Indices:
        recipes = [as_recipe(item) for item in options["families"]]
        rest = _without_exact_values(x, recipes)
        return np.concatenate(
            [essential_rows(each, x if each.family is Exactly else rest) for each in recipes]
        )

    def _seen(self, x: Values) -> dict[Any, Values]:
        return {number: seen for number, _, seen, _ in self.emission.seen_by(x)}

    def possible(self, x: Values) -> NDArray[np.bool]:
        return np.asarray(self.emission.evidence(x) > -np.inf)

    def sort_keys(self, emission: PerState) -> Floats:
        """Each family keeps its places, and its states are put in order among them."""
        keys = np.empty((emission.n_states, 1))
        for number, child in emission.children().items():
            states = emission.states_of[number]
            keys[states[np.lexsort(self._guides[number].sort_keys(child).T[::-1])], 0] = states
        return keys


def _outside(recipe: Recipe[Any], x: Values) -> NDArray[np.bool]:
    """The rows that the family cannot produce, as one fitted to no data says."""
    if recipe.family is Linked:
        return _outside(recipe.options["base"], x)
    if "symbols" in recipe.options:
        return template(recipe, x, 1).outside(x)
    if (
        not recipe.family.takes_numbers
        or recipe.family is Exactly
        or recipe.family.n_columns > 1
        or wanted(recipe).inputs
    ):
        return np.zeros(len(x), bool)
    return template(recipe, blanked(x[:100], np.ones(len(x[:100]), bool)), 1).outside(x)
