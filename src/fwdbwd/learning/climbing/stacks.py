"""The emissions of many models as a single one, so that a batch costs a family one call.

State k M + m of the stack is state k of model m. Its constraints are those of each model, side by side.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from fwdbwd.data.values import Values
from fwdbwd.emissions.base import Emission
from fwdbwd.engine.blocks import Block
from fwdbwd.engine.scratch import from_tile, scratch, tile_length
from fwdbwd.kernels.simd import LANES
from fwdbwd.learning.climbing.points import units_in
from fwdbwd.parameters.constraints import HELD, Constraint
from fwdbwd.parameters.declarations import Indices, Key, Parameter
from fwdbwd.parameters.differences import states_apart
from fwdbwd.parameters.domains import Simplex
from fwdbwd.parameters.layout import Layout
from fwdbwd.parameters.part import Tree, as_tree, leaf, parts_of
from fwdbwd.parameters.settling import Settle
from fwdbwd.support.checks import Floats

_TRIED_ROWS = 200


def side_by_side(
    constraint: Constraint, parameter: Parameter, entries: Indices, models: Indices
) -> Constraint:
    """For an array that holds these entries of these models. An entry that occurs twice is tied to itself."""
    labels = np.full(len(constraint.moves), HELD)
    labels[constraint.moves] = constraint.groups
    labels = np.where(labels[entries] == HELD, HELD, labels[entries] + models * constraint.n_groups)
    domain = parameter.domain
    if isinstance(domain, Simplex) and domain.rows is not None:
        domain = Simplex((domain.rows[entries] + models * (domain.rows.max() + 1)).ravel())
    wide = replace(parameter, domain=domain, value=np.zeros(entries.shape))
    return type(constraint)(constraint.name, wide, labels.ravel(), constraint.held[entries].ravel())


class Stack:
    """For a given number of models. path: the way from a model to its emission."""

    def __init__(self, layout: Layout[Any], path: Key, emission: Emission, n_models: int) -> None:
        self._layout = layout
        self._path = path
        self._n_models = n_models
        states = np.arange(emission.n_states).repeat(n_models)
        self._template = emission if n_models == 1 else emission.taken(states)
        self._sizes = {(*path, *own): part.n_states for own, _, part in parts_of(emission)}
        self._cells = {}  # for each learnt parameter of the stack, where its entries are in the batch
        for key, span in layout.spans.items():
            if key[: len(path)] == path:
                entries, models = self._origins(key)
                self._cells[key[len(path) :]] = models * layout.size + span.start + entries
        self._all_cells = np.concatenate([np.empty(0, np.intp), *self._cells.values()], axis=None)

    def _origins(self, key: Key) -> tuple[Indices, Indices]:
        """The entry and the model that each entry of a parameter of the stack comes from."""
        parameter = self._layout.constraints.parameters[key]
        entries, count = parameter.entries, self._n_models
        if count == 1 or not (parameter.state_axes or key in self._layout.spans):
            return entries, np.zeros_like(entries)
        if not parameter.state_axes:  # the models differ in it, so each state gets a copy
            entries = np.broadcast_to(entries, (self._sizes[key[:-1]], *entries.shape))
        models = np.tile(np.arange(count), len(entries)).reshape(-1, *[1] * (entries.ndim - 1))
        entries = entries.repeat(count, axis=0)
        return entries, np.broadcast_to(models, entries.shape)

    def settle(self, floors: Mapping[Key, Any], pseudocounts: Mapping[Key, Floats]) -> Settle:
        """For its M-step, from the floors and the pseudocounts of one model."""
        constraints = self._layout.constraints
        wide: dict[Key, Constraint] = {}
        own_floors, own_counts = dict(floors), {}
        for key, parameter in constraints.parameters.items():
            is_copied = self._n_models > 1 and not parameter.state_axes and key in self._layout.spans
            is_bound = is_copied or key in constraints.imposed
            if key[:-1] in self._sizes and (is_bound or key in pseudocounts or np.ndim(floors.get(key, 0))):
                entries, models = self._origins(key)
                if is_bound:
                    wide[key] = side_by_side(constraints.of(key), parameter, entries, models)
                if key in floors and np.shape(floors[key]) == parameter.value.shape:
                    own_floors[key] = np.take(floors[key], entries)
                if key in pseudocounts:
                    own_counts[key] = pseudocounts[key].reshape(2, -1).take(entries, axis=1)
        return Settle(wide, own_floors, own_counts, constraints.idle(), self._path)

    def emission(self, values: Floats) -> Emission:
        if not self._cells:
            return self._template
        return self._template.with_values(
            as_tree({key: values.take(own) for key, own in self._cells.items()})
        )

    def is_faithful(self, values: Floats, singles: list[Emission], x: Values) -> bool:
        """Whether it scores x as the models do. It may not, as a user's family may mix its states."""
        found = self.emission(values).evidence(x).reshape(len(x), -1, len(singles))
        return np.allclose(found, np.dstack([each.evidence(x) for each in singles]), rtol=1e-9)

    def statistics(self, emission: Emission, x: Values, weights: Floats) -> Any:
        """weights: (rows, K M)."""
        with states_apart(self._n_models > 1):
            if not _has_kernels(emission):
                return emission.statistics(x, weights)
            return emission.statistics_of(x, Block.of_rows("stacked weights", weights))

    def summed(self, gradient: Tree) -> Floats:
        """A gradient of the stack as one of the batch, (M, layout.size)."""
        slopes = [
            np.zeros(cells.size) if (found := leaf(gradient, key)) is None else found
            for key, cells in self._cells.items()
        ]
        size = self._n_models * self._layout.size
        sums = np.bincount(self._all_cells, np.concatenate([[], *slopes], axis=None), size)
        return np.asarray(sums, np.float64).reshape(self._n_models, -1)

    def filled(self, values: Floats, tree: Tree) -> Floats:
        """A batch, with the values of those parameters of the stack that the tree has."""
        flat = values.reshape(-1)
        for key, cells in self._cells.items():
            if (found := leaf(tree, key)) is not None:
                flat[cells] = found
        return values

    def units(self, emission: Emission) -> Floats:
        return self.filled(np.full((self._n_models, self._layout.size), np.nan), units_in(emission))


def _has_kernels(emission: Emission) -> bool:
    has_own = type(emission).fill_tile is not Emission.fill_tile
    return has_own and not (emission.rows_repeat or emission.has_inputs_but_no_kernel)


def log_evidence(emission: Emission, x: Values) -> Floats:
    """(rows, states), in memory that may be written to until this thread asks again."""
    if not _has_kernels(emission):
        return np.require(emission.evidence(x), requirements=["C", "W"])
    tile = scratch("stacked tile", (tile_length(len(x)), emission.n_states, LANES))
    emission.fill_tile(x, tile)
    return from_tile(tile, 0, scratch("stacked evidence", (len(x), emission.n_states)))


class Stacks:
    """Those of one kind of model, for any number of them."""

    def __init__(self, layout: Layout[Any], path: Key = ()) -> None:
        self._layout = layout
        self._path = path
        self._made: dict[int, Stack] = {}
        self._can_stack: bool | None = None

    def _emission_of(self, model: Any) -> Emission:
        emission: Emission = model.emission if self._path else model
        return emission

    def of(self, n_models: int) -> Stack:
        if n_models not in self._made:
            emission = self._emission_of(self._layout.template)
            self._made[n_models] = Stack(self._layout, self._path, emission, n_models)
        return self._made[n_models]

    def can_stack(self, values: Floats, x: Values) -> bool:
        """It is tried on the first batch that has several models."""
        if self._can_stack is None and len(values) > 1:
            self._can_stack = False
            with suppress(Exception):  # not every family can repeat its states, or take these shapes
                pair, layout = values[[0, -1]], self._layout
                singles = [self._emission_of(layout.model(row, layout.template)) for row in pair]
                self._can_stack = self.of(2).is_faithful(pair, singles, x[:_TRIED_ROWS])
        return bool(self._can_stack)
