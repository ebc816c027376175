"""Wide numbers, m * 2**e, as arrays that stack m and e. See kernels/logspace.py."""

import numpy as np

from fwdbwd.engine.scratch import flat, scratch
from fwdbwd.kernels import logspace
from fwdbwd.kernels.elementary import LN2
from fwdbwd.kernels.jit import Floats
from fwdbwd.kernels.simd import LANES

SMALLEST = 5e-324


def of(values: Floats, exponents: Floats | float = 0.0) -> Floats:
    """values * 2**exponents, with every non-zero m between ½ and 1."""
    result = np.empty((2, *values.shape))
    result[0], result[1] = np.frexp(values)
    result[1] += exponents
    result[1][values == 0] = -np.inf
    return result


def exp(logs: Floats, out: Floats | None = None) -> Floats:
    out = np.empty((2, *logs.shape)) if out is None else out
    logspace.split(flat(logs), out.reshape(2, -1), scratch("spare", (3, LANES)))
    return out


@np.errstate(divide="ignore")
def log(wide: Floats) -> Floats:
    logs: Floats = np.log(wide[0]) + wide[1] * LN2
    return logs


@np.errstate(under="ignore")
def plain(wide: Floats) -> Floats:
    """Ordinary floats, in which only a true zero is zero: the scaled kernel's guard relies on that."""
    values: Floats = np.maximum(wide[0] * np.exp2(wide[1]), (wide[0] > 0) * SMALLEST)
    return values


@np.errstate(under="ignore", divide="ignore", invalid="ignore")
def weighted(wide: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Each row times the weights and normalised, and the logarithm of what it summed to."""
    factor = of(weights)
    exponents = wide[1] + factor[1]
    peak = np.nan_to_num(exponents.max(axis=-1, keepdims=True), neginf=0.0)
    terms = wide[0] * factor[0] * np.exp2(exponents - peak)
    total = terms.sum(axis=-1, keepdims=True)
    return terms / total, (np.log(total) + peak * LN2)[..., 0]


@np.errstate(invalid="ignore")
def agree(a: Floats, b: Floats, tolerance: float) -> bool:
    """Whether two results of `of` are relatively close in every entry."""
    gap = np.fmax(np.fmin(a[1] - b[1], 2), -2)
    return bool((abs(a[0] * np.exp2(gap) - b[0]) <= tolerance * b[0]).all())
