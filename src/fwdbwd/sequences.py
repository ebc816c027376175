"""Several sequences, held end to end."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fwdbwd import checks
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.values import Values, as_values, concatenate

Offsets = NDArray[np.intp]


def _offsets(lengths: ArrayLike) -> Offsets:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.intp)])


class Sequences(checks.Immutable):
    """Independent sequences of any lengths. Sequence i is values[offsets[i] : offsets[i + 1]]."""

    def __init__(self, sequences: Iterable[Any]) -> None:
        if isinstance(sequences, str | bytes | dict) or not isinstance(sequences, Iterable):
            raise FwdbwdError(f"Sequences takes a list of sequences; got {checks.show(sequences)}")
        parts = []
        for number, sequence in enumerate(sequences):
            try:
                parts.append(as_values(sequence))
            except FwdbwdError as error:
                raise FwdbwdError(f"sequence {number}: {error}") from None
        self._values = concatenate(parts)
        self.offsets = _offsets([len(part) for part in parts])

    @classmethod
    def from_lengths(cls, values: Any, lengths: ArrayLike) -> "Sequences":
        """Sequences that already lie end to end in values, which is not copied."""
        values = as_values(values)
        sizes = (
            checks.non_negative("lengths", lengths, 1) if np.size(np.array(lengths, object)) else np.empty(0)
        )
        checks.require("lengths", sizes, sizes == np.floor(sizes), "a whole number")
        if sizes.sum() != len(values):
            raise FwdbwdError(f"lengths sum to {sizes.sum():.0f}, but there are {len(values)} values")
        sequences = cls.__new__(cls)
        sequences._values, sequences.offsets = values, _offsets(sizes.astype(np.intp))
        return sequences

    @property
    def values(self) -> Values:
        """All the observations, end to end."""
        return self._values

    @property
    def lengths(self) -> Offsets:
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Sequences([self[number] for number in range(len(self))[index]])
        return self.values[rows_of(self.offsets, index)]

    def __iter__(self) -> Iterator[Values]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"<Sequences: {len(self)} sequences, {len(self.values)} steps>"


def rows_of(offsets: Offsets, index: int) -> slice:
    """The rows of one sequence. Negative indices count from the end."""
    index = range(len(offsets) - 1)[index]
    return slice(int(offsets[index]), int(offsets[index + 1]))


class Data:
    """The input of a call, be it one sequence or several."""

    __slots__ = ("offsets", "several", "values")

    def __init__(self, x: Any) -> None:
        cut = isinstance(x, Sequences | Data)
        self.several: bool = x.several if isinstance(x, Data) else cut
        self.values: Values = x.values if cut else as_values(x)
        self.offsets: Offsets = np.array(x.offsets if cut else (0, len(self.values)), np.intp)

    def with_values(self, values: Values) -> "Data":
        data = Data(self)
        data.values = values
        return data

    def matching(self, name: str, steps: Any) -> Values:
        """The values of an argument that must have an entry for each step."""
        other = Data(steps)
        if len(other.values) != len(self.values):
            raise FwdbwdError(f"{name} has {len(other.values)} steps, but x has {len(self.values)}")
        if other.several and not np.array_equal(other.offsets, self.offsets):
            raise FwdbwdError(f"the sequences in {name} and in x differ in their lengths")
        return other.values

    @property
    def first_rows(self) -> Offsets:
        """The first row of each sequence that is not empty."""
        return self.offsets[:-1][np.diff(self.offsets) > 0]

    @property
    def last_rows(self) -> Offsets:
        return self.offsets[1:][np.diff(self.offsets) > 0] - 1

    def per_sequence(self, numbers: NDArray[np.float64]) -> Any:
        """A float for one sequence, and an array for several."""
        return numbers if self.several else float(numbers[0])

    def error_at(self, row: int, problem: str) -> StepError:
        """An error that names the sequence and step of a row."""
        if not self.several:
            return StepError(problem, row)
        sequence = int(np.searchsorted(self.offsets, row, side="right")) - 1
        return StepError(problem, row - self.offsets[sequence], sequence)
