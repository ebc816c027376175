"""An M-step for parts that have none: the same climb, with the weights of the states held still."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fwdbwd.data.values import Columns, Kept, Values
from fwdbwd.emissions.base import Emission
from fwdbwd.errors import FwdbwdError
from fwdbwd.learning.climbing.axes import Axes
from fwdbwd.learning.climbing.evaluation import (
    Evaluation,
    Expected,
    P,
    Point,
    points_of,
    units_of_one,
    unscored,
)
from fwdbwd.learning.climbing.loop import Climb, climb
from fwdbwd.learning.climbing.stacks import Stack, Stacks, log_evidence
from fwdbwd.parameters.coordinates import Scales
from fwdbwd.parameters.differences import weighted_totals
from fwdbwd.parameters.layout import Layout
from fwdbwd.parameters.naming import Constraints
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.base import Transition

ITERATIONS = 60
_TOL = 1e-6  # of the log-likelihood, for each step
_MOST_ROWS = 1000


class _Emissions(Evaluation[Emission]):
    def __init__(
        self,
        layout: Layout[Emission],
        values: Floats,
        likes: list[Emission],
        stack: Stack,
        x: Values,
        weights: Floats,
    ) -> None:
        """weights: (rows, K, M)."""
        super().__init__(layout, values, likes)
        self._stack = stack
        self._emission = stack.emission(values)
        self.scores = weighted_totals(weights, log_evidence(self._emission, x).reshape(weights.shape)).sum(
            axis=0
        )
        self._statistics = stack.statistics(self._emission, x, weights.reshape(len(x), -1))
        steps = weights.sum(axis=0).T
        self.expected = Expected(steps, steps[:, :0], steps)

    def _gradient(self) -> Floats:
        return self._stack.summed(self._emission.gradient(self._statistics))

    def units(self) -> Floats:
        return self._stack.units(self._emission)


class _Moves(Evaluation[Transition]):
    def __init__(
        self, layout: Layout[Transition], values: Floats, like: Transition, covariates: Floats, moves: Floats
    ) -> None:
        super().__init__(layout, values, [like])
        self._covariates, self._moves = covariates, moves
        self.scores = weighted_totals(moves, self.model(0).weights(covariates).logs).sum(keepdims=True)
        links = moves.sum(axis=0)
        steps = like.graph.sum_by_source(links)[None]
        self.expected = Expected(steps, links[None], steps)

    def _gradient(self) -> Floats:
        part = self.model(0)
        statistics = part.statistics(self._covariates, self._moves, np.zeros(part.n_states))
        return self.layout.filled(np.zeros(self.layout.size), part.gradient(statistics))[None]

    def units(self) -> Floats:
        return units_of_one(self.layout, self.model(0))


class _Weighted:
    """Each model that it is given stands for its own weights, by which batch_of knows it."""

    def __init__(self, layout: Layout[Any], batch_of: Callable[[Floats, list[Any]], Evaluation[Any]]) -> None:
        self.layout = layout
        self._batch_of = batch_of

    @np.errstate(all="ignore")
    def __call__(self, values: Floats, likes: list[Any], only_scores: bool = False) -> list[Point[Any]]:
        try:
            return points_of(self._batch_of(values, likes))
        except (FwdbwdError, np.linalg.LinAlgError) as error:
            if len(likes) == 1:
                return [unscored(self.layout, values[0], likes[0], error)]
            return [self(row[None], [like])[0] for row, like in zip(values, likes, strict=True)]


def _climbed(evaluate: _Weighted, scales: Scales, parts: list[P], iterations: int) -> list[P]:
    """One that cannot be scored stays as it is."""
    points = evaluate(np.array([evaluate.layout.row(part) for part in parts]), parts)
    runs = {place: Climb(point) for place, point in enumerate(points) if np.isfinite(point.score)}
    if runs and evaluate.layout.size:
        tol = _TOL * min(run.n_steps for run in runs.values())
        axes = Axes(evaluate.layout, scales, ())
        climb(evaluate, axes, list(runs.values()), iterations, tol, failures_count=True)
    return [runs[place].model if place in runs else part for place, part in enumerate(parts)]


def emissions_for(
    emissions: list[Emission], x: Values, weights: list[Floats], scales: Scales, iterations: int = ITERATIONS
) -> list[Emission]:
    """From each emission, roughly the values that fit x best under its (n, K) weights."""
    rows = slice(None, None, len(x) // _MOST_ROWS + 1)
    x = x[:][rows]
    x = Kept(x.columns, x.inputs) if isinstance(x, Columns) else x
    emissions = [each.with_values({}) for each in emissions]  # so that no two are one object
    weights_of = {id(each): own[rows] for each, own in zip(emissions, weights, strict=True)}
    layout = Layout(emissions[0], Constraints(emissions[0]))
    stacks = Stacks(layout)

    def batch_of(values: Floats, likes: list[Emission]) -> _Emissions:
        if len(likes) > 1 and not stacks.can_stack(values, x):
            raise FwdbwdError("these emissions go one at a time")
        own = np.stack([weights_of[id(like)] for like in likes], axis=2)
        return _Emissions(layout, values, likes, stacks.of(len(likes)), x, own)

    return _climbed(_Weighted(layout, batch_of), scales, emissions, iterations)


def transition_for(transition: Transition, covariates: Floats, moves: Floats, scales: Scales) -> Transition:
    """Roughly the values that best fit these (n, links) counts of moves into rows with these inputs."""
    layout = Layout(transition, Constraints(transition))
    evaluate = _Weighted(layout, lambda values, _: _Moves(layout, values, transition, covariates, moves))
    return _climbed(evaluate, scales, [transition], ITERATIONS)[0]
