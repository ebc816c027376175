"""One step of filtering: for a single stream, and for many with one in each lane. Nothing underflows."""

import math

from fwdbwd.kernels import logspace
from fwdbwd.kernels.elementary import LN2, log, powers_of_two
from fwdbwd.kernels.fixed_lag import add_in_turn
from fwdbwd.kernels.jit import Floats, Ints, brief, helper, kernel
from fwdbwd.kernels.logspace import TRUSTED
from fwdbwd.kernels.simd import (
    Lanes,
    any_lane,
    fma,
    load,
    maximum,
    pointer,
    splat,
    store,
    where,
)
from fwdbwd.kernels.sweep import Links, weight_at
from fwdbwd.kernels.wide import normal_forms, wide_exp

TOTAL, LOST, STEPS = -3, -2, -1  # the last columns of a stream's row, after the K of m and the K of e
_NO_EXPONENT = -1e300


@brief
def step_on(
    starts: Ints,
    sources: Ints,
    weights: Floats,
    bounds: Ints,
    tables: Floats,
    work: Floats,
    entry: Floats,
    before: Floats,
    now: Floats,
    total: float,
    lost: float,
    following: Floats,
    probs: Floats,
) -> tuple[float, float, float]:
    """logspace.forward over a step of log-evidence and m more, so with the same bits.

    Writes the last step's entry, and the m steps' probabilities. Returns the largest size of their
    log-likelihoods, and the new compensated sum. work: (m + 2) (K + 1) floats.
    """
    m, n = probs.shape
    window, log_scales, plain = work[: (m + 1) * n], work[(m + 1) * n : (m + 1) * (n + 1)], work[-n:]
    for k in range(n):
        window[k] = before[0, k]
    for cell in range(m * n):
        window[n + cell] = pointer(now, 0, 0)[cell]
    bounds[0], bounds[1] = 0, m + 1
    logspace.forward(starts, sources, weights, window, bounds, entry, entry, tables, log_scales, plain)
    for k in range(n):
        following[0, k] = tables[1, 0, m, k]
        following[1, k] = tables[1, 1, m, k]
    logspace.to_plain(m * n, logspace.filtered_at(tables, 1), pointer(probs, 0, 0))
    largest = 0.0
    for gain in log_scales[1:]:
        largest = max(largest, abs(gain))
    total, lost = add_in_turn(log_scales[1:], total, lost)
    return largest, total, lost


@helper
def _source(state: Floats, n: int, i: int) -> tuple[Lanes, Lanes]:
    """A state's wide probability. The source n is all the states together."""
    return (load(state, i), load(state, n + i)) if i < n else (splat(1.0), splat(0.0))


@helper
def _predict(
    links: Links, weights: Floats, t: int, state: Floats, plain: Floats, j: int
) -> tuple[Lanes, Lanes]:
    n, n_links = len(plain) - 1, len(links.sources)
    total = splat(0.0)
    for edge in range(links.starts[j], links.starts[j + 1]):
        total = fma(weight_at(weights, t, edge), load(plain, links.sources[edge]), total)
    tiny = total < TRUSTED
    if not any_lane(tiny):
        return total, splat(0.0)
    peak = splat(_NO_EXPONENT)
    for edge in range(links.starts[j], links.starts[j + 1]):
        peak = maximum(
            _source(state, n, links.sources[edge])[1] + weight_at(weights, t, 2 * n_links + edge), peak
        )
    wide = splat(0.0)
    for edge in range(links.starts[j], links.starts[j + 1]):
        m, e = _source(state, n, links.sources[edge])
        size = powers_of_two(e + weight_at(weights, t, 2 * n_links + edge) - peak)
        wide = fma(m * weight_at(weights, t, n_links + edge), size, wide)
    return where(tiny, wide, total), where(tiny, peak, splat(0.0))


@kernel
def step_many(
    links: Links,
    weights: Floats,
    states: Floats,
    evidence: Floats,
    updated: Floats,
    gains: Floats,
    plain: Floats,
) -> None:
    """From a tile of streams' rows and one of log-evidence, which becomes their probabilities.

    A stream with no steps yet holds its start, and makes no move. weights: the plain ones, then m, then e,
    for all or as a tile. gains: each stream's log-likelihood for the step. plain: (K + 1, LANES) scratch.
    """
    n = evidence.shape[1]
    width = states.shape[1]
    impossible = splat(-math.inf)
    store(plain, n, splat(1.0))
    for t in range(len(evidence)):
        old, new, step = states[t], updated[t], evidence[t]
        steps = load(old, width + STEPS)
        for k in range(n):
            store(plain, k, load(old, k) * powers_of_two(load(old, n + k)))

        # Shifting by the best reachable evidence keeps a huge common term from drowning the rest.
        top = splat(_NO_EXPONENT)
        for k in range(n):
            m, e = _predict(links, weights, t, old, plain, k)
            m = where(steps == 0.0, load(old, k), m)
            store(new, k, m)
            store(new, n + k, where(steps == 0.0, load(old, n + k), e))
            top = maximum(where(m > 0.0, load(step, k), impossible), top)
        peak = splat(_NO_EXPONENT)
        for k in range(n):
            weight, exponent = wide_exp(load(step, k) - top)
            m, gained = normal_forms(load(new, k) * weight)
            e = where(m > 0.0, exponent + (load(new, n + k) + gained), impossible)
            store(new, k, m)
            store(new, n + k, e)
            peak = maximum(e, peak)
        total = splat(0.0)
        for k in range(n):
            e = load(new, n + k) - peak
            store(new, n + k, e)
            store(step, k, load(new, k) * powers_of_two(e))
            total += load(step, k)
        factor = 1.0 / total
        for k in range(n):
            store(new, k, load(new, k) * factor)
            store(step, k, load(step, k) * factor)

        gain = where(total > 0.0, top + fma(peak, splat(LN2), log(total)), impossible)
        store(gains[t], 0, gain)
        before = load(old, width + TOTAL)
        grown = before + gain
        taken = grown - before
        store(new, width + TOTAL, grown)
        store(new, width + LOST, load(old, width + LOST) + ((before - (grown - taken)) + (gain - taken)))
        store(new, width + STEPS, steps + 1.0)
