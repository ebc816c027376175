"""One set of short data for the kernel in which plain Gaussians climb by the hundred."""

import numpy as np

from fwdbwd.data.values import as_numbers
from fwdbwd.emissions.gaussian import Gaussian
from fwdbwd.inference.core import Core
from fwdbwd.learning.climbing.lanes import suits_lanes
from fwdbwd.learning.corpus import LocalCorpus
from fwdbwd.learning.objective import Objective
from fwdbwd.learning.search.packed import Climber, Packed
from fwdbwd.support.checks import Floats


class GaussianLanes:
    most_cells = 1 << 14

    def __init__(self, corpus: LocalCorpus, objective: Objective) -> None:
        self.corpus = corpus
        self.objective = objective
        self._template = objective.template
        self._size = self._template.n_states
        self._opens = np.zeros(len(corpus.data.values), np.uint8)
        self._opens[corpus.data.first_rows] = 1
        emission = self._template.emission
        assert isinstance(emission, Gaussian)
        self.pooled = emission.form  # whose states all fit the whole of the data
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

    def packed(self, models: list[Core]) -> Packed:
        numbers = np.array([self.objective.layout.row(model) for model in models])
        return self.climber.unscored(numbers, np.zeros(len(models), np.intp))

    def unpacked(self, numbers: Floats) -> Core:
        return self.objective.layout.model(numbers, self._template)


def gaussian_lanes(corpus: LocalCorpus, objective: Objective) -> GaussianLanes | None:
    emission, data = objective.template.emission, corpus.data
    suits = (
        suits_lanes(objective)
        and objective.has_update
        and objective.treats_states_alike
        and type(emission) is Gaussian
        and np.shape(emission.variances) == emission.means.shape
        and 0 < len(data.values) * emission.n_states <= GaussianLanes.most_cells
        and data.weights is None
        and data.known is None
    )
    return GaussianLanes(corpus, objective) if suits else None
