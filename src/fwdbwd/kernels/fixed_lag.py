"""Smoothing each step by a fixed number of later ones, and a running sum that no cut can change."""

from fwdbwd.kernels.jit import Floats, brief, kernel
from fwdbwd.kernels.logspace import came_from, filtered_at, matrix_at, predicted_at
from fwdbwd.kernels.simd import pointer
from fwdbwd.kernels.sweep import Links
from fwdbwd.kernels.wide import power_of_two


@kernel
def smooth_by_lag(
    links: Links, weights: Floats, tables: Floats, lag: int, shares: Floats, out: Floats, work: Floats
) -> None:
    """out[t] = P(state at t, given the steps up to t + lag), from the tables of logspace.forward.

    shares: (lag, links) scratch, a ring of each link's chance given its target. work: (2, K) scratch.
    """
    n, starts, sources = out.shape[1], pointer(links.starts, 0), pointer(links.sources, 0)
    for now in range(len(out) + lag):
        if now and lag:
            state, following = filtered_at(tables, now - 1), predicted_at(tables, now)
            matrix, chances = matrix_at(weights, now - 1), pointer(shares, (now - 1) % lag, 0)
            for j in range(n):
                for edge in range(starts[j], starts[j + 1]):
                    possible = following[0][j] > 0
                    chances[edge] = (
                        came_from(matrix, edge, state, sources[edge], following, j) / following[0][j]
                        if possible
                        else 0.0
                    )
        if now < lag:
            continue
        later, earlier, (m, e) = pointer(work, 0, 0), pointer(work, 1, 0), filtered_at(tables, now)
        for k in range(n):
            later[k] = m[k] * power_of_two(e[k])
        slot = now % max(lag, 1)
        for _ in range(lag):
            slot = slot - 1 if slot else lag - 1
            chances = pointer(shares, slot, 0)
            for k in range(n):
                earlier[k] = 0.0
            for j in range(n):
                for edge in range(starts[j], starts[j + 1]):
                    earlier[sources[edge]] += later[j] * chances[edge]
            later, earlier = earlier, later
        for k in range(n):
            out[now - lag, k] = later[k]


@brief
def add_in_turn(values: Floats, total: float, lost: float) -> tuple[float, float]:
    """Carry on a compensated sum, whose value is total + lost."""
    for value in values:
        grown = total + value
        taken = grown - total
        total, lost = grown, lost + ((total - (grown - taken)) + (value - taken))
    return total, lost
