"""Guarding against a state that shrinks onto a few values, where a density's likelihood has no bound."""

from typing import Any, NamedTuple

import numpy as np

from fwdbwd.emissions.normal_forms import LEAST_CORRELATION_EIGENVALUE
from fwdbwd.parameters.constraints import UNVISITED
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats

_FLOOR_SHARE = 0.01  # of the data's resolution
_NEAR_FLOOR = 25  # floors: less spread than rounding to that resolution would make
_COMPUTED_ROUNDING = 1e-11  # of the spread of the values
_FINEST_CORRELATION = LEAST_CORRELATION_EIGENVALUE**0.5 / 10  # of a deviation
_FEW_STEPS = 8
THIN_SHARE = 0.1  # of the usual deviation
_STARVED_SHARE = 0.5  # the same for a state with fewer steps than it needs, which only luck keeps off 0
_SCANT = 1.5  # times those steps; below it a state can still choose the few that it fits best
_ISOLATED, _ISOLATED_CROWD = 6, 3.5  # deviations from every other state, for a few steps and for many


class Dispersion(NamedTuple):
    """Where some states or their components lie, and how widely. Arrays are (S, D)."""

    centres: Floats
    deviations: Floats
    floors: Floats  # (D,), of the deviations
    states: Indices  # (S,), which each belongs to
    shares: Any = 1.0  # (S,), of its state's steps
    narrowest: Floats | None = None  # if columns are correlated, the deviation of each given those before it
    n_regressors: int = 0

    @staticmethod
    def of(centres: Floats, deviations: Floats, floors: Floats, **more: Any) -> "Dispersion":
        """With a row for each state."""
        size = len(centres)
        return Dispersion(
            centres.reshape(size, -1), deviations.reshape(size, -1), floors, np.arange(size), **more
        )

    @property
    def n_needed(self) -> int:
        """The steps that a state must have, or its parameters can fit them exactly."""
        width = 1 if self.narrowest is None else self.centres.shape[1]
        return 1 + self.n_regressors + width + 2 * (width > 1)  # with fewer, a precision matrix has no mean


class Spike(NamedTuple):
    """A state whose spread has shrunk to almost nothing."""

    model: int  # of a batch
    state: int
    steps: float  # that it holds
    spurious: bool  # it only games the likelihood, and stands for no outlier or repeated value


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


def spikes_in(spread: Dispersion, occupancy: Floats) -> list[Spike]:
    """The states that are near their floor, or far thinner than the rest on a handful of steps.

    One is spurious if another state explains its values, or if it has fewer steps than its parameters need.
    occupancy: (M, K), for a stack of M models.
    """
    n_models = len(occupancy)
    rows = (spread.states % n_models).argsort(kind="stable").reshape(n_models, -1)
    states = spread.states[rows[0]] // n_models
    steps = (occupancy.T.ravel()[spread.states] * spread.shares)[rows][..., None]
    deviations = spread.deviations[rows]
    floors = np.maximum(spread.floors, _FINEST_CORRELATION * deviations)
    widths = deviations if spread.narrowest is None else np.maximum(spread.narrowest[rows], floors)
    visited = steps > UNVISITED
    total = np.maximum(steps.sum(axis=1, keepdims=True), UNVISITED)
    usual = np.exp((steps * np.log(widths)).sum(axis=1, keepdims=True) / total)
    is_scant = steps < _SCANT * (spread.n_needed - 1)
    few = is_scant | (steps < _FEW_STEPS + spread.n_regressors + widths.shape[2])
    is_lone, is_starved = steps < 1.5, steps < spread.n_needed - 0.5
    shares = np.where((is_starved | is_scant) & ~is_lone, _STARVED_SHARE, THIN_SHARE)
    thin = visited & ((widths <= _NEAR_FLOOR * floors) | (few & (widths < shares * usual)))
    if not thin.any():
        return []

    models, places = np.nonzero(thin.any(axis=2))
    spike, centres = (models, places, None), spread.centres[rows]
    distances = abs(centres[models] - centres[spike]) / deviations[models].clip(1e-150)
    is_near = (distances < np.where(few[spike], _ISOLATED, _ISOLATED_CROWD)).all(axis=2)
    # A few steps gain by every column in which they are thin, so each such column asks for more distance.
    is_near |= few[spike][..., 0] & (np.hypot.reduce(distances, 2) < _ISOLATED * thin[spike].sum(2) ** 0.5)
    covering = visited[models, :, 0] & is_near & (thin[spike] & ~thin[models]).any(axis=2)
    own = steps[models, places, 0]
    is_an_outlier = is_lone[models, places, 0] & (not spread.n_regressors)
    are_spurious = covering.any(axis=1) | (is_starved[models, places, 0] & ~is_an_outlier)
    return list(map(Spike, models.tolist(), states[places].tolist(), own.tolist(), are_spurious.tolist()))
