"""The stages of a fit from nothing: a template, a search on a sample, and the climb on all the data."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fwdbwd.emissions.base import Recipe
from fwdbwd.emissions.custom import unwrapped
from fwdbwd.emissions.recipes import blank_from
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.learning.corpus import Corpus, LocalCorpus
from fwdbwd.learning.em import MaximumLikelihood, Rule, Run
from fwdbwd.learning.sampling import Survey
from fwdbwd.learning.search import Search
from fwdbwd.model import HMM
from fwdbwd.sequences import Data
from fwdbwd.values import Columns

_FINALISTS = 2
_RESERVES = 8
_NO_GAIN = 1e-4  # a loosened restart must gain more than this to be preferred
_CLOSE_RACE = 5.0  # in log-likelihood


def require_observations(survey: Survey) -> None:
    if not survey.n_observed:
        raise FwdbwdError("there is nothing to learn from: x is empty, or every value is missing")


def template_for(survey: Survey, recipe: Recipe, n_states: int, states: Any = None) -> HMM:
    """A model shaped for the data, in which everything is equally likely."""
    require_observations(survey)
    values = survey.sample.values
    try:
        blank = blank_from(recipe, values, n_states)
        blank.log_density(values)
    except StepError as error:
        if survey.whole:
            raise survey.sample.error_at(error.step, error.problem) from None
        raise FwdbwdError(f"in x, {error.problem}") from None
    even = np.full(n_states, 1 / n_states)
    columns = tuple(values.columns) if isinstance(values, Columns) and not blank.column_names else None
    return HMM(even, np.tile(even, (n_states, 1)), unwrapped(blank), states, columns=columns)


def in_order(hmm: HMM, sample: Data | None = None) -> HMM:
    """The model with its states in their canonical order. A user's emission needs data for that."""
    family = hmm._family
    if family.sortable:
        order = np.lexsort(family.sort_keys().T[::-1])
        family = family.reordered(order)
    elif sample is None:
        return hmm
    else:  # all that we know of it is how to refit it
        probs, features = hmm.smooth(sample).probs, np.nan_to_num(family.features(sample.values))
        order = np.lexsort(features.T[::-1] @ probs / np.maximum(probs.sum(axis=0), 1e-300))
        family = family.refit(family.statistics(sample.values, np.ascontiguousarray(probs[:, order])))
    transition = hmm.transition[np.ix_(order, order)]
    return hmm.replace(initial=hmm.initial[order], transition=transition, emission=unwrapped(family))


class Plan(NamedTuple):
    """What fit was asked for."""

    recipe: Recipe
    n_states: int
    states: Any
    n_starts: int
    pseudocount: float
    rng: np.random.Generator


class Leaders(NamedTuple):
    """What the search found. Its runs hold no data."""

    rule: MaximumLikelihood
    runs: list[Run]
    whole: bool
    n_observed: int


def scout(plan: Plan, on_step: Callable[[Run], None], survey: Survey) -> Leaders:
    """Search the sample, wherever it lies."""
    require_observations(survey)
    if plan.n_states > survey.n_observed:
        raise FwdbwdError(f"n_states is {plan.n_states}, but x has only {survey.n_observed} observation(s)")
    template = template_for(survey, plan.recipe, plan.n_states, plan.states)
    rule, sample = (
        MaximumLikelihood(template, (), plan.pseudocount),
        LocalCorpus(survey.sample).suited_to(template._family),
    )
    runs = Search(sample, template, rule, plan.rng, on_step).best_runs(plan.n_starts)[:_RESERVES]
    if not template._family.sortable:
        runs = [Run(sample, rule, in_order(run.model, sample.data)) for run in runs]
    return Leaders(rule, [run.on(None) for run in runs], survey.whole, survey.n_observed)


def _loosened(hmm: HMM) -> HMM:
    """The model with a fresh start, and no move ruled out: EM is slow to leave a probability near 0."""
    even, share = np.full(hmm.n_states, 1 / hmm.n_states), 1e-4
    return hmm.replace(initial=even, transition=(1 - share) * hmm.transition + share * even)


def finish(leaders: Leaders, corpus: Corpus, climb: Callable[[Run], Run]) -> Run:
    """Carry the leaders on to convergence on all the data. More follow while those turn degenerate."""
    finished: list[Run] = []
    rule: Rule = leaders.rule
    runs, top = leaders.runs, leaders.runs[0].history[-1]
    for number, run in enumerate(runs):
        close = number < _FINALISTS and abs(top - run.history[-1]) < _CLOSE_RACE and not run.degenerate
        if finished and not close and (run.degenerate or not all(done.degenerate for done in finished)):
            break
        if leaders.whole:
            finished.append(climb(run.on(corpus)))
        if not leaders.whole or number == 0:
            finished.append(climb(Run(corpus, rule, _loosened(run.model))))
    return max(finished, key=lambda run: (not run.degenerate, run.history[-1] + _NO_GAIN * (run in runs)))
