"""The n best paths through one sequence."""

import heapq
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fwdbwd.engine import wide
from fwdbwd.engine.problem import Problem
from fwdbwd.engine.routes import Routes
from fwdbwd.engine.visits import CutTooShortError, VisitPass, Visits, evidence_of, with_proven_cuts
from fwdbwd.kernels import ranked, visits
from fwdbwd.kernels.jit import Floats
from fwdbwd.support import checks

Ranked = list[tuple[float, NDArray[np.intp]]]
"""Log-probabilities with their paths, best first. Silent states are numbered after those that emit."""


def _by_lists(problem: Problem, n: int) -> Ranked:
    transitions = problem.transitions
    if isinstance(transitions, Routes):
        links, weights = transitions.links, transitions.log_weights[None]
        initial, final = transitions.log_initial, transitions.log_final
    else:
        transitions = transitions.by_links
        checks.fits_in_memory(
            "ranking these paths", 16.0 * problem.n_rows * transitions.cells_per_row, "give fewer steps"
        )
        links, weights = transitions.graph.incoming, transitions.leaving(0, problem.n_rows).logs
        initial = wide.log(problem.initial.wide)
        final = wide.log(problem.wide_final)
    shape = problem.n_rows + 1, len(initial), n
    checks.fits_in_memory(
        f"keeping {n:,} path(s) into each state", 8.0 * np.prod(shape, dtype=float), "ask for fewer"
    )
    pointers = np.empty((*shape, 2), np.int32)
    scores = np.empty((2, *shape[1:]))
    cursors = np.empty(int(np.diff(links.starts).max(initial=0)) + 1, np.intp)
    shifts = np.zeros(problem.n_rows)
    ranked.sweep(links, np.array(weights), initial, evidence_of(problem), scores, pointers, cursors, shifts)
    ends = (scores[problem.n_rows % 2] + final[:, None]).ravel()
    found: Ranked = []
    for place in np.argsort(-ends, kind="stable")[:n].tolist():
        if ends[place] > -np.inf:
            trace = partial(ranked.trace_back, pointers, problem.n_states, place // n, place % n)
            path = np.empty(trace(np.empty(0, np.intp)), np.intp)
            trace(path)
            found.append((float(ends[place] + shifts.sum()), path))
    return found


class _Branch(NamedTuple):
    """The end of a path, from the rows after `row` on. Before that it takes the best way."""

    loss: float  # against the best path
    tie: int
    later: NDArray[np.intp]  # a path whose later rows it shares
    row: int
    state: int  # of the visit that ends with the row
    age: int | None  # that visit's length - 1, if it has been chosen


class _VisitRanker:
    """Every path is a better one that turns off somewhere, so only the turnings of ranked paths are kept."""

    def __init__(self, forward: VisitPass, n: int) -> None:
        self._forward = forward
        self._n = n
        self._last = len(forward.log_scales) - 1
        self._spare = np.empty(forward.laws.tables.shape[-1] + 1)
        self._ties = count()
        self._waiting: list[_Branch] = []
        self._worst = np.inf  # a loss that n paths are known to keep within

    def _turnings(self, scores: Floats, loss: float) -> tuple[int, list[tuple[float, int]]]:
        """The best choice, and the others that may matter, with their losses."""
        best = int(scores.argmax())
        losses = loss + (scores[best] - scores)
        losses[best] = np.inf
        others = np.flatnonzero(losses < self._worst)
        return best, list(zip(losses[others].tolist(), others.tolist(), strict=True))

    def _wait(self, branches: list[_Branch]) -> None:
        for branch in branches:
            heapq.heappush(self._waiting, branch)
        if len(self._waiting) > 2 * self._n:
            self._waiting = heapq.nsmallest(self._n, self._waiting)
            self._worst = self._waiting[-1].loss

    def _state_at(self, row: int, scores: Floats, loss: float, path: NDArray[np.intp]) -> int:
        state, others = self._turnings(scores, loss)
        self._wait([_Branch(own, next(self._ties), path, row, other, None) for own, other in others])
        return state

    def _followed(self, branch: _Branch) -> NDArray[np.intp]:
        laws, lattice = self._forward.laws, self._forward.lattice
        loss, _, later, row, state, age = branch
        path = later.copy()
        while True:
            if age is None:
                tail = visits.scores_back(laws, lattice, 0, row, state, row == self._last, self._spare)
                age, others = self._turnings(self._spare[: tail + 1], loss)
                self._wait([_Branch(own, next(self._ties), path, row, state, other) for own, other in others])
            if age == min(laws.cuts[state], row + 1):
                raise CutTooShortError(state)
            path[row - age : row + 1] = state
            row -= age + 1
            if row < 0:
                return path
            state = self._state_at(row, lattice.left[row] + laws.jumps[:, state], loss, path)
            age = None

    def ranked(self) -> Ranked:
        if not self._forward.possible:
            return []
        best = float(self._forward.log_scales.sum())
        blank = np.empty(self._last + 1, np.intp)
        state = self._state_at(self._last, self._forward.closed[0], 0.0, blank)
        found = [(best, self._followed(_Branch(0.0, 0, blank, self._last, state, None)))]
        while self._waiting and len(found) < self._n:
            branch = heapq.heappop(self._waiting)
            found.append((best - branch.loss, self._followed(branch)))
        return found


def best_paths(problem: Problem, n: int) -> Ranked:
    """Fewer, if fewer are possible. The problem has one sequence."""
    if not isinstance(problem.transitions, Visits):
        return _by_lists(problem, n)
    checks.fits_in_memory(f"keeping {n:,} paths", 16.0 * n * problem.n_rows, "ask for fewer")
    found: Ranked = with_proven_cuts(
        problem,
        problem.offsets,
        evidence_of(problem),
        visits.MAXIMA,
        lambda forward: _VisitRanker(forward, n).ranked(),
    )
    return found
