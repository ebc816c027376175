"""Wide numbers, m * 2**e, as arrays that stack m and e. See kernels/logspace.py."""

import numpy as np

from fwdbwd.engine.scratch import flat
from fwdbwd.kernels import wide as kernels
from fwdbwd.kernels.elementary import LN2
from fwdbwd.kernels.jit import Floats


def of(values: Floats) -> Floats:
    result = np.empty((2, *values.shape))
    kernels.from_floats(flat(values), result.reshape(2, -1))
    return result


def exp(logs: Floats) -> Floats:
    result = np.empty((2, *logs.shape))
    kernels.from_logs(flat(logs), result.reshape(2, -1))
    return result


def plain(wide: Floats) -> Floats:
    """Ordinary floats, in which only a true zero is zero."""
    values = np.empty(wide.shape[1:])
    kernels.to_floats(wide.reshape(2, -1), values.reshape(-1))
    return values


@np.errstate(divide="ignore")
def log(wide: Floats) -> Floats:
    logs: Floats = np.log(wide[0]) + wide[1] * LN2
    return logs


@np.errstate(under="ignore", divide="ignore", invalid="ignore")
def weighted(wide: Floats, factor: Floats) -> tuple[Floats, Floats]:
    """Each row times a wide factor and normalised, and the logarithm of what it summed to."""
    exponents = wide[1] + factor[1]
    peak = np.nan_to_num(exponents.max(axis=-1, keepdims=True), neginf=0.0)
    terms = wide[0] * factor[0] * np.exp2(exponents - peak)
    total = terms.sum(axis=-1, keepdims=True)
    return terms / total, (np.log(total) + peak * LN2)[..., 0]


def is_sound(wide: Floats) -> bool:
    """Whether numbers from a file could have come from the kernels."""
    usable = (wide[0] > 1e-280) & (wide[0] < 1e30) & (wide[1] == np.floor(wide[1]))
    return bool((usable | (wide[0] == 0)).all())
