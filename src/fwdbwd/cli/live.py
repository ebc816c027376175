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
from fwdbwd.data.chronology import Chronology
from fwdbwd.data.values import Columns
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.inference.stream import Stream
from fwdbwd.io.readers.dataset import refuse_disorder
from fwdbwd.io.readers.files import open_source
from fwdbwd.io.readers.request import Batch, Source
from fwdbwd.model import HMM


def _filtered(hmm: HMM, batch: Batch, streams: dict[int, Stream], source: Source, first_row: int) -> Any:
    values, probs = batch.values, np.empty((len(batch.values), hmm.n_states))
    if names := inputs.own_columns(hmm):
        values = Columns(dict(zip(names, values.columns.values(), strict=True)))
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


def filter_pipe(arguments: Namespace, hmm: HMM, pipe: Any) -> None:
    request = replace(inputs.request_for(hmm, arguments), live=True)
    label = "standard input" if arguments.data == "-" else arguments.data
    streams: dict[int, Stream] = defaultdict(partial(hmm.stream, 0))

    def answers() -> Iterator[pa.Table]:
        chronology, n_rows = Chronology(), 0
        with open_source(pipe, label, request) as source:
            for batch in source.batches():
                if not n_rows:
                    output.note_columns(source)
                if source.times and not request.keep_order:
                    chronology.add(batch.table.select(source.times).columns, batch.sequences)
                    if chronology.first_fall is not None:
                        refuse_disorder(source, chronology.first_fall)
                yield tables.probabilities(hmm, batch.table, _filtered(hmm, batch, streams, source, n_rows))
                n_rows += len(batch.values)
            if not n_rows:
                raise FwdbwdError("it has no data")

    output.write_tables(arguments, answers(), salvage=True)
