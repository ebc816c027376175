"""Looking for the best of the likelihood's many peaks: many short runs, with the best carried on."""

from collections.abc import Callable

import numpy as np

from fwdbwd.inference.core import Core
from fwdbwd.learning.corpus import LocalCorpus
from fwdbwd.learning.direct import DirectRun
from fwdbwd.learning.em import Run, Stop
from fwdbwd.learning.objective import Objective
from fwdbwd.learning.search.starts import Starts
from fwdbwd.learning.small import SmallRun, advance_all, is_small

STARTS = 32
ITERATIONS = 2000  # about how many a search takes
SAME_PEAK = 1e-2
_ROUNDS = (10, 16), (15, 8), (30, 4), (100, 2)  # iterations, then runs kept, for STARTS runs
_ROUND_TOL = 1e-3
_LAST_ROUND, _LAST_ROUND_TOL = 300, 1e-6
_SHORT_ROWS = 1 << 12  # on more, the tolerances grow
_AGREEMENT, _CONSENSUS = 0.18, 0.75  # shares of the starts that are at the best peak
_WORTHWHILE = 0.2  # a gain that earns another round, on small data
_MOST_ROUNDS = 60
_FEWEST_AGREEING = 3
_OFTEN = 0.25
_PATIENCE_WITH_SPIKES = 3
_NEARLY = 3.0  # in log-likelihood
_HIGH_PEAKS = 6
_MOST_PATIENCE = 20  # rounds without a gain, while the starts disagree
_PATIENT_CELLS = 1 << 15  # rows times states, up to which a search can afford that


def standing(run: Run) -> tuple[bool, float]:
    """Higher is better. A sound fit comes before any degenerate one."""
    return not run.degenerate, run.history[-1]


def _distinct(runs: list[Run]) -> list[Run]:
    """Best first. Runs that have found the same peak count as one, or they would crowd out slower ones."""
    distinct: list[Run] = []
    for run in sorted(runs, key=standing, reverse=True):
        if distinct and abs(run.history[-1] - distinct[-1].history[-1]) <= SAME_PEAK:
            distinct[-1].arrivals += run.arrivals
        else:
            distinct.append(run)
    return distinct


def _origin(runs: list[Run], idle: int) -> Run:
    """The peak to look around. After a round in vain, the other high ones take turns with the best."""
    sound = [run for run in runs[:_HIGH_PEAKS] if not run.degenerate]
    return sound[(idle // 2 + 1) % len(sound)] if sound and idle % 2 else runs[0]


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
        self.n_starts = 0  # that have been made

    def _run(self, model: Core) -> Run:
        if not self._objective.has_update:
            return DirectRun(self._corpus, self._objective, model)
        kind = SmallRun if is_small(self._corpus, self._objective, model) else Run
        return kind(self._corpus, self._objective, model)

    def _fresh(self, number: int) -> list[Run]:
        self.n_starts += number
        return [self._run(self._starts.fresh()) for _ in range(number)]

    def _carried(self, run: Run) -> Run:
        carried = self._run(run.model)
        carried.arrivals = run.arrivals
        return carried

    def _race(self, runs: list[Run], to_beat: float = -np.inf) -> list[Run]:
        """All the runs, best first. The leader is climbed until it is clear that it will not collapse."""
        share = len(runs) / STARTS
        scale = max(len(self._corpus.data.values) / _SHORT_ROWS, 1)
        dropped = []
        for iterations, kept in _ROUNDS:
            advance_all(
                [run for run in runs if run.stop == Stop.MAX_ITER],
                iterations,
                _ROUND_TOL * scale,
                self._on_step,
            )
            distinct = _distinct(runs)
            runs = distinct[: max(round(kept * share), 1)]
            dropped += distinct[len(runs) :]
        runs = sorted(runs + dropped, key=standing, reverse=True)
        for run in runs:
            if run.degenerate or (run.stop != Stop.MAX_ITER and run.history[-1] < to_beat):
                break
            if not run.advance(_LAST_ROUND, _LAST_ROUND_TOL * scale**3, self._on_step).degenerate:
                break
        return _distinct(runs)

    def _neighbours(self, best: Run, number: int, some_narrow: bool) -> list[Run]:
        probs = best.smoothed()
        overlap = np.einsum("ni,nj->ij", probs, probs) + 1e-3
        likeness = (overlap / overlap.sum(axis=1, keepdims=True) + 0.01) * (1 - np.eye(self._size))
        runs = [
            self._run(self._starts.neighbour(probs, likeness, some_narrow and turn % 3 == 0))
            for turn in range(number)
        ]
        for run in runs:
            run.arrivals = 0  # it is not independent of the leader
        return runs

    def support(self, runs: list[Run]) -> float:
        """The share of the starts that are at the best peak, or were nearly there when they were dropped."""
        best = runs[0]
        near = [run for run in runs if run is best or run.stop == Stop.MAX_ITER]
        arrivals = sum(run.arrivals for run in near if abs(best.history[-1] - run.history[-1]) < _NEARLY)
        return 0.0 if best.degenerate else arrivals / max(self.n_starts, 1)

    def best_runs(self, n_starts: int, earlier: list[Run] | None = None, patient: bool = True) -> list[Run]:
        """Runs to distinct peaks, best first. They may not have converged yet.

        earlier: runs on a part of the data, to carry on beside the new starts.
        patient: whether to keep on while the starts disagree, as far as the size of the data allows.
        """
        if self._size == 1:
            return self._fresh(1)
        runs = self._race([*map(self._carried, earlier or ()), *self._fresh(n_starts)])
        cells = len(self._corpus.data.values) * self._size
        affordable = min(_PATIENT_CELLS // cells, self._size**2 // 3 + 1, _MOST_PATIENCE)
        worthwhile = _WORTHWHILE * max(cells / _PATIENT_CELLS, 1)
        idle = 0  # rounds since the last gain
        for _ in range(_MOST_ROUNDS if n_starts else 0):
            best = runs[0]
            if best.arrivals >= max(_CONSENSUS * self.n_starts, _FEWEST_AGREEING) and not best.degenerate:
                break
            patience = affordable if patient and self.support(runs) < _AGREEMENT else 1
            often_collapses = sum(run.degenerate for run in runs) > _OFTEN * len(runs)
            rivals = self._neighbours(_origin(runs, idle), max(n_starts // 2, 1), some_narrow=patience > 1)
            if often_collapses:
                patience = max(patience, _PATIENCE_WITH_SPIKES)
                rivals += self._fresh(max(n_starts // 2, 1))
            elif idle:
                rivals += self._fresh(max(n_starts // 4, 1))
            to_beat = -np.inf if best.degenerate else best.history[-1] - 1
            runs = _distinct(runs + self._race(rivals, to_beat))
            has_gained = standing(runs[0]) >= (not best.degenerate, best.history[-1] + worthwhile)
            idle = 0 if has_gained else idle + 1
            if idle >= max(patience, 1):
                break
        return runs
