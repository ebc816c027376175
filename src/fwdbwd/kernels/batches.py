"""Forward-backward for many models on the same short data, a model in each lane.

Arithmetic is scaled. While every prediction and total is at least _LEAST, underflow changes less than
rounding does; a model for which one is not scores NaN.
"""

import math
from typing import NamedTuple

from fwdbwd.kernels.elementary import LN2, exp, log
from fwdbwd.kernels.jit import Floats, Ints, helper, kernel
from fwdbwd.kernels.lane_rows import add, get, put
from fwdbwd.kernels.simd import (
    LANES,
    Lanes,
    fma,
    load,
    load_first,
    maximum,
    minimum,
    pointer,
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


class Rows(NamedTuple):
    codes: Ints  # (T,), each step's row in the table of evidence
    totals: Floats  # for each of those rows, the weight of all its steps
    offsets: Ints  # of the sequences
    weights: Floats  # of the sequences


class Work(NamedTuple):
    """Scratch memory. Each has a last axis of LANES."""

    chain: Floats  # (K + K²,)
    sums: Floats  # (2 K + K²,)
    densities: Floats  # (table's rows, K)
    tallies: Floats  # the same, if rows repeat
    filtered: Floats  # (longest sequence, K + 1), with 1 over each step's total at the end
    ratios: Floats  # (BLOCK + 1, K): smoothed over predicted probabilities
    betas: Floats  # (BLOCK, K)


@helper
def _exponentiate(table: Floats, totals: Floats, first: int, count: int, densities: Floats) -> Lanes:
    """Fill each row's densities over their largest, and sum the logarithms of those."""
    n = table.shape[1]
    shifts = splat(0.0)
    for low in range(0, len(table), BLOCK):
        high = min(low + BLOCK, len(table))
        for r in range(low, high):
            row = pointer(densities, r, 0, 0)
            top = splat(-math.inf)
            for k in range(n):
                logs = load_first(pointer(table, r, k, first), 0, count)
                put(row, k, logs)
                top = maximum(logs, top)
            for k in range(n):
                put(row, k, get(row, k) - top)
            shifts = fma(top, splat(totals[r]), shifts)
        block = pointer(densities, low, 0, 0)
        for cell in range((high - low) * n):  # in a loop of their own, several are under way at once
            behind = get(block, cell)
            put(block, cell, where(behind > -math.inf, exp(maximum(behind, splat(_LOG_FLOOR))), splat(0.0)))
    return shifts


@helper
def _forward(codes: Ints, n: int, zeros_count_as: float, work: Work) -> Lanes:
    """The sum of the logarithms of one sequence's totals."""
    chain = pointer(work.chain, 0, 0)
    exponents = splat(0.0)
    product = smallest = factor = splat(1.0)
    for t in range(len(codes)):
        densities = pointer(work.densities, codes[t], 0, 0)
        now, before = pointer(work.filtered, t, 0, 0), pointer(work.filtered, t - 1, 0, 0)
        total = splat(0.0)
        for j in range(n):
            prior = get(chain, j)
            if t:
                prior = splat(0.0)
                for i in range(n):
                    prior = fma(get(before, i), get(chain, n + i * n + j), prior)
                smallest = minimum(where(prior > 0.0, prior, splat(zeros_count_as)), smallest)
            joint = prior * get(densities, j)
            put(now, j, joint)
            total += joint
        smallest = minimum(total, smallest)
        factor = 1.0 / total
        for j in range(n):
            put(now, j, get(now, j) * factor)
        put(now, n, factor)
        product, gained = normal_forms(product * total)
        exponents += gained
    return where(smallest > _LEAST, exponents * LN2 + log(product), splat(math.nan))


@helper
def _look_back(codes: Ints, weight: float, n: int, low: int, high: int, work: Work) -> None:
    """Fill the betas and the ratios of some steps, from the ratios of the next."""
    chain = pointer(work.chain, 0, 0)
    for t in range(high - 1, low - 1, -1):
        ratios, later = pointer(work.ratios, t - low, 0, 0), pointer(work.ratios, t - low + 1, 0, 0)
        densities, now = pointer(work.densities, codes[t], 0, 0), pointer(work.filtered, t, 0, 0)
        for i in range(n):
            beta = splat(weight)
            if t + 1 < len(codes):
                beta = splat(0.0)
                for j in range(n):
                    beta = fma(get(chain, n + i * n + j), get(later, j), beta)
            put(pointer(work.betas, t - low, 0, 0), i, beta)
            ratio = beta * (get(densities, i) * get(now, n))
            put(ratios, i, where(get(now, i) > 0.0, ratio, splat(0.0)))


@helper
def _backward(codes: Ints, weight: float, table: Floats, first: int, count: int, work: Work) -> None:
    """Add one sequence's counts to the sums, and its states' probabilities to the tallies or the table."""
    n = table.shape[1]
    sums = pointer(work.sums, 0, 0)
    for low in range((len(codes) - 1) // BLOCK * BLOCK, -1, -BLOCK):
        high = min(low + BLOCK, len(codes))
        for k in range(n):
            put(pointer(work.ratios, BLOCK, 0, 0), k, get(pointer(work.ratios, 0, 0, 0), k))
        _look_back(codes, weight, n, low, high, work)
        for i in range(n):
            for j in range(n):
                total = splat(0.0)
                for t in range(low, min(high, len(codes) - 1)):
                    ratio = get(pointer(work.ratios, t - low + 1, j, 0), 0)
                    total = fma(get(pointer(work.filtered, t, i, 0), 0), ratio, total)
                add(sums, n + i * n + j, total * load(work.chain, n + i * n + j))
            steps = probs = splat(0.0)
            for t in range(high - 1, low - 1, -1):
                probs = get(pointer(work.filtered, t, i, 0), 0) * get(pointer(work.betas, t - low, i, 0), 0)
                steps += probs
                if len(work.tallies):
                    add(pointer(work.tallies, codes[t], i, 0), 0, probs)
                else:
                    store_first(pointer(table, codes[t], i, first), 0, count, probs)
            add(sums, n + n * n + i, steps)
            if not low:
                add(sums, i, probs)


@kernel
def expect(
    rows: Rows, zeros_count_as: float, chains: Floats, table: Floats, work: Work, scores: Floats, sums: Floats
) -> None:
    """The E-step. Every array has the models on its last axis.

    zeros_count_as: 1 takes a prediction of 0 for one that is ruled out, and 0 for one that has underflowed.
    chains: (K + K², M), the start and then the matrix. table: (rows, K, M), the log-evidence, which is
    replaced by the weights of the states. sums: (2 K + K², M), the counts of first states, moves and steps.
    """
    n = table.shape[1]
    for first in range(0, len(scores), LANES):
        count = min(LANES, len(scores) - first)
        for row in range(len(chains)):
            for lane in range(LANES):
                work.chain[row, lane] = chains[row, first + min(lane, count - 1)]
        for row in range(len(sums)):
            store(work.sums, row, splat(0.0))
        for cell in range(len(work.tallies) * n):
            put(pointer(work.tallies, 0, 0, 0), cell, splat(0.0))
        score = _exponentiate(table, rows.totals, first, count, work.densities)
        for sequence in range(len(rows.weights)):
            codes = rows.codes[rows.offsets[sequence] : rows.offsets[sequence + 1]]
            if len(codes):
                score += _forward(codes, n, zeros_count_as, work) * rows.weights[sequence]
                _backward(codes, rows.weights[sequence], table, first, count, work)
        for r in range(len(work.tallies)):
            for k in range(n):
                store_first(pointer(table, r, k, first), 0, count, get(pointer(work.tallies, r, k, 0), 0))
        store_first(pointer(scores, first), 0, count, score)
        for row in range(len(sums)):
            store_first(pointer(sums, row, first), 0, count, load(work.sums, row))
