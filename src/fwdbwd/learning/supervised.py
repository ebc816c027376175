"""Fitting to sequences whose states are known, at every step or at some."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from fwdbwd.data.reading import read
from fwdbwd.data.sequences import Data, as_sequences
from fwdbwd.data.values import as_array
from fwdbwd.emissions import recipes
from fwdbwd.emissions.categorical import UNKNOWN, Categorical
from fwdbwd.emissions.guide import guide_for
from fwdbwd.emissions.independent import Independent
from fwdbwd.errors import FwdbwdError, argument
from fwdbwd.inference.core import Core
from fwdbwd.inference.labels import States, labels_in, set_apart
from fwdbwd.learning import plans
from fwdbwd.learning.arguments import (
    MAX_ITER,
    SAMPLE_ROWS,
    TOL,
    Families,
    checked_limits,
    kinds_of,
    wanted_by,
)
from fwdbwd.learning.climbing.runs import start_run
from fwdbwd.learning.corpus import LocalCorpus
from fwdbwd.learning.objective import Objective, bases_for, off_zero
from fwdbwd.learning.progress import watching
from fwdbwd.learning.result import Fit, report
from fwdbwd.parameters.declarations import Key
from fwdbwd.parameters.naming import Constraints
from fwdbwd.parameters.part import Recipe, Tree, leaf, parts_of
from fwdbwd.parameters.priors import Priors
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats, Seed

_START_ROWS_PER_STATE = 2000
_SMOOTHED_SYMBOLS = 10  # a larger alphabet shares the smoothing of this many, or it would drown the counts


def _symbol_pseudocounts(model: Core, labelled: Tree, amount: float) -> dict[Key, Floats]:
    """A state is as apt to emit an unknown symbol as it was to emit those that were seen once."""
    pseudocounts = {}
    for path, _, part in parts_of(model):
        if isinstance(part, Categorical):
            counts = np.full(part.probs.shape, amount * min(_SMOOTHED_SYMBOLS / len(part.symbols), 1))
            if part.unknown is not None:
                seen = leaf(labelled, path)
                counts[:, part.symbols.index(part.unknown)] = amount + seen[
                    :, seen.sum(axis=0).round() == 1
                ].sum(axis=1)
            pseudocounts[*path, "probs"] = counts
    return pseudocounts


def _with_unknown(recipe: Recipe[Any]) -> Recipe[Any]:
    if recipe.family is Independent:
        parts = recipe.options["parts"].items()
        return Independent.using(parts={name: _with_unknown(recipes.as_recipe(part)) for name, part in parts})
    return (
        Categorical.using(**{"unknown": UNKNOWN} | recipe.options) if recipe.family is Categorical else recipe
    )


def fit_supervised(
    x: Data,
    states: States,
    emission: Families = Categorical,
    *,
    columns: Hashable | Iterable[Hashable] | None = None,
    pseudocount: float = 0.1,
    unknown: bool = True,
    seed: Seed = 0,
    max_iter: int = MAX_ITER,
    tol: float | None = TOL,
) -> Fit:
    """Learn a model from data whose states are known, at every step or at some.

    The model's states are the distinct labels, sorted, or in the order of an ordered category. Where labels
    are missing, EM fills the gaps. For states that are never labelled, or for a richer model, use `fit` with
    `known`.

    Args:
        x: One sequence of T steps, or a `Sequences`.
        states: (T,), a label for each row in the table's own order, and None where it is not known; or the
            name of a column of those. For several sequences, they may also be a `Sequences`.
        emission: The family of the observations, as for `fit`.
        columns: The observed column of a table, or a list of them. By default, the columns' types and values
            decide.
        pseudocount: A number added to each count, so that nothing unseen is impossible. More than ten symbols
            share the amount that ten would get.
        unknown: Whether a `Categorical` gets one more symbol that stands for all those not in x. Its
            probability is estimated from the symbols that were seen once.
        seed: A whole number or a NumPy Generator, for the starting values.
        max_iter: The most iterations to run; by default, 1,000.
        tol: The fit stops when an iteration gains less log-likelihood than this; by default, 1e-6.
            None runs all `max_iter`.

    Returns:
        A `Fit`, whose `log_likelihood` is that of x alone, without the labels.

    Examples:
        >>> words = fb.Sequences([["the", "dog", "barks"], ["the", "cat", "naps"]])
        >>> tagger = fb.fit_supervised(words, ["DET", "NOUN", "VERB"] * 2).model
        >>> tagger.viterbi(["the", "fox", "naps"]).labels.tolist()
        ['DET', 'NOUN', 'VERB']
    """
    recipe = _with_unknown(recipes.as_recipe(emission)) if unknown else recipes.as_recipe(emission)
    limits = checked_limits(max_iter, tol)
    x, states = set_apart(x, states)
    data = read(x, wanted_by(recipe, {"columns": columns}))
    labels = labels_in("states", states, data)
    if len(labels.symbols) == 1 and (labels.codes < 0).any():
        raise FwdbwdError(
            f"the only label is {checks.show(labels.symbols[0])}, which would give one state; to find the "
            f"others too, use {argument('fit(x, n_states, known=states)')}"
        )
    if not labels.symbols:
        raise FwdbwdError("states holds no label; to learn without labels, use fit")
    size = len(labels.symbols)
    checks.fits_in_memory(
        f"a model with a state for each of the {size} labels", 16 * 8 * size**2, "check states"
    )
    recipe = kinds_of(recipe, {}).with_terms(LocalCorpus(data)).emission
    plan = plans.Plan(recipe, size, labels.symbols)
    survey = LocalCorpus(data).inspect(plan.request(SAMPLE_ROWS), lambda found: found)
    model = off_zero(plans.template_for(plan, survey), pseudocount, survey.n_counted)
    unlabelled = LocalCorpus(data).suited_to(model)
    values = unlabelled.data.values
    values = as_array(values) if isinstance(values, str) else values[: len(labels)]

    # The labelled steps alone give the emission a start, and say how common unknown symbols are.
    known = np.flatnonzero(labels.codes >= 0)
    counts = LocalCorpus(as_sequences(values[known]).replace(known=labels.codes[known])).expect(model, True)
    constraints = Constraints(model)
    priors = Priors(constraints, None, pseudocount)
    for key, own in _symbol_pseudocounts(model, counts.statistics, pseudocount).items():
        priors.beliefs.pop(key, None)
        priors.add_counts(key, own)
    guide = guide_for(model.emission, model.observations(survey.sample.values))
    objective = Objective(
        constraints,
        guide,
        bases_for(model, survey.sample),
        priors,
        least_rate=pseudocount / survey.n_counted,
    )
    rows = np.concatenate(
        [np.flatnonzero(labels.codes == state)[:_START_ROWS_PER_STATE] for state in range(size)]
    )
    (started,) = guide.starts(
        model.observations(values[rows]), [np.eye(size)[labels.codes[rows]]], checks.generator(seed)
    )

    # A label rules out the other states, so EM counts where it can and infers where it must.
    labelled = unlabelled.with_known(labels.codes.astype(np.intp))
    with watching("EM", labelled.n_rows) as on_step:
        run = start_run(labelled, objective, objective.constrained(model.replace(emission=started))).advance(
            *limits, on_step
        )
    return replace(report(run, objective, survey.n_counted), log_likelihood=unlabelled.score(run.model))
