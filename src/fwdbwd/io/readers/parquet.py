"""Parquet as tables of typed columns."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from fwdbwd.io.readers.request import Tables

_BATCH_CELLS = 1 << 20


class ParquetTables(Tables):
    def __init__(self, stream: Any) -> None:
        from pyarrow import parquet

        self._file = parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)

    def tables(self) -> Iterator[pa.Table]:
        for batch in self._file.iter_batches(
            max(_BATCH_CELLS // len(self._file.schema), 1000), use_threads=False
        ):
            yield pa.table(batch.columns, batch.column_names)
