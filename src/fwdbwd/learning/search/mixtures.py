"""The search for a mixture of chains. It sorts the sequences into clusters, and searches each by itself."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from fwdbwd.data.sequences import Sequences
from fwdbwd.emissions.guide import guide_for
from fwdbwd.emissions.repeats import repeats_in
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.learning import plans
from fwdbwd.learning.climbing.back_ends import evaluator_for
from fwdbwd.learning.climbing.effort import effort
from fwdbwd.learning.climbing.engine import ByEngine
from fwdbwd.learning.climbing.lanes import InLanes
from fwdbwd.learning.climbing.loop import Runs
from fwdbwd.learning.climbing.runs import OnStep, Run, quietly
from fwdbwd.learning.corpus import LocalCorpus
from fwdbwd.learning.objective import Objective
from fwdbwd.learning.ordering import in_order
from fwdbwd.learning.sampling import Survey
from fwdbwd.learning.search import stages
from fwdbwd.learning.search.grafts import Grafts
from fwdbwd.learning.search.kinds import transition_like
from fwdbwd.learning.search.neighbourhood import Neighbourhood
from fwdbwd.learning.search.race import SAME_PEAK, Heat, Race
from fwdbwd.learning.search.rounds import Search
from fwdbwd.learning.search.starts import loosened
from fwdbwd.parameters.constraints import group_sums
from fwdbwd.parameters.declarations import Indices
from fwdbwd.parameters.naming import Constraints
from fwdbwd.parameters.part import parts_of
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.clusters import Clusters
from fwdbwd.transitions.matrix import given_matrix
from fwdbwd.transitions.starts import Vector

_STARTS, _OWN_STARTS = 12, 8  # of the mixture, and of one cluster's chain
_TRIED_UNITS, _STEPS = 1 << 13, 20  # of EM on the counts of moves: tries times units, and iterations
_HEATS = Heat(8, 0.5), Heat(25, 0.25, 100), Heat(150, 0, 100)
_GRAFT_HEATS = Heat(3, 1 / 3), Heat(5, 1 / 8), Heat(12, 1 / 24), Heat(150, 0, 50)
_DISTINCT = 0.5  # in log-likelihood, between two peaks
_PATIENCE, _ROUNDS = 3, 30  # rounds without a gain, and in all
_SPILT = 0.02  # of a sequence into the other clusters, so that no chain rules it out
_FINALISTS = 4
_MOST_CELLS = 1 << 18  # for the lanes, which the many rivals and short sequences keep ahead of the engine
_SHAKEN = 0.15  # the share of the sequences that a move sorts anew


def _sortings(
    counts: Floats, n_clusters: int, rng: np.random.Generator, n_tries: int
) -> tuple[Indices, Indices]:
    """The distinct peaks of a mixture of visible chains on (units, from, to) counts of moves.

    They come best first, with how many tries came to each.
    """
    flat, shares = (
        counts.reshape(len(counts), -1),
        rng.dirichlet(np.full(n_clusters, 0.3), (n_tries, len(counts))),
    )
    for _ in range(_STEPS):
        totals = (shares.mT @ flat).reshape(n_tries, n_clusters, *counts.shape[1:]) + 0.1
        logs = np.log(totals / totals.sum(axis=3, keepdims=True)).reshape(n_tries, n_clusters, -1)
        joint = flat @ logs.mT + np.log(shares.sum(axis=1, keepdims=True) + 0.1)
        shares = np.exp(joint - (scores := np.logaddexp.reduce(joint, axis=2, keepdims=True)))
    _, firsts, arrivals = np.unique(-scores.sum(axis=(1, 2)).round(1), return_index=True, return_counts=True)
    return shares[firsts].argmax(axis=2), arrivals


def _rough_evaluator(objective: Objective, sample: LocalCorpus) -> ByEngine:
    """A sequence soon leaves the other clusters next to no chance. The finalists are scored exactly."""
    evaluate = evaluator_for(objective, sample, is_rough=True, most_cells=_MOST_CELLS)
    if isinstance(evaluate, InLanes):
        evaluate.leeway = evaluate.leeway._replace(small=1.0)
    return evaluate


class _Starts:
    """A unit is a sequence, or a group of those that go together. Labels give each unit a cluster."""

    def __init__(
        self, plan: plans.Plan, objective: Objective, sample: LocalCorpus, rng: np.random.Generator
    ) -> None:
        self._plan, self._objective, self._sample, self._rng = plan, objective, sample, rng
        data, start = sample.data, plan.clusters
        assert start
        self.clusters, groups = start, start.groups(data)
        self._units = np.arange(len(data.first_rows)) if groups is None else groups
        self._of_rows = self._units.repeat(data.lengths[data.lengths > 0])
        self.n_units, self.n_clusters = int(self._units.max()) + 1, len(start.sizes)
        if self.n_units < self.n_clusters:
            raise FwdbwdError(
                f"{self.n_clusters} clusters need as many sequences, or groups of them, and there are "
                f"{self.n_units}; to split a frame, use Sequences.from_frame"
            )
        self._pooled: dict[bytes, tuple[Core, Floats]] = {}

    def _moves(self, cluster: int) -> Any:
        own = self.clusters.blocks[cluster]
        return np.asarray(self._plan.allowed)[own, own]

    def _chain(self, cluster: int | None, data: Sequences, n_starts: int | None) -> tuple[Core, Floats]:
        """A plain chain like this cluster's, fitted to some data, and its states' probabilities there.

        With None it has all the states, and any move.
        """
        template = self._objective.template
        states = np.arange(template.n_states)[
            slice(None) if cluster is None else self.clusters.blocks[cluster]
        ]
        moves = np.ones((len(states),) * 2, bool) if cluster is None else self._moves(cluster)
        start, matrix = (
            Vector(np.full(len(states), 1 / len(states))),
            moves / moves.sum(axis=1, keepdims=True),
        )
        model = Core(
            start, given_matrix(matrix, None), template.emission.taken(states), 1, None, template.columns
        )
        constraints, sample = Constraints(model), LocalCorpus(data.replace(known=None)).suited_to(model)
        with suppress(FwdbwdError):  # unless they are for all the states, or for another part
            constraints = Constraints(model, self._plan.fixed, self._plan.tied)
        guide = guide_for(model.emission, model.observations(data.values))
        objective = Objective(constraints, guide, self._objective.scales.bases)
        race = Race(_rough_evaluator(objective, sample), quietly)
        searcher = Search(
            race, [Neighbourhood(sample, objective, self._rng)], n_starts, is_final=not n_starts
        )
        runs = searcher.first_runs() if n_starts else searcher.improved(searcher.first_runs())
        best = in_order(loosened(race.run(runs, 0).model, objective), objective)
        return best, sample.smoothed(best)

    def pooled(self, cluster: int) -> tuple[Core, Floats]:
        """The same for all the data."""
        if (key := self._moves(cluster).tobytes()) not in self._pooled:
            self._pooled[key] = self._chain(cluster, self._sample.data, None)
        return self._pooled[key]

    def _own_probs(self, cluster: int, labels: Indices) -> Floats:
        data, probs = self._sample.data, self.pooled(cluster)[1].copy()
        rows = labels[self._of_rows] == cluster
        if rows.sum() > 2 * probs.shape[1]:
            with suppress(FwdbwdError):
                own = data.taken(np.flatnonzero(data.lengths)[labels[self._units] == cluster])
                probs[rows] = self._chain(cluster, own, _OWN_STARTS)[1]
        return probs

    def _pairs(self, probs: Floats, weights: float | Floats = 1.0) -> tuple[Floats, Floats]:
        """Each row's probabilities, after those of the row before; none come before a first row."""
        before = np.roll(probs, 1, axis=0) * weights
        before[self._sample.data.first_rows] = 0
        return before, probs

    def counts(self) -> Floats:
        """Of each unit's moves in the largest pooled chain, with the start as one more state to come from."""
        before, probs = self._pairs(self.pooled(int(np.argmax(self.clusters.sizes)))[1])
        before = np.column_stack([before, ~before.any(axis=1)])
        sums = [[np.bincount(self._of_rows, one * other) for other in probs.T] for one in before.T]
        return np.moveaxis(np.array(sums, np.float64), 2, 0)

    def model(self, labels: Indices, is_searched: bool) -> Core:
        """is_searched: whether each cluster gets states of its own, and not those of the pooled chain."""
        objective, data, clusters = self._objective, self._sample.data, self.clusters
        is_searched &= not clusters.shared
        shares = (1 - _SPILT) * np.eye(self.n_clusters)[labels] + _SPILT / self.n_clusters
        each = [
            self._own_probs(own, labels) if is_searched else self.pooled(own)[1]
            for own in range(self.n_clusters)
        ]
        probs, by_row = np.hstack(each), shares[self._of_rows][:, clusters.owners]
        if data.weights is not None:
            by_row = by_row * data.weights.repeat(data.lengths)[:, None]
        before, _ = self._pairs(probs, by_row)
        counts = (before.T @ probs + 0.01) * np.asarray(self._plan.allowed)
        if (twins := clusters.alike_states) is None:
            x = objective.template.observations(data.values)
            (emission,) = objective.guide.starts(x, [probs * by_row], self._rng)
        else:
            emission = self.pooled(0)[0].emission.taken(twins)
        transition = transition_like(objective, counts, data)
        return objective.constrained(objective.template.replace(transition=transition, emission=emission))

    def grafts(self) -> Grafts | None:
        """Unless the emissions are shared, or differ in kind."""
        objective = self._objective
        if (
            self.clusters.shared
            or not objective.can_reorder
            or any(part.states_of for _, _, part in parts_of(objective.template))
        ):
            return None
        return Grafts(
            objective, self._sample, self.clusters.blocks, self._chain(None, self._sample.data, None)
        )

    def labels_of(self, model: Core) -> Indices:
        labels = np.empty(self.n_units, np.intp)
        labels[self._units] = self.clusters.by_cluster(
            self._sample.smoothed(model)[self._sample.data.first_rows]
        ).argmax(axis=1)
        return labels

    def resorted(self, labels: Indices, counts: Floats) -> Iterator[Core]:
        rng, size = self._rng, self.n_clusters
        if not self.clusters.shared:
            yield self.model(labels, True)
        for number in range(2 * size):  # one cluster joins another, and then takes a part of some cluster
            freed, kept = rng.choice(size, 2, replace=False)
            moved = np.where(labels == freed, kept, labels)
            members = np.flatnonzero(moved == rng.choice(moved))
            moved[members[_sortings(counts[members], 2, rng, 1 + 3 * number)[0][0] == 1]] = freed
            yield self.model(moved, not number)
            is_shaken = rng.random(len(labels)) < _SHAKEN
            yield self.model(np.where(is_shaken, rng.integers(size, size=len(labels)), labels), False)


def _largest_first(run: Run, clusters: Clusters) -> Core:
    model, objective = run.model, run.objective
    order = np.argsort(-clusters.by_cluster(run.state.first[0])[clusters.owners], kind="stable")
    is_alike = np.array_equal(
        np.take(clusters.sizes, clusters.owners[order]), np.take(clusters.sizes, clusters.owners)
    )
    return (
        model.taken(order)
        if is_alike and objective.can_reorder and objective.permits(model, order)
        else model
    )


def _with_matrices(plan: plans.Plan, clusters: Clusters, wanted: Objective, simple: Objective) -> Objective:
    """That of the search. Unless sequences go together, a plain vector can stand for the clusters."""
    model = wanted.template.replace(transition=simple.template.transition)
    if clusters.by:
        return wanted.carried_to(model, {"start", "emission"}, plan.pseudocount)
    initial = np.ones(model.n_states) if clusters.follows_transition else clusters.initial
    return wanted.carried_to(
        model.replace(start=Vector(initial / initial.sum())), {"emission"}, plan.pseudocount
    )


def _distinct(sample: LocalCorpus, model: Core) -> LocalCorpus:
    """With a weight in the place of equal sequences, which are most of a panel of a few symbols."""
    data = sample.data
    if data.known is not None or not (repeats := repeats_in(data.values, model.emission.inputs)):
        return sample
    first_of: dict[bytes, int] = {}
    parts = enumerate(np.split(repeats.codes, data.offsets[1:-1]))
    firsts = [first_of.setdefault(codes.tobytes(), number) for number, codes in parts]
    kept = np.unique(firsts)
    return LocalCorpus(data.taken(kept).replace(weights=group_sums(firsts, data.weights)[kept]))


def _improved(race: Race, runs: Runs, starts: _Starts, counts: Floats, rng: np.random.Generator) -> Runs:
    """Each round looks around the highest peak that has not had its turn."""
    grafts, idle, visited = starts.grafts(), 0, [np.inf]
    patience = _PATIENCE * (1 + 2 * bool(grafts and isinstance(race.evaluate, InLanes)))
    for _ in range(_ROUNDS):
        # If no start came to the leader by itself, the peaks are many, and a higher one may be further off.
        if idle >= patience * (1 + (not runs.arrivals[0])) or effort().is_late():
            break
        place = int((abs(runs.scores[:, None] - visited).min(axis=1) > _DISTINCT).argmax())
        origin, before = race.run(runs, place), runs.scores[0]
        visited.append(origin.score)
        resorted = starts.resorted(starts.labels_of(origin.model), counts) if idle < _PATIENCE else ()
        for others, heats in (
            (list(resorted), _HEATS),
            (list(grafts.of(origin, rng)) if grafts else [], _GRAFT_HEATS),
        ):
            if others and len(rivals := race.rivals(race.models(others))):
                runs = race.ranked(runs, race.heats(rivals, heats, SAME_PEAK, fewest=3))
        idle = 0 if runs.scores[0] > before + _DISTINCT else idle + 1
    return runs


def search(
    plan: plans.Plan, survey: Survey, n_starts: int | None, rng: np.random.Generator, on_step: OnStep
) -> stages.Leaders:
    wanted, simple, whole = stages.setting_for(plan, survey)
    assert plan.clusters
    objective, n_made = _with_matrices(plan, plan.clusters, wanted, simple), n_starts or _STARTS
    sample = whole if plan.clusters.by else _distinct(whole, wanted.template).suited_to(objective.template)
    race = Race(_rough_evaluator(objective, sample), on_step)
    with survey.placing_errors():
        starts = _Starts(plan, objective, sample, rng)
        counts, models = starts.counts(), list[Core]()
        n_tries = n_made + _TRIED_UNITS // starts.n_units
        sortings, tries = _sortings(counts, starts.n_clusters, rng, n_tries)
        for labels in sortings[:n_made]:
            if not (models and effort().is_late()):
                models.append(starts.model(labels, len(models) % 2 == 0))
        # If there are fewer sortings than starts, each stands for its share of the rest.
        repeats = 1 + max(n_made - len(sortings), 0) * tries[: len(models)] // n_tries
        runs = race.heats(race.entered(race.models(models), repeats), _HEATS, SAME_PEAK)
        runs = _improved(race, runs, starts, counts, rng)
        found = [
            wanted.template.replace(
                emission=own.emission, transition=transition_like(wanted, moves, whole.data)
            )
            for own in (run.model for run in stages.best_of(race, runs)[:_FINALISTS])
            for moves in [own.transition.given + _SPILT / 100 * np.asarray(plan.allowed)]
        ]
        arrivals, race = runs.arrivals[: len(found)], Race(evaluator_for(wanted, whole), on_step)
        runs = race.heats(
            race.entered(race.models(list(map(wanted.constrained, found))), arrivals), _HEATS, SAME_PEAK
        )
    best = [run.relabelled(_largest_first(run, starts.clusters)) for run in stages.best_of(race, runs)]
    return stages.Leaders(wanted, best, survey.whole, survey.n_counted, int(repeats.sum()))
