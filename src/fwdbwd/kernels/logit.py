"""Logit transitions on tiles. Their links are taken by source, and `columns` says where each is in a tile."""

from fwdbwd.kernels.elementary import exp
from fwdbwd.kernels.jit import Floats, Ints, kernel
from fwdbwd.kernels.pairs import PAIR_STEPS
from fwdbwd.kernels.simd import broadcast, fma, lane_max, lane_sum, load, maximum, pointer, splat, store
from fwdbwd.kernels.tiles import interleave

_STEPS = 8
_LARGEST_ODDS = 330.0  # so that no ratio of two weights underflows


@kernel
def weights(starts: Ints, columns: Ints, coefficients: Floats, rows: Floats, x: Floats, out: Floats) -> bool:
    """Fill a tile from flat rows of covariates and (links, 1 + P) coefficients.

    False if any log-odds are too far from 0 for plain arithmetic.
    """
    interleave(rows, x)
    largest = splat(0.0)
    for start in range(0, len(out), _STEPS):
        stop = min(start + _STEPS, len(out))
        for edge in range(len(columns)):
            terms = pointer(coefficients, edge, 0)
            column = columns[edge]
            is_reference = True
            for p in range(coefficients.shape[1]):
                is_reference &= terms[p] == 0
            for t in range(start, stop):
                if is_reference:
                    store(out[t], column, splat(1.0))
                    continue
                odds = broadcast(terms, 0)
                for p in range(x.shape[1]):
                    odds = fma(broadcast(terms, p + 1), load(x[t], p), odds)
                largest = maximum(largest, odds * odds)
                store(out[t], column, exp(odds))
        for source in range(len(starts) - 1):
            for t in range(start, stop):
                total = splat(0.0)
                for edge in range(starts[source], starts[source + 1]):
                    total += load(out[t], columns[edge])
                factor = 1.0 / total
                for edge in range(starts[source], starts[source + 1]):
                    store(out[t], columns[edge], load(out[t], columns[edge]) * factor)
        if not lane_max(largest) < _LARGEST_ODDS**2:
            return False
    return True


@kernel
def gradient(
    starts: Ints,
    columns: Ints,
    rows: Floats,
    x: Floats,
    moves: Floats,
    chances: Floats,
    left: Floats,
    sums: Floats,
) -> None:
    """Add (moves - departures * chances) * (1, covariates) over the steps to sums, (links, 1 + P).

    left: (PAIR_STEPS, LANES) scratch.
    """
    interleave(rows, x)
    for start in range(0, len(moves), PAIR_STEPS):
        steps = min(PAIR_STEPS, len(moves) - start)
        for source in range(len(starts) - 1):
            for t in range(steps):
                departures = splat(0.0)
                for edge in range(starts[source], starts[source + 1]):
                    departures -= load(moves[start + t], columns[edge])
                store(left, t, departures)
            for edge in range(starts[source], starts[source + 1]):
                column = columns[edge]
                for p in range(x.shape[1]):
                    level = slope = splat(0.0)
                    for t in range(steps):
                        excess = fma(
                            load(left, t), load(chances[start + t], column), load(moves[start + t], column)
                        )
                        level += excess
                        slope = fma(excess, load(x[start + t], p), slope)
                    sums[edge, p + 1] += lane_sum(slope)
                    if p == 0:
                        sums[edge, 0] += lane_sum(level)
