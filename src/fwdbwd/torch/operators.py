"""The registered operators, their gradients, and the functions that call them."""

import os
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fwdbwd.errors import FwdbwdError
from fwdbwd.potentials import Batch, alike, check_shapes


def _on_host(*batch: Tensor) -> Batch:
    return Batch(*(tensor.numpy(force=True) for tensor in batch))


def _solved(job: str, batch: tuple[Tensor, ...], *arguments: Tensor) -> Any:
    """What Batch.job returns, from the CUDA kernel if that is switched on and can answer."""
    if os.environ.get("FWDBWD_CUDA") == "1":
        from fwdbwd.torch.gpu import DeclinedError, DeviceBatch

        with suppress(DeclinedError):
            return getattr(DeviceBatch(*batch), job)(*arguments)
    return getattr(_on_host(*batch), job)(*(tensor.numpy(force=True) for tensor in arguments))


def _like(array: Any, tensor: Tensor) -> Tensor:
    return torch.as_tensor(array, dtype=tensor.dtype, device=tensor.device).contiguous()


@torch.library.custom_op("fwdbwd::log_likelihood", mutates_args=())
def _log_likelihood(
    initial: Tensor, transition: Tensor, evidence: Tensor, lengths: Tensor, for_gradient: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The log-likelihoods, then the expected moves and the marginals, which are empty unless for_gradient."""
    batch = initial, transition, evidence, lengths
    found: Any = (
        _solved("expectations", batch) if for_gradient else (_solved("log_likelihood", batch), [], [])
    )
    return _like(found[0], evidence), _like(found[1], transition), _like(found[2], evidence)


@_log_likelihood.register_fake
def _(
    initial: Tensor, transition: Tensor, evidence: Tensor, lengths: Tensor, for_gradient: bool
) -> tuple[Tensor, ...]:
    kept = (tensor.new_empty(tensor.shape if for_gradient else 0) for tensor in (transition, evidence))
    return evidence.new_empty(evidence.shape[:1]), *kept


@torch.library.custom_op("fwdbwd::gradients", mutates_args=())
def _gradients(
    initial: Tensor,
    transition: Tensor,
    evidence: Tensor,
    lengths: Tensor,
    weights: Tensor,
    moves: Tensor,
    marginals: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Of weights @ log-likelihoods."""
    if alike(weights):
        moves = moves * weights[0]
    else:
        moves = _solved("expectations", (initial, transition, evidence, lengths), weights)[1]
    by_step = marginals * weights.where(lengths > 0, 0)[:, None, None]
    return _like(by_step[:, :1].sum(dim=(0, 1)), initial), _like(moves, transition), by_step


@_gradients.register_fake
def _(*tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in tensors[:3])


@torch.library.custom_op("fwdbwd::marginals", mutates_args=())
def _marginals(initial: Tensor, transition: Tensor, evidence: Tensor, lengths: Tensor) -> Tensor:
    return _like(_solved("marginals", (initial, transition, evidence, lengths)), evidence)


@_marginals.register_fake
def _(initial: Tensor, transition: Tensor, evidence: Tensor, lengths: Tensor) -> Tensor:
    return evidence.new_empty(evidence.shape)


@torch.library.custom_op("fwdbwd::viterbi", mutates_args=())
def _viterbi(initial: Tensor, transition: Tensor, evidence: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    paths, scores = _on_host(initial, transition, evidence, lengths).viterbi()
    return torch.as_tensor(paths, device=evidence.device), _like(scores, evidence)


@_viterbi.register_fake
def _(initial: Tensor, transition: Tensor, evidence: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    return evidence.new_empty(evidence.shape[:2], dtype=torch.int64), evidence.new_empty(evidence.shape[:1])


@torch.library.custom_op("fwdbwd::second_derivative", mutates_args=())
def _second_derivative(gradient: Tensor, like: Tensor) -> Tensor:
    """Refuses when it runs, and not when torch.compile merely traces it."""
    raise FwdbwdError(
        "fwdbwd.torch has no second derivatives, so its gradients and marginals cannot be differentiated"
    )


@_second_derivative.register_fake
def _(gradient: Tensor, like: Tensor) -> Tensor:
    return like.new_empty(like.shape)


def _save_expectations(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    scores, *expectations = output
    ctx.mark_non_differentiable(*expectations)
    ctx.set_materialize_grads(False)
    # An impossible sequence is saved as an empty one, whose gradient is zero.
    ctx.save_for_backward(*inputs[:3], inputs[3] * (scores != -torch.inf), *expectations)


def _backward(ctx: Any, weights: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    *batch, moves, marginals = ctx.saved_tensors
    gradients = [None] * 3 if weights is None else _gradients(*batch, weights, moves, marginals)
    return *gradients, None, None


def _save_inputs(ctx: Any, inputs: tuple[Tensor, ...], output: Any) -> None:
    ctx.save_for_backward(*inputs)


def _refuse(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
    inputs = zip(ctx.saved_tensors, ctx.needs_input_grad, strict=True)
    return tuple(_second_derivative(gradients[-1], tensor) if needed else None for tensor, needed in inputs)


_log_likelihood.register_autograd(_backward, setup_context=_save_expectations)
_gradients.register_autograd(_refuse, setup_context=_save_inputs)
_marginals.register_autograd(_refuse, setup_context=_save_inputs)


def _prepared(
    initial: Tensor, transition: Tensor, evidence: Tensor, lengths: Any
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    for name, tensor in ("log_initial", initial), ("log_transition", transition), ("log_evidence", evidence):
        if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
            raise FwdbwdError(f"{name} must be a floating-point tensor")
    if lengths is None and evidence.ndim == 3:
        lengths = evidence.new_full(evidence.shape[:1], evidence.shape[1], dtype=torch.int64)
    lengths = torch.as_tensor(0 if lengths is None else lengths, device=evidence.device)
    check_shapes(initial.shape, transition.shape, evidence.shape, lengths.shape)
    return _widened(initial), _widened(transition), _widened(evidence), lengths


def _widened(tensor: Tensor) -> Tensor:
    """NumPy has no bfloat16."""
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def log_likelihood(
    log_initial: Tensor, log_transition: Tensor, log_evidence: Tensor, lengths: Any = None
) -> Tensor:
    """The log of the sum over paths of exp(their potentials): (B,). If that is -inf, its gradient is zero."""
    batch = _prepared(log_initial, log_transition, log_evidence, lengths)
    for_gradient = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in batch)
    result: Tensor = _log_likelihood(*batch, for_gradient)[0]
    return result.to(log_evidence.dtype)


def marginals(
    log_initial: Tensor, log_transition: Tensor, log_evidence: Tensor, lengths: Any = None
) -> Tensor:
    """Each state's probability at each step, (B, T, K), with 0 in the padding. It has no gradient."""
    result: Tensor = _marginals(*_prepared(log_initial, log_transition, log_evidence, lengths))
    return result.to(log_evidence.dtype)


class BestPaths(NamedTuple):
    path: Tensor  # (B, T), with -1 in the padding
    log_prob: Tensor  # (B,): the sum of each path's potentials


def viterbi(
    log_initial: Tensor, log_transition: Tensor, log_evidence: Tensor, lengths: Any = None
) -> BestPaths:
    """Each sequence's best path and its score, detached from the graph."""
    tensors = _prepared(log_initial, log_transition, log_evidence, lengths)
    path, scores = _viterbi(*(tensor.detach() for tensor in tensors))
    return BestPaths(path, scores.to(log_evidence.dtype))
