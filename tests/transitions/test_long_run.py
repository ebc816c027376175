import numpy as np
from numpy.testing import assert_allclose

from fwdbwd.engine.transitions import Graph
from fwdbwd.transitions import long_run


def test_sparse_relative_values_solve_their_equation(monkeypatch):
    monkeypatch.setattr(long_run, "_LARGEST_DENSE", 3)
    rng = np.random.default_rng(0)
    matrix = rng.random((30, 30)) * (abs(np.arange(30) - np.arange(30)[:, None]) < 2)
    matrix /= matrix.sum(axis=1, keepdims=True)
    graph, rewards = Graph.of(matrix), rng.random((2, 30))
    values = graph.gather(matrix)[None]
    stationary = np.exp(long_run.log_stationary(graph, values))
    found = long_run.relative_values(graph, values, stationary, rewards)
    assert_allclose(found @ (np.eye(30) - matrix + stationary).T, rewards, atol=1e-9)
