"""The stationary distribution of a transition matrix."""

from typing import Any

import numpy as np

from fwdbwd.engine.transitions import Graph
from fwdbwd.errors import FwdbwdError
from fwdbwd.support.checks import Floats

_LARGEST_DENSE = 1000
_LEAK = 1e-15  # so that groups of states with still rarer moves between them leave a solution


def _eliminate(matrices: Floats) -> Floats:
    """Grassmann-Taksar-Heyman elimination on (n, K, K). It never subtracts, so tiny rates stay precise."""
    matrices = matrices.copy()
    leaving = np.ones(matrices.shape[:2])
    size = matrices.shape[1]
    for last in range(size - 1, 0, -1):
        leaving[:, last] = np.maximum(matrices[:, last, :last].sum(axis=1), 5e-324)
        onward = matrices[:, last, :last] / leaving[:, last, None]
        matrices[:, :last, :last] += matrices[:, :last, last, None] * onward[:, None]
    logs = np.zeros(leaving.shape)
    for state in range(1, size):
        arriving = np.logaddexp.reduce(logs[:, :state] + np.log(matrices[:, :state, state]), axis=1)
        logs[:, state] = arriving - np.log(leaving[:, state])
    return np.asarray(logs - np.logaddexp.reduce(logs, axis=1, keepdims=True))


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
def log_stationary(graph: Graph, values: Floats) -> Floats:
    """The logarithm of the one distribution that each matrix leaves unchanged: (n, K) for (n, links)."""
    possible = values > 0
    if graph.incoming.dense and possible.all():
        return _eliminate(graph.scatter(values))
    if not len(values) or (possible != possible[0]).any():
        each = [log_stationary(graph, row[None]) for row in values]
        return np.reshape(each, (len(values), graph.n_states))
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    shape = graph.n_states, graph.n_states
    matrix = sparse.csr_array((values[0], (graph.sources, graph.targets)), shape=shape)
    matrix.eliminate_zeros()
    count, groups = connected_components(matrix, connection="strong")
    sources, targets = matrix.nonzero()
    closed = np.setdiff1d(np.arange(count), groups[sources][groups[sources] != groups[targets]])
    if len(closed) > 1:
        a, b = (int(np.argmax(groups == group)) for group in closed[:2])
        raise FwdbwdError(
            f"transition has no single stationary distribution: states {a} and {b} never reach each other"
        )
    kept = np.flatnonzero(groups == closed[0])
    logs = np.full((len(values), graph.n_states), -np.inf)
    if len(values) > 1:
        logs[:, kept] = _eliminate(graph.scatter(values)[:, kept][:, :, kept])
    else:
        inner = matrix[kept][:, kept]
        logs[:, kept] = (
            _eliminate(inner.toarray()[None]) if len(kept) <= _LARGEST_DENSE else _solve_sparse(inner)
        )
    return logs


def relative_values(graph: Graph, values: Floats, stationary: Floats, rewards: Floats) -> Floats:
    """The h of (I - P + 1 stationary) h = rewards, (n, K), through which the distribution follows each P."""
    size = graph.n_states
    if size <= _LARGEST_DENSE or graph.incoming.dense:
        # All in the scale of the moves, which may be too rare to show in 1 less the chance of staying.
        moves = graph.scatter(values) * (1 - np.eye(size))
        leaving = moves.sum(axis=2, keepdims=True)
        pace = leaving.max(axis=1, keepdims=True).clip(1e-300)
        balance = np.eye(size) * (leaving / pace + _LEAK) - moves / pace + stationary[:, None]
        mean = (stationary * rewards).sum(axis=1, keepdims=True)
        return np.asarray((np.linalg.solve(balance, (rewards - mean)[..., None]) / pace)[..., 0] + mean)
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    solutions = np.zeros(rewards.shape)
    links = np.broadcast_to(values, (len(rewards), values.shape[1]))
    for solution, weights, probs, reward in zip(
        solutions, links, np.broadcast_to(stationary, rewards.shape), rewards, strict=True
    ):
        balance = sparse.eye_array(size) - sparse.csr_array(
            (weights, (graph.sources, graph.targets)), (size, size)
        )
        others = np.delete(np.arange(size), probs.argmax())  # the rest is relative to the heaviest state
        solution[others] = spsolve(balance[others][:, others].tocsc(), (reward - probs @ reward)[others])
        solution += probs @ (reward - solution)
    return solutions


def stationary_moves(graph: Graph, values: Floats, counts: Floats) -> Floats:
    """The counts of moves that have the same gradient as (n, K) counts of states drawn from the long run."""
    probs = np.exp(log_stationary(graph, values))
    relative = relative_values(graph, values, probs, counts / np.where(probs > 0, probs, 1))
    return np.asarray(probs[:, graph.sources] * values * relative[:, graph.targets])
