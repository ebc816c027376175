"""Leaping ahead along the path of EM where it crawls: SQUAREM, with its step taken from the gains."""

from typing import Any

import numpy as np

from fwdbwd.inference.core import Core
from fwdbwd.parameters.domains import Angle, Domain, Positive, Probability, Simplex, wrapped
from fwdbwd.parameters.part import as_tree, parameters_of
from fwdbwd.support.checks import Floats

PLAIN_UPDATES = 10  # before the first leap
SHORTEST_STRIDE = 2.0
GROWTH = 4.0  # of the longest stride, with each leap that succeeds


@np.errstate(all="ignore")
def stride_for(gains: Any, longest: Any) -> Any:
    """EM's distance from the peak shrinks by the root of the gains' ratio, whatever the parameters' units."""
    ratio = np.divide(gains[1], gains[0])
    return np.where((ratio > 0) & (ratio < 1), np.minimum(1 / (1 - np.sqrt(ratio)), longest), longest)


def longest_after(stride: Any, longest: Any, gained: Any) -> Any:
    return np.where(
        gained, np.maximum(longest, stride * GROWTH), np.maximum(stride / GROWTH, SHORTEST_STRIDE)
    )


def ahead(domain: Domain, values: list[Floats], stride: Any) -> Floats:
    """From a parameter's last three values."""

    def along(first: Floats, second: Floats, third: Floats) -> Floats:
        step = second - first
        return np.asarray(first + 2 * stride * step + stride**2 * (third - second - step))

    last = values[-1]
    if isinstance(domain, Simplex):  # roots, which may pass 0 and so never leave the simplex
        squares, rows = along(*map(np.sqrt, values)).ravel() ** 2, domain.row_numbers(last)
        return np.reshape(squares / np.bincount(rows, squares)[rows], last.shape)
    if isinstance(domain, Probability):
        return np.sin(along(*(np.arcsin(np.sqrt(value)) for value in values))) ** 2
    if isinstance(domain, Positive):
        return np.where(last > 0, np.exp(along(*map(np.log, values)).clip(*domain.limits())), last)
    if isinstance(domain, Angle):
        return wrapped(last + along(*(wrapped(value - last) for value in values)))
    return along(*values)


@np.errstate(all="ignore")
def leap(models: list[Core], stride: float) -> Core:
    """From three models in a row. A stride of 1 gives the last. The result may break the constraints."""
    paths = list(map(parameters_of, models))
    far = {}
    for key, parameter in paths[-1].items():
        values = [path[key].value for path in paths]
        if values[0] is not values[-1]:
            far[key] = ahead(parameter.domain, values, stride)
    return models[-1].with_values(as_tree(far))
