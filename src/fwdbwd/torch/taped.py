"""Derivatives beyond the second, by autograd through a plain loop. They are exact, and slow."""

import torch
from torch import Tensor

from fwdbwd.torch.arguments import Potentials

_LOWEST = -1e100  # in place of -inf, which would make the derivatives NaN
Pair = tuple[Tensor, Tensor]


def _total(initial: Tensor, transition: Tensor, evidence: Tensor, final: Tensor, lengths: Tensor) -> Tensor:
    """The sum of the scores of the sequences that are possible."""

    def usable(scores: Tensor, step: int) -> Tensor:
        is_read = (step < lengths).view(-1, *[1] * (scores.ndim - 1))
        return scores.where(is_read, 0).double().clamp(min=_LOWEST)

    logs = usable(initial, 0)
    for step in range(evidence.shape[1]):
        prior = logs
        if step:
            matrix = transition[:, min(step, transition.shape[1]) - 1]
            prior = (logs[:, :, None] + usable(matrix, step)).logsumexp(dim=1)
        logs = (prior + usable(evidence[:, step], step)).where((step < lengths)[:, None], logs)
    scores = (logs + usable(final, 0)).logsumexp(dim=1)
    return scores.where((scores > _LOWEST / 2) & (lengths > 0), 0).sum()


def third_derivatives(batch: Potentials, first: Pair, second: Pair) -> tuple[Tensor, ...]:
    """The gradient of the second derivative in two directions, for the four potentials and for `first`.

    A direction is by step, then by move, and the second of those may have no steps.
    """

    def along(gradients: Pair, direction: Pair) -> Tensor:
        pairs = zip(gradients, direction, strict=True)
        return sum((gradient * own).sum() for gradient, own in pairs if own.shape[1] == gradient.shape[1])

    def curvature(
        initial: Tensor, transition: Tensor, evidence: Tensor, final: Tensor, *moved: Tensor
    ) -> Tensor:
        def score(evidence: Tensor, transition: Tensor) -> Tensor:
            return _total(initial, transition, evidence, final, batch.lengths)

        def slope(evidence: Tensor, transition: Tensor) -> Tensor:
            return along(torch.func.grad(score, (0, 1))(evidence, transition), moved)

        for_each_item = transition.expand(len(evidence), -1, -1, -1)
        return along(torch.func.grad(slope, (0, 1))(evidence, for_each_item), second)

    return tuple(torch.func.grad(curvature, tuple(range(6)))(*batch[:4], *first))
