"""Data like a fit's, for a bootstrap: simulated from its model, or its own sequences drawn again."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fwdbwd.data.sequences import UNKNOWN_STATE, Sequences, rows_of
from fwdbwd.data.values import (
    UNNAMED,
    Columns,
    Values,
    as_columns,
    as_values,
    blanked,
    concatenate,
    missing_rows,
)
from fwdbwd.emissions.given import LogEvidence
from fwdbwd.engine import jobs
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.model import HMM
from fwdbwd.parameters.declarations import Indices

_CELLS_AT_ONCE = 1 << 20
Simulated = tuple[Indices, Values]
"""The states, and the observations."""


def _covariates(model: Core, data: Sequences) -> dict[Any, Any]:
    inputs = data.values.inputs if isinstance(data.values, Columns) else {}
    return {name: inputs[name] for name in model.wanted.covariates}


def _paths(model: Core, data: Sequences, n: int, rng: np.random.Generator) -> Indices:
    """Those of the posterior when nothing has been observed, for all the sequences in one pass."""
    evidence, paths = np.zeros((len(data.values), model.n_states)), np.empty((n, len(data.values)), np.intp)
    if model.start.reads_evidence:
        evidence[data.first_rows] = model.emission.evidence(model.observations(data.values[data.first_rows]))
    inputs = data.values.inputs if isinstance(data.values, Columns) else {}
    chain = model.replace(emission=LogEvidence(model.n_states), columns=None)
    chain.solve(Sequences.of(Columns({UNNAMED: evidence}, inputs), data.offsets), jobs.Sample(paths, rng))
    return paths


def _in_turn(model: Core, data: Sequences, rng: np.random.Generator) -> Simulated:
    """For a model whose steps depend on earlier observations."""
    covariates, drawn = _covariates(model, data), []
    for number in np.flatnonzero(data.lengths).tolist():
        rows = rows_of(data.offsets, number)
        own = {name: cells[rows] for name, cells in covariates.items()} or None
        drawn.append(HMM.of(model).simulate(rows.stop - rows.start, rng, covariates=own))
    return np.concatenate([each.states for each in drawn]), concatenate(
        [as_values(each.observations) for each in drawn]
    )


def simulated(model: Core, data: Sequences, n: int, rng: np.random.Generator) -> Iterator[Simulated]:
    """With the data's lengths and covariates."""
    if model.transition.scores_times or (model.feeds_back and model.transition.final is not None):
        raise FwdbwdError(
            "this model says when its rows are, or how many, so it cannot be simulated at the data's; "
            'use kind="sequences"'
        )
    if model.feeds_back or model.emission.memory:
        yield from (_in_turn(model, data, rng) for _ in range(n))
        return
    x, size = model.observations(data.values[:]), _CELLS_AT_ONCE // len(data.values) + 1
    for done in range(0, n, size):
        for states in _paths(model, data, min(size, n - done), rng):
            yield states, as_values(model.emission.sample(states, rng, x))


def _as_missing(drawn: Values, like: Values) -> Values:
    if isinstance(like, np.ndarray) and like.ndim == 2 and like.dtype.kind == "f" and np.isnan(like).any():
        return np.where(np.isnan(like), np.nan, np.reshape(drawn, like.shape))  # type: ignore[arg-type]
    return blanked(drawn, missing_rows(like))


def in_place_of(model: Core, data: Sequences, drawn: Simulated) -> Sequences:
    """The data with those observations and states, but for the ones that it lacks."""
    (states, values), like = drawn, data.values[:]
    if isinstance(like, Columns):
        names = tuple(like.columns)
        own = (
            {names[0]: values}
            if len(names) == 1 and not isinstance(values, Columns)
            else as_columns(values, names).columns
        )
        values = Columns(
            {name: _as_missing(own[name], like.columns[name]) for name in names}, _covariates(model, data)
        )
    else:
        values = _as_missing(values, like)
    known = None if data.known is None else np.where(data.known == UNKNOWN_STATE, UNKNOWN_STATE, states)
    return model.read(data.replace(values=values, known=known, origin=None, table=None))


def resampled(data: Sequences, n: int, rng: np.random.Generator) -> Iterator[Sequences]:
    """A sequence that is drawn so many times gets that weight, times its own."""
    if len(data) < 2:
        raise FwdbwdError('kind="sequences" needs several sequences; for one, use kind="parametric"')
    for _ in range(n):
        counts = np.bincount(rng.integers(len(data), size=len(data)), minlength=len(data))
        yield data.replace(weights=counts * (1.0 if data.weights is None else data.weights))
