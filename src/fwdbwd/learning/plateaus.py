"""Ways off the plateaus on which a climb stalls: where a move all but never happens, or happens at once."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from fwdbwd.inference.core import Core
from fwdbwd.learning import sampling
from fwdbwd.learning.corpus import Corpus, Counts
from fwdbwd.learning.objective import Objective
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.log_linear import Levels, LogLinear

_SAMPLED_ROWS = 1 << 12
_FEW_MOVES = 1.0, 0.03  # in all the data
_FAR_FEWER = np.log(10)


def _levels_in(transition: LogLinear, survey: sampling.Survey) -> Levels | None:
    covariates = sampling.typical_inputs(transition, survey.sample)
    return transition.levels(covariates) if len(covariates) else None


class Plateaus:
    """Models like a given one, with the levels of its moves brought back to where the data can feel them."""

    def __init__(self, model: Core, objective: Objective, levels: Levels, n_rows: int) -> None:
        self._model = model
        self._objective = objective
        self._levels = levels
        self._once = -np.log(n_rows)  # the level of a move that happens about once
        ((self._name, self._parameter),) = model.transition.parameters().items()
        self._constraint = objective.constraints.of(("transition", self._name))

    @classmethod
    def around(cls, model: Core, objective: Objective, corpus: Corpus) -> "Plateaus | None":
        transition = model.transition
        if not (isinstance(transition, LogLinear) and objective.n_parameters_of("transition")):
            return None
        levels = corpus.inspect(sampling.Request(_SAMPLED_ROWS), partial(_levels_in, transition))
        return cls(model, objective, levels, corpus.n_rows) if levels else None

    def _steps_to(self, wanted: Floats) -> Floats:
        """(K, K, P): those that come nearest to these levels, and keep to what is fixed and tied."""
        values, terms, _ = self._levels
        size = values.shape[1]
        steps = np.einsum("pn,nij->ijp", np.linalg.pinv(terms), wanted - values)
        return self._constraint.projected(steps.reshape(self._constraint.shape)).reshape(size, size, -1)

    def _moved(self, steps: Floats) -> Core:
        value = self._parameter.value
        steps = steps.reshape(value.shape)
        moved = np.where(steps != 0, self._parameter.domain.moved(value, steps), value)
        return self._model.with_values({"transition": {self._name: moved}})

    def with_rare_moves_raised(self, counts: Counts) -> Iterator[Core]:
        """By less and less: those that the slope favours, however slightly, and then all of them.

        Under a steep covariate the slope speaks only for the few rows at one end.
        """
        values = self._levels.values
        for level in self._once + np.log(_FEW_MOVES):
            if not (is_low := values < level - _FAR_FEWER).any():
                return
            steps = self._steps_to(np.where(is_low, level, values))
            slopes = self._objective.gradient(self._model, counts)["transition"][self._name]
            is_rising = (steps * slopes.reshape(steps.shape)).sum(axis=2, keepdims=True) > 0
            if is_rising.any():
                yield self._moved(steps * is_rising)
            if (steps[..., 1:] * ~is_rising).any():
                yield self._moved(steps)

    def with_sudden_moves_slowed(self) -> Core | None:
        """A start for another climb, as the other parameters have bent to suit such moves."""
        values, _, saturation = self._levels
        if not self._steps_to(np.minimum(values, saturation)).any():
            return None
        return self._moved(self._steps_to(values.clip(self._once, 0)))
