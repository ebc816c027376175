"""Moves that pass through silent states, which the engine follows link by link."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fwdbwd.engine.best_paths import Ranked, best_paths, by_lists
from fwdbwd.engine.jobs import Expect, Job
from fwdbwd.engine.joins import Solution, solve_in_pieces, solve_sequences
from fwdbwd.engine.ordered_pass import kernels_in_order
from fwdbwd.engine.problem import GivenEvidence, Maxima, Problem, Span, UnprovenError
from fwdbwd.engine.scratch import distinct_rows, scratch
from fwdbwd.engine.serial_pass import SerialPass, serial_pass
from fwdbwd.engine.threads import in_order
from fwdbwd.engine.transitions import Graph, Transitions, Weights
from fwdbwd.errors import FwdbwdError
from fwdbwd.kernels import logspace, silent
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
def _scores_on_lanes(routes: Routes, problem: Problem, bounds: Ints) -> Floats:
    """The log-likelihoods of sequences of symbols; NaN for those that plain arithmetic cannot vouch for."""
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


@serial_pass.register(Routes)
class _SerialPass(SerialPass):
    """Draws and fixed lags take the moves with the silent states multiplied out."""

    def __init__(self, transitions: Routes, problem: Problem, span: Span) -> None:
        self._routes = transitions
        super().__init__(problem, span)

    def _forward(self, *arguments: Any) -> bool:
        routes = self._routes
        self._steps = (
            routes.links,
            routes.weights.plain_and_wide,
            scratch("passing", (4, routes.whole.n_states)),
        )
        return silent.forward(*self._steps, *arguments)

    def _backward(self, probs: Floats, last: Floats | None, pairs: Floats) -> None:
        span, weights = self._span, self._problem.pair_weights
        self._set_last_rows(probs, last)
        row_weights = np.zeros(len(probs))
        row_weights[span.low : span.high] = 1 if weights is None else weights[span.wanted]
        counts = pairs[0] if pairs.size else np.zeros(self._routes.n_counts)
        silent.backward(*self._steps, span.bounds, self.tables, probs, row_weights, counts)

    def _use_links(self) -> None:
        self._links, self._weights = self._routes.graph.incoming, self._routes.leaving(0, 1).plain_and_wide

    def _fill_by_lag(self, lag: int, out: Floats) -> None:
        if lag:
            self._use_links()
            super()._fill_by_lag(lag, out)
        else:
            logspace.filtered(self.tables, 0, out)

    def _draw(self, uniforms: Floats, paths: Ints) -> None:
        self._use_links()
        super()._draw(uniforms, paths)


@kernels_in_order.register
def _no_sweeps(routes: Routes) -> NoReturn:
    raise UnprovenError


@solve_sequences.register
def _solve(routes: Routes, problem: Problem, job: Job, bounds: Ints) -> Solution:
    """Link by link in wide numbers, unless there is a quicker way."""
    if job.messages is Maxima:
        raise FwdbwdError("with silent states, the best path is found by the model's own viterbi")
    if routes.is_quicker_by_links and not isinstance(job, Expect):
        return solve_in_pieces(replace(problem, transitions=routes.by_links), job, bounds)
    is_a_score = type(job) is Job and not problem.window
    if not is_a_score or np.isnan(scores := _scores_on_lanes(routes, problem, bounds)).all():
        return solve_in_pieces(problem, job, bounds, may_scale=False)
    first_impossible = None
    for sequence in np.flatnonzero(np.isnan(scores))[::-1]:
        start, stop = bounds[sequence : sequence + 2]
        offsets = np.array([0, stop - start])
        alone = replace(problem, evidence=GivenEvidence(problem.evidence.rows(start, stop)), offsets=offsets)
        solution = solve_in_pieces(alone, job, offsets, may_scale=False)
        scores[sequence] = solution.log_likelihoods[0]
        if solution.first_impossible is not None:
            first_impossible = int(start + solution.first_impossible)
    return Solution(scores, first_impossible, None)


@best_paths.register
def _best_paths(routes: Routes, problem: Problem, n: int) -> Ranked:
    return by_lists(problem, n, routes.links, routes.log_weights[None], routes.log_initial, routes.log_final)
