"""Where a user's family puts each state, and how widely, if its declarations do not say."""

import numpy as np
from scipy.special import softmax

from fwdbwd.emissions.collapse import Dispersion, deviation_floors
from fwdbwd.emissions.family import Family
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats

_POINTS, _ZOOMS = 64, 7
_REACH = 4  # cells to either side, which the next grid covers if a state is narrower than one
_LOWEST, _FAINT = -1e300, 10.0  # log-densities


class Widths:
    """It integrates the densities over the range of some (n, 1) values, or of their logarithms."""

    def __init__(self, values: Floats, covariates: Floats) -> None:
        self._in_logs = bool(values.min() > 0)
        self._are_whole = not (values % 1).any()  # so the family may be one of counts, whatever it declares
        scaled = np.log(values) if self._in_logs else values
        self._range, self._floors = (scaled.min(), scaled.max()), deviation_floors(scaled)
        self._covariates = covariates.mean(axis=0)

    def _logs_at(self, emission: Family, grids: Floats, states: Indices) -> Floats:
        """(points, states): of each state's density on its own grid."""
        points, places = np.unique(grids, return_inverse=True)
        x = (np.exp(points) if self._in_logs else points)[:, None]
        x = x.round() if self._are_whole else x
        logs, is_taken = np.full((len(x), emission.n_states), -np.inf), emission.supports(x)[:, 0]
        covariates = np.tile(self._covariates, (int(is_taken.sum()), 1))
        logs[is_taken] = emission.log_pdf(x[is_taken], covariates)
        return np.asarray(np.nan_to_num(logs[places, states] + grids * self._in_logs, nan=_LOWEST))

    @np.errstate(all="ignore")
    def of(self, emission: Family) -> Dispersion:
        centres, deviations, peaks = np.empty((3, emission.n_states))
        states = np.arange(emission.n_states)
        low, high = (np.full(len(states), end) for end in self._range)
        for _ in range(_ZOOMS):
            cells = (high - low) / _POINTS
            grids = low + cells * (np.arange(_POINTS)[:, None] + 0.5)
            logs = self._logs_at(emission, grids, states)
            weights, peaks[states] = softmax(logs, axis=0), logs.max(axis=0)
            centres[states] = means = (weights * grids).sum(axis=0)
            deviations[states] = np.sqrt((weights * (grids - means) ** 2).sum(axis=0) + cells**2 / 12)
            is_narrow = deviations[states] < cells
            if not len(states := states[is_narrow]):
                break
            low, high = ((means + sign * _REACH * cells)[is_narrow].clip(*self._range) for sign in (-1, 1))
        if self._are_whole:  # a chance is at most 1, so a count is never narrower than its rounding
            deviations = np.maximum(deviations, np.exp(-peaks.clip(-_FAINT)) / np.sqrt(2 * np.pi))
        return Dispersion.of(centres, deviations, self._floors, n_regressors=len(emission.inputs))
