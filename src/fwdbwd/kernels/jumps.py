"""Stay-or-jump chains in O(K) a step, on numbers that cannot underflow. See logspace.py for their form.

The matrix is stay * I + jump * outer(leaving, landing). `chances` are weights with two links, of staying and
of jumping. Only `forward` takes a `leaving` that is not all ones, which is how a chain runs backwards.
"""

import math
from typing import Any

from fwdbwd.kernels.elementary import exp, log
from fwdbwd.kernels.jit import Floats, Ints, helper, kernel
from fwdbwd.kernels.logspace import Wide, filter_with, filtered_at, matrix_at, predicted_at, to_plain
from fwdbwd.kernels.simd import (
    LANES,
    Lanes,
    Pointer,
    lane_max,
    load,
    load_first,
    maximum,
    minimum,
    pointer,
    splat,
    store,
    where,
)
from fwdbwd.kernels.wide import power_of_two

STAY, JUMP = 0, 1
_NO_EXPONENT = -1e300  # in place of -inf where a zero must not turn a difference into NaN


@helper
def _predict(
    n: int, operands: tuple[Any, ...], t: int, source: Wide, plain: Pointer, factor: float, target: Wide
) -> None:
    chances, leaving, landing = operands
    _, chance_m, chance_e = matrix_at(chances, t)
    m, e = source
    peak = _NO_EXPONENT
    for k in range(n):
        peak = max(peak, e[k] + leaving[1, k])
    total = 0.0
    for k in range(n):
        total += m[k] * leaving[0, k] * power_of_two(e[k] + leaving[1, k] - peak)
    jumped_m = total * chance_m[JUMP]
    jumped_e = peak + chance_e[JUMP]
    for k in range(n):
        stayed_e = e[k] + chance_e[STAY]
        landed_e = jumped_e + landing[1, k]
        top = max(stayed_e, landed_e, _NO_EXPONENT)
        stayed = m[k] * chance_m[STAY] * power_of_two(stayed_e - top)
        landed = jumped_m * landing[0, k] * power_of_two(landed_e - top)
        target[0][k] = (stayed + landed) * factor
        target[1][k] = top if stayed + landed > 0 else -math.inf


@kernel
def forward(
    chances: Floats,
    leaving: Floats,
    landing: Floats,
    log_evidence: Floats,
    bounds: Ints,
    entry: Floats,
    initial: Floats,
    tables: Floats,
    log_scales: Floats,
    work: Floats,
) -> bool:
    operands = chances, leaving, landing
    return filter_with(_predict, operands, log_evidence, bounds, entry, initial, tables, log_scales, work)


@helper
def _ways_in(chances: Floats, landing: Floats, tables: Floats, t: int, k: int) -> tuple[float, float]:
    """The chances that state k at step t + 1 was reached by staying and by jumping, given that it was."""
    _, chance_m, chance_e = matrix_at(chances, t)
    m, e = filtered_at(tables, t)
    next_m, next_e = predicted_at(tables, t + 1)
    stayed = m[k] * chance_m[STAY] * power_of_two(e[k] + chance_e[STAY] - next_e[k])
    landed = landing[0, k] * chance_m[JUMP] * power_of_two(landing[1, k] + chance_e[JUMP] - next_e[k])
    return stayed / next_m[k], landed / next_m[k]


@helper
def _step_back(
    chances: Floats, landing: Floats, tables: Floats, t: int, later: Pointer, here: Pointer, moves: Floats
) -> None:
    """From the smoothed probabilities of step t + 1 to those of t. here may be later."""
    n = tables.shape[3]
    total = jumps = 0.0
    for k in range(n):
        stayed = landed = 0.0
        if later[k] > 0:
            stayed, landed = _ways_in(chances, landing, tables, t, k)
        stayed *= later[k]
        landed *= later[k]
        here[k] = stayed
        jumps += landed
        total += stayed + landed
        if len(moves):
            moves[t, STAY, k] = stayed
            moves[t, JUMP, k] = landed
    m, e = filtered_at(tables, t)
    for k in range(n):
        here[k] = (here[k] + jumps * m[k] * power_of_two(e[k])) / total


@kernel
def backward(
    chances: Floats, landing: Floats, bounds: Ints, tables: Floats, probs: Floats, moves: Floats
) -> None:
    """Smooth each sequence back from its last row of probs, which the caller has set.

    moves: (rows, 2, K), for the chances of reaching each state by staying and by jumping; or with no rows.
    """
    for sequence in range(len(bounds) - 1):
        for t in range(bounds[sequence + 1] - 2, bounds[sequence] - 1, -1):
            _step_back(chances, landing, tables, t, pointer(probs, t + 1, 0), pointer(probs, t, 0), moves)


@kernel
def smooth_by_lag(
    chances: Floats, landing: Floats, tables: Floats, lag: int, out: Floats, no_moves: Floats
) -> None:
    """out[t] = P(state at t, given the steps up to t + lag)."""
    for row in range(len(out)):
        probs = pointer(out, row, 0)
        to_plain(out.shape[1], filtered_at(tables, row + lag), probs)
        for t in range(row + lag - 1, row - 1, -1):
            _step_back(chances, landing, tables, t, probs, probs, no_moves)


@kernel
def sample(
    chances: Floats, landing: Floats, bounds: Ints, tables: Floats, uniforms: Floats, paths: Ints
) -> None:
    """Draw each sequence of paths, (n, draws), back from its last row, which the caller has set."""
    for sequence in range(len(bounds) - 1):
        for t in range(bounds[sequence + 1] - 2, bounds[sequence] - 1, -1):
            m, e = filtered_at(tables, t)
            for draw in range(paths.shape[1]):
                paths[t, draw] = paths[t + 1, draw]
                stayed, landed = _ways_in(chances, landing, tables, t, paths[t, draw])
                left = uniforms[t, draw] * (stayed + landed) - stayed
                for k in range(tables.shape[3] if left >= 0 else 0):
                    share = landed * m[k] * power_of_two(e[k])
                    if share > 0:
                        paths[t, draw] = k
                        left -= share
                        if left < 0:
                            break


@helper
def _log_of_sum(a: Lanes, b: Lanes) -> Lanes:
    high = maximum(a, b)
    gap = maximum(minimum(a, b) - high, splat(-700.0))  # which also turns the NaN of two zeros into a number
    return high + log(1.0 + exp(gap))


@kernel
def viterbi(
    log_chances: Floats,
    log_landing: Floats,
    handicaps: Floats,
    log_evidence: Floats,
    bounds: Ints,
    entry: Floats,
    initial: Floats,
    scores: Floats,
    origins: Ints,
    stayed: Ints,
    log_scales: Floats,
) -> None:
    """Set scores[t, k] to the best score of a path into k, relative to the best one at the step before.

    origins[t] is the best state at t, and log_scales[t] what it gained. stayed[t, k] says whether the best
    path into k at t + 1 comes from k, and not from there. The handicaps settle ties. Vectors are padded with
    -inf to whole LANES.
    """
    n = len(log_evidence) // len(log_scales)
    width = scores.shape[1]
    impossible = splat(-math.inf)
    for sequence in range(len(bounds) - 1):
        for k in range(width):
            scores[bounds[sequence], k] = initial[k] if sequence else entry[k]
        for t in range(bounds[sequence], bounds[sequence + 1]):
            prior = pointer(scores, t, 0)
            score = pointer(scores, t + 1, 0)
            evidence = pointer(log_evidence, t * n)

            # Shifting by the best reachable evidence keeps a huge common term from drowning the scores.
            tops = peaks = leaders = impossible
            for at in range(0, width, LANES):
                reachable = where(load(prior, at) > impossible, load_first(evidence, at, n - at), impossible)
                tops = maximum(reachable, tops)
            top = max(lane_max(tops), _NO_EXPONENT)
            for at in range(0, width, LANES):
                value = maximum(load(prior, at) + (load_first(evidence, at, n - at) - top), impossible)
                store(score, at, value)
                peaks = maximum(value, peaks)
                leaders = maximum(value - load(handicaps, at), leaders)
            log_scales[t] = top + lane_max(peaks)
            shift = max(lane_max(peaks), _NO_EXPONENT)
            leader = lane_max(leaders)
            best = 0
            while score[best] - handicaps[best] < leader:
                best += 1
            origins[t] = best

            row = pointer(log_chances, min(t, len(log_chances) - 1), 0)
            from_best = score[best] - shift
            for at in range(0, width, LANES):
                landing = load(log_landing, at) + row[JUMP]
                staying = load(score, at) - shift + _log_of_sum(splat(row[STAY]), landing)
                landing += from_best
                stays = staying - load(handicaps, at) > landing - handicaps[best]
                store(stayed[t], at, where(stays, splat(1.0), splat(0.0)))
                store(score, at, where(stays, staying, landing))


@kernel
def trace_back(origins: Ints, stayed: Ints, bounds: Ints, path: Ints) -> None:
    """From the last state of each sequence, which the caller has set."""
    for sequence in range(len(bounds) - 1):
        for t in range(bounds[sequence + 1] - 2, bounds[sequence] - 1, -1):
            path[t] = path[t + 1] if stayed[t, path[t + 1]] else origins[t]
