"""Looking for the best of the likelihood's many peaks, in rounds of races, on one set of data or on many."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fwdbwd.kernels.simd import LANES
from fwdbwd.learning.climbing.chains import MOVES, START
from fwdbwd.learning.climbing.effort import effort
from fwdbwd.learning.climbing.lanes import InLanes
from fwdbwd.learning.climbing.loop import Runs
from fwdbwd.learning.climbing.points import Models
from fwdbwd.learning.climbing.runs import Run
from fwdbwd.learning.search.crowds import Crowds
from fwdbwd.learning.search.doubt import (
    CONSENSUS,
    FEWEST_AGREEING,
    PATIENT_CELLS,
    SEVERAL_STATES,
    Doubt,
    is_dear,
    often_collapses,
)
from fwdbwd.learning.search.neighbourhood import Neighbourhood
from fwdbwd.learning.search.population import Population
from fwdbwd.learning.search.race import (
    PATIENCE,
    SAME_PEAK,
    WITHIN_REACH,
    Bars,
    Heat,
    Race,
    are_twins,
    have_gained,
    leaders_of,
    ranks_of,
    with_twins,
)
from fwdbwd.learning.search.starts import loosened
from fwdbwd.parameters.declarations import Indices

STARTS = 32
# In the first two no run gives up, as it may be leaving a saddle.
_HEATS = Heat(10, 1 / 2), Heat(15, 1 / 4), Heat(30, 1 / 8, PATIENCE), Heat(100, 1 / 16, PATIENCE)
_BRIEF_HEATS = Heat(7, 1 / 2), Heat(10, 1 / 4), Heat(15, 1 / 8, PATIENCE), Heat(50, 1 / 16, PATIENCE)
_DEAR_HEATS = Heat(5, 1 / 2, tie=WITHIN_REACH), Heat(6, 1 / 4, 30, WITHIN_REACH / 2), Heat(15, 1 / 8, 30)
_CLOSE_HEATS = Heat(20, 1 / 2), Heat(40, 1 / 4, PATIENCE)
_TOL, _LAST_TOL, _ROUGH_TOL = 1e-3, 1e-6, 3e-3
_LONG_CLIMB = 300  # iterations
_NEXT_TO_NONE = 1e-30  # a chance of exactly 0 would never show that it should rise
SHORT_ROWS = 1 << 12  # on more, the tolerances grow
_MOST_ROUNDS, _ROUNDS_AT_ONCE = 30, 4
_COSTLY_STARTS = 10  # if a start has no update of its own, or has joint states
_DEAR_STARTS = 8
_INFORMED = 4  # merges and splits in a round; or one for so many states, if that is more
_HIGH_PEAKS = 6
_LEVELLINGS = 8, 3  # of the best peak's rare moves, after a search in doubt and after any other


def _with_heirs(runs: Runs, rivals: Runs) -> Runs:
    """Of two ranked lots. A rival that betters the leader but shares out the steps alike takes its starts."""
    firsts = runs.owners.searchsorted(rivals.owners)
    is_heir = (ranks_of(rivals) == 0) & (rivals.scores > runs.scores[firsts]) & ~rivals.is_degenerate
    is_heir &= are_twins(rivals.steps, runs.steps[firsts])
    rivals.arrivals[is_heir] += runs.arrivals[firsts[is_heir]]
    return Race.ranked(runs[~np.isin(np.arange(len(runs)), firsts[is_heir])], rivals)


class Search:
    """Each set has its own random numbers and its own patience, so its result does not depend on the others.

    n_starts: None leaves the number to what they cost.
    is_final: or else it is on a part of the data, so that it needs no patience and no precise peaks.
    """

    def __init__(
        self, race: Race, starts: Sequence[Neighbourhood], n_starts: int | None, is_final: bool = True
    ) -> None:
        evaluate = race.evaluate
        self.race = race
        self._starts = starts
        self._objective = objective = evaluate.objective
        self._size = size = objective.template.n_states
        self._is_final = is_final
        self._is_in_lanes = isinstance(evaluate, InLanes)
        self._n_rows = np.array([corpus.n_rows for corpus in evaluate.corpora])
        self._is_dear = is_dear(objective, evaluate.corpus)
        is_costly = self._is_dear or not objective.has_update or objective.template.emission.memory > 0
        self._number = n_starts or (
            _DEAR_STARTS if self._is_dear else _COSTLY_STARTS if is_costly else STARTS
        )
        self._n_informed = max(_INFORMED, size // _INFORMED) * (self._is_dear or size >= SEVERAL_STATES)
        # Among several states on dear data, a fresh start ends far below a peak that rounds have improved.
        self._tries_afresh = not self._is_dear or size < SEVERAL_STATES
        self._may_stop_early = is_costly and not n_starts
        is_brief = self._n_rows[0] * size > PATIENT_CELLS and objective.has_update and objective.can_reorder
        self._heats = _DEAR_HEATS if self._is_dear else _BRIEF_HEATS if is_brief else _HEATS
        scale = max(self._n_rows[0] / SHORT_ROWS, 1)
        self._tol = _TOL * scale
        self._last_tol = _LAST_TOL * scale**3 if is_final and not objective.stands_in else _ROUGH_TOL
        self._last_tol = max(self._last_tol, self._tol * self._is_dear)
        self._crowds = None if self._is_dear else Crowds.of(race, starts)
        self._together = min(max(self._number // 2, 1), LANES) if self._is_in_lanes else 1
        self._doubt = Doubt(race, starts, is_final)
        self.n_starts = np.zeros(race.n_sets, np.intp)  # that have been made
        self._is_in_doubt = np.zeros(race.n_sets, bool)  # once its rounds are over

    def _fresh(self, numbers: int | Indices) -> list[Runs]:
        """numbers: of starts for all the sets, or for each."""
        models = [
            self.race.models(starts.models(starts.fresh() for _ in range(number)), owner)
            for owner, (starts, number) in enumerate(
                zip(self._starts, np.broadcast_to(numbers, self.race.n_sets), strict=True)
            )
            if number > 0
        ]
        if not models:
            return []
        runs = self.race.entered(Models.joined(models))
        self.n_starts += np.bincount(runs.owners, minlength=self.race.n_sets)
        return [runs]

    def _foresee(self, n_races: float) -> None:
        passes = sum(heat.iterations * heat.kept for heat in self._heats)
        effort().foresee(n_races * self._number * passes * self._n_rows.sum())

    def _raced(self, batches: list[Runs], bars: Bars = -np.inf) -> Runs:
        runs = Runs.joined([each for each in batches if len(each)] or batches[:1])
        runs = self.race.heats(runs[runs.owners.argsort(kind="stable")], self._heats, self._tol, bars)
        return self.race.polished(runs, self._last_tol, self._together, bars)

    def may_have_a_spare(self, runs: Runs) -> bool:
        """After the rounds, whether the first set's best peak is in doubt, and could do with a state less."""
        is_open = self._is_in_doubt[0] and self._size >= SEVERAL_STATES
        return bool(is_open and not self._doubt.needs_every_state(runs)[0])

    def _origins(self, runs: Runs, idle: Indices, counts: Indices) -> Runs:
        """Some peaks for each set to look around. The other high ones take turns with the best."""
        n_peaks = np.bincount(runs.owners, ~runs.is_degenerate).astype(np.intp).clip(1, _HIGH_PEAKS)
        owners = np.arange(len(counts)).repeat(counts)
        turns = idle[owners] + np.arange(len(owners)) - owners.searchsorted(owners)
        return runs[runs.owners.searchsorted(owners) + turns % 2 * ((turns // 2 + 1) % n_peaks[owners])]

    def _near(self, origins: Runs, is_patient: NDArray[np.bool], is_first: bool) -> list[Runs]:
        """Rivals for these peaks: the winners of a crowd if the data is short, and merges and splits."""
        rivals, numbers = [], np.full(self.race.n_sets, max(self._number // 2, self._size // _INFORMED, 1))
        if (
            self._crowds
            and (has_crowd := (self._crowds.suit & (is_patient | is_first))[origins.owners]).any()
        ):
            rivals = self._crowds.winners(origins[has_crowd], self._number, is_first)
            numbers[origins.owners[has_crowd]] = self._number // 5
        models = []
        for place, owner in enumerate(origins.owners.tolist()):
            if numbers[owner]:
                n_informed = min(numbers[owner], self._n_informed)
                counts = n_informed, numbers[owner] - n_informed
                near = self._starts[owner].neighbours(
                    self.race.run(origins, place), *counts, is_patient[owner]
                )
                models.append(self.race.models(near, owner))
        return [*rivals, self.race.rivals(Models.joined(models))] if models else rivals

    def _agree(self, runs: Runs) -> bool:
        return bool(
            not runs.is_degenerate[0]
            and runs.arrivals[0] >= max(CONSENSUS * self.n_starts[0], FEWEST_AGREEING)
        )

    def first_runs(self, earlier: Sequence[Run] = ()) -> Runs:
        """Ranked runs from fresh starts, which may not have converged yet.

        earlier: runs from an easier search, to carry on in the place of most of the starts.
        """
        race, number = self.race, self._number
        self._foresee(2)
        if self._size == 1 or self._starts[0].are_observed:
            return race.advance(self._fresh(1)[0], _LONG_CLIMB * (self._size > 1), _TOL)
        batches = []
        if earlier := earlier[: 2 if self._is_dear else None]:
            models = race.models([loosened(run.model, self._objective, 1e-3) for run in earlier])
            batches, number = (
                [race.entered(models, [run.arrivals for run in earlier])],
                number // 4 * (not self._is_dear),
            )
        elif self._may_stop_early and self._starts[0].has_two_stages:
            batches = [race.ranked(race.advance(self._fresh(FEWEST_AGREEING)[0], _LONG_CLIMB, _TOL))]
            if self._agree(batches[0]):
                return batches[0]
        return with_twins(self._raced(batches + self._fresh((number - self.n_starts).clip(0))))

    def restarted(self, runs: Runs) -> Runs:
        """With fresh starts beside these runs. Unless their number was given, a few that agree will do."""
        if self._may_stop_early:
            runs = self.race.ranked(
                runs, self.race.advance(self._fresh(FEWEST_AGREEING)[0], _LONG_CLIMB, _TOL)
            )
            if runs.arrivals[0] > FEWEST_AGREEING:
                return runs
        number = (STARTS if self._may_stop_early else self._number) - 1 - self.n_starts
        return with_twins(self.race.ranked(runs, self._raced(self._fresh(number)))) if number > 0 else runs

    def improved(self, runs: Runs, least_patience: int = 0) -> Runs:
        """After rounds of rivals, for as long as those gain or the starts disagree."""
        worthwhile, offspring = self._doubt.worthwhile, self._doubt.offspring
        has_crowds = self._crowds.suit if self._crowds else np.zeros(self.race.n_sets, bool)
        if least_patience:  # or a rival would take the leader's peak, and not count who else came there
            runs = self.race.polished(runs, self._last_tol, 1)
        idle = np.zeros(self.race.n_sets, np.intp)  # rounds since the last gain
        goes_on = np.full(self.race.n_sets, self._size > 1 and not self._starts[0].are_observed, bool)
        # On a part of the data, further rounds would gain by its noise, which the rest does not share.
        for number in range(1 if self._starts[0].can_overfit() and not self._is_final else _MOST_ROUNDS):
            patience = np.maximum(self._doubt.patience(runs, self.n_starts, has_crowds), least_patience)
            goes_on &= idle < patience
            if not goes_on.any() or effort().is_late():
                break
            self._foresee((patience - idle)[goes_on].mean() / 2)
            # Rounds in vain differ in their random numbers alone, so several go at once.
            counts = goes_on * np.minimum(
                patience - idle, _ROUNDS_AT_ONCE if number and self._is_in_lanes else 1
            )
            rivals = self._near(self._origins(runs, idle, counts), patience > 1, not number)
            n_fresh = np.where(
                often_collapses(runs),
                max(self._number // 2, 1),
                ((idle > 0) * 1 + (least_patience > 0)) * max(self._number // 4, 1) * self._tries_afresh,
            )
            before, bars = leaders_of(runs), self.race.bars_of(runs) - (0 if self._is_in_lanes else 1)
            if rivals := rivals + self._fresh(n_fresh * counts):
                # Where the starts' agreement sets the patience, they count for their own peak alone.
                runs = (_with_heirs if least_patience else Race.ranked)(runs, self._raced(rivals, bars))
            idle = np.where(have_gained(before, leaders_of(runs), worthwhile), 0, idle + counts)
        self._is_in_doubt = idle > 1
        for owner in np.flatnonzero(self._is_in_doubt & (offspring > 0)).tolist():
            population = Population(self.race, owner, self._starts[owner], int(offspring[owner]))
            runs = population.bred(runs, worthwhile, self._tol, self._last_tol)
        return with_twins(self.with_levelled(runs))

    def with_levelled(self, runs: Runs) -> Runs:
        """These race alone, as they begin so near the top that slower rivals would be dropped for them."""
        race, is_open = self.race, self._is_final and not self._starts[0].are_observed
        if not is_open or self._size < SEVERAL_STATES or effort().is_late():
            return runs
        best, numbers = leaders_of(runs), np.where(self._is_in_doubt, *_LEVELLINGS)
        models = [
            race.models(near, owner)
            for owner, starts in enumerate(self._starts)
            if (near := starts.levelled(race.run(best, owner), numbers[owner]))
        ]
        if not (models and len(rivals := race.rivals(Models.joined(models)))):
            return runs
        rivals = race.heats(rivals, _CLOSE_HEATS, self._tol)
        winners = leaders_of(race.polished(rivals, self._last_tol, 1, race.bars_of(runs) - 1))
        return _with_heirs(runs, winners)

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
