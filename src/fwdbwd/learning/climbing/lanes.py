"""The objective on short data, with a model in each SIMD lane. Python would be most of the time otherwise."""

from functools import cached_property
from typing import Any

import numpy as np

from fwdbwd.data.sequences import UNKNOWN_STATE
from fwdbwd.data.values import Columns, Kept
from fwdbwd.engine.scratch import scratch
from fwdbwd.engine.threads import in_order
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.kernels import batches
from fwdbwd.kernels.simd import LANES
from fwdbwd.learning.climbing.chains import Chains
from fwdbwd.learning.climbing.engine import ByEngine
from fwdbwd.learning.climbing.evaluation import Evaluation, Expected, Point
from fwdbwd.learning.climbing.stacks import Stacks, log_evidence
from fwdbwd.learning.corpus import Corpus, LocalCorpus
from fwdbwd.learning.objective import Objective
from fwdbwd.parameters.constraints import group_sums
from fwdbwd.parameters.settling import Settle
from fwdbwd.support.checks import Floats

MOST_CELLS = 1 << 15  # rows times states; on more, the lanes' memory is far from the cache
_MOST_STATES = 16  # with more, the engine is as quick
_OTHER_PRODUCTS = 16  # that a state's density and statistics cost as much as, in each row
_ENGINES_PYTHON = 200_000  # the same for what one pass of the engine spends outside its kernels
_CELLS_AT_ONCE = 1 << 16  # rows times states times models; more spare some Python, and fill the cache


class _Batch(Evaluation[Core]):
    def __init__(self, lanes: "InLanes", values: Floats, likes: list[Core]) -> None:
        super().__init__(lanes.layout, values, likes)
        self._lanes = lanes
        self._stack = lanes.stacks.of(len(values))
        self._emission = self._stack.emission(values)
        table = log_evidence(self._emission, lanes.x)
        self._log_likelihoods, self.expected = lanes.expect(values, table)
        self.scores = self._log_likelihoods + lanes.objective.log_prior(values)
        if lanes.objective.learns_emission:
            self._statistics = self._stack.statistics(self._emission, lanes.x, table)

    def log_likelihood(self, index: int) -> float:
        return float(self._log_likelihoods[index])

    @np.errstate(all="ignore")
    def _updated(self) -> Floats:
        updated = self._lanes.chains.updated(self.values, self.expected)
        if "emission" not in self._lanes.objective.updated_parts:
            return updated
        settle = self._lanes.settle(len(updated))
        return self._stack.filled(updated, self._emission.update(self._statistics, settle))

    def _gradient(self) -> Floats:
        objective = self._lanes.objective
        gradient = self._lanes.chains.gradient(self.values, self.expected) + objective.prior_gradient(
            self.values
        )
        if objective.learns_emission:
            gradient += self._stack.summed(self._emission.gradient(self._statistics))
        return np.asarray(gradient)

    def units(self) -> Floats:
        return self._stack.units(self._emission)


class InLanes(ByEngine):
    """A model that the lanes' arithmetic cannot vouch for goes to the engine.

    is_rough: for a search, which keeps probabilities off 0, and takes a prediction of 0 at its word.
    """

    def __init__(self, objective: Objective, corpus: LocalCorpus, is_rough: bool) -> None:
        super().__init__(objective, corpus)
        data, template = corpus.data, objective.layout.template
        self.stacks = Stacks(self.layout, ("emission",))
        self.chains = Chains(objective, batches.LEAST_SHARE if is_rough else 0)
        self._settles: dict[int, Settle] = {}
        self._is_rough = is_rough
        self._is_of_use = True
        self._known = data.known
        repeats = corpus.repeats if data.known is None else None
        with data.placing_errors():
            x = repeats.distinct if repeats else template.observations(data.values[:])
        self.x = Kept(x.columns, x.inputs) if isinstance(x, Columns) else x
        codes = repeats.codes if repeats else np.arange(len(x))
        weights = np.ones(len(data)) if data.weights is None else np.array(data.weights, np.float64)
        totals = group_sums(codes, weights.repeat(data.lengths))
        self._rows = batches.Rows(codes, totals, np.array(data.offsets, np.intp), weights)
        self._longest = int(data.lengths.max())
        self._width = LANES * max(_CELLS_AT_ONCE // (LANES * len(codes) * template.n_states), 1)
        # The lanes cost as much for one model as for all; the engine has the rows in them, and more Python.
        products = len(codes) * template.n_states * (template.n_states + _OTHER_PRODUCTS)
        self._fewest = products / (_ENGINES_PYTHON + products / LANES)

    def settle(self, n_models: int) -> Settle:
        if n_models not in self._settles:
            stack, objective = self.stacks.of(n_models), self.objective
            self._settles[n_models] = stack.settle(objective.floors, objective.pseudocounts)
        return self._settles[n_models]

    @cached_property
    def _ruled_out(self) -> Any:
        assert self._known is not None
        known = self._known[:, None]
        return (known != UNKNOWN_STATE) & (known != np.arange(self.layout.template.n_states))

    def _work(self, size: int) -> batches.Work:
        n_rows, repeat = len(self.x), len(self.x) < len(self._rows.codes)
        return batches.Work(
            scratch("lanes' chain", (size + size**2, LANES)),
            scratch("lanes' sums", (2 * size + size**2, LANES)),
            scratch("lanes' densities", (n_rows, size, LANES)),
            scratch("lanes' tallies", (n_rows * repeat, size, LANES)),
            scratch("lanes' filtered", (self._longest, size + 1, LANES)),
            scratch("lanes' ratios", (batches.BLOCK + 1, size, LANES)),
            scratch("lanes' betas", (batches.BLOCK, size, LANES)),
        )

    def expect(self, values: Floats, table: Floats) -> tuple[Floats, Expected]:
        """The log-likelihoods and the counts. The table of log-evidence becomes that of the weights."""
        size = self.layout.template.n_states
        table = table.reshape(len(table), size, len(values))
        if self._known is not None:
            table[self._ruled_out] = -np.inf
        scores, sums = np.empty(len(values)), np.empty((2 * size + size**2, len(values)))
        chains = self.chains.probabilities(values)
        batches.expect(self._rows, float(self._is_rough), chains, table, self._work(size), scores, sums)
        if not np.isfinite(scores.sum() + sums[-1].sum()):
            failed = ~np.isfinite(scores + sums.sum(axis=0))
            scores[failed], table[..., failed], sums[:, failed] = np.nan, 0, 0
        return scores, Expected(sums[:size].T, self.chains.links_among(sums[size:-size]), sums[-size:].T)

    def _points(self, values: Floats, likes: list[Core]) -> list[Point[Core]]:
        by_engine = super().__call__
        try:
            with np.errstate(all="ignore"):
                batch = _Batch(self, values, likes)
        except (FwdbwdError, np.linalg.LinAlgError):  # the engine finds which model is to blame, and where
            return by_engine(values, likes)
        return [
            Point(batch, place) if is_scored else by_engine(values[place : place + 1], [likes[place]])[0]
            for place, is_scored in enumerate(np.isfinite(batch.scores).tolist())
        ]

    def __call__(self, values: Floats, likes: list[Core], only_scores: bool = False) -> list[Point[Core]]:
        if not self._is_of_use or len(likes) < self._fewest:
            return super().__call__(values, likes, only_scores)
        width = self._width if self.stacks.can_stack(values, self.x) else 1
        if len(likes) <= width:
            points = self._points(values, likes)
        else:
            points = []
            parts = [slice(first, first + width) for first in range(0, len(likes), width)]
            in_order(
                lambda own: self._points(values[own], likes[own]), parts, lambda _, own: points.extend(own)
            )
        # A chain that never returns loses a state for good on long data, and then every model does.
        if not (self._is_rough and self.chains.is_complete):
            self._is_of_use = any(isinstance(batch, _Batch) or batch.error for batch, _ in points)
        return points


def suits_lanes(objective: Objective) -> bool:
    """Whether they take its model, on data that is short enough."""
    model = objective.layout.template
    return (
        Chains.takes(model)
        and objective.can_reorder
        and not model.emission.memory
        and model.n_states <= _MOST_STATES
    )


def evaluator_for(objective: Objective, corpus: Corpus, is_rough: bool = False) -> ByEngine:
    """The quickest back end for this model on this data."""
    is_short = 0 < corpus.n_rows * objective.layout.template.n_states <= MOST_CELLS
    if is_short and isinstance(corpus, LocalCorpus) and corpus.data.window is None and suits_lanes(objective):
        return InLanes(objective, corpus, is_rough)
    return ByEngine(objective, corpus)
