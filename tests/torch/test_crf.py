import copy
import importlib
import itertools
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fwdbwd as fb
from tests.support.processes import optional

torch = optional("torch")
loops = importlib.import_module("tests.support.torch_loops")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch", "ignore::FutureWarning:torch")


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean", "token_mean"])
@pytest.mark.parametrize("masked", [False, True])
def test_against_pytorch_crf(batch_first, reduction, masked):
    torch.manual_seed(0)
    theirs = optional("torchcrf").CRF(7, batch_first).double()
    torch.manual_seed(0)
    ours = fb.torch.CRF(7, batch_first).double()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    given = (
        torch.randn(9, 4, 7).double(),
        torch.randint(7, (9, 4)),
        torch.arange(9)[:, None] < torch.tensor([9, 1, 4, 8]),
    )
    emissions, tags, mask = (each.transpose(0, 1) if batch_first else each for each in given)
    mask = mask if masked else torch.ones_like(mask)
    emissions.requires_grad_()
    found, expected = (
        loops.with_gradients(
            lambda own, *_, crf=crf, on=on: crf(own, tags, on, reduction), [emissions, *crf.parameters()]
        )
        for crf, on in ((ours, mask.byte() if masked else None), (theirs, mask))
    )
    torch.testing.assert_close(found, expected)
    assert ours.decode(emissions, mask if masked else None) == theirs.decode(emissions, mask)
    assert repr(ours) == repr(theirs)


def test_holes_allowed_moves_and_partial_labels_against_every_path():
    torch.manual_seed(1)
    names = ["O", "B-X", "I-X", "I-Y"]
    crf = fb.torch.CRF(4, batch_first=True, allowed=fb.torch.bio_moves(names)).double()
    assert list(crf.state_dict()) == ["start_transitions", "end_transitions", "transitions"]
    emissions = torch.randn(2, 6, 4).double()
    mask = torch.tensor([[0, 1, 1, 0, 1, 1], [0] * 6]).bool()
    emissions[~mask] = np.nan
    kept = emissions[0, mask[0]]
    scores = {
        path: crf.start_transitions[path[0]]
        + crf.transitions[path[:-1], path[1:]].sum()
        + kept[range(4), path].sum()
        + crf.end_transitions[path[-1]]
        for path in itertools.product(range(4), repeat=4)
        if re.fullmatch("(0|12*)*", "".join(map(str, path)))
    }
    chances = dict(zip(scores, torch.stack(list(scores.values())).softmax(0).tolist(), strict=True))
    assert crf.decode(emissions, mask) == [list(max(chances, key=chances.get)), []]
    tags = torch.tensor([[9, -100, 2, 0, -1, 0], [0] * 6])
    expected = sum(chance for path, chance in chances.items() if path[1] == 2 and path[3] == 0)
    assert_allclose(crf(emissions, tags, mask, "none").detach(), [np.log(expected), 0])
    sets = torch.ones(2, 6, 4, dtype=torch.bool)
    sets[0, 4, 0] = False
    expected = sum(chance for path, chance in chances.items() if path[2] != 0)
    assert_allclose(crf(emissions, sets, mask).item(), np.log(expected))
    probs = crf.marginals(emissions, mask).detach()
    assert_allclose(probs[0, 4, 1:].sum(), expected)
    assert not probs[~mask].any()
    tags[0, 1] = 0
    with pytest.raises(fb.StepError, match=r"sequence 0, step 2 .*the tag is impossible"):
        crf(emissions, tags, mask)


def test_the_moves_of_bioes():
    names = ["O", "B-X", "I-X", "E-X", "S-X", "E-Y", "<pad>"]
    moves, starts, ends = fb.torch.bio_moves(names)
    for path in itertools.product(range(7), repeat=3):
        is_allowed = starts[path[0]] & moves[path[:-1], path[1:]].all() & ends[path[-1]]
        assert bool(is_allowed) == bool(re.fullmatch("([046]|12*3)*", "".join(map(str, path))))


def test_under_compile_and_vmap():
    crf = fb.torch.CRF(3, batch_first=True).double()
    emissions = torch.randn(2, 5, 3, dtype=torch.float64, requires_grad=True)
    tags, mask = torch.randint(3, (2, 5)), torch.tensor([[1, 0, 1, 1, 0], [1] * 5]).bool()
    compiled = torch.compile(crf, fullgraph=True, backend="aot_eager")
    found, expected = (
        loops.with_gradients(lambda own, layer=layer: layer(own, tags, mask), [emissions])
        for layer in (compiled, crf)
    )
    torch.testing.assert_close(found, expected)
    each = torch.func.vmap(lambda *own: crf(*(one[None] for one in own)))(emissions, tags, mask)
    torch.testing.assert_close(each, crf(emissions, tags, mask, "none"))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_small_losses_keep_their_digits(dtype):
    torch.manual_seed(0)
    crf = fb.torch.CRF(3, batch_first=True)
    tags = torch.randint(3, (1, 2000))
    emissions = 14 * torch.eye(3)[tags]
    emissions[0, 7] = 0
    expected = copy.deepcopy(crf).double()(emissions.double(), tags).item()
    emissions[0, 7] = torch.finfo(dtype).min
    assert crf(emissions.to(dtype), tags).item() == pytest.approx(expected, rel=1e-6)


def test_a_mask_may_be_reused_before_backward():
    crf = fb.torch.CRF(3)
    emissions, tags = torch.randn(4, 2, 3, requires_grad=True), torch.randint(3, (4, 2))
    mask = torch.arange(4)[:, None] < torch.tensor([4, 2])
    expected = torch.autograd.grad(crf(emissions, tags, mask), emissions)
    value = crf(emissions, tags, mask)
    mask.copy_(mask.flip(1))
    torch.testing.assert_close(torch.autograd.grad(value, emissions), expected)


def test_allowed_moves_survive_the_meta_device_and_casts():
    with torch.device("meta"):
        crf = fb.torch.CRF(3, allowed=tuple(fb.torch.bio_moves(["O", "B", "I"])))
    crf.to_empty(device="cpu").load_state_dict(fb.torch.CRF(3).state_dict())
    assert crf.type(torch.float64).decode(torch.tensor([[[0, 5, 9.0]]]).double()) == [[1]]


def test_second_and_batched_derivatives():
    crf = fb.torch.CRF(2).double()
    tags, mask = torch.tensor([[0], [1], [-1], [1]]), torch.tensor([[1], [0], [1], [1]])

    def values(emissions, transitions):
        return torch.func.functional_call(crf, {"transitions": transitions}, (emissions, tags, mask, "none"))

    arguments = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((4, 1, 2), (2, 2))]
    assert torch.autograd.gradcheck(values, arguments, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(values, arguments)


def test_refusals():
    crf = fb.torch.CRF(3)
    emissions, tags = torch.zeros(4, 2, 3), torch.zeros(4, 2, dtype=torch.long)
    for call, message in [
        (lambda: fb.torch.CRF(0), "num_tags is 0"),
        (lambda: fb.torch.CRF(3, allowed=[[1, 0], [0, 1]]), "allowed has shape"),
        (lambda: fb.torch.bio_moves(["O", "PER"]), "got 'PER'"),
        (lambda: crf(emissions[..., :2], tags), "emissions has shape"),
        (lambda: crf(emissions, tags.T), "tags has shape"),
        (lambda: crf(emissions, tags.float()), "tags must be integers"),
        (lambda: crf(emissions, tags + 3), "sequence 0, step 0 .*above 2"),
        (lambda: crf(emissions, tags, tags.T), "mask has shape"),
        (lambda: crf(emissions, tags, reduction="max"), "reduction is 'max'"),
        (lambda: crf.decode(emissions * np.nan), "emissions holds nan"),
    ]:
        with pytest.raises(fb.FwdbwdError, match=message):
            call()
