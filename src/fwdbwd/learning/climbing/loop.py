"""The optimiser: L-BFGS on many models at once, from a plain step that is EM's where there is one."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Any, Generic, TypeVar

import numpy as np

from fwdbwd.kernels import secants
from fwdbwd.learning.climbing.axes import Axes
from fwdbwd.learning.climbing.evaluation import Evaluation, Evaluator, Point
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
        return max(float(self.point.steps.sum()), abs(self.score))

    def has_levelled_off(self, tol: float) -> bool:
        """What a dozen accelerated steps gain is about what is left. Long data can spare more of it."""
        if len(self.history) <= self.plain_updates + _WINDOW:
            return False
        return bool(
            self.score - self.history[-1 - _WINDOW] < min(tol, _USUAL_TOL) * self.point.steps.sum() / 10
        )


def evaluated(evaluate: Evaluator[P], models: Sequence[P]) -> list[Point[P]]:
    """Data that one of them cannot give is refused."""
    rows = np.reshape([evaluate.layout.row(model) for model in models], (len(models), evaluate.layout.size))
    points = evaluate(rows, list(models))
    for point in points:
        if point.batch.error:
            raise point.batch.error
    return points


class _Secants:
    """What the ways of some models have shown of the curvature."""

    def __init__(self, axes: Axes, reach: Floats, with_updates: bool) -> None:
        n_models, size = len(reach), axes.layout.size
        n_slots = min(max(_MOST_CELLS // size, _FEWEST_SECANTS), _MOST_SECANTS)
        self._axes = axes
        self._with_updates = with_updates
        self._spare = np.empty((4, size))
        self._work = np.empty((n_slots, 2))
        self._ways = secants.Ways(
            np.full(n_models, -np.inf),
            np.full((n_models, 4, size), np.nan),
            np.empty((n_models, n_slots, 3, size)),
            np.zeros(n_models, np.intp),
            reach,
            np.zeros(n_models),
            axes.longest,
            axes.are_angles,
            axes.scoring,
        )

    def steps(self, models: list[int], tried: list[Point[Any]]) -> tuple[Floats, list[float]]:
        """From the point that each has just tried: its next step, and what that may gain to first order."""
        seen: dict[Evaluation[Any], Floats] = {}
        points = np.full((len(models), *self._spare.shape), np.nan)
        for row, (batch, place) in zip(points, tried, strict=True):
            if not batch.error:
                if batch not in seen:
                    seen[batch] = self._axes.points(batch, self._with_updates)
                row[:] = seen[batch][place]
        numbers, is_monotone = np.array(models), self._axes.is_monotone
        scores, steps = np.array([point.score for point in tried]), np.empty((len(models), points.shape[2]))
        secants.visit(self._ways, numbers, is_monotone, scores, points, self._spare[:3])
        secants.aim(self._ways, numbers, is_monotone, self._spare, self._work, steps)
        return steps, self._ways.hoped[numbers].tolist()


def _judge_update(run: Climb[P], point: Point[P], tol: float | None) -> None:
    """Take EM's own step, which ends the climb if it gains less than tol."""
    if point.batch.error:
        raise point.batch.error
    gain = point.score - run.score
    if tol is None or gain > _LEAST_GAIN * run.size:
        run.record(point)
    if tol is not None and (gain < tol or run.point is not point):
        run.stop = Stop.FELL if -gain > max(tol, ROUNDING * run.size) else Stop.CONVERGED


def climb(
    evaluate: Evaluator[Any],
    axes: Axes,
    runs: Sequence[C],
    iterations: int,
    tol: float | None,
    on_step: Callable[[C], None] = lambda run: None,
    *,
    with_updates: bool = True,
    last: bool = False,
) -> None:
    """Carry each run on for so many steps, or until it gains less than tol. None takes EM's steps alone.

    with_updates: whether any part has one. last: no run will go further, so its last model needs no counts.
    """
    limits = [len(run.history) + iterations for run in runs]
    gains = [np.inf if axes.is_monotone else 0.0] * len(runs)
    tried = [run.point for run in runs]
    memory: _Secants | None = None
    for run in runs:
        run.stop = Stop.MAX_ITER
    may_leap = axes.layout.size > 0 and (tol is not None or not axes.is_monotone)
    while active := [
        n for n, run in enumerate(runs) if run.stop is Stop.MAX_ITER and len(run.history) < limits[n]
    ]:
        leaps: dict[int, Floats] = {}
        if may_leap and (
            not axes.is_monotone or all(len(runs[n].history) > runs[n].plain_updates for n in active)
        ):
            if memory is None:
                reach = [0.0 if axes.is_monotone else run.size for run in runs]
                memory = _Secants(axes, np.array(reach), with_updates)
            steps, hopes = memory.steps(active, [tried[n] for n in active])
            targets = axes.moved(np.array([runs[n].point.values for n in active]), steps)
            for n, target, hope in zip(active, targets, hopes, strict=True):
                if axes.is_monotone:  # a leap may gain little by bad luck, so only an update ends the climb
                    if hope > 0 and gains[n] >= (tol or 0):
                        leaps[n] = target
                elif max(hope, gains[n]) > (tol or 0) and hope > _LEAST_GAIN * runs[n].size:
                    leaps[n] = target
                else:
                    runs[n].stop = Stop.CONVERGED
            if not (active := [n for n in active if runs[n].stop is Stop.MAX_ITER]):
                break
        here = [runs[n].point for n in active]
        values = [
            leaps[n] if n in leaps else at.batch.updated[at.place] for n, at in zip(active, here, strict=True)
        ]
        likes = [
            at.batch.successor(at.place) if axes.is_monotone else at.batch.likes[at.place] for at in here
        ]
        is_last = last and not leaps and all(len(runs[n].history) + 1 == limits[n] for n in active)
        for n, point in zip(active, evaluate(np.array(values), likes, is_last), strict=True):
            run, tried[n], gain = runs[n], point, point.score - runs[n].score
            if n not in leaps:
                _judge_update(run, point, tol)
            elif gain > 0:
                run.record(point)
            if run.point is point:
                gains[n] = gain
                on_step(run)
                if axes.is_monotone and tol is not None and run.has_levelled_off(tol):
                    run.stop = Stop.CONVERGED
