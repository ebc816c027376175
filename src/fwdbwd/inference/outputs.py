"""The arrays that results are written to."""

import math
from typing import Any, Protocol

import numpy as np

from fwdbwd.data.sequences import Sequences
from fwdbwd.data.values import shares_memory
from fwdbwd.errors import FwdbwdError
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats


class Output(Protocol):
    """Anything with a shape and a dtype that takes slices of rows, as a memory-mapped array does."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> Any: ...

    def __setitem__(self, rows: Any, values: Any, /) -> None: ...


def check_output(out: Any, shape: tuple[int, ...], n_states: int | None) -> None:
    if getattr(out, "shape", None) != shape:
        checks.wrong_shape("out", getattr(out, "shape", ()), shape, "like the result")
    kind = np.dtype(out.dtype)
    if n_states is None and kind.kind != "f":
        raise FwdbwdError(f"out holds {kind}, which cannot hold probabilities")
    if n_states is not None and not (kind.kind in "iu" and np.iinfo(kind).max >= n_states - 1):
        raise FwdbwdError(f"out holds {kind}, which cannot hold the states")
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise FwdbwdError("out must be writeable")


def output_array(out: Any, data: Sequences, row_shape: tuple[int, ...], n_states: int | None = None) -> Any:
    """An array for a result: of floats, or of indices if n_states is given."""
    shape = len(data.values), *row_shape
    if out is None:
        if (size := 8 * math.prod(shape)) > 1 << 28:
            checks.fits_in_memory(f"a result of shape {shape}", size, "pass a memory-mapped array as out=")
        return np.empty(shape, np.float64 if n_states is None else np.intp)
    check_output(out, shape, n_states)
    if isinstance(out, np.ndarray) and shares_memory(data.values, out):
        raise FwdbwdError("out must be apart from x")
    return out


class LastRows:
    """An output that keeps only the last row of each sequence."""

    def __init__(self, data: Sequences, n_states: int) -> None:
        self._rows = data.last_rows
        self.probs = np.empty((len(self._rows), n_states))

    def __setitem__(self, rows: slice, probs: Floats) -> None:
        low, high = self._rows.searchsorted((rows.start, rows.stop))
        self.probs[low:high] = probs[self._rows[low:high] - rows.start]
