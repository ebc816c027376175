"""Rows of LANES floats behind a pointer, for the kernels that have a model in each lane."""

from fwdbwd.kernels.jit import helper
from fwdbwd.kernels.simd import LANES, Lanes, Pointer, load, store


@helper
def get(rows: Pointer, row: int) -> Lanes:
    return load(rows, row * LANES)


@helper
def put(rows: Pointer, row: int, value: Lanes) -> None:
    store(rows, row * LANES, value)


@helper
def add(rows: Pointer, row: int, value: Lanes) -> None:
    put(rows, row, get(rows, row) + value)
