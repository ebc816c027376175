"""Leaping ahead where EM crawls: a quasi-Newton method that starts from EM's own step."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.kernels.secants import GRADIENT, PLACE, bend
from fwdbwd.learning.corpus import Counts
from fwdbwd.learning.objective import Objective
from fwdbwd.parameters.domains import Simplex, wrapped
from fwdbwd.parameters.part import as_tree, parameters_of, values_of
from fwdbwd.support.checks import Floats

PLAIN_UPDATES = 10  # of a search's starts, before their first leaps
_RISING = 1.001  # in one update
_RAISED = 1e-2, 1e-4, 1e-6
_MOST_TRIES = 4
_MOST_SECANTS, _FEWEST_SECANTS = 30, 2
_MOST_CELLS = 1 << 20  # secants times numbers, of one model
_FIRST_REACH = 4.0  # steps of EM
_GROWTH = 3.0  # of the reach, with a leap that gains; one that does not shrinks it as much
_LEAST_CURVATURE = 0.2  # of what was expected; where the likelihood is not concave, a secant is bent to this


def _dots(left: Floats, right: Floats) -> Floats:
    return np.asarray(np.einsum("mn,mn->m", left, right))


class Leaps:
    """Where some models stand, and what their ways there have shown of the likelihood's curvature.

    A point is (models, 3, numbers): the place, the gradient there, and the step that EM takes from there.
    """

    def __init__(self, scores: Floats, points: Floats, are_angles: NDArray[np.bool], longest: Floats) -> None:
        n_models, _, n_numbers = points.shape
        self._scores = scores
        self._points = points
        self._are_angles = are_angles
        self._longest = longest
        n_slots = min(max(_MOST_CELLS // n_numbers, _FEWEST_SECANTS), _MOST_SECANTS)
        self._secants = np.empty((n_models, n_slots, 3, n_numbers))
        self._counts = np.zeros(n_models, np.intp)
        self._reach = np.zeros(n_models)  # the most that a leap may hope to gain, to first order
        self._hoped = np.zeros(n_models)  # by the latest

    @np.errstate(all="ignore")
    def targets(self) -> tuple[Floats, NDArray[np.bool]]:
        """The places to try next, and for which models those are worth more than a plain update."""
        places, gradients, plain_steps = self._points.swapaxes(0, 1)
        steps = plain_steps.copy()
        bend(self._secants, self._counts, gradients.copy(), steps, np.empty((self._secants.shape[1], 2)))
        hoped, plain = _dots(gradients, steps), _dots(gradients, plain_steps)
        is_worthwhile = (self._counts > 0) & (hoped > 0) & (self._reach > plain) & (plain > 0)
        within_bounds = hoped / (abs(steps) / self._longest).max(axis=1)
        is_worthwhile &= within_bounds > np.minimum(plain, hoped)
        self._hoped = np.where(is_worthwhile, np.min([hoped, within_bounds, self._reach], axis=0), 0)
        self._counts[~is_worthwhile] = 0
        self._reach = np.where(is_worthwhile, self._reach, _FIRST_REACH * plain)
        leaps = steps * (self._hoped / hoped)[:, None]
        return places + np.where(is_worthwhile[:, None], leaps, plain_steps), is_worthwhile

    def fall_back(self) -> None:
        """After targets of which one could not be scored."""
        self._reach = self._hoped / _GROWTH

    @np.errstate(all="ignore")
    def visit(self, scores: Floats, points: Floats) -> NDArray[np.bool]:
        """Learn from a point for each model, and move to those that score higher. Returns which did."""
        secants = self._points - points
        secants[:, PLACE] *= -1
        if self._are_angles.any():
            secants[:, PLACE, self._are_angles] = wrapped(secants[:, PLACE, self._are_angles])
        curvature = _dots(secants[:, PLACE], secants[:, GRADIENT])
        expected = _dots(secants[:, PLACE], self._points[:, GRADIENT])
        has_gained = scores > self._scores
        is_flat = has_gained & (expected > 0) & (curvature < _LEAST_CURVATURE * expected)
        lacking = np.where(is_flat, (_LEAST_CURVATURE * expected - curvature) / (expected - curvature), 0)
        secants[:, GRADIENT:] += lacking[:, None, None] * points[:, GRADIENT:]
        (taught,) = np.nonzero((is_flat | (curvature > 0)) & np.isfinite(secants).all(axis=(1, 2)))
        self._secants[taught, self._counts[taught] % self._secants.shape[1]] = secants[taught]
        self._counts[taught] += 1
        self._reach = np.where(has_gained, np.fmax(self._reach, _GROWTH * expected), self._hoped / _GROWTH)
        self._points = np.where(has_gained[:, None, None], points, self._points)
        self._scores = np.where(has_gained, scores, self._scores)
        return has_gained


class Stand(NamedTuple):
    """A model, and all that one pass over the data says of it."""

    model: Core
    counts: Counts
    score: float
    updated: Core


class Leaper:
    """The leaps of a single model."""

    def __init__(self, objective: Objective, here: Stand) -> None:
        self._objective = objective
        self._axes = objective.axes(here.model)
        self._model = here.model
        self._leaps = Leaps(*self._seen_from(here), self._axes.are_angles, self._axes.longest)

    def _seen_from(self, stand: Stand) -> tuple[Floats, Floats]:
        gradient = self._objective.gradient(stand.model, stand.counts)
        point = self._axes.point(values_of(stand.model), gradient, values_of(stand.updated))
        return np.array([stand.score]), point[None]

    def _stand_at(self, place: Floats, expect: Callable[[Core], Counts]) -> Stand:
        objective = self._objective
        model = objective.constrained(self._model.with_values(as_tree(self._axes.values(place))))
        counts = expect(model)
        score = counts.log_likelihood + objective.log_prior(model)
        return Stand(model, counts, score, objective.update(model, counts))

    @np.errstate(all="ignore")
    def leap(self, here: Stand, expect: Callable[[Core], Counts]) -> Stand | None:
        """A better place than here, unless a plain update promises as much."""
        if here.model is not self._model:
            self._model = here.model
            self._leaps.visit(*self._seen_from(here))
        for _ in range(_MOST_TRIES):
            (place,), (is_worthwhile,) = self._leaps.targets()
            if not is_worthwhile:
                break
            try:
                far = self._stand_at(place, expect)
                if self._leaps.visit(*self._seen_from(far))[0] and far.score > here.score:
                    self._model = far.model
                    return far
            except (FwdbwdError, np.linalg.LinAlgError):  # it leapt out of the models that there are
                self._leaps.fall_back()
        return None


def with_rising_raised(model: Core, updated: Core) -> Iterator[Core]:
    """The model with those of its tiny probabilities that the update raises set higher, by less and less."""
    after = values_of(updated)
    rising = {
        key: (each, is_rising)
        for key, each in parameters_of(model).items()
        if isinstance(each.domain, Simplex) and (is_rising := after[key] > each.value * _RISING).any()
    }
    for least in _RAISED:
        values = {}
        for key, (each, is_rising) in rising.items():
            if (is_low := is_rising & (each.value < least / 10)).any():
                values[key] = each.domain.moved(np.where(is_low, least, each.value), 0)
        if values:
            yield model.with_values(as_tree(values))
