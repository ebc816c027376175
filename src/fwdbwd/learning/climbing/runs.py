"""The climbs of whole models: in batches for a search, and one at a time to the very peak."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import copy

import numpy as np

from fwdbwd.emissions.collapse import Spike
from fwdbwd.emissions.custom import is_opaque
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.learning.climbing import plateaus
from fwdbwd.learning.climbing.axes import Axes
from fwdbwd.learning.climbing.engine import ByEngine, OneModel
from fwdbwd.learning.climbing.evaluation import Point
from fwdbwd.learning.climbing.lanes import evaluator_for
from fwdbwd.learning.climbing.loop import ROUNDING, Climb, Stop, climb, evaluated
from fwdbwd.learning.corpus import Corpus, Counts, LocalCorpus
from fwdbwd.learning.objective import Objective
from fwdbwd.parameters.constraints import UNVISITED
from fwdbwd.support.checks import Floats

OnStep = Callable[["Run"], None]
# A step of scoring can gain little and still be far from the peak, so it is held to this share of tol for
# each step of the data. A parameter is then as precise on long data as on short.
_FINER, _COARSEST = 1e-7, 0.03
_STEPS_BETWEEN_REFITS = 2
_FIRST_STEPS = 40  # before a climb begins afresh, and then twice as many each time
_FAR = 0.5  # in log-likelihood for each step; after such a gain, the parameters' units are measured again
WITHIN_REACH = 5.0  # in log-likelihood; a run that is this close may yet leave a plateau and win
_ANOTHER_PEAK = 1e-3  # a smaller gain may be only a few more steps along the same plateau


def quietly(run: "Run") -> None:
    """An OnStep for runs that nobody follows."""


class Run(Climb[Core]):
    arrivals = 1  # how many starts of a search have come to the same peak

    def __init__(self, evaluate: ByEngine, point: Point[Core]) -> None:
        super().__init__(point)
        self.evaluate = evaluate
        self.objective = evaluate.objective
        self._spikes: tuple[Point[Core] | None, list[Spike]] = None, []
        if not self.objective.can_reorder:  # all that is known of its emission is how to refit it
            self.plain_updates = np.inf

    @property
    def corpus(self) -> Corpus:
        return self.evaluate.corpus

    @property
    def log_likelihood(self) -> float:
        return self.point.batch.log_likelihood(self.point.place)

    @property
    def counts(self) -> Counts:
        """Without the statistics."""
        first, links, steps = (each[self.point.place] for each in self.point.batch.expected)
        return Counts(self.log_likelihood, first, links, steps, {})

    @property
    def occupancy(self) -> Floats:
        """The expected number of steps in each state."""
        return self.point.steps

    @property
    def spikes(self) -> list[Spike]:
        if self._spikes[0] is not self.point:  # a search asks again and again
            self._spikes = self.point, self.objective.spikes(self.model, self.occupancy)
        return self._spikes[1]

    @property
    def degenerate(self) -> bool:
        return any(spike.spurious for spike in self.spikes)

    @property
    def unvisited(self) -> list[int]:
        return [int(state) for state in np.flatnonzero(self.occupancy <= UNVISITED)]

    def smoothed(self) -> Floats:
        """The states' probabilities on its data, which must be local."""
        assert isinstance(self.corpus, LocalCorpus)
        return self.corpus.smoothed(self.model)

    def __getstate__(self) -> dict[str, object]:
        """It travels without its data, and must then be put `on` some."""
        alone = OneModel(self.objective, self.point.values, self.model, self.counts)
        return vars(self) | {"evaluate": None, "point": Point(alone, 0), "_spikes": (None, [])}

    def __copy__(self) -> "Run":
        twin = object.__new__(Run)
        vars(twin).update(vars(self), history=list(self.history))
        return twin

    def on(self, evaluate: ByEngine) -> "Run":
        """The same run by another evaluator, of the same objective on the same data."""
        self.evaluate, self.objective = evaluate, evaluate.objective
        (self.point,) = evaluated(evaluate, [self.model])
        self.history = [*(score for score in self.history[:-1] if score < self.point.score), self.point.score]
        return self

    def relabelled(self, model: Core) -> "Run":
        """The run, ending in the same model with its states in another order.

        A user's parameter may be about more than its own state. The model is then another one, and stays.
        """
        if model is not self.model:
            (point,) = evaluated(self.evaluate, [model])
            if abs(point.score - self.point.score) <= ROUNDING * (1 + abs(point.score)):
                self.point = point
        return self

    def if_higher(self, model: Core, tol: float) -> Point[Core] | None:
        """The model's point, if that gains more than tol."""
        (point,) = self.evaluate(self.objective.layout.row(model)[None], [model])
        return point if point.score > self.score + tol else None

    def advance(self, iterations: int, tol: float | None, on_step: OnStep, last: bool = False) -> "Run":
        """Climb until a step gains less than tol; with tol=None, exactly `iterations` times.

        last: the run will not be carried on, so its last model needs a score and no counts.
        """
        objective, limit = self.objective, len(self.history) + iterations
        if objective.exact_axes.is_monotone:
            climb(self.evaluate, objective.exact_axes, [self], iterations, tol, on_step, last=last)
            return self
        if objective.closed_form:  # under its constraints, the update comes close to the peak
            share = iterations if tol is None else (iterations + 1) // 2
            climb(self.evaluate, objective.rough_axes, [self], share, tol or 0, on_step)
        self.stop = Stop.MAX_ITER
        axes = objective.exact_axes
        while len(self.history) < limit:  # afresh, until a whole climb gains nothing
            before = self.score
            self._climb_by_scoring(axes, limit, tol or 0, on_step)
            if self.score - before > _FAR * self.n_steps:
                axes = objective.axes_around(self.model, self.corpus)
            if self.score - before <= (tol or 0) and len(self.history) < limit:
                self._take_first_of(plateaus.back_from_limits(self.point, objective), tol or 0, on_step)
            self.stop = Stop.MAX_ITER
            if self.score - before <= (tol or 0) and len(self.history) < limit:
                if tol is None:  # the iterations that remain would each find the same peak
                    self.history += [self.score] * (limit - len(self.history))
                else:
                    self.stop = Stop.CONVERGED
                break
        return self

    def _climb_by_scoring(self, axes: Axes, limit: int, tol: float, on_step: OnStep) -> None:
        """An emission that has no gradient is refitted between short climbs of the rest."""
        objective, left = self.objective, limit - len(self.history)
        refits = objective.learns_emission and is_opaque(self.model.emission)
        iterations = min(left, _STEPS_BETWEEN_REFITS if refits else max(len(self.history), _FIRST_STEPS))
        share = min(_FINER * self.n_steps, _COARSEST)
        climb(self.evaluate, axes, [self], iterations, tol * share, on_step)
        if refits and len(self.history) < limit:
            emission = self.point.batch.successor(self.point.place).emission
            self._take_first_of(iter([self.model.replace(emission=emission)]), 0, on_step)

    def _take_first_of(self, models: Iterator[Core], tol: float, on_step: OnStep) -> None:
        """Step to the first that gains more than tol, if any does."""
        for model in models:
            if higher := self.if_higher(model, tol):
                self.record(higher)
                on_step(self)
                return

    def _ways_up(self, iterations: int, tol: float, on_step: OnStep) -> Iterator[Core]:
        """Models that may be higher, though the climb has stalled."""
        objective = self.objective
        if objective.can_reorder:
            yield from plateaus.with_rising_raised(self.point)
        if not (levels := plateaus.Plateaus.around(self.model, objective, self.corpus)):
            return
        with suppress(FwdbwdError):  # what is fixed may leave no valid model there
            yield from levels.with_rare_moves_raised(self.point)
            if slowed := levels.with_sure_moves_slowed():
                (other,) = runs_from(self.evaluate, [slowed])
                other.advance(iterations, tol, lambda _: on_step(self))  # this run is still the best
                if other.score > self.score + _ANOTHER_PEAK:
                    yield other.model

    def step_up(self, iterations: int, tol: float, on_step: OnStep) -> "Run | None":
        """A copy that has taken the first of its ways up to gain more than tol."""
        for model in self._ways_up(iterations, tol, on_step):
            if higher := self.if_higher(self.objective.constrained(model), tol):
                raised = copy(self)
                raised.record(higher)
                return raised
        return None

    def to_the_peak(self, iterations: int, tol: float | None, on_step: OnStep, last: bool = False) -> "Run":
        """As advance, for a final climb. A climb can stall on a plateau, so it then looks for ways up.

        Returns the highest run that they lead to, short of a spike. That may be a copy of this one.
        """
        limit = len(self.history) + iterations
        run = self.advance(iterations, tol, on_step, last)
        while run.stop == Stop.CONVERGED and len(run.history) < limit:
            if not (raised := run.step_up(limit - len(run.history), tol or 0, on_step)):
                break
            raised.advance(limit - len(raised.history), tol, on_step, last)
            if raised.degenerate and not run.degenerate:
                break
            run = raised
            on_step(run)
        return run


def runs_from(evaluate: ByEngine, models: Sequence[Core]) -> list[Run]:
    return [Run(evaluate, point) for point in evaluated(evaluate, models)] if models else []


def start_run(corpus: Corpus, objective: Objective, model: Core) -> Run:
    return runs_from(evaluator_for(objective, corpus), [model])[0]


def advance_all(runs: Sequence[Run], iterations: int, tol: float, on_step: OnStep) -> None:
    """For runs that share their evaluator. Each part that has an update takes it, be it exact or not."""
    if not runs:
        return
    objective = runs[0].objective
    if objective.can_reorder or objective.rough_axes.is_monotone:
        climb(runs[0].evaluate, objective.rough_axes, runs, iterations, tol, on_step, failures_count=True)
    else:
        for run in runs:
            run.advance(iterations, tol, on_step)


def contest(
    runs: Sequence[Run],
    iterations: int,
    tol: float,
    on_step: OnStep,
    patience: float,
    to_beat: float = -np.inf,
) -> None:
    """As advance_all, but a run gives up if `patience` more steps like its latest would not catch the leader.

    to_beat: the score of a sound leader that is not among them.
    """

    def judged(run: Run) -> None:
        on_step(run)
        hope = run.score + patience * (run.score - run.history[-3:][0]) / 2 + WITHIN_REACH
        is_behind = to_beat > hope or any(other.score > hope and not other.degenerate for other in runs)
        if is_behind and run.stop is Stop.MAX_ITER and len(run.history) > 2:
            run.stop = Stop.OUTRUN

    advance_all(runs, iterations, tol, judged if patience < np.inf else on_step)
