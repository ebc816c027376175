"""The shape of the likelihood around a fit, and what it says of any function of the parameters."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fwdbwd.emissions.linear import LinearModel
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.learning.climbing.engine import ByEngine
from fwdbwd.learning.climbing.points import Models, Need
from fwdbwd.learning.objective import Objective
from fwdbwd.parameters.declarations import Key
from fwdbwd.parameters.domains import Coefficients, Link, wrapped
from fwdbwd.parameters.part import parts_of
from fwdbwd.support.checks import Floats

_STEP, _SHORT_STEP = 1e-4, 2e-7
_EDGE = 0.01  # a step that is well beyond those of any differences
_PRECISE = 1e-5  # relative, of a variance
_FLAT = 0.01  # with less information than this, a log-odds or a logarithm is on its way to infinity
_NEAR_THE_LARGEST = 5.0  # in a logarithm
_NO_CURVATURE = 1e-6
_NEAR, _FAR = 5.0, 1e4  # steps in the free numbers
_RARE = 4.0  # log-odds, either way
_NEAR_ZERO = 15.0  # log-odds up to which a probability's effects can still be told from rounding


class Errors(NamedTuple):
    """For some numbers. Where one has a note, it has no error."""

    factors: Floats  # (numbers, directions), whose square is their covariance
    notes: Any  # (numbers,) texts

    @property
    def se(self) -> Floats:
        return np.where(self.notes == "", np.linalg.norm(self.factors, axis=1), np.nan)


class Summary(NamedTuple):
    """Some numbers with their uncertainty."""

    values: Floats
    se: Floats
    lower: Floats
    upper: Floats
    notes: Any


@np.errstate(all="ignore")
def interval(link: Link, values: Floats, se: Floats, level: float) -> tuple[Floats, Floats]:
    """Symmetric on the link's scale, so that it stays in range."""
    from scipy.special import ndtri

    reach = ndtri((1 + level) / 2) * se * link.slope(values)
    return link.inverse(link.of(values) - reach), link.inverse(link.of(values) + reach)


def _jacobian(function: Callable[[Floats], Floats], at: Floats, directions: Floats) -> Floats:
    """With a column for each row of directions. The function takes and gives a row for each point."""
    up, down = np.split(function(at + _STEP * np.vstack([directions, -directions])), 2)
    return np.asarray((up - down).T / (2 * _STEP))


@np.errstate(all="ignore")
def _information(gradient: Callable[[Floats], Floats], at: Floats, gradient_there: Floats) -> Floats:
    """By one-sided differences. One more shows their error, and central ones go where that would matter."""
    probe = np.random.default_rng(0).uniform(-1, -0.5, len(at))
    falls = (gradient_there - gradient(at + _SHORT_STEP * np.vstack([np.eye(len(at)), probe]))) / _SHORT_STEP
    quick, found = falls[:-1].T, falls[-1]
    if not np.isfinite(quick).all():
        raise FwdbwdError("the likelihood is too steep for standard errors, as when a state has no spread")
    sizes = abs(quick) @ abs(probe) + _FLAT
    # A step that is lost in the rounding of a large value is so in the probe too, but spoils the symmetry.
    errors = abs(found - quick @ probe) / sizes, abs(quick - quick.T) / np.sqrt(np.outer(sizes, sizes))
    error = max(np.max(each, initial=_SHORT_STEP) for each in errors)
    curvatures, axes = np.linalg.eigh((quick + quick.T) / 2)
    is_rough = _PRECISE * curvatures < error * (((abs(quick) @ abs(axes)) * abs(axes)).sum(axis=0) + _FLAT)
    rough = axes[:, is_rough]
    precise = -_jacobian(gradient, at, rough.T)
    along_axes = np.diag(curvatures)
    along_axes[:, is_rough] = axes.T @ precise
    along_axes[is_rough] = precise.T @ axes
    return np.asarray(axes @ (along_axes + along_axes.T) / 2 @ axes.T)


class Space(Protocol):
    """Free numbers around a model, as `Coordinates` are."""

    lower: Floats
    upper: Floats
    log_odds: Floats

    def model(self, free: Floats) -> Core: ...


def centre_of(free: Space) -> Floats:
    """Where errors are taken: at the model, but with no probability lost in the rounding."""
    return np.asarray(np.nan_to_num(free.log_odds.clip(-_NEAR_ZERO, _NEAR_ZERO) - free.log_odds))


def may_run_off(model: Core, objective: Objective, keys: list[Key]) -> NDArray[np.bool]:
    """A normal regression's likelihood falls without bound along every coefficient that counts at all."""
    linear = {path for path, _, part in parts_of(model) if isinstance(part, LinearModel)}
    domains = (objective.constraints.of(key).domain for key in keys)
    return np.array(
        [
            isinstance(domain, Coefficients) and key[:-1] not in linear
            for key, domain in zip(keys, domains, strict=True)
        ],
        bool,
    )


def observed(model: Core, evaluate: ByEngine, log_likelihood: float, converged: bool) -> "Information":
    objective, layout = evaluate.objective, evaluate.layout
    free = objective.coordinates(model)
    centre = centre_of(free)

    def gradients(points: Floats) -> Floats:
        found = evaluate.scored(Models.of(layout, list(map(free.model, points))), Need.GRADIENTS)
        return np.reshape(list(map(free.gradient, points, map(layout.split, found.gradient))), points.shape)

    def fall(step: Floats) -> float:
        try:
            moved = free.model(centre + step)
            before, after = objective.log_prior(np.array([layout.row(model), layout.row(moved)]))
            return float(log_likelihood - evaluate.corpus.score(moved) + (before - after))
        except FwdbwdError:  # it overflows
            return np.inf

    (there,) = gradients(centre[None])

    def information_among(is_free: NDArray[np.bool]) -> Floats:
        axes = np.eye(len(free))[:, is_free]
        inner = _information(lambda at: gradients(centre + at @ axes.T) @ axes, axes[0] * 0, there @ axes)
        return np.asarray(axes @ inner @ axes.T)

    # A size that has run off towards its largest value has a gradient that is all rounding.
    is_free, steps = np.ones(len(free), bool), np.eye(len(free))
    for number in np.flatnonzero((free.upper < _NEAR_THE_LARGEST) & np.isnan(free.log_odds)):
        is_free[number] = abs(fall(-steps[number])) > _FLAT
    try:
        information = information_among(is_free) if len(free) else steps
    except FwdbwdError:  # some coefficient has run to the edge of what can be worked out
        is_free &= [max(fall(step), fall(-step)) < np.inf for step in _EDGE * steps]
        information = information_among(is_free)
    logits = may_run_off(model, objective, free.keys)
    return Information(model, free, information, is_free, logits, fall, converged)


class Information:
    """The observed information around a fit. Directions are columns, in the free numbers.

    is_free: false for a number at its limit. logits: those that may run off to infinity.
    fall: of the objective, for a step.
    """

    kind = ""  # of the errors, unless they are the usual ones
    warnings: tuple[str, ...] = ()

    def __init__(
        self,
        model: Core,
        free: Space,
        information: Floats,
        is_free: NDArray[np.bool],
        logits: NDArray[np.bool],
        fall: Callable[[Floats], float],
        converged: bool,
    ) -> None:
        self._model, self._converged = model, converged
        self.coordinates, self.centre = free, centre_of(free)
        are_log_odds = ~np.isnan(free.log_odds)
        room = np.where(is_free, np.minimum(-free.lower, free.upper), 0)
        extreme = np.where(are_log_odds, abs(free.log_odds) > _RARE, np.isfinite(room))
        self.on_boundary = (room < 1e-3) | (extreme & (np.diag(information) < _FLAT))
        curvatures, inner_axes = np.linalg.eigh(information[np.ix_(~self.on_boundary, ~self.on_boundary)])
        axes = np.zeros((len(information), len(curvatures)))
        axes[~self.on_boundary] = inner_axes
        pairs = zip(axes.T, curvatures, strict=True)
        endless = np.array([_is_endless(axis * logits, curvature, fall) for axis, curvature in pairs], bool)
        sizes = np.square(np.sqrt(abs(information.diagonal())) @ abs(axes))  # of the terms that cancel in it
        curved = curvatures > np.maximum(1e-8 * sizes, _NO_CURVATURE)
        self.endless = axes[:, endless]
        self.flat = axes[:, ~curved & ~endless]
        known = curved & ~endless
        self.spread = axes[:, known] / np.sqrt(curvatures[known])  # its square is the covariance

    def summarised(self, function: Callable[[Core], Floats], link: Link, level: float) -> Summary:
        values, errors = function(self._model), self.errors(function, link is Link.ANGLE)
        return Summary(values, errors.se, *interval(link, values, errors.se, level), errors.notes)

    def errors(
        self, function: Callable[[Core], Floats], are_angles: bool | NDArray[np.bool] = False
    ) -> Errors:
        """Of the flat array that the function makes of a model, by the delta method."""
        return self.errors_at(
            lambda free: function(self.coordinates.model(free)), function(self._model), are_angles
        )

    @np.errstate(invalid="ignore")
    def errors_at(
        self,
        function: Callable[[Floats], Floats],
        values: Floats,
        are_angles: bool | NDArray[np.bool] = False,
    ) -> Errors:
        """The same for a function of the free numbers, which has these values at the fit."""

        def changes(points: Floats) -> Floats:
            moved = np.reshape(list(map(function, points)), (len(points), len(values)))
            return np.where(are_angles, wrapped(moved - values), moved)

        slopes = np.nan_to_num(_jacobian(changes, self.centre, np.eye(len(self.centre))), posinf=0, neginf=0)
        steepest = abs(slopes).max(axis=1, initial=0)
        at_a_limit = abs(slopes[:, self.on_boundary]).max(axis=1, initial=0) >= steepest / 2
        reasons = {
            "fixed": ~(steepest > 1e-10 * np.nan_to_num(abs(changes(self.centre[None])[0]), posinf=0)),
            "boundary": at_a_limit | (np.linalg.norm(slopes @ self.endless, axis=1) > 0.01 * steepest),
            "not identified" if self._converged else "not converged": np.linalg.norm(
                slopes @ self.flat, axis=1
            )
            > 1e-3 * steepest,
        }
        return Errors(
            slopes @ self.spread, np.select(list(reasons.values()), list(reasons), "").astype(object)
        )


def _is_endless(axis: Floats, curvature: float, fall: Callable[[Floats], float]) -> bool:
    """Whether coefficients are on their way to infinity along an axis.

    Around a true peak the log-likelihood falls on both sides, by about what its curvature says.
    """
    if curvature > 10 * _FLAT or axis @ axis < 0.5:
        return False
    reach = min(curvature**-0.5, _NEAR) if curvature > _NO_CURVATURE else _FAR
    falls = fall(reach * axis), fall(-reach * axis)
    if curvature > _NO_CURVATURE:
        return bool(min(falls) < 0.1 * curvature * reach**2 / 2)
    return max(falls) > _FLAT  # or else it is flat all the way
