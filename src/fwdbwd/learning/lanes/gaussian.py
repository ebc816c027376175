"""Gaussians with independent columns, whose whole climbs are a kernel."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fwdbwd.data.values import as_numbers
from fwdbwd.emissions.normal_forms import Moments
from fwdbwd.engine.scratch import flat, scratch
from fwdbwd.inference.core import Core
from fwdbwd.kernels import small_em
from fwdbwd.kernels.simd import LANES
from fwdbwd.learning.corpus import Counts, LocalCorpus
from fwdbwd.learning.guides.collapse import FEW_STEPS, NEAR_FLOOR, THIN_SHARE
from fwdbwd.learning.lanes.base import Climb, Lanes, counts_from, packed_chain, with_chain
from fwdbwd.learning.objective import Objective
from fwdbwd.parameters.constraints import UNVISITED
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats

_TOL = 1e-2


class Crowd(NamedTuple):
    """Many models as plain numbers."""

    initial: Floats  # (n, K)
    moves: Floats  # (n, K, K)
    means: Floats  # (n, K, D)
    variances: Floats

    def taken(self, models: Any) -> "Crowd":
        return Crowd(*(own[models] for own in self))


class _Trails(NamedTuple):
    """What the kernel leaves, partly in scratch memory."""

    models: Floats  # (groups, updates + 1, numbers, LANES)
    sums: Floats  # likewise
    counts: Indices  # how many of those each group has
    probs: Floats  # (rows, K, LANES), of the last


class GaussianLanes(Lanes):
    most_cells = 1 << 14
    width = LANES
    fewest = 1

    def __init__(self, corpus: LocalCorpus, objective: Objective) -> None:
        super().__init__(corpus, objective)
        emission = self._template.emission
        with corpus.data.placing_errors():
            x = as_numbers(self._template.observations(corpus.data.values[:]), emission.n_columns)
        self.x = flat(x).reshape(x.shape)
        self._floors = np.broadcast_to(objective.emission_floor("variances"), emission.means.shape).flatten()

    def _climb(self, packed: Floats, iterations: int, tol: float) -> _Trails:
        """From rows of numbers. They go in one call, as each return waits for the interpreter's lock."""
        n_cells = len(self._floors)
        n_groups, n_numbers = -(-len(packed) // LANES), packed.shape[1]
        padded = packed.take(np.arange(n_groups * LANES), axis=0, mode="clip")
        models = scratch("trail", (n_groups, iterations + 1, n_numbers, LANES))
        models[:, 0] = padded.reshape(n_groups, LANES, n_numbers).mT
        sums = np.zeros((n_groups, iterations + 1, 1 + n_numbers + n_cells, LANES))
        shape = len(self.x), self._size, LANES
        probs = scratch("predicted", shape)
        work = scratch("work", (2 * n_cells, LANES)), self._betas(), scratch("evidence", shape), probs
        counts = np.empty(n_groups, np.intp)
        small_em.climb(self.x, self._opens, self._floors, UNVISITED, tol, models, sums, *work, counts)
        return _Trails(models, sums, counts, probs)

    @staticmethod
    def _packed(models: list[Any]) -> Floats:
        parts = ((packed_chain(each), each.emission.means, each.emission.variances) for each in models)
        return np.array([np.concatenate(each, axis=None) for each in parts])

    def _unpacked(self, numbers: Floats, like: Any) -> Core:
        means, variances = numbers[-2 * len(self._floors) :].reshape(2, *like.emission.means.shape)
        return with_chain(like, numbers, {"means": means, "variances": variances})

    def climb(self, models: list[Core], iterations: int, tol: float) -> list[Climb]:
        trails = self._climb(self._packed(models), iterations, tol)
        (count,) = trails.counts
        trail, sums = trails.models[0, :count].copy(), trails.sums[0, :count]

        def after(lane: int, updates: int) -> tuple[Core, Counts]:
            own = sums[updates, :, lane].copy()
            moments = Moments(*own[-3 * len(self._floors) :].reshape(3, self._size, -1))
            model = self._unpacked(trail[updates, :, lane].copy(), models[lane]) if updates else models[lane]
            return model, counts_from(own, self._size, moments)

        return [Climb(sums[:, 0, lane], partial(after, lane)) for lane in range(len(models))]

    def smoothed(self, model: Core) -> Floats | None:
        _, sums, _, probs = self._climb(self._packed([model]), 0, 0.0)
        return probs[:, :, 0].copy() if np.isfinite(sums).all() else None

    def _is_spiky(self, packed: Floats, sums: Floats) -> Any:
        """A rough test, so that starts on their way to a spike do not crowd out the others."""
        n_cells = len(self._floors)
        variances = packed[:, -n_cells:]
        steps = sums[:, -3 * n_cells : -2 * n_cells]
        usual = np.exp(
            (steps * np.log(variances)).sum(axis=1, keepdims=True) / steps.sum(axis=1, keepdims=True)
        )
        n_columns = n_cells // self._size
        is_thin = (steps < FEW_STEPS + n_columns) & (variances < THIN_SHARE**2 * usual)
        return (is_thin | (variances <= NEAR_FLOOR**2 * self._floors)).any(axis=1)

    def _as_crowd(self, packed: Floats) -> Crowd:
        size = self._size
        moves = packed[:, size : size + size**2].reshape(-1, size, size).mT
        means, variances = packed[:, size + size**2 :].reshape(len(packed), 2, size, -1).swapaxes(0, 1)
        return Crowd(packed[:, :size], moves, means, variances)

    def _from_crowd(self, crowd: Crowd) -> Floats:
        """Its rows of numbers, with no forbidden move and nothing below its floor."""
        moves = crowd.moves * (self._template.transition.given > 0)
        moves /= moves.sum(axis=2, keepdims=True)
        floored = np.maximum(crowd.variances, self._floors.reshape(self._size, -1))
        parts = crowd.initial, moves.mT, crowd.means, floored
        return np.hstack([own.reshape(len(own), -1) for own in parts])

    def crowd_of(self, models: list[Core]) -> Crowd:
        return self._as_crowd(self._packed(models))

    def _climb_all(self, packed: Floats, iterations: int) -> tuple[Floats, Floats]:
        """Any number of rows after their updates, and their sums."""
        models, sums, counts, _ = self._climb(packed, iterations, _TOL)
        groups, lanes = np.divmod(np.arange(len(packed)), LANES)
        return models[groups, counts[groups] - 1, :, lanes], sums[groups, counts[groups] - 1, :, lanes]

    def climbed(self, crowd: Crowd, iterations: int) -> tuple[Crowd, Floats]:
        """With their scores, which are -inf where the kernel cannot vouch for them."""
        packed, sums = self._climb_all(self._from_crowd(crowd), iterations)
        return self._as_crowd(packed), np.where(np.isfinite(sums).all(axis=1), sums[:, 0], -np.inf)

    @np.errstate(all="ignore")
    def best_of(self, crowd: Crowd, count: int) -> list[Core]:
        """Race the crowd, and return its leaders."""
        packed = self._from_crowd(crowd)
        n_starts = len(packed)
        for iterations, kept in (7, n_starts * 2 // 5), (12, n_starts // 7), (25, count):
            packed, sums = self._climb_all(packed, iterations)
            sound = np.flatnonzero(np.isfinite(sums).all(axis=1) & ~self._is_spiky(packed, sums))
            if not len(sound):
                return []
            order = sound[np.argsort(-sums[sound, 0])]
            is_new = np.diff(sums[order, 0], prepend=np.inf) < -_TOL
            packed = packed[order[is_new][: max(kept, count)]]
        return [self._unpacked(numbers, self._template) for numbers in packed]
