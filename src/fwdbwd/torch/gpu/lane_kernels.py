"""Forward-backward under one matrix in scaled arithmetic, with a chunk of a sequence in each lane.

A step is one product of (LANES, WIDTH) vectors with the matrix. A chunk that does not open its sequence
starts `margin` steps early from a guess, and leaves its edges for the caller to compare with its neighbours'.

The guard is that of kernels/scaled.py. Each total and each prediction is at least FLOOR, or a prediction is 0
because no possible state leads there. Underflow has then changed nothing by as much as rounding has.
"""

import triton
import triton.language as tl

from fwdbwd.torch.gpu.rows import NEVER

LANES = tl.constexpr(16)
FLOOR = tl.constexpr(1e-130)


@triton.jit
def _chunks(
    lengths: tl.tensor, n_lanes: tl.tensor, n_chunks: tl.tensor, chunk: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Each lane's number, its item, that item's length, and its own steps start..stop."""
    lanes = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)
    items = lanes // n_chunks
    length = tl.load(lengths + items, mask=lanes < n_lanes, other=0)
    start = lanes % n_chunks * chunk
    return lanes, items, length, start, tl.where(start < length, tl.minimum(start + chunk, length), 0)


@triton.jit
def _square(
    matrix: tl.tensor, row_stride: tl.tensor, column_stride: tl.tensor, size: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    states = tl.arange(0, WIDTH)
    inside = (states[:, None] < size) & (states[None, :] < size)
    return tl.load(
        matrix + states[:, None] * row_stride + states[None, :] * column_stride, mask=inside, other=0.0
    )


@triton.jit
def forward(
    lengths: tl.tensor,
    n_lanes: tl.tensor,
    n_chunks: tl.tensor,
    chunk: tl.tensor,
    margin: tl.tensor,
    n_steps: tl.tensor,
    size: tl.tensor,
    matrix: tl.tensor,
    filtered: tl.tensor,
    edges: tl.tensor,
    initial: tl.tensor,
    evidence: tl.tensor,
    final: tl.tensor,
    scores: tl.tensor,
    WIDTH: tl.constexpr,
) -> None:
    """matrix: at most 1, and 0 only where it truly is. initial, final: (B, K) logarithms, at most 0.

    edges: (lanes, 2, K), the vectors before a chunk's first step and at its last. scores: NaN if unproven.
    """
    lanes, items, length, start, stop = _chunks(lengths, n_lanes, n_chunks, chunk)
    if tl.max(stop, axis=0) > 0:
        states = tl.arange(0, WIDTH)[None, :]
        is_real = states < size
        is_own = (stop > 0)[:, None] & is_real
        moves = _square(matrix, size, 1, size, WIDTH)
        has_zeros = tl.sum(tl.sum(tl.where(moves > 0, 1, 0), axis=0), axis=0) < size * size
        alpha = tl.zeros([LANES, WIDTH], tl.float64) + tl.where(is_real, 1.0, 0.0)
        possible = alpha
        score, failures = tl.zeros([LANES], tl.float64), tl.zeros([LANES], tl.int32)
        for offset in range(-margin, tl.max(stop - start, axis=0)):
            step = start + offset
            is_live = ((step >= 0) & (step < stop))[:, None] & is_real
            opens, closes = (step == 0)[:, None], (step == length - 1)[:, None]
            places = (items * n_steps + step)[:, None] * size + states
            logs = tl.load(evidence + places, mask=is_live, other=NEVER).to(tl.float64)
            top = tl.max(logs, axis=1)
            logs -= top[:, None]
            logs += tl.load(initial + items[:, None] * size + states, mask=is_live & opens, other=0.0)
            logs += tl.load(final + items[:, None] * size + states, mask=is_live & closes, other=0.0)
            prior = tl.where(opens, 1.0, tl.dot(alpha, moves, out_dtype=tl.float64))
            reach = prior * 0 + tl.where(is_real, 1.0, 0.0)
            if has_zeros:
                reach = tl.dot(possible, moves, out_dtype=tl.float64)
            is_reached = tl.where(opens, 1.0, reach) > 0
            joint = prior * tl.exp(logs)
            total = tl.sum(joint, axis=1)
            least = tl.min(tl.where(is_reached, prior, 1.0), axis=1)
            failures |= tl.where((step < 0) | (step >= stop) | ((total >= FLOOR) & (least >= FLOOR)), 0, 1)
            alpha = tl.where(is_live, joint * (1.0 / total)[:, None], alpha)
            possible = tl.where(is_reached & (logs > NEVER), 1.0, 0.0).to(tl.float64)
            if offset >= 0:
                tl.store(filtered + places, alpha, mask=is_live)
                score += tl.where(step < stop, top + tl.log(total), 0.0)
            if offset == -1:
                tl.store(edges + 2 * lanes[:, None] * size + states, alpha, mask=is_own)
        tl.store(edges + (2 * lanes[:, None] + 1) * size + states, alpha, mask=is_own)
        tl.store(scores + lanes, tl.where(failures > 0, float("nan"), score), mask=stop > 0)


@triton.jit
def backward(
    lengths: tl.tensor,
    n_lanes: tl.tensor,
    n_chunks: tl.tensor,
    chunk: tl.tensor,
    margin: tl.tensor,
    n_steps: tl.tensor,
    size: tl.tensor,
    matrix: tl.tensor,
    filtered: tl.tensor,
    edges: tl.tensor,
    probs: tl.tensor,
    ratios: tl.tensor,
    COUNTING: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """From the filtered probabilities alone. ratios[t]: the smoothed over the predicted ones of step t + 1.

    edges: (lanes, 2, K), the probabilities of a chunk's first step, and those assumed after its last.
    """
    lanes, items, length, start, stop = _chunks(lengths, n_lanes, n_chunks, chunk)
    if tl.max(stop, axis=0) > 0:
        states = tl.arange(0, WIDTH)[None, :]
        is_own = (stop > 0)[:, None] & (states < size)
        moves, back = _square(matrix, size, 1, size, WIDTH), _square(matrix, 1, size, size, WIDTH)
        last = tl.minimum(stop + margin, length) - 1
        reach = tl.max(tl.where(stop > 0, last - start, 0), axis=0)
        later = tl.zeros([LANES, WIDTH], tl.float64)
        for done in range(reach + 1):
            step = start + reach - done
            is_live = (step <= last)[:, None] & is_own
            places = (items * n_steps + step)[:, None] * size + states
            alpha = tl.load(filtered + places, mask=is_live, other=0.0)
            ratio = tl.where(later > 0, later / tl.dot(alpha, moves, out_dtype=tl.float64), 0.0)
            later = alpha * tl.where((step == last)[:, None], 1.0, tl.dot(ratio, back, out_dtype=tl.float64))
            is_written = (step < stop)[:, None] & is_own
            tl.store(probs + places, later.to(probs.dtype.element_ty), mask=is_written)
            if COUNTING:
                tl.store(ratios + places, ratio, mask=is_written)
            tl.store(
                edges + (2 * lanes[:, None] + 1) * size + states, later, mask=(step == stop)[:, None] & is_own
            )
        tl.store(edges + 2 * lanes[:, None] * size + states, later, mask=is_own)
