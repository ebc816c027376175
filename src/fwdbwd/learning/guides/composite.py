"""Guides for emissions that are made of others."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.values import Values, as_numbers, blanked, naming_column
from fwdbwd.data.wanted import Wanted
from fwdbwd.emissions.collapse import THIN_SHARE, Dispersion
from fwdbwd.emissions.custom import Custom
from fwdbwd.emissions.exactly import Exactly
from fwdbwd.emissions.guide import Guide, guide_for
from fwdbwd.emissions.independent import Independent, by_column, joint_inputs
from fwdbwd.emissions.linked import Linked
from fwdbwd.emissions.multinomial import Multinomial
from fwdbwd.emissions.per_state import PerState
from fwdbwd.emissions.poisson import Poisson
from fwdbwd.emissions.zero_inflated import ZeroInflated, for_base
from fwdbwd.errors import FwdbwdError, argument
from fwdbwd.learning.guides.recipes import as_recipe, essential_rows, template, wanted
from fwdbwd.parameters.declarations import Indices
from fwdbwd.parameters.part import Recipe, Tree
from fwdbwd.support.checks import Floats


class _CompositeGuide(Guide):
    def __init__(self, emission: Any, sample: Values) -> None:
        super().__init__(emission, sample)
        children = emission.children()
        self._guides = {name: guide_for(children[name], seen) for name, seen in self._seen(sample).items()}
        for name, guide in self._guides.items():
            self.floors |= {(name, *key): floor for key, floor in guide.floors.items()}
            self.units |= {(name, *key): unit for key, unit in guide.units.items()}
            self.bases |= {(name, *key): basis for key, basis in guide.bases.items()}
            self.curvatures |= {(name, *key): each for key, each in guide.curvatures.items()}

    def _seen(self, x: Values) -> dict[Any, Values]:
        """What each child sees of x."""
        raise NotImplementedError

    def _with_children(self, emission: Any, children: dict[Any, Any]) -> Any:
        """The emission with the values of other children."""
        return emission.with_values({name: _values_of(child) for name, child in children.items()})

    def features(self, x: Values) -> Floats:
        return np.hstack([self._guides[name].features(seen) for name, seen in self._seen(x).items()])

    def starts(self, x: Values, weights: list[Floats], rng: np.random.Generator) -> list[Any]:
        starts = {}
        for name, seen in self._seen(x).items():
            states = self.emission.states_of.get(name, slice(None))
            starts[name] = self._guides[name].starts(
                seen, [np.ascontiguousarray(own[:, states]) for own in weights], rng
            )
        each = zip(*starts.values(), strict=True)
        return [self._with_children(self.emission, dict(zip(starts, own, strict=True))) for own in each]

    def dispersions(self, emission: Any) -> list[Dispersion]:
        return [
            each._replace(states=emission.states_of[name][each.states]) if emission.states_of else each
            for name, child in emission.children().items()
            for each in self._guides[name].dispersions(child)
        ]

    def tidied(self, emission: Any) -> Any:
        children = emission.children().items()
        return self._with_children(
            emission, {name: self._guides[name].tidied(child) for name, child in children}
        )


def _values_of(emission: Any) -> Tree:
    if isinstance(emission, Custom):
        return {"emission": emission.given}
    own = {name: parameter.value for name, parameter in emission.parameters().items()}
    return own | {name: _values_of(child) for name, child in emission.children().items()}


class _ZeroInflatedGuide(_CompositeGuide, family=ZeroInflated):
    @classmethod
    def wanted(cls, family: Any, **options: Any) -> Wanted:
        wanted(as_recipe(options.get("base", Poisson)))
        return Wanted(n_columns=1)

    @classmethod
    def template(cls, family: Any, x: Values, n_states: int, *, base: Any = Poisson) -> Any:
        recipe = as_recipe(base)
        seen = for_base(as_numbers(x, 1), recipe.family.discrete)
        return family(template(recipe, seen, n_states), np.full(n_states, 0.1))

    def _seen(self, x: Values) -> dict[Any, Values]:
        return {"base": for_base(x, self.emission.base.discrete)}

    def features(self, x: Values) -> Floats:
        features = super().features(x)
        return np.where(as_numbers(x, 1) == 0, np.fmin.reduce(features, axis=0), features)

    def starts(self, x: Values, weights: list[Floats], rng: np.random.Generator) -> list[Any]:
        is_zero = as_numbers(x, 1) == 0
        share = 0.5 if self.emission.base.discrete else 1  # it has zeros of its own
        zeros = (share * ((own * is_zero).sum(axis=0) + 0.5) / (own.sum(axis=0) + 1) for own in weights)
        of_base = [own * np.where(is_zero, 0.5, 1) for own in weights]
        pairs = zip(self._guides["base"].starts(self._seen(x)["base"], of_base, rng), zeros, strict=True)
        return [self.emission.with_values({"base": _values_of(base), "zeros": own}) for base, own in pairs]

    def dispersions(self, emission: ZeroInflated) -> list[Dispersion]:
        """A state may rest on its zeros. A few small values beside them have a small spread by nature."""
        spreads = []
        for each in super().dispersions(emission):
            is_broad = (each.deviations > THIN_SHARE * each.centres).all(axis=1) & (each.centres > 0).all(
                axis=1
            )
            spreads.append(
                each._replace(shares=each.shares * np.where(is_broad, 1, 1 - emission.zeros[each.states]))
            )
        return spreads

    def sort_keys(self, emission: ZeroInflated) -> Floats:
        (law,) = emission.base.laws(None)
        with np.errstate(all="ignore"):
            means = 0 * emission.zeros if law is None else law.mixed_mean(np.eye(emission.n_states))
        inner = self._guides["base"].sort_keys(emission.base)
        return np.column_stack([np.nan_to_num(means * (1 - emission.zeros)), inner])


def _recipes(parts: Any) -> dict[Any, Recipe[Any]]:
    if not isinstance(parts, Mapping) or not parts:
        raise FwdbwdError('for a family per column, give a dict such as {"n": Poisson, "x": Gaussian}')
    return {name: as_recipe(part) for name, part in parts.items()}


class _IndependentGuide(_CompositeGuide, family=Independent):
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


def _without_exact_values(x: Values, recipes: list[Recipe[Any]]) -> Values:
    for recipe in recipes:
        if recipe.family is Exactly:
            x = blanked(x, Exactly(**recipe.options).matches(x))
    return x


class _PerStateGuide(_CompositeGuide, family=PerState):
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
    if not recipe.family.takes_numbers or recipe.family in (Exactly, Multinomial) or wanted(recipe).inputs:
        return np.zeros(len(x), bool)
    return template(recipe, blanked(x[:100], np.ones(len(x[:100]), bool)), 1).outside(x)
