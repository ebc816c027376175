"""An array in a temporary file, for data and results that may be larger than memory."""

import math
import tempfile
import threading
import weakref
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


class DiskArray:
    """Rows are read and written by slices or index arrays, and none stays in this process's memory."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)
        self._row_bytes = math.prod(shape[1:]) * self.dtype.itemsize
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file.truncate(shape[0] * self._row_bytes)

    def __len__(self) -> int:
        return self.shape[0]

    def _mapped(self) -> NDArray[Any]:
        with self._lock:
            self._file.flush()
            return np.memmap(self._file, self.dtype, "r+", shape=self.shape)

    def __getitem__(self, rows: Any) -> NDArray[Any]:
        if not isinstance(rows, slice):
            return np.array(self._mapped()[rows])
        start, stop, _ = rows.indices(len(self))
        values = np.empty((max(stop - start, 0), *self.shape[1:]), self.dtype)
        with self._lock:
            self._file.seek(start * self._row_bytes)
            self._file.readinto(values.reshape(-1).view(np.uint8).data)
        return values

    def __setitem__(self, rows: Any, values: NDArray[Any]) -> None:
        if not isinstance(rows, slice):
            self._mapped()[rows] = values
            return
        content = np.ascontiguousarray(values, self.dtype).reshape(-1).view(np.uint8).data
        with self._lock:
            self._file.seek(rows.start * self._row_bytes)
            self._file.write(content)

    def append(self, values: NDArray[Any]) -> None:
        self[len(self) :] = values
        self.shape = (len(self) + len(values), *self.shape[1:])
