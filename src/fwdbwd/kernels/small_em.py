"""EM for small models, a model in each lane and all on the same data.

A model is rows of (LANES,): K start probabilities, and K² links by target and then source. Its sums are the
log-likelihood, and the counts of first states and of links. A Gaussian with D independent columns goes on
with K D means and K D variances, and with the weights of 1, x - mean and its square for each of those.

Arithmetic is scaled. While every prediction and total is at least _LEAST, underflow changes less than
rounding does; a lane in which one is not scores NaN.
"""

import math

from fwdbwd.kernels.elementary import LN2, exp, log
from fwdbwd.kernels.jit import Floats, Ints, helper, kernel
from fwdbwd.kernels.scaled import LOG_FLUSHED
from fwdbwd.kernels.simd import (
    LANES,
    Lanes,
    Pointer,
    any_lane,
    fma,
    load,
    maximum,
    minimum,
    pointer,
    splat,
    store,
    where,
)
from fwdbwd.kernels.wide import normal_forms

_LEAST = 1e-130
_LEAST_SHARE = 1e-100  # a probability on its way to 0 stops here, and so never trips the guard
_LOG_TWO_PI = math.log(math.tau)


@helper
def _get(rows: Pointer, row: int) -> Lanes:
    return load(rows, row * LANES)


@helper
def _put(rows: Pointer, row: int, value: Lanes) -> None:
    store(rows, row * LANES, value)


@helper
def _over_largest(step: Pointer, n: int) -> Lanes:
    """Turn log-densities into densities over the largest, and return the logarithm of that."""
    top = splat(-math.inf)
    for k in range(n):
        top = maximum(_get(step, k), top)
    for k in range(n):
        behind = _get(step, k) - top
        _put(step, k, where(behind > LOG_FLUSHED, exp(behind), splat(0.0)))
    return top


@helper
def _weigh(x: Floats, n: int, model: Pointer, work: Pointer, weights: Floats) -> Lanes:
    """Fill weights with each step's Gaussian densities over their largest, and sum the logs of those."""
    n_rows, columns = x.shape
    cells = n * columns
    means = n + n * n
    for cell in range(cells):
        variance = _get(model, means + cells + cell)
        _put(work, cell, -0.5 / variance)
        _put(work, cells + cell, -0.5 * (log(variance) + _LOG_TWO_PI))
    shifts = splat(0.0)
    for t in range(n_rows):
        row, step = pointer(x, t, 0), pointer(weights, t, 0, 0)
        for k in range(n):
            density = splat(0.0)
            for d in range(columns):
                if not math.isnan(row[d]):
                    cell = k * columns + d
                    gap = row[d] - _get(model, means + cell)
                    density += fma(gap * _get(work, cell), gap, _get(work, cells + cell))
            _put(step, k, density)
        shifts += _over_largest(step, n)
    return shifts


@helper
def _forward(opens: Ints, n: int, model: Pointer, weights: Floats, filtered: Floats) -> Lanes:
    """It also divides the weights by each step's total. Returns the sum of the totals' logarithms."""
    exponents = splat(0.0)
    product = smallest = splat(1.0)
    for t in range(len(opens)):
        step, now, before = (
            pointer(weights, t, 0, 0),
            pointer(filtered, t, 0, 0),
            pointer(filtered, t - 1, 0, 0),
        )
        total = splat(0.0)
        for j in range(n):
            prior = _get(model, j)
            if not pointer(opens, t)[0]:
                prior = splat(0.0)
                for i in range(n):
                    prior = fma(_get(before, i), _get(model, n + j * n + i), prior)
                smallest = minimum(prior, smallest)
            _put(now, j, prior * _get(step, j))
            total += _get(now, j)
        smallest = minimum(total, smallest)
        factor = 1.0 / total
        for j in range(n):
            _put(now, j, _get(now, j) * factor)
            _put(step, j, _get(step, j) * factor)
        product, gained = normal_forms(product * total)
        exponents += gained
    return where(smallest > _LEAST, exponents * LN2 + log(product), splat(math.nan))


@helper
def _backward(
    x: Floats, opens: Ints, n: int, model: Pointer, weights: Floats, probs: Floats, sums: Pointer
) -> None:
    """Turn the filtered probabilities into smoothed ones, and add up the sums."""
    n_rows, columns = x.shape
    cells = n * columns
    links = 1 + n
    moments = links + n * n
    for t in range(n_rows - 1, -1, -1):
        row, now = pointer(x, t, 0), pointer(probs, t, 0, 0)
        own, ratios = pointer(weights, t, 0, 0), pointer(weights, t + 1, 0, 0)
        goes_on = t + 1 < n_rows and not pointer(opens, t + 1)[0]
        for i in range(n):
            later = splat(1.0)
            filtered = _get(now, i)
            if goes_on:
                later = splat(0.0)
                for j in range(n):
                    onward = _get(model, n + j * n + i) * _get(ratios, j)
                    later += onward
                    _put(sums, links + j * n + i, fma(filtered, onward, _get(sums, links + j * n + i)))
            _put(own, i, _get(own, i) * later)
            prob = filtered * later
            _put(now, i, prob)
            if pointer(opens, t)[0]:
                _put(sums, 1 + i, _get(sums, 1 + i) + prob)
            for d in range(columns):
                if not math.isnan(row[d]):
                    at = moments + i * columns + d
                    gap = row[d] - _get(model, n + n * n + i * columns + d)
                    _put(sums, at, _get(sums, at) + prob)
                    _put(sums, at + cells, fma(prob, gap, _get(sums, at + cells)))
                    _put(sums, at + 2 * cells, fma(prob * gap, gap, _get(sums, at + 2 * cells)))


@helper
def _maximise(n: int, floors: Floats, least: float, model: Pointer, sums: Pointer, better: Pointer) -> None:
    """What has fewer than `least` expected steps stays as it is."""
    for group in range(n + 1):  # the start, then each state's links
        first, stride = (n + group - 1, n) if group else (0, 1)
        total = splat(0.0)
        for k in range(n):
            total += _get(sums, 1 + first + k * stride)
        for k in range(n):
            at = first + k * stride
            before = _get(model, at)
            share = maximum(_get(sums, 1 + at) / total, minimum(before, splat(_LEAST_SHARE)))
            _put(better, at, where(total > least, share, before))
    cells = len(floors)
    for cell in range(cells):
        at = n + n * n + cell
        steps, moved = _get(sums, 1 + at), _get(sums, 1 + at + cells)
        shift = where(steps > least, moved / steps, splat(0.0))
        scatter = _get(sums, 1 + at + 2 * cells) - moved * shift
        variance = where(steps > least, scatter / steps, _get(model, at + cells))
        _put(better, at, _get(model, at) + shift)
        _put(better, at + cells, maximum(variance, splat(floors[cell])))


@kernel
def climb(
    x: Floats,
    opens: Ints,
    floors: Floats,
    least: float,
    tol: float,
    models: Floats,
    sums: Floats,
    work: Floats,
    weights: Floats,
    probs: Floats,
) -> int:
    """Fill models from models[0] by EM, and the zeroed sums of each. Returns how many were made.

    It ends early once no lane gains tol. opens: whether each row of x opens a sequence. floors: of the
    variances. work: (2 K D, LANES) scratch. weights, probs: (rows, K, LANES); probs ends up smoothed.
    """
    n = probs.shape[1]
    for number in range(len(models)):
        model, own = pointer(models, number, 0, 0), pointer(sums, number, 0, 0)
        score = _weigh(x, n, model, pointer(work, 0, 0), weights)
        score += _forward(opens, n, model, weights, probs)
        _put(own, 0, score)
        _backward(x, opens, n, model, weights, probs, own)
        if number + 1 == len(models) or (number and not any_lane(score - load(sums[number - 1], 0) > tol)):
            return number + 1
        _maximise(n, floors, least, model, own, pointer(models, number + 1, 0, 0))
    return 0


@kernel
def update_chains(
    opens: Ints, least: float, chains: Floats, evidence: Floats, probs: Floats, sums: Floats, better: Floats
) -> None:
    """One step of EM for the chains of any family: fill probs, the zeroed sums, and the better chains.

    evidence, probs: (rows, groups, K, LANES). The log-evidence is overwritten. The others have the groups
    first.
    """
    n = probs.shape[2]
    no_columns = evidence[:, 0, :0, 0]
    for group in range(len(chains)):
        chain = pointer(chains, group, 0, 0)
        own = pointer(sums, group, 0, 0)
        score = splat(0.0)
        for t in range(len(opens)):
            score += _over_largest(pointer(evidence, t, group, 0, 0), n)
        score += _forward(opens, n, chain, evidence[:, group], probs[:, group])
        _put(own, 0, score)
        _backward(no_columns, opens, n, chain, evidence[:, group], probs[:, group], own)
        _maximise(n, no_columns[0], least, chain, own, pointer(better, group, 0, 0))
