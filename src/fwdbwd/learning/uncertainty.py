"""Standard errors and confidence intervals, from the observed information."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fwdbwd import describe
from fwdbwd.checks import Floats
from fwdbwd.errors import FwdbwdError
from fwdbwd.learning.coordinates import Coordinates
from fwdbwd.learning.em import Run
from fwdbwd.learning.m_step import MaximumLikelihood
from fwdbwd.model import HMM

MAX_PARAMETERS = 2000
_STEP = 1e-4
_FLAT = 0.01  # with less information than this, a log-odds or a logarithm is on its way to infinity
_RARE = -4.0  # log-odds
_NEAR_ZERO = -15.0  # log-odds from which a probability's effects can still be told from rounding


class Estimate(NamedTuple):
    """A parameter with its uncertainty. Where that cannot be had, it is NaN and the note says why."""

    name: str
    state: object
    value: float
    se: float
    lower: float
    upper: float
    note: str


def _jacobian(function: Callable[[Floats], Floats], at: Floats, size: int) -> Floats:
    steps = _STEP * np.eye(len(at))
    return np.reshape(
        [(function(at + step) - function(at - step)) / (2 * _STEP) for step in steps], (len(at), size)
    ).T


def estimates(run: Run, rule: MaximumLikelihood, level: float) -> list[Estimate]:
    from scipy.special import ndtri

    hmm = run.model
    if rule.learns_emission and not hmm._family.built_in:
        raise FwdbwdError("standard errors need a built-in emission")
    if rule.n_parameters > MAX_PARAMETERS:
        raise FwdbwdError(
            f"standard errors take up to {MAX_PARAMETERS:,} parameters; this has {rule.n_parameters:,}"
        )
    if not np.isclose(run.corpus.score(hmm), run.counts.log_likelihood, rtol=1e-9):
        raise FwdbwdError("the data has been changed since the fit, so its standard errors cannot be had")
    coordinates = Coordinates(hmm, rule)
    centre = np.where(coordinates.are_log_odds, np.maximum(coordinates.start, _NEAR_ZERO), coordinates.start)

    def gradient(free: Floats) -> Floats:
        model = coordinates.model(free)
        return coordinates.gradient(free, model, run.corpus.expect(model, rule.learns_emission))

    def rows_of(model: HMM) -> dict[str, Floats]:
        return describe.quantities(model._dynamics, model.states, model._family.describe(model.columns))

    rows = rows_of(hmm)
    labels, values = [(name, state) for name in rows for state in hmm.states], np.ravel(list(rows.values()))
    angles = np.array([name.endswith("mean angle") for name, _ in labels])

    def quantities(free: Floats) -> Floats:
        moved = rows_of(coordinates.model(free))
        found = np.ravel([moved[name] for name in rows])
        with np.errstate(invalid="ignore"):
            return np.where(angles, values + (found - values + np.pi) % (2 * np.pi) - np.pi, found)

    information = -_jacobian(gradient, centre, len(centre))
    information = (information + information.T) / 2
    limits = np.minimum(coordinates.start - coordinates.lower, coordinates.upper - coordinates.start)
    extreme = np.where(coordinates.are_log_odds, centre < _RARE, np.isfinite(limits))
    on_boundary = (limits < 1e-3) | (extreme & (np.diag(information) < _FLAT))
    curvatures, axes = np.linalg.eigh(information[np.ix_(~on_boundary, ~on_boundary)])
    known = curvatures > max(1e-8 * curvatures.max(initial=0), 1e-6)
    spread = axes[:, known] / np.sqrt(curvatures[known])  # its square is the covariance
    with np.errstate(invalid="ignore"):
        slopes = np.nan_to_num(_jacobian(quantities, centre, len(values)))

    def estimate(index: int) -> Estimate:
        value, slope, inner = float(values[index]), abs(slopes[index]), slopes[index, ~on_boundary]
        if slope.max(initial=0) <= 1e-10 * abs(value):
            chosen = rule.held_by_caller or labels[index][0].startswith("logit")
            note = "boundary" if value in (0, 1, np.inf) and not chosen else "fixed"
        elif slope[on_boundary].max(initial=0) >= slope.max() / 2:
            note = "boundary"
        elif np.linalg.norm(inner @ axes[:, ~known]) > 1e-3 * slope.max():
            note = "not identified"
        else:
            # The interval runs along a line in the free numbers, so it keeps within the parameter's range.
            se, line = float(np.linalg.norm(inner @ spread)), np.zeros(len(centre))
            line[~on_boundary] = spread @ (inner @ spread) / se * ndtri((1 + level) / 2)
            reached = [(centre + sign * line).clip(coordinates.lower, coordinates.upper) for sign in (-1, 1)]
            lower, upper = (
                value + slopes[index] @ (free - centre) if angles[index] else quantities(free)[index]
                for free in reached
            )
            return Estimate(*labels[index], value, se, float(lower), float(upper), "")
        return Estimate(*labels[index], value, np.nan, np.nan, np.nan, note)

    return [estimate(index) for index in range(len(values))]
