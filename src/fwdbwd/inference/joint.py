"""Jobs on joint states, whose results are about the user's states."""

from copy import copy
from typing import Any

import numpy as np

from fwdbwd.engine import jobs
from fwdbwd.engine.blocks import Block, Moves
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.histories import HistoryTransition


class _Converted:
    """An output that takes rows about joint states."""

    def __init__(self, out: Any, convert: Any) -> None:
        self._out = out
        self._convert = convert

    def __len__(self) -> int:
        return len(self._out)

    def __setitem__(self, rows: Any, values: Any) -> None:
        if self._out is not None:
            self._out[rows] = self._convert(values)


def _summed(block: Block, rows: Floats) -> Block:
    return Block.of_rows("summed", rows, block.wanted.start)


def on_histories(job: jobs.Job, transition: HistoryTransition) -> jobs.Job:
    n_pasts = transition.n_states // transition.plain.n_states
    joint = copy(job)
    if isinstance(joint, jobs.Filter | jobs.Smooth):
        assert not isinstance(joint, jobs.LogPredict)
        joint.n_states = transition.n_states
        joint.spare_rows = None
        joint.out = _Converted(joint.out, transition.by_state)
    elif isinstance(joint, jobs.Viterbi | jobs.Sample):
        joint.out = _Converted(joint.out, lambda path: path // n_pasts)
    elif isinstance(joint, jobs.Expect):
        use = joint.use

        def use_sums(states: Block, moves: Moves) -> Any:
            each = moves.each and _summed(moves.each, transition.by_link(moves.each.rows()))
            totals = transition.by_link(np.asarray(moves.totals)[None])[0]
            return use(_summed(states, transition.by_state(states.rows())), Moves(totals, each))

        joint.use = use_sums
        joint.cells_per_row = transition.graph.n_links if joint.each_move else 0
    return joint
