"""The tables that the command prints."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from fwdbwd.checks import Floats
from fwdbwd.learning.result import Selection
from fwdbwd.model import HMM
from fwdbwd.readers.dataset import Dataset
from fwdbwd.results import Path, Simulation


def _named(names: Any, indices: Any) -> Any:
    return pa.DictionaryArray.from_arrays(np.asarray(indices, np.int32), [str(name) for name in names])


def beside(table: pa.Table, results: dict[str, Any]) -> pa.Table:
    """The table with further columns. One of its own that has such a name gives way, as input_NAME."""
    taken, headings = {*results, *table.column_names}, []
    for heading in table.column_names:
        if heading in results:
            while heading in taken:
                heading = f"input_{heading}"
        headings.append(heading)
    return pa.table([*table.columns, *results.values()], [*headings, *results])


def _by_sequence(dataset: Dataset, sequences: Any, results: dict[str, Any]) -> pa.Table:
    source = dataset.source
    return beside(
        pa.table({} if source.by is None else {source.by: _named(source.names, sequences)}), results
    )


def scores(dataset: Dataset, log_likelihoods: Floats) -> pa.Table:
    return _by_sequence(dataset, range(len(log_likelihoods)), {"log_likelihood": log_likelihoods})


def probabilities(hmm: HMM, table: pa.Table, probs: Floats) -> pa.Table:
    columns = {f"p_{state}": column for state, column in zip(hmm.states, probs.T, strict=True)}
    return beside(table, {"state": _named(hmm.states, probs.argmax(axis=1)), **columns})


def states(hmm: HMM, dataset: Dataset, path: Path) -> Iterator[pa.Table]:
    for table, (part,) in dataset.with_results(path):
        yield beside(table, {"state": _named(hmm.states, part)})


def segments(hmm: HMM, dataset: Dataset, path: Path) -> pa.Table:
    """Runs of one state. Positions count from 1 within each sequence, and include the end."""
    offsets = dataset.x.offsets
    bounds = np.union1d(np.flatnonzero(path[1:] != path[:-1]) + 1, offsets)
    sequences = np.searchsorted(offsets, bounds[:-1], side="right") - 1
    starts, lengths = bounds[:-1] - offsets[sequences], np.diff(bounds)
    runs = {"start": starts + 1, "end": starts + lengths, "length": lengths}
    return _by_sequence(dataset, sequences, runs | {"state": _named(hmm.states, path[bounds[:-1]])})


def simulation(hmm: HMM, drawn: Simulation) -> pa.Table:
    observations = drawn.observations
    columns = list(observations.values() if isinstance(observations, dict) else np.atleast_2d(observations.T))
    names = ["x"] if len(columns) == 1 else [f"x{number + 1}" for number in range(len(columns))]
    names = [str(name) for name in hmm.data_columns or names]
    cells = [column if column.dtype.kind in "iuf" else list(map(str, column)) for column in columns]
    return beside(pa.table(cells, names), {"state": _named(hmm.states, drawn.states)})


def selection(fits: Selection) -> pa.Table:
    names = "n_parameters", "log_likelihood", "aic", "bic", "converged", "degenerate"
    measures = {name: [getattr(fit, name) for fit in fits] for name in names}
    return pa.table({"n_states": list(fits.fits), **measures, "best": [fit is fits.best for fit in fits]})
