"""Fitting by maximum likelihood: from a given model, from nothing, or over several state counts."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from fwdbwd import checks
from fwdbwd.emissions.base import Recipe
from fwdbwd.emissions.custom import unwrapped
from fwdbwd.emissions.gaussian import Gaussian
from fwdbwd.emissions.independent import Independent
from fwdbwd.emissions.recipes import as_recipe, blank_from
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.learning import search
from fwdbwd.learning.corpus import Corpus, LocalCorpus, Survey
from fwdbwd.learning.em import MaximumLikelihood, Rule, Run
from fwdbwd.learning.progress import progress
from fwdbwd.learning.result import Fit, Selection, report
from fwdbwd.model import HMM
from fwdbwd.sequences import Data
from fwdbwd.values import Columns

MAX_ITER, TOL = 1000, 1e-6
_SAMPLE_ROWS = 1 << 16
_FINALISTS = 2
_NO_GAIN = 1e-4  # a loosened restart must gain more than this to be preferred
_CLOSE_RACE = 5.0  # in log-likelihood


def _as_corpus(x: Any, read: Callable[[Any], Data]) -> Corpus:
    return x if isinstance(x, Corpus) else LocalCorpus(read(x))


def surveyed(corpus: Corpus, recipe: Recipe | None = None) -> Survey:
    """With a recipe, a sample to search on; without, a smaller one that shows the data's resolution."""
    if recipe is None:
        survey = corpus.survey(_SAMPLE_ROWS // 8, None)
    else:
        survey = corpus.survey(_SAMPLE_ROWS, partial(recipe.family.witnesses, **recipe.options))
    if not survey.n_observed:
        raise FwdbwdError("there is nothing to learn from: x is empty, or every value is missing")
    return survey


def checked_limits(max_iter: int, tol: float | None) -> tuple[int, float | None]:
    max_iter = checks.whole_number("max_iter", max_iter, 0)
    return max_iter, None if tol is None else float(checks.non_negative("tol", tol, 0))


def baum_welch(
    hmm: HMM,
    x: Any,
    max_iter: int = MAX_ITER,
    tol: float | None = TOL,
    fixed: Iterable[str] = (),
    pseudocount: float = 0,
) -> Fit:
    """Improve a model by EM, until an iteration gains less than tol; tol=None runs max_iter of them.

    fixed: parts to hold still: "initial", "transition", "final", "emission", or a parameter of the
        emission such as "means". Probabilities that are zero stay zero.
    pseudocount: added to the expected count of every probability that is learnt.
    """
    if not isinstance(hmm, HMM):
        raise FwdbwdError(f"baum_welch takes an HMM first, and then the data; got {checks.show(hmm)}")
    max_iter, tol = checked_limits(max_iter, tol)
    rule, corpus = MaximumLikelihood(hmm, fixed, pseudocount), _as_corpus(x, hmm._data).suited_to(hmm._family)
    survey = surveyed(corpus)
    run = Run(corpus, rule, hmm)  # before the guard, as this is what names a bad value's place
    run.model = hmm.replace(emission=unwrapped(hmm._family.guarded(survey.sample.values)))
    with progress("EM", max_iter) as on_step:
        run.advance(max_iter, tol, on_step, for_good=True)
    return report(run, rule.n_parameters, survey.n_observed, rule.learns_emission)


def recipe_for(emission: Any) -> Recipe:
    return Independent.using(parts=emission) if isinstance(emission, Mapping) else as_recipe(emission)


def data_for(recipe: Recipe, x: Any) -> Data:
    return Data(x).pick_columns(recipe.family.columns_for(**recipe.options))


def template_for(survey: Survey, recipe: Recipe, n_states: int, states: Any = None) -> HMM:
    """A model shaped for the data, in which everything is equally likely."""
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


def _loosened(hmm: HMM, share: float) -> HMM:
    """The model with a fresh start, and no move ruled out: EM is slow to leave a probability near 0."""
    even = np.full(hmm.n_states, 1 / hmm.n_states)
    return hmm.replace(initial=even, transition=(1 - share) * hmm.transition + share * even)


def _in_order(run: Run, sample: Data) -> HMM:
    hmm, family = run.model, run.model._family
    if family.sortable:
        order = np.lexsort(family.sort_keys().T[::-1])
        family = family.reordered(order)
    else:  # all that we know of a user's emission is how to refit it
        probs, features = hmm.smooth(sample).probs, np.nan_to_num(family.features(sample.values))
        order = np.lexsort(features.T[::-1] @ probs / np.maximum(probs.sum(axis=0), 1e-300))
        family = family.refit(family.statistics(sample.values, np.ascontiguousarray(probs[:, order])))
    transition = hmm.transition[np.ix_(order, order)]
    return hmm.replace(initial=hmm.initial[order], transition=transition, emission=unwrapped(family))


def _finish(runs: list[Run], corpus: Corpus, rule: Rule, whole: bool, climb: Callable[[Run], Run]) -> Run:
    """Carry the leaders on to convergence on all the data. More follow while those turn degenerate."""
    finished: list[Run] = []
    for number, run in enumerate(runs):
        close = (
            number < _FINALISTS
            and abs(runs[0].history[-1] - run.history[-1]) < _CLOSE_RACE
            and not run.degenerate
        )
        if finished and not close and (run.degenerate or not all(done.degenerate for done in finished)):
            break
        if whole:
            finished.append(climb(run))
        if not whole or number == 0:
            finished.append(climb(Run(corpus, rule, _loosened(run.model, 1e-4))))
    return max(finished, key=lambda run: (not run.degenerate, run.history[-1] + _NO_GAIN * (run in runs)))


def fit(
    x: Any,
    n_states: int,
    emission: Any = Gaussian,
    seed: Any = 0,
    initial: str = "free",
    *,
    n_starts: int = search.STARTS,
    max_iter: int = MAX_ITER,
    tol: float | None = TOL,
    pseudocount: float = 0,
) -> Fit:
    """The best model that many starts can find, with its states in order of their means.

    emission: a family such as Gaussian or Gaussian.using(covariance="full"), a dict with one for each
        column, or an instance of your own.
    max_iter, tol, pseudocount: as for baum_welch. The first two apply to the final climb.
    """
    n_states, n_starts = (
        checks.whole_number("n_states", n_states, 1),
        checks.whole_number("n_starts", n_starts, 1),
    )
    checks.one_of("initial", initial, "free")
    max_iter, tol = checked_limits(max_iter, tol)
    checks.fits_in_memory(
        f"a search with {n_states:,} states",
        200 * n_starts * n_states**2,
        "use baum_welch with a sparse model",
    )
    rng, recipe = checks.generator(seed), recipe_for(emission)
    corpus = _as_corpus(x, partial(data_for, recipe))
    survey = surveyed(corpus, recipe)
    if n_states > survey.n_observed:
        raise FwdbwdError(f"n_states is {n_states}, but x has only {survey.n_observed} observation(s)")
    template = template_for(survey, recipe, n_states)
    rule, sample = (
        MaximumLikelihood(template, (), pseudocount),
        LocalCorpus(survey.sample).suited_to(template._family),
    )
    corpus = sample if survey.whole else corpus.suited_to(template._family)

    with progress(f"fitting {n_states} states", search.ITERATIONS * n_starts // search.STARTS) as on_step:
        runs = search.Search(sample, template, rule, rng, on_step).best_runs(n_starts)
        best = _finish(runs, corpus, rule, survey.whole, lambda run: run.advance(max_iter, tol, on_step))
        ordered = Run(corpus, rule, _in_order(best, sample.data))
        if template._family.sortable:
            ordered.history, ordered.stop = best.history, best.stop
        else:
            ordered.advance(max_iter, tol, on_step)
    return report(ordered, rule.n_parameters, survey.n_observed)


def select(
    x: Any,
    n_states: Iterable[int] = range(1, 6),
    emission: Any = Gaussian,
    criterion: str = "bic",
    **options: Any,
) -> Selection:
    """A fit for each number of states, and .best by criterion, "bic" or "aic". Options go to fit."""
    checks.one_of("criterion", criterion, "bic", "aic")
    if not isinstance(n_states, Iterable) or not (
        sizes := [checks.whole_number("n_states", n, 1) for n in n_states]
    ):
        raise FwdbwdError(
            f"n_states is {checks.show(n_states)}; it must list the counts to try, as range(1, 6) does"
        )
    corpus = _as_corpus(x, partial(data_for, recipe_for(emission)))
    return Selection({size: fit(corpus, size, emission, **options) for size in sorted(set(sizes))}, criterion)
