"""Filtering a pipe: each row is answered as it arrives."""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from fwdbwd.cli import inputs, output, tables
from fwdbwd.data.clocks import Timeline
from fwdbwd.data.values import Columns, as_array
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.inference.stream import Stream
from fwdbwd.io.readers.dataset import refuse_disorder
from fwdbwd.io.readers.files import Input
from fwdbwd.io.readers.source import Batch, Source
from fwdbwd.model import HMM

_EARLY_ROWS = 20  # until so many have arrived, the clock is looked for anew


def _filtered(hmm: HMM, batch: Batch, streams: dict[int, Stream], source: Source, first_row: int) -> Any:
    values, probs = batch.values, np.empty((len(batch.values), hmm.n_states))
    if names := inputs.own_columns(hmm):
        values = Columns(dict(zip(names, values.columns.values(), strict=True)))
    # Only these rows' own dates are read, and not all that the pipe has had.
    values = Columns(
        values.columns
        | {name: as_array(values.columns[name]) for name in hmm.covariates if name in values.columns}
    )
    sequences = np.zeros(len(values), int) if batch.sequences is None else batch.sequences
    order = np.argsort(sequences, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(sequences[order])) + 1):
        stream = streams[sequences[rows[0]]]
        try:
            probs[rows] = stream.update(values[rows])
        except StepError as error:
            place = source.place(
                first_row + rows[error.step - stream.n_steps], sequences[rows[0]], error.step
            )
            raise FwdbwdError(f"{place}: {error.problem}") from None
    return probs


class _ClockWatch:
    """Follows the clock of a pipe, whose first rows may be too few to show that it has one."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._early: list[Batch] = []
        self._timeline: Timeline | None = None
        self._said: set[str] = set()

    def add(self, batch: Batch, n_earlier: int) -> None:
        plan = self._source.plan
        if plan is None:
            return
        table = batch.table
        sequences = batch.sequences
        if n_earlier < _EARLY_ROWS:
            self._early.append(batch)
            table = pa.concat_tables([early.table for early in self._early])
            if sequences is not None:
                sequences = np.concatenate([early.sequences for early in self._early])
            if n_earlier or len(table) < _EARLY_ROWS:
                plan.look_again(table, sequences)
            self._timeline = Timeline(plan.clock) if plan.clock else None
        if self._timeline is None:
            return
        self._timeline.add(plan.time_cells(table), sequences)
        refuse_disorder(self._source, self._timeline)
        found = self._timeline.findings
        kinds = [kind for kind, count in (("hole", found.n_holes), ("repeat", found.n_repeats)) if count]
        for kind, warning in zip(kinds, self._timeline.warnings(), strict=True):
            if kind not in self._said:
                self._said.add(kind)
                output.note(warning)


def filter_pipe(arguments: Namespace, hmm: HMM, pipe: Input) -> None:
    request = replace(inputs.request_for(hmm, arguments), live=True)
    streams: dict[int, Stream] = defaultdict(partial(hmm.stream, 0))

    def answers() -> Iterator[pa.Table]:
        n_rows = 0
        with pipe.source(request) as source:
            watch = _ClockWatch(source)
            for batch in source.batches():
                if not n_rows:
                    output.note(*source.notes)
                if not request.keep_order:
                    watch.add(batch, n_rows)
                yield tables.probabilities(hmm, batch.table, _filtered(hmm, batch, streams, source, n_rows))
                n_rows += len(batch.values)
            if not n_rows:
                raise FwdbwdError("it has no data")

    output.write_tables(arguments, answers(), salvage=True)
