"""exp and log across SIMD lanes, each within about one unit in the last place."""

import math

from fwdbwd.kernels.jit import helper
from fwdbwd.kernels.simd import (
    Lanes,
    bits_add,
    bits_and,
    bits_left,
    bits_right,
    fma,
    maximum,
    minimum,
    splat,
    where,
)

LN2 = math.log(2)
# The high part ends in zero bits, so that whole multiples of it are exact.
LN2_HIGH, LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_ROUNDER = 1.5 * 2.0**52  # adding this rounds to a whole number and leaves it in the low bits
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / n for n in range(21, 0, -2))
_SIN_SERIES = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(10, -1, -1))
_COS_SERIES = tuple((-1) ** n / math.factorial(2 * n) for n in range(10, -1, -1))
_ONE_BITS, _ROOT_HALF_BITS, _FRACTION_BITS = 0x3FF << 52, 0x3FE6A09E667F3BCD, (1 << 52) - 1


@helper
def _polynomial(coefficients: tuple[float, ...], x: Lanes) -> Lanes:
    """Highest power first, of an even degree. Odd and even powers go side by side, which halves the wait."""
    square = x * x
    even, odd = splat(coefficients[0]), splat(coefficients[1])
    for n in range(2, len(coefficients) - 1, 2):
        even = fma(even, square, splat(coefficients[n]))
        odd = fma(odd, square, splat(coefficients[n + 1]))
    return fma(fma(even, x, odd), x, splat(coefficients[-1]))


@helper
def split_exp(x: Lanes) -> tuple[Lanes, Lanes]:
    """(m, n) with exp(x) = m * 2**n, m near 1 and n whole. For |x| < 1e15."""
    n = fma(x, splat(1 / LN2), splat(_ROUNDER)) - _ROUNDER
    remainder = fma(n, splat(-LN2_LOW), fma(n, splat(-LN2_HIGH), x))
    return _polynomial(_EXP_SERIES, remainder), n


@helper
def powers_of_two(n: Lanes) -> Lanes:
    """2**n for whole n up to 1023, flushed to zero below the normal range."""
    return bits_left(maximum(n, splat(-1023.0)) + (_ROUNDER + 1023), 52)


@helper
def exp(x: Lanes) -> Lanes:
    """For |x| < 708. Other lanes get garbage, which the caller must mask."""
    mantissa, n = split_exp(x)
    return mantissa * bits_left(n + (_ROUNDER + 1023), 52)


@helper
def log(x: Lanes) -> Lanes:
    """For positive x that is not subnormal."""
    moved = bits_add(x, _ONE_BITS - _ROOT_HALF_BITS)
    n = bits_add(bits_right(moved, 52), 0x433 << 52) - (2.0**52 + 1023)
    mantissa = bits_add(bits_and(moved, _FRACTION_BITS), _ROOT_HALF_BITS)  # between √½ and √2
    s = (mantissa - 1.0) / (mantissa + 1.0)
    return fma(n, splat(LN2), s * _polynomial(_ATANH_SERIES, s * s))


@helper
def log_of_any(x: Lanes) -> Lanes:
    """For positive x, be it subnormal or infinite."""
    tiny = x < 1e-300
    found = log(where(tiny, x * 2.0**64, x)) - where(tiny, splat(64 * LN2), splat(0.0))
    return where(x < math.inf, found, x)


@helper
def log1p(x: Lanes) -> Lanes:
    """For x from 0 to inf."""
    rounded = 1.0 + x
    lost = where(x < 1.0, x - (rounded - 1.0), splat(0.0))
    return where(
        x < math.inf, fma(lost, 1.0 - 0.5 * minimum(x, splat(1.0)), log(rounded)), x
    )  # nearly lost / rounded


@helper
def cos_and_sin(x: Lanes) -> tuple[Lanes, Lanes]:
    """For |x| < 2π or so, to an absolute 1e-15."""
    turns = fma(x, splat(1 / math.tau), splat(_ROUNDER)) - _ROUNDER
    half = fma(turns, splat(-math.tau), x) * 0.5
    sine = half * _polynomial(_SIN_SERIES, half * half)
    cosine = _polynomial(_COS_SERIES, half * half)
    return 1.0 - 2.0 * sine * sine, 2.0 * sine * cosine
