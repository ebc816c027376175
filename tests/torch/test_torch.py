import importlib
import runpy
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fwdbwd as fb
from fwdbwd.inference import potentials
from tests.support.hard_cases import CASES, exact_answers
from tests.support.places import ROOT
from tests.support.potentials import SHAPES, every_path, plain_answers, random_batch, shaped_batch
from tests.support.processes import optional

torch = optional("torch")
loops = importlib.import_module("tests.support.torch_loops")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch", "ignore::FutureWarning:torch")


def tensors(batch, dtype=torch.float64):
    return [
        *(torch.tensor(array, dtype=dtype, requires_grad=True) for array in batch[:3]),
        torch.tensor(batch[3]),
    ]


@pytest.mark.parametrize("seed", range(8))
def test_values_and_gradients_against_the_plain_recursion(seed, piece_rows, monkeypatch):
    if seed > 3:
        monkeypatch.setattr(potentials, "_LONG", 30)
        piece_rows(50)
    batch = random_batch(seed, [3, 17][seed // 2 % 2], [150, 0, 1, 33])
    weights = np.array([0.5, 3, -2, 1] if seed % 3 else [-0.25] * 4)
    scores, best, gradients = plain_answers(*batch, weights)
    arguments = tensors(batch)
    found = fb.torch.log_likelihood(*arguments)
    assert_allclose(found.detach(), scores, rtol=1e-12)
    for gradient, expected in zip(
        torch.autograd.grad(found @ torch.tensor(weights), arguments[:3]), gradients, strict=True
    ):
        assert_allclose(gradient, expected, atol=1e-10)
    assert_allclose(
        fb.torch.marginals(*arguments).detach() * torch.tensor(weights)[:, None, None],
        gradients[2],
        atol=1e-10,
    )
    path, log_prob = fb.torch.viterbi(*arguments)
    assert_allclose(log_prob, best, rtol=1e-12)
    assert (path >= 0).sum(dim=1).tolist() == [150, 0, 1, 33]


def small(dtype=torch.float64):
    initial, transition, evidence, lengths = random_batch(0, 3, [4, 2], "weak")
    return tensors((initial, transition.clip(-3), np.nan_to_num(evidence), lengths), dtype)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("by_step", [False, True])
def test_the_hard_cases(name, by_step):
    initial, transition, evidence = CASES[name]
    truth = exact_answers(initial, transition, evidence)
    initial, transition = (torch.tensor(each, dtype=torch.float64).log() for each in (initial, transition))
    evidence = torch.tensor(np.array([evidence], float), requires_grad=True)
    matrices = transition.requires_grad_()
    if by_step:
        matrices = transition.expand(1, evidence.shape[1] - 1, -1, -1)
    value = fb.torch.log_likelihood(initial, matrices, evidence)
    moves, probs = torch.autograd.grad(value, (transition, evidence))
    assert_allclose(value.item(), truth["log_likelihood"], rtol=1e-12)
    assert_allclose(moves, truth["pairwise_sum"], atol=1e-9, rtol=0)
    assert_allclose(probs[0], truth["smoothed"], atol=1e-9, rtol=0)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("size", "spread", "forbidden"), [(1, 1, 0), (5, 1, 0), (9, 300, 0.3), (18, 3, 0.6)])
@pytest.mark.parametrize("long", [1 << 13, 6])
def test_every_shape_against_autograd_through_a_loop(shape, size, spread, forbidden, long, monkeypatch):
    monkeypatch.setattr(potentials, "_LONG", long)
    lengths = [12, 0, 1, 7, 2]
    arguments = loops.tensors(size, shape, size, lengths, spread, forbidden)
    spoilt = [each.detach().clone() for each in arguments]
    for item, length in enumerate(lengths):
        spoilt[2][item, length:] = np.nan
        if shape == "by step":
            spoilt[1][item, max(length - 1, 0) :] = np.nan
    spoilt = [each.requires_grad_() for each in spoilt]
    for ours, plain in (fb.torch.log_likelihood, loops.loop), (fb.torch.marginals, loops.loop_marginals):
        torch.testing.assert_close(
            loops.with_gradients(loops.called(ours, lengths), spoilt),
            loops.with_gradients(loops.called(plain, lengths), arguments),
            atol=1e-10,
            rtol=1e-10,
        )


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", ["log_likelihood", "marginals"])
def test_gradcheck_and_gradgradcheck(shape, name):
    arguments = loops.tensors(0, shape, 2, [3, 0, 2])
    function = loops.called(getattr(fb.torch, name), [3, 0, 2])
    assert torch.autograd.gradcheck(function, arguments, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(function, arguments, fast_mode=name == "marginals")


@pytest.mark.parametrize("shape", SHAPES)
def test_opcheck(shape):
    from fwdbwd.torch.arguments import potentials as prepared

    initial, transition, evidence, final = loops.tensors(0, shape, 2, [3, 2])
    plain = [each.detach() for each in prepared(initial, transition, evidence, [3, 2], final)]
    batch = [each.clone().requires_grad_(each.is_floating_point()) for each in plain]
    operators = torch.ops.fwdbwd
    for wanted in range(3):
        torch.library.opcheck(operators.expectations, [*(batch if wanted == 2 else plain), wanted, False])
    by_move = torch.rand(2, *plain[1].shape[1:], dtype=torch.float64)
    torch.library.opcheck(operators.covariances, [*plain, torch.rand_like(plain[2]), by_move, 2])
    torch.library.opcheck(operators.viterbi, [*plain, 2])
    torch.library.opcheck(operators.sample_paths, [*plain, torch.tensor([1, 2]), 2])


@pytest.mark.parametrize("shape", SHAPES)
def test_the_best_paths_and_draws_against_every_path(shape):
    lengths = [4, 1, 0, 3]
    arrays = shaped_batch(1, shape, 3, lengths, forbidden=0.2)
    arguments = list(map(torch.tensor, arrays))
    best = loops.called(fb.torch.viterbi, lengths)(*arguments)
    ranked = loops.called(fb.torch.viterbi, lengths, n=5)(*arguments)
    torch.testing.assert_close(list(best), [each[:, 0] for each in ranked])
    draw = loops.called(fb.torch.sample_paths, lengths, n=4000)
    torch.manual_seed(0)
    draws = draw(*arguments)
    torch.manual_seed(0)
    assert torch.equal(draws, draw(*arguments))
    assert (draws[2] == -1).all()
    for item in 0, 1, 3:
        length = lengths[item]
        scores = every_path(*arrays, item, length)
        expected = [*sorted(scores.values(), reverse=True), -np.inf, -np.inf][:5]
        assert_allclose(ranked.log_prob[item], expected)
        own = [scores.get(tuple(path[:length]), -np.inf) for path in ranked.path[item].tolist()]
        assert_allclose(own, expected)
        counts = Counter(map(tuple, draws[item, :, :length].tolist()))
        chances = np.exp(list(scores.values()))
        assert_allclose([counts[path] / 4000 for path in scores], chances / chances.sum(), atol=0.025)


@pytest.mark.parametrize("place", range(4))
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("long", [1 << 13, 3])
def test_a_huge_term_that_all_paths_share_does_no_harm(place, shape, long, monkeypatch):
    monkeypatch.setattr(potentials, "_LONG", long)
    plain = [each.detach() for each in loops.tensors(0, shape, 3, [4, 3])]
    huge = [each.clone() for each in plain]
    part = (slice(None), 1) if place == 2 or (place == 1 and shape == "by step") else ...
    plain[place][part] = 0
    huge[place][part] = -3e38
    for function in (
        fb.torch.marginals,
        *(lambda *own, n=n, **named: fb.torch.viterbi(*own, n=n, **named).path for n in (1, 3)),
    ):
        torch.testing.assert_close(*(loops.called(function, [4, 3])(*own) for own in (huge, plain)))


def test_a_huge_term_that_final_scores_force_is_refused():
    initial, final = torch.tensor([0.0, 3, 0]), torch.tensor([0, 0, -np.inf])
    arguments = initial, torch.zeros(3, 3), torch.tensor([[[-1e30, -1e30, 0]]])
    assert fb.torch.log_likelihood(*arguments, log_final=final).item() == pytest.approx(-1e30)
    with pytest.raises(fb.StepError, match=r"step 0 .*rule things out with -inf"):
        fb.torch.marginals(*arguments, log_final=final)


def test_a_loss_may_change_the_scores_in_place():
    arguments = small()
    scores = fb.torch.log_likelihood(*arguments)
    scores /= 3
    assert torch.autograd.grad(scores.sum(), arguments[2])[0].sum().item() == pytest.approx(2)


def test_an_entropy_of_marginals_with_zeros_has_a_gradient():
    arguments = loops.tensors(0, "shared", 4, [6, 3], forbidden=0.4)

    def entropy(probs):
        return -torch.special.xlogy(probs, probs).sum()

    found = torch.autograd.grad(entropy(loops.called(fb.torch.marginals, [6, 3])(*arguments)), arguments)
    plain = loops.called(loops.loop_marginals, [6, 3])(*arguments)
    torch.testing.assert_close(found, torch.autograd.grad(entropy(plain.clamp(min=1e-300)), arguments))


def test_one_pass_serves_any_weights_and_any_vmap(monkeypatch):
    passes = []
    expectations = potentials.Batch.expectations
    monkeypatch.setattr(
        potentials.Batch,
        "expectations",
        lambda *own, **named: passes.append(1) or expectations(*own, **named),
    )
    initial, transition, evidence, _ = loops.tensors(0, "shared", 3, [5] * 4)
    fb.torch.log_likelihood(initial, transition, evidence).backward(torch.arange(4.0).double())
    assert len(passes) == 1

    def alone(matrix, rows):
        return fb.torch.log_likelihood(initial.detach(), matrix, rows[None])[0]

    each = torch.func.vmap(torch.func.grad(alone), (None, 0))(transition.detach(), evidence.detach())
    assert len(passes) == 2
    torch.testing.assert_close(torch.einsum("b,bij->ij", torch.arange(4.0).double(), each), transition.grad)
    matrices = torch.randn(3, 3, 3, dtype=torch.float64)
    for function in fb.torch.marginals, lambda *own: fb.torch.viterbi(*own).path:
        mapped = torch.func.vmap(function, (None, 1, None))(initial, matrices, evidence)
        torch.testing.assert_close(
            mapped, torch.stack([function(initial, each, evidence) for each in matrices.unbind(1)])
        )


@pytest.mark.parametrize("shape", [(0, 3, 2), (2, 0, 2), (2, 1, 2)])
@pytest.mark.parametrize("by_step", [False, True])
def test_batches_with_nothing_or_one_step(shape, by_step):
    moves = (shape[0], max(shape[1] - 1, 0)) if by_step else ()
    arguments = [torch.zeros(own, requires_grad=True) for own in (2, (*moves, 2, 2), shape, 2)]
    value, *gradients = loops.with_gradients(loops.called(fb.torch.log_likelihood, None), arguments)
    assert_allclose(value, np.full(shape[0], shape[1] * np.log(2)), rtol=1e-6)
    assert not gradients[1].any()
    assert not any(
        each.any() for each in loops.with_gradients(loops.called(fb.torch.marginals, None), arguments)[2:3]
    )
    assert loops.called(fb.torch.viterbi, None, n=2)(*arguments).path.shape == (shape[0], 2, shape[1])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_tensors_come_back_in_their_own_type_or_float32(dtype):
    arguments = small(dtype)
    found = fb.torch.log_likelihood(*arguments)
    results = found, fb.torch.marginals(*arguments), fb.torch.viterbi(*arguments).log_prob
    assert {tensor.dtype for tensor in results} == {torch.float32 if dtype == torch.bfloat16 else dtype}
    assert {tensor.dtype for tensor in torch.autograd.grad(found.sum(), arguments[:3])} == {dtype}


def test_under_torch_func():
    initial, transition, evidence, _ = small()

    def alone(rows):
        return fb.torch.log_likelihood(initial, transition, rows[None])[0]

    expected = fb.torch.marginals(initial, transition, evidence)
    torch.testing.assert_close(torch.func.vmap(torch.func.grad(alone))(evidence), expected)
    (gradient,) = torch.autograd.grad(torch.func.vmap(alone)(evidence).sum(), evidence)
    torch.testing.assert_close(gradient, expected)
    with pytest.raises(fb.FwdbwdError, match="no forward-mode"):
        torch.func.jacfwd(alone)(evidence[0])
    plain = torch.autograd.functional.hessian(
        lambda rows: loops.loop(initial, transition, rows[None], [len(rows)], 0 * initial)[0], evidence[0]
    )
    torch.testing.assert_close(torch.func.jacrev(torch.func.jacrev(alone))(evidence[0]), plain)


def test_under_compile():
    log_likelihood, marginals = fb.torch.log_likelihood, fb.torch.marginals

    def loss(*arguments):
        probs = marginals(*arguments)
        return probs.square().sum() - log_likelihood(*arguments).mean(), probs.detach()

    arguments = small()
    (found, probs), (expected, plain) = torch.compile(loss, fullgraph=True)(*arguments), loss(*arguments)
    torch.testing.assert_close([found, probs], [expected, plain])
    torch.testing.assert_close(*(torch.autograd.grad(value, arguments[:3]) for value in (found, expected)))


def test_torch_func_under_compile():
    initial, transition, evidence, _ = (tensor.detach() for tensor in small())
    log_likelihood = fb.torch.log_likelihood

    def total(rows):
        return log_likelihood(initial, transition, rows).sum()

    gradient = torch.compile(torch.func.grad(total), backend="aot_eager")(evidence)
    torch.testing.assert_close(gradient, fb.torch.marginals(initial, transition, evidence))
    with pytest.raises(Exception, match="no forward-mode"):
        torch.compile(lambda rows: torch.func.jvp(total, (rows,), (rows,)), backend="aot_eager")(evidence)


def test_an_impossible_sequence_has_no_gradient_and_spoils_no_other():
    arguments = small()
    with torch.no_grad():
        arguments[2][1, 1] = -np.inf
    found = fb.torch.log_likelihood(*arguments)
    (gradient,) = torch.autograd.grad(found.sum(), arguments[2])
    assert found[1] == -np.inf
    assert_allclose(gradient.sum(dim=(1, 2)), [4, 0])
    with pytest.raises(fb.StepError, match="sequence 1, step 1"):
        fb.torch.marginals(*arguments)


def test_refusals():
    initial, transition, evidence, _ = small()
    by_step = transition.expand(2, 4, 3, 3).clone()
    by_step[1, 2, 0, 0] = np.inf
    for call, message in [
        (
            lambda: fb.torch.viterbi(initial, by_step, evidence),
            "sequence 1, step 2 .*log_transition holds inf",
        ),
        (lambda: fb.torch.log_likelihood(initial, by_step[:, :3], evidence), r"or \(2, 4, 3, 3\)"),
        (lambda: fb.torch.viterbi(initial, transition, evidence, log_final=initial * np.nan), "log_final"),
        (lambda: fb.torch.viterbi(initial, transition, evidence, n=0), "n is 0"),
        (
            lambda: fb.torch.sample_paths(initial, transition, evidence - np.inf),
            "sequence 0, step 0 .*impossible",
        ),
        (lambda: fb.torch.log_likelihood(initial, transition, evidence, [9, 1]), r"lengths\[0\] is 9"),
        (lambda: fb.torch.log_likelihood(initial[:2], transition, evidence), "log_initial has shape"),
        (lambda: fb.torch.viterbi(initial, transition * np.nan, evidence), "is nan"),
        (lambda: fb.torch.sample_paths(initial, transition, evidence * np.nan), "sequence 0, step 0"),
    ]:
        with pytest.raises(fb.FwdbwdError, match=message):
            call()


def test_the_crf_example(capsys):
    runpy.run_path(ROOT / "examples" / "crf.py")
    assert "they/PRON cook/VERB the/DET fish/NOUN" in capsys.readouterr().out
