"""A Markov chain that takes log-evidence."""

from typing import Any

import numpy as np

from fwdbwd.data.values import Values, as_numbers, refuse_values
from fwdbwd.engine.problem import Evidence
from fwdbwd.inference.calls import Inference
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.dynamics import Dynamics


def check_log_evidence(rows: Floats, what: str) -> Floats:
    if not rows.max(initial=0) < np.inf:
        refuse_values(rows, ~(rows < np.inf), f"is not valid {what}, which must be a number or -inf")
    return rows


class CheckedEvidence(Evidence):
    def __init__(self, values: Values, n_states: int) -> None:
        self._values, self._n_states = values, n_states

    def rows(self, start: int, stop: int) -> Floats:
        return check_log_evidence(as_numbers(self._values[start:stop], self._n_states), "log-evidence")


class Chain(Inference):
    """A hidden Markov chain whose methods take log-evidence: x[t, k] = log P(observation t given state k).

    initial: (K,) or "stationary". It describes the state that emits the first observation, or with
        initial_time=0 the state one transition earlier.
    transition: (K, K), scipy.sparse, or (T - 1, K, K) with one matrix per step; (T, K, K) with
        initial_time=0.
    final: (K,), the probability of stopping after each state. Each row plus its final sums to 1.
    """

    def __init__(self, initial: Any, transition: Any, final: Any = None, initial_time: int = 1) -> None:
        dynamics = Dynamics(initial, transition, final, initial_time)
        super().__init__(dynamics, tuple(range(dynamics.n_states)))

    def _evidence(self, values: Values) -> Evidence:
        return CheckedEvidence(values, self._dynamics.n_states)

    def __repr__(self) -> str:
        return f"<Chain: {self.n_states} states>"
