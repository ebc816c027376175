"""Drawing a path from a Markov chain."""

from fwdbwd.kernels.jit import Floats, Ints, kernel
from fwdbwd.kernels.sweep import Links


@kernel
def walk(outgoing: Links, weights: Floats, stops: Floats, uniforms: Floats, path: Ints) -> int:
    """Fill path[1:] from path[0], and return how many states were set before the chain stopped.

    weights: (1 or steps, links), in the order of `outgoing`, whose sources are the states entered.
    """
    for t in range(len(path) - 1):
        state, row = path[t], weights[min(t, len(weights) - 1)]
        left = uniforms[t] - stops[state]
        if left < 0:
            return t + 1
        path[t + 1] = state
        for edge in range(outgoing.starts[state], outgoing.starts[state + 1]):
            if row[edge] > 0:
                path[t + 1] = outgoing.sources[edge]
                left -= row[edge]
                if left < 0:
                    break
    return len(path)
