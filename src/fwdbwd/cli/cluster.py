"""Running a verb on a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fwdbwd.errors import FwdbwdError
from fwdbwd.support.disk import DiskArray

_BLOCKS_AT_ONCE = 8


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    import fwdbwd.dask  # noqa: F401 (explains what to do without Dask)

    from distributed import Client  # isort: skip

    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise FwdbwdError(f"cannot reach the scheduler at {address}: {error}") from None
    with client:
        yield


def store(array: Any, out: DiskArray) -> None:
    """Copy a Dask array here, a few blocks at a time."""
    start = 0
    for first in range(0, array.numblocks[0], _BLOCKS_AT_ONCE):
        rows = array.blocks[first : first + _BLOCKS_AT_ONCE].compute()
        out[start : start + len(rows)] = rows
        start += len(rows)
