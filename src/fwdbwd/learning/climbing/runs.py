"""The climb of one whole model, to the very peak."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np

from fwdbwd.emissions.collapse import Spike
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.learning.climbing import bounds, plateaus
from fwdbwd.learning.climbing.axes import Axes
from fwdbwd.learning.climbing.back_ends import evaluator_for
from fwdbwd.learning.climbing.effort import effort
from fwdbwd.learning.climbing.engine import ByEngine
from fwdbwd.learning.climbing.loop import ROUNDING, Runs, Stop, climb
from fwdbwd.learning.climbing.points import Models, Points
from fwdbwd.learning.corpus import Corpus
from fwdbwd.learning.objective import Objective
from fwdbwd.support.checks import Floats

OnStep = Callable[["Run"], None]
# A step of scoring can gain little and still be far from the peak, so it is held to this share of tol for
# each step of the data. A parameter is then as precise on long data as on short.
_FINER, _COARSEST = 1e-7, 0.03
_FIRST_STEPS = 40  # before a climb begins afresh, and then twice as many each time
_FAR = 0.5  # in log-likelihood for each step; after such a gain, the parameters' units are measured again
_OFF_THE_PLATEAU = 1e-3  # a smaller gain may be only a few more steps along the same plateau


def quietly(run: "Run") -> None:
    """An OnStep for runs that nobody follows."""


class Run:
    """state: a batch of one. history[i] is the objective after i steps."""

    def __init__(self, evaluate: ByEngine, state: Runs) -> None:
        self.evaluate = evaluate
        self.owner = int(state.owners[0])
        self.objective = evaluate.objectives[self.owner]
        self.arrivals = int(state.arrivals[0])
        self.stop = Stop.MAX_ITER
        self.history: list[float] = []
        self._record(state)

    def _record(self, state: Runs) -> None:
        self.state = state
        self.history.append(float(state.scores[0]))
        for name in "model", "spikes", "jumping_bound":
            vars(self).pop(name, None)

    @cached_property
    def model(self) -> Core:
        return self.objective.layout.model(self.state.values[0], self.state.likes[0])

    @property
    def corpus(self) -> Corpus:
        return self.evaluate.corpora[self.owner]

    @property
    def score(self) -> float:
        return self.history[-1]

    @property
    def log_likelihood(self) -> float:
        return float(self.state.log_likelihoods[0])

    @property
    def occupancy(self) -> Floats:
        """The expected number of steps in each state."""
        return self.state.steps[0, :]

    @cached_property
    def spikes(self) -> list[Spike]:
        return self.objective.spikes(self.model, self.occupancy, self.corpus)

    @cached_property
    def jumping_bound(self) -> str | None:
        return bounds.jumping_bound(self.model, self.objective, self.corpus)

    @property
    def has_collapsed(self) -> bool:
        return any(spike.spurious for spike in self.spikes)

    @property
    def degenerate(self) -> bool:
        return self.has_collapsed or bool(self.jumping_bound)

    @property
    def standing(self) -> tuple[bool, float]:
        """Higher is better. A sound fit comes before any degenerate one."""
        return not self.degenerate, self.score

    def __getstate__(self) -> dict[str, object]:
        """It travels without its data."""
        return vars(self) | {"evaluate": None, "spikes": self.spikes, "jumping_bound": self.jumping_bound}

    def _point_of(self, model: Core) -> Points:
        return self.evaluate(Models.of(self.objective.layout, [model], self.owner))

    def relabelled(self, model: Core) -> "Run":
        """The run, ending in the same model with its states in another order.

        A user's parameter may be about more than its own state. The model is then another one, and stays.
        """
        point = None if model is self.model else self._point_of(model)
        if point and abs(point.scores[0] - self.score) <= ROUNDING * (1 + abs(self.score)):
            self._record(Runs.at(point))
            self.history.pop()
        return self

    def _climb(
        self, axes: Axes, iterations: int, tol: float | None, on_step: OnStep, last: bool = False
    ) -> None:
        def record(state: Runs) -> None:
            self._record(state)
            on_step(self)

        self.state = climb(self.evaluate, axes, self.state, iterations, tol, record, last=last)
        self.stop = Stop(self.state.stops[0])

    def advance(self, iterations: int, tol: float | None, on_step: OnStep, last: bool = False) -> "Run":
        """Climb until a step gains less than tol; with tol=None, exactly `iterations` times.

        last: the run will not be carried on, so its last model needs a score and no counts.
        """
        objective, limit = self.objective, len(self.history) + iterations
        if objective.exact_axes.is_monotone:
            self._climb(objective.exact_axes, iterations, tol, on_step, last)
            return self
        if objective.closed_form:  # under its constraints, the update comes close to the peak
            self._climb(
                objective.rough_axes, iterations if tol is None else (iterations + 1) // 2, tol or 0, on_step
            )
            self.state = Runs.at(self._point_of(self.model))
        axes, n_steps, least = objective.exact_axes, self.occupancy.sum(), tol or 0
        while (
            left := limit - len(self.history)
        ) and not effort().is_late():  # afresh, until a whole climb gains nothing
            before = self.score
            fine = least * min(_FINER * n_steps, _COARSEST)
            self._climb(axes, min(left, max(len(self.history), _FIRST_STEPS)), fine, on_step)
            if self.score - before > _FAR * n_steps:
                axes = objective.axes_around(self.model, self.corpus)
            if self.score - before <= least and len(self.history) < limit and not effort().is_late():
                if tol is None:  # the iterations that remain would each find the same peak
                    self.history += [self.score] * (limit - len(self.history))
                else:
                    self.stop = Stop.CONVERGED
                    return self
        self.stop = Stop.MAX_ITER
        return self

    def _take_first_of(self, models: Iterable[Core], tol: float) -> bool:
        """Step to the first that gains more than tol, if any does."""
        for point in map(self._point_of, models):
            if point.scores[0] > self.score + tol:
                higher = self.state[np.arange(1)]
                higher.step_to(point, np.ones(1, bool))
                self._record(higher)
                return True
        return False

    def _ways_up(self, iterations: int, tol: float, on_step: OnStep) -> Iterator[Core]:
        """Models that may be higher, though the climb has stalled."""
        objective = self.objective
        if objective.can_reorder:
            yield from plateaus.with_rising_raised(self.state, objective.layout)
        if not objective.exact_axes.is_monotone:
            yield from plateaus.back_from_limits(self.model, self.state, objective)
        if not (levels := plateaus.Plateaus.around(self.model, objective, self.corpus)):
            return
        with suppress(FwdbwdError):  # what is fixed may leave no valid model there
            yield from levels.with_rare_moves_raised(self.state)
            if slowed := levels.with_sure_moves_slowed():
                other = run_from(self.evaluate, slowed)
                other.advance(iterations, tol, lambda _: on_step(self))  # this run is still the best
                if other.score > self.score + _OFF_THE_PLATEAU:
                    yield other.model
                yield from plateaus.back_from_limits(other.model, other.state, objective)

    def to_the_peak(self, iterations: int, tol: float | None, on_step: OnStep, last: bool = False) -> "Run":
        """As advance, for a final climb. A climb can stall on a plateau, so it then looks for ways up.

        Returns the highest run that they lead to, short of a spike. That may be a copy of this one.
        """
        limit = len(self.history) + iterations
        run = self.advance(iterations, tol, on_step, last)
        while run.stop == Stop.CONVERGED and len(run.history) < limit:
            raised = object.__new__(Run)
            vars(raised).update(vars(run), history=list(run.history))
            ways_up = run._ways_up(limit - len(run.history), tol or 0, on_step)  # noqa: SLF001
            if not raised._take_first_of(map(self.objective.constrained, ways_up), tol or 0):
                break
            raised.advance(limit - len(raised.history), tol, on_step, last)
            if raised.degenerate and not run.degenerate:
                break
            run = raised
            on_step(run)
        return run


def run_from(evaluate: ByEngine, model: Core, arrivals: int = 1) -> Run:
    return Run(evaluate, Runs.at(evaluate.scored(Models.of(evaluate.layout, [model])), arrivals))


def start_run(corpus: Corpus, objective: Objective, model: Core) -> Run:
    return run_from(evaluator_for(objective, corpus), model)
