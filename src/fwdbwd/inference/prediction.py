"""Looking ahead: forecasts, one-step-ahead predictions and pseudo-residuals."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from fwdbwd.data.sequences import Sequences
from fwdbwd.data.values import Values
from fwdbwd.emissions.base import Emission
from fwdbwd.emissions.laws import Law, SymbolLaw
from fwdbwd.engine import jobs
from fwdbwd.engine.joins import solve
from fwdbwd.engine.problem import evidence_of
from fwdbwd.engine.visits import VisitPass, with_proven_cuts
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.ahead import Ahead
from fwdbwd.inference.core import Core
from fwdbwd.inference.outputs import output_array
from fwdbwd.inference.results import Layout, Probabilities
from fwdbwd.kernels.visits import SUMS
from fwdbwd.support import checks, text
from fwdbwd.support.checks import Floats, Seed

_PRINTED_ROWS = 20
_AS_IF_IMPOSSIBLE = 1e5


def _by_column(laws: list[Law | None], n_rows: int, compute: Callable[[int, Law], Floats]) -> Floats:
    """(n,) for one column, or (n, D). A column of symbols has no law, and gets NaN."""
    if not any(laws):
        raise FwdbwdError("this needs observations that are numbers, and an emission with a cdf method")
    with np.errstate(all="ignore"):
        columns = [compute(index, law) if law else np.full(n_rows, np.nan) for index, law in enumerate(laws)]
    return columns[0] if len(columns) == 1 else np.stack(columns, axis=1)


@dataclass(eq=False, repr=False)
class Prediction(Probabilities, text.Report):
    """The predicted states and observations of n steps, as `forecast` and `one_step_ahead` return them.

    It prints as a table, and has `to_frame()`, `segments()` and `result[i]` for sequence i, as a `Filtered`
    does. `mean`, `lower` and `upper` need observations that are numbers.

    Attributes:
        probs: (n, K). `probs[t, k]` is the probability of state k at step t, before that step is seen.
        mean: The mean of each step's observation: (n,), or (n, D) for several columns.
        lower: The lower end of its central interval, shaped like `mean`.
        upper: The upper end of that interval.
        level: The probability that the interval covers.
        symbol_probs: (n, S), the probability of each of the S symbols, for a `Categorical` emission. If
            the data has several columns, it is a dict with such an array for each column of symbols.
        path: (n,), the index of each step's likeliest state.
        labels: (n,), that path as state names.
        times: The dates or other times of the steps, or None if they are not known.

    Examples:
        >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Poisson([1, 6]))
        >>> hmm.forecast([0, 1, 7], steps=2).to_frame().round(2)
          state   p_0   p_1  mean  lower  upper
        0     1  0.20  0.80  4.98    0.0   11.0
        1     1  0.34  0.66  4.29    0.0   11.0
    """

    probs: Floats
    level: float
    layout: Layout = field(repr=False)
    _emission: Emission = field(repr=False)
    _columns: tuple[Any, ...] | None = field(repr=False)
    _values: Values | None = field(repr=False)  # of the predicted steps, for a law that depends on them
    _weights: Floats = field(repr=False)  # as probs, for the states of that emission

    @classmethod
    def of(
        cls, core: Core, weights: Floats, level: float, layout: Layout, values: Values | None
    ) -> "Prediction":
        """core: the engine's, whose states the weights are about."""
        return cls(core.reported(weights), level, layout, core.emission, core.wanted.columns, values, weights)

    def mixed_with(self, others: "list[Prediction]", stack: Emission) -> "Prediction":
        """Their even mixture, given all their states side by side. No step may depend on those ahead."""
        weights = np.stack([each.probs for each in (self, *others)], axis=2) / (1 + len(others))
        return replace(
            self, probs=weights.sum(axis=2), _emission=stack, _weights=weights.reshape(len(weights), -1)
        )

    @cached_property
    def laws(self) -> list[Law | None]:
        return self._emission.laws(self._values)

    @cached_property
    def mean(self) -> Floats:
        return _by_column(self.laws, len(self.probs), lambda _, law: law.mixed_mean(self._weights))

    def quantile(self, level: float) -> Floats:
        """Compute a quantile of each step's predicted observation.

        Args:
            level: The probability of a value at or below the quantile, such as 0.5 for the median.

        Returns:
            The quantiles, (n,), or (n, D) for several columns.

        Examples:
            >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
            >>> hmm.forecast([0.1, 2.8, 3.2], steps=3).quantile(0.5).round(2).tolist()
            [2.68, 2.31, 1.88]
        """
        level = checks.share("level", level)
        return _by_column(
            self.laws,
            len(self.probs),
            lambda _, law: law.facing(self._weights).quantile(self._weights, level),
        )

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """Compute a central interval for each step's predicted observation.

        Args:
            level: The interval holds the observation with at least this probability.

        Returns:
            The lower ends and the upper ends, each (n,), or (n, D) for several columns.

        Examples:
            >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
            >>> lower, upper = hmm.forecast([0.1, 2.8, 3.2], steps=2).interval(0.8)
            >>> lower.round(2).tolist(), upper.round(2).tolist()
            ([-0.02, -0.55], [4.15, 4.03])
        """
        level = checks.share("level", level)
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    @cached_property
    def lower(self) -> Floats:
        return self.quantile((1 - self.level) / 2)

    @cached_property
    def upper(self) -> Floats:
        return self.quantile((1 + self.level) / 2)

    @cached_property
    def _symbol_laws(self) -> list[SymbolLaw | None]:
        return self._emission.symbol_laws(self._values)

    @cached_property
    def _symbol_probs(self) -> dict[int, Floats]:
        """By the number of the column."""
        return {index: law.mixed(self._weights) for index, law in enumerate(self._symbol_laws) if law}

    @property
    def symbol_probs(self) -> Any:
        """The probability of each symbol, (n, S). With several columns, a dict of those by name."""
        if not self._symbol_probs:
            raise FwdbwdError("symbol_probs needs a Categorical emission")
        if len(self._symbol_laws) == 1:
            return self._symbol_probs[0]
        assert self._columns
        return {self._columns[index]: probs for index, probs in self._symbol_probs.items()}

    def observation_columns(self) -> dict[str, Floats]:
        """What is predicted of the observations, by column heading."""
        columns: dict[str, Floats] = {}
        for name in ("mean", "lower", "upper") if any(self.laws) else ():
            columns |= headed(name, getattr(self, name), self._columns, self.laws)
        for index, law in enumerate(self._symbol_laws):
            if law and law.symbols[: len(self.layout.states)] != self._emission.state_names:
                prefix = f"{self._columns[index]}=" if self._columns and len(self._symbol_laws) > 1 else ""
                each = zip(law.symbols, self._symbol_probs[index].T, strict=True)
                columns |= {f"P({prefix}{symbol})": probs for symbol, probs in each}
        return columns

    def blocks(self) -> list[text.Block]:
        part = self._part(0, slice(_PRINTED_ROWS), Layout(self.layout.states))
        first = part.columns()
        if self.layout.origin and self.layout.origin.shows_times:
            first = {self.layout.origin.clock or "": self.times[:_PRINTED_ROWS].astype(str)} | first
        more = [["..."] * len(first)] * (len(self.probs) > _PRINTED_ROWS)
        for name, values in first.items():
            if name in (f"p_{state}" for state in self.layout.states):
                first[name] = [f"{value:.4f}" for value in values]
        return [text.Table([list(first), *zip(*first.values(), strict=True), *more], range(1, len(first)))]

    def columns(self) -> dict[str, Any]:
        return super().columns() | self.observation_columns()

    def _part(self, index: int, rows: slice, layout: Layout) -> Self:
        values = None if self._values is None else self._values[rows]
        return replace(
            self, probs=self.probs[rows], layout=layout, _values=values, _weights=self._weights[rows]
        )


@dataclass(eq=False, repr=False)
class _FedBack(Prediction):
    """Steps that depend on each other. Its laws are those of each sequence's first step, which is exact."""

    _ahead: Ahead = field(repr=False)
    _rows: Any = field(repr=False)  # of all the steps ahead

    @cached_property
    def _first(self) -> Prediction:
        ahead = self._ahead
        return Prediction.of(ahead.core, ahead.first_probs, self.level, self.layout, ahead.first_rows)

    @cached_property
    def laws(self) -> list[Law | None]:
        return self._first.laws

    def _with_first(self, first: Floats, every: Floats) -> Floats:
        every = every.reshape(len(every), *first.shape[1:])
        every[:: self._ahead.n_steps] = first
        return np.asarray(every[self._rows])

    @cached_property
    def mean(self) -> Floats:
        return self._with_first(self._first.mean, self._ahead.mean())

    def quantile(self, level: float) -> Floats:
        return self._with_first(self._first.quantile(level), self._ahead.quantile(level))

    @cached_property
    def _symbol_laws(self) -> list[SymbolLaw | None]:
        return self._emission.symbol_laws(self._ahead.first_rows)

    @cached_property
    def _symbol_probs(self) -> dict[int, Floats]:
        firsts = {
            index: law.mixed(self._ahead.first_probs) for index, law in enumerate(self._symbol_laws) if law
        }
        return {
            index: self._with_first(own, self._ahead.symbol_probs(index)) for index, own in firsts.items()
        }

    def _part(self, index: int, rows: slice, layout: Layout) -> Self:
        return replace(self, probs=self.probs[rows], layout=layout, _rows=self._rows[rows])


def forecast(ahead: Ahead, level: float) -> Prediction:
    core = ahead.core
    plain = Prediction.of(
        core, ahead.probs, level, ahead.layout, ahead.steps.table if core.emission.inputs else None
    )
    if ahead.depends_on_itself:
        return _FedBack(**vars(plain), _ahead=ahead, _rows=np.arange(len(plain.probs)))
    return plain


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
    logs[data.first_rows] = core.dynamics.log_starts_given(data, core.evidence(data))
    return np.asarray(logs)


def log_following(core: Core, data: Sequences) -> Floats:
    """log P(the steps after it, given the state), up to a constant in each row."""
    logs = output_array(None, data, (core.n_states,))
    solve(core.problem(data).reversed(), jobs.LogPredict(core.n_states, logs))
    return np.asarray(logs[::-1])


def log_given_the_rest(core: Core, data: Sequences) -> Floats:
    """log P(state, given all the other steps), up to a constant in each row."""
    logs = log_predicted(core, data)
    if core.transition.is_markov_chain or not len(logs):
        return np.asarray(logs + log_following(core, data))
    problem = core.problem(data)
    evidence = evidence_of(problem)
    evidence = np.where(evidence > -np.inf, evidence, evidence.max(axis=1, keepdims=True) - _AS_IF_IMPOSSIBLE)
    logs = with_proven_cuts(problem, np.unique(data.offsets), evidence, SUMS, VisitPass.log_others)
    if core.dynamics.starts_differ:  # they have been part of the evidence
        logs[data.first_rows] += core.dynamics.log_starts_given(data, core.evidence(data))
    return np.asarray(logs)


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
