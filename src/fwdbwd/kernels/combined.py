"""Emissions that are made of others, on tiles: extra zeros, and mixtures."""

import math

from fwdbwd.kernels.elementary import exp, log
from fwdbwd.kernels.jit import Floats, kernel
from fwdbwd.kernels.simd import broadcast, lane_sum, load, maximum, splat, store, where
from fwdbwd.kernels.tiles import interleave

_NEGLIGIBLE = -700.0


@kernel
def without_zeros(values: Floats, others: Floats) -> None:
    for t in range(len(values)):
        others[t] = math.nan if values[t] == 0 else values[t]


@kernel
def add_zeros(values: Floats, x: Floats, log_zeros: Floats, log_others: Floats, tile: Floats) -> None:
    """Turn a tile of a continuous family's evidence, in which zeros were missing, into that with zeros."""
    interleave(values, x)
    for t in range(len(x)):
        value = load(x[t], 0)
        for k in range(len(log_zeros)):
            other = where(value == value, load(tile[t], k) + log_others[k], splat(0.0))  # noqa: PLR0124
            store(tile[t], k, where(value == 0.0, broadcast(log_zeros, k), other))


@kernel
def count_zeros(values: Floats, x: Floats, weights: Floats, sums: Floats) -> None:
    """Set sums[0] to the weights of the zeros, and sums[1] to those of the other observed steps."""
    interleave(values, x)
    for k in range(weights.shape[1]):
        zeros = others = splat(0.0)
        for t in range(len(x)):
            value = load(x[t], 0)
            zeros += where(value == 0.0, load(weights[t], k), splat(0.0))
            others += where(maximum(value, 0.0 - value) > 0.0, load(weights[t], k), splat(0.0))
        sums[0, k] = lane_sum(zeros)
        sums[1, k] = lane_sum(others)


@kernel
def mix(log_weights: Floats, parts: Floats, out: Floats, as_shares: bool) -> None:
    """From a tile of K M components' evidence, write that of the K states to out.

    as_shares: instead, share out the weights that `out` holds among the components, in `parts`.
    """
    n_states, count = log_weights.shape
    for t in range(len(out)):
        step = parts[t]
        for k in range(n_states):
            peak = splat(-math.inf)
            for m in range(count):
                peak = maximum(load(step, k * count + m) + log_weights[k, m], peak)
            for m in range(count):
                store(step, k * count + m, load(step, k * count + m) + log_weights[k, m] - peak)
            if not as_shares:
                store(out[t], k, peak)
        for part in range(len(step)):  # a loop of its own, so that the exps overlap
            behind = load(step, part)
            store(step, part, where(behind > _NEGLIGIBLE, exp(behind), splat(0.0)))
        for k in range(n_states):
            total = splat(0.0)
            for m in range(count):
                total += load(step, k * count + m)
            total = maximum(total, splat(1.0))
            if as_shares:
                factor = load(out[t], k) / total
                for m in range(count):
                    store(step, k * count + m, load(step, k * count + m) * factor)
            else:
                store(out[t], k, load(out[t], k) + log(total))
