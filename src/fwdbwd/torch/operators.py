"""The registered operators. Each tensor has the items of the batch on its first axis."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fwdbwd.inference.ctc import CtcBatch
from fwdbwd.inference.potentials import Batch, Wanted
from fwdbwd.torch import gpu

_SHARED_POTENTIALS = 0, 1, 3  # the places of the arguments that may have one item for all


def _operator(name: str, shared: tuple[int, ...] = ()) -> Callable[[Callable[..., Any]], Any]:
    """Under vmap, the mapped axis is folded into the items."""

    def register(function: Callable[..., Any]) -> Any:
        # They may wait for the host, which a captured CUDA graph may not do.
        operator = torch.library.custom_op(
            f"fwdbwd::{name}", function, mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,)
        )

        @operator.register_vmap
        def _(info: Any, axes: tuple[int | None, ...], *arguments: Any) -> Any:
            leading = {
                place: each.unsqueeze(0) if axes[place] is None else each.movedim(axes[place], 0)
                for place, each in enumerate(arguments)
                if isinstance(each, Tensor)
            }
            shape = info.batch_size, leading[2].shape[1]
            folded = list(arguments)
            for place, tensor in leading.items():
                if place not in shared or tensor.shape[:2] != (1, 1):
                    folded[place] = tensor.expand(*shape, *tensor.shape[2:]).flatten(0, 1)
                else:
                    folded[place] = tensor[0]
            results = operator(*folded)
            if isinstance(results, Tensor):
                return results.unflatten(0, shape), 0
            return tuple(each.unflatten(0, shape) for each in results), (0,) * len(results)

        return operator

    return register


def _arrays(*tensors: Tensor) -> list[Any]:
    return [tensor.numpy(force=True) for tensor in tensors]


def _like(array: Any, tensor: Tensor) -> Tensor:
    return torch.from_numpy(array).to(tensor.device, tensor.dtype)


def _marginals_and_moves(transition: Tensor, evidence: Tensor, wanted: int) -> tuple[Tensor, Tensor]:
    n_items, n_steps, size = evidence.shape
    probs = evidence.new_empty(n_items, n_steps if wanted >= Wanted.MARGINALS else 0, size)
    return probs, evidence.new_empty(
        n_items, transition.shape[1] if wanted >= Wanted.MOVES else 0, size, size
    )


@_operator("expectations", _SHARED_POTENTIALS)
def expectations(
    initial: Tensor,
    transition: Tensor,
    evidence: Tensor,
    final: Tensor,
    lengths: Tensor,
    wanted: int,
    strict: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """As Batch.expectations."""
    batch = initial, transition, evidence, final, lengths
    if found := gpu.attempt("expectations", *batch, Wanted(wanted), strict):
        return tuple(found)
    scores, probs, moves = Batch(*_arrays(*batch)).expectations(Wanted(wanted), strict, spreads_nan=strict)
    return _like(scores, evidence), _like(probs, evidence), _like(moves, evidence)


@expectations.register_fake
def _(*arguments: Any) -> tuple[Tensor, ...]:
    _, transition, evidence, _, lengths, wanted, *_ = arguments
    return evidence.new_empty(lengths.shape), *_marginals_and_moves(transition, evidence, wanted)


@_operator("covariances", _SHARED_POTENTIALS)
def covariances(
    initial: Tensor,
    transition: Tensor,
    evidence: Tensor,
    final: Tensor,
    lengths: Tensor,
    by_step: Tensor,
    by_move: Tensor,
    wanted: int,
) -> tuple[Tensor, Tensor]:
    """As Batch.covariances."""
    batch = Batch(*_arrays(initial, transition, evidence, final, lengths))
    probs, moves = batch.covariances(by_step.numpy(force=True), by_move.numpy(force=True), Wanted(wanted))
    return _like(probs, evidence), _like(moves, evidence)


@covariances.register_fake
def _(*arguments: Any) -> tuple[Tensor, Tensor]:
    _, transition, evidence, *_, wanted = arguments
    return _marginals_and_moves(transition, evidence, wanted)


@_operator("viterbi", _SHARED_POTENTIALS)
def viterbi(
    initial: Tensor, transition: Tensor, evidence: Tensor, final: Tensor, lengths: Tensor, n: int
) -> tuple[Tensor, Tensor]:
    batch = initial, transition, evidence, final, lengths
    if n == 1 and (found := gpu.attempt("viterbi", *batch)):
        return tuple(found)
    paths, scores = Batch(*_arrays(*batch)).viterbi(n)
    return _like(paths, lengths), _like(scores, evidence)


@viterbi.register_fake
def _(*arguments: Any) -> tuple[Tensor, Tensor]:
    _, _, evidence, _, lengths, n = arguments
    return lengths.new_empty(evidence.shape[0], n, evidence.shape[1]), evidence.new_empty(
        evidence.shape[0], n
    )


@_operator("sample_paths", _SHARED_POTENTIALS)
def sample_paths(
    initial: Tensor,
    transition: Tensor,
    evidence: Tensor,
    final: Tensor,
    lengths: Tensor,
    seeds: Tensor,
    n: int,
) -> Tensor:
    batch = Batch(*_arrays(initial, transition, evidence, final, lengths))
    return _like(batch.sample_paths(seeds.tolist(), n), lengths)


@sample_paths.register_fake
def _(*arguments: Any) -> Tensor:
    _, _, evidence, _, lengths, _, n = arguments
    return lengths.new_empty(evidence.shape[0], n, evidence.shape[1])


@_operator("ctc")
def ctc(
    log_probs: Tensor,
    targets: Tensor,
    lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    with_probs: bool,
    per_label: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The losses, the probabilities of CtcBatch.expectations, and each loss's slope for its score."""
    batch = log_probs, targets, lengths, target_lengths
    if found := gpu.attempt("ctc", *batch, blank, with_probs, per_label):
        return tuple(found)
    arrays = _arrays(*batch)
    scores, probs = CtcBatch(blank, *arrays).expectations(with_probs)
    slopes = -1 / arrays[3].clip(1) if per_label else -np.ones(len(scores))
    losses, slopes = scores * slopes, np.where(np.isnan(scores), np.nan, slopes * (scores > -np.inf))
    return _like(losses, log_probs), _like(probs, log_probs), _like(slopes, log_probs)


@ctc.register_fake
def _(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    log_probs, *_, with_probs, _ = arguments
    n_items, n_steps, n_classes = log_probs.shape
    probs = log_probs.new_empty(n_items, n_steps if with_probs else 0, n_classes)
    return log_probs.new_empty(n_items), probs, log_probs.new_empty(n_items)


@_operator("forced_align")
def forced_align(
    log_probs: Tensor, targets: Tensor, lengths: Tensor, target_lengths: Tensor, blank: int
) -> tuple[Tensor, Tensor]:
    batch = log_probs, targets, lengths, target_lengths
    if found := gpu.attempt("forced_align", *batch, blank):
        return tuple(found)
    paths, scores = CtcBatch(blank, *_arrays(*batch)).align()
    return _like(paths, lengths), _like(scores, log_probs)


@forced_align.register_fake
def _(log_probs: Tensor, targets: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return targets.new_empty(log_probs.shape[:2]), log_probs.new_empty(log_probs.shape[0])
