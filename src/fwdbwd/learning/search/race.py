"""A race between runs: short climbs in heats, with the best carried on. Each set of data has a winner."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fwdbwd.inference.core import Core
from fwdbwd.learning.climbing.axes import Axes
from fwdbwd.learning.climbing.bounds import ways_in, widened
from fwdbwd.learning.climbing.effort import effort
from fwdbwd.learning.climbing.engine import ByEngine
from fwdbwd.learning.climbing.loop import Runs, Stop, climb
from fwdbwd.learning.climbing.points import Models, Need
from fwdbwd.learning.climbing.runs import OnStep, Run
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats

Bars = float | Floats  # the score that a run must hope to reach: for all the sets, or for each
SAME_PEAK = 1e-2
WITHIN_REACH = 5.0  # in log-likelihood; a run that is this close may yet leave a plateau and win
PATIENCE = 200  # steps; with more, a search is slower and passes over fewer late winners
_NEXT_IN_LINE = 20.0  # in log-likelihood
_SECONDS_BETWEEN_REPORTS = 0.02
_ALIKE = 0.03  # relative, of the steps in each state
_LAST_HEAT = 300  # iterations


class Heat(NamedTuple):
    iterations: int
    kept: float  # as a share of those that entered the race
    patience: float = np.inf  # a run gives up if so many steps like its latest would not catch the leader
    tie: float = 0  # those that are less far behind this race's first are kept as well


def ranks_of(runs: Runs) -> Indices:
    """Of ranked runs, each one's place among its owner's."""
    return np.arange(len(runs)) - runs.owners.searchsorted(runs.owners)


def leaders_of(runs: Runs) -> Runs:
    """Of ranked runs."""
    return runs[ranks_of(runs) == 0]


def have_gained(before: Runs, after: Runs, worthwhile: Floats) -> NDArray[np.bool]:
    """Of each set's leader, then and now."""
    is_higher = after.scores >= before.scores + worthwhile
    return np.asarray(is_higher | (before.is_degenerate > after.is_degenerate))


def are_twins(steps: Floats, others: Floats) -> NDArray[np.bool]:
    """Runs on their way to one peak differ in score until they converge, but share out the steps alike."""
    steps, others = np.sort(steps), np.sort(others)
    return np.asarray((abs(steps - others) <= _ALIKE * others).all(axis=-1))


def with_twins(runs: Runs) -> Runs:
    """Of ranked runs, those dropped on their way to the leader's peak count as having come to it."""
    firsts = runs.owners.searchsorted(runs.owners)
    hopes = runs.scores + PATIENCE * runs.gains_over(2) / 2 + SAME_PEAK
    is_twin = (runs.stops != Stop.CONVERGED) & (hopes > runs.scores[firsts]) & (ranks_of(runs) > 0)
    is_twin &= are_twins(runs.steps, runs.steps[firsts])
    np.add.at(runs.arrivals, firsts[is_twin], runs.arrivals[is_twin])
    return runs[~is_twin]


class Race:
    """Ranked runs lie by their owners. Each owner's are distinct, with the sound and the high first."""

    def __init__(self, evaluate: ByEngine, on_step: OnStep, axes: Axes | None = None) -> None:
        self.evaluate = evaluate
        self.n_sets = len(evaluate.corpora)
        self._axes = axes or evaluate.objective.rough_axes
        self._on_step = on_step
        self._due = 0.0
        self._may_be_bounded = any(ways_in(evaluate.objective.template.emission, {}))

    def models(self, models: Sequence[Core], owner: int = 0) -> Models:
        return Models.of(self.evaluate.layout, list(map(self.evaluate.objective.as_believed, models)), owner)

    def entered(self, models: Models, arrivals: ArrayLike = 1) -> Runs:
        """Data that one of them cannot give is refused."""
        evaluate, points = self.evaluate, self.evaluate(models, self._need)
        if (is_lost := np.isnan(points.scores)).any():
            models = models[np.arange(len(models))]  # a copy
            for place, owner in zip(np.flatnonzero(is_lost), models.owners[is_lost], strict=True):
                model = evaluate.layout.model(models.values[place], models.likes[place])
                wider = widened(model, evaluate.objectives[owner], evaluate.corpora[owner])
                models.values[place] = evaluate.layout.row(wider)
            points = evaluate.scored(models, self._need)
        return Runs.at(points, arrivals)

    def rivals(self, models: Models) -> Runs:
        """Runs that are not independent of the leader. Those that cannot give the data are left out."""
        points = self.evaluate(models, self._need)
        return Runs.at(points[np.isfinite(points.scores)], 0)

    @property
    def _need(self) -> Need:
        return Need.UPDATES if self._axes.is_monotone else Need.ALL

    def run(self, runs: Runs, place: int) -> Run:
        return Run(self.evaluate, runs[np.array([place])])

    def bars_of(self, runs: Runs) -> Floats:
        """For each set, the best score of a sound run."""
        bars = np.full(self.n_sets, -np.inf)
        np.maximum.at(bars, runs.owners[~runs.is_degenerate], runs.scores[~runs.is_degenerate])
        return bars

    def advance(
        self, runs: Runs, iterations: int, tol: float, patience: float = np.inf, bars: Bars = -np.inf
    ) -> Runs:
        least = np.maximum(self.bars_of(runs), bars)

        def judged(live: Runs) -> None:
            if time.monotonic() > self._due:
                self._on_step(
                    self.run(live, int(np.where(live.is_degenerate, -np.inf, live.scores).argmax()))
                )
                self._due = time.monotonic() + _SECONDS_BETWEEN_REPORTS
            if patience < np.inf:
                hopes = live.scores + patience * live.gains_over(2) / 2 + WITHIN_REACH
                is_behind = (hopes < least[live.owners]) & (live.n_updates > 1) & (live.stops == 0)
                live.stops[is_behind] = Stop.OUTRUN

        runs = climb(self.evaluate, self._axes, runs, iterations, tol, judged, is_race=True)
        if len(runs):
            runs.is_degenerate = self.evaluate.are_degenerate(runs)
        return runs

    @staticmethod
    def ranked(*batches: Runs) -> Runs:
        """Runs that have found the same peak count as one, or they would crowd out slower ones."""
        runs = Runs.joined([each for each in batches if len(each)] or batches[:1])
        order = np.lexsort((-runs.scores, runs.is_degenerate, runs.owners))
        owners, scores = runs.owners[order], runs.scores[order]
        is_new = np.ones(len(order), bool)
        is_new[1:] = (owners[1:] != owners[:-1]) | (abs(scores[:-1] - scores[1:]) > SAME_PEAK)
        (firsts,) = is_new.nonzero()
        distinct = runs[order[firsts]]
        distinct.arrivals = np.add.reduceat(runs.arrivals[order], firsts)
        return distinct

    def heats(
        self, runs: Runs, heats: Sequence[Heat], tol: float, bars: Bars = -np.inf, fewest: int = 1
    ) -> Runs:
        """All the runs, ranked. fewest: that each set keeps from heat to heat."""
        n_entered = np.bincount(runs.owners, minlength=self.n_sets)
        dropped, is_going = [], np.ones(len(runs), bool)
        for heat in heats:
            if is_going.any():
                runs[is_going] = self.advance(runs[is_going], heat.iterations, tol, heat.patience, bars)
            runs = self.ranked(runs)
            is_kept = ranks_of(runs) < np.maximum(np.rint(heat.kept * n_entered), fewest)[runs.owners]
            is_kept |= abs(runs.scores[runs.owners.searchsorted(runs.owners)] - runs.scores) < heat.tie
            dropped.append(runs[~is_kept])
            runs = runs[is_kept]
            best = self.bars_of(runs)
            is_going = (runs.stops == Stop.MAX_ITER) & ~(runs.is_degenerate & (best > -np.inf)[runs.owners])
            bars = np.maximum(bars, best)
        return self.ranked(runs, *dropped)

    def polished(self, runs: Runs, tol: float, together: int, bars: Bars = -np.inf) -> Runs:
        """Climb the leaders of ranked runs, until it is clear that they will not collapse.

        together: how many of each set's go at once, so that the next are ready if its leader does.
        """
        least = np.broadcast_to(bars, self.n_sets)
        while True:
            firsts = runs.owners.searchsorted(runs.owners)
            is_open = ~(runs.is_polished | runs.is_degenerate)
            has_hope = is_open & ((runs.stops == Stop.MAX_ITER) | (runs.scores >= least[runs.owners]))
            is_near = (ranks_of(runs) < together) & (runs.scores > runs.scores[firsts] - _NEXT_IN_LINE)
            if not (is_due := has_hope[firsts] & is_open & is_near).any():
                return runs
            runs[is_due] = self.advance(runs[is_due], _LAST_HEAT, tol, PATIENCE, bars)
            runs.is_polished[is_due] = True
            if self._may_be_bounded and not effort().is_late():
                for place in np.flatnonzero(is_due).tolist():
                    runs.is_degenerate[place] |= bool(self.run(runs, place).jumping_bound)
            runs = self.ranked(runs)
