"""An array in a temporary file, for data and results that may be larger than memory."""

import errno
import math
import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fwdbwd.errors import FwdbwdError


@contextmanager
def naming_the_folder() -> Iterator[None]:
    """For work on a temporary file, whose failure would otherwise be blamed on the user's own files."""
    try:
        yield
    except OSError as error:
        raise FwdbwdError(
            f"cannot write a temporary file in {tempfile.tempdir or 'any usual folder'}: "
            f"{error.strerror or error}; set TMPDIR to a folder with more room"
        ) from None


@contextmanager
def temporary_file() -> Iterator[Any]:
    with naming_the_folder():
        file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        yield file
    finally:
        with suppress(OSError):  # closing tries once more to write what did not fit
            file.close()


def _reserve(file: Any, n_bytes: int) -> None:
    """A mapped write that finds the disk full kills the process, so the room is claimed beforehand."""
    try:
        os.posix_fallocate(file.fileno(), 0, n_bytes)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # others say that this file system cannot reserve
            raise


class DiskArray:
    """Rows are read and written by slices or index arrays, and none stays in this process's memory."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)
        self._row_bytes = math.prod(shape[1:]) * self.dtype.itemsize
        self._lock = threading.Lock()
        cleanup = ExitStack()
        self._file = cleanup.enter_context(temporary_file())
        weakref.finalize(self, cleanup.close)
        n_bytes = shape[0] * self._row_bytes
        with naming_the_folder():
            self._file.truncate(n_bytes)
            if n_bytes and hasattr(os, "posix_fallocate"):
                _reserve(self._file, n_bytes)

    def __len__(self) -> int:
        return self.shape[0]

    def _mapped(self) -> NDArray[Any]:
        with self._lock:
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
        with self._lock, naming_the_folder():
            self._file.seek(rows.start * self._row_bytes)
            self._file.write(content)
            self._file.flush()

    def append(self, values: NDArray[Any]) -> None:
        self[len(self) :] = values
        self.shape = (len(self) + len(values), *self.shape[1:])
