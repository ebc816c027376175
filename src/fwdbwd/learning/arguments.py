"""Checking the arguments of a fit, and turning them into a plan."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Sized
from importlib import import_module
from typing import Any, TypeAlias, TypedDict

import numpy as np
import scipy
from numpy.typing import ArrayLike

from fwdbwd.data.design import is_formula
from fwdbwd.data.sequences import Data, Sequences, as_sequences
from fwdbwd.data.values import Coded
from fwdbwd.data.wanted import Wanted
from fwdbwd.emissions import recipes
from fwdbwd.emissions.base import Emission, HasLogDensity
from fwdbwd.emissions.observed import Observed, names_in_clusters
from fwdbwd.errors import FwdbwdError, argument
from fwdbwd.inference.core import Core
from fwdbwd.inference.labels import States, labels_in, set_apart
from fwdbwd.learning import plans
from fwdbwd.learning.checkpoint import Checkpoint
from fwdbwd.learning.corpus import Corpus, LocalCorpus
from fwdbwd.learning.formulas import Kinds
from fwdbwd.learning.result import Fit
from fwdbwd.learning.search import rounds
from fwdbwd.model import HMM, Names
from fwdbwd.parameters.naming import Fixed, Tied
from fwdbwd.parameters.part import Recipe
from fwdbwd.parameters.priors import Given
from fwdbwd.support import checks
from fwdbwd.support.atomic import FilePath
from fwdbwd.support.checks import Seed
from fwdbwd.transitions.base import Allowed, Transition
from fwdbwd.transitions.clusters import Clusters
from fwdbwd.transitions.logit import LogitTransition
from fwdbwd.transitions.starts import LogitStart

import_module("fwdbwd.learning.guides")  # which register themselves

MAX_ITER, TOL = 1000, 1e-6
SAMPLE_ROWS = 1 << 16

Families: TypeAlias = (
    "type[Emission] | Recipe[Emission] | HasLogDensity | Callable[[int], HasLogDensity]"
    " | Sequence[Any] | Mapping[Any, Any]"
)
"""A family, with or without options; a list with one for each state; a dict with one for each column."""
Sizes: TypeAlias = int | Sequence[int]
Initial: TypeAlias = str | ArrayLike
TransitionKind: TypeAlias = str | type[Transition] | Recipe[Transition] | None
OrderBy: TypeAlias = str | HMM[Any] | Fit[Any] | None


class FitOptions(TypedDict, total=False):
    """The keywords of fit."""

    transition: TransitionKind
    covariates: Iterable[Hashable]
    columns: Hashable | Iterable[Hashable] | None
    known: States | None
    clusters: Any
    allowed: Allowed
    fixed: Fixed
    tied: Tied
    order_by: OrderBy
    states: Names
    n_starts: int | None
    max_iter: int
    tol: float | None
    max_seconds: float | None
    device: str | None
    priors: Given
    pseudocount: float
    checkpoint: FilePath | Checkpoint | None


class SelectOptions(FitOptions, total=False):
    seed: Seed
    initial: Initial


def checked_order(order_by: OrderBy, n_states: int) -> str | Core | None:
    if order_by is None or isinstance(order_by, str):
        return order_by
    model = order_by.model if isinstance(order_by, Fit) else order_by
    if not isinstance(model, HMM):
        raise FwdbwdError(
            f"{argument('order_by')} is {checks.show(order_by)}; it must be a parameter's name, or a model"
        )
    if model.n_states != n_states:
        raise FwdbwdError(f"{argument('order_by')} has {model.n_states} states, and the fit {n_states}")
    return model.core


def checked_limits(max_iter: int, tol: float | None) -> tuple[int, float | None]:
    max_iter = checks.whole_number("max_iter", max_iter, 0)
    return max_iter, None if tol is None else float(checks.non_negative("tol", tol, 0))


def checked_seconds(max_seconds: float | None) -> float:
    is_endless = max_seconds is None or (isinstance(max_seconds, float) and max_seconds == math.inf)
    return math.inf if is_endless else float(checks.non_negative("max_seconds", max_seconds, 0))


def start_to_hold(initial: Initial | None) -> Any:
    if isinstance(initial, str):
        checks.one_of("initial", initial, "free", "stationary", "given")
        return None if initial == "free" else initial
    return initial


def _transition_recipe(options: Mapping[str, Any]) -> Recipe[Any] | None:
    kind: object = options.get("transition")
    covariates = options.get("covariates", ())
    if not is_formula(covariates):
        covariates = checks.column_names("covariates", covariates)
    if isinstance(kind, str) and is_formula(kind):
        if covariates:
            raise FwdbwdError(f"give a formula for the transitions or {argument('covariates')}, and not both")
        kind, covariates = None, kind
    if kind is None:
        return LogitTransition.using(covariates=covariates) if covariates else None
    recipe = kind.using() if isinstance(kind, type) and issubclass(kind, Transition) else kind
    if not (isinstance(recipe, Recipe) and issubclass(recipe.family, Transition)):
        raise FwdbwdError(
            f'transition is {checks.show(kind)}; it must be a formula such as "~ temp", a subclass of '
            "Transition, or its .using(...); for given values, fixed="
        )
    return recipe.family.using(**{"covariates": covariates} | recipe.options) if covariates else recipe


def clusters_in(options: Mapping[str, Any]) -> Recipe[Clusters] | None:
    """Unless there is only one."""
    given = options.get("clusters")
    recipe = (
        given
        if isinstance(given, Recipe) and given.family is Clusters
        else Clusters.using(1 if given is None else given)
    )
    if (formula := recipe.options.get("formula")) is not None and not is_formula(formula):
        raise FwdbwdError(f'the clusters\' formula is {checks.show(formula)}; write it as in "~ sex"')
    return recipe if recipe.options["n_clusters"] > 1 else None


def kinds_of(emission: Any, options: Mapping[str, Any]) -> Kinds:
    initial = options.get("initial", "free")
    start = LogitStart.using(covariates=initial) if is_formula(initial) else initial
    if clusters := clusters_in(options):
        if isinstance(start, Recipe) or str(initial) == "given":
            raise FwdbwdError('with clusters, initial must be "free", "stationary" or probabilities to hold')
        shared = {"shared": "emission"} if recipes.as_recipe(emission).family is Observed else {}
        start = Recipe(Clusters, clusters.options | shared | {"initial": initial})
    return Kinds(recipes.as_recipe(emission), _transition_recipe(options), start)


def wanted_by(emission: Any, options: Mapping[str, Any]) -> Wanted:
    """What a fit with these arguments reads of x."""
    kinds = kinds_of(emission, options)
    recipe, transition, start = kinds.with_sources()
    wanted, own = recipes.wanted(recipe), start.options if isinstance(start, Recipe) else {}
    inputs = (*(own.get("covariates") or own.get("formula") or ()), *kinds.groups())
    if transition:
        inputs += transition.family.covariates_for(transition.options)
    wanted = wanted._replace(inputs=tuple(dict.fromkeys((*inputs, *wanted.inputs))), groups=kinds.groups())
    if options.get("columns") is None:
        return wanted
    columns = checks.column_names("columns", options["columns"])
    if wanted.columns and set(columns) != set(wanted.columns):
        raise FwdbwdError(
            f"columns is {checks.show(list(columns))}, but emission has a family for "
            f"{checks.show(list(wanted.columns))}"
        )
    if len(columns) != (wanted.n_columns or len(columns)) or not columns:
        family = recipe.options["base"].family if "formulas" in recipe.options else recipe.family
        raise FwdbwdError(
            f"{family.__name__} takes one column, and {len(columns)} are named; for several, give "
            f"{argument('a dict with a family for each')}"
        )
    return wanted._replace(columns=wanted.columns or columns)


def corpus_for(
    x: Data | Corpus, known: States | None, reader: Callable[[Data], Sequences]
) -> tuple[Corpus, Coded | None]:
    """The data of a fit, and the labels of its steps if any are given."""
    if not isinstance(x, Corpus):
        rest, known = set_apart(x, known)
        table = as_sequences(rest)
        x = LocalCorpus(reader(table).replace(table=table.values))
    return x, None if known is None else labels_in("known", known, x.layout)


def _with_state_names(recipe: Recipe[Any], states: tuple[Any, ...]) -> Recipe[Any]:
    """For any family whose observations are the states."""
    if isinstance(parts := recipe.options.get("parts"), Mapping):
        named = {column: _with_state_names(recipes.as_recipe(part), states) for column, part in parts.items()}
        return Recipe(recipe.family, {"parts": named})
    takes_them = "states" in recipes.options_of(recipe.family)
    return Recipe(recipe.family, {"states": states} | recipe.options) if takes_them else recipe


def _sizes(n_states: Sizes, options: FitOptions) -> list[int]:
    """Of the clusters."""
    count = clusters.options["n_clusters"] if (clusters := clusters_in(options)) else 1
    listed = (
        n_states if isinstance(n_states, list | tuple) and options.get("clusters") else [n_states] * count
    )
    sizes = [checks.whole_number("n_states", size, 1) for size in listed]
    if len(sizes) != count:
        raise FwdbwdError(f"n_states lists {len(sizes)} numbers for {count} cluster(s)")
    return sizes


def _moves_within(sizes: list[int], kind: type[Transition], allowed: Any) -> Any:
    """allowed: for all the states together, for each cluster alike, or a list with an entry for each."""
    is_listed = isinstance(allowed, list | tuple) and all(
        each is None or isinstance(each, str) or np.ndim(each) == 2 for each in allowed
    )
    apart = scipy.linalg.block_diag(*(np.ones((size, size), bool) for size in sizes))
    if not (is_listed or allowed is None or isinstance(allowed, str)) and len(allowed) == sum(sizes):
        return kind.moves_in(np.asarray(kind.moves_in(allowed, sum(sizes))) & apart, sum(sizes))
    if is_listed and len(allowed) != len(sizes):
        raise FwdbwdError(f"allowed lists {len(allowed)} masks for {len(sizes)} clusters")
    masks = map(kind.moves_in, allowed if is_listed else [allowed] * len(sizes), sizes)
    return scipy.linalg.block_diag(
        *(np.ones((size, size), bool) if own is None else own for own, size in zip(masks, sizes, strict=True))
    )


def _clusters_for(sizes: list[int], options: dict[str, Any]) -> Clusters:
    initial = start_to_hold(options.pop("initial"))
    if not isinstance(initial, str | None) and len(checks.numbers("initial", initial, 1)) != sum(sizes):
        initial = np.concatenate([padded_start(size, initial) for size in sizes])
    del options["n_clusters"]
    return Clusters.even(sizes, initial, **options)


def padded_start(n_states: int, initial: Any) -> Any:
    """A vector gains or loses zeros at its end."""
    if isinstance(initial, str):
        return initial
    probs = np.trim_zeros(checks.distributions("initial", initial, 1), "b")
    return np.append(probs, np.zeros(max(n_states - len(probs), 0)))


def plan_for(given: Sizes, kinds: Kinds, options: SelectOptions) -> plans.Plan:
    """kinds: with their formulas as terms."""
    n_states = sum(sizes := _sizes(given, options))
    n_bytes = 200 * (options.get("n_starts") or rounds.STARTS) * n_states**2
    checks.fits_in_memory(
        f"a search with {n_states:,} states", n_bytes, f"use {argument('baum_welch')} with a sparse model"
    )
    fixed = options.get("fixed")
    has_values = isinstance(fixed, Mapping) and not any(value is True for value in fixed.values())
    if not (fixed is None or has_values or (isinstance(fixed, Sized) and not len(fixed))):
        raise FwdbwdError('a fit from nothing has no values to hold, so fixed must give them: {"means": 0}')
    transition: Transition | None = None
    recipe = kinds.transition
    kind, allowed = recipe.family if recipe else Transition, options.get("allowed")
    allowed = _moves_within(sizes, kind, allowed) if len(sizes) > 1 else kind.moves_in(allowed, n_states)
    if recipe and not (recipe.family is LogitTransition and recipe.options.get("covariates") == ()):
        transition = recipe.family.template(n_states, allowed, recipe.options)
        allowed = transition.between_rows
    start = kinds.initial
    if len(sizes) > 1:
        start = _clusters_for(sizes, dict(start.options))
    elif isinstance(start, Recipe):
        start = start.family.neutral(n_states, **start.options) if start.options["covariates"] else None
    order_by = checked_order(options.get("order_by"), n_states)
    states = options.get("states")
    states = order_by.states if states is None and isinstance(order_by, Core) else states
    states = None if states is None else checks.names("states", states, None if len(sizes) > 1 else n_states)
    emission = _with_state_names(kinds.emission, states) if states else kinds.emission
    if states and len(sizes) > 1:
        is_for_each = set(sizes) == {len(states)}
        states = checks.names(
            "states", names_in_clusters(states, len(sizes)) if is_for_each else states, n_states
        )
    return plans.Plan(
        emission,
        n_states,
        states,
        start_to_hold(start),
        transition,
        allowed,
        fixed,
        options.get("tied"),
        options.get("pseudocount", 0),
        order_by,
        options.get("priors"),
        holds_start=not isinstance(options.get("initial", "free"), str),
    )
