"""Any family: the states of all the models make up one emission, which has one M-step."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fwdbwd.emissions.base import Emission
from fwdbwd.engine.blocks import Block
from fwdbwd.engine.scratch import from_tile, scratch, tile_length
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.kernels import small_em
from fwdbwd.kernels.simd import LANES
from fwdbwd.learning.axes import Axes, axis_for
from fwdbwd.learning.corpus import Counts
from fwdbwd.learning.lanes.base import Climb, Lanes, counts_from, packed_chain, with_chain
from fwdbwd.learning.leaps import PLAIN_UPDATES, Leaps
from fwdbwd.learning.objective import Objective
from fwdbwd.parameters.constraints import UNVISITED
from fwdbwd.parameters.declarations import Indices
from fwdbwd.parameters.domains import Simplex
from fwdbwd.parameters.part import Key, as_tree, parameters_of, values_of
from fwdbwd.support.checks import Floats

_CHAINS = ("the chains",)  # beside the keys of the emission's parameters


class Stack(NamedTuple):
    """Many models. The emission's states run by group of lanes, then by a model's own state, then by lane."""

    chains: Floats  # (groups, K + K², LANES)
    emission: Emission
    n_models: int  # copies of the first fill the last group


class Step(NamedTuple):
    """What a pass over the data says of a stack."""

    stack: Stack
    sums: Floats  # (groups, 1 + K + K², LANES)
    statistics: Any  # of the emission
    updated: Stack

    @property
    def scores(self) -> Floats:
        return self.sums[:, 0].ravel()


def _numbers_of(stack: Stack) -> dict[Key, Floats]:
    return values_of(stack.emission) | {_CHAINS: stack.chains}


class _StackLeaps:
    """The leaps of a stack's models, each of which has its own."""

    def __init__(self, first: Step, objective: Objective, states_of: Indices) -> None:
        chains, self._emission, self._n_models = first.stack
        n_models, size = states_of.shape
        models = np.arange(n_models).reshape(-1, 1, LANES)
        # The start is one row of probabilities, and each state's links another.
        rows = np.append(np.zeros(size, int), 1 + np.arange(size**2) % size)
        axes = {_CHAINS: axis_for(Simplex((models * (1 + size) + rows[:, None]).ravel()), chains)}
        owners = {_CHAINS: models}
        for key, parameter in parameters_of(self._emission).items():
            axes[key] = axis_for(parameter.domain, parameter.value, objective.emission_floor(*key))
            owners[key] = (states_of.ravel().argsort() // size).reshape(-1, *[1] * (parameter.value.ndim - 1))
        self._axes = Axes(axes)
        self._own = self._axes.joined(owners).argsort(kind="stable").reshape(n_models, -1)
        self._leaps = Leaps(
            first.scores,
            self._points(first),
            self._axes.are_angles[self._own[0]],
            self._axes.longest[self._own[0]],
        )

    def _points(self, step: Step) -> Floats:
        gradient = step.stack.emission.gradient(step.statistics) | {_CHAINS[0]: step.sums[:, 1:]}
        point = self._axes.point(_numbers_of(step.stack), gradient, _numbers_of(step.updated))
        return np.ascontiguousarray(point[:, self._own].swapaxes(0, 1))

    def leap(self, step_from: Callable[[Stack], Step]) -> tuple[Step | None, NDArray[np.bool]]:
        """The pass at the next places, if it could be made, and which models took a plain update there."""
        targets, are_leaps = self._leaps.targets()
        place = np.empty(targets.size)
        place[self._own] = targets
        try:
            values = self._axes.values(place)
            chains = values.pop(_CHAINS)
            step = step_from(Stack(chains, self._emission.with_values(as_tree(values)), self._n_models))
            self._leaps.visit(step.scores, self._points(step))
        except (FwdbwdError, np.linalg.LinAlgError):  # one has leapt out of the models that there are
            self._leaps.fall_back()
            return None, ~are_leaps
        return step, ~are_leaps


class StackedLanes(Lanes):
    most_cells = 1 << 15
    width = 32
    fewest = 2
    longest_plain = PLAIN_UPDATES  # iterations; so short a climb is from rough starts, and takes no leaps

    def _states_of(self, n_groups: int) -> Indices:
        """Each model's states in a stack: (models, K)."""
        places = np.arange(n_groups * self._size * LANES).reshape(n_groups, self._size, LANES)
        return places.swapaxes(1, 2).reshape(-1, self._size)

    def _stack(self, models: list[Core]) -> Stack:
        n_groups = -(-len(models) // LANES)
        padded = models + models[:1] * (n_groups * LANES - len(models))
        order = self._states_of(n_groups).ravel().argsort()
        each = [values_of(model.emission) for model in padded]
        values = {key: np.concatenate([own[key] for own in each])[order] for key in each[0]}
        chains = np.array(list(map(packed_chain, padded))).reshape(n_groups, LANES, -1)
        emission = models[0].emission.taken(order % self._size).with_values(as_tree(values))
        return Stack(np.ascontiguousarray(chains.swapaxes(1, 2)), emission, len(models))

    def _step(self, stack: Stack) -> Step:
        n_rows = len(self._opens)
        n_groups, n_numbers, _ = stack.chains.shape
        emitted = self.corpus.emitted(self._template.replace(emission=stack.emission))
        tile = scratch("stacked tile", (tile_length(n_rows), stack.emission.n_states, LANES))
        emitted.fill(0, n_rows, tile)
        evidence = from_tile(tile, 0, scratch("stacked evidence", (n_rows, n_groups, self._size, LANES)))
        probs = scratch("stacked probs", evidence.shape)
        sums = np.zeros((n_groups, 1 + n_numbers, LANES))
        chains = np.empty_like(stack.chains)
        betas = scratch("beta", (small_em.BLOCK, self._size, LANES))
        small_em.update_chains(self._opens, UNVISITED, stack.chains, evidence, probs, betas, sums, chains)
        if (failed := ~np.isfinite(sums[:, 0])).any():
            np.copyto(probs, 0, where=failed[:, None])
        tally = emitted.tally(Block.of_rows("stacked weights", probs.reshape(n_rows, -1)))
        return self._with_update(stack, sums, emitted.statistics(tally), chains)

    def _with_update(self, stack: Stack, sums: Floats, statistics: Any, better_chains: Floats) -> Step:
        emission = self.objective.updated_emission(stack.emission, statistics)
        return Step(stack, sums, statistics, Stack(better_chains, emission, stack.n_models))

    @np.errstate(all="ignore")
    def climb(self, models: list[Core], iterations: int, tol: float) -> list[Climb]:
        steps = [self._step(self._stack(models))]
        states_of = self._states_of(len(steps[0].sums))
        best = steps[0].scores
        is_kept = [np.ones(len(best), bool)]  # for each step, by which models
        is_climbing = np.isfinite(best)
        n_wasted = np.zeros(len(best), int)
        leaps = _StackLeaps(steps[0], self.objective, states_of) if iterations > self.longest_plain else None
        for _ in range(iterations):
            step, is_plain = leaps.leap(self._step) if leaps else (self._step(steps[-1].updated), True)
            if step is None:
                n_wasted += is_climbing
                continue
            steps.append(step)
            is_kept.append(is_climbing & (is_plain | (step.scores > best)))
            n_wasted += is_climbing & ~is_kept[-1]
            is_climbing &= ~is_kept[-1] | (step.scores - best > tol)
            best = np.where(is_kept[-1], step.scores, best)
            if not is_climbing[: len(models)].any():
                break
        kept = [np.flatnonzero(own) for own in np.transpose(is_kept)]

        def after(model: int, updates: int) -> tuple[Core, Counts]:
            group, lane = divmod(model, LANES)
            (chains, emission, _), sums, *_ = steps[kept[model][updates]]
            values = as_tree(values_of(emission.taken(states_of[model])))
            reached = with_chain(models[model], chains[group, :, lane].copy(), values)
            return reached, counts_from(sums[group, :, lane].copy(), self._size, None)

        scores = np.array([step.scores for step in steps])
        return [
            Climb(scores[kept[model], model], partial(after, model), n_wasted[model])
            for model in range(len(models))
        ]
