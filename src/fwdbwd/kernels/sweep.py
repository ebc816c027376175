"""One recursion run over all the lanes of a tile at once, with the joins between lanes checked.

Only the first lane knows its starting vector; the others start from a guess. Each later round
restarts every lane from its neighbour's last vector, and stops once all lanes meet their previous
run. Multiplying by a non-negative matrix never widens a relative difference, so from there on the
previous run is as good as a true one. A chain that never forgets is exact after LANES rounds.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from fwdbwd.kernels.jit import Floats, Ints, helper, template
from fwdbwd.kernels.simd import LANES, Lanes, any_lane, broadcast, lanes_in, load, store, where

JOIN_TOLERANCE = 1e-13  # relative, on every entry: a tiny one can matter later
_STEPS_PER_CHECK = 8


class Links(NamedTuple):
    """The non-zeros of a matrix. Links starts[j] to starts[j + 1] lead from their sources into j."""

    starts: Ints
    sources: Ints
    dense: bool  # every row lists every source, in order


@helper
def weight_at(weights: Floats, t: int, link: int) -> Lanes:
    """From one weight for each link, or from a tile of them."""
    if weights.ndim == 1:  # decided when compiling
        return broadcast(weights, link)
    return load(weights[t], link)


@helper
def _restart(vector: Floats, fresh: Floats, lanes: int) -> None:
    if lanes:
        for k in range(len(vector)):
            store(vector, k, where(lanes_in(lanes), broadcast(fresh, k), load(vector, k)))


@helper
def _hand_over(ends: Floats, starts: Floats, direction: int) -> None:
    for k in range(len(ends)):
        for lane in range(max(direction, 0), LANES + min(direction, 0)):
            starts[k, lane] = ends[k, lane - direction]


@template
def settle(
    step: Callable[..., bool],
    exceeds: Callable[[Lanes, Lanes], Lanes],
    operands: tuple[Any, ...],
    vectors: Floats,
    restarts: Ints,
    fresh: Floats,
    direction: int,
    max_rounds: int,
    previous: Floats,
) -> bool:
    """Run step(t, vectors[t], vectors[t + direction], operands) along a tile; False if that fails.

    vectors: (length + 1, K, LANES). The caller fills the row of the first step, and the extra row
    takes the output of the last. A lane whose bit is set in restarts[t] takes `fresh` as its vector
    there. exceeds(a, b) says where a is above b by more than the tolerance. previous: scratch.
    """
    length = len(vectors) - 1
    first = 0 if direction > 0 else length - 1
    for rerun in range(max_rounds):
        if rerun:
            _hand_over(vectors[length], vectors[first], direction)
        _restart(vectors[first], fresh, restarts[first])
        for done in range(length):
            t = first + direction * done
            following = vectors[t + direction]
            checking = rerun > 0 and (done % _STEPS_PER_CHECK == 0 or done == length - 1)
            if checking:
                for k in range(len(following)):
                    store(previous, k, load(following, k))
            if not step(t, vectors[t], following, operands):
                return False
            _restart(following, fresh, restarts[t + direction])
            if checking:
                for k in range(len(following)):
                    old, new = load(previous, k), load(following, k)
                    if any_lane(exceeds(old, new)) or any_lane(exceeds(new, old)):
                        break
                else:
                    return True
    return max_rounds >= LANES
