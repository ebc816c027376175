"""Leaping ahead along the path of EM where it crawls: SQUAREM, with its step taken from the gains."""

import numpy as np

from fwdbwd.inference.core import Core
from fwdbwd.parameters.domains import Angle, Domain, Positive, Probability, Simplex, wrapped
from fwdbwd.parameters.part import as_tree, parameters_of
from fwdbwd.support.checks import Floats


def stride_for(gains: tuple[float, float], longest: float) -> float:
    """EM's distance from the peak shrinks by the root of the gains' ratio, whatever the parameters' units."""
    if not 0 < gains[1] < gains[0]:
        return longest
    return float(min(1 / max(1 - np.sqrt(gains[1] / gains[0]), 1e-9), longest))


def _ahead(domain: Domain, values: list[Floats], stride: float) -> Floats:
    def along(first: Floats, second: Floats, third: Floats) -> Floats:
        return first + 2 * stride * (second - first) + stride**2 * ((third - second) - (second - first))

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
    ahead = {}
    for key, parameter in paths[-1].items():
        values = [path[key].value for path in paths]
        if values[0] is not values[-1]:
            ahead[key] = _ahead(parameter.domain, values, stride)
    return models[-1].with_values(as_tree(ahead))
