"""The data of a fit, and the E-step on it."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fwdbwd.data.sequences import Offsets, Sequences
from fwdbwd.emissions.base import Emission
from fwdbwd.engine import jobs
from fwdbwd.engine.joiner import add
from fwdbwd.engine.joins import Solution
from fwdbwd.inference.core import Core
from fwdbwd.learning import sampling
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.base import NO_COVARIATES

Result = TypeVar("Result")


class Counts(NamedTuple):
    """Expected counts under the posterior, with the sequences' weights.

    They add up over parts of the data.
    """

    log_likelihood: float
    first: Floats  # (K,): sequences whose first observation comes from each state
    links: Floats  # moves along each link of the model's graph
    steps: Floats  # (K,): steps spent in each state
    statistics: dict[str, Any]  # of the start, the transition and the emission


class Corpus(ABC):
    """Data that EM can run on, wherever it lies."""

    warnings: tuple[str, ...] = ()  # about the table that it came from

    @abstractmethod
    def expect(self, model: Core, with_emission: bool) -> Counts: ...

    @abstractmethod
    def score(self, model: Core) -> float: ...

    @abstractmethod
    def inspect(self, request: sampling.Request, use: Callable[[sampling.Survey], Result]) -> Result:
        """use(a survey of the data), run where the data lies."""

    def suited_to(self, emission: Emission) -> "Corpus":
        """The same data, in the form that this emission reads fastest."""
        return self


class _Ends(NamedTuple):
    first: Floats
    last: Floats
    emission: Any
    start: Any = None
    transition: Any = None


class LocalCorpus(Corpus):
    def __init__(self, data: Sequences) -> None:
        self.data = data
        self.warnings = data.origin.warnings if data.origin else ()
        self._first_rows = data.first_rows
        self._last_rows = data.last_rows
        self._row_weights = None if data.weights is None else np.repeat(data.weights, data.lengths)

    def _total(self, log_likelihoods: Floats) -> float:
        return math.fsum(
            log_likelihoods if self.data.weights is None else log_likelihoods * self.data.weights
        )

    def expect(self, model: Core, with_emission: bool) -> Counts:
        counts: Counts = self.solve(model, with_emission).total
        return counts

    def _job(self, model: Core, with_emission: bool) -> jobs.Job:
        """Its total is each link's count, and the _Ends."""
        dynamics, transition = model.dynamics, model.transition
        observations = model.observations(self.data.values)

        def among(rows: Offsets, start: int, stop: int) -> Offsets:
            return rows[bisect_left(rows, start) : bisect_left(rows, stop)]

        def of_rows(start: int, stop: int, probs: Floats) -> _Ends:
            if self._row_weights is not None:
                probs = probs * self._row_weights[start:stop, None]
            first_rows = among(self._first_rows, start, stop)
            firsts = probs[first_rows - start]
            last = probs[among(self._last_rows, start, stop) - start].sum(axis=0)
            emission = model.emission.statistics(observations[start:stop], probs) if with_emission else None
            if not (dynamics.starts_differ and len(first_rows)):
                return _Ends(firsts.sum(axis=0), last, emission)
            inputs = dynamics.first_inputs(self.data, first_rows)
            origins, moves = dynamics.before_first_rows(inputs, firsts)
            assert moves is not None
            return _Ends(
                firsts.sum(axis=0), last, emission, origins, transition.statistics(inputs, moves, 0 * last)
            )

        def of_pairs(start: int, stop: int, probs: Floats, pairs: Floats) -> tuple[Floats, _Ends]:
            ends = of_rows(start, stop, probs)
            own = transition.statistics(
                dynamics.inputs_into(self.data, start + 1, stop + 1), pairs, ends.last
            )
            return pairs.sum(axis=0), ends._replace(transition=add(own, ends.transition))

        n_links = len(transition.graph.sources)
        if transition.covariates:
            return jobs.SmoothEachPair(model.n_states, n_links, of_pairs)
        return jobs.Smooth(model.n_states, None, n_links, of_rows)

    def solve(self, model: Core, with_emission: bool, impossible_ok: bool = False) -> Solution:
        """The E-step, with its Counts as the total."""
        job = self._job(model, with_emission)
        solution = model.solve(self.data, job, impossible_ok=impossible_ok, row_weights=self._row_weights)
        if solution.first_impossible is not None:
            return solution._replace(total=None)
        links, (first, last, emission, start, moved) = solution.total
        transition = model.transition
        if not model.dynamics.starts_differ:
            start, implied = model.dynamics.before_first_rows(NO_COVARIATES, first[None])
            if not transition.varies:
                moved = transition.statistics(NO_COVARIATES, add(links[None], implied), last)
        steps = transition.graph.sum_by_source(links) + last
        statistics = {"start": start, "transition": moved, "emission": emission}
        return solution._replace(
            total=Counts(self._total(solution.log_likelihoods), first, links, steps, statistics)
        )

    def score(self, model: Core) -> float:
        return self._total(model.solve(self.data, jobs.Job()).log_likelihoods)

    def suited_to(self, emission: Emission) -> "LocalCorpus":
        with self.data.placing_errors():
            values = emission.compact(self.data.values)
        return self if values is self.data.values else LocalCorpus(self.data.replace(values=values))

    def inspect(self, request: sampling.Request, use: Callable[[sampling.Survey], Result]) -> Result:
        data = self.data
        with data.placing_errors():
            scans = [sampling.scan(request, data, 0, len(data.values))]
        taken = [
            data.values[start:stop] for start, stop in sampling.stretches(len(data.values), request.n_rows)
        ]
        return use(sampling.assemble(request, data, taken, scans))
