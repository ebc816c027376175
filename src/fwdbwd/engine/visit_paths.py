"""The n best paths of a chain whose visits have lengths of their own."""

import heapq
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fwdbwd.engine.best_paths import Ranked, best_paths
from fwdbwd.engine.problem import Problem, evidence_of
from fwdbwd.engine.visits import CutTooShortError, VisitPass, Visits, with_proven_cuts
from fwdbwd.kernels import visits
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats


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


@best_paths.register
def _best_paths(transitions: Visits, problem: Problem, n: int) -> Ranked:
    checks.fits_in_memory(f"keeping {n:,} paths", 16.0 * n * problem.n_rows, "ask for fewer")
    found: Ranked = with_proven_cuts(
        problem,
        problem.offsets,
        evidence_of(problem),
        visits.MAXIMA,
        lambda forward: _VisitRanker(forward, n).ranked(),
    )
    return found
