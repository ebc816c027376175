"""A model's parameters as a table."""

import numpy as np

from fwdbwd.checks import Floats
from fwdbwd.dynamics import Dynamics

MAX_STATES, MAX_ROWS = 20, 40


def dwell_times(dynamics: Dynamics) -> Floats:
    """The mean number of steps that a visit to each state lasts."""
    graph = dynamics.graph
    leaving = graph.sum_by_source(dynamics.constant_values("a dwell time") * (graph.sources != graph.targets))
    with np.errstate(divide="ignore", over="ignore"):
        return np.asarray(1 / (leaving + (0 if dynamics.final is None else dynamics.final)))


def parameter_rows(
    dynamics: Dynamics, states: tuple[object, ...], emission: dict[str, Floats]
) -> list[list[object]]:
    """A column for each state, and a row for each kind of number. A large model is cut short."""
    shown, graph = states[:MAX_STATES], dynamics.graph
    probabilities = {"initial" + " (stationary)" * dynamics.stationary: dynamics.initial}
    if not dynamics.per_step:
        for target, name in enumerate(shown):
            probabilities[f"to {name}"] = graph.sum_by_source(dynamics.values[0] * (graph.targets == target))
    if dynamics.final is not None:
        probabilities["stop"] = dynamics.final
    rows = dict(list(emission.items())[:MAX_ROWS])
    if len(emission) > MAX_ROWS:
        rows[f"... {len(emission) - MAX_ROWS} more"] = np.full(len(states), "")
    rows |= {label: row.round(10) for label, row in probabilities.items()}
    if not dynamics.per_step:
        rows["mean dwell time"] = dwell_times(dynamics)
    more = ["..."] * (len(states) > MAX_STATES)
    return [["state", *shown, *more], *([label, *row[:MAX_STATES], *more] for label, row in rows.items())]
