"""The laws of visits for a fit from nothing: their templates, and their starting values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fwdbwd.data.design import Inputs, learnt_terms, neutral_coefficients
from fwdbwd.emissions import recipes
from fwdbwd.emissions.categorical import Categorical
from fwdbwd.emissions.guide import guide_for
from fwdbwd.emissions.linked import Linked
from fwdbwd.emissions.negative_binomial import NegativeBinomial
from fwdbwd.errors import FwdbwdError
from fwdbwd.parameters.domains import Simplex
from fwdbwd.parameters.part import Recipe, parameters_of
from fwdbwd.support.checks import Floats

_QUANTILES = (np.arange(200) + 0.5) / 200
_SHORTEST_MEAN = 1.3


def _recipes(options: Mapping[str, Any]) -> list[Recipe[Any] | None]:
    if unknown := options.keys() - {"dwell"}:
        raise FwdbwdError(
            "to fit, Durations takes dwell, with any formulas on its parameters; it has no use for "
            f"{min(unknown)}"
        )
    dwell = options.get("dwell", NegativeBinomial)
    if isinstance(dwell, str):
        raise FwdbwdError(
            f"dwell is {dwell!r}; it must be a family such as fwdbwd.Poisson, or a list of them"
        )
    return [
        None if each is None else recipes.as_recipe(each)
        for each in (dwell if isinstance(dwell, list | tuple) else [dwell])
    ]


def inputs_of(options: Mapping[str, Any]) -> Inputs:
    return tuple(name for recipe in _recipes(options) if recipe for name in recipes.wanted(recipe).inputs)


def _geometric(family: Any, means: Floats) -> tuple[Floats, Floats]:
    """The lengths of Markov states with these means, in the family's terms, and whose each is."""
    lengths = (np.log1p(-_QUANTILES) / np.log1p(-1 / means.clip(_SHORTEST_MEAN))[:, None]).ravel()
    values = np.floor(lengths) if family.discrete else lengths
    if symbols := getattr(family, "symbols", None):
        counts = np.sort(symbols)
        values = counts[counts.searchsorted(values).clip(max=len(counts) - 1)]
    return values, np.eye(len(means)).repeat(len(_QUANTILES), axis=0)


def _with_terms(base: Any, terms: dict[str, Inputs]) -> Any:
    """With slopes of 0, so that it is the base at any covariates."""
    if not (terms := {name: own for name, own in terms.items() if own}):
        return base
    parameters = {key[-1]: each for key, each in parameters_of(base).items()}
    coefficients = {}
    for name, own in terms.items():
        if name not in parameters:
            raise FwdbwdError(
                f"{type(base).__name__} has no parameter {name!r}; it has {', '.join(parameters)}"
            )
        value, domain = parameters[name].value, parameters[name].domain
        levels = np.log(value / value[:, :1]) if isinstance(domain, Simplex) else domain.link.of(value)
        coefficients[name] = np.tile(neutral_coefficients(own), (*value.shape, 1))
        coefficients[name][..., 0] = levels * learnt_terms(own)[0]
    return Linked(base, terms, coefficients)


def _neutral_law(recipe: Recipe[Any]) -> Any:
    base = recipe.options["base"] if recipe.family is Linked else recipe
    if base.family is Categorical and "symbols" not in base.options:
        raise FwdbwdError(
            "a free-form law needs its counts, which are the lengths less 1: for visits of up to 30 steps, "
            "Categorical.using(symbols=range(30))"
        )
    values = np.array(base.options["symbols"]) if base.family is Categorical else np.arange(1.0, 9)
    return _with_terms(recipes.template(base, values, 1), recipe.options.get("formulas", {}))


def neutral_laws(options: Mapping[str, Any], n_states: int) -> list[Any]:
    each = _recipes(options)
    if not isinstance(options.get("dwell"), list | tuple):
        each *= n_states
    if len(each) != n_states:
        raise FwdbwdError(f"dwell lists {len(each)} laws for {n_states} states")
    return [recipe and _neutral_law(recipe) for recipe in each]


def like_markov(law: Any, means: Floats) -> Any:
    """As near as it comes to the lengths of Markov states with these means."""
    base = getattr(law, "base", law)
    values, weights = _geometric(base, means)
    (started,) = guide_for(base, values).starts(values, [weights], np.random.default_rng(0))
    return _with_terms(started, getattr(law, "terms", {}))
