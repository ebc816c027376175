"""A fit from nothing, from its checked arguments to its result."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fwdbwd.data.reading import read
from fwdbwd.data.sequences import Data
from fwdbwd.data.values import Coded
from fwdbwd.engine.threads import thread_count
from fwdbwd.inference.core import Core
from fwdbwd.inference.labels import as_indices, names_for, require_places
from fwdbwd.kernels import ahead
from fwdbwd.learning import arguments, plans, sampling
from fwdbwd.learning.arguments import (
    MAX_ITER,
    TOL,
    Families,
    SelectOptions,
    Sizes,
    checked_limits,
    checked_seconds,
    corpus_for,
    kinds_of,
    plan_for,
    wanted_by,
)
from fwdbwd.learning.checkpoint import Checkpoint, in_shape_of
from fwdbwd.learning.climbing.effort import Effort, effort, now, spending
from fwdbwd.learning.climbing.runs import Run, start_run
from fwdbwd.learning.corpus import Corpus
from fwdbwd.learning.devices import is_a_card, placing
from fwdbwd.learning.objective import Objective
from fwdbwd.learning.ordering import in_order, places_in
from fwdbwd.learning.penalised.blocks import blocks_in, channels_needed
from fwdbwd.learning.progress import Watcher, watching
from fwdbwd.learning.result import Fit, report
from fwdbwd.learning.sampling import Survey
from fwdbwd.learning.search import mixtures, stages
from fwdbwd.learning.search.finalists import finish
from fwdbwd.learning.search.overlooked import with_overlooked_regimes
from fwdbwd.support import checks

Result = TypeVar("Result")

_SEARCHED = 0.7  # of max_seconds; the rest is for the last climb


class _Best(NamedTuple):
    run: Run
    objective: Objective
    n_counted: float  # observations
    n_starts: int  # that were made


def _objective_of(plan: plans.Plan, survey: Survey) -> tuple[Objective, float]:
    return plans.objective_for(plan, plans.template_for(plan, survey), survey), survey.n_counted


def _channels(plan: plans.Plan, survey: Survey) -> dict[str, int]:
    objective = _objective_of(plan, survey)[0]
    return channels_needed(blocks_in(objective.template, objective.constraints))


def _state_names(plan: plans.Plan, survey: Survey) -> tuple[Any, ...] | None:
    return plans.template_for(plan, survey).emission.state_names


def _search(
    n_starts: int | None,
    rng: np.random.Generator,
    watcher: Watcher,
    spent: Effort,
    plan: plans.Plan,
    survey: Survey,
) -> tuple[stages.Leaders, bool]:
    """And whether it was cut short. It may run in another process."""
    with spending(spent):
        search = mixtures.search if plan.clusters else stages.search
        return search(plan, survey, n_starts, rng, watcher), spent.was_cut


class Task:
    """One fit, with its data read and its arguments checked. The options are those of `fit`."""

    def __init__(self, x: Data | Corpus, n_states: Sizes, emission: Families, options: SelectOptions) -> None:
        self._started, self._seconds = now(), checked_seconds(options.get("max_seconds"))
        given = options.get("n_starts")
        self.n_starts = None if given is None else checks.whole_number("n_starts", given, 1)
        self._limits = checked_limits(options.get("max_iter", MAX_ITER), options.get("tol", TOL))
        self.rng: np.random.Generator = checks.generator(options.get("seed", 0))
        self._checkpoint = Checkpoint.of(options.get("checkpoint"))
        corpus, labels = corpus_for(x, options.get("known"), lambda x: read(x, wanted_by(emission, options)))
        earlier = self._checkpoint.earlier if self._checkpoint else None
        kinds = kinds_of(emission, options)

        def plan_with(n_channels: dict[str, int]) -> None:
            terms = kinds.with_terms(corpus, earlier, n_channels)
            self.plan = plan_for(n_states, terms, options | {"n_starts": self.n_starts})
            self._corpus = corpus.with_lags(self.plan.transition.covariates if self.plan.transition else ())

        plan_with({})
        if any("|" in text for _, text in kinds.formulas()) and (needed := self.surveyed(_channels)):
            plan_with(needed)
        if labels is not None:
            self._take(labels)
        if self._checkpoint:
            self._checkpoint.present = self._in_order
        self._placed: Callable[[Corpus, Core], Corpus] = lambda data, like: data.suited_to(like)
        if is_a_card(device := options.get("device")):
            self._placed = placing(device, self._corpus, self.surveyed(plans.template_for))

    def _take(self, labels: Coded) -> None:
        """States that have no names yet, not even from their emission, take them from the labels."""
        size = self.plan.n_states
        named = self.plan.states or self.surveyed(_state_names)
        states = named or names_for(labels, size)
        self.plan = self.plan._replace(states=states)
        known = as_indices("known", labels, states or tuple(range(size)), self._corpus.layout)
        if states and not named and self.plan.allowed is not None:
            require_places(labels, known, self.plan.allowed, self._corpus.layout)
        self._corpus = self._corpus.with_known(known)

    def surveyed(self, use: Callable[[plans.Plan, Survey], Result]) -> Result:
        """What a function makes of a sample of the data, wherever that lies."""
        return self._corpus.inspect(self.plan.request(arguments.SAMPLE_ROWS), partial(use, self.plan))

    def _resumed(self, watcher: Watcher) -> _Best | None:
        if not self._checkpoint or self._checkpoint.path is None:
            return None
        objective, n_counted = self.surveyed(_objective_of)
        template = objective.template
        allowed = "" if self.plan.allowed is None else str(self.plan.allowed.tolist())
        if not (saved := self._checkpoint.resumed(objective.description + allowed)):
            return None
        model = in_shape_of(saved, template)
        run = watcher.confirmed(start_run(self._placed(self._corpus, model), objective, model))
        return _Best(run.to_the_peak(*self._limits, watcher), objective, n_counted, 1)

    def _searched(self, watcher: Watcher) -> stages.Leaders:
        watcher.searched = False
        spent = effort()
        spent.deadline = self._started + _SEARCHED * self._seconds
        leaders, was_cut = self.surveyed(partial(_search, self.n_starts, self.rng, watcher, spent))
        spent.deadline, spent.was_cut = self._started + self._seconds, was_cut
        watcher.searched = True
        return leaders

    def _climbed(self, leaders: stages.Leaders, watcher: Watcher) -> _Best:
        def climb(run: Run) -> Run:
            return run.to_the_peak(*self._limits, watcher)

        corpus = self._placed(self._corpus, leaders.runs[0].model)
        run = finish(leaders, corpus, climb)
        if not self.plan.clusters:
            run = with_overlooked_regimes(run, climb, watcher)
        return _Best(run, leaders.objective, leaders.n_counted, leaders.n_starts)

    def _in_order(self, model: Core, objective: Objective) -> Core:
        order_by, keys = self.plan.order_by, None
        if isinstance(order_by, str):
            keys = objective.constraints.by_state("order_by", order_by, model)
        elif order_by:
            request = sampling.Request(arguments.SAMPLE_ROWS // 8, model.emission.inputs)
            keys = self._corpus.inspect(request, partial(places_in, order_by, model))
        return in_order(model, objective, keys)

    def fit(self, leaders: stages.Leaders | None = None) -> Fit:
        """leaders: those of a search that has been made already."""
        ahead.begin_for_a_fit(thread_count())
        label, spent = f"fitting {self.plan.n_states} states", Effort(self._started + self._seconds)
        with watching(label, self._corpus.n_rows, self._checkpoint, spent) as watcher:
            best = self._resumed(watcher) or self._climbed(leaders or self._searched(watcher), watcher)
            watcher(best.run)
            run = best.run.relabelled(self._in_order(best.run.model, best.objective))
            return report(
                run, best.objective, best.n_counted, best.n_starts, spent.was_cut, self.plan, self._limits
            )
