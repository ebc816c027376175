"""exp(Q t) for matrices of rates Q, and its gradient, with a row of data in each lane.

With B = I + Q / pace, where pace is the largest rate of leaving, exp(Q t) is the sum over n of the chance of
n Poisson events at that pace, times B to the power n. That is taken for a time halved until few terms are
needed, and then squared. Nothing is subtracted, so every entry is precise beside its own size, whatever the
eigenvalues, and a zero stays zero. Rows are scaled to sum to 1 after each squaring, or rounding would double.

Rates are a tile with a column for each move; if all rows share them, it has one step. The powers are worked
out afresh only where a lane's rates change, so like rows should lie together. A row's matrix does not depend
on the other rows.
"""

from typing import NamedTuple

from fwdbwd.kernels.elementary import exp
from fwdbwd.kernels.jit import Floats, Ints, helper, kernel, routine
from fwdbwd.kernels.simd import (
    LANES,
    Lanes,
    Pointer,
    any_lane,
    fma,
    load,
    maximum,
    pointer,
    splat,
    store,
    where,
)

MOST_EVENTS = 1.0  # expected in a halved time
SPARE_TERMS = 18  # beyond the longest path; 1 / 19! is below rounding
N_MATRICES = 4
_ZERO, _JUMPS, _MATRIX, _NEW = range(N_MATRICES)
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
def _add_product_at(
    left: Pointer, right: Pointer, added: Pointer, share: float, out: Pointer, n: int
) -> None:
    row = n * LANES
    for i in range(0, n * row, row):
        # Two columns share each load; past the end, the last is done again.
        for j in range(0, row, 2 * LANES):
            other = min(j + LANES, row - LANES)
            first = second = splat(0.0)
            for k in range(n):
                value = load(left, i + k * LANES)
                first = fma(value, load(right, k * row + j), first)
                second = fma(value, load(right, k * row + other), second)
            first = fma(splat(share), first, load(added, i + j))
            second = fma(splat(share), second, load(added, i + other))
            store(out, i + j, first)
            store(out, i + other, second)


@helper
def _add_product(left: Floats, right: Floats, added: Floats, share: float, out: Floats, n: int) -> None:
    """out = added + share * left @ right. Only `added` may be out itself."""
    _add_product_at(
        pointer(left, 0, 0), pointer(right, 0, 0), pointer(added, 0, 0), share, pointer(out, 0, 0), n
    )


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
def _tabulate(work: Work) -> None:
    """terms[n] = B^n / n!"""
    zero, jumps = work.matrices[_ZERO], work.matrices[_JUMPS]
    _set_diagonal(work.terms[0], 1.0, work.n_states)
    for n in range(1, len(work.terms)):
        _add_product(jumps, work.terms[n - 1], zero, 1 / n, work.terms[n], work.n_states)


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
def _short_exponential(work: Work, events: Lanes, out: Floats) -> None:
    """By Horner's rule."""
    for cell in range(len(out)):
        store(out, cell, splat(0.0))
    for n in range(len(work.terms) - 1, -1, -1):
        term = work.terms[n]
        for cell in range(len(out)):
            store(out, cell, fma(load(out, cell), events, load(term, cell)))
    _keep_normalised(out, splat(1.0), out, work.n_states)


@helper
def _changes_at(tile: Floats, t: int) -> bool:
    """Whether any lane has other numbers than at the step before. A tile's only step holds for all."""
    if not 0 < t < len(tile):
        return t == 0
    for column in range(tile.shape[1]):
        before, now = load(tile[t - 1], column), load(tile[t], column)
        if any_lane(before < now) or any_lane(before > now):
            return True
    return False


@kernel
def exponentials(work: Work, rates: Floats, times: Floats, out: Floats) -> None:
    """Fill a tile with the transposed matrices, for a tile of times."""
    n = work.n_states
    zero, matrix, square = work.matrices[_ZERO], work.matrices[_MATRIX], work.matrices[_NEW]
    _set_diagonal(zero, 0.0, n)
    pace = splat(0.0)
    for t in range(len(times)):
        if _changes_at(rates, t):
            pace = _uniformise(work, rates[t], work.matrices[_JUMPS])
            _tabulate(work)
        short, squarings = _halved(pace, load(times[t], 0))
        _short_exponential(work, pace * short, matrix)
        while any_lane(squarings > 0.0):
            _add_product(matrix, matrix, zero, 1.0, square, n)
            _keep_normalised(square, squarings, matrix, n)
            squarings -= 1.0
        for i in range(n):
            for j in range(n):
                store(out[t], j * n + i, load(matrix, i * n + j))


@routine
def _through_squarings(work: Work, squarings: Lanes, matrix: Floats, pull: Floats) -> None:
    """pull = matrix @ pull + pull @ matrix for each. They commute, so they can go from first to last."""
    n = work.n_states
    zero, new = work.matrices[_ZERO], work.matrices[_NEW]
    while any_lane(squarings > 0.0):
        _add_product(matrix, pull, zero, 1.0, new, n)
        _add_product(pull, matrix, new, 1.0, new, n)
        for cell in range(n * n):
            store(pull, cell, where(squarings > 0.0, load(new, cell), load(pull, cell)))
        if any_lane(squarings > 1.0):
            _add_product(matrix, matrix, zero, 1.0, new, n)
            _keep_normalised(new, squarings, matrix, n)
        squarings -= 1.0


@routine
def _add_to_sums(sums: Floats, are_new: bool, events: Lanes, weight: Lanes, pull: Floats) -> None:
    """sums[n] gains weight * pull * events^n / (n + 1)!"""
    for n in range(len(sums)):
        total = sums[n]
        for cell in range(len(pull)):
            store(total, cell, fma(load(pull, cell), weight, splat(0.0) if are_new else load(total, cell)))
        weight *= events * (1 / (n + 2))


@routine
def _through_table(work: Work) -> None:
    """sums[0] = the sum of B^a @ sums[a + b] @ B^b, by Horner's rule from each side."""
    jumps, sums = work.matrices[_JUMPS], work.sums
    for n in range(len(sums) - 1, 0, -1):
        _add_product(jumps, sums[n], sums[n - 1], 1.0, sums[n - 1], work.n_states)
    for n in range(len(sums) - 1, 0, -1):
        _add_product(sums[n], jumps, sums[n - 1], 1.0, sums[n - 1], work.n_states)


@routine
def _write_slopes(work: Work, rates: Floats, out: Floats) -> None:
    """A move's expected count, less its rate times the expected time in its source."""
    n = work.n_states
    for move in range(len(rates)):
        source, target = work.sources[move], work.targets[move]
        excess = load(work.sums[0], target * n + source) - load(work.sums[0], source * (n + 1))
        store(out, move, load(rates, move) * excess)


@kernel
def slopes(work: Work, rates: Floats, times: Floats, kinds: Floats, pulls: Floats, out: Floats) -> None:
    """The gradient of sum(pulls * what `exponentials` gives), for the logarithms of the rates.

    kinds: a tile as long as rates, which changes wherever those do. Rows of one kind that lie together may
    leave their gradients in one row of out, which is shaped as rates and zeroed. pulls is overwritten.
    """
    matrix = work.matrices[_MATRIX]
    _set_diagonal(work.matrices[_ZERO], 0.0, work.n_states)
    pace = splat(0.0)
    first = 0  # of the steps that share their rates
    is_tabulated = False
    for t in range(len(times)):
        if _changes_at(kinds, t):
            first = t
            pace = _uniformise(work, rates[t], work.matrices[_JUMPS])
            is_tabulated = False
        short, squarings = _halved(pace, load(times[t], 0))
        events = pace * short
        if any_lane(squarings > 0.0):
            if not is_tabulated:
                _tabulate(work)
                is_tabulated = True
            _short_exponential(work, events, matrix)
            _through_squarings(work, squarings, matrix, pulls[t])
        _add_to_sums(work.sums, t == first, events, short * exp(0.0 - events), pulls[t])
        if t + 1 == len(times) or _changes_at(kinds, t + 1):
            _through_table(work)
            _write_slopes(work, rates[first], out[first])
