"""Checking tensors, and bringing them into the shapes and types that the operators take."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.potentials import full_shapes


class Potentials(NamedTuple):
    """As lattices.Items, in one type and on one device."""

    initial: Tensor
    transition: Tensor
    evidence: Tensor
    final: Tensor
    lengths: Tensor


def result_type(name: str, tensor: Any) -> torch.dtype:
    """Half precision has too few digits for a log-likelihood."""
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        raise FwdbwdError(f"{name} must be a floating-point tensor")
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32


def integers(name: str, given: Any, device: torch.device) -> Tensor:
    tensor = given.to(device) if isinstance(given, Tensor) else torch.as_tensor(given, device=device)
    if (tensor.is_floating_point() or tensor.dtype == torch.bool) and tensor.numel():
        raise FwdbwdError(f"{name} must be integers; got {tensor.dtype}")
    return tensor.long()


def whole_lengths(values: Tensor) -> Tensor:
    """For each entry of the first axis, the size of the second."""
    return torch.full(values.shape[:1], values.shape[1] if values.ndim > 1 else 0, device=values.device)


def potentials(initial: Tensor, transition: Tensor, evidence: Tensor, lengths: Any, final: Any) -> Potentials:
    named = {"log_evidence": evidence, "log_initial": initial, "log_transition": transition}
    if final is not None:
        named["log_final"] = final
    types = [result_type(name, tensor) for name, tensor in named.items()]
    dtype = torch.float64 if torch.float64 in types else torch.float32
    device = evidence.device
    if final is None:
        final = torch.zeros(evidence.shape[-1:], dtype=dtype, device=device)
    if lengths is None:
        lengths = whole_lengths(evidence)
    lengths = integers("lengths", lengths, device)
    if not torch.jit.is_tracing():  # whose sizes are tensors
        full_shapes(initial.shape, transition.shape, evidence.shape, final.shape, lengths.shape)
    initial, transition, final = (tensor.to(device, dtype) for tensor in (initial, transition, final))
    initial, final = (tensor if tensor.ndim == 2 else tensor[None] for tensor in (initial, final))
    for _ in range(4 - transition.ndim):
        transition = transition.unsqueeze(-3)
    return Potentials(initial, transition, evidence.to(dtype), final, lengths)
