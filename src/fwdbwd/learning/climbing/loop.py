"""The optimiser: L-BFGS on many models at once, from a plain step that is EM's where there is one."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from enum import IntEnum
from functools import cache, partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fwdbwd.kernels import secants
from fwdbwd.learning.climbing.axes import Axes
from fwdbwd.learning.climbing.effort import effort
from fwdbwd.learning.climbing.points import Evaluator, Models, Need, Points
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats

ROUNDING = 1e-9  # a relative fall below this is noise
_LEAST_GAIN = 3e-15  # relative; a step that gains less cannot be told from rounding
_PLAIN_UPDATES = 4  # of EM, before it is accelerated; from a rough start they are surer
_WINDOW = 12  # updates
_USUAL_TOL = 1e-6
_MOST_SECANTS, _FEWEST_SECANTS = 30, 2
_MOST_CELLS = 1 << 20  # secants times numbers, of one model


class Stop(IntEnum):
    MAX_ITER = 0  # and so it can be carried on
    CONVERGED = 1
    FELL = 2
    OUTRUN = 3  # by its rivals in a search


@dataclass
class Runs(Points):
    """Models on their ways up, which can be carried on."""

    stops: Indices
    n_updates: Indices
    plain_updates: Indices
    recent: Floats  # (M, _WINDOW + 1), a ring of the latest scores
    arrivals: Indices  # how many independent starts of a search have come to each
    is_degenerate: NDArray[np.bool]  # when a search last looked
    is_polished: NDArray[np.bool]  # whether a search has followed it far enough to know that

    @staticmethod
    def at(points: Points, arrivals: ArrayLike = 1) -> "Runs":
        stops, n_updates, plain_updates, arrived = np.zeros((4, len(points)), np.intp)
        plain_updates[:], arrived[:] = _PLAIN_UPDATES, arrivals
        recent = points.scores[:, None].repeat(_WINDOW + 1, axis=1)
        flags = np.zeros((2, len(points)), bool)
        return Runs(*vars(points).values(), stops, n_updates, plain_updates, recent, arrived, *flags)  # type: ignore[call-arg]

    def step_to(self, points: Points, is_taken: NDArray[np.bool]) -> None:
        if is_taken.all():
            vars(self).update(vars(points))
        else:
            self[is_taken] = points[is_taken]
        self.n_updates = self.n_updates + is_taken
        self.recent[np.arange(len(self)), self.n_updates % (_WINDOW + 1)] = self.scores

    def gains_over(self, n_updates: int) -> Floats:
        """What each has gained in its latest updates, up to _WINDOW of them."""
        return self.scores - self.recent[np.arange(len(self)), (self.n_updates - n_updates) % (_WINDOW + 1)]


class _Secants:
    """What the ways of some runs have shown of the curvature."""

    def __init__(self, axes: Axes, sizes: Floats) -> None:
        n_models, size = len(sizes), axes.layout.size
        n_slots = min(max(_MOST_CELLS // max(size, 1), _FEWEST_SECANTS), _MOST_SECANTS)
        self._axes = axes
        self._spare = np.empty((4, size))
        self._work = np.empty((n_slots, 2))
        self._ways = secants.Ways(
            np.full(n_models, -np.inf),
            np.full((n_models, 4, size), np.nan),
            np.empty((n_models, n_slots, 3, size)),
            np.zeros(n_models, np.intp),
            sizes * (not axes.is_monotone),
            np.zeros(n_models),
            axes.longest,
            axes.are_angles,
            axes.scoring,
        )

    def aim(self, numbers: Indices, tried: Points, values: Floats) -> tuple[Floats, Floats]:
        """Learn from what these runs have tried last. Gives their next targets, and the hoped-for gains."""
        axes, steps = self._axes, np.empty(values.shape)
        scores = np.array(tried.scores)
        secants.visit(self._ways, numbers, axes.is_monotone, scores, axes.points(tried), self._spare[:3])
        secants.aim(self._ways, numbers, axes.is_monotone, self._spare, self._work, steps)
        return axes.moved(values, steps), self._ways.hoped[numbers]


class _Climb:
    """The runs that are still going in one call of climb. The arrays have a row for each."""

    def __init__(self, axes: Axes, runs: Runs, iterations: int, tol: float | None) -> None:
        self.axes, self.tol = axes, tol
        self.numbers = np.arange(len(runs))
        self.runs = runs[self.numbers]
        self.runs.stops[:] = Stop.MAX_ITER
        self.left = np.full(len(runs), iterations)
        self._n_steps = runs.steps.sum(axis=1)  # of the data, with their weights
        sizes = np.maximum(self._n_steps, abs(runs.scores))  # of the terms, which rounding follows
        self._least_gains = _LEAST_GAIN * sizes
        self.gains = np.full(len(runs), np.inf if axes.is_monotone or axes.layout.has_opaque else 0.0)
        self.targets, self.is_leap = runs.updated, np.zeros(len(runs), bool)
        self._memory = cache(partial(_Secants, axes, sizes))
        # How many plain steps each has still to take, before the quasi-Newton ones.
        self.waits = (runs.plain_updates - runs.n_updates) * float(axes.is_monotone)
        if axes.is_monotone and (tol is None or not axes.layout.size or axes.layout.has_opaque):
            self.waits[:] = np.inf

    def keep(self, rows: Indices) -> None:
        for name in (
            "numbers",
            "runs",
            "left",
            "_n_steps",
            "_least_gains",
            "gains",
            "targets",
            "is_leap",
            "waits",
        ):
            setattr(self, name, getattr(self, name)[rows])

    def aim(self, tried: Points, is_going: NDArray[np.bool]) -> None:
        """Give each its next target. A run that has no update to fall back on may have converged instead."""
        runs, tol = self.runs, self.tol or 0
        self.targets, self.is_leap = runs.updated, np.zeros(len(is_going), bool)
        if not len(rows := ((self.waits <= 0) & is_going).nonzero()[0]):
            return
        tried = tried if len(rows) == len(is_going) else tried[rows]
        targets, hopes = self._memory().aim(self.numbers[rows], tried, runs.values.take(rows, 0))
        gains = self.gains[rows]
        if self.axes.is_monotone:  # a long step may gain little by bad luck, so only an update ends the climb
            leaps = (hopes > 0) & (gains >= tol)
        else:
            leaps = (np.maximum(hopes, gains) > tol) & (hopes > self._least_gains[rows])
            if not self.axes.layout.has_opaque:
                runs.stops[rows[~leaps]], is_going[rows] = Stop.CONVERGED, leaps
        self.targets = runs.updated.copy()
        self.targets[rows[leaps]], self.is_leap[rows] = targets[leaps], leaps

    def judge(self, tried: Points) -> NDArray[np.bool]:
        """Take the steps that gain. EM's own step ends a climb if it gains less than tol."""
        runs, tol = self.runs, -np.inf if self.tol is None else self.tol
        gains = tried.scores - runs.scores
        is_taken = gains > (tol if self.tol is None else self._least_gains * ~self.is_leap)
        if not (goes_on := self.is_leap | (is_taken & (gains >= tol))).all():
            has_held = -gains <= np.maximum(tol, self._least_gains * (ROUNDING / _LEAST_GAIN))
            runs.stops[~goes_on] = np.where(has_held, Stop.CONVERGED, Stop.FELL)[~goes_on]
        runs.step_to(tried, is_taken)
        self.gains = np.where(is_taken, gains, self.gains)
        self.waits = self.waits - is_taken
        if self.axes.is_monotone and (is_old := self.waits <= -_WINDOW).any():
            # What a dozen accelerated steps gain is about what is left. Long data can spare more of it.
            is_level = runs.gains_over(_WINDOW) < min(tol, _USUAL_TOL) / 10 * self._n_steps
            runs.stops[is_old & is_level & is_taken] = Stop.CONVERGED
        return is_taken


def climb(
    evaluate: Evaluator,
    axes: Axes,
    runs: Runs,
    iterations: int,
    tol: float | None,
    on_step: Callable[[Runs], None] = lambda runs: None,
    *,
    is_race: bool = False,
    last: bool = False,
) -> Runs:
    """Carry each run on for so many steps, or until it gains less than tol. None takes EM's steps alone.

    on_step: it sees those that are going whenever one has moved, and may stop any of them.
    is_race: a step that is not taken uses up an iteration, so that a batch ends together; and a run whose
        update cannot be scored merely stops.
    last: no run will go further, so its last model needs no counts.
    """
    spent = effort()
    live = _Climb(axes, runs, iterations, tol)
    runs, tried = runs[live.numbers], Points(*list(vars(runs).values())[: len(fields(Points))])
    while True:
        is_going = (live.runs.stops == 0) & (live.left > 0)
        if spent.deadline < np.inf and is_going.any() and spent.is_late():
            is_going[:] = False
        live.aim(tried, is_going)
        if not is_going.all():
            runs[live.numbers[~is_going]] = live.runs[~is_going]
            live.keep(is_going.nonzero()[0])
        if not len(live.numbers):
            return runs
        need = Need.ALL if live.waits.min() <= 1 else Need.UPDATES
        if last and (live.left == 1).all() and not live.is_leap.any():
            need = Need.SCORES
        models = Models(live.targets, live.runs.successors.copy(), live.runs.owners)
        tried = evaluate(models, need)
        if not is_race and (is_lost := np.isnan(tried.scores) & ~live.is_leap).any():
            evaluate.refuse(models[is_lost])
        is_taken = live.judge(tried)
        live.left -= is_taken | is_race
        if is_taken.any():
            on_step(live.runs)
