"""Drawing a path from a Markov chain, or back through its filtered probabilities."""

from fwdbwd.kernels.jit import Floats, Ints, as_int, helper, kernel
from fwdbwd.kernels.simd import pointer
from fwdbwd.kernels.sweep import Links


@kernel
def walk(outgoing: Links, columns: Ints, weights: Floats, stops: Floats, uniforms: Floats, path: Ints) -> int:
    """Fill path[1:] from path[0], and return how many states were set before the chain stopped.

    weights: (1 or steps, links). columns: of those, for `outgoing`, whose sources are the states entered.
    """
    for t in range(len(path) - 1):
        state, row = path[t], weights[min(t, len(weights) - 1)]
        left = uniforms[t] - stops[state]
        if left < 0:
            return t + 1
        path[t + 1] = state
        for edge in range(outgoing.starts[state], outgoing.starts[state + 1]):
            if row[columns[edge]] > 0:
                path[t + 1] = outgoing.sources[edge]
                left -= row[columns[edge]]
                if left < 0:
                    break
    return len(path)


@helper
def _weight_into(weights: Floats, t: int, lane: int, edge: int) -> float:
    if weights.ndim == 1:  # decided when compiling
        return float(pointer(weights, edge)[0])
    return float(pointer(weights, t + 1, edge, lane)[0])


@kernel
def sample(links: Links, weights: Floats, probs: Floats, bounds: Ints, uniforms: Floats, paths: Ints) -> None:
    """Draw each sequence of paths, (n, draws), back from its last row, given the filtered rows."""
    length = len(weights) - 1
    starts, sources = pointer(links.starts, 0), pointer(links.sources, 0)
    for sequence in range(len(bounds) - 1):
        lane, t = divmod(bounds[sequence + 1] - 1, length) if weights.ndim > 1 else (0, 0)
        for row in range(bounds[sequence + 1] - 2, bounds[sequence] - 1, -1):
            lane, t = (lane, t - 1) if t else (lane - 1, length - 1)
            own = pointer(probs, row, 0)
            for draw in range(paths.shape[1]):
                j = pointer(paths, row + 1, draw)[0]
                first, stop = as_int(starts[j]), as_int(starts[j + 1])
                total = 0.0
                for edge in range(first, stop):
                    total += own[sources[edge]] * _weight_into(weights, t, lane, edge)
                # The same sums again reach the total, so a source with no share is never drawn.
                mark, total = pointer(uniforms, row, draw)[0] * total, 0.0
                for edge in range(first, stop):
                    total += own[sources[edge]] * _weight_into(weights, t, lane, edge)
                    if total > mark:
                        break
                pointer(paths, row, draw)[0] = sources[edge]
