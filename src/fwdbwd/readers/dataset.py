"""A whole file, ready for inference, with a way back from results to its rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.readers.files import open_source
from fwdbwd.readers.request import Request
from fwdbwd.sequences import Sequences
from fwdbwd.values import Coded, Columns, Values


def _join(parts: list[Any]) -> Values:
    if isinstance(parts[-1], Coded):
        return Coded(np.concatenate([part.codes for part in parts]), parts[-1].symbols)
    return np.concatenate(parts)


class Dataset:
    """x holds the observations, a sequence after another even if the file interleaves them.

    names: what to call its columns, if not what the file does.
    """

    def __init__(self, path: str, request: Request, names: tuple[Any, ...] | None = None) -> None:
        with open_source(path, request) as self.source:
            batches = list(self.source.batches())
            if not batches:
                raise FwdbwdError("it has no data")
        self._tables = [batch.table for batch in batches]
        self.headings: list[str] = batches[0].table.column_names
        self.columns = list(batches[0].values.columns)
        values = Columns(
            {name: _join([batch.values.columns[name] for batch in batches]) for name in self.columns}
        )
        if names:
            values = Columns(dict(zip(names, values.columns.values(), strict=True)))
        self._rows: NDArray[np.intp] | None = None  # the file's row for each row of x, unless they are alike
        lengths = np.array([len(values)])
        if self.source.by is not None:
            sequences = _join([batch.sequences for batch in batches])
            assert isinstance(sequences, np.ndarray)
            lengths = np.bincount(sequences, minlength=len(self.source.names))
            if (sequences[1:] < sequences[:-1]).any():
                self._rows = np.argsort(sequences, kind="stable")
                values = values[self._rows]
        self.x = Sequences.from_lengths(values, lengths)

    def with_results(self, *results: NDArray[Any]) -> Iterator[tuple[pa.Table, list[NDArray[Any]]]]:
        """Batches of the file's own rows, each with the matching rows of the results."""
        places, start = None if self._rows is None else np.argsort(self._rows), 0
        for table in self._tables:
            rows = slice(start, start + len(table))
            yield table, [result[rows if places is None else places[rows]] for result in results]
            start += len(table)

    @contextmanager
    def naming_rows(self) -> Iterator[None]:
        """Reword an error about a step of x as one about a place in the file."""
        try:
            yield
        except StepError as error:
            sequence = error.sequence or 0
            row = int(self.x.offsets[sequence]) + error.step
            place = self.source.place(
                row if self._rows is None else int(self._rows[row]), sequence, error.step
            )
            raise FwdbwdError(f"{self.source.label}: {place}: {error.problem}") from None
