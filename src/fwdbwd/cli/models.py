"""From the command's options to the kinds of emission and transition that a fit takes."""

from argparse import Namespace
from contextlib import suppress
from typing import Any

from fwdbwd.data.design import is_formula
from fwdbwd.emissions.categorical import Categorical
from fwdbwd.emissions.exactly import Exactly
from fwdbwd.emissions.independent import Independent
from fwdbwd.emissions.linked import Linked
from fwdbwd.emissions.mean_form import MeanForm
from fwdbwd.emissions.observed import Observed
from fwdbwd.emissions.per_state import PerState
from fwdbwd.emissions.recipes import options_of
from fwdbwd.emissions.registry import FAMILIES
from fwdbwd.emissions.vector_regression import VectorRegression
from fwdbwd.emissions.zero_inflated import ZeroInflated
from fwdbwd.errors import FwdbwdError
from fwdbwd.io.readers.cells import is_written_integer
from fwdbwd.parameters.part import Recipe
from fwdbwd.support import checks
from fwdbwd.transitions.clusters import Clusters
from fwdbwd.transitions.durations import Durations
from fwdbwd.transitions.rates import Rates

_FAMILY_OPTIONS = (
    "covariance",
    "components",
    "regressors",
    "lags",
    "form",
    "shared_variance",
    "censored",
    "trials",
)
_ZERO_INFLATED, _EXACTLY = "zero-inflated-", "exactly:"
_COMPOSED = (
    Independent,
    PerState,
    Exactly,
    Linked,
    MeanForm,
    VectorRegression,
)  # which have a syntax of their own


def given(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def _value(text: str) -> Any:
    with suppress(ValueError):
        return int(text) if is_written_integer(text) else float(text)
    return text


def _sets(texts: list[str]) -> dict[str, list[str]]:
    """As text. An Observed finds the values in the data that are written so."""
    pairs = [text.partition("=") for text in texts]
    if not all(states for _, _, states in pairs):
        raise FwdbwdError("--censored takes a value and the states that it stands for, as in 99=1,2")
    return {code.strip(): [state.strip() for state in states.split(",")] for code, _, states in pairs}


def _recipe(name: str, options: dict[str, Any], used: set[str]) -> Recipe[Any]:
    """used: gains the options that apply."""
    if "," in name:
        return PerState.using(families=[_recipe(each.strip(), options, used) for each in name.split(",")])
    if name.lower().startswith(_EXACTLY):
        return Exactly.using(value=_value(name[len(_EXACTLY) :]))
    name = name.lower()
    if name.startswith(_ZERO_INFLATED):
        return ZeroInflated.using(base=_recipe(name.removeprefix(_ZERO_INFLATED), options, used))
    kinds = (kind for kind, family in FAMILIES.items() if family not in _COMPOSED and family.kind == kind)
    checks.one_of("--emission", name, *kinds)
    own = options.keys() & options_of(FAMILIES[name])
    used |= own
    return FAMILIES[name].using(**{key: options[key] for key in own})


def takes_symbols(recipe: Recipe[Any]) -> bool:
    return recipe.family in (Categorical, Observed) or any(
        map(takes_symbols, recipe.options.get("families", ()))
    )


def recipes_of(arguments: Namespace) -> dict[str | None, Recipe[Any]]:
    """The family of each column that --emission names, or under None the one for all columns."""
    options, recipes = given(arguments, *_FAMILY_OPTIONS), {}
    used: set[str] = set()
    if "regressors" in options:
        options["covariates"] = options.pop("regressors")
    if "trials" in options:
        options["trials"] = _value(options["trials"])
    if "censored" in options:
        options["censored"] = _sets(options["censored"])
    for text in arguments.emission or [
        "regression" if options.keys() & {"covariates", "lags"} else "gaussian"
    ]:
        column, _, name = text.rpartition("=")
        recipes[column or None] = _recipe(name, options, used)
    if len(recipes) < len(arguments.emission) or (len(recipes) > 1 and None in recipes):
        raise FwdbwdError("give --emission once, or once for each column as --emission COLUMN=FAMILY")
    for option in options.keys() - used:
        flag = option.replace("covariates", "regressor").replace("_", "-")
        raise FwdbwdError(f"--{flag} does not apply to this --emission")
    for text in arguments.formula:
        name, tilde, terms = text.partition("~")
        column, _, parameter = name.strip().rpartition(".")
        if not (tilde and parameter):
            raise FwdbwdError(f'--formula is {checks.show(text)}; write it as in "rates ~ temp"')
        if (column or None) not in recipes:
            example = f"{next(iter(recipes))}.{parameter}" if None not in recipes else parameter
            raise FwdbwdError(
                f"--formula names {checks.show(name.strip())}; with this --emission, write {example}"
            )
        recipes[column or None] = _with_formula(recipes[column or None], parameter, tilde + terms)
    return recipes


def _with_formula(recipe: Recipe[Any], parameter: str, formula: str) -> Recipe[Any]:
    if recipe.family is PerState:
        families = recipe.options["families"]
        return PerState.using(
            families=[
                each if each.family is Exactly else _with_formula(each, parameter, formula)
                for each in families
            ]
        )
    if parameter in recipe.options:
        raise FwdbwdError(f"--formula names {parameter} twice")
    return Recipe(recipe.family, recipe.options | {parameter: formula})


def _clusters(arguments: Namespace) -> Any:
    options = {"formula": arguments.membership, "by": arguments.together, "shared": arguments.shared_emission}
    options = {name: value for name, value in options.items() if value is not None}
    if arguments.clusters is None:
        if options:
            raise FwdbwdError(
                "--membership, --together and --shared-emission are for a model with --clusters"
            )
        return None
    each = [Clusters.using(count, **options) for count in arguments.clusters]
    if len(each) > 1 and arguments.verb != "select":
        raise FwdbwdError("--clusters is one number here; to compare several, use select")
    return each if len(each) > 1 else each[0]


def moves(arguments: Namespace) -> dict[str, Any]:
    """The keywords of a fit that say what its transitions depend on."""
    if arguments.transition is not None and not is_formula(arguments.transition):
        raise FwdbwdError(
            f'--transition is {checks.show(arguments.transition)}; it must be a formula, as in "~ temp"'
        )
    transition = arguments.transition
    if arguments.time is not None:
        changes = list(map(_value, arguments.change or ()))
        transition = Rates.using(
            time=arguments.time, formula=transition, exact=arguments.exact, changes=changes
        )
    elif given(arguments, "exact", "change"):
        raise FwdbwdError("--exact and --change are for a model with --time")
    if arguments.dwell is not None:
        if transition is not None:
            raise FwdbwdError("--dwell takes neither --time nor --transition")
        names = [name.strip().lower() for name in arguments.dwell.split(",")]
        for name in names:
            checks.one_of(
                "--dwell", name, "poisson", "negative-binomial", "gamma", "log-normal", "weibull", "none"
            )
        laws = [FAMILIES.get(name) for name in names]
        transition = Durations.using(dwell=laws if len(laws) > 1 else laws[0])
    return {"covariates": arguments.covariate, "transition": transition, "clusters": _clusters(arguments)}


def describes_moves(arguments: Namespace) -> bool:
    return any(moves(arguments).values())


def describes_a_model(arguments: Namespace) -> bool:
    return bool(
        arguments.emission
        or arguments.formula
        or describes_moves(arguments)
        or given(arguments, *_FAMILY_OPTIONS)
    )
