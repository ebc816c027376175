"""Forward-backward that cannot underflow, one step after another. It is right for every input.

Each probability is a *wide* number m * 2**e, with the whole part e of its logarithm in a float of
its own; zero is (0, -inf). That has the range of plain logarithms, keeps full precision however
small the number, and needs no exp or log to add. A wide array stacks m and e on its first axis.

A matrix is given by its Links and by `weights`, (3, S, links): plain values, then m, then e. S is 1,
or the number of steps when each step has a matrix of its own. `tables` is (2, 2, n, K): the wide
filtered probabilities, then the wide predicted ones.
"""

import math
from collections.abc import Callable
from typing import Any

from fwdbwd.kernels.elementary import LN2, powers_of_two
from fwdbwd.kernels.jit import Floats, Ints, helper, kernel, template
from fwdbwd.kernels.simd import LANES, Pointer, fma, lane_max, lane_sum, load, maximum, pointer, splat, store
from fwdbwd.kernels.sweep import Links
from fwdbwd.kernels.wide import normal_form, power_of_two, split_into

TRUSTED = 1e-250  # a plain sum above this lost nothing that matters to underflow
_LARGE_EXPONENT = 2.0**20

Wide = tuple[Pointer, Pointer]
Matrix = tuple[Pointer, Pointer, Pointer]


@helper
def filtered_at(tables: Floats, t: int) -> Wide:
    return pointer(tables, 0, 0, t, 0), pointer(tables, 0, 1, t, 0)


@helper
def predicted_at(tables: Floats, t: int) -> Wide:
    return pointer(tables, 1, 0, t, 0), pointer(tables, 1, 1, t, 0)


@helper
def matrix_at(weights: Floats, t: int) -> Matrix:
    s = min(t, weights.shape[1] - 1)
    return pointer(weights, 0, s, 0), pointer(weights, 1, s, 0), pointer(weights, 2, s, 0)


@helper
def _largest_reachable(n: int, values: Pointer, prior: Pointer) -> float:
    largest = -math.inf
    for k in range(n):
        if prior[k] > 0:
            largest = max(largest, values[k])
    return largest


@helper
def _weigh(n: int, prior: Wide, evidence: Wide, top: float, plain: Pointer) -> tuple[float, float]:
    """Multiply evidence / 2**top by the prior, and divide it by 2**peak. Returns the peak and the sum."""
    (prior_m, prior_e), (m, e), peak, total = prior, evidence, -math.inf, 0.0
    for k in range(n):
        m[k], gained = normal_form(prior_m[k] * m[k])
        e[k] = (e[k] - top) + (prior_e[k] + gained) if m[k] > 0 else -math.inf
        peak = max(peak, e[k])
    if peak > -math.inf:
        for k in range(n):
            e[k] -= peak
            plain[k] = m[k] * power_of_two(e[k])
            total += plain[k]
    return peak, total


@helper
def _predict(
    n: int, operands: tuple[Any, ...], t: int, source: Wide, plain: Pointer, factor: float, target: Wide
) -> None:
    """target = factor * matrix @ source. Where the plain sum is large enough it stands, with e = 0."""
    links, weights = operands
    values, weight_m, weight_e = matrix_at(weights, t)
    m, e = source
    starts, sources = pointer(links.starts, 0), pointer(links.sources, 0)
    whole = n - n % LANES if links.dense else 0  # these sources of each state go through SIMD lanes
    for j in range(n):
        first, last = starts[j], starts[j + 1]
        total = peak = 0.0
        if whole:
            sums = splat(0.0)
            for i in range(0, whole, LANES):
                sums = fma(load(values, first + i), load(plain, i), sums)
            total = lane_sum(sums)
        for edge in range(first + whole, last):
            total += values[edge] * plain[sources[edge]]
        if total < TRUSTED:
            total, peak = 0.0, -math.inf
            if whole:
                peaks = splat(peak)
                for i in range(0, whole, LANES):
                    peaks = maximum(load(e, i) + load(weight_e, first + i), peaks)
                peak = lane_max(peaks)
            for edge in range(first + whole, last):
                peak = max(peak, e[sources[edge]] + weight_e[edge])
            if peak > -math.inf:
                if whole:
                    sums = splat(0.0)
                    for i in range(0, whole, LANES):
                        sizes = powers_of_two(load(e, i) + load(weight_e, first + i) - peak)
                        sums = fma(load(m, i) * load(weight_m, first + i), sizes, sums)
                    total = lane_sum(sums)
                for edge in range(first + whole, last):
                    i = sources[edge]
                    total += m[i] * weight_m[edge] * power_of_two(e[i] + weight_e[edge] - peak)
        target[0][j], target[1][j] = total * factor, peak


@template
def filter_with(
    predict: Callable[..., None],
    operands: tuple[Any, ...],
    log_evidence: Floats,
    bounds: Ints,
    entry: Floats,
    initial: Floats,
    tables: Floats,
    log_scales: Floats,
    work: Floats,
) -> bool:
    """Filter the sequences between bounds, the first from `entry` and the others from `initial`.

    Each log_scales[t] is log P(step t given the past): -inf from the first impossible step of a
    sequence on. False if there was such a step. log_evidence is flat. work: K floats of scratch.
    """
    n, plain, possible = tables.shape[3], pointer(work, 0), True
    split_into(len(log_evidence), pointer(log_evidence, 0), 0.0, filtered_at(tables, 0))
    for sequence in range(len(bounds) - 1):
        start, stop, first = bounds[sequence], bounds[sequence + 1], initial if sequence else entry
        for k in range(n):
            tables[1, 0, start, k], tables[1, 1, start, k] = first[0, k], first[1, k]
        for t in range(start, stop):
            prior, state = predicted_at(tables, t), filtered_at(tables, t)
            shift, top = 0.0, _largest_reachable(n, state[1], prior[0])
            if abs(top) > _LARGE_EXPONENT:  # take the common part out first, or it drowns the rest
                shift, top = _largest_reachable(n, pointer(log_evidence, t * n), prior[0]), 0.0
                if shift > -math.inf:
                    split_into(n, pointer(log_evidence, t * n), shift, state)
            peak, total = _weigh(n, prior, state, top, plain)
            if total == 0:
                possible = False
                for later in range(t, stop):
                    log_scales[later] = -math.inf
                break
            if t + 1 < stop:
                predict(n, operands, t, state, plain, 1 / total, predicted_at(tables, t + 1))
            for k in range(n):
                state[0][k] *= 1 / total
            log_scales[t] = shift + (top + peak) * LN2 + math.log(total)
    return possible


@kernel
def forward(
    starts: Ints,
    sources: Ints,
    weights: Floats,
    log_evidence: Floats,
    bounds: Ints,
    entry: Floats,
    initial: Floats,
    tables: Floats,
    log_scales: Floats,
    work: Floats,
) -> bool:
    links = Links(starts, sources, len(sources) == tables.shape[3] ** 2)
    return filter_with(
        _predict, (links, weights), log_evidence, bounds, entry, initial, tables, log_scales, work
    )


@helper
def to_plain(n: int, source: Wide, target: Pointer) -> None:
    for k in range(n):
        target[k] = source[0][k] * power_of_two(source[1][k])


@kernel
def filtered(tables: Floats, first_row: int, probs: Floats) -> None:
    """Fill probs with the filtered probabilities from first_row on."""
    to_plain(probs.size, filtered_at(tables, first_row), pointer(probs, 0, 0))


@helper
def came_from(matrix: Matrix, edge: int, state: Wide, i: int, following: Wide, j: int) -> float:
    """P(state i, given state j at the next step), times j's predicted m. It is at most that m."""
    return float(
        state[0][i] * matrix[1][edge] * power_of_two(state[1][i] + matrix[2][edge] - following[1][j])
    )


@kernel
def backward(
    starts: Ints,
    sources: Ints,
    weights: Floats,
    bounds: Ints,
    tables: Floats,
    probs: Floats,
    ends_given: bool,
    pairs: Floats,
    pairs_from: int,
    pairs_to: int,
    pair_weights: Floats,
    work: Floats,
) -> None:
    """Smooth each sequence back from its last row of probs, which is the filtered one unless given.

    Adds the probability of each link from step t, for pairs_from <= t < pairs_to, to the row
    t - pairs_from of pairs, or to its only row. It is multiplied by pair_weights[t], if there are any.
    """
    n, plain, origins = tables.shape[3], pointer(work, 0), pointer(sources, 0)
    whole = n - n % LANES if len(sources) == n * n else 0
    for sequence in range(len(bounds) - 1):
        end = bounds[sequence + 1] - 1
        if not ends_given:
            to_plain(n, filtered_at(tables, end), pointer(probs, end, 0))
        for t in range(end - 1, bounds[sequence] - 1, -1):
            state = filtered_at(tables, t)
            following = predicted_at(tables, t + 1)
            matrix = matrix_at(weights, t)
            here, counted, total = pointer(probs, t, 0), pairs_from <= t < pairs_to, 0.0
            counts = pointer(pairs, min(t - pairs_from, len(pairs) - 1) if counted else 0, 0)
            weight = pair_weights[t] if len(pair_weights) else 1.0
            for k in range(n):
                plain[k], here[k] = state[0][k] * power_of_two(state[1][k]), 0.0
                total += here[n + k]
            for j in range(n):
                if here[n + j] == 0:
                    continue
                # Dividing by the total keeps rounding from piling up along the sequence.
                ratio, first, vectorised = here[n + j] / (following[0][j] * total), starts[j], 0
                is_plain = following[1][j] == 0
                if is_plain and whole:
                    vectorised = whole
                    for i in range(0, whole, LANES):
                        shares = load(plain, i) * load(matrix[0], first + i) * ratio
                        store(here, i, load(here, i) + shares)
                        if counted:
                            store(counts, first + i, load(counts, first + i) + shares * weight)
                for edge in range(first + vectorised, starts[j + 1]):
                    i = origins[edge]
                    share = (
                        plain[i] * matrix[0][edge]
                        if is_plain
                        else came_from(matrix, edge, state, i, following, j)
                    )
                    here[i] += share * ratio
                    if counted:
                        counts[edge] += share * ratio * weight


@kernel
def sample(
    links: Links, weights: Floats, bounds: Ints, tables: Floats, uniforms: Floats, paths: Ints
) -> None:
    """Draw each sequence of paths, (n, draws), back from its last row, which the caller has set."""
    for sequence in range(len(bounds) - 1):
        for t in range(bounds[sequence + 1] - 2, bounds[sequence] - 1, -1):
            state = filtered_at(tables, t)
            following = predicted_at(tables, t + 1)
            matrix = matrix_at(weights, t)
            for draw in range(paths.shape[1]):
                j = paths[t + 1, draw]
                paths[t, draw], left = 0, uniforms[t, draw] * following[0][j]
                for edge in range(links.starts[j], links.starts[j + 1]):
                    share = came_from(matrix, edge, state, links.sources[edge], following, j)
                    if share > 0:
                        paths[t, draw] = links.sources[edge]
                        left -= share
                        if left < 0:
                            break
