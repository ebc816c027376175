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
    tensor = torch.as_tensor(given, device=device)
    if tensor.numel() and (tensor.is_floating_point() or tensor.dtype == torch.bool):
        raise FwdbwdError(f"{name} must be integers; got {tensor.dtype}")
    return tensor.long()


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
        lengths = torch.full(evidence.shape[:1], evidence.shape[1] if evidence.ndim > 1 else 0, device=device)
    lengths = integers("lengths", lengths, device)
    shapes = full_shapes(initial.shape, transition.shape, evidence.shape, final.shape, lengths.shape)
    initial, transition, final = (
        tensor.to(device, dtype).view(shape)
        for tensor, shape in zip((initial, transition, final), shapes, strict=True)
    )
    return Potentials(initial, transition, evidence.to(dtype), final, lengths)
