"""Viterbi in Triton, with a program for each chunk of each sequence.

A chunk that does not open its sequence starts `margin` steps early from a guess, and records what it assumed
at its edge, for the host to check against its neighbour. `logs` is (B, T, K): the best scores, with a
largest of 0.
"""

import triton
import triton.language as tl

from fwdbwd.torch.gpu.rows import MOST_HELD, NEVER, load_matrix, load_row, prior_by_blocks, store_row, weighed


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
    WIDTH: tl.constexpr,
) -> None:
    """initial: (B, K).

    scores: (B, chunks). assumed: (B, chunks, K), the logs of the step before each chunk.
    """
    item, length, start, stop = _chunk(lengths, chunk_steps, n_chunks)
    if start < length:
        program = tl.program_id(0).to(tl.int64)
        matrices = transition + item * item_stride
        if WIDTH <= MOST_HELD:
            matrix = load_matrix(matrices, size, WIDTH)
        first = tl.maximum(start - margin, 0)
        guess = tl.where(tl.arange(0, WIDTH) < size, 0.0, NEVER).to(tl.float64)
        prior = tl.where(first == 0, load_row(initial + item * size, size, WIDTH), guess)
        score = tl.zeros([], tl.float64)
        for step in range(first, stop):
            place = (item * n_steps + step) * size
            now, shift = weighed(prior, load_row(evidence + place, size, WIDTH))
            if step >= start:
                store_row(logs + place, now, size, WIDTH)
                score += shift
            if step == start - 1:
                store_row(assumed + program * size, now, size, WIDTH)
            if step + 1 < stop:
                own = matrices if CONSTANT else matrices + step * size * size
                if WIDTH <= MOST_HELD:
                    prior = tl.max(
                        now[:, None] + (matrix if CONSTANT else load_matrix(own, size, WIDTH)), axis=0
                    )
                else:
                    prior = prior_by_blocks(logs + place, own, size, True, WIDTH)  # which has one chunk
        tl.store(scores + program, score)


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
        guess = tl.argmax(load_row(logs + (item * n_steps + end) * size, size, WIDTH), axis=0).to(tl.int64)
        state = tl.where(end == length - 1, tl.load(last + item), guess)
        if end < stop:
            tl.store(paths + item * n_steps + end, state)
        for back in range(end - start):
            step = end - 1 - back
            if step == stop - 1:
                tl.store(assumed + tl.program_id(0), state)
            own = matrices if CONSTANT else matrices + step * size * size
            into = tl.load(own + states * size + state, mask=states < size, other=NEVER).to(tl.float64)
            now = load_row(logs + (item * n_steps + step) * size, size, WIDTH)
            state = tl.argmax(now + into, axis=0).to(tl.int64)
            if step < stop:
                tl.store(paths + item * n_steps + step, state)
