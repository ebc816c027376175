"""Counts and binary rows repeat, so an emission need work out each distinct one only once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.design import Inputs, design_matrix
from fwdbwd.data.lags import spelt_out
from fwdbwd.data.values import Coded, Columns, Kept, Values
from fwdbwd.engine.scratch import flat
from fwdbwd.errors import StepError
from fwdbwd.kernels.distinct import number_rows
from fwdbwd.kernels.tiles import add_tile
from fwdbwd.support.checks import Floats

_FEWEST_ROWS = 256
_MOST_CELLS = 1 << 27  # more may lie on disk, and their codes would fill the memory
_MOST_DISTINCT = 1 << 13
_LEAST_REPEATS = 4
MOST_INPUTS = 1 << 22  # rows times inputs, which are all in memory for a moment


class Repeats(NamedTuple):
    distinct: Values  # in the order in which they first occur
    firsts: NDArray[np.intp]  # their rows
    codes: NDArray[np.intp]

    def evidence(self, evidence_of: Callable[[Values], Floats]) -> Floats:
        try:
            return np.require(evidence_of(self.distinct), requirements=["C", "W"])
        except StepError as error:
            raise StepError(error.problem, self.firsts[error.step]) from None

    def totals(self, rows: slice, weights: Floats) -> Floats:
        """A tile of weights for some rows, summed for each distinct one."""
        totals = np.zeros((len(self.firsts), weights.shape[1]))
        add_tile(weights, self.codes[rows], totals)
        return totals


def _as_integers(x: Values) -> NDArray[Any] | None:
    """An array with a row for each step, in which equal numbers mean equal values."""
    if isinstance(x, Columns):
        columns = [_as_integers(column) for column in x.columns.values()]
        arrays = [column for column in columns if column is not None]
        if len(arrays) < len(columns):
            return None
        return arrays[0] if len(arrays) == 1 else np.hstack(arrays, dtype=np.int64)
    x = x.codes if isinstance(x, Coded) else x
    if (
        not isinstance(x, np.ndarray)
        or x.dtype.kind not in "biuf"
        or x.itemsize > 8
        or not 0 < x.size < _MOST_CELLS
    ):
        return None
    return x.reshape(len(x), -1).view(f"i{x.itemsize}")


def repeats_in(x: Values, inputs: Inputs = ()) -> Repeats | None:
    """If its rows, with these inputs, repeat enough to gain by."""
    if len(x) < _FEWEST_ROWS or len(x) * len(inputs) > MOST_INPUTS or (cells := _as_integers(x)) is None:
        return None
    if inputs and isinstance(x, Columns):
        cells = np.hstack([cells, design_matrix(x, spelt_out(inputs, x), len(x)).view(np.int64)])
    room = len(x) if inputs else len(x) // _LEAST_REPEATS  # rows with inputs gain by being Kept alone
    firsts = np.empty(min(room, _MOST_DISTINCT), np.intp)
    slots = np.full(2 << len(firsts).bit_length(), -1, np.int32)
    codes = np.empty(len(x), np.intp)
    count = number_rows(flat(cells), cells.shape[1], slots, firsts, codes)
    if count < 0:
        return None
    firsts = firsts[:count]
    if not isinstance(x, Columns):
        return Repeats(x[firsts], firsts, codes)
    distinct = Columns(x.columns, x.inputs if inputs else {})[firsts]
    return Repeats(Kept(distinct.columns, distinct.inputs), firsts, codes)
