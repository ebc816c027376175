"""Forward-backward for many models on short data, a model in each lane. Each may have data of its own.

Arithmetic is scaled. While every prediction and total is at least _LEAST, underflow changes less than
rounding does; a model for which one is not scores NaN. No model's result depends on the others, in any bit.
"""

import math
from typing import NamedTuple

from fwdbwd.kernels.elementary import LN2, exp, log
from fwdbwd.kernels.jit import Floats, Ints, helper, kernel
from fwdbwd.kernels.simd import (
    LANES,
    Lanes,
    Pointer,
    any_lane,
    fma,
    load,
    load_first,
    maximum,
    minimum,
    pointer,
    sign_is_clear,
    splat,
    store,
    store_first,
    where,
)
from fwdbwd.kernels.wide import normal_forms

_LEAST = 1e-90
_LOG_FLOOR = math.log(1e-200)  # of a density over the largest; what this adds is lost beside _LEAST²
LEAST_SHARE = 1e-80  # a probability that stops here on its way to 0 never trips the guard
BLOCK = 32  # steps that are gone over several times, while they are in cache


class Steps(NamedTuple):
    """Sets of data, end to end."""

    cells: Floats  # (steps, 1 + F, 1): the sequence's weight, negated at its last step; then features
    offsets: Ints  # (sets + 1,)
    codes: Ints  # for the nth step of any set, its row in a table of log-evidence


class Leeway(NamedTuple):
    """For a search: 1 takes a prediction of this kind at its word, and 0 fears that it has underflowed."""

    zero: float
    small: float


class Batch(NamedTuple):
    """The models lie along the last axes."""

    owners: Ints  # (M,), which set each is for
    chains: Floats  # (K + K², M), the start and then the matrix
    table: Floats  # (rows or F, K, M): log-evidence, or the features' coefficients; then their weights
    scores: Floats  # (M,)
    sums: Floats  # (2 K + K², M), the counts of first states, moves and steps


class Work(NamedTuple):
    """Scratch memory. Each has a last axis of LANES."""

    cells: Floats  # (longest set, 1 + F), for lanes whose sets differ
    chain: Floats  # (K + K²,)
    sums: Floats  # (2 K + K²,)
    densities: Floats  # (table's rows or longest set, K + 1), with the logarithm of their divisor at the end
    tallies: Floats  # (table's rows or F, K), unless each step has a row of its own
    filtered: Floats  # (1 + longest set, K + 1), with 1 over each step's total at the end
    ratios: Floats  # (BLOCK + 1, K): smoothed over predicted probabilities
    probs: Floats  # (BLOCK, K)


@helper
def _get(rows: Pointer, row: int) -> Lanes:
    return load(rows, row * LANES)


@helper
def _put(rows: Pointer, row: int, value: Lanes) -> None:
    store(rows, row * LANES, value)


@helper
def _add(rows: Pointer, row: int, value: Lanes) -> None:
    _put(rows, row, _get(rows, row) + value)


@helper
def _cell(cells: Floats, t: int, column: int) -> Lanes:
    """cells: with a last axis of LANES, or of 1 if the lanes share them."""
    at = pointer(cells, t, column, 0)
    return splat(at[0]) if cells.shape[2] == 1 else load(at, 0)


@helper
def _seat(steps: Steps, owners: Ints, work: Work) -> int:
    """Fill the lanes' cells and count their steps, unless they share one set. Zeros follow a set's end."""
    offsets, width = steps.offsets, steps.cells.shape[1]
    length = n_changes = 0
    for owner in owners:
        length = max(length, offsets[owner + 1] - offsets[owner])
        n_changes += owner != owners[0]
    if not n_changes:
        return 0
    for low in range(0, length, BLOCK):
        block = pointer(work.cells, low, 0, 0)
        for lane in range(LANES - 1, -1, -1):  # each set fills the lanes up to its last
            owner = owners[min(lane, len(owners) - 1)]
            if lane == LANES - 1 or owner != owners[min(lane + 1, len(owners) - 1)]:
                own, n_own = (
                    pointer(steps.cells, offsets[owner] + low, 0, 0),
                    offsets[owner + 1] - offsets[owner] - low,
                )
                for cell in range(min(BLOCK, length - low) * width):
                    store_first(
                        block, cell * LANES, lane + 1, splat(own[cell] if cell < n_own * width else 0.0)
                    )
    return length


@helper
def _fill_densities(cells: Floats, table: Floats, first: int, count: int, work: Work) -> None:
    """Each row's, over their largest."""
    n, n_features = table.shape[1], cells.shape[1] - 1
    n_rows = len(cells) if n_features else len(table)
    for low in range(0, n_rows, BLOCK):
        high = min(low + BLOCK, n_rows)
        for k in range(n):
            for f in range(n_features):
                coefficient = load_first(pointer(table, f, k, first), 0, count)
                for t in range(low, high):
                    own = pointer(work.densities, t, k, 0)
                    _put(own, 0, fma(_cell(cells, t, 1 + f), coefficient, _get(own, 0) if f else splat(0.0)))
        for r in range(low, high):
            row = pointer(work.densities, r, 0, 0)
            top = splat(-math.inf)
            for k in range(n):
                if not n_features:
                    _put(row, k, load_first(pointer(table, r, k, first), 0, count))
                top = maximum(_get(row, k), top)
            for k in range(n):
                _put(row, k, _get(row, k) - top)
            _put(row, n, top)
        for k in range(n):  # in a loop of their own, several exponentials are under way at once
            for r in range(low, high):
                own = pointer(work.densities, r, k, 0)
                behind = _get(own, 0)
                _put(own, 0, where(behind > -math.inf, exp(maximum(behind, splat(_LOG_FLOOR))), splat(0.0)))


@helper
def _forward(cells: Floats, codes: Ints, n: int, leeway: Leeway, work: Work) -> Lanes:
    """The log-likelihood."""
    chain = pointer(work.chain, 0, 0)
    score = exponents = shifts = splat(0.0)
    product = smallest = splat(1.0)
    goes_on, some_open = splat(0.0) > 0.0, True
    for t in range(len(cells)):
        densities = pointer(work.densities, codes[t], 0, 0)
        before, now = pointer(work.filtered, t, 0, 0), pointer(work.filtered, t + 1, 0, 0)
        total, least = splat(0.0), splat(1.0)
        for j in range(n):
            prior = splat(0.0)
            for i in range(n):
                prior = fma(_get(before, i), _get(chain, n + i * n + j), prior)
            least = minimum(where(prior > 0.0, prior + leeway.small, splat(leeway.zero)), least)
            if some_open:
                prior = where(goes_on, prior, _get(chain, j))
            _put(now, j, prior * _get(densities, j))
            total += _get(now, j)
        factor = 1.0 / total
        for j in range(n):
            _put(now, j, _get(now, j) * factor)
        _put(now, n, factor)
        mark = _cell(cells, t, 0)
        least = minimum(total, where(goes_on, least, total))
        smallest = where(mark == 0.0, smallest, minimum(least, smallest))
        product, gained = normal_forms(product * total)
        exponents += gained
        shifts += _get(densities, n)
        goes_on = sign_is_clear(mark)
        some_open = any_lane(sign_is_clear(mark * -1.0))
        if some_open:
            score -= where(goes_on, splat(0.0), mark * (exponents * LN2 + log(product) + shifts))
            product = where(goes_on, product, splat(1.0))
            exponents, shifts = where(goes_on, exponents, splat(0.0)), where(goes_on, shifts, splat(0.0))
    return where(smallest > _LEAST, score, splat(math.nan))


@helper
def _look_back(cells: Floats, codes: Ints, n: int, low: int, high: int, work: Work) -> None:
    """Fill the probabilities and the ratios of some steps, from the ratios of the next."""
    chain, sums = pointer(work.chain, 0, 0), pointer(work.sums, 0, 0)
    for t in range(high - 1, low - 1, -1):
        ratios, later = pointer(work.ratios, t - low, 0, 0), pointer(work.ratios, t - low + 1, 0, 0)
        densities, now = pointer(work.densities, codes[t], 0, 0), pointer(work.filtered, t + 1, 0, 0)
        probs = pointer(work.probs, t - low, 0, 0)
        ending = maximum(0.0 - _cell(cells, t, 0), splat(0.0))
        for i in range(n):
            beta = ending
            for j in range(n):
                beta = fma(_get(chain, n + i * n + j), _get(later, j), beta)
            _put(probs, i, beta * _get(now, i))
            _put(ratios, i, where(_get(now, i) > 0.0, beta * (_get(densities, i) * _get(now, n)), splat(0.0)))
        opens = sign_is_clear(_cell(cells, t - 1, 0) * -1.0 if t else splat(0.0))
        if any_lane(opens):
            for i in range(n):
                _add(sums, i, where(opens, _get(probs, i), splat(0.0)))
                _put(ratios, i, where(opens, splat(0.0), _get(ratios, i)))


@helper
def _backward(cells: Floats, codes: Ints, table: Floats, first: int, count: int, work: Work) -> None:
    """Add the counts to the sums, and the states' probabilities to the tallies or the table."""
    n, n_features = table.shape[1], cells.shape[1] - 1
    sums = pointer(work.sums, 0, 0)
    for low in range((len(cells) - 1) // BLOCK * BLOCK, -1, -BLOCK):
        high = min(low + BLOCK, len(cells))
        for k in range(n):
            later = _get(pointer(work.ratios, 0, 0, 0), k) if high < len(cells) else splat(0.0)
            _put(pointer(work.ratios, high - low, 0, 0), k, later)
        _look_back(cells, codes, n, low, high, work)
        for i in range(n):
            for j in range(n):
                total = splat(0.0)
                for t in range(low, high):
                    ratio = _get(pointer(work.ratios, t - low + 1, j, 0), 0)
                    total = fma(_get(pointer(work.filtered, t + 1, i, 0), 0), ratio, total)
                _add(sums, n + i * n + j, total * load(work.chain, n + i * n + j))
            for f in range(n_features):
                total = splat(0.0)
                for t in range(low, high):
                    total = fma(_get(pointer(work.probs, t - low, i, 0), 0), _cell(cells, t, 1 + f), total)
                _add(pointer(work.tallies, f, i, 0), 0, total)
            for t in range(low, 0 if n_features else high):
                probs = _get(pointer(work.probs, t - low, i, 0), 0)
                if len(work.tallies):
                    _add(pointer(work.tallies, codes[t], i, 0), 0, probs)
                else:
                    store_first(pointer(table, t, i, first), 0, count, probs)
    for j in range(n):  # each step is a first one, or follows a move
        total = _get(sums, j)
        for i in range(n):
            total += _get(sums, n + i * n + j)
        _put(sums, n + n * n + j, total)


@kernel
def expect(steps: Steps, leeway: Leeway, batch: Batch, low: int, high: int, work: Work) -> None:
    """The E-step of the models low..high."""
    table, n = batch.table, batch.table.shape[1]
    for first in range(low, high, LANES):
        count = min(LANES, high - first)
        for row in range(len(batch.chains)):
            for lane in range(LANES):
                work.chain[row, lane] = batch.chains[row, first + min(lane, count - 1)]
        for row in range(len(batch.sums)):
            store(work.sums, row, splat(0.0))
        for cell in range(len(work.tallies) * n):
            _put(pointer(work.tallies, 0, 0, 0), cell, splat(0.0))
        for k in range(n):
            _put(pointer(work.filtered, 0, 0, 0), k, splat(0.0))
        length, owner = _seat(steps, batch.owners[first : first + count], work), batch.owners[first]
        cells = (
            work.cells[:length] if length else steps.cells[steps.offsets[owner] : steps.offsets[owner + 1]]
        )
        _fill_densities(cells, table, first, count, work)
        score = _forward(cells, steps.codes, n, leeway, work)
        _backward(cells, steps.codes, table, first, count, work)
        for r in range(len(work.tallies)):
            for k in range(n):
                store_first(pointer(table, r, k, first), 0, count, _get(pointer(work.tallies, r, k, 0), 0))
        store_first(pointer(batch.scores, first), 0, count, score)
        for row in range(len(batch.sums)):
            store_first(pointer(batch.sums, row, first), 0, count, load(work.sums, row))
