import importlib
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fwdbwd as fb
from tests.support.processes import optional

torch = optional("torch")
loops = importlib.import_module("tests.support.torch_loops")
theirs = torch.nn.functional.ctc_loss
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch", "ignore::FutureWarning:torch")


def through_softmax(function, logits, *arguments, **options):
    return loops.with_gradients(lambda own: function(own.log_softmax(-1), *arguments, **options), [logits])


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize(("n_classes", "spread", "blank"), [(2, 1, 0), (5, 1, 2), (40, 300, 39)])
def test_against_pytorch(n_classes, spread, blank, reduction):
    batch = loops.ctc_batch(n_classes, n_classes, spread, blank)
    options = {"blank": blank, "reduction": reduction, "zero_infinity": True}
    found = through_softmax(fb.torch.ctc_loss, *batch, **options)
    torch.testing.assert_close(found, through_softmax(theirs, *batch, **options), atol=1e-10, rtol=1e-10)


def test_every_form_of_the_arguments():
    logits, targets, lengths, sizes = loops.ctc_batch(0)
    log_probs = logits.detach().log_softmax(-1)
    end_to_end = torch.cat([own[:size] for own, size in zip(targets, sizes, strict=True)])
    for arguments in (
        (log_probs, end_to_end.int(), tuple(lengths.tolist()), sizes.tolist()),
        (log_probs[:, 0], targets[0, :11], lengths[0], sizes[0]),
        (log_probs.permute(2, 1, 0).contiguous().permute(2, 1, 0), targets, lengths.int(), sizes),
        (log_probs, targets[:, :0], lengths, 0 * sizes),
        (log_probs, torch.tensor([], dtype=torch.long), lengths, 0 * sizes),
    ):
        for reduction in "none", "mean":
            torch.testing.assert_close(
                *(own(*arguments, reduction=reduction) for own in (fb.torch.ctc_loss, theirs))
            )


def test_what_cannot_be_aligned_is_infinite_and_has_no_gradient():
    losses, gradient = through_softmax(fb.torch.ctc_loss, *loops.ctc_batch(0), reduction="none")
    assert losses[4] == np.inf
    assert gradient.isfinite().all()
    assert not gradient[:, 4].any()


def test_single_precision_keeps_its_digits_on_a_long_input():
    generator = torch.Generator().manual_seed(0)
    logits = 3 * torch.randn(2000, 2, 30, generator=generator)
    arguments = torch.randint(1, 30, (2, 300), generator=generator), [2000, 1500], [300, 211]
    found, exact = logits.clone().requires_grad_(), logits.double().requires_grad_()
    fb.torch.ctc_loss(found.log_softmax(-1), *arguments, reduction="sum").backward()
    theirs(exact.log_softmax(-1), *arguments, reduction="sum").backward()
    assert_allclose(found.grad, exact.grad, atol=3e-6)


def test_gradcheck_opcheck_vmap_and_compile():
    logits, targets, *_ = loops.ctc_batch(0, 3)
    logits = logits.detach()[:5, :2].clone().requires_grad_()
    rest = targets[:2, :2], torch.tensor([5, 4]), torch.tensor([2, 1])
    ctc_loss = fb.torch.ctc_loss

    def loss(own):
        return ctc_loss(own, *rest)

    assert torch.autograd.gradcheck(loss, [logits])  # with no softmax: the gradient is the true one
    torch.library.opcheck(torch.ops.fwdbwd.ctc, [logits.detach().transpose(0, 1), *rest, 0, True, True])
    torch.library.opcheck(torch.ops.fwdbwd.forced_align, [logits.detach().transpose(0, 1), *rest, 0])
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(*(loops.with_gradients(own, [logits]) for own in (compiled, loss)))
    both = torch.stack([logits, 2 * logits]).detach()
    slope = torch.func.grad(loss)
    torch.testing.assert_close(torch.func.vmap(slope)(both), torch.stack(list(map(slope, both))))
    with pytest.raises(fb.FwdbwdError, match="no second derivative"):
        torch.autograd.grad(loss(logits), logits, create_graph=True)[0].square().sum().backward()


@pytest.mark.parametrize("target", [[], [1], [2, 2], [1, 2, 1], [1, 1, 2]])
def test_alignment_and_masks_against_every_path(target):
    log_probs = torch.randn(6, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(len(target)))
    log_probs[2, 1] = -np.inf
    log_probs[3, 2] = -1e30
    scores = {
        path: log_probs[range(6), path].sum()
        for path in itertools.product(range(3), repeat=6)
        if [label for label, _ in itertools.groupby(path) if label] == target
    }
    arguments = log_probs, torch.tensor(target, dtype=torch.long), 6, len(target)
    found = fb.torch.forced_align(*arguments)
    assert tuple(found.path.tolist()) == max(scores, key=scores.get)
    assert_allclose(found.log_prob, max(scores.values()))
    total = torch.stack(list(scores.values())).logsumexp(0)
    assert_allclose(fb.torch.ctc_loss(*arguments, reduction="sum"), -total, rtol=1e-13)


def test_refusals():
    logits, targets, lengths, sizes = loops.ctc_batch(0)
    spoilt = logits.detach().clone()
    spoilt[3, 2] = np.nan
    for arguments, message in [
        ((logits, targets * 0, lengths, sizes), r"targets\[0, 0\] is 0; .*other than the blank"),
        ((logits, targets + 4, lengths, sizes), "a class from 0 to 4"),
        ((logits, targets, lengths + 1, sizes), r"input_lengths\[0\] is 31"),
        ((logits, targets, lengths, sizes + 9), r"target_lengths\[0\] is 20"),
        ((logits.transpose(0, 1), targets, lengths, sizes), "with the steps first"),
        ((logits, targets[0], lengths, sizes), "targets has 18 labels"),
        ((logits, targets, lengths, sizes, 5), "blank is 5"),
    ]:
        for function in fb.torch.ctc_loss, fb.torch.forced_align:
            with pytest.raises(fb.FwdbwdError, match=message):
                function(*arguments)
    with pytest.raises(fb.StepError, match=r"sequence 2, step 3 .*nan"):
        fb.torch.forced_align(spoilt, targets, lengths, sizes)
    with pytest.raises(fb.FwdbwdError, match="rule classes out with -inf"):
        fb.torch.ctc_loss(logits.index_fill(2, targets[0, 0], -1e30), targets, lengths, sizes)
    with pytest.raises(
        fb.FwdbwdError, match=r"sequence 4 cannot be aligned: its target needs . steps, and it has 3"
    ):
        fb.torch.forced_align(logits, targets, lengths, sizes)
