"""Scores of moves that need not be the logarithms of probabilities."""

from typing import Any

import numpy as np

from fwdbwd.data.sequences import Sequences
from fwdbwd.engine.scratch import kernel_array
from fwdbwd.engine.transitions import Graph, Weights
from fwdbwd.kernels.scaled import exp_weights
from fwdbwd.kernels.tiles import look_up
from fwdbwd.kernels.weights import shift_links
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.base import Transition
from fwdbwd.transitions.per_step import (
    MOVE_NUMBER,
    as_matrices,
    graph_of_any,
    in_blocks,
    is_per_step,
    links_of,
    with_move_numbers,
)

RULE = "a number or -inf"


class Potentials(Transition):
    """The engine needs weights of at most 1, so each matrix is held less its largest entry, its shift."""

    def __init__(self, log_transition: Any) -> None:
        self._per_step = is_per_step(log_transition)
        if not self._per_step:
            matrix = checks.numbers("log_transition", log_transition, 2, 3, finite=False)
            checks.require("log_transition", matrix, matrix < np.inf, RULE)
            log_transition = matrix[None]
        matrices = as_matrices("log_transition", log_transition)
        self.n_states = matrices.shape[-1]
        self._graph = graph_of_any(matrices, -np.inf)
        self._logs = links_of(self._graph, matrices)
        self._shifts = np.empty(len(matrices))
        for steps in in_blocks(matrices):
            block = kernel_array(matrices[steps])
            flat = block.reshape(len(block), -1)
            if not shift_links(flat, self._graph.cells, self._logs[steps], self._shifts[steps]):
                checks.require("log_transition", block, block < np.inf, RULE, steps.start)

    @property
    def graph(self) -> Graph:
        return self._graph

    @property
    def inputs(self) -> tuple[Any, ...]:
        return (MOVE_NUMBER,) if self._per_step else ()

    def prepared(self, data: Sequences, initial_time: int, steps_before: int | None = None) -> Sequences:
        if not self._per_step:
            return data
        return with_move_numbers(data, initial_time, steps_before, len(self._logs), "matrices")

    def _picked(self, values: Floats, covariates: Floats) -> Floats:
        if not len(values):
            return np.zeros((len(covariates), *values.shape[1:]))
        if not self._per_step:
            return values.repeat(len(covariates), axis=0)
        return np.asarray(values.take(covariates[:, 0].astype(np.intp), axis=0))

    def fill_log_tile(self, covariates: Floats, tile: Floats) -> bool:
        return look_up(self._logs, covariates[:, 0].astype(np.intp), len(self._logs), tile)

    def fill_tile(self, covariates: Floats, tile: Floats) -> None:
        if not self.fill_log_tile(covariates, tile):  # there are no moves at all
            tile[:] = 0
        exp_weights(tile.reshape(-1), tile.reshape(-1))

    def weights(self, covariates: Floats) -> Weights:
        return Weights(self._picked(self._logs, covariates), are_logs=True)

    def shifts(self, covariates: Floats) -> Floats:
        return self._picked(self._shifts, covariates)
