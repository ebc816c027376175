"""Observations from FASTA and FASTQ: each record is a sequence of letters."""

import re
from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa

from fwdbwd.data.values import Coded, Columns
from fwdbwd.errors import FwdbwdError
from fwdbwd.io.readers.cells import SymbolParser
from fwdbwd.io.readers.request import Request
from fwdbwd.io.readers.source import Batch, Source
from fwdbwd.support.checks import show

_LETTERS = [chr(code) for code in range(128)]
_BATCH_ROWS = 1 << 20
_AMINO_ACIDS_ONLY = re.compile(rb"[EFILPQ]", re.IGNORECASE)  # no code for nucleotides uses these
_TELLING_BYTES = 1 << 16  # enough to tell a protein from nucleotides
_FASTQ_LINES = 4


def is_fasta(head: bytes) -> bool:
    return bool(re.match(rb"(?:\s|[;#].*\n)*+>", head))


def is_fastq(head: bytes) -> bool:
    return bool(re.match(rb"\s*@.*\n[A-Za-z.*\- \t]*\n\+", head))


def from_fastq(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """FASTQ as FASTA, without its qualities."""
    record: list[bytes] = []
    n_records = 0
    for block in blocks:
        converted = []
        for line in block.split(b"\n")[:-1]:
            if record or line.strip():
                record.append(line.strip())
            if len(record) < _FASTQ_LINES:
                continue
            title, letters, plus, qualities = record
            n_records += 1
            if not (title.startswith(b"@") and plus.startswith(b"+") and len(letters) == len(qualities)):
                raise FwdbwdError(
                    f"record {n_records} is not @name, letters, + and a quality for each letter"
                )
            converted.append(b">%b\n%b\n" % (title[1:], letters))
            record.clear()
        yield b"".join(converted)
    if record:
        raise FwdbwdError(f"record {n_records + 1} is cut short")


class FastaSource(Source):
    """Letter case does not count unless the model has both cases. N is missing only in nucleotides."""

    by = ("sequence",)

    def __init__(self, blocks: Iterator[bytes], request: Request) -> None:
        symbols = () if request.family_is_open else request.symbols_of("symbol")
        if symbols is None:
            raise FwdbwdError("it holds letters, so it needs a categorical emission")
        if request.by or request.sort or request.other_columns or request.columns or request.blocks:
            raise FwdbwdError(
                "it has no columns to choose with --column, --by or --sort; each record is a sequence"
            )
        first = next(blocks)
        while not symbols and len(first) < _TELLING_BYTES and (more := next(blocks, None)) is not None:
            first += more
        self._blocks = chain([re.sub(rb"\A(?:\s|#.*\n)*+", b"", first, count=1)], blocks)
        self.names = []
        self._declared = set(map(str, symbols))
        letters = "".join(self._declared).encode() or re.sub(rb"[>;#].*", b"", first)
        unknown = "" if _AMINO_ACIDS_ONLY.search(letters) else "n"
        self._parser = SymbolParser(symbols, "".join(request.missing), blanks=unknown)

    def place(self, row: int, sequence: int, step: int) -> str:
        return f"record {show(*self.names[sequence])}, position {step + 1}"

    def _code(self, letter: str) -> int:
        cases = [case for case in (letter, letter.swapcase()) if case in self._declared]
        return self._parser.code(cases[0] if cases else letter.upper())

    def _batch(self, letters: np.ndarray, sequences: np.ndarray, positions: np.ndarray) -> Batch:
        if letters.max() > 127:
            row = int((letters > 127).argmax())
            raise FwdbwdError(f"{self.place(row, sequences[row], positions[row] - 1)}: not an ASCII letter")
        codes = np.zeros(128, np.int16)
        for byte in np.flatnonzero(np.bincount(letters)):
            codes[byte] = self._code(chr(byte))
        names = pa.DictionaryArray.from_arrays(
            sequences - sequences[0], [name for (name,) in self.names[sequences[0] : sequences[-1] + 1]]
        )
        table = pa.table(
            {
                self.by[0]: names,
                "position": positions,
                "symbol": pa.DictionaryArray.from_arrays(letters, _LETTERS),
            }
        )
        return Batch(table, Columns({"symbol": Coded(codes[letters], self._parser.symbols)}), sequences)

    def batches(self) -> Iterator[Batch]:
        read = 0  # letters of the current record in earlier blocks
        for block in self._blocks:
            continued, *parts = re.split(rb"\n[ \t]*>([^\n]*)", re.sub(rb"\n;[^\n]*", b"", b"\n" + block))
            records = [text.translate(None, b" \t\n") for text in (continued, *parts[1::2])]
            lengths, current = np.array([len(record) for record in records]), len(self.names) - 1
            self.names += [(*title.decode().split(), "")[:1] for title in parts[::2]]
            letters, ends = np.frombuffer(b"".join(records), np.uint8), lengths.cumsum()
            origins = np.append(-read, ends[:-1])
            for start in range(0, len(letters), _BATCH_ROWS):
                rows = np.arange(start, min(start + _BATCH_ROWS, len(letters)))
                record = np.searchsorted(ends, rows, side="right")
                yield self._batch(
                    letters[rows], (current + record).astype(np.int32), rows - origins[record] + 1
                )
            read = ends[-1] - origins[-1]
