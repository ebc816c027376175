"""A model's parameters as a table."""

import numpy as np

from fwdbwd.support.checks import Floats
from fwdbwd.transitions.dynamics import Dynamics

MAX_STATES, MAX_ROWS = 20, 40
Rows = dict[str, Floats]


def dwell_times(dynamics: Dynamics) -> Floats:
    """The mean number of steps that a visit to each state lasts."""
    graph = dynamics.graph
    leaving = graph.sum_by_source(dynamics.constant_values("a dwell time") * (graph.sources != graph.targets))
    with np.errstate(divide="ignore", over="ignore"):
        return np.asarray(1 / (leaving + (0 if dynamics.final is None else dynamics.final)))


def _probabilities(dynamics: Dynamics, targets: tuple[object, ...]) -> Rows:
    rows, graph = {"initial" + " (stationary)" * dynamics.stationary: dynamics.initial}, dynamics.graph
    for target, name in enumerate(() if dynamics.varies else targets):
        rows[f"to {name}"] = graph.sum_by_source(dynamics.values[0] * (graph.targets == target))
    return rows if dynamics.final is None else rows | {"stop": dynamics.final}


def _others(dynamics: Dynamics, targets: tuple[object, ...]) -> Rows:
    if dynamics.logit is None:
        return {} if dynamics.varies else {"mean dwell time": dwell_times(dynamics)}
    slopes = ("slope of intercept" if name == "intercept" else name for name in dynamics.logit.covariates)
    terms, coefficients = ("intercept", *slopes), dynamics.logit.coefficients
    return {
        f"logit to {name}: {term}": coefficients[:, target, index]
        for target, name in enumerate(targets)
        for index, term in enumerate(terms)
    }


def quantities(dynamics: Dynamics, states: tuple[object, ...], emission: Rows) -> Rows:
    """A (K,) row for each kind of number."""
    return emission | _probabilities(dynamics, states) | _others(dynamics, states)


def parameter_rows(dynamics: Dynamics, states: tuple[object, ...], emission: Rows) -> list[list[object]]:
    """The quantities, with a column for each state. A large model is cut short."""
    shown, rows = states[:MAX_STATES], dict(list(emission.items())[:MAX_ROWS])
    if len(emission) > MAX_ROWS:
        rows[f"... {len(emission) - MAX_ROWS} more"] = np.full(len(states), "")
    rows |= {label: row.round(10) for label, row in _probabilities(dynamics, shown).items()} | _others(
        dynamics, shown
    )
    more = ["..."] * (len(states) > MAX_STATES)
    return [["state", *shown, *more], *([label, *row[:MAX_STATES], *more] for label, row in rows.items())]
