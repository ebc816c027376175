import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fwdbwd as fb
from tests.support.generators import EVIDENCE, MATRICES, random_chain, random_evidence
from tests.support.hard_cases import CASES, exact_answers
from tests.support.reference import by_recursion

HMM = fb.HMM([1, 0], [[0.9, 0.1], [0, 1]], fb.Poisson([0, 3]))


@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("evidence", EVIDENCE)
def test_any_subsets_in_any_order(matrix, evidence):
    rng = np.random.default_rng([MATRICES.index(matrix), EVIDENCE.index(evidence)])
    size = rng.choice([1, 2, 5])
    arguments = random_chain(rng, size, matrix)
    chain = fb.Chain(**arguments)
    parts = [random_evidence(evidence, 12, size, rng) for _ in range(19)]
    truths = [by_recursion(log_evidence=part, **arguments | {"final": None}) for part in parts]
    bank = chain.streams(19)
    possible = np.array([truth.log_likelihood > -np.inf for truth in truths])
    while len(waiting := np.flatnonzero(possible & (bank.n_steps < 12))):
        ids = rng.permutation(waiting)[: rng.integers(1, 30)]
        steps = bank.n_steps[ids]
        probs = bank.update([parts[i][t] for i, t in zip(ids, steps, strict=True)], ids)
        assert_allclose(probs, [truths[i].filtered[t] for i, t in zip(ids, steps, strict=True)], atol=1e-11)
        assert_allclose(bank.probs[ids], probs, atol=1e-14)
    expected = np.array([truth.log_likelihood for truth in truths])
    assert_allclose(bank.log_likelihood[possible], expected[possible], rtol=1e-12, atol=1e-11)


@pytest.mark.parametrize("name", CASES)
def test_the_hard_cases(name):
    initial, transition, evidence = CASES[name]
    truth, bank = exact_answers(initial, transition, evidence), fb.Chain(initial, transition).streams(2)
    probs = [bank.update([np.zeros(len(initial)), row])[1] for row in evidence]
    assert_allclose(probs, truth["filtered"], atol=1e-9)
    assert_allclose(bank.log_likelihood, [0, truth["log_likelihood"]], rtol=1e-12, atol=1e-12)


def test_streams_join_leave_and_carry_on_from_a_file(tmp_path):
    bank = HMM.streams(["a", "b"])
    bank.update([0, None])
    bank.add([7])
    bank.update([2, 0], ids=["b", 7])
    bank.remove(["a"])
    bank.save(tmp_path / "bank.json")
    loaded = fb.load_stream(tmp_path / "bank.json")
    assert loaded.ids == ("b", 7)
    assert_array_equal(loaded.update([1, np.nan]), bank.update([1, np.nan]))
    assert_allclose(loaded.probs, [[0, 1], [0.9, 0.1]])
    assert_allclose(loaded.log_likelihood, [np.log(0.1 * 4.5 * 3) - 6, 0])

    fields = json.loads((tmp_path / "bank.json").read_text())
    fields["streams"][0][1] = 7
    (tmp_path / "bank.json").write_text(json.dumps(fields))
    with pytest.raises(fb.FwdbwdError, match="damaged"):
        fb.load_stream(tmp_path / "bank.json")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda bank: bank.update([0, 0, 4]), "step 0 .*stream 2.*impossible"),
        (lambda bank: bank.update([0, -1], [0, 1]), "step 1 .*stream 1.*not a count"),
        (lambda bank: bank.update([0, 0]), "one for each of the 3 streams"),
        (lambda bank: bank.update([0, 0], np.array([1, 1])), "1 twice"),
        (lambda bank: bank.update([0], np.array([-1])), "no stream -1"),
        (lambda bank: bank.update([0], [3]), "no stream 3"),
        (lambda bank: bank.remove([0, 5]), "no stream 5"),
        (lambda bank: bank.add([8, 1]), "twice"),
    ],
)
def test_a_refused_call_changes_nothing(call, message):
    bank = HMM.streams(3)
    bank.update([0, 0], [0, 1])
    before = bank.probs, bank.log_likelihood, bank.n_steps, bank.ids
    with pytest.raises(fb.FwdbwdError, match=message):
        call(bank)
    np.testing.assert_equal((bank.probs, bank.log_likelihood, bank.n_steps, bank.ids), before)


def test_a_fill_value_is_refused():
    bank = fb.HMM([0.5, 0.5], np.eye(2), fb.Gaussian([0, 1], 1)).streams(2)
    with pytest.raises(fb.StepError, match=r"stream 1.*fill value"):
        bank.update([0.0, 1e30])


def test_one_stream_takes_bare_numbers_with_the_same_bits():
    hmm = fb.HMM([0.3, 0.7], [[0.9, 0.1], [0, 1]], fb.Gaussian([0, 40], 1))
    x, live = [0.1, 39, np.nan, 0.5, -40.0, None, 3], hmm.stream()
    assert_allclose(live.probs, [0.3, 0.7])
    rows = [live.update(value) for value in x]
    with pytest.raises(fb.StepError, match="step 7 "):
        live.update(np.inf)
    whole = hmm.stream()
    assert_array_equal(np.concatenate(rows), whole.update(x))
    assert_array_equal(live.probs, rows[-1][0])
    assert live.log_likelihood == whole.log_likelihood


def test_tables_are_read_by_name_and_labels_are_not_ignored():
    import pandas as pd

    bank = fb.HMM([0.5, 0.5], np.full((2, 2), 0.5), fb.Gaussian([[0, 5], [5, 0]], 1)).streams(1)
    assert_allclose(
        bank.update(pd.DataFrame({"u": [0.0], "v": [5.0]})), bank.update({"v": [5.0], "u": [0.0]})
    )
    bank, readings = HMM.streams(["a", "b"]), pd.Series({"b": 0, "a": None})
    with pytest.raises(fb.FwdbwdError, match=r"ids=x\.index"):
        bank.update(readings)
    with pytest.raises(fb.FwdbwdError, match="a set has none"):
        bank.update([0, 0], {"a", "b"})
    assert bank.update(readings, readings.index).shape == (2, 2)
