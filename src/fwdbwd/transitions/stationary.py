"""The stationary distribution of a transition matrix."""

from typing import Any

import numpy as np

from fwdbwd.errors import FwdbwdError
from fwdbwd.support.checks import Floats

_LARGEST_DENSE = 1000


def _eliminate(matrix: Floats) -> Floats:
    """Grassmann-Taksar-Heyman elimination. It never subtracts, so tiny rates keep their precision."""
    matrix, size = matrix.copy(), len(matrix)
    leaving = np.ones(size)
    for last in range(size - 1, 0, -1):
        leaving[last] = max(matrix[last, :last].sum(), 5e-324)
        matrix[:last, :last] += np.outer(matrix[:last, last], matrix[last, :last] / leaving[last])
    logs = np.zeros(size)
    for state in range(1, size):
        logs[state] = np.logaddexp.reduce(logs[:state] + np.log(matrix[:state, state])) - np.log(
            leaving[state]
        )
    return np.asarray(logs - np.logaddexp.reduce(logs))


def _solve_sparse(matrix: Any) -> Floats:
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    moves = matrix - sparse.diags_array(matrix.diagonal())
    balance = (sparse.diags_array(moves.sum(axis=1)) - moves).T.tocsc()
    # One state's weight is fixed at 1. A heavy one keeps the others from overflowing.
    damped = balance + sparse.diags_array(1e-9 * balance.diagonal())
    fixed = int(np.argmax(spsolve(damped.tocsc(), np.ones(matrix.shape[0]))))
    others = np.delete(np.arange(matrix.shape[0]), fixed)
    weights = spsolve(balance[others][:, others].tocsc(), -balance[others][:, [fixed]].toarray().ravel())
    weights = np.insert(np.maximum(weights, 0), fixed, 1.0)
    return np.asarray(np.log(weights / weights.sum()))


@np.errstate(under="ignore", divide="ignore")
def log_stationary(transition: Any) -> Floats:
    """The logarithm of the one distribution that a dense or sparse stochastic matrix leaves unchanged."""
    if isinstance(transition, np.ndarray) and transition.all():
        return _eliminate(transition)
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    matrix = sparse.csr_array(transition)
    count, groups = connected_components(matrix, connection="strong")
    sources, targets = matrix.nonzero()
    closed = np.setdiff1d(np.arange(count), groups[sources][groups[sources] != groups[targets]])
    if len(closed) > 1:
        a, b = (int(np.argmax(groups == group)) for group in closed[:2])
        raise FwdbwdError(
            f"transition has no single stationary distribution: states {a} and {b} never reach each other"
        )
    kept = np.flatnonzero(groups == closed[0])
    inner, logs = matrix[kept][:, kept], np.full(matrix.shape[0], -np.inf)
    logs[kept] = _eliminate(inner.toarray()) if len(kept) <= _LARGEST_DENSE else _solve_sparse(inner)
    return logs
