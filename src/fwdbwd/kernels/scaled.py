"""Forward-backward in scaled arithmetic, on tiles. Fast, and trusted only where its guard holds.

Evidence, matrix entries and vectors are all at most 1, so underflow changes a product by less than
FLUSHED. The guard demands that every sum of such products is at least FLOOR, or is zero because
each of its terms truly is. Then underflow has changed no entry by as much as rounding has.

A mask such as -1e4 makes sums that are smaller, and not zero. Such an entry may become a *shadow*: an upper
bound, which is kept at SHADOW or more. From then on no entry may lie between _MOST_SHADOW and _LEAST_SOLID,
and no total below LEAST_TOTAL, so that no shadow adds as much as rounding to an entry that is not one.
"""

import math
from typing import Any, NamedTuple

from fwdbwd.kernels.elementary import exp, log
from fwdbwd.kernels.jit import Floats, Ints, helper, kernel, routine
from fwdbwd.kernels.simd import (
    LANES,
    Lanes,
    any_lane,
    broadcast,
    fma,
    load,
    load_first,
    maximum,
    minimum,
    sign_is_clear,
    splat,
    store,
    store_first,
    where,
)
from fwdbwd.kernels.sweep import JOIN_TOLERANCE, Links, settle
from fwdbwd.kernels.tiles import set_rows

FLUSHED = 1e-290
FLOOR = 1e-265
SHADOW = 1e-200
_MOST_SHADOW = 1e-130
_LEAST_SOLID = 1e-80
LEAST_TOTAL = 1e-25
_NEGLIGIBLE = 1e-100  # a smaller probability may be a shadow's, and comes back as 0
NO_SHADOWS, SHADOWS_ALLOWED, HAS_SHADOWS = range(3)
LOG_FLUSHED = math.log(FLUSHED)
LOWEST = -1.7976931348623157e308


class Matrix(NamedTuple):
    links: Links
    weights: Floats  # one for each link, or a tile of them
    columns: Ints  # of a tile, for each link


@helper
def exp_weight(logs: Lanes) -> Lanes:
    """exp, for logs of at most 0. What underflows is raised to FLUSHED, so that only a true zero is zero."""
    return where(logs > -math.inf, exp(maximum(logs, splat(LOG_FLUSHED))), splat(0.0))


@kernel
def exp_weights(logs: Floats, weights: Floats) -> None:
    for at in range(0, len(logs), LANES):
        value = exp_weight(load_first(logs, at, len(logs) - at))
        if at + LANES <= len(logs):
            store(weights, at, value)
        else:
            store_first(weights, at, len(logs) - at, value)


@routine
def exponentiate(evidence: Floats, n_rows: int, shifts: Floats) -> None:
    """Replace log-evidence by exp(evidence - shift), where each step's shift is its largest entry.

    What underflows becomes +0.0 and what is impossible -0.0, so that the guard can tell them apart.
    """
    set_rows(evidence, n_rows, len(evidence) * LANES, 0.0)  # padding must not trip the guard
    for t in range(len(evidence)):
        step = evidence[t]
        shift = splat(LOWEST)
        for k in range(len(step)):
            shift = maximum(load(step, k), shift)
        store(shifts[t], 0, shift)
        for k in range(len(step)):
            value = load(step, k)
            zero = where(value == -math.inf, splat(-0.0), splat(0.0))
            value -= shift
            store(step, k, where(value > LOG_FLUSHED, exp(value), zero))


@helper
def _weight_in(weights: Floats, columns: Ints, t: int, edge: int) -> Lanes:
    if weights.ndim == 1:  # decided when compiling
        return broadcast(weights, edge)
    return load(weights[t], columns[edge])


@helper
def _weight(matrix: Matrix, t: int, edge: int) -> Lanes:
    return _weight_in(matrix.weights, matrix.columns, t, edge)


@helper
def _multiply(matrix: Matrix, t: int, source: Floats, factor: Lanes, target: Floats) -> Lanes:
    """target = factor * (matrix @ source). Returns the smallest entry, before the factor."""
    n = len(source)
    links = matrix.links
    smallest = splat(math.inf)
    if (
        not links.dense or matrix.weights.ndim > 1
    ):  # a tile's weights outnumber the loads that rows could share
        for j in range(n):
            a = splat(0.0)
            for edge in range(links.starts[j], links.starts[j + 1]):
                a = fma(_weight(matrix, t, edge), load(source, links.sources[edge]), a)
            smallest = minimum(smallest, a)
            store(target, j, a * factor)
        return smallest
    for j in range(0, n, 4):  # four rows share each load; past the end, the last row is done again
        j1, j2, j3 = min(j + 1, n - 1), min(j + 2, n - 1), min(j + 3, n - 1)
        a = b = c = d = splat(0.0)
        for i in range(n):
            value = load(source, i)
            a = fma(_weight(matrix, t, j * n + i), value, a)
            b = fma(_weight(matrix, t, j1 * n + i), value, b)
            c = fma(_weight(matrix, t, j2 * n + i), value, c)
            d = fma(_weight(matrix, t, j3 * n + i), value, d)
        smallest = minimum(smallest, minimum(minimum(a, b), minimum(c, d)))
        store(target, j, a * factor)
        store(target, j1, b * factor)
        store(target, j2, c * factor)
        store(target, j3, d * factor)
    return smallest


@helper
def _are_true_zeros(
    matrix: Matrix, t: int, source: Floats, evidence: Floats, total: Lanes, target: Floats
) -> bool:
    """Whether no possible state leads to any entry that is too small to trust."""
    links = matrix.links
    for j in range(len(target)):
        tiny = load(target, j) * total < FLOOR
        if any_lane(tiny):
            reach = splat(0.0)
            for edge in range(links.starts[j], links.starts[j + 1]):
                i = links.sources[edge]
                possible = (load(source, i) > 0.0) & sign_is_clear(load(evidence, i))
                reach += where(possible, _weight(matrix, t, edge), splat(0.0))
            if any_lane(tiny & (reach > 0.0)):
                return False
    return True


@helper
def _keep_shadows_apart(vector: Floats, total: Lanes) -> bool:
    in_gap = splat(0.0)
    for k in range(len(vector)):
        value = maximum(load(vector, k), splat(SHADOW))
        store(vector, k, value)
        in_gap = maximum(where(value < _LEAST_SOLID, value, splat(0.0)), in_gap)
    return not (any_lane(in_gap > _MOST_SHADOW) or any_lane(total < LEAST_TOTAL))


@helper
def _step(t: int, source: Floats, target: Floats, operands: tuple[Any, ...]) -> bool:
    matrix, evidence, scales, product, shadows = operands
    total = splat(0.0)
    for k in range(len(source)):
        value = load(source, k) * load(evidence[t], k)
        store(product, k, value)
        total += value
    store(scales[t], 0, total)
    if any_lane(total < FLOOR):
        return False
    smallest = _multiply(matrix, t, product, 1.0 / total, target)
    if shadows[0] != HAS_SHADOWS:
        if not any_lane(smallest < FLOOR) or _are_true_zeros(matrix, t, source, evidence[t], total, target):
            return True
        if shadows[0] == NO_SHADOWS:
            return False
        shadows[0] = HAS_SHADOWS
    return _keep_shadows_apart(target, total)


@helper
def _exceeds(a: Lanes, b: Lanes) -> Lanes:
    return a > b * (1 + JOIN_TOLERANCE)


@routine
def sweep(
    matrix: Matrix,
    evidence: Floats,
    vectors: Floats,
    scales: Floats,
    restarts: Ints,
    fresh: Floats,
    direction: int,
    max_rounds: int,
    work: Floats,
    shadows: Ints,
) -> bool:
    """Run v <- matrix @ (v * evidence[t]) / scales[t], with scales[t] = sum(v * evidence[t]).

    Forwards this gives the predicted probabilities, and backwards β up to a factor per step.
    False if the guard failed or the lanes did not settle. work: (2, K, LANES) scratch.
    shadows[0] says whether they are allowed, and then whether there are any.
    """
    operands = matrix, evidence, scales, work[0], shadows
    return settle(_step, _exceeds, operands, vectors, restarts, fresh, direction, max_rounds, work[1])


@routine
def add_logs(scales: Floats, shifts: Floats) -> None:
    """shifts += log(scales), which makes each step's log-likelihood."""
    for t in range(len(shifts)):
        store(shifts[t], 0, load(shifts[t], 0) + log(load(scales[t], 0)))


@kernel
def filtered(predicted: Floats, evidence: Floats, scales: Floats, shadows: Ints) -> None:
    """Replace the evidence by the filtered probabilities."""
    negligible = _NEGLIGIBLE if shadows[0] == HAS_SHADOWS else 0.0
    for t in range(len(evidence)):
        factor = 1.0 / load(scales[t], 0)
        for k in range(evidence.shape[1]):
            prob = load(predicted[t], k) * load(evidence[t], k) * factor
            store(evidence[t], k, where(prob > negligible, prob, splat(0.0)))


@routine
def smoothed(
    predicted: Floats, evidence: Floats, scales: Floats, beta: Floats, for_pairs: bool, shadows: Ints
) -> bool:
    """Replace the predicted probabilities by the smoothed ones. False if the guard failed.

    for_pairs: also replace the evidence by the filtered probabilities, and β by smoothed / predicted.
    """
    least_total, negligible = (LEAST_TOTAL, _NEGLIGIBLE) if shadows[0] == HAS_SHADOWS else (FLOOR, 0.0)
    for t in range(len(evidence)):
        total = splat(0.0)
        for k in range(evidence.shape[1]):
            total = fma(load(predicted[t], k), load(evidence[t], k) * load(beta[t], k), total)
        if any_lane(total < least_total):
            return False
        factor = 1.0 / total
        filtering = 1.0 / load(scales[t], 0) if for_pairs else factor
        for k in range(evidence.shape[1]):
            prior, weight = load(predicted[t], k), load(evidence[t], k) + 0.0  # + 0.0 clears the sign of -0.0
            ratio = weight * load(beta[t], k) * factor
            store(predicted[t], k, where(prior * ratio > negligible, prior * ratio, splat(0.0)))
            if for_pairs:
                store(beta[t], k, ratio)
                store(evidence[t], k, prior * weight * filtering)
    return True
