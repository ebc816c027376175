"""Gradients by central differences, for parts that declare their parameters and no derivatives."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fwdbwd.parameters.declarations import Parameter
from fwdbwd.parameters.domains import Link
from fwdbwd.parameters.part import Part, Tree
from fwdbwd.support.checks import Floats

LogProbs = Callable[[Part], Floats]

_STEP = 1e-5
_LARGEST_BEND = 1e-8  # of the mean log-probability over a step; a step of _STEP units bends it by 1e-10
_SHRINKINGS = 12


def _slopes(
    part: Part, name: str, parameter: Parameter, log_probs: LogProbs, weights: Floats, owners: Any
) -> Floats:
    """Each entry gets a step that suits it. With owners, the entries of all the states move together."""
    counted = weights != 0
    weights = weights[counted]
    here = log_probs(part)[counted]
    together = owners is not None and parameter.state_axes == 1
    slopes = np.empty(parameter.value.shape)
    for own in np.ndindex(parameter.value.shape[together:]):
        index = (slice(None), *own) if together else own
        step = _STEP
        if parameter.domain.link is Link.IDENTITY:
            step *= max(float(abs(parameter.value[index]).max()), 1.0)
        for shrinking in range(_SHRINKINGS):
            step /= 10 if shrinking else 1
            steps = np.zeros(parameter.value.shape)
            steps[index] = step
            moved = (
                part.with_values({name: parameter.domain.moved(parameter.value, s)}) for s in (steps, -steps)
            )
            up, down = (log_probs(each)[counted] - here for each in moved)
            bend = float((abs(weights) * abs(up + down)).sum() / max(abs(weights).sum(), 1e-300))
            if bend <= _LARGEST_BEND * (1 + 1e-6 * abs(here).max(initial=0)):
                break
        rises = weights * (up - down) / (2 * step)
        slopes[index] = np.bincount(owners[counted], rises, len(slopes)) if together else rises.sum()
    return slopes


@np.errstate(all="ignore")
def gradient_by_differences(part: Part, log_probs: LogProbs, weights: Floats, owners: Any = None) -> Tree:
    """Of the sum of weights * log_probs(part), for the part's own parameters.

    owners: shaped as weights, the one state on whose parameters each log-probability depends, if that is
    known.
    """
    return {
        name: _slopes(part, name, each, log_probs, weights, owners)
        for name, each in part.parameters().items()
    }


@np.errstate(all="ignore")
def units_by_differences(part: Part, log_probs: LogProbs, weights: Floats) -> dict[str, float]:
    """For parameters without a link, the size of a step that changes a log-probability by about 1."""
    units = {}
    for name, parameter in part.parameters().items():
        if parameter.domain.link is not Link.IDENTITY:
            continue
        unit = max(float(abs(parameter.value).max()), 1.0) * _STEP
        along = np.ones(parameter.value.shape)
        if parameter.domain.own_axes:
            along[..., 1:] = 0  # of coefficients, only the intercept
        for _ in range(_SHRINKINGS):
            change = log_probs(part.with_values({name: parameter.value + unit * along})) - log_probs(part)
            size = np.average(np.minimum(np.nan_to_num(abs(change), nan=1e3), 1e3), weights=weights)
            if 0.3 < size < 3:
                break
            unit /= np.clip(size, 1e-3, 1e3) ** 0.7
        units[name] = float(unit) if 0.3 < size < 3 else 1.0
    return units
