"""Padded batches under log-potentials that need not be normalised, for PyTorch and JAX."""

from typing import Any

import numpy as np

from fwdbwd import checks
from fwdbwd.chain import CheckedEvidence
from fwdbwd.checks import Floats
from fwdbwd.engine import jobs, wide
from fwdbwd.engine.joins import Solution, solve
from fwdbwd.engine.problem import Problem, Start
from fwdbwd.engine.transitions import Graph, Transitions, Weights
from fwdbwd.errors import FwdbwdError
from fwdbwd.results import Path
from fwdbwd.sequences import Data, Sequences


def check_shapes(
    initial: tuple[int, ...], transition: tuple[int, ...], evidence: tuple[int, ...], lengths: tuple[int, ...]
) -> None:
    if len(evidence) != 3 or evidence[2] == 0:
        checks.wrong_shape(
            "log_evidence", tuple(evidence), "(B, T, K)", "with sequences, then steps, then states"
        )
    size = evidence[2]
    for name, shape, wanted in (
        ("log_initial", initial, (size,)),
        ("log_transition", transition, (size, size)),
        ("lengths", lengths, evidence[:1]),
    ):
        if shape != wanted:
            checks.wrong_shape(name, tuple(shape), tuple(wanted), "to match log_evidence")


def _shifted(name: str, potentials: Any) -> tuple[Floats, float]:
    """The potentials less their largest, as the engine needs weights of at most 1; and that largest."""
    logs = np.array(potentials, np.float64)
    checks.require(name, logs, logs < np.inf, "a number or -inf")
    largest = float(logs.max()) if np.isfinite(logs).any() else 0.0
    return logs - largest, largest


def _checked_lengths(lengths: Any, n_steps: int) -> Path:
    if lengths.size and lengths.dtype.kind not in "iu":
        raise FwdbwdError(f"lengths must be integers; got {lengths.dtype}")
    checks.require("lengths", lengths, (lengths >= 0) & (lengths <= n_steps), f"from 0 to {n_steps}")
    return np.array(lengths, np.intp)


class Batch:
    """log_evidence: (B, T, K). The steps of sequence b from lengths[b] on are never read."""

    def __init__(self, log_initial: Any, log_transition: Any, log_evidence: Any, lengths: Any) -> None:
        check_shapes(log_initial.shape, log_transition.shape, log_evidence.shape, lengths.shape)
        self._shape = _, n_steps, n_states = log_evidence.shape
        self._lengths = lengths = _checked_lengths(lengths, n_steps)
        self._used = np.arange(n_steps) < lengths[:, None] if (lengths < n_steps).any() else None
        rows = log_evidence.reshape(-1, n_states) if self._used is None else log_evidence[self._used]
        self._data = Data(Sequences.from_lengths(rows, lengths))

        initial, start_shift = _shifted("log_initial", log_initial)
        moves, move_shift = _shifted("log_transition", log_transition)
        self._shifts = np.where(lengths > 0, start_shift + (lengths - 1) * move_shift, 0)
        self._graph = Graph.of(np.isfinite(moves) * 1.0)
        transitions = Transitions(self._graph, Weights(self._graph.gather(moves)[None], are_logs=True))
        evidence = CheckedEvidence(rows, n_states)
        self._problem = Problem(Start(wide.exp(initial)), transitions, None, evidence, self._data.offsets)

    def _solve(self, job: jobs.Job, impossible_ok: bool = False) -> Solution:
        with self._data.placing_errors():
            solution = solve(self._problem, job)
        if solution.first_impossible is not None and not impossible_ok:
            raise self._data.error_at(
                solution.first_impossible, "the evidence is impossible: every path to it has -inf"
            )
        return solution

    def _padded(self, rows: Any, padding: int) -> Any:
        shape = (*self._shape[:2], *rows.shape[1:])
        if self._used is None:
            return rows.reshape(shape)
        padded = np.full(shape, padding, rows.dtype)
        padded[self._used] = rows
        return padded

    def log_likelihood(self) -> Floats:
        return np.asarray(self._solve(jobs.Job(), impossible_ok=True).log_likelihoods + self._shifts)

    def posteriors(self, weights: Any, dtype: Any) -> tuple[Any, Any, Any]:
        """The gradients of weights @ log_likelihood: first states (K,), moves (K, K), marginals (B, T, K)."""
        size, by_row = self._shape[2], np.repeat(np.asarray(weights, np.float64), self._lengths)
        probs = np.empty((len(by_row), size), dtype)
        self._problem.pair_weights = by_row

        def weigh(start: int, stop: int, rows: Floats) -> None:
            np.multiply(rows, by_row[start:stop, None], out=probs[start:stop])

        total = self._solve(jobs.Smooth(size, None, len(self._graph.sources), weigh)).total
        moves = self._graph.scatter(total[0]) if total else np.zeros((size, size))
        return probs[self._data.first_rows].sum(axis=0, dtype=np.float64), moves, self._padded(probs, 0)

    def viterbi(self) -> tuple[Path, Floats]:
        """The best paths, (B, T) with -1 in the padding, and their scores."""
        path = np.empty(len(self._data.values), np.int64)
        scores = self._solve(jobs.Viterbi(path)).log_likelihoods + self._shifts
        return self._padded(path, -1), scores
