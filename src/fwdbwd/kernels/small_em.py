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
from fwdbwd.kernels.scaled import LOG_FLUSHED
from fwdbwd.kernels.simd import (
    LANES,
    Lanes,
    Pointer,
    fma,
    is_number,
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
def _get(rows: Pointer, row: int) -> Lanes:
    return load(rows, row * LANES)


@helper
def _put(rows: Pointer, row: int, value: Lanes) -> None:
    store(rows, row * LANES, value)


@helper
def _values(x: Floats, t: int, d: int) -> Lanes:
    cell = pointer(x, t, d, 0)
    return splat(cell[0]) if x.shape[2] == 1 else _get(cell, 0)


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
    n_rows, columns, _ = x.shape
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
                    value, own = _values(x, t, d), pointer(weights, t, k, 0)
                    gap = value - mean
                    density = where(is_number(value), fma(gap * factor, gap, peak), splat(0.0))
                    _put(own, 0, _get(own, 0) + density if d else density)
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
            prior = _get(model, j)
            if not pointer(opens, t)[0]:
                prior = splat(0.0)
                for i in range(n):
                    prior = fma(_get(before, i), _get(model, n + j * n + i), prior)
                least_prior = minimum(prior, least_prior)
            _put(now, j, prior * _get(step, j))
            total += _get(now, j)
        has_row = lengths > float(t)
        smallest = where(has_row, minimum(minimum(total, least_prior), smallest), smallest)
        factor = where(has_row, 1.0 / total, splat(0.0))
        for j in range(n):
            _put(now, j, _get(now, j) * factor)
            _put(step, j, _get(step, j) * factor)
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
            value = _values(x, t, d)
            is_seen = is_number(value)
            prob = where(is_seen, _get(pointer(probs, t, k, 0), 0), splat(0.0))
            gap = where(is_seen, value - mean, splat(0.0))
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
            share = maximum(_get(sums, 1 + at) / total, minimum(before, splat(LEAST_SHARE)))
            _put(better, at, where(total > least, share, before))
    cells = len(floors)
    for cell in range(cells):
        at = n + n * n + cell
        steps, moved = _get(sums, 1 + at), _get(sums, 1 + at + cells)
        shift = where(steps > least, moved / steps, splat(0.0))
        scatter = _get(sums, 1 + at + 2 * cells) - moved * shift
        variance = where(steps > least, scatter / steps, _get(model, at + cells))
        _put(better, at, _get(model, at) + shift)
        _put(better, at + cells, maximum(variance, load(floors, cell)))


@template
def update_gaussians(x: Floats, opens: Ints, least: float, seats: Seats, work: Work) -> None:
    """One step of EM: fill the seats' sums and better models, and leave work.probs smoothed.

    x: (rows, D, LANES), or (rows, D, 1) if the lanes share it. It is NaN past the end of a lane's data.
    """
    n = work.probs.shape[1]
    model, sums, lengths = pointer(seats.models, 0, 0), pointer(seats.sums, 0, 0), load(seats.lengths, 0)
    for row in range(len(seats.sums)):
        _put(sums, row, splat(0.0))
    score = _weigh(x, n, model, pointer(work.terms, 0, 0), work.weights)
    score += _forward(opens, lengths, n, model, work.weights, work.probs)
    _put(sums, 0, score)
    _backward(x, opens, lengths, n, model, work.weights, work.probs, work.betas, sums)
    _maximise(n, seats.floors, least, model, sums, pointer(seats.better, 0, 0))
