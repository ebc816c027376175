"""A NumPy .npy file as a table. Nothing in it is ever unpickled."""

from collections.abc import Iterator
from tokenize import TokenError
from typing import Any

import numpy as np
import pyarrow as pa

from fwdbwd.errors import FwdbwdError
from fwdbwd.io.readers.request import Tables

_BATCH_CELLS = 1 << 20


def _mapped(stream: Any) -> Any:
    npy = np.lib.format
    try:
        version = npy.read_magic(stream)[0]
        shape, by_column, dtype = (npy.read_array_header_2_0 if version > 1 else npy.read_array_header_1_0)(
            stream
        )
        if version > 2 and dtype.names:  # which differs from 2 only in having its names in UTF-8
            dtype.names = tuple(name.encode("latin-1").decode() for name in dtype.names)
        if not dtype.hasobject:
            return np.memmap(stream, dtype, "r", stream.tell(), shape, "F" if by_column else "C")
    except (ValueError, OverflowError, TokenError) as error:
        raise FwdbwdError(f"it is not a whole .npy file: {error}") from None
    raise FwdbwdError("it holds pickled objects, which could run code; save numbers or strings")


def _for_arrow(dtype: Any) -> Any:
    """Arrow has only this machine's byte order, and no unit of time above a second but the day of a date."""
    is_coarse = dtype.kind in "mM" and np.datetime_data(dtype)[0] in tuple("YMWDhm") and dtype != "M8[D]"
    return f"{dtype.kind}8[s]" if is_coarse else dtype.newbyteorder("=")


class NpyTables(Tables):
    """Time runs down the first axis. Columns go by number, or by name in a structured array."""

    def __init__(self, stream: Any) -> None:
        array = _mapped(stream)
        self.header = bool(array.dtype.names)
        if self.header:
            self._columns = {name: array[name] for name in array.dtype.names}
        elif array.ndim == 2:
            self._columns = {str(number + 1): column for number, column in enumerate(array.T)}
        else:
            self._columns = {"1": array}
        if {column.ndim for column in self._columns.values()} != {1}:
            raise FwdbwdError(f"its shape is {array.shape}; it must be (steps,) or (steps, columns)")
        if any(column.dtype.kind == "c" for column in self._columns.values()):
            raise FwdbwdError("it holds complex numbers; save their parts as columns")
        self._n_rows = len(array)

    def tables(self) -> Iterator[pa.Table]:
        size = max(_BATCH_CELLS // len(self._columns), 1)
        for start in range(0, self._n_rows, size):
            parts = (column[start : start + size] for column in self._columns.values())
            native = [np.array(part, _for_arrow(part.dtype)) for part in parts]
            yield pa.table([pa.array(part, from_pandas=True) for part in native], list(self._columns))
