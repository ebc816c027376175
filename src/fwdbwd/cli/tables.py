"""The tables that the command prints."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from fwdbwd.data.sequences import offsets_of
from fwdbwd.data.values import Columns, as_array
from fwdbwd.inference.prediction import Prediction
from fwdbwd.inference.results import Path, Simulation
from fwdbwd.io.readers.dataset import Dataset
from fwdbwd.io.readers.order import Places
from fwdbwd.learning.backtest import Backtest
from fwdbwd.learning.selection import Selection
from fwdbwd.model import HMM
from fwdbwd.support.checks import Floats

_BATCH_CELLS = 1 << 20


def named(names: Any, indices: Any) -> Any:
    return pa.DictionaryArray.from_arrays(np.asarray(indices, np.int32), [str(name) for name in names])


def beside(table: pa.Table, results: dict[str, Any]) -> pa.Table:
    """The table with further columns. One of its own that has such a name gives way, as input_NAME."""
    taken, fields, added = {*results, *table.column_names}, [], pa.table(results)
    for field in table.schema:
        name = field.name
        while field.name in results and name in taken:
            name = f"input_{name}"
        fields.append(field.with_name(name))
    return pa.table([*table.columns, *added.columns], schema=pa.schema([*fields, *added.schema]))


def by_sequence(dataset: Dataset, sequences: Any, results: dict[str, Any]) -> pa.Table:
    source = dataset.source
    return beside(source.keys().take(np.asarray(sequences)) if source.by else pa.table({}), results)


def scores(dataset: Dataset, log_likelihoods: Floats) -> pa.Table:
    return by_sequence(dataset, range(len(log_likelihoods)), {"log_likelihood": log_likelihoods})


def slices(dataset: Dataset, n_columns: int) -> Iterator[tuple[pa.Table, Places]]:
    """The file's rows and their places in x, few enough at a time to put n_columns beside them."""
    size = max(_BATCH_CELLS // n_columns, 1)
    for batch, places in dataset.batches():
        for start in range(0, len(batch.table), size):
            table = batch.table.slice(start, size)
            if isinstance(places, slice):
                yield table, slice(places.start + start, places.start + start + len(table))
            else:
                yield table, places[start : start + size]


def probabilities(
    hmm: HMM, table: pa.Table, probs: Floats, others: dict[str, Floats] | None = None
) -> pa.Table:
    columns = {f"p_{state}": column for state, column in zip(hmm.states, probs.T, strict=True)}
    columns |= {name: pa.array(column, mask=np.isnan(column)) for name, column in (others or {}).items()}
    return beside(table, {"state": named(hmm.states, probs.argmax(axis=1)), **columns})


def states(hmm: HMM, table: pa.Table, path: Path) -> pa.Table:
    return beside(table, {"state": named(hmm.states, path)})


def _times_ahead(dataset: Dataset, n_steps: int) -> dict[str, Any]:
    from fwdbwd.data.calendars import LOOKED_AT, carried_on

    if len(dataset.source.times) != 1 or not np.diff(dataset.offsets).all():
        return {}
    (column,) = dataset.source.times
    lengths = np.diff(dataset.offsets).clip(max=LOOKED_AT)
    offsets = offsets_of(lengths)
    ranks = np.arange(offsets[-1]) + np.repeat(dataset.offsets[1:] - offsets[1:], lengths)
    cells = dataset.cells(column, ranks)
    if pa.types.is_string(cells.type):
        for kind in pa.int64(), pa.float64():
            with suppress(pa.ArrowInvalid):
                cells = cells.cast(kind)
                break
    times = carried_on(cells.to_pandas().array, offsets, n_steps, is_index=False)
    return {} if times is None else {dataset.source.headings[column] or "index": times.astype(str).tolist()}


def forecast(hmm: HMM, dataset: Dataset, ahead: Prediction, future: Columns | None) -> pa.Table:
    sequences, steps = np.divmod(np.arange(len(ahead.probs)), len(ahead.probs) // len(dataset.x))
    time = hmm.core.wanted.time
    if future and time is not None:
        times = {str(time): pa.array(as_array(future.columns[time]))}
    else:
        times = _times_ahead(dataset, steps[-1] + 1)
    table = by_sequence(dataset, sequences, {"ahead": steps + 1} | times)
    return probabilities(hmm, table, ahead.probs, ahead.observation_columns())


def simulation(hmm: HMM, drawn: Simulation, covariates: Columns | None) -> pa.Table:
    observations = drawn.observations
    columns = list(observations.values() if isinstance(observations, dict) else np.atleast_2d(observations.T))
    names = ["x"] if len(columns) == 1 else [f"x{number + 1}" for number in range(len(columns))]
    names = [str(name) for name in hmm.data_columns or names]
    cells = [column if column.dtype.kind in "iuf" else list(map(str, column)) for column in columns]
    for name, column in covariates.columns.items() if covariates else ():
        cells, names = [*cells, pa.array(as_array(column))], [*names, str(name)]
    return beside(pa.table(cells, names), {"state": named(hmm.states, drawn.states)})


def selection(fits: Selection) -> pa.Table:
    names = "n_parameters", "log_likelihood", "aic", "bic", "converged", "degenerate"
    measures = {name: [getattr(fit, name) for fit in fits] for name in names}
    keys = zip(("n_states", "n_clusters"), np.reshape(list(fits.fits), (len(fits), -1)).T, strict=False)
    return pa.table({**dict(keys), **measures, "best": [fit is fits.best for fit in fits]})


def backtest(result: Backtest, table: pa.Table, places: Places) -> pa.Table:
    """What was not predicted is left empty."""
    path, columns = result.path[places], result.columns()
    del columns["state"]
    states = pa.DictionaryArray.from_arrays(
        pa.array(path, pa.int32(), mask=path < 0), list(map(str, result.layout.states))
    )
    return beside(
        table,
        {"state": states}
        | {name: pa.array(each[places], from_pandas=True) for name, each in columns.items()},
    )
