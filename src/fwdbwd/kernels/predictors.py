"""Log-densities and gradients on tiles, for a family of one column with a formula for one parameter.

A family supplies one helper. From two numbers of a row, its linear predictor and a state's constants, that
gives the log-density and the slopes for the predictor and for the family's other parameter.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from fwdbwd.kernels.jit import Floats, helper, template
from fwdbwd.kernels.simd import (
    LANES,
    Lanes,
    Pointer,
    any_lane,
    fma,
    is_number,
    lane_sum,
    load,
    maximum,
    minimum,
    on_stack,
    pointer,
    splat,
    store,
    where,
)
from fwdbwd.kernels.tiles import interleave, set_rows

Cell = tuple[Lanes, Lanes, Lanes]
_STEPS = 32  # at a time, which are in cache
_STAGE = _STEPS * LANES
_LARGEST = 690.0  # of a logarithm; a parameter goes no further


class Job(NamedTuple):
    rows: Floats  # flat: the family's two numbers, of which the first is NaN if not scored, then the P terms
    x: Floats  # scratch, for those as a tile
    coefficients: Floats  # (K, 1 + P)
    constants: Floats  # (K, any)
    tile: Floats  # it is filled with the log-densities, or holds the weights if there are sums to make
    sums: Floats  # (K or 0, 2 + P), which are added to: the gradient of the coefficients, and the other slope


@template
def predict(cell: Callable[[Lanes, Lanes, Lanes, Pointer], Cell], job: Job) -> bool:
    """False if a predictor is no number."""
    x, n_terms = job.x, job.x.shape[1] - 2
    interleave(job.rows, x)
    set_rows(x, len(job.rows) // x.shape[1], len(x) * LANES, math.nan)
    stage, check = on_stack(_STAGE), splat(0.0)
    for start in range(0, len(x), _STEPS):
        steps = min(_STEPS, len(x) - start)
        for k in range(len(job.coefficients)):
            own, constants = pointer(job.coefficients, k, 0), pointer(job.constants, k, 0)
            level = other = splat(0.0)
            for t in range(steps):
                row, place = pointer(x, start + t, 0, 0), pointer(job.tile, start + t, k, 0)
                linear = splat(own[0])
                for p in range(n_terms):
                    linear = fma(splat(own[1 + p]), load(row, (2 + p) * LANES), linear)
                is_scored = is_number(load(row, 0))
                check += where(is_scored, linear * 0.0, splat(0.0))
                density, slope, other_slope = cell(load(row, 0), load(row, LANES), linear, constants)
                if not len(job.sums):
                    store(place, 0, where(is_scored, maximum(density, splat(-math.inf)), splat(0.0)))
                    continue
                weight = where(is_scored, load(place, 0), splat(0.0))
                slope = where(weight == 0.0, weight, weight * slope)  # which may be infinite
                store(stage, t * LANES, slope)
                level += slope
                other += where(weight == 0.0, weight, weight * other_slope)
            if len(job.sums):
                job.sums[k, 0] += lane_sum(level)
                job.sums[k, 1 + n_terms] += lane_sum(other)
                for p in range(n_terms):
                    total = splat(0.0)
                    for t in range(steps):
                        term = load(pointer(x, start + t, 2 + p, 0), 0)
                        total = fma(load(stage, t * LANES), where(is_number(term), term, splat(0.0)), total)
                    job.sums[k, 1 + p] += lane_sum(total)
    return not any_lane(where(is_number(check), splat(0.0), splat(1.0)) > 0.0)


@helper
def bounded(linear: Lanes) -> Lanes:
    return maximum(minimum(linear, splat(_LARGEST)), splat(-_LARGEST))
