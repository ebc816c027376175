"""Data spread over workers, and the exact joins between its parts.

This is the engine's method one level up. Each part holds a margin of its neighbours' rows, from which
it guesses the messages at its ends. The guesses are compared here, and a part that guessed wrong is
solved again. Only models, messages and statistics travel.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fwdbwd.dask.collections import Reader, as_parts
from fwdbwd.dask.tasks import compute, held, opaque, run_beside, task
from fwdbwd.data.sequences import Data, Offsets, Sequences, error_at
from fwdbwd.data.values import Values, concatenate
from fwdbwd.data.window import Window
from fwdbwd.emissions.base import Family
from fwdbwd.engine import jobs
from fwdbwd.engine.joins import Solution, add, looked_back_rightly, started_from
from fwdbwd.engine.threads import alone
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.learning import sampling
from fwdbwd.learning.corpus import Corpus, Counts, LocalCorpus, Result
from fwdbwd.model import HMM
from fwdbwd.support.checks import Floats

MARGIN = 4096
Work = Callable[[HMM, Data], Solution]


class Slab(NamedTuple):
    """A part's rows with their margins."""

    data: Any  # a delayed Data
    start: int  # its first row, counted over all the data
    low: int  # the part's own rows, counted from start
    high: int
    n_rows: int
    sequences: Offsets  # the number of each sequence in it


def _slab_data(offsets: Offsets, read: Reader, *pieces: Values) -> Data:
    return read(Sequences.from_lengths(concatenate(list(pieces)), np.diff(offsets)))


def _rows(start: int, stop: int, held: Any) -> Values:
    values: Values = held.values if isinstance(held, Data) else held
    return values[start:stop]


def _pieces(sources: list[Any], bounds: Offsets, skipped: list[int], start: int, stop: int) -> list[Any]:
    """Rows start..stop, as a delayed piece from each source that has some after its skipped rows."""
    pieces = []
    for index in range(bounds.searchsorted(start, "right") - 1, bounds.searchsorted(stop)):
        low, high = np.clip([start, stop], *bounds[index : index + 2]) - bounds[index] + skipped[index]
        pieces.append(task(partial(_rows, low, high), sources[index]))
    return pieces


def in_window(work: Callable[[HMM, Data], Any], hmm: HMM, data: Data, window: Window) -> Any:
    """What a worker runs. Dask gives it a core, so it starts no threads of its own."""
    data = Data(data)
    data.several, data.window = False, window
    with alone():
        return work(hmm, data)


def _outcome(work: Work, hmm: HMM, data: Data, window: Window) -> Solution | StepError:
    try:
        solution: Solution = in_window(work, hmm, data, window)
    except StepError as error:
        return error
    return solution


def _score(impossible_ok: bool, hmm: HMM, data: Data) -> Solution:
    return hmm._solve(data, jobs.Job(), impossible_ok=impossible_ok)


def _expect(with_emission: bool, hmm: HMM, data: Data) -> Solution:
    return LocalCorpus(data).solve(hmm, with_emission)


class Spread(Corpus):
    def __init__(self, x: Any, by: Any, read: Reader) -> None:
        """read: turns local input into the data that the model takes."""
        parts, reader = as_parts(x, by, read), opaque(read)
        self.parts = parts._replace(values=[], bounds=np.unique(parts.bounds))
        self.slabs, offsets, sources = [], parts.offsets, held(parts.values)
        for start, stop in pairwise(np.unique(parts.bounds).tolist()):
            first, last = offsets.searchsorted(start, "right") - 1, offsets.searchsorted(stop)
            low, high = max(start - MARGIN, offsets[first]), min(stop + MARGIN, offsets[last])
            local = offsets[first : last + 1].clip(low, high) - low
            pieces = _pieces(sources, parts.bounds, [0] * len(sources), low, high)
            data = task(partial(_slab_data, local), reader, *pieces)
            self.slabs.append(Slab(data, low, start - low, stop - low, high - low, np.arange(first, last)))
        self._hold([slab.data for slab in self.slabs])

    def _hold(self, tasks: list[Any]) -> None:
        self.slabs = [slab._replace(data=data) for slab, data in zip(self.slabs, held(tasks), strict=True)]

    def settle(
        self, hmm: HMM, work: Work, job: type[jobs.Job], forward: Work | None = None
    ) -> tuple[Floats, Any, list[Window]]:
        """Do the work on every part: the log-likelihoods, the total, and each part's true messages.

        job: the kind of job that work does. forward: a cheaper work that passes on the same messages.
        """
        if hmm._dynamics.per_step:
            raise FwdbwdError("fwdbwd.dask takes one transition matrix, not one for each step")
        slabs = self.slabs
        windows, found = [Window(slab.low, slab.high) for slab in slabs], dict[int, Any]()

        def solve(numbers: list[int], work: Work) -> None:
            calls = [partial(_outcome, work, hmm, window=windows[n]) for n in numbers]
            found.update(zip(numbers, run_beside(calls, [slabs[n].data for n in numbers]), strict=True))

        def edges(number: int) -> Any:
            if isinstance(error := found[number], StepError):
                raise error_at(
                    self.parts.offsets, self.parts.several, slabs[number].start + error.step, error.problem
                )
            return found[number].edges

        guessing = hmm._dynamics.can_forget
        solve([n for n, slab in enumerate(slabs) if guessing or not slab.low], work)
        unfinished = []
        for n, slab in enumerate(slabs):
            if slab.low:
                windows[n] = windows[n]._replace(entry=edges(n - 1).leaving)
                guess = found.get(n)
                if not (isinstance(guess, Solution) and started_from(job, guess.edges, windows[n].entry)):
                    solve([n], forward or work)
                    unfinished += [n] * bool(forward)
            edges(n)
        solve(unfinished, work)
        for n in reversed(range(len(slabs))) if job.looks_back else ():
            if slabs[n].high < slabs[n].n_rows:
                windows[n] = windows[n]._replace(last=edges(n + 1).first)
                if not looked_back_rightly(edges(n), windows[n].last):
                    solve([n], work)
            edges(n)

        log_likelihoods = np.zeros(len(self.parts.offsets) - 1)
        for n, slab in enumerate(slabs):
            log_likelihoods[slab.sequences] += found[n].log_likelihoods
        return log_likelihoods, reduce(add, (found[n].total for n in range(len(slabs))), None), windows

    def log_likelihoods(self, hmm: HMM, impossible_ok: bool) -> Floats:
        return self.settle(hmm, partial(_score, impossible_ok), jobs.Job)[0]

    def score(self, hmm: HMM) -> float:
        return math.fsum(self.log_likelihoods(hmm, impossible_ok=False))

    def smoothed(self, hmm: HMM, work: Work) -> tuple[Floats, Any, list[Window]]:
        return self.settle(hmm, work, jobs.Smooth, partial(_score, False))

    def expect(self, hmm: HMM, with_emission: bool) -> Counts:
        counts: Counts = self.smoothed(hmm, partial(_expect, with_emission))[1]
        return counts

    def suited_to(self, family: Family) -> Corpus:
        def compact(family: Family, data: Data) -> Data:
            try:
                return data.with_values(family.compact(data.values))
            except StepError:  # the E-step meets the same value, and knows its place
                return data

        shared = opaque(family)
        self._hold([task(compact, shared, slab.data) for slab in self.slabs])
        return self

    def inspect(
        self, n_rows: int, witnesses: sampling.Witnesses, use: Callable[[sampling.Survey], Result]
    ) -> Result:
        parts = self.parts

        def scan(first_row: int, values: Values) -> sampling.Scan:
            try:
                return sampling.scan(values, witnesses)
            except StepError as error:
                raise error_at(parts.offsets, parts.several, first_row + error.step, error.problem) from None

        def survey(taken: list[Values], scans: list[Any]) -> Result:
            with alone():
                return use(sampling.assemble(parts.offsets, parts.several, n_rows, taken, scans, witnesses))

        def pieces(start: int, stop: int) -> list[Any]:
            return _pieces(
                [s.data for s in self.slabs], parts.bounds, [s.low for s in self.slabs], start, stop
            )

        scans = [task(scan, start, *pieces(start, stop)) for start, stop in pairwise(parts.bounds)]
        taken = [task(concatenate, pieces(*rows)) for rows in sampling.stretches(parts.bounds[-1], n_rows)]
        result: Result = compute([task(survey, taken, scans)])[0]
        return result
