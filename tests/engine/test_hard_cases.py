"""Inputs on which scaled arithmetic goes wrong, with answers from 60-digit arithmetic."""

import json
from math import inf, nan

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fwdbwd as fb
from tests.support.hard_cases import CASES, EVEN, IDENTITY, ONWARD, STICKY, exact_answers
from tests.support.places import shared_file


def assert_case_holds(case):
    chain, evidence = fb.Chain(case["initial"], case["transition"]), np.array(case["log_evidence"], float)
    harmless = np.zeros((300, evidence.shape[1]))
    for x, pick in (
        (evidence, lambda result: result),
        (fb.Sequences([harmless, evidence, harmless]), lambda r: r[1]),
    ):
        assert_allclose(pick(chain.log_likelihood(x)), case["log_likelihood"], rtol=1e-12)
        assert_allclose(pick(chain.viterbi(x)).log_prob, case["viterbi_log_prob"], rtol=1e-12)
        assert_allclose(pick(chain.filter(x)).probs, case["filtered"], atol=1e-9, rtol=0)
        smoothed = pick(chain.smooth(x, "sum"))
        assert_allclose(smoothed.probs, case["smoothed"], atol=1e-9, rtol=0)
        assert_allclose(smoothed.pairwise, case["pairwise_sum"], atol=1e-9, rtol=0)


def case_of(initial, transition, log_evidence):
    inputs = {"initial": initial, "transition": transition, "log_evidence": log_evidence}
    return inputs | exact_answers(**inputs)


@pytest.mark.parametrize("rows", [None, 2, 50])
@pytest.mark.parametrize("name", CASES)
def test_alone_and_among_harmless_sequences(name, rows, piece_rows):
    if rows:
        piece_rows(rows)
    assert_case_holds(case_of(*CASES[name]))


@pytest.mark.parametrize("name", CASES)
def test_buried_in_a_long_sequence_and_across_a_join(name, piece_rows):
    initial, transition, evidence = CASES[name]
    before = np.zeros((199, len(initial)))
    before[-1, -1] = -inf if len(initial) == 3 else 0
    case = case_of(
        initial, transition, np.concatenate([before, evidence, np.zeros((201, len(initial)))])[:400]
    )
    assert_case_holds(case)
    piece_rows(100, growth=1)
    assert_case_holds(case)


@pytest.mark.parametrize("rows", [None, 2, 50])
def test_the_published_cases(rows, piece_rows):
    if rows:
        piece_rows(rows)
    for case in json.loads(shared_file("cases/inference.json").read_text()).values():
        if "smoothed" in case:
            assert_case_holds(case)
            continue
        chain = fb.Chain(case["initial"], case["transition"])
        with pytest.raises(fb.StepError):
            chain.smooth(case["log_evidence"])
        if case["log_likelihood"] == -inf:
            assert chain.log_likelihood(case["log_evidence"]) == -inf


@pytest.mark.parametrize("before", [0, 200_000])
@pytest.mark.parametrize(
    ("transition", "evidence", "step"),
    [(STICKY, [[-1, -2], [-inf, -inf], [-1, -2]], 1), (ONWARD, [[0, -inf], [-inf, 0], [0, -inf]], 2)],
)
def test_impossible_data_scores_minus_infinity_and_names_its_step(transition, evidence, step, before):
    chain = fb.Chain([1, 0], transition)
    x = np.concatenate([np.zeros((before, 2)), evidence, np.zeros((before, 2))])
    assert chain.log_likelihood(x) == -inf
    assert_allclose(chain.log_likelihood(fb.Sequences([x, [[-1, -1]]])), [-inf, -1])
    for method in chain.filter, chain.smooth, chain.viterbi, chain.sample_paths, chain.trellis:
        with pytest.raises(fb.FwdbwdError, match=f"step {before + step} .*impossible"):
            method(x)


@pytest.mark.parametrize("value", [nan, inf])
def test_invalid_evidence_is_refused(value):
    chain, x = fb.Chain(EVEN, STICKY), np.zeros((300_000, 2))
    x[[170_000, 290_000], 1] = value
    for method in chain.log_likelihood, chain.filter, chain.smooth, chain.viterbi:
        with pytest.raises(fb.FwdbwdError, match=f"step 170000 .*{value} in column 1"):
            method(x)


def test_a_million_steps():
    chain = fb.Chain(EVEN, STICKY)
    evidence = np.where(np.arange(1_000_000)[:, None] // 50 % 2 == [0, 1], -1.3, -2.3)
    result, lowered = chain.smooth(evidence), chain.smooth(evidence - 599)
    assert result.log_likelihood == pytest.approx(-1427230.010946, abs=1e-6)
    assert lowered.log_likelihood == pytest.approx(result.log_likelihood - 599e6, rel=1e-14)
    assert_allclose(lowered.probs, result.probs, atol=1e-12)


def test_a_state_keeps_its_precision_however_far_it_falls_behind():
    evidence = np.repeat([[0, -7.3], [-7.3, 0]], 500_000, axis=0)
    assert_allclose(
        fb.Chain([0.25, 0.75], IDENTITY).smooth(evidence).probs[::999] - [0.25, 0.75], 0, atol=1e-10
    )
