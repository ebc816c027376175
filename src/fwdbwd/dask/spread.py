"""Data spread over workers, and the exact joins between its parts.

Each part holds a margin of its neighbours' rows, and is one piece to the engine's Joiner. Only models,
messages and statistics travel.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fwdbwd.dask.collections import as_parts
from fwdbwd.dask.tasks import compute, held, opaque, run_beside, task
from fwdbwd.data.design import Inputs
from fwdbwd.data.frames import Origin
from fwdbwd.data.reading import read
from fwdbwd.data.sequences import Offsets, Sequences, Window
from fwdbwd.data.values import Values, concatenate
from fwdbwd.data.wanted import Wanted
from fwdbwd.engine import jobs
from fwdbwd.engine.joiner import Collect, Joiner, Task
from fwdbwd.engine.joins import Solution
from fwdbwd.engine.outcome import Outcome
from fwdbwd.engine.pieces import Piece
from fwdbwd.engine.threads import alone
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.inference.core import Core
from fwdbwd.learning import sampling
from fwdbwd.learning.corpus import Corpus, Counts, LocalCorpus, Result, lagged
from fwdbwd.support.checks import Floats

MARGIN = 4096

Work = Callable[[Core, Sequences], Solution]
"""It reports an impossible row in its solution, as the row may be so only under a wrong guess."""


class Slab(NamedTuple):
    """A part's rows with their margins."""

    data: Any  # a delayed Sequences
    start: int  # its first row, counted over all the data
    piece: Piece  # the part's own rows, counted likewise

    def window(self, entry: Any = None, last: Any = None) -> Window:
        return Window(self.piece.start - self.start, self.piece.stop - self.start, entry, last)


def _slab_data(offsets: Offsets, weights: Floats | None, wanted: Wanted, *pieces: Values) -> Sequences:
    data = Sequences.of(concatenate(list(pieces)), offsets, None, weights)
    return read(data, wanted).replace(several=False)


def _rows(start: int, stop: int, held: Any) -> Values:
    values: Values = held.values if isinstance(held, Sequences) else held
    return values[start:stop]


def _pieces(sources: list[Any], bounds: Offsets, skipped: list[int], start: int, stop: int) -> list[Any]:
    """Rows start..stop, as a delayed piece from each source that has some after its skipped rows."""
    pieces = []
    for index in range(bounds.searchsorted(start, "right") - 1, bounds.searchsorted(stop)):
        low, high = np.clip([start, stop], *bounds[index : index + 2]) - bounds[index] + skipped[index]
        pieces.append(task(partial(_rows, low, high), sources[index]))
    return pieces


def in_window(work: Callable[[Core, Sequences], Any], model: Core, data: Sequences, window: Window) -> Any:
    """What a worker runs. Dask gives it a core, so it starts no threads of its own."""
    with alone():
        return work(model, data.replace(window=window))


def _or_refusal(work: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    """A refusal travels as a result, to be given its place in all the data."""
    try:
        return work(*arguments, **named)
    except StepError as error:
        return error


def _on_part(
    work: Callable[[LocalCorpus, int], Result], first_row: int, window: Window, data: Sequences
) -> Result:
    with alone():
        return work(LocalCorpus(data.replace(window=window)), first_row)


def _score(model: Core, data: Sequences) -> Solution:
    return model.solve(data, jobs.Job(), impossible_ok=True)


def _expect(with_emission: bool, model: Core, data: Sequences) -> Solution:
    return LocalCorpus(data).solve(model, with_emission, impossible_ok=True)


def _names_in(origin: Origin | None) -> Origin | None:
    """All that a worker needs of it, to name a sequence in an error."""
    return origin and Origin(by=origin.by, names=origin.names)


class _SlabJoiner(Joiner):
    def __init__(self, spread: "Spread", model: Core, work: Work, job: type[jobs.Job]) -> None:
        super().__init__(job, [slab.piece for slab in spread.slabs])
        self._spread = spread
        self._model = model
        self._work = work
        self._forward = _score if job.messages is jobs.Job.messages else work

    def run(self, tasks: list[Task], collect: Collect) -> None:
        slabs = [self._spread.slabs[each.piece.number] for each in tasks]
        calls = [
            partial(
                _or_refusal,
                in_window,
                self._work if each.finish else self._forward,
                self._model,
                window=slab.window(each.entry, each.last),
            )
            for each, slab in zip(tasks, slabs, strict=True)
        ]
        for each, slab, found in zip(tasks, slabs, self._spread.run_beside(calls, slabs), strict=True):
            impossible = None if found.first_impossible is None else slab.start + found.first_impossible
            collect(
                each,
                (
                    Outcome(found.log_likelihoods, impossible, **found.edges._asdict(), in_lanes=True),
                    found.total,
                ),
            )


class Spread(Corpus):
    def __init__(self, x: Any, by: Any, wanted: Wanted) -> None:
        parts = as_parts(x, by, wanted)
        self.whole = whole = parts.whole
        self.warnings = whole.origin.warnings if whole.origin else ()
        self.bounds = np.unique(parts.bounds)
        self.slabs: list[Slab] = []
        offsets = np.unique(whole.offsets)  # the engine takes no empty sequences
        weights = None if whole.weights is None else whole.weights[whole.lengths > 0]
        sources, reader = held(parts.values), opaque(wanted)
        for number, (start, stop) in enumerate(pairwise(self.bounds.tolist())):
            first, last = offsets.searchsorted(start, "right") - 1, offsets.searchsorted(stop)
            bounds = offsets[first : last + 1]
            low, high = max(start - MARGIN, bounds[0]), min(stop + MARGIN, bounds[-1])
            made = partial(
                _slab_data, bounds.clip(low, high) - low, None if weights is None else weights[first:last]
            )
            data = task(made, reader, *_pieces(sources, parts.bounds, [0] * len(sources), low, high))
            self.slabs.append(Slab(data, low, Piece(number, start, stop, bounds, start == low, stop == high)))
        self._hold([slab.data for slab in self.slabs])

    def _hold(self, tasks: list[Any]) -> None:
        self.slabs = [slab._replace(data=data) for slab, data in zip(self.slabs, held(tasks), strict=True)]

    def run_beside(self, calls: list[Any], slabs: list[Slab]) -> list[Any]:
        results = run_beside(calls, [slab.data for slab in slabs])
        for slab, found in zip(slabs, results, strict=True):
            if isinstance(found, StepError):
                raise self.whole.error_at(slab.start + found.step, found.problem)
        return results

    def settle(
        self, model: Core, work: Work, job: type[jobs.Job], impossible_ok: bool = False
    ) -> tuple[Floats, Any, list[Window]]:
        """Do the work on every part: the log-likelihoods, the total, and each part's true messages.

        job: the kind of job that the work does.
        """
        transition = model.transition
        if transition.varies and not transition.covariates:
            raise FwdbwdError("fwdbwd.dask takes one transition matrix, not one for each step")
        if model.dynamics.log_empty and not self.whole.lengths.all():
            raise FwdbwdError(
                "fwdbwd.dask takes no empty sequence for a model that can start and end in silence"
            )
        joiner = _SlabJoiner(self, model, work, job)
        if transition.varies or transition.constant.can_forget:
            joiner.run(list(map(Task, joiner.pieces)), joiner.keep)
        joiner.repair()
        row = joiner.first_impossible()
        if row is not None and not impossible_ok:
            slab = self.slabs[int(self.bounds.searchsorted(row, "right")) - 1]
            self.run_beside(
                [partial(model.refusal_of, row=row - slab.start, can_stop=transition.final is not None)],
                [slab],
            )
        log_likelihoods = np.zeros(len(self.whole))
        if self.slabs:
            log_likelihoods[self.whole.lengths > 0] = joiner.log_likelihoods()
        windows = [slab.window(*joiner.between_neighbours(slab.piece)[1:3]) for slab in self.slabs]
        return log_likelihoods, joiner.total, windows

    def log_likelihoods(self, model: Core, impossible_ok: bool) -> Floats:
        return self.settle(model, _score, jobs.Job, impossible_ok)[0]

    def score(self, model: Core) -> float:
        weights = self.whole.weights
        return math.fsum(
            self.log_likelihoods(model, impossible_ok=False) * (1 if weights is None else weights)
        )

    def expect(self, model: Core, with_emission: bool) -> Counts:
        counts: Counts = self.settle(model, partial(_expect, with_emission), jobs.Smooth)[1]
        return counts

    def with_lags(self, inputs: Inputs) -> Corpus:
        self._hold([task(partial(lagged, inputs), slab.data) for slab in self.slabs])
        return self

    def suited_to(self, model: Core) -> Corpus:
        def compact(model: Core, data: Sequences) -> Sequences:
            try:
                return model.worked_out(data)
            except StepError:  # the E-step meets the same value, and knows its place
                return data

        shared = opaque(model)
        self._hold([task(compact, shared, slab.data) for slab in self.slabs])
        return self

    @property
    def layout(self) -> Sequences:
        return self.whole

    def with_known(self, known: Any) -> "Spread":
        def given(own: Any, data: Sequences) -> Sequences:
            return data.replace(known=own[: len(data.values)])

        self.whole = self.whole.replace(known=known)
        own = (opaque(known[slab.start : slab.piece.stop + MARGIN]) for slab in self.slabs)
        self._hold([task(given, states, slab.data) for states, slab in zip(own, self.slabs, strict=True)])
        return self

    def _taken(self, stretches: list[tuple[int, int]]) -> list[Any]:
        sources = [slab.data for slab in self.slabs]
        skipped = [slab.window().low for slab in self.slabs]
        return [task(concatenate, _pieces(sources, self.bounds, skipped, *rows)) for rows in stretches]

    def take(self, stretches: list[tuple[int, int]]) -> list[Values]:
        return compute(self._taken(stretches))

    def by_part(self, work: Callable[[LocalCorpus, int], Result]) -> list[Result]:
        calls = [partial(_or_refusal, _on_part, work, slab.start, slab.window()) for slab in self.slabs]
        return self.run_beside(calls, self.slabs)

    def inspect(self, request: sampling.Request, use: Callable[[sampling.Survey], Result]) -> Result:
        whole = self.whole.replace(values=np.empty(0), origin=_names_in(self.whole.origin), known=None)

        def scan(first_row: int, window: Window, data: Sequences) -> sampling.Scan:
            try:
                return sampling.scan(request, data, window.low, window.high)
            except StepError as error:
                raise whole.error_at(first_row + error.step, error.problem) from None

        def survey(known: Any, taken: list[Values], scans: list[Any]) -> Result:
            with alone():
                return use(sampling.assemble(request, whole.replace(known=known), taken, scans))

        scans = [task(partial(scan, slab.start, slab.window()), slab.data) for slab in self.slabs]
        taken = self._taken(sampling.stretches(self.n_rows, request.n_rows))
        result: Result = compute([task(survey, opaque(self.whole.known), taken, scans)])[0]
        return result
