"""Padded batches under log-potentials that need not be normalised, for PyTorch and JAX."""

from typing import Any

import numpy as np

from fwdbwd.data.sequences import Sequences
from fwdbwd.emissions.given import LogEvidence
from fwdbwd.engine import jobs, wide
from fwdbwd.engine.joins import Solution, solve
from fwdbwd.engine.problem import Problem, Start
from fwdbwd.engine.transitions import Graph, Transitions, Weights
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference import precision
from fwdbwd.inference.evidence import Emitted
from fwdbwd.inference.results import Path
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats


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


def alike(weights: Any) -> bool:
    """Whether all sequences count the same, as in a sum or a mean. Then their moves need no second pass."""
    return len(weights) > 0 and bool(((weights == weights[0]) & (abs(weights) < np.inf)).all())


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
        self._potentials, self._evidence = (log_initial, log_transition), log_evidence
        _, n_steps, n_states = log_evidence.shape
        self._lengths = lengths = _checked_lengths(lengths, n_steps)
        self._used = np.arange(n_steps) < lengths[:, None] if (lengths < n_steps).any() else None
        rows = log_evidence.reshape(-1, n_states) if self._used is None else log_evidence[self._used]
        self._data = Sequences.from_lengths(rows, lengths)

        initial, start_shift = _shifted("log_initial", log_initial)
        moves, move_shift = _shifted("log_transition", log_transition)
        self._shifts = np.where(lengths > 0, start_shift + (lengths - 1) * move_shift, 0)
        self._graph = Graph.of(np.isfinite(moves) * 1.0)
        transitions = Transitions(self._graph, Weights(self._graph.gather(moves)[None], are_logs=True))
        evidence = Emitted(LogEvidence(n_states), rows)
        self._problem = Problem(
            Start(wide.exp(initial)), transitions, None, evidence, np.array(self._data.offsets)
        )

    def _solve(self, job: jobs.Job, impossible_ok: bool = False) -> Solution:
        with self._data.placing_errors():
            solution = solve(self._problem, job)
            if (
                job.looks_back
                and solution.first_impossible is None
                and precision.is_in_doubt(solution.log_likelihoods)
            ):
                precision.require_digits(self._problem, given_exactly=True)
        if solution.first_impossible is not None and not impossible_ok:
            problem = "the evidence is impossible: every path to it has -inf"
            raise self._data.error_at(solution.first_impossible, problem)
        return solution._replace(log_likelihoods=solution.log_likelihoods + self._shifts)

    def _padded(self, rows: Any, padding: int) -> Any:
        shape = (*self._evidence.shape[:2], *rows.shape[1:])
        if self._used is None:
            return rows.reshape(shape)
        padded = np.full(shape, padding, rows.dtype)
        padded[self._used] = rows
        return padded

    def _empty_probs(self) -> Any:
        return np.empty((len(self._data.values), self._graph.n_states), self._evidence.dtype)

    def log_likelihood(self) -> Floats:
        return self._solve(jobs.Job(), impossible_ok=True).log_likelihoods

    def marginals(self) -> Any:
        probs = self._empty_probs()
        self._solve(jobs.Smooth(self._graph.n_states, probs))
        return self._padded(probs, 0)

    def expectations(self, weights: Any = None) -> tuple[Floats, Floats, Any]:
        """The log-likelihoods (B,), the expected moves (K, K), and the marginals (B, T, K).

        Each sequence's moves count for its weight, or for 1. An impossible one has no moves or marginals.
        """
        probs, size = self._empty_probs(), self._graph.n_states
        if weights is not None:
            self._problem.pair_weights = np.repeat(np.asarray(weights, np.float64), self._lengths)
        found = self._solve(jobs.CountLinks(probs), impossible_ok=True)
        if found.first_impossible is not None:
            scores = self.log_likelihood()
            possible = Batch(*self._potentials, self._evidence, self._lengths * (scores > -np.inf))
            return scores, *possible.expectations(weights)[1:]
        moves = np.zeros((size, size)) if found.total is None else self._graph.scatter(found.total)
        return found.log_likelihoods, moves, self._padded(probs, 0)

    def viterbi(self) -> tuple[Path, Floats]:
        """The best paths, (B, T) with -1 in the padding, and their scores."""
        path = np.empty(len(self._data.values), np.int64)
        scores = self._solve(jobs.Viterbi(path)).log_likelihoods
        return self._padded(path, -1), scores
