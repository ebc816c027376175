"""The stages of a fit from nothing: a template, a search on a sample, and the climb on all the data."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fwdbwd.data.covariates import UNNAMED, extra_columns
from fwdbwd.data.sequences import Data
from fwdbwd.data.values import Columns, as_numbers
from fwdbwd.emissions.base import Family, Recipe
from fwdbwd.emissions.custom import unwrapped
from fwdbwd.emissions.recipes import blank_from
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.inference.results import Path
from fwdbwd.learning.corpus import Corpus, LocalCorpus
from fwdbwd.learning.direct import DirectRun, start_run
from fwdbwd.learning.em import Run
from fwdbwd.learning.m_step import MaximumLikelihood
from fwdbwd.learning.sampling import Survey
from fwdbwd.learning.search import Search, standing
from fwdbwd.model import HMM
from fwdbwd.parameters.domains import whitening, without_outliers
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.logit import LogitTransition

_FINALISTS = 2
_RESERVES = 8
_DIRECT_FINALISTS, _DIRECT_HEAT = 5, 100  # runs, and iterations for each
_NO_GAIN = 1e-4  # a loosened restart must gain more than this to be preferred
_CLOSE_RACE = 5.0  # in log-likelihood


def require_observations(survey: Survey) -> None:
    if not survey.n_observed:
        raise FwdbwdError("there is nothing to learn from: x is empty, or every value is missing")


@contextmanager
def placed(survey: Survey) -> Iterator[None]:
    """A step's place in a sample is not its place in the data."""
    try:
        yield
    except StepError as error:
        if survey.whole:
            raise
        raise FwdbwdError(f"in x, {error.problem}") from None


def template_for(survey: Survey, recipe: Recipe, n_states: int, states: Any = None) -> HMM:
    """A model shaped for the data, in which everything is equally likely."""
    require_observations(survey)
    values = survey.sample.values
    with placed(survey), survey.sample.placing_errors():
        blank = blank_from(recipe, values, n_states)
        blank.log_density(values)
    even = np.full(n_states, 1 / n_states)
    named = isinstance(values, Columns) and not blank.column_names and UNNAMED not in values.columns
    columns = tuple(values.columns) if isinstance(values, Columns) and named else None
    return HMM(even, np.tile(even, (n_states, 1)), unwrapped(blank), states, columns=columns)


def in_order(hmm: HMM, sample: Data | None = None) -> HMM:
    """The model with its states in their canonical order. A user's emission needs data for that."""
    family = hmm._family
    if family.built_in:
        return reordered(hmm, np.lexsort(family.sort_keys().T[::-1]))
    if sample is None:
        return hmm
    # All that we know of it is how to refit it.
    probs, features = hmm.smooth(sample).probs, np.nan_to_num(family.features(sample.values))
    order = np.lexsort(features.T[::-1] @ probs / np.maximum(probs.sum(axis=0), 1e-300))
    statistics = family.statistics(sample.values, np.ascontiguousarray(probs[:, order]))
    return reordered(hmm, order, family.refit(statistics))


def reordered(hmm: HMM, order: Path, family: Family | None = None) -> HMM:
    """State k takes the parameters of state order[k]. family: the emission, already in that order."""
    logit, square = hmm._dynamics.logit, np.ix_(order, order)
    return hmm.replace(
        initial="stationary" if hmm._dynamics.stationary else hmm.initial[order],
        transition=logit.with_coefficients(logit.coefficients[square]) if logit else hmm.transition[square],
        emission=unwrapped(hmm._family.reordered(order) if family is None else family),
    )


class Plan(NamedTuple):
    """What fit was asked for."""

    recipe: Recipe
    n_states: int
    states: Any
    n_starts: int
    pseudocount: float
    rng: np.random.Generator
    stationary: bool
    covariates: tuple[Any, ...]

    def shaped(self, hmm: HMM) -> HMM:
        """A model of the search, with the start and the covariates that were asked for."""
        if self.covariates:
            logits = np.log(hmm.transition / np.diag(hmm.transition)[:, None])
            slopes = np.zeros((*logits.shape, len(self.covariates)))
            return hmm.replace(transition=LogitTransition(logits, slopes, self.covariates))
        return hmm.replace(initial="stationary") if self.stationary else hmm


def _tamed_covariates(hmm: HMM, sample: Data) -> Floats:
    return without_outliers(as_numbers(extra_columns(sample.values, hmm.transition.covariates), None))


def see_covariates(rule: MaximumLikelihood, hmm: HMM, survey: Survey) -> MaximumLikelihood:
    if hmm._dynamics.logit:
        rule.covariate_basis = whitening(_tamed_covariates(hmm, survey.sample))
    return rule


def _heats(hmm: HMM, sample: LocalCorpus) -> list[LocalCorpus]:
    """The data to climb on in turn. An outlying covariate pins its slope near 0, so it is tamed at first."""
    values = sample.data.values
    if not (hmm._dynamics.logit and isinstance(values, Columns)):
        return [sample]
    tamed = dict(zip(hmm.transition.covariates, _tamed_covariates(hmm, sample.data).T, strict=True))
    return [LocalCorpus(sample.data.with_values(Columns(values.columns, values.extras | tamed))), sample]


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
    rule = MaximumLikelihood(template, (), plan.pseudocount)
    sample = LocalCorpus(survey.sample).suited_to(template._family)
    runs = Search(sample, template, rule, plan.rng, on_step).best_runs(plan.n_starts)[:_RESERVES]
    if not template._family.built_in:
        runs = [Run(sample, rule, in_order(run.model, sample.data)) for run in runs]
    shaped = plan.shaped(template)
    rule = see_covariates(MaximumLikelihood(shaped, (), plan.pseudocount), shaped, survey)
    if not rule.closed_form:  # EM has fitted a simpler model, or crept; the ranking may change from here
        starts = [plan.shaped(_loosened(run.model, 1e-3)) for run in runs[:_DIRECT_FINALISTS]]
        with placed(survey):
            for heat in _heats(shaped, sample):
                watch = on_step if heat is sample else lambda run: None
                runs = [DirectRun(heat, rule, model).advance(_DIRECT_HEAT, 1e-2, watch) for model in starts]
                starts = [run.model for run in runs]
        runs.sort(key=standing, reverse=True)
    return Leaders(rule, [run.on(None) for run in runs], survey.whole, survey.n_observed)


def _loosened(hmm: HMM, share: float) -> HMM:
    """The model with a fresh start, and no move ruled out: EM is slow to leave a probability near 0."""
    even = np.full(hmm.n_states, 1 / hmm.n_states)
    initial = "stationary" if hmm._dynamics.stationary else even
    return hmm.replace(
        initial=initial, transition=hmm._dynamics.logit or (1 - share) * hmm.transition + share * even
    )


def finish(leaders: Leaders, corpus: Corpus, climb: Callable[[Run], Run]) -> Run:
    """Carry the leaders on to convergence on all the data. More follow while those turn degenerate."""
    finished: list[Run] = []
    runs, top = leaders.runs, leaders.runs[0].history[-1]
    for number, run in enumerate(runs):
        close = number < _FINALISTS and abs(top - run.history[-1]) < _CLOSE_RACE and not run.degenerate
        if finished and not close and (run.degenerate or not all(done.degenerate for done in finished)):
            break
        if leaders.whole:
            finished.append(climb(run.on(corpus)))
        if not leaders.whole or (number == 0 and leaders.rule.closed_form):
            finished.append(climb(start_run(corpus, leaders.rule, _loosened(run.model, 1e-4))))
    return max(finished, key=lambda run: (not run.degenerate, run.history[-1] + _NO_GAIN * (run in runs)))
