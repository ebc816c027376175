"""Merges and splits that the evidence speaks for: the states least missed go to those that hide two.

It is the split-and-merge EM of Ueda and others. Each move is tried as a two-state HMM on its own steps.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fwdbwd.data.sequences import Sequences
from fwdbwd.engine.scratch import matrix_product
from fwdbwd.learning.search.guesses import Guesser, moving_average
from fwdbwd.model import Chain
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats

_CUTS = (
    (1, False),
    (6, False),
    (24, False),
    (12, True),
)  # the length of stretch, and whether it is by size or by level
_ITERATIONS = 3  # of EM on the halves
_STAYS = 0.5, 0.9, 0.985  # within a half: the first suits halves that have no memory
_MISFIT_STEPS, _MISFIT_SHARES = (5, 16), (0.1, 0.3)  # ranges; a share is of an average state
_WORST = 50.0  # that one step can count against a state


def _halves(stay: float) -> Chain:
    return Chain([0.5, 0.5], [[stay, 1 - stay], [1 - stay, stay]])


def _as_evidence(logs: Floats, lengths: Any) -> Sequences:
    return Sequences.from_lengths(np.nan_to_num(logs).clip(-_WORST, _WORST), lengths)


class Exchanges:
    """Of a model whose states have these (n, K) probabilities and this log-evidence.

    evidence_of: the log-evidence under the states that best fit each of some (n, K) weights.
    fewest: the steps that a state needs to be split.
    """

    def __init__(
        self,
        probs: Floats,
        logs: Floats,
        guesser: Guesser,
        evidence_of: Callable[[list[Floats]], list[Floats]],
        fewest: float,
    ) -> None:
        self._probs, self._evidence_of = probs, evidence_of
        size, self._owners = probs.shape[1], probs.argmax(axis=1)
        claims = matrix_product(probs, np.fmax(logs - logs.max(axis=1, keepdims=True), -_WORST), True)
        self._heirs = (claims - np.diag(np.full(size, np.inf))).argmax(axis=1)
        self._order = self._owners.argsort(kind="stable")  # which puts each state's steps together
        self._lengths = np.bincount(self._owners, minlength=size)
        self._logs = logs[self._order, self._owners[self._order]]
        self._gains, self._halves = np.full(size, -np.inf), np.zeros(len(probs))
        rows_of = np.split(self._order, self._lengths.cumsum()[:-1])
        own = logs[np.arange(len(logs)), self._owners].clip(-1e300)
        self._fits = own - (np.bincount(self._owners, own, size) / self._lengths.clip(1))[self._owners]
        self._losses = self._of_merging(logs, rows_of)
        for cut in _CUTS:
            halves = [guesser.halves(rows, *cut) if len(rows) >= fewest else 0 * rows for rows in rows_of]
            self._try(np.concatenate(halves) * 1.0, _STAYS)
        for _ in range(_ITERATIONS):
            self._try(self._halves, _STAYS)
        self._gains[self._lengths < fewest] = -np.inf

    def _of_merging(self, logs: Floats, rows_of: list[Indices]) -> Floats:
        """What each state and its heir gain by being two."""
        (merged,) = self._evidence_of([self._probs + self._probs[:, self._heirs] + 1e-9])
        pairs = []
        for state, heir in enumerate(self._heirs):
            rows = np.union1d(rows_of[state], rows_of[heir])
            pairs.append(logs[rows[:, None], [state, heir]] - merged[rows, state, None])
        evidence = _as_evidence(np.concatenate(pairs), [*map(len, pairs)])
        return np.asarray(np.max([_halves(stay).log_likelihood(evidence) for stay in _STAYS], axis=0))

    def _try(self, halves: Floats, stays: Sequence[float]) -> None:
        """Keep a step of EM from these shares of the second half, for each state that gains by it."""
        cells = self._order, self._owners[self._order]
        weights = np.full((2, *self._probs.shape), 1e-9)
        weights[0][cells], weights[1][cells] = 1 - halves, halves
        logs = np.column_stack([each[cells] - self._logs for each in self._evidence_of([*weights])])
        evidence = _as_evidence(logs, self._lengths)
        for stay in stays:
            found = _halves(stay).smooth(evidence)
            is_better = found.log_likelihood > self._gains
            self._gains = np.where(is_better, found.log_likelihood, self._gains)
            self._halves = np.where(is_better.repeat(self._lengths), found.probs[:, 1], self._halves)

    def _for_misfits(self, rng: np.random.Generator) -> Floats:
        """The state that is least missed takes the stretches that their states explain worst."""
        weights, spare = self._probs.copy(), int(self._losses.argmin())
        weights[:, self._heirs[spare]] += weights[:, spare]
        fits = moving_average(self._fits[:, None], int(rng.integers(*_MISFIT_STEPS)))[:, 0]
        is_misfit = fits <= np.quantile(fits, rng.uniform(*_MISFIT_SHARES) / len(self._gains))
        weights[is_misfit] = 0
        weights[:, spare] = is_misfit
        return weights

    def weights(self, number: int, rng: np.random.Generator) -> Floats:
        """Those of the nth proposal. The first make the best few moves, and later ones others."""
        if number % 4 == 3:
            return self._for_misfits(rng)
        weights, size = self._probs.copy(), len(self._gains)
        noise = rng.exponential(number / 3, (2, size))
        splits = np.argsort(np.argsort(-self._gains, kind="stable").argsort() + noise[0] * 2)
        spares = np.argsort(self._losses.argsort(kind="stable").argsort() + noise[1] * 2)
        n_moves = 1 + (number % 3 if number < 3 else rng.integers(2)) * (size // 8 + 1) * (size > 5)
        moved = self._halves[self._order.argsort()]
        used: set[int] = set()
        for split in splits[:n_moves].tolist():
            if split in used:
                continue
            used.add(split)
            if (spare := next((each for each in spares.tolist() if each not in used), None)) is None:
                break
            heir = int(self._heirs[spare])
            used |= {spare, heir}
            weights[:, heir] += weights[:, spare]
            weights[:, spare] = weights[:, split] * moved * (self._owners == split)
            weights[:, split] -= weights[:, spare]
        return weights
