"""Gaussian log-densities on tiles. x is (length, D, LANES), and NaN in it marks a missing value."""

import math

from fwdbwd.kernels.jit import Floats, kernel
from fwdbwd.kernels.simd import any_lane, broadcast, fma, load, maximum, splat, store, where


@kernel
def diagonal(x: Floats, means: Floats, scales: Floats, constants: Floats, out: Floats) -> bool:
    """out[t, k] = sum over observed d of constants[k, d] - ((x[t, d] - means[k, d]) * scales[k, d])².

    False if x holds an infinity.
    """
    columns = x.shape[1]
    largest = splat(0.0)
    for t in range(len(x)):
        for d in range(columns):
            value = load(x[t], d)
            observed = value == value  # noqa: PLR0124
            largest = maximum(maximum(value, 0.0 - value), largest)
            for k in range(len(means)):
                at = k * columns + d
                z = (value - broadcast(means, at)) * broadcast(scales, at)
                term = where(observed, broadcast(constants, at) - z * z, splat(0.0))
                store(out[t], k, load(out[t], k) + term if d else term)
    return not any_lane(largest == math.inf)


@kernel
def full(x: Floats, means: Floats, whiteners: Floats, constants: Floats, out: Floats, work: Floats) -> None:
    """out[t, k] = constants[k] - |whiteners[k] @ (x[t] - means[k])|², for complete rows.

    The whiteners are lower triangular. work: (D, LANES) scratch.
    """
    columns = x.shape[1]
    for t in range(len(x)):
        for k in range(len(means)):
            distance = splat(0.0)
            for d in range(columns):
                store(work, d, load(x[t], d) - broadcast(means[k], d))
                z = splat(0.0)
                for other in range(d + 1):
                    z = fma(broadcast(whiteners[k, d], other), load(work, other), z)
                distance = fma(z, z, distance)
            # maximum turns the NaN of an overflow into -inf
            store(out[t], k, maximum(broadcast(constants, k) - distance, splat(-math.inf)))
