"""Forward-backward on a GPU: a block for each chunk of each sequence, and a thread for each state.

The arithmetic is that of logspace.py, so nothing can underflow. The joins are those of sweep.py: chunks
start from a guess, then run again from their neighbour's end until they meet their previous run.

matrix: (3, K, K), from row to column: plain weights of at most 1, then their m, then their e.
filtered: (B, T, 2, K) wide numbers. Block n has chunk n % chunks of sequence n // chunks.
"""

import math
from typing import Any

import numpy as np
from numba import cuda

from fwdbwd.kernels.elementary import LN2, LN2_HIGH, LN2_LOW
from fwdbwd.kernels.sweep import JOIN_TOLERANCE

MAX_STATES = 256
_TRUSTED, _NEGLIGIBLE = 1e-250, 1e-200
_M, _E, _PLAIN, _SPARE, _RATIO, _SHIFT = range(6)  # the rows of a block's shared memory

Array = Any


@cuda.jit(device=True)
def _scaled(value: float, exponent: float) -> float:
    return math.ldexp(value, int(min(exponent, 1000.0))) if exponent > -1000 else 0.0


@cuda.jit(device=True)
def _largest(shared: Array, n: int, own: float) -> float:
    """The largest of all threads' values."""
    shared[_SPARE, cuda.threadIdx.x] = own
    cuda.syncthreads()
    largest = -math.inf
    for k in range(n):
        largest = max(largest, shared[_SPARE, k])
    cuda.syncthreads()
    return largest


@cuda.jit(device=True)
def _publish(shared: Array, m: float, e: float) -> None:
    """Let all threads see this one's wide number."""
    k = cuda.threadIdx.x
    cuda.syncthreads()
    shared[_M, k], shared[_E, k], shared[_PLAIN, k] = m, e, _scaled(m, e)
    cuda.syncthreads()


@cuda.jit(device=True)
def _predicted(shared: Array, n: int, matrix: Array) -> tuple[float, float]:
    """This thread's entry of the published vector times the matrix. e is 0 if the plain sum will do."""
    j, total, peak = cuda.threadIdx.x, 0.0, -math.inf
    for i in range(n):
        total += shared[_PLAIN, i] * matrix[0, i, j]
    if total >= _TRUSTED:
        return total, 0.0
    total = 0.0
    for i in range(n):
        peak = max(peak, shared[_E, i] + matrix[2, i, j])
    if peak > -math.inf:
        for i in range(n):
            total += _scaled(shared[_M, i] * matrix[1, i, j], shared[_E, i] + matrix[2, i, j] - peak)
    return total, peak


@cuda.jit(device=True)
def _weighed(m: float, e: float, log_evidence: float) -> tuple[float, float]:
    """(m, e) times exp(log_evidence), which is at most 1."""
    if m == 0 or log_evidence == -math.inf:
        return 0.0, -math.inf
    if log_evidence < -1e15:  # it has no digits left for a mantissa
        whole, rest = log_evidence / LN2, 0.0
    else:
        whole = float(math.floor(log_evidence / LN2 + 0.5))
        rest = log_evidence - whole * LN2_HIGH - whole * LN2_LOW
    m, gained = math.frexp(m * math.exp(rest))
    return m, whole + (e + gained)


@cuda.jit(device=True)
def _chunk_of(lengths: Array, size: int, chunks: int) -> tuple[int, int, int]:
    sequence, start = cuda.blockIdx.x // chunks, cuda.blockIdx.x % chunks * size
    return sequence, start, min(start + size, lengths[sequence])


@cuda.jit
def forward(
    lengths: Array,
    size: int,
    chunks: int,
    matrix: Array,
    initial: Array,
    log_evidence: Array,
    rerun: bool,
    ends: Array,
    filtered: Array,
    log_scales: Array,
    unsettled: Array,
) -> None:
    """Filter each chunk. ends: (B, chunks, 2, K), each chunk's last filtered row from the run before.

    log_scales: (B, T), -inf where the data is impossible and NaN where it is invalid. unsettled[0] is set
    if a rerun changed a row that another chunk starts from.
    """
    shared = cuda.shared.array((6, MAX_STATES), np.float64)
    k, n = cuda.threadIdx.x, log_evidence.shape[2]
    sequence, start, stop = _chunk_of(lengths, size, chunks)
    if start >= stop or (rerun and start == 0):
        return
    m, e = (initial[0, k], initial[1, k]) if start == 0 else (1.0, 0.0)
    if rerun:
        _publish(shared, ends[sequence, start // size - 1, 0, k], ends[sequence, start // size - 1, 1, k])
        m, e = _predicted(shared, n, matrix)
    for t in range(start, stop):
        evidence = float(log_evidence[sequence, t, k])
        top = _largest(shared, n, math.inf if not evidence < math.inf else evidence if m > 0 else -math.inf)
        m, e = _weighed(m, e, evidence - top if abs(top) < math.inf else -math.inf)
        peak, total = _largest(shared, n, e), 0.0
        e = e - peak if m > 0 else e
        _publish(shared, m, e)
        for i in range(n):
            total += shared[_PLAIN, i]
        if k == 0:
            scale = top + peak * LN2 + math.log(total) if total > 0 else -math.inf
            log_scales[sequence, t] = math.nan if top == math.inf else scale
        factor = 1 / total if total > 0 else 0.0
        m *= factor
        if rerun:
            old_m, old_e = filtered[sequence, t, 0, k], filtered[sequence, t, 1, k]
            gap = max(min(old_e - e, 64.0), -64.0) if m > 0 and old_m > 0 else 0.0
            if cuda.syncthreads_and(1 if abs(_scaled(old_m, gap) - m) <= JOIN_TOLERANCE * m else 0):
                return
        filtered[sequence, t, 0, k], filtered[sequence, t, 1, k] = m, e
        m, e = _predicted(shared, n, matrix)
        m *= factor
    if rerun and stop < lengths[sequence]:
        unsettled[0] = 1


@cuda.jit
def backward(
    lengths: Array,
    size: int,
    chunks: int,
    matrix: Array,
    filtered: Array,
    rerun: bool,
    counting: bool,
    starts: Array,
    probs: Array,
    pairs: Array,
    unsettled: Array,
) -> None:
    """Smooth each chunk into probs, (B, T, K). starts: (B, chunks, K), each chunk's first row from before.

    counting: run the whole chunk, and add the moves out of its rows to pairs[block, to, from].
    """
    shared = cuda.shared.array((6, MAX_STATES), np.float64)
    k, n = cuda.threadIdx.x, probs.shape[2]
    sequence, start, stop = _chunk_of(lengths, size, chunks)
    continued = rerun and stop < lengths[sequence]
    if start >= stop or (rerun and not continued and not counting):
        return
    if continued:
        later = starts[sequence, start // size + 1, k]
    else:
        stop -= 1
        later = _scaled(filtered[sequence, stop, 0, k], filtered[sequence, stop, 1, k])
        probs[sequence, stop, k] = later
    for t in range(stop - 1, start - 1, -1):
        m, e = filtered[sequence, t, 0, k], filtered[sequence, t, 1, k]
        _publish(shared, m, e)
        predicted, shift = _predicted(shared, n, matrix)
        shared[_RATIO, k] = later / predicted if later > 0 and predicted > 0 else 0.0
        shared[_SHIFT, k], shared[_SPARE, k] = shift, later
        cuda.syncthreads()
        total = later = 0.0
        for j in range(n):
            total += shared[_SPARE, j]
            if shared[_RATIO, j] > 0:
                if shared[_SHIFT, j] == 0:
                    share = shared[_PLAIN, k] * matrix[0, k, j] * shared[_RATIO, j]
                else:
                    exponent = e + matrix[2, k, j] - shared[_SHIFT, j]
                    share = _scaled(m * matrix[1, k, j], exponent) * shared[_RATIO, j]
                later += share
                if counting:
                    pairs[cuda.blockIdx.x, j, k] += share
        later = later / total if total > 0 else 0.0  # keeps rounding from piling up
        close = abs(probs[sequence, t, k] - later) <= JOIN_TOLERANCE * later + _NEGLIGIBLE
        if rerun and not counting and cuda.syncthreads_and(1 if close else 0):
            return
        probs[sequence, t, k] = later
    if rerun and start > 0:
        unsettled[0] = 1
