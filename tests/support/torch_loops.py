"""The plain logsumexp loop under autograd, and batches as tensors."""

import torch

from tests.support.potentials import shaped_batch


def tensors(*arguments, device="cpu", **options):
    arrays = shaped_batch(*arguments, **options)
    return [torch.tensor(array, device=device, requires_grad=True) for array in arrays]


def called(function, lengths, **options):
    """As a function of the four potentials."""
    return lambda *own: function(*own[:3], lengths, log_final=own[3], **options)


def loop(initial, transition, evidence, lengths, log_final):
    scores = []
    for item, length in enumerate(lengths):
        own = [each if each.ndim == 1 else each[item] for each in (initial, log_final)]
        matrices = transition if transition.ndim == 2 else transition[item]
        logs = own[0].clamp(min=-1e30)
        for step in range(length):
            if step:
                matrix = matrices if matrices.ndim == 2 else matrices[step - 1]
                logs = (logs[:, None] + matrix.clamp(min=-1e30)).logsumexp(dim=0)
            logs = logs + evidence[item, step].clamp(min=-1e30)
        scores.append((logs + own[1].clamp(min=-1e30)).logsumexp(dim=0) * (length > 0))
    return torch.stack(scores)


def loop_marginals(initial, transition, evidence, lengths, log_final):
    total = loop(initial, transition, evidence, lengths, log_final).sum()
    return torch.autograd.grad(total, evidence, create_graph=True)[0]


def with_gradients(function, arguments, seed=0):
    """Its result, and the gradients of a random weighting of that."""
    result = function(*arguments)
    weights = torch.randn(result.shape, dtype=result.dtype, generator=torch.Generator().manual_seed(seed))
    gradients = torch.autograd.grad(result, arguments, weights.to(result.device), materialize_grads=True)
    return [each.detach().cpu() for each in (result, *gradients)]


def ctc_batch(seed, n_classes=5, spread=1.0, blank=0, device="cpu"):
    """Logits, targets and lengths, with empty targets and inputs, repeats, and what cannot be aligned."""
    generator = torch.Generator().manual_seed(seed)
    logits = spread * torch.randn(30, 8, n_classes, dtype=torch.float64, generator=generator)
    targets = (blank + torch.randint(1, n_classes, (8, 18), generator=generator)) % n_classes
    targets[3] = targets[3, 0].item()
    lengths = torch.tensor([30, 17, 9, 7, 3, 0, 30, 1]), torch.tensor([11, 0, 4, 4, 5, 0, 16, 1])
    return logits.to(device).requires_grad_(), targets.to(device), *lengths
