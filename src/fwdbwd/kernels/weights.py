"""The weights of links, to and from their logarithms."""

import math

from fwdbwd.kernels.elementary import log
from fwdbwd.kernels.jit import Floats, Ints, kernel
from fwdbwd.kernels.scaled import FLOOR, LOWEST
from fwdbwd.kernels.simd import (
    LANES,
    any_lane,
    lane_max,
    lanes_in,
    load,
    load_first,
    maximum,
    minimum,
    pointer,
    splat,
    store,
    where,
)


@kernel
def take_logs(weights: Floats) -> bool:
    """Of a tile, in place. False if a weight may have been raised to FLUSHED."""
    flat, least = pointer(weights, 0, 0, 0), splat(1.0)
    for at in range(0, weights.size, LANES):
        value = load(flat, at)
        least = minimum(where(value > 0.0, value, least), least)
        store(flat, at, where(value > 0.0, log(value), splat(-math.inf)))
    return not any_lane(least < FLOOR)


@kernel
def shift_links(matrices: Floats, cells: Ints, logs: Floats, shifts: Floats) -> bool:
    """Fill logs with some cells of each flat matrix, less its largest. False for a NaN or +inf."""
    for t in range(len(matrices)):
        own, row, tops, sums = pointer(matrices, t, 0), pointer(logs, t, 0), splat(LOWEST), splat(0.0)
        for at in range(0, matrices.shape[1], LANES):
            value = load_first(own, at, matrices.shape[1] - at)
            sums += where(value < math.inf, splat(0.0), splat(1.0))
            tops = maximum(where(lanes_in((1 << min(matrices.shape[1] - at, LANES)) - 1), value, tops), tops)
        if any_lane(sums > 0.0):
            return False
        top = lane_max(tops)
        shifts[t] = top = top if top > LOWEST else 0.0
        for link in range(len(cells)):
            row[link] = own[pointer(cells, link)[0]] - top
    return True
