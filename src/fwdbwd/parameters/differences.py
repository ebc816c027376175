"""Gradients by central differences, for parts that declare their parameters and no derivatives."""

from collections.abc import Callable, Iterator

import numpy as np

from fwdbwd.parameters.declarations import Parameter
from fwdbwd.parameters.domains import Link
from fwdbwd.parameters.part import Part, Tree
from fwdbwd.support.checks import Floats

LogProbs = Callable[[Part], Floats]

_STEP = 1e-5
_LARGEST_BEND = 1e-8  # of the mean log-probability over a step; a step of _STEP units bends it by 1e-10
_SHRINKINGS = 12


def _changes(
    part: Part, name: str, parameter: Parameter, log_probs: LogProbs, weights: Floats
) -> Iterator[tuple[float, float, float]]:
    """For each entry a step that suits it, and the first and second differences of the weighted sum."""
    counted = weights != 0
    weights = weights[counted]
    here = log_probs(part)[counted]
    for index in np.ndindex(parameter.value.shape):
        step = _STEP
        if parameter.domain.link is Link.IDENTITY:
            step *= max(abs(float(parameter.value[index])), 1.0)
        for _ in range(_SHRINKINGS):
            steps = np.zeros(parameter.value.shape)
            steps[index] = step
            moved = (
                part.with_values({name: parameter.domain.moved(parameter.value, s)}) for s in (steps, -steps)
            )
            up, down = (log_probs(each)[counted] - here for each in moved)
            bend = float((abs(weights) * abs(up + down)).sum() / max(abs(weights).sum(), 1e-300))
            if bend <= _LARGEST_BEND * (1 + 1e-6 * abs(here).max(initial=0)):
                break
            step /= 10
        yield step, float((weights * (up - down)).sum()), bend


@np.errstate(all="ignore")
def gradient_by_differences(part: Part, log_probs: LogProbs, weights: Floats) -> Tree:
    """Of the sum of weights * log_probs(part), for the part's own parameters."""
    gradient = {}
    for name, parameter in part.parameters().items():
        slopes = [rise / (2 * step) for step, rise, _ in _changes(part, name, parameter, log_probs, weights)]
        gradient[name] = np.reshape(slopes, parameter.value.shape)
    return gradient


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
