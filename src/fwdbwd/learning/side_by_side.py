"""Advancing many runs together: in the SIMD lanes if their data is small, or else on several threads."""

import math
from collections.abc import Callable
from itertools import pairwise, takewhile
from typing import Any

import numpy as np

from fwdbwd.engine.threads import alone, in_order
from fwdbwd.inference.core import Core
from fwdbwd.learning.corpus import Counts, LocalCorpus
from fwdbwd.learning.em import Run, Stop
from fwdbwd.learning.lanes.base import Climb, Lanes
from fwdbwd.learning.lanes.choice import lanes_for
from fwdbwd.learning.lanes.gaussian import GaussianLanes
from fwdbwd.learning.lanes.stretches import StretchLanes, forgets_soon
from fwdbwd.support.checks import Floats

_UPDATES_IN_LANES = 150  # in a call; a climb that needs more is better off leaping
_THREADED_CELLS = 1 << 16  # rows times states, from which an E-step is mostly outside the interpreter
_CONTENDING = 20.0  # in log-likelihood, below the best run
OnStep = Callable[[Run], None]


class LaneRun(Run):
    """Whatever the kernel cannot vouch for goes the general way. It has no history until it is advanced."""

    def __init__(self, lanes: Lanes, model: Core) -> None:
        self.lanes: Lanes | None = lanes
        super().__init__(lanes.corpus, lanes.objective, model)

    def _begin(self) -> None:
        self.history = []

    def on(self, corpus: Any) -> Run:
        self.lanes = None if corpus is None else lanes_for(corpus, self.objective)
        return super().on(corpus)

    def _expect(self, model: Core) -> Counts:
        if isinstance(self.lanes, GaussianLanes):
            (climb,) = self.lanes.climb([model], 0, 0.0)
            if np.isfinite(climb.scores[0]):
                return climb.after(0)[1]
        return super()._expect(model)

    def smoothed(self) -> Floats:
        probs = self.lanes.smoothed(self.model) if isinstance(self.lanes, GaussianLanes) else None
        return super().smoothed() if probs is None else probs

    def follow(self, climb: Climb, tol: float | None) -> int:
        """Take its updates as far as they hold and the rule for stopping allows. Returns how many."""
        scores = list(takewhile(math.isfinite, climb.scores.tolist()))
        self.stop = Stop.MAX_ITER
        if not scores:
            return 0
        gains = [after - before for before, after in pairwise(scores)]
        last = next(
            (at for at, gain in enumerate(gains) if tol is not None and (gain < tol or gain <= 0)), None
        )
        taken = len(gains) if last is None else last + (gains[last] >= 0)
        self.history = [*(self.history or scores[:1]), *scores[1 : taken + 1]]
        self.model, self.counts = climb.after(taken)
        if last is not None:
            self.judge(gains[last], tol)
        return taken

    def advance_alone(self, iterations: int, tol: float | None, on_step: OnStep) -> Run:
        if not self.history or self.counts.statistics["emission"] is None:
            self.counts = self._expect(self.model)
            self.history = self.history or [self.counts.log_likelihood]
        return super().advance(iterations, tol, on_step)

    def advance(self, iterations: int, tol: float | None, on_step: OnStep, last: bool = False) -> Run:
        if self.lanes is None or self.lanes.fewest > 1:
            return self.advance_alone(iterations, tol, on_step)
        for _, left in _advance_in_lanes([self], self.lanes, iterations, tol, on_step):
            self.advance_alone(left, tol, on_step)
        return self


def _advance_in_lanes(
    runs: list[LaneRun], lanes: Lanes, iterations: int, tol: float | None, on_step: OnStep
) -> list[tuple[LaneRun, int]]:
    """Returns the runs that the kernel could not take all the way, with the iterations that each has left."""
    unfinished: list[tuple[LaneRun, int]] = []

    def climb(batch: list[LaneRun]) -> list[Climb]:
        least_gain = -np.inf if tol is None else max(tol, 0.0)
        return lanes.climb([run.model for run in batch], min(iterations, _UPDATES_IN_LANES), least_gain)

    def finish(batch: list[LaneRun], climbs: list[Climb]) -> None:
        for run, own in zip(batch, climbs, strict=True):
            if taken := run.follow(own, tol):
                on_step(run)
            left = iterations - taken - own.n_wasted
            if run.stop == Stop.MAX_ITER and (left > 0 or not run.history):
                unfinished.append((run, max(left, 0)))

    in_order(climb, [runs[first : first + lanes.width] for first in range(0, len(runs), lanes.width)], finish)
    return unfinished


def advance_all(runs: list[Run], iterations: int, tol: float | None, on_step: OnStep) -> None:
    """Advance runs that share their data and their objective. One that collapses may stop short."""
    if not runs:
        return
    first = runs[0]
    in_lanes = [run for run in runs if isinstance(run, LaneRun) and run.lanes]
    if len(in_lanes) == len(runs) and (lanes := in_lanes[0].lanes) and len(runs) >= lanes.fewest:
        for run, left in _advance_in_lanes(in_lanes, lanes, iterations, tol, on_step):
            if not (run.history and run.degenerate):
                run.advance_alone(left, tol, on_step)
        return
    n_cells = (
        len(first.corpus.data.values) * first.model.n_states if isinstance(first.corpus, LocalCorpus) else 0
    )
    if len(runs) == 1 or n_cells < _THREADED_CELLS:
        for each in runs:
            each.advance(iterations, tol, on_step)
        return

    def advance(run: Run) -> None:
        with alone():
            run.advance(iterations, tol, lambda run: None)

    in_order(advance, runs, lambda run, _: on_step(run))


def _cuts_do_little_harm(runs: list[Run]) -> bool:
    """Spare states may be slow on any data, so it is enough that one good model forgets soon."""
    least = max(run.history[-1] for run in runs) - _CONTENDING
    return any(forgets_soon(run.model, run.occupancy) for run in runs if run.history[-1] > least)


def advance_by_stretches(
    runs: list[Run], lanes: StretchLanes, iterations: int, tol: float, on_step: OnStep
) -> None:
    """Move runs to where they climb on the stretches. Any that this does not suit or raise climb as usual."""
    suited = runs if len(runs) >= lanes.fewest and _cuts_do_little_harm(runs) else []
    moved = []
    for first in range(0, len(suited), lanes.width):
        batch = suited[first : first + lanes.width]
        for run, climb in zip(batch, lanes.climb([run.model for run in batch], iterations, tol), strict=True):
            model, _ = climb.after(len(climb.scores) - 1)
            if np.isfinite(climb.scores).all() and (higher := run.if_higher(model, tol)):
                run.record(*higher)
                run.stop = Stop.MAX_ITER  # only the data as it is can show that it has converged
                moved.append(run)
                on_step(run)
    advance_all([run for run in runs if run not in moved], iterations, tol, on_step)
