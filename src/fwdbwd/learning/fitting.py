"""Fitting by maximum likelihood: from a given model, from nothing, or over several state counts."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from fwdbwd.data.sequences import Data
from fwdbwd.emissions.base import Recipe
from fwdbwd.emissions.custom import unwrapped
from fwdbwd.emissions.gaussian import Gaussian
from fwdbwd.emissions.independent import Independent
from fwdbwd.emissions.recipes import as_recipe
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.learning import from_nothing, search
from fwdbwd.learning.checkpoint import Checkpoint, require_alike
from fwdbwd.learning.corpus import Corpus, LocalCorpus
from fwdbwd.learning.direct import start_run
from fwdbwd.learning.em import Run
from fwdbwd.learning.m_step import MaximumLikelihood
from fwdbwd.learning.progress import Watcher, watching
from fwdbwd.learning.result import Fit, Selection, report
from fwdbwd.learning.sampling import Survey, Witnesses
from fwdbwd.model import HMM
from fwdbwd.support import checks
from fwdbwd.support.atomic import FilePath

MAX_ITER, TOL = 1000, 1e-6
SAMPLE_ROWS = 1 << 16


def _as_corpus(x: Any, read: Callable[[Any], Data]) -> Corpus:
    return x if isinstance(x, Corpus) else LocalCorpus(read(x))


def recipe_for(emission: Any) -> Recipe:
    return Independent.using(parts=emission) if isinstance(emission, Mapping) else as_recipe(emission)


def data_for(recipe: Recipe, x: Any, covariates: Any = ()) -> Data:
    names, needs = recipe.family.columns_for(**recipe.options), recipe.family.needs_for(**recipe.options)
    return Data(x).pick_columns(
        names, needs._replace(transition=checks.column_names("covariates", covariates))
    )


def witnesses_for(recipe: Recipe) -> Witnesses:
    return partial(recipe.family.witnesses, **recipe.options)


def checked_limits(max_iter: int, tol: float | None) -> tuple[int, float | None]:
    max_iter = checks.whole_number("max_iter", max_iter, 0)
    return max_iter, None if tol is None else float(checks.non_negative("tol", tol, 0))


def _guarded(hmm: HMM, rule: MaximumLikelihood, survey: Survey) -> tuple[HMM, MaximumLikelihood, int]:
    """The model and the rule, once they have seen what the data is like."""
    from_nothing.require_observations(survey)
    try:
        hmm._family.log_density(survey.sample.values)
    except StepError:  # the E-step meets the same value, and knows its place
        return hmm, rule, survey.n_observed
    with from_nothing.placed(survey), survey.sample.placing_errors():
        hmm = hmm.replace(emission=unwrapped(hmm._family.guarded(survey.sample.values)))
        return hmm, from_nothing.see_covariates(rule, hmm, survey), survey.n_observed


def baum_welch(
    hmm: HMM,
    x: Any,
    max_iter: int = MAX_ITER,
    tol: float | None = TOL,
    fixed: Iterable[str] = (),
    pseudocount: float = 0,
    checkpoint: FilePath | Checkpoint | None = None,
) -> Fit:
    """Improve a model by EM, until an iteration gains less than tol; tol=None runs max_iter of them.

    Where EM has no closed form, the likelihood is maximised directly.

    fixed: parts to hold still: "initial", "transition", "final", "emission", or a parameter of the
        emission such as "means". Probabilities that are zero stay zero.
    pseudocount: added to the expected count of every probability that is learnt.
    checkpoint: a model file to keep the best model in as it goes, and to carry on from if it exists.
    """
    if not isinstance(hmm, HMM):
        raise FwdbwdError(f"baum_welch takes an HMM first, and then the data; got {checks.show(hmm)}")
    limits = checked_limits(max_iter, tol)
    rule = MaximumLikelihood(hmm, fixed, pseudocount)
    kept = Checkpoint.of(checkpoint)
    if kept and (saved := kept.resumed(hmm, rule.named_fixed)):
        require_alike(saved, hmm)
        hmm = saved
    corpus = _as_corpus(x, hmm._data).suited_to(hmm._family)
    hmm, rule, n_observed = corpus.inspect(SAMPLE_ROWS // 8, None, partial(_guarded, hmm, rule))
    with watching("fitting", max_iter, kept) as on_step:
        run = on_step.confirmed(start_run(corpus, rule, hmm)).advance(*limits, on_step, for_good=True)
    return report(run, rule, n_observed)


def _carried_on(saved: HMM, plan: from_nothing.Plan, survey: Survey) -> tuple[HMM, MaximumLikelihood, int]:
    template = plan.shaped(from_nothing.template_for(survey, plan.recipe, plan.n_states, plan.states))
    require_alike(saved.replace(columns=template.columns) if saved.columns is None else saved, template)
    return _guarded(
        saved.replace(states=template.states), MaximumLikelihood(template, (), plan.pseudocount), survey
    )


def _best_run(
    corpus: Corpus,
    plan: from_nothing.Plan,
    saved: HMM | None,
    limits: tuple[int, float | None],
    on_step: Watcher,
) -> tuple[Run, MaximumLikelihood, int]:
    inspect = partial(corpus.inspect, SAMPLE_ROWS, witnesses_for(plan.recipe))
    if saved:
        model, rule, n_observed = inspect(partial(_carried_on, saved, plan))
        run = on_step.confirmed(start_run(corpus.suited_to(model._family), rule, model))
        return run.advance(*limits, on_step), rule, n_observed
    on_step.searched = False
    leaders: from_nothing.Leaders = inspect(partial(from_nothing.scout, plan, on_step))
    on_step.searched = True
    corpus = corpus.suited_to(leaders.runs[0].model._family)
    best = from_nothing.finish(leaders, corpus, lambda run: run.advance(*limits, on_step))
    return best, leaders.rule, leaders.n_observed


def fit(
    x: Any,
    n_states: int,
    emission: Any = Gaussian,
    seed: Any = 0,
    initial: str = "free",
    *,
    covariates: Any = (),
    states: Any = None,
    n_starts: int = search.STARTS,
    max_iter: int = MAX_ITER,
    tol: float | None = TOL,
    pseudocount: float = 0,
    checkpoint: FilePath | Checkpoint | None = None,
) -> Fit:
    """The best model that many starts can find, with its states in order of their means.

    emission: a family such as Gaussian or Gaussian.using(covariance="full"), a dict with one for each
        column, or an instance of your own.
    initial: "free" to learn the start, or "stationary" to tie it to the transition matrix.
    covariates: columns of x that the transitions depend on.
    states: names for the states, in that order.
    max_iter, tol, pseudocount, checkpoint: as for baum_welch. The first two apply to the final climb.
    """
    n_states = checks.whole_number("n_states", n_states, 1)
    n_starts = checks.whole_number("n_starts", n_starts, 1)
    checks.one_of("initial", initial, "free", "stationary")
    covariates = checks.column_names("covariates", covariates)
    if initial == "stationary" and covariates:
        raise FwdbwdError("transitions that depend on covariates have no stationary start")
    what, advice = f"a search with {n_states:,} states", "use baum_welch with a sparse model"
    checks.fits_in_memory(what, 200 * n_starts * n_states**2, advice)
    plan = from_nothing.Plan(
        recipe_for(emission),
        n_states,
        states,
        n_starts,
        pseudocount,
        checks.generator(seed),
        initial == "stationary",
        covariates,
    )
    limits = checked_limits(max_iter, tol)
    corpus = _as_corpus(x, partial(data_for, plan.recipe, covariates=covariates))

    saved = None
    if kept := Checkpoint.of(checkpoint):
        kept.present = from_nothing.in_order
        saved = kept.resumed()
    with watching(
        f"fitting {n_states} states", search.ITERATIONS * n_starts // search.STARTS, kept
    ) as on_step:
        best, rule, n_observed = _best_run(corpus, plan, saved, limits, on_step)
        on_step(best)
    return report(best.relabelled(from_nothing.in_order(best.model)), rule, n_observed)


def select(
    x: Any,
    n_states: Iterable[int] = range(1, 6),
    emission: Any = Gaussian,
    criterion: str = "bic",
    **options: Any,
) -> Selection:
    """A fit for each number of states, and .best by criterion, "bic" or "aic". Options go to fit."""
    checks.one_of("criterion", criterion, "bic", "aic")
    if options.get("checkpoint") is not None:
        raise FwdbwdError("select takes no checkpoint, as a file holds one fit; call fit for each count")
    sizes = (
        {checks.whole_number("n_states", n, 1) for n in n_states} if isinstance(n_states, Iterable) else set()
    )
    if not sizes:
        raise FwdbwdError(
            f"n_states is {checks.show(n_states)}; it must list the counts to try, as in [2, 3]"
        )
    corpus = _as_corpus(x, partial(data_for, recipe_for(emission), covariates=options.get("covariates", ())))
    return Selection({size: fit(corpus, size, emission, **options) for size in sorted(sizes)}, criterion)
