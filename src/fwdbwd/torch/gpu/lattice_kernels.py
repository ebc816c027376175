"""Forward-backward and Viterbi in Triton: a program for each chunk of each sequence, all in float64.

The arithmetic is that of kernels/lattices.py. A chunk that does not open its sequence starts `margin` steps
early from a guess, and records what it assumed at its edge, for the host to check against its neighbour.

Arrays are contiguous. A stride of 0 makes one item serve for all. `logs` is (B, T, K): the filtered
logarithms, with a largest of 0. WIDTH is K, padded to a power of two.
"""

import triton
import triton.language as tl

_LOG_TRUSTED = tl.constexpr(-290.0)
_NEVER = tl.constexpr(float("-inf"))


@triton.jit
def _row(address: tl.tensor, size: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    states = tl.arange(0, WIDTH)
    return tl.load(address + states, mask=states < size, other=_NEVER).to(tl.float64)


@triton.jit
def _matrix(address: tl.tensor, size: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    states = tl.arange(0, WIDTH)
    inside = (states[:, None] < size) & (states[None, :] < size)
    return tl.load(address + states[:, None] * size + states[None, :], mask=inside, other=_NEVER).to(
        tl.float64
    )


@triton.jit
def _store_row(address: tl.tensor, values: tl.tensor, size: tl.tensor, WIDTH: tl.constexpr) -> None:
    states = tl.arange(0, WIDTH)
    tl.store(address + states, values.to(address.dtype.element_ty), mask=states < size)


@triton.jit
def _store_matrix(address: tl.tensor, values: tl.tensor, size: tl.tensor, WIDTH: tl.constexpr) -> None:
    states = tl.arange(0, WIDTH)
    inside = (states[:, None] < size) & (states[None, :] < size)
    tl.store(
        address + states[:, None] * size + states[None, :], values.to(address.dtype.element_ty), mask=inside
    )


@triton.jit
def _finite(peaks: tl.tensor) -> tl.tensor:
    return tl.where(peaks > _NEVER, peaks, 0.0)


@triton.jit
def _weighed(prior: tl.tensor, scores: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """prior + scores, less its largest; and that largest."""
    top = tl.max(prior + scores, axis=0)
    logs = prior + (scores - _finite(top))
    rest = _finite(tl.max(logs, axis=0))
    return logs - rest, top + rest


@triton.jit
def _exponentiated(terms: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Each term into a state over the largest, and those largest."""
    peaks = tl.max(terms, axis=0)
    return tl.exp(terms - _finite(peaks)[None, :]), peaks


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
        least = tl.min(tl.where(common_peaks > _NEVER, totals, 1.0), axis=0)
        is_trusted = tl.log(least) > _LOG_TRUSTED
    if not is_trusted:
        terms, peaks = _exponentiated(logs[:, None] + _matrix(matrix, size, WIDTH))
        totals = tl.sum(terms, axis=0)
    return terms, totals, peaks


@triton.jit
def _chunk(
    lengths: tl.tensor, chunk_steps: tl.tensor, n_chunks: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """This program's item, that item's length, and the steps start..stop that are its to write."""
    program = tl.program_id(0).to(tl.int64)
    item = program // n_chunks
    length = tl.load(lengths + item)
    start = (program % n_chunks) * chunk_steps
    return item, length, start, tl.minimum(start + chunk_steps, length)


@triton.jit
def forward(
    lengths: tl.tensor,
    transition: tl.tensor,
    item_stride: tl.tensor,
    logs: tl.tensor,
    n_steps: tl.tensor,
    size: tl.tensor,
    chunk_steps: tl.tensor,
    n_chunks: tl.tensor,
    margin: tl.tensor,
    initial: tl.tensor,
    evidence: tl.tensor,
    scores: tl.tensor,
    assumed: tl.tensor,
    CONSTANT: tl.constexpr,
    BEST: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """initial: (B, K).

    scores: (B, chunks). assumed: (B, chunks, K), the logs of the step before each chunk.
    """
    item, length, start, stop = _chunk(lengths, chunk_steps, n_chunks)
    if start < length:
        program = tl.program_id(0).to(tl.int64)
        matrices = transition + item * item_stride
        matrix = _matrix(matrices, size, WIDTH)
        common, common_peaks = _exponentiated(matrix)
        first = tl.maximum(start - margin, 0)
        guess = tl.where(tl.arange(0, WIDTH) < size, 0.0, _NEVER).to(tl.float64)
        prior = tl.where(first == 0, _row(initial + item * size, size, WIDTH), guess)
        score = tl.zeros([], tl.float64)
        for step in range(first, stop):
            place = (item * n_steps + step) * size
            now, shift = _weighed(prior, _row(evidence + place, size, WIDTH))
            if step >= start:
                _store_row(logs + place, now, size, WIDTH)
                score += shift
            if step == start - 1:
                _store_row(assumed + program * size, now, size, WIDTH)
            if step + 1 < stop:
                own = matrices if CONSTANT else matrices + step * size * size
                if BEST:
                    prior = tl.max(now[:, None] + (matrix if CONSTANT else _matrix(own, size, WIDTH)), axis=0)
                else:
                    _, totals, peaks = _shares(now, own, common, common_peaks, size, CONSTANT, WIDTH)
                    prior = tl.log(totals) + peaks
        tl.store(scores + program, score)


@triton.jit
def backward(
    lengths: tl.tensor,
    transition: tl.tensor,
    item_stride: tl.tensor,
    logs: tl.tensor,
    n_steps: tl.tensor,
    size: tl.tensor,
    chunk_steps: tl.tensor,
    n_chunks: tl.tensor,
    margin: tl.tensor,
    last: tl.tensor,
    probs: tl.tensor,
    moves: tl.tensor,
    edges: tl.tensor,
    CONSTANT: tl.constexpr,
    COUNTING: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """last: (B, K), the probabilities of each last step. moves: (B, chunks if CONSTANT else T - 1, K, K).

    edges: (B, chunks, 2, K), the probabilities of a chunk's first step and those assumed for the next
    chunk's.
    """
    item, length, start, stop = _chunk(lengths, chunk_steps, n_chunks)
    if start < length:
        program = tl.program_id(0).to(tl.int64)
        matrices = transition + item * item_stride
        common, common_peaks = _exponentiated(_matrix(matrices, size, WIDTH))
        end = tl.minimum(stop + margin, length) - 1
        guess = tl.exp(_row(logs + (item * n_steps + end) * size, size, WIDTH))
        later = tl.where(end == length - 1, tl.maximum(_row(last + item * size, size, WIDTH), 0.0), guess)
        later = later / tl.sum(later, axis=0)
        if end < stop:
            _store_row(probs + (item * n_steps + end) * size, later, size, WIDTH)
        counts = tl.zeros([WIDTH, WIDTH], tl.float64)
        for back in range(end - start):
            step = end - 1 - back
            place = (item * n_steps + step) * size
            if step == stop - 1:
                _store_row(edges + (2 * program + 1) * size, later, size, WIDTH)
            own = matrices if CONSTANT else matrices + step * size * size
            now = _row(logs + place, size, WIDTH)
            terms, totals, _ = _shares(now, own, common, common_peaks, size, CONSTANT, WIDTH)
            flows = terms * tl.where(later > 0, later / totals, 0.0)[None, :]
            later = tl.sum(flows, axis=1)
            if step < stop:
                _store_row(probs + place, later, size, WIDTH)
                if COUNTING:
                    if CONSTANT:
                        counts += flows
                    else:
                        _store_matrix(moves + (item * (n_steps - 1) + step) * size * size, flows, size, WIDTH)
        _store_row(edges + 2 * program * size, later, size, WIDTH)
        if COUNTING and CONSTANT:
            _store_matrix(moves + program * size * size, counts, size, WIDTH)


@triton.jit
def trace_back(
    lengths: tl.tensor,
    transition: tl.tensor,
    item_stride: tl.tensor,
    logs: tl.tensor,
    n_steps: tl.tensor,
    size: tl.tensor,
    chunk_steps: tl.tensor,
    n_chunks: tl.tensor,
    margin: tl.tensor,
    last: tl.tensor,
    paths: tl.tensor,
    assumed: tl.tensor,
    CONSTANT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """last: (B,), the last states. assumed: (B, chunks), the state in the next chunk's first step."""
    item, length, start, stop = _chunk(lengths, chunk_steps, n_chunks)
    if start < length:
        states = tl.arange(0, WIDTH)
        matrices = transition + item * item_stride
        end = tl.minimum(stop + margin, length) - 1
        guess = tl.argmax(_row(logs + (item * n_steps + end) * size, size, WIDTH), axis=0).to(tl.int64)
        state = tl.where(end == length - 1, tl.load(last + item), guess)
        if end < stop:
            tl.store(paths + item * n_steps + end, state)
        for back in range(end - start):
            step = end - 1 - back
            if step == stop - 1:
                tl.store(assumed + tl.program_id(0), state)
            own = matrices if CONSTANT else matrices + step * size * size
            into = tl.load(own + states * size + state, mask=states < size, other=_NEVER).to(tl.float64)
            now = _row(logs + (item * n_steps + step) * size, size, WIDTH)
            state = tl.argmax(now + into, axis=0).to(tl.int64)
            if step < stop:
                tl.store(paths + item * n_steps + step, state)
