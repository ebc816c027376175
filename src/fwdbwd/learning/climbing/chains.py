"""The starts and the transition matrices of a batch of models, whose statistics are plain counts."""

from functools import cache, partial, reduce

import numpy as np

from fwdbwd.inference.core import Core
from fwdbwd.learning.climbing.points import Points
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

START, MOVES = ("start", "initial"), ("transition", "transition")


def _side_by_side(layout: Layout[Core], key: Key, n_models: int) -> Constraint:
    parameter = layout.parameters[key]
    entries, models = np.broadcast_arrays(parameter.entries, np.arange(n_models)[:, None])
    return side_by_side(layout.constraints.of(key), parameter, entries, models)


class Chains:
    """least: a probability that is above 0 counts as at least this, and no update takes it lower."""

    def __init__(self, objective: Objective, least: float) -> None:
        self._least = least
        self._layout = layout = objective.layout
        self._graph = graph = layout.template.transition.graph
        self._is_stationary = layout.template.start.follows_transition
        self._size = size = graph.n_states
        self._cells = size + graph.sources.astype(np.intp) * size + graph.targets
        self._held, self._pseudocounts = np.zeros((2, size + size**2, 1))
        places: list[int] = []  # in a chain, of the entries with which the layout's rows begin
        for key, own in (START, np.arange(size)), (MOVES, self._cells):
            if key in layout.constraints.parameters:
                self._held[own, 0] = layout.constraints.of(key).held
                self._pseudocounts[own, 0] = objective.pseudocounts.get(key, np.zeros(2))[0]
            places += own.tolist() if key in layout.spans else []
        self._places = np.array(places, np.intp)
        moves = layout.constraints.of(MOVES)
        self.is_complete = np.count_nonzero(moves.moves | (moves.held > 0)) == size**2  # no move is ruled out
        self._bound = [
            key for key in (START, MOVES) if key in layout.spans and key in layout.constraints.imposed
        ]
        self._wide = cache(partial(_side_by_side, layout))

    @staticmethod
    def takes(model: Core) -> bool:
        transition = model.transition
        is_plain = type(transition) is Matrix and transition.final is None and model.initial_time == 1
        return is_plain and type(model.start) in (Vector, Stationary)

    def probabilities(self, values: Floats) -> Floats:
        """(K + K², M): each start, and then its matrix."""
        chains = self._held.repeat(len(values), axis=1)
        chains[self._places] = values[:, : len(self._places)].T
        if self._is_stationary:
            chains[: self._size] = np.exp(log_stationary(self._graph, self.links_among(chains))).T
        return np.maximum(chains, self._least * (chains > 0)) if self._least else chains

    def links_among(self, chains: Floats) -> Floats:
        """(M, links), from numbers that lie as the probabilities do."""
        return chains.take(self._cells, axis=0).T

    def filled(self, initial: Floats, moves: Floats, values: Floats) -> Floats:
        """A batch, with these (M, K) starts and (M, K, K) matrices where those are learnt."""
        values[:, : len(self._places)] = np.hstack([initial, moves.reshape(len(moves), -1)])[:, self._places]
        return values

    def gradient(self, points: Points) -> Floats:
        """For the logarithm of a probability it is a count."""
        gradient, spans = np.zeros(points.values.shape), self._layout.spans
        if START in spans:
            gradient[:, spans[START]] = points.first
        if MOVES in spans:
            gradient[:, spans[MOVES]] = points.links
            if self._is_stationary:
                links = points.values[:, spans[MOVES]]
                gradient[:, spans[MOVES]] += stationary_moves(self._graph, links, points.first)
        return gradient

    def updated(self, values: Floats, chains: Floats, counts: Floats) -> Floats:
        """A copy of the batch, after the M-steps of these two parts. counts: they lie as the chains do."""
        updated = values.copy()
        if self._is_stationary:
            return updated
        counts = counts + self._pseudocounts
        rows = counts.reshape(-1, self._size, len(values))
        totals = reduce(np.add, rows.swapaxes(0, 1))[:, None]  # in one order, however many models there are
        best = ratio_or(rows, totals, chains.reshape(rows.shape)).reshape(chains.shape)
        own = updated[:, : len(self._places)]
        own[:] = best.take(self._places, axis=0).T
        for key in self._bound:
            span, shares = self._layout.spans[key], self._wide(key, len(values))
            assert isinstance(shares, Shares)
            own[:, span] = shares.from_counts(counts[self._places[span]].T, values[:, span])
        if self._least:
            np.maximum(own, np.minimum(values[:, : len(self._places)], self._least), out=own)
        return updated
