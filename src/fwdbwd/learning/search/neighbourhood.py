"""Starts around a peak that has been found: its states merged, split, refitted or linked again."""

from collections import defaultdict
from itertools import chain, count, islice

import numpy as np

from fwdbwd.data.sequences import Sequences
from fwdbwd.inference.core import Core
from fwdbwd.learning.climbing.runs import Run
from fwdbwd.learning.corpus import Corpus
from fwdbwd.learning.objective import Objective
from fwdbwd.learning.search import matching
from fwdbwd.learning.search.exchanges import Exchanges, Merges, Peak, chain_of
from fwdbwd.learning.search.folds import BRIEF, LONG, cross_validated
from fwdbwd.learning.search.guesses import AS_IT_IS, IN_TURNS, LEVELLED, N_KINDS
from fwdbwd.learning.search.kinds import mean_matrix
from fwdbwd.learning.search.starts import Guess, Starts
from fwdbwd.model import Chain
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats

ANOTHER_PEAK = 2.0  # a smaller gain leaves the best merges and splits as they were
_STEPS_PER_PARAMETER = 5  # of one state and column, for the state to be split
_RICH = 0.1  # parameters for each step, from which a state fits their noise
_MANY_PARAMETERS = 30  # of a state; with fewer, the noise of one thin state is not worth a search
_REOPENING = 0.3  # moves that each link gains; with more, the paths stray from the peak
_RARE, _LEVELS = 0.5, (0.8, 4.0)  # counts of a move
_UNEVEN = 0.3  # the deviation of a level's logarithm, from link to link


class Neighbourhood(Starts):
    """wanted: the objective that this one stands in for, if there is one."""

    def __init__(
        self, corpus: Corpus, objective: Objective, rng: np.random.Generator, wanted: Objective | None = None
    ) -> None:
        super().__init__(corpus, objective, rng)
        self._wanted = wanted or objective
        self._parameters_of_a_state = objective.n_parameters_of("emission") / self.template.n_states
        self._best_score = -np.inf  # of the peaks that have had informed proposals
        self._n_exchanges: defaultdict[int, count[int]] = defaultdict(count)  # by a peak's rough height
        self._merges: Merges | None = None  # of the highest peak, to which every other round comes back
        self.firm_score = -np.inf  # of the highest peak that no exchange comes near to bettering

    def can_overfit(self, steps: Floats | None = None) -> bool:
        """Whether a state can fit the noise of its own steps. steps: of each, at a peak."""
        size = self._parameters_of_a_state
        is_rich = size > _RICH * len(self.values) / self.template.n_states
        return bool(is_rich or (steps is not None and size > max(_RICH * steps.min(), _MANY_PARAMETERS)))

    def at_random(self, probs: Floats, narrow: bool) -> Guess:
        """Merge a state into one that is like it, and use it to split another; or let two trade places.

        narrow: use it for a small cluster of values instead.
        """
        rng, weights = self.rng, probs.copy()
        likeness = matching.likeness_of(probs) + 0.01 * (1 - np.eye(probs.shape[1]))
        freed, kept = divmod(
            int(rng.choice(likeness.size, p=likeness.ravel() / likeness.sum())), len(likeness)
        )
        if self.states_differ and rng.random() < 0.25 and len(self._open_states) > 1:
            return Guess(self.traded(weights), 1)
        weights[:, kept] += weights[:, freed]
        weights[:, freed] = 0
        if narrow and not self.states_differ:
            shares = self._guesser.cluster()
            weights *= 1 - shares[:, None]
            weights[:, freed] = shares
            return Guess(weights, 1)
        owners = weights.argmax(axis=1)
        split = rng.choice(np.unique(owners))
        rows = np.flatnonzero(owners == split)
        kind = int(rng.integers(N_KINDS))
        if self._never_returns:
            labels, window = self._guesser.stages(kind, 2, self._data, rows), 1
        else:
            labels, window = self._guesser.labels(kind, 2, rows)
        moved = rows[labels == 1]
        weights[moved, freed], weights[moved, split] = weights[moved, split], 0
        if self._never_returns:
            return Guess(self._in_order_of_time(weights), 1)
        return Guess(
            self.matched(weights, True) if self.states_differ else weights,
            IN_TURNS if window == IN_TURNS else 1,
        )

    def _evidence_of(self, weights: list[Floats]) -> list[Floats]:
        return [each.evidence(self.values) for each in self._emissions(weights)]

    def _counts_of(self, run: Run) -> Floats:
        return run.occupancy[:, None] * mean_matrix(run.model.transition, self._data)

    def peak_of(self, run: Run) -> Peak:
        model, counts = run.model, self._counts_of(run)
        has_free_moves = 2 * self._wanted.n_parameters_of("transition") >= counts.size
        probs, logs = self._corpus.smoothed(model), model.emission.evidence(self.values)
        return Peak(run.score, probs, logs, counts, self._evidence_of, has_free_moves)

    def _reopened(self, peak: Peak) -> Chain:
        return chain_of(peak.counts + _REOPENING * (self._moves > 0) + 1e-12)

    def resmoothed(self, peak: Peak, logs: Floats) -> Floats:
        """The (n, K) probabilities under about the peak's moves, and this other evidence."""
        return self._reopened(peak).smooth(Sequences.of(logs, self._data.offsets)).probs

    def _exchanges(self, peak: Peak, number: int) -> list[Guess]:
        fewest = _STEPS_PER_PARAMETER * (1 + self._parameters_of_a_state / self.template.emission.n_columns)
        merges = self._merges if self._merges and self._merges.score == peak.score else Merges(peak)
        self._merges = max(merges, self._merges or merges, key=lambda each: each.score)
        exchanges = Exchanges(peak, merges, self._guesser, fewest, self.rng)
        if exchanges.are_futile:
            self.firm_score = max(self.firm_score, peak.score)
        found = map(exchanges.weights, islice(self._n_exchanges[round(peak.score / ANOTHER_PEAK)], number))
        return [Guess(self.matched(own, True) if self.states_differ else own, LEVELLED) for own in found]

    def _cross_validated(self, probs: Floats, n_refits: int) -> Guess:
        def evidence_of(weights: Floats, rows: Indices, others: Indices) -> Floats:
            return self._emissions([self._feasible(weights, rows)], rows)[0].evidence(self.values[others])

        size, offsets = self._parameters_of_a_state, self._data.offsets
        return Guess(cross_validated(probs, offsets, evidence_of, size, n_refits, self.rng), AS_IT_IS)

    def _informed(self, peak: Peak, number: int, is_patient: bool) -> list[Guess]:
        """Exchanges; and if states fit their noise, cross-validated EM after each and in the place of two."""
        if is_new := peak.score > self._best_score + ANOTHER_PEAK:
            self._best_score = peak.score
        can_overfit = self.can_overfit(peak.counts.sum(axis=1))
        number = max(number - 2 * can_overfit, min(number, 1))
        guesses = self._exchanges(peak, number) if number else []
        if not can_overfit:
            return guesses
        # From one peak a long run always ends alike, so later ones follow an exchange.
        followed = peak.probs if is_new or not guesses else guesses.pop().weights
        return [
            self._cross_validated(peak.probs, BRIEF),
            self._cross_validated(followed, LONG if is_patient else BRIEF),
            *(self._cross_validated(each.weights, BRIEF) for each in guesses),
        ]

    def neighbours(self, origin: Run, n_informed: int, n_random: int, is_patient: bool) -> list[Core]:
        """Merges and splits of a peak's states. is_patient: whether the search can afford long shots."""
        informed = []
        if self._never_returns or self.template.emission.memory or self.template.n_states < 3:
            probs, n_random = self._corpus.smoothed(origin.model), n_informed + n_random
        else:
            peak = self.peak_of(origin)
            probs, informed = peak.probs, self._informed(peak, n_informed, is_patient)
        if self.states_differ and len(self._open_states) > 2 and not self._never_returns:
            informed.append(Guess(self.traded(probs), AS_IT_IS))
        at_random = (self.at_random(probs, is_patient and n % 3 == 0) for n in range(n_random))
        return self.models(chain(informed, at_random))

    def levelled(self, origin: Run, number: int) -> list[Core]:
        """With all the rare moves about equally likely, if the peak has any.

        Such a move is held at 0 or not by how a visit or two are read, so a peak has many others close by.
        """
        counts = self._counts_of(origin)
        if counts[self._moves > 0].min() > _RARE:
            return []
        levels = np.geomspace(*_LEVELS, number)[:, None, None]
        floors = levels * self.rng.lognormal(0, _UNEVEN, (number, *counts.shape)) * (self._moves > 0)
        return [self._with_moves(origin.model.emission, np.maximum(counts, own)) for own in floors]

    def _in_order_of_time(self, weights: Floats) -> Floats:
        own = weights[:, self._in_time]
        times = self._guesser.progress(self._data) @ own / np.maximum(own.sum(axis=0), 1e-300)
        weights[:, self._in_time] = own[:, np.argsort(times, kind="stable")]
        return weights
