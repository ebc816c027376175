"""From the emission argument of a fit to an emission that is shaped for the data."""

import inspect
from typing import Any

from fwdbwd.data.values import Values
from fwdbwd.emissions.base import Family, Recipe
from fwdbwd.emissions.custom import Custom
from fwdbwd.errors import FwdbwdError
from fwdbwd.support import checks


def as_recipe(emission: Any) -> Recipe:
    if isinstance(emission, Recipe):
        return emission
    if isinstance(emission, type) and issubclass(emission, Family):
        return Recipe(emission)
    if isinstance(emission, Family):
        name = type(emission).__name__
        raise FwdbwdError(
            f"emission must be a class such as {name}; to start from given parameters, use baum_welch"
        )
    if isinstance(emission, type) or not (hasattr(emission, "refit") or callable(emission)):
        raise FwdbwdError(
            f"emission is {checks.show(emission)}; it must be a family such as fwdbwd.Gaussian, "
            "or an instance of your own with statistics and refit methods"
        )
    return Recipe(Custom, {"emission": emission})


def options_of(family: type[Family]) -> list[str]:
    return [
        name for name, p in inspect.signature(family.blank).parameters.items() if p.kind is p.KEYWORD_ONLY
    ]


def blank_from(recipe: Recipe, x: Values, n_states: int) -> Family:
    known = options_of(recipe.family)
    for option in recipe.options.keys() - known:
        raise FwdbwdError(
            f"{recipe.family.__name__} has no option {option!r}; it has: {', '.join(known) or 'none'}"
        )
    return recipe.family.blank(x, n_states, **recipe.options)
