"""CTC in Triton: a program for each item, in float64 logarithms, with the shares of kernels/ctc.py.

WIDTH is a power of two above the longest target.
"""

import triton
import triton.language as tl

_NEVER = tl.constexpr(float("-inf"))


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
    log_probs: tl.tensor,
    item_stride: tl.tensor,
    step_stride: tl.tensor,
    class_stride: tl.tensor,
    blank: tl.tensor,
    BEST: tl.constexpr,
    KEEPS_SHARES: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """targets: (B, places). shares: (B, T, 2, places). ends: (B, 2), the score and the last label's share."""
    item = tl.program_id(0).to(tl.int64)
    places = tl.arange(0, WIDTH)
    n_labels = tl.load(target_lengths + item)
    classes, may_skip = _labels(targets + item * n_places, n_labels, WIDTH)
    blanks = tl.where(places == 0, 0.0, _NEVER).to(tl.float64)
    labels = tl.full([WIDTH], _NEVER, tl.float64)
    for step in range(tl.load(lengths + item)):
        row = log_probs + item * item_stride + step * step_stride
        scores = tl.load(row + classes * class_stride, mask=places < n_labels, other=_NEVER).to(tl.float64)
        before = tl.where(places > 0, tl.gather(labels, tl.maximum(places - 1, 0), 0), _NEVER)
        into_blank, from_label = _sum(before, blanks, BEST)
        into_label, entered = _sum(tl.where(may_skip, into_blank, blanks), labels, BEST)
        blanks = into_blank + tl.load(row + blank * class_stride).to(tl.float64)
        labels = into_label + scores
        if KEEPS_SHARES:
            own = shares + (item * n_steps + step) * 2 * n_places + places
            tl.store(own, from_label, mask=places < n_places)
            tl.store(own + n_places, entered, mask=places < n_places)
    last_label = tl.max(tl.where(places == n_labels - 1, labels, _NEVER), axis=0)
    score, in_label = _sum(last_label, tl.max(tl.where(places == n_labels, blanks, _NEVER), axis=0), BEST)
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
    probs: tl.tensor,
    WIDTH: tl.constexpr,
) -> None:
    """probs: (B, T, places), each label's probability, and in the last place that of all the blanks."""
    item = tl.program_id(0).to(tl.int64)
    places = tl.arange(0, WIDTH)
    length = tl.load(lengths + item)
    n_labels = tl.load(target_lengths + item)
    _, may_skip = _labels(targets + item * n_places, n_labels, WIDTH)
    in_label = tl.load(ends + 2 * item + 1)
    blanks = tl.where(places == n_labels, 1.0 - in_label, 0.0)
    labels = tl.where(places == n_labels - 1, in_label, 0.0)
    for back in range(length):
        row = item * n_steps + length - 1 - back
        found = tl.where(places == n_places - 1, tl.sum(blanks, axis=0), labels)
        tl.store(probs + row * n_places + places, found.to(probs.dtype.element_ty), mask=places < n_places)
        own = shares + row * 2 * n_places + places
        entered = labels * tl.load(own + n_places, mask=places < n_places, other=0.0)
        skipping = tl.where(may_skip, entered, 0.0)
        through = blanks + skipping
        from_label = through * tl.load(own, mask=places < n_places, other=0.0)
        blanks = (through - from_label) + (entered - skipping)
        passed = tl.gather(from_label, tl.minimum(places + 1, WIDTH - 1), 0)
        labels = (labels - entered) + tl.where(places + 1 < WIDTH, passed, 0.0)
