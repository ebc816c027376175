"""The search for many short sets of Gaussian data at once, in which the models stay plain numbers.

It has the rounds of a single search, and draws all its rivals from crowds. Each set has its own random
numbers and its own patience, so its result does not depend on the others.
"""

from collections.abc import Callable

import numpy as np

from fwdbwd.learning.climbing.runs import Run, start_run
from fwdbwd.learning.search import race
from fwdbwd.learning.search.crowds import Crowds, suit_crowds
from fwdbwd.learning.search.gaussian import GaussianLanes
from fwdbwd.learning.search.packed import Chores, Packed
from fwdbwd.learning.search.starts import Starts
from fwdbwd.parameters.declarations import Indices

_ROUNDS = (30, 2), (100, 2)  # iterations, then models kept
_FIRST_ROUND, _OPENING_ROUND = 15, 15
_AGREEING_ON_LONG_DATA = 2  # starts; crowds cost much there, and seldom beat a peak that two have found
_LOOSENED = 1e-4


class Trace:
    """One sequence with its starts. It has two or more states, which nothing tells apart."""

    def __init__(self, lanes: GaussianLanes, rng: np.random.Generator, n_starts: int) -> None:
        self.lanes = lanes
        self.rng = rng
        template = lanes.objective.template
        starts = Starts(lanes.corpus.data, template, lanes.objective, rng)
        self.starts = lanes.packed(starts.models(starts.fresh() for _ in range(n_starts))).numbers


class _JointSearch:
    """Its entries come longest first. Peaks are sound models, by owner and then best first."""

    def __init__(self, entries: list[Trace], chores: Chores) -> None:
        self._lanes = [entry.lanes for entry in entries]
        n_starts = len(entries[0].starts)
        self._crowds = Crowds(self._lanes, [entry.rng for entry in entries], n_starts)
        self._climber = self._crowds.climber
        self._climber.chores = chores
        self._size = self._lanes[0].objective.constraints.model.n_states
        numbers = np.concatenate([entry.starts for entry in entries])
        self._starts = self._climber.unscored(numbers, np.arange(len(entries)).repeat(n_starts), arrivals=1)

    def _climbed(self, models: Packed, iterations: int, tol: float = race.ROUND_TOL) -> Packed:
        return self._climber.sound(self._climber.climbed(models, iterations, tol))

    def _race(self, models: Packed) -> Packed:
        for iterations, kept in _ROUNDS:
            models = self._climbed(models, iterations).leading(kept, race.SAME_PEAK)
        return models

    def _peaks(self, models: Packed, owners: Indices) -> Packed:
        """The leaders of these owners are climbed until it is clear that they will not collapse."""
        while True:
            models = models.leading(race.HIGH_PEAKS, race.SAME_PEAK)
            is_new = (np.diff(models.owners, prepend=-1) != 0) & np.isin(models.owners, owners)
            if not is_new.any():
                return models
            leaders = self._climbed(models.taken(is_new), race.LAST_ROUND, race.LAST_ROUND_TOL)
            models = leaders.joined(models.taken(~is_new))
            owners = np.setdiff1d(owners, leaders.owners)

    def _other_openings(self, leaders: Packed) -> Packed:
        """A sequence has a peak for each state that it may begin in."""
        size, n_leaders = self._size, len(leaders.owners)
        crowd = self._climber.crowd_of(leaders.numbers.repeat(size, axis=0))
        openings = np.tile(np.eye(size).clip(race.NEXT_TO_NONE), (n_leaders, 1))
        crowd = crowd._replace(initial=openings, moves=crowd.moves + _LOOSENED / size)
        return self._climbed(self._climber.packed(crowd, leaders.owners.repeat(size)), _OPENING_ROUND)

    def leaders(self, on_round: Callable[[], None]) -> Packed:
        """A set has none if all its starts collapse."""
        everyone = np.arange(len(self._lanes))
        starts = self._climber.climbed(self._starts, _FIRST_ROUND, race.ROUND_TOL)
        peaks = self._peaks(self._race(starts), everyone)
        affordable = np.array([race.affordable_rounds(len(each.x), self._size) for each in self._lanes])
        is_long = np.array([not suit_crowds(each) for each in self._lanes])
        enough = np.where(is_long, _AGREEING_ON_LONG_DATA, race.FEWEST_AGREEING)
        best = np.full(len(self._lanes), -np.inf)
        idle = np.zeros(len(self._lanes), np.intp)  # rounds since the last gain
        for number in range(race.MOST_ROUNDS):
            on_round()
            owners, firsts, n_peaks = np.unique(peaks.owners, return_index=True, return_counts=True)
            has_gained = peaks.scores[firsts] > best[owners] + race.WORTHWHILE
            best[owners] = peaks.scores[firsts]
            idle[owners] = rounds = np.where(has_gained, 0, idle[owners] + 1)
            agree = peaks.arrivals[firsts] >= enough[owners]
            goes_on = rounds < np.where(agree, 1, affordable[owners])
            if not goes_on.any():
                break
            origins = peaks.taken((firsts + race.origin_rank(rounds, n_peaks))[goes_on])
            settled = set(owners[agree & is_long[owners]].tolist())
            rivals = self._crowds.further(origins) if number else self._crowds.first(origins, settled)
            peaks = self._peaks(peaks.joined(self._race(rivals)), origins.owners)
        rivals = self._other_openings(peaks.leading(1, race.SAME_PEAK))
        return self._peaks(peaks.joined(rivals), everyone).leading(1, race.SAME_PEAK)


def best_of_each(entries: list[Trace], chores: Chores, on_round: Callable[[], None]) -> dict[Trace, Run]:
    """For those that have a sound peak. Some of the chores may be left."""
    entries = sorted(entries, key=lambda entry: -len(entry.lanes.x))
    runs: dict[Trace, Run] = {}
    leaders = _JointSearch(entries, chores).leaders(on_round)
    for owner, numbers, _, arrivals in zip(*leaders, strict=True):
        lanes = entries[owner].lanes
        run = runs[entries[owner]] = start_run(lanes.corpus, lanes.objective, lanes.unpacked(numbers))
        run.arrivals = int(arrivals)
    return runs
