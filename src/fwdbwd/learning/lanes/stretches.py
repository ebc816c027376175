"""Gaussians on long data that is cut into stretches, so that a lane takes one model on one stretch.

A stretch opens in any state alike, which makes the likelihood a little different. So this only proposes
where the runs of a search should go next, and they are scored on the data as it is.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from fwdbwd.data.values import as_numbers
from fwdbwd.emissions.normal_forms import Moments
from fwdbwd.kernels.simd import LANES
from fwdbwd.kernels.small_em import LEAST_SHARE
from fwdbwd.learning.corpus import LocalCorpus
from fwdbwd.learning.lanes.packed import Climber
from fwdbwd.learning.lanes.stacked import Stack, StackedLanes, Step
from fwdbwd.learning.objective import Objective
from fwdbwd.parameters.settling import ratio_or
from fwdbwd.support.checks import Floats

_LONGEST = 1024  # rows
_REMEMBERED = 0.1  # of the steps


@np.errstate(under="ignore")
def forgets_soon(model: Any, steps: Floats) -> bool:
    """Whether most steps' states are forgotten well within a stretch. If not, cuts would stand in for moves.

    steps: how many are in each state.
    """
    shares = steps / steps.sum()
    returns = np.linalg.matrix_power(model.transition.given, _LONGEST // 4).diagonal()
    return bool(shares @ (returns - shares) < _REMEMBERED)


class StretchLanes(StackedLanes):
    longest_plain = 7

    def __init__(self, corpus: LocalCorpus, objective: Objective) -> None:
        super().__init__(corpus, objective)
        data, emission = corpus.data, self._template.emission
        x = as_numbers(self._template.observations(data.values[:]), emission.n_columns)
        stretches = [
            (stretch, number > 0)
            for start, stop in pairwise(data.offsets.tolist())
            if stop > start
            for number, stretch in enumerate(np.array_split(x[start:stop], -((start - stop) // _LONGEST)))
        ]
        sets, are_cut = zip(*sorted(stretches, key=lambda each: -len(each[0])), strict=True)
        self._are_cut = np.array(are_cut)
        opens = (np.arange(len(sets[0])) == 0).astype(np.uint8)
        no_floors = np.zeros((len(sets), self._size, x.shape[1]))
        self._climber = Climber(list(sets), opens, no_floors, True)

    def _totals(self, numbers: Floats) -> Floats:
        """Each model's sums over all the stretches. Those that are cut say nothing of the start."""
        size, n_stretches = self._size, len(self._are_cut)
        queue = np.tile(numbers, (n_stretches, 1, 1))
        queue[self._are_cut, :, :size] = 1 / size
        owners = np.arange(n_stretches).repeat(len(numbers))
        models = self._climber.unscored(queue.reshape(len(owners), -1), owners)
        sums = self._climber.climbed(models, 0, 0.0).sums.reshape(n_stretches, len(numbers), -1)
        sums[self._are_cut, :, 1 : 1 + size] = 0
        totals: Floats = sums.sum(axis=0)
        failed = ~np.isfinite(totals).all(axis=1)
        totals[failed] = 0
        totals[failed, 0] = np.nan
        return totals

    def _step(self, stack: Stack) -> Step:
        size, n_models = self._size, stack.n_models
        n_groups, n_numbers, _ = stack.chains.shape
        states = self._states_of(n_groups)
        emission: Any = stack.emission
        chains = stack.chains.mT.reshape(-1, n_numbers)
        parts = chains, emission.means[states], emission.variances[states]
        totals = self._totals(np.hstack([part[:n_models].reshape(n_models, -1) for part in parts]))
        places = np.arange(n_groups * LANES)
        totals = totals[np.where(places < n_models, places, 0)]

        moments = np.empty((3, states.size, emission.n_columns))
        moments[:, states] = totals[:, 1 + n_numbers :].reshape(len(totals), 3, size, -1).swapaxes(0, 1)
        sums = totals[:, : 1 + n_numbers].reshape(n_groups, LANES, -1).mT
        first, links = sums[:, 1 : 1 + size], sums[:, 1 + size :].reshape(n_groups, size, size, LANES)
        leaving = np.tile(links.sum(axis=1), (1, size, 1))
        divisors = np.hstack([first.sum(axis=1, keepdims=True).repeat(size, axis=1), leaving])
        better = ratio_or(sums[:, 1:], divisors, stack.chains)
        better = np.maximum(better, np.minimum(stack.chains, LEAST_SHARE))
        return self._with_update(stack, sums, Moments(*moments), better)
