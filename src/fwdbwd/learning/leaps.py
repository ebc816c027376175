"""Leaping ahead where EM crawls: a quasi-Newton method that starts from EM's own step."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.kernels import secants
from fwdbwd.learning.corpus import Counts
from fwdbwd.learning.objective import Objective
from fwdbwd.parameters.domains import Simplex
from fwdbwd.parameters.part import as_tree, parameters_of, values_of
from fwdbwd.support.checks import Floats

PLAIN_UPDATES = 10  # of a search's starts, before their first leaps
_RISING = 1.001  # in one update
_RAISED = 1e-2, 1e-4, 1e-6
_MOST_TRIES = 4
_MOST_SECANTS, _FEWEST_SECANTS = 30, 2
_MOST_CELLS = 1 << 20  # secants times numbers, of one model


class Leaps:
    """Of some models. Points are (models, 3, numbers): the place, the gradient, and EM's step."""

    def __init__(self, scores: Floats, points: Floats, are_angles: NDArray[np.bool], longest: Floats) -> None:
        n_models, _, n_numbers = points.shape
        n_slots = min(max(_MOST_CELLS // n_numbers, _FEWEST_SECANTS), _MOST_SECANTS)
        self._are_angles = are_angles
        self._longest = longest
        self._spare = np.empty((3, n_numbers))
        self._work = np.empty((n_slots, 2))
        self._ways = secants.Ways(
            scores.copy(),
            points.copy(),
            np.empty((n_models, n_slots, 3, n_numbers)),
            np.zeros(n_models, np.intp),
            np.zeros(n_models),
            np.zeros(n_models),
        )

    def targets(self) -> tuple[Floats, NDArray[np.bool]]:
        """The places to try next, and for which models those are worth more than a plain update."""
        targets = np.empty((len(self._ways.scores), len(self._longest)))
        secants.aim(self._ways, self._longest, self._spare, self._work, targets)
        return targets, self._ways.hoped > 0

    def fall_back(self) -> None:
        """After targets of which one could not be scored."""
        self._ways.reach[:] = self._ways.hoped / secants.GROWTH

    def visit(self, scores: Floats, points: Floats) -> NDArray[np.bool]:
        """Learn from a point for each model, and move to those that score higher. Returns which did."""
        has_gained = np.empty(len(scores), bool)
        secants.visit(self._ways, scores, points, self._are_angles, self._spare, has_gained)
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
