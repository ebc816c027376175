"""Looking for the best of the likelihood's many peaks: many short runs, with the best carried on."""

from collections.abc import Callable
from itertools import count

import numpy as np

from fwdbwd.emissions.base import Family
from fwdbwd.emissions.custom import unwrapped
from fwdbwd.learning.corpus import LocalCorpus
from fwdbwd.learning.em import Rule, Run, Stop
from fwdbwd.learning.starts import Guesser
from fwdbwd.model import HMM
from fwdbwd.support.checks import Floats

STARTS = 32
_HEATS = (10, 16), (15, 8), (30, 4), (100, 2)  # iterations, then runs kept, for STARTS runs
_HEAT_TOL = 1e-3
_LAST_HEAT, _LAST_HEAT_TOL = 300, 1e-6
_SAME_PEAK = 1e-2
_MAX_REARRANGEMENTS = 4
ITERATIONS = 2000  # about how many a search takes


def standing(run: Run) -> tuple[bool, float]:
    """Higher is better. A sound fit comes before any degenerate one."""
    return not run.degenerate, run.history[-1]


class Search:
    """template: a model with the wanted structure, whose numbers do not matter."""

    def __init__(
        self,
        corpus: LocalCorpus,
        template: HMM,
        rule: Rule,
        rng: np.random.Generator,
        on_step: Callable[[Run], None],
    ) -> None:
        self._corpus = corpus
        self._template = template
        self._rule = rule
        self._rng = rng
        self._on_step = on_step
        self._blank: Family = template._family
        self._guesser = Guesser(self._blank.features(corpus.data.values), rng)
        self._size, self._numbers = template.n_states, count()

    def _start(self, weights: Floats, window: int) -> Run:
        emission = unwrapped(self._blank.started(self._corpus.data.values, weights, self._rng))
        model = self._template.replace(
            transition=self._guesser.transition(weights, window), emission=emission
        )
        return Run(self._corpus, self._rule, model)

    def _fresh(self) -> Run:
        labels, window = self._guesser.labels(next(self._numbers), self._size)
        return self._start(np.eye(self._size)[labels], window)

    def _rearranged(self, probs: Floats, likeness: Floats) -> Run:
        """Merge a state into one that is like it, and use it to split another."""
        rng, weights = self._rng, probs.copy()
        freed, kept = divmod(int(rng.choice(likeness.size, p=likeness.ravel() / likeness.sum())), self._size)
        weights[:, kept] += weights[:, freed]
        weights[:, freed] = 0
        owners = weights.argmax(axis=1)
        split = rng.choice(np.unique(owners))
        rows = np.flatnonzero(owners == split)
        moved = rows[self._guesser.labels(int(rng.integers(8)), 2, rows)[0] == 1]
        weights[moved, freed], weights[moved, split] = weights[moved, split], 0
        return self._start(weights, 1)

    def _race(self, runs: list[Run]) -> list[Run]:
        """All the runs, best first. The leader is climbed until it is clear that it will not collapse."""
        share, dropped = len(runs) / STARTS, []
        for iterations, kept in _HEATS:
            for run in runs:
                if run.stop == Stop.MAX_ITER:
                    run.advance(iterations, _HEAT_TOL, self._on_step)
            runs.sort(key=standing, reverse=True)
            distinct = runs[:1]
            for run in runs[1:]:  # runs that have found the same peak would crowd out slower ones
                if abs(run.history[-1] - distinct[-1].history[-1]) > _SAME_PEAK:
                    distinct.append(run)
            runs = distinct[: max(round(kept * share), 1)]
            dropped += distinct[len(runs) :]
        runs = sorted(runs + dropped, key=standing, reverse=True)
        for run in runs:
            if run.degenerate or not run.advance(_LAST_HEAT, _LAST_HEAT_TOL, self._on_step).degenerate:
                break
        return sorted(runs, key=standing, reverse=True)

    def _neighbours(self, best: Run, number: int) -> list[Run]:
        probs = best.model.smooth(self._corpus.data).probs
        overlap = np.einsum("ni,nj->ij", probs, probs) + 1e-3
        likeness = (overlap / overlap.sum(axis=1, keepdims=True) + 0.01) * (1 - np.eye(self._size))
        return [self._rearranged(probs, likeness) for _ in range(number)]

    def best_start(self, n_starts: int) -> HMM:
        """The best of a few guesses, with no climbing."""
        return max((self._fresh() for _ in range(n_starts)), key=standing).model

    def best_runs(self, n_starts: int) -> list[Run]:
        """Runs to distinct peaks, best first. They may not have converged yet."""
        if self._size == 1:
            return [self._fresh()]
        runs = self._race([self._fresh() for _ in range(n_starts)])
        for _ in range(_MAX_REARRANGEMENTS):
            best, treacherous = runs[0], 4 * sum(run.degenerate for run in runs) > len(runs)
            rivals = self._neighbours(best, max(n_starts // 2, 1))
            rivals += [self._fresh() for _ in range(n_starts * treacherous)]
            runs = sorted(runs + self._race(rivals), key=standing, reverse=True)
            if standing(runs[0]) < (not best.degenerate, best.history[-1] + _SAME_PEAK) and not treacherous:
                break
        return runs
