"""Gaussians with independent columns, whose whole climbs are a kernel."""

from functools import partial
from typing import Any

import numpy as np

from fwdbwd.data.values import as_numbers
from fwdbwd.emissions.normal_forms import Moments
from fwdbwd.engine.scratch import flat, scratch
from fwdbwd.inference.core import Core
from fwdbwd.kernels import small_em
from fwdbwd.kernels.simd import LANES
from fwdbwd.learning.corpus import Counts, LocalCorpus
from fwdbwd.learning.guides.collapse import FEW_STEPS, THIN_SHARE
from fwdbwd.learning.lanes.base import Climb, Lanes, counts_from, packed_chain, with_chain
from fwdbwd.learning.objective import Objective
from fwdbwd.parameters.constraints import UNVISITED
from fwdbwd.support.checks import Floats

_TOL = 1e-2


class GaussianLanes(Lanes):
    most_cells = 1 << 14
    width = LANES
    fewest = 1

    def __init__(self, corpus: LocalCorpus, objective: Objective) -> None:
        super().__init__(corpus, objective)
        emission = self._template.emission
        with corpus.data.placing_errors():
            x = as_numbers(self._template.observations(corpus.data.values[:]), emission.n_columns)
        self._x = flat(x).reshape(x.shape)
        self._floors = np.broadcast_to(objective.emission_floor("variances"), emission.means.shape).flatten()

    def _climb(self, packed: Floats, iterations: int, tol: float) -> tuple[Floats, Floats, Floats]:
        """From up to LANES rows of numbers: those on the way, their sums, and the last one's states."""
        n_cells = len(self._floors)
        trail = scratch("trail", (iterations + 1, packed.shape[1], LANES))
        trail[0] = packed[0, :, None]
        trail[0, :, : len(packed)] = packed.T
        sums = np.zeros((iterations + 1, 1 + packed.shape[1] + n_cells, LANES))
        shape = len(self._x), self._size, LANES
        work = scratch("work", (2 * n_cells, LANES))
        evidence = scratch("evidence", shape)
        probs = scratch("predicted", shape)
        count = small_em.climb(
            self._x, self._opens, self._floors, UNVISITED, tol, trail, sums, work, evidence, probs
        )
        return trail[:count].copy(), sums[:count], probs

    @staticmethod
    def _packed(models: list[Any]) -> Floats:
        parts = ((packed_chain(each), each.emission.means, each.emission.variances) for each in models)
        return np.array([np.concatenate(each, axis=None) for each in parts])

    def _unpacked(self, numbers: Floats, like: Any) -> Core:
        means, variances = numbers[-2 * len(self._floors) :].reshape(2, *like.emission.means.shape)
        return with_chain(like, numbers, {"means": means, "variances": variances})

    def climb(self, models: list[Core], iterations: int, tol: float) -> list[Climb]:
        trail, sums, _ = self._climb(self._packed(models), iterations, tol)

        def after(lane: int, updates: int) -> tuple[Core, Counts]:
            own = sums[updates, :, lane].copy()
            moments = Moments(*own[-3 * len(self._floors) :].reshape(3, self._size, -1))
            model = self._unpacked(trail[updates, :, lane].copy(), models[lane]) if updates else models[lane]
            return model, counts_from(own, self._size, moments)

        return [Climb(sums[:, 0, lane], partial(after, lane)) for lane in range(len(models))]

    def smoothed(self, model: Core) -> Floats | None:
        _, sums, probs = self._climb(self._packed([model]), 0, 0.0)
        return probs[:, :, 0].copy() if np.isfinite(sums).all() else None

    def _is_spiky(self, packed: Floats, sums: Floats) -> Any:
        """A rough test, which only spares the race those starts that it would drop anyway."""
        n_cells = len(self._floors)
        variances = packed[:, -n_cells:]
        steps = sums[:, -3 * n_cells : -2 * n_cells]
        usual = np.exp(
            (steps * np.log(variances)).sum(axis=1, keepdims=True) / steps.sum(axis=1, keepdims=True)
        )
        return ((steps < FEW_STEPS) & (variances < THIN_SHARE**2 * usual)).any(axis=1)

    @np.errstate(all="ignore")
    def best_of(self, chains: Floats, means: Floats, variances: Floats, count: int) -> list[Core]:
        """Race many starts as plain numbers, a row for each, and return the leaders."""
        n_starts = len(chains)
        floored = variances.reshape(n_starts, -1).clip(self._floors)
        packed = np.hstack([chains, means.reshape(n_starts, -1), floored])
        for iterations, kept in (10, n_starts // 2), (15, n_starts // 4), (25, count):
            batches = [
                self._climb(packed[at : at + LANES], iterations, _TOL) for at in range(0, len(packed), LANES)
            ]
            sums = np.vstack([own[-1].T for _, own, _ in batches])[: len(packed)]
            packed = np.vstack([trail[-1].T for trail, _, _ in batches])[: len(packed)]
            sound = np.flatnonzero(np.isfinite(sums).all(axis=1) & ~self._is_spiky(packed, sums))
            if not len(sound):
                return []
            order = sound[np.argsort(-sums[sound, 0])]
            is_new = np.diff(sums[order, 0], prepend=np.inf) < -_TOL
            packed = packed[order[is_new][: max(kept, count)]]
        return [self._unpacked(numbers, self._template) for numbers in packed]
