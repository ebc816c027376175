"""A few numbers that differ if the observations of two fits do, wherever the data lies."""

from functools import partial
from typing import Any

import numpy as np

from fwdbwd.data.design import design_matrix
from fwdbwd.data.sequences import Offsets
from fwdbwd.data.values import Columns, are_numbers, as_array, as_numbers
from fwdbwd.inference.core import Core
from fwdbwd.learning.corpus import Corpus, LocalCorpus
from fwdbwd.support.checks import Floats

_ROWS_AT_ONCE = 1 << 18


def _hashes(cells: Any) -> Any:
    """A number is the same whatever its type, and so are all missing values."""
    from pandas.util import hash_array

    if are_numbers(cells):
        numbers = as_numbers(cells, 1)[:, 0]
        return hash_array(np.where(np.isnan(numbers), np.inf, numbers + 0.0))
    return hash_array(np.array([repr(cell) if cell == cell else "None" for cell in cells.tolist()], object))  # noqa: PLR0124


def _sums(model: Core, offsets: Offsets, part: LocalCorpus, first_row: int) -> list[tuple[Any, Any]]:
    """For stretches of the part: the sequences there, and a sum for each of them and each column."""
    data, found = part.data, []
    low, high = data.window[:2] if data.window else (0, len(data.values))
    for start in range(low, high, _ROWS_AT_ONCE):
        rows = slice(start, min(start + _ROWS_AT_ONCE, high))
        values = data.values[rows]
        arrays = map(as_array, values.columns.values() if isinstance(values, Columns) else [values])
        columns = [column for array in arrays for column in array.reshape(len(array), -1).T]
        if model.transition.scores_times:
            columns.append(design_matrix(values, model.transition.inputs[:1], len(values))[:, 0].round(9))
        places = first_row + np.arange(rows.start, rows.stop)
        sequences = offsets.searchsorted(places, "right") - 1
        steps = _hashes(places - offsets[sequences])
        mixed = np.column_stack([_hashes((_hashes(column) ^ steps) >> 11) for column in columns])
        if data.known is not None:  # a column for each state, since fits may number them otherwise
            is_known = data.known[rows, None] == np.arange(model.n_states)
            mixed = np.column_stack([mixed, steps[:, None] * is_known])
        distinct, firsts = np.unique(sequences, return_index=True)
        found.append((distinct, np.add.reduceat(mixed, firsts)))
    return found


def fingerprint(model: Core, corpus: Corpus) -> Floats:
    """A number for each column. Neither the order of the columns nor that of the sequences counts."""
    layout = corpus.layout
    found = [each for part in corpus.by_part(partial(_sums, model, layout.offsets)) for each in part]
    sums = np.zeros((len(layout), found[0][1].shape[1]), np.uint64)
    for sequences, own in found:
        sums[sequences] += own
    weights = np.ones(len(layout)) if layout.weights is None else layout.weights
    return np.sort(weights @ (sums[:, sums.any(axis=0)] / 2.0**64))
