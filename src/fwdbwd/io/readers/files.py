"""Opening a file or standard input as a source of observations."""

import codecs
import gzip
import io
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from fwdbwd.errors import FwdbwdError
from fwdbwd.io.readers.delimited import DelimitedText, reaches_data
from fwdbwd.io.readers.fasta import FastaSource
from fwdbwd.io.readers.parquet import ParquetTables
from fwdbwd.io.readers.request import Request, Source
from fwdbwd.io.readers.table import TableSource

_BLOCK_BYTES = 1 << 22


@contextmanager
def _naming(label: str) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        problem = f"it is not UTF-8 text (byte {error.object[error.start]:#x}); save it as CSV in UTF-8"
        raise FwdbwdError(f"{label}: {problem}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise FwdbwdError(f"cannot read {label}: {getattr(error, 'strerror', None) or error}") from None
    except (FwdbwdError, pa.ArrowException) as error:
        raise FwdbwdError(f"{label}: {error}") from None


def open_binary(path: str) -> Any:
    with _naming(path):
        return sys.stdin.buffer if path == "-" else Path(path).open("rb")


class Rereadable:
    """A file that can be read from the start again. A pipe is first copied to a temporary file."""

    def __init__(self, file: Any) -> None:
        self._file = file
        if not self._file.seekable() or self._file.tell():
            with self._file as pipe:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                shutil.copyfileobj(pipe, self._file)
        weakref.finalize(self, self._file.close)

    def rewound(self) -> Any:
        self._file.seek(0)
        return self._file


def _blocks(read: Callable[[int], bytes]) -> Iterator[bytes]:
    """UTF-8 text in blocks of whole lines, each line ending in a line feed."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")(), translate=True)
    held: list[str] = []
    while data := read(_BLOCK_BYTES):
        lines, newline, rest = decoder.decode(data).rpartition("\n")
        if newline:
            yield "".join([*held, lines, newline]).encode()
            held.clear()
        held.append(rest)
    if rest := "".join(held) + decoder.decode(b"", final=True):
        yield f"{rest.removesuffix(chr(10))}\n".encode()


@contextmanager
def open_source(stream: Any, label: str, request: Request) -> Iterator[Source]:
    """A binary file as a source, by what its content says it is. Errors come out with the label."""
    with _naming(label):
        signature = stream.peek(4)[:4]
        if signature == b"PAR1":
            yield TableSource(ParquetTables(stream), request)
            return
        stream = gzip.GzipFile(fileobj=stream, mode="rb") if signature[:2] == b"\x1f\x8b" else stream
        blocks = _blocks(stream.read1 if request.live else stream.read)
        first = next(blocks, b"")
        while request.live and not reaches_data(first, request) and (more := next(blocks, b"")):
            first += more
        if not first.strip():
            raise FwdbwdError("it is empty")
        blocks = chain([first], blocks)
        if first.lstrip().startswith(b">") or (first.startswith(b";") and b"\n>" in first):
            yield FastaSource(blocks, request)
        else:
            yield TableSource(DelimitedText(blocks, request), request)
