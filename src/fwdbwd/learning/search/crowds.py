"""Crowds of starts for short Gaussian data, which cost next to nothing while they are mere numbers."""

from typing import Any

import numpy as np

from fwdbwd.inference.core import Core
from fwdbwd.learning.em import Run
from fwdbwd.learning.lanes.gaussian import Crowd, GaussianLanes

_CELLS = 1 << 16  # rows times states times starts
_FEWEST, _MOST, _KEPT = 16, 192, 6
_KEPT_AT_RANDOM = 2
_PER_START = 4  # of the search
_STARTS_PER_CROWD = 10  # of the search, for each affordable crowd in a later round
_REROUTED = 8
_NEEDED = 15.0  # in log-likelihood; a state that adds less may be better used in many other ways
_SETTLING = 8  # iterations, for the others to take over a state's steps
_NEVER = 1e-90  # a chance that EM cannot raise in that time


def _at_random(lanes: GaussianLanes, number: int, rng: np.random.Generator) -> Crowd:
    overall: Any = lanes.objective.constraints.model
    size = overall.n_states
    sticky = 0.8 * rng.integers(2, size=(number, size, 1))
    habits = np.tile(np.eye(size), (number, 1, 1))
    habits[::3, :2] = habits[0, 1::-1]  # in a third of them, two states take turns
    means = lanes.x[rng.integers(len(lanes.x), size=(number, size))]
    return Crowd(
        np.full((number, size), 1 / size),
        sticky * habits + (1 - sticky) * rng.dirichlet(np.ones(size), (number, size)),
        np.where(np.isnan(means), overall.emission.form.means, means),
        overall.emission.form.deviations**2 * 10 ** rng.uniform(-2, 0, (number, size, 1)),
    )


def _rerouted(leader: Crowd, number: int, rng: np.random.Generator) -> Crowd:
    """The same states with other ways between them. Each set of moves that are never made has its peak."""
    crowd = leader.taken(np.zeros(number, np.intp))
    size = crowd.initial.shape[1]
    stays = 0.95 * crowd.moves * np.eye(size)
    ways = rng.exponential(size=stays.shape) ** 3 * (1 - np.eye(size)) + 1e-3
    moves = stays + (1 - stays.sum(axis=2, keepdims=True)) * ways / ways.sum(axis=2, keepdims=True)
    return crowd._replace(initial=rng.dirichlet(np.full(size, 0.5), number), moves=moves)


def _each_without_a_state(leader: Crowd) -> Crowd:
    """Model k is the leader with no way into state k."""
    size = leader.initial.shape[1]
    crowd = leader.taken(np.zeros(size, np.intp))
    is_open = np.where(np.eye(size, dtype=bool), _NEVER, 1)
    moves = (crowd.moves + 0.01) * is_open[:, None]
    return crowd._replace(initial=is_open / (size - 1), moves=moves / moves.sum(axis=2, keepdims=True))


def _with_state_reused(
    lanes: GaussianLanes, rests: Crowd, spare: int, number: int, rng: np.random.Generator
) -> Crowd:
    """The spare state shares another's steps: for long stretches, in turns, or at random."""
    initial, moves, means, variances = rests.taken(np.full(number, spare))
    size = initial.shape[1]
    each = np.arange(number)
    is_narrow = each % 2 == 0
    opens = each % 12 == 0
    values = lanes.x[np.where(opens, 0, rng.integers(len(lanes.x), size=number))]
    misfits = np.nan_to_num((values[:, None] - means) ** 2 / variances).sum(axis=2)
    misfits[:, spare] = np.inf
    shared = misfits.argmin(axis=1)

    towards = np.nan_to_num(values - means[each, shared])
    means[:, spare] = means[each, shared] + towards * np.where(is_narrow, 1, 0.3)[:, None]
    narrowing = 10 ** np.where(is_narrow, rng.uniform(-1.4, -0.2, number), rng.uniform(-0.2, 0.2, number))
    variances[:, spare] = variances[each, shared] * narrowing[:, None]

    shares = np.where(is_narrow, 0.1, 0.5)
    moves[:, spare] = moves[each, shared]
    staying = moves[each, shared, shared]
    moves[:, :, spare] = moves[each, :, shared] * shares[:, None]
    moves[each, :, shared] *= 1 - shares[:, None]
    memories = np.where(
        is_narrow, rng.choice([0, 0.4, 0.8], number), rng.choice([-0.98, -0.9, 0, 0.9], number)
    )
    for source, pull in (spare, 1 - shares), (shared, -shares):
        moves[each, source, spare] += staying * memories * pull
        moves[each, source, shared] -= staying * memories * pull
    initial[:] = 1 / size
    initial[opens] = 0.99 * np.eye(size)[spare] + 0.01 / size
    return Crowd(initial, 0.98 * moves + 0.02 / size, means, variances)


class Crowds:
    """Each gives the winners of a race, which have yet to converge."""

    def __init__(self, lanes: GaussianLanes, n_states: int, rng: np.random.Generator) -> None:
        self._lanes = lanes
        self._rng = rng
        self._affordable = min(_CELLS // (len(lanes.x) * n_states), _MOST)

    def _winners(self, crowds: list[Crowd], count: int) -> list[Core]:
        return self._lanes.best_of(Crowd(*map(np.concatenate, zip(*crowds, strict=True))), count)

    def _at_random(self, n_starts: int) -> Crowd:
        return _at_random(self._lanes, min(self._affordable, _PER_START * n_starts), self._rng)

    def first(self, leader: Run, n_starts: int) -> list[Core]:
        """Of starts at random and near the leader; most are near it if it can spare a state."""
        if self._affordable < _FEWEST:
            return []
        lanes, rng = self._lanes, self._rng
        own = lanes.crowd_of([leader.model])
        crowds = [self._at_random(n_starts), _rerouted(own, _REROUTED, rng)]
        rests, scores = lanes.climbed(_each_without_a_state(own), _SETTLING)
        spare = int(scores.argmax())
        if scores[spare] > leader.history[-1] - _NEEDED:
            crowds.append(_with_state_reused(lanes, rests, spare, 2 * self._affordable, rng))
        return self._winners(crowds, _KEPT)

    def further(self, origin: Run, n_starts: int) -> list[Core]:
        """Of starts in which any one state is put to another use, and of starts at random.

        Those race by themselves, as they would fall behind the ones that begin near a peak.
        """
        if self._affordable < _FEWEST:
            return []
        lanes, rng = self._lanes, self._rng
        own = lanes.crowd_of([origin.model])
        rests, _ = lanes.climbed(_each_without_a_state(own), _SETTLING)
        size = origin.model.n_states
        each = self._affordable * n_starts // (_STARTS_PER_CROWD * size) + 1
        crowds = [_with_state_reused(lanes, rests, spare, each, rng) for spare in range(size)]
        near = self._winners([*crowds, _rerouted(own, _REROUTED, rng)], _KEPT)
        return near + self._winners([self._at_random(n_starts)], _KEPT_AT_RANDOM)
