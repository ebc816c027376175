"""Gaussians with independent columns, whose whole climbs are a kernel."""

from functools import partial
from typing import Any

import numpy as np

from fwdbwd.data.values import as_numbers
from fwdbwd.emissions.normal_forms import Moments
from fwdbwd.inference.core import Core
from fwdbwd.kernels.simd import LANES
from fwdbwd.learning.corpus import Counts, LocalCorpus
from fwdbwd.learning.lanes.base import Climb, Lanes, counts_from, packed_chain, with_chain
from fwdbwd.learning.lanes.packed import Climber, Packed
from fwdbwd.learning.objective import Objective
from fwdbwd.support.checks import Floats


class GaussianLanes(Lanes):
    most_cells = 1 << 14
    width = LANES
    fewest = 1

    def __init__(self, corpus: LocalCorpus, objective: Objective) -> None:
        super().__init__(corpus, objective)
        emission = self._template.emission
        with corpus.data.placing_errors():
            self.x = as_numbers(self._template.observations(corpus.data.values[:]), emission.n_columns)
        floors = np.broadcast_to(objective.emission_floor("variances"), emission.means.shape)
        self.floors = floors.reshape(self._size, -1)
        self.climber = self.climber_with([])

    def climber_with(self, shorter: list["GaussianLanes"]) -> Climber:
        """For this data and for that of some others, which have the same kind of model."""
        each = [self, *shorter]
        floors = np.array([lanes.floors for lanes in each])
        return Climber([lanes.x for lanes in each], self._opens, floors, self._template.transition.given > 0)

    def packed(self, models: list[Any]) -> Packed:
        parts = ((packed_chain(each), each.emission.means, each.emission.variances) for each in models)
        numbers = np.array([np.concatenate(each, axis=None) for each in parts])
        return self.climber.unscored(numbers, np.zeros(len(models), np.intp))

    def unpacked(self, numbers: Floats, like: Any = None) -> Core:
        like = like or self._template
        numbers = numbers.copy()
        means, variances = numbers[-2 * self.floors.size :].reshape(2, *like.emission.means.shape)
        return with_chain(like, numbers, {"means": means, "variances": variances})

    def counts(self, sums: Floats) -> Counts:
        sums = sums.copy()
        moments = Moments(*sums[-3 * self.floors.size :].reshape(3, self._size, -1))
        return counts_from(sums, self._size, moments)

    def climb(self, models: list[Core], iterations: int, tol: float) -> list[Climb]:
        reached, scores, counts = self.climber.histories(self.packed(models), iterations, tol)

        def after(place: int, updates: int) -> tuple[Core, Counts]:
            # The kernel keeps only the last model that gained, which is the one that a run asks for.
            model = self.unpacked(reached.numbers[place], models[place]) if updates else models[place]
            return model, self.counts(reached.sums[place])

        return [Climb(scores[place, :count], partial(after, place)) for place, count in enumerate(counts)]

    def smoothed(self, model: Core) -> Floats | None:
        return self.climber.smoothed(self.packed([model]))
