"""Sums over the recent past: for each state, the weights of its visits of every age, times a table by age.

A window holds each weight twice, relative to an offset: as a logarithm, and as a plain number that is flushed
to 0 where it is tiny. A plain sum stands if it is far above all that flushing can have lost, and otherwise
it is taken from the logarithms. The newest weight comes first, and LANES empty places follow the oldest.
"""

import math
from typing import NamedTuple

from fwdbwd.kernels.elementary import exp
from fwdbwd.kernels.jit import Floats, Ints, helper, routine
from fwdbwd.kernels.simd import (
    LANES,
    Lanes,
    Pointer,
    fma,
    lane_max,
    lane_sum,
    load,
    maximum,
    pointer,
    splat,
    store,
    where,
)

LOG_FLUSHED = -340.0  # so that no product of two numbers is subnormal
FLUSHED = math.exp(LOG_FLUSHED)
_HEADROOM = 140.0
TRUSTED = math.exp(-150.0)
NEWEST, N_LIVE, N_PLAIN = range(3)


class Windows(NamedTuple):
    logs: Floats  # (K, more than twice the longest window)
    plain: Floats  # likewise
    marks: Ints  # (K, 3): the place of the newest, how many there are, and how many up to the last plain one
    offsets: Floats  # (K,)


@helper
def flushed_exp(logs: Lanes) -> Lanes:
    return where(logs > LOG_FLUSHED, exp(maximum(logs, splat(LOG_FLUSHED))), splat(0.0))


@helper
def log_add(a: float, b: float) -> float:
    top, other = max(a, b), min(a, b)
    return top + math.log1p(math.exp(other - top)) if other > top - 40 else top


@helper
def logs_of(windows: Windows, k: int) -> Pointer:
    return pointer(windows.logs, k, windows.marks[k, NEWEST])


@helper
def plain_of(windows: Windows, k: int) -> Pointer:
    return pointer(windows.plain, k, windows.marks[k, NEWEST])


@helper
def clear(windows: Windows, k: int) -> None:
    windows.marks[k, NEWEST] = windows.logs.shape[1] - LANES
    windows.marks[k, N_LIVE] = 0
    windows.marks[k, N_PLAIN] = 0
    windows.offsets[k] = -math.inf
    store(logs_of(windows, k), 0, splat(-math.inf))
    store(plain_of(windows, k), 0, splat(0.0))


@routine
def _make_room(windows: Windows, k: int) -> None:
    """Move the window from the front of its memory to the back."""
    count = windows.marks[k, N_LIVE] + LANES
    first = windows.logs.shape[1] - count
    for at in range(count):
        windows.logs[k, first + at] = windows.logs[k, at]
        windows.plain[k, first + at] = windows.plain[k, at]
    windows.marks[k, NEWEST] = first


@routine
def _rebase(windows: Windows, k: int, shift: float) -> None:
    """Add to the offset. Weights that had been flushed come back only if it falls."""
    logs, plain = logs_of(windows, k), plain_of(windows, k)
    for at in range(0, windows.marks[k, N_LIVE], LANES):
        store(logs, at, load(logs, at) - shift)
    if shift < 0:
        windows.marks[k, N_PLAIN] = windows.marks[k, N_LIVE]
    for at in range(0, windows.marks[k, N_PLAIN], LANES):
        store(plain, at, flushed_exp(load(logs, at)))
    windows.offsets[k] += shift


@helper
def push(windows: Windows, k: int, log_weight: float, longest: int) -> float:
    """Age every visit and open one. Returns the log-weight of the one that has grown too old, or -inf."""
    marks = windows.marks
    if marks[k, N_LIVE] == 0:
        if log_weight == -math.inf:
            return -math.inf
        windows.offsets[k] = log_weight
    if marks[k, NEWEST] == 0:
        _make_room(windows, k)
    own = log_weight - windows.offsets[k]
    if own > _HEADROOM:
        _rebase(windows, k, own)
        windows.offsets[k] = log_weight
        own = 0.0
    marks[k, NEWEST] -= 1
    logs, plain = logs_of(windows, k), plain_of(windows, k)
    logs[0] = own
    plain[0] = math.exp(own) if own > LOG_FLUSHED else 0.0
    n_live, n_plain = marks[k, N_LIVE] + 1, marks[k, N_PLAIN] + 1
    dropped = -math.inf
    if n_live > longest:
        dropped = logs[longest] + windows.offsets[k]
        logs[longest] = -math.inf
        plain[longest] = 0.0
    while n_live and logs[n_live - 1] == -math.inf:
        n_live -= 1
    while n_plain and plain[n_plain - 1] == 0:
        n_plain -= 1
    marks[k, N_LIVE] = n_live
    marks[k, N_PLAIN] = n_plain
    if n_live == 0:
        clear(windows, k)
    return dropped


@helper
def _largest(logs: Pointer, table: Pointer, count: int) -> float:
    top = splat(-math.inf)
    for at in range(0, count, LANES):
        top = maximum(load(logs, at) + load(table, at), top)
    return float(lane_max(top))


@routine
def _follow(windows: Windows, k: int) -> None:
    """Bring the offset down to the largest weight, if the visit that set it has gone."""
    logs = logs_of(windows, k)
    top = splat(-math.inf)
    for at in range(0, windows.marks[k, N_LIVE], LANES):
        top = maximum(load(logs, at), top)
    if -math.inf < lane_max(top) < -1:
        _rebase(windows, k, lane_max(top))


@routine
def log_best(windows: Windows, k: int, log_table: Pointer) -> float:
    _follow(windows, k)
    return float(windows.offsets[k] + _largest(logs_of(windows, k), log_table, windows.marks[k, N_LIVE]))


@routine
def log_sum(windows: Windows, k: int, log_table: Pointer) -> float:
    """By logarithms alone."""
    _follow(windows, k)
    logs, count = logs_of(windows, k), windows.marks[k, N_LIVE]
    top = _largest(logs, log_table, count)
    if top == -math.inf:
        return top
    total = splat(0.0)
    for at in range(0, count, LANES):
        total += flushed_exp(load(logs, at) + load(log_table, at) - top)
    return float(windows.offsets[k] + top + math.log(lane_sum(total)))


@helper
def plain_sum(windows: Windows, k: int, table: Pointer) -> float:
    """Relative to the offset. It is right if it is above TRUSTED."""
    plain, count = plain_of(windows, k), windows.marks[k, N_PLAIN]
    first = second = splat(0.0)
    at = 0
    while at + LANES < count:
        first = fma(load(plain, at), load(table, at), first)
        second = fma(load(plain, at + LANES), load(table, at + LANES), second)
        at += 2 * LANES
    if at < count:
        first = fma(load(plain, at), load(table, at), first)
    return float(lane_sum(first + second))
