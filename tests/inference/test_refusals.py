"""Bad input gets one clear error, and good input is never changed."""

import pickle
import re
from math import inf, nan

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fwdbwd as fb

EVEN, STICKY = [0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]]
DICE = fb.HMM(EVEN, STICKY, fb.Categorical([[0.5, 0.5, 0], [0.1, 0.9, 0]]))
NORMAL = fb.HMM(EVEN, STICKY, fb.Gaussian([0, 1], [1, 1]))
COUNTS = fb.HMM(EVEN, STICKY, fb.Poisson([1, 5]))


def corrupt_sparse():
    matrix = sparse.csr_array(np.eye(2))
    matrix.indices[1] = 10**6
    return matrix


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fb.Chain(EVEN, [[0.9, 0.1], [0.9, 0.3]]), "transition row 1 sums to 1.2"),
        (lambda: fb.Chain(EVEN, [[1.2, -0.2], EVEN]), "transition[0, 1] is -0.2"),
        (lambda: fb.Chain(EVEN, [[nan, 1], EVEN]), "transition[0, 0] is nan"),
        (lambda: fb.Chain(EVEN, [[1], EVEN]), "rows of equal length"),
        (lambda: fb.Chain(EVEN, [[0.2, 0.3, 0.5]] * 2), "shape (2, 3)"),
        (lambda: fb.Chain(EVEN, [STICKY, [[0.5, 0.4], EVEN]]), "transition[1] row 0 sums to 0.9"),
        (lambda: fb.Chain(EVEN, sparse.csr_array([[1, 0], [0, 0]])), "transition row 1 sums to 0"),
        (lambda: fb.Chain(EVEN, sparse.csr_array([[2, -1], [0, 1]])), "transition[0, 1] is -1"),
        (lambda: fb.Chain(EVEN, corrupt_sparse()), "not a valid sparse matrix"),
        (lambda: fb.Chain([0.5, 0.49], STICKY), "initial sums to 0.99"),
        (lambda: fb.Chain([1, 0, 0], STICKY), "initial has shape (3,)"),
        (lambda: fb.Chain([], []), "non-empty"),
        (lambda: fb.Chain("uniform", STICKY), "initial is 'uniform'"),
        (lambda: fb.Chain("stationary", np.eye(2)), "no single stationary distribution"),
        (lambda: fb.Chain(EVEN, STICKY, final=[0.1, 0]), "row 0, with its final, sums to 1.1"),
        (lambda: fb.Chain(EVEN, STICKY, initial_time=2), "initial_time is 2"),
        (lambda: fb.Chain(EVEN, [STICKY] * 3).smooth(np.zeros((3, 2))), "right for 4 steps, but x has 3"),
        (lambda: fb.Chain(EVEN, STICKY).smooth(np.zeros((500, 3))), "must hold 2 value(s), but holds 3"),
        (lambda: fb.HMM(EVEN, STICKY, fb.Poisson([1, 2, 3])), "emission has 3 states"),
        (lambda: fb.HMM(EVEN, STICKY, fb.Poisson), "give it parameters"),
        (lambda: fb.HMM(EVEN, STICKY, [EVEN, EVEN]), "log_density method"),
        (lambda: fb.HMM(EVEN, STICKY, fb.Poisson([1, 2]), ["a", "a"]), "states holds 'a' twice"),
        (lambda: fb.Categorical([EVEN], ["a"]), "symbols has 1 entries"),
        (lambda: fb.Categorical([EVEN], ["a", None]), "stands for a missing value"),
        (lambda: fb.Gaussian([0, 1], [1, 0]), "variances[1] is 0"),
        (lambda: fb.Gaussian([0, 1], [1, 1, 1]), "variances has shape (3,)"),
        (lambda: fb.Gaussian([0, 1]), "either variances or covariances"),
        (
            lambda: fb.Gaussian([[0, 0]], covariances=[[[1, 2], [2, 1]]]),
            "covariances[0] is not positive definite",
        ),
        (lambda: fb.Gaussian([[0, 0]], covariances=[[[1, 0.5], [0, 1]]]), "covariances[0, 0, 1] is 0.5"),
        (lambda: fb.Poisson([1, -1]), "rates[1] is -1"),
        (lambda: DICE.smooth([0, 1, 3]), "step 2 (counting from 0): symbol 3"),
        (lambda: DICE.smooth([0, 0.5]), "step 1 (counting from 0): symbol 0.5"),
        (lambda: DICE.smooth(np.array([2**64 - 1], np.uint64)), "symbol 18446744073709551615"),
        (
            lambda: DICE.viterbi(fb.Sequences([[0], [], [1, -1]])),
            "sequence 2, step 1 (counting from 0): symbol -1",
        ),
        (lambda: DICE.smooth([0, 2]), "step 1 (counting from 0): the observation 2 is impossible"),
        (lambda: DICE.smooth([[0, 1], [1]]), "several sequences go in a Sequences"),
        (lambda: NORMAL.smooth([[0, 1], [1, 2]]), "several sequences go in a Sequences"),
        (lambda: NORMAL.smooth([[0, 1], [1]]), "several sequences go in a Sequences"),
        (lambda: NORMAL.smooth([0] * 99 + [-inf]), "step 99 (counting from 0): -inf is not a finite number"),
        (lambda: NORMAL.smooth([0, "one"]), "step 1 (counting from 0): 'one' is not a real number"),
        (lambda: NORMAL.smooth(np.array([1j])), "is not a real number"),
        (lambda: NORMAL.smooth(np.array(["2020-01-01"], "datetime64[ns]")), "is not a real number"),
        (lambda: NORMAL.smooth(3.0), "x must be a sequence"),
        (lambda: NORMAL.smooth([0], pairwise=True), "pairwise is True"),
        (lambda: COUNTS.smooth([1, 2.5]), "step 1 (counting from 0): 2.5 is not a count"),
        (lambda: COUNTS.smooth([-1]), "-1.0 is not a count"),
        (lambda: NORMAL.path_log_prob([0, 1], [0]), "path has 1 steps, but x has 2"),
        (lambda: NORMAL.path_log_prob([0, 1], [0, -1]), "step 1 (counting from 0): -1 in path"),
        (lambda: NORMAL.sample_paths([0], -1), "n is -1"),
        (lambda: NORMAL.simulate(2.5), "length is 2.5"),
        (lambda: NORMAL.simulate(2, seed="a"), "seed is 'a'"),
        (lambda: fb.Sequences.from_lengths(np.zeros(200), [250, -50]), "lengths[1] is -50"),
        (lambda: fb.Sequences.from_lengths(np.zeros(200), [100, 99]), "lengths sum to 199"),
        (lambda: fb.Sequences([np.zeros((2, 2)), np.zeros((2, 3))]), "sequence 1 has shape (2, 3)"),
        (lambda: fb.Sequences([1, 2]), "sequence 0"),
    ],
)
def test_refusal(call, message):
    with pytest.raises(fb.FwdbwdError, match=re.escape(message)):
        call()


def test_typed_rows_are_renormalised():
    chain = fb.Chain([0.333] * 3, [[0.333] * 3, [0.1667, 0.1667, 0.6667], [0, 0, 1]])
    assert_allclose(chain.initial, 1 / 3, rtol=1e-15)
    assert_allclose(chain.transition.sum(axis=1), 1, rtol=1e-15)
    assert chain.log_likelihood(np.zeros((1000, 3))) == pytest.approx(0, abs=1e-11)


def test_models_keep_copies_and_cannot_be_changed():
    transition, x = np.array([[0.333, 0.666], [0.5, 0.5]]), np.linspace(0, 1, 500)
    hmm = fb.HMM(EVEN, transition, fb.Gaussian([0, 1], [1, 1]))
    before = hmm.smooth(x).probs
    assert transition[0, 0] == 0.333
    assert_array_equal(x, np.linspace(0, 1, 500))
    transition[:] = 0
    for model in hmm, pickle.loads(pickle.dumps(hmm)):
        assert_array_equal(model.smooth(x).probs, before)
        for array in model.initial, model.transition, model.emission.means:
            with pytest.raises(ValueError, match="read-only"):
                array[0] = 0
        for name in "initial", "emission", "states":
            with pytest.raises(AttributeError):
                setattr(model, name, None)


def test_any_layout_and_type_of_array_gives_the_same_answer():
    x = np.arange(400.0) % 3
    frozen = x.copy()
    frozen.flags.writeable = False
    forms = [x.astype(kind) for kind in (np.int8, np.float32, ">f8", object)]
    for form in [*forms, frozen, x.repeat(2)[::2], x[:, None], x.tolist(), tuple(x), iter(x)]:
        assert NORMAL.log_likelihood(form) == NORMAL.log_likelihood(x)


def test_empty_input():
    assert NORMAL.log_likelihood([]) == 0
    assert NORMAL.smooth([], "each").probs.shape == (0, 2)
    assert NORMAL.viterbi(fb.Sequences([])).log_prob.shape == (0,)
    assert NORMAL.path_log_prob([], []) == 0
    assert len(NORMAL.simulate(0).observations) == 0


def test_rounding_explains_only_what_the_digits_could_lose():
    for matrix in np.full((50, 50), 0.0197), sparse.csr_array(np.full((50, 50), 0.0197)):
        with pytest.raises(fb.FwdbwdError, match=r"row 0 sums to 0\.985"):
            fb.Chain(np.full(50, 0.02), matrix)
    assert_allclose(fb.Chain([0.033] * 30, np.full((30, 30), 0.033, np.float32)).transition, 1 / 30)


def test_counts_of_one_sequence_outlive_the_callers_array():
    values = np.sin(np.arange(40.0))
    x = fb.Sequences.from_lengths(values, [25, 15])
    expected = NORMAL.smooth(values[25:], "sum").pairwise
    result, written = NORMAL.smooth(x, "sum"), NORMAL.smooth(x, "sum", out=np.empty((40, 2)))
    values[:] = 9
    assert_allclose(result[1].pairwise, expected)
    with pytest.raises(fb.FwdbwdError, match="changed since"):
        written[1]


def test_advice_on_size_can_be_followed(monkeypatch):
    monkeypatch.setattr("fwdbwd.support.checks.memory_size", lambda: 1 << 28)
    with pytest.raises(fb.FwdbwdError, match="needs") as refusal:
        fb.Chain(EVEN, np.broadcast_to(0.5, (10**7, 2, 2)))
    assert "sparse" not in str(refusal.value)
