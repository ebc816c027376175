"""Opening a file or standard input as a source of observations."""

import codecs
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import pyarrow as pa

from fwdbwd.errors import FwdbwdError
from fwdbwd.readers.delimited import DelimitedText
from fwdbwd.readers.fasta import FastaSource
from fwdbwd.readers.request import Request, Source
from fwdbwd.readers.table import TableSource

_BLOCK_BYTES = 1 << 22


def _blocks(stream: io.BufferedIOBase) -> Iterator[bytes]:
    """UTF-8 text in blocks of whole lines, each line ending in a line feed."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")(), translate=True)
    held: list[str] = []
    while data := stream.read(_BLOCK_BYTES):
        lines, newline, rest = decoder.decode(data).rpartition("\n")
        if newline:
            yield "".join([*held, lines, newline]).encode()
            held.clear()
        held.append(rest)
    if rest := "".join(held) + decoder.decode(b"", final=True):
        yield f"{rest.removesuffix(chr(10))}\n".encode()


@contextmanager
def open_source(path: str, request: Request) -> Iterator[Source]:
    """The file at path, or standard input for "-". Errors in reading it come out with its name."""
    label = "standard input" if path == "-" else path
    try:
        with sys.stdin.buffer if path == "-" else Path(path).open("rb") as stream:
            blocks = _blocks(stream)  # type: ignore[arg-type]
            first = next(blocks, b"")
            if not first.strip():
                raise FwdbwdError("it is empty")
            blocks = chain([first], blocks)
            if first.lstrip().startswith(b">") or (first.startswith(b";") and b"\n>" in first):
                yield FastaSource(label, blocks, request)
            else:
                yield TableSource(label, DelimitedText(blocks, request), request)
    except UnicodeDecodeError as error:
        problem = f"it is not UTF-8 text (byte {error.object[error.start]:#x}); save it as UTF-8"
        raise FwdbwdError(f"{label}: {problem}") from None
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FwdbwdError(f"cannot read {label}: {error.strerror or error}") from None
    except (FwdbwdError, pa.ArrowException) as error:
        raise FwdbwdError(f"{label}: {error}") from None
