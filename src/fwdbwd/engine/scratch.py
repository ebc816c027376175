"""Working memory that each thread reuses, since faulting in fresh pages costs more than the kernels."""

import math
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwdbwd.kernels.distinct import number_rows
from fwdbwd.kernels.jit import Floats, Ints
from fwdbwd.kernels.products import add_product
from fwdbwd.kernels.simd import LANES
from fwdbwd.kernels.tiles import deinterleave, interleave, mark_rows

_CACHE_LINE = 64
_LARGEST_KEPT = 1 << 25  # bytes


class _Buffers(threading.local):
    def __init__(self) -> None:
        self.memory: dict[str, NDArray[np.uint8]] = {}
        self.views: dict[str, NDArray[Any]] = {}


_buffers = _Buffers()


def _aligned(size: int) -> NDArray[np.uint8]:
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % _CACHE_LINE :]


def aligned_copy(values: Floats) -> Floats:
    """One that starts on a cache line: a load across two costs double."""
    copy: Floats = np.ndarray(values.shape, np.float64, _aligned(values.nbytes))
    copy[...] = values
    return copy


def scratch(name: str, shape: tuple[int, ...], dtype: type[np.generic] = np.float64) -> NDArray[Any]:
    """An uninitialised array, valid until this thread asks for the name again. A name has one dtype."""
    view = _buffers.views.get(name)
    if view is not None and view.shape == shape:
        return view
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = _buffers.memory.get(name)
    if memory is None or len(memory) < size:
        memory = _aligned(size + size // 8)
    view = np.ndarray(shape, dtype, memory)
    if size <= _LARGEST_KEPT:
        _buffers.memory[name], _buffers.views[name] = memory, view
    return view


def tile_length(n_rows: int) -> int:
    """Steps per lane. It is odd, which keeps the lanes' rows out of each other's cache sets."""
    return -(-n_rows // LANES) | 1


def to_tile(name: str, rows: Floats, length: int) -> Floats:
    """Scratch memory holding (n, columns) rows as a tile."""
    tile = scratch(name, (length, rows.shape[1], LANES))
    interleave(flat(rows), tile)
    return tile


def with_tile(rows: Floats, length: int) -> tuple[Floats, Floats]:
    """(n, columns) rows end to end, and scratch memory for a kernel to lay them out in."""
    return flat(rows), scratch("x", (length, rows.shape[1], LANES))


def from_tile(tile: Floats, first_row: int, rows: Floats) -> Floats:
    """Fill C-contiguous rows from a tile, and return them."""
    deinterleave(tile, first_row, rows.reshape(-1))
    return rows


def flat(values: NDArray[Any]) -> NDArray[Any]:
    """The values end to end, in the one array type that kernels are compiled for."""
    values = values.ravel()
    return values if values.flags.behaved else values.copy()


def kernel_array(values: NDArray[Any]) -> Floats:
    """Floats in their own shape, in the one array type that kernels are compiled for."""
    return flat(np.asarray(values, np.float64)).reshape(values.shape)


def matrix_product(left: Floats, right: Floats, is_transposed: bool = False) -> Floats:
    """left @ right, or left.T @ right."""
    out = np.zeros((left.shape[is_transposed], right.shape[1]))
    add_product(kernel_array(left), is_transposed, kernel_array(right), out)
    return out


def marks(rows: Ints, shift: int, low: int, high: int, length: int) -> Ints:
    """Per step of a tile, a bit for each lane that is at rows + shift or outside low..high."""
    bits = scratch("marks", (length + 1,), np.int32)
    mark_rows(rows, shift, low, high, bits)
    return bits


def padded_width(n_states: int) -> int:
    return -(-n_states // LANES) * LANES


def padded(vector: Floats, padding: float = 0.0) -> Floats:
    """A copy that is a whole number of LANES long."""
    copy = aligned_copy(np.full(padded_width(len(vector)), padding))
    copy[: len(vector)] = vector
    return copy


def distinct_rows(values: Floats) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The rows that are the first with their bits, and which of those each row has."""
    cells = np.ascontiguousarray(values).view(np.int64)
    firsts, codes = np.empty((2, len(cells)), np.intp)
    slots = np.full(2 << len(cells).bit_length(), -1, np.int32)
    return firsts[: number_rows(flat(cells), cells.shape[1], slots, firsts, codes)], codes
