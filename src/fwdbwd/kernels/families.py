"""Log-densities and weighted sums on tiles, for the families of one column of real numbers.

A family is three helpers: `prepare` works out what all states share, `density` and `terms` the rest for a
state, from its row of constants. Kernels take flat values, with NaN for a missing one, and lay them out in
the scratch tile x. A density kernel returns the least and the greatest value.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from fwdbwd.kernels.elementary import cos_and_sin, log1p, log_of_any
from fwdbwd.kernels.jit import Floats, helper, kernel, template
from fwdbwd.kernels.simd import (
    LANES,
    Lanes,
    Pointer,
    any_lane,
    lane_max,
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
def _densities(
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
def _sums(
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
def _by_cell(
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
def _itself(x: Lanes) -> Shared:
    return x, x


@helper
def _with_log(x: Lanes) -> Shared:
    return x, log_of_any(x)


@helper
def _gamma_terms(shared: Shared, constants: Pointer) -> Terms:
    """constants: the scale, its logarithm, the shape less 1, and the normaliser."""
    return shared[0] / constants[0], shared[1] - constants[1], splat(0.0), splat(0.0)


@helper
def _gamma(shared: Shared, constants: Pointer) -> Lanes:
    scaled, logs, _, _ = _gamma_terms(shared, constants)
    return logs * constants[2] - scaled - constants[3]


@helper
def _log_normal_terms(shared: Shared, constants: Pointer) -> Terms:
    """constants: the logarithm's mean, 1 over its deviation, and the normaliser."""
    score = (shared[1] - constants[0]) * constants[1]
    return score, score * score, splat(0.0), splat(0.0)


@helper
def _log_normal(shared: Shared, constants: Pointer) -> Lanes:
    return _log_normal_terms(shared, constants)[1] * -0.5 - shared[1] - constants[2]


@helper
def _von_mises_terms(shared: Shared, constants: Pointer) -> Terms:
    """constants: the mean's cosine and sine, the concentration, and the normaliser."""
    cosine, sine = shared
    along = cosine * constants[0] + sine * constants[1]
    across = sine * constants[0] - cosine * constants[1]
    return along, across, splat(0.0), splat(0.0)


@helper
def _von_mises(shared: Shared, constants: Pointer) -> Lanes:
    return (_von_mises_terms(shared, constants)[0] - 1.0) * constants[2] - constants[3]


@helper
def _student_t(shared: Shared, constants: Pointer) -> Lanes:
    """constants: the location, 1 / scale, 1 / df, (df + 1) / 2, the normaliser, and part of the last term."""
    score = (shared[0] - constants[0]) * constants[1]
    logs = log1p(score * score * constants[2])
    if any_lane(logs == math.inf):  # only the square has overflowed
        logs = where(
            logs == math.inf,
            2.0 * log_of_any(maximum(score, 0.0 - score)) + log_of_any(splat(0.0) + constants[2]),
            logs,
        )
    return 0.0 - logs * constants[3] - constants[4]


@helper
def _student_t_terms(shared: Shared, constants: Pointer) -> Terms:
    """A t is a normal with a random precision. These are expectations over that precision."""
    score = maximum(minimum((shared[0] - constants[0]) * constants[1], splat(1e150)), splat(-1e150))
    precision = (1.0 + constants[2]) / (score * score * constants[2] + 1.0)
    gap = precision - 1.0 - log_of_any(precision) + constants[5]
    return precision, precision * score, precision * score * score, gap


@kernel
def gamma_densities(values: Floats, x: Floats, constants: Floats, out: Floats) -> Range:
    return _densities(_with_log, _gamma, values, x, constants, out)


@kernel
def gamma_sums(values: Floats, x: Floats, constants: Floats, weights: Floats, sums: Floats) -> None:
    _sums(_with_log, _gamma_terms, values, x, constants, weights, sums)


@kernel
def log_normal_densities(values: Floats, x: Floats, constants: Floats, out: Floats) -> Range:
    return _densities(_with_log, _log_normal, values, x, constants, out)


@kernel
def log_normal_sums(values: Floats, x: Floats, constants: Floats, weights: Floats, sums: Floats) -> None:
    _sums(_with_log, _log_normal_terms, values, x, constants, weights, sums)


@kernel
def von_mises_densities(values: Floats, x: Floats, constants: Floats, out: Floats) -> Range:
    return _densities(cos_and_sin, _von_mises, values, x, constants, out)


@kernel
def von_mises_sums(values: Floats, x: Floats, constants: Floats, weights: Floats, sums: Floats) -> None:
    _sums(cos_and_sin, _von_mises_terms, values, x, constants, weights, sums)


@kernel
def student_t_densities(values: Floats, x: Floats, constants: Floats, out: Floats) -> Range:
    return _densities(_itself, _student_t, values, x, constants, out)


@kernel
def student_t_sums(values: Floats, x: Floats, constants: Floats, weights: Floats, sums: Floats) -> None:
    _sums(_itself, _student_t_terms, values, x, constants, weights, sums)


@kernel
def gamma_by_cell(cells: Floats, out: Floats) -> None:
    _by_cell(_with_log, _gamma, _gamma_terms, cells, out)


@kernel
def log_normal_by_cell(cells: Floats, out: Floats) -> None:
    _by_cell(_with_log, _log_normal, _log_normal_terms, cells, out)


@kernel
def von_mises_by_cell(cells: Floats, out: Floats) -> None:
    _by_cell(cos_and_sin, _von_mises, _von_mises_terms, cells, out)


@kernel
def student_t_by_cell(cells: Floats, out: Floats) -> None:
    _by_cell(_itself, _student_t, _student_t_terms, cells, out)


GAMMA = Kernels(gamma_densities, gamma_sums, gamma_by_cell)
LOG_NORMAL = Kernels(log_normal_densities, log_normal_sums, log_normal_by_cell)
VON_MISES = Kernels(von_mises_densities, von_mises_sums, von_mises_by_cell)
STUDENT_T = Kernels(student_t_densities, student_t_sums, student_t_by_cell)
