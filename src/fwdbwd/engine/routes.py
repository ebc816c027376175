"""Moves that pass through silent states, which the engine follows link by link."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fwdbwd.engine.problem import Problem
from fwdbwd.engine.scratch import distinct_rows, scratch
from fwdbwd.engine.threads import in_order
from fwdbwd.engine.transitions import Graph, Transitions, Weights
from fwdbwd.kernels import silent
from fwdbwd.kernels.jit import Floats, Ints
from fwdbwd.kernels.simd import LANES

_DENSE_GAIN = 8  # how many times as many links the lanes can take in the same time
_LOG_LEAST = -600.0


class Ends(NamedTuple):
    """Logarithms of the chances of starting and of stopping."""

    initial: Floats
    final: Floats


class Routes(Transitions):
    """whole: the graph of all the states, with the silent ones last, each after those that lead to it.

    own: the ends of all those states. folded: of the states that emit, with the silent ways summed in.
    eliminated: makes the same for the moves between those, for the jobs that have no other way.
    """

    vary = False
    can_forget = False
    has_links = False

    def __init__(
        self, whole: Graph, weights: Floats, own: Ends, folded: Ends, eliminated: Callable[[], Transitions]
    ) -> None:
        self.graph = Graph.complete(len(folded.initial))
        self.whole = whole
        self.links = whole.incoming
        self.weights = Weights(weights[None])
        self.log_weights = self.weights.logs[0]
        self.log_initial, self.log_final = own
        self.folded = folded
        self._eliminated = eliminated

    @property
    def n_counts(self) -> int:
        return self.whole.n_links

    @cached_property
    def by_links(self) -> Transitions:
        return self._eliminated()

    @property
    def is_quicker_by_links(self) -> bool:
        final = self.folded.final
        is_small = self.graph.n_links <= _DENSE_GAIN * self.whole.n_links
        return is_small and bool(((final > _LOG_LEAST) | (final == -np.inf)).all())

    def leaving(self, start: int, stop: int) -> Weights:
        return self.by_links.leaving(start, stop)

    def reversed(self, n_rows: int) -> Transitions:
        return self.by_links.reversed(n_rows)

    def arrivals(self, counts: Floats) -> Floats:
        return np.asarray(np.bincount(self.whole.targets, counts, self.whole.n_states), np.float64)[
            : self.graph.n_states
        ]


def _is_plain(logs: Floats, least: float) -> bool:
    return bool(((logs > np.log(least)) | (logs == -np.inf)).all())


@np.errstate(all="ignore")
def _closed(lanes: Floats, log_final: Floats) -> Floats:
    """The scores, from what score_lanes found."""
    if _is_plain(log_final, silent.LEAST_VALUE):
        totals = np.log(np.einsum("nk,k->n", lanes[:, :-2], np.exp(log_final)))
    else:
        totals = np.logaddexp.reduce(np.log(lanes[:, :-2]) + log_final, axis=1)
    scores = totals - np.log(silent.TOP) + lanes[:, -2]
    return np.where((lanes[:, -1] > silent.LEAST_VALUE) & (totals > -np.inf), scores, np.nan)


@np.errstate(under="ignore")
def scores_on_lanes(problem: Problem, bounds: Ints) -> Floats:
    """The log-likelihoods of sequences of symbols; NaN for those that plain arithmetic cannot vouch for."""
    routes = problem.transitions
    assert isinstance(routes, Routes)
    lengths = np.diff(bounds)
    scores = np.full(len(lengths), np.nan)
    tabled = problem.evidence.as_table()
    if tabled is None or not (
        _is_plain(tabled[0], silent.LEAST_FACTOR) and _is_plain(routes.log_weights, silent.LEAST_FACTOR)
    ):
        return scores
    log_initial = routes.folded.initial + np.log(silent.TOP)
    if tabled[0].max() > 0 or not _is_plain(log_initial, silent.LEAST_VALUE):
        return scores
    firsts, columns = distinct_rows(tabled[0].T)
    table = np.exp(tabled[0].take(firsts, axis=1))
    codes, initial = tabled[1], np.exp(log_initial)
    size, weights = problem.n_states, np.array(routes.weights.plain[0])
    order = np.argsort(-lengths, kind="stable")
    found = np.empty((-(-len(order) // LANES), LANES, size + 2))
    groups = np.append(order, order[-1:].repeat(-len(order) % LANES)).reshape(-1, LANES)

    def filter_group(number: int) -> None:
        own = groups[number]
        values = scratch("predicted", (2, routes.whole.n_states + 2, LANES))
        evidence = scratch("evidence", (1, len(firsts), LANES))
        steps = np.minimum(np.arange(lengths[own[0]])[:, None], lengths[own] - 1)
        silent.score_lanes(
            routes.links,
            weights,
            initial,
            table,
            columns,
            codes[bounds[own] + steps],
            lengths[own],
            values,
            evidence,
            found[number],
        )

    in_order(filter_group, range(len(groups)), lambda number, result: None)
    log_final = np.zeros(size) if problem.final is None else routes.folded.final
    scores[order] = _closed(found.reshape(-1, size + 2)[: len(order)], log_final)
    return scores
