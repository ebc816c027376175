"""From a guess at each step's state to a model that keeps to the constraints."""

from collections.abc import Iterable
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from fwdbwd.data.values import missing_rows
from fwdbwd.emissions.base import Emission
from fwdbwd.inference.core import Core
from fwdbwd.learning.climbing.effort import effort
from fwdbwd.learning.corpus import Corpus, LocalCorpus
from fwdbwd.learning.objective import Objective
from fwdbwd.learning.search import matching
from fwdbwd.learning.search.guesses import LEVELLED, Guesser
from fwdbwd.parameters.declarations import Indices
from fwdbwd.parameters.part import parameters_of
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.base import NO_COVARIATES
from fwdbwd.transitions.sojourns import reachable

_MANY_SEQUENCES = 30
_FROM_LABELS = 8  # one start in so many, if some states are known
_MATCHED_ROWS, _MOST_ORDERS = 1000, 128
_PUZZLING = range(8, 49)  # states; with more, matching them would take minutes
_CELLS_AT_ONCE = 1 << 20  # rows times states times guesses, which are in memory together
_LEAST_EVIDENCE = -50.0  # below the best state's, for one step


def loosened(model: Core, objective: Objective, share: float = 1e-4) -> Core:
    """The model with a fresh start, and no allowed move near 0, which EM would be slow to leave."""
    template = objective.template
    transition = model.transition.loosened(template.transition, share)
    return objective.constrained(model.replace(start=template.start, transition=transition))


class Guess(NamedTuple):
    """At each step's state."""

    weights: Floats  # (n, K)
    window: int  # about how long the stretches are that it was made from
    for_emission: Floats | None = None  # if that is to start from other weights


class Starts:
    """The objective's model has a Matrix and a start Vector."""

    def __init__(self, corpus: Corpus, objective: Objective, rng: np.random.Generator) -> None:
        assert isinstance(corpus, LocalCorpus)
        self._corpus = corpus
        self._data = data = corpus.data
        self.template = template = objective.layout.template
        self._objective = objective
        self.rng = rng
        self._numbers = count()
        self.values = template.observations(data.values)
        self._guesser = Guesser(objective.guide.features(self.values), template.n_states, rng)
        self._possible = objective.guide.possible(self.values)
        if data.known is not None:
            allowed = (data.known[:, None] == np.arange(template.n_states)) | (data.known[:, None] < 0)
            self._possible = allowed if self._possible is None else allowed & self._possible
        self._open_states = np.arange(template.n_states)  # those that the data does not give away
        if self._possible is not None:
            in_doubt = (self._possible.sum(axis=1) > 1) & ~missing_rows(self.values)
            self._open_states = np.flatnonzero(self._possible[in_doubt].any(axis=0) | ~in_doubt.any())
        # If the emission names the states and has nothing to learn, there is nothing to search for.
        self.are_observed = template.emission.state_names is not None and not parameters_of(template.emission)
        self._moves = template.transition.given
        reach = reachable(self._moves > 0)
        by_reach = np.argsort(-reach.sum(axis=1), kind="stable")
        self._in_time = by_reach[np.isin(by_reach, self._open_states)]
        self._never_returns = not reach[np.ix_(self._open_states, self._open_states)].all()
        self.has_two_stages = (
            self._never_returns and len(self._open_states) == 2 and len(data) >= _MANY_SEQUENCES
        )
        self._classes = self._tied_classes()
        self.states_differ = self._states_differ()

    def _tied_classes(self) -> Indices | None:
        """A label for each state, if the emission's first parameter is tied between some and not all."""
        constraints = self._objective.constraints
        key = next((key for key in constraints.parameters if key[0] == "emission"), None)
        if key not in constraints.imposed or constraints.imposed[key].shape[:1] != (self.template.n_states,):
            return None
        constraint = constraints.imposed[key]
        groups = constraint.spread(np.arange(constraint.n_groups, dtype=float), -1).reshape(
            constraint.shape[0], -1
        )
        labels = np.where(groups.max(axis=1) < 0, -1 - np.arange(len(groups)), groups.max(axis=1))
        distinct, classes = np.unique(labels, return_inverse=True)
        return classes if 1 < len(distinct) < len(groups) else None

    def _states_differ(self) -> bool:
        """Whether it matters which state gets which steps."""
        size = self.template.n_states
        if size > 1 and self._objective.labelled:
            return True
        if size == 1 or not (
            self._objective.constraints.imposed or self._possible is not None or not self._moves.all()
        ):
            return False
        coordinates = self._objective.coordinates(self.template)
        steps = (
            np.random.default_rng(0)
            .uniform(-0.1, 0.1, len(coordinates))
            .clip(coordinates.lower, coordinates.upper)
        )
        generic = coordinates.model(steps)
        orders = matching.generating_orders(size)
        return not self._objective.can_reorder or not all(
            self._objective.permits(generic, each) for each in orders
        )

    def _feasible(self, weights: Floats, rows: Indices | slice = slice(None)) -> Floats:
        if self._possible is None:
            return weights
        weights = (weights + 1e-9) * self._possible[rows]
        return np.asarray(weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300))

    def _emissions(self, weights: list[Floats], rows: Indices | slice = slice(None)) -> list[Emission]:
        return self._objective.guide.starts(self.values[rows], weights, self.rng)

    def _with_moves(self, emission: Emission, counts: Floats) -> Core:
        """A model that makes about these (K, K) counts of moves."""
        moves = self.template.transition.guessed(counts / counts.sum(axis=1, keepdims=True), NO_COVARIATES)
        return self._objective.constrained(self.template.replace(emission=emission, transition=moves))

    def _model(self, weights: Floats, window: int, emission: Emission) -> Core:
        return self._with_moves(emission, self._guesser.transition(weights, window))

    def models(self, guesses: Iterable[Guess]) -> list[Core]:
        models: list[Core] = []
        left, at_once = iter(guesses), _CELLS_AT_ONCE // (len(self.values) * self.template.n_states) + 1
        while not (models and effort().is_late()) and (
            some := [guess._replace(weights=self._feasible(guess.weights)) for guess in islice(left, at_once)]
        ):
            emissions = self._emissions([own if other is None else other for own, _, other in some])
            models += [self._model(*guess[:2], each) for guess, each in zip(some, emissions, strict=True)]
        return models

    def _emission_suitability(self, weights: Floats) -> Floats:
        """How well each state can fit each group. Every rotation tries each group in one more state."""
        size, open_states = self.template.n_states, self._open_states
        suitability = np.zeros((size, size))
        if self._possible is None and not any(
            key[0] == "emission" for key in self._objective.constraints.imposed
        ):
            return suitability
        rows = np.arange(len(weights))[:: len(weights) // _MATCHED_ROWS + 1]
        shifts = [np.roll(open_states, shift) for shift in range(len(open_states))]
        rotated = np.zeros((len(shifts), len(rows), size))
        for own, states in zip(rotated, shifts, strict=True):
            own[:, states] = weights[rows][:, open_states]
        emissions = self._emissions([self._feasible(own, rows) for own in rotated], rows)
        models = (self._objective.constrained(self.template.replace(emission=each)) for each in emissions)
        found = [
            model.emission.evidence(self.values[rows])[:, states]
            for model, states in zip(models, shifts, strict=True)
        ]
        with np.errstate(invalid="ignore"):
            shortfalls = np.fmax(found - np.max(found, axis=0), _LEAST_EVIDENCE)
        for shift, shortfall in enumerate(shortfalls):
            totals = (weights[rows][:, open_states] * shortfall).sum(axis=0) * len(weights) / len(rows)
            suitability[open_states, np.roll(open_states, shift)] = totals
        return suitability

    def _matching(self, weights: Floats) -> matching.Matching:
        """Among the open states."""
        moves = np.einsum("ni,nj->ij", weights[:-1], weights[1:])
        first = weights[self._data.first_rows].sum(axis=0)
        suitability = self._emission_suitability(weights) + matching.start_suitability(
            first, self.template.start.given
        )
        if self._data.known is not None:
            suitability += matching.label_suitability(weights, self._data.known)
        square = np.ix_(self._open_states, self._open_states)
        return matching.Matching(moves[square], suitability[square], self._moves[square])

    def _in_states(self, weights: Floats, order: Indices) -> Floats:
        groups = np.arange(self.template.n_states)
        groups[self._open_states[order]] = self._open_states
        return weights[:, groups]

    def _orders(self, is_near_a_peak: bool) -> Indices:
        """For swaps to begin from. A rough guess has one at random, so that starts differ."""
        size = len(self._open_states)
        number = min(size**2, _MOST_ORDERS) if is_near_a_peak else 1
        orders = self.rng.permuted(np.tile(np.arange(size), (number, 1)), axis=1)
        return np.vstack([np.arange(size), orders]) if is_near_a_peak else orders

    def matched(self, weights: Floats, is_near_a_peak: bool = False) -> Floats:
        """The same groups of steps, each given to a state that suits it."""
        return self._in_states(weights, self._matching(weights).best(self._orders(is_near_a_peak)))

    @property
    def has_a_puzzle(self) -> bool:
        """Whether constraints on the moves leave too many ways to number the states for starts to try."""
        on_moves = any(key[0] == "transition" for key in self._objective.constraints.imposed)
        is_in_range = len(self._open_states) in _PUZZLING and not self._never_returns
        return is_in_range and self.states_differ and (on_moves or not self._moves.all())

    def placed(self, probs: Floats) -> Guess:
        """The states of a peak that had free moves, each in the place that suits it best."""
        order = self._matching(probs).best_of_walks(self._orders(True), self.rng)
        return Guess(self._in_states(probs, order), LEVELLED)

    def traded(self, weights: Floats) -> Floats:
        """A peak's groups in better states, or failing that with a swap that loses little."""
        problem = self._matching(weights)
        order = problem.best(self._orders(True))
        if (np.diff(order) > 0).all():
            pairs = np.array(np.triu_indices(len(order), 1))
            ranked = np.argsort(-problem.gains(order[None])[0][*pairs], kind="stable")
            pair = pairs[:, ranked[int(self.rng.exponential(len(order) / 2)) % len(ranked)]]
            order[pair] = pair[::-1]
        return self._in_states(weights, order)

    def _by_class(self, number: int) -> tuple[Indices, int]:
        """Guess the classes of tied states, and give each visit to a class to one of its states."""
        assert self._classes is not None
        n_classes = int(self._classes.max()) + 1
        labels, window = self._guesser.labels(number, n_classes)
        labels = self.rng.permutation(n_classes)[labels]
        visits = np.cumsum(np.diff(labels, prepend=-1) != 0)
        members, sizes = np.argsort(self._classes, kind="stable"), np.bincount(self._classes)
        choices = self.rng.random(visits[-1] + 1)[visits] * sizes[labels]
        return members[(sizes.cumsum() - sizes)[labels] + choices.astype(np.intp)], window

    def by_time(self, number: int) -> Guess:
        """For a chain that never returns: each sequence cut into a stretch for each state."""
        size = self.template.n_states
        stages = self._guesser.stages(number, len(self._in_time), self._data)
        window = max(int(self._data.lengths.mean() / size), 2)
        return Guess(np.eye(size)[self._in_time[stages]], window)

    def _from_labels(self, number: int) -> Guess:
        """A state that is known somewhere starts from those steps alone, and the others share the rest."""
        assert self._data.known is not None
        one_hot = np.eye(self.template.n_states)
        weights = one_hot[self._data.known] * (self._data.known >= 0)[:, None]
        others = np.delete(one_hot, self._objective.labelled, axis=0)
        if len(others):
            weights += others[self._guesser.labels(number, len(others))[0]] * (self._data.known < 0)[:, None]
        return Guess(weights + 1e-9, 1, weights)

    def fresh(self) -> Guess:
        number = next(self._numbers)
        one_hot = np.eye(self.template.n_states)
        if self.are_observed:
            return Guess(np.ones((len(self.values), len(one_hot))), 1)
        if number % _FROM_LABELS == 0 and self._objective.labelled:
            return self._from_labels(number // _FROM_LABELS)
        if not self.states_differ:
            labels, window = self._guesser.labels(number, len(one_hot))
            return Guess(one_hot.take(labels, axis=0), window)
        kind, turn = divmod(number, 3)
        if turn == 0 and self._never_returns:
            return self.by_time(kind)
        if turn == 1 and self._classes is not None:
            labels, window = self._by_class(kind)
            return Guess(one_hot.take(labels, axis=0), window)
        labels, window = self._guesser.labels(number, len(self._open_states))
        weights = one_hot[self.rng.permutation(self._open_states)[labels]]
        return Guess(self.matched(weights) if number % 5 < 4 else weights, window)
