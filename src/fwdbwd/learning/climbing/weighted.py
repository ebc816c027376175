"""An M-step for parts that have none: the same climb, with the weights of the states held still."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from fwdbwd.data.values import Columns, Kept, Values
from fwdbwd.emissions.base import Emission
from fwdbwd.errors import FwdbwdError
from fwdbwd.learning.climbing.axes import Axes
from fwdbwd.learning.climbing.loop import Runs, climb
from fwdbwd.learning.climbing.points import Models, Need, Points, units_in
from fwdbwd.learning.climbing.stacks import Stacks, log_evidence
from fwdbwd.parameters.coordinates import Scales
from fwdbwd.parameters.declarations import Indices
from fwdbwd.parameters.differences import weighted_totals
from fwdbwd.parameters.layout import Layout
from fwdbwd.parameters.naming import Constraints
from fwdbwd.parameters.part import Part, is_built_in
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.base import Transition

P = TypeVar("P", bound=Part)
ITERATIONS = 60
_TOL = 1e-6  # of the log-likelihood, for each step
_MOST_ROWS = 1000


class _Weighted(ABC):
    """Each model is the owner of its own weights."""

    def __init__(self, template: Part, n_links: int) -> None:
        self.layout: Layout[Any] = Layout(template, Constraints(template))
        self._n_links = n_links

    @abstractmethod
    def _fill(self, points: Points) -> None: ...

    @np.errstate(all="ignore")
    def __call__(self, models: Models, need: Need = Need.ALL) -> Points:
        points = Points.unscored(models, self.layout.template.n_states, self._n_links)
        try:
            self._fill(points)
        except (FwdbwdError, np.linalg.LinAlgError):
            if len(models) > 1:
                return Points.joined([self(models[place : place + 1]) for place in range(len(models))])
            points.scores[:] = np.nan
        return points

    def refuse(self, models: Models) -> None:
        """A part that cannot be scored stays as it is."""
        return

    def climbed(self, parts: list[P], scales: Scales, iterations: int) -> list[P]:
        runs = Runs.at(self(replace(Models.of(self.layout, parts), owners=np.arange(len(parts)))))
        if (is_scored := np.isfinite(runs.scores)).any() and self.layout.size:
            tol = _TOL * runs.steps[is_scored].sum(axis=1).min()
            axes = Axes(self.layout, scales, ())
            runs[is_scored] = climb(self, axes, runs[is_scored], iterations, tol, is_race=True)
        return list(map(self.layout.model, runs.values, parts))


class _Emissions(_Weighted):
    def __init__(self, template: Emission, x: Values, weights: Floats) -> None:
        """weights: (rows, K, models)."""
        super().__init__(template, 0)
        self._stacks = Stacks(self.layout)
        self._x = Kept(x.columns, x.inputs) if isinstance(x, Columns) else x
        self._weights = weights

    def _fill(self, points: Points) -> None:
        x, weights = self._x, self._weights.take(points.owners, axis=2)
        if len(points) > 1 and not self._stacks.can_stack(points.values, x):
            raise FwdbwdError("these emissions go one at a time")
        stack = self._stacks.of(len(points))
        emission = stack.emission(points.values)
        points.scores[:] = weighted_totals(weights, log_evidence(emission, x).reshape(weights.shape)).sum(
            axis=0
        )
        points.first[:] = points.steps[:] = weights.sum(axis=0).T
        points.gradient[:] = stack.summed(
            emission.gradient(stack.statistics(emission, x, weights.reshape(len(x), -1)))
        )
        stack.filled(points.units, units_in(emission))


class _Moves(_Weighted):
    def __init__(self, template: Transition, covariates: Floats, moves: Floats) -> None:
        super().__init__(template, moves.shape[1])
        self._covariates, self._moves = covariates, moves

    def _fill(self, points: Points) -> None:
        part = self.layout.model(points.values[0], points.likes[0])
        points.scores[0] = weighted_totals(self._moves, part.weights(self._covariates).logs).sum()
        points.links[0] = self._moves.sum(axis=0)
        points.first[0] = points.steps[0] = part.graph.sum_by_source(points.links[0])
        statistics = part.statistics(self._covariates, self._moves, np.zeros(part.n_states))
        points.gradient[0] = self.layout.filled(np.zeros(self.layout.size), part.gradient(statistics))
        self.layout.filled(points.units[0], units_in(part))


def emissions_for(
    emissions: list[Emission], x: Values, weights: list[Floats], scales: Scales, iterations: int = ITERATIONS
) -> list[Emission]:
    """From each emission, roughly the values that fit x best under its (n, K) weights."""
    rows = np.arange(0, len(x), len(x) // _MOST_ROWS + 1)
    while True:
        evaluate = _Emissions(emissions[0], x[:][rows], np.stack([own[rows] for own in weights], axis=2))
        found = evaluate.climbed(emissions, scales, iterations)
        if len(rows) == len(x) or not len(lost := np.setdiff1d(_ruled_out(found, x), rows)):
            return found
        rows = np.union1d(rows, lost[:: len(lost) // _MOST_ROWS + 1])


@np.errstate(all="ignore")
def _ruled_out(emissions: list[Emission], x: Values) -> Indices:
    """Rows that one of them cannot give. In a family of a user's, a parameter may bound the values."""
    own = [log_evidence(each, x).max(axis=1) for each in emissions if not is_built_in(each)]
    return np.flatnonzero(np.isneginf(own).any(axis=0))


def transition_for(transition: Transition, covariates: Floats, moves: Floats, scales: Scales) -> Transition:
    """Roughly the values that best fit these (n, links) counts of moves into rows with these inputs."""
    return _Moves(transition, covariates, moves).climbed([transition], scales, ITERATIONS)[0]
