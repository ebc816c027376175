"""Where results and messages go."""

import gzip
import shutil
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import pyarrow as pa

from fwdbwd.errors import FwdbwdError
from fwdbwd.io.readers.choice import listed
from fwdbwd.io.readers.dataset import Dataset
from fwdbwd.io.readers.request import Source
from fwdbwd.io.writers import WRITERS
from fwdbwd.support.atomic import replacing
from fwdbwd.support.checks import show


def note(message: str) -> None:
    print(f"fwdbwd: {message}", file=sys.stderr, flush=True)


def note_columns(source: Source) -> None:
    if source.chosen:
        note(f"took the data from the column headed {listed(list(source.chosen))}")


def note_choices(dataset: Dataset) -> None:
    note_columns(dataset.source)
    if dataset.order_unknown:
        note(
            f"could not read the dates in {show(dataset.source.time_heading)}, and took the rows as they came"
        )
    if dataset.reversed:
        note(f"column {show(dataset.source.time_heading)} runs backwards, so the last row was read first")


def unused_name(path: str) -> str:
    """Unfinished work never takes the place of a file."""
    name = Path(path)
    while name.exists():
        stem, dot, endings = name.name.partition(".")
        name = name.with_name(f"{stem}.unfinished{dot}{endings}")
    return str(name)


@contextmanager
def opened(path: str | None, may_compress: bool = False, salvage: bool = False) -> Iterator[Any]:
    """salvage: keep what was written before Ctrl-C, as its input cannot be read again."""
    if path is None or path == "-":
        yield sys.stdout.buffer
        return
    compressed = may_compress and path.lower().endswith(".gz")
    with replacing(path) as draft:
        try:
            with (
                draft.open("wb") as file,
                gzip.GzipFile("", "wb", 4, file) if compressed else nullcontext(file) as stream,
            ):
                yield stream
        except KeyboardInterrupt:
            if salvage and draft.is_file():
                note(f"interrupted; the rows so far are in {shutil.move(draft, unused_name(path))}")
            raise


def write_text(path: str | None, text: str) -> None:
    with opened(path) as file:
        file.write(f"{text}\n".encode(errors="backslashreplace"))


def table_format(arguments: Namespace) -> str:
    suffix = Path((arguments.output or "").lower().removesuffix(".gz")).suffix[1:]
    if not arguments.format and suffix in ("xlsx", "xls", "ods"):
        raise FwdbwdError(f"cannot write .{suffix}; a spreadsheet opens .csv")
    return str(arguments.format or (suffix if suffix in WRITERS else "csv"))


def write_tables(arguments: Namespace, tables: Iterable[pa.Table], salvage: bool = False) -> None:
    """Write tables with the same columns as one."""
    with opened(arguments.output, table_format(arguments) != "parquet", salvage) as file:
        WRITERS[table_format(arguments)](file, tables)
