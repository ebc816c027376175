"""The registered operators."""

import os
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.potentials import Batch, alike

# They wait for the host, which a captured CUDA graph may not do.
_operator = partial(torch.library.custom_op, mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))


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


@_operator("fwdbwd::log_likelihood")
def log_likelihood(
    initial: Tensor, transition: Tensor, evidence: Tensor, lengths: Tensor, for_gradient: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The log-likelihoods, then the expected moves and the marginals, which are empty unless for_gradient."""
    batch = initial, transition, evidence, lengths
    found: Any = (
        _solved("expectations", batch) if for_gradient else (_solved("log_likelihood", batch), [], [])
    )
    return _like(found[0], evidence), _like(found[1], transition), _like(found[2], evidence)


@log_likelihood.register_fake
def _(
    initial: Tensor, transition: Tensor, evidence: Tensor, lengths: Tensor, for_gradient: bool
) -> tuple[Tensor, ...]:
    kept = (tensor.new_empty(tensor.shape if for_gradient else 0) for tensor in (transition, evidence))
    return evidence.new_empty(evidence.shape[:1]), *kept


@_operator("fwdbwd::gradients")
def gradients(
    initial: Tensor,
    transition: Tensor,
    evidence: Tensor,
    lengths: Tensor,
    weights: Tensor,
    moves: Tensor,
    probs: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Of weights @ log-likelihoods."""
    if alike(weights) and probs.shape == evidence.shape:  # vmap can hide that a gradient will be wanted
        moves = moves * weights[0]
    else:
        _, moves, probs = _solved("expectations", (initial, transition, evidence, lengths), weights)
    by_step = _like(probs, evidence) * weights.where(lengths > 0, 0)[:, None, None]
    return _like(by_step[:, :1].sum(dim=(0, 1)), initial), _like(moves, transition), by_step


@gradients.register_fake
def _(*tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in tensors[:3])


@_operator("fwdbwd::marginals")
def marginals(initial: Tensor, transition: Tensor, evidence: Tensor, lengths: Tensor) -> Tensor:
    return _like(_solved("marginals", (initial, transition, evidence, lengths)), evidence)


@marginals.register_fake
def _(initial: Tensor, transition: Tensor, evidence: Tensor, lengths: Tensor) -> Tensor:
    return evidence.new_empty(evidence.shape)


@_operator("fwdbwd::viterbi")
def viterbi(initial: Tensor, transition: Tensor, evidence: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    paths, scores = _on_host(initial, transition, evidence, lengths).viterbi()
    return torch.as_tensor(paths, device=evidence.device), _like(scores, evidence)


@viterbi.register_fake
def _(initial: Tensor, transition: Tensor, evidence: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    return evidence.new_empty(evidence.shape[:2], dtype=torch.int64), evidence.new_empty(evidence.shape[:1])


@_operator("fwdbwd::second_derivative")
def second_derivative(gradient: Tensor, like: Tensor) -> Tensor:
    """Refuses when it runs, and not when torch.compile merely traces it."""
    raise FwdbwdError(
        "fwdbwd.torch has no second derivatives, so its gradients and marginals cannot be differentiated"
    )


@second_derivative.register_fake
def _(gradient: Tensor, like: Tensor) -> Tensor:
    return like.new_empty(like.shape)
