"""A step of EM for small Gaussian models, a model in each lane, each of which may have its own data.

A model is rows of (LANES,): K start probabilities, and K² links by target and then source. Its sums are the
log-likelihood, and the counts of first states and of links. A Gaussian with D independent columns goes on
with K D means and K D variances, and with the weights of 1, x - mean and its square for each of those.

Arithmetic is scaled. While every prediction and total is at least _LEAST, underflow changes less than
rounding does; a lane in which one is not scores NaN.
"""

import math
from typing import NamedTuple

from fwdbwd.kernels.elementary import LN2, exp, log
from fwdbwd.kernels.jit import Floats, Ints, helper, template
from fwdbwd.kernels.lane_rows import add, get, put
from fwdbwd.kernels.scaled import LOG_FLUSHED
from fwdbwd.kernels.simd import (
    Lanes,
    Pointer,
    fma,
    is_number,
    load,
    maximum,
    minimum,
    pointer,
    splat,
    where,
)
from fwdbwd.kernels.wide import normal_forms

_LEAST = 1e-130
LEAST_SHARE = 1e-100  # a probability on its way to 0 stops here, and so never trips the guard
_LOG_TWO_PI = math.log(math.tau)
BLOCK = 32  # steps that are gone over several times, while they are in cache


class Seats(NamedTuple):
    """The Gaussian models that are in the lanes."""

    lengths: Floats  # (LANES,), the rows of each one's data
    floors: Floats  # (K D, LANES), of the variances
    models: Floats  # (numbers, LANES)
    sums: Floats
    better: Floats


class Work(NamedTuple):
    terms: Floats  # (2 K D, LANES)
    betas: Floats  # (BLOCK, K, LANES)
    weights: Floats  # (rows, K, LANES)
    probs: Floats


@helper
def _values(x: Floats, t: int, d: int) -> Lanes:
    cell = pointer(x, t, d, 0)
    return splat(cell[0]) if x.shape[2] == 1 else get(cell, 0)


@helper
def _over_largest(logs: Floats, n: int) -> Lanes:
    """Turn some steps' log-densities into densities over their largest, and sum the logarithms of those."""
    shifts = splat(0.0)
    for t in range(len(logs)):
        step = pointer(logs, t, 0, 0)
        top = splat(-math.inf)
        for k in range(n):
            top = maximum(get(step, k), top)
        for k in range(n):
            put(step, k, get(step, k) - top)
        shifts += top
    for k in range(n):  # in a loop of their own, several exponentials are under way at once
        for t in range(len(logs)):
            cell = pointer(logs, t, k, 0)
            behind = get(cell, 0)
            put(cell, 0, where(behind > LOG_FLUSHED, exp(behind), splat(0.0)))
    return shifts


@helper
def _weigh(x: Floats, n: int, model: Pointer, work: Pointer, weights: Floats) -> Lanes:
    """Fill weights with each step's Gaussian densities over their largest, and sum the logs of those."""
    n_rows, columns, _ = x.shape
    cells = n * columns
    means = n + n * n
    for cell in range(cells):
        variance = get(model, means + cells + cell)
        put(work, cell, -0.5 / variance)
        put(work, cells + cell, -0.5 * (log(variance) + _LOG_TWO_PI))
    shifts = splat(0.0)
    for first in range(0, n_rows, BLOCK):
        last = min(first + BLOCK, n_rows)
        for k in range(n):
            for d in range(columns):
                cell = k * columns + d
                mean, factor, peak = get(model, means + cell), get(work, cell), get(work, cells + cell)
                for t in range(first, last):
                    value, own = _values(x, t, d), pointer(weights, t, k, 0)
                    gap = value - mean
                    density = where(is_number(value), fma(gap * factor, gap, peak), splat(0.0))
                    put(own, 0, get(own, 0) + density if d else density)
        shifts += _over_largest(weights[first:last], n)
    return shifts


@helper
def _forward(opens: Ints, lengths: Lanes, n: int, model: Pointer, weights: Floats, filtered: Floats) -> Lanes:
    """It also divides the weights by each step's total. Returns the sum of the totals' logarithms.

    Past a lane's length, its weights and probabilities become 0.
    """
    exponents = splat(0.0)
    product = smallest = splat(1.0)
    for t in range(len(opens)):
        step, now, before = (
            pointer(weights, t, 0, 0),
            pointer(filtered, t, 0, 0),
            pointer(filtered, t - 1, 0, 0),
        )
        total, least_prior = splat(0.0), splat(1.0)
        for j in range(n):
            prior = get(model, j)
            if not pointer(opens, t)[0]:
                prior = splat(0.0)
                for i in range(n):
                    prior = fma(get(before, i), get(model, n + j * n + i), prior)
                least_prior = minimum(prior, least_prior)
            put(now, j, prior * get(step, j))
            total += get(now, j)
        has_row = lengths > float(t)
        smallest = where(has_row, minimum(minimum(total, least_prior), smallest), smallest)
        factor = where(has_row, 1.0 / total, splat(0.0))
        for j in range(n):
            put(now, j, get(now, j) * factor)
            put(step, j, get(step, j) * factor)
        product, gained = normal_forms(where(has_row, product * total, product))
        exponents += gained
    return where(smallest > _LEAST, exponents * LN2 + log(product), splat(math.nan))


@helper
def _goes_on(opens: Ints, t: int) -> bool:
    return t + 1 < len(opens) and not pointer(opens, t + 1)[0]


@helper
def _look_back(
    opens: Ints, lengths: Lanes, n: int, model: Pointer, first: int, last: int, weights: Floats, betas: Floats
) -> None:
    """For some steps, fill betas, and turn the weights into smoothed over predicted probabilities."""
    for t in range(last - 1, first - 1, -1):
        own, later, beta = (
            pointer(weights, t, 0, 0),
            pointer(weights, t + 1, 0, 0),
            pointer(betas, t - first, 0, 0),
        )
        goes_on = _goes_on(opens, t)
        at_an_end = where(lengths > float(t + 1), splat(0.0), splat(1.0))
        for i in range(n):
            total = splat(1.0)
            if goes_on:
                total = at_an_end
                for j in range(n):
                    total = fma(get(model, n + j * n + i), get(later, j), total)
            put(beta, i, total)
            put(own, i, get(own, i) * total)


@helper
def _add_moments(x: Floats, n: int, k: int, model: Pointer, probs: Floats, sums: Pointer) -> None:
    columns = x.shape[1]
    for d in range(columns):
        at = n + n * n + k * columns + d
        mean = get(model, at)
        steps = moved = scatter = splat(0.0)
        for t in range(len(x)):
            value = _values(x, t, d)
            is_seen = is_number(value)
            prob = where(is_seen, get(pointer(probs, t, k, 0), 0), splat(0.0))
            gap = where(is_seen, value - mean, splat(0.0))
            steps += prob
            moved = fma(prob, gap, moved)
            scatter = fma(prob * gap, gap, scatter)
        add(sums, 1 + at, steps)
        add(sums, 1 + at + n * columns, moved)
        add(sums, 1 + at + 2 * n * columns, scatter)


@helper
def _backward(
    x: Floats,
    opens: Ints,
    lengths: Lanes,
    n: int,
    model: Pointer,
    weights: Floats,
    probs: Floats,
    betas: Floats,
    sums: Pointer,
) -> None:
    """Turn the filtered probabilities into smoothed ones, and add up the sums.

    Blocks count from the first row, so that a lane's rounding does not depend on the others' lengths.
    """
    for first in range((len(opens) - 1) // BLOCK * BLOCK, -1, -BLOCK):
        last = min(first + BLOCK, len(opens))
        _look_back(opens, lengths, n, model, first, last, weights, betas)
        for i in range(n):
            for j in range(n):
                total = splat(0.0)
                for t in range(first, min(last, len(opens) - 1)):
                    if not pointer(opens, t + 1)[0]:
                        total = fma(
                            get(pointer(probs, t, i, 0), 0), get(pointer(weights, t + 1, j, 0), 0), total
                        )
                link = n + j * n + i
                add(sums, 1 + link, total * get(model, link))
            for t in range(first, last):
                own = pointer(probs, t, i, 0)
                put(own, 0, get(own, 0) * get(pointer(betas, t - first, i, 0), 0))
                if pointer(opens, t)[0]:
                    add(sums, 1 + i, get(own, 0))
            _add_moments(x[first:last], n, i, model, probs[first:last], sums)


@helper
def _maximise(n: int, floors: Floats, least: float, model: Pointer, sums: Pointer, better: Pointer) -> None:
    """What has fewer than `least` expected steps stays as it is."""
    for group in range(n + 1):  # the start, then each state's links
        first, stride = (n + group - 1, n) if group else (0, 1)
        total = splat(0.0)
        for k in range(n):
            total += get(sums, 1 + first + k * stride)
        for k in range(n):
            at = first + k * stride
            before = get(model, at)
            share = maximum(get(sums, 1 + at) / total, minimum(before, splat(LEAST_SHARE)))
            put(better, at, where(total > least, share, before))
    cells = len(floors)
    for cell in range(cells):
        at = n + n * n + cell
        steps, moved = get(sums, 1 + at), get(sums, 1 + at + cells)
        shift = where(steps > least, moved / steps, splat(0.0))
        scatter = get(sums, 1 + at + 2 * cells) - moved * shift
        variance = where(steps > least, scatter / steps, get(model, at + cells))
        put(better, at, get(model, at) + shift)
        put(better, at + cells, maximum(variance, load(floors, cell)))


@template
def update_gaussians(x: Floats, opens: Ints, least: float, seats: Seats, work: Work) -> None:
    """One step of EM: fill the seats' sums and better models, and leave work.probs smoothed.

    x: (rows, D, LANES), or (rows, D, 1) if the lanes share it. It is NaN past the end of a lane's data.
    """
    n = work.probs.shape[1]
    model, sums, lengths = pointer(seats.models, 0, 0), pointer(seats.sums, 0, 0), load(seats.lengths, 0)
    for row in range(len(seats.sums)):
        put(sums, row, splat(0.0))
    score = _weigh(x, n, model, pointer(work.terms, 0, 0), work.weights)
    score += _forward(opens, lengths, n, model, work.weights, work.probs)
    put(sums, 0, score)
    _backward(x, opens, lengths, n, model, work.weights, work.probs, work.betas, sums)
    _maximise(n, seats.floors, least, model, sums, pointer(seats.better, 0, 0))
