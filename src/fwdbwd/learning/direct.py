"""Direct maximisation, for models whose M-step has no closed form."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from fwdbwd.emissions.custom import is_opaque
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.learning.corpus import Corpus, Counts
from fwdbwd.learning.em import Run, Stop
from fwdbwd.learning.lanes.choice import lanes_for
from fwdbwd.learning.lanes.gaussian import GaussianLanes
from fwdbwd.learning.objective import Objective
from fwdbwd.learning.plateaus import Plateaus
from fwdbwd.learning.quasi_newton import maximise
from fwdbwd.learning.side_by_side import LaneRun
from fwdbwd.parameters.part import Key, Tree, parameters_of

_LEAST_SUPPORT = 0.002  # as a share of the steps, so that no first step is wild
_PLATEAU, _SLOPE = 10.0, 7.0  # log-odds, either way
_NEAR_LIMIT, _STEP_BACK = 7.0, 4.0  # in the logarithm of a parameter that has a largest value
_ANOTHER_PEAK = 1e-3  # a smaller gain may be only a few more steps along the same plateau
_FINER = 1e-4  # a quasi-Newton step can gain little and still be far from the peak


def _steps_behind(model: Core, counts: Counts) -> dict[Key, Any]:
    """For each entry of each parameter, about how many steps tell of it. Rare moves have far fewer."""
    graph = model.transition.graph
    size = model.n_states
    has_links = len(counts.links) == graph.n_links and graph.n_states == size
    behind: dict[Key, Any] = {}
    for key, parameter in parameters_of(model).items():
        shape = parameter.value.shape
        steps = counts.steps.mean()
        if key[0] == "start":
            steps = counts.first.sum()
        elif key[0] == "transition" and has_links and parameter.state_axes == 2 and shape[:2] == (size, size):
            steps = graph.scatter(counts.links)
        elif parameter.state_axes == 1 and shape[0] == size:
            steps = counts.steps
        behind[key] = np.reshape(steps, np.shape(steps) + (1,) * (len(shape) - np.ndim(steps)))
    return behind


class DirectRun(Run):
    """A climb by L-BFGS. It starts again from where it stops, until a whole climb gains less than tol."""

    rule: Objective

    def _accept(self, model: Core, counts: Counts, on_step: Callable[[Run], None]) -> None:
        objective = counts.log_likelihood + self.rule.log_prior(model)
        if objective >= self.history[-1]:
            self.record(model, counts, objective)
            on_step(self)

    def _climb(self, iterations: int, tol: float, on_step: Callable[[Run], None]) -> None:
        start = self.history[-1]
        latest = self.model, self.counts

        def evaluate(model: Core) -> tuple[float, Tree]:
            nonlocal latest
            counts = self.corpus.expect(model, self.rule.learns_emission)
            latest = model, counts
            return counts.log_likelihood + self.rule.log_prior(model) - start, self.rule.gradient(
                model, counts
            )

        def accept() -> None:
            self._accept(*latest, on_step)

        coordinates = self.rule.coordinates(self.model)
        support = coordinates.support(_steps_behind(self.model, self.counts))
        least = _LEAST_SUPPORT * self.occupancy.sum()
        gradient = self.rule.gradient(self.model, self.counts)
        maximise(
            coordinates, evaluate, np.maximum(support, least), iterations, tol * _FINER, accept, gradient
        )

    def _leave_plateaus(self, tol: float, on_step: Callable[[Run], None]) -> None:
        """Near a limit, as for a chance of 0 or an endless size, a slope is too slight to follow back."""
        coordinates = self.rule.coordinates(self.model)
        gradient = coordinates.gradient(
            np.zeros(len(coordinates)), self.rule.gradient(self.model, self.counts)
        )
        odds = coordinates.log_odds
        back = np.where(abs(odds) > _PLATEAU, np.sign(odds) * _SLOPE - odds, 0)
        back[np.isnan(odds) & (coordinates.upper < _NEAR_LIMIT)] = -_STEP_BACK
        for number in np.flatnonzero(back * gradient > 0):
            with suppress(FwdbwdError):
                model = coordinates.model(np.where(np.arange(len(back)) == number, back, 0))
                if higher := self.if_higher(model, tol):
                    self.record(*higher)
                    on_step(self)
                    return

    def _ways_up(self, iterations: int, tol: float, on_step: Callable[[Run], None]) -> Iterator[Core]:
        yield from super()._ways_up(iterations, tol, on_step)
        if not (plateaus := Plateaus.around(self.model, self.rule, self.corpus)):
            return
        with suppress(FwdbwdError):  # what is fixed may leave no valid model there
            yield from plateaus.with_rare_moves_raised(self.counts)
            if slowed := plateaus.with_sure_moves_slowed():
                other = DirectRun(self.corpus, self.rule, slowed)
                other.advance(iterations, tol, lambda _: on_step(self))  # this run is still the best
                if other.history[-1] > self.history[-1] + _ANOTHER_PEAK:
                    yield other.model

    def advance(
        self, iterations: int, tol: float | None, on_step: Callable[[Run], None], last: bool = False
    ) -> Run:
        self.stop = Stop.MAX_ITER
        limit = len(self.history) + iterations
        by_em = self.rule.learns_emission and is_opaque(self.model.emission)  # which has no gradient
        while (left := limit - len(self.history)) > 0:
            before = self.history[-1]
            self._climb(min(left, 2) if by_em else left, tol or 0, on_step)
            if by_em and len(self.history) < limit:
                emission = self.rule.updated_emission(self.model.emission, self.counts.statistics["emission"])
                model = self.model.replace(emission=emission)
                self._accept(model, self.corpus.expect(model, True), on_step)
            if self.history[-1] - before <= (tol or 0) and len(self.history) < limit:
                self._leave_plateaus(tol or 0, on_step)
            if self.history[-1] - before <= (tol or 0) and len(self.history) < limit:
                if tol is None:  # the iterations that remain would each find the same peak
                    self.history += [self.history[-1]] * (limit - len(self.history))
                else:
                    self.stop = Stop.CONVERGED
                break
        return self


class _EmThenDirect(DirectRun):
    """For constraints under which an update comes close to the best one, and may not reach it."""

    def advance(
        self, iterations: int, tol: float | None, on_step: Callable[[Run], None], last: bool = False
    ) -> Run:
        limit = len(self.history) + iterations
        Run.advance(self, iterations if tol is None else (iterations + 1) // 2, tol or 0, on_step)
        return super().advance(limit - len(self.history), tol, on_step)


def start_run(corpus: Corpus, objective: Objective, model: Core) -> Run:
    """A run of EM where its update has a closed form, and of direct maximisation elsewhere."""
    if not objective.closed_form:
        return DirectRun(corpus, objective, model)
    if not objective.exact_update:
        return _EmThenDirect(corpus, objective, model)
    lanes = lanes_for(corpus, objective)
    return LaneRun(lanes, model) if isinstance(lanes, GaussianLanes) else Run(corpus, objective, model)
