"""Which kind of lanes takes a fit, if any does."""

from typing import Any

import numpy as np

from fwdbwd.emissions.gaussian import Gaussian
from fwdbwd.learning.corpus import Corpus, LocalCorpus
from fwdbwd.learning.lanes.base import Lanes
from fwdbwd.learning.lanes.gaussian import GaussianLanes
from fwdbwd.learning.lanes.stacked import StackedLanes
from fwdbwd.learning.lanes.stretches import StretchLanes
from fwdbwd.learning.objective import Objective
from fwdbwd.parameters.part import is_built_in
from fwdbwd.transitions.matrix import Matrix
from fwdbwd.transitions.starts import Vector

_MOST_STATES = 16
_MOST_FOR_STRETCHES = 8  # states, and columns; with more, the engine is as quick
_SHORTEST_STRETCHES = 100  # rows, on average


def kind_of_lanes(objective: Objective) -> type[Lanes] | None:
    """The kind that takes the objective's model, on data that is small enough."""
    model: Any = objective.constraints.model
    emission = model.emission
    is_plain = (
        objective.is_free
        and objective.has_update
        and type(model.transition) is Matrix
        and model.transition.graph.n_links == len(model.transition.transition) == model.n_states**2
        and type(model.start) is Vector
        and model.initial_time == 1
        and not (emission.memory or emission.state_names)
        and model.n_states <= _MOST_STATES
    )
    if not is_plain:
        return None
    if type(emission) is Gaussian and np.shape(emission.variances) == emission.means.shape:
        return GaussianLanes
    own = (each for key, each in objective.constraints.parameters.items() if key[0] == "emission")
    by_state = all(each.state_axes == 1 and len(each.value) == model.n_states for each in own)
    return StackedLanes if by_state and is_built_in(emission) else None


def lanes_for(corpus: Corpus, objective: Objective) -> Lanes | None:
    kind = kind_of_lanes(objective)
    if kind is None or not isinstance(corpus, LocalCorpus):
        return None
    data = corpus.data
    is_small = 0 < len(data.values) * objective.constraints.model.n_states <= kind.most_cells
    return kind(corpus, objective) if is_small and data.weights is None and data.known is None else None


def stretches_for(corpus: LocalCorpus, objective: Objective) -> StretchLanes | None:
    """For data that is too long for other lanes."""
    model: Any = objective.constraints.model
    data = corpus.data
    suits = (
        kind_of_lanes(objective) is GaussianLanes
        and objective.treats_states_alike
        and max(model.n_states, model.emission.n_columns) <= _MOST_FOR_STRETCHES
        and len(data.values) >= _SHORTEST_STRETCHES * len(data)
        and data.weights is None
        and data.known is None
    )
    return StretchLanes(corpus, objective) if suits else None
