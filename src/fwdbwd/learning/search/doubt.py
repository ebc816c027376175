"""How long a search goes on without a gain. Effort follows doubt, and what a round costs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwdbwd.learning.climbing.loop import Runs, Stop
from fwdbwd.learning.corpus import Corpus
from fwdbwd.learning.objective import Objective
from fwdbwd.learning.search.neighbourhood import Neighbourhood
from fwdbwd.learning.search.population import affordable_offspring
from fwdbwd.learning.search.race import WITHIN_REACH, Race, leaders_of, ranks_of
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats

_DEAR = 1 << 20  # rows times parameters
SEVERAL_STATES = 5  # with fewer, chance finds the good merges and splits as soon as the evidence does
_MANY_STATES = 8  # with these, a round tries only a few of them
PATIENT_CELLS = 1 << 15  # rows times states, up to which a search can afford many rounds
_MOST_PATIENCE = 24  # rounds without a gain, while the starts disagree
_AGREEMENT, CONSENSUS = 0.18, 0.75  # shares of the starts that are at the best peak
FEWEST_AGREEING, _FEWEST_UNTESTED = 3, 8  # starts; with fewer than the second, a crowd still has its say
_WORTHWHILE = 0.2  # a gain that earns another round, on small data
_NEARLY = 3.0  # in log-likelihood
_OFTEN = 0.25
_PATIENCE_WITH_SPIKES = 3
_PATIENCE_WITH_STATES = 8  # the most that their number earns
_PATIENCE_WITH_NOISE = 3, 8  # if the states fit that of their steps; twice as much if one has few of them
_NOISY_WORK = 1 << 27  # rows times parameters times rounds, which sets it within that range
_LUCK = 0.2  # times the root of the number of parameters: what such a round may gain by the noise alone


def affordable_rounds(n_rows: Any, n_states: int) -> Any:
    """How many rounds without a gain a search may spend while its starts disagree."""
    budget = PATIENT_CELLS * max(n_states - 4, 1)  # with more states, a round tries fewer of the moves
    rounds = np.minimum(budget // (n_rows * n_states), min(2 * n_states**2 // 5 + 1, _MOST_PATIENCE))
    return 2 * rounds if n_states >= _MANY_STATES else rounds


def is_dear(objective: Objective, corpus: Corpus) -> bool:
    return corpus.n_rows * objective.n_parameters > _DEAR


def support(runs: Runs, n_starts: Indices) -> Floats:
    """Each set's share of starts that are at its best peak, or were nearly there when dropped."""
    best = leaders_of(runs)
    is_near = (runs.stops == Stop.MAX_ITER) & (abs(best.scores[runs.owners] - runs.scores) < _NEARLY)
    arrivals = np.bincount(runs.owners, runs.arrivals * (is_near | (ranks_of(runs) == 0)))
    return np.asarray(arrivals * ~best.is_degenerate / np.maximum(n_starts, 1))


def often_collapses(runs: Runs) -> NDArray[np.bool]:
    return np.asarray(np.bincount(runs.owners, runs.is_degenerate) > _OFTEN * np.bincount(runs.owners))


class Doubt:
    """Of a race's ranked runs. Arrays have an entry for each set of data. is_final: as for a Search."""

    def __init__(self, race: Race, starts: Sequence[Neighbourhood], is_final: bool) -> None:
        self._starts, self._is_final = starts, is_final
        self._objective = objective = race.evaluate.objective
        self._size = objective.template.n_states
        self._n_rows = np.array([corpus.n_rows for corpus in race.evaluate.corpora])
        self._is_dear = is_dear(objective, race.evaluate.corpus)
        is_noisy = self._is_dear and starts[0].can_overfit()  # a population would chase the noise for long
        self.offspring = affordable_offspring(objective, self._n_rows) * (is_final and not is_noisy)
        self.worthwhile = np.maximum(
            _WORTHWHILE * np.maximum(self._n_rows * self._size / PATIENT_CELLS, 1),
            _LUCK * objective.n_parameters**0.5 * is_noisy,
        )

    def _rounds(self, best: Runs) -> Indices:
        """Those that each set can afford. More states and the noise of their steps both make more peaks."""
        rounds = affordable_rounds(self._n_rows, self._size)
        for_states = min(1 + self._size // SEVERAL_STATES, _PATIENCE_WITH_STATES)
        if not self._is_final:  # further rounds would gain by the noise of this part
            return np.asarray(rounds.clip(1, for_states))
        is_bred = self.offspring > 0  # a population then has the effort, and makes better use of it
        rounds = (rounds * ~is_bred).clip(for_states)
        can_overfit = [own.can_overfit(steps) for own, steps in zip(self._starts, best.steps, strict=True)]
        is_thin = best.steps.min(axis=1) < self._objective.n_parameters_of("emission") / self._size
        work = self._n_rows * max(self._objective.n_parameters, 1)
        lucky = (_NOISY_WORK // work).clip(*_PATIENCE_WITH_NOISE) * (1 + is_thin)
        is_noisy = (self._is_dear | ~is_bred) & can_overfit
        return np.asarray(np.where(is_noisy, np.maximum(rounds * (not self._is_dear), lucky), rounds))

    def needs_every_state(self, runs: Runs) -> NDArray[np.bool]:
        return np.array([own.firm_score for own in self._starts]) > leaders_of(runs).scores - _NEARLY

    def _is_firm(self, runs: Runs, best: Runs) -> NDArray[np.bool]:
        """Whether the best peak is dear to look around, needs all its states, and stands alone."""
        gaps = best.scores[runs.owners] - runs.scores
        n_close = np.bincount(runs.owners, (gaps > _WORTHWHILE) & (gaps < WITHIN_REACH))
        return np.asarray(self._is_dear & self.needs_every_state(runs) & (n_close == 0))

    def patience(self, runs: Runs, n_starts: Indices, has_crowds: NDArray[np.bool]) -> Indices:
        """How many rounds without a gain each set gets."""
        best = leaders_of(runs)
        disagree = (support(runs, n_starts) < _AGREEMENT) | (has_crowds & (best.arrivals < FEWEST_AGREEING))
        patience = np.where(disagree & ~self._is_firm(runs, best), self._rounds(best), 1)
        is_in_need = best.is_degenerate & (self._n_rows * self._size <= PATIENT_CELLS)
        patience = np.maximum(patience, often_collapses(runs) * _PATIENCE_WITH_SPIKES * (1 + is_in_need))
        enough = np.maximum(CONSENSUS * n_starts, np.where(has_crowds, _FEWEST_UNTESTED, FEWEST_AGREEING))
        is_settled = (best.arrivals >= enough) & ~best.is_degenerate
        return np.where(is_settled | (disagree & (not self._is_final) & (not self._is_dear)), 0, patience)
