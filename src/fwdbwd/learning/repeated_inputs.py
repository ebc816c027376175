"""Moves whose inputs repeat, so that a pass need work out each distinct matrix and its gradient only once."""

from typing import Any

import numpy as np

from fwdbwd.data.sequences import Sequences
from fwdbwd.emissions.repeats import MOST_INPUTS
from fwdbwd.engine.blocks import Block
from fwdbwd.engine.pieces import MIN_ROWS
from fwdbwd.engine.transitions import Transitions
from fwdbwd.inference.core import Core
from fwdbwd.kernels.tiles import add_tile, look_up
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.base import Transition

_MOST_CELLS = 1 << 18  # distinct rows times links, which every piece of the data adds to


class RepeatedInputs:
    """The distinct inputs of some data's moves, which all the passes of a fit share."""

    def __init__(self, model: Core, data: Sequences) -> None:
        self._names = model.transition.inputs
        inputs = model.dynamics.inputs_into(data, 1, len(data.values) + 1)
        firsts, self.codes = model.transition.distinct(inputs)  # of the move out of each row
        self.distinct = inputs[firsts]

    @staticmethod
    def of(model: Core, data: Sequences) -> "RepeatedInputs | None":
        """If there is something to gain."""
        transition, n_rows = model.transition, len(data.values)
        if not (transition.rows_repeat and 0 < n_rows * len(transition.inputs) <= MOST_INPUTS):
            return None
        found = RepeatedInputs(model, data)
        most = min(max(n_rows // 2, MIN_ROWS), _MOST_CELLS // transition.graph.n_links)
        return found if len(found.distinct) <= most else None

    def table_for(self, transition: Transition) -> "MoveTable | None":
        """None for the simpler kind of transition that a search begins with."""
        return (
            MoveTable(self, transition)
            if transition.rows_repeat and transition.inputs == self._names
            else None
        )


class MoveTable(Transitions):
    """One model's matrices."""

    def __init__(self, inputs: RepeatedInputs, transition: Transition) -> None:
        self._inputs = inputs
        self._transition = transition
        self._table = table = transition.distinct_weights(inputs.distinct)

        def fill(start: int, stop: int, tile: Floats) -> None:
            look_up(table.coarse, inputs.codes[start:stop], len(inputs.distinct), tile)

        super().__init__(transition.graph, lambda start, stop: table.of_rows(inputs.codes[start:stop]), fill)

    def tally(self, moves: Block) -> Floats:
        """Some rows' expected moves, summed for each distinct one."""
        totals = np.zeros((len(self._inputs.distinct), self.graph.n_links))
        add_tile(moves.tile(), self._inputs.codes[moves.covered], totals)
        return totals

    def statistics(self, tally: Floats) -> Any:
        return self._transition.statistics_given(self._inputs.distinct, tally, self._table)
