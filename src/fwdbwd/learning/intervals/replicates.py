"""Data like a fit's, for a bootstrap: simulated from its model, or its own sequences drawn again."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fwdbwd.data.sequences import UNKNOWN_STATE, Sequences
from fwdbwd.data.values import (
    Columns,
    Values,
    as_columns,
    as_values,
    blanked,
    missing_rows,
)
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference import simulation
from fwdbwd.inference.core import Core
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

Simulated = tuple[Indices, Values]
"""The states, and the observations."""


def _covariates(model: Core, data: Sequences) -> dict[Any, Any]:
    inputs = data.values.inputs if isinstance(data.values, Columns) else {}
    return {name: inputs[name] for name in model.wanted.covariates}


def simulated(model: Core, data: Sequences, n: int, rng: np.random.Generator) -> Iterator[Simulated]:
    """With the data's lengths and covariates."""
    if model.transition.scores_times or (model.feeds_back and model.transition.final is not None):
        raise FwdbwdError(
            "a model with exact= times, or with lags and stop probabilities, cannot be simulated at the "
            'data\'s own rows; for intervals, use bootstrap(kind="sequences")'
        )
    return ((states, as_values(values)) for states, values in simulation.replicates(model, data, n, rng))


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


def _counts(weights: Floats | None) -> Indices | None:
    """Weights that are whole numbers count repeats. Any others are those of a survey."""
    return None if weights is None or (weights % 1).any() else weights.astype(np.intp)


def repeated(model: Core, data: Sequences) -> Sequences:
    """With each repeat as a sequence of its own, since a simulation gives each its own observations."""
    if (counts := _counts(data.weights)) is None:
        return data
    if model.start.groups(data) is not None:
        raise FwdbwdError('groups with weights cannot be simulated; use kind="sequences"')
    checks.fits_in_memory(
        "simulating each repeat", 200.0 * float(counts @ data.lengths), 'use kind="sequences"'
    )
    return data.taken(np.arange(len(data)).repeat(counts)).replace(weights=None)


def resampled_weights(weights: Floats | None, size: int, rng: np.random.Generator) -> Floats:
    """Those of so many independent units, when as many are drawn from them with replacement."""
    if size < 2:
        raise FwdbwdError('kind="sequences" needs several sequences; for one, use kind="parametric"')
    if (counts := _counts(weights)) is not None:
        return rng.multinomial(counts.sum(), counts / counts.sum()).astype(np.float64)
    return np.bincount(rng.integers(size, size=size), minlength=size) * (
        np.ones(size) if weights is None else weights
    )


def resampled(model: Core, data: Sequences, rng: np.random.Generator) -> Sequences:
    """Sequences that go together are drawn together."""
    if (groups := model.start.groups(data)) is None:
        return data.replace(weights=resampled_weights(data.weights, len(data), rng))
    kept, firsts = np.flatnonzero(data.lengths), np.unique(groups, return_index=True)[1]
    own = None if data.weights is None else data.weights[kept[firsts]]
    weights = np.zeros(len(data))
    weights[kept] = resampled_weights(own, len(firsts), rng)[groups]
    return data.replace(weights=weights)
