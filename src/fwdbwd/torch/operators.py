"""The registered operators, their gradients, and the functions that call them."""

import os
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fwdbwd.errors import FwdbwdError
from fwdbwd.potentials import Batch, check_shapes


def _on_host(initial: Tensor, transition: Tensor, evidence: Tensor, lengths: Tensor) -> Batch:
    return Batch(*(tensor.numpy(force=True) for tensor in (initial, transition, evidence, lengths)))


def _gpu_for(evidence: Tensor) -> Any:
    """The module that runs the CUDA kernel, if it is switched on and these tensors are for it."""
    if os.environ.get("FWDBWD_CUDA") != "1":
        return None
    from fwdbwd.torch import gpu

    return gpu if gpu.takes(evidence) else None


def _like(array: Any, tensor: Tensor) -> Tensor:
    return torch.as_tensor(array, dtype=tensor.dtype, device=tensor.device)


@torch.library.custom_op("fwdbwd::log_likelihood", mutates_args=())
def _log_likelihood(initial: Tensor, transition: Tensor, evidence: Tensor, lengths: Tensor) -> Tensor:
    gpu = _gpu_for(evidence)
    found = gpu.log_likelihood(initial, transition, evidence, lengths) if gpu else None
    if found is None:
        found = _on_host(initial, transition, evidence, lengths).log_likelihood()
    return _like(found, evidence)


@torch.library.custom_op("fwdbwd::posteriors", mutates_args=())
def _posteriors(
    initial: Tensor, transition: Tensor, evidence: Tensor, lengths: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    gpu = _gpu_for(evidence)
    found = gpu.posteriors(initial, transition, evidence, lengths, weights) if gpu else None
    if found is None:
        by_sequence = weights.numpy(force=True)
        found = _on_host(initial, transition, evidence, lengths).posteriors(by_sequence, by_sequence.dtype)
    return _like(found[0], initial), _like(found[1], transition), _like(found[2], evidence)


@torch.library.custom_op("fwdbwd::viterbi", mutates_args=())
def _viterbi(initial: Tensor, transition: Tensor, evidence: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    paths, scores = _on_host(initial, transition, evidence, lengths).viterbi()
    return torch.as_tensor(paths, device=evidence.device), _like(scores, evidence)


def _fake_log_likelihood(initial: Tensor, transition: Tensor, evidence: Tensor, lengths: Tensor) -> Tensor:
    return evidence.new_empty(evidence.shape[:1])


def _fake_posteriors(*tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in tensors[:3])


def _fake_viterbi(
    initial: Tensor, transition: Tensor, evidence: Tensor, lengths: Tensor
) -> tuple[Tensor, Tensor]:
    return evidence.new_empty(evidence.shape[:2], dtype=torch.int64), evidence.new_empty(evidence.shape[:1])


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    """An impossible sequence is saved as an empty one, whose gradient is zero."""
    ctx.save_for_backward(*inputs[:3], inputs[3] * (output != -torch.inf))


def _backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
    return *_posteriors(*ctx.saved_tensors, weights), None


@torch.library.custom_op("fwdbwd::second_derivative", mutates_args=())
def _second_derivative(gradient: Tensor, like: Tensor) -> Tensor:
    """Refuses when it runs, and not when torch.compile merely traces it."""
    raise FwdbwdError(
        "fwdbwd.torch has no second derivatives, so its gradients and marginals cannot be differentiated"
    )


def _save_potentials(ctx: Any, inputs: tuple[Tensor, ...], output: Any) -> None:
    ctx.save_for_backward(*inputs[:3], inputs[4])


def _refuse_backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
    *potentials, weights = (_second_derivative(gradients[2], tensor) for tensor in ctx.saved_tensors)
    return *potentials, None, weights


_log_likelihood.register_fake(_fake_log_likelihood)
_log_likelihood.register_autograd(_backward, setup_context=_save)
_posteriors.register_fake(_fake_posteriors)
_posteriors.register_autograd(_refuse_backward, setup_context=_save_potentials)
_second_derivative.register_fake(lambda gradient, like: like.new_empty(like.shape))
_viterbi.register_fake(_fake_viterbi)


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
    result: Tensor = _log_likelihood(*_prepared(log_initial, log_transition, log_evidence, lengths))
    return result.to(log_evidence.dtype)


def marginals(
    log_initial: Tensor, log_transition: Tensor, log_evidence: Tensor, lengths: Any = None
) -> Tensor:
    """Each state's probability at each step, (B, T, K), with 0 in the padding. It has no gradient."""
    tensors = _prepared(log_initial, log_transition, log_evidence, lengths)
    result: Tensor = _posteriors(*tensors, tensors[2].new_ones(log_evidence.shape[:1]))[2]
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
