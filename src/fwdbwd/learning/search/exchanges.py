"""Merges and splits that the evidence speaks for: the states least missed go to those that hide two.

It is the split-and-merge EM of Ueda and others. Each move is tried as a two-state HMM on its own steps.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fwdbwd.data.sequences import Sequences
from fwdbwd.engine.scratch import matrix_product
from fwdbwd.learning.search.guesses import Guesser, halves_of, moving_average
from fwdbwd.model import Chain
from fwdbwd.parameters.constraints import group_sums
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats

_WINDOWS = 1, 6, 24  # over which levels are averaged for a cut
_WINDOW_OF_SIZES = 12
_FLICKER = 3  # steps in other states, which do not end a visit
_AT_ONCE = 3  # proposals that make several moves, before one move after another is tried alone
_ITERATIONS = 3  # of EM on the halves
_STAYS = 0.5, 0.9, 0.985  # within a half: the first suits halves that have no memory
_MISFIT_STEPS, _MISFIT_SHARES = (5, 16), (0.1, 0.3)  # ranges; a share is of an average state
_WORST = 50.0  # that one step can count against a state


def _halves(stay: float) -> Chain:
    return Chain([0.5, 0.5], [[stay, 1 - stay], [1 - stay, stay]])


@np.errstate(invalid="ignore")
def beside_the_best(logs: Floats) -> Floats:
    """(n, K) log-evidence less each step's highest, with a limit on what one step can count."""
    return np.asarray(np.fmax(logs - logs.max(axis=1, keepdims=True), -_WORST))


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
        claims = matrix_product(probs, beside_the_best(logs), True)
        self._heirs = (claims - np.diag(np.full(size, np.inf))).argmax(axis=1)
        self._order = self._owners.argsort(kind="stable")  # which puts each state's steps together
        self._lengths = np.bincount(self._owners, minlength=size)
        self._logs = logs[self._order, self._owners[self._order]]
        self._gains, self._halves = np.full(size, -np.inf), np.zeros(len(probs))
        rows_of = np.split(self._order, self._lengths.cumsum()[:-1])
        own = logs[np.arange(len(logs)), self._owners].clip(-1e300)
        self._fits = own - (np.bincount(self._owners, own, size) / self._lengths.clip(1))[self._owners]
        self._losses = self._of_merging(logs, rows_of)
        opens = np.diff(self._order, prepend=0) > 1 + _FLICKER
        opens[(self._lengths.cumsum() - self._lengths)[self._lengths > 0]] = True
        self._visits = np.append(np.flatnonzero(opens), len(opens))  # where each begins, in that order
        for points in self._views(guesser):
            parts = np.split(points, self._lengths.cumsum()[:-1])
            halves = [halves_of(own) if len(own) >= fewest else np.zeros(len(own)) for own in parts]
            self._try(np.concatenate(halves))
        for _ in range(_ITERATIONS):
            self._try(self._halves)
        self._gains[self._lengths < fewest] = -np.inf

    def _views(self, guesser: Guesser) -> Iterator[Floats]:
        """The steps in order of their states, as points in which two states that pass for one lie apart."""
        points, lengths = guesser.points[self._order], np.diff(self._visits)
        yield (np.add.reduceat(points, self._visits[:-1]) / lengths[:, None]).repeat(lengths, axis=0)
        for own, window in (
            *((points, each) for each in _WINDOWS),
            (guesser.sizes[self._order], _WINDOW_OF_SIZES),
        ):
            parts = np.split(own, self._lengths.cumsum()[:-1])
            yield np.vstack([moving_average(part, window) for part in parts if len(part)])

    def _of_merging(self, logs: Floats, rows_of: list[Indices]) -> Floats:
        """What each state and its heir gain by being two."""
        (merged,) = self._evidence_of([self._probs + self._probs[:, self._heirs] + 1e-9])
        pairs = []
        for state, heir in enumerate(self._heirs):
            rows = np.union1d(rows_of[state], rows_of[heir])
            pairs.append(logs[rows[:, None], [state, heir]] - merged[rows, state, None])
        evidence = _as_evidence(np.concatenate(pairs), [*map(len, pairs)])
        return np.asarray(np.max([_halves(stay).log_likelihood(evidence) for stay in _STAYS], axis=0))

    def _try(self, halves: Floats) -> None:
        """Keep a step of EM from these shares of the second half, for each state that gains by it."""
        cells = self._order, self._owners[self._order]
        weights = np.full((2, *self._probs.shape), 1e-9)
        weights[0][cells], weights[1][cells] = 1 - halves, halves
        logs = np.column_stack([each[cells] - self._logs for each in self._evidence_of([*weights])])
        evidence = _as_evidence(logs, np.diff(self._visits))
        owners = self._owners[self._order[self._visits[:-1]]]
        for stay in _STAYS:
            found = _halves(stay).smooth(evidence)
            gains = group_sums(owners, found.log_likelihood, len(self._gains))
            is_better = gains > self._gains
            self._gains = np.where(is_better, gains, self._gains)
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
        """Those of the nth proposal. The first make the best few moves, and later ones each the next best."""
        if number % 4 == 3:
            return self._for_misfits(rng)
        weights, size = self._probs.copy(), len(self._gains)
        turn = number - number // 4
        passed = max(turn + 1 - _AT_ONCE, 0) % size
        splits = np.roll(np.argsort(-self._gains, kind="stable"), -passed)
        spares = np.argsort(
            self._losses.argsort(kind="stable").argsort() + rng.exponential(min(turn, 1), size)
        )
        n_moves = 1 + turn * (size // 8 + 1) * (size > 5 and turn < _AT_ONCE)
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
