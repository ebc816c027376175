"""The EM loop."""

from collections.abc import Callable
from enum import StrEnum
from typing import Any, Protocol

import numpy as np

from fwdbwd.emissions.base import UNVISITED
from fwdbwd.learning.corpus import Corpus, Counts
from fwdbwd.model import HMM
from fwdbwd.support.checks import Floats

_ROUNDING = 1e-9  # a relative fall below this is noise


class Stop(StrEnum):
    CONVERGED = "converged"
    MAX_ITER = "reached max_iter"
    FELL = "an update made the fit worse"


class Rule(Protocol):
    """An M-step."""

    learns_emission: bool

    def update(self, hmm: HMM, counts: Counts) -> HMM: ...

    def log_prior(self, hmm: HMM) -> float: ...


class Run:
    """One climb of EM, which can be carried on. history[i] is the objective after i updates."""

    def __init__(self, corpus: Corpus, rule: Rule, model: HMM) -> None:
        self.corpus, self.rule = corpus, rule
        self.model, self.counts = model, corpus.expect(model, rule.learns_emission)
        self.history = [self.counts.log_likelihood + rule.log_prior(model)]
        self.stop = Stop.MAX_ITER

    def on(self, corpus: Any) -> "Run":
        """The run, moved to another copy of its data, or to none so that it can travel."""
        self.corpus = corpus
        return self

    def relabelled(self, model: HMM) -> "Run":
        """The run, ending in the same model with its states in another order."""
        self.model, self.counts = model, self.corpus.expect(model, False)
        return self

    def advance(
        self, iterations: int, tol: float | None, on_step: Callable[["Run"], None], for_good: bool = False
    ) -> "Run":
        """Update until an update gains less than tol; with tol=None, exactly `iterations` times.

        for_good: the run will not be carried on, so its last model needs a score and no counts.
        """
        self.stop = Stop.MAX_ITER
        for left in reversed(range(iterations)):
            model = self.rule.update(self.model, self.counts)
            if left or not for_good:
                counts = self.corpus.expect(model, self.rule.learns_emission)
            else:
                counts = self.counts._replace(log_likelihood=self.corpus.score(model))
            objective = counts.log_likelihood + self.rule.log_prior(model)
            gain = objective - self.history[-1]
            if gain >= 0 or tol is None:
                self.model, self.counts = model, counts
                self.history.append(objective)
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
    def degenerate(self) -> bool:
        return any(spike.spurious for spike in self.model._family.spikes(self.occupancy))

    @property
    def unvisited(self) -> list[int]:
        return [int(state) for state in np.flatnonzero(self.occupancy <= UNVISITED)]
