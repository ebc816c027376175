"""The layers in real training loops: overflows, batches of every shape, exports and long recordings."""

import itertools
import tracemalloc

import numpy as np
import pytest

import fwdbwd as fb
from fwdbwd.inference import alignment
from tests.support.processes import optional

torch = optional("torch")
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:torch.*constants in the trace"
)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["sum", "marginals", "crf", "ctc"])
def test_nan_spoils_its_own_item_alone(name, value):
    from tests.support.spoilt import assert_spoils_its_item_alone

    assert_spoils_its_item_alone(name, value)


def test_nan_after_an_impossible_step_is_still_nan():
    evidence = torch.tensor([[[-np.inf] * 2, [0, np.nan]]])
    assert fb.torch.log_likelihood(torch.zeros(2), torch.zeros(2, 2), evidence).isnan()


def test_a_gradient_scaler_skips_an_overflow():
    crf, scaler = fb.torch.CRF(3), torch.amp.GradScaler("cpu", init_scale=4)
    optimiser, changed = torch.optim.SGD(crf.parameters(), 0.1), []
    for size in 1e5, -1e5, 1:
        before, emissions = (
            crf.transitions.detach().clone(),
            torch.tensor([0, size * 1.0, 0]).repeat(4, 2, 1).half(),
        )
        optimiser.zero_grad()
        scaler.scale(-crf(emissions, torch.ones(4, 2, dtype=torch.long))).backward()
        scaler.step(optimiser)
        scaler.update()
        changed.append(not torch.equal(before, crf.transitions))
    assert changed == [False, False, True]
    assert scaler.get_scale() == 1


class Layers(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        self.name = name
        self.crf = fb.torch.CRF(3, batch_first=True, allowed=fb.torch.bio_moves(["O", "B", "I"]))

    def forward(self, scores, tags, mask):
        crf, lengths = self.crf, mask.sum(dim=1)
        if self.name == "crf":
            return crf(scores, tags, mask, reduction="token_mean")
        if self.name == "marginals":
            return crf.marginals(scores, mask)[..., 0]
        if self.name == "decode":
            return crf.decode(scores, mask, padded=True)
        if self.name == "ctc":
            return fb.torch.ctc_loss(scores.log_softmax(2).transpose(0, 1), tags + 1, lengths, lengths // 3)
        return fb.torch.log_likelihood(
            crf.start_transitions, crf.transitions, scores, log_final=crf.end_transitions
        )


NAMES = ["crf", "marginals", "decode", "ctc", "potentials"]


def batch(n_items, n_steps):
    torch.manual_seed(n_steps)
    scores = torch.randn(n_items, n_steps, 3, requires_grad=True)
    return scores, torch.randint(2, (n_items, n_steps)), torch.rand(n_items, n_steps) < 0.8


def assert_as_eager(changed, layers, shape):
    inputs = batch(*shape)
    found, expected = changed(*inputs), layers(*inputs)
    torch.testing.assert_close(found, expected)
    if expected.requires_grad:
        torch.testing.assert_close(
            *(torch.autograd.grad(each.sum(), inputs[0]) for each in (found, expected))
        )


@pytest.mark.parametrize("name", NAMES)
def test_one_compiled_graph_serves_every_shape(name):
    from torch._dynamo.testing import CompileCounterWithBackend

    torch.compiler.reset()
    layers, counter = Layers(name), CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(layers, backend=counter, dynamic=True, fullgraph=True)
    for shape in [(5, 7), *((2 + number % 4, 2 + number) for number in range(12))]:
        assert_as_eager(compiled, layers, shape)
    assert counter.frame_count == 1


@pytest.mark.parametrize("name", NAMES)
def test_exports_and_traces_take_other_shapes(name):
    layers, axes = Layers(name), {0: torch.export.Dim("items"), 1: torch.export.Dim("steps")}
    exported = torch.export.export(layers, batch(5, 7), dynamic_shapes=(axes,) * 3).module()
    traced = torch.jit.trace(layers, batch(5, 7))
    for changed, shape in itertools.product([exported, traced], [(2, 11), (6, 3)]):
        assert_as_eager(changed, layers, shape)


def test_decode_gives_the_n_best_and_a_tensor():
    crf, scores = fb.torch.CRF(2), torch.randn(4, 2, 2, dtype=torch.float64)
    mask = torch.tensor([[True, False, True, True], [False, False, True, False]]).T

    def score(tags):
        return crf(scores[mask[:, 0], :1], torch.tensor(tags)[:, None]).item()

    best, few = crf.decode(scores, mask, n=5)
    assert best == sorted(map(list, itertools.product([0, 1], repeat=3)), key=score, reverse=True)[:5]
    assert sorted(few) == [[0], [1]]
    padded = crf.decode(scores, mask, n=5, padded=True)
    assert padded[0, :, [0, 2, 3]].tolist() == best
    assert (padded[0, :, 1] == -1).all()
    assert (padded[1, 2:] == -1).all()
    assert crf.decode(scores, mask, padded=True).tolist() == padded[:, 0].tolist()


def best_alignment(log_probs, target):
    """The score, by the textbook recursion over every state."""
    classes = np.zeros(2 * len(target) + 1, int)
    classes[1::2] = target
    best = np.where(np.arange(len(classes)), -np.inf, 0)
    for row in log_probs:
        skipping = np.where(classes != np.roll(classes, 2), np.append([-np.inf] * 2, best)[:-2], -np.inf)
        best = np.max([best, np.append(-np.inf, best[:-1]), skipping], axis=0) + row[classes]
    return best[-2:].max()


def recording(rng, n_steps, n_labels, clarity):
    target = rng.integers(1, 29, n_labels)
    scores = rng.normal(size=(n_steps, 29)).astype(np.float32)
    spoken = np.zeros(n_steps, int)
    spoken[2 * np.sort(rng.choice(n_steps // 2, n_labels, replace=False))] = target
    scores[np.arange(n_steps), spoken] += clarity
    return torch.tensor(scores).log_softmax(1), target, spoken


@pytest.mark.parametrize("seed", range(24))
def test_a_pruned_alignment_is_the_best(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(alignment, "BEAM", rng.choice([1, 3, 10]))
    monkeypatch.setattr(alignment, "FEWEST_STEPS", int(rng.choice([1, 40, 1000])))
    n_labels = rng.choice([0, 1, 17, 60, 140])
    log_probs, target, _ = recording(rng, 300, n_labels, rng.choice([0, 3, 9]))
    log_probs[:, 1:][torch.tensor(rng.random((300, 28)) < 0.01)] = -np.inf
    if seed % 3 == 0:  # a passage that was never spoken, with repeats
        target = np.insert(target, n_labels // 2, rng.integers(1, 3, 20))
    found, logs = fb.torch.forced_align(log_probs.double(), torch.tensor(target)), log_probs.double().numpy()
    assert found.log_prob.item() == pytest.approx(best_alignment(logs, target), rel=1e-12)
    assert logs[np.arange(300), found.path].sum() == pytest.approx(found.log_prob.item(), rel=1e-12)
    assert [label for label, _ in itertools.groupby(found.path.tolist()) if label] == target.tolist()
    assert [span.label for span in found.spans] == target.tolist()


def test_spans_of_a_padded_batch():
    probs = torch.tensor([[0.1, 0.9, 0], [0.3, 0.7, 0], [0.9, 0.1, 0], [0.2, 0.2, 0.6]])
    found = fb.torch.forced_align(probs.log()[:, None].repeat(1, 2, 1), [[1, 2], [1, 9]], [4, 3], [2, 1])
    path, _ = found
    assert path.tolist() == [[1, 1, 0, 2], [1, 1, 0, -1]]
    first = (1, 0, 1, pytest.approx(0.8))
    assert found.spans == [[first, (2, 3, 3, pytest.approx(0.6))], [first]]


@pytest.mark.slow
def test_an_hour_of_speech_aligns_in_little_memory():
    log_probs, target, spoken = recording(np.random.default_rng(0), 180_000, 45_000, 6)
    tracemalloc.start()
    found = fb.torch.forced_align(log_probs, torch.tensor(target))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300e6
    assert (found.path.numpy() == spoken).mean() > 0.99
    assert found.log_prob >= log_probs[np.arange(180_000), spoken].double().sum().float()
