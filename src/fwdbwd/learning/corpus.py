"""The data of a fit, and the E-step on it."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fwdbwd.data.sequences import Data
from fwdbwd.emissions.base import Family
from fwdbwd.engine import jobs
from fwdbwd.engine.joins import Solution
from fwdbwd.engine.problem import Evidence
from fwdbwd.inference.results import Path
from fwdbwd.learning import sampling
from fwdbwd.model import HMM
from fwdbwd.support.checks import Floats

Result = TypeVar("Result")


class Counts(NamedTuple):
    """Expected counts under the posterior. They add up over parts of the data."""

    log_likelihood: float
    first: Floats  # (K,): sequences whose first observation comes from each state
    links: Floats  # transitions along each link of the model's graph
    last: Floats  # (K,): sequences that end in each state
    steps: Floats  # (K,): steps spent in each state
    emission: Any
    coefficients: Any = None  # the gradient for a LogitTransition


class Corpus(ABC):
    """Data that EM can run on, wherever it lies."""

    @abstractmethod
    def expect(self, hmm: HMM, with_emission: bool) -> Counts: ...

    @abstractmethod
    def score(self, hmm: HMM) -> float: ...

    @abstractmethod
    def inspect(
        self, n_rows: int, witnesses: sampling.Witnesses, use: Callable[[sampling.Survey], Result]
    ) -> Result:
        """use(a survey with about n_rows rows and the witnesses), run where the data lies."""

    def suited_to(self, family: Family) -> "Corpus":
        """The same data, in the form that this emission reads fastest."""
        return self


class LocalCorpus(Corpus):
    def __init__(self, data: Data) -> None:
        self.data = data
        self._first_rows, self._last_rows = data.first_rows, data.last_rows

    def _evidence(self, hmm: HMM) -> Evidence:
        return hmm._evidence(self.data.values)

    def expect(self, hmm: HMM, with_emission: bool) -> Counts:
        counts: Counts = self.solve(hmm, with_emission).total
        return counts

    def solve(self, hmm: HMM, with_emission: bool) -> Solution:
        """The E-step, with its Counts as the total."""
        values, family, nowhere = self.data.values, hmm._family, np.zeros(hmm.n_states)

        def at(rows: Path, start: int, stop: int, probs: Floats) -> Floats:
            low, high = bisect_left(rows, start), bisect_left(rows, stop)
            return np.asarray(probs[rows[low:high] - start].sum(axis=0)) if low < high else nowhere

        def statistic(start: int, stop: int, probs: Floats) -> tuple[Floats, Floats, Any]:
            ends = at(self._first_rows, start, stop, probs), at(self._last_rows, start, stop, probs)
            return *ends, family.statistics(values[start:stop], probs) if with_emission else None

        def with_covariates(
            start: int, stop: int, probs: Floats, pairs: Floats
        ) -> tuple[Floats, Any, Floats]:
            return (
                pairs.sum(axis=0),
                statistic(start, stop, probs),
                dynamics.logit_gradient(self.data, start, pairs),
            )

        dynamics, size, n_links = hmm._dynamics, hmm.n_states, len(hmm._dynamics.graph.sources)
        job = (
            jobs.SmoothEachPair(size, n_links, with_covariates)
            if dynamics.logit
            else jobs.Smooth(size, None, n_links, statistic)
        )
        solution = hmm._solve(self.data, job, evidence=self._evidence(hmm))
        links, (first, last, emission), *coefficients = solution.total
        steps = dynamics.graph.sum_by_source(links) + last
        log_likelihood = math.fsum(solution.log_likelihoods)
        return solution._replace(
            total=Counts(log_likelihood, first, links, last, steps, emission, *coefficients)
        )

    def score(self, hmm: HMM) -> float:
        return math.fsum(hmm._solve(self.data, jobs.Job(), evidence=self._evidence(hmm)).log_likelihoods)

    def suited_to(self, family: Family) -> "LocalCorpus":
        with self.data.placing_errors():
            return LocalCorpus(self.data.with_values(family.compact(self.data.values)))

    def inspect(
        self, n_rows: int, witnesses: sampling.Witnesses, use: Callable[[sampling.Survey], Result]
    ) -> Result:
        data = self.data
        with self.data.placing_errors():
            scans = [sampling.scan(data.values, witnesses)]
        taken = [data.values[start:stop] for start, stop in sampling.stretches(len(data.values), n_rows)]
        return use(sampling.assemble(data.offsets, data.several, n_rows, taken, scans, witnesses))
