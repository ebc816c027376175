"""Looking ahead: forecasts, one-step-ahead predictions and pseudo-residuals."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from fwdbwd.data.design import Lag, design_matrix, lagged_in, last_values, with_lags
from fwdbwd.data.sequences import Sequences
from fwdbwd.data.values import UNNAMED, Columns, Values
from fwdbwd.emissions.base import Emission
from fwdbwd.emissions.categorical import Categorical
from fwdbwd.emissions.laws import Law
from fwdbwd.engine import jobs
from fwdbwd.engine.joins import solve
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.inference.outputs import output_array
from fwdbwd.inference.results import Layout, Probabilities
from fwdbwd.support import checks, text
from fwdbwd.support.checks import Floats, Seed

_PRINTED_ROWS = 20


def _by_column(laws: list[Law | None], n_rows: int, compute: Callable[[int, Law], Floats]) -> Floats:
    """(n,) for one column, or (n, D). A column of symbols has no law, and gets NaN."""
    if not any(laws):
        raise FwdbwdError("this needs observations that are numbers, and an emission with a cdf method")
    with np.errstate(all="ignore"):
        columns = [compute(index, law) if law else np.full(n_rows, np.nan) for index, law in enumerate(laws)]
    return columns[0] if len(columns) == 1 else np.stack(columns, axis=1)


@dataclass(eq=False, repr=False)
class Prediction(Probabilities):
    """probs[t, k] is the probability of state k at a step that has not been seen yet.

    mean, lower and upper describe that step's observation: (n,), or (n, D) for several columns.
    """

    probs: Floats
    level: float
    layout: Layout = field(repr=False)
    _emission: Emission = field(repr=False)
    _columns: tuple[Any, ...] | None = field(repr=False)
    _values: Values | None = field(repr=False)  # of the predicted steps, for a law that depends on them

    @cached_property
    def laws(self) -> list[Law | None]:
        return self._emission.laws(self._values)

    @cached_property
    def mean(self) -> Floats:
        return _by_column(self.laws, len(self.probs), lambda _, law: law.mixed_mean(self.probs))

    def quantile(self, level: float) -> Floats:
        level = checks.share("level", level)
        return _by_column(
            self.laws, len(self.probs), lambda _, law: law.facing(self.probs).quantile(self.probs, level)
        )

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """The central interval that holds the observation with at least this probability."""
        level = checks.share("level", level)
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    @cached_property
    def lower(self) -> Floats:
        return self.quantile((1 - self.level) / 2)

    @cached_property
    def upper(self) -> Floats:
        return self.quantile((1 + self.level) / 2)

    @property
    def symbol_probs(self) -> Floats:
        """For a Categorical emission, the probability of each of its symbols: (n, S)."""
        if not isinstance(self._emission, Categorical):
            raise FwdbwdError("symbol_probs needs a Categorical emission")
        return np.asarray(self.probs @ self._emission.probs)

    def observation_columns(self) -> dict[str, Floats]:
        """What is predicted of the observations, by column heading."""
        columns: dict[str, Floats] = {}
        for name in ("mean", "lower", "upper") if any(self.laws) else ():
            columns |= headed(name, getattr(self, name), self._columns, self.laws)
        if isinstance(self._emission, Categorical):
            columns |= {
                f"P({s})": p for s, p in zip(self._emission.symbols, self.symbol_probs.T, strict=True)
            }
        return columns

    def __repr__(self) -> str:
        first = self._part(0, slice(_PRINTED_ROWS), Layout(self.layout.states)).columns()
        more = [["..."] * len(first)] * (len(self.probs) > _PRINTED_ROWS)
        return text.table([list(first), *zip(*first.values(), strict=True), *more])

    def columns(self) -> dict[str, Any]:
        return super().columns() | self.observation_columns()

    def _part(self, index: int, rows: slice, layout: Layout) -> Self:
        values = None if self._values is None else self._values[rows]
        return replace(self, probs=self.probs[rows], layout=layout, _values=values)


def headed(
    name: str, values: Floats, columns: tuple[Any, ...] | None, laws: list[Law | None]
) -> dict[str, Floats]:
    """(n,) or (n, D) values as columns of a table, without those that have no law."""
    if values.ndim == 1:
        return {name: values}
    labels = columns or range(1, len(laws) + 1)
    return {
        f"{name}_{label}": column for label, column, law in zip(labels, values.T, laws, strict=True) if law
    }


def log_predicted(core: Core, data: Sequences) -> Floats:
    """log P(state, given the steps before it), up to a constant in each row."""
    logs = output_array(None, data, (core.n_states,))
    core.infer(data, jobs.LogPredict(core.n_states, logs))
    logs[data.first_rows] = core.dynamics.log_starts_of(data)
    return np.asarray(logs)


def log_following(core: Core, data: Sequences) -> Floats:
    """log P(the steps after it, given the state), up to a constant in each row."""
    logs = output_array(None, data, (core.n_states,))
    solve(core.problem(data).reversed(), jobs.LogPredict(core.n_states, logs))
    return np.asarray(logs[::-1])


def unseen_steps(emission: Emission, past: Sequences, future: Sequences) -> Values | None:
    """The steps after the data with the emission's inputs, if it has any."""
    if not emission.inputs:
        return None
    assert isinstance(past.values, Columns)
    assert isinstance(future.values, Columns)
    steps = Columns(dict.fromkeys(past.values.columns, future.values.columns[UNNAMED]), future.values.inputs)
    if depth := lagged_in(emission.inputs)[1]:
        if future.lengths.max(initial=0) > 1:
            raise FwdbwdError("an autoregression is forecast one step at a time; ask for 1 step")
        steps = with_lags(
            steps, emission.inputs, future.offsets, last_values(past.values, emission.inputs, past.offsets)
        )
        lags = tuple(name for name in emission.inputs if isinstance(name, Lag))
        if np.isnan(design_matrix(steps, lags, len(steps))).any():
            raise FwdbwdError(f"an autoregression is forecast from its last {depth} value(s); one is missing")
    return steps[:]


def pseudo_residuals(emission: Emission, x: Values, log_weights: Floats, seed: Seed) -> Floats:
    """Normal scores of x under each row's mixture of states. Both tails are kept as logarithms."""
    from scipy.special import ndtri_exp

    observed = emission.observed(x)
    log_weights = log_weights - np.logaddexp.reduce(log_weights, axis=1, keepdims=True)
    # A stream of its own, or data that was simulated from the same seed would be tied to its draws.
    rng = checks.generator(0 if seed is None else seed).spawn(1)[0]

    def scores(column: int, law: Law) -> Floats:
        values, missing = observed[:, column, None], np.isnan(observed[:, column])
        share = 0.5 if law.discrete and seed is None else rng.random(values.shape)
        values = np.where(missing[:, None], np.nanmax(values, initial=0), values)
        tails = law.facing(np.exp(log_weights)).log_tails(values, share)
        below, above = np.logaddexp.reduce(log_weights + tails, axis=2)
        return np.where(missing, np.nan, np.where(below < above, ndtri_exp(below), -ndtri_exp(above)))

    return _by_column(emission.laws(x), len(x), scores)
