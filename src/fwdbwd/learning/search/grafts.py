"""Moves for a mixture's search, in which some states give way to other regimes of the data."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fwdbwd.inference.core import Core
from fwdbwd.learning.climbing.runs import Run
from fwdbwd.learning.corpus import LocalCorpus
from fwdbwd.learning.objective import Objective
from fwdbwd.learning.search.kinds import transition_like
from fwdbwd.parameters.declarations import Indices
from fwdbwd.parameters.part import as_tree, parameters_of, values_of
from fwdbwd.support.checks import Floats

_CELLS, _MOST = 1 << 24, 256  # rows times states times grafts, and grafts, in a round
_DRAWS = 8  # for each graft, before the new ones are taken to have run out
_OPENING, _BLUR = 0.02, 0.002  # of each move and each emission, so that no sequence is ruled out


class Grafts:
    """regimes: a chain with as many states and any move, and its states' probabilities in the sample."""

    def __init__(
        self, objective: Objective, sample: LocalCorpus, blocks: list[slice], regimes: tuple[Core, Floats]
    ) -> None:
        self._objective, self._sample, self._blocks = objective, sample, blocks
        self._regimes, self._probs = values_of(regimes[0].emission), regimes[1]
        self._allowed = objective.template.transition.given > 0
        self._tried: set[Any] = set()

    def _is_new(self, regimes: Indices) -> bool:
        """The order of a cluster's states counts only if some moves are ruled out."""
        key = tuple(
            tuple(np.sort(regimes[own]) if self._allowed[own, own].all() else regimes[own])
            for own in self._blocks
        )
        is_new = key not in self._tried
        self._tried.add(key)
        return is_new

    def _choices(self, nearest: Indices, rng: np.random.Generator) -> Iterator[Indices]:
        """For each state, which of the present ones it is to be, or after those, which regime."""
        size = len(nearest)
        count = min(_CELLS // (self._sample.n_rows * size) + size, _MOST)
        self._is_new(nearest)
        for number in range(_DRAWS * count):
            states = np.arange(size)
            for state in rng.choice(size, 1 + (number % 4 == 3) + (number > 3 * count)):
                block = next(own for own in self._blocks if state < own.stop)
                rest = np.delete(states[block], state - block.start)
                states[block] = np.insert(rest, rng.integers(len(rest) + 1), size + rng.integers(size))
            if count and self._is_new(np.append(nearest, range(size))[states]):
                count -= 1
                yield states

    def of(self, run: Run, rng: np.random.Generator) -> Iterator[Core]:
        objective, model, size = self._objective, run.model, run.model.n_states
        own, even = values_of(model.emission), values_of(objective.template.emission)
        keys = (key for key, each in parameters_of(model.emission).items() if each.state_axes)
        pool = {key: np.concatenate([own[key], self._regimes[key]]) for key in keys}
        counts = np.pad(model.transition.graph.scatter(run.state.links[0]), (0, size))
        for states in self._choices((self._sample.smoothed(model).T @ self._probs).argmax(axis=1), rng):
            moves = counts[np.ix_(states, states)] * self._allowed + np.eye(size)
            moves = moves / moves.sum(axis=1, keepdims=True) + _OPENING
            values = {key: each[states] + _BLUR * (even[key] - each[states]) for key, each in pool.items()}
            yield objective.constrained(
                objective.template.replace(
                    transition=transition_like(objective, moves, self._sample.data),
                    emission=model.emission.with_values(as_tree(values)),
                )
            )
