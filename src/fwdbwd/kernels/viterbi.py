"""The Viterbi recursion on tiles: the forward sweep with (max, +) on logarithms."""

import math
from typing import Any

from fwdbwd.kernels.jit import Floats, Ints, brief, helper, kernel
from fwdbwd.kernels.simd import Lanes, broadcast, load, maximum, pointer, splat, store, where
from fwdbwd.kernels.sweep import JOIN_TOLERANCE, Links, settle, weight_at

# Each state's handicap over the one before it. Ties, which are common with symbols, then go to the lowest
# state, and not wherever rounding sends them.
TIE_BREAK = 2.0**-42


@helper
def _finite_or_zero(value: Lanes) -> Lanes:
    return where(value > -math.inf, value, splat(0.0))


@helper
def _step(t: int, source: Floats, target: Floats, operands: tuple[Any, ...]) -> bool:
    links, origins, weights, evidence, pointers, log_scales, scores = operands
    n, impossible = len(source), splat(-math.inf)

    # Shifting by the best *reachable* evidence keeps a huge common term from drowning the scores.
    top = peak = impossible
    for k in range(n):
        top = maximum(where(load(source, k) > impossible, load(evidence[t], k), impossible), top)
    top = _finite_or_zero(top)
    for k in range(n):
        score = maximum(load(source, k) + (load(evidence[t], k) - top), impossible)
        store(scores, k, score)
        peak = maximum(score, peak)
    store(log_scales[t], 0, top + peak)
    peak = _finite_or_zero(peak)
    for k in range(n):
        store(scores, k, load(scores, k) - peak - splat(k * TIE_BREAK))

    for j in range(n):
        best, origin = impossible, splat(0.0)
        for edge in range(links.starts[j], links.starts[j + 1]):
            score = load(scores, links.sources[edge]) + weight_at(weights, t, edge)
            origin = where(score > best, broadcast(origins, edge), origin)
            best = maximum(score, best)
        store(target, j, best + origin * TIE_BREAK)
        store(pointers[t], j, origin)
    return True


@helper
def _exceeds(a: Lanes, b: Lanes) -> Lanes:
    return a - b > JOIN_TOLERANCE


@kernel
def sweep(
    links: Links,
    origins: Floats,
    log_weights: Floats,
    log_evidence: Floats,
    vectors: Floats,
    pointers: Ints,
    log_scales: Floats,
    restarts: Ints,
    fresh: Floats,
    work: Floats,
) -> None:
    """Set vectors[t + 1, j] to the best score of a path into j, and pointers[t, j] to its state at t.

    Scores are relative to the best one at t, and log_scales[t] is what that best gained. origins is
    links.sources as floats. log_weights: one per link, or a tile of them. work: (2, K, LANES).
    """
    operands = links, origins, log_weights, log_evidence, pointers, log_scales, work[0]
    settle(_step, _exceeds, operands, vectors, restarts, fresh, 1, vectors.shape[2], work[1])


@brief
def close(
    vectors: Floats, log_evidence: Floats, log_final: Floats, ends: Ints, states: Ints, log_scales: Floats
) -> None:
    """Pick the best state to stop in at each of the rows ends - 1, and add its cost to log_scales."""
    length = len(log_evidence)
    for sequence in range(len(ends)):
        last = ends[sequence] - 1
        prior = vectors[last % length, :, last // length]
        evidence = log_evidence[last % length, :, last // length]
        top = peak = best = -math.inf
        for k in range(len(prior)):
            if prior[k] > -math.inf:
                top = max(top, evidence[k])
        states[sequence] = 0
        for k in range(len(prior)):
            score = prior[k] + (evidence[k] - top)
            if score > peak:
                peak = score
            if score + log_final[k] > best + TIE_BREAK:
                best, states[sequence] = score + log_final[k], k
        if peak > -math.inf:
            log_scales[last] += best - peak


@kernel
def trace_back(pointers: Ints, bounds: Ints, last_states: Ints, path: Ints) -> None:
    """Follow the pointers back from the last state of each sequence."""
    length = len(pointers)
    for sequence in range(len(bounds) - 1):
        row = bounds[sequence + 1] - 1
        state = path[row] = last_states[sequence]
        while row > bounds[sequence]:
            lane = (row - 1) // length
            t, first = row - 1 - lane * length, max(bounds[sequence] - lane * length, 0)
            steps = pointer(path, lane * length)
            while t >= first:
                state = steps[t] = pointer(pointers, t, state, lane)[0]
                t -= 1
                # Betting that the state stays lets the processor run ahead of these loads.
                while t >= first and pointer(pointers, t, state, lane)[0] == state:
                    steps[t] = state
                    t -= 1
            row = lane * length + first
