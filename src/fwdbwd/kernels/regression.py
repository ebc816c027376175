"""Normal regressions on tiles. The scratch tile x has the regressors, then the observations."""

import math

from fwdbwd.kernels.jit import Floats, Ints, helper, kernel
from fwdbwd.kernels.simd import (
    Lanes,
    Pointer,
    any_lane,
    fma,
    lane_sum,
    load,
    maximum,
    pointer,
    splat,
    store,
    where,
)
from fwdbwd.kernels.tiles import interleave

STEPS = 64  # of a tile, that are added to the triangles at a time
_CACHED_STEPS = 8


@helper
def _is_complete(step: Floats) -> Lanes:
    probe = splat(0.0)
    for p in range(len(step)):
        probe = fma(load(step, p), splat(0.0), probe)
    return probe == 0.0


@helper
def _take_square(total: Pointer, value: Lanes, mean: Lanes, scale: float) -> None:
    z = (value - mean) * scale
    store(total, 0, load(total, 0) - z * z)


@helper
def _take_squares(x: Floats, column: int, coefficients: Floats, scale: float, out: Floats, k: int) -> None:
    """From state k's evidence, for one column given those before it. Four sums are under way at once."""
    for first in range(0, len(x), 4):
        i, j, last = min(first + 1, len(x) - 1), min(first + 2, len(x) - 1), min(first + 3, len(x) - 1)
        a = b = c = d = splat(coefficients[0])
        for p in range(column):
            slope = splat(coefficients[p + 1])
            a = fma(load(pointer(x, first, p, 0), 0), slope, a)
            b = fma(load(pointer(x, i, p, 0), 0), slope, b)
            c = fma(load(pointer(x, j, p, 0), 0), slope, c)
            d = fma(load(pointer(x, last, p, 0), 0), slope, d)
        for t in range(first, last + 1):
            mean = a if t == first else b if t == i else c if t == j else d
            _take_square(pointer(out, t, k, 0), load(pointer(x, t, column, 0), 0), mean, scale)


@kernel
def densities(
    rows: Floats, x: Floats, coefficients: Floats, scales: Floats, constants: Floats, out: Floats
) -> bool:
    """out[t, k] = constants[k] - sum over d of (residual * scales[k, d])², or 0 if anything is missing.

    coefficients: (K, D, columns of x), an intercept and slopes on the columns before. False for an infinity.
    """
    interleave(rows, x)
    largest, (n_states, width) = splat(0.0), scales.shape
    for start in range(0, len(x), _CACHED_STEPS):
        own, logs = x[start : start + _CACHED_STEPS], out[start : start + _CACHED_STEPS]
        for k in range(n_states):
            for t in range(len(own)):
                store(logs[t], k, splat(constants[k]))
            for d in range(width):
                _take_squares(own, x.shape[1] - width + d, coefficients[k, d], scales[k, d], logs, k)
        for t in range(len(own)):
            for p in range(x.shape[1]):
                largest = maximum(maximum(load(own[t], p), 0.0 - load(own[t], p)), largest)
            complete = _is_complete(own[t])
            for k in range(n_states):
                store(logs[t], k, where(complete, maximum(load(logs[t], k), splat(-math.inf)), splat(0.0)))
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
def triangles(rows: Floats, x: Floats, weights: Floats, work: Floats, factors: Floats) -> None:
    """Bring the weighted rows (1, regressors, observations) into each state's upper triangle of factors.

    work: (columns of x + 2, STEPS, LANES) scratch.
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
                for p in range(size - 1):
                    store(work[p + 1], t, where(counts, load(step, p), splat(0.0)))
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
