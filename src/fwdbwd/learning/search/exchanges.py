"""Merges and splits that the evidence speaks for: the states least missed go to those that hide two.

It is the split-and-merge EM of Ueda and others. Each split is tried as a two-state HMM on its own steps.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fwdbwd.data.sequences import Sequences
from fwdbwd.engine.scratch import matrix_product
from fwdbwd.learning.search.guesses import Guesser, halves_of, moving_average
from fwdbwd.learning.search.itineraries import Itineraries
from fwdbwd.model import Chain
from fwdbwd.parameters.constraints import group_sums
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats

_WINDOWS = 1, 6, 24  # over which levels are averaged for a cut
_WINDOW_OF_SIZES = 12
_FLICKER = 3  # steps in other states, which do not end a visit
_ITERATIONS = 3  # of EM on the halves
_STAYS = 0.5, 0.9, 0.985, 1  # within a half: the first suits halves with no memory, the last whole visits
_MISFIT_STEPS, _MISFIT_SHARES = (5, 16), (0.1, 0.3)  # ranges; a share is of an average state
_WORST = 50.0  # that one step can count against a state
PSEUDOCOUNT = 0.1  # of each move, so that a state's steps can go to others that were never entered so
_MOST_MERGES = 32  # that are scored, as each takes two forward passes
_FUTILE = 3.0  # times the best split's gain; a state that only fits noise is worth up to twice that


class Peak(NamedTuple):
    """A fitted model, as far as its merges and splits need it."""

    score: float
    probs: Floats  # (n, K)
    logs: Floats  # (n, K): its evidence
    counts: Floats  # (K, K), of the moves
    evidence_of: Callable[[list[Floats]], list[Floats]]  # under the states that fit each of some weights
    has_free_moves: bool  # whether each state can have its own sources and targets


def chain_of(counts: Floats) -> Chain:
    return Chain(np.full(len(counts), 1 / len(counts)), counts / counts.sum(axis=1, keepdims=True))


@np.errstate(invalid="ignore")
def beside_the_best(logs: Floats, rivals: Floats | None = None) -> Floats:
    """(n, K) log-evidence less each step's highest, with a limit on what one step can count."""
    return np.asarray(np.fmax(logs - (logs if rivals is None else rivals).max(axis=1)[:, None], -_WORST))


class Merges:
    """What the likelihood loses without each state: merged into its heir, or left out if that is less."""

    def __init__(self, peak: Peak) -> None:
        self.score = peak.score
        size, logs = len(peak.counts), beside_the_best(peak.logs)
        claims = matrix_product(peak.probs, logs, True)
        self.heirs = (claims - np.diag(np.full(size, np.inf))).argmax(axis=1)
        (pooled,) = peak.evidence_of([peak.probs + peak.probs[:, self.heirs] + 1e-9])
        pooled = beside_the_best(pooled, peak.logs).clip(None, _WORST)
        counts = peak.counts + PSEUDOCOUNT
        merged, left_out = np.full((2, size), -np.inf)
        margins = claims.diagonal() - claims[np.arange(size), self.heirs]
        for state in margins.argsort()[:_MOST_MERGES]:
            heir, others = self.heirs[state], np.arange(size) != state
            own, exits = logs[:, others], counts[state, others]
            through = np.outer(counts[others, state], exits / exits.sum())
            left_out[state] = chain_of(counts[others][:, others] + through).log_likelihood(own)
            into = np.eye(size)[np.where(others, np.arange(size), heir)][:, others]
            own[:, heir - (heir > state)] = pooled[:, state]
            merged[state] = chain_of(into.T @ counts @ into).log_likelihood(own)
        self.losses = chain_of(counts).log_likelihood(logs) - np.maximum(merged, left_out)
        self._is_merged = merged > left_out

    def spares(self) -> Indices:
        """The states, from the least missed. Of two that merge into each other, only the first."""
        order, heirs = self.losses.argsort(kind="stable"), self.heirs
        places = order.argsort()
        is_mutual = self._is_merged & self._is_merged[heirs] & (heirs[heirs] == np.arange(len(heirs)))
        return np.extract(~(is_mutual & (places > places[heirs]))[order], order)

    def free(self, state: int, weights: Floats) -> None:
        """Give its share of these (n, K) weights to the other states."""
        if self._is_merged[state]:
            weights[:, self.heirs[state]] += weights[:, state]
        weights[:, state] = 0
        weights /= weights.sum(axis=1, keepdims=True).clip(1e-300)


class _Splits:
    """What the likelihood gains by the best halves that are found for each state.

    fewest: the steps that a state needs to be split.
    """

    def __init__(self, peak: Peak, guesser: Guesser, fewest: float, rng: np.random.Generator) -> None:
        self._peak, self._fewest = peak, fewest
        size, owners = len(peak.counts), peak.probs.argmax(axis=1)
        self._order = order = owners.argsort(kind="stable")  # which puts each state's steps together
        self._states, self._sizes = owners[order], np.bincount(owners, minlength=size)
        opens = (np.diff(order, prepend=0) > 1 + _FLICKER) | (np.diff(self._states, prepend=-1) > 0)
        self._visits = np.flatnonzero(opens)  # where each begins, in that order
        self._lengths = np.diff(self._visits, append=len(order))
        before, after = order[self._visits] - 1, order[self._visits + self._lengths - 1] + 1
        others = owners * peak.has_free_moves
        self._itineraries = Itineraries(
            self._states[self._visits], others[before], others[after % len(order)], self._lengths
        )
        self.gains, self._halves = np.full(size, -np.inf), np.zeros(len(order))
        for halves in self._guesses(guesser, rng):
            self._try(halves)
        for _ in range(_ITERATIONS):
            self._try(self._halves)

    def _by_state(self, points: Floats) -> list[Floats]:
        return [own for own in np.split(points, self._sizes.cumsum()[:-1]) if len(own)]

    def _of_visits(self, points: Floats) -> Floats:
        return np.asarray((np.add.reduceat(points, self._visits).T / self._lengths).T)

    def _guesses(self, guesser: Guesser, rng: np.random.Generator) -> Iterator[Floats]:
        """Shares of the second half, by the ways in which two states that pass for one may differ."""
        points = guesser.points[self._order]
        scaled = np.vstack(
            [(own - own.mean(axis=0)) / (own.std(axis=0) + 1e-6) for own in self._by_state(points)]
        )
        yield self._itineraries.classes(self._of_visits(scaled), rng).repeat(self._lengths)
        for view, window in (
            (self._of_visits(points).repeat(self._lengths, axis=0), 1),
            *((points, each) for each in _WINDOWS),
            (guesser.sizes[self._order], _WINDOW_OF_SIZES),
        ):
            yield np.concatenate([halves_of(moving_average(own, window)) for own in self._by_state(view)])

    def _try(self, halves: Floats) -> None:
        """Keep a step of EM from these shares of the second half, for each state that gains by it."""
        cells, size = (self._order, self._states), len(self.gains)
        weights = np.full((2, *self._peak.probs.shape), 1e-9)
        weights[0][cells], weights[1][cells] = 1 - halves, halves
        logs = np.column_stack([each[cells] for each in self._peak.evidence_of([*weights])])
        logs = np.nan_to_num(logs - self._peak.logs[cells][:, None]).clip(-_WORST, _WORST)
        entered = logs.copy()  # the itineraries have the chance of entering a half, in place of the 1/2
        entered[self._visits] += self._itineraries.log_ratios(self._of_visits(halves)).T + np.log(2)
        for stay in _STAYS:
            chain = chain_of(np.array([[stay, 1 - stay], [1 - stay, stay]]))
            found = chain.smooth(Sequences.from_lengths(entered if stay == 1 else logs, self._lengths))
            gains = group_sums(self._states[self._visits], found.log_likelihood, size)
            moved = group_sums(self._states, found.probs[:, 1], size)
            is_better = (gains > self.gains) & (np.minimum(moved, self._sizes - moved) > self._fewest / 2)
            self.gains = np.where(is_better, gains, self.gains)
            self._halves = np.where(is_better[self._states], found.probs[:, 1], self._halves)

    def half_of(self, state: int) -> Floats:
        """(n,): the share of its weight that goes to the second half."""
        shares = np.empty(len(self._order))
        shares[self._order] = self._halves * (self._states == state)
        return shares


class Exchanges:
    """Proposals around a peak. fewest: the steps that a state needs to be split."""

    def __init__(
        self, peak: Peak, merges: Merges, guesser: Guesser, fewest: float, rng: np.random.Generator
    ) -> None:
        self._peak, self._rng = peak, rng
        self._merges, self._splits = merges, _Splits(peak, guesser, fewest, rng)

    @property
    def are_futile(self) -> bool:
        """Whether every state is worth far more than the best split, so that none stands for noise."""
        return bool(self._merges.losses.min() > _FUTILE * self._splits.gains.max() > 0)

    def _for_misfits(self) -> Floats:
        """The state that is least missed takes the stretches that their states explain worst."""
        weights, spare = self._peak.probs.copy(), int(self._merges.losses.argmin())
        owners, size = weights.argmax(axis=1), weights.shape[1]
        fits = self._peak.logs[np.arange(len(owners)), owners].clip(-1e300)
        fits -= (np.bincount(owners, fits) / np.bincount(owners).clip(1))[owners]
        fits = moving_average(fits[:, None], int(self._rng.integers(*_MISFIT_STEPS)))[:, 0]
        is_misfit = fits <= np.quantile(fits, self._rng.uniform(*_MISFIT_SHARES) / size)
        self._merges.free(spare, weights)
        weights[is_misfit] = 0
        weights[:, spare] = is_misfit
        return weights

    def _pairs(self) -> Indices:
        """Rows of a spare state and one to split. Losses and gains are rough, so only their ranks count."""
        spares, splits = self._merges.spares(), np.argsort(-self._splits.gains, kind="stable")
        products = np.outer(np.arange(len(spares)) + 1, np.arange(len(splits)) + 1)
        rows, columns = np.divmod(products.argsort(axis=None, kind="stable"), len(splits))
        pairs = np.column_stack([spares[rows], splits[columns]])
        return pairs[pairs[:, 0] != pairs[:, 1], :]

    def weights(self, number: int) -> Floats:
        """Those of the nth proposal. It makes the next move, and as many more as gain more than they lose.

        Those others pass over the splits that earlier proposals began with, or one that collapses spoils all.
        """
        if number % 4 == 3:
            return self._for_misfits()
        weights, pairs = self._peak.probs.copy(), self._pairs()
        turn, (spares, splits) = (number - number // 4) % len(pairs), pairs.T
        is_due = (self._splits.gains[splits] >= self._merges.losses[spares]) & ~np.isin(splits, splits[:turn])
        used: set[int] = set()
        for spare, split in np.vstack([pairs[turn], pairs[is_due]]).tolist():
            if used.isdisjoint((spare, split)):
                used |= {split, spare, int(self._merges.heirs[spare])}
                self._merges.free(spare, weights)
                weights[:, spare] = weights[:, split] * self._splits.half_of(split)
                weights[:, split] -= weights[:, spare]
        return weights
