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
BLOCK = 32  # steps that are gone over several times, while they are in cache


@helper
def _get(rows: Pointer, row: int) -> Lanes:
    return load(rows, row * LANES)


@helper
def _put(rows: Pointer, row: int, value: Lanes) -> None:
    store(rows, row * LANES, value)


@helper
def _over_largest(logs: Floats, n: int) -> Lanes:
    """Turn some steps' log-densities into densities over their largest, and sum the logarithms of those."""
    shifts = splat(0.0)
    for t in range(len(logs)):
        step = pointer(logs, t, 0, 0)
        top = splat(-math.inf)
        for k in range(n):
            top = maximum(_get(step, k), top)
        for k in range(n):
            _put(step, k, _get(step, k) - top)
        shifts += top
    for k in range(n):  # in a loop of their own, several exponentials are under way at once
        for t in range(len(logs)):
            cell = pointer(logs, t, k, 0)
            behind = _get(cell, 0)
            _put(cell, 0, where(behind > LOG_FLUSHED, exp(behind), splat(0.0)))
    return shifts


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
    for first in range(0, n_rows, BLOCK):
        last = min(first + BLOCK, n_rows)
        for k in range(n):
            for d in range(columns):
                cell = k * columns + d
                mean, factor, peak = _get(model, means + cell), _get(work, cell), _get(work, cells + cell)
                for t in range(first, last):
                    value, own = pointer(x, t, d)[0], pointer(weights, t, k, 0)
                    density = _get(own, 0) if d else splat(0.0)
                    if not math.isnan(value):
                        gap = value - mean
                        density += fma(gap * factor, gap, peak)
                    _put(own, 0, density)
        shifts += _over_largest(weights[first:last], n)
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
def _goes_on(opens: Ints, t: int) -> bool:
    return t + 1 < len(opens) and not pointer(opens, t + 1)[0]


@helper
def _look_back(
    opens: Ints, n: int, model: Pointer, first: int, last: int, weights: Floats, betas: Floats
) -> None:
    """For some steps, fill betas, and turn the weights into smoothed over predicted probabilities."""
    for t in range(last - 1, first - 1, -1):
        own, later, beta = (
            pointer(weights, t, 0, 0),
            pointer(weights, t + 1, 0, 0),
            pointer(betas, t - first, 0, 0),
        )
        goes_on = _goes_on(opens, t)
        for i in range(n):
            total = splat(1.0)
            if goes_on:
                total = splat(0.0)
                for j in range(n):
                    total = fma(_get(model, n + j * n + i), _get(later, j), total)
            _put(beta, i, total)
            _put(own, i, _get(own, i) * total)


@helper
def _add(rows: Pointer, row: int, value: Lanes) -> None:
    _put(rows, row, _get(rows, row) + value)


@helper
def _add_moments(x: Floats, n: int, k: int, model: Pointer, probs: Floats, sums: Pointer) -> None:
    columns = x.shape[1]
    for d in range(columns):
        at = n + n * n + k * columns + d
        mean = _get(model, at)
        steps = moved = scatter = splat(0.0)
        for t in range(len(x)):
            value = pointer(x, t, d)[0]
            if not math.isnan(value):
                prob, gap = _get(pointer(probs, t, k, 0), 0), value - mean
                steps += prob
                moved = fma(prob, gap, moved)
                scatter = fma(prob * gap, gap, scatter)
        _add(sums, 1 + at, steps)
        _add(sums, 1 + at + n * columns, moved)
        _add(sums, 1 + at + 2 * n * columns, scatter)


@helper
def _backward(
    x: Floats,
    opens: Ints,
    n: int,
    model: Pointer,
    weights: Floats,
    probs: Floats,
    betas: Floats,
    sums: Pointer,
) -> None:
    """Turn the filtered probabilities into smoothed ones, and add up the sums."""
    for last in range(len(opens), 0, -BLOCK):
        first = max(last - BLOCK, 0)
        _look_back(opens, n, model, first, last, weights, betas)
        for i in range(n):
            for j in range(n):
                total = splat(0.0)
                for t in range(first, min(last, len(opens) - 1)):
                    if not pointer(opens, t + 1)[0]:
                        total = fma(
                            _get(pointer(probs, t, i, 0), 0), _get(pointer(weights, t + 1, j, 0), 0), total
                        )
                link = n + j * n + i
                _add(sums, 1 + link, total * _get(model, link))
            for t in range(first, last):
                own = pointer(probs, t, i, 0)
                _put(own, 0, _get(own, 0) * _get(pointer(betas, t - first, i, 0), 0))
                if pointer(opens, t)[0]:
                    _add(sums, 1 + i, _get(own, 0))
            _add_moments(x[first:last], n, i, model, probs[first:last], sums)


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
    betas: Floats,
    weights: Floats,
    probs: Floats,
    counts: Ints,
) -> None:
    """For each group of LANES, fill models from the first by EM, and the zeroed sums of each.

    A group ends early once no lane gains tol; counts gets how many it made. opens: whether each row of x
    opens a sequence. floors: of the variances. work: (2 K D, LANES) scratch, and betas: (BLOCK, K, LANES).
    weights, probs: (rows, K, LANES); probs ends up smoothed by the last model.
    """
    n = probs.shape[1]
    for group in range(len(models)):
        before = splat(-math.inf)
        for number in range(models.shape[1]):
            model, own = pointer(models, group, number, 0, 0), pointer(sums, group, number, 0, 0)
            score = _weigh(x, n, model, pointer(work, 0, 0), weights)
            score += _forward(opens, n, model, weights, probs)
            _put(own, 0, score)
            _backward(x, opens, n, model, weights, probs, betas, own)
            counts[group] = number + 1
            if number + 1 == models.shape[1] or (number and not any_lane(score - before > tol)):
                break
            _maximise(n, floors, least, model, own, pointer(models, group, number + 1, 0, 0))
            before = score


@kernel
def update_chains(
    opens: Ints,
    least: float,
    chains: Floats,
    evidence: Floats,
    probs: Floats,
    betas: Floats,
    sums: Floats,
    better: Floats,
) -> None:
    """One step of EM for the chains of any family: fill probs, the zeroed sums, and the better chains.

    evidence, probs: (rows, groups, K, LANES). The log-evidence is overwritten.
    betas: as for climb. The others have the groups first.
    """
    n = probs.shape[2]
    no_columns = evidence[:, 0, :0, 0]
    for group in range(len(chains)):
        chain = pointer(chains, group, 0, 0)
        own = pointer(sums, group, 0, 0)
        score = splat(0.0)
        for first in range(0, len(opens), BLOCK):
            score += _over_largest(evidence[first : first + BLOCK, group], n)
        score += _forward(opens, n, chain, evidence[:, group], probs[:, group])
        _put(own, 0, score)
        _backward(no_columns, opens, n, chain, evidence[:, group], probs[:, group], betas, own)
        _maximise(n, no_columns[0], least, chain, own, pointer(better, group, 0, 0))
