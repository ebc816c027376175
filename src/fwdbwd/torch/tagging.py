"""A CRF's log-likelihood as one node of the graph, for eager calls.

On a small batch, the many small operators of the general way take most of the time.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fwdbwd.inference.potentials import Batch, Wanted
from fwdbwd.torch import gpu

_LARGE = 1e3
Gradients = Callable[[Tensor], tuple[Tensor, ...]]
"""From each item's weight to the gradients of the starts, the moves, the ends and the emissions."""


def is_eager(emissions: Tensor, moves: Tensor) -> bool:
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    is_plain = type(emissions) is Tensor and emissions.device == moves.device and emissions.numel() > 0
    is_transformed = torch._C._are_functorch_transforms_active()  # noqa: SLF001
    return is_plain and (emissions.is_cpu or emissions.is_cuda) and not is_transformed


def _on_the_host(wanted: Wanted, *tensors: Tensor) -> tuple[Tensor, Gradients]:
    dtype = torch.float64 if torch.float64 in (tensors[3].dtype, tensors[5].dtype) else torch.float32
    possible, is_kept = (tensor.numpy(force=True) for tensor in tensors[:2])
    starts, moves, ends, emissions = (tensor.to(dtype).numpy(force=True) for tensor in tensors[2:])
    n_items, n_steps, size = emissions.shape
    lengths = is_kept.sum(axis=1)
    in_front = np.arange(n_steps) < lengths[:, None]
    kept = emissions[is_kept]
    largest = kept.max(axis=1, keepdims=True)
    if not abs(largest).max(initial=0) < _LARGE:  # what a step's scores have in common cancels
        kept = kept - np.where(np.isfinite(largest), largest, 0)
    both = np.empty((2, n_items, n_steps, size), emissions.dtype)
    both[0, in_front] = kept
    both[1, in_front] = np.where(possible[is_kept] | ~(kept < np.inf), kept, -np.inf)
    twice = np.concatenate([lengths, lengths])
    batch = partial(Batch, starts[None], moves[None, None], final=ends[None], lengths=twice)
    scores, probs, counts = batch(both.reshape(-1, n_steps, size)).expectations(wanted)
    if (scores == -np.inf).any():  # an emission may overflow, but tags that break the rules are refused
        both[0], both[1, in_front] = 0, np.where(possible[is_kept], 0, -np.inf)
        batch(both.reshape(-1, n_steps, size)).expectations(Wanted.SCORES, strict=True)
    with np.errstate(invalid="ignore"):
        values = (scores[n_items:] - scores[:n_items]).astype(emissions.dtype)
    gains, by_move = probs[n_items:] - probs[:n_items], counts[n_items:] - counts[:n_items]
    is_spoilt, device = ~np.isfinite(values), tensors[5].device

    def gradients(by_item: Tensor) -> tuple[Tensor, ...]:
        weights = np.where(lengths > 0, by_item.numpy(force=True), 0)
        weights[is_spoilt & (weights != 0)] = np.nan
        by_step = gains * weights[:, None, None]
        by_emission = np.zeros_like(by_step)
        by_emission[is_kept] = by_step[in_front]
        found = (
            by_step[:, 0].sum(axis=0),
            np.einsum("b,bij->ij", weights, by_move[:, 0]),
            by_step[np.arange(len(lengths)), lengths - 1].sum(axis=0),
            by_emission,
        )
        return tuple(torch.from_numpy(each).to(device) for each in found)

    return torch.from_numpy(values).to(device), gradients


class Tagging(torch.autograd.Function):
    """general(starts, moves, ends, emissions) gives the same, with derivatives of every order."""

    @staticmethod
    def forward(ctx: Any, general: Callable[..., Tensor], wanted: Wanted, *tensors: Tensor) -> Tensor:
        """tensors: the possible tags (B, T, K), the steps that are kept (B, T), and those four."""
        values, ctx.gradients = gpu.attempt("tagging", *tensors, wanted) or _on_the_host(wanted, *tensors)
        ctx.save_for_backward(*tensors[2:])
        ctx.general = general
        return values

    @staticmethod
    def backward(ctx: Any, by_item: Tensor) -> tuple[Tensor | None, ...]:
        tensors = ctx.saved_tensors
        if torch.is_grad_enabled() or not torch._C._has_storage(by_item):  # noqa: SLF001 (it is batched)
            return None, None, None, None, *torch.func.vjp(ctx.general, *tensors)[1](by_item)
        return None, None, None, None, *ctx.gradients(by_item)
