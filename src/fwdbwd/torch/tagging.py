"""A CRF's log-likelihood as one node of the graph, for eager calls on the CPU.

On one sentence, the few dozen small operators of the general way take most of the time.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fwdbwd.inference.potentials import Batch, Wanted

_LARGE = 1e3


def is_eager_on_the_cpu(emissions: Tensor, moves: Tensor) -> bool:
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    is_plain = type(emissions) is Tensor and emissions.is_cpu and moves.is_cpu and emissions.numel() > 0
    has_one_type = emissions.dtype == moves.dtype and moves.dtype in (torch.float32, torch.float64)
    return is_plain and has_one_type and not torch._C._are_functorch_transforms_active()  # noqa: SLF001


class Tagging(torch.autograd.Function):
    """general(starts, moves, ends, emissions) gives the same, with derivatives of every order."""

    @staticmethod
    def forward(
        ctx: Any,
        general: Callable[..., Tensor],
        wanted: Wanted,
        possible: Any,
        is_kept: Any,
        *tensors: Tensor,
    ) -> Tensor:
        """possible: (B, T, K) and is_kept: (B, T) are arrays. The items come first in emissions too."""
        starts, moves, ends, emissions = (tensor.numpy(force=True) for tensor in tensors)
        n_items, n_steps, size = emissions.shape
        lengths = is_kept.sum(axis=1)
        in_front = np.arange(n_steps) < lengths[:, None]
        kept = emissions[is_kept]
        largest = kept.max(axis=1, keepdims=True)
        if not abs(largest).max(initial=0) < _LARGE:  # what a step's scores have in common cancels
            kept = kept - np.where(np.isfinite(largest), largest, 0)
        both = np.empty((2, n_items, n_steps, size), emissions.dtype)
        both[0, in_front] = kept
        both[1, in_front] = np.where(possible[is_kept], kept, -np.inf)
        twice = np.concatenate([lengths, lengths])
        batch = Batch(starts[None], moves[None, None], both.reshape(-1, n_steps, size), ends[None], twice)
        scores, probs, counts = batch.expectations(wanted, strict=True)
        ctx.save_for_backward(*tensors)
        ctx.general = general
        ctx.places = is_kept, in_front, lengths
        ctx.gains = probs[n_items:] - probs[:n_items], counts[n_items:] - counts[:n_items]
        return torch.from_numpy((scores[n_items:] - scores[:n_items]).astype(emissions.dtype))

    @staticmethod
    def backward(ctx: Any, by_item: Tensor) -> tuple[Tensor | None, ...]:
        tensors = ctx.saved_tensors
        if torch.is_grad_enabled() or not torch._C._has_storage(by_item):  # noqa: SLF001 (it is batched)
            return None, None, None, None, *torch.func.vjp(ctx.general, *tensors)[1](by_item)
        is_kept, in_front, lengths = ctx.places
        by_step, by_move = ctx.gains
        weights = np.where(lengths > 0, by_item.numpy(force=True), 0)
        by_step = by_step * weights[:, None, None]
        by_emission = np.zeros_like(by_step)
        by_emission[is_kept] = by_step[in_front]
        gradients = (
            by_step[:, 0].sum(axis=0),
            np.einsum("b,bij->ij", weights, by_move[:, 0]),
            by_step[np.arange(len(lengths)), lengths - 1].sum(axis=0),
            by_emission,
        )
        return None, None, None, None, *map(torch.from_numpy, gradients)
