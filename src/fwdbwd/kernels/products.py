"""Products of matrices, and the evidence of wide counts as one. The bits of BLAS vary with its threads."""

import math

from fwdbwd.kernels.jit import Floats, helper, kernel, routine
from fwdbwd.kernels.simd import (
    LANES,
    Pointer,
    any_lane,
    fma,
    is_number,
    lane_sum,
    load,
    load_first,
    maximum,
    minimum,
    pointer,
    splat,
    store_first,
    where,
)

BLOCK = 16  # rows, whose features stay in cache
_INNER = 256  # rows of the right matrix that do
FEW_STATES = LANES // 2
_WHOLE = 2.0**52  # adding it rounds a count


@routine
def _add_product(left: Pointer, strides: tuple[int, int], n_rows: int, right: Floats, out: Floats) -> None:
    """out += left @ right, four rows at a time. strides: of left, from row to row and along one."""
    for at in range(0, right.shape[1], LANES):
        count = right.shape[1] - at
        for first in range(0, n_rows, 4):
            last = n_rows - 1
            i, j, k = min(first + 1, last), min(first + 2, last), min(first + 3, last)
            a = b = c = d = splat(0.0)
            for inner in range(len(right)):
                own, along = load_first(pointer(right, inner, at), 0, count), inner * strides[1]
                a = fma(splat(left[first * strides[0] + along]), own, a)
                b = fma(splat(left[i * strides[0] + along]), own, b)
                c = fma(splat(left[j * strides[0] + along]), own, c)
                d = fma(splat(left[k * strides[0] + along]), own, d)
            for row in range(first, min(first + 4, n_rows)):
                total = a if row == first else b if row == i else c if row == j else d
                cell = pointer(out, row, at)
                store_first(cell, 0, count, load_first(cell, 0, count) + total)


@kernel
def add_product(left: Floats, is_transposed: bool, right: Floats, out: Floats) -> None:
    """out += left @ right, or left.T @ right."""
    strides = (1, left.shape[1]) if is_transposed else (left.shape[1], 1)
    for low in range(0, len(right), _INNER):
        own = pointer(left, low, 0) if is_transposed else pointer(left, 0, low)
        _add_product(own, strides, len(out), right[low : low + _INNER], out)


@helper
def _fill_features(x: Floats, slope: float, features: Floats) -> None:
    """Each value, and then 1 + slope times each. A missing one has zeros."""
    width = x.shape[1]
    for t in range(len(x)):
        for at in range(0, width, LANES):
            values = load_first(pointer(x, t, at), 0, width - at)
            others = where(is_number(values), fma(values, splat(slope), splat(1.0)), splat(0.0))
            store_first(pointer(features, t, at), 0, width - at, where(is_number(values), values, splat(0.0)))
            store_first(pointer(features, t, width + at), 0, width - at, others)


@helper
def _sum_of_bases(counts: Pointer, width: int, bases: Floats) -> float:
    """NaN if a count is no index of them."""
    for at in range(0, width, LANES):
        own = load_first(counts, at, width - at)
        index = minimum(maximum((own + _WHOLE) - _WHOLE, splat(0.0)), splat(len(bases) - 1.0))
        if any_lane(maximum(index - own, own - index) > 0.0):
            return math.nan
    a = b = c = e = 0.0  # several sums, so that none waits for the last addition
    for d in range(width if bases[-1] else 0):
        a, b, c, e = b, c, e, a + pointer(bases, 0)[int(counts[d])]
    return (a + b) + (c + e)


@helper
def _add_dots(features: Pointer, natural: Floats, out: Pointer) -> None:
    """out += natural @ features, for too few states to fill the lanes."""
    rest = natural.shape[1] % LANES
    whole = natural.shape[1] - rest
    for k in range(len(natural)):
        own = pointer(natural, k, 0)
        total = load_first(features, whole, rest) * load_first(own, whole, rest)
        for at in range(0, whole, LANES):
            total = fma(load(features, at), load(own, at), total)
        out[k] += lane_sum(total)


@kernel
def count_evidence(
    x: Floats, slope: float, bases: Floats, natural: Floats, work: Floats, out: Floats
) -> bool:
    """Fill out with the features times natural parameters, plus the bases of the row's counts.

    False if a value is no index of the bases. natural: (2 D, K), or (K, 2 D) for FEW_STATES.
    work: (BLOCK, 2 D).
    """
    for low in range(0, len(x), BLOCK):
        own = x[low : low + BLOCK]
        _fill_features(own, slope, work)
        for t in range(len(own)):
            base = _sum_of_bases(pointer(work, t, 0), x.shape[1], bases)
            if math.isnan(base):
                return False
            for k in range(out.shape[1]):
                out[low + t, k] = base
            if out.shape[1] <= FEW_STATES:
                _add_dots(pointer(work, t, 0), natural, pointer(out, low + t, 0))
        if out.shape[1] > FEW_STATES:
            _add_product(pointer(work, 0, 0), (work.shape[1], 1), len(own), natural, out[low : low + BLOCK])
    return True


@kernel
def count_sums(x: Floats, slope: float, weights: Floats, work: Floats, sums: Floats) -> None:
    """Add the (n, K) weights times those features to the (K, 2 D) sums."""
    for low in range(0, len(x), BLOCK):
        own = x[low : low + BLOCK]
        _fill_features(own, slope, work)
        _add_product(pointer(weights, low, 0), (1, weights.shape[1]), len(sums), work[: len(own)], sums)
