"""That each kind of work takes its own kernels, and that they stand on the ladder of trust."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fwdbwd as fb
from fwdbwd.engine import joins
from tests.support.generators import EVIDENCE, MATRICES, random_chain, random_evidence
from tests.support.hard_cases import CASES, exact_answers
from tests.support.ladder import assert_matches_reference
from tests.support.reference import by_enumeration, by_recursion


@pytest.fixture
def in_order(monkeypatch, piece_rows):
    """As piece_rows, but nothing is tried on the lanes."""
    monkeypatch.setattr(joins, "forgets_slowly", lambda problem, bounds: True)
    monkeypatch.setattr("fwdbwd.engine.jobs.suits_lanes", lambda problem, span: False)
    return piece_rows


def normalised(matrix):
    return matrix / matrix.sum(axis=-1, keepdims=True)


def never_forgetting(kind, size, rng):
    if kind == "periodic":
        return np.ones(size) / size, normalised(
            rng.random((size, size)) * (np.add.outer(range(size), range(size)) % 2)
        )
    return np.eye(size)[0], normalised(np.eye(size) + size / 2000 * np.eye(size, k=1))


@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("evidence", EVIDENCE)
def test_in_order_on_every_kind_of_input(matrix, evidence, in_order):
    rng = np.random.default_rng([MATRICES.index(matrix), EVIDENCE.index(evidence)])
    in_order(rng.choice([1, 7, 40, 500]))
    size = rng.choice([1, 2, 3, 8, 9, 33, 50])
    lengths = [rng.integers(30, 90), *rng.choice([0, 1, 2, 40], rng.integers(0, 3))]
    parts = [random_evidence(evidence, length, size, rng) for length in lengths]
    assert_matches_reference(random_chain(rng, size, matrix), parts)


@pytest.mark.parametrize("seed", range(20))
def test_in_order_against_every_path(seed, in_order):
    rng = np.random.default_rng(seed)
    in_order(2)
    arguments = random_chain(rng, 3, "mixing", n_steps=6 if seed % 2 else None)
    evidence = rng.normal(size=(6, 3))
    truth = by_enumeration(log_evidence=evidence, **arguments)
    if truth.log_likelihood > -np.inf:
        found = fb.Chain(**arguments).smooth(evidence, "sum")
        assert_allclose(found.probs, truth.smoothed, atol=1e-13)
        assert_allclose(found.pairwise, truth.pairwise.sum(axis=0), atol=1e-13)
    assert_allclose(fb.Chain(**arguments).log_likelihood(evidence), truth.log_likelihood, rtol=1e-13)


@pytest.mark.parametrize("rows", [2, 1000])
@pytest.mark.parametrize("name", CASES)
def test_in_order_on_the_hard_cases(name, rows, in_order):
    in_order(rows)
    initial, transition, evidence = CASES[name]
    truth, found = (
        exact_answers(initial, transition, evidence),
        fb.Chain(initial, transition).smooth(evidence),
    )
    assert_allclose(found.log_likelihood, truth["log_likelihood"], rtol=1e-12)
    assert_allclose(found.probs, truth["smoothed"], atol=1e-9)


@pytest.mark.parametrize("lead", [50, 300, 450, 600, 700, 2000])
def test_a_state_that_sank_to_the_floor_and_comes_back(lead, in_order):
    in_order(100)
    evidence = np.repeat([[0, -1.0], [-1.0, 0]], lead, axis=0)
    found = fb.Chain([0.25, 0.75], np.eye(2)).smooth(evidence)
    assert_allclose(found.probs - [0.25, 0.75], 0, atol=1e-11)
    assert found.log_likelihood == pytest.approx(-lead, rel=1e-13)


@pytest.mark.parametrize("size", [2, 6, 40])
@pytest.mark.parametrize("kind", ["periodic", "left-to-right"])
def test_a_chain_that_never_forgets_needs_no_log_space(kind, size, piece_rows, passes, monkeypatch):
    piece_rows(300)
    initial, transition = never_forgetting(kind, size, np.random.default_rng(0))
    hmm = fb.HMM(initial, transition, fb.Gaussian(2.0 * np.arange(size), 1))
    x = hmm.simulate(2500, seed=0).observations
    found, plain = hmm.smooth(x, "sum"), hmm.smooth(x)
    assert passes == {"OrderedPass"}
    truth = by_recursion(initial, transition, hmm.emission.log_density(x))
    assert_allclose(np.stack([found.probs, plain.probs]) - truth.smoothed, 0, atol=1e-11)
    assert_allclose(found.pairwise, truth.pairwise.sum(axis=0), atol=1e-9)
    if kind == "left-to-right":
        assert not np.triu(found.probs[:size, :size], 1).any()  # what cannot be reached yet stays at 0
    monkeypatch.setenv("FWDBWD_NUM_THREADS", "1")
    assert_array_equal(hmm.smooth(x, "sum").pairwise, found.pairwise)
    assert_array_equal(hmm.smooth(x).probs, plain.probs)


def test_long_stays_among_many_states_skip_the_lanes(passes, piece_rows):
    piece_rows(500)
    rng = np.random.default_rng(0)
    arguments = {
        "initial": np.ones(35) / 35,
        "transition": normalised(np.eye(35) + 1e-5 * rng.random((35, 35))),
    }
    evidence = rng.normal(0, 0.02, (2100, 35))
    found = fb.Chain(**arguments).smooth(evidence).probs
    assert passes == {"OrderedPass"}
    assert_allclose(found, by_recursion(log_evidence=evidence, **arguments).smoothed, atol=1e-12)


@pytest.mark.parametrize("evidence", EVIDENCE)
@pytest.mark.parametrize("rows", [None, 9, 150])
def test_a_matrix_for_each_step_in_the_lanes(evidence, rows, piece_rows):
    rng = np.random.default_rng([EVIDENCE.index(evidence), rows or 0])
    if rows:
        piece_rows(rows)
    size = rng.choice([2, 3, 5, 9])
    parts = [random_evidence(evidence, 330, size, rng) for _ in range(rng.choice([1, 2]))]
    assert_matches_reference(random_chain(rng, size, n_steps=330), parts)


def test_weights_that_change_by_step_need_no_log_space(passes):
    rng = np.random.default_rng(0)
    logit = fb.LogitTransition(rng.normal(size=(3, 3)), rng.normal(size=(3, 3)), "z")
    x = {"y": rng.normal(size=70_000), "z": rng.normal(size=70_000)}
    hmm = fb.HMM(np.ones(3) / 3, logit, fb.Gaussian([-1, 0, 1], 1))
    fb.baum_welch(hmm, x, max_iter=1)
    given = hmm.replace(transition=logit.at(x)[1:])
    assert_allclose(hmm.smooth(x).probs, given.smooth(x["y"]).probs, atol=1e-12)
    assert passes == {"LanePass"}


def masked_scores(rng, mask, n_steps):
    moves = np.where(rng.random((6, 6)) < 0.3, mask, rng.normal(size=(6, 6)))
    moves[:, 0] = mask
    moves[:, 1] = 0
    evidence = np.where(rng.random((n_steps, 6)) < 0.3, mask, rng.normal(size=(n_steps, 6)))
    evidence[:, 1] = 0
    return moves, evidence


@pytest.mark.parametrize("mask", [-1e3, -1e4, -1e9])
@pytest.mark.parametrize("rows", [None, 400])
def test_masks_stay_in_the_lanes(mask, rows, piece_rows, passes):
    if rows:
        piece_rows(rows)
    rng = np.random.default_rng(0)
    moves, evidence = masked_scores(rng, mask, 1500)
    chain = fb.Chain.from_log_potentials(np.zeros(6), moves)
    smoothed, filtered = chain.smooth(evidence, "sum"), chain.filter(evidence)
    assert "SerialPass" not in passes
    truth = by_recursion(np.ones(6), np.exp(moves.astype(np.longdouble)), evidence)
    assert_allclose(smoothed.log_likelihood, truth.log_likelihood, rtol=1e-13)
    assert_allclose(smoothed.probs, truth.smoothed, atol=1e-12)
    assert_allclose(filtered.probs, truth.filtered, atol=1e-12)
    assert_allclose(smoothed.pairwise, truth.pairwise.sum(axis=0), atol=1e-10)
    assert not smoothed.probs[1:, 0].any()


@pytest.mark.parametrize("rows", [None, 40, 200])
@pytest.mark.parametrize("pull", [20, 60, 200, 900, 1100, 5000])
@pytest.mark.parametrize("steps", [1, 30])
def test_a_masked_state_that_the_data_insists_on(rows, pull, steps, piece_rows):
    if rows:
        piece_rows(rows)
    moves = np.array([[0, 0, -1000], [0, 0, -1000], [0, 0, 0.0]])
    evidence = np.random.default_rng(0).normal(size=(900, 3)) - [0, 0, 3]
    evidence[395 : 395 + steps, :2] -= pull / steps
    truth = by_recursion(np.array([1, 1, 0]), np.exp(moves.astype(np.longdouble)), evidence)
    chain = fb.Chain.from_log_potentials([0, 0, -np.inf], moves)
    assert_allclose(chain.log_likelihood(evidence), truth.log_likelihood, rtol=1e-12)
    assert_allclose(chain.filter(evidence).probs, truth.filtered, atol=1e-11)
    assert_allclose(chain.smooth(evidence).probs, truth.smoothed, atol=1e-11)
