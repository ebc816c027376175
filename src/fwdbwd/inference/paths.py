"""What needs no forward pass: a given path's probability, and the steps ahead."""

from typing import Any

import numpy as np

from fwdbwd.data.sequences import Sequences
from fwdbwd.engine import wide
from fwdbwd.engine.pieces import CACHE_CELLS
from fwdbwd.engine.problem import Evidence
from fwdbwd.errors import FwdbwdError, counting_from
from fwdbwd.inference.results import Path
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.dynamics import Dynamics


def add_evidence(terms: Floats, evidence: Evidence, path: Path, n_states: int) -> None:
    """Add each row's log-evidence in the path's state to its term."""
    block = max(CACHE_CELLS // n_states, 1)
    for start in range(0, len(path), block):
        states = path[start : start + block]
        with counting_from(start):
            rows = evidence.rows(start, start + len(states))
        terms[start : start + block] += rows[np.arange(len(states)), states]


@np.errstate(divide="ignore")
def log_probs(dynamics: Dynamics, data: Sequences, path: Path) -> Floats:
    """For each row, the log-probability of entering its state, and of stopping if it is a last row."""
    transitions = dynamics.leaving(data)
    terms = transitions.log_terms(path, np.unique(data.offsets))
    firsts = path[data.first_rows]
    starts = np.broadcast_to(dynamics.log_starts_of(data), (len(firsts), dynamics.graph.n_states))
    terms[data.first_rows] += starts[np.arange(len(firsts)), firsts]
    if (final := dynamics.transition.wide_final) is not None:
        terms[data.last_rows] += wide.log(final)[path[data.last_rows]]
    return terms


def ahead(dynamics: Dynamics, last: Floats, has_past: Any, future: Sequences) -> Floats:
    """The state probabilities at the future's steps, given that there are such steps: (n, steps, K).

    last: (n, K), at the last step of each sequence that has a past. The others start afresh.
    """
    transition = dynamics.transition
    out = np.empty((len(last), len(future.values) // max(len(last), 1), transition.n_states))
    if transition.covariates:
        inputs = dynamics.inputs_into(future, 0, len(future.values), openings_count=True)
        inputs = inputs.reshape(*out.shape[:2], -1)
    else:
        transition.require_constant("a forecast")
        inputs = np.empty((1, out.shape[1], 0))
    probs = last
    for step in range(out.shape[1]):
        probs = transition.advanced(probs, inputs[:, step])
        if step == 0 and not has_past.all():
            probs = np.where(has_past[:, None], probs, np.exp(dynamics.log_starts_of(future)))
        if not probs.sum(axis=1).all():
            raise FwdbwdError(f"the chain is certain to stop within {step + 1} step(s) of the data's end")
        probs = probs / probs.sum(axis=1, keepdims=True)
        out[:, step] = probs
    return out
