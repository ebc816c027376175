"""The probabilities of links, from tiles of filtered probabilities and of smoothed over predicted ones."""

from fwdbwd.kernels.jit import Floats, Ints, helper, kernel
from fwdbwd.kernels.simd import LANES, fma, lane_sum, lanes_in, load, pointer, splat, store, where
from fwdbwd.kernels.sweep import Links

PAIR_STEPS = 25  # steps summed at a time, so that their vectors stay in cache
_CROWDED = 16  # states, from which one state's steps compete for a few cache sets unless they are gathered


@helper
def _line_up(ratios: Floats, skipped: Ints) -> None:
    """Clear the skipped steps, and give each lane's last step the first of the next lane to follow it."""
    length = len(ratios) - 1
    n = ratios.shape[1]
    for t in range(length):
        if skipped[t]:
            for k in range(n):
                store(ratios[t], k, where(lanes_in(skipped[t]), splat(0.0), load(ratios[t], k)))
    for k in range(n):
        for lane in range(LANES):
            ratios[length, k, lane] = ratios[0, k, lane + 1] if lane + 1 < LANES else 0.0


@helper
def _add_dense_links(before: Floats, after: Floats, n_targets: int, by_state: Floats, sums: Floats) -> None:
    """The links from every state into the first n_targets, four of which share each load."""
    n_steps, n, _ = before.shape
    sources = pointer(before, 0, 0, 0)
    targets = pointer(after, 0, 0, 0)
    per_state = LANES
    per_step = n * LANES
    if n >= _CROWDED:
        for t in range(n_steps):
            for k in range(n):
                store(by_state[0, k], t, load(before[t], k))
                store(by_state[1, k], t, load(after[t], k))
        sources, targets = pointer(by_state, 0, 0, 0, 0), pointer(by_state, 1, 0, 0, 0)
        per_state, per_step = PAIR_STEPS * LANES, LANES
    for j in range(0, n_targets, 4):
        for i in range(n):
            a = b = c = d = splat(0.0)
            for t in range(n_steps):
                value, at = load(sources, i * per_state + t * per_step), j * per_state + t * per_step
                a = fma(value, load(targets, at), a)
                b = fma(value, load(targets, at + per_state), b)
                c = fma(value, load(targets, at + 2 * per_state), c)
                d = fma(value, load(targets, at + 3 * per_state), d)
            sums[j * n + i] += lane_sum(a)
            sums[(j + 1) * n + i] += lane_sum(b)
            sums[(j + 2) * n + i] += lane_sum(c)
            sums[(j + 3) * n + i] += lane_sum(d)


@kernel
def pair_sums(
    links: Links,
    weights: Floats,
    filtered: Floats,
    ratios: Floats,
    skipped: Ints,
    by_state: Floats,
    sums: Floats,
) -> None:
    """Set the zeroed sum of each link i -> j to its weight * filtered[t, i] * ratios[t + 1, j] over all t.

    Steps marked in `skipped` count no link into them. ratios is overwritten, and has a spare row at the end.
    by_state: (2, K, PAIR_STEPS, LANES) scratch.
    """
    length, n, _ = filtered.shape
    _line_up(ratios, skipped)
    blocked = n - n % 4 if links.dense else 0
    for start in range(0, length, PAIR_STEPS):
        stop = min(start + PAIR_STEPS, length)
        before, after = filtered[start:stop], ratios[start + 1 : stop + 1]
        if blocked:
            _add_dense_links(before, after, blocked, by_state, sums)
        for j in range(blocked, n):
            for edge in range(links.starts[j], links.starts[j + 1]):
                a = splat(0.0)
                for t in range(len(before)):
                    a = fma(load(before[t], links.sources[edge]), load(after[t], j), a)
                sums[edge] += lane_sum(a)
    for edge in range(len(sums)):
        sums[edge] *= weights[edge]


@kernel
def each_pair(
    links: Links,
    weights: Floats,
    filtered: Floats,
    ratios: Floats,
    skipped: Ints,
    moves: Floats,
    sums: Floats,
) -> None:
    """As pair_sums, for a tile of weights. The terms go to the tile `moves`."""
    length, n, _ = filtered.shape
    _line_up(ratios, skipped)
    for start in range(0, length, PAIR_STEPS):
        for j in range(n):
            for edge in range(links.starts[j], links.starts[j + 1]):
                i = links.sources[edge]
                total = splat(0.0)
                for t in range(start, min(start + PAIR_STEPS, length)):
                    move = load(filtered[t], i) * load(ratios[t + 1], j) * load(weights[t], edge)
                    store(moves[t], edge, move)
                    total += move
                sums[edge] += lane_sum(total)
