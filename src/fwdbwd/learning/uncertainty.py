"""Standard errors and confidence intervals, from the observed information."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fwdbwd.errors import FwdbwdError
from fwdbwd.inference import describe
from fwdbwd.learning.coordinates import Coordinates
from fwdbwd.learning.em import Run, Stop
from fwdbwd.learning.m_step import MaximumLikelihood
from fwdbwd.model import HMM
from fwdbwd.support.checks import Floats

MAX_PARAMETERS = 2000
_STEP = 1e-4
_FLAT = 0.01  # with less information than this, a log-odds or a logarithm is on its way to infinity
_NO_CURVATURE = 1e-6
_NEAR, _FAR = 5.0, 1e4  # steps in the free numbers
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


def _require_attainable(run: Run, rule: MaximumLikelihood) -> None:
    if rule.learns_emission and not run.model._family.built_in:
        raise FwdbwdError("standard errors need a built-in emission")
    if rule.n_parameters > MAX_PARAMETERS:
        raise FwdbwdError(
            f"standard errors take up to {MAX_PARAMETERS:,} parameters; this has {rule.n_parameters:,}"
        )
    if not np.isclose(run.corpus.score(run.model), run.counts.log_likelihood, rtol=1e-9):
        raise FwdbwdError("the data has been changed since the fit, so its standard errors cannot be had")


class _Peak:
    """The shape of the likelihood around a fit. Directions are columns, in the free numbers."""

    def __init__(self, run: Run, rule: MaximumLikelihood) -> None:
        self._run, self._rule = run, rule
        self.coordinates = free = Coordinates(run.model, rule)
        self.centre = np.where(free.are_log_odds, np.maximum(free.start, _NEAR_ZERO), free.start)
        information = -_jacobian(self._gradient, self.centre, len(self.centre))
        information = (information + information.T) / 2

        room = np.minimum(free.start - free.lower, free.upper - free.start)
        extreme = np.where(free.are_log_odds, self.centre < _RARE, np.isfinite(room))
        self.on_boundary = (room < 1e-3) | (extreme & (np.diag(information) < _FLAT))
        curvatures, inner_axes = np.linalg.eigh(information[np.ix_(~self.on_boundary, ~self.on_boundary)])
        axes = np.zeros((len(self.centre), len(curvatures)))
        axes[~self.on_boundary] = inner_axes

        endless = np.array([self._is_endless(*pair) for pair in zip(axes.T, curvatures, strict=True)], bool)
        curved = curvatures > max(1e-8 * curvatures.max(initial=0), _NO_CURVATURE)
        self.endless, self.flat = axes[:, endless], axes[:, ~curved & ~endless]
        known = curved & ~endless
        self.spread = axes[:, known] / np.sqrt(curvatures[known])  # its square is the covariance

    def _gradient(self, free: Floats) -> Floats:
        model = self.coordinates.model(free)
        return self.coordinates.gradient(
            free, model, self._run.corpus.expect(model, self._rule.learns_emission)
        )

    def _is_endless(self, axis: Floats, curvature: float) -> bool:
        """Whether logit coefficients are on their way to infinity along an axis.

        Around a true peak the log-likelihood falls on both sides, by about what its curvature says.
        """
        axis = axis * self.coordinates.are_logit_coefficients
        if curvature > 10 * _FLAT or axis @ axis < 0.5:
            return False
        reach = min(curvature**-0.5, _NEAR) if curvature > _NO_CURVATURE else _FAR
        models = (self.coordinates.model(self.centre + move * axis) for move in (reach, -reach))
        falls = [self._run.counts.log_likelihood - self._run.corpus.score(model) for model in models]
        if curvature > _NO_CURVATURE:
            return bool(min(falls) < 0.1 * curvature * reach**2 / 2)
        return max(falls) > _FLAT  # or else it is flat all the way

    def note_on(self, slopes: Floats) -> str:
        """Why a quantity with these slopes has no standard error, if it has none."""
        steepest = abs(slopes).max()
        at_a_limit = abs(slopes[self.on_boundary]).max(initial=0) >= steepest / 2
        if at_a_limit or np.linalg.norm(slopes @ self.endless) > 0.01 * steepest:
            return "boundary"
        if np.linalg.norm(slopes @ self.flat) > 1e-3 * steepest:
            return "not identified" if self._run.stop == Stop.CONVERGED else "not converged"
        return ""

    def interval(self, slopes: Floats, level: float) -> tuple[float, list[Floats]]:
        """The standard error, and the interval's ends. They are free numbers, so they keep within range."""
        from scipy.special import ndtri

        se = float(np.linalg.norm(slopes @ self.spread))
        line = self.spread @ (slopes @ self.spread) / se * ndtri((1 + level) / 2)
        limits = self.coordinates.lower, self.coordinates.upper
        return se, [(self.centre + sign * line).clip(*limits) for sign in (-1, 1)]


def _twins(emission: list[Estimate], n_states: int) -> set[int]:
    """States with the same emission as another. How they share the steps is arbitrary."""
    values, errors = np.reshape([(each.value, each.se) for each in emission], (-1, n_states, 2)).T
    margins = 0.01 * np.fmax(errors[:, None], errors)
    alike = ~(abs(values[:, None] - values) > np.nan_to_num(margins)).any(axis=2) & (margins > 0).any(axis=2)
    return set(np.flatnonzero((alike & ~np.eye(n_states, dtype=bool)).any(axis=1)).tolist())


def estimates(run: Run, rule: MaximumLikelihood, level: float) -> list[Estimate]:
    _require_attainable(run, rule)
    hmm, peak = run.model, _Peak(run, rule)

    def rows_of(model: HMM) -> dict[str, Floats]:
        return describe.quantities(model._dynamics, model.states, model._family.describe(model.columns))

    rows = rows_of(hmm)
    labels, values = [(name, state) for name in rows for state in hmm.states], np.ravel(list(rows.values()))
    angles = np.array([name.endswith("mean angle") for name, _ in labels])

    def quantities(free: Floats) -> Floats:
        moved = rows_of(peak.coordinates.model(free))
        found = np.ravel([moved[name] for name in rows])
        with np.errstate(invalid="ignore"):
            return np.where(angles, values + (found - values + np.pi) % (2 * np.pi) - np.pi, found)

    with np.errstate(invalid="ignore"):
        slopes = np.nan_to_num(_jacobian(quantities, peak.centre, len(values)))

    def estimate(index: int, note: str = "") -> Estimate:
        value, slope = float(values[index]), slopes[index]
        if abs(slope).max(initial=0) <= 1e-10 * abs(value):
            chosen = rule.named_fixed or labels[index][0].startswith("logit")
            note = "boundary" if value in (0, 1, np.inf) and not chosen else "fixed"
        if note := note or peak.note_on(slope):
            return Estimate(*labels[index], value, np.nan, np.nan, np.nan, note)
        se, ends = peak.interval(slope, level)
        lower, upper = (
            value + slope @ (end - peak.centre) if angles[index] else quantities(end)[index] for end in ends
        )
        return Estimate(*labels[index], value, se, float(lower), float(upper), "")

    found = [estimate(index) for index in range(len(values))]
    if not peak.flat.size:  # the transitions tell any like states apart
        return found
    twins = _twins(found[: hmm.n_states * len(hmm._family.describe(hmm.columns))], hmm.n_states)
    return [
        estimate(index, each.note or "not identified") if index % hmm.n_states in twins else each
        for index, each in enumerate(found)
    ]
