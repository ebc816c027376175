"""An emission on some data, as the engine's evidence."""

from functools import cached_property
from typing import Any

import numpy as np

from fwdbwd.data.sequences import UNKNOWN_STATE
from fwdbwd.data.values import Values
from fwdbwd.emissions.base import Emission
from fwdbwd.emissions.repeats import Repeats
from fwdbwd.engine.blocks import Block
from fwdbwd.engine.problem import Evidence
from fwdbwd.engine.scratch import from_tile, scratch, tile_length
from fwdbwd.errors import counting_from
from fwdbwd.kernels.simd import LANES
from fwdbwd.kernels.tiles import look_up
from fwdbwd.support.checks import Floats

_MANY_ROWS = 256


class Emitted(Evidence):
    def __init__(self, emission: Emission, values: Values) -> None:
        self._emission = emission
        self._values = values

    def rows(self, start: int, stop: int) -> Floats:
        return self._emission.evidence(self._values[start:stop])

    def fill(self, start: int, stop: int, tile: Floats) -> None:
        self._emission.fill_tile(self._values[start:stop], tile)

    def many_rows(self, start: int, stop: int, n_states: int) -> Floats:
        emission = self._emission
        has_short_cut = emission.rows_repeat or type(emission).fill_tile is not Emission.fill_tile
        if stop - start < _MANY_ROWS or not has_short_cut:
            return self.rows(start, stop)
        tile = scratch("evidence", (tile_length(stop - start), n_states, LANES))
        self.fill(start, stop, tile)
        return from_tile(tile, 0, scratch("evidence by rows", (stop - start, n_states)))

    def as_table(self) -> tuple[Floats, Any] | None:
        return self._emission.as_table(self._values)

    def tally(self, weights: Block) -> Any:
        """What some rows add to the statistics."""
        return self._emission.statistics_of(self._values[weights.covered], weights)

    def statistics(self, tally: Any) -> Any:
        return tally


class Remembered(Emitted):
    """For short data that is costly to work out. Where one kind of pass gives up, the next asks again."""

    @cached_property
    def _all_rows(self) -> Floats:
        return self._emission.evidence(self._values[:])

    def rows(self, start: int, stop: int) -> Floats:
        with counting_from(-start):
            return np.array(self._all_rows[start:stop])

    fill = Evidence.fill  # from the rows, not from the emission


class Repeated(Emitted):
    """The emission sees each distinct row once, however many pieces the data has."""

    def __init__(self, emission: Emission, values: Values, repeats: Repeats) -> None:
        super().__init__(emission, values)
        self._repeats = repeats
        self._table = repeats.evidence(emission.evidence)

    def rows(self, start: int, stop: int) -> Floats:
        return self._table.take(self._repeats.codes[start:stop], axis=0)

    def fill(self, start: int, stop: int, tile: Floats) -> None:
        look_up(self._table, self._repeats.codes[start:stop], len(self._table), tile)

    def tally(self, weights: Block) -> Floats:
        return self._repeats.totals(weights.covered, weights.tile())

    def statistics(self, tally: Floats) -> Any:
        return self._emission.statistics(self._repeats.distinct, tally)


class Known(Evidence):
    """A state that is known rules out the others. owners: the user's state behind each of the engine's."""

    def __init__(self, evidence: Evidence, known: Any, owners: Any) -> None:
        self._owners = owners
        self._evidence = evidence
        self._known = known

    def rows(self, start: int, stop: int) -> Floats:
        rows = self._evidence.rows(start, stop)
        known = self._known[start:stop, None]
        return np.where((known == UNKNOWN_STATE) | (known == self._owners), rows, -np.inf)
