"""The CUDA kernel, on a card (`make gpu-check`) or under the simulator (from test_torch.py)."""

import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import fwdbwd as fb
from fwdbwd.inference.potentials import Batch
from fwdbwd.torch import gpu, operators
from tests.support.generators import MATRICES, random_evidence, random_matrix
from tests.support.hard_cases import CASES, exact_answers
from tests.support.potentials import plain_answers, random_batch

pytestmark = pytest.mark.filterwarnings("default")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
on_a_card = pytest.mark.skipif(DEVICE == "cpu", reason="too slow to simulate")
if DEVICE == "cpu":
    sys.setswitchinterval(1e-6)  # the simulator polls its threads at each barrier


def on_device(*arrays):
    return [torch.tensor(array, device=DEVICE) for array in arrays]


def kernel_answers(batch, weights):
    """The value and the gradients through the public call, with the CPU engine shut off."""
    arguments = on_device(*batch)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(operators, "_on_host")
        found = fb.torch.log_likelihood(*(tensor.requires_grad_() for tensor in arguments[:3]), arguments[3])
        gradients = torch.autograd.grad(found, arguments[:3], on_device(np.array(weights, batch[2].dtype))[0])
    return found.detach().cpu().numpy(), [gradient.cpu().numpy() for gradient in gradients]


def logs(values):
    with np.errstate(divide="ignore"):
        return np.log(np.array(values, float))


@pytest.mark.parametrize("chunk", [1024, 16])
@pytest.mark.parametrize("name", CASES)
def test_the_hard_cases(name, chunk, monkeypatch):
    monkeypatch.setattr(gpu, "SHORTEST_CHUNK", chunk if len(CASES[name][2]) > 16 else chunk // 16)
    initial, transition, evidence = CASES[name]
    truth = exact_answers(initial, transition, evidence)
    batch = logs(initial), logs(transition), np.array([evidence], float), np.array([len(evidence)])
    value, gradients = kernel_answers(batch, [1])
    assert_allclose(value, truth["log_likelihood"], rtol=1e-12)
    assert_allclose(gradients[1], truth["pairwise_sum"], atol=1e-9, rtol=0)
    assert_allclose(gradients[2][0], truth["smoothed"], atol=1e-9, rtol=0)


@pytest.mark.parametrize("seed", range(4))
def test_padded_batches_in_chunks(seed, monkeypatch):
    monkeypatch.setattr(gpu, "SHORTEST_CHUNK", [1024, 12][seed // 2])
    batch, weights = random_batch(seed, 3, [50, 0, 1, 24], "strong"), [0.5, 3, -2, 1]
    scores, _, expected = plain_answers(*batch, weights)
    value, gradients = kernel_answers(batch, weights)
    assert_allclose(value, scores, rtol=1e-12)
    for found, truth in zip(gradients, expected, strict=True):
        assert_allclose(found, truth, atol=1e-10)


def test_chunks_of_a_mixing_chain_meet_without_growing(monkeypatch):
    monkeypatch.setattr(gpu, "SHORTEST_CHUNK", 25)
    rng = np.random.default_rng(0)
    batch = np.zeros(2), logs([[0.6, 0.4], [0.3, 0.7]]), rng.normal(size=(1, 110, 2)), np.array([110])
    chunked = gpu.DeviceBatch(*on_device(*batch))
    _, moves, probs = chunked.expectations()
    _, _, expected = plain_answers(*batch, [1])
    assert chunked.chunks == 5
    assert_allclose(probs.cpu(), expected[2], atol=1e-12)
    assert_allclose(chunked.marginals().cpu(), expected[2], atol=1e-12)
    assert_allclose(moves.cpu(), expected[1], atol=1e-10)


def test_bad_input_is_named():
    initial, transition, evidence = on_device(np.zeros(2), np.zeros((2, 2)), np.zeros((2, 5, 2), np.float32))
    evidence[1, 3] = -np.inf
    assert fb.torch.log_likelihood(initial, transition, evidence).tolist() == pytest.approx(
        [np.log(32), -np.inf]
    )
    _, gradients = kernel_answers((np.zeros(2), np.zeros((2, 2)), evidence.cpu().numpy(), [5, 5]), [1, 1])
    assert [gradient.sum() for gradient in gradients] == pytest.approx([1, 4, 5])
    with pytest.raises(fb.StepError, match=r"sequence 1, step 3 .*impossible"):
        fb.torch.marginals(initial, transition, evidence)
    with pytest.raises(fb.FwdbwdError, match="is 6"):
        fb.torch.log_likelihood(initial, transition, evidence, [6, 1])
    evidence[0, 2, 1] = np.nan
    with pytest.raises(fb.StepError, match=r"sequence 0, step 2 .*nan"):
        fb.torch.log_likelihood(initial, transition, evidence)


@on_a_card
@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("size", [2, 33, 256])
def test_long_sequences_on_a_stream_against_the_cpu(matrix, size):
    rng, n_steps = np.random.default_rng(size), 400_000 // size + 3000
    evidence = np.array([random_evidence(kind, n_steps, size, rng) for kind in ("weak", "runs", "outliers")])
    batch = (
        np.zeros(size),
        logs(random_matrix(matrix, size, rng)),
        evidence,
        np.array([n_steps, n_steps - 1, 1025]),
    )
    with torch.cuda.stream(torch.cuda.Stream()):
        value, gradients = kernel_answers(batch, [1, 1, 1])
    scores, *expected = Batch(*batch).expectations()
    assert_allclose(value, scores, rtol=1e-11)
    for found, truth in zip(gradients[1:], expected, strict=True):
        assert_allclose(found, truth, rtol=1e-9, atol=1e-9)
