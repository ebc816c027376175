"""The Triton kernels, on a card (`make gpu-check`) or under Triton's interpreter (from test_gpu.py)."""

from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

import fwdbwd as fb
from fwdbwd.learning.corpus import LocalCorpus
from fwdbwd.torch import operators, tagging
from fwdbwd.torch.gpu import corpus, launching, scaled, sums, viterbi
from tests.support import torch_loops as loops
from tests.support.generators import MATRICES, random_evidence, random_matrix
from tests.support.hard_cases import CASES, exact_answers
from tests.support.potentials import SHAPES
from tests.support.spoilt import assert_spoils_its_item_alone

pytestmark = pytest.mark.filterwarnings("default")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
on_a_card = pytest.mark.skipif(DEVICE == "cpu", reason="too slow to interpret")


def by_kernels(call):
    """With the CPU's kernels shut off."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(operators, "Batch")
        patch.delattr(tagging, "Batch")
        patch.delattr(operators, "CtcBatch")
        return call()


def assert_as_on_the_cpu(call, tolerance=1e-11):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FWDBWD_CUDA", "0")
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


@pytest.fixture(params=["logarithms", "lanes", "products"])
def way(request, monkeypatch):
    """Forces a way for a shared matrix, and lists which sequences it has proven."""
    monkeypatch.setattr(sums, "FEWEST_IN_LANES", 0 if request.param == "lanes" else np.inf)
    monkeypatch.setattr(sums, "FEWEST_BY_PRODUCTS", 0 if request.param == "products" else np.inf)
    made = []
    monkeypatch.setattr(sums, "Scaled", lambda *given: made.append(scaled.Scaled(*given)) or made[-1])
    return made


@pytest.mark.parametrize("name", CASES)
def test_the_hard_cases(name, way, monkeypatch):
    initial, transition, evidence = CASES[name]
    monkeypatch.setattr(scaled, "FIRST_MARGIN", max(len(evidence) // 12, 1))
    truth = exact_answers(initial, transition, evidence)
    arguments = logs(transition), torch.tensor(np.array([evidence], float), device=DEVICE, requires_grad=True)
    call = partial(fb.torch.log_likelihood, logs(initial), *arguments)
    value = by_kernels(call)
    moves, probs = torch.autograd.grad(value, arguments)
    assert_allclose(value.item(), truth["log_likelihood"], rtol=1e-12)
    assert_allclose(moves.cpu(), truth["pairwise_sum"], atol=1e-9, rtol=0)
    assert_allclose(probs[0].cpu(), truth["smoothed"], atol=1e-9, rtol=0)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("chunk", "spread", "dtype"), [(1024, 1, torch.float32), (4, 300, torch.float64)])
def test_padded_batches(shape, chunk, spread, dtype, monkeypatch):
    monkeypatch.setattr(viterbi, "SHORTEST_CHUNK", chunk)
    lengths = [11, 0, 1, 8]
    arguments = loops.tensors(0, shape, 3, lengths, spread, 0.2, device=DEVICE)
    arguments = [each.detach().to(dtype).requires_grad_() for each in arguments]
    arguments[2].data[3, 8:] = np.nan
    assert_all_as_on_the_cpu(arguments, lengths, 1e-11 if dtype == torch.float64 else 1e-5)


@pytest.mark.parametrize("shape", ["shared", "by step"])
def test_chunks_of_a_mixing_chain_meet_without_growing(shape, monkeypatch):
    monkeypatch.setattr(viterbi, "SHORTEST_CHUNK", 28)
    monkeypatch.setattr(viterbi, "_GROWTH", None)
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
        fb.torch.viterbi(initial, transition, evidence, [6, 1])


def test_what_the_cpu_refuses_is_nan_for_a_loss():
    initial, transition, evidence, _ = loops.tensors(0, "shared", 3, [5, 5], device=DEVICE)
    found = [
        fb.torch.log_likelihood(initial, transition, evidence, [6, 1]),
        fb.torch.ctc_loss(evidence.transpose(0, 1), [[3], [1]], [5, 5], [1, 1], reduction="none"),
        fb.torch.ctc_loss(evidence.transpose(0, 1), [[1], [1]], [5, 5], [2, 1], reduction="none"),
    ]
    evidence.data[0, 4, :2] = -1e30
    found.append(fb.torch.log_likelihood(initial, transition, evidence, log_final=logs([1, 1, 0])))
    assert torch.stack(found).isnan().tolist() == [[True, False]] * 4


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["sum", "crf", "ctc"])
def test_nan_spoils_its_own_item_alone(name, value, way):
    by_kernels(lambda: assert_spoils_its_item_alone(name, value, DEVICE))


@pytest.mark.parametrize("forbidden", [0, 0.3])
def test_the_quick_ways_prove_ordinary_batches(forbidden, way, monkeypatch):
    monkeypatch.setattr(scaled, "FIRST_MARGIN", 2)  # so that the first plan fails, and the next has joins
    lengths = [150, 0, 1, 70] + [9] * 14
    arguments = loops.tensors(1, "shared", 4, lengths, forbidden=forbidden, device=DEVICE)
    arguments[1].data *= 0.1
    assert_as_on_the_cpu(
        lambda: loops.with_gradients(loops.called(fb.torch.log_likelihood, lengths), arguments)
    )
    assert all(each.are_done.sum() >= 16 for each in way)


@pytest.mark.parametrize("shape", ["shared", "by step"])
@pytest.mark.parametrize("spread", [1, 300])
def test_more_states_than_a_program_holds(shape, spread):
    assert_all_as_on_the_cpu(loops.tensors(0, shape, 130, [3, 2], spread, 0.2, device=DEVICE), [3, 2])


def tagged(dtype=torch.float32):
    torch.manual_seed(0)
    crf = fb.torch.CRF(3).to(DEVICE)
    emissions = torch.randn(7, 4, 3, device=DEVICE).to(dtype).requires_grad_()
    mask = torch.rand(7, 4, device=DEVICE) < torch.tensor([1, 0.6, 0.6, 0], device=DEVICE)
    return crf, emissions, torch.randint(-1, 3, (7, 4), device=DEVICE), mask


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-5), (torch.float16, 2e-3)])
def test_a_crf(dtype, tolerance, way):
    crf, emissions, *rest = tagged(dtype)

    def call():
        values = crf(emissions, *rest, reduction="none")
        return values, torch.autograd.grad(values, (emissions, *crf.parameters()), values.detach() + 1)

    assert_as_on_the_cpu(call, tolerance)


class Launches(TorchDispatchMode):
    """Counts the kernels of Triton and the operators that do work, and fails on any that waits."""

    count = 0

    def __torch_dispatch__(self, operator, types, arguments=(), named=None):
        name = operator.overloadpacket.__name__
        assert name not in ("_local_scalar_dense", "nonzero", "lift_fresh", "equal")
        if operator.namespace == "fwdbwd":
            with self:
                return getattr(operators, name)._init_fn(*arguments)
        self.count += not (operator.is_view or "empty" in name or name == "_unsafe_view")
        return operator(*arguments, **named or {})


def launches_of(loss, monkeypatch):
    counter = Launches()

    def counted(*arguments, **constants):
        counter.count += 1
        with _disable_current_modes():
            launching.launch(*arguments, **constants)

    for module in "ctc", "scaled", "sums", "tagging":
        monkeypatch.setattr(f"fwdbwd.torch.gpu.{module}.launch", counted)
    with counter:
        by_kernels(loss).backward()
    return counter.count


def aligned():
    log_probs = torch.randn(7, 2, 3, device=DEVICE, requires_grad=True)
    return log_probs, *(torch.tensor(each, device=DEVICE) for each in ([[1, 2], [2, 2]], [7, 6], [2, 2]))


def test_small_losses_take_few_launches_and_never_wait(monkeypatch):
    (crf, *inputs), batch = tagged(), aligned()
    assert 5 < launches_of(lambda: -crf(*inputs), monkeypatch) < 25
    assert 5 < launches_of(lambda: fb.torch.ctc_loss(*batch), monkeypatch) < 15


def test_the_quick_ways_never_wait(way, monkeypatch):
    arguments = loops.tensors(0, "shared", 2, [4, 4], device=DEVICE)[:3]
    assert launches_of(lambda: fb.torch.log_likelihood(*arguments).sum(), monkeypatch)


@on_a_card
def test_a_loss_can_be_captured():
    (crf, emissions, *rest), (log_probs, *targets) = tagged(), aligned()

    def gradients():
        loss = fb.torch.ctc_loss(log_probs, *targets) - crf(emissions, *rest)
        return torch.autograd.grad(loss, (emissions, log_probs))

    with torch.cuda.stream(torch.cuda.Stream()):
        gradients()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = gradients()
    emissions.data *= 2
    log_probs.data *= 2
    graph.replay()
    torch.testing.assert_close(found, gradients())


FAMILIES = [
    fb.Gaussian(1e6 + np.array([[0, 1], [2, 3]]), np.ones((2, 2))),
    fb.Poisson([[0, 2], [5, 1]]),
    fb.Bernoulli([0.2, 0.9]),
    fb.Categorical([[0.5, 0.5, 0], [0.1, 0.2, 0.7]]),
    fb.Gamma([2, 9], [1, 1]),
    fb.LogNormal([0, 1], [1, 0.5]),
    fb.VonMises([0, 2], [1, 4]),
]


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: type(family).__name__)
def test_em_on_the_card(family, monkeypatch):
    hmm = fb.HMM([0.4, 0.6], [[0.8, 0.2], [0.3, 0.7]], family)
    drawn = hmm.simulate(24, seed=0)
    values = drawn.observations * 1.0
    values[5] = np.nan
    x, known = (
        fb.Sequences.from_lengths(values, [14, 0, 3, 4, 3], [1, 1, 2, 0.5, 1]),
        [drawn.states[0], *[None] * 23],
    )
    expected = fb.baum_welch(hmm, x, 2, None, known=known)
    crossings, make = [], corpus.CardCorpus.__init__
    monkeypatch.setattr(corpus.CardCorpus, "__init__", lambda *given: crossings.append(make(*given)))
    monkeypatch.delattr(LocalCorpus, "solve")
    found = fb.baum_welch(hmm, x, 2, None, known=known, device="cuda")
    assert len(crossings) == 1
    assert_allclose(found.history, expected.history, rtol=1e-9)
    assert_allclose(found.model.transition, expected.model.transition, atol=1e-9)


def test_a_fit_on_the_card_and_its_refusals():
    x = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 6))
    for values in x, x + 1e7 * (x > 2.5):  # the terms of the second would cancel
        found, expected = (fb.fit(values, 2, initial="stationary", device=each) for each in ("cuda", "cpu"))
        assert found.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-7)
    for options, name in ({"emission": fb.StudentT}, "StudentT"), ({"transition": fb.Durations}, "Durations"):
        with pytest.raises(fb.FwdbwdError, match=f"does not take .*{name}"):
            fb.fit(x, 2, device="cuda", **options)
    with pytest.raises(fb.FwdbwdError, match="device is 'tpu'"):
        fb.fit(x, 2, device="tpu")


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
@pytest.mark.parametrize("size", [2, 33, 100, 128, 300])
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
