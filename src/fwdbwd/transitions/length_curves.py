"""Tables of lengths at many values of a covariate, from a few: by piecewise Chebyshev interpolation."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fwdbwd.emissions.linked import Linked
from fwdbwd.engine.scratch import matrix_product
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats

_FIRST_PANELS, _N_NODES = 2, 24  # nodes in each panel
_PRECISE = 1e-12  # the last two terms of a cell's series, beside its size
_ANGLES = np.pi * (np.arange(_N_NODES) + 0.5) / _N_NODES
_TO_SERIES = (
    np.cos(np.arange(_N_NODES)[:, None] * _ANGLES) * np.where(np.arange(_N_NODES), 2, 1)[:, None] / _N_NODES
)


def _on_a_line(law: Any, inputs: Floats) -> tuple[Any, Floats] | None:
    """The same laws with one input, and its (codes, states) values, if one number tells each state's."""
    (name, coefficients), *others = getattr(law, "coefficients", {"": np.empty(0)}).items()
    if others or coefficients.ndim != 2 or law.base.inputs:
        return (law, inputs.repeat(law.n_states, axis=1)) if len(law.inputs) == 1 else None
    line = Linked(law.base, {name: ["predictor"]}, {name: np.tile([0, 1], (law.n_states, 1))})
    return line, coefficients[:, 0] + matrix_product(inputs, coefficients[:, 1:].T)


def _along(tables_of: Callable[[Floats], Floats], places: Floats, out: Floats) -> bool:
    """Fill (codes, cells), unless that would take about as many nodes as there are codes."""
    low, width = places.min(), max(np.ptp(places), 1e-300)
    n_panels = _FIRST_PANELS
    while 2 * n_panels * _N_NODES <= len(places):
        nodes = low + width / n_panels * (np.arange(n_panels)[:, None] + (1 + np.cos(_ANGLES)) / 2)
        tables = tables_of(nodes.reshape(-1, 1)).reshape(n_panels, _N_NODES, -1)
        series = np.array([matrix_product(_TO_SERIES, own) for own in tables])
        if not np.isfinite(series).all():
            return False
        if (abs(series[:, -2:]).max(axis=1) <= _PRECISE * (1 + abs(tables).min(axis=1))).all():
            scaled = (places - low) / width * n_panels
            panels = scaled.astype(np.intp).clip(max=n_panels - 1)
            terms = np.polynomial.chebyshev.chebvander(2 * (scaled - panels) - 1, _N_NODES - 1)
            for panel, own in enumerate(series):
                out[panels == panel] = matrix_product(terms[panels == panel], own).reshape(-1, *out.shape[1:])
            return True
        n_panels *= 2
    return False


def fill_tables(
    tables_of: Callable[[Any, Floats], Floats], law: Any, inputs: Floats, out: Floats, states: Indices
) -> None:
    """Give the law's states in out its tables, which are (codes, kinds, states, lengths)."""
    if not (
        law.inputs and len(inputs) >= 2 * _FIRST_PANELS * _N_NODES and (found := _on_a_line(law, inputs))
    ):
        out[:, :, states] = tables_of(law, inputs)
        return
    line, places = found
    for place, state in enumerate(states):
        own = partial(tables_of, line.taken(np.array([place])))
        if not _along(own, places[:, place], out[:, :, state]):
            out[:, :, state : state + 1] = own(places[:, place, None])
