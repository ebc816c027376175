"""The starts and the transition matrices of a batch of models, whose statistics are plain counts."""

from functools import cache, partial

import numpy as np

from fwdbwd.inference.core import Core
from fwdbwd.learning.climbing.evaluation import Expected
from fwdbwd.learning.climbing.stacks import side_by_side
from fwdbwd.learning.objective import Objective
from fwdbwd.parameters.constraints import Constraint, Shares
from fwdbwd.parameters.declarations import Key
from fwdbwd.parameters.layout import Layout
from fwdbwd.parameters.settling import ratio_or
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.long_run import log_stationary, stationary_moves
from fwdbwd.transitions.matrix import Matrix
from fwdbwd.transitions.starts import Stationary, Vector

_START, _MOVES = ("start", "initial"), ("transition", "transition")


def _side_by_side(layout: Layout[Core], key: Key, n_models: int) -> Constraint:
    parameter = layout.parameters[key]
    entries, models = np.broadcast_arrays(parameter.entries, np.arange(n_models)[:, None])
    return side_by_side(layout.constraints.of(key), parameter, entries, models)


class Chains:
    """least: a probability that is above 0 counts as at least this, and no update takes it lower."""

    def __init__(self, objective: Objective, least: float) -> None:
        self._objective = objective
        self._least = least
        self._layout = layout = objective.layout
        self._graph = graph = layout.template.transition.graph
        self._is_stationary = layout.template.start.follows_transition
        self._size = size = graph.n_states
        self._cells = graph.sources.astype(np.intp) * size + graph.targets
        same_source = (graph.sources[:, None] == graph.sources).astype(np.float64)
        self._rows = {_START: np.ones((size, size)), _MOVES: same_source}
        held = layout.constraints.of(_MOVES)
        self.is_complete = np.count_nonzero(held.moves | (held.held > 0)) == size**2  # no move is ruled out
        self._wide = cache(partial(_side_by_side, layout))

    @staticmethod
    def takes(model: Core) -> bool:
        transition = model.transition
        is_plain = type(transition) is Matrix and transition.final is None and model.initial_time == 1
        return is_plain and type(model.start) in (Vector, Stationary)

    def _own(self, key: Key, values: Floats) -> Floats:
        """(M or 1, entries)."""
        if key in self._layout.spans:
            return values[:, self._layout.spans[key]]
        return self._layout.constraints.of(key).held[None]

    def probabilities(self, values: Floats) -> Floats:
        """(K + K², M): each start, and then its matrix."""
        links = self._own(_MOVES, values)
        chains = np.zeros((self._size + self._size**2, len(values)))
        initial = (
            np.exp(log_stationary(self._graph, links)) if self._is_stationary else self._own(_START, values)
        )
        chains[: self._size] = initial.T
        chains[self._size + self._cells] = links.T
        if self._least:
            np.maximum(chains, self._least, out=chains, where=chains > 0)
        return chains

    def links_among(self, moves: Floats) -> Floats:
        """From (K², M) counts to (M, links)."""
        return moves.take(self._cells, axis=0).T

    def gradient(self, values: Floats, expected: Expected) -> Floats:
        """For the logarithm of a probability it is a count."""
        gradient, spans = np.zeros(values.shape), self._layout.spans
        if _START in spans:
            gradient[:, spans[_START]] = expected.first
        if _MOVES in spans:
            gradient[:, spans[_MOVES]] = expected.links
            if self._is_stationary:
                gradient[:, spans[_MOVES]] += stationary_moves(
                    self._graph, values[:, spans[_MOVES]], expected.first
                )
        return gradient

    def updated(self, values: Floats, expected: Expected) -> Floats:
        """A copy of the batch, after the M-steps of these two parts."""
        updated, objective = values.copy(), self._objective
        for key, counts in (_START, expected.first), (_MOVES, expected.links):
            if key not in self._layout.spans or key[0] not in objective.updated_parts:
                continue
            present = values[:, self._layout.spans[key]]
            if key in objective.pseudocounts:
                counts = counts + objective.pseudocounts[key]
            if key in self._layout.constraints.imposed:
                shares = self._wide(key, len(values))
                assert isinstance(shares, Shares)
                best = shares.from_counts(counts, present)
            else:
                best = ratio_or(counts, counts @ self._rows[key], present)
            updated[:, self._layout.spans[key]] = np.maximum(best, np.minimum(present, self._least))
        return updated
