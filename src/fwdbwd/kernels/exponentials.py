"""exp(Q t) for matrices of rates Q, and its gradient, with a row of data in each lane.

With B = I + Q / pace, where pace is the largest rate of leaving, exp(Q t) is the sum over n of the chance of
n Poisson events at that pace, times B to the power n. That is taken for a time halved until few terms are
needed, and then squared. Nothing is subtracted, so every entry is precise beside its own size, whatever the
eigenvalues, and a zero stays zero. Rows are scaled to sum to 1 after each squaring, or rounding would double.

Rates are a tile with a column for each move. If all rows share them, it has one step, and the powers
are worked out once. A row's result does not depend on the other rows.
"""

from typing import NamedTuple

from fwdbwd.kernels.elementary import exp
from fwdbwd.kernels.jit import Floats, Ints, helper, kernel, routine
from fwdbwd.kernels.simd import Lanes, any_lane, fma, load, maximum, splat, store, where

MOST_EVENTS = 1.0  # expected in a halved time
SPARE_TERMS = 18  # beyond the longest path; 1 / 19! is below rounding
N_MATRICES = 5
_SLOWEST = 1e-300


class Work(NamedTuple):
    """The moves, and scratch memory. A matrix has shape (K * K, LANES), row by row."""

    sources: Ints
    targets: Ints
    n_states: int
    matrices: Floats  # N_MATRICES of them
    terms: Floats  # a matrix for each of K + SPARE_TERMS terms
    sums: Floats  # likewise


@routine
def _add_product(left: Floats, right: Floats, added: Floats, share: Lanes, out: Floats, n: int) -> None:
    """out = added + share * left @ right. Only `added` may be out itself."""
    for i in range(n):
        for j in range(0, n, 2):
            other = min(j + 1, n - 1)
            first = second = splat(0.0)
            for k in range(n):
                value = load(left, i * n + k)
                first = fma(value, load(right, k * n + j), first)
                second = fma(value, load(right, k * n + other), second)
            first = fma(share, first, load(added, i * n + j))
            second = fma(share, second, load(added, i * n + other))
            store(out, i * n + j, first)
            store(out, i * n + other, second)


@helper
def _set_diagonal(matrix: Floats, value: float, n: int) -> None:
    for cell in range(n * n):
        store(matrix, cell, splat(0.0))
    for i in range(n):
        store(matrix, i * (n + 1), splat(value))


@routine
def _uniformise(work: Work, rates: Floats, jumps: Floats) -> Lanes:
    """Set jumps to B, and return the pace."""
    n = work.n_states
    _set_diagonal(jumps, 0.0, n)
    pace = splat(_SLOWEST)
    for move in range(len(rates)):
        diagonal = work.sources[move] * (n + 1)
        leaving = load(jumps, diagonal) + load(rates, move)
        store(jumps, diagonal, leaving)
        pace = maximum(pace, leaving)
    step = 1.0 / pace
    for i in range(n):
        store(jumps, i * (n + 1), (pace - load(jumps, i * (n + 1))) * step)
    for move in range(len(rates)):
        store(jumps, work.sources[move] * n + work.targets[move], load(rates, move) * step)
    return pace


@helper
def _halved(pace: Lanes, times: Lanes) -> tuple[Lanes, Lanes]:
    """The times, and how often each has been halved."""
    count = splat(0.0)
    while any_lane(pace * times > MOST_EVENTS):
        is_long = pace * times > MOST_EVENTS
        count = where(is_long, count + 1.0, count)
        times = where(is_long, times * 0.5, times)
    return times, count


@routine
def _tabulate(work: Work, jumps: Floats, zero: Floats) -> None:
    """terms[n] = B^n / n!"""
    _set_diagonal(work.terms[0], 1.0, work.n_states)
    for n in range(1, len(work.terms)):
        _add_product(jumps, work.terms[n - 1], zero, splat(1 / n), work.terms[n], work.n_states)


@routine
def _series_from_table(terms: Floats, events: Lanes, out: Floats) -> None:
    for cell in range(len(out)):
        store(out, cell, splat(0.0))
    for n in range(len(terms) - 1, -1, -1):
        term = terms[n]
        for cell in range(len(out)):
            store(out, cell, fma(load(out, cell), events, load(term, cell)))


@routine
def _series(work: Work, jumps: Floats, identity: Floats, events: Lanes) -> None:
    """By Horner's rule. terms[0] is the sum, and the others are the brackets on the way to it."""
    last = len(work.terms) - 1
    _set_diagonal(work.terms[last], 1.0, work.n_states)
    for n in range(last, 0, -1):
        _add_product(jumps, work.terms[n], identity, events * (1 / n), work.terms[n - 1], work.n_states)


@routine
def _keep_normalised(new: Floats, wanted: Lanes, matrix: Floats, n: int) -> None:
    """In the lanes where wanted is positive, set matrix to new, with rows that sum to 1."""
    for i in range(n):
        total = splat(0.0)
        for j in range(n):
            total += load(new, i * n + j)
        factor = 1.0 / total
        for cell in range(i * n, i * n + n):
            store(matrix, cell, where(wanted > 0.0, load(new, cell) * factor, load(matrix, cell)))


@routine
def _prepare(work: Work, rates: Floats, shared: bool) -> Lanes:
    identity, zero, jumps = work.matrices[0], work.matrices[1], work.matrices[2]
    _set_diagonal(identity, 1.0, work.n_states)
    _set_diagonal(zero, 0.0, work.n_states)
    pace = _uniformise(work, rates[0], jumps)
    if shared:
        _tabulate(work, jumps, zero)
    return pace


@routine
def _short_exponential(work: Work, from_table: bool, events: Lanes, out: Floats) -> None:
    if from_table:
        _series_from_table(work.terms, events, out)
        _keep_normalised(out, splat(1.0), out, work.n_states)
    else:
        _series(work, work.matrices[2], work.matrices[0], events)
        _keep_normalised(work.terms[0], splat(1.0), out, work.n_states)


@kernel
def exponentials(work: Work, rates: Floats, times: Floats, shared: bool, out: Floats) -> None:
    """Fill a tile with the transposed matrices, for a tile of times."""
    n = work.n_states
    zero, jumps, matrix, square = work.matrices[1], work.matrices[2], work.matrices[3], work.matrices[4]
    pace = _prepare(work, rates, shared)
    for t in range(len(times)):
        if not shared:
            pace = _uniformise(work, rates[t], jumps)
        short, squarings = _halved(pace, load(times[t], 0))
        _short_exponential(work, shared, pace * short, matrix)
        while any_lane(squarings > 0.0):
            _add_product(matrix, matrix, zero, splat(1.0), square, n)
            _keep_normalised(square, squarings, matrix, n)
            squarings -= 1.0
        for i in range(n):
            for j in range(n):
                store(out[t], j * n + i, load(matrix, i * n + j))


@routine
def _through_squarings(work: Work, squarings: Lanes, matrix: Floats, pull: Floats) -> None:
    """pull = matrix @ pull + pull @ matrix for each. They commute, so they can go from first to last."""
    n = work.n_states
    zero, new = work.matrices[1], work.matrices[4]
    while any_lane(squarings > 0.0):
        _add_product(matrix, pull, zero, splat(1.0), new, n)
        _add_product(pull, matrix, new, splat(1.0), new, n)
        for cell in range(n * n):
            store(pull, cell, where(squarings > 0.0, load(new, cell), load(pull, cell)))
        if any_lane(squarings > 1.0):
            _add_product(matrix, matrix, zero, splat(1.0), new, n)
            _keep_normalised(new, squarings, matrix, n)
        squarings -= 1.0


@routine
def _through_series(work: Work, events: Lanes, pull: Floats) -> None:
    """sums[0] = the derivative of Horner's rule in the direction of pull, from the brackets in terms."""
    n = work.n_states
    zero, jumps = work.matrices[1], work.matrices[2]
    last = len(work.terms) - 1
    _set_diagonal(work.sums[last], 0.0, n)
    for term in range(last, 0, -1):
        out = work.sums[term - 1]
        _add_product(pull, work.terms[term], zero, splat(1 / term), out, n)
        _add_product(jumps, work.sums[term], out, events * (1 / term), out, n)


@routine
def _add_to_sums(sums: Floats, events: Lanes, pull: Floats) -> None:
    """sums[n] gains pull * events^n / (n + 1)!"""
    weight = splat(1.0)
    for n in range(len(sums)):
        total = sums[n]
        for cell in range(len(pull)):
            store(total, cell, fma(load(pull, cell), weight, load(total, cell)))
        weight *= events * (1 / (n + 2))


@routine
def _through_table(work: Work) -> None:
    """sums[0] = the sum of B^a @ sums[a + b] @ B^b, by Horner's rule from each side."""
    jumps, sums = work.matrices[2], work.sums
    for n in range(len(sums) - 1, 0, -1):
        _add_product(jumps, sums[n], sums[n - 1], splat(1.0), sums[n - 1], work.n_states)
    for n in range(len(sums) - 1, 0, -1):
        _add_product(sums[n], jumps, sums[n - 1], splat(1.0), sums[n - 1], work.n_states)


@routine
def _write_slopes(work: Work, rates: Floats, out: Floats) -> None:
    """A move's expected count, less its rate times the expected time in its source."""
    n = work.n_states
    for move in range(len(rates)):
        source, target = work.sources[move], work.targets[move]
        excess = load(work.sums[0], target * n + source) - load(work.sums[0], source * (n + 1))
        store(out, move, load(rates, move) * excess)


@kernel
def slopes(work: Work, rates: Floats, times: Floats, shared: bool, pulls: Floats, out: Floats) -> None:
    """The gradient of sum(pulls * what `exponentials` gives), for the logarithms of the rates.

    out is shaped as rates; the lanes of shared rates are still to be added up. pulls is overwritten.
    """
    jumps, matrix = work.matrices[2], work.matrices[3]
    pace = _prepare(work, rates, shared)
    for term in range(len(work.sums)):
        _set_diagonal(work.sums[term], 0.0, work.n_states)
    for t in range(len(times)):
        if not shared:
            pace = _uniformise(work, rates[t], jumps)
        short, squarings = _halved(pace, load(times[t], 0))
        events = pace * short
        pull = pulls[t]
        if not shared or any_lane(squarings > 0.0):
            _short_exponential(work, shared, events, matrix)
            _through_squarings(work, squarings, matrix, pull)
        scale = short * exp(0.0 - events)
        for cell in range(len(pull)):
            store(pull, cell, load(pull, cell) * scale)
        if shared:
            _add_to_sums(work.sums, events, pull)
        else:
            _through_series(work, events, pull)
            _write_slopes(work, rates[t], out[t])
    if shared:
        _through_table(work)
        _write_slopes(work, rates[0], out[0])
