"""The public functions."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.potentials import check_shapes
from fwdbwd.torch import derivatives, operators


def _widened(name: str, tensor: Any, evidence: Tensor) -> Tensor:
    """Half precision has too few digits for a log-likelihood."""
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        raise FwdbwdError(f"{name} must be a floating-point tensor")
    return tensor.to(evidence.device, torch.promote_types(tensor.dtype, torch.float32))


def _prepared(initial: Tensor, transition: Tensor, evidence: Tensor, lengths: Any) -> tuple[Tensor, ...]:
    evidence = _widened("log_evidence", evidence, evidence)
    initial = _widened("log_initial", initial, evidence)
    transition = _widened("log_transition", transition, evidence)
    if lengths is None:
        n_steps = evidence.shape[1] if evidence.ndim > 1 else 0
        lengths = torch.full(evidence.shape[:1], n_steps, device=evidence.device)
    lengths = torch.as_tensor(lengths, device=evidence.device)
    if lengths.numel() and (lengths.is_floating_point() or lengths.dtype == torch.bool):
        raise FwdbwdError(f"lengths must be integers; got {lengths.dtype}")
    check_shapes(initial.shape, transition.shape, evidence.shape, lengths.shape)
    return initial, transition, evidence, lengths.long()


def log_likelihood(
    log_initial: Tensor, log_transition: Tensor, log_evidence: Tensor, lengths: Any = None
) -> Tensor:
    """The log of the sum over paths of exp(their potentials): (B,). If that is -inf, its gradient is zero."""
    batch = _prepared(log_initial, log_transition, log_evidence, lengths)
    for_gradient = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in batch)
    return derivatives.log_likelihood(*batch, for_gradient)[0]


def marginals(
    log_initial: Tensor, log_transition: Tensor, log_evidence: Tensor, lengths: Any = None
) -> Tensor:
    """Each state's probability at each step, (B, T, K), with 0 in the padding. It has no gradient."""
    return derivatives.marginals(*_prepared(log_initial, log_transition, log_evidence, lengths))


class BestPaths(NamedTuple):
    path: Tensor  # (B, T), with -1 in the padding
    log_prob: Tensor  # (B,): the sum of each path's potentials


def viterbi(
    log_initial: Tensor, log_transition: Tensor, log_evidence: Tensor, lengths: Any = None
) -> BestPaths:
    """Each sequence's best path and its score, detached from the graph."""
    batch = _prepared(log_initial, log_transition, log_evidence, lengths)
    return BestPaths(*operators.viterbi(*(tensor.detach() for tensor in batch)))
