"""Giving guessed groups of steps to the states that suit them, when constraints tell the states apart."""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats

_FORBIDDEN = -10.0  # what a move or start that is ruled out costs: a guess is too rough for -inf


def generating_orders(size: int) -> tuple[Indices, Indices]:
    """A rotation and a swap, which between them make every other order."""
    return np.roll(np.arange(size), 1), np.append([1, 0], np.arange(2, size))


def best_matching(moves: Floats, suitability: Floats, transition: Floats, order: Indices) -> Indices:
    """The state for each group, improved from `order` by swapping two at a time.

    moves: counts between the groups. suitability: of each group for each state, as a log-likelihood.
    """
    with np.errstate(divide="ignore"):
        logs = np.maximum(np.log(transition), _FORBIDDEN)

    def score(states: Indices) -> float:
        return float(
            (moves * logs[states][:, states]).sum() + suitability[np.arange(len(states)), states].sum()
        )

    return improved_by_swaps(score, order)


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
