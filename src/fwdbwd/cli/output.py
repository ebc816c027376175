"""Where results and messages go."""

import errno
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
from fwdbwd.io.readers.files import is_pipe
from fwdbwd.io.writers import WRITERS
from fwdbwd.support.atomic import replacing
from fwdbwd.support.text import printable


def note(*messages: str) -> None:
    for message in messages:
        print(f"fwdbwd: {printable(message)}", file=sys.stderr, flush=True)


def unused_name(path: str) -> str:
    """Unfinished work never takes the place of a file."""
    name = Path(path)
    while name.exists():
        stem, dot, endings = name.name.partition(".")
        name = name.with_name(f"{stem}.unfinished{dot}{endings}")
    return str(name)


@contextmanager
def _standard_output() -> Iterator[Any]:
    try:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    except OSError as error:
        if error.errno == errno.EINVAL and is_pipe(sys.stdout.buffer):  # how Windows reports a closed pipe
            raise BrokenPipeError from None
        raise


@contextmanager
def opened(path: str | None, may_compress: bool = False, salvage: bool = False) -> Iterator[Any]:
    """salvage: keep what was written before Ctrl-C, as its input cannot be read again."""
    if path is None or path == "-":
        with _standard_output() as stream:
            yield stream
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
    """Files and pipes get UTF-8. A terminal gets what it can show, and escapes for the rest."""
    with opened(path) as file:
        encoding = sys.stdout.encoding if file.isatty() else "utf-8"
        file.write(f"{text}\n".encode(encoding, errors="backslashreplace"))


def table_format(arguments: Namespace) -> str:
    suffix = Path((arguments.output or "").lower().removesuffix(".gz")).suffix[1:]
    if not arguments.format and suffix in ("xlsx", "xls", "ods"):
        raise FwdbwdError(f"cannot write .{suffix}; a spreadsheet opens .csv")
    return str(arguments.format or (suffix if suffix in WRITERS else "csv"))


def write_tables(arguments: Namespace, tables: Iterable[pa.Table], salvage: bool = False) -> None:
    """Write tables with the same columns as one."""
    with opened(arguments.output, table_format(arguments) != "parquet", salvage) as file:
        WRITERS[table_format(arguments)](file, tables)
