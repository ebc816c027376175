"""Forward-backward in logarithms, with a program for each sequence. It is right for every input.

The arithmetic is that of kernels/lattices.py. A stride of 0 makes one item serve for all. `logs` is
(B, T, K) scratch, for the filtered logarithms with a largest of 0.
"""

import triton
import triton.language as tl

from fwdbwd.inference.precision import HUGE
from fwdbwd.torch.gpu.rows import (
    MOST_HELD,
    NEVER,
    block_rows,
    block_terms,
    exponentiated,
    finite,
    load_matrix,
    load_row,
    prior_by_blocks,
    store_matrix,
    store_row,
    weighed,
)

_LOG_TRUSTED = tl.constexpr(-290.0)
_HUGE = tl.constexpr(HUGE)
_SCAN = tl.constexpr(256)


@triton.jit
def _shares(
    logs: tl.tensor,
    matrix: tl.tensor,
    common: tl.tensor,
    common_peaks: tl.tensor,
    size: tl.tensor,
    CONSTANT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The terms of a move, their sum for each state, and the logarithm of what they were divided by."""
    terms = common
    totals = common_peaks
    peaks = common_peaks
    is_trusted = False
    if CONSTANT:
        terms = tl.exp(logs)[:, None] * common
        totals = tl.sum(terms, axis=0)
        least = tl.min(tl.where(common_peaks > NEVER, totals, 1.0), axis=0)
        is_trusted = tl.log(least) > _LOG_TRUSTED
    if not is_trusted:
        terms, peaks = exponentiated(logs[:, None] + load_matrix(matrix, size, WIDTH))
        totals = tl.sum(terms, axis=0)
    return terms, totals, peaks


@triton.jit
def _n_unsound(address: tl.tensor, count: tl.tensor) -> tl.tensor:
    """How many of some numbers are NaN or +inf."""
    found = tl.zeros([_SCAN], tl.int32)
    for first in range(0, count, _SCAN):
        places = first + tl.arange(0, _SCAN)
        found += tl.where(tl.load(address + places, mask=places < count, other=0.0) < float("inf"), 0, 1)
    return tl.sum(found, axis=0)


@triton.jit
def _is_blurred(shift: tl.tensor, prior: tl.tensor, scores: tl.tensor) -> tl.tensor:
    """Whether every path crosses a term beside which a float cannot tell them apart."""
    return (shift > NEVER) & (tl.abs(shift - tl.max(tl.where(prior > NEVER, scores, NEVER), axis=0)) > _HUGE)


@triton.jit
def _forward(
    initial: tl.tensor,
    matrices: tl.tensor,
    evidence: tl.tensor,
    final: tl.tensor,
    logs: tl.tensor,
    length: tl.tensor,
    size: tl.tensor,
    CONSTANT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The score, the probabilities of the last step, and whether those have lost their digits."""
    if WIDTH <= MOST_HELD:
        common, common_peaks = exponentiated(load_matrix(matrices, size, WIDTH))
    prior = load_row(initial, size, WIDTH)
    now, score, is_blurred = prior, tl.zeros([], tl.float64), length < 0
    for step in range(length):
        scores = load_row(evidence + step * size, size, WIDTH)
        now, shift = weighed(prior, scores)
        store_row(logs + step * size, now, size, WIDTH)
        score += shift
        is_blurred |= _is_blurred(shift, prior, scores)
        if step + 1 < length:
            own = matrices if CONSTANT else matrices + step * size * size
            if WIDTH <= MOST_HELD:
                _, totals, peaks = _shares(now, own, common, common_peaks, size, CONSTANT, WIDTH)
                prior = tl.log(totals) + peaks
            else:
                prior = prior_by_blocks(logs + step * size, own, size, False, WIDTH)
    ends = load_row(final, size, WIDTH)
    last, gain = weighed(now, ends)
    total = tl.sum(tl.exp(last), axis=0)
    return score + gain + tl.log(total), tl.exp(last) / total, is_blurred | _is_blurred(gain, now, ends)


@triton.jit
def _back_by_blocks(
    logs: tl.tensor,
    matrix: tl.tensor,
    later: tl.tensor,
    moves: tl.tensor,
    size: tl.tensor,
    COUNTING: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """A step's probabilities, which take the place of its logs. It adds to the moves."""
    prior = finite(prior_by_blocks(logs, matrix, size, False, WIDTH))
    states = tl.arange(0, WIDTH)
    for first in range(0, size, block_rows(WIDTH)):
        sources = first + tl.arange(0, block_rows(WIDTH)).to(tl.int64)
        flows = tl.exp(block_terms(logs, matrix, first, size, WIDTH) - prior[None, :]) * later[None, :]
        tl.debug_barrier()
        tl.store(logs + sources, tl.sum(flows, axis=1), mask=sources < size)
        if COUNTING:
            inside = (sources[:, None] < size) & (states[None, :] < size)
            cells = moves + sources[:, None] * size + states[None, :]
            tl.store(cells, (tl.load(cells, mask=inside) + flows).to(moves.dtype.element_ty), mask=inside)
    tl.debug_barrier()
    found = tl.load(logs + states, mask=states < size, other=0.0)
    return found / tl.sum(found, axis=0)


@triton.jit
def _backward(
    matrices: tl.tensor,
    logs: tl.tensor,
    later: tl.tensor,
    probs: tl.tensor,
    moves: tl.tensor,
    length: tl.tensor,
    size: tl.tensor,
    CONSTANT: tl.constexpr,
    COUNTING: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    if WIDTH <= MOST_HELD:
        common, common_peaks = exponentiated(load_matrix(matrices, size, WIDTH))
        counts = tl.zeros([WIDTH, WIDTH], tl.float64)
    store_row(probs + (length - 1) * size, later, size, WIDTH)
    for back in range(length - 1):
        step = length - 2 - back
        cell = 0 if CONSTANT else step * size * size
        if WIDTH <= MOST_HELD:
            now = load_row(logs + step * size, size, WIDTH)
            terms, totals, _ = _shares(now, matrices + cell, common, common_peaks, size, CONSTANT, WIDTH)
            flows = terms * tl.where(later > 0, later / totals, 0.0)[None, :]
            later = tl.sum(flows, axis=1)
            if COUNTING:
                if CONSTANT:
                    counts += flows
                else:
                    store_matrix(moves + cell, flows, size, WIDTH)
        else:
            later = _back_by_blocks(
                logs + step * size, matrices + cell, later, moves + cell, size, COUNTING, WIDTH
            )
        store_row(probs + step * size, later, size, WIDTH)
    if COUNTING and CONSTANT and WIDTH <= MOST_HELD:
        store_matrix(moves, counts, size, WIDTH)


@triton.jit
def whole(
    lengths: tl.tensor,
    initial: tl.tensor,
    initial_stride: tl.tensor,
    transition: tl.tensor,
    transition_stride: tl.tensor,
    evidence: tl.tensor,
    final: tl.tensor,
    final_stride: tl.tensor,
    n_steps: tl.tensor,
    size: tl.tensor,
    are_done: tl.tensor,
    logs: tl.tensor,
    scores: tl.tensor,
    probs: tl.tensor,
    moves: tl.tensor,
    CONSTANT: tl.constexpr,
    SKIPS: tl.constexpr,
    LOOKS_BACK: tl.constexpr,
    COUNTING: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """probs and moves are zeros. Whatever the CPU would refuse scores NaN. SKIPS: those that are done."""
    item = tl.program_id(0).to(tl.int64)
    is_wanted = item >= 0
    if SKIPS:
        is_wanted = tl.load(are_done + item) == 0
    if is_wanted:
        given = tl.load(lengths + item)
        length = tl.where((given >= 0) & (given <= n_steps), given, 0)
        starts, ends = initial + item * initial_stride, final + item * final_stride
        matrices, first = transition + item * transition_stride, item * n_steps * size
        n_matrices = tl.minimum(length - 1, 1) if CONSTANT else length - 1
        n_unsound = _n_unsound(starts, size) + _n_unsound(matrices, n_matrices * size * size)
        n_unsound += _n_unsound(evidence + first, length * size) + _n_unsound(ends, size)
        score, last, is_blurred = _forward(
            starts, matrices, evidence + first, ends, logs + first, length, size, CONSTANT, WIDTH
        )
        is_spoilt = (n_unsound > 0) | (given != length) | (score == float("inf"))
        if LOOKS_BACK:
            is_spoilt |= is_blurred & (score > NEVER) & (length > 0)
        score = tl.where(is_spoilt, float("nan"), tl.where(length > 0, score, 0.0))
        tl.store(scores + item, score)
        if LOOKS_BACK:
            tl.debug_barrier()
            if (length > 0) & (score > NEVER):
                own = moves + item * size * size * (1 if CONSTANT else n_steps - 1)
                _backward(
                    matrices, logs + first, last, probs + first, own, length, size, CONSTANT, COUNTING, WIDTH
                )
