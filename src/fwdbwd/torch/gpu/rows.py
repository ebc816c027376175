"""What the Triton kernels on potentials share: rows and matrices of float64 logarithms.

Arrays are contiguous. WIDTH is the number of states, padded to a power of two.
"""

import triton
import triton.language as tl

NEVER = tl.constexpr(float("-inf"))
MOST_HELD = tl.constexpr(128)  # states whose matrix a program keeps in registers
_BLOCK_CELLS = tl.constexpr(4096)  # of a larger one, that it reads at a time


@triton.jit
def load_row(address: tl.tensor, size: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    states = tl.arange(0, WIDTH)
    return tl.load(address + states, mask=states < size, other=NEVER).to(tl.float64)


@triton.jit
def load_matrix(address: tl.tensor, size: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    states = tl.arange(0, WIDTH)
    inside = (states[:, None] < size) & (states[None, :] < size)
    return tl.load(address + states[:, None] * size + states[None, :], mask=inside, other=NEVER).to(
        tl.float64
    )


@triton.jit
def store_row(address: tl.tensor, values: tl.tensor, size: tl.tensor, WIDTH: tl.constexpr) -> None:
    states = tl.arange(0, WIDTH)
    tl.store(address + states, values.to(address.dtype.element_ty), mask=states < size)


@triton.jit
def store_matrix(address: tl.tensor, values: tl.tensor, size: tl.tensor, WIDTH: tl.constexpr) -> None:
    states = tl.arange(0, WIDTH)
    inside = (states[:, None] < size) & (states[None, :] < size)
    tl.store(
        address + states[:, None] * size + states[None, :], values.to(address.dtype.element_ty), mask=inside
    )


@triton.jit
def finite(peaks: tl.tensor) -> tl.tensor:
    return tl.where(peaks > NEVER, peaks, 0.0)


@triton.jit
def weighed(prior: tl.tensor, scores: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """prior + scores, less its largest; and that largest."""
    top = tl.max(prior + scores, axis=0)
    logs = prior + (scores - finite(top))
    rest = finite(tl.max(logs, axis=0))
    return logs - rest, top + rest


@triton.jit
def exponentiated(terms: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Each term into a state over the largest, and those largest."""
    peaks = tl.max(terms, axis=0)
    return tl.exp(terms - finite(peaks)[None, :]), peaks


@triton.constexpr_function
def block_rows(width: int) -> int:
    return max(_BLOCK_CELLS.value // width, 1)


@triton.jit
def block_terms(
    logs: tl.tensor, matrix: tl.tensor, first: tl.tensor, size: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    """Some rows of a matrix, each plus the logarithm of its source. Both are addresses."""
    sources, states = first + tl.arange(0, block_rows(WIDTH)).to(tl.int64), tl.arange(0, WIDTH)
    inside = (sources[:, None] < size) & (states[None, :] < size)
    weights = tl.load(matrix + sources[:, None] * size + states[None, :], mask=inside, other=NEVER)
    return tl.load(logs + sources, mask=sources < size, other=NEVER)[:, None] + weights.to(tl.float64)


@triton.jit
def prior_by_blocks(
    logs: tl.tensor, matrix: tl.tensor, size: tl.tensor, BEST: tl.constexpr, WIDTH: tl.constexpr
) -> tl.tensor:
    """The logarithm of the sum, or the largest, of the terms into each state."""
    tl.debug_barrier()  # other threads have written the logs
    peaks, totals = tl.full([WIDTH], NEVER, tl.float64), tl.zeros([WIDTH], tl.float64)
    for first in range(0, size, block_rows(WIDTH)):
        terms = block_terms(logs, matrix, first, size, WIDTH)
        raised = tl.maximum(peaks, tl.max(terms, axis=0))
        if not BEST:
            totals = totals * tl.exp(peaks - finite(raised)) + tl.sum(
                tl.exp(terms - finite(raised)[None, :]), axis=0
            )
        peaks = raised
    if not BEST:
        peaks += tl.log(totals)
    return peaks
