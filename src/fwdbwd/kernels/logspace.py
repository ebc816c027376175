"""Forward-backward that cannot underflow, one step after another. It is right for every input.

Each probability is a *wide* number m * 2**e, with the whole part e of its logarithm in a float of
its own; zero is (0, -inf). That has the range of plain logarithms, keeps full precision however
small the number, and needs no exp or log to add. A wide array stacks m and e on its first axis.

A matrix is given by its Links and by `weights`, (3, S, links): plain values, then m, then e. S is 1,
or the number of steps when each step has a matrix of its own.
"""

import math

import numpy as np

from fwdbwd.kernels.elementary import LN2, split_exp
from fwdbwd.kernels.jit import Floats, Ints, helper, kernel, reduction
from fwdbwd.kernels.simd import LANES, load, splat, store, where
from fwdbwd.kernels.sweep import Links

_TRUSTED = 1e-250  # a plain sum above this lost nothing that matters to underflow
_LARGE_EXPONENT = 2.0**20


@helper
def _power_of_two(exponent: float) -> float:
    """2**exponent for a whole exponent up to 1023, flushed to zero below the normal range."""
    return np.int64((np.int64(max(exponent, -1023.0)) + 1023) << 52).view(np.float64)


@reduction
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@helper
def _split(logs: Floats, shift: float, mantissas: Floats, exponents: Floats, spare: Floats) -> None:
    """Write exp(logs - shift) as wide numbers. spare: (3, LANES) scratch for the ragged end."""
    whole = len(logs) - len(logs) % LANES
    for i in range(len(logs) - whole):
        spare[0, i] = logs[whole + i]
    for at in range(0, len(logs), LANES):
        x = (load(logs, at) if at < whole else load(spare, 0)) - shift
        m, e = split_exp(x)
        coarse = x * x > 1e30  # x itself has no digits left for a mantissa
        m, e = where(coarse, splat(1.0), m), where(coarse, x * (1 / LN2), e)
        m = where(e == -math.inf, splat(0.0), m)
        store(mantissas[at:] if at < whole else spare[1], 0, m)
        store(exponents[at:] if at < whole else spare[2], 0, e)
    for i in range(len(logs) - whole):
        mantissas[whole + i], exponents[whole + i] = spare[1, i], spare[2, i]


@kernel
def split(logs: Floats, wide: Floats, spare: Floats) -> None:
    """wide[:, i] = exp(logs[i]), for flat logs."""
    _split(logs, 0.0, wide[0], wide[1], spare)


@helper
def _largest_reachable(values: Floats, prior: Floats) -> float:
    largest = -math.inf
    for k in range(len(values)):
        largest = max(largest, values[k] if prior[k] > 0 else -math.inf)
    return largest


@helper
def _update(prior_m: Floats, prior_e: Floats, m: Floats, e: Floats, top: float, plain: Floats) -> float:
    """Multiply (m, e - top) by the prior and normalise it. Returns the log of the normaliser."""
    peak = -math.inf
    for k in range(len(m)):
        product = prior_m[k] * m[k]
        bits = np.float64(product).view(np.int64)
        m[k] = np.int64(bits & ((1 << 52) - 1) | 1023 << 52).view(np.float64) if product > 0 else 0.0
        e[k] = (e[k] - top) + (prior_e[k] + ((bits >> 52) - 1023)) if product > 0 else -math.inf
        peak = max(peak, e[k])
    if peak == -math.inf:
        return peak
    total = 0.0
    for k in range(len(m)):
        e[k] -= peak
        plain[k] = m[k] * _power_of_two(e[k])
        total += plain[k]
    factor = 1 / total
    for k in range(len(m)):
        m[k] *= factor
        plain[k] *= factor
    return (top + peak) * LN2 + math.log(total)


@helper
def _predict(
    links: Links, weights: Floats, s: int, m: Floats, e: Floats, plain: Floats, to_m: Floats, to_e: Floats
) -> None:
    """(to_m, to_e) = matrix s @ (m, e). Where the plain sum is large enough, it stands, with e = 0."""
    values, weight_m, weight_e = weights[0, s], weights[1, s], weights[2, s]
    for j in range(len(m)):
        first, last = links.starts[j], links.starts[j + 1]
        total = peak = 0.0
        if links.dense and len(m) >= LANES:
            total = _dot(values[first:last], plain)
        else:
            for edge in range(first, last):
                total += values[edge] * plain[links.sources[edge]]
        if total < _TRUSTED:
            total, peak = 0.0, -math.inf
            for edge in range(first, last):
                peak = max(peak, e[links.sources[edge]] + weight_e[edge])
            if peak > -math.inf:
                for edge in range(first, last):
                    i = links.sources[edge]
                    total += m[i] * weight_m[edge] * _power_of_two(e[i] + weight_e[edge] - peak)
        to_m[j], to_e[j] = total, peak


@kernel
def forward(
    links: Links,
    weights: Floats,
    log_evidence: Floats,
    bounds: Ints,
    entry: Floats,
    initial: Floats,
    filtered: Floats,
    predicted: Floats,
    log_scales: Floats,
    plain: Floats,
    spare: Floats,
) -> bool:
    """Filter the sequences between bounds, the first from `entry` and the others from `initial`.

    filtered: (2, n, K), comes in as the wide evidence. Each log_scales[t] is log P(step t given the
    past): -inf from the first impossible step of a sequence on. False if there was such a step.
    """
    possible = True
    for sequence in range(len(bounds) - 1):
        start, stop = bounds[sequence], bounds[sequence + 1]
        for k in range(len(plain)):
            for part in range(2):
                predicted[part, start, k] = initial[part, k] if sequence else entry[part, k]
        for t in range(start, stop):
            m, e, prior_m, prior_e = filtered[0, t], filtered[1, t], predicted[0, t], predicted[1, t]
            shift, top = 0.0, _largest_reachable(e, prior_m)
            if abs(top) > _LARGE_EXPONENT:  # take the common part out first, or it drowns the rest
                shift, top = _largest_reachable(log_evidence[t], prior_m), 0.0
                if shift > -math.inf:
                    _split(log_evidence[t], shift, m, e, spare)
            log_scales[t] = shift + _update(prior_m, prior_e, m, e, top, plain)
            if log_scales[t] == -math.inf:
                possible = False
                for later in range(t + 1, stop):
                    log_scales[later] = -math.inf
                break
            if t + 1 < stop:
                s = min(t, weights.shape[1] - 1)
                _predict(links, weights, s, m, e, plain, predicted[0, t + 1], predicted[1, t + 1])
    return possible


@kernel
def to_plain(wide: Floats, first_row: int, probs: Floats) -> None:
    """Fill probs from the rows of a wide array, starting at first_row."""
    for t in range(len(probs)):
        m, e = wide[0, first_row + t], wide[1, first_row + t]
        for k in range(len(m)):
            probs[t, k] = m[k] * _power_of_two(e[k])


@kernel
def last_to_plain(wide: Floats, bounds: Ints, probs: Floats) -> None:
    """Copy the last row of each sequence from a wide array to probs."""
    for end in bounds[1:]:
        for k in range(probs.shape[1]):
            probs[end - 1, k] = wide[0, end - 1, k] * _power_of_two(wide[1, end - 1, k])


@helper
def _came_from(
    weights: Floats, s: int, edge: int, filtered: Floats, t: int, i: int, predicted: Floats, j: int
) -> float:
    """P(state i at t given state j at t + 1) = filtered * weight / predicted, which is at most 1."""
    exponent = filtered[1, t, i] + weights[2, s, edge] - predicted[1, t + 1, j]
    return float(filtered[0, t, i] * weights[1, s, edge] * _power_of_two(exponent) / predicted[0, t + 1, j])


@kernel
def backward(
    links: Links,
    weights: Floats,
    bounds: Ints,
    filtered: Floats,
    predicted: Floats,
    probs: Floats,
    pairs: Floats,
    pairs_from: int,
    pairs_to: int,
    plain: Floats,
) -> None:
    """Smooth each sequence back from its last row of probs, which the caller has set.

    Adds the probability of each link from step t, for pairs_from <= t < pairs_to, to the row
    t - pairs_from of pairs, or to its only row.
    """
    for sequence in range(len(bounds) - 1):
        for t in range(bounds[sequence + 1] - 2, bounds[sequence] - 1, -1):
            s, counted = min(t, weights.shape[1] - 1), pairs_from <= t < pairs_to
            here, values = probs[t], weights[0, s]
            counts = pairs[min(t - pairs_from, len(pairs) - 1) if counted else 0]
            for k in range(len(here)):
                plain[k] = filtered[0, t, k] * _power_of_two(filtered[1, t, k])
                here[k] = 0.0
            for j in range(len(here)):
                arrived, first, last = probs[t + 1, j], links.starts[j], links.starts[j + 1]
                if arrived == 0:
                    continue
                ratio, is_plain = arrived / predicted[0, t + 1, j], predicted[1, t + 1, j] == 0
                if is_plain and links.dense and not counted:
                    row = values[first:last]
                    for i in range(len(here)):
                        here[i] += plain[i] * row[i] * ratio
                    continue
                for edge in range(first, last):
                    i = links.sources[edge]
                    if is_plain:
                        share = plain[i] * values[edge] * ratio
                    else:
                        share = arrived * _came_from(weights, s, edge, filtered, t, i, predicted, j)
                    here[i] += share
                    if counted:
                        counts[edge] += share
            total = 0.0
            for k in range(len(here)):
                total += here[k]
            for k in range(len(here)):
                here[k] /= total


@kernel
def sample(
    links: Links,
    weights: Floats,
    bounds: Ints,
    filtered: Floats,
    predicted: Floats,
    uniforms: Floats,
    paths: Ints,
) -> None:
    """Draw each sequence of paths, (n, draws), back from its last row, which the caller has set."""
    for sequence in range(len(bounds) - 1):
        for t in range(bounds[sequence + 1] - 2, bounds[sequence] - 1, -1):
            s = min(t, weights.shape[1] - 1)
            for draw in range(paths.shape[1]):
                j, left = paths[t + 1, draw], uniforms[t, draw]
                paths[t, draw] = 0
                for edge in range(links.starts[j], links.starts[j + 1]):
                    i = links.sources[edge]
                    share = _came_from(weights, s, edge, filtered, t, i, predicted, j)
                    if share > 0:
                        paths[t, draw] = i
                        left -= share
                        if left < 0:
                            break
