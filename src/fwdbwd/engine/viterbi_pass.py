"""The Viterbi algorithm over one span."""

from functools import singledispatch
from typing import Any

import numpy as np

from fwdbwd.engine import wide
from fwdbwd.engine.problem import Problem, Span
from fwdbwd.engine.scratch import from_tile, marks, scratch, tile_length
from fwdbwd.engine.transitions import Transitions
from fwdbwd.kernels import viterbi
from fwdbwd.kernels.jit import Floats, Ints
from fwdbwd.kernels.simd import LANES


class ViterbiPass:
    """Runs forwards when it is made. log_scales add up to the best path's log-probability."""

    def __init__(self, problem: Problem, span: Span) -> None:
        self._span = span
        graph, n_states, n_rows = problem.transitions.graph, problem.n_states, span.stop - span.start
        self._length = length = tile_length(n_rows)
        if problem.transitions.vary:
            weights = scratch("link weights", (length, graph.n_links, LANES))
            problem.transitions.fill_logs(span.start, span.stop, weights)
        else:
            weights = problem.transitions.leaving(0, 1).logs[0]
        evidence = scratch("evidence", (length, n_states, LANES))
        problem.evidence.fill(span.start, span.stop, evidence)
        self._scores = scratch("predicted", (length + 1, n_states, LANES))
        self._pointers = scratch("pointers", evidence.shape, np.int32)
        gains = scratch("shifts", (length, 1, LANES))

        initial = problem.initial.logs
        self._scores[0] = 0.0
        self._scores[0, :, 0] = initial if span.entry is None else span.entry
        viterbi.sweep(
            graph.incoming,
            graph.origins,
            weights,
            evidence,
            self._scores,
            self._pointers,
            gains,
            marks(span.bounds[1:-1], 0, 0, n_rows, length),
            initial,
            scratch("work", (2, n_states, LANES)),
        )
        self.log_scales = from_tile(gains, 0, scratch("log_scales", (n_rows,)))

        self._last_states = np.empty(len(span.bounds) - 1, np.intp)
        viterbi.close(
            self._scores, evidence, np.zeros(n_states), span.bounds[1:], self._last_states, self.log_scales
        )
        if problem.final is not None:
            log_final = wide.log(wide.of(problem.final))
            viterbi.close(self._scores, evidence, log_final, span.ends, self._last_states, self.log_scales)
        self.possible = -np.inf not in self.log_scales[span.bounds[1:] - 1].tolist()

    def message(self, row: int) -> Floats:
        return self._scores[row % self._length, :, row // self._length].copy()

    def trace_back(self, last: Ints | None) -> Ints:
        """The best path through all the span's rows. last: its state in the last row, if known."""
        if last is not None:
            self._last_states[-1:] = last
        path = scratch("path", self.log_scales.shape, np.intp)
        viterbi.trace_back(self._pointers, self._span.bounds, self._last_states, path)
        return path


@singledispatch
def viterbi_pass(transitions: Transitions, problem: Problem, span: Span) -> Any:
    return ViterbiPass(problem, span)
