"""Crowds of starts for short Gaussian data, which cost next to nothing while they are mere numbers."""

from collections.abc import Container, Iterator

import numpy as np

from fwdbwd.learning.search.gaussian import GaussianLanes
from fwdbwd.learning.search.packed import Crowd, Packed
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats

_CELLS = 1 << 16  # rows times states times starts
_FEWEST, _MOST, _KEPT = 16, 192, 6
_KEPT_AT_RANDOM = 2
_PER_START = 4  # of the search
_STARTS_PER_CROWD = 10  # of the search, for each affordable crowd in a later round
_REROUTED = 8
_NEEDED = 15.0  # in log-likelihood; a state that adds less may be better used in many other ways
_SETTLING = 8  # iterations, for the others to take over a state's steps
_TOL = 1e-2
_NEVER = 1e-90  # a chance that EM cannot raise in that time


def _at_random(lanes: GaussianLanes, number: int, rng: np.random.Generator) -> Crowd:
    size = lanes.objective.template.n_states
    sticky = 0.8 * rng.integers(2, size=(number, size, 1))
    habits = np.tile(np.eye(size), (number, 1, 1))
    habits[::3, :2] = habits[0, 1::-1]  # in a third of them, two states take turns
    means = lanes.x[rng.integers(len(lanes.x), size=(number, size))]
    return Crowd(
        np.full((number, size), 1 / size),
        sticky * habits + (1 - sticky) * rng.dirichlet(np.ones(size), (number, size)),
        np.where(np.isnan(means), lanes.pooled.means, means),
        lanes.pooled.deviations**2 * 10 ** rng.uniform(-2, 0, (number, size, 1)),
    )


def _rerouted(leader: Crowd, number: int, rng: np.random.Generator) -> Crowd:
    """The same states with other ways between them. Each set of moves that are never made has its peak."""
    crowd = leader.taken(np.zeros(number, np.intp))
    size = crowd.initial.shape[1]
    stays = 0.95 * crowd.moves * np.eye(size)
    ways = rng.exponential(size=stays.shape) ** 3 * (1 - np.eye(size)) + 1e-3
    moves = stays + (1 - stays.sum(axis=2, keepdims=True)) * ways / ways.sum(axis=2, keepdims=True)
    return crowd._replace(initial=rng.dirichlet(np.full(size, 0.5), number), moves=moves)


def _each_without_a_state(leaders: Crowd) -> Crowd:
    """K models for each leader, of which the kth has no way into state k."""
    n_leaders, size = leaders.initial.shape
    crowd = leaders.taken(np.arange(n_leaders).repeat(size))
    is_open = np.tile(np.where(np.eye(size, dtype=bool), _NEVER, 1), (n_leaders, 1))
    moves = (crowd.moves + 0.01) * is_open[:, None]
    return crowd._replace(initial=is_open / (size - 1), moves=moves / moves.sum(axis=2, keepdims=True))


def _with_state_reused(
    lanes: GaussianLanes, rests: Crowd, spares: Indices, n_each: int, rng: np.random.Generator
) -> Crowd:
    """A spare state shares another's steps: for long stretches, in turns, or at random."""
    spare = spares.repeat(n_each)
    initial, moves, means, variances = rests.taken(spare)
    number, size = initial.shape
    each = np.arange(number)
    is_narrow = each % n_each % 2 == 0
    opens = each % n_each % 12 == 0
    values = lanes.x[np.where(opens, 0, rng.integers(len(lanes.x), size=number))]
    gaps = np.where(np.isnan(values[:, None]), 0, values[:, None] - means)
    misfits = (gaps**2 / variances).sum(axis=2)
    misfits[each, spare] = np.inf
    shared = misfits.argmin(axis=1)

    means[each, spare] = means[each, shared] + gaps[each, shared] * np.where(is_narrow, 1, 0.3)[:, None]
    narrowing = 10 ** np.where(is_narrow, rng.uniform(-1.4, -0.2, number), rng.uniform(-0.2, 0.2, number))
    variances[each, spare] = variances[each, shared] * narrowing[:, None]

    shares = np.where(is_narrow, 0.1, 0.5)
    moves[each, spare] = moves[each, shared]
    staying = moves[each, shared, shared]
    moves[each, :, spare] = moves[each, :, shared] * shares[:, None]
    moves[each, :, shared] *= 1 - shares[:, None]
    memories = np.where(
        is_narrow, rng.choice([0, 0.4, 0.8], number), rng.choice([-0.98, -0.9, 0, 0.9], number)
    )
    for source, pull in (spare, 1 - shares), (shared, -shares):
        moves[each, source, spare] += staying * memories * pull
        moves[each, source, shared] -= staying * memories * pull
    initial[:] = 1 / size
    initial[opens] = 0.99 * np.eye(size)[spare[opens]] + 0.01 / size
    return Crowd(initial, 0.98 * moves + 0.02 / size, means, variances)


class Crowds:
    """For some sets of data, longest first. Each call gives winners of races, which have yet to converge."""

    def __init__(self, lanes: list[GaussianLanes], rngs: list[np.random.Generator], n_starts: int) -> None:
        self.climber = lanes[0].climber_with(lanes[1:])
        self._lanes = lanes
        self._rngs = rngs
        self._n_starts = n_starts
        self._size = lanes[0].objective.constraints.model.n_states
        self._affordable = [min(max(_CELLS // (len(each.x) * self._size), _FEWEST), _MOST) for each in lanes]

    def _packed(self, crowds: list[tuple[int, Crowd]]) -> Packed:
        owners, each = zip(*crowds, strict=True)
        everyone = Crowd(*map(np.concatenate, zip(*each, strict=True)))
        return self.climber.packed(everyone, np.repeat(owners, [len(crowd.initial) for crowd in each]))

    def _winners(self, models: Packed, count: int) -> Packed:
        entered = np.bincount(models.owners)
        for iterations, kept in (7, entered * 2 // 5), (12, entered // 7), (25, 0 * entered):
            models = self.climber.sound(self.climber.climbed(models, iterations, _TOL))
            models = models.leading(np.maximum(kept, count), _TOL)
        return models

    def _at_random(self, owner: int) -> tuple[int, Crowd]:
        number = min(self._affordable[owner], _PER_START * self._n_starts)
        return owner, _at_random(self._lanes[owner], number, self._rngs[owner])

    def _with_rests(self, leaders: Packed) -> Iterator[tuple[int, Crowd, Crowd, Floats]]:
        """Each leader's owner and itself, its K models without a state, and how much lower those score."""
        climber, size = self.climber, self._size
        crowd = climber.crowd_of(leaders.numbers)
        rests = climber.packed(_each_without_a_state(crowd), leaders.owners.repeat(size))
        rests = climber.climbed(rests, _SETTLING, _TOL)
        losses = np.nan_to_num(leaders.scores[:, None] - rests.scores.reshape(-1, size), nan=np.inf)
        for place, owner in enumerate(leaders.owners.tolist()):
            own_rests = climber.crowd_of(rests.numbers[place * size : (place + 1) * size])
            yield owner, crowd.taken([place]), own_rests, losses[place]

    def first(self, leaders: Packed, settled: Container[int] = ()) -> Packed:
        """Of starts at random and near the leaders; most are near one if it can spare a state.

        settled: the owners that get none unless they can spare a state.
        """
        crowds = []
        for owner, leader, rests, losses in self._with_rests(leaders):
            has_a_spare = losses.min() < _NEEDED
            if owner in settled and not has_a_spare:
                continue
            lanes, rng = self._lanes[owner], self._rngs[owner]
            crowds += [self._at_random(owner), (owner, _rerouted(leader, _REROUTED, rng))]
            if has_a_spare:
                spare, number = losses.argmin(axis=0, keepdims=True), 2 * self._affordable[owner]
                crowds.append((owner, _with_state_reused(lanes, rests, spare, number, rng)))
        return self._winners(self._packed(crowds), _KEPT) if crowds else leaders.taken(slice(0))

    def further(self, origins: Packed) -> Packed:
        """Of starts in which any one state is put to another use, and of starts at random.

        Those race by themselves, as they would fall behind the ones that begin near a peak.
        """
        near, at_random = [], []
        for owner, origin, rests, _ in self._with_rests(origins):
            lanes, rng = self._lanes[owner], self._rngs[owner]
            each = self._affordable[owner] * self._n_starts // (_STARTS_PER_CROWD * self._size) + 1
            near.append((owner, _with_state_reused(lanes, rests, np.arange(self._size), each, rng)))
            near.append((owner, _rerouted(origin, _REROUTED, rng)))
            at_random.append(self._at_random(owner))
        winners = self._winners(self._packed(near), _KEPT)
        return winners.joined(self._winners(self._packed(at_random), _KEPT_AT_RANDOM))


def suit_crowds(lanes: GaussianLanes) -> bool:
    """Whether the data is so short that a single fit gains by them."""
    return _CELLS // (len(lanes.x) * lanes.objective.constraints.model.n_states) >= _FEWEST
