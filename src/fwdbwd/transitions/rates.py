"""Moves at any time, at rates that are constant or that depend on covariates and on the period."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fwdbwd.data.design import Inputs, learnt_terms, neutral_coefficients
from fwdbwd.errors import FwdbwdError
from fwdbwd.parameters.constraints import solve_least_squares
from fwdbwd.parameters.declarations import (
    Effect,
    Move,
    Parameter,
    Quantity,
    View,
    coefficient_rows,
    views_by_term,
    with_terms,
)
from fwdbwd.parameters.domains import Coefficients, Link, Positive
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.base import Allowed, Diagram
from fwdbwd.transitions.continuous import ContinuousTime, inputs_for
from fwdbwd.transitions.matrix import require_square

_OPTIONS = "time", "formula", "covariates", "exact", "changes"


def _terms_among(options: Mapping[str, Any]) -> Inputs:
    if unknown := options.keys() - set(_OPTIONS):
        raise FwdbwdError(
            f"to fit, Rates takes time, formula, exact and changes; it has no use for {min(unknown)}"
        )
    if options.get("formula") and options.get("covariates"):
        raise FwdbwdError("give the rates a formula or covariates, and not both")
    return checks.column_names("formula", options.get("formula") or options.get("covariates") or ())


class Rates(ContinuousTime, name="rates"):
    """Moves in continuous time, for data that is observed at irregular times.

    The state may change at any time between two rows. The transition matrix for an interval is the matrix
    exponential of the generator, which holds the rates, times the length of the interval.

    For a fit, give `Rates.using(time=..., formula=None, exact=None, changes=())` as the transition. `formula`
    is for the logarithm of each rate, and takes its covariates from the row at the start of an interval.
    `changes` lists the times at which all the rates change. With either, the fit is a `LinkedRates`.

    Args:
        rates: (K, K), the rate of moving from state i to state j per unit of time. A rate of 0 rules a move
            out. The diagonal is not used, and must be 0 or negative.
        time: The name of the column with each row's time, as numbers or dates. For dates, the unit is a day.
        exact: Which moves are timed exactly. "absorbing" means entry into an absorbing state, such as a
            death. "all" means that every move has a row at its time. Any other name is that of a column which
            marks the rows at whose time a move happened. By default, no move is timed exactly.
        dated: True if the times must be dates, or False if they must be numbers. By default, either will do.

    Examples:
        >>> rates = fb.Rates([[0, 0.2], [0.1, 0]], time="years")
        >>> hmm = fb.HMM([1, 0], rates, fb.Observed(["well", "ill"]))
        >>> visits = {"years": [0, 0.5, 4], "state": ["well", None, "ill"]}
        >>> hmm.smooth(visits).probs[1].round(2).tolist()
        [0.84, 0.16]
    """

    rates = Parameter(Positive(or_zero=True), state_axes=2)

    def __init__(
        self,
        rates: ArrayLike,
        time: Hashable = "years",
        exact: Hashable | None = None,
        dated: bool | None = None,
    ) -> None:
        matrix = checks.numbers("rates", rates, 2)
        require_square(matrix.shape, "rates")
        stays = np.eye(len(matrix), dtype=bool)
        checks.require(
            "rates", matrix, ~stays | (matrix <= 0), "0 or negative, as rates are no probabilities"
        )
        super().__init__(np.where(stays, 0, matrix), allowed=stays | (matrix > 0))
        self._set_clock(time, exact, dated)

    @classmethod
    def covariates_for(cls, options: Mapping[str, Any]) -> Inputs:
        """Before a formula has seen the data, only the columns that it reads are known."""
        return *inputs_for(options.get("time", "years"), (), options.get("exact")), *_terms_among(options)

    @classmethod
    def neutral(cls, n_states: int, /, **options: Any) -> Any:
        clock = options.get("time", "years"), options.get("exact")
        terms, changes = _terms_among(options), options.get("changes", ())
        if not (terms or np.size(changes)):
            return cls(1 - np.eye(n_states), *clock)
        coefficients = np.append(neutral_coefficients(terms), np.zeros(np.size(changes)))
        return LinkedRates(np.tile(coefficients, (n_states, n_states, 1)), *clock, terms, changes)

    @property
    def has_rate(self) -> NDArray[np.bool]:
        return self.rates > 0

    @cached_property
    def _log_rates(self) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self.rates[self.is_move])[None]

    def log_rates(self, terms: Floats, period: int) -> Floats:
        return self._log_rates

    def gradient_of(self, terms: Floats, slopes: list[Floats]) -> Floats:
        gradient = np.zeros(self.rates.shape)
        gradient[self.is_move] = slopes[0].sum(axis=0)
        return gradient

    def with_rates(self, rates: Floats, terms: Floats) -> Self:
        return self._changed(rates=rates)

    def restricted(self, allowed: NDArray[np.bool]) -> Self:
        return super().restricted(allowed).with_values({"rates": self.rates * allowed})

    def diagram(self) -> Diagram:
        return Diagram(self.rates, "rates of the moves, per unit of time", are_chances=False)

    def _views(self) -> dict[str, View]:
        return dict.fromkeys(
            ["rates", "transition"], View.of(np.arange(self.rates.size).reshape(self.rates.shape), 2)
        )

    def parameters(self) -> dict[str, Parameter]:
        return {"rates": replace(Rates.rates, value=self.rates, exists=self.is_move, named_parts=self._views)}

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        rates = np.where(self.is_move, self.rates, np.nan)
        rows = [
            Quantity(f"rate to {name}", rates[:, target], Link.LOG, move=Move("rate", target))
            for target, name in enumerate(names or range(self.n_states))
            if self.is_move[:, target].any()
        ]
        return [
            *rows,
            Quantity("mean dwell time", np.where(self.absorbing, np.nan, self.dwell_times()), Link.LOG),
        ]


class LinkedRates(ContinuousTime, name="linked-rates"):
    """Rates in continuous time that depend on covariates, or that change at set times.

    A fit of `Rates.using(...)` with a formula or with changes gives one of these. You can also write one
    down. The covariates of an interval are those of the row at its start.

    Args:
        coefficients: (K, K, 1 + P + C), for the logarithm of each rate. The last axis has an intercept, a
            slope for each of the P covariates, and what is added to the intercept in the period after each of
            the C changes. The diagonal is not used.
        time: The name of the column with each row's time, as for `Rates`.
        exact: Which moves are timed exactly, as for `Rates`.
        covariates: The names of P columns of the data. By default, there are none.
        changes: The C times at which the rates change, in rising order. By default, there are none.
        allowed: A (K, K) mask of the possible moves. By default, all are possible.
        dated: Whether the times must be dates or numbers, as for `Rates`.

    Attributes:
        rates: (K, K), the rates in the first period when every covariate is 0.
        terms: The covariates that were given.

    Examples:
        >>> coefficients = np.zeros((2, 2, 2))
        >>> coefficients[0, 1] = np.log([0.1, 2])  # the rate is 0.1, and twice that for a smoker
        >>> rates = fb.LinkedRates(coefficients, covariates=["smoker"], allowed=[[0, 1], [0, 0]])
        >>> rates.at({"years": [5, 5], "smoker": [0, 1]})[:, 0, 1].round(2).tolist()
        [0.39, 0.63]
    """

    coefficients = Parameter(Coefficients(), state_axes=2)

    def __init__(
        self,
        coefficients: ArrayLike,
        time: Hashable = "years",
        exact: Hashable | None = None,
        covariates: Iterable[Hashable] = (),
        changes: Iterable[Any] = (),
        allowed: Allowed = None,
        dated: bool | None = None,
    ) -> None:
        values = checks.numbers("coefficients", coefficients, 3)
        self.n_states = len(values)
        self.terms = self._taken_as_covariates(checks.column_names("covariates", covariates))
        self._set_clock(time, exact, dated, changes)
        shape = self.n_states, self.n_states, 1 + len(self.terms) + len(self.periods)
        if values.shape != shape:
            reason = "with an intercept, then a number for each covariate and each change"
            checks.wrong_shape("coefficients", values.shape, shape, reason)
        mask = self.moves_in(allowed, self.n_states)
        self.allowed = np.ones(shape[:2], bool) if mask is None else mask
        self.coefficients = values * self.is_move[..., None]

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"covariates": self.terms}

    @property
    def rates(self) -> Floats:
        """(K, K), in the first period and with every term at 0."""
        with np.errstate(over="ignore", under="ignore"):
            return np.where(self.is_move, np.exp(self.coefficients[..., 0]), 0)

    @cached_property
    def _by_move(self) -> Floats:
        return self.coefficients[self.is_move]

    def log_rates(self, terms: Floats, period: int) -> Floats:
        n_terms = len(self.terms)
        logs = self._by_move[:, :1] + (self._by_move[:, n_terms + period, None] if period else 0)
        for term in range(n_terms):  # in turn, so that a row's bits do not depend on the others
            logs = logs + self._by_move[:, 1 + term, None] * terms[:, term]
        return logs.T

    def gradient_of(self, terms: Floats, slopes: list[Floats]) -> Floats:
        totals = np.array([np.einsum("nm->m", each) for each in slopes])
        by_term = np.einsum("nm,np->pm", sum(slopes), terms) if self.terms else totals[:0]
        gradient = np.zeros(self.coefficients.shape)
        gradient[self.is_move] = np.vstack([totals.sum(axis=0), by_term, totals[1:]]).T
        return gradient

    def with_rates(self, rates: Floats, terms: Floats) -> Self:
        design = np.column_stack([np.ones(len(terms)), terms])
        neutral, is_used = neutral_coefficients(self.terms), learnt_terms(self.terms)
        is_used[1:] &= ~is_used[0]  # the slopes stand in only where there is no intercept
        wanted = np.log(rates[self.is_move])[:, None] - np.einsum("np,p->n", design, neutral)
        coefficients = np.zeros(self.coefficients.shape)
        coefficients[self.is_move, : len(neutral)] = neutral + solve_least_squares(design * is_used, wanted)
        return self._changed(coefficients=coefficients)

    def restricted(self, allowed: NDArray[np.bool]) -> Self:
        return (
            super().restricted(allowed).with_values({"coefficients": self.coefficients * allowed[..., None]})
        )

    def _views(self) -> dict[str, View]:
        entries = np.arange(self.coefficients.size).reshape(self.coefficients.shape)
        terms = ["Intercept", *self.terms, *self.periods]
        return views_by_term("rates", entries, 2, terms) | views_by_term("transition", entries, 2, terms)

    def parameters(self) -> dict[str, Parameter]:
        declared = replace(LinkedRates.coefficients, value=self.coefficients, named_parts=self._views)
        return {"coefficients": with_terms(declared, self.is_move[..., None], (*self.terms, *self.periods))}

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        coefficients = np.where(self.is_move[..., None], self.coefficients, np.nan)
        terms = *self.terms, *self.periods
        return [
            row
            for target, name in enumerate(names or range(self.n_states))
            if self.is_move[:, target].any()
            for row in coefficient_rows(
                f"log rate to {name}",
                coefficients[:, target],
                terms,
                Effect.HAZARD_RATIO,
                Move("log rate", target),
            )
        ]

    def __repr__(self) -> str:
        terms = checks.show([*map(str, self.terms), *map(str, self.periods)])
        return f"<Rates: {self.n_states} states, per unit of {checks.show(self.time)}, on {terms}>"
