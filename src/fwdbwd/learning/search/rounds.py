"""Looking for the best of the likelihood's many peaks, in rounds of races, on one set of data or on many."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwdbwd.kernels.simd import LANES
from fwdbwd.learning.climbing.chains import MOVES, START
from fwdbwd.learning.climbing.deadline import is_late
from fwdbwd.learning.climbing.lanes import InLanes
from fwdbwd.learning.climbing.loop import Runs, Stop
from fwdbwd.learning.climbing.points import Models
from fwdbwd.learning.climbing.runs import Run
from fwdbwd.learning.search.crowds import Crowds
from fwdbwd.learning.search.race import PATIENCE, SAME_PEAK, WITHIN_REACH, Heat, Race, leaders_of, ranks_of
from fwdbwd.learning.search.starts import Starts, loosened
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats

STARTS = 32
ITERATIONS = 600  # about how many a search takes
# In the first two no run gives up, as it may be leaving a saddle.
_HEATS = Heat(10, 1 / 2), Heat(15, 1 / 4), Heat(30, 1 / 8, PATIENCE), Heat(100, 1 / 16, PATIENCE)
_BRIEF_HEATS = Heat(7, 1 / 2), Heat(10, 1 / 4), Heat(15, 1 / 8, PATIENCE), Heat(50, 1 / 16, PATIENCE)
_TOL, _LAST_TOL, _ROUGH_TOL = 1e-3, 1e-6, 3e-3
_LONG_CLIMB = 300  # iterations
_NEXT_TO_NONE = 1e-30  # a chance of exactly 0 would never show that it should rise
SHORT_ROWS = 1 << 12  # on more, the tolerances grow
_AGREEMENT, _CONSENSUS = 0.18, 0.75  # shares of the starts that are at the best peak
_FEWEST_AGREEING, _FEWEST_UNTESTED = 3, 8  # starts; with fewer than the second, a crowd still has its say
_WORTHWHILE = 0.2  # a gain that earns another round, on small data
_MOST_ROUNDS, _ROUNDS_AT_ONCE = 30, 4
_OFTEN = 0.25
_PATIENCE_WITH_SPIKES = 3
_NEARLY = 3.0  # in log-likelihood
_COSTLIER, _FEWEST_COSTLY = 3, 8  # for a start with no update of its own, or with joint states
_FIRST_COSTLY = 3  # for two stages of many sequences; if these all reach one peak, they will do
_HIGH_PEAKS = 6
_MOST_PATIENCE = 24  # rounds without a gain, while the starts disagree
_MANY_STATES = 8  # with these, a round tries only a few of the merges and splits
_PATIENT_CELLS = 1 << 15  # rows times states, up to which a search can afford that


def affordable_rounds(n_rows: Any, n_states: int) -> Any:
    """How many rounds without a gain a search may spend while its starts disagree."""
    rounds = np.minimum(_PATIENT_CELLS // (n_rows * n_states), min(2 * n_states**2 // 5 + 1, _MOST_PATIENCE))
    return 2 * rounds if n_states >= _MANY_STATES else rounds


class Search:
    """Each set has its own random numbers and its own patience, so its result does not depend on the others.

    is_final: or else it is on a part of the data, so that it needs no patience and no precise peaks.
    """

    def __init__(self, race: Race, rngs: Sequence[np.random.Generator], is_final: bool = True) -> None:
        evaluate = race.evaluate
        self.race = race
        self._objective = objective = evaluate.objective
        self._size = size = objective.template.n_states
        self._starts = list(map(Starts, evaluate.corpora, evaluate.objectives, rngs))
        self.states_differ = self._starts[0].states_differ
        self._is_final = is_final
        self._is_costly = not objective.has_update or objective.template.emission.memory > 0
        self._is_in_lanes = isinstance(evaluate, InLanes)
        self._n_rows = np.array([corpus.n_rows for corpus in evaluate.corpora])
        self._cells = self._n_rows * size
        is_brief = self._cells[0] > _PATIENT_CELLS and objective.has_update and objective.can_reorder
        self._heats = _BRIEF_HEATS if is_brief else _HEATS
        scale = max(self._n_rows[0] / SHORT_ROWS, 1)
        self._tol = _TOL * scale
        self._last_tol = _LAST_TOL * scale**3 if is_final and not objective.stands_in else _ROUGH_TOL
        self._crowds = Crowds.of(race, self._starts)
        self._together = 1
        self.n_starts = np.zeros(race.n_sets, np.intp)  # that have been made

    def _fresh(self, numbers: Any) -> list[Runs]:
        """numbers: of starts for all the sets, or for each."""
        numbers = np.broadcast_to(numbers, self.race.n_sets)
        self.n_starts += numbers
        models = [
            self.race.models(starts.models(starts.fresh() for _ in range(number)), owner)
            for owner, (starts, number) in enumerate(zip(self._starts, numbers, strict=True))
            if number > 0
        ]
        return [self.race.entered(Models.joined(models))] if models else []

    def _raced(self, batches: list[Runs], bars: Any = -np.inf) -> Runs:
        runs = Runs.joined([each for each in batches if len(each)] or batches[:1])
        runs = self.race.heats(runs[runs.owners.argsort(kind="stable")], self._heats, self._tol, bars)
        return self.race.polished(runs, self._last_tol, self._together, bars)

    def support(self, runs: Runs) -> Floats:
        """Each set's share of starts that are at its best peak, or were nearly there when dropped."""
        best = leaders_of(runs)
        is_near = (runs.stops == Stop.MAX_ITER) & (abs(best.scores[runs.owners] - runs.scores) < _NEARLY)
        arrivals = np.bincount(runs.owners, runs.arrivals * (is_near | (ranks_of(runs) == 0)))
        return np.asarray(arrivals * ~best.is_degenerate / np.maximum(self.n_starts, 1))

    def _often_collapses(self, runs: Runs) -> NDArray[np.bool]:
        return np.asarray(np.bincount(runs.owners, runs.is_degenerate) > _OFTEN * np.bincount(runs.owners))

    def _patience(self, runs: Runs) -> Indices:
        """How many rounds without a gain each set gets. Effort follows doubt, and what a round costs."""
        best = leaders_of(runs)
        has_crowds = self._crowds.suit if self._crowds else np.zeros(len(best), bool)
        disagree = (self.support(runs) < _AGREEMENT) | (has_crowds & (best.arrivals < _FEWEST_AGREEING))
        patience = np.where(disagree, affordable_rounds(self._n_rows, self._size), 1).clip(1)
        is_in_need = best.is_degenerate & (self._cells <= _PATIENT_CELLS)
        patience = np.maximum(
            patience, self._often_collapses(runs) * _PATIENCE_WITH_SPIKES * (1 + is_in_need)
        )
        enough = np.maximum(
            _CONSENSUS * self.n_starts, np.where(has_crowds, _FEWEST_UNTESTED, _FEWEST_AGREEING)
        )
        is_settled = (best.arrivals >= enough) & ~best.is_degenerate
        return np.where(is_settled | (disagree & (not self._is_final)), 0, patience)

    def _origins(self, runs: Runs, idle: Indices, counts: Indices) -> Runs:
        """Some peaks for each set to look around. The other high ones take turns with the best."""
        n_peaks = np.bincount(runs.owners, ~runs.is_degenerate).astype(np.intp).clip(1, _HIGH_PEAKS)
        owners = np.arange(len(counts)).repeat(counts)
        turns = idle[owners] + np.arange(len(owners)) - owners.searchsorted(owners)
        return runs[runs.owners.searchsorted(owners) + turns % 2 * ((turns // 2 + 1) % n_peaks[owners])]

    def _near(self, origins: Runs, n_starts: int, is_patient: NDArray[np.bool], is_first: bool) -> list[Runs]:
        """Rivals for these peaks: the winners of a crowd if the data is short, and merges and splits."""
        rivals, numbers = [], np.full(self.race.n_sets, max(n_starts // 2, 1))
        if (
            self._crowds
            and (has_crowd := (self._crowds.suit & (is_patient | is_first))[origins.owners]).any()
        ):
            rivals = self._crowds.winners(origins[has_crowd], n_starts, is_first)
            numbers[origins.owners[has_crowd]] = n_starts // 5
        models = [
            self.race.models(
                self._starts[owner].neighbours(
                    self.race.run(origins, place), numbers[owner], is_patient[owner]
                ),
                owner,
            )
            for place, owner in enumerate(origins.owners.tolist())
            if numbers[owner]
        ]
        return [*rivals, self.race.rivals(Models.joined(models))] if models else rivals

    def _first_runs(self, n_starts: int, earlier: Sequence[Run]) -> tuple[Runs, bool]:
        """And whether those will do."""
        race = self.race
        if self._size == 1 or self._starts[0].are_observed:
            return race.advance(self._fresh(1)[0], _LONG_CLIMB * (self._size > 1), _TOL), True
        models = race.models([loosened(run.model, self._objective, 1e-3) for run in earlier])
        batches = [race.entered(models, [run.arrivals for run in earlier])] if earlier else []
        if self._is_costly and n_starts > _FIRST_COSTLY and self._starts[0].has_two_stages:
            runs = race.ranked(
                race.advance(Runs.joined(batches + self._fresh(_FIRST_COSTLY)), _LONG_CLIMB, _TOL)
            )
            if len(runs) == 1 and not runs.is_degenerate[0]:
                return runs, True
            batches = [runs]
        return self._raced(batches + self._fresh((n_starts - self.n_starts).clip(0))), False

    def best_runs(self, n_starts: int, earlier: Sequence[Run] = ()) -> Runs:
        """Ranked runs, which may not have converged yet.

        earlier: runs on a part of the data, to carry on beside the new starts.
        """
        if self._is_costly:  # more follow if they disagree
            n_starts = min(n_starts, max(n_starts // _COSTLIER, _FEWEST_COSTLY))
        self._together = min(max(n_starts // 2, 1), LANES) if self._is_in_lanes else 1
        runs, will_do = self._first_runs(n_starts, earlier)
        worthwhile = _WORTHWHILE * np.maximum(self._cells / _PATIENT_CELLS, 1)
        idle = np.zeros(self.race.n_sets, np.intp)  # rounds since the last gain
        goes_on = np.full(self.race.n_sets, not will_do)
        for number in range(_MOST_ROUNDS):
            patience = self._patience(runs)
            goes_on &= idle < patience
            if not goes_on.any() or is_late():
                break
            # Rounds in vain differ in their random numbers alone, so several go at once.
            counts = goes_on * np.minimum(patience - idle, _ROUNDS_AT_ONCE if number else 1)
            rivals = self._near(self._origins(runs, idle, counts), n_starts, patience > 1, not number)
            n_fresh = np.where(
                self._often_collapses(runs), max(n_starts // 2, 1), (idle > 0) * max(n_starts // 4, 1)
            )
            before = leaders_of(runs)
            bars = self.race.bars_of(runs) - (0 if self._is_in_lanes else 1)
            if rivals := rivals + self._fresh(n_fresh * counts):
                runs = self.race.ranked(runs, self._raced(rivals, bars))
            best = leaders_of(runs)
            has_gained = (best.scores >= before.scores + worthwhile) | (
                before.is_degenerate > best.is_degenerate
            )
            idle = np.where(has_gained, 0, idle + counts)
        return runs

    def with_other_openings(self, runs: Runs) -> Runs:
        """One sequence has a peak for each state that it may begin in, and EM stays with its first choice."""
        race, size, layout = self.race, self._size, self._objective.layout
        is_free = self._is_in_lanes and START in layout.spans and START not in layout.constraints.imposed
        if not is_free or len(race.evaluate.corpus.layout) > 1 or self._starts[0].are_observed:
            return runs
        best = leaders_of(runs)
        places, states = np.nonzero(
            (np.arange(size) != best.first.argmax(axis=1)[:, None]) & ~best.is_degenerate[:, None]
        )
        values = best.values[places]
        if MOVES in layout.spans:
            moves = values[:, layout.spans[MOVES]]
            moves += 1e-4 * (layout.split(layout.row(layout.template))[MOVES] - moves)
        values[:, layout.spans[START]] = np.eye(size).clip(_NEXT_TO_NONE)[states]
        rivals = race.rivals(Models(values, best.likes[places], best.owners[places]))
        rivals.plain_updates[:] = 1
        rivals = race.advance(rivals, _LONG_CLIMB, _TOL / 10, PATIENCE, best.scores + WITHIN_REACH)
        return race.ranked(
            runs, rivals[~rivals.is_degenerate & (rivals.scores > best.scores[rivals.owners] + SAME_PEAK)]
        )
