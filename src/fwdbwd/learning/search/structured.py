"""Starts in the kind of transition that was asked for, for states that the observations hardly tell apart.

A plain matrix has its own idea of such states, so these starts are never climbed with one.
"""

import numpy as np

from fwdbwd.emissions.base import Emission
from fwdbwd.engine.scratch import matrix_product
from fwdbwd.inference.core import Core
from fwdbwd.learning.climbing.runs import Run
from fwdbwd.learning.corpus import LocalCorpus
from fwdbwd.learning.search.guesses import IN_TURNS
from fwdbwd.learning.search.kinds import mean_matrix, transition_like
from fwdbwd.learning.search.neighbourhood import ANOTHER_PEAK, Neighbourhood
from fwdbwd.learning.search.starts import Guess
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.matrix import given_matrix

_DOUBT_FOR_A_ROUND = 0.075  # a lower share brings more rounds to fits that they cannot better
_FEWEST_ROUNDS, _MOST_ROUNDS = 2, 6
_FACTORS = 2.0, 0.5, 4.0, 0.25, 1.4, 0.7  # of a state's mean stay
_SPREAD = 1.5  # of the logarithm of a move's count, among starts for states that are seen


def rounds_for(run: Run, sample: LocalCorpus, has_a_spare: bool) -> int:
    """Without a gain. They grow with the largest share of a state's steps that the others claim.

    has_a_spare: whether some state may only have served the plain matrix.
    """
    probs = sample.smoothed(run.model)
    kept = np.einsum("nk,nk->k", probs, probs) / np.einsum("nk->k", probs).clip(1e-300)
    rounds = int((1 - kept.min()) / _DOUBT_FOR_A_ROUND)
    return min(rounds, _MOST_ROUNDS) if rounds >= _FEWEST_ROUNDS else _FEWEST_ROUNDS * has_a_spare


def has_detours(run: Run) -> bool:
    """Whether the data has moves from row to row that take several of the transition's own."""
    transition = run.model.transition
    if transition.allowed is None or np.array_equal(transition.allowed, np.asarray(transition.between_rows)):
        return False
    return bool(transition.graph.scatter(run.state.links[0])[~transition.allowed].sum() > 0.5)


def _with_stays(matrix: Floats, factors: Floats) -> Floats:
    """Each state's mean stay, times its factor."""
    moves = matrix * (1 - np.eye(len(matrix)))
    leaving = moves.sum(axis=1)
    moves *= (np.minimum(leaving / factors, np.maximum(leaving, 0.9)) / leaving.clip(1e-300))[:, None]
    return np.asarray(moves + np.diag(1 - moves.sum(axis=1)).clip(0) * (matrix > 0))


class StructuredStarts(Neighbourhood):
    """The guesses are made with a plain matrix, and the models are those of the wanted objective."""

    _stretched_at = -np.inf  # the best score whose stays have been changed

    def _with_moves(self, emission: Emission, counts: Floats) -> Core:
        if self.are_observed:
            counts = counts * self.rng.lognormal(0, _SPREAD, counts.shape)
        transition = transition_like(self._wanted, counts + 1e-3 * (self._moves > 0), self._data)
        return self._wanted.constrained(
            self._wanted.template.replace(emission=emission, transition=transition)
        )

    def _model(self, weights: Floats, window: int, emission: Emission) -> Core:
        return self._with_moves(emission, matrix_product(weights[:-1], weights[1:], True) * (self._moves > 0))

    def _smoothed(self, origin: Run, matrix: Floats) -> Guess:
        """The peak's evidence, smoothed by a plain chain; each step goes to its likeliest state."""
        moves = given_matrix(
            (matrix + 1e-9 * self._moves) / (matrix + 1e-9 * self._moves).sum(axis=1)[:, None], None
        )
        probs = self._corpus.smoothed(self.template.replace(emission=origin.model.emission, transition=moves))
        return Guess(np.eye(len(matrix))[probs.argmax(axis=1)] * 0.999 + 0.001 * probs, IN_TURNS)

    def neighbours(self, origin: Run, n_informed: int, n_random: int, is_patient: bool) -> list[Core]:
        """With one state's stays longer or shorter, with the evidence smoothed otherwise, and as usual.

        The first two kinds lead to much the same each time, so a peak has them only once.
        """
        if origin.score < self._stretched_at + ANOTHER_PEAK:
            return super().neighbours(origin, n_informed, n_random, False)
        self._stretched_at = origin.score
        size, count = self.template.n_states, 2 * (n_informed + n_random)
        matrix = mean_matrix(origin.model.transition, self._data)
        each = [
            np.where(np.arange(size) == state, factor, 1)
            for factor in _FACTORS
            for state in self.rng.permutation(size)
        ]
        chosen = np.argsort(np.arange(len(each)) // size + self.rng.exponential(2, len(each)))[: count // 2]
        counts = (origin.occupancy[:, None] * _with_stays(matrix, each[place]) for place in chosen)
        spans = (
            _with_stays(matrix, np.full(size, factor))
            for factor in 4.0 ** (np.arange(count // 4) + self.rng.random() - 1)
        )
        return [
            *(self._with_moves(origin.model.emission, own) for own in counts),
            *self.models(self._smoothed(origin, own) for own in spans),
            *super().neighbours(origin, n_informed, n_random // 2, False),
        ]

    def _tilted(self, model: Core) -> Core:
        coordinates = self._wanted.coordinates(model)
        steps = self.rng.normal(size=len(coordinates)).clip(coordinates.lower, coordinates.upper)
        return self._wanted.constrained(model.replace(transition=coordinates.model(steps).transition))

    def levelled(self, origin: Run, number: int) -> list[Core]:
        """With covariates, also from random slopes: a rare move may be likely only at their extremes."""
        models = super().levelled(origin, number)
        return models + list(map(self._tilted, models * 2)) if origin.model.transition.varies else models
