"""The EM loop, and its update of a model."""

from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import Any, Protocol

import numpy as np

from fwdbwd import checks
from fwdbwd.checks import Floats
from fwdbwd.emissions.base import UNVISITED, ratio_or, sum_of_logs
from fwdbwd.emissions.custom import unwrapped
from fwdbwd.engine import wide
from fwdbwd.engine.joins import add
from fwdbwd.errors import FwdbwdError
from fwdbwd.learning.corpus import Corpus, Counts
from fwdbwd.model import HMM

_ROUNDING = 1e-9  # a relative fall below this is noise


class Stop(StrEnum):
    CONVERGED = "converged"
    MAX_ITER = "reached max_iter"
    FELL = "an update made the fit worse"


class Rule(Protocol):
    """An M-step."""

    learns_emission: bool

    def update(self, hmm: HMM, counts: Counts) -> HMM: ...

    def log_prior(self, hmm: HMM) -> float: ...


def _counts_from_time_zero(hmm: HMM, counts: Counts) -> Counts:
    """Add the transition from time 0, which the engine sums out."""
    graph, entered = hmm._dynamics.graph, counts.first > 0
    with np.errstate(divide="ignore", under="ignore"):
        joint = np.log(hmm.initial)[graph.sources] + np.log(hmm._dynamics.values[0])
        links = np.exp(joint - np.where(entered, wide.log(hmm._dynamics.start.wide), np.inf)[graph.targets])
    links *= counts.first[graph.targets]
    return counts._replace(first=graph.sum_by_source(links), links=counts.links + links)


class MaximumLikelihood:
    """The usual M-step. What is zero in the starting model stays zero, and is not a parameter."""

    def __init__(
        self, start: HMM, fixed: Iterable[str] | str = (), pseudocount: float = 0, labelled: Any = None
    ) -> None:
        self._start, dynamics, parts = start, start._dynamics, start._family.parameter_counts
        self.fixed = {fixed} if isinstance(fixed, str) else set(fixed)
        for name in self.fixed:
            checks.one_of("a name in fixed", name, "initial", "transition", "final", "emission", *parts)
        if dynamics.per_step and "transition" not in self.fixed:
            raise FwdbwdError('a matrix for each step cannot be learnt; hold them with fixed=["transition"]')
        if dynamics.stationary and "transition" not in self.fixed:
            raise FwdbwdError("EM has no update for a stationary start; give initial as numbers")
        self.fixed |= {"final"} if "transition" in self.fixed or start.final is None else set()
        self.fixed |= {"initial"} if dynamics.stationary else set()
        self.learns_emission = "emission" not in self.fixed and not self.fixed >= parts.keys()
        self._pseudocount = float(checks.non_negative("pseudocount", pseudocount, 0))
        smoothed = self.learns_emission and (pseudocount or labelled is not None)
        self._emission_counts = start._family.pseudocounts(pseudocount, labelled) if smoothed else None

    def _tables(self, hmm: HMM) -> dict[str, Floats]:
        tables = {"initial": hmm.initial, "transition": hmm._dynamics.values[0], "final": hmm.final}
        return {name: table for name, table in tables.items() if name not in self.fixed and table is not None}

    @property
    def n_parameters(self) -> int:
        start = self._start
        tables, parts = self._tables(start), start._family.parameter_counts
        count = sum(int(np.count_nonzero(table)) for table in tables.values()) - ("initial" in tables)
        if "transition" in tables:
            rows = start._dynamics.graph.sources[tables["transition"] > 0]
            count -= start.n_states if "final" in tables else len(np.unique(rows))
        return count + sum(
            size for name, size in parts.items() if self.learns_emission and name not in self.fixed
        )

    def log_prior(self, hmm: HMM) -> float:
        total = 0.0 if self._emission_counts is None else hmm._family.log_prior(self._emission_counts)
        for table in self._tables(hmm).values() if self._pseudocount else ():
            total += sum_of_logs(np.full_like(table, self._pseudocount), table)
        return total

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
        counts = _counts_from_time_zero(hmm, counts) if hmm.initial_time == 0 else counts
        totals = {"initial": counts.first, "transition": counts.links, "final": counts.last}
        for name, table in self._tables(hmm).items() if self._pseudocount else ():
            totals[name] = totals[name] + self._pseudocount * (table > 0)
        changes: dict[str, Any] = {}
        if "initial" not in self.fixed:
            changes["initial"] = totals["initial"] / totals["initial"].sum()
        if "transition" not in self.fixed:
            changes |= self._moves(hmm, totals["transition"], totals["final"])
        if self.learns_emission:
            changes["emission"] = unwrapped(
                hmm._family.refit(add(counts.emission, self._emission_counts), self.fixed)
            )
        return hmm.replace(**changes)


class Run:
    """One climb of EM, which can be carried on. history[i] is the objective after i updates."""

    def __init__(self, corpus: Corpus, rule: Rule, model: HMM) -> None:
        self._corpus, self._rule = corpus, rule
        self.model, self.counts = model, corpus.expect(model, rule.learns_emission)
        self.history = [self.counts.log_likelihood + rule.log_prior(model)]
        self.stop = Stop.MAX_ITER

    def on(self, corpus: Any) -> "Run":
        """The run, moved to another copy of its data, or to none so that it can travel."""
        self._corpus = corpus
        return self

    def relabelled(self, model: HMM) -> "Run":
        """The run, ending in the same model with its states in another order."""
        self.model, self.counts = model, self._corpus.expect(model, False)
        return self

    def advance(
        self, iterations: int, tol: float | None, on_step: Callable[["Run"], None], for_good: bool = False
    ) -> "Run":
        """Update until an update gains less than tol; with tol=None, exactly `iterations` times.

        for_good: the run will not be carried on, so its last model needs a score and no counts.
        """
        self.stop = Stop.MAX_ITER
        for left in reversed(range(iterations)):
            model = self._rule.update(self.model, self.counts)
            if left or not for_good:
                counts = self._corpus.expect(model, self._rule.learns_emission)
            else:
                counts = self.counts._replace(log_likelihood=self._corpus.score(model))
            objective = counts.log_likelihood + self._rule.log_prior(model)
            gain = objective - self.history[-1]
            if gain >= 0 or tol is None:
                self.model, self.counts = model, counts
                self.history.append(objective)
                on_step(self)
            if tol is not None and (gain < tol or gain <= 0):
                fell = -gain > max(tol, _ROUNDING * self.occupancy.sum(), _ROUNDING * abs(objective))
                self.stop = Stop.FELL if fell else Stop.CONVERGED
                break
        return self

    @property
    def occupancy(self) -> Floats:
        """The expected number of steps in each state."""
        return self.counts.steps

    @property
    def degenerate(self) -> bool:
        return any(spike.spurious for spike in self.model._family.spikes(self.occupancy))

    @property
    def unvisited(self) -> list[int]:
        return [int(state) for state in np.flatnonzero(self.occupancy <= UNVISITED)]
