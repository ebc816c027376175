"""Special functions that the families need."""

import numpy as np
import scipy

from fwdbwd.support.checks import Floats

# A gamma this narrow, or a t or negative binomial this near its limit, has no digits to spare.
MAX_SHAPE = 1e6
LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)
_STIRLING_FROM = 100


def log_gap(shapes: Floats) -> Floats:
    """How far the logarithm of a gamma's mean exceeds the mean of its logarithm."""
    return np.asarray(np.log(shapes) - scipy.special.digamma(shapes))


def gamma_shapes(gaps: Floats) -> Floats:
    """The inverse of log_gap."""
    gaps = np.maximum(gaps, 0.5 / MAX_SHAPE)
    shapes = (3 - gaps + np.sqrt((gaps - 3) ** 2 + 24 * gaps)) / (12 * gaps)  # within 2%
    for _ in range(3):  # Newton's method on 1 / a, in which the equation is nearly straight
        excess = log_gap(shapes) - gaps
        shapes = 1 / (1 / shapes + excess / (shapes - shapes**2 * scipy.special.zeta(2, shapes)))
    return np.asarray(shapes.clip(max=MAX_SHAPE))


def mean_length(concentrations: Floats) -> Floats:
    """Of the mean of unit vectors whose angles have a von Mises distribution."""
    return np.asarray(scipy.special.i1e(concentrations) / scipy.special.i0e(concentrations))


def concentrations_for(lengths: Floats) -> Floats:
    """The inverse of mean_length, by Newton's method."""
    lengths = lengths.clip(1e-9, 1 - 0.5 / MAX_SHAPE)
    found = lengths * (2 - lengths**2) / (1 - lengths**2)
    for _ in range(4):
        length = mean_length(found)
        found = found - (length - lengths) / (1 - length**2 - length / found)
    return np.asarray(found.clip(max=MAX_SHAPE))


@np.errstate(all="ignore")
def poisson_log_mass(counts: Floats, rates: Floats) -> Floats:
    """(n, 1) counts under (K,) or (n, K) rates. It is measured from rate = count, to keep its digits."""
    stirling = (
        -0.5 * np.log(2 * np.pi * counts) - (1 / 12 - (1 / 360 - 1 / 1260 / counts**2) / counts**2) / counts
    )
    at_peak = np.where(
        counts < _STIRLING_FROM,
        counts * np.log(counts) - counts - scipy.special.gammaln(counts + 1),
        stirling,
    )
    excess = rates - counts
    log_ratio = np.where(abs(excess) < counts / 2, np.log1p(excess / counts), np.log(rates) - np.log(counts))
    return np.where(counts > 0, at_peak + (counts * log_ratio - excess), np.where(counts == 0, -rates, 0.0))
