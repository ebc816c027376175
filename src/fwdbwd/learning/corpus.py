"""The data of a fit, and the E-step on it."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fwdbwd.checks import Floats
from fwdbwd.emissions.base import Family
from fwdbwd.engine import jobs
from fwdbwd.engine.problem import Evidence
from fwdbwd.errors import StepError
from fwdbwd.model import HMM
from fwdbwd.results import Path
from fwdbwd.sequences import Data, Sequences
from fwdbwd.values import Values, as_array, concatenate, missing_rows

_SCANNED_ROWS = 1 << 20
_SAMPLE_BLOCKS = 32


class Counts(NamedTuple):
    """Expected counts under the posterior. They add up over parts of the data."""

    log_likelihood: float
    first: Floats  # (K,): sequences whose first observation comes from each state
    links: Floats  # transitions along each link of the model's graph
    last: Floats  # (K,): sequences that end in each state
    steps: Floats  # (K,): steps spent in each state
    emission: Any


class Survey(NamedTuple):
    """What one look at all the data gives."""

    sample: Data  # all the data if it is small enough, or stretches from all over it
    whole: bool  # whether the sample is all the data
    n_observed: int  # steps with at least one value


Witnesses = Callable[[Values], Path]


class Corpus(ABC):
    """Data that EM can run on, wherever it lies."""

    @abstractmethod
    def expect(self, hmm: HMM, with_emission: bool) -> Counts: ...

    @abstractmethod
    def score(self, hmm: HMM) -> float: ...

    @abstractmethod
    def survey(self, n_rows: int, witnesses: Witnesses | None) -> Survey:
        """Take about n_rows rows, and those that witnesses picks, as sequences of one step."""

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
        values, family, nowhere = self.data.values, hmm._family, np.zeros(hmm.n_states)

        def at(rows: Path, start: int, stop: int, probs: Floats) -> Floats:
            low, high = bisect_left(rows, start), bisect_left(rows, stop)
            return np.asarray(probs[rows[low:high] - start].sum(axis=0)) if low < high else nowhere

        def statistic(start: int, stop: int, probs: Floats) -> tuple[Floats, Floats, Any]:
            ends = at(self._first_rows, start, stop, probs), at(self._last_rows, start, stop, probs)
            return *ends, family.statistics(values[start:stop], probs) if with_emission else None

        job = jobs.Smooth(hmm.n_states, None, len(hmm._dynamics.graph.sources), statistic)
        solution = hmm._solve(self.data, job, evidence=self._evidence(hmm))
        links, (first, last, emission) = solution.total
        steps = hmm._dynamics.graph.sum_by_source(links) + last
        return Counts(math.fsum(solution.log_likelihoods), first, links, last, steps, emission)

    def score(self, hmm: HMM) -> float:
        return math.fsum(hmm._solve(self.data, jobs.Job(), evidence=self._evidence(hmm)).log_likelihoods)

    @contextmanager
    def placing_errors(self, first_row: int = 0) -> Iterator[None]:
        try:
            yield
        except StepError as error:
            raise self.data.error_at(first_row + error.step, error.problem) from None

    def suited_to(self, family: Family) -> "LocalCorpus":
        with self.placing_errors():
            return LocalCorpus(self.data.with_values(family.compact(self.data.values)))

    def survey(self, n_rows: int, witnesses: Witnesses | None) -> Survey:
        values, offsets = self.data.values, self.data.offsets
        n_observed = 0
        singles: list[Values] = []
        for start in range(0, len(values), _SCANNED_ROWS):
            part = values[start : start + _SCANNED_ROWS]
            n_observed += len(part) - int(np.count_nonzero(missing_rows(part)))
            if witnesses:
                with self.placing_errors(start):
                    rows = np.unique(witnesses(part))
                singles.append(as_array(part)[rows] if isinstance(part, str) else part[rows])
        if len(values) <= n_rows:
            return Survey(self.data.with_values(values[: len(values)]), True, n_observed)

        size = max(n_rows // _SAMPLE_BLOCKS, 1)
        starts = np.linspace(0, len(values) - size, _SAMPLE_BLOCKS).astype(int)
        block = starts.searchsorted(offsets, "right") - 1
        places = block * size + np.minimum(
            offsets - starts[block], size
        )  # of the sequences' bounds, in the sample
        cuts = np.union1d(np.arange(_SAMPLE_BLOCKS + 1) * size, places)
        picked = thinned(singles, witnesses)
        sample = concatenate([*(values[start : start + size] for start in starts), picked])
        return Survey(
            Data(Sequences.from_lengths(sample, np.append(np.diff(cuts), np.ones(len(picked))))),
            False,
            n_observed,
        )


def thinned(parts: list[Values], witnesses: Witnesses | None) -> Values:
    """The witnesses among the witnesses of several parts."""
    joined = concatenate(parts)
    return joined[np.unique(witnesses(joined))] if witnesses and len(joined) else joined
