"""The stages of a fit from nothing: a search with a plain matrix, and then as it was asked for."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from fwdbwd.data.design import design_matrix
from fwdbwd.data.sequences import Sequences
from fwdbwd.data.values import Columns
from fwdbwd.emissions.custom import is_opaque
from fwdbwd.engine import jobs
from fwdbwd.errors import FwdbwdError, argument
from fwdbwd.inference.core import Core
from fwdbwd.learning.climbing.back_ends import evaluator_for
from fwdbwd.learning.climbing.chains import START
from fwdbwd.learning.climbing.effort import effort
from fwdbwd.learning.climbing.lanes import MOST_CELLS
from fwdbwd.learning.climbing.loop import Runs
from fwdbwd.learning.climbing.runs import OnStep, Run, quietly, start_run
from fwdbwd.learning.corpus import LocalCorpus
from fwdbwd.learning.formulas import require_distinct_terms
from fwdbwd.learning.objective import Objective
from fwdbwd.learning.panels import require_exact_rows_to_show
from fwdbwd.learning.plans import Plan, even_matrix, objective_for, template_for
from fwdbwd.learning.sampling import Survey
from fwdbwd.learning.search.doubt import SEVERAL_STATES, support
from fwdbwd.learning.search.kinds import as_held, with_wanted_transition
from fwdbwd.learning.search.neighbourhood import Neighbourhood
from fwdbwd.learning.search.race import SAME_PEAK, Heat, Race, are_twins, with_twins
from fwdbwd.learning.search.rounds import Search
from fwdbwd.learning.search.starts import loosened
from fwdbwd.learning.search.structured import StructuredStarts, has_detours, rounds_for
from fwdbwd.parameters.coordinates import without_outliers
from fwdbwd.parameters.part import parameters_of
from fwdbwd.transitions.matrix import Matrix
from fwdbwd.transitions.starts import Vector

FINALISTS = 2
_RESERVES = 8
_DIRECT_FINALISTS, _DIRECT_ITERATIONS = 5, 100
_DIRECT_HEATS = Heat(5, 1), Heat(15, 1, 30), Heat(80, 1, 30)  # these runs begin near their peaks
CLOSE_RACE = 5.0  # in log-likelihood
_ROWS_PER_PARAMETER, _ROWS_PER_STATE = 15, 300  # that a part of the data needs
_FEWEST_VISITS = 10
_MANY = 0.25  # of the starts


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


def is_plain(model: Core) -> bool:
    """Whether it has a matrix and a start vector, as the models have that a search begins with."""
    return isinstance(model.transition, Matrix) and isinstance(model.start, Vector)


def _simplified(plan: Plan, objective: Objective, whole: bool) -> Objective:
    """The objective of the search, whose model has a matrix and a start vector."""
    template = objective.template
    simple, kept = template, {"emission", "start", "transition"}
    if plan.transition:
        simple = simple.replace(transition=even_matrix(plan))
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


def _part_of(plan: Plan, objective: Objective, sample: LocalCorpus) -> Survey | None:
    """As few rows as can speak for the sample, if that has many more."""
    of_a_column = objective.n_parameters_of("emission") / objective.template.emission.n_columns
    n_needed = _ROWS_PER_PARAMETER * (of_a_column + plan.n_states**2 / 2)
    n_rows = int(max(MOST_CELLS / (4 * plan.n_states), _ROWS_PER_STATE * plan.n_states, n_needed))
    needs_whole_sequences = plan.never_returns or START in objective.constraints.imposed
    if needs_whole_sequences or n_rows > sample.n_rows / 2:
        return None
    return sample.inspect(plan.request(n_rows), lambda survey: survey)


def _is_clear(searcher: Search, runs: Runs) -> bool:
    """Whether many starts agree on a model in which every state keeps coming back."""
    moves = searcher.race.evaluate.objective.template.transition.graph.scatter(runs.links[0])
    visits = moves.sum(axis=1) - moves.diagonal()
    return bool(support(runs, searcher.n_starts)[0] >= _MANY and visits.min() >= _FEWEST_VISITS)


def best_of(race: Race, runs: Runs) -> list[Run]:
    return [race.run(runs, place) for place in range(min(len(runs), _RESERVES))]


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
    template = objective.template
    simple = _simplified(plan, objective, survey.whole)
    with survey.placing_errors():
        sample = LocalCorpus(survey.sample).suited_to(objective.constrained(template))
        require_exact_rows_to_show(objective.constrained(template), sample.data)
        if survey.whole:
            require_distinct_terms(template, sample.data)
    return Setting(objective, simple, sample)


class _Stages:
    """n_starts: as for a Search."""

    def __init__(self, plan: Plan, n_starts: int | None, rng: np.random.Generator, on_step: OnStep) -> None:
        self._plan, self._n_starts, self._rng, self._on_step = plan, n_starts, rng, on_step
        self.n_made, self._has_a_spare = 0, False

    def searcher(
        self, starts: Neighbourhood, objective: Objective, sample: LocalCorpus, is_final: bool = True
    ) -> Search:
        race = Race(evaluator_for(objective, sample, is_rough=True), self._on_step)
        return Search(race, [starts], self._n_starts, is_final)

    def _with_free_moves(self, held: Objective, sample: LocalCorpus) -> list[Run]:
        size, plan = self._plan.n_states, self._plan._replace(allowed=None)
        model = held.template.replace(start=Vector(np.full(size, 1 / size)), transition=even_matrix(plan))
        free = held.carried_to(model, {"emission"}, plan.pseudocount)
        free.stands_in = True  # so no checkpoint keeps a model with forbidden moves
        searcher = self.searcher(Neighbourhood(sample, free, self._rng), free, sample)
        found = searcher.improved(searcher.first_runs())
        self.n_made += int(searcher.n_starts[0])
        return best_of(searcher.race, found[:FINALISTS])

    def _from_nothing(self, searcher: Search, starts: Neighbourhood, sample: LocalCorpus) -> Runs:
        """Under constraints on many moves, it is easier to find the states first and to number them after."""
        if not starts.has_a_puzzle:
            return searcher.improved(searcher.first_runs())
        race = searcher.race
        peaks = self._with_free_moves(race.evaluate.objective, sample)
        models = starts.models(starts.placed(sample.smoothed(peak.model)) for peak in peaks)
        runs = race.advance(race.entered(race.models(models)), _DIRECT_ITERATIONS, SAME_PEAK)
        if runs.is_degenerate[0] or not are_twins(runs.steps[0], peaks[0].occupancy):
            return searcher.improved(searcher.first_runs(best_of(race, race.ranked(runs))))
        runs.arrivals[0] = peaks[0].arrivals  # the constraints moved no steps, so that search stands
        return searcher.with_levelled(searcher.first_runs(best_of(race, race.ranked(runs))))

    def with_a_matrix(
        self, objective: Objective, simple: Objective, sample: LocalCorpus
    ) -> tuple[list[Run], LocalCorpus]:
        """The best runs, and what they are on. Of a long sample a part is searched first, and may do."""
        runs: list[Run] = []
        if survey := _part_of(self._plan, simple, sample):
            part, of_part = LocalCorpus(survey.sample), _simplified(self._plan, objective, False)
            with survey.placing_errors():
                part = part.suited_to(simple.template)
                starts = Neighbourhood(part, of_part, self._rng, objective)
                searcher = self.searcher(starts, of_part, part, is_final=False)
                found = self._from_nothing(searcher, starts, part)
            runs = best_of(searcher.race, found)
            self.n_made += int(searcher.n_starts[0])
            if _is_clear(searcher, found):
                close = [run for run in runs[:FINALISTS] if run.score > runs[0].score - CLOSE_RACE]
                return close, part.suited_to(objective.layout.template)
        starts = Neighbourhood(sample, simple, self._rng, objective)
        searcher = self.searcher(starts, simple, sample)
        found = (
            searcher.improved(searcher.first_runs(runs))
            if runs
            else self._from_nothing(searcher, starts, sample)
        )
        self._has_a_spare = searcher.may_have_a_spare(found)
        runs = best_of(
            searcher.race,
            searcher.with_other_openings(found) if objective.template.start.parameters() else found,
        )
        self.n_made += int(searcher.n_starts[0])
        if is_opaque(simple.template.emission) and not starts.states_differ:
            runs = [
                start_run(sample, simple, _refitted_in_order(run.model, simple, sample.data)) for run in runs
            ]
        return runs, sample

    def as_asked(self, runs: list[Run], objective: Objective, sample: LocalCorpus) -> list[Run]:
        """Those runs have fitted a simpler model, so the ranking may change from here."""
        race, simple = Race(evaluator_for(objective, sample), self._on_step), runs[0].objective
        batches: list[Runs] = []
        count = 1 if effort().is_late() else _DIRECT_FINALISTS
        while runs and count > 0:
            origins, runs = runs[:count], runs[count:]
            models = [_as_wanted(run, objective, sample) for run in origins]
            arrivals = [
                run.arrivals * (each is own[-1])
                for run, own in zip(origins, models, strict=True)
                for each in own
            ]
            batches.append(
                race.heats(race.entered(race.models([*chain(*models)]), arrivals), _DIRECT_HEATS, SAME_PEAK)
            )
            count -= int(np.count_nonzero(~batches[-1].is_degenerate))
        found = race.ranked(*batches)
        best = race.run(found, 0)
        is_observed = best.model.emission.state_names is not None and not parameters_of(best.model.emission)
        if not self._plan.transition or effort().is_late():
            return best_of(race, with_twins(found))
        n_rounds = has_detours(best) if is_observed else rounds_for(best, sample, self._has_a_spare)
        if not n_rounds and (is_observed or best.model.n_states < SEVERAL_STATES):
            return best_of(race, with_twins(found))
        searcher = Search(race, [StructuredStarts(sample, simple, self._rng, objective)], self._n_starts)
        if is_observed:
            found = searcher.restarted(found)
        else:
            found = (
                searcher.improved(found, n_rounds) if n_rounds else with_twins(searcher.with_levelled(found))
            )
        self.n_made += int(searcher.n_starts[0])
        return best_of(race, found)


def search(
    plan: Plan, survey: Survey, n_starts: int | None, rng: np.random.Generator, on_step: OnStep
) -> Leaders:
    """Search the sample, wherever it lies."""
    objective, simple, sample = setting_for(plan, survey)
    stages, template = _Stages(plan, n_starts, rng, on_step), objective.template
    with survey.placing_errors():
        runs, searched = stages.with_a_matrix(objective, simple, sample)
        whole, asked = survey.whole and searched is sample, objective
        if not whole and not template.start.inputs and not template.start.follows_transition:
            free_start = template.replace(start=Vector(np.full(template.n_states, 1 / template.n_states)))
            asked = objective.carried_to(free_start, {"emission", "transition"}, plan.pseudocount)
        runs = runs if is_plain(template) else stages.as_asked(runs, asked, searched)
    return Leaders(objective, runs, whole, survey.n_counted, stages.n_made)


def _as_wanted(run: Run, objective: Objective, sample: LocalCorpus) -> list[Core]:
    """Starts for the objective that was asked for, from a run of the search."""
    model = loosened(run.model, run.objective, 1e-3)
    if type(model.transition) is not type(objective.template.transition):
        model = with_wanted_transition(model, run, objective, sample.data)
    models = [loosened(each, objective, 0) for each in (model, *as_held(run, objective, sample))]
    for corpus in _tamed(model, sample):
        race = Race(evaluator_for(objective, corpus), quietly)
        tamed = race.advance(race.entered(race.models(models)), _DIRECT_ITERATIONS, SAME_PEAK)
        models = [each.model for each in best_of(race, tamed)]
    return models
