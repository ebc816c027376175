"""The scaled kernels, joined into a call for each part of the work on a span.

Every return to Python takes the interpreter's lock, and a thread that has to wait for it sleeps for
longer than a kernel runs.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from fwdbwd.kernels import scaled
from fwdbwd.kernels.jit import Floats, Ints, kernel
from fwdbwd.kernels.simd import splat, store
from fwdbwd.kernels.sweep import Links
from fwdbwd.kernels.tiles import deinterleave, mark_rows

_int = cast(Callable[[int], int], np.intp)  # Numba would compile a callee once more for each literal


class Tiles(NamedTuple):
    evidence: Floats  # (length, K, LANES)
    predicted: Floats  # (length + 1, K, LANES)
    scales: Floats  # (length, 1, LANES)
    spare: Floats  # (length, 1, LANES)
    marks: Ints  # (length + 1,)
    work: Floats  # (3, K, LANES)


@kernel
def forward(
    incoming: Links,
    weights: Floats,
    tiles: Tiles,
    bounds: Ints,
    entry: Floats,
    initial: Floats,
    rounds: int,
    log_scales: Floats,
) -> bool:
    """From log-evidence to predicted probabilities and each row's log-likelihood. False if unproven."""
    evidence, predicted, scales, shifts, marks, work = tiles
    scaled.exponentiate(evidence, bounds[-1], shifts)
    for k in range(len(entry)):
        store(predicted[0], k, splat(1.0))
        predicted[0, k, 0] = entry[k]
    mark_rows(bounds[1:-1], _int(0), _int(0), bounds[-1], marks)
    if not scaled.sweep(
        incoming, weights, evidence, predicted, scales, marks, initial, _int(1), rounds, work
    ):
        return False
    scaled.add_logs(scales, shifts)
    deinterleave(shifts, _int(0), log_scales)
    return True


@kernel
def backward(
    outgoing: Links,
    weights: Floats,
    tiles: Tiles,
    beta: Floats,
    bounds: Ints,
    ones: Floats,
    rounds: int,
    for_pairs: bool,
    first_row: int,
    out: Floats,
) -> bool:
    """Turn the predicted probabilities into smoothed ones, and copy them to out. False if unproven."""
    evidence, predicted, scales, spare, marks, work = tiles
    for k in range(len(ones)):
        store(beta[len(evidence) - 1], k, splat(1.0))
    mark_rows(bounds[1:], _int(-1), _int(0), bounds[-1], marks)
    if not scaled.sweep(outgoing, weights, evidence, beta, spare, marks, ones, _int(-1), rounds, work):
        return False
    if not scaled.smoothed(predicted, evidence, scales, beta, for_pairs):
        return False
    deinterleave(predicted[: len(evidence)], first_row, out)
    return True
