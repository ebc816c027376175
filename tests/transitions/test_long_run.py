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


def test_relative_values_of_very_rare_moves():
    graph, rare = Graph.complete(2), 1e-18
    values = graph.gather(np.array([[1, rare], [3 * rare, 1]]))[None]
    found = long_run.relative_values(graph, values, np.array([[0.75, 0.25]]), np.array([[0.0, 1.0]]))
    assert_allclose(np.diff(found), [[1 / (4 * rare)]], rtol=1e-12)
