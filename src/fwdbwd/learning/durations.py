"""Durations for a fit from nothing: their template, and their starting values from a matrix."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.design import Inputs, learnt_terms, neutral_coefficients
from fwdbwd.emissions.categorical import Categorical
from fwdbwd.emissions.linked import Linked
from fwdbwd.emissions.negative_binomial import NegativeBinomial
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.learning import guides
from fwdbwd.parameters.domains import Simplex
from fwdbwd.parameters.part import Recipe, parameters_of
from fwdbwd.support.checks import Floats, show
from fwdbwd.transitions.durations import Durations

_QUANTILES = (np.arange(200) + 0.5) / 200
_SHORTEST_MEAN = 1.3
_CROWDED = 0.05


def _recipes(options: dict[str, Any]) -> list[Recipe[Any] | None]:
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
        None if each is None else guides.as_recipe(each)
        for each in (dwell if isinstance(dwell, list | tuple) else [dwell])
    ]


def inputs_of(options: dict[str, Any]) -> Inputs:
    return tuple(name for recipe in _recipes(options) if recipe for name in guides.wanted(recipe).inputs)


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
    return _with_terms(guides.template(base, values, 1), recipe.options.get("formulas", {}))


def template(options: dict[str, Any], n_states: int, allowed: NDArray[np.bool] | None) -> Durations:
    """A state that cannot be left has no law."""
    recipes = _recipes(options)
    if not isinstance(options.get("dwell"), list | tuple):
        recipes *= n_states
    if len(recipes) != n_states:
        raise FwdbwdError(f"dwell lists {len(recipes)} laws for {n_states} states")
    stays = np.eye(n_states, dtype=bool)
    jumps = (np.ones_like(stays) if allowed is None else allowed) & ~stays
    laws = [
        _neutral_law(recipe) if recipe and own.any() else None
        for recipe, own in zip(recipes, jumps, strict=True)
    ]
    jumps |= np.diag([law is None for law in laws])
    return Durations(jumps / jumps.sum(axis=1, keepdims=True), laws)


def like_matrix(durations: Durations, shares: Floats) -> Durations:
    """As near as they come to a Markov chain with these (K, K) shares of the moves."""
    matrix = (shares / shares.sum(axis=1, keepdims=True) + 1e-9) * durations.allowed
    jumps = matrix * (durations.jumps > 0)
    means = matrix.sum(axis=1) / (matrix.sum(axis=1) - matrix.diagonal()).clip(1e-9)
    laws = {}
    for number, law in durations.children().items():
        base = law.base if isinstance(law, Linked) else law
        values, weights = _geometric(base, means[durations.states_of[number]])
        guide = guides.guide_for(base, values)  # type: ignore[arg-type]
        laws[number] = _with_terms(
            guide.starts(values, [weights], np.random.default_rng(0))[0], getattr(law, "terms", {})
        )
    return durations.with_laws(jumps / jumps.sum(axis=1, keepdims=True), laws)


def crowded_laws(model: Core) -> Iterator[str]:
    """A warning for each free-form law that has much of its weight on its longest length."""
    moves = model.transition
    for number, law in moves.children().items() if isinstance(moves, Durations) else ():
        if isinstance(law, Categorical):
            crowded = moves.states_of[number][law.probs[:, np.argmax(law.symbols)] > _CROWDED]
            for state in crowded:
                yield (
                    f"many visits to state {show(model.states[state])} are as long as its law allows, "
                    f"{max(law.symbols) + 1} steps; give the law more symbols"
                )
