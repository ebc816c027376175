"""Looking for the best of the likelihood's many peaks: many short runs, with the best carried on."""

from collections.abc import Callable

import numpy as np

from fwdbwd.engine import jobs
from fwdbwd.inference.core import Core
from fwdbwd.learning.corpus import LocalCorpus
from fwdbwd.learning.direct import DirectRun
from fwdbwd.learning.em import Run, Stop
from fwdbwd.learning.objective import Objective
from fwdbwd.learning.search.starts import Starts

STARTS = 32
_ROUNDS = (10, 16), (15, 8), (30, 4), (100, 2)  # iterations, then runs kept, for STARTS runs
_ROUND_TOL = 1e-3
_LAST_ROUND, _LAST_ROUND_TOL = 300, 1e-6
_SAME_PEAK = 1e-2
_MAX_REARRANGEMENTS = 4
ITERATIONS = 2000  # about how many a search takes


def standing(run: Run) -> tuple[bool, float]:
    """Higher is better. A sound fit comes before any degenerate one."""
    return not run.degenerate, run.history[-1]


class Search:
    """The objective's model has a Matrix and a start Vector."""

    def __init__(
        self,
        corpus: LocalCorpus,
        objective: Objective,
        rng: np.random.Generator,
        on_step: Callable[[Run], None],
    ) -> None:
        template = objective.constraints.model
        assert isinstance(template, Core)
        self._corpus = corpus
        self._objective = objective
        self._on_step = on_step
        self._size = template.n_states
        self._starts = Starts(corpus.data, objective.constrained(template), objective, rng)
        self.states_differ = self._starts.states_differ

    def _run(self, model: Core) -> Run:
        return (Run if self._objective.has_update else DirectRun)(self._corpus, self._objective, model)

    def _fresh(self) -> Run:
        return self._run(self._starts.fresh())

    def _race(self, runs: list[Run]) -> list[Run]:
        """All the runs, best first. The leader is climbed until it is clear that it will not collapse."""
        share = len(runs) / STARTS
        dropped = []
        for iterations, kept in _ROUNDS:
            for run in runs:
                if run.stop == Stop.MAX_ITER:
                    run.advance(iterations, _ROUND_TOL, self._on_step)
            runs.sort(key=standing, reverse=True)
            distinct = runs[:1]
            for run in runs[1:]:  # runs that have found the same peak would crowd out slower ones
                if abs(run.history[-1] - distinct[-1].history[-1]) > _SAME_PEAK:
                    distinct.append(run)
            runs = distinct[: max(round(kept * share), 1)]
            dropped += distinct[len(runs) :]
        runs = sorted(runs + dropped, key=standing, reverse=True)
        for run in runs:
            if run.degenerate or not run.advance(_LAST_ROUND, _LAST_ROUND_TOL, self._on_step).degenerate:
                break
        return sorted(runs, key=standing, reverse=True)

    def _neighbours(self, best: Run, number: int) -> list[Run]:
        probs = np.empty((len(self._corpus.data.values), self._size))
        best.model.solve(self._corpus.data, jobs.Smooth(self._size, probs))
        overlap = np.einsum("ni,nj->ij", probs, probs) + 1e-3
        likeness = (overlap / overlap.sum(axis=1, keepdims=True) + 0.01) * (1 - np.eye(self._size))
        return [self._run(self._starts.neighbour(probs, likeness)) for _ in range(number)]

    def best_runs(self, n_starts: int) -> list[Run]:
        """Runs to distinct peaks, best first. They may not have converged yet."""
        if self._size == 1:
            return [self._fresh()]
        runs = self._race([self._fresh() for _ in range(n_starts)])
        for _ in range(_MAX_REARRANGEMENTS):
            best = runs[0]
            often_collapses = 4 * sum(run.degenerate for run in runs) > len(runs)
            rivals = self._neighbours(best, max(n_starts // 2, 1))
            if often_collapses:
                rivals += [self._fresh() for _ in range(n_starts)]
            runs = sorted(runs + self._race(rivals), key=standing, reverse=True)
            if (
                standing(runs[0]) < (not best.degenerate, best.history[-1] + _SAME_PEAK)
                and not often_collapses
            ):
                break
        return runs
