"""A Parquet file, or a folder of them, as tables of typed columns."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from fwdbwd.errors import FwdbwdError
from fwdbwd.io.readers.cells import is_written_integer
from fwdbwd.io.readers.request import Tables

_BATCH_CELLS = 1 << 20
_NO_KEY = "__HIVE_DEFAULT_PARTITION__"
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")  # as pandas and Dask store one


def _natural(path: Path) -> list[Any]:
    """A key by which part.2 comes before part.10."""
    pieces = re.split(r"([0-9]+)", path.as_posix())
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]


def _parts(folder: Path) -> list[Path]:
    """The folder's files, relative to it. Names that start with _ or . are bookkeeping."""
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    parts = [path for path in found if not any(name.startswith(("_", ".")) for name in path.parts)]
    if not parts:
        raise FwdbwdError("it is a folder with no Parquet files")
    for part in parts:
        with (folder / part).open("rb") as file:
            if file.read(4) != b"PAR1":
                raise FwdbwdError(f"a folder must hold only Parquet files, and {part} is not one")
    return sorted(parts, key=_natural)


def _hive_keys(parts: list[Path]) -> dict[str, Any]:
    """For each key in folder names such as year=2024, its value in each part."""
    pairs = [dict(unquote(name).split("=", 1) for name in part.parent.parts if "=" in name) for part in parts]
    keys = {}
    for key in dict.fromkeys(key for found in pairs for key in found):
        texts = [None if found.get(key) == _NO_KEY else found.get(key) for found in pairs]
        whole = all(is_written_integer(text) for text in texts if text is not None)
        keys[key] = pa.array(texts, pa.string()).cast(pa.int64() if whole else pa.string())
    return keys


def _schema_of(file: Any) -> pa.Schema:
    from pyarrow import parquet

    schema = parquet.read_schema(file)
    if not any((field.metadata or {}).get(b"ARROW:extension:name") == b"pandas.period" for field in schema):
        return schema
    import pandas as pd

    pa.array(pd.array([], "period[D]"))  # teaches Arrow the type
    return parquet.read_schema(file)


class ParquetTables(Tables):
    def __init__(self, origin: Any) -> None:
        """origin: an open file, or the path of a folder."""
        parts = _parts(origin) if isinstance(origin, Path) else []
        self._files = [origin / part for part in parts] or [origin]
        schemas = [_schema_of(file) for file in self._files]
        schema = pa.unify_schemas(schemas, promote_options="permissive") if parts else schemas[0]
        self._stored = schema.remove_metadata()
        self._keys = {key: cells for key, cells in _hive_keys(parts).items() if key not in schema.names}
        index = (schema.pandas_metadata or {}).get("index_columns", ())
        self.index = [place for place, name in enumerate(schema.names) if name in index]
        self.ignored = [  # such row numbers start again in each part
            place
            for place in self.index
            if _UNNAMED_INDEX.fullmatch(schema.names[place]) and pa.types.is_integer(schema.types[place])
        ]

    def _conformed(self, batch: Any) -> list[Any]:
        """The columns of one part, with the types that all parts share."""
        if batch.schema.equals(self._stored):
            return list(batch.columns)
        return [
            batch[field.name].cast(field.type)
            if field.name in batch.column_names
            else pa.nulls(len(batch), field.type)
            for field in self._stored
        ]

    def tables(self) -> Iterator[pa.Table]:
        from pyarrow import parquet

        size = max(_BATCH_CELLS // max(len(self._stored), 1), 1000)
        for number, file in enumerate(self._files):
            with parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as part:
                for batch in part.iter_batches(size, use_threads=False):
                    keys = [pa.repeat(cells[number], len(batch)) for cells in self._keys.values()]
                    yield pa.table([*self._conformed(batch), *keys], [*self._stored.names, *self._keys])
