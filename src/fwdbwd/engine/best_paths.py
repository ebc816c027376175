"""The n best paths through one sequence."""

from functools import partial, singledispatch

import numpy as np
from numpy.typing import NDArray

from fwdbwd.engine import wide
from fwdbwd.engine.problem import Problem, evidence_of
from fwdbwd.engine.transitions import Transitions
from fwdbwd.kernels import ranked
from fwdbwd.kernels.jit import Floats
from fwdbwd.kernels.sweep import Links
from fwdbwd.support import checks

Ranked = list[tuple[float, NDArray[np.intp]]]
"""Log-probabilities with their paths, best first. Silent states are numbered after those that emit."""

_NO_JUMPS = np.empty((0, 2)), np.empty(0)


def by_lists(
    problem: Problem,
    n: int,
    links: Links,
    weights: Floats,
    initial: Floats,
    final: Floats,
    jumps: tuple[Floats, Floats] = _NO_JUMPS,
) -> Ranked:
    """By the list Viterbi algorithm. The weights and the ends are logarithms."""
    shape = problem.n_rows + 1, len(initial), n
    checks.fits_in_memory(
        f"keeping {n:,} path(s) into each state", 8.0 * np.prod(shape, dtype=float), "ask for fewer"
    )
    pointers = np.empty((*shape, 2), np.int32)
    scores = np.empty((2, *shape[1:]))
    cursors = np.empty(int(np.diff(links.starts).max(initial=0)) + 1, np.intp)
    shifts = np.zeros(problem.n_rows)
    ranked.sweep(
        links, np.array(weights), jumps, initial, evidence_of(problem), scores, pointers, cursors, shifts
    )
    ends = (scores[problem.n_rows % 2] + final[:, None]).ravel()
    found: Ranked = []
    for place in np.argsort(-ends, kind="stable")[:n].tolist():
        if ends[place] > -np.inf:
            trace = partial(ranked.trace_back, pointers, problem.n_states, place // n, place % n)
            path = np.empty(trace(np.empty(0, np.intp)), np.intp)
            trace(path)
            found.append((float(ends[place] + shifts.sum()), path))
    return found


@singledispatch
def best_paths(transitions: Transitions, problem: Problem, n: int) -> Ranked:
    """Fewer, if fewer are possible. The problem has one sequence."""
    transitions = transitions.by_links
    checks.fits_in_memory(
        "ranking these paths", 16.0 * problem.n_rows * transitions.cells_per_row, "give fewer steps"
    )
    links, weights = transitions.graph.incoming, transitions.leaving(0, problem.n_rows).logs
    return by_lists(problem, n, links, weights, wide.log(problem.initial.wide), wide.log(problem.wide_final))
