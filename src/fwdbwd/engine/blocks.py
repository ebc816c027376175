"""What an E-step finds for a span, in whichever layout its pass had, so that statistics need no copy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fwdbwd.engine.scratch import from_tile, scratch, tile_length, to_tile
from fwdbwd.kernels.jit import Floats, Ints


class Block:
    """Numbers for the rows `covered`, as a tile or as rows.

    Only low..high of those count; a tile has 0 elsewhere.

    It lies in scratch memory, and the other layout is made under its name.
    """

    def __init__(self, name: str, values: Floats, covered: slice, low: int, high: int) -> None:
        self._name = name
        self._values = values
        self._is_tile = values.ndim == 3
        self.n_columns: int = values.shape[1]
        self.covered = covered
        self.low = low
        self.high = high

    @staticmethod
    def of_rows(name: str, rows: Floats, start: int = 0) -> "Block":
        return Block(name, rows, slice(start, start + len(rows)), 0, len(rows))

    @property
    def wanted(self) -> slice:
        return slice(self.covered.start + self.low, self.covered.start + self.high)

    def rows(self) -> Floats:
        """Those that count."""
        if not self._is_tile:
            return self._values
        shape = self.high - self.low, self.n_columns
        return from_tile(self._values, self.low, scratch(f"{self._name} in rows", shape))

    def copy_to(self, rows: Floats) -> None:
        if self._is_tile:
            from_tile(self._values, self.low, rows)
        else:
            rows[:] = self._values

    def tile(self) -> Floats:
        if self._is_tile:
            return self._values
        return to_tile(f"{self._name} in a tile", self._values, tile_length(len(self._values)))

    def at(self, rows: Ints) -> Floats:
        """Some rows, numbered as `covered` is."""
        if not len(rows):
            return np.empty((0, self.n_columns))
        own = rows - self.covered.start
        if not self._is_tile:
            return np.asarray(self._values[own])
        if len(own) == 1:  # in a tenth of the time
            lane, step = divmod(int(own[0]), len(self._values))
            return self._values[step : step + 1, :, lane]
        lanes, steps = np.divmod(own, len(self._values))
        return self._values[steps, :, lanes]

    def clear(self, rows: Ints) -> None:
        """Set some rows to 0, numbered as `covered` is."""
        own = rows - self.covered.start
        if self._is_tile:
            lanes, steps = np.divmod(own, len(self._values))
            self._values[steps, :, lanes] = 0
        else:
            self._values[own] = 0

    def scale(self, row_weights: Floats | None) -> None:
        """Multiply each row by its weight, of which there is one for every row of the problem."""
        if row_weights is not None:
            own = row_weights[self.covered, None]
            self._values *= to_tile("row weights", own, len(self._values)) if self._is_tile else own


class Moves(NamedTuple):
    """The expected moves out of a span's wanted rows."""

    totals: Floats  # (counts,)
    each: Block | None = None  # the same for each row, if that was asked for
    weights: Block | None = None  # of the links, if the pass had them in a tile
    statistics: Callable[[], Any] | None = None  # of the transition, if it takes more than moves to learn it
