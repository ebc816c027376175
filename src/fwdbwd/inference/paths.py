"""What needs no forward pass: a given path's probability, a random path, and the steps ahead."""

from typing import Any

import numpy as np

from fwdbwd.data.sequences import Data
from fwdbwd.data.values import Columns, as_array, is_hashable, objects
from fwdbwd.engine import wide
from fwdbwd.engine.pieces import CACHE_CELLS
from fwdbwd.engine.problem import Evidence
from fwdbwd.errors import FwdbwdError, counting_from
from fwdbwd.inference.results import Path
from fwdbwd.kernels.walk import walk
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.dynamics import Dynamics

_BLOCK_LINKS = 1 << 20


def state_indices(path: Any, states: tuple[Any, ...], data: Data) -> Path:
    """A user's path, of names or indices, as indices."""
    steps, numbers = as_array(data.matching("path", path)), range(len(states))
    if steps.ndim == 1 and steps.dtype.kind in "biuf":
        indices = np.where(np.isin(steps, numbers), steps, -1).astype(np.intp)
    else:
        steps = steps if steps.ndim == 1 else objects(map(tuple, steps.tolist()))
        index_of = {name: index for names in (numbers, states) for index, name in enumerate(names)}
        indices = np.array([index_of.get(s, -1) if is_hashable(s) else -1 for s in steps.tolist()], np.intp)
    for row in np.flatnonzero(indices < 0)[:1]:
        problem = f"is neither a state's name nor an index from 0 to {len(states) - 1}"
        raise data.error_at(int(row), f"{checks.show(steps[row])} in path {problem}")
    return indices


def add_evidence(terms: Floats, evidence: Evidence, path: Path, n_states: int) -> None:
    """Add each row's log-evidence in the path's state to its term."""
    block = max(CACHE_CELLS // n_states, 1)
    for start in range(0, len(path), block):
        states = path[start : start + block]
        with counting_from(start):
            rows = evidence.rows(start, start + len(states))
        terms[start : start + block] += rows[np.arange(len(states)), states]


def log_probs(dynamics: Dynamics, data: Data, path: Path) -> Floats:
    """For each row, the log-probability of entering its state, and of stopping if it is a last row."""
    transitions, graph = dynamics.transitions(data), dynamics.graph
    links = graph.find(path[:-1], path[1:])
    terms, block = np.full(len(path), -np.inf), max(_BLOCK_LINKS // (len(graph.sources) + 1), 1)
    for start in range(0, len(links), block if transitions.vary else len(path) + 1):
        part = links[start : start + block] if transitions.vary else links
        with counting_from(start):
            logs, rows = transitions.leaving(start, start + len(part)).logs, np.flatnonzero(part >= 0)
        terms[start + rows + 1] = logs[rows * transitions.vary, part[rows]]
    terms[data.first_rows] = wide.log(dynamics.start.wide)[path[data.first_rows]]
    if dynamics.final is not None:
        terms[data.last_rows] += wide.log(wide.of(dynamics.final))[path[data.last_rows]]
    return terms


def random_path(
    dynamics: Dynamics, length: int, rng: np.random.Generator, covariates: Columns | None
) -> Path:
    """With stop probabilities it may be shorter than asked."""
    if dynamics.per_step:
        dynamics.check_length(length, "length")
    graph, skipped = dynamics.graph, 1 - dynamics.initial_time
    path = np.empty(length + skipped, np.intp)
    if not length:
        return path[:0]
    path[0], uniforms = rng.choice(dynamics.n_states, p=dynamics.initial), rng.random(len(path))
    stops = np.zeros(dynamics.n_states) if dynamics.final is None else dynamics.final.copy()

    def go(weights: Floats, start: int, stop: int) -> int:
        return walk(
            graph.outgoing,
            np.ascontiguousarray(weights[:, graph.by_source]),
            stops,
            uniforms[start:],
            path[start:stop],
        )

    if dynamics.logit and covariates:
        values, block = dynamics.logit.read(covariates, [0]), max(_BLOCK_LINKS // len(graph.sources), 1)
        for start in range(0, length - 1, block):
            go(dynamics.logit_weights(values[start + 1 : start + 1 + block]).plain, start, start + 1 + block)
        return path
    return path[skipped : go(dynamics.values, 0, len(path))]


def ahead(dynamics: Dynamics, probs: Floats, steps: int, log_matrices: Floats | None) -> Floats:
    """(n, K) distributions after 1 to `steps` more steps, given that there are: (n, steps, K).

    log_matrices: (n, steps, K, K), if they depend on covariates.
    """
    out = np.empty((len(probs), steps, dynamics.n_states))
    if log_matrices is None:
        values = dynamics.constant_values("a forecast")
        matrix = dynamics.sparse_matrix(values) if dynamics.n_states > 100 else dynamics.graph.scatter(values)
    for step in range(steps):
        probs = (
            probs @ matrix if log_matrices is None else (probs[:, None] @ np.exp(log_matrices[:, step]))[:, 0]
        )
        if not probs.sum(axis=1).all():
            raise FwdbwdError(f"the chain is certain to stop within {step + 1} step(s) of the data's end")
        out[:, step] = probs = probs / probs.sum(axis=1, keepdims=True)
    return out
