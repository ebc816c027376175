"""The stages of a fit from nothing: a template, a search on a sample, and the climb on all the data."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.design import design_matrix
from fwdbwd.data.sequences import Sequences
from fwdbwd.data.values import UNNAMED, Columns, advice_on_several
from fwdbwd.emissions.custom import is_opaque
from fwdbwd.emissions.multinomial import Multinomial
from fwdbwd.engine import jobs
from fwdbwd.errors import FwdbwdError, StepError, argument
from fwdbwd.inference.core import Core
from fwdbwd.learning import guides, sampling
from fwdbwd.learning.corpus import Corpus, LocalCorpus
from fwdbwd.learning.direct import DirectRun, start_run
from fwdbwd.learning.em import Run
from fwdbwd.learning.formulas import require_distinct_terms, with_zeros_ruled_out
from fwdbwd.learning.lanes.choice import kind_of_lanes
from fwdbwd.learning.lanes.gaussian import GaussianLanes
from fwdbwd.learning.objective import Objective, bases_for, off_zero, pseudocounts_for
from fwdbwd.learning.panels import require_exact_rows_to_show
from fwdbwd.learning.sampling import Survey
from fwdbwd.learning.search.kinds import as_held, with_wanted_transition
from fwdbwd.learning.search.race import SAME_PEAK, Search, standing
from fwdbwd.learning.search.starts import Starts, loosened
from fwdbwd.parameters.coordinates import without_outliers
from fwdbwd.parameters.naming import Constraints, Fixed, Tied
from fwdbwd.parameters.part import Recipe, values_of
from fwdbwd.transitions.base import Transition
from fwdbwd.transitions.continuous import ContinuousTime
from fwdbwd.transitions.dynamics import as_start
from fwdbwd.transitions.matrix import Matrix, given_matrix
from fwdbwd.transitions.sojourns import reachable
from fwdbwd.transitions.starts import Given, Vector

_FINALISTS = 2
_RESERVES = 8
_DIRECT_FINALISTS, _DIRECT_ITERATIONS = 5, 100
_NO_GAIN = 1e-4  # a loosened restart must gain more than this to be preferred
_CLOSE_RACE = 5.0  # in log-likelihood
_FEWEST_FRAMES = 24  # in each of the traces of an array that is wider than it is long
_ROWS_PER_PARAMETER = 30
_FEWEST_VISITS = 10
_COSTLY_ROWS = 1 << 15
_ALIKE = 0.03  # relative, of the steps in each state
_TRIAL_UPDATES, _LONG_TRIAL = 8, 300
_CATCHING_UP = 3e-4  # of what a run is behind; with a smaller gain it has little hope
_CUT_ROWS = 1 << 20
_CUTS, _CUT_ITERATIONS = 3, 10


class Plan(NamedTuple):
    """What a fit was asked for."""

    emission: Recipe[Any]
    n_states: int
    states: Any = None
    initial: Any = None  # "stationary", a vector to hold, or None to learn it
    transition: Transition | None = None  # None for a matrix
    allowed: NDArray[np.bool] | None = None
    fixed: Fixed = None
    tied: Tied = None
    pseudocount: float = 0
    order_by: str | Core | None = None


def _even_matrix(plan: Plan) -> Transition:
    possible = np.ones((plan.n_states,) * 2) if plan.allowed is None else plan.allowed * 1.0
    return given_matrix(possible / possible.sum(axis=1, keepdims=True), None)


def _refuse_traces(survey: Survey, recipe: Recipe[Any]) -> None:
    values = survey.sample.values
    shape = values.shape if isinstance(values, np.ndarray) and not survey.sample.several else ()
    if len(shape) == 2 and shape[1] > max(shape[0], _FEWEST_FRAMES) and recipe.family is not Multinomial:
        raise FwdbwdError(
            f"x has {shape[0]} steps of {shape[1]} columns, and looks like {shape[0]} sequences; "
            f"{advice_on_several()}, "
            "as in Sequences(x). If it is one sequence, say Sequences([x])"
        )


def template_for(plan: Plan, survey: Survey) -> Core:
    """A model shaped for the data, in which everything is equally likely."""
    survey.require_observations()
    _refuse_traces(survey, plan.emission)
    values = survey.sample.values
    with survey.placing_errors():
        emission = guides.template(plan.emission, values, plan.n_states)
        emission.evidence(values)
    columns = None
    if isinstance(values, Columns) and not emission.column_names and UNNAMED not in values.columns:
        columns = tuple(values.columns)
    transition = plan.transition or _even_matrix(plan)
    if isinstance(transition, ContinuousTime):
        transition = transition.with_times_as_in(values)
    start = as_start(
        np.full(plan.n_states, 1 / plan.n_states) if plan.initial is None else plan.initial, transition
    )
    return Core(start, transition, emission, 1, plan.states, columns)


def objective_for(plan: Plan, template: Core, survey: Survey) -> Objective:
    holds_start = plan.initial is not None and isinstance(template.start, Vector)
    template, fixed = with_zeros_ruled_out(template, plan.fixed)
    template = off_zero(template, plan.pseudocount, survey.n_counted)
    constraints = Constraints(template, fixed, plan.tied, ["initial"] if holds_start else [])
    if isinstance(plan.order_by, str):  # a wrong name is refused before the search
        constraints.by_state("order_by", plan.order_by, template)
    with survey.placing_errors():
        guide = guides.guide_for(template.emission, template.observations(survey.sample.values))
        bases = bases_for(template, survey.sample)
    known = survey.sample.known
    labelled = () if known is None else tuple(np.unique(known[known >= 0]).tolist())
    pseudocounts = pseudocounts_for(constraints, plan.pseudocount)
    return Objective(constraints, guide, bases, pseudocounts, labelled, plan.pseudocount / survey.n_counted)


def _refitted_in_order(model: Core, objective: Objective, sample: Sequences) -> Core:
    """For an emission of which all that is known is how to refit it."""
    probs = np.empty((len(sample.values), model.n_states))
    model.solve(sample, jobs.Smooth(model.n_states, probs))
    values = model.observations(sample.values)
    features = np.nan_to_num(objective.guide.features(values))
    order = np.lexsort(features.T[::-1] @ probs / np.maximum(probs.sum(axis=0), 1e-300))
    emission = model.emission.refit(model.emission.statistics(values, np.ascontiguousarray(probs[:, order])))
    return model.replace(
        start=model.start.taken(order), transition=model.transition.taken(order), emission=emission
    )


def _tamed(model: Core, sample: LocalCorpus) -> list[LocalCorpus]:
    """An outlying covariate pins its slope near 0, so the first climb is on data without one."""
    values, names = sample.data.values, model.transition.regressors
    if not (names and isinstance(values, Columns)):
        return []
    design = design_matrix(values, names, len(values))
    pulled_in = without_outliers(design)
    if np.array_equal(design, pulled_in, equal_nan=True):
        return []
    tamed = dict(zip(names, pulled_in.T, strict=True))
    return [LocalCorpus(sample.data.replace(values=Columns(values.columns, values.inputs | tamed)))]


def _simplified(plan: Plan, objective: Objective, whole: bool) -> Objective:
    """The objective of the search, whose model has a matrix and a start vector."""
    template: Any = objective.constraints.model
    simple, kept = template, {"emission", "start", "transition"}
    if not isinstance(template.transition, Matrix):
        simple = simple.replace(transition=_even_matrix(plan))
        kept.remove("transition")
    if not (whole and isinstance(template.start, Vector)):  # a stretch of a sample may open in any state
        simple = simple.replace(start=Vector(np.full(plan.n_states, 1 / plan.n_states)))
        kept.remove("start")
    elif simple is template:
        return objective
    return objective.carried_to(simple, kept, plan.pseudocount)


class Leaders(NamedTuple):
    """What the search found: models in the wanted form, best first. Its runs hold no data."""

    objective: Objective
    runs: list[Run]
    whole: bool  # whether the runs are on all the data
    n_counted: float
    n_starts: int


def _search_a_part(
    sample: LocalCorpus,
    objective: Objective,
    n_starts: int,
    rng: np.random.Generator,
    on_step: Callable[[Run], None],
) -> tuple[list[Run], int, int]:
    """Search as many rows as suit small runs. Returns its leaders, the starts still needed, and those made.

    None are needed if many starts agree on a model in which every state keeps coming back.
    """
    template: Any = objective.constraints.model
    data = sample.data
    n_rows = (
        GaussianLanes.most_cells // (2 * template.n_states)
        if kind_of_lanes(objective) is GaussianLanes
        else 0
    )
    if len(data.values) <= 2 * n_rows or n_rows < _ROWS_PER_PARAMETER * objective.n_parameters:
        return [], n_starts, 0
    part = LocalCorpus(data).inspect(sampling.Request(n_rows), lambda survey: survey.sample)
    searcher = Search(LocalCorpus(part), objective, rng, on_step, is_final=False)
    runs = searcher.best_runs(n_starts)
    leader = runs[0]
    moves = leader.counts.links.reshape(template.n_states, -1)
    visits = moves.sum(axis=1) - moves.diagonal()
    is_clear = searcher.support(runs) >= 0.25 and visits.min() >= _FEWEST_VISITS and not leader.degenerate
    close = [run for run in runs if run.history[-1] > leader.history[-1] - _CLOSE_RACE or not is_clear]
    for run in close:
        run.model = loosened(run.model, objective, 1e-3)
    return (
        close[: _FINALISTS if is_clear else _RESERVES],
        0 if is_clear else -(-n_starts // 4),
        searcher.n_starts,
    )


class Setting(NamedTuple):
    """What a search begins with."""

    objective: Objective
    simple: Objective  # that the starts climb
    sample: LocalCorpus


def setting_for(plan: Plan, survey: Survey) -> Setting:
    survey.require_observations()
    if plan.n_states > survey.n_observed:
        raise FwdbwdError(
            f"{argument('n_states')} is {plan.n_states}, but there are only {survey.n_observed} "
            "observation(s)"
        )
    objective = objective_for(plan, template_for(plan, survey), survey)
    template: Any = objective.constraints.model
    simple = _simplified(plan, objective, survey.whole)
    with survey.placing_errors():
        sample = LocalCorpus(survey.sample).suited_to(objective.constrained(template))
        require_exact_rows_to_show(objective.constrained(template), sample.data)
        if survey.whole:
            require_distinct_terms(template, sample.data)
    return Setting(objective, simple, sample)


def search(
    plan: Plan, survey: Survey, n_starts: int, rng: np.random.Generator, on_step: Callable[[Run], None]
) -> Leaders:
    """Search the sample, wherever it lies."""
    objective, simple, sample = setting_for(plan, survey)
    template: Any = objective.constraints.model
    with survey.placing_errors():
        searcher = Search(sample, simple, rng, on_step)
        earlier, n_left, n_made = _search_a_part(sample, simple, n_starts, rng, on_step)
        runs = searcher.best_runs(n_left, earlier)[:_RESERVES]
        if is_opaque(template.emission) and not searcher.states_differ:
            runs = [Run(sample, simple, _refitted_in_order(run.model, simple, sample.data)) for run in runs]
        is_plain = isinstance(template.transition, Matrix) and isinstance(template.start, Vector)
        if not (objective.closed_form and objective.exact_update and is_plain):
            runs = _climbed_directly(plan, runs, objective, sample, survey.whole, on_step)
    return Leaders(
        objective, [run.on(None) for run in runs], survey.whole, survey.n_counted, n_made + searcher.n_starts
    )


def _climbed_directly(
    plan: Plan,
    runs: list[Run],
    objective: Objective,
    sample: LocalCorpus,
    whole: bool,
    on_step: Callable[[Run], None],
) -> list[Run]:
    """EM has fitted a simpler model, or crept, so the ranking may change from here."""
    template: Any = objective.constraints.model
    if not whole and isinstance(template.start, Vector | Given):
        free_start = template.replace(start=Vector(np.full(template.n_states, 1 / template.n_states)))
        objective = objective.carried_to(free_start, {"emission", "transition"}, plan.pseudocount)
    is_same_model = isinstance(template.transition, Matrix) and isinstance(template.start, Vector)
    climbed: list[Run] = []
    for run in runs:
        if sum(not done.degenerate for done in climbed) >= (
            _FINALISTS if is_same_model else _DIRECT_FINALISTS
        ):
            break
        model = loosened(run.model, run.objective, 1e-3)
        if not isinstance(template.transition, Matrix):
            model = with_wanted_transition(model, run, objective, sample.data)
        models = [model, *as_held(run, objective, sample)]
        rivals = (_climbed_from(loosened(each, objective, 0), objective, sample, on_step) for each in models)
        climbed.append(max(rivals, key=standing))
        climbed[-1].arrivals = run.arrivals
    return sorted(climbed, key=standing, reverse=True)


def _climbed_from(
    model: Core, objective: Objective, sample: LocalCorpus, on_step: Callable[[Run], None]
) -> Run:
    for corpus in _tamed(model, sample):
        model = DirectRun(corpus, objective, model).advance(_DIRECT_ITERATIONS, 1e-2, lambda run: None).model
    return DirectRun(sample, objective, model).advance(_DIRECT_ITERATIONS, 1e-2, on_step)


def _cut_by_time(objective: Objective, corpus: Corpus) -> Run | None:
    """A sample may miss a short stage of a chain that never returns, so this start looks at all the data."""
    template: Any = objective.constraints.model
    plain = isinstance(template.transition, Matrix) and isinstance(template.start, Vector)
    if not (plain and isinstance(corpus, LocalCorpus)) or reachable(template.transition.given > 0).all():
        return None
    stride = len(corpus.data.values) // _CUT_ROWS + 1
    thinned = Sequences.of(corpus.data.values[::stride], (corpus.data.offsets + stride - 1) // stride)
    starts = Starts(thinned, objective.constrained(template), objective, np.random.default_rng(0))
    runs = (start_run(corpus, objective, starts.by_time(number)) for number in range(_CUTS))
    try:
        return max(runs, key=standing).advance(_CUT_ITERATIONS, 1e-2, lambda run: None)
    except StepError:  # these starts rule out a value that the thinning left out
        return None


def _is_costly(finished: list[Run]) -> bool:
    return bool(finished) and not finished[0].degenerate and finished[0].corpus.n_rows >= _COSTLY_ROWS


def _is_twin(run: Run, leader: Run) -> bool:
    """Runs on their way to one peak differ in score until they converge, but share out the steps alike."""
    return np.allclose(np.sort(run.occupancy), np.sort(leader.occupancy), rtol=_ALIKE, atol=0)


def _keeps_up(run: Run, finished: list[Run]) -> bool:
    """Whether a further finalist starts as well as the first did, and so is worth a climb on all the data."""
    if not _is_costly(finished):
        return True
    run.advance(_TRIAL_UPDATES, SAME_PEAK, lambda run: None)
    return run.history[-1] > finished[0].history[: len(run.history)][-1] + SAME_PEAK


def _overtakes(run: Run, finished: list[Run]) -> bool:
    """The same for a run that is near its peak already."""
    if not finished or finished[0].degenerate:
        return True
    if _is_costly(finished):
        run.advance(_TRIAL_UPDATES, SAME_PEAK, lambda run: None)
    else:
        behind = finished[0].history[-1] - (run.history or finished[0].history)[-1]
        run.advance(_LONG_TRIAL, max(_CATCHING_UP * behind, _NO_GAIN / _LONG_TRIAL), lambda run: None)
    return run.history[-1] > finished[0].history[-1]


def _has_lost_a_move(run: Run) -> bool:
    """Whether a chance of starting or of moving has underflowed to 0, which EM can never leave."""
    template: Any = run.objective.constraints.model
    possible, now = (values_of(each.start) | values_of(each.transition) for each in (template, run.model))
    return any(((possible[key] > 0) & (now[key] == 0)).any() for key in possible)


def finish(leaders: Leaders, corpus: Corpus, climb: Callable[[Run], Run]) -> Run:
    """Carry the leaders on to convergence on all the data. More follow while those turn degenerate."""
    objective, runs = leaders.objective, leaders.runs
    finished: list[Run] = []
    top = runs[0].history[-1]
    for number, run in enumerate(runs):
        close = number < _FINALISTS and abs(top - run.history[-1]) < _CLOSE_RACE and not run.degenerate
        if finished and not close and (run.degenerate or not all(done.degenerate for done in finished)):
            break
        if _is_costly(finished) and _is_twin(run, runs[0]):
            continue
        if leaders.whole and _overtakes(run.on(corpus), finished):
            finished.append(climb(run))
        if not leaders.whole or (number == 0 and objective.closed_form and _has_lost_a_move(run)):
            fresh = start_run(corpus, objective, loosened(run.model, objective))
            fresh.arrivals = run.arrivals
            if (_overtakes if leaders.whole else _keeps_up)(fresh, finished):
                finished.append(climb(fresh))
    cut = None if leaders.whole else _cut_by_time(objective, corpus)
    if cut and standing(cut) > max(map(standing, finished)):
        finished.append(climb(start_run(corpus, objective, cut.model)))
    return max(finished, key=lambda run: (not run.degenerate, run.history[-1] + _NO_GAIN * (run in runs)))
