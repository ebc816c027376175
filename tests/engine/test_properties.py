"""The ladder of trust: the kernels against a plain recursion, and that against every path."""

import tracemalloc
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fwdbwd as fb
from fwdbwd.engine import jobs, joins, pieces
from fwdbwd.kernels.simd import LANES
from tests.support.generators import EVIDENCE, MATRICES, random_chain, random_evidence, random_matrix
from tests.support.ladder import assert_matches_reference
from tests.support.reference import by_enumeration, by_recursion, path_log_probs


@pytest.mark.parametrize("seed", range(60))
def test_the_reference_agrees_with_enumeration(seed):
    rng = np.random.default_rng(seed)
    size, n_steps = rng.integers(1, 4), rng.integers(1, 6)
    arguments = random_chain(rng, size, n_steps=n_steps if seed % 4 == 0 else None)
    evidence = random_evidence(rng.choice(EVIDENCE), n_steps, size, rng)
    found = by_recursion(log_evidence=evidence, **arguments)
    for name, expected in vars(by_enumeration(log_evidence=evidence, **arguments)).items():
        assert_allclose(getattr(found, name), expected, rtol=1e-12, atol=1e-13)
    if found.log_likelihood > -np.inf:
        arguments["final"] = None
        if np.ndim(arguments["transition"]) == 2:
            for t in range(n_steps):
                prefix = by_enumeration(log_evidence=evidence[: t + 1], **arguments)
                assert_allclose(found.filtered[t], prefix.smoothed[-1], atol=1e-13)


@pytest.mark.parametrize("evidence", EVIDENCE)
@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("rows", [None, 3, 70])
def test_one_sequence(matrix, evidence, rows, piece_rows):
    rng = np.random.default_rng([MATRICES.index(matrix), EVIDENCE.index(evidence), rows or 0])
    if rows:
        piece_rows(rows)
    for size in 2, rng.choice([1, 3, 4, 5, 9, 17]):
        n_steps = rng.integers(40, 90) if rows == 3 else rng.integers(500, 1500)
        assert_matches_reference(
            random_chain(rng, size, matrix), [random_evidence(evidence, n_steps, size, rng)]
        )


@pytest.mark.parametrize("seed", range(60))
def test_many_sequences(seed, piece_rows):
    rng = np.random.default_rng(seed)
    if seed % 3:
        piece_rows(rng.choice([5, 40, 150]))
    size = rng.choice([2, 3, 6])
    lengths = [*rng.choice([0, 1, 2, 7, 30, 200], rng.integers(2, 14)), 3]
    parts = [random_evidence(rng.choice(EVIDENCE), length, size, rng) for length in lengths]
    assert_matches_reference(random_chain(rng, size), parts)


@pytest.mark.parametrize("seed", range(24))
def test_a_matrix_for_each_step(seed, piece_rows):
    rng = np.random.default_rng(seed)
    if seed % 2:
        piece_rows(20)
    size, n_steps = rng.choice([2, 5]), rng.choice([1, 2, 17, 150])
    parts = [random_evidence(rng.choice(EVIDENCE), n_steps, size, rng) for _ in range(rng.choice([1, 3]))]
    assert_matches_reference(random_chain(rng, size, n_steps=n_steps), parts)


@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("form", [sparse.csr_array, sparse.coo_matrix, sparse.lil_array])
def test_sparse_transitions(matrix, form):
    rng = np.random.default_rng(MATRICES.index(matrix))
    arguments = random_chain(rng, 7, matrix)
    chain = fb.Chain(**arguments | {"transition": form(arguments["transition"])})
    assert_matches_reference(arguments, [random_evidence("outliers", 200, 7, rng)], chain)


@pytest.mark.parametrize("n_steps", [*range(1, 4 * LANES + 2), 8 * LANES - 1, 8 * LANES, 8 * LANES + 1])
def test_lengths_around_the_lane_count(n_steps, piece_rows):
    rng = np.random.default_rng(n_steps)
    piece_rows(4 * LANES)
    assert_matches_reference(random_chain(rng, 3, "sticky"), [random_evidence("weak", n_steps, 3, rng)])


@pytest.mark.parametrize("extra", [-1, 0, 1])
def test_lengths_around_a_real_piece(extra):
    rng = np.random.default_rng(0)
    size = pieces.CACHE_CELLS // pieces.MIN_ROWS
    arguments = {"initial": np.ones(size) / size, "transition": random_matrix("sticky", size, rng)}
    evidence = rng.normal(size=(pieces.MIN_ROWS + extra, size))
    assert_allclose(
        fb.Chain(**arguments).smooth(evidence).probs,
        by_recursion(log_evidence=evidence, **arguments).smoothed,
        atol=1e-11,
    )


@pytest.mark.parametrize("matrix", ["sticky", "blocks"])
def test_many_states(matrix):
    rng = np.random.default_rng(0)
    assert_matches_reference(random_chain(rng, 70, matrix), [random_evidence("weak", 200, 70, rng)])


def test_a_lone_failed_join_is_repaired_in_place(piece_rows, monkeypatch):
    rng = np.random.default_rng(0)
    piece_rows(100)
    evidence = 12 * rng.normal(size=(4000, 2))
    evidence[2470:2500] /= 1000  # the whole margin of the piece that starts at row 2500
    chain = {"initial": [0.5, 0.5], "transition": [[0.99, 0.01], [0.02, 0.98]]}
    assert_matches_reference(chain, [evidence])
    solved, solve_piece = [], joins.solve_piece

    def recording(problem, job, piece, margin, entry, *others, **options):
        solved.append((piece.start, entry is not None))
        return solve_piece(problem, job, piece, margin, entry, *others, **options)

    monkeypatch.setattr(joins, "solve_piece", recording)
    fb.Chain(**chain).filter(evidence)
    # Every piece is solved once from a guess, and that one again from the truth.
    assert sorted(solved) == sorted([*((start, False) for start in range(0, 4000, 100)), (2500, True)])


def test_one_outlier_sends_only_its_piece_to_log_space(piece_rows, monkeypatch):
    piece_rows(1000)
    rows, serial_pass = [], jobs.serial_pass
    monkeypatch.setattr(
        jobs,
        "serial_pass",
        lambda moves, problem, span: rows.append(span.high - span.low) or serial_pass(moves, problem, span),
    )
    evidence = np.random.default_rng(0).normal(size=(20_000, 3))
    evidence[10_500:10_502] = [0, -5000, -9000], [-9000, -9000, 0]  # a move that is forbidden
    transition = [[0.5, 0.5, 0], [0, 0.5, 0.5], [0.5, 0, 0.5]]
    fb.Chain([1, 0, 0], transition).smooth(evidence)
    assert rows == [1000]


@pytest.mark.parametrize("rows", [None, 2])
@pytest.mark.parametrize("seed", range(4))
def test_sampled_paths_follow_the_posterior(seed, rows, piece_rows):
    rng = np.random.default_rng(seed)
    if rows:
        piece_rows(rows, growth=1)
    arguments, evidence = random_chain(rng, 2, "mixing"), rng.normal(size=(5, 2))
    scores = path_log_probs(log_evidence=evidence, **arguments)
    chances = np.exp(np.array(list(scores.values()), float))
    chances /= chances.sum()
    chain, n = fb.Chain(**arguments), 40_000
    paths = chain.sample_paths(evidence, n, seed=1)
    counts = Counter(map(tuple, paths.tolist()))
    assert (abs([counts[path] for path in scores] - n * chances) <= 4.5 * np.sqrt(n * chances) + 1).all()
    assert_array_equal(paths, chain.sample_paths(evidence, n, seed=1))


@pytest.mark.parametrize("seed", range(30))
def test_the_trellis(seed):
    rng = np.random.default_rng(seed)
    size, n_steps = rng.integers(1, 5), rng.integers(1, 40)
    arguments = random_chain(rng, size, n_steps=n_steps if seed % 3 == 0 else None)
    arguments["initial"] = np.ones(size) / size
    evidence = random_evidence(rng.choice(["weak", "strong"]), n_steps, size, rng)
    truth, trellis = by_recursion(log_evidence=evidence, **arguments), fb.Chain(**arguments).trellis(evidence)
    assert len(trellis.gamma) == len(trellis.xi) + 1 == n_steps + 1 - arguments["initial_time"]
    assert_allclose(trellis.log_alpha[-n_steps:], truth.log_alpha, rtol=1e-11, atol=1e-11)
    assert_allclose(trellis.log_beta[-n_steps:], truth.log_beta, rtol=1e-11, atol=1e-11)
    assert_allclose(trellis.scaled_alpha[-n_steps:], truth.filtered, atol=1e-12)
    assert_allclose(trellis.gamma[-n_steps:], truth.smoothed, atol=1e-12)
    assert_allclose(np.exp(trellis.log_scaled_alpha + trellis.log_scaled_beta), trellis.gamma, atol=1e-11)
    assert_allclose(trellis.xi.sum(axis=2), trellis.gamma[:-1], atol=1e-12)
    assert_allclose(trellis.xi.sum(axis=1), trellis.gamma[1:], atol=1e-12)
    assert_allclose(
        [trellis.log_likelihood, trellis.backward_log_likelihood], truth.log_likelihood, 1e-11, 1e-11
    )


def test_a_banded_model_never_makes_a_square_array(monkeypatch):
    monkeypatch.setenv("FWDBWD_NUM_THREADS", "1")  # each thread has working memory of its own
    size = 10_000
    band = sparse.diags_array([0.1, 0.8, 0.1], offsets=[-1, 0, 1], shape=(size, size)).tolil()
    band[0, 0] = band[-1, -1] = 0.9
    hmm = fb.HMM("stationary", band, fb.Gaussian(np.arange(size), 4))
    drawn = hmm.simulate(300, seed=0)
    tracemalloc.start()
    try:
        smoothed, best = hmm.smooth(drawn.observations, "sum"), hmm.viterbi(drawn.observations)
        fit = fb.baum_welch(hmm, drawn.observations, max_iter=1, fixed=["transition"])
        assert hmm.sample_paths(drawn.observations, 2, seed=0).shape == (2, 300)
        assert tracemalloc.get_traced_memory()[1] < size**2 * 8 / 3
    finally:
        tracemalloc.stop()
    assert smoothed.pairwise.sum() == pytest.approx(299)
    assert abs(best.path - drawn.states).mean() < 1
    assert fit.log_likelihood > smoothed.log_likelihood
