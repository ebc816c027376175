"""Log-densities and weighted sums on tiles, for the families of one column of real numbers.

A family supplies three helpers: `prepare` works out what all states share, `density` and `terms` the rest
for a state, from its row of constants. Kernels take flat values, with NaN for a missing one, and lay them
out in the scratch tile x. A density kernel returns the least and the greatest value.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from fwdbwd.kernels.elementary import log_of_any
from fwdbwd.kernels.jit import Floats, helper, template
from fwdbwd.kernels.simd import (
    LANES,
    Lanes,
    Pointer,
    lane_max,
    lane_sum,
    load,
    maximum,
    on_stack,
    pointer,
    splat,
    store,
    where,
)
from fwdbwd.kernels.tiles import interleave, set_rows

Shared = tuple[Lanes, Lanes]
Terms = tuple[Lanes, Lanes, Lanes, Lanes]  # those that a family does not have are 0
Range = tuple[float, float]
N_TERMS = 4
N_CONSTANTS = 6
_STEPS = 32  # summed at a time
_STAGE = 2 * _STEPS * LANES


class Kernels(NamedTuple):
    densities: Callable[..., Range]
    sums: Callable[..., None]
    by_cell: Callable[[Floats, Floats], None]


@helper
def _lay_out(values: Floats, x: Floats) -> None:
    interleave(values, x)
    set_rows(x, len(values), len(x) * LANES, math.nan)


@template
def densities(
    prepare: Callable[[Lanes], Shared],
    density: Callable[[Shared, Pointer], Lanes],
    values: Floats,
    x: Floats,
    constants: Floats,
    out: Floats,
) -> Range:
    _lay_out(values, x)
    below = above = splat(-math.inf)
    for t in range(len(x)):
        value = load(x[t], 0)
        observed = value == value  # noqa: PLR0124
        below = maximum(0.0 - value, below)
        above = maximum(value, above)
        shared = prepare(value)
        for k in range(len(constants)):
            found = maximum(density(shared, pointer(constants, k, 0)), splat(-math.inf))  # NaN is an overflow
            store(out[t], k, where(observed, found, splat(0.0)))
    return -lane_max(below), lane_max(above)


@template
def weighted_terms(
    prepare: Callable[[Lanes], Shared],
    terms: Callable[[Shared, Pointer], Terms],
    values: Floats,
    x: Floats,
    constants: Floats,
    weights: Floats,
    sums: Floats,
) -> None:
    """Add the weights of the observed steps to sums[0], and their products with the terms to the rest."""
    _lay_out(values, x)
    stage = on_stack(_STAGE)
    for start in range(0, len(x), _STEPS):
        steps = min(_STEPS, len(x) - start)
        for t in range(steps):
            first, second = prepare(load(x[start + t], 0))
            store(stage, 2 * t * LANES, first)
            store(stage, (2 * t + 1) * LANES, second)
        for k in range(len(constants)):
            count = a = b = c = d = splat(0.0)
            for t in range(steps):
                value = load(x[start + t], 0)
                weight = where(value == value, load(weights[start + t], k), splat(0.0))  # noqa: PLR0124
                shared = load(stage, 2 * t * LANES), load(stage, (2 * t + 1) * LANES)
                found = terms(shared, pointer(constants, k, 0))
                counts = weight > 0.0  # elsewhere a term may be NaN or infinite
                count += weight
                a += where(counts, weight * found[0], splat(0.0))
                b += where(counts, weight * found[1], splat(0.0))
                c += where(counts, weight * found[2], splat(0.0))
                d += where(counts, weight * found[3], splat(0.0))
            sums[0, k] += lane_sum(count)
            sums[1, k] += lane_sum(a)
            sums[2, k] += lane_sum(b)
            sums[3, k] += lane_sum(c)
            sums[4, k] += lane_sum(d)


@template
def by_cell(
    prepare: Callable[[Lanes], Shared],
    density: Callable[[Shared, Pointer], Lanes],
    terms: Callable[[Shared, Pointer], Terms],
    cells: Floats,
    out: Floats,
) -> None:
    """For parameters that change by step. cells: a row of values, then one for each constant.

    out: a row of log-densities, then one for each term. Rows are a whole number of LANES long.
    """
    for at in range(0, cells.shape[1], LANES):
        cell = pointer(cells, 0, at)
        size = cells.shape[1]
        shared = prepare(load(cell, 0))
        constants = (
            load(cell, size),
            load(cell, 2 * size),
            load(cell, 3 * size),
            load(cell, 4 * size),
            load(cell, 5 * size),
            load(cell, 6 * size),
        )
        store(pointer(out, 0, at), 0, maximum(density(shared, constants), splat(-math.inf)))
        found = terms(shared, constants)
        for term in range(N_TERMS):
            store(pointer(out, 1 + term, at), 0, found[term])


@helper
def with_log(x: Lanes) -> Shared:
    return x, log_of_any(x)
