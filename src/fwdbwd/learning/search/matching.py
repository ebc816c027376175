"""Giving guessed groups of steps to the states that suit them, when constraints tell the states apart."""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from fwdbwd.learning.climbing.effort import effort
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats

_FORBIDDEN = -10.0  # what a move or start that is ruled out costs: a guess is too rough for -inf


def generating_orders(size: int) -> tuple[Indices, Indices]:
    """A rotation and a swap, which between them make every other order."""
    return np.roll(np.arange(size), 1), np.append([1, 0], np.arange(2, size))


def _contrasts(squares: Floats) -> Floats:
    """For each pair, its two entries on the diagonal less its two others."""
    own = np.einsum("...ii->...i", squares)
    return np.asarray(own[..., None] + own[..., None, :] - squares - squares.mT)


class Matching:
    """A quadratic assignment. An order gives each group its state.

    moves: counts between the groups. suitability: of each group for each state, as a log-likelihood.
    """

    def __init__(self, moves: Floats, suitability: Floats, transition: Floats) -> None:
        self._moves, self._suitability = moves, suitability
        with np.errstate(divide="ignore"):
            self._logs = np.maximum(np.log(transition), _FORBIDDEN)

    def scores(self, orders: Indices) -> Floats:
        of_moves = np.einsum("ij,rij->r", self._moves, self._logs[orders[:, :, None], orders[:, None]])
        return np.asarray(of_moves + self._suitability[np.arange(orders.shape[1]), orders].sum(axis=1))

    def gains(self, orders: Indices) -> Floats:
        """(R, K, K): for each of R orders, by a swap of each two groups."""
        moves, logs = self._moves, self._logs[orders[:, :, None], orders[:, None]]
        alone = moves @ logs.mT + moves.T @ logs + self._suitability[:, orders].swapaxes(0, 1)
        return _contrasts(moves) * _contrasts(logs) - _contrasts(alone)

    def _improve(self, orders: Indices) -> Floats:
        """By swaps, in place. Gives their scores."""
        going, least = np.arange(len(orders)), 1e-9 * (1 + abs(self.scores(orders)).max())
        while len(going):
            gains = self.gains(orders[going]).reshape(len(going), -1)
            is_better = gains.max(axis=1) > least
            going = going[is_better]
            one, other = np.divmod(gains[is_better].argmax(axis=1), orders.shape[1])
            orders[going, one], orders[going, other] = orders[going, other], orders[going, one]
        return self.scores(orders)

    def best(self, orders: Indices) -> Indices:
        """Of those that swaps lead to from these, which are overwritten."""
        return orders[self._improve(orders).argmax(), :]

    def best_of_walks(self, orders: Indices, rng: np.random.Generator) -> Indices:
        """The same by iterated local search: each has some groups shuffled, and keeps what gains by that."""
        scores, size, idle = self._improve(orders), orders.shape[1], 0
        while idle < size and not effort().is_late():
            best, tried = scores.max(), orders.copy()
            for own in tried:
                places = rng.choice(size, rng.integers(size // 2) + 2, replace=False)
                own[places] = own[np.roll(places, 1)]
            found = self._improve(tried)
            orders[found > scores], scores = tried[found > scores], np.maximum(found, scores)
            idle = 0 if scores.max() > best + 1e-6 else idle + 1
        return orders[scores.argmax(), :]


def improved_by_swaps(score: Callable[[Indices], float], order: Indices) -> Indices:
    best = score(order)
    improved = True
    while improved:
        improved = False
        for pair in combinations(range(len(order)), 2):
            swapped = order.copy()
            swapped[list(pair)] = order[list(pair[::-1])]
            if (found := score(swapped)) > best + 1e-9:
                order, best, improved = swapped, found, True
    return order


def start_suitability(first: Floats, initial: Floats) -> Floats:
    """(groups, K), from how often each group opens a sequence."""
    with np.errstate(divide="ignore"):
        return np.outer(first, np.maximum(np.log(initial), _FORBIDDEN))


def label_suitability(weights: Floats, known: Indices) -> Floats:
    """(groups, K), from each group's (n, groups) weights at the steps whose state is known."""
    agreeing = weights[known >= 0].T @ np.eye(weights.shape[1])[known[known >= 0]]
    return np.asarray(-_FORBIDDEN * agreeing)


def likeness_of(probs: Floats) -> Floats:
    """From (n, K) probabilities: the share of each state's steps that each other state also claims."""
    overlap = np.einsum("ni,nj->ij", probs, probs) + 1e-3
    return np.asarray(overlap / overlap.sum(axis=1, keepdims=True) * (1 - np.eye(len(overlap))))
