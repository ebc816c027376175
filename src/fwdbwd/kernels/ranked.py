"""Viterbi that keeps the n best paths into each state, in order.

The states that emit come first. Each silent one follows all the silent ones that lead to it.
"""

import math

from fwdbwd.kernels.jit import Floats, Ints, as_int, helper, kernel
from fwdbwd.kernels.sweep import Links

START = -1


@helper
def _merge(
    links: Links,
    weights: Floats,
    j: int,
    before: Floats,
    start: float,
    cursors: Ints,
    scores: Floats,
    pointers: Ints,
) -> None:
    """The best of its sources' lists, and of starting here with this score."""
    first = as_int(links.starts[j])
    n_links = as_int(links.starts[j + 1]) - first
    for link in range(n_links):
        cursors[link] = 0
    for rank in range(len(scores)):
        best, chosen = start, START
        for link in range(n_links):
            if cursors[link] < len(scores):
                score = before[links.sources[first + link], cursors[link]] + weights[first + link]
                if score > best:
                    best, chosen = score, link
        scores[rank] = best
        if chosen == START:
            pointers[rank, 0] = START
            start = -math.inf
        else:
            pointers[rank, 0] = links.sources[first + chosen]
            pointers[rank, 1] = cursors[chosen]
            cursors[chosen] += 1


@helper
def _link_leaders(links: Links, weights: Floats, chances: Floats, landing: Floats, before: Floats) -> None:
    """Give each state of a stay-or-jump chain a link from each of the best states, and one from itself."""
    count, leaders = as_int(links.starts[1]) - 1, links.sources
    for state in range(len(landing)):  # an insertion sort, with the state's own link as its spare place
        place = min(state, count)
        while place and before[leaders[place - 1], 0] < before[state, 0]:
            leaders[place] = leaders[place - 1]
            place -= 1
        leaders[place] = state
    for j in range(len(landing)):
        first, jumped = as_int(links.starts[j]), chances[1] + landing[j]
        for place in range(count):
            leaders[first + place] = leaders[place]
            weights[first + place] = -math.inf if leaders[place] == j else jumped
        top = max(chances[0], jumped, -1e300)
        leaders[first + count] = j
        weights[first + count] = top + math.log(math.exp(chances[0] - top) + math.exp(jumped - top))


@kernel
def sweep(
    links: Links,
    weights: Floats,
    jumps: tuple[Floats, Floats],
    initial: Floats,
    evidence: Floats,
    scores: Floats,
    pointers: Ints,
    cursors: Ints,
    shifts: Floats,
) -> None:
    """All are logarithms. weights: (1 or rows, links), out of each row.

    jumps: empty, or the chances and the landing of a stay-or-jump chain, whose links are then scratch.
    pointers: (1 + rows, states, n, 2), the source and its rank; the first are for before the first row.
    scores: (2, states, n), which take turns. shifts: for each row, what has been taken out of them.
    """
    n_rows, n_emitting = evidence.shape
    n_states, n = scores.shape[1:]
    for t in range(n_rows + 1):
        now, before = scores[t % 2], scores[1 - t % 2]
        row_weights = weights[min(max(t - 2, 0), len(weights) - 1)]
        if len(jumps[1]) and t > 1:
            _link_leaders(links, row_weights, jumps[0][min(t - 2, len(jumps[0]) - 1)], jumps[1], before)
        top = level = -math.inf
        for j in range(n_emitting):
            if t:
                start = initial[j] if t == 1 else -math.inf
                _merge(links, row_weights, j, before, start, cursors, now[j], pointers[t, j])
                if now[j, 0] > -math.inf:
                    top = max(top, evidence[t - 1, j])
                    level = max(level, now[j, 0])
        for j in range(n_emitting):
            for rank in range(n):
                now[j, rank] = (now[j, rank] - level) + (evidence[t - 1, j] - top) if top > -math.inf else top
        if top > -math.inf:
            shifts[t - 1] = top + level
        for j in range(n_emitting, n_states):
            _merge(
                links, row_weights, j, now, -math.inf if t else initial[j], cursors, now[j], pointers[t, j]
            )


@kernel
def trace_back(pointers: Ints, n_emitting: int, state: int, rank: int, path: Ints) -> int:
    """Write the path that ends so, unless `path` is empty, and return its length."""
    t, length = len(pointers) - 1, 0
    while state != START:
        length += 1
        if len(path):
            path[len(path) - length] = state
        source, source_rank = pointers[t, state, rank, 0], pointers[t, state, rank, 1]
        if state < n_emitting:
            t -= 1
        state, rank = source, source_rank
    return length
