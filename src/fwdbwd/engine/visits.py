"""Chains whose visits have lengths of their own: where to cut their laws, and the proof that it will do."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fwdbwd.engine import wide
from fwdbwd.engine.blocks import Block, Moves
from fwdbwd.engine.jobs import Filter, Job
from fwdbwd.engine.joins import Solution, solve_sequences
from fwdbwd.engine.problem import GivenEvidence, Maxima, Problem, Span, evidence_of
from fwdbwd.engine.scratch import aligned_copy, padded_width
from fwdbwd.engine.transitions import Graph, Transitions
from fwdbwd.errors import FwdbwdError
from fwdbwd.kernels import visits, windows
from fwdbwd.kernels.jit import Floats, Ints
from fwdbwd.kernels.simd import LANES
from fwdbwd.kernels.visits import LASTS, MAXIMA, NO_TAIL, PREDICTIONS, SUMS

NO_MATRIX = "this needs a matrix for each step, and with Durations the next step depends on the past"

_TOLERANCE = 2e-11  # the share of a sequence's likelihood that the tails may hold
_FIRST_SIZE = 64
_LOG_RARE, _LOG_NEVER = -7.0, -40.0  # the first cut is at the second of these, or at _REACH times the first
_REACH = 4
_LOG_MOST_STRICTNESS = 25.0
_CELLS_AT_ONCE = 1 << 15
_NOTHING = np.empty((0, 0))


class Visits(Transitions):
    """A visit ends as its law says, and is followed by a jump. A Markov state's visits last one step.

    tables_for(size): the tables of kernels.visits.Laws, for lengths up to the size.
    codes: for each row, which of them a visit that opens there has; None if there is only one.
    statistics_of(counts, jumps): what is learnt from the counts of those tables' entries, and of the jumps.
    """

    vary = False
    can_forget = True
    has_links = False

    def __init__(
        self,
        jumps: Floats,
        tables_for: Callable[[int], Floats],
        codes: Ints | None,
        statistics_of: Callable[[Floats, Floats], Any],
    ) -> None:
        self.graph = Graph.complete(len(jumps))
        self.jumps = jumps
        self.tables_for = tables_for
        self.codes = codes
        self.statistics_of = statistics_of

    def leaving(self, start: int, stop: int) -> NoReturn:
        raise FwdbwdError(NO_MATRIX)

    def of_rows(self, rows: slice) -> "Visits":
        return Visits(
            self.jumps, self.tables_for, None if self.codes is None else self.codes[rows], self.statistics_of
        )

    def first_cuts(self, longest: int) -> Ints:
        size = min(_FIRST_SIZE, longest)
        while True:
            lasts = self.tables_for(size + 1)[:, LASTS::2, :, :size].max(axis=(0, 1))
            cuts = np.minimum((lasts > _LOG_NEVER).sum(axis=1), _REACH * (lasts > _LOG_RARE).sum(axis=1))
            if size == longest or (cuts < size).all():
                return np.asarray(cuts.clip(1, longest))
            size = min(4 * size, longest)

    @np.errstate(divide="ignore", under="ignore")
    def laws(self, cuts: Ints, n_rows: int) -> visits.Laws:
        width = padded_width(int(cuts.max()) + 1)
        tables = aligned_copy(self.tables_for(width)[..., :width])
        plain = aligned_copy(np.where(tables[0, :2] > windows.LOG_FLUSHED, np.exp(tables[0, :2]), 0))
        codes = np.zeros(n_rows, np.intp) if self.codes is None else self.codes
        jumps = np.array(self.jumps)
        return visits.Laws(
            tables, plain, codes, cuts, np.log(jumps), np.where(jumps > windows.FLUSHED, jumps, 0)
        )

    @np.errstate(divide="ignore")
    def log_terms(self, path: Ints, bounds: Ints) -> Floats:
        """For each row that opens a visit, the log-probability of the jump into it and of its length."""
        is_first = np.zeros(len(path), bool)
        is_first[bounds[:-1]] = True
        opens = is_first | (np.diff(path, prepend=-1) != 0) | (self.jumps.diagonal() > 0)[path]
        rows = np.flatnonzero(opens)
        lengths = np.diff(rows, append=len(path))
        tables = self.tables_for(int(lengths.max(initial=1)))
        kinds = np.append(is_first[rows[1:]], True)[: len(rows)] + 2 * is_first[rows] * (tables.shape[1] > 2)
        terms = np.zeros(len(path))
        terms[rows] = np.where(is_first[rows], 0, np.log(self.jumps)[path[rows - 1], path[rows]])
        terms[rows] += tables[0 if self.codes is None else self.codes[rows], kinds, path[rows], lengths - 1]
        return terms


class CutTooShortError(Exception):
    def __init__(self, states: Any) -> None:
        self.states = states


class _Sweep(NamedTuple):
    lattice: visits.Lattice
    log_scales: Floats
    predicted: Floats


class VisitPass:
    """Whole sequences, at some cuts.

    It has the methods of the other passes; any may raise CutTooShortError.
    """

    smoothed = None  # it has no neighbours to ask for that

    def __init__(self, problem: Problem, bounds: Ints, evidence: Floats, cuts: Ints, mode: int) -> None:
        assert isinstance(problem.transitions, Visits)
        self._problem = problem
        self._visits = problem.transitions
        self._bounds = bounds
        self._evidence = evidence
        self._mode = mode
        self.laws = self._visits.laws(cuts, len(evidence))
        size, width = problem.n_states, self.laws.tables.shape[-1]
        shape = size, 2 * width + 4 * LANES
        self._windows = windows.Windows(
            np.empty(shape), np.empty(shape), np.empty((size, 3), np.intp), np.empty(size)
        )
        self._work = np.empty((3, size))
        self._spare = np.zeros(width + size + LANES)
        self.lattice, self.log_scales, self._predicted = self._forward(0.0)
        self.possible = bool(self.log_scales.min() > -np.inf)
        if self.possible or len(bounds) > 2:
            self._close()

    def _forward(self, log_tail: float) -> _Sweep:
        shape = self._evidence.shape
        later = [np.empty(shape if self._mode == SUMS else (0, 0)) for _ in range(2)]
        lattice = visits.Lattice(np.array(self._evidence), *(np.zeros(shape) for _ in range(3)), *later)
        found = _Sweep(
            lattice, np.empty(shape[0]), np.zeros(shape) if self._mode == PREDICTIONS else _NOTHING
        )
        initial = wide.log(self._problem.initial.wide)
        arguments = initial, self._bounds, self._mode, log_tail, found.log_scales, found.predicted
        visits.forward(self.laws, lattice, self._windows, *arguments, self._work, np.zeros_like(self._spare))
        return found

    def _close(self) -> None:
        """Each sequence's last visit is unfinished."""
        self.closed = np.empty((len(self._bounds) - 1, self._problem.n_states))
        visits.close(self.laws, self.lattice, self._bounds, self._mode == MAXIMA, self._spare, self.closed)
        self._totals = (np.maximum if self._mode == MAXIMA else np.logaddexp).reduce(self.closed, axis=1)
        self._row_scales = self.log_scales.copy()
        self.log_scales[self._bounds[1:] - 1] += self._totals
        self.possible = bool(self.log_scales.min() > -np.inf)

    def _weights(self) -> Floats:
        weights = self._problem.pair_weights
        return np.ones(len(self._totals)) if weights is None else weights[self._bounds[:-1]]

    @cached_property
    def _shifts(self) -> Floats:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self._weights()) - self._totals)

    def look_back(
        self, probs: Floats = _NOTHING, counts: Floats | None = None, strictness: float = 1
    ) -> None:
        """It proves the cuts, too."""
        lattice, bounds = self.lattice, self._bounds
        counts = np.empty((0, 0, 0, 0)) if counts is None else counts
        visits.backward(self.laws, lattice, self._windows, bounds, self._shifts, counts, self._work)
        shares = np.zeros(self._problem.n_states)
        visits.smooth(lattice, bounds, self.closed, self._totals, probs, shares)
        if (too_large := shares * strictness > _TOLERANCE / len(shares)).any():
            raise CutTooShortError(too_large)

    def _prove_each_row(self) -> None:
        """The past alone must do, so the same is worked out with no tails, and must agree in every row."""
        if not (has_tail := (self.lattice.tails > -np.inf).any(axis=0)).any():
            return
        lower = self._forward(-np.inf)
        if lower.log_scales.min() == -np.inf:
            raise CutTooShortError(has_tail)
        gaps = np.append(0, (self._row_scales - lower.log_scales).cumsum())
        gaps = gaps[1:] - gaps[self._bounds[:-1]].repeat(np.diff(self._bounds))
        gaps += _log_sums(self._predicted + self.lattice.evidence) - _log_sums(
            lower.predicted + lower.lattice.evidence
        )
        if not gaps.max() < 5 * _TOLERANCE:
            raise CutTooShortError(has_tail)

    @np.errstate(under="ignore")
    def filter(self, out: Floats) -> None:
        self._prove_each_row()
        logs = self._predicted + self.lattice.evidence
        out[:] = np.exp(logs - _log_sums(logs)[:, None])

    def log_predict(self, out: Floats) -> None:
        self._prove_each_row()
        out[:] = self._predicted

    def smooth(self, out: Floats, last: object = None) -> None:
        self.look_back(out)

    def log_others(self) -> Floats:
        """log P(state, given every other row), up to a constant in each row."""
        self.look_back(strictness=np.exp(min(np.ptp(self._evidence, axis=1).max(), _LOG_MOST_STRICTNESS)))
        # A row that is even more telling than that may be all that parts two visits.
        cuts = np.minimum(2 * self.laws.cuts + 1, np.diff(self._bounds).max())
        return VisitPass(self._problem, self._bounds, self._evidence, cuts, SUMS).log_others_at_these_cuts()

    def log_others_at_these_cuts(self) -> Floats:
        self.look_back(strictness=0)
        logs = np.full(self._evidence.shape, -np.inf)
        visits.log_smooth(self.laws, self.lattice, self._bounds, self._spare, logs)
        return np.asarray(logs - self.lattice.evidence)

    @np.errstate(under="ignore", invalid="ignore")
    def _flows(self, start: int, stop: int) -> Floats:
        """The expected jumps out of these rows, (n, K, K), with their sequences' weights."""
        rows = np.arange(start, stop)
        sequences = self._bounds.searchsorted(rows, "right") - 1
        shifts = np.where(rows + 1 < self._bounds[sequences + 1], self._shifts[sequences], -np.inf)
        following = self.lattice.opening[np.minimum(rows + 1, len(self._evidence) - 1)]
        following[shifts == -np.inf] = 0
        return np.exp(
            (self.lattice.left[rows] + shifts[:, None])[..., None] + self.laws.jumps + following[:, None]
        )

    def expect(self, last: object, each_move: bool) -> Moves:
        n_rows, size = self._evidence.shape
        counts = np.zeros(self.laws.tables.shape)
        self._probs = np.empty((n_rows, size))
        self.look_back(self._probs, counts)
        visits.count_outer_visits(self.laws, self.lattice, self._bounds, self._shifts, counts, self._spare)
        going_on = self._probs * self._weights().repeat(np.diff(self._bounds))[:, None]
        going_on[self._bounds[1:] - 1] = 0
        block = max(_CELLS_AT_ONCE // size, 1)
        jumps = sum(
            self._flows(start, min(start + block, n_rows)).sum(axis=0) for start in range(0, n_rows, block)
        )
        each = Block.of_rows("moves", _as_links(self._flows(0, n_rows), going_on)) if each_move else None
        totals = _as_links(np.array([jumps]), going_on.sum(axis=0)[None])[0]
        return Moves(totals, each, statistics=partial(self._visits.statistics_of, counts, np.asarray(jumps)))

    def states(self) -> Block:
        return Block.of_rows("states", self._probs)

    def _path(self, uniforms: Floats) -> Ints:
        path = np.empty(len(self._evidence), np.intp)
        state = visits.trace_back(
            self.laws, self.lattice, self._bounds, self.closed, uniforms, self._spare, path
        )
        if state != NO_TAIL:
            raise CutTooShortError(state)
        return path

    def trace_back(self, last: object) -> Ints:
        return self._path(np.empty(0))

    def sample(self, n_draws: int, last: object, rng: np.random.Generator) -> Ints:
        self.look_back()
        n_rows = len(self._evidence)
        return np.reshape([self._path(rng.random(2 * n_rows)) for _ in range(n_draws)], (n_draws, n_rows)).T


@np.errstate(under="ignore")
def _log_sums(logs: Floats) -> Floats:
    return np.asarray(np.logaddexp.reduce(np.ascontiguousarray(logs.T), axis=0))


def _as_links(jumps: Floats, going_on: Floats) -> Floats:
    """(n, K, K) jumps as moves from row to row, in the graph's order: who does not jump, stays."""
    states = np.arange(jumps.shape[1])
    jumps[:, states, states] += (going_on - jumps.sum(axis=2)).clip(0)
    return jumps.mT.reshape(len(jumps), -1)


def with_proven_cuts(
    problem: Problem, bounds: Ints, evidence: Floats, mode: int, then: Callable[[VisitPass], Any]
) -> Any:
    """then(a pass), with the cuts doubled for as long as it finds them too short."""
    assert isinstance(problem.transitions, Visits)
    longest = int(np.diff(bounds).max())
    cuts = problem.transitions.first_cuts(longest)
    while True:
        try:
            return then(VisitPass(problem, bounds, evidence, cuts, mode))
        except CutTooShortError as error:
            if (cuts[error.states] == longest).all():  # no visit can then have a tail
                raise
            cuts = cuts.copy()
            cuts[error.states] = np.minimum(2 * cuts[error.states], longest)


@solve_sequences.register
def _solve_visits(transitions: Visits, problem: Problem, job: Job, bounds: Ints) -> Solution:
    if problem.window and (problem.window.low or problem.window.high < problem.n_rows):
        raise FwdbwdError("with Durations, each sequence must lie within one partition")
    span = Span(0, problem.n_rows, 0, problem.n_rows, bounds, None, True)
    evidence = evidence_of(problem)

    def conclude(forward: Any) -> Solution:
        sums = span.sums(forward.log_scales)
        if forward.possible:
            if type(job) is Job:
                forward.look_back()
            return Solution(sums, None, job.finish(forward, span, None).total)
        for sequence in np.flatnonzero(sums > -np.inf) if type(job) is Job else ():  # they are still unproven
            rows = slice(*bounds[sequence : sequence + 2])
            sums[sequence] = _score_alone(transitions.of_rows(rows), problem, evidence, rows)
        return Solution(sums, int(forward.log_scales.argmin()), None)

    mode = MAXIMA if job.messages is Maxima else PREDICTIONS if isinstance(job, Filter) else SUMS
    solution: Solution = with_proven_cuts(problem, bounds, evidence, mode, conclude)
    return solution


def _score_alone(transitions: Visits, problem: Problem, evidence: Floats, rows: slice) -> float:
    offsets = np.array([0, rows.stop - rows.start])
    alone = Problem(problem.initial, transitions, None, GivenEvidence(evidence[rows]), offsets)
    return float(_solve_visits(transitions, alone, Job(), offsets).log_likelihoods[0])
