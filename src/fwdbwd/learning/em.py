"""The EM loop."""

from collections.abc import Callable
from enum import StrEnum
from typing import Any, Protocol

import numpy as np

from fwdbwd.inference.core import Core
from fwdbwd.learning.corpus import Corpus, Counts
from fwdbwd.learning.objective import Objective
from fwdbwd.parameters.constraints import UNVISITED
from fwdbwd.support.checks import Floats

_ROUNDING = 1e-9  # a relative fall below this is noise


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

    def __init__(self, corpus: Corpus, rule: Rule, model: Core) -> None:
        self.corpus = corpus
        self.rule = rule
        self.model = model
        self.counts = corpus.expect(model, rule.learns_emission)
        self.history = [self.counts.log_likelihood + rule.log_prior(model)]
        self.stop = Stop.MAX_ITER

    def on(self, corpus: Any) -> "Run":
        """The run, moved to another copy of its data, or to none so that it can travel."""
        self.corpus = corpus
        return self

    def relabelled(self, model: Core) -> "Run":
        """The run, ending in the same model with its states in another order.

        A parameter of a user's may be about more than its own state. The model is then not the same, and
        stays.
        """
        counts = self.corpus.expect(model, False)
        if np.isclose(counts.log_likelihood, self.counts.log_likelihood, rtol=_ROUNDING, atol=_ROUNDING):
            self.model = model
            self.counts = counts
        return self

    def record(self, model: Core, counts: Counts, objective: float) -> None:
        self.model = model
        self.counts = counts
        self.history.append(objective)

    def advance(
        self, iterations: int, tol: float | None, on_step: Callable[["Run"], None], last: bool = False
    ) -> "Run":
        """Update until an update gains less than tol; with tol=None, exactly `iterations` times.

        last: the run will not be carried on, so its last model needs a score and no counts.
        """
        self.stop = Stop.MAX_ITER
        for left in reversed(range(iterations)):
            model = self.rule.update(self.model, self.counts)
            if left or not last:
                counts = self.corpus.expect(model, self.rule.learns_emission)
            else:
                counts = self.counts._replace(log_likelihood=self.corpus.score(model))
            objective = counts.log_likelihood + self.rule.log_prior(model)
            gain = objective - self.history[-1]
            if gain >= 0 or tol is None:
                self.record(model, counts, objective)
                on_step(self)
            if tol is not None and (gain < tol or gain <= 0):
                fell = -gain > max(tol, _ROUNDING * self.occupancy.sum(), _ROUNDING * abs(objective))
                self.stop = Stop.FELL if fell else Stop.CONVERGED
                break
        return self

    @property
    def occupancy(self) -> Floats:
        """The expected number of steps in each state."""
        return self.counts.steps

    @property
    def objective(self) -> Objective:
        assert isinstance(self.rule, Objective)
        return self.rule

    @property
    def degenerate(self) -> bool:
        return any(spike.spurious for spike in self.objective.spikes(self.model, self.occupancy))

    @property
    def unvisited(self) -> list[int]:
        return [int(state) for state in np.flatnonzero(self.occupancy <= UNVISITED)]
