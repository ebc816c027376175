"""Running the kernels for CTC. Only flags come back to the host."""

import torch
import triton
from torch import Tensor

from fwdbwd.inference.precision import HUGE
from fwdbwd.torch.gpu import ctc_kernels as kernels
from fwdbwd.torch.gpu.launching import doubles, launch

MOST_LABELS = 4095


def _solved(
    log_probs: Tensor,
    targets: Tensor,
    lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    best: bool,
    looks_back: bool,
) -> tuple[Tensor, Tensor, Tensor] | None:
    """The scores, the class of each place (B, S + 1), and its probabilities (B, T or 0, S + 1)."""
    n_items, n_steps, n_classes = log_probs.shape
    n_places = targets.shape[1] + 1
    if not log_probs.numel() or targets.shape[1] > MOST_LABELS:
        return None
    is_label = torch.arange(n_places, device=targets.device) < target_lengths[:, None]
    classes = torch.nn.functional.pad(targets, (0, 1)).where(is_label, blank).contiguous()
    is_padding = torch.arange(n_steps, device=targets.device) >= lengths[:, None]
    conditions = [
        (lengths >= 0) & (lengths <= n_steps),
        (target_lengths >= 0) & (target_lengths < n_places),
        (classes >= 0) & (classes < n_classes) & ((classes != blank) == is_label),
        (log_probs.amax(dim=2) < torch.inf) | is_padding,
    ]
    if not torch.stack([each.all() for each in conditions]).all():
        return None
    shares = log_probs.new_empty(n_items, n_steps if looks_back else 1, 2, n_places, dtype=torch.float64)
    ends = doubles(log_probs, n_items, 2)
    common = target_lengths.contiguous(), classes, shares, ends, n_steps, n_places
    width = max(triton.next_power_of_2(n_places), 2)
    sizes = {"WIDTH": width, "num_warps": min(max(width // 32, 1), 16)}
    flags = {"BEST": best, "KEEPS_SHARES": looks_back}
    launch(
        kernels.forward,
        n_items,
        lengths.contiguous(),
        *common,
        log_probs,
        *log_probs.stride(),
        blank,
        **flags,
        **sizes,
    )
    scores = ends[:, 0]
    if looks_back and (scores.isfinite() & (scores.abs() > HUGE)).any():
        return None
    probs = log_probs.new_zeros(n_items, n_steps if looks_back else 0, n_places)
    if looks_back:
        launch(kernels.backward, n_items, lengths * (scores > -torch.inf), *common, probs, **sizes)
    return scores.to(log_probs.dtype).contiguous(), classes, probs


def ctc(
    log_probs: Tensor, targets: Tensor, lengths: Tensor, target_lengths: Tensor, blank: int, with_probs: bool
) -> tuple[Tensor, Tensor] | None:
    if not (found := _solved(log_probs, targets, lengths, target_lengths, blank, False, with_probs)):
        return None
    scores, classes, by_place = found
    probs = by_place.new_zeros(*by_place.shape[:2], log_probs.shape[2])
    return scores, probs.scatter_add_(2, classes[:, None].expand(by_place.shape), by_place)


def forced_align(
    log_probs: Tensor, targets: Tensor, lengths: Tensor, target_lengths: Tensor, blank: int
) -> tuple[Tensor, Tensor] | None:
    found = _solved(log_probs, targets, lengths, target_lengths, blank, True, True)
    if not found or not found[0].isfinite().all():
        return None
    scores, classes, by_place = found
    chosen, places = by_place.max(dim=2)
    return classes.gather(1, places).where(chosen > 0, -1), scores
