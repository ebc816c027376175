"""Transitions that are given for each move of the data."""

from contextlib import suppress
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from fwdbwd.data.sequences import Sequences
from fwdbwd.data.values import UNNAMED, Columns
from fwdbwd.engine.pieces import CACHE_CELLS
from fwdbwd.engine.transitions import Graph, Weights
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.kernels.tiles import look_up
from fwdbwd.parameters.part import Tree
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.base import Transition
from fwdbwd.transitions.matrix import checked_final, is_sparse, require_square, row_divisors


class _MoveNumber:
    """The name of the input that says which move leads into each row."""

    def __reduce__(self) -> str:
        return "MOVE_NUMBER"


MOVE_NUMBER = _MoveNumber()


def _move_numbers(data: Sequences, initial_time: int, n_given: int, noun: str) -> Floats:
    """They run end to end, or afresh in each of some sequences that are all as long."""
    lengths = data.lengths
    n_moves = np.maximum(lengths - initial_time, 0)
    if (n_moves[lengths > 0] == n_given).all():
        skipped = data.offsets[:-1]
    elif n_moves.sum() == n_given:
        skipped = data.offsets[:-1] - (n_moves.cumsum() - n_moves)
    else:
        wrong = np.flatnonzero((lengths > 0) & (n_moves != n_given))[0]
        whose = f"sequence {wrong}" if data.several else "x"
        total = f"; for one for each move, end to end, it needs {n_moves.sum()}" if data.several else ""
        raise FwdbwdError(
            f"transition holds {n_given} {noun}, which is right for {n_given + initial_time} steps, "
            f"but {whose} has {lengths[wrong]}{total}"
        )
    numbers = np.arange(-initial_time, len(data.values) - initial_time, dtype=np.float64)
    return numbers - np.repeat(skipped, lengths) if skipped.any() else numbers


def with_move_numbers(
    data: Sequences, initial_time: int, steps_before: int | None, n_given: int, noun: str
) -> Sequences:
    """The data with MOVE_NUMBER among its inputs. noun: what there are n_given of."""
    values = data.values if isinstance(data.values, Columns) else Columns({UNNAMED: data.values})
    if MOVE_NUMBER in values.inputs:
        return data
    if steps_before is None:
        numbers = _move_numbers(data, initial_time, n_given, noun)
    else:
        n_steps = n_given + initial_time
        if steps_before + len(values) > n_steps:
            raise StepError(f"the model's {noun} are for {n_steps} steps, and no more", n_steps)
        numbers = steps_before - initial_time + np.arange(len(values), dtype=np.float64)
    return data.replace(values=Columns(values.columns, values.inputs | {MOVE_NUMBER: numbers}))


def is_per_step(transition: Any) -> bool:
    if isinstance(transition, list | tuple) and any(map(is_sparse, transition)):
        raise FwdbwdError("matrices for each step must be dense; zeros that they all share cost nothing")
    with suppress(ValueError, TypeError):  # the checks of one matrix say what is wrong
        is_listed = isinstance(transition, list | tuple) and len(transition) > 0
        return np.ndim(transition[0]) == 2 if is_listed else np.ndim(transition) == 3
    return False


def as_matrices(name: str, given: Any) -> Any:
    """A (steps, K, K) array of numbers, which is not copied if it is one. Its values are not checked."""
    is_plain = isinstance(given, np.ndarray) and given.dtype.kind in "biuf" and not np.ma.is_masked(given)
    matrices = np.asarray(given) if is_plain else checks.numbers(name, given, 3, finite=False)
    require_square(matrices.shape, name)
    return matrices


def in_blocks(matrices: Any) -> list[slice]:
    """Steps to work on at a time, so that each is read from memory once."""
    size = CACHE_CELLS // (4 * matrices.shape[-1] ** 2) + 1
    return [slice(start, start + size) for start in range(0, len(matrices), size)]


def graph_of_any(matrices: Any, absent: float) -> Graph:
    """Of the moves that are not absent at some step."""
    possible = np.zeros(matrices.shape[1:], bool)
    for steps in in_blocks(matrices):
        possible |= matrices[steps.start] != absent
        if not Graph.is_dense(possible):
            possible |= (matrices[steps] != absent).any(axis=0)
        if Graph.is_dense(possible):
            break
    return Graph.of(possible)


def links_of(graph: Graph, matrices: Any) -> Floats:
    """Room for a value for each step and link."""
    what = f"a dense transition of shape {matrices.shape}"
    advice = "work the matrices out from covariates, or use StayOrJump"
    checks.fits_in_memory(what, 8 * len(matrices) * graph.n_links, advice)
    return np.empty((len(matrices), graph.n_links))


class PerStep(Transition):
    """A matrix for each move of the data, end to end; or for each move of sequences that are all as long."""

    def __init__(self, transition: Any, final: object) -> None:
        matrices = as_matrices("transition", transition)
        self.n_states = matrices.shape[-1]
        self.final = None if final is None else checked_final(final, self.n_states)
        self._graph = graph = graph_of_any(matrices, 0)
        self._values = links_of(graph, matrices)
        for steps in in_blocks(matrices):
            block = np.asarray(matrices[steps], np.float64)
            divisors = self._divisors(block, steps.start)
            graph.gather(block, self._values[steps])
            if (divisors != 1).any():
                self._values[steps] /= divisors[:, graph.sources]

    def _divisors(self, block: Floats, first: int) -> Floats:
        """Of the rows of some matrices, which are checked. first: the number of the first of them."""
        sums = np.einsum("nij->ni", block)
        if not (block.min() >= 0 and sums.max() < np.inf):
            checks.require("transition", block, np.isfinite(block), "a finite number", first)
            checks.require("transition", block, block >= 0, "0 or more", first)
        divisors = row_divisors(sums, lambda: checks.rounding_errors(block).sum(axis=-1), self.final, first)
        if self.final is None:
            return divisors
        settled = (
            (divisors == 1) | (sums == 0) | (self.final >= 1)
        )  # one final serves all, so the rows give way
        return np.where(settled, 1, sums / np.maximum(1 - self.final, 1e-300))

    @property
    def graph(self) -> Graph:
        return self._graph

    @property
    def inputs(self) -> tuple[Any, ...]:
        return (MOVE_NUMBER,)

    @cached_property
    def given(self) -> Floats:
        if self._graph.incoming.dense:
            matrices = self._values.reshape(-1, self.n_states, self.n_states).mT
        else:
            matrices = self._graph.scatter(self._values)
        matrices.flags.writeable = False
        return matrices

    def weights(self, covariates: Floats) -> Weights:
        if not len(self._values):
            return Weights(np.zeros((len(covariates), self._graph.n_links)))
        return Weights(self._values[covariates[:, 0].astype(np.intp)])

    def fill_tile(self, covariates: Floats, tile: Floats) -> None:
        if not look_up(self._values, covariates[:, 0].astype(np.intp), len(self._values), tile):
            super().fill_tile(covariates, tile)  # there are no moves at all

    def prepared(self, data: Sequences, initial_time: int, steps_before: int | None = None) -> Sequences:
        return with_move_numbers(data, initial_time, steps_before, len(self._values), "matrices")

    def restricted(self, allowed: Any) -> NoReturn:
        raise FwdbwdError(
            "matrices for each step are used as they are given, so put the zeros of allowed in them"
        )

    def statistics(self, covariates: Floats, moves: Floats, stops: Floats) -> Tree:
        return {}
