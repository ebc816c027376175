"""An open file, and the batches of observations that it gives."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
from numpy.typing import NDArray

from fwdbwd.data.values import Columns
from fwdbwd.io.readers.plan import Plan
from fwdbwd.support.checks import show


class Batch(NamedTuple):
    table: pa.Table  # the file's own columns
    values: Columns  # the observations
    sequences: NDArray[Any] | None  # each row's sequence, as an index into Source.names


class Source(ABC):
    """An open file. Its attributes are complete once its batches have been read."""

    plan: Plan | None = None  # what the columns are for, if it is a table
    headings: Sequence[str] = ()
    names_columns = False  # whether a model should remember which columns held its data
    by: tuple[str, ...] = ()  # the headings of what names the sequences
    names: list[tuple[Any, ...]]  # of the sequences, as they first appear, with a cell for each heading
    sequence_name: str | None = None  # if there is one sequence, and the file names it
    half_open = False  # whether its intervals are known to leave out their ends
    bin_size: float | None = None  # the width of a step, if it has intervals
    notes: Sequence[str] = ()  # what the user should be told

    @property
    def times(self) -> Sequence[int]:
        """The places of the columns of time, the coarsest first."""
        return self.plan.times if self.plan else ()

    def keys(self) -> pa.Table:
        """The sequences' names, with the types that they have in the file."""
        return pa.table([pa.array(cells) for cells in zip(*self.names, strict=True)], self.by)

    def title_of(self, sequence: int) -> str:
        return ", ".join(f"{by} {show(name)}" for by, name in zip(self.by, self.names[sequence], strict=True))

    @abstractmethod
    def batches(self) -> Iterator[Batch]: ...

    @abstractmethod
    def place(self, row: int, sequence: int, step: int) -> str:
        """Where a row is, in the file's own terms."""
