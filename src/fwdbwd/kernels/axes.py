"""Rows of parameters, to and from the axes along which a climb moves. Each array has a row for each model."""

import math
from typing import NamedTuple

from fwdbwd.kernels.jit import Floats, Ints, brief, helper
from fwdbwd.kernels.secants import GRADIENT, PLACE, STEP

HELD, PLAIN, ANGLE, LOG, ROOT, ARCSINE = range(6)


class Entries(NamedTuple):
    """What is the same for all the models, for each entry of a row."""

    kinds: Ints
    rows: Ints  # which probabilities sum to 1 together; -1 for the rest
    least: Floats  # of those that move along their logarithms
    most: Floats


class Scoring(NamedTuple):
    """How a gradient becomes a step. The basis is a sparse matrix, given by its entries."""

    groups: Ints  # entries that are tied have the same; -1 for those that take no such step
    shares: Floats  # 1 over the size of each entry's group
    basis_rows: Ints
    basis_columns: Ints
    basis: Floats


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


@helper
def _sum_by(labels: Ints, values: Floats, sums: Floats) -> None:
    for i in range(len(labels)):
        sums[i] = 0
    for i in range(len(labels)):
        if labels[i] >= 0:
            sums[labels[i]] += values[i]


@brief
def to_points(
    entries: Entries, values: Floats, gradients: Floats, updated: Floats, work: Floats, points: Floats
) -> None:
    """Fill each model's place, its gradient along the axes, and its step to the updated values.

    gradients: on the scales of the links. work: (2, entries) scratch.
    """
    room, counts = work[0], work[1]
    for m in range(len(values)):
        _sum_by(entries.rows, values[m], room)
        _sum_by(entries.rows, gradients[m], counts)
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
        _sum_by(entries.rows, values[m], room)
        _sum_by(entries.rows, moved[m], totals)
        for i in range(values.shape[1]):
            if entries.rows[i] >= 0:
                moved[m, i] *= room[entries.rows[i]] / totals[entries.rows[i]]


@helper
def _project(scoring: Scoring, vector: Floats, sums: Floats) -> None:
    """Onto the steps that move tied entries alike."""
    _sum_by(scoring.groups, vector, sums)
    for i in range(len(vector)):
        vector[i] = sums[scoring.groups[i]] * scoring.shares[i] if scoring.groups[i] >= 0 else 0.0


@helper
def _multiply(rows: Ints, columns: Ints, entries: Floats, vector: Floats, out: Floats) -> None:
    for i in range(len(out)):
        out[i] = 0
    for at in range(len(entries)):
        out[rows[at]] += entries[at] * vector[columns[at]]


@brief
def score(
    scoring: Scoring, gradients: Floats, information: Floats, limits: Floats, work: Floats, points: Floats
) -> None:
    """Fisher scoring, with information that is diagonal in the basis: fill the steps of its entries.

    gradients: along the axes; they are overwritten. limits: which the steps in the basis stay within, as far
    from a peak the curvature grows with the slope. work: (4, entries) scratch.
    """
    groups, _, rows, columns, basis = scoring
    vector, sums, totals, reaches = work[0], work[1], work[2], work[3]
    for m in range(len(gradients)):
        gradient = gradients[m]
        _project(scoring, gradient, sums)
        _multiply(rows, columns, basis, gradient, vector)
        _sum_by(groups, vector, sums)
        _sum_by(groups, information[m], totals)
        _sum_by(groups, limits[m], reaches)
        for i, group in enumerate(groups):
            curvature = totals[group] + abs(sums[group]) / (reaches[group] * scoring.shares[i])
            gradient[i] = sums[group] / curvature if group >= 0 else 0.0
        _multiply(columns, rows, basis, gradient, vector)
        _project(scoring, vector, sums)
        for i in range(len(groups)):
            if groups[i] >= 0:
                points[m, STEP, i] = vector[i]
