"""Gaussian log-densities and moments on tiles.

Kernels take flattened rows, with NaN for a missing value, and lay them out in the scratch tile x.
"""

import math

from fwdbwd.kernels.jit import Floats, kernel
from fwdbwd.kernels.simd import (
    any_lane,
    broadcast,
    fma,
    is_number,
    lane_sum,
    load,
    maximum,
    pointer,
    splat,
    store,
    where,
)
from fwdbwd.kernels.tiles import interleave

STEPS = 16  # summed at a time, so that they stay in cache


@kernel
def diagonal(rows: Floats, x: Floats, parameters: Floats, out: Floats) -> bool:
    """out[t, k] = sum over observed d of constants[k, d] - ((x[t, d] - means[k, d]) * scales[k, d])².

    parameters stacks means, scales and constants. False if the rows hold an infinity.
    """
    interleave(rows, x)
    columns, means, scales, constants = x.shape[1], parameters[0], parameters[1], parameters[2]
    largest = splat(0.0)
    for t in range(len(x)):
        for d in range(columns):
            largest = maximum(maximum(load(x[t], d), 0.0 - load(x[t], d)), largest)
        for k in range(len(means)):
            total = splat(0.0)
            for d in range(columns):
                value, at = load(x[t], d), k * columns + d
                z = (value - broadcast(means, at)) * broadcast(scales, at)
                total += where(is_number(value), broadcast(constants, at) - z * z, splat(0.0))
            store(out[t], k, total)
    return not any_lane(largest == math.inf)


@kernel
def diagonal_rows(x: Floats, parameters: Floats, out: Floats) -> bool:
    """As diagonal and with the same bits, but with rows out, for too few to fill a tile."""
    _, n_states, columns = parameters.shape
    for t in range(len(out)):
        row = pointer(out, t, 0)
        for d in range(columns):
            value = x[t * columns + d]
            if abs(value) == math.inf:
                return False
            for k in range(n_states):
                z = (value - parameters[0, k, d]) * parameters[1, k, d]
                row[k] = (row[k] if d else 0.0) + (0.0 if math.isnan(value) else parameters[2, k, d] - z * z)
    return True


@kernel
def full(
    rows: Floats, x: Floats, means: Floats, whiteners: Floats, constants: Floats, out: Floats, work: Floats
) -> None:
    """out[t, k] = constants[k] - |whiteners[k] @ (x[t] - means[k])|², for complete rows.

    The whiteners are lower triangular. work: (D, LANES) scratch.
    """
    interleave(rows, x)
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


@kernel
def diagonal_moments(rows: Floats, x: Floats, weights: Floats, means: Floats, sums: Floats) -> None:
    """Add weights[t, k] * (x[t, d] - means[k, d])**p over the observed values to sums[p, k, d]."""
    interleave(rows, x)
    for start in range(0, len(x), 4 * STEPS):
        for k in range(len(means)):
            for d in range(x.shape[1]):
                count = first = second = splat(0.0)
                for t in range(start, min(start + 4 * STEPS, len(x))):
                    value = load(x[t], d) - broadcast(means[k], d)
                    observed = value == value  # noqa: PLR0124
                    weight = where(observed, load(weights[t], k), splat(0.0))
                    value = where(observed, value, splat(0.0))
                    count += weight
                    first += weight * value
                    second = fma(weight * value, value, second)
                sums[0, k, d] += lane_sum(count)
                sums[1, k, d] += lane_sum(first)
                sums[2, k, d] += lane_sum(second)


@kernel
def full_moments(rows: Floats, x: Floats, weights: Floats, means: Floats, sums: Floats, work: Floats) -> None:
    """Add weights[t, k] * z z' to sums[k], where z is the complete row x[t] - means[k] with a 1 appended.

    work: (2, D + 1, STEPS, LANES) scratch.
    """
    interleave(rows, x)
    columns, plain, weighted = x.shape[1], work[0], work[1]
    for start in range(0, len(x), STEPS):
        steps = min(STEPS, len(x) - start)
        for k in range(len(means)):
            for i in range(columns + 1):
                for t in range(steps):
                    value = load(x[start + t], i) - broadcast(means[k], i) if i < columns else splat(1.0)
                    store(plain[i], t, value)
                    store(weighted[i], t, value * load(weights[start + t], k))
                for j in range(i + 1):
                    total = splat(0.0)
                    for t in range(steps):
                        total = fma(load(weighted[i], t), load(plain[j], t), total)
                    sums[k, j, i] = sums[k, i, j] = sums[k, i, j] + lane_sum(total)
