"""The direction of L-BFGS, with a step of EM or of Fisher scoring in the place of the gradient's."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fwdbwd.kernels.jit import Floats, Ints, brief, helper
from fwdbwd.kernels.scoring import Scoring, step_for

Mask = NDArray[np.bool]
PLACE, GRADIENT, STEP, WEIGHT = range(4)  # of a point; the changes in the first three make a secant
_STRETCHES_OF_EM = 1.0, 30.0  # the least and the most; EM's step is never too long
_STRETCHES = 1e-3, 1e8  # of a step of scoring, whose units may be those of a start far from the data
_FIRST_REACH = 4.0  # steps of EM
GROWTH = 3.0  # of the reach, with a leap that gains; one that does not shrinks it as much
_WILD = 10.0  # times the expected gain; a fall of more says little of the curvature where the model stands
_LEAST_CURVATURE = 0.2  # of what was expected; where the likelihood is not concave, a secant is bent to this


class Ways(NamedTuple):
    """Where some models stand, and what their ways there have shown of the likelihood's curvature."""

    scores: Floats  # (models,)
    points: (
        Floats  # (models, 4, numbers): the place, the gradient there, the plain step, and scoring's weights
    )
    secants: Floats  # (models, slots, 3, numbers): how far it moved, and how its gradient and its step fell
    counts: Ints  # of the secants so far; the latest are in a ring
    reach: Floats  # the most that a leap may hope to gain, to first order
    hoped: Floats  # by the latest
    longest: Floats  # (numbers,), of a leap along each axis
    are_angles: Mask
    scoring: Scoring


@helper
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@helper
def _add(share: float, added: Floats, out: Floats) -> None:
    for i in range(len(out)):
        out[i] += share * added[i]


@helper
def _copy(source: Floats, out: Floats) -> None:
    for i in range(len(out)):
        out[i] = source[i]


@helper
def _copy_point(source: Floats, out: Floats) -> None:
    for row in range(len(out)):
        _copy(source[row], out[row])


@helper
def _bend(ways: Ways, model: int, is_monotone: bool, spare: Floats, work: Floats, step: Floats) -> None:
    """Fill the quasi-Newton step, by the two-loop recursion.

    EM's step for another gradient is not known, so its changes along the secants stand in.
    """
    secants, count, weights = ways.secants[model], ways.counts[model], ways.points[model, WEIGHT]
    gradient, n_slots = spare[3], len(secants)
    _copy(ways.points[model, GRADIENT], gradient)
    _copy(ways.points[model, STEP], step)
    kept = min(count, n_slots)
    for age in range(kept):
        secant = secants[(count - 1 - age) % n_slots]
        curvature = _dot(secant[PLACE], secant[GRADIENT])
        share = _dot(secant[PLACE], gradient) / curvature
        _add(-share, secant[GRADIENT], gradient)
        _add(-share, secant[STEP], step)
        work[age, 0] = curvature
        work[age, 1] = share
    if kept:  # what no secant accounts for is taken to be as slow as the latest
        latest = secants[(count - 1) % n_slots]
        if not is_monotone:
            step_for(ways.scoring, weights, gradient, spare, step)
            step_for(ways.scoring, weights, latest[GRADIENT], spare, latest[STEP])
        stretch = work[0, 0] / _dot(latest[GRADIENT], latest[STEP])
        least, most = _STRETCHES_OF_EM if is_monotone else _STRETCHES
        _add(min(max(stretch, least), most) - 1 if stretch > 0 else 0.0, step, step)
    for age in range(kept - 1, -1, -1):
        secant = secants[(count - 1 - age) % n_slots]
        _add(work[age, 1] - _dot(secant[GRADIENT], step) / work[age, 0], secant[PLACE], step)


@helper
def _scale(share: float, step: Floats) -> None:
    for i in range(len(step)):
        step[i] *= share


@brief
def aim(ways: Ways, models: Ints, is_monotone: bool, spare: Floats, work: Floats, steps: Floats) -> None:
    """Fill the steps that these models should try next.

    is_monotone: whether a plain step always gains. A model's hope is then 0 if one is worth more than a leap.
    spare: (4, numbers) scratch, and work: (slots, 2).
    """
    for at, model in enumerate(models):
        point, step = ways.points[model], steps[at]
        _bend(ways, model, is_monotone, spare, work, step)
        hoped, plain = _dot(point[GRADIENT], step), _dot(point[GRADIENT], point[STEP])
        if not (is_monotone or hoped > 0):
            ways.counts[model], hoped = 0, plain
            _copy(point[STEP], step)
        excess = 0.0
        for i in range(len(step)):
            excess = max(excess, abs(step[i]) / ways.longest[i])
        within_bounds = hoped / excess
        is_uphill = ways.counts[model] > 0 and hoped > 0 and ways.reach[model] > plain > 0
        if (is_uphill and within_bounds > min(plain, hoped)) if is_monotone else hoped > 0:
            ways.hoped[model] = min(hoped, within_bounds, ways.reach[model])
            _scale(ways.hoped[model] / hoped, step)
        else:
            ways.hoped[model] = 0
            ways.counts[model] = 0
            ways.reach[model] = _FIRST_REACH * plain


@helper
def _fill_secant(before: Floats, after: Floats, are_angles: Mask, secant: Floats) -> None:
    for i in range(len(are_angles)):
        moved = after[PLACE, i] - before[PLACE, i]
        if are_angles[i] and abs(moved) > math.pi:
            moved = (moved + math.pi) % math.tau - math.pi
        secant[PLACE, i] = moved
        secant[GRADIENT, i] = before[GRADIENT, i] - after[GRADIENT, i]
        secant[STEP, i] = before[STEP, i] - after[STEP, i]


@helper
def _is_finite(secant: Floats) -> bool:
    total = 0.0
    for row in range(len(secant)):
        for value in secant[row]:
            total += 0 * value
    return total == 0


@brief
def visit(
    ways: Ways, models: Ints, is_monotone: bool, scores: Floats, points: Floats, secant: Floats
) -> None:
    """Learn from a point for each of these models, and move those that gain there. secant: scratch."""
    for at, model in enumerate(models):
        before, after, gain = ways.points[model], points[at], scores[at] - ways.scores[model]
        _fill_secant(before, after, ways.are_angles, secant)
        curvature, expected = _dot(secant[PLACE], secant[GRADIENT]), _dot(secant[PLACE], before[GRADIENT])
        has_gained = gain > 0
        is_wild = not (is_monotone or gain > -_WILD * abs(expected))
        is_flat = has_gained and expected > 0 and curvature < _LEAST_CURVATURE * expected
        if is_flat:
            lacking = (_LEAST_CURVATURE * expected - curvature) / (expected - curvature)
            _add(lacking, after[GRADIENT], secant[GRADIENT])
            _add(lacking, after[STEP], secant[STEP])
        if (is_flat or curvature > 0) and _is_finite(secant) and not is_wild:
            _copy_point(secant, ways.secants[model, ways.counts[model] % ways.secants.shape[1]])
            ways.counts[model] += 1
        if not has_gained:
            ways.reach[model] = ways.hoped[model] / (_WILD if is_wild else GROWTH)
            if is_wild and math.isnan(gain):  # the secants point out of the models that there are
                ways.counts[model] = 0
            continue
        if GROWTH * expected > ways.reach[model]:
            ways.reach[model] = GROWTH * expected
        ways.scores[model] = scores[at]
        _copy_point(after, before)
