"""Data that tells every state, so that its moves can be counted once for a whole fit."""

import numpy as np

from fwdbwd.data.sequences import Sequences
from fwdbwd.engine.transitions import Weights
from fwdbwd.inference.core import Core
from fwdbwd.parameters.declarations import Indices
from fwdbwd.parameters.part import parameters_of

_MOST_CELLS = 1 << 20  # on more, the engine's pieces and threads do better


class CountedMoves:
    """The moves into rows that have the same inputs, added up. The sequences' weights count."""

    def __init__(self, model: Core, data: Sequences, path: Indices) -> None:
        graph = model.transition.graph
        entered = np.delete(np.arange(len(path)), data.first_rows)
        inputs = model.dynamics.inputs_into(data, 0, len(path))[entered]
        firsts, codes = model.transition.distinct(inputs)
        weights = np.ones(len(path)) if data.weights is None else data.weights.repeat(data.lengths)
        self.inputs = inputs[firsts]
        self.counts = np.zeros((len(firsts), graph.n_links))
        np.add.at(self.counts, (codes, graph.find(path[entered - 1], path[entered])), weights[entered])
        self._made = np.flatnonzero(self.counts)
        self.links = self.counts.sum(axis=0)
        self.first = np.asarray(
            np.bincount(path[data.first_rows], weights[data.first_rows], model.n_states), float
        )
        self.steps = np.asarray(np.bincount(path, weights, model.n_states), float)

    @staticmethod
    def of(model: Core, data: Sequences) -> "CountedMoves | None":
        """If the model has nothing to learn but its moves, and the data leaves no state in doubt."""
        graph = model.transition.graph
        is_plain = (
            model.transition.varies and model.transition.final is None and graph.n_links == model.n_states**2
        )
        is_small = len(data) < len(data.values) <= _MOST_CELLS // graph.n_links and data.window is None
        if not (is_plain and is_small and model.start.reads_evidence and model.emission.state_names):
            return None
        if parameters_of(model.emission):
            return None
        possible = model.evidence(data).rows(0, len(data.values)) == 0
        return (
            CountedMoves(model, data, possible.argmax(axis=1)) if (possible.sum(axis=1) == 1).all() else None
        )

    def scored(self, model: Core) -> tuple[float, Weights]:
        """The log-likelihood, and the weights of the links."""
        weights = model.transition.distinct_weights(self.inputs)
        return float((weights.logs_at(self._made) * self.counts.take(self._made)).sum()), weights
