"""A whole job in one call, for a sequence so short that calls are most of the time."""

import math

from fwdbwd.kernels import logspace
from fwdbwd.kernels.jit import Floats, Ints, as_bool, as_int, brief
from fwdbwd.kernels.sums import segment_sums


@brief
def solve_short(
    starts: Ints,
    sources: Ints,
    weights: Floats,
    initial: Floats,
    log_evidence: Floats,
    bounds: Ints,
    tables: Floats,
    work: Floats,
    looks_back: bool,
    probs: Floats,
) -> float:
    """Filter or smooth one sequence on the log-space kernels, and return its log-likelihood.

    bounds: two integers of scratch. work: (1, rows + K + 1) scratch.
    """
    n_rows = len(probs)
    bounds[0], bounds[1] = 0, n_rows
    log_scales, total, plain = work[0, :n_rows], work[0, n_rows : n_rows + 1], work[0, n_rows + 1 :]
    if not logspace.forward(
        starts, sources, weights, log_evidence, bounds, initial, initial, tables, log_scales, plain
    ):
        return -math.inf
    if looks_back:
        none = as_int(0)
        logspace.backward(
            starts,
            sources,
            weights,
            bounds,
            tables,
            probs,
            as_bool(False),
            work,
            none,
            none,
            plain[:0],
            plain,
        )
    else:
        logspace.filtered(tables, as_int(0), probs)
    segment_sums(log_scales, bounds, as_int(0), n_rows, total)
    return float(total[0])
