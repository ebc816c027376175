"""Giving groups of steps to states, against trying every order."""

from itertools import combinations, permutations

import numpy as np
import pytest

from fwdbwd.learning.search.matching import Matching


def drawn(seed, size):
    rng = np.random.default_rng(seed)
    moves, suitability = rng.gamma(1, 20, (size, size)), rng.normal(0, 10, (size, size))
    transition = rng.dirichlet(np.full(size, 3), size)

    def score(order):
        return sum(
            suitability[i, own] + sum(moves[i, j] * np.log(transition[own, to]) for j, to in enumerate(order))
            for i, own in enumerate(order)
        )

    return Matching(moves, suitability, transition), score, rng


@pytest.mark.parametrize("seed", range(5))
def test_the_gain_of_each_swap(seed):
    matching, score, rng = drawn(seed, 5)
    orders = np.array([rng.permutation(5) for _ in range(3)])
    for order, gains in zip(orders, matching.gains(orders), strict=True):
        for pair in combinations(range(5), 2):
            swapped = order.copy()
            swapped[[*pair]] = order[[*pair[::-1]]]
            assert gains[pair] == pytest.approx(score(swapped) - score(order))


@pytest.mark.parametrize("size", [1, 2, 4, 6])
def test_swaps_from_many_orders_find_the_best(size):
    matching, score, rng = drawn(size, size)
    found = matching.best(np.array([rng.permutation(size) for _ in range(size**2)]))
    assert tuple(found) == max(permutations(range(size)), key=score)


def test_walks_find_the_numbering_of_a_sparse_graph():
    rng, size = np.random.default_rng(0), 30
    links = np.roll(np.eye(size), 1, axis=1)
    links[np.arange(size).repeat(2), rng.integers(size, size=2 * size)] = 1
    matching = Matching(10 * links, np.zeros((size, size)), links / 3)
    found = matching.best_of_walks(np.array([rng.permutation(size) for _ in range(128)]), rng)
    assert np.array_equal(links[np.ix_(found, found)], links)
