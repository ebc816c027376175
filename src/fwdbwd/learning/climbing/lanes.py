"""The objective on short data, with a model in each SIMD lane. Python would be most of the time otherwise."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.sequences import Sequences, offsets_of
from fwdbwd.emissions.base import Emission
from fwdbwd.emissions.collapse import spikes_in
from fwdbwd.engine.scratch import scratch
from fwdbwd.engine.threads import aside, in_groups
from fwdbwd.errors import FwdbwdError
from fwdbwd.kernels import batches
from fwdbwd.kernels.simd import LANES
from fwdbwd.learning.climbing.chains import Chains
from fwdbwd.learning.climbing.effort import effort
from fwdbwd.learning.climbing.engine import ByEngine
from fwdbwd.learning.climbing.points import Models, Need, Points, units_in
from fwdbwd.learning.climbing.stacks import Stacks
from fwdbwd.learning.corpus import Corpus
from fwdbwd.learning.objective import Objective
from fwdbwd.parameters.declarations import Indices, Key
from fwdbwd.parameters.settling import Settle
from fwdbwd.support.checks import Floats

MOST_CELLS = 1 << 15  # rows times states; on more, the lanes' memory is far from the cache
_MOST_STATES = 16  # with more, the engine is as quick


def marks_of(data: Sequences) -> Floats:
    """Each row's weight, negated in the last row of a sequence."""
    marks = np.ones(len(data.values)) if data.weights is None else data.weights.repeat(data.lengths) + 0.0
    marks[data.last_rows] *= -1
    return marks


def takes_model(objective: Objective) -> bool:
    """Whether the lanes do, on data that is short enough."""
    model = objective.layout.template
    return (
        Chains.takes(model)
        and objective.can_reorder
        and not model.emission.memory
        and model.n_states <= _MOST_STATES
    )


class InLanes(ByEngine, ABC):
    """A model that the lanes' arithmetic cannot vouch for goes to the engine.

    cells, codes: for each set and for all, as the kernel has them.
    is_rough: for a search, which keeps probabilities off 0, and takes a prediction of 0 at its word.
    """

    fewest = 0.0  # models, for which the lanes are quicker than the engine
    is_cheap = False  # whether the emission costs about as little as the recursion

    def __init__(
        self,
        objectives: Sequence[Objective],
        corpora: Sequence[Corpus],
        cells: list[Floats],
        codes: Indices,
        is_rough: bool,
    ) -> None:
        super().__init__(objectives, corpora)
        self.stacks = Stacks(self.layout, ("emission",))
        self.chains = Chains(self.objective, batches.LEAST_SHARE if is_rough else 0)
        self._size = self.layout.template.n_states
        self._is_rough, self.leeway = is_rough, batches.Leeway(float(is_rough), 0.0)
        self._is_of_use = np.ones(len(corpora), bool)
        self._steps = batches.Steps(np.vstack(cells)[..., None].copy(), offsets_of([*map(len, cells)]), codes)
        self._settles: dict[int, Settle] = {}

    @abstractmethod
    def _points(self, models: Models, need: Need) -> Points:
        """With NaN for the scores of those that it cannot take, and no gradient yet for the chain."""

    def _work(self, n_rows: int) -> batches.Work:
        """n_rows: of the table."""
        size, length, width = self._size, len(self._steps.codes), self._steps.cells.shape[1]
        return batches.Work(
            scratch("lanes' cells", (length * (len(self.corpora) > 1), width, LANES)),
            scratch("lanes' chain", (size + size**2, LANES)),
            scratch("lanes' sums", (2 * size + size**2, LANES)),
            scratch("lanes' densities", (length, size + 1, LANES)),
            scratch("lanes' tallies", (n_rows if width > 1 or n_rows < length else 0, size, LANES)),
            scratch("lanes' filtered", (length + 1, size + 1, LANES)),
            scratch("lanes' ratios", (batches.BLOCK + 1, size, LANES)),
            scratch("lanes' probs", (batches.BLOCK, size, LANES)),
        )

    def expect(self, models: Models, table: Floats) -> Points:
        """All but the emission's share. The table, as the kernel takes it, becomes that of the weights."""
        size, values, count = self._size, models.values, len(models)
        scores, sums = np.empty(count), np.empty((2 * size + size**2, count))
        chains = self.chains.probabilities(values)
        batch = batches.Batch(np.ascontiguousarray(models.owners), chains, table, scores, sums)

        def work(first: int, last: int) -> None:
            span = first * LANES, min(last * LANES, count)
            batches.expect(self._steps, self.leeway, batch, *span, self._work(len(table)))

        if count > LANES:
            cost = len(self._steps.codes) * size * (size + self._steps.cells.shape[1])
            with aside():
                in_groups(work, np.full(-(-count // LANES), cost))
        else:
            work(0, 1)
        if not math.isfinite((scores + sums[-1]).sum()):
            failed = ~np.isfinite(scores + sums.sum(axis=0))
            scores[failed], table[..., failed], sums[:, failed] = np.nan, 0, 0
        counts = sums[:size].T, self.chains.links_among(sums), sums[-size:].T
        updated = self.chains.updated(values, chains, sums[:-size])
        log_priors, slopes = self.objective.prior_at(values)
        found = scores + log_priors, scores, *counts, updated, models.likes.copy()
        gradient, units = np.zeros(values.shape) + slopes, np.full(values.shape, np.nan)
        return Points(values, models.likes, models.owners, *found, gradient, units)

    def _learn(
        self, points: Points, emission: Emission, statistics: Any, floors: Mapping[Key, Any], need: Need
    ) -> None:
        """Fill the emission's share of some points, from the statistics of their stack."""
        stack = self.stacks.of(count := len(points))
        if Need.UPDATES in need and "emission" in self.objective.updated_parts:
            if count not in self._settles:
                self._settles[count] = stack.settle(floors, self.objective.pseudocounts)
            stack.filled(points.updated, emission.update(statistics, self._settles[count]))
        if Need.GRADIENTS in need:
            points.gradient += stack.summed(emission.gradient(statistics))
        if need is Need.ALL and not (self._is_rough and self.objective.has_update):
            stack.filled(points.units, units_in(emission))

    def __call__(self, models: Models, need: Need = Need.ALL) -> Points:
        is_ours = self._is_of_use[models.owners]
        if len(models) < self.fewest or not is_ours.any():
            return super().__call__(models, need)
        effort().done += len(models) * len(self._steps.codes)
        try:
            with np.errstate(all="ignore"):
                points = self._points(models, need)
                of_chain = self.chains.gradient(points) if Need.GRADIENTS in need else np.nan
        except (FwdbwdError, np.linalg.LinAlgError):  # the engine finds which model is to blame, and where
            return super().__call__(models, need)
        points.gradient += of_chain
        if not (is_scored := np.isfinite(points.scores) & is_ours).all():
            again = super().__call__(models[~is_scored], need or Need.UPDATES)
            points[~is_scored] = again
            # A chain that never returns loses a state for good on long data, and then every model does.
            if not (self._is_rough and self.chains.is_complete):
                self._is_of_use[
                    np.setdiff1d(again.owners[np.isfinite(again.scores)], models.owners[is_scored])
                ] = False
        return points

    @cached_property
    def _floors(self) -> list[Floats]:
        """For each of the guides' dispersions, those of each set."""
        each = [own.guide.dispersions(own.template.emission) for own in self.objectives]
        return [np.array([dispersion.floors for dispersion in alike]) for alike in zip(*each, strict=True)]

    @np.errstate(all="ignore")
    def are_degenerate(self, points: Points) -> NDArray[np.bool]:
        found, is_in_doubt = np.zeros((2, len(points)), bool)
        if self.objective.learns_emission and self._floors:
            emission, corpora = self.stacks.of(len(points)).emission(points.values), self.corpora
            fewest = points.steps / np.array([corpora[owner].heaviest for owner in points.owners])[:, None]
            for each, floors in zip(self.objective.guide.dispersions(emission), self._floors, strict=True):
                for spike in spikes_in(each._replace(floors=floors[points.owners, None]), fewest):
                    found[spike.model] |= spike.spurious
                    is_in_doubt[spike.model] = corpora[points.owners[spike.model]].layout.weights is not None
        if is_in_doubt.any():
            found[is_in_doubt] = super().are_degenerate(points[is_in_doubt])
        return found
