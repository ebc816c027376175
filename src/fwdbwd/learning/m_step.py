"""The maximum-likelihood update of a model from expected counts."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fwdbwd.emissions.base import ratio_or, sum_of_logs
from fwdbwd.emissions.custom import unwrapped
from fwdbwd.engine import wide
from fwdbwd.engine.joins import add
from fwdbwd.errors import FwdbwdError
from fwdbwd.learning.corpus import Counts
from fwdbwd.model import HMM
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_CHAIN_PARTS = "initial", "transition", "final"


def _counts_from_time_zero(hmm: HMM, counts: Counts) -> Counts:
    """Add the transition from time 0, which the engine sums out."""
    graph, entered = hmm._dynamics.graph, counts.first > 0
    with np.errstate(divide="ignore", under="ignore"):
        joint = np.log(hmm.initial)[graph.sources] + np.log(hmm._dynamics.values[0])
        links = np.exp(joint - np.where(entered, wide.log(hmm._dynamics.start.wide), np.inf)[graph.targets])
    links *= counts.first[graph.targets]
    return counts._replace(first=graph.sum_by_source(links), links=counts.links + links)


class MaximumLikelihood:
    """What to learn, and how. What is zero in the starting model stays zero, and is not a parameter.

    labelled: the emission's statistics on labelled steps, from which it may shape its pseudocounts.
    """

    def __init__(
        self, start: HMM, fixed: Iterable[str] = (), pseudocount: float = 0, labelled: Any = None
    ) -> None:
        self._start, dynamics, parts = start, start._dynamics, start._family.parameter_counts
        names = [fixed] if isinstance(fixed, str) or not isinstance(fixed, Iterable) else list(fixed)
        for name in names:
            checks.one_of("a name in fixed", name, *_CHAIN_PARTS, "emission", *parts)
        self.named_fixed = {*names}
        self.fixed = {*names} & {*_CHAIN_PARTS}
        self.fixed_in_emission = {*names} - {*_CHAIN_PARTS, "emission"}
        if dynamics.per_step and "transition" not in self.fixed:
            raise FwdbwdError('a matrix for each step cannot be learnt; hold them with fixed=["transition"]')
        self.fixed |= {"final"} if "transition" in self.fixed or start.final is None else set()
        self.fixed |= {"initial"} if dynamics.stationary else set()
        self.learns_emission = "emission" not in names and not self.fixed_in_emission >= parts.keys()
        self.closed_form = (start._family.closed_form or not self.learns_emission) and (
            "transition" in self.fixed or not (dynamics.stationary or dynamics.logit)
        )
        self.covariate_basis: Floats | None = None  # set once the data has been seen
        self._pseudocount = float(checks.non_negative("pseudocount", pseudocount, 0))
        smoothed = self.learns_emission and (pseudocount or labelled is not None)
        self._emission_counts = start._family.pseudocounts(pseudocount, labelled) if smoothed else None

    def _tables(self, hmm: HMM) -> dict[str, Floats]:
        """The chain's probabilities that are learnt."""
        transition = None if hmm._dynamics.varies else hmm._dynamics.values[0]
        tables = zip(_CHAIN_PARTS, (hmm.initial, transition, hmm.final), strict=True)
        return {name: table for name, table in tables if name not in self.fixed and table is not None}

    @property
    def n_parameters(self) -> int:
        start, logit = self._start, self._start._dynamics.logit
        tables, parts = self._tables(start), start._family.parameter_counts
        count = sum(int(np.count_nonzero(table)) for table in tables.values()) - ("initial" in tables)
        if "transition" in tables:
            rows = start._dynamics.graph.sources[tables["transition"] > 0]
            count -= start.n_states if "final" in tables else len(np.unique(rows))
        if logit and "transition" not in self.fixed:
            count += logit.coefficients[:, 1:].size
        return count + self.learns_emission * sum(
            parts[name] for name in parts.keys() - self.fixed_in_emission
        )

    def log_prior(self, hmm: HMM) -> float:
        total = 0.0 if self._emission_counts is None else hmm._family.log_prior(self._emission_counts)
        for table in self._tables(hmm).values() if self._pseudocount else ():
            total += sum_of_logs(np.full_like(table, self._pseudocount), table)
        return total

    def totals(self, hmm: HMM, counts: Counts) -> Counts:
        """The counts for the model's own parameters: from initial_time on, and with the pseudocounts."""
        dynamics = hmm._dynamics
        if dynamics.initial_time == 0 and not dynamics.stationary:
            counts = _counts_from_time_zero(hmm, counts)
        for name, table in self._tables(hmm).items() if self._pseudocount else ():
            field = {"initial": "first", "transition": "links", "final": "last"}[name]
            counts = counts._replace(**{field: getattr(counts, field) + self._pseudocount * (table > 0)})
        return counts._replace(emission=add(counts.emission, self._emission_counts))

    def refitted(self, hmm: HMM, totals: Counts) -> Any:
        return unwrapped(hmm._family.refit(totals.emission, self.fixed_in_emission))

    def _moves(self, hmm: HMM, links: Floats, stops: Floats) -> dict[str, Any]:
        dynamics, changes = hmm._dynamics, {}
        sources, current = dynamics.graph.sources, dynamics.values[0]
        totals = dynamics.graph.sum_by_source(links)
        if hmm.final is not None and "final" not in self.fixed:
            totals = totals + stops
            changes["final"] = ratio_or(stops, totals, hmm.final)
        elif hmm.final is not None:
            links = links * (1 - hmm.final)[sources]
        return changes | {"transition": dynamics.like_transition(ratio_or(links, totals[sources], current))}

    @np.errstate(under="ignore")
    def update(self, hmm: HMM, counts: Counts) -> HMM:
        totals, changes = self.totals(hmm, counts), dict[str, Any]()
        if "initial" not in self.fixed:
            changes["initial"] = totals.first / totals.first.sum()
        if "transition" not in self.fixed:
            changes |= self._moves(hmm, totals.links, totals.last)
        if self.learns_emission:
            changes["emission"] = self.refitted(hmm, totals)
        return hmm.replace(**changes)
