"""Worked examples from textbooks, and figures from other libraries."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fwdbwd as fb
from tests.support.fitting import ICE_CREAM
from tests.support.places import shared_columns

FOUR_BOXES = fb.HMM(
    [0.25] * 4,
    [[0, 1, 0, 0], [0.4, 0, 0.6, 0], [0, 0.4, 0, 0.6], [0, 0, 0.5, 0.5]],
    fb.Categorical([[0.5, 0.5], [0.3, 0.7], [0.6, 0.4], [0.8, 0.2]], ["red", "white"]),
    states=[1, 2, 3, 4],
)
UMBRELLA = fb.HMM(
    [0.5, 0.5],
    [[0.7, 0.3], [0.3, 0.7]],
    fb.Categorical([[0.9, 0.1], [0.2, 0.8]], ["yes", "no"]),
    ["rain", "dry"],
)
LAMBDA = fb.HMM(
    [0.5, 0.5],
    [[0.9998, 0.0002], [0.0002, 0.9998]],
    fb.Categorical([[0.2700, 0.2084, 0.1980, 0.3236], [0.2462, 0.2476, 0.2985, 0.2077]], "ACGT"),
)


def test_four_boxes_by_both_passes():
    trellis = FOUR_BOXES.trellis(["red", "white"])
    assert_allclose(trellis.alpha, [[0.125, 0.075, 0.15, 0.2], [0.015, 0.1295, 0.058, 0.038]])
    assert_allclose(trellis.beta, [[0.7, 0.44, 0.4, 0.3], [1, 1, 1, 1]])
    assert_allclose([trellis.forward_likelihood, trellis.backward_likelihood], 0.2405)
    assert "2  white     0.015  0.1295  0.058  0.038" in str(trellis)


def test_four_boxes_where_the_two_decodings_differ():
    balls = ["red", "red", "white", "white", "red"]
    best, smoothed = FOUR_BOXES.viterbi(balls), FOUR_BOXES.smooth(balls)
    assert np.exp(smoothed.log_likelihood) == pytest.approx(0.026862016)
    assert list(best.labels) == [4, 3, 2, 3, 4]
    assert np.exp([best.log_prob, FOUR_BOXES.path_log_prob(balls, best.labels)]) == pytest.approx(0.00193536)
    assert list(smoothed.labels) == [4, 4, 3, 2, 4]
    assert FOUR_BOXES.path_log_prob(balls, smoothed.path) == -np.inf


def test_an_initial_distribution_at_time_zero():
    hmm = fb.HMM(
        [0.5, 0.5], [[0.7, 0.3], [0.6, 0.4]], fb.Categorical([[0.9, 0.1], [0.2, 0.8]]), initial_time=0
    )
    trellis = hmm.trellis([0, 0, 1, 0, 0])
    gamma = [0.52770735, 0.90213693, 0.89140811, 0.23796976, 0.89171757, 0.90848742]
    assert_allclose(trellis.alpha[:2], [[0.5, 0.5], [0.585, 0.07]])
    assert_allclose(trellis.scale, [0.655, 0.68251908, 0.31637289, 0.63528662, 0.68166633], atol=5e-9)
    assert_allclose([trellis.forward_likelihood, trellis.backward_likelihood], 0.06124870495, atol=5e-12)
    assert_allclose(trellis.gamma[:, 0], gamma, atol=5e-9)
    assert_allclose(trellis.scaled_beta[0], trellis.beta[0] / trellis.scale.prod())
    assert_allclose(hmm.smooth([0, 0, 1, 0, 0]).probs[:, 0], gamma[1:], atol=5e-9)


def test_umbrella():
    days = ["yes", "yes", "no", "yes", "yes"]
    assert_allclose(UMBRELLA.smooth(days).probs[:, 0], [0.8673, 0.8204, 0.3075, 0.8204, 0.8673], atol=5e-5)
    assert_allclose(UMBRELLA.filter(days).probs[:, 0], [0.8182, 0.8834, 0.1907, 0.7308, 0.8673], atol=5e-5)
    assert UMBRELLA.log_likelihood(days) == pytest.approx(-3.372502044, abs=1e-9)
    assert list(UMBRELLA.viterbi(days).labels) == ["rain", "rain", "dry", "rain", "rain"]
    assert UMBRELLA.viterbi(days).log_prob == pytest.approx(-4.459028291, abs=1e-9)


def test_three_boxes():
    emission = fb.Categorical([[0.5, 0.5], [0.4, 0.6], [0.7, 0.3]], "rw")
    hmm = fb.HMM([0.2, 0.4, 0.4], [[0.5, 0.2, 0.3], [0.3, 0.5, 0.2], [0.2, 0.3, 0.5]], emission)
    draws = fb.Sequences(["rwr", "rwrw"])
    alpha = [[0.10, 0.16, 0.28], [0.077, 0.1104, 0.0606], [0.04187, 0.035512, 0.052836]]
    assert_allclose(hmm.trellis(draws)[0].alpha, alpha)
    assert_allclose(np.exp(hmm.log_likelihood(draws)), [0.130218, 0.0600908])
    best = hmm.viterbi(draws)
    assert [list(part.path + 1) for part in best] == [[3, 3, 3], [3, 2, 2, 2]]
    assert_allclose(np.exp(best.log_prob), [0.0147, 0.003024])


def test_casino():
    table = shared_columns("casino.csv")
    emission = fb.Categorical([[1 / 6] * 6, [0.1] * 5 + [0.5]], "123456")
    hmm = fb.HMM([0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]], emission, "FL")
    best = hmm.viterbi(table["roll"])
    assert hmm.log_likelihood(table["roll"]) == pytest.approx(-516.927712, abs=1e-6)
    assert best.log_prob == pytest.approx(-539.494003, abs=1e-6)
    assert list(np.flatnonzero(np.diff(best.path)) + 1) == [48, 66, 78, 112, 179, 192, 270, 289]
    assert (best.labels == table["die"]).sum() == 272


def test_ice_cream_with_stop_probabilities():
    cones = shared_columns("icecream.csv")["cones"]
    trellis = ICE_CREAM.trellis(cones)
    assert_allclose([trellis.forward_likelihood, trellis.backward_likelihood], 9.127565e-19, rtol=1e-6)
    assert ICE_CREAM.log_likelihood(cones) == pytest.approx(-41.537818, abs=1e-6)
    assert_allclose(trellis.alpha[:3], [[0.1, 0.1], [0.009, 0.063], [0.00135, 0.03591]])
    assert_allclose(trellis.beta[0], [1.177984e-18, 7.949581e-18], rtol=1e-6)
    assert_allclose(ICE_CREAM.smooth(cones).probs[:3, 1], [0.870942, 0.976926, 0.989278], atol=1e-6)
    tied = ["H" * 13 + "C" * 13 + day_27 + "H" * 6 for day_27 in "HC"]
    assert "".join(ICE_CREAM.viterbi(cones).labels) in tied


def test_lambda_phage(genome):
    best = LAMBDA.viterbi(genome)
    assert LAMBDA.log_likelihood(genome) == pytest.approx(-66679.258607, abs=1e-6)
    assert best.log_prob == pytest.approx(-66701.952120, abs=1e-6)
    assert best.path[0] == 0
    assert list(np.flatnonzero(np.diff(best.path)) + 2) == [177, 22500, 31225, 33187, 38366, 46494]


def test_a_trellis_prints_what_a_float_cannot_hold():
    trellis = fb.HMM([1], [[1]], fb.Categorical([[0.1, 0.9]])).trellis([0] * 500)
    assert trellis.alpha[-1, 0] == 0
    assert "500  0         1e-500" in str(trellis)
    assert len(str(trellis).splitlines()) < len(trellis.to_text().splitlines())


def test_equally_likely_paths_are_not_left_to_rounding():
    """Scores that are multiples of log 3 tie often, and whole numbers settle them exactly."""
    rng = np.random.default_rng(0)
    moves, evidence = np.array([[1, 0, 2], [2, 1, 0], [0, 2, 1]]), rng.integers(3, size=(3000, 3))
    scores, origins = evidence[0], []
    for row in evidence[1:]:
        origins.append((scores[:, None] + moves).argmax(axis=0))
        scores = (scores[:, None] + moves).max(axis=0) + row
    path = [scores.argmax()]
    for origin in reversed(origins):
        path.append(origin[path[-1]])
    chain = fb.Chain(np.ones(3) / 3, 3.0**moves / 13)
    assert list(chain.viterbi(evidence * np.log(3)).path) == path[::-1]
