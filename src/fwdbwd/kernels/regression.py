"""Normal regressions on tiles. The scratch tile x has the regressors, then the observation."""

import math

from fwdbwd.kernels.jit import Floats, Ints, helper, kernel
from fwdbwd.kernels.simd import Lanes, any_lane, fma, lane_sum, load, maximum, splat, store, where
from fwdbwd.kernels.tiles import interleave

STEPS = 64  # of a tile, that are added to the triangles at a time


@helper
def _residual(step: Floats, coefficients: Floats) -> Lanes:
    mean = splat(coefficients[0])
    for p in range(len(step) - 1):
        mean = fma(load(step, p), splat(coefficients[p + 1]), mean)
    return load(step, len(step) - 1) - mean


@helper
def _is_complete(step: Floats) -> Lanes:
    probe = splat(0.0)
    for p in range(len(step)):
        probe = fma(load(step, p), splat(0.0), probe)
    return probe == 0.0


@kernel
def densities(
    rows: Floats, x: Floats, coefficients: Floats, scales: Floats, constants: Floats, out: Floats
) -> bool:
    """out[t, k] = constants[k] - (residual * scales[k])², or 0 if anything is missing.

    False for an infinity.
    """
    interleave(rows, x)
    largest = splat(0.0)
    for t in range(len(x)):
        for p in range(x.shape[1]):
            largest = maximum(maximum(load(x[t], p), 0.0 - load(x[t], p)), largest)
        complete = _is_complete(x[t])
        for k in range(len(scales)):
            z = _residual(x[t], coefficients[k]) * scales[k]
            store(out[t], k, where(complete, maximum(constants[k] - z * z, splat(-math.inf)), splat(0.0)))
    return not any_lane(largest == math.inf)


@helper
def _absorb(columns: Floats, weights: Floats, steps: int, factor: Floats) -> None:
    """Make factor the triangle of its own rows and the weighted columns together."""
    size = len(factor)
    for i in range(size):
        total = splat(0.0)
        for t in range(steps):
            total = fma(load(columns[i], t) * load(weights, t), load(columns[i], t), total)
        added = lane_sum(total)
        if not added > 0:
            continue
        old = factor[i, i]
        new = math.sqrt(old * old + added)
        factor[i, i] = new
        for j in range(i + 1, size):
            total = splat(0.0)
            for t in range(steps):
                total = fma(load(columns[i], t) * load(weights, t), load(columns[j], t), total)
            # A Householder reflection, which touches no other row of the triangle.
            above = (old * factor[i, j] + lane_sum(total)) / new
            share = splat(-(factor[i, j] + above) / (old + new))
            factor[i, j] = above
            for t in range(steps):
                store(columns[j], t, fma(load(columns[i], t), share, load(columns[j], t)))


@kernel
def triangles(
    rows: Floats, x: Floats, coefficients: Floats, weights: Floats, work: Floats, factors: Floats
) -> None:
    """Bring the weighted rows (1, regressors, residual) into each state's upper triangle of factors.

    work: (P + 3, STEPS, LANES) scratch.
    """
    interleave(rows, x)
    size = factors.shape[1]
    for start in range(0, len(x), STEPS):
        steps = min(STEPS, len(x) - start)
        for k in range(len(factors)):
            for t in range(steps):
                step = x[start + t]
                weight = where(_is_complete(step), load(weights[start + t], k), splat(0.0))
                counts = weight > 0.0
                store(work[size], t, weight)
                store(work[0], t, splat(1.0))
                for p in range(size - 2):
                    store(work[p + 1], t, where(counts, load(step, p), splat(0.0)))
                store(work[size - 1], t, where(counts, _residual(step, coefficients[k]), splat(0.0)))
            _absorb(work, work[size], steps, factors[k])


@kernel
def carry_on(slopes: Floats, states: Ints, drawn: Floats) -> None:
    """Add to each of the last rows its state's (D, lags D) slopes times the rows before it, latest first."""
    width, lags = drawn.shape[1], len(drawn) - len(states)
    for t in range(len(states)):
        for d in range(width):
            total = 0.0
            for lag in range(lags):
                for other in range(width):
                    total += slopes[states[t], d, lag * width + other] * drawn[t + lags - 1 - lag, other]
            drawn[t + lags, d] += total
