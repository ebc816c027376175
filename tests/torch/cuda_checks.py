"""The Triton kernels, on a card (`make gpu-check`) or under Triton's interpreter (from test_gpu.py)."""

from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import fwdbwd as fb
from fwdbwd.inference.precision import HUGE
from fwdbwd.torch import operators
from fwdbwd.torch.gpu import lattices
from tests.support import torch_loops as loops
from tests.support.generators import MATRICES, random_evidence, random_matrix
from tests.support.hard_cases import CASES, exact_answers
from tests.support.potentials import SHAPES

pytestmark = pytest.mark.filterwarnings("default")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
on_a_card = pytest.mark.skipif(DEVICE == "cpu", reason="too slow to interpret")


def by_kernels(call):
    """With the CPU's kernels shut off."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(operators, "Batch")
        patch.delattr(operators, "CtcBatch")
        return call()


def assert_as_on_the_cpu(call, tolerance=1e-11):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("FWDBWD_CUDA")
        expected = call()
    torch.testing.assert_close(by_kernels(call), expected, atol=tolerance, rtol=tolerance)


def assert_all_as_on_the_cpu(arguments, lengths, tolerance=1e-11):
    """The CPU's kernels are held to independent answers in test_torch.py."""
    likelihood = loops.called(fb.torch.log_likelihood, lengths)
    assert_as_on_the_cpu(lambda: loops.with_gradients(likelihood, arguments), tolerance)
    assert_as_on_the_cpu(lambda: loops.called(fb.torch.marginals, lengths)(*arguments), tolerance)
    assert_as_on_the_cpu(lambda: loops.called(fb.torch.viterbi, lengths)(*arguments), tolerance)


def logs(values):
    return torch.tensor(np.array(values, float), device=DEVICE).log().requires_grad_()


@pytest.mark.parametrize("name", CASES)
def test_the_hard_cases(name, monkeypatch):
    initial, transition, evidence = CASES[name]
    monkeypatch.setattr(lattices, "SHORTEST_CHUNK", max(len(evidence) // 3, 1))
    truth = exact_answers(initial, transition, evidence)
    arguments = logs(transition), torch.tensor(np.array([evidence], float), device=DEVICE, requires_grad=True)
    call = partial(fb.torch.log_likelihood, logs(initial), *arguments)
    value = by_kernels(call) if abs(truth["log_likelihood"]) < HUGE else call()  # the CPU checks those digits
    moves, probs = torch.autograd.grad(value, arguments)
    assert_allclose(value.item(), truth["log_likelihood"], rtol=1e-12)
    assert_allclose(moves.cpu(), truth["pairwise_sum"], atol=1e-9, rtol=0)
    assert_allclose(probs[0].cpu(), truth["smoothed"], atol=1e-9, rtol=0)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("chunk", "spread", "dtype"), [(1024, 1, torch.float32), (4, 300, torch.float64)])
def test_padded_batches(shape, chunk, spread, dtype, monkeypatch):
    monkeypatch.setattr(lattices, "SHORTEST_CHUNK", chunk)
    lengths = [11, 0, 1, 8]
    arguments = loops.tensors(0, shape, 3, lengths, spread, 0.2, device=DEVICE)
    arguments = [each.detach().to(dtype).requires_grad_() for each in arguments]
    arguments[2].data[3, 8:] = np.nan
    assert_all_as_on_the_cpu(arguments, lengths, 1e-11 if dtype == torch.float64 else 1e-5)


@pytest.mark.parametrize("shape", ["shared", "by step"])
def test_chunks_of_a_mixing_chain_meet_without_growing(shape, monkeypatch):
    monkeypatch.setattr(lattices, "SHORTEST_CHUNK", 28)
    monkeypatch.setattr(lattices, "_GROWTH", None)
    arguments = loops.tensors(0, shape, 2, [70], device=DEVICE)
    arguments[1].data *= 0.003
    assert_all_as_on_the_cpu(arguments, [70])


def test_bad_input_is_named():
    initial, transition, evidence, _ = loops.tensors(0, "shared", 2, [5, 5], device=DEVICE)
    evidence.data[1, 3] = -np.inf
    assert_as_on_the_cpu(
        lambda: loops.with_gradients(fb.torch.log_likelihood, [initial, transition, evidence])
    )
    for function in fb.torch.marginals, fb.torch.viterbi:
        with pytest.raises(fb.StepError, match=r"sequence 1, step 3 .*impossible"):
            function(initial, transition, evidence)
    with pytest.raises(fb.FwdbwdError, match="is 6"):
        fb.torch.log_likelihood(initial, transition, evidence, [6, 1])
    evidence.data[0, 2, 1] = np.nan
    with pytest.raises(fb.StepError, match=r"sequence 0, step 2 .*nan"):
        fb.torch.log_likelihood(initial, transition, evidence)
    with pytest.raises(fb.StepError, match=r"sequence 0, step 2 .*nan"):
        fb.torch.ctc_loss(evidence.transpose(0, 1), torch.ones(2, 1).long(), [5, 5], [1, 1])


@pytest.mark.parametrize(("n_classes", "spread", "blank"), [(2, 1, 0), (6, 300, 5)])
def test_ctc(n_classes, spread, blank):
    logits, *rest = loops.ctc_batch(0, n_classes, spread, blank, DEVICE)

    def loss(own):
        return fb.torch.ctc_loss(own.log_softmax(-1), *rest, blank, "none")

    assert_as_on_the_cpu(lambda: loops.with_gradients(loss, [logits]))
    possible = [0, 1, 2, 3, 5, 7]
    assert_as_on_the_cpu(
        lambda: fb.torch.forced_align(logits[:, possible], *(own[possible] for own in rest), blank)
    )


@on_a_card
@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("size", [2, 33, 128])
def test_long_sequences_on_a_stream(matrix, size):
    rng, n_steps = np.random.default_rng(size), 400_000 // size + 3000
    evidence = np.array([random_evidence(kind, n_steps, size, rng) for kind in ("weak", "runs", "outliers")])
    lengths = [n_steps, n_steps - 1, 1025]
    with torch.cuda.stream(torch.cuda.Stream()):
        ends = logs(np.ones(size))
        arguments = [
            ends,
            logs(random_matrix(matrix, size, rng)),
            torch.tensor(evidence, device=DEVICE),
            ends,
        ]
        arguments[2].requires_grad_()
        likelihood = loops.called(fb.torch.log_likelihood, lengths)
        assert_as_on_the_cpu(lambda: loops.with_gradients(likelihood, arguments), 1e-9)
        assert_as_on_the_cpu(lambda: loops.called(fb.torch.viterbi, lengths)(*arguments).log_prob, 1e-9)


@on_a_card
@pytest.mark.parametrize("n_labels", [31, 32, 700, 4095])
def test_long_targets(n_labels):
    log_probs = torch.randn(3 * n_labels, 3, 30, device=DEVICE, dtype=torch.float64, requires_grad=True)
    rest = torch.randint(1, 30, (3, n_labels)), [3 * n_labels] * 3, [n_labels, n_labels - 1, 2]
    assert_as_on_the_cpu(
        lambda: loops.with_gradients(lambda own: fb.torch.ctc_loss(own, *rest), [log_probs]), 1e-9
    )
