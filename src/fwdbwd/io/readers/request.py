"""What a caller wants from a file, and the tables that a format makes of it."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

Symbols = tuple[Any, ...]


def folded(name: str) -> str:
    """A column name without the differences that people do not see as such."""
    return unicodedata.normalize("NFC", " ".join(name.split())).casefold()


@dataclass
class Request:
    columns: Sequence[str] = ()  # the data columns as the user gave them: names, numbers, ranges or "all"
    remembered: Sequence[str] = ()  # the model's own names for them
    count: int | None = None  # how many the model takes
    covariates: Sequence[str] = ()  # further columns of numbers, levels or dates, which come after the data
    factors: Collection[str] = ()  # those of them that hold levels, even if these look like numbers
    time: str | None = None  # the one of them that is the clock, if the rows are not steps
    labels: str | None = None  # a further column of symbols, which comes last
    family_is_open: bool = False  # whether a format that holds symbols may give them unasked
    by: Sequence[str] = ()  # the columns that name each row's sequence
    symbols: dict[str | None, Symbols] = field(default_factory=dict)  # by column; None is for all
    missing: Sequence[str] = ()  # further spellings of a missing value
    delimiter: str | None = None
    decimal: str | None = None
    skip: int | None = None  # lines above the header
    header: bool | None = None
    sort: str | None = None  # the column to put the rows in order by
    keep_order: bool = False  # whatever the dates say
    fill_gaps: bool = False
    carry: bool = False  # whether a filled step keeps the covariates of the row before its hole
    blocks: bool | None = None  # whether an empty line ends a sequence
    comments: bool | None = None  # whether a line that starts with # is one, even if it has all its fields
    bins: bool = True  # whether a wide interval is several steps
    bin_size: int | None = None
    encoding: str | None = None
    sheet: str | None = None
    live: bool = False  # take whatever has arrived, and wait for no more

    @property
    def other_columns(self) -> list[str]:
        return [*self.covariates] if self.labels is None else [*self.covariates, self.labels]

    @property
    def knows_symbols(self) -> bool:
        return any(self.symbols.values())

    @property
    def names(self) -> set[str]:
        """What a header would be expected to hold. A number names a column of any file, so it is left out."""
        ends = [end for text in self.columns for end in text.split(":")]
        given = [*self.columns, *ends, *self.remembered, *self.other_columns, *self.by, self.sort or ""]
        names = {folded(name) for name in given if not re.fullmatch(r"[\d:-]*|all", name)}
        return names | ({"0"} & {*self.columns})

    def mentions(self, cells: Sequence[str]) -> int:
        """How many of these cells are such names."""
        return len(self.names & {*map(folded, cells)})

    def symbols_of(self, column: str) -> Symbols | None:
        """The symbols that a column is known to hold, which may be none; None if it holds numbers."""
        if column == self.labels or column in self.factors:
            return ()
        return None if column in self.covariates else self.symbols.get(column, self.symbols.get(None))


class Tables(ABC):
    """A file's rows as tables."""

    header = True
    delimiter: str | None = None  # None unless it is text
    row_word = "line"
    lines_above = 0
    regular_rows: float = 0  # rows before the first that is not on the next line
    n_comments = 0  # among the rows
    # What the format itself says. Columns go by their places.
    by: Sequence[int] = ()
    intervals: tuple[int, int] | None = None
    data_column: int | None = None
    index: Sequence[int] = ()  # may be the clock, but are not data
    ignored: Sequence[int] = ()
    blocks = False  # whether an empty line ends a sequence
    holds_symbols = False
    sequence_name: str | None = None  # if the whole file is one named sequence

    @abstractmethod
    def tables(self) -> Iterator[pa.Table]: ...
