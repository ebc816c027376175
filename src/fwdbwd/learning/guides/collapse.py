"""Guarding against a state that shrinks onto a few values, where a density's likelihood has no bound."""

from typing import NamedTuple

import numpy as np

from fwdbwd.parameters.constraints import UNVISITED
from fwdbwd.support.checks import Floats

_FLOOR_SHARE = 0.01  # of the data's resolution
NEAR_FLOOR = 25  # floors: less spread than rounding to that resolution would make
_COMPUTED_ROUNDING = 1e-11  # of the spread of the values
FEW_STEPS = 8
THIN_SHARE = 0.1  # of the usual deviation
_ISOLATED, _ISOLATED_CROWD = 6, 3.5  # deviations from every other state, for a few steps and for many


class Spike(NamedTuple):
    """A state whose spread has shrunk to almost nothing."""

    state: int
    steps: float  # that it holds
    spurious: bool  # another state explains the same values, so the spike only games the likelihood


def deviation_floors(x: Floats, correlated: bool = False) -> Floats:
    """The least standard deviation allowed in each column of (n, D) x.

    It is tied to the gaps between neighbouring values, and not to the overall spread, so it follows
    the data's units and stays far below the spread of a healthy state however far apart states lie.
    Correlated columns need a higher floor, as a matrix that is nearly singular loses its digits.
    """
    floors = np.full(x.shape[1], _FLOOR_SHARE)
    for index, column in enumerate(x.T):
        values = np.unique(column[np.isfinite(column)])
        gaps = np.diff(values)
        if len(gaps):  # smaller ones are rounding, of the values or of what they were worked out from
            spread = values[3 * (len(values) - 1) // 4] - values[len(values) // 4]
            gaps = np.sort(gaps[gaps > np.maximum(1e-14 * abs(values[1:]), _COMPUTED_ROUNDING * spread)])
        if len(gaps):
            floors[index] *= gaps[len(gaps) // 10] * (max(len(gaps) / 10, 1) if correlated else 1)
    return floors.clip(1e-150)


def find_spikes(means: Floats, deviations: Floats, floors: Floats | float, occupancy: Floats) -> list[Spike]:
    """States near their floor, or far thinner than the rest on a handful of steps. means: (K, directions)."""
    if deviations.min() >= THIN_SHARE * deviations.max() and (deviations > NEAR_FLOOR * floors).all():
        return []  # as for nearly every model of a search
    visited = (occupancy > UNVISITED)[:, None]
    usual = np.exp(occupancy @ np.log(deviations) / max(occupancy.sum(), UNVISITED))
    few = (occupancy < FEW_STEPS + means.shape[1])[:, None]
    thin = visited & ((deviations <= NEAR_FLOOR * floors) | (few & (deviations < THIN_SHARE * usual)))
    spikes = []
    for state in np.flatnonzero(thin.any(axis=1)):
        near = abs(means - means[state]) < (_ISOLATED if few[state] else _ISOLATED_CROWD) * deviations
        covering = visited[:, 0] & near.all(axis=1) & (thin[state] & ~thin).any(axis=1)
        spikes.append(Spike(int(state), float(occupancy[state]), bool(covering.any())))
    return spikes
