"""Any family: the states of all the models make up one emission, which has one M-step."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fwdbwd.emissions.base import Emission
from fwdbwd.engine.blocks import Block
from fwdbwd.engine.scratch import from_tile, scratch, tile_length
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.kernels import small_em
from fwdbwd.kernels.simd import LANES
from fwdbwd.learning import leaps
from fwdbwd.learning.corpus import Counts
from fwdbwd.learning.lanes.base import Climb, Lanes, counts_from, packed_chain, with_chain
from fwdbwd.parameters.constraints import UNVISITED
from fwdbwd.parameters.declarations import Indices
from fwdbwd.parameters.domains import Simplex
from fwdbwd.parameters.part import as_tree, parameters_of
from fwdbwd.support.checks import Floats


class _Stack(NamedTuple):
    """Many models. The emission's states run by group of lanes, then by a model's own state, then by lane."""

    chains: Floats  # (groups, K + K², LANES)
    emission: Emission


def _values(emission: Emission) -> dict[Any, Floats]:
    return {key: parameter.value for key, parameter in parameters_of(emission).items()}


class StackedLanes(Lanes):
    most_cells = 1 << 15
    width = 32
    fewest = 2

    def _states_of(self, n_groups: int) -> Indices:
        """Each model's states in a stack: (models, K)."""
        places = np.arange(n_groups * self._size * LANES).reshape(n_groups, self._size, LANES)
        return places.swapaxes(1, 2).reshape(-1, self._size)

    def _stack(self, models: list[Core]) -> _Stack:
        n_groups = -(-len(models) // LANES)
        padded = models + models[:1] * (n_groups * LANES - len(models))
        order = self._states_of(n_groups).ravel().argsort()
        each = [_values(model.emission) for model in padded]
        values = {key: np.concatenate([own[key] for own in each])[order] for key in each[0]}
        chains = np.array(list(map(packed_chain, padded))).reshape(n_groups, LANES, -1)
        emission = models[0].emission.taken(order % self._size).with_values(as_tree(values))
        return _Stack(np.ascontiguousarray(chains.swapaxes(1, 2)), emission)

    def _by_state(self, by_lane: Any, like: Floats) -> Any:
        """A number for each model, (groups, LANES), for each entry of a stacked parameter."""
        return by_lane.repeat(self._size, axis=0).reshape(-1, *[1] * (like.ndim - 1))

    def _step(self, stack: _Stack) -> tuple[Floats, _Stack]:
        """The models' sums, and the models after an update."""
        n_rows = len(self._opens)
        n_groups, n_numbers, _ = stack.chains.shape
        emitted = self.corpus.emitted(self._template.replace(emission=stack.emission))
        tile = scratch("stacked tile", (tile_length(n_rows), stack.emission.n_states, LANES))
        emitted.fill(0, n_rows, tile)
        evidence = from_tile(tile, 0, scratch("stacked evidence", (n_rows, n_groups, self._size, LANES)))
        probs = scratch("stacked probs", evidence.shape)
        sums = np.zeros((n_groups, 1 + n_numbers, LANES))
        chains = np.empty_like(stack.chains)
        small_em.update_chains(self._opens, UNVISITED, stack.chains, evidence, probs, sums, chains)
        if (failed := ~np.isfinite(sums[:, 0])).any():
            np.copyto(probs, 0, where=failed[:, None])
        tally = emitted.tally(Block.of_rows("stacked weights", probs.reshape(n_rows, -1)))
        return sums, _Stack(
            chains, self.objective.updated_emission(stack.emission, emitted.statistics(tally))
        )

    def _ahead(self, path: list[_Stack], strides: Floats) -> _Stack:
        n_groups, n_numbers, _ = path[0].chains.shape
        # The start is one row of probabilities, and each state's links another.
        rows = np.append(np.zeros(self._size, int), 1 + np.arange(n_numbers - self._size) % self._size)
        models = np.arange(n_groups * LANES).reshape(n_groups, 1, LANES)
        domain = Simplex((models * (1 + self._size) + rows[:, None]).ravel())
        chains = leaps.ahead(domain, [stack.chains for stack in path], strides[:, None])
        each = [parameters_of(stack.emission) for stack in path]
        values = {
            key: leaps.ahead(
                last.domain, [own[key].value for own in each], self._by_state(strides, last.value)
            )
            for key, last in each[-1].items()
        }
        return _Stack(chains, path[-1].emission.with_values(as_tree(values)))

    def _leap(self, path: list[_Stack], scores: Floats, plain: _Stack, longest: Floats) -> _Stack:
        """What follows the last three models: an update from far along their path, or else the plain one."""
        strides = leaps.stride_for(np.diff(scores, axis=0), longest)
        try:
            sums, far = self._step(self._step(self._ahead(path, strides))[1])
        except (FwdbwdError, np.linalg.LinAlgError):  # one has leapt out of the models that there are
            longest[:] = leaps.longest_after(strides, longest, False)
            return plain
        gained = sums[:, 0] > scores[-1]
        longest[:] = leaps.longest_after(strides, longest, gained)
        values = _values(far.emission)
        chosen = {
            key: np.where(self._by_state(gained, own), values[key], own)
            for key, own in _values(plain.emission).items()
        }
        return _Stack(
            np.where(gained[:, None], far.chains, plain.chains), plain.emission.with_values(as_tree(chosen))
        )

    @np.errstate(all="ignore")
    def climb(self, models: list[Core], iterations: int, tol: float) -> list[Climb]:
        stack = self._stack(models)
        longest = np.full((len(stack.chains), LANES), leaps.GROWTH)
        is_climbing = np.ones(longest.shape, bool)
        path: list[_Stack] = []
        sums: list[Floats] = []
        while len(path) <= iterations and is_climbing.any():
            if iterations > leaps.PLAIN_UPDATES and path and len(path) % 3 == 0:
                stack = self._leap(path[-3:], np.array(sums[-3:])[:, :, 0], stack, longest)
            path.append(stack)
            found, stack = self._step(stack)
            if sums:
                is_climbing &= found[:, 0] - sums[-1][:, 0] > tol
            sums.append(found)
        states_of = self._states_of(len(longest))

        def after(model: int, updates: int) -> tuple[Core, Counts]:
            group, lane = divmod(model, LANES)
            values = as_tree(_values(path[updates].emission.taken(states_of[model])))
            reached = with_chain(models[model], path[updates].chains[group, :, lane].copy(), values)
            return reached, counts_from(sums[updates][group, :, lane].copy(), self._size, None)

        scores = np.array(sums)[:, :, 0].reshape(len(sums), -1)
        return [Climb(scores[:, model], partial(after, model)) for model in range(len(models))]
