"""Gaussian models as plain numbers, which climb together whether or not they are for the same data."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fwdbwd.emissions.collapse import spikes_in_each
from fwdbwd.engine.scratch import aligned_copy, scratch
from fwdbwd.engine.threads import in_order, thread_count
from fwdbwd.kernels import small_climbs, small_em
from fwdbwd.kernels.jit import Ints
from fwdbwd.kernels.simd import LANES
from fwdbwd.parameters.constraints import UNVISITED
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats

Chores: TypeAlias = deque[Callable[[], None]]
"""Work in Python, which only one thread can do at a time. One does some while the others climb."""


class Crowd(NamedTuple):
    """Many models, by their parameters."""

    initial: Floats  # (n, K)
    moves: Floats  # (n, K, K)
    means: Floats  # (n, K, D)
    variances: Floats

    def taken(self, models: Any) -> "Crowd":
        return Crowd(*(own[models] for own in self))


class Packed(NamedTuple):
    """Many models as the kernel has them, a row for each."""

    owners: Indices  # which set of data each is for
    numbers: Floats
    sums: Floats  # NaN where the kernel has not vouched for them
    arrivals: Indices  # how many independent starts have come to each

    @property
    def scores(self) -> Floats:
        return self.sums[:, 0]

    def taken(self, models: Any) -> "Packed":
        return Packed(*(own[models] for own in self))

    def joined(self, other: "Packed") -> "Packed":
        return Packed._make(np.concatenate(pair) for pair in zip(self, other, strict=True))

    def leading(self, counts: Indices | int, alike: float) -> "Packed":
        """The best of each owner's, in order. Those whose scores are alike count as one."""
        order = np.lexsort((-self.scores, self.owners))
        owners, scores = self.owners[order], self.scores[order]
        is_new = np.ones(len(order), bool)
        is_new[1:] = (owners[1:] != owners[:-1]) | (scores[:-1] - scores[1:] > alike)
        (firsts,) = is_new.nonzero()
        owners = owners[firsts]
        ranks = np.arange(len(owners)) - owners.searchsorted(owners)
        is_kept = ranks < (counts if isinstance(counts, int) else counts[owners])
        arrivals = np.add.reduceat(self.arrivals[order], firsts)
        return self.taken(order[firsts[is_kept]])._replace(arrivals=arrivals[is_kept])


class Climber:
    """For some sets of data, which are best given longest first. Several must each be one sequence."""

    def __init__(self, sets: list[Floats], opens: NDArray[np.uint8], floors: Floats, allowed: Any) -> None:
        """floors: (sets, K, D), of the variances. allowed: the (K, K) possible moves."""
        n_sets, self._size, _ = floors.shape
        self._floors = floors
        self._allowed = allowed
        self.chores: Chores = deque()
        offsets = np.cumsum([0, *map(len, sets)])
        self._sets = small_climbs.Sets(np.concatenate(sets), offsets, opens, floors.reshape(n_sets, -1))

    def packed(self, crowd: Crowd, owners: Indices) -> Packed:
        """With no forbidden move, and nothing below its floor."""
        moves = crowd.moves * self._allowed
        moves /= moves.sum(axis=2, keepdims=True)
        parts = crowd.initial, moves.mT, crowd.means, np.maximum(crowd.variances, self._floors[owners])
        rows = [own.reshape(len(own), math.prod(own.shape[1:])) for own in parts]  # there may be none
        return self.unscored(np.hstack(rows), owners)

    def unscored(self, numbers: Floats, owners: Indices, arrivals: int = 0) -> Packed:
        sums = np.full((len(owners), 1 + numbers.shape[1] + self._floors[0].size), np.nan)
        return Packed(owners, numbers, sums, np.full(len(owners), arrivals))

    def crowd_of(self, numbers: Floats) -> Crowd:
        size = self._size
        moves = numbers[:, size : size + size**2].reshape(-1, size, size).mT
        means, variances = numbers[:, size + size**2 :].reshape(-1, 2, *self._floors[0].shape).swapaxes(0, 1)
        return Crowd(numbers[:, :size], moves, means, variances)

    def _by_step(self, name: str) -> Floats:
        return scratch(name, (len(self._sets.opens), self._size, LANES))

    def _memory(self, n_numbers: int) -> tuple[Floats, small_em.Seats, small_climbs.Kept, small_em.Work]:
        x, _, opens, floors = self._sets
        n_cells = floors.shape[1]
        n_sums = 1 + n_numbers + n_cells
        rows = aligned_copy(np.zeros((1 + n_cells + 3 * n_numbers + 2 * n_sums, LANES)))
        models, better, kept = rows[: 3 * n_numbers].reshape(3, n_numbers, LANES)
        sums, kept_sums = rows[3 * n_numbers : -n_cells - 1].reshape(2, n_sums, LANES)
        return (
            x[..., None] if len(floors) == 1 else scratch("x", (len(opens), x.shape[1], LANES)),
            small_em.Seats(rows[-1], rows[-n_cells - 1 : -1], models, sums, better),
            small_climbs.Kept(np.empty(LANES, np.intp), kept, kept_sums),
            small_em.Work(
                scratch("work", (2 * n_cells, LANES)),
                scratch("beta", (small_em.BLOCK, self._size, LANES)),
                self._by_step("evidence"),
                self._by_step("predicted"),
            ),
        )

    def histories(self, models: Packed, iterations: int, tol: float) -> tuple[Packed, Floats, Ints]:
        """The models after their updates, the scores on their ways, and how many of those each has."""
        n_models, n_numbers = models.numbers.shape
        queue = small_climbs.Queue(
            models.owners,
            models.numbers.copy(),
            np.empty_like(models.sums),
            np.empty((n_models, iterations + 1)),
            np.zeros(n_models, np.intp),
            np.zeros(1, np.intp),
        )

        n_threads = min(n_models // LANES, thread_count()) if n_models >= 2 * LANES else 1

        def climb(thread: int) -> None:
            while thread == 0 and n_threads > 1 and self.chores and queue.tickets[0] < n_models:
                self.chores.popleft()()
            small_climbs.climb(self._sets, queue, UNVISITED, tol, *self._memory(n_numbers))

        in_order(climb, range(n_threads), lambda *_: None)
        return models._replace(numbers=queue.models, sums=queue.sums), queue.scores, queue.counts

    def climbed(self, models: Packed, iterations: int, tol: float) -> Packed:
        """Each is updated until it gains no more than tol."""
        return self.histories(models, iterations, tol)[0]

    @np.errstate(all="ignore")
    def sound(self, models: Packed) -> Packed:
        """Those that have a score, and no spurious spike."""
        size = self._size
        _, _, means, variances = self.crowd_of(models.numbers)
        occupancy = models.sums[:, 1 : 1 + size + size**2]
        occupancy = occupancy[:, :size] + occupancy[:, size:].reshape(-1, size, size).sum(axis=2)
        floors = np.sqrt(self._floors[models.owners])
        spiky, _, are_spurious = spikes_in_each(means, np.sqrt(variances), floors, occupancy)
        are_sound = np.asarray(np.isfinite(models.sums).all(axis=1))
        are_sound[spiky[are_spurious]] = False
        return models.taken(are_sound)
