"""Batches in which one item holds NaN or +inf, for the CPU's kernels and the card's."""

import torch

import fwdbwd as fb

LENGTHS = [5, 6, 4]


def losses_on(device):
    """Functions from (B, T, K) scores to a loss for each item, with the parameters that the items share."""
    crf = fb.torch.CRF(3, batch_first=True).to(device)
    tags = torch.zeros(3, 6, dtype=torch.long, device=device)
    mask = torch.arange(6, device=device) < torch.tensor(LENGTHS, device=device)[:, None]
    shared = crf.start_transitions, crf.transitions
    return shared, {
        "sum": lambda x: fb.torch.log_likelihood(*shared, x, LENGTHS),
        "marginals": lambda x: fb.torch.marginals(*shared, x, LENGTHS)[..., 0].sum(dim=1),
        "crf": lambda x: crf(x, tags, mask, reduction="none"),
        "ctc": lambda x: fb.torch.ctc_loss(
            x.transpose(0, 1), tags[:, :2] + 1, LENGTHS, [2] * 3, reduction="none"
        ),
    }


def assert_spoils_its_item_alone(name, value, device="cpu"):
    shared, losses = losses_on(device)
    clean = torch.randn(3, 6, 3, generator=torch.Generator().manual_seed(0)).to(device).requires_grad_()
    spoilt = clean.detach().clone()
    spoilt[1, 2, 1] = spoilt[2, 5] = value  # the second is in the padding
    found, expected = losses[name](spoilt.requires_grad_()), losses[name](clean)
    assert found.isnan().tolist() == [False, True, False]
    torch.testing.assert_close(found[::2], expected[::2])

    def gradients(loss, x):
        return torch.autograd.grad(loss.sum(), (x, *shared), retain_graph=True, materialize_grads=True)

    of_all = gradients(found, spoilt)
    assert of_all[0][1].isnan().all()
    assert of_all[2].isnan().all() or name == "ctc"
    torch.testing.assert_close(of_all[0][::2], gradients(expected, clean)[0][::2])
    torch.testing.assert_close(gradients(found[::2], spoilt), gradients(expected[::2], clean))
