"""The EM loop."""

from collections.abc import Callable, Iterator
from copy import copy
from enum import StrEnum
from typing import Any, Protocol

import numpy as np

from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.learning import leaps
from fwdbwd.learning.corpus import Corpus, Counts, LocalCorpus
from fwdbwd.learning.guides.collapse import Spike
from fwdbwd.learning.objective import Objective
from fwdbwd.parameters.constraints import UNVISITED
from fwdbwd.support.checks import Floats

_ROUNDING = 1e-9  # a relative fall below this is noise
_WINDOW = 12  # updates
_USUAL_TOL = 1e-6


class Stop(StrEnum):
    CONVERGED = "converged"
    MAX_ITER = "reached max_iter"
    FELL = "an update made the fit worse"


class Rule(Protocol):
    """An M-step."""

    learns_emission: bool

    def update(self, model: Core, counts: Counts) -> Core: ...

    def log_prior(self, model: Core) -> float: ...


class Run:
    """One climb of EM, which can be carried on. history[i] is the objective after i updates."""

    plain_updates = leaps.PLAIN_UPDATES  # after these it also leaps, unless it is to run a fixed number
    arrivals = 1  # how many starts of a search have come to the same peak

    def __init__(self, corpus: Corpus, rule: Rule, model: Core) -> None:
        self.corpus = corpus
        self.rule = rule
        self.model = model
        self.stop = Stop.MAX_ITER
        self._leaper: leaps.Leaper | None = None
        self._spikes: tuple[Core | None, list[Spike]] = None, []
        self._begin()

    def _begin(self) -> None:
        self.counts = self._expect(self.model)
        self.history = [self.counts.log_likelihood + self.rule.log_prior(self.model)]

    def _expect(self, model: Core) -> Counts:
        return self.corpus.expect(model, self.rule.learns_emission)

    def smoothed(self) -> Floats:
        """The states' probabilities on its data, which must be local."""
        assert isinstance(self.corpus, LocalCorpus)
        return self.corpus.smoothed(self.model)

    def on(self, corpus: Any) -> "Run":
        """The run, moved to another copy of its data, or to none so that it can travel."""
        self.corpus = corpus
        return self

    def relabelled(self, model: Core) -> "Run":
        """The run, ending in the same model with its states in another order.

        A user's parameter may be about more than its own state. The model is then another one, and stays.
        """
        counts = self._expect(model)
        if np.isclose(counts.log_likelihood, self.counts.log_likelihood, rtol=_ROUNDING, atol=_ROUNDING):
            self.model = model
            self.counts = counts
        return self

    def record(self, model: Core, counts: Counts, objective: float) -> None:
        self.model = model
        self.counts = counts
        self.history.append(objective)

    def _leap(self, updated: Core) -> leaps.Stand | None:
        here = leaps.Stand(self.model, self.counts, self.history[-1], updated)
        self._leaper = self._leaper or leaps.Leaper(self.objective, here)
        return self._leaper.leap(here, self._expect)

    def _has_only_dust_left(self, tol: float) -> bool:
        """What a dozen leaps gain is about what is left. Long data can spare more of it."""
        if len(self.history) <= self.plain_updates + _WINDOW or not isinstance(self.rule, Objective):
            return False
        spare = min(tol, _USUAL_TOL) * self.occupancy.sum() / 10
        return bool(self.history[-1] - self.history[-1 - _WINDOW] < spare)

    def judge(self, gain: float, tol: float | None) -> bool:
        """Whether the climb is over after an update with this gain, and if so why."""
        if tol is None:
            return False
        if gain < tol or gain <= 0:
            noise = _ROUNDING * max(self.occupancy.sum(), abs(self.history[-1] + gain))
            self.stop = Stop.FELL if -gain > max(tol, noise) else Stop.CONVERGED
        elif self._has_only_dust_left(tol):
            self.stop = Stop.CONVERGED
        return self.stop != Stop.MAX_ITER

    def advance(
        self, iterations: int, tol: float | None, on_step: Callable[["Run"], None], last: bool = False
    ) -> "Run":
        """Update until an update gains less than tol; with tol=None, exactly `iterations` times.

        last: the run will not be carried on, so its last model needs a score and no counts.
        """
        self.stop = Stop.MAX_ITER
        may_leap = tol is not None and self._knows_its_parameters
        gain = np.inf
        far = None
        for left in reversed(range(iterations)):
            model = far.updated if far else self.rule.update(self.model, self.counts)
            # A leap may gain little by bad luck, so it takes a plain update to end the climb by tol.
            wants_leap = may_leap and gain >= (tol or 0) and len(self.history) > self.plain_updates
            if far := self._leap(model) if wants_leap else None:
                gain = far.score - self.history[-1]
                self.record(far.model, far.counts, far.score)
                on_step(self)
                if self.judge(np.inf, tol):
                    break
                continue
            if left or not last:
                counts = self._expect(model)
            else:
                counts = self.counts._replace(log_likelihood=self.corpus.score(model))
            objective = counts.log_likelihood + self.rule.log_prior(model)
            gain = objective - self.history[-1]
            if gain >= 0 or tol is None:
                self.record(model, counts, objective)
                on_step(self)
            if self.judge(gain, tol):
                break
        return self

    def to_the_peak(
        self, iterations: int, tol: float | None, on_step: Callable[["Run"], None], last: bool = False
    ) -> "Run":
        """As advance, for a final climb. A climb can stall on a plateau, so it then looks for ways up.

        Returns the highest run that they lead to, short of a spike. That may be a copy of this one.
        """
        limit = max(len(self.history), 1) + iterations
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

    def _ways_up(self, iterations: int, tol: float, on_step: Callable[["Run"], None]) -> Iterator[Core]:
        """Models that may be higher, though the climb has stalled."""
        if self._knows_its_parameters and self.objective.has_update:
            yield from leaps.with_rising_raised(self.model, self.rule.update(self.model, self.counts))

    def if_higher(self, model: Core, tol: float) -> tuple[Core, Counts, float] | None:
        """The model with its counts and its objective, if that gains more than tol."""
        try:
            counts = self._expect(model)
        except FwdbwdError:  # it overflows, or cannot give the data
            return None
        objective = counts.log_likelihood + self.rule.log_prior(model)
        return (model, counts, objective) if objective > self.history[-1] + tol else None

    def step_up(self, iterations: int, tol: float, on_step: Callable[["Run"], None]) -> "Run | None":
        """A copy that has taken the first of its ways up to gain more than tol."""
        for model in self._ways_up(iterations, tol, on_step):
            if higher := self.if_higher(self.objective.constrained(model), tol):
                raised = copy(self)
                raised.history = list(self.history)
                raised.record(*higher)
                return raised
        return None

    @property
    def _knows_its_parameters(self) -> bool:
        """Not so for an emission of which all that is known is how to refit it."""
        return isinstance(self.rule, Objective) and self.rule.can_reorder

    @property
    def occupancy(self) -> Floats:
        """The expected number of steps in each state."""
        return self.counts.steps

    @property
    def objective(self) -> Objective:
        assert isinstance(self.rule, Objective)
        return self.rule

    @property
    def spikes(self) -> list[Spike]:
        if self._spikes[0] is not self.model:  # a search asks again and again
            self._spikes = self.model, self.objective.spikes(self.model, self.occupancy)
        return self._spikes[1]

    @property
    def degenerate(self) -> bool:
        return any(spike.spurious for spike in self.spikes)

    @property
    def unvisited(self) -> list[int]:
        return [int(state) for state in np.flatnonzero(self.occupancy <= UNVISITED)]
