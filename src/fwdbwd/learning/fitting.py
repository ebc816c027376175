"""Fitting by maximum likelihood: from a given model, from nothing, or over several state counts."""

from collections.abc import Hashable, Iterable
from functools import partial
from typing import Any, Literal, TypeVar, Unpack, overload

import numpy as np

from fwdbwd.data.reading import read
from fwdbwd.data.sequences import Data
from fwdbwd.emissions.base import Emission
from fwdbwd.emissions.gaussian import Gaussian
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.inference.core import Core
from fwdbwd.learning import guides, sampling
from fwdbwd.learning.arguments import (
    MAX_ITER,
    SAMPLE_ROWS,
    TOL,
    Families,
    FitOptions,
    Initial,
    SelectOptions,
    TransitionKind,
    checked_limits,
    kinds_of,
    plan_for,
    sample_request,
    start_to_hold,
    wanted_by,
)
from fwdbwd.learning.checkpoint import Checkpoint, in_shape_of
from fwdbwd.learning.corpus import Corpus, LocalCorpus
from fwdbwd.learning.direct import start_run
from fwdbwd.learning.em import Run
from fwdbwd.learning.objective import Objective, bases_for, pseudocounts_for, require_learnable
from fwdbwd.learning.ordering import OrderBy, in_order, places_in
from fwdbwd.learning.progress import Watcher, watching
from fwdbwd.learning.result import Fit, report
from fwdbwd.learning.sampling import Survey
from fwdbwd.learning.search import race, stages
from fwdbwd.learning.search.overlooked import with_overlooked_regimes
from fwdbwd.learning.selection import Selection
from fwdbwd.model import HMM, Names
from fwdbwd.parameters.naming import Constraints, Fixed, Tied
from fwdbwd.parameters.part import Recipe
from fwdbwd.support import checks
from fwdbwd.support.atomic import FilePath
from fwdbwd.support.checks import Seed
from fwdbwd.transitions.base import Allowed
from fwdbwd.transitions.dynamics import as_start
from fwdbwd.transitions.starts import Vector

_PLAIN_UPDATES = 50  # of baum_welch, which are those of any textbook

E = TypeVar("E")
Built = TypeVar("Built", bound=Emission)


def _objective_around(
    model: Core, constraints: Constraints, pseudocount: float, survey: Survey
) -> tuple[Objective, float]:
    survey.require_observations()
    values = model.observations(survey.sample.values)
    try:
        model.emission.evidence(values)
    except StepError:  # the E-step meets the same value, and knows its place
        return Objective(constraints, guides.Guide(model.emission, values), {}, {}), survey.n_counted
    with survey.placing_errors():
        guide, bases = guides.guide_for(model.emission, values), bases_for(model, survey.sample)
    return Objective(constraints, guide, bases, pseudocounts_for(constraints, pseudocount)), survey.n_counted


def baum_welch(
    hmm: HMM[E],
    x: Data | Corpus,
    max_iter: int = MAX_ITER,
    tol: float | None = TOL,
    fixed: Fixed = (),
    pseudocount: float = 0,
    checkpoint: FilePath | Checkpoint | None = None,
    *,
    initial: Initial | None = None,
    allowed: Allowed = None,
    tied: Tied = None,
) -> Fit[E]:
    """Improve a model by EM, until an iteration gains less than tol; tol=None runs max_iter of them.

        fb.baum_welch(hmm, x, fixed=["transition"], tied={"variances": True})

    Where EM has no closed form, the likelihood is maximised directly. Probabilities that are zero stay zero.

    fixed: as for fit; or a list of what to hold as it is: "initial", "transition", "final", "emission",
        a column, or a parameter such as "means". In a dict, True does the same.
    initial, allowed, tied: as for fit. The model is first brought into line with them.
    pseudocount: added to the expected count of every probability that is learnt.
    checkpoint: a file to keep the best model in as it goes, and to carry on from if it exists.
    """
    if not isinstance(hmm, HMM):
        raise FwdbwdError(f"baum_welch takes an HMM first, and then the data; got {checks.show(hmm)}")
    limits = checked_limits(max_iter, tol)
    model = hmm.core
    if (mask := model.transition.moves_in(allowed, len(model.all_states))) is not None:
        model = model.replace(transition=model.transition.restricted(mask))
    start = start_to_hold(initial)
    if start is not None or (initial is not None and model.start.follows_transition):
        model = model.replace(start=as_start(hmm.initial if start is None else start, model.transition))
    holds_start = start is not None and isinstance(model.start, Vector)
    constraints = Constraints(model, fixed, tied, ["initial"] if holds_start else [])
    require_learnable(model, constraints)
    corpus = x if isinstance(x, Corpus) else LocalCorpus(model.read(x))
    request = sampling.Request(SAMPLE_ROWS // 8, model.emission.inputs)
    objective, n_counted = corpus.inspect(
        request, partial(_objective_around, model, constraints, pseudocount)
    )
    kept = Checkpoint.of(checkpoint)
    if kept and (saved := kept.resumed(constraints.description, model)):
        model = in_shape_of(saved, model)
    model = objective.constrained(model)
    with watching("fitting", max_iter, kept) as on_step:
        run = on_step.confirmed(start_run(corpus.suited_to(model), objective, model))
        run.plain_updates = _PLAIN_UPDATES
        run.advance(*limits, on_step, last=True)
    return report(run, objective, n_counted)


def _objective_of(plan: stages.Plan, survey: Survey) -> tuple[Objective, float]:
    return stages.objective_for(plan, stages.template_for(plan, survey), survey), survey.n_counted


def _best_run(
    corpus: Corpus, plan: stages.Plan, search: Any, limits: tuple[int, float | None], watcher: Watcher
) -> tuple[Run, Objective, float, int]:
    """With its objective, the number of observations, and how many starts were made."""
    if watcher.checkpoint and watcher.checkpoint.path is not None:
        objective, n_counted = corpus.inspect(sample_request(plan), partial(_objective_of, plan))
        template: Any = objective.constraints.model
        description = objective.constraints.description + (
            "" if plan.allowed is None else str(plan.allowed.tolist())
        )
        if saved := watcher.checkpoint.resumed(description):
            model = in_shape_of(saved, template)
            run = start_run(corpus.suited_to(model), objective, model)
            return watcher.confirmed(run).advance(*limits, watcher), objective, n_counted, 1
    watcher.searched = False
    leaders: stages.Leaders = corpus.inspect(sample_request(plan), search)
    watcher.searched = True
    corpus = corpus.suited_to(leaders.runs[0].model)

    def climb(run: Run) -> Run:
        return run.advance(*limits, watcher)

    best = with_overlooked_regimes(stages.finish(leaders, corpus, climb), climb, watcher)
    return best, leaders.objective, leaders.n_counted, leaders.n_starts


@overload
def fit(
    x: Data | Corpus,
    n_states: int,
    *,
    seed: Seed = 0,
    initial: Initial = "free",
    **options: Unpack[FitOptions],
) -> Fit[Gaussian]: ...
@overload
def fit(
    x: Data | Corpus,
    n_states: int,
    emission: type[Built] | Recipe[Built] | Built,
    seed: Seed = 0,
    initial: Initial = "free",
    **options: Unpack[FitOptions],
) -> Fit[Built]: ...
@overload
def fit(
    x: Data | Corpus,
    n_states: int,
    emission: Families,
    seed: Seed = 0,
    initial: Initial = "free",
    **options: Unpack[FitOptions],
) -> Fit: ...
def fit(
    x: Data | Corpus,
    n_states: int,
    emission: Families = Gaussian,
    seed: Seed = 0,
    initial: Initial = "free",
    *,
    transition: TransitionKind = None,
    covariates: Iterable[Hashable] = (),
    columns: Hashable | Iterable[Hashable] | None = None,
    allowed: Allowed = None,
    fixed: Fixed = None,
    tied: Tied = None,
    order_by: OrderBy = None,
    states: Names = None,
    n_starts: int = race.STARTS,
    max_iter: int = MAX_ITER,
    tol: float | None = TOL,
    pseudocount: float = 0,
    checkpoint: FilePath | Checkpoint | None = None,
) -> Fit:
    """The best model that many starts can find.

        fb.fit(x, 3, allowed="left-to-right", tied={"variances": True})

    States come in order of their means, or of what separates them if those do not, as far as the arguments
    do not tell them apart.

    emission: a family such as Gaussian or Poisson.using(rates="~ temp"), a list with one for each
        state, a dict with one for each column, or an instance of your own.
    initial: "free" to learn the start, "stationary" to tie it to the transitions, a (K,) vector to hold,
        a formula, or "given" if the first observation tells the state and is not to be scored.
    transition: a formula such as "~ sex * temp", or a kind of transition.
    covariates: columns of x that the transitions depend on, as in the formula "~ a + b".
    columns: the observed column of a table, or a list of them.
    allowed: a (K, K) mask of the possible moves, or "left-to-right": stay, or go on to the next state.
    fixed: values by the names of parameters, broadcast to their shapes. None or NaN leaves an entry free.
    tied: by name, True for one value over all states or moves, or labels of which equal ones share a value.
        Moves are listed row by row, allowed ones only, without the diagonal.
    order_by: a parameter's name, or an earlier model whose states these should match.
    states: names for the states, in their order.
    max_iter, tol, pseudocount, checkpoint: as for baum_welch. The first two apply to the final climb.
    """
    n_starts = checks.whole_number("n_starts", n_starts, 1)
    options = FitOptions(
        transition=transition,
        covariates=covariates,
        columns=columns,
        allowed=allowed,
        fixed=fixed,
        tied=tied,
        order_by=order_by,
        states=states,
        n_starts=n_starts,
        pseudocount=pseudocount,
    )
    limits = checked_limits(max_iter, tol)
    rng = checks.generator(seed)
    arguments = {**options, "initial": initial}
    corpus = x if isinstance(x, Corpus) else LocalCorpus(read(x, wanted_by(emission, arguments)))
    plan = plan_for(n_states, kinds_of(emission, arguments).with_terms(corpus), options)
    if plan.transition:
        corpus = corpus.with_lags(plan.transition.covariates)
    if kept := Checkpoint.of(checkpoint):
        kept.present = in_order
    with watching(f"fitting {n_states} states", race.ITERATIONS * n_starts // race.STARTS, kept) as watcher:
        search = partial(stages.search, plan, n_starts, rng, watcher)
        best, objective, n_counted, n_made = _best_run(corpus, plan, search, limits, watcher)
        watcher(best)
    keys = None
    if isinstance(plan.order_by, str):
        keys = objective.constraints.by_state("order_by", plan.order_by, best.model)
    elif plan.order_by:
        request = sampling.Request(SAMPLE_ROWS // 8, best.model.emission.inputs)
        keys = corpus.inspect(request, partial(places_in, plan.order_by, best.model))
    return report(best.relabelled(in_order(best.model, objective, keys)), objective, n_counted, n_made)


def _start_for(n_states: int, initial: Initial) -> Initial:
    """A vector gains or loses zeros at its end."""
    if isinstance(initial, str):
        return initial
    probs = np.trim_zeros(checks.distributions("initial", initial, 1), "b")
    return np.append(probs, np.zeros(max(n_states - len(probs), 0)))


def select(
    x: Data | Corpus,
    n_states: Iterable[int] = range(1, 6),
    emission: Families = Gaussian,
    criterion: Literal["bic", "aic"] = "bic",
    **options: Unpack[SelectOptions],
) -> Selection:
    """A fit for each number of states, and .best by the criterion: fb.select(x, range(1, 5)).best.

    The options go to fit. Those that hold for any number of states are allowed="left-to-right", initial=[1],
    and in fixed and tied a single value or True.
    """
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
    corpus = x if isinstance(x, Corpus) else LocalCorpus(read(x, wanted_by(emission, options)))
    fits = {}
    initial = options.get("initial", "free")
    for size in sorted(sizes):
        options["initial"] = _start_for(size, initial)
        fits[size] = fit(corpus, size, emission, **options)
    return Selection(fits, criterion)
