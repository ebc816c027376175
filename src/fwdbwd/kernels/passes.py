"""The scaled kernels, joined into a call for each part of the work on a span.

Every return to Python takes the interpreter's lock, and a thread that has to wait for it sleeps for
longer than a kernel runs.
"""

from typing import NamedTuple

from fwdbwd.kernels import scaled
from fwdbwd.kernels.jit import Floats, Ints, as_int, kernel
from fwdbwd.kernels.simd import splat, store
from fwdbwd.kernels.tiles import deinterleave, mark_rows


class Tiles(NamedTuple):
    evidence: Floats  # (length, K, LANES)
    predicted: Floats  # (length + 1, K, LANES)
    scales: Floats  # (length, 1, LANES)
    spare: Floats  # (length, 1, LANES)
    marks: Ints  # (length + 1,)
    work: Floats  # (2, K, LANES)
    shadows: Ints  # (1,), as for scaled.sweep


@kernel
def forward(
    incoming: scaled.Matrix,
    tiles: Tiles,
    bounds: Ints,
    entry: Floats,
    initial: Floats,
    rounds: int,
    log_scales: Floats,
) -> bool:
    """From log-evidence to predicted probabilities and each row's log-likelihood. False if unproven."""
    evidence, predicted, scales, shifts, marks, work, shadows = tiles
    scaled.exponentiate(evidence, bounds[-1], shifts)
    for k in range(len(entry)):
        store(predicted[0], k, splat(1.0))
        predicted[0, k, 0] = entry[k]
    mark_rows(bounds[1:-1], as_int(0), as_int(0), bounds[-1], marks)
    if not scaled.sweep(
        incoming, evidence, predicted, scales, marks, initial, as_int(1), rounds, work, shadows
    ):
        return False
    scaled.add_logs(scales, shifts)
    deinterleave(shifts, as_int(0), log_scales)
    return True


@kernel
def backward(
    outgoing: scaled.Matrix,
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
    evidence, predicted, scales, spare, marks, work, shadows = tiles
    for k in range(len(ones)):
        store(beta[len(evidence) - 1], k, splat(1.0))
    mark_rows(bounds[1:], as_int(-1), as_int(0), bounds[-1], marks)
    if not scaled.sweep(outgoing, evidence, beta, spare, marks, ones, as_int(-1), rounds, work, shadows):
        return False
    if not scaled.smoothed(predicted, evidence, scales, beta, for_pairs, shadows):
        return False
    if len(out):
        deinterleave(predicted[: len(evidence)], first_row, out)
    return True
