"""Splits of a state by where its visits come from and go to, and by how long they last."""

from collections import Counter
from itertools import groupby, pairwise

import numpy as np
import pytest

import fwdbwd as fb
from fwdbwd.learning.search.itineraries import Itineraries

# States 0 and 1 pass for one. The first leads from 2 to 3, and the second from 3 to 2.
ROUTES = np.array([[0.9, 0, 0, 0.1], [0, 0.6, 0.4, 0], [0.2, 0, 0.8, 0], [0, 0.2, 0, 0.8]])


def path_of(n_steps, seed):
    return fb.HMM([0, 0, 1, 0], ROUTES, fb.Gaussian([0, 0, 4, 8], [1] * 4)).simulate(n_steps, seed).states


def best_log_chance(path):
    moves, leaving = Counter(pairwise(path)), Counter(path[:-1])
    return sum(count * np.log(count / leaving[source]) for (source, _), count in moves.items())


def visits_of_the_pair(path):
    """Their itineraries, and which of the two each belongs to."""
    states, lengths = np.array([(state, len([*steps])) for state, steps in groupby(path)]).T
    places = np.flatnonzero(states[:-1] < 2)
    return Itineraries(0 * places, states[places - 1], states[places + 1], lengths[places]), states[places]


@pytest.mark.parametrize("seed", range(3))
def test_the_gain_is_that_of_counting_the_moves(seed):
    path = path_of(3000, seed)
    path = path[: np.flatnonzero(path > 1)[-1] + 1]
    itineraries, halves = visits_of_the_pair(path)
    gain = itineraries.log_ratios(halves * 1.0)[halves, np.arange(len(halves))].sum()
    assert gain == pytest.approx(best_log_chance(path) - best_log_chance(np.maximum(path, 1)), abs=0.2)


@pytest.mark.parametrize("seed", range(3))
def test_the_classes_are_the_two_routes(seed):
    itineraries, halves = visits_of_the_pair(path_of(3000, seed))
    shares = itineraries.classes(np.zeros((len(halves), 1)), np.random.default_rng(seed))
    assert abs(np.corrcoef(shares, halves)[0, 1]) > 0.999


def test_a_single_odd_visit_is_a_class():
    rng = np.random.default_rng(0)
    lengths = np.append(30, rng.geometric(1 / 30, 200))
    means = rng.normal(size=(201, 3)) / np.sqrt(lengths)[:, None]
    means[0, 0] += 1.5
    shares = Itineraries(*np.zeros((3, 201), int), lengths).classes(means, rng)
    assert np.flatnonzero((shares > 0.5) == (shares[0] > 0.5)).tolist() == [0]
