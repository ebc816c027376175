"""Rows of parameters, to and from the axes along which a climb moves. Each array has a row for each model."""

import math
from typing import NamedTuple

from fwdbwd.kernels.jit import Floats, Ints, brief, helper
from fwdbwd.kernels.scoring import Scoring, step_for, sum_by, to_basis
from fwdbwd.kernels.secants import GRADIENT, PLACE, STEP, WEIGHT

HELD, PLAIN, ANGLE, LOG, ROOT, ARCSINE = range(6)


class Entries(NamedTuple):
    """What is the same for all the models, for each entry of a row."""

    kinds: Ints
    rows: Ints  # which probabilities sum to 1 together; -1 for the rest
    least: Floats  # of those that move along their logarithms
    most: Floats


@helper
def _place(kind: int, value: float) -> float:
    if kind == LOG:
        return math.log(max(value, 1e-300))
    if kind == ROOT:
        return math.sqrt(value)
    return math.asin(math.sqrt(value)) if kind == ARCSINE else value


@helper
def _wrapped(angle: float) -> float:
    return (angle + math.pi) % math.tau - math.pi if abs(angle) > math.pi else angle


@brief
def to_points(
    entries: Entries, values: Floats, gradients: Floats, updated: Floats, work: Floats, points: Floats
) -> None:
    """Fill each model's place, its gradient along the axes, and its step to the updated values.

    gradients: on the scales of the links. work: (2, entries) scratch.
    """
    room, counts = work[0], work[1]
    for m in range(len(values)):
        sum_by(entries.rows, values[m], room)
        sum_by(entries.rows, gradients[m], counts)
        for i in range(values.shape[1]):
            kind, row, value, slope = entries.kinds[i], entries.rows[i], values[m, i], gradients[m, i]
            place = _place(kind, value)
            step = _place(kind, updated[m, i]) - place
            if kind == ROOT:
                slope -= value * counts[row] / room[row] if row >= 0 else 0.0
                slope = 2 * slope / place if value > 0 else 0.0
            elif kind == ARCSINE:
                slope = 2 * slope / math.sqrt(value * (1 - value)) if 0 < value < 1 else 0.0
            elif kind == LOG:
                is_at_a_bound = value <= entries.least[i] if slope < 0 else value >= entries.most[i]
                slope = 0.0 if is_at_a_bound else slope
            elif kind == ANGLE:
                step = _wrapped(step)
            elif kind == HELD:
                place = slope = step = 0.0
            points[m, PLACE, i], points[m, GRADIENT, i], points[m, STEP, i] = place, slope, step


@brief
def move(entries: Entries, values: Floats, steps: Floats, work: Floats, moved: Floats) -> None:
    """Fill the values after these steps along the axes. One that is beyond a bound may stay there."""
    room, totals = work[0], work[1]
    for m in range(len(values)):
        for i in range(values.shape[1]):
            kind, value, step = entries.kinds[i], values[m, i], steps[m, i]
            if kind == LOG:
                least, most = min(entries.least[i], value), max(entries.most[i], value)
                value = min(max(value * math.exp(step), least), most)
            elif kind == ROOT:
                value = (_place(kind, value) + step) ** 2
            elif kind == ARCSINE:
                value = math.sin(_place(kind, value) + step) ** 2
            elif kind != HELD:
                value = _wrapped(value + step) if kind == ANGLE else value + step
            moved[m, i] = value
        sum_by(entries.rows, values[m], room)
        sum_by(entries.rows, moved[m], totals)
        for i in range(values.shape[1]):
            if entries.rows[i] >= 0:
                moved[m, i] *= room[entries.rows[i]] / totals[entries.rows[i]]


@brief
def score(
    scoring: Scoring, gradients: Floats, information: Floats, limits: Floats, work: Floats, points: Floats
) -> None:
    """Fill the weights and the steps of the entries that take Fisher scoring.

    gradients: along the axes. limits: which the steps in the basis stay within, as far from a peak the
    curvature grows with the slope. work: (4, entries) scratch.
    """
    groups = scoring.groups
    slopes, totals, reaches = work[1], work[2], work[3]
    for m in range(len(gradients)):
        to_basis(scoring, gradients[m], work)
        sum_by(groups, work[0], slopes)
        sum_by(groups, information[m], totals)
        sum_by(groups, limits[m], reaches)
        for i, group in enumerate(groups):
            if group >= 0:
                damping = abs(slopes[group]) / (reaches[group] * scoring.shares[i])
                points[m, WEIGHT, i] = 1 / (totals[group] + damping)
        step_for(scoring, points[m, WEIGHT], gradients[m], work, points[m, STEP])
