"""Running the kernels for CTC. A loss never waits for the card."""

import torch
from torch import Tensor

from fwdbwd.torch.gpu import ctc_kernels as kernels
from fwdbwd.torch.gpu.launching import launch, width_of

MOST_LABELS = 4095  # that a program can hold
_MOST_ALIGNED = 1 << 27  # steps times labels; for more, the CPU's pruning takes far less memory


def _solved(
    batch: tuple[Tensor, ...], blank: int, per_label: bool, out: Tensor, best: bool
) -> tuple[Tensor, Tensor]:
    """The losses and their slopes. It fills `out` as kernels.backward does, if that has steps."""
    log_probs, (targets, lengths, target_lengths) = batch[0], (each.contiguous() for each in batch[1:])
    n_items, n_steps, n_classes = log_probs.shape
    n_places, looks_back = targets.shape[1] + 1, out.shape[1] > 0
    shares = log_probs.new_empty(n_items, n_steps if looks_back else 1, 2, n_places, dtype=torch.float64)
    losses, slopes, ends = (
        log_probs.new_empty(n_items),
        log_probs.new_empty(n_items),
        shares.new_empty(n_items, 2),
    )
    labels = targets if n_places > 1 else lengths  # an empty tensor has no address
    common = lengths, target_lengths, labels, shares, ends, n_steps, n_places, n_classes, blank
    sizes = {
        "BEST": best,
        "WIDTH": width_of(n_places),
        "num_warps": min(max(width_of(n_places) // 32, 1), 16),
        "num_stages": 1,
    }
    own = losses, slopes, log_probs, *log_probs.stride()
    launch(kernels.forward, n_items, *common, *own, PER_LABEL=per_label, KEEPS_SHARES=looks_back, **sizes)
    if looks_back:
        launch(kernels.backward, n_items, *common, out, **sizes)
    return losses, slopes


def ctc(
    log_probs: Tensor,
    targets: Tensor,
    lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    with_probs: bool,
    per_label: bool,
) -> tuple[Tensor, Tensor, Tensor] | None:
    if not log_probs.numel() or targets.shape[1] > MOST_LABELS:
        return None
    probs = log_probs.new_zeros(len(log_probs), log_probs.shape[1] * with_probs, log_probs.shape[2])
    losses, slopes = _solved((log_probs, targets, lengths, target_lengths), blank, per_label, probs, False)
    return losses, probs, slopes


def forced_align(
    log_probs: Tensor, targets: Tensor, lengths: Tensor, target_lengths: Tensor, blank: int
) -> tuple[Tensor, Tensor] | None:
    """None leaves a refusal to the CPU."""
    if (
        not log_probs.numel()
        or targets.shape[1] > MOST_LABELS
        or targets.numel() * log_probs.shape[1] > _MOST_ALIGNED
    ):
        return None
    paths = lengths.new_full(log_probs.shape[:2], -1)
    losses, _ = _solved((log_probs, targets, lengths, target_lengths), blank, False, paths, True)
    return (paths, -losses) if losses.isfinite().all() else None
