"""CTC in Triton: a program for each item, in float64 logarithms, with the shares of kernels/ctc.py.

WIDTH is a power of two above the longest target.
"""

import triton
import triton.language as tl

from fwdbwd.inference.precision import HUGE

_NEVER = tl.constexpr(float("-inf"))
_HUGE = tl.constexpr(HUGE)


@triton.jit
def _sum(a: tl.tensor, b: tl.tensor, BEST: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Of two logarithms, or the larger if BEST; with the share that a has in it."""
    top = tl.maximum(a, b)
    if BEST:
        total = top
        share = tl.where(a > b, 1.0, 0.0).to(tl.float64)
    else:
        smaller = tl.where(top > _NEVER, tl.exp(tl.minimum(a, b) - top), 0.0)
        total = top + tl.log(1.0 + smaller)
        share = tl.where(a > b, 1.0, smaller) / (1.0 + smaller)
    return total, share


@triton.jit
def _labels(targets: tl.tensor, n_labels: tl.tensor, WIDTH: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The class in each place, and whether it may follow the label before it with no blank between."""
    places = tl.arange(0, WIDTH)
    labels = tl.load(targets + places, mask=places < n_labels, other=0)
    before = tl.load(targets + places - 1, mask=(places > 0) & (places < n_labels), other=0)
    return labels, (labels != before) & (places > 0)


@triton.jit
def forward(
    lengths: tl.tensor,
    target_lengths: tl.tensor,
    targets: tl.tensor,
    shares: tl.tensor,
    ends: tl.tensor,
    n_steps: tl.tensor,
    n_places: tl.tensor,
    n_classes: tl.tensor,
    blank: tl.tensor,
    losses: tl.tensor,
    slopes: tl.tensor,
    log_probs: tl.tensor,
    item_stride: tl.tensor,
    step_stride: tl.tensor,
    class_stride: tl.tensor,
    PER_LABEL: tl.constexpr,
    BEST: tl.constexpr,
    KEEPS_SHARES: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """targets: (B, places - 1). shares: (B, T, 2, places).

    ends: (B, 2), the score and the last label's share. Whatever the CPU would refuse scores NaN.
    """
    item = tl.program_id(0).to(tl.int64)
    places = tl.arange(0, WIDTH)
    length, n_labels = tl.load(lengths + item), tl.load(target_lengths + item)
    is_sound = (length >= 0) & (length <= n_steps) & (n_labels >= 0) & (n_labels < n_places)
    n_labels = tl.where(is_sound, n_labels, 0)
    classes, may_skip = _labels(targets + item * (n_places - 1), n_labels, WIDTH)
    is_foreign = (places < n_labels) & ((classes < 0) | (classes >= n_classes) | (classes == blank))
    is_sound &= tl.max(tl.where(is_foreign, 1, 0), axis=0) == 0
    spoilt = tl.zeros([WIDTH], tl.int32)
    blanks = tl.where(places == 0, 0.0, _NEVER).to(tl.float64)
    labels = tl.full([WIDTH], _NEVER, tl.float64)
    for step in range(tl.where(is_sound, length, 0)):
        row = log_probs + item * item_stride + step * step_stride
        scores = tl.load(row + classes * class_stride, mask=places < n_labels, other=_NEVER).to(tl.float64)
        before = tl.where(places > 0, tl.gather(labels, tl.maximum(places - 1, 0), 0), _NEVER)
        into_blank, from_label = _sum(before, blanks, BEST)
        into_label, entered = _sum(tl.where(may_skip, into_blank, blanks), labels, BEST)
        of_blank = tl.load(row + blank * class_stride).to(tl.float64)
        spoilt |= tl.where(scores + of_blank < float("inf"), 0, 1)
        blanks = into_blank + of_blank
        labels = into_label + scores
        if KEEPS_SHARES:
            own = shares + (item * n_steps + step) * 2 * n_places + places
            tl.store(own, from_label, mask=places < n_places)
            tl.store(own + n_places, entered, mask=places < n_places)
    last_label = tl.max(tl.where(places == n_labels - 1, labels, _NEVER), axis=0)
    score, in_label = _sum(last_label, tl.max(tl.where(places == n_labels, blanks, _NEVER), axis=0), BEST)
    is_sound &= (tl.max(spoilt, axis=0) == 0) & (score < float("inf"))
    if KEEPS_SHARES:
        is_sound &= (score == _NEVER) | (tl.abs(score) <= _HUGE)
    score = tl.where(is_sound, score, float("nan"))
    slope = -1.0 / (tl.maximum(n_labels, 1) if PER_LABEL else n_labels * 0 + 1).to(tl.float64)
    tl.store(losses + item, score * slope)
    tl.store(slopes + item, tl.where(is_sound, tl.where(score > _NEVER, slope, 0.0), float("nan")))
    tl.store(ends + 2 * item, score)
    tl.store(ends + 2 * item + 1, in_label)


@triton.jit
def backward(
    lengths: tl.tensor,
    target_lengths: tl.tensor,
    targets: tl.tensor,
    shares: tl.tensor,
    ends: tl.tensor,
    n_steps: tl.tensor,
    n_places: tl.tensor,
    n_classes: tl.tensor,
    blank: tl.tensor,
    out: tl.tensor,
    BEST: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """out: (B, T, C) zeros, for each class's probability; or if BEST (B, T), for the class of each step."""
    item = tl.program_id(0).to(tl.int64)
    places = tl.arange(0, WIDTH)
    is_possible = tl.load(ends + 2 * item) > _NEVER
    length = tl.where(is_possible, tl.load(lengths + item), 0)
    n_labels = tl.where(is_possible, tl.load(target_lengths + item), 0)
    classes, may_skip = _labels(targets + item * (n_places - 1), n_labels, WIDTH)
    in_label = tl.load(ends + 2 * item + 1)
    blanks = tl.where(places == n_labels, 1.0 - in_label, 0.0)
    labels = tl.where(places == n_labels - 1, in_label, 0.0)
    for back in range(length):
        row = item * n_steps + length - 1 - back
        if BEST:
            tl.store(out + row, blank + tl.sum(tl.where(labels > 0, classes - blank, 0), axis=0))
        else:
            found = labels.to(out.dtype.element_ty)
            tl.atomic_add(
                out + row * n_classes + classes, found, mask=(places < n_labels) & (found > 0), sem="relaxed"
            )
            tl.store(out + row * n_classes + blank, tl.sum(blanks, axis=0))
        own = shares + row * 2 * n_places + places
        entered = labels * tl.load(own + n_places, mask=places < n_places, other=0.0)
        skipping = tl.where(may_skip, entered, 0.0)
        through = blanks + skipping
        from_label = through * tl.load(own, mask=places < n_places, other=0.0)
        blanks = (through - from_label) + (entered - skipping)
        passed = tl.gather(from_label, tl.minimum(places + 1, WIDTH - 1), 0)
        labels = (labels - entered) + tl.where(places + 1 < WIDTH, passed, 0.0)
