"""From bytes to blocks of whole lines in UTF-8."""

import codecs
import io
import math
from collections.abc import Iterator
from typing import Any

from fwdbwd.errors import FwdbwdError
from fwdbwd.io.readers.request import Request

_BLOCK_BYTES = 1 << 22
# Python's codec for each, best first: nearly any bytes are valid Windows-1252, but few are UTF-8 by chance.
_ENCODINGS = {"utf_8": "utf-8-sig", "utf_16": "utf-16", "cp1252": "cp1252"}
_ADVICE = "name its encoding with --encoding"


def _encoding_of(lines: bytes) -> str:
    from charset_normalizer import from_bytes

    even = lines + b"\0" * (len(lines) % 2)  # a line end in UTF-16 may have been cut in half
    matches = from_bytes(even, cp_isolation=list(_ENCODINGS), threshold=math.inf, preemptive_behaviour=False)
    valid = {match.encoding for match in matches}
    if not valid:
        raise FwdbwdError(f"it is not text in UTF-8, UTF-16 or Windows-1252; {_ADVICE}")
    return next(codec for name, codec in _ENCODINGS.items() if name in valid)


def _decoded(stream: Any, request: Request) -> Iterator[str]:
    """ASCII needs no decision, so the first block that holds anything else settles the encoding."""
    read = stream.read1 if request.live else stream.read
    encoding = request.encoding
    data = read(_BLOCK_BYTES)
    while encoding is None and data.isascii():
        if not data:
            return
        yield data.decode()
        data = read(_BLOCK_BYTES)
    if encoding is None:
        if not data.endswith((b"\n", b"\r", b"\0")):
            data += stream.readline(_BLOCK_BYTES)
        encoding = _encoding_of(data)
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        yield decoder.decode(data).removeprefix("\ufeff")
        while data := read(_BLOCK_BYTES):
            yield decoder.decode(data)
        yield decoder.decode(b"", final=True)
    except UnicodeError as error:
        name = encoding.removesuffix("-sig")
        raise FwdbwdError(f"it is not {name} text throughout ({error}); {_ADVICE}") from None


def _whole_lines(texts: Iterator[str]) -> Iterator[bytes]:
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    held: list[str] = []
    for text in texts:
        if "\0" in text:
            raise FwdbwdError("it is not text, or is UTF-16 with no byte-order mark (--encoding utf-16-le)")
        lines, newline, rest = newlines.decode(text).rpartition("\n")
        if newline:
            yield "".join([*held, lines, newline]).encode()
            held.clear()
        held.append(rest)
    if rest := "".join(held) + newlines.decode("", final=True):
        yield rest.removesuffix("\n").encode() + b"\n"


def skipping(blocks: Iterator[bytes], n_lines: int) -> Iterator[bytes]:
    """The blocks without their first lines."""
    left = n_lines
    for block in blocks:
        count = block.count(b"\n")
        if count > left:
            yield block.split(b"\n", left)[-1]
            yield from blocks
            return
        left -= count
    if n_lines:
        raise FwdbwdError(f"--skip {n_lines} passes over all of its {n_lines - left:,} line(s)")


def text_blocks(stream: Any, request: Request) -> Iterator[bytes]:
    """The text below the skipped lines. Every line ends in a line feed."""
    return skipping(_whole_lines(_decoded(stream, request)), request.skip or 0)
