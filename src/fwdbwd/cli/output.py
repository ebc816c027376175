"""Where results and messages go."""

import gzip
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import pyarrow as pa

from fwdbwd.atomic import replacing
from fwdbwd.checks import show
from fwdbwd.cli.formats import WRITERS
from fwdbwd.errors import FwdbwdError
from fwdbwd.readers.choice import listed
from fwdbwd.readers.dataset import Dataset


def note(message: str) -> None:
    print(f"fwdbwd: {message}", file=sys.stderr, flush=True)


def note_choices(dataset: Dataset) -> None:
    if dataset.source.chosen:
        note(f"took the data from the column headed {listed(list(dataset.source.chosen))}")
    if dataset.order_unknown:
        note(
            f"could not read the dates in {show(dataset.source.time_heading)}, and took the rows as they came"
        )
    if dataset.reversed:
        note(f"column {show(dataset.source.time_heading)} runs backwards, so the last row was read first")


@contextmanager
def opened(path: str | None, may_compress: bool = False) -> Iterator[Any]:
    if path is None or path == "-":
        yield sys.stdout.buffer
        return
    with replacing(path) as draft, draft.open("wb") as file:
        compressed = may_compress and path.lower().endswith(".gz")
        with gzip.GzipFile("", "wb", 4, file) if compressed else nullcontext(file) as stream:
            yield stream


def write_text(path: str | None, text: str) -> None:
    with opened(path) as file:
        file.write(f"{text}\n".encode(errors="backslashreplace"))


def table_format(arguments: Namespace) -> str:
    suffix = Path((arguments.output or "").lower().removesuffix(".gz")).suffix[1:]
    if not arguments.format and suffix in ("xlsx", "xls", "ods"):
        raise FwdbwdError(f"cannot write .{suffix}; a spreadsheet opens .csv")
    return str(arguments.format or (suffix if suffix in WRITERS else "csv"))


def write_tables(arguments: Namespace, tables: Iterable[pa.Table]) -> None:
    """Write tables with the same columns as one."""
    with opened(arguments.output, may_compress=table_format(arguments) != "parquet") as file:
        WRITERS[table_format(arguments)](file, tables)
