"""From the emission argument of a fit to a template for its data."""

import inspect
from collections.abc import Mapping
from typing import Any

from fwdbwd.data.design import is_formula
from fwdbwd.data.values import Values
from fwdbwd.data.wanted import Wanted
from fwdbwd.emissions.base import Emission
from fwdbwd.emissions.custom import Custom, as_emission
from fwdbwd.emissions.exactly import Exactly
from fwdbwd.emissions.guide import guide_class
from fwdbwd.emissions.linked import Linked
from fwdbwd.errors import FwdbwdError
from fwdbwd.parameters.declarations import Indices
from fwdbwd.parameters.part import Recipe
from fwdbwd.support import checks


def _with_formulas_apart(recipe: Recipe[Any]) -> Recipe[Any]:
    """A family with formulas for its parameters is Linked.

    Those of a zero-inflated family's base join its own.
    """
    if recipe.family is Linked or not issubclass(recipe.family, Emission):
        return recipe
    known = options_of(recipe.family)
    options = {
        name: value for name, value in recipe.options.items() if name in known or not isinstance(value, str)
    }
    formulas = {name: value for name, value in recipe.options.items() if name not in options}
    for name, text in formulas.items():
        if "~" in text and not is_formula(text):
            raise FwdbwdError(f'a formula has no left side; write {name}="~{text.partition("~")[2]}"')
        if not is_formula(text):
            raise FwdbwdError(
                f"{recipe.family.__name__} has no option {name!r}; it has: {', '.join(known) or 'none'}. "
                f'For a formula on a parameter, write {name}="~ {text}"'
            )
    if "base" in options and (base := as_recipe(options["base"])).family is Linked:
        options["base"] = base.options["base"]
        formulas = base.options["formulas"] | formulas
    return Linked.using(base=Recipe(recipe.family, options), formulas=formulas) if formulas else recipe


def as_recipe(emission: Any) -> Recipe[Any]:
    """The emission argument of a fit."""
    if isinstance(emission, Recipe):
        return _with_formulas_apart(emission)
    if isinstance(emission, Mapping):
        return Emission.kinds()["independent"].using(parts=emission)
    if isinstance(emission, list | tuple):
        return Emission.kinds()["per-state"].using(families=list(emission))
    if emission is Exactly:
        raise FwdbwdError("Exactly needs its value, as in Exactly(999)")
    if isinstance(emission, Exactly):
        return Exactly.using(value=emission.value)
    if isinstance(emission, type) and issubclass(emission, Emission):
        return Recipe(emission)
    if isinstance(emission, Emission):
        name = type(emission).__name__
        raise FwdbwdError(
            f"emission must be a class such as {name}; to start from given parameters, use baum_welch"
        )
    if isinstance(emission, type) or not (hasattr(emission, "refit") or callable(emission)):
        raise FwdbwdError(
            f"emission is {checks.show(emission)}; it must be a family such as fwdbwd.Gaussian, "
            "or an instance of your own with statistics and refit methods"
        )
    return Custom.using(emission=emission)


def options_of(family: type) -> list[str]:
    signature = inspect.signature(guide_class(family).template).parameters
    return [name for name, each in signature.items() if each.kind is each.KEYWORD_ONLY]


def wanted(recipe: Recipe[Any]) -> Wanted:
    known = options_of(recipe.family)
    for option in recipe.options:
        if option not in known:
            raise FwdbwdError(
                f"{recipe.family.__name__} has no option {option!r}; it has: {', '.join(known) or 'none'}"
            )
    return guide_class(recipe.family).wanted(recipe.family, **recipe.options)


def template(recipe: Recipe[Any], x: Values, n_states: int) -> Emission:
    return as_emission(
        guide_class(recipe.family).template(recipe.family, x, n_states, **recipe.options), n_states
    )


def essential_rows(recipe: Recipe[Any], x: Values) -> Indices:
    return guide_class(recipe.family).essential_rows(x, **recipe.options)
