"""Products of matrices, and the evidence of wide counts as one. The bits of BLAS vary with its threads."""

from fwdbwd.kernels.jit import Floats, helper, kernel, routine
from fwdbwd.kernels.simd import LANES, Pointer, fma, is_number, load_first, pointer, splat, store_first, where

BLOCK = 64  # rows, whose features stay in cache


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
    for low in range(0, len(right), 4 * BLOCK):
        own = pointer(left, low, 0) if is_transposed else pointer(left, 0, low)
        _add_product(own, strides, len(out), right[low : low + 4 * BLOCK], out)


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


@kernel
def count_evidence(
    x: Floats, slope: float, bases: Floats, natural: Floats, work: Floats, out: Floats
) -> bool:
    """Fill out with the features times (2 D, K) natural parameters, plus the bases of the row's counts.

    False if a value is no index of the bases. work: (BLOCK, 2 D).
    """
    for low in range(0, len(x), BLOCK):
        own = x[low : low + BLOCK]
        _fill_features(own, slope, work)
        for t in range(len(own)):
            counts, total, n_others = pointer(work, t, 0), 0.0, 0
            for d in range(x.shape[1]):
                index = int(min(max(counts[d], 0.0), len(bases) - 1.0))
                total += pointer(bases, 0)[index]
                n_others += index != counts[d]
            if n_others:
                return False
            for k in range(out.shape[1]):
                out[low + t, k] = total
        _add_product(pointer(work, 0, 0), (work.shape[1], 1), len(own), natural, out[low : low + BLOCK])
    return True


@kernel
def count_sums(x: Floats, slope: float, weights: Floats, work: Floats, sums: Floats) -> None:
    """Add the (n, K) weights times those features to the (K, 2 D) sums."""
    for low in range(0, len(x), BLOCK):
        own = x[low : low + BLOCK]
        _fill_features(own, slope, work)
        _add_product(pointer(weights, low, 0), (1, weights.shape[1]), len(sums), work[: len(own)], sums)
