"""Wide numbers, m * 2**e, in and out of ordinary floats. Zero is (0, -inf)."""

import math

import numpy as np

from fwdbwd.kernels.elementary import LN2, split_exp
from fwdbwd.kernels.jit import Floats, brief, helper, kernel
from fwdbwd.kernels.simd import (
    LANES,
    Lanes,
    Pointer,
    bits_add,
    bits_and,
    bits_right,
    load_first,
    pointer,
    splat,
    store,
    store_first,
    where,
)

SMALLEST = 5e-324
HUGE = 1e12  # a logarithm of this size has too few digits after the point


@helper
def power_of_two(exponent: float) -> float:
    """2**exponent for a whole exponent up to 1023, flushed to zero below the normal range."""
    return np.int64((np.int64(max(exponent, -1023.0)) + 1023) << 52).view(np.float64)


@helper
def normal_form(value: float) -> tuple[float, float]:
    """(m, e) with m from 1 to 2, or m = 0, for a value that is not negative or subnormal."""
    bits = np.float64(value).view(np.int64)
    m = np.int64(bits & ((1 << 52) - 1) | 1023 << 52).view(np.float64)
    return m if value > 0 else 0.0, float((bits >> 52) - 1023)


@helper
def normal_forms(values: Lanes) -> tuple[Lanes, Lanes]:
    """normal_form, in every lane."""
    m = bits_add(bits_and(values, (1 << 52) - 1), 1023 << 52)
    e = bits_add(bits_right(values, 52), 0x433 << 52) - (2.0**52 + 1023)
    return where(values > 0.0, m, splat(0.0)), e


@helper
def wide_exp(x: Lanes) -> tuple[Lanes, Lanes]:
    m, e = split_exp(x)
    coarse = x * x > 1e30  # x itself has no digits left for a mantissa
    m = where(coarse, splat(1.0), m)
    e = where(coarse, x * (1 / LN2), e)
    return where(e == -math.inf, splat(0.0), m), e


@helper
def split_into(n: int, logs: Pointer, shift: float, wide: tuple[Pointer, Pointer]) -> None:
    """Write exp(logs - shift) as n wide numbers."""
    for at in range(0, n, LANES):
        m, e = wide_exp(load_first(logs, at, n - at) - shift)
        if at + LANES <= n:  # a masked store is slow on some processors
            store(wide[0], at, m)
            store(wide[1], at, e)
        else:
            store_first(wide[0], at, n - at, m)
            store_first(wide[1], at, n - at, e)


@kernel
def from_logs(logs: Floats, wide: Floats) -> None:
    split_into(len(logs), pointer(logs, 0), 0.0, (pointer(wide, 0, 0), pointer(wide, 1, 0)))


@brief
def from_floats(values: Floats, wide: Floats) -> None:
    for i in range(len(values)):
        lift = 64.0 if values[i] < 1e-300 else 0.0  # out of the subnormal range
        m, e = normal_form(values[i] * power_of_two(lift))
        wide[0, i], wide[1, i] = m, e - lift if m > 0 else -math.inf


@brief
def to_floats(wide: Floats, values: Floats) -> None:
    """Only a true zero becomes zero: the guard of the scaled kernels relies on that."""
    for i in range(len(values)):
        value = wide[0, i] * power_of_two(wide[1, i] + 64) * 2.0**-64
        values[i] = max(value, SMALLEST) if wide[0, i] > 0 else 0.0


@brief
def agree(a: Floats, b: Floats, tolerance: float) -> bool:
    """Whether two vectors, with every m zero or near 1, are relatively close in every entry."""
    for i in range(a.shape[1]):
        gap = min(a[1, i] - b[1, i], 8.0) if a[0, i] > 0 and b[0, i] > 0 else 0.0
        if abs(a[0, i] * power_of_two(max(gap, -8.0)) - b[0, i]) > tolerance * b[0, i]:
            return False
    return True
