"""Crowds of starts for short data, which cost next to nothing while they are mere numbers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fwdbwd.data.values import Values, objects
from fwdbwd.learning.climbing.lanes import InLanes
from fwdbwd.learning.climbing.loop import Runs
from fwdbwd.learning.climbing.points import Models, Need
from fwdbwd.learning.climbing.runs import Run
from fwdbwd.learning.search.race import Heat, Race, ranks_of
from fwdbwd.learning.search.starts import Starts
from fwdbwd.parameters.declarations import Indices
from fwdbwd.parameters.part import parts_of
from fwdbwd.support.checks import Floats

_CELLS = 1 << 16  # rows times states times starts
_FEWEST, _MOST, _KEPT = 16, 192, 6
_KEPT_AT_RANDOM = 2
_PER_START, _REUSES_PER_START = 4, 16  # the most in a first crowd, for each start of the search
_STARTS_PER_CROWD = 10  # of the search, for each affordable crowd in a later round
_REROUTED = 8
_NEEDED = 15.0  # in log-likelihood; a state that adds less may be better used in many other ways
_SETTLING = 8  # iterations, for the others to take over a state's steps
_HEATS = Heat(7, 2 / 5), Heat(12, 1 / 7), Heat(25, 0)
_TOL = 1e-2
_NEVER = 1e-70  # a chance that EM cannot raise in that time
_SEEDS = 64  # rows, on which narrow states are centred
_BREADTHS = -2.3, 0.0  # the powers of ten of the weight that such a state gives to all the other rows


class _Crowd(NamedTuple):
    initial: Floats  # (n, K)
    moves: Floats  # (n, K, K)
    values: Floats  # (n, layout.size), of which the emission's count

    def taken(self, models: Any) -> "_Crowd":
        return _Crowd(*(own[models] for own in self))


def _rerouted(leader: _Crowd, rng: np.random.Generator) -> _Crowd:
    """The same states with other ways between them. Each set of moves that are never made has its peak."""
    crowd = leader.taken(np.zeros(_REROUTED, np.intp))
    size = crowd.initial.shape[1]
    stays = 0.95 * crowd.moves * np.eye(size)
    ways = rng.exponential(size=stays.shape) ** 3 * (1 - np.eye(size)) + 1e-3
    moves = stays + (1 - stays.sum(axis=2, keepdims=True)) * ways / ways.sum(axis=2, keepdims=True)
    return crowd._replace(initial=rng.dirichlet(np.full(size, 0.5), _REROUTED), moves=moves)


def _each_without_a_state(leaders: _Crowd) -> _Crowd:
    """K models for each leader, of which the kth has no way into state k."""
    n_leaders, size = leaders.initial.shape
    crowd = leaders.taken(np.arange(n_leaders).repeat(size))
    is_open = np.tile(np.where(np.eye(size, dtype=bool), _NEVER, 1), (n_leaders, 1))
    moves = (crowd.moves + 0.01) * is_open[:, None]
    return crowd._replace(initial=is_open / (size - 1), moves=moves / moves.sum(axis=2, keepdims=True))


def _shared(crowd: _Crowd, spares: Indices, hosts: Indices, shares: Floats, memories: Floats) -> Floats:
    """Moves in which each spare state takes a share of its host's steps.

    memories: near 1 for long stretches, near -1 for turns, and 0 for steps at random.
    """
    moves, each = crowd.moves, np.arange(len(spares))
    moves[each, spares] = moves[each, hosts]
    staying = moves[each, hosts, hosts]
    moves[each, :, spares] = moves[each, :, hosts] * shares[:, None]
    moves[each, :, hosts] *= 1 - shares[:, None]
    for source, pull in (spares, 1 - shares), (hosts, -shares):
        moves[each, source, spares] += staying * memories * pull
        moves[each, source, hosts] -= staying * memories * pull
    return np.asarray(0.98 * moves + 0.02 / moves.shape[1])


class Crowds:
    """For a cheap family with an M-step, and states that nothing tells apart."""

    def __init__(self, race: Race, evaluate: InLanes, starts: Sequence[Starts]) -> None:
        self._race, self._evaluate, self._starts = race, evaluate, starts
        layout = evaluate.layout
        self._size = size = layout.template.n_states
        own = [key for key, each in layout.parameters.items() if key[0] == "emission" and each.state_axes]
        entries = (layout.spans[key].start + layout.parameters[key].entries.reshape(size, -1) for key in own)
        self._entries = np.hstack([np.empty((size, 0), np.intp), *entries])  # of each state, in a row
        affordable = _CELLS // (size * np.array([corpus.n_rows for corpus in evaluate.corpora]))
        self.suit = affordable >= _FEWEST  # the sets that are short enough to gain
        self._affordable = affordable.clip(_FEWEST, _MOST).tolist()

    @staticmethod
    def of(race: Race, starts: Sequence[Starts]) -> "Crowds | None":
        evaluate, objective = race.evaluate, race.evaluate.objective
        if not (isinstance(evaluate, InLanes) and evaluate.is_cheap and evaluate.chains.is_complete):
            return None
        by_column = any(part.states_of for _, _, part in parts_of(objective.template))
        if by_column or starts[0].states_differ or not (objective.has_update and objective.learns_emission):
            return None
        return Crowds(race, evaluate, starts)

    def _crowd_of(self, values: Floats) -> _Crowd:
        initial, moves = np.hsplit(self._evaluate.chains.probabilities(values).T, [self._size])
        return _Crowd(initial, moves.reshape(-1, self._size, self._size), values)

    def _entered(self, crowd: _Crowd, owners: Indices) -> Runs:
        likes = objects([each.template for each in self._evaluate.objectives])[owners]
        runs = Runs.at(
            self._evaluate(Models(self._evaluate.chains.filled(*crowd), likes, owners), Need.UPDATES), 0
        )
        if self._evaluate.layout.constraints.imposed:  # an update brings them into line
            runs = Runs.at(self._evaluate(runs.with_values(runs.updated), Need.UPDATES), 0)
        runs.plain_updates[:] = sum(heat.iterations for heat in _HEATS)
        return runs

    def _narrow(self, owner: int, x: Values, seeds: Indices) -> Floats:
        """A model for each row of seeds, whose states each rest mostly on that row of x."""
        starts, stack = self._starts[owner], self._evaluate.stacks.of(len(seeds))
        objective = self._evaluate.objectives[owner]
        breadths = 10 ** starts.rng.uniform(*_BREADTHS, seeds.size)
        weights = ((np.arange(len(x))[:, None] == seeds.T.ravel()) + breadths / len(x)) * len(x)
        values = np.tile(self._evaluate.layout.row(starts.template), (len(seeds), 1))
        emission = stack.emission(values)
        with np.errstate(all="ignore"):
            statistics = stack.statistics(emission, x, weights)
            return stack.filled(
                values, emission.update(statistics, stack.settle(objective.floors, objective.pseudocounts))
            )

    def _seeds(self, owner: int) -> Values:
        """Some rows, with the first of all first."""
        starts = self._starts[owner]
        return starts.values[np.append(0, starts.rng.integers(len(starts.values), size=_SEEDS - 1))]

    def _at_random(self, owner: int, n_starts: int) -> _Crowd:
        size, rng = self._size, self._starts[owner].rng
        number = min(self._affordable[owner], _PER_START * n_starts)
        sticky = 0.8 * rng.integers(2, size=(number, size, 1))
        habits = np.tile(np.eye(size), (number, 1, 1))
        habits[::3, :2] = habits[0, 1::-1]  # in a third of them, two states take turns
        moves = sticky * habits + (1 - sticky) * rng.dirichlet(np.ones(size), (number, size))
        values = self._narrow(owner, self._seeds(owner), rng.integers(_SEEDS, size=(number, size)))
        return _Crowd(np.full((number, size), 1 / size), moves, values)

    def _with_state_reused(self, origin: Run, rests: _Crowd, spares: Indices, n_each: int) -> _Crowd:
        """A spare state shares another's steps: a few that lie close together, or about half of them."""
        owner, size = origin.owner, self._size
        rng, x = self._starts[owner].rng, self._seeds(owner)
        spares = spares.repeat(n_each)
        crowd, each = rests.taken(spares), np.arange(len(spares))
        is_narrow, opens = each % n_each % 2 == 0, each % n_each % 12 == 0
        seeds = np.where(opens, 0, rng.integers(_SEEDS, size=len(each)))
        suitability = origin.model.emission.evidence(x)[seeds].clip(-1e300)
        suitability[each, spares] = -np.inf
        hosts = suitability.argmax(axis=1)

        narrow = self._narrow(owner, x, np.resize(seeds, (-(-len(each) // size), size)))[:, self._entries]
        narrow = narrow.reshape(len(narrow) * size, -1)[each]
        hosted = crowd.values[each[:, None], self._entries[hosts]]
        novelty = np.where(is_narrow, 1, 0.3)[:, None]
        crowd.values[each[:, None], self._entries[spares]] = novelty * narrow + (1 - novelty) * hosted
        memories = np.where(
            is_narrow, *(rng.choice(own, len(each)) for own in ([0, 0.4, 0.8], [-0.98, -0.9, 0, 0.9]))
        )
        initial = np.where(opens[:, None], 0.99 * np.eye(size)[spares] + 0.01 / size, 1 / size)
        return _Crowd(
            initial, _shared(crowd, spares, hosts, np.where(is_narrow, 0.1, 0.5), memories), crowd.values
        )

    def _raced(self, crowds: list[tuple[int, _Crowd]], count: int) -> Runs:
        owners, each = zip(*crowds, strict=True)
        everyone = _Crowd(*map(np.concatenate, zip(*each, strict=True)))
        runs = self._entered(everyone, np.repeat(owners, [len(crowd.initial) for crowd in each]))
        runs = self._race.heats(runs[np.isfinite(runs.scores)], _HEATS, _TOL, fewest=count)
        runs = runs[(ranks_of(runs) < count) & ~runs.is_degenerate]
        runs.plain_updates[:] = runs.n_updates
        return runs

    def winners(self, origins: Runs, n_starts: int, is_first: bool) -> list[Runs]:
        """Of starts at random, and of starts in which one of a peak's states is put to another use.

        At first that is the state which the peak can best spare. If it can spare none and most starts agree
        on it, it gets no rivals. Later it is any state, and
        those at random race by themselves, as they would fall behind the ones that begin near a peak.
        """
        size, peaks = self._size, self._crowd_of(origins.values)
        rests = self._entered(_each_without_a_state(peaks), origins.owners.repeat(size))
        rests = self._race.advance(rests, _SETTLING, _TOL)
        near, at_random = [], []
        for place, owner in enumerate(origins.owners.tolist()):
            own = rests[place * size : (place + 1) * size]
            needs_all = is_first and not own.scores.max() > origins.scores[place] - _NEEDED
            if needs_all and origins.arrivals[place] > n_starts / 2:
                continue
            near.append((owner, _rerouted(peaks.taken([place]), self._starts[owner].rng)))
            at_random.append((owner, self._at_random(owner, n_starts)))
            if needs_all or np.isnan(own.scores).any():
                continue
            spares, n_each = (
                own.scores.argmax(0, keepdims=True),
                min(2 * self._affordable[owner], _REUSES_PER_START * n_starts),
            )
            if not is_first:
                spares, n_each = (
                    np.arange(size),
                    self._affordable[owner] * n_starts // (_STARTS_PER_CROWD * size) + 1,
                )
            origin = self._race.run(origins, place)
            near.append((owner, self._with_state_reused(origin, self._crowd_of(own.values), spares, n_each)))
        if is_first:
            return [self._raced(sorted(near + at_random, key=lambda pair: pair[0]), _KEPT)] if near else []
        return [self._raced(near, _KEPT), self._raced(at_random, _KEPT_AT_RANDOM)]
