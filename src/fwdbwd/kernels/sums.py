"""Small jobs between the big kernels, which would each take NumPy several calls."""

import math

from fwdbwd.kernels.jit import Floats, Ints, brief, kernel
from fwdbwd.kernels.simd import LANES, lane_sum, load_first, pointer, splat


@brief
def segment_sums(values: Floats, bounds: Ints, low: int, high: int, sums: Floats) -> None:
    """The compensated sum of the values between each pair of bounds, as far as they lie in low..high."""
    for segment in range(len(sums)):
        start, stop = max(bounds[segment], low), min(bounds[segment + 1], high)
        total = lost = splat(0.0)
        for at in range(start, stop, LANES):
            value = load_first(pointer(values, 0), at, stop - at)
            grown = total + value
            taken = grown - total
            lost += (total - (grown - taken)) + (value - taken)
            total = grown
        plain = lane_sum(total)
        sums[segment] = plain + lane_sum(lost) if math.isfinite(plain) else plain


@kernel
def long_sums(values: Floats, bounds: Ints, low: int, high: int, sums: Floats) -> None:
    segment_sums(values, bounds, low, high, sums)


@brief
def all_within(a: Floats, b: Floats, tolerance: float) -> bool:
    n_apart = 0
    for i in range(len(a)):
        n_apart += not (a[i] <= b[i] + tolerance and b[i] <= a[i] + tolerance)
    return n_apart == 0


@brief
def all_close(found: Floats, truth: Floats, relative: float, absolute: float) -> bool:
    for i in range(len(truth)):  # noqa: SIM110 (Numba compiles no generators)
        if not abs(found[i] - truth[i]) <= relative * truth[i] + absolute:
            return False
    return True
