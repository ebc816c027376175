"""A fit as the bootstrap and the sampler see it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fwdbwd.inference.core import Core
from fwdbwd.learning.corpus import LocalCorpus
from fwdbwd.learning.objective import Objective
from fwdbwd.learning.plans import Plan
from fwdbwd.parameters.declarations import Quantity
from fwdbwd.parameters.domains import Link, wrapped
from fwdbwd.support.checks import Floats

_FARTHEST = 50.0  # on a link's scale, for a value at its limit


class Drawn:
    """What a row of draws stands for. It begins with the values of the objective's layout."""

    priors: Mapping[str, str] = {}  # beside the objective's

    def __init__(self, model: Core, objective: Objective) -> None:
        self.fitted, self.objective = model, objective

    def model(self, row: Floats) -> Core:
        return self.objective.layout.model(row[: self.objective.layout.size], self.fitted)

    def quantities(self, row: Floats | None) -> list[Quantity]:
        """With None, those of the fit."""
        return (self.fitted if row is None else Drawn.model(self, row)).quantities()


class Fitted(NamedTuple):
    model: Core
    objective: Objective
    corpus: LocalCorpus
    plan: Plan | None  # of the search, if there was one

    def _misses(self, values: Floats) -> Floats:
        """(n, K, K): how far each state of each draw is from each of the model's, in typical errors."""
        layout, size = self.objective.layout, self.model.n_states
        own, costs = layout.row(self.model), np.zeros((len(values), size, size))
        for key, span in layout.spans.items():
            parameter = layout.parameters[key]
            if key[0] == "emission" and parameter.state_axes == 1 and len(parameter.value) == size:
                link = parameter.domain.link
                drawn, fitted = (link.of(each[..., span]) for each in (values, own))
                if link is Link.LOG or link is Link.LOGIT:
                    drawn, fitted = (
                        np.nan_to_num(each.clip(-_FARTHEST, _FARTHEST)) for each in (drawn, fitted)
                    )
                drawn, fitted = drawn.reshape(len(values), size, -1), fitted.reshape(size, -1)
                # Sorted, so that draws whose states have switched do not widen it.
                errors = np.median(abs(np.sort(drawn, axis=1) - np.sort(fitted, axis=0)), axis=(0, 1))
                for state, centre in enumerate(fitted):
                    misses = wrapped(drawn - centre) if link is Link.ANGLE else drawn - centre
                    costs[..., state] += np.square(misses / np.where(errors > 0, errors, np.inf)).sum(axis=2)
        return costs

    def matched(self, values: Floats) -> Floats:
        """Draws with their states in the model's order, where no constraint or prior tells them apart."""
        from scipy.optimize import linear_sum_assignment

        layout, matched = self.objective.layout, values.copy()
        for number, costs in enumerate(self._misses(values) if self.objective.can_reorder else ()):
            order = linear_sum_assignment(costs.T)[1]
            if costs[order, range(len(order))].sum() < costs.trace():
                model = layout.model(values[number], self.model)
                if self.objective.permits(model, order):
                    matched[number] = layout.row(model.taken(order))
        return matched
