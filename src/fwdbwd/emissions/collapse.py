"""Guarding against a state that shrinks onto a few values, where a density's likelihood has no bound."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fwdbwd.emissions.normal_forms import LEAST_CORRELATION_EIGENVALUE, Full
from fwdbwd.parameters.constraints import UNVISITED
from fwdbwd.parameters.declarations import Indices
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


def spikes_in_each(
    means: Floats, deviations: Floats, floors: Floats | float, occupancy: Floats
) -> tuple[Indices, Indices, NDArray[np.bool]]:
    """States near their floor, or far thinner than the rest on a handful of steps, in several models.

    means, deviations: (models, K, directions). Returns each spike's model and state, and if it is spurious.
    """
    steps = occupancy[..., None]
    visited = steps > UNVISITED
    total = np.maximum(steps.sum(axis=1, keepdims=True), UNVISITED)
    usual = np.exp((steps * np.log(deviations)).sum(axis=1, keepdims=True) / total)
    few = steps < FEW_STEPS + means.shape[2]
    thin = visited & ((deviations <= NEAR_FLOOR * floors) | (few & (deviations < THIN_SHARE * usual)))
    models, states = np.nonzero(thin.any(axis=2))
    spike = models, states, None
    reach = np.where(few[spike], _ISOLATED, _ISOLATED_CROWD) * deviations[models]
    near = abs(means[models] - means[spike]) < reach
    covering = visited[models, :, 0] & near.all(axis=2) & (thin[spike] & ~thin[models]).any(axis=2)
    return models, states, covering.any(axis=1)


def find_spikes(means: Floats, deviations: Floats, floors: Floats | float, occupancy: Floats) -> list[Spike]:
    """The same for one model."""
    if deviations.min() >= THIN_SHARE * deviations.max() and (deviations > NEAR_FLOOR * floors).all():
        return []  # as for nearly every model of a search
    _, states, are_spurious = spikes_in_each(means[None], deviations[None], floors, occupancy[None])
    found = zip(states.tolist(), occupancy[states].tolist(), are_spurious.tolist(), strict=True)
    return [Spike(*each) for each in found]


def spikes_along_own_axes(form: Full, floors: Floats, occupancy: Floats) -> list[Spike]:
    """Each state is judged along its own principal axes."""
    spikes = []
    for state, (covariance, scale) in enumerate(zip(form.covariances, form.deviations, strict=True)):
        axes = np.linalg.eigh(covariance / np.outer(scale, scale))[1] / scale[:, None]
        deviations = np.linalg.norm(form.factors.mT @ axes, axis=1)
        least = np.sqrt(np.maximum(floors**2 @ axes**2, LEAST_CORRELATION_EIGENVALUE / 100))
        found = find_spikes(form.means @ axes, deviations, least, occupancy)
        spikes += [spike for spike in found if spike.state == state]
    return spikes
