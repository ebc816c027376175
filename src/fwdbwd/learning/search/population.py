"""A genetic search among high peaks that differ, for when no move of one or two states leads higher.

With several states, the best peak often shares out the steps in quite another way than the next best.
So the lesser peaks are improved too, and lend each other their states.
"""

from itertools import cycle

import numpy as np

from fwdbwd.engine.scratch import matrix_product
from fwdbwd.inference.core import Core
from fwdbwd.learning.climbing.chains import Chains
from fwdbwd.learning.climbing.effort import effort
from fwdbwd.learning.climbing.loop import Runs
from fwdbwd.learning.objective import Objective
from fwdbwd.learning.search.exchanges import Peak, beside_the_best
from fwdbwd.learning.search.guesses import IN_TURNS, moving_average
from fwdbwd.learning.search.neighbourhood import Neighbourhood
from fwdbwd.learning.search.race import SAME_PEAK, Heat, Race, have_gained, leaders_of
from fwdbwd.learning.search.starts import Guess
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats

_WORK = 1 << 26  # rows times parameters times offspring without a gain, for each state past the first few
_FEW_STATES, _MANY_STATES = 4, 9
_FEWEST = 64  # offspring that are worth a population
_MOST = 192  # for each of those states, times their number or 2, as the peaks multiply with them
_WITHOUT_UPDATE = 3  # times the cost of an offspring, if its start and its climb need gradients
_MEMBERS, _GENERATION = (4, 32), (16, 64)  # ranges, within which each grows with the patience
_HEATS = Heat(10, 1 / 2), Heat(15, 1 / 4), Heat(60, 1 / 4)
_DISTINCT = 0.05  # of the steps, which a member must place otherwise than each higher one does
_FAVOUR = 1.5  # a power, by which the higher members are parents more often
_NOISE = 2.0, 10.0  # the range of its deviation, in one step's log-evidence
_SHORTEST = 0.1  # of an average state's steps, for a stretch that gets a state of its own
_TRACE = 1e-9  # of weight, so that no state is left with no steps


def affordable_offspring(objective: Objective, n_rows: Indices) -> Indices:
    """How many a population may have without a gain, on each set of data; 0 if it is not worth having."""
    template = objective.template
    n_extra = np.clip(template.n_states, _FEW_STATES, _MANY_STATES) - _FEW_STATES
    costs = n_rows * max(objective.n_parameters, 1) * (1 if objective.has_update else _WITHOUT_UPDATE)
    counts = n_extra * np.minimum(_WORK // costs, _MOST * max(n_extra, 2))
    return np.asarray(
        counts * (counts >= _FEWEST) * (Chains.takes(template) and not template.emission.memory)
    )


def _are_distinct(probs: Floats, others: Floats) -> bool:
    shared = matrix_product(probs, others, True).max(axis=1).sum()
    return bool(shared < (1 - _DISTINCT) * np.einsum("nk,nk->", probs, probs))


class Population:
    """Of one of a race's sets of data. patience: how many offspring it may have without a gain."""

    def __init__(self, race: Race, owner: int, starts: Neighbourhood, patience: int) -> None:
        self._race, self._owner, self._starts, self._patience = race, owner, starts, patience
        self._rng, self._size = starts.rng, int(np.clip(patience // 16, *_MEMBERS))
        self._members: list[Peak] = []  # the highest first

    def _admit(self, runs: Runs, leader: Runs) -> None:
        """Of ranked runs. Each takes the place of the lower members that are like it."""
        are_peers = (runs.owners == self._owner) & (runs.is_degenerate <= leader.is_degenerate[self._owner])
        scores = [each.score for each in self._members]
        lowest = scores[-1] if len(self._members) == self._size else -np.inf
        new = [
            self._starts.peak_of(self._race.run(runs, place))
            for place in np.flatnonzero(are_peers & (runs.scores > lowest))[: self._size].tolist()
            if (abs(runs.scores[place] - np.array(scores)) > SAME_PEAK).all()
        ]
        candidates, self._members = sorted(self._members + new, key=lambda each: -each.score), []
        for peak in candidates:
            if len(self._members) == self._size:
                break
            if all(_are_distinct(peak.probs, own.probs) for own in self._members):
                self._members.append(peak)

    def _crossed(self, parent: Peak) -> Guess:
        """With another member's states in one region, where the two disagree."""
        from scipy.optimize import linear_sum_assignment

        rng, size = self._rng, len(parent.counts)
        theirs = self._members[rng.integers(len(self._members))].probs
        overlaps = matrix_product(parent.probs, theirs, True)
        order = linear_sum_assignment(overlaps, maximize=True)[1]
        theirs, overlaps = theirs[:, order], overlaps[:, order]
        contested = (overlaps + overlaps.T) * (1 - np.eye(size)) + _TRACE
        is_taken, odds = np.zeros(size, bool), contested.sum(axis=0)
        for _ in range(1 + rng.integers(size // 2)):
            is_taken[rng.choice(size, p=odds / odds.sum())] = True
            odds = contested[is_taken].sum(axis=0) * ~is_taken
        taken, kept = theirs * is_taken, (parent.probs + 1e-3 * theirs + _TRACE**2) * ~is_taken
        kept *= ((1 - taken.sum(axis=1)).clip(0) / kept.sum(axis=1))[:, None]
        return Guess(taken + kept + _TRACE, IN_TURNS)

    def _shaken(self, parent: Peak) -> Guess:
        """With noise in the evidence. It lasts for some steps, so that whole visits change their states."""
        rng, (n_rows, size) = self._rng, parent.logs.shape
        window = max(int((n_rows / size) ** rng.random()), 1)
        noise = moving_average(rng.normal(size=(n_rows, size)), window) * window**0.5 * rng.uniform(*_NOISE)
        return Guess(self._starts.resmoothed(parent, beside_the_best(parent.logs) + noise) + _TRACE, IN_TURNS)

    def _restarted(self, parent: Peak) -> Guess:
        """One state leaves its steps to the others, and takes a stretch of time instead."""
        rng, (n_rows, size) = self._rng, parent.logs.shape
        state, length = rng.integers(size), int(_SHORTEST ** rng.random() * n_rows / size) + 1
        is_spare = np.arange(size) == state
        weights = self._starts.resmoothed(parent, beside_the_best(np.where(is_spare, -np.inf, parent.logs)))
        first = rng.integers(n_rows - length + 1)
        weights[first : first + length] = is_spare
        return Guess(weights + _TRACE, IN_TURNS)

    def _split(self, parent: Peak) -> Guess:
        return self._starts.at_random(parent.probs, narrow=self._rng.random() < 1 / 3)

    def _offspring(self, number: int) -> list[Core]:
        ways = cycle([self._crossed, self._shaken, self._crossed, self._restarted, self._split])
        parents = (len(self._members) * self._rng.random(number) ** _FAVOUR).astype(np.intp)
        return self._starts.models(way(self._members[own]) for way, own in zip(ways, parents, strict=False))

    def bred(self, runs: Runs, worthwhile: Floats, tol: float, last_tol: float) -> Runs:
        """These ranked runs, which are the founders, and the best of each generation."""
        race, latest, idle = self._race, runs, 0
        number = int(np.clip(self._patience // 64 * 8, *_GENERATION))
        while idle < self._patience and not effort().is_late():
            effort().foresee((self._patience - idle) * _HEATS[1].iterations * len(self._starts.values))
            self._admit(latest, before := leaders_of(runs))
            if not self._members:
                break
            rivals = race.rivals(race.models(self._offspring(number), self._owner))
            if not len(rivals):
                break
            latest = race.polished(race.heats(rivals, _HEATS, tol), last_tol, 1, race.bars_of(runs))
            runs = race.ranked(runs, latest[:2])
            if before.is_degenerate[self._owner] > leaders_of(runs).is_degenerate[self._owner]:
                self._members = []  # their scores would keep the sound ones out
            idle = 0 if have_gained(before, leaders_of(runs), worthwhile)[self._owner] else idle + number
        return race.polished(runs, last_tol, 1)
