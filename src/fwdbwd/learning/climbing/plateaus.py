"""Ways off the plateaus on which a climb stalls: where a move all but never happens, or is all but sure."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.learning import sampling
from fwdbwd.learning.climbing.points import Points
from fwdbwd.learning.corpus import Corpus
from fwdbwd.learning.objective import Objective
from fwdbwd.parameters.declarations import Key
from fwdbwd.parameters.domains import Domain, Link, Positive, Simplex
from fwdbwd.parameters.layout import Layout
from fwdbwd.parameters.part import as_tree, parameters_of, parts_of
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.log_linear import Levels, LogLinear

_SAMPLED_ROWS = 1 << 12
_FEW_MOVES = 1.0, 0.03  # in all the data
_FAR_FEWER = np.log(10)
_FIRMLY = 1e6  # the weight of a level that is to stay as it is
_RIDGE = 1e-13  # for terms that do not vary in the sample
_RISING = 1.001  # in one update
_RAISED = 1e-2, 1e-4, 1e-6
_NEAR_LIMIT, _STEP_BACK = 7.0, 4.0  # in the logarithm of a parameter that has a largest value
_PLATEAU, _SLOPE = 10.0, 7.0  # log-odds, either way


@np.errstate(all="ignore")
def with_rising_raised(point: Points, layout: Layout[Core]) -> Iterator[Core]:
    """The model with those of its tiny probabilities that EM would raise set higher, by less and less."""
    is_rising = point.updated[0] > point.values[0] * _RISING
    for least in _RAISED:
        values = {}
        for key, span in layout.spans.items():
            each, present = layout.parameters[key], point.values[0, span]
            if (
                isinstance(each.domain, Simplex)
                and (is_low := is_rising[span] & (present < least / 10)).any()
            ):
                values[key] = each.domain.moved(np.where(is_low, least, present).reshape(each.value.shape), 0)
        if values:
            yield layout.model(point.values[0], point.likes[0]).with_values(as_tree(values))


def back_from_limits(model: Core, point: Points, objective: Objective) -> Iterator[Core]:
    """Near a limit, as for a chance of 0 or an endless size, a slope is too slight to follow back."""
    parameters = parameters_of(model).values()
    if not any(_is_near_a_limit(each.domain, each.value) for each in parameters):
        return
    coordinates = objective.coordinates(model)
    gradient = coordinates.gradient(np.zeros(len(coordinates)), objective.layout.split(point.gradient[0]))
    odds = coordinates.log_odds
    back = np.where(abs(odds) > _PLATEAU, np.sign(odds) * _SLOPE - odds, 0)
    back[np.isnan(odds) & (coordinates.upper < _NEAR_LIMIT)] = -_STEP_BACK
    for number in np.flatnonzero(np.sign(back) * np.sign(gradient) > 0):
        with suppress(FwdbwdError):
            yield coordinates.model(np.where(np.arange(len(back)) == number, back, 0))


def _is_near_a_limit(domain: Domain, value: Floats) -> bool:
    if isinstance(domain, Positive):
        return bool((value > domain.most * np.exp(-_NEAR_LIMIT)).any())
    return domain.link is Link.LOGIT and bool((abs(Link.LOGIT.of(value)) > _PLATEAU).any())


def _levels_in(transition: LogLinear, survey: sampling.Survey) -> Levels | None:
    covariates = sampling.typical_inputs(transition, survey.sample)
    return transition.levels(covariates) if len(covariates) else None


class Plateaus:
    """Models like a given one, with the levels of its moves brought back to where the data can feel them."""

    def __init__(self, model: Core, objective: Objective, key: Key, levels: Levels, n_rows: int) -> None:
        self._model = model
        self._objective = objective
        self._key = key
        self._levels = levels
        self._once = -np.log(n_rows)  # the level of a move that happens about once

    @classmethod
    def around(cls, model: Core, objective: Objective, corpus: Corpus) -> "Plateaus | None":
        for path, _, part in parts_of(model):
            if isinstance(part, LogLinear):
                key = *path, *part.parameters()
                if not objective.constraints.of(key).n_groups:
                    return None
                levels = corpus.inspect(sampling.Request(_SAMPLED_ROWS), partial(_levels_in, part))
                return cls(model, objective, key, levels, corpus.n_rows) if levels else None
        return None

    def _steps_to(self, wanted: Floats, weights: float | Floats = 1.0) -> Floats:
        """(K², P): of the steps that keep to what is fixed and tied, those nearest to these levels."""
        from scipy import sparse
        from scipy.sparse.linalg import spsolve

        values, terms, _ = self._levels
        constraint = self._objective.constraints.of(self._key)
        weights = np.broadcast_to(weights, values.shape).reshape(len(terms), -1)
        pulls = np.einsum("nm,np->mp", weights * (wanted - values).reshape(weights.shape), terms)
        blocks = np.einsum("nm,npq->mpq", weights, terms[:, :, None] * terms[:, None])
        # The normal equations have a block for each move, which only ties join.
        by_entry = sparse.bsr_array((blocks, np.arange(len(blocks)), np.arange(len(blocks) + 1)))
        members = sparse.csr_array(
            (np.ones(len(constraint.groups)), (np.flatnonzero(constraint.moves), constraint.groups)),
            shape=(pulls.size, constraint.n_groups),
        )
        normal = members.T @ by_entry @ members
        normal += sparse.diags_array(np.maximum(_RIDGE * normal.diagonal(), 1e-300))
        return constraint.spread(spsolve(normal.tocsc(), members.T @ pulls.ravel())).reshape(pulls.shape)

    def _moved(self, steps: Floats) -> Core:
        parameter = parameters_of(self._model)[self._key]
        steps = steps.reshape(parameter.value.shape)
        moved = np.where(steps != 0, parameter.domain.moved(parameter.value, steps), parameter.value)
        return self._model.with_values(as_tree({self._key: moved}))

    def with_rare_moves_raised(self, point: Points) -> Iterator[Core]:
        """The rare moves that the gradient favours, however slightly, raised by less and less.

        With covariates the gradient may speak only for the few rows at one end, so all are raised too.
        """
        values, terms, _ = self._levels
        has_covariates = terms.shape[1] > 1
        for level in self._once + np.log(_FEW_MOVES):
            if not (is_low := values < level - _FAR_FEWER).any():
                return
            steps = self._steps_to(np.where(is_low, level, values), np.where(is_low, 1, _FIRMLY))
            gradient = self._objective.layout.split(point.gradient[0])[self._key].reshape(steps.shape)
            is_rising = (steps * gradient).sum(axis=1, keepdims=True) > 0
            if is_rising.any():
                yield self._moved(steps * is_rising)
            if has_covariates and (steps * ~is_rising).any():
                yield self._moved(steps)

    def with_sure_moves_slowed(self) -> Core | None:
        """A start for another climb, as the other parameters have bent to suit such moves."""
        values, _, saturation = self._levels
        if (values > saturation).any() and self._steps_to(np.minimum(values, saturation)).any():
            return self._moved(self._steps_to(values.clip(self._once, 0)))
        return None
