"""What a caller wants from a file, and the batches that it gets."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa
from numpy.typing import NDArray

from fwdbwd.data.values import Columns

Symbols = tuple[Any, ...]


def folded(name: str) -> str:
    """A column name without the differences that people do not see as such."""
    return unicodedata.normalize("NFC", " ".join(name.split())).casefold()


@dataclass
class Request:
    columns: Sequence[str] = ()  # the data columns, if they are known by name
    any_name_will_do: bool = False  # in a file with one column, or with no header
    count: int | None = None  # otherwise, how many there must be
    covariates: Sequence[str] = ()  # further columns of numbers, which come after the data
    by: str | None = None  # the column that names each row's sequence
    symbols: dict[str | None, Symbols] = field(default_factory=dict)  # by column; None is for all
    missing: Sequence[str] = ()  # further spellings of a missing value
    delimiter: str | None = None
    decimal: str | None = None
    skip: int | None = None  # lines above the header
    header: bool | None = None
    sort: str | None = None  # the column to put the rows in order by
    keep_order: bool = False  # whatever the dates say
    live: bool = False  # take whatever has arrived, and wait for no more

    def symbols_of(self, column: str) -> Symbols | None:
        """The symbols that a column is known to hold, which may be none; None if it holds numbers."""
        return None if column in self.covariates else self.symbols.get(column, self.symbols.get(None))


class Batch(NamedTuple):
    table: pa.Table  # the file's own columns
    values: Columns  # the observations
    sequences: NDArray[Any] | None  # each row's sequence, as an index into Source.names


class Tables(ABC):
    """A file's rows as tables."""

    header = True
    delimiter: str | None = None  # None unless it is text
    lines_above = 0
    regular_rows: float = 0  # rows before the first that is not on the next line

    @abstractmethod
    def tables(self) -> Iterator[pa.Table]: ...


class Source(ABC):
    """An open file. Its attributes are complete once its batches have been read."""

    times: Sequence[int] = ()  # the places of the columns of time, the coarsest first
    time_heading: str | None = None
    has_header = False
    by: str | None = None  # the heading of the sequences' names
    chosen: Sequence[str] = ()  # the columns taken for data, if the request did not name them
    names: list[Any]  # of the sequences, in order of first appearance

    @abstractmethod
    def batches(self) -> Iterator[Batch]: ...

    @abstractmethod
    def place(self, row: int, sequence: int, step: int) -> str:
        """Where a row is, in the file's own terms."""
