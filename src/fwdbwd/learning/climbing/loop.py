"""The optimiser: L-BFGS on many models at once, from a plain step that is EM's where there is one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Generic, TypeVar

import numpy as np

from fwdbwd.kernels import secants
from fwdbwd.learning.climbing.axes import Axes
from fwdbwd.learning.climbing.evaluation import Evaluation, Evaluator, Point
from fwdbwd.parameters.declarations import Indices
from fwdbwd.parameters.part import Part
from fwdbwd.support.checks import Floats

P = TypeVar("P", bound=Part)
C = TypeVar("C", bound="Climb[Any]")

ROUNDING = 1e-9  # a relative fall below this is noise
_LEAST_GAIN = 3e-15  # relative; a step that gains less cannot be told from rounding
_WINDOW = 12  # updates
_USUAL_TOL = 1e-6
_MOST_SECANTS, _FEWEST_SECANTS = 30, 2
_MOST_CELLS = 1 << 20  # secants times numbers, of one model


class Stop(StrEnum):
    CONVERGED = "converged"
    MAX_ITER = "reached max_iter"
    FELL = "an update made the fit worse"
    OUTRUN = "fell too far behind its rivals"  # only ever within a search


class Climb(Generic[P]):
    """One model's way up, which can be carried on. history[i] is the objective after i steps."""

    plain_updates: float = 4  # of EM, before it is accelerated; from a rough start they are surer

    def __init__(self, point: Point[P]) -> None:
        self.point = point
        self.history = [point.score]
        self.stop = Stop.MAX_ITER
        self.n_steps = float(point.steps.sum())  # of the data, with their weights

    @property
    def model(self) -> P:
        return self.point.model

    @property
    def score(self) -> float:
        return self.history[-1]

    def record(self, point: Point[P]) -> None:
        self.point = point
        self.history.append(point.score)

    @property
    def size(self) -> float:
        """That of the objective's terms, which its rounding follows."""
        return max(self.n_steps, abs(self.score))

    def has_levelled_off(self, tol: float) -> bool:
        """What a dozen accelerated steps gain is about what is left. Long data can spare more of it."""
        if len(self.history) <= self.plain_updates + _WINDOW:
            return False
        return bool(self.score - self.history[-1 - _WINDOW] < min(tol, _USUAL_TOL) * self.n_steps / 10)


def evaluated(evaluate: Evaluator[P], models: Sequence[P]) -> list[Point[P]]:
    """Data that one of them cannot give is refused."""
    rows = np.reshape([evaluate.layout.row(model) for model in models], (len(models), evaluate.layout.size))
    points = evaluate(rows, list(models))
    for point in points:
        if point.batch.error:
            raise point.batch.error
    return points


@dataclass
class _Attempt:
    """Where a run stands within one call of climb."""

    number: int
    run: Climb[Any]
    left: int  # iterations
    tried: Point[Any]  # most recently, whether or not it was taken
    gain: float  # of the latest step that was taken
    target: Floats | None = None  # the values to try next; None for EM's update


class _Secants:
    """What the ways of some runs have shown of the curvature."""

    def __init__(self, axes: Axes, runs: Sequence[Climb[Any]]) -> None:
        n_models, size = len(runs), axes.layout.size
        n_slots = min(max(_MOST_CELLS // size, _FEWEST_SECANTS), _MOST_SECANTS)
        self._axes = axes
        self._spare = np.empty((4, size))
        self._work = np.empty((n_slots, 2))
        self._ways = secants.Ways(
            np.full(n_models, -np.inf),
            np.full((n_models, 4, size), np.nan),
            np.empty((n_models, n_slots, 3, size)),
            np.zeros(n_models, np.intp),
            np.array([0.0 if axes.is_monotone else run.size for run in runs]),
            np.zeros(n_models),
            axes.longest,
            axes.are_angles,
            axes.scoring,
        )

    def _visit(self, numbers: Indices, tried: list[Point[Any]]) -> None:
        seen: dict[Evaluation[Any], Floats] = {}
        points = np.full((len(tried), *self._spare.shape), np.nan)
        for row, (batch, place) in zip(points, tried, strict=True):
            if not batch.error:
                if batch not in seen:
                    seen[batch] = self._axes.points(batch)
                row[:] = seen[batch][place]
        scores = np.array([point.score for point in tried])
        secants.visit(self._ways, numbers, self._axes.is_monotone, scores, points, self._spare[:3])

    def aim(self, attempts: list[_Attempt], tol: float) -> None:
        """Give each its next target. A run that has no update to fall back on may have converged instead."""
        numbers, is_monotone = np.array([each.number for each in attempts]), self._axes.is_monotone
        self._visit(numbers, [each.tried for each in attempts])
        steps = np.empty((len(attempts), self._axes.layout.size))
        secants.aim(self._ways, numbers, is_monotone, self._spare, self._work, steps)
        targets = self._axes.moved(np.array([each.run.point.values for each in attempts]), steps)
        for each, target, hope in zip(attempts, targets, self._ways.hoped[numbers].tolist(), strict=True):
            if is_monotone:  # a long step may gain little by bad luck, so only an update ends the climb
                each.target = target if hope > 0 and each.gain >= tol else None
            elif max(hope, each.gain) > tol and hope > _LEAST_GAIN * each.run.size:
                each.target = target
            else:
                each.run.stop = Stop.CONVERGED


def _judge_update(run: Climb[P], point: Point[P], tol: float | None) -> None:
    """Take EM's own step, which ends the climb if it gains less than tol."""
    if point.batch.error:
        raise point.batch.error
    gain = point.score - run.score
    if tol is None or gain > _LEAST_GAIN * run.size:
        run.record(point)
    if tol is not None and (gain < tol or run.point is not point):
        run.stop = Stop.FELL if -gain > max(tol, ROUNDING * run.size) else Stop.CONVERGED


def _tried(evaluate: Evaluator[Any], attempts: list[_Attempt], only_scores: bool) -> list[Point[Any]]:
    values, likes = [], []
    for each in attempts:
        batch, place = each.run.point
        values.append(batch.updated[place] if each.target is None else each.target)
        likes.append(batch.successor(place) if each.target is None else batch.likes[place])
    return evaluate(np.array(values), likes, only_scores)


def climb(
    evaluate: Evaluator[Any],
    axes: Axes,
    runs: Sequence[C],
    iterations: int,
    tol: float | None,
    on_step: Callable[[C], None] = lambda run: None,
    *,
    failures_count: bool = False,
    last: bool = False,
) -> None:
    """Carry each run on for so many steps, or until it gains less than tol. None takes EM's steps alone.

    failures_count: whether a step that is not taken uses up an iteration, so that a batch ends together.
    last: no run will go further, so its last model needs no counts.
    """
    first_gain = np.inf if axes.is_monotone else 0.0
    attempts = [_Attempt(number, run, iterations, run.point, first_gain) for number, run in enumerate(runs)]
    for run in runs:
        run.stop = Stop.MAX_ITER
    may_accelerate = axes.layout.size > 0 and tol is not None
    memory: _Secants | None = None
    while attempts := [each for each in attempts if each.left > 0 and each.run.stop is Stop.MAX_ITER]:
        is_past_plain_em = all(len(each.run.history) > each.run.plain_updates for each in attempts)
        if not axes.is_monotone or (may_accelerate and is_past_plain_em):
            memory = memory or _Secants(axes, runs)
            memory.aim(attempts, tol or 0)
            if not (attempts := [each for each in attempts if each.run.stop is Stop.MAX_ITER]):
                break
        only_scores = last and all(each.left == 1 and each.target is None for each in attempts)
        for each, point in zip(attempts, _tried(evaluate, attempts, only_scores), strict=True):
            run, each.tried = runs[each.number], point
            gain = point.score - run.score
            if each.target is None:
                _judge_update(run, point, tol)
            elif gain > 0:
                run.record(point)
            each.left -= run.point is point or failures_count
            if run.point is point:
                each.gain = gain
                on_step(run)
                if axes.is_monotone and tol is not None and run.has_levelled_off(tol):
                    run.stop = Stop.CONVERGED
