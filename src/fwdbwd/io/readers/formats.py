"""Text tables whose columns a standard lays down: BED, bedGraph and CoNLL."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from fwdbwd.io.readers.delimited import DelimitedText
from fwdbwd.io.readers.request import Request

CONLL_ENDINGS = ".conll", ".conllu"
_GRAPH_ENDINGS = ".bedgraph", ".bdg", ".bg"
_BED = "chrom start end name score strand thickStart thickEnd itemRgb blockCount blockSizes blockStarts"
_BED_PREAMBLE = re.compile(rb"^(?:track|browser)(?:[ \t].*)?$", re.MULTILINE)
_TRACK_LINE = re.compile(rb"^track[ \t]+\w+=", re.MULTILINE)
_CONLLU = "ID FORM LEMMA UPOS XPOS FEATS HEAD DEPREL DEPS MISC"
_CONLLU_ROW = re.compile(rb"^1(\t[^\t\n]*){9}$", re.MULTILINE)
# Comments, the multiword tokens and empty nodes that stand beside the words, and marks between documents.
_NOT_A_WORD = re.compile(rb"^(#.*|\d+[-.]\d+\t.*)\n", re.MULTILINE)
_DOCUMENT_MARK = re.compile(rb"^-DOCSTART-.*$", re.MULTILINE)
_PREAMBLE_BYTES = 1 << 12


def is_bed(head: bytes, ending: str) -> bool:
    return ending in (".bed", *_GRAPH_ENDINGS) or bool(_TRACK_LINE.search(head[:_PREAMBLE_BYTES]))


class Bed(DelimitedText):
    """Each chromosome is a sequence of intervals, which count from 0 and leave out their ends."""

    by = (0,)
    intervals = 1, 2

    def __init__(self, blocks: Iterator[bytes], request: Request, ending: str) -> None:
        first = next(blocks)
        is_graph = ending in _GRAPH_ENDINGS or b"type=bedGraph" in first[:_PREAMBLE_BYTES]
        if track := _TRACK_LINE.search(first[:_PREAMBLE_BYTES]):
            title = first[: track.start()]
            if not re.search(rb"\s\d+[ \t]+\d+\s", title):
                first = b"#\n" * title.count(b"\n") + first[track.start() :]
        commented = (
            _BED_PREAMBLE.sub(rb"# \g<0>", block) if b"track" in block or b"browser" in block else block
            for block in chain([first], blocks)
        )
        super().__init__(commented, request)
        if not self.header:
            self.name_columns(["chrom", "start", "end", "value"] if is_graph else _BED.split())


class Conll(DelimitedText):
    """A word on each line, and an empty line after each sentence."""

    blocks = True
    holds_symbols = True
    has_comments = has_quotes = False

    def __init__(self, blocks: Iterator[bytes], request: Request) -> None:
        first = next(blocks)
        universal = bool(_CONLLU_ROW.search(first))
        pattern = _NOT_A_WORD if universal else _DOCUMENT_MARK
        words = (pattern.sub(b"", block) for block in chain([first], blocks))
        if not (request.delimiter or b"\t" in first):
            words = (re.sub(rb" +", b"\t", re.sub(rb"(?m)^ +| +$", b"", block)) for block in words)
        super().__init__(
            words, replace(request, delimiter=request.delimiter or "\t", header=bool(request.header))
        )
        self.data_column = 1 if universal else 0
        if universal:
            self.name_columns(_CONLLU.split())
            self.regular_rows = 0
