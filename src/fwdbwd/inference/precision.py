"""Refusing the one kind of input whose state probabilities a float cannot hold.

A log-probability of -1e30 has no digits after the point. That does no harm while some state is clearly
ahead. But if every path must cross such a term, what tells the paths apart has been rounded away.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from fwdbwd.engine.jobs import LogPredict
from fwdbwd.engine.joins import solve
from fwdbwd.engine.problem import Problem
from fwdbwd.errors import StepError
from fwdbwd.kernels.wide import HUGE as HUGE
from fwdbwd.support.checks import Floats

_ROUNDING = 1e-13
_NEGLIGIBLE = 40.0  # log-odds


LOST = (
    "every path to here has a term of about -1e12 or less, beside which a float loses all others; "
    "rule things out with -inf"
)


def is_in_doubt(log_likelihoods: Floats) -> bool:
    if len(log_likelihoods) == 1:  # in a tenth of the time
        return HUGE < abs(float(log_likelihoods[0])) < np.inf
    return bool(((abs(log_likelihoods) > HUGE) & (log_likelihoods > -np.inf)).any())


@np.errstate(invalid="ignore", over="ignore")
def first_lost(log_predicted: Floats, log_evidence: Floats, given_exactly: bool) -> StepError | None:
    """The refusal of the first row whose leading states cannot be told apart, if there is one.

    given_exactly: whether the evidence is the user's own, and not rounded from a formula.
    """
    behind = log_predicted - log_predicted.max(axis=1, keepdims=True)
    terms = behind + log_evidence
    best = terms.max(axis=1, keepdims=True)
    leading = (terms >= best - _ROUNDING * abs(best) - _NEGLIGIBLE) & (terms > -np.inf)
    caught_up = (leading & (behind < -HUGE)).any(axis=1)
    blurred = (abs(best[:, 0]) > HUGE) & (leading.sum(axis=1) > 1) & (not given_exactly)
    if not (caught_up | blurred).any():
        return None
    row = int((caught_up | blurred).argmax())
    if blurred[row] or not given_exactly:
        problem = "the observation is too far from every state for a float to tell them apart"
        return StepError(f"{problem}; if it is a fill value, mark it as missing", row)
    problem = f"every path to here has a term of about {behind[row][leading[row]].min():.0e}"
    return StepError(f"{problem}, beside which a float loses all others; rule things out with -inf", row)


class _Checker:
    """An output that checks the rows that it is given. A piece that is solved again replaces its finding."""

    def __init__(self, problem: Problem, given_exactly: bool) -> None:
        self._problem = problem
        self._given_exactly = given_exactly
        self.refusals: dict[tuple[int, int], StepError | None] = {}

    def __setitem__(self, rows: slice, log_predicted: Any) -> None:
        log_predicted = log_predicted.copy()  # it is scratch memory, which the evidence may use
        error = first_lost(
            log_predicted, self._problem.evidence.rows(rows.start, rows.stop), self._given_exactly
        )
        for start, stop in list(self.refusals):
            if start < rows.stop and rows.start < stop:
                self.refusals.pop((start, stop), None)
        self.refusals[rows.start, rows.stop] = error and StepError(error.problem, rows.start + error.step)


def require_digits(problem: Problem, given_exactly: bool) -> None:
    checker = _Checker(problem, given_exactly)
    solve(replace(problem, final=None), LogPredict(problem.n_states, checker))
    if refusals := [error for error in checker.refusals.values() if error]:
        raise min(refusals, key=lambda error: error.step)
