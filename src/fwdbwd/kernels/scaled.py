"""Forward-backward in scaled arithmetic, on tiles. Fast, and trusted only where its guard holds.

Evidence, matrix entries and vectors are all at most 1, so underflow changes a product by less than
FLUSHED. The guard demands that every sum of such products is at least FLOOR, or is zero because
each of its terms truly is. Then underflow has changed no entry by as much as rounding has.
"""

import math
from typing import Any

from fwdbwd.kernels.elementary import exp, log
from fwdbwd.kernels.jit import Floats, Ints, helper, kernel, routine
from fwdbwd.kernels.simd import (
    LANES,
    Lanes,
    any_lane,
    broadcast,
    fma,
    lane_sum,
    lanes_in,
    load,
    maximum,
    minimum,
    pointer,
    sign_is_clear,
    splat,
    store,
    where,
)
from fwdbwd.kernels.sweep import JOIN_TOLERANCE, Links, settle

FLUSHED = 1e-290
FLOOR = 1e-265
_LOG_FLUSHED = math.log(FLUSHED)
_LOWEST = -1.7976931348623157e308
PAIR_STEPS = 25  # steps summed at a time, so that their vectors stay in cache
_CROWDED = 16  # states, from which one state's steps compete for a few cache sets unless they are gathered


@routine
def exponentiate(evidence: Floats, n_rows: int, shifts: Floats) -> None:
    """Replace log-evidence by exp(evidence - shift), where each step's shift is its largest entry.

    What underflows becomes +0.0 and what is impossible -0.0, so that the guard can tell them apart.
    """
    for row in range(n_rows, len(evidence) * LANES):  # padding must not trip the guard
        for k in range(evidence.shape[1]):
            evidence[row % len(evidence), k, row // len(evidence)] = 0.0
    for t in range(len(evidence)):
        step = evidence[t]
        shift = splat(_LOWEST)
        for k in range(len(step)):
            shift = maximum(load(step, k), shift)
        store(shifts[t], 0, shift)
        for k in range(len(step)):
            value = load(step, k)
            zero = where(value == -math.inf, splat(-0.0), splat(0.0))
            value -= shift
            store(step, k, where(value > _LOG_FLUSHED, exp(value), zero))


@helper
def _multiply(links: Links, weights: Floats, source: Floats, factor: Lanes, target: Floats) -> Lanes:
    """target = factor * (matrix @ source). Returns the smallest entry, before the factor."""
    n = len(source)
    smallest = splat(math.inf)
    if not links.dense:
        for j in range(n):
            a = splat(0.0)
            for edge in range(links.starts[j], links.starts[j + 1]):
                a = fma(broadcast(weights, edge), load(source, links.sources[edge]), a)
            smallest = minimum(smallest, a)
            store(target, j, a * factor)
        return smallest
    for j in range(0, n, 4):  # four rows share each load; past the end, the last row is done again
        j1, j2, j3 = min(j + 1, n - 1), min(j + 2, n - 1), min(j + 3, n - 1)
        a = b = c = d = splat(0.0)
        for i in range(n):
            value = load(source, i)
            a = fma(broadcast(weights, j * n + i), value, a)
            b = fma(broadcast(weights, j1 * n + i), value, b)
            c = fma(broadcast(weights, j2 * n + i), value, c)
            d = fma(broadcast(weights, j3 * n + i), value, d)
        smallest = minimum(smallest, minimum(minimum(a, b), minimum(c, d)))
        store(target, j, a * factor)
        store(target, j1, b * factor)
        store(target, j2, c * factor)
        store(target, j3, d * factor)
    return smallest


@helper
def _step(t: int, source: Floats, target: Floats, operands: tuple[Any, ...]) -> bool:
    links, weights, evidence, scales, product, reach = operands
    total = splat(0.0)
    for k in range(len(source)):
        value = load(source, k) * load(evidence[t], k)
        store(product, k, value)
        total += value
    store(scales[t], 0, total)
    if any_lane(total < FLOOR):
        return False
    if not any_lane(_multiply(links, weights, product, 1.0 / total, target) < FLOOR):
        return True

    # Some entry is too small to trust, unless no possible state leads to it.
    for k in range(len(source)):
        possible = (load(source, k) > 0.0) & sign_is_clear(load(evidence[t], k))
        store(product, k, where(possible, splat(1.0), splat(0.0)))
    _multiply(links, weights, product, splat(1.0), reach)
    for k in range(len(source)):
        if any_lane((load(reach, k) > 0.0) & (load(target, k) * total < FLOOR)):
            return False
    return True


@helper
def _exceeds(a: Lanes, b: Lanes) -> Lanes:
    return a > b * (1 + JOIN_TOLERANCE)


@routine
def sweep(
    links: Links,
    weights: Floats,
    evidence: Floats,
    vectors: Floats,
    scales: Floats,
    restarts: Ints,
    fresh: Floats,
    direction: int,
    max_rounds: int,
    work: Floats,
) -> bool:
    """Run v <- matrix @ (v * evidence[t]) / scales[t], with scales[t] = sum(v * evidence[t]).

    Forwards this gives the predicted probabilities, and backwards β up to a factor per step.
    False if the guard failed or the lanes did not settle. work: (3, K, LANES) scratch.
    """
    operands = links, weights, evidence, scales, work[0], work[1]
    return settle(_step, _exceeds, operands, vectors, restarts, fresh, direction, max_rounds, work[2])


@routine
def add_logs(scales: Floats, shifts: Floats) -> None:
    """shifts += log(scales), which makes each step's log-likelihood."""
    for t in range(len(shifts)):
        store(shifts[t], 0, load(shifts[t], 0) + log(load(scales[t], 0)))


@kernel
def filtered(predicted: Floats, evidence: Floats, scales: Floats) -> None:
    """Replace the evidence by the filtered probabilities."""
    for t in range(len(evidence)):
        factor = 1.0 / load(scales[t], 0)
        for k in range(evidence.shape[1]):
            store(evidence[t], k, load(predicted[t], k) * load(evidence[t], k) * factor + 0.0)


@routine
def smoothed(predicted: Floats, evidence: Floats, scales: Floats, beta: Floats, for_pairs: bool) -> bool:
    """Replace the predicted probabilities by the smoothed ones. False if the guard failed.

    for_pairs: also replace the evidence by the filtered probabilities, and β by smoothed / predicted.
    """
    for t in range(len(evidence)):
        total = splat(0.0)
        for k in range(evidence.shape[1]):
            total = fma(load(predicted[t], k), load(evidence[t], k) * load(beta[t], k), total)
        if any_lane(total < FLOOR):
            return False
        factor = 1.0 / total
        filtering = 1.0 / load(scales[t], 0) if for_pairs else factor
        for k in range(evidence.shape[1]):
            prior, weight = load(predicted[t], k), load(evidence[t], k) + 0.0  # + 0.0 clears the sign of -0.0
            ratio = weight * load(beta[t], k) * factor
            store(predicted[t], k, prior * ratio)
            if for_pairs:
                store(beta[t], k, ratio)
                store(evidence[t], k, prior * weight * filtering)
    return True


@helper
def _add_dense_links(before: Floats, after: Floats, n_targets: int, by_state: Floats, sums: Floats) -> None:
    """The links from every state into the first n_targets, four of which share each load."""
    n_steps, n, _ = before.shape
    sources = pointer(before, 0, 0, 0)
    targets = pointer(after, 0, 0, 0)
    per_state = LANES
    per_step = n * LANES
    if n >= _CROWDED:
        for t in range(n_steps):
            for k in range(n):
                store(by_state[0, k], t, load(before[t], k))
                store(by_state[1, k], t, load(after[t], k))
        sources, targets = pointer(by_state, 0, 0, 0, 0), pointer(by_state, 1, 0, 0, 0)
        per_state, per_step = PAIR_STEPS * LANES, LANES
    for j in range(0, n_targets, 4):
        for i in range(n):
            a = b = c = d = splat(0.0)
            for t in range(n_steps):
                value, at = load(sources, i * per_state + t * per_step), j * per_state + t * per_step
                a = fma(value, load(targets, at), a)
                b = fma(value, load(targets, at + per_state), b)
                c = fma(value, load(targets, at + 2 * per_state), c)
                d = fma(value, load(targets, at + 3 * per_state), d)
            sums[j * n + i] += lane_sum(a)
            sums[(j + 1) * n + i] += lane_sum(b)
            sums[(j + 2) * n + i] += lane_sum(c)
            sums[(j + 3) * n + i] += lane_sum(d)


@kernel
def pair_sums(
    links: Links,
    weights: Floats,
    filtered: Floats,
    ratios: Floats,
    skipped: Ints,
    by_state: Floats,
    sums: Floats,
) -> None:
    """Set the zeroed sum of each link i -> j to its weight * filtered[t, i] * ratios[t + 1, j] over all t.

    Steps marked in `skipped` count no link into them. ratios is overwritten, and has a spare row at the end.
    by_state: (2, K, PAIR_STEPS, LANES) scratch.
    """
    length, n, _ = filtered.shape
    for t in range(length):
        if skipped[t]:
            for k in range(n):
                store(ratios[t], k, where(lanes_in(skipped[t]), splat(0.0), load(ratios[t], k)))
    for k in range(n):
        for lane in range(LANES):
            ratios[length, k, lane] = ratios[0, k, lane + 1] if lane + 1 < LANES else 0.0

    blocked = n - n % 4 if links.dense else 0
    for start in range(0, length, PAIR_STEPS):
        stop = min(start + PAIR_STEPS, length)
        before, after = filtered[start:stop], ratios[start + 1 : stop + 1]
        if blocked:
            _add_dense_links(before, after, blocked, by_state, sums)
        for j in range(blocked, n):
            for edge in range(links.starts[j], links.starts[j + 1]):
                a = splat(0.0)
                for t in range(len(before)):
                    a = fma(load(before[t], links.sources[edge]), load(after[t], j), a)
                sums[edge] += lane_sum(a)
    for edge in range(len(sums)):
        sums[edge] *= weights[edge]
