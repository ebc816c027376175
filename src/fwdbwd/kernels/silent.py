"""Steps that pass through silent states, in the wide numbers of kernels/logspace.py; and scoring on lanes.

The states that emit come first. Each silent one follows all the silent ones that lead to it.
"""

import math
from typing import Any

from fwdbwd.kernels.elementary import log
from fwdbwd.kernels.jit import Floats, Ints, as_int, helper, kernel
from fwdbwd.kernels.logspace import (
    TRUSTED,
    Matrix,
    Wide,
    came_from,
    filter_with,
    filtered_at,
    matrix_at,
    predicted_at,
)
from fwdbwd.kernels.simd import (
    LANES,
    Lanes,
    Pointer,
    broadcast,
    fma,
    load,
    minimum,
    pointer,
    splat,
    store,
    where,
)
from fwdbwd.kernels.sweep import Links
from fwdbwd.kernels.tiles import look_up
from fwdbwd.kernels.wide import normal_form, power_of_two

TOP = 1e250  # what the lanes keep their totals at
LEAST_VALUE = 1e-150
LEAST_FACTOR = 1e-75  # of a weight or an evidence that is not 0, so that no product underflows
_PLAIN, _M, _E, _POSTERIOR = range(4)  # rows of `values`, which has a column for every state


@helper
def _arriving(links: Links, matrix: Matrix, values: Floats, j: int) -> tuple[float, float]:
    """The wide sum over the links into j."""
    first, last = links.starts[j], links.starts[j + 1]
    total = 0.0
    for edge in range(first, last):
        total += matrix[0][edge] * values[_PLAIN, links.sources[edge]]
    if total >= TRUSTED:
        return total, 0.0
    total, peak = 0.0, -math.inf
    for edge in range(first, last):
        peak = max(peak, values[_E, links.sources[edge]] + matrix[2][edge])
    if peak > -math.inf:
        for edge in range(first, last):
            i = links.sources[edge]
            total += values[_M, i] * matrix[1][edge] * power_of_two(values[_E, i] + matrix[2][edge] - peak)
    return total, peak


@helper
def _pass_on(links: Links, matrix: Matrix, n: int, source: Wide, values: Floats) -> None:
    """Fill values for the states that emit, and then for the silent ones that they lead to."""
    for j in range(values.shape[1]):
        if j < n:
            m, e = source[0][j], source[1][j]
        else:
            total, peak = _arriving(links, matrix, values, j)
            m, e = normal_form(total)
            e = e + peak if m > 0 else -math.inf
        values[_M, j] = m
        values[_E, j] = e
        values[_PLAIN, j] = m * power_of_two(e) if e > -900 else 0.0


@helper
def _predict(
    n: int, operands: tuple[Any, ...], t: int, source: Wide, plain: Pointer, factor: float, target: Wide
) -> None:
    links, weights, values = operands
    matrix = matrix_at(weights, 0)
    _pass_on(links, matrix, n, source, values)
    for j in range(n):
        total, target[1][j] = _arriving(links, matrix, values, j)
        target[0][j] = total * factor


@kernel
def forward(
    links: Links,
    weights: Floats,
    values: Floats,
    log_evidence: Floats,
    bounds: Ints,
    entry: Floats,
    initial: Floats,
    tables: Floats,
    log_scales: Floats,
    work: Floats,
) -> bool:
    return filter_with(
        _predict, (links, weights, values), log_evidence, bounds, entry, initial, tables, log_scales, work
    )


@helper
def _share_out(
    links: Links,
    matrix: Matrix,
    values: Floats,
    j: int,
    arrived: Wide,
    share: float,
    counts: Floats,
    weight: float,
) -> None:
    """Hand a state's posterior probability back along the links into it."""
    if share == 0:
        return
    sources = pointer(values, _M, 0), pointer(values, _E, 0)
    ratio = share / arrived[0][j]
    for edge in range(links.starts[j], links.starts[j + 1]):
        i = links.sources[edge]
        flow = came_from(matrix, edge, sources, i, arrived, j) * ratio
        values[_POSTERIOR, i] += flow
        counts[edge] += flow * weight


@kernel
def backward(
    links: Links,
    weights: Floats,
    values: Floats,
    bounds: Ints,
    tables: Floats,
    probs: Floats,
    row_weights: Floats,
    counts: Floats,
) -> None:
    """Smooth each sequence back from its last row of probs, and count the links by the rows' weights."""
    n = tables.shape[3]
    matrix = matrix_at(weights, 0)
    own = pointer(values, _M, 0), pointer(values, _E, 0)
    for sequence in range(len(bounds) - 1):
        for t in range(bounds[sequence + 1] - 2, bounds[sequence] - 1, -1):
            _pass_on(links, matrix, n, filtered_at(tables, t), values)
            total = 0.0
            for j in range(values.shape[1]):
                values[_POSTERIOR, j] = 0.0
                total += probs[t + 1, j] if j < n else 0.0
            for j in range(n):
                _share_out(
                    links,
                    matrix,
                    values,
                    j,
                    predicted_at(tables, t + 1),
                    probs[t + 1, j] / total,
                    counts,
                    row_weights[t],
                )
            for j in range(values.shape[1] - 1, n - 1, -1):
                _share_out(links, matrix, values, j, own, values[_POSTERIOR, j], counts, row_weights[t])
            for j in range(n):
                probs[t, j] = values[_POSTERIOR, j]


@helper
def _gathered(links: Links, weights: Pointer, values: Floats, j: int) -> Lanes:
    sources, starts = pointer(links.sources, 0), pointer(links.starts, 0)
    total = splat(0.0)
    edge = as_int(starts[j])
    while edge < starts[j + 1]:  # a for loop would be unrolled, at a loss on the few links of a profile
        total = fma(broadcast(weights, edge), load(values, sources[edge]), total)
        edge += 1
    return total


@kernel
def score_lanes(
    links: Links,
    weights: Floats,
    initial: Floats,
    table: Floats,
    columns: Ints,
    codes: Ints,
    lengths: Ints,
    values: Floats,
    evidence: Floats,
    out: Floats,
) -> None:
    """Filter a sequence in each lane, in plain numbers. codes: (steps, LANES), rows of the table of evidence.

    columns: of that table, for each state that emits. The insert states of a profile all share one.

    out[lane]: its last vector, then the logarithm of what that has been divided by, then the least value on
    the way that was not 0. They are right if that is above LEAST_VALUE. values: (2, states + 2, LANES).
    """
    n, n_states = len(columns), values.shape[1] - 2
    flat_weights = pointer(weights, 0)
    factor, log_scale, least = splat(1.0), splat(0.0), splat(TOP)
    for t in range(len(codes)):
        now, before = values[t % 2], values[1 - t % 2]
        look_up(table, codes[t], len(table), evidence)
        total = splat(0.0)
        for j in range(n):
            arrived = _gathered(links, flat_weights, before, j) if t else broadcast(initial, j)
            value = arrived * (load(evidence[0], pointer(columns, 0)[j]) * factor)
            store(now, j, value)
            total += value
            least = minimum(least, where(value > 0.0, value, splat(TOP)))
        for j in range(n, n_states):
            value = _gathered(links, flat_weights, now, j)
            store(now, j, value)
            least = minimum(least, where(value > 0.0, value, splat(TOP)))
        least = where(total > TOP * LEAST_FACTOR**2, least, splat(0.0))
        store(now, n_states, log_scale)
        store(now, n_states + 1, least)
        for lane in range(LANES):
            if lengths[lane] == t + 1:
                for j in range(n):
                    out[lane, j] = now[j, lane]
                out[lane, n] = now[n_states, lane]
                out[lane, n + 1] = now[n_states + 1, lane]
        factor = where(least > 0.0, TOP / total, splat(1.0))
        log_scale -= log(factor)
