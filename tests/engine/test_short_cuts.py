"""The quick ways of the engine, each against a plain one."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fwdbwd as fb
from tests.support.reference import by_recursion


def jumping(rng, size, n_rows):
    """A stay-or-jump chain, and the same as a matrix for each step."""
    chances, target = rng.choice([0, 1e-300, 0.02, 0.4, 1], n_rows - 1), rng.dirichlet(np.ones(size))
    matrices = (1 - chances[:, None, None]) * np.eye(size) + chances[:, None, None] * target
    return fb.Chain(target, fb.StayOrJump(chances, target)), matrices


@pytest.mark.parametrize("seed", range(12))
def test_stay_or_jump_is_its_matrices(seed):
    rng = np.random.default_rng(seed)
    size, n = int(rng.choice([2, 5, 14])), int(rng.choice([1, 3, 20]))
    chain, matrices = jumping(rng, size, 700)
    x, plain = rng.normal(0, 2, (700, size)), fb.Chain(chain.initial, matrices)
    assert_allclose(chain.smooth(x).probs, plain.smooth(x).probs, atol=1e-10)
    assert_array_equal(chain.viterbi(x).path, plain.viterbi(x).path)
    found = chain.best_paths(x, n)
    assert_allclose([each.log_prob for each in found], [each.log_prob for each in plain.best_paths(x, n)])
    assert_allclose([each.log_prob for each in found], [plain.path_log_prob(x, each.path) for each in found])
    assert len({tuple(each.path) for each in found}) == n


def test_best_paths_of_very_many_states():
    x = np.random.default_rng(0).normal(size=(20, 50_000))
    chain = fb.Chain(np.full(50_000, 2e-5), fb.StayOrJump(0.1))
    first, second = chain.best_paths(x, 2)
    assert first.log_prob == pytest.approx(chain.viterbi(x).log_prob)
    assert first.log_prob > second.log_prob == pytest.approx(chain.path_log_prob(x, second.path))


@pytest.mark.parametrize("varies", [False, True])
@pytest.mark.parametrize("rows", [None, 128])
def test_draws_from_the_lanes_have_the_posterior_pairs(varies, rows, piece_rows, passes):
    if rows:
        piece_rows(rows)
    rng = np.random.default_rng(0)
    matrices = rng.dirichlet(np.ones(3), (299 if varies else 1, 3)) * [[1, 1, 0], [1, 1, 1], [1, 1, 1]]
    matrices /= matrices.sum(axis=2, keepdims=True)
    transition, x = matrices if varies else matrices[0], rng.normal(size=(300, 3))
    drawn = np.eye(3)[fb.Chain([0.2, 0.3, 0.5], transition).sample_paths(x, 3000, seed=0)]
    pairs = np.einsum("nti,ntj->tij", drawn[:, :-1], drawn[:, 1:]) / 3000
    assert "LanePass" in passes
    assert not pairs[:, 0, 2].any()
    assert_allclose(pairs, by_recursion(np.array([0.2, 0.3, 0.5]), transition, x).pairwise, atol=0.045)


@pytest.mark.parametrize("width", [1, 40])
def test_a_stream_of_arrays_has_the_bits_of_one_of_lists(width):
    rng = np.random.default_rng(0)
    family = fb.Gaussian(rng.normal(size=(3, width)), np.ones((3, width)))
    hmm, x = fb.HMM([1, 0, 0], rng.dirichlet(np.ones(3), 3), family), rng.normal(size=(400, width))
    quick, plain = hmm.stream(), hmm.stream()
    found = np.vstack([quick.update(part) for part in np.split(x, [1, 2, 9, 300])])
    assert_array_equal(found, plain.update(x.tolist()))
    assert (quick.log_likelihood, quick.n_steps) == (plain.log_likelihood, 400)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_sequences_from_runs_of_keys(library):
    frame = library({"a": [*"xxyyxx"], "b": [1, 1, 1, 2, 1, 1], "level": np.arange(6.0)})
    x = fb.Sequences.from_frame(frame, by=["a", "b"])
    assert x.names == (("x", 1), ("y", 1), ("y", 2))
    assert x[0]["level"].tolist() == [0, 1, 4, 5]
    with pytest.raises(fb.FwdbwdError, match="missing in row 2"):
        fb.Sequences.from_frame(library({"a": ["x", "x", None], "level": [0, 1, 2]}), by="a")


def test_sequences_keep_their_values_when_the_frame_changes():
    frame = pd.DataFrame({"id": [1, 1, 2], "level": [0.0, 1, 2]})
    x = fb.Sequences.from_frame(frame, by="id")
    frame.loc[0, "level"] = 9
    assert x[0]["level"].tolist() == [0, 1]


@pytest.mark.parametrize("size", [3, 30_000])
def test_a_bank_of_stay_or_jump_chains(size):
    rng = np.random.default_rng(0)
    target = rng.dirichlet(np.ones(size))
    chain = fb.Chain(target, fb.StayOrJump(0.1, target, "gap"))
    x, gaps = rng.normal(0, 500, (6, 2, size)), rng.choice([0, 1e-280, 3, 1e4], (6, 2))
    bank = chain.streams(2)
    found = np.array([bank.update({"x": rows, "gap": own}) for rows, own in zip(x, gaps, strict=True)])
    for own in range(2):
        assert_allclose(found[:, own], chain.filter({"x": x[:, own], "gap": gaps[:, own]}).probs, atol=1e-12)


def test_keys_that_differ_by_a_nanosecond():
    frame = pl.DataFrame({"id": np.array([0, 1, 0], "datetime64[ns]"), "level": [0.0, 1, 2]})
    assert fb.Sequences.from_frame(frame, by="id").lengths.tolist() == [2, 1]


def test_a_chance_for_each_of_no_moves():
    assert fb.Chain([0.5, 0.5], fb.StayOrJump(np.zeros(0))).viterbi([[0, 1]]).path.tolist() == [1]
