"""Aligning one target with its steps, exactly, in little time and memory.

A narrow beam gives a score to beat. That prunes each place which could not reach it even with the best class
at every later step. The vectors are kept only at checkpoints, and worked out again on the way back.
"""

import math
from typing import Any

import numpy as np

from fwdbwd.engine.scratch import scratch
from fwdbwd.inference.results import Path
from fwdbwd.kernels import alignment
from fwdbwd.kernels.alignment import BLANKS, LABELS
from fwdbwd.kernels.simd import LANES
from fwdbwd.support.checks import Floats

BEAM = 256  # places
FEWEST_STEPS = 128  # between checkpoints
_ROUNDING = 1e-9  # more than two sums of the same scores can differ by, relatively


def _swept(item: alignment.Item, least: Floats, widest: int, interval: int, keeps: bool) -> list[Floats]:
    """The vector at the end, after those before each interval if they are kept."""
    vector = np.full((2, len(item.skips) + 1), -np.inf)
    vector[BLANKS, 1] = 0
    band, kept, n_steps = np.array([0, 1]), [], len(item.log_probs)
    for start in range(0, n_steps, interval):
        if keeps:
            kept.append(vector.copy())
        alignment.sweep(item, start, min(start + interval, n_steps), least, widest, band, vector)
    return [*kept, vector]


def _ending(vector: Floats, n_labels: int) -> tuple[float, int]:
    """The best path's score, and its last state."""
    in_blank, in_label = vector[BLANKS, n_labels + 1], vector[LABELS, n_labels]
    return max(in_blank, in_label), 2 * n_labels - int(in_label > in_blank)


def align(log_probs: Any, target: Any, blank: int, path: Path) -> float:
    """Write the class of each step on the best path, and return its score. NaN for unsound input."""
    n_steps, n_labels = len(log_probs), len(target)
    classes, later = np.append(target, blank), np.empty(n_steps + 1)
    alignment.bounds(log_probs, np.unique(classes), later)
    if not math.isfinite(later[-1]):
        return float(later[-1])
    skips = np.zeros(n_labels + 1 + LANES)
    skips[1:n_labels][target[1:] == target[:-1]] = -np.inf
    item = alignment.Item(log_probs, classes, skips, blank, np.zeros(len(skips)))
    # This balances the memory of the checkpoints with that of the way back.
    interval = max(round((n_steps * n_labels / 4) ** (1 / 3)), FEWEST_STEPS)
    least = np.full(n_steps + 1, -np.inf)
    if n_labels > 2 * BEAM:
        to_beat = _ending(_swept(item, least, BEAM, interval, False)[0], n_labels)[0]
        least = to_beat - later - _ROUNDING * (1 + abs(to_beat) + abs(later).max())
    *entries, last = _swept(item, least, n_labels + 1, interval, True)
    score, state = _ending(last, n_labels)
    cone = scratch("cone", (min(interval, n_steps) + 1, 2, min(interval, n_labels) + 2 + LANES))
    for number in range(len(entries) if math.isfinite(score) else 0)[::-1]:
        start, stop = number * interval, min((number + 1) * interval, n_steps)
        state = alignment.trace_back(item, start, stop, state, entries[number], cone, path)
    return score
