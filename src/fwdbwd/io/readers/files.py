"""Opening a file, a folder or standard input as a source of observations."""

import gzip
import io
import os
import re
import stat
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from fwdbwd.errors import FwdbwdError
from fwdbwd.io.readers import fasta, formats
from fwdbwd.io.readers.decoding import text_blocks
from fwdbwd.io.readers.delimited import DelimitedText
from fwdbwd.io.readers.excel import ExcelSheet
from fwdbwd.io.readers.layout import reaches_data
from fwdbwd.io.readers.npy import NpyTables
from fwdbwd.io.readers.parquet import ParquetTables
from fwdbwd.io.readers.request import Request
from fwdbwd.io.readers.several import SeveralSources
from fwdbwd.io.readers.source import Source
from fwdbwd.io.readers.table import TableSource
from fwdbwd.support import checks, disk

_PARQUET = b"PAR1"
_NPY = b"\x93NUM"
_ZIP = b"PK\x03\x04"
_GZIP = b"\x1f\x8b"
_NOT_READ = {
    b"\xd0\xcf\x11\xe0": "an .xls or a password-protected workbook; save it as plain .xlsx or CSV",
    b"BZh9": "compressed with bzip2; unpack it, or use gzip",
    b"\xfd7zX": "compressed with xz; unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it, or use gzip",
    b"\x89HDF": "an HDF5 or netCDF file; save the table as Parquet or CSV",
    b"\x26\xfc\x8f\x88": "a bigWig file; convert it to bedGraph",
}
_COPIED_BYTES = 1 << 20


@contextmanager
def naming(label: str) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        raise FwdbwdError(f"cannot read {label}: {getattr(error, 'strerror', None) or error}") from None
    except (FwdbwdError, pa.ArrowException) as error:
        raise FwdbwdError(f"{label}: {error}") from None


def is_pipe(file: Any) -> bool:
    """On Windows a pipe claims to be seekable, so the kind of file is asked instead."""
    try:
        return not stat.S_ISREG(os.fstat(file.fileno()).st_mode)
    except io.UnsupportedOperation:  # it is in memory
        return not file.seekable()


def _text_source(stream: Any, ending: str, request: Request) -> Source:
    blocks = text_blocks(stream, request)
    first = next(blocks, b"")
    while not reaches_data(first, request) and (more := next(blocks, b"")):
        first += more
    if not first.strip():
        raise FwdbwdError("it is empty")
    blocks = chain([first], blocks)
    if fasta.is_fasta(first):
        return fasta.FastaSource(blocks, request)
    if fasta.is_fastq(first):
        return fasta.FastaSource(fasta.from_fastq(blocks), request)
    if formats.is_bed(first, ending):
        return TableSource(formats.Bed(blocks, request, ending), request)
    if ending in formats.CONLL_ENDINGS:
        return TableSource(formats.Conll(blocks, request), request)
    return TableSource(DelimitedText(blocks, request), request)


class Input(ExitStack):
    """A path, or - for standard input, that stays open until the block ends."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self.label = "standard input" if path == "-" else path
        self._path = Path(path)
        self._file: Any = None  # a folder has none
        self._rereadable = False
        with naming(self.label):
            if path == "-":
                self._file = sys.stdin.buffer
            elif not self._path.is_dir():
                self._file = self.enter_context(self._path.open("rb"))

    @property
    def is_live(self) -> bool:
        """Whether it is a pipe whose rows can be read as they arrive."""
        if self._file is None or not is_pipe(self._file):
            return False
        return not self._file.peek(4).startswith((_PARQUET, _NPY, _ZIP))

    def make_rereadable(self) -> None:
        """From now on each source starts at the top. A pipe is copied to a temporary file."""
        if self._file is None:
            return
        if is_pipe(self._file) or self._file.tell():
            copy = self.enter_context(disk.temporary_file())
            while data := self._file.read(_COPIED_BYTES):
                with disk.naming_the_folder():
                    copy.write(data)
                    copy.flush()
            self._file = copy
        self._rereadable = True

    def _source(self, request: Request) -> Source:
        stream = self._file
        if self._rereadable:
            stream.seek(0)
        signature = b"" if stream is None else stream.peek(4)[:4]
        if signature == _ZIP:
            return TableSource(ExcelSheet(stream, request), request)
        if signature in _NOT_READ:
            raise FwdbwdError(f"it is {_NOT_READ[signature]}")
        if request.sheet is not None:
            raise FwdbwdError("--sheet is for .xlsx workbooks")
        if stream is None or signature == _PARQUET:
            return TableSource(ParquetTables(stream or self._path), request)
        if signature == _NPY:
            return TableSource(NpyTables(stream), request)
        if signature.startswith(_GZIP):
            stream = gzip.GzipFile(fileobj=stream, mode="rb")
        return _text_source(stream, Path(re.sub(r"\.b?gz$", "", self._path.name.lower())).suffix, request)

    @contextmanager
    def source(self, request: Request) -> Iterator[Source]:
        """The rows, by what the content says it is. Errors come out with the label."""
        with naming(self.label):
            yield self._source(request)


class Inputs(Input):
    """Several paths, of which each is open only while it is read."""

    def __init__(self, paths: Sequence[str]) -> None:
        ExitStack.__init__(self)
        self._paths, self._file = checks.names("DATA", paths, None), None
        self.label = f"{paths[0]} and {len(paths) - 1:,} more"
        for path in paths:
            if path == "-" or (Path(path).exists() and not (Path(path).is_file() or Path(path).is_dir())):
                raise FwdbwdError(f"{path} can be read only once, so it cannot be one of several files")

    @contextmanager
    def source(self, request: Request) -> Iterator[Source]:
        @contextmanager
        def of(path: str) -> Iterator[Source]:
            with Input(path) as file, file.source(request) as source:
                yield source

        yield SeveralSources({path: partial(of, path) for path in self._paths})


def opened(paths: Sequence[str]) -> Input:
    return Inputs(paths) if len(paths) > 1 else Input(*paths)
