"""Looking for the best of the likelihood's many peaks: many short runs, with the best carried on."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fwdbwd.emissions.zero_inflated import ZeroInflated
from fwdbwd.inference.core import Core
from fwdbwd.kernels.simd import LANES
from fwdbwd.learning.climbing.lanes import InLanes, evaluator_for
from fwdbwd.learning.climbing.loop import Stop
from fwdbwd.learning.climbing.runs import WITHIN_REACH, Run, advance_all, contest, runs_from
from fwdbwd.learning.corpus import LocalCorpus
from fwdbwd.learning.objective import Objective
from fwdbwd.learning.search.crowds import Crowds, suit_crowds
from fwdbwd.learning.search.gaussian import gaussian_lanes
from fwdbwd.learning.search.matching import likeness_of
from fwdbwd.learning.search.starts import Starts, loosened
from fwdbwd.parameters.part import parts_of

STARTS = 32
ITERATIONS = 2000  # about how many a search takes
SAME_PEAK = 1e-2
_ROUNDS = (10, 16), (15, 8), (30, 4), (100, 2)  # iterations, then runs kept, for STARTS runs
_BRIEF_ROUNDS = (7, 16), (10, 8), (15, 4), (50, 2)  # for long data
_ROUNDS_FOR_ALL = 2  # in which no run gives up, as it may be leaving a saddle
_PATIENCE = 200  # steps; with more, the search is slower and passes over fewer late winners
ROUND_TOL = 1e-3
LAST_ROUND, LAST_ROUND_TOL = 300, 1e-6
_ROUGH_TOL = 3e-3
_CLUSTERS = 8
NEXT_TO_NONE = 1e-30  # a chance of exactly 0 would never show that it should rise
_SHORT_ROWS = 1 << 12  # on more, the tolerances grow
_AGREEMENT, _CONSENSUS = 0.18, 0.75  # shares of the starts that are at the best peak
WORTHWHILE = 0.2  # a gain that earns another round, on small data
MOST_ROUNDS = 60
FEWEST_AGREEING = 3
_OFTEN = 0.25
_PATIENCE_WITH_SPIKES = 3
_NEARLY = 3.0  # in log-likelihood
_NEXT_IN_LINE = 20.0  # likewise
_COSTLIER, _FEWEST_COSTLY = 3, 8  # for a start with no update of its own, or with joint states
_FIRST_COSTLY = 3  # for two stages of many sequences; if these all reach one peak, they will do
HIGH_PEAKS = 6
_MOST_PATIENCE = 24  # rounds without a gain, while the starts disagree
_MANY_STATES = 8  # with these, a round tries only a few of the merges and splits
_PATIENT_CELLS = 1 << 15  # rows times states, up to which a search can afford that


def standing(run: Run) -> tuple[bool, float]:
    """Higher is better. A sound fit comes before any degenerate one."""
    return not run.degenerate, run.score


def _distinct(runs: list[Run]) -> list[Run]:
    """Best first. Runs that have found the same peak count as one, or they would crowd out slower ones."""
    distinct: list[Run] = []
    for run in sorted(runs, key=lambda run: -run.score):
        if distinct and abs(run.score - distinct[-1].score) <= SAME_PEAK:
            distinct[-1].arrivals += run.arrivals
        else:
            distinct.append(run)
    return sorted(distinct, key=standing, reverse=True)


def origin_rank(idle: Any, n_peaks: Any) -> Any:
    """Which peak to look around. After a round in vain, the other high ones take turns with the best."""
    return np.where(idle % 2, (idle // 2 + 1) % n_peaks, 0)


def _origin(runs: list[Run], idle: int) -> Run:
    sound = [run for run in runs[:HIGH_PEAKS] if not run.degenerate]
    return sound[int(origin_rank(idle, len(sound)))] if sound and idle % 2 else runs[0]


def affordable_rounds(n_rows: int, n_states: int) -> int:
    """How many rounds without a gain a search may spend while its starts disagree."""
    rounds = min(_PATIENT_CELLS // (n_rows * n_states), 2 * n_states**2 // 5 + 1, _MOST_PATIENCE)
    return 2 * rounds if n_states >= _MANY_STATES else rounds


class Search:
    """The objective's model has a Matrix and a start Vector.

    is_final: or else it is on a part of the data, so that it needs no patience and no precise peaks.
    """

    def __init__(
        self,
        corpus: LocalCorpus,
        objective: Objective,
        rng: np.random.Generator,
        on_step: Callable[[Run], None],
        is_final: bool = True,
    ) -> None:
        template = objective.template
        self._corpus = corpus
        self._objective = objective
        self._on_step = on_step
        self._size = template.n_states
        self._evaluate = evaluator_for(objective, corpus, is_rough=True)
        self._lanes = gaussian_lanes(corpus, objective)
        self._rng = rng
        self._is_final = is_final
        self._is_costly = not objective.has_update or template.emission.memory > 0
        is_long = len(corpus.data.values) * self._size > _PATIENT_CELLS
        self._is_brief = is_long and objective.has_update and objective.can_reorder
        self._is_in_lanes = isinstance(self._evaluate, InLanes)
        self._starts = Starts(corpus.data, objective.constrained(template), objective, rng)
        self.states_differ = self._starts.states_differ
        has_zeros = any(isinstance(part, ZeroInflated) for _, _, part in parts_of(template))
        self._probes_clusters = has_zeros and not (is_long or self.states_differ)
        self.n_starts = 0  # that have been made

    def _fresh(self, number: int) -> list[Run]:
        self.n_starts += number
        return runs_from(self._evaluate, self._starts.models(self._starts.fresh() for _ in range(number)))

    def _carried(self, earlier: Sequence[Run]) -> list[Run]:
        runs = runs_from(self._evaluate, [loosened(run.model, self._objective, 1e-3) for run in earlier])
        for run, before in zip(runs, earlier, strict=True):
            run.arrivals = before.arrivals
        return runs

    def _race(self, runs: list[Run], to_beat: float = -np.inf) -> list[Run]:
        """All the runs, best first. The leader is climbed until it is clear that it will not collapse."""
        share = len(runs) / STARTS
        scale = max(len(self._corpus.data.values) / _SHORT_ROWS, 1)
        last_tol = (
            LAST_ROUND_TOL * scale**3 if self._is_final and not self._objective.stands_in else _ROUGH_TOL
        )
        dropped = []
        going_on = runs
        for number, (iterations, kept) in enumerate(_BRIEF_ROUNDS if self._is_brief else _ROUNDS):
            patience = _PATIENCE if number >= _ROUNDS_FOR_ALL else np.inf
            contest(going_on, iterations, ROUND_TOL * scale, self._on_step, patience, to_beat)
            distinct = _distinct(runs)
            runs = distinct[: max(round(kept * share), 1)]
            dropped += distinct[len(runs) :]
            contenders = [run for run in runs if not run.degenerate] or runs
            going_on = [run for run in contenders if run.stop == Stop.MAX_ITER]
        runs = sorted(runs + dropped, key=standing, reverse=True)
        # Where a group costs no more than one run, the next few are made ready in case the leader collapses.
        together = LANES if self._is_in_lanes else 1
        first = 0
        while first < len(runs):
            run = runs[first]
            if run.degenerate or (run.stop != Stop.MAX_ITER and run.score < to_beat):
                break
            least = run.score - _NEXT_IN_LINE
            group = [each for each in runs[first : first + together] if standing(each) > (True, least)]
            contest(group, LAST_ROUND, last_tol, self._on_step, _PATIENCE, to_beat)
            if not all(run.degenerate for run in group):
                break
            first += len(group)
        return _distinct(runs)

    def _rivals(self, models: list[Core]) -> list[Run]:
        runs = runs_from(self._evaluate, models)
        for run in runs:
            run.arrivals = 0  # it is not independent of the leader
        return runs

    def _from_crowds(self, origin: Run, n_starts: int, is_first: bool) -> list[Core]:
        lanes = self._lanes
        if not (lanes and suit_crowds(lanes)):
            return []
        crowds = Crowds([lanes], [self._rng], n_starts)
        packed = lanes.packed([origin.model])
        packed.scores[:] = origin.score
        winners = crowds.first(packed) if is_first else crowds.further(packed)
        return [lanes.unpacked(numbers) for numbers in winners.numbers]

    def _neighbours(self, origin: Run, number: int, some_narrow: bool) -> list[Core]:
        if number <= 0:
            return []
        probs = origin.smoothed()
        likeness = likeness_of(probs) + 0.01 * (1 - np.eye(self._size))
        guesses = (self._starts.neighbour(probs, likeness, some_narrow and n % 3 == 0) for n in range(number))
        return self._starts.models(guesses)

    def with_other_openings(self, earlier: list[Run]) -> list[Run]:
        """One sequence has a peak for each state that it may begin in, and EM stays with its first choice."""
        best = earlier[0]
        is_free = self._is_in_lanes and ("start", "initial") not in self._objective.constraints.imposed
        if not is_free or len(self._corpus.data) > 1 or best.degenerate or self._starts.are_observed:
            return earlier
        model = loosened(best.model, self._objective)
        others = np.delete(np.eye(self._size).clip(NEXT_TO_NONE), best.counts.first.argmax(), axis=0)
        runs = self._rivals([model.with_values({"start": {"initial": opening}}) for opening in others])
        for run in runs:
            run.plain_updates = 1
        contest(runs, LAST_ROUND, ROUND_TOL / 10, self._on_step, _PATIENCE, best.score + WITHIN_REACH)
        return _distinct(earlier + [run for run in runs if standing(run) > (True, best.score + SAME_PEAK)])

    def _narrower(self, best: Run) -> list[Run]:
        """A state that is nearly all zeros may have a small cluster beside them, which few starts find."""
        if not self._probes_clusters or best.degenerate:
            return []
        probs, likeness = best.smoothed(), 1 - np.eye(self._size)
        models = self._starts.models(self._starts.neighbour(probs, likeness, True) for _ in range(_CLUSTERS))
        return self._race(self._rivals(models), best.score)

    def support(self, runs: list[Run]) -> float:
        """The share of the starts that are at the best peak, or were nearly there when they were dropped."""
        best = runs[0]
        near = [run for run in runs if run is best or run.stop == Stop.MAX_ITER]
        arrivals = sum(run.arrivals for run in near if abs(best.score - run.score) < _NEARLY)
        return 0.0 if best.degenerate else arrivals / max(self.n_starts, 1)

    def best_runs(self, n_starts: int, earlier: Sequence[Run] = ()) -> list[Run]:
        """Runs to distinct peaks, best first. They may not have converged yet.

        earlier: runs on a part of the data, to carry on beside the new starts.
        """
        if self._size == 1:
            return self._fresh(1)
        if self._starts.are_observed:
            return [run.advance(LAST_ROUND, ROUND_TOL, self._on_step) for run in self._fresh(1)]
        if self._is_costly:
            n_starts = min(
                n_starts, max(n_starts // _COSTLIER, _FEWEST_COSTLY)
            )  # more follow if they disagree
        runs = self._carried(earlier)
        if self._is_costly and n_starts > _FIRST_COSTLY and self._starts.has_two_stages:
            runs += self._fresh(_FIRST_COSTLY)
            advance_all(runs, LAST_ROUND, ROUND_TOL, self._on_step)
            runs = _distinct(runs)
            if len(runs) == 1 and not runs[0].degenerate:
                return runs
        runs = self._race(runs + self._fresh(max(n_starts - self.n_starts, 0)))
        cells = len(self._corpus.data.values) * self._size
        affordable = affordable_rounds(len(self._corpus.data.values), self._size)
        worthwhile = WORTHWHILE * max(cells / _PATIENT_CELLS, 1)
        idle = 0  # rounds since the last gain
        for number in range(MOST_ROUNDS if n_starts else 0):
            best = runs[0]
            if best.arrivals >= max(_CONSENSUS * self.n_starts, FEWEST_AGREEING) and not best.degenerate:
                break
            disagree = self.support(runs) < _AGREEMENT
            if disagree and not self._is_final:
                break
            patience = affordable if disagree else 1
            often_collapses = sum(run.degenerate for run in runs) > _OFTEN * len(runs)
            origin = _origin(runs, idle)
            models = self._from_crowds(origin, n_starts, not number) if patience > 1 or not number else []
            models += self._neighbours(origin, max(n_starts // 2, 1) - len(models), some_narrow=patience > 1)
            rivals = self._rivals(models)
            if often_collapses:
                is_in_need = best.degenerate and cells <= _PATIENT_CELLS
                patience = max(patience, _PATIENCE_WITH_SPIKES * (2 if is_in_need else 1))
                rivals += self._fresh(max(n_starts // 2, 1))
            elif idle:
                rivals += self._fresh(max(n_starts // 4, 1))
            to_beat = -np.inf if best.degenerate else best.score - (0 if self._is_in_lanes else 1)
            runs = _distinct(runs + self._race(rivals, to_beat))
            has_gained = standing(runs[0]) >= (not best.degenerate, best.score + worthwhile)
            idle = 0 if has_gained else idle + 1
            if idle >= max(patience, 1):
                break
        return _distinct(runs + self._narrower(runs[0])) if n_starts else runs
