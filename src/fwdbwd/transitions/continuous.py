"""What transitions in continuous time share, whatever their rates depend on."""

from abc import abstractmethod
from collections.abc import Hashable
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.design import Inputs, require_covariates
from fwdbwd.data.lags import Lag
from fwdbwd.data.sequences import Sequences
from fwdbwd.data.times import Entry, Flag, Interval, IsDated, Period, Seen, are_dates, as_times, require_kind
from fwdbwd.data.values import Values
from fwdbwd.engine.blocks import Moves
from fwdbwd.engine.scratch import distinct_rows
from fwdbwd.engine.transitions import Graph, Weights
from fwdbwd.errors import FwdbwdError, argument
from fwdbwd.kernels.tiles import add_tile, look_up
from fwdbwd.parameters.declarations import Indices, Predicted
from fwdbwd.parameters.domains import Link
from fwdbwd.parameters.part import Tree
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats
from fwdbwd.transitions import sojourns
from fwdbwd.transitions.base import NO_COVARIATES, Allowed, allowed_moves
from fwdbwd.transitions.exponentials import Plain
from fwdbwd.transitions.intervals import Intervals
from fwdbwd.transitions.log_linear import Levels, LogLinear
from fwdbwd.transitions.long_run import log_stationary, relative_values
from fwdbwd.transitions.reports import Reports
from fwdbwd.transitions.ways import Ways, ways_of

ABSORBING, ALL = "absorbing", "all"
UNSEEN, SEEN, STILL = range(3)  # with ALL, the last input: anything happened; one move or none; none
MOST_STATES = 200
_MOST_CHANGES = 100
_INTERVAL, _TIME, _FIRST_TERM = range(3)  # among the inputs
_SMALLEST = 1e-200  # a smaller chance may have lost digits to underflow
_LOG_MOST_EVENTS = 200.0
_SATURATION = 2.0  # the logarithm of a number of moves in an interval
_LARGEST_DENSITY = 1e12  # the engine's guard against underflow has this much to spare


def inputs_for(time: Hashable, terms: Inputs, exact: Hashable | None, dated: bool | None = None) -> Inputs:
    """What is read of the data. The terms are those of the row at the start of each interval."""
    checks.column_names("time", [time])
    inputs = Interval(time, dated), time, *(Lag(term, 1) for term in terms)
    if exact is None or exact == ABSORBING:
        return inputs
    return *inputs, Seen() if exact == ALL else Flag(*checks.column_names("exact", [exact]))


def _usual_interval(covariates: Floats) -> float:
    lengths = covariates[:, _INTERVAL]
    return float(lengths[lengths > 0].mean()) if (lengths > 0).any() else 1.0


class _PlainWeights(Weights):
    """Weights of which none is too small for plain arithmetic, with their intervals for the gradient."""

    def __init__(self, links: Floats, intervals: Intervals) -> None:
        super().__init__(links)
        self.intervals = intervals


class ContinuousTime(LogLinear):
    """The state may move at any time, and the rows are visits. Its matrix for a row is exp(Q × interval)."""

    allowed: NDArray[np.bool]
    terms: Inputs = ()
    changes: tuple[Any, ...] = ()
    periods: tuple[Period, ...] = ()  # after the first
    warns_of_unknowns = True
    rows_repeat = True
    is_in_steps = False

    def _set_clock(
        self, time: Hashable, exact: Hashable | None, dated: bool | None, changes: Any = ()
    ) -> None:
        if self.n_states > MOST_STATES:
            raise FwdbwdError(f"rates take up to {MOST_STATES} states; this has {self.n_states:,}")
        self.time = time
        self.exact = exact
        checks.one_of("dated", dated, None, True, False)
        given = list(changes) if np.ndim(changes) else [changes]
        starts = []
        if given:
            times, is_dated = as_times("changes", given, dated)
            require_kind(argument("changes"), is_dated, dated)
            starts, dated = times.tolist(), is_dated
        self.dated = dated
        self.covariates = inputs_for(time, self.terms, exact, self.dated)
        if (np.diff(starts) <= 0).any() or len(starts) > _MOST_CHANGES:
            raise FwdbwdError(f"{argument('changes')} must rise, and have up to {_MOST_CHANGES} times")
        self.changes = tuple(
            float(each) if isinstance(each, int | float | np.number) else str(each).removesuffix(" 00:00:00")
            for each in given
        )
        self.periods = tuple(
            Period(time, start, end, f"after {each if isinstance(each, str) else format(each, '.12g')}")
            for each, start, end in zip(self.changes, starts, [*starts[1:], np.inf], strict=False)
        )

    def suited_to(self, x: Values) -> Self:
        """A fitted model remembers whether its times are dates, as its rates are then for a day."""
        dated = are_dates(require_covariates(x, (self.time,))[self.time][:])
        if self.changes and dated != self.dated:
            require_kind(argument("changes"), not dated, dated)
        return self._changed(dated=dated, covariates=inputs_for(self.time, self.terms, self.exact, dated))

    @abstractmethod
    def log_rates(self, terms: Floats, period: int) -> Floats:
        """Of the moves, row by row, at (n, P) values of the terms: (n, moves), or (1, moves) for all."""

    @abstractmethod
    def gradient_of(self, terms: Floats, slopes: list[Floats]) -> Floats:
        """For its one parameter, from the gradient for each period's log_rates."""

    @abstractmethod
    def with_rates(self, rates: Floats, terms: Floats) -> Self:
        """As near as it can come to these (K, K) rates, in every period and at (n, P) values of the terms."""

    @staticmethod
    def moves_in(allowed: Allowed, n_states: int) -> NDArray[np.bool] | None:
        """Every state can stay, whatever the diagonal says."""
        return allowed_moves(allowed, n_states, may_stay=True)

    @staticmethod
    def idle_rows(data: Sequences, starts_stationary: bool) -> Indices:
        return np.setdiff1d(data.last_rows, data.first_rows) if starts_stationary else data.last_rows

    @property
    def has_rate(self) -> NDArray[np.bool]:
        """Which moves can happen: all that are allowed, unless its rates may be 0."""
        return self.allowed

    @cached_property
    def _ways(self) -> Ways:
        return ways_of(self.allowed, self.has_rate)

    @property
    def is_move(self) -> NDArray[np.bool]:
        return self._ways.is_move

    @property
    def plain(self) -> Plain:
        return self._ways.plain

    @property
    def reach(self) -> NDArray[np.bool]:
        return self._ways.reach

    @property
    def absorbing(self) -> NDArray[np.bool]:
        """Which states cannot be left."""
        return self._ways.absorbing

    @property
    def graph(self) -> Graph:
        return Graph.complete(self.n_states)

    @property
    def between_rows(self) -> NDArray[np.bool]:
        return sojourns.reachable(self.allowed)

    @cached_property
    def _inputs(self) -> Inputs:
        if self.exact != ABSORBING:
            return self.covariates
        return *self.covariates, Entry(tuple(np.flatnonzero(self.absorbing).tolist()))

    @property
    def inputs(self) -> Inputs:
        return self._inputs

    @property
    def regressors(self) -> Inputs:
        return self.covariates[_FIRST_TERM : _FIRST_TERM + len(self.terms)]

    def inputs_of(self, name: str) -> Inputs:
        return *self.regressors, *self.periods

    def _terms_in(self, covariates: Floats) -> Floats:
        return covariates[:, _FIRST_TERM : _FIRST_TERM + len(self.terms)]

    def _periods_at(self, times: Floats, side: Any) -> Indices:
        return np.searchsorted([period.start for period in self.periods], times, side)

    def _intervals_of(self, covariates: Floats) -> Intervals:
        lengths, ends, terms = covariates[:, _INTERVAL], covariates[:, _TIME], self._terms_in(covariates)
        is_exact = np.zeros(len(covariates), bool) if self.exact in (None, ALL) else covariates[:, -1] > 0
        log_rates = [self.log_rates(terms, period) for period in range(1 + len(self.periods))]
        # No rate counts where no time passes, as in a first row, whose terms of 0 could overflow.
        is_idle = (lengths == 0) & (self.exact is None or covariates[:, -1] == 0)
        if self.terms and is_idle.any():
            log_rates = [np.where(is_idle[:, None], 0, each) for each in log_rates]
            terms = np.column_stack([terms, is_idle])
        fastest = np.max([each.max(initial=-np.inf) for each in log_rates])
        if not fastest + np.log(lengths.max(initial=1.0)) < _LOG_MOST_EVENTS:
            raise FwdbwdError("the rates overflow at these covariates and times")
        if fastest > np.log(_LARGEST_DENSITY) and is_exact.any():
            raise FwdbwdError(
                f"with exact times, rates must be below {_LARGEST_DENSITY:g}; "
                + ("check the slopes, or " if self.terms else "")
                + "use a finer unit of time"
            )
        times = lengths[None]
        last_periods = np.zeros(len(lengths), np.intp)
        if self.periods:
            last_periods = self._periods_at(ends, "left")
            after = [np.clip(ends - period.start, 0, lengths) for period in self.periods]
            times = -np.diff([lengths, *after, np.zeros_like(lengths)], axis=0)
        exact_moves = self.absorbing[self._ways.targets] | (self.exact != ABSORBING)
        kinds = distinct_rows(terms)[1] if self.terms else np.zeros(1, np.intp)
        return Intervals(log_rates, times, last_periods, is_exact, exact_moves, kinds)

    def _rows_in_doubt(self, intervals: Intervals, links: Floats) -> Indices:
        """Those in which something that can happen has too small a weight for plain arithmetic."""
        is_small = links < _SMALLEST
        is_instant = intervals.times.sum(axis=0) == 0
        in_doubt = is_small & self.reach.T.ravel()
        in_doubt[is_instant] = False
        if len(exact := np.flatnonzero(intervals.is_exact)):
            last = self._ways.can_happen & (self._in_matrices(intervals.exact_moves[None])[0] > 0)
            expected = np.where(is_instant[exact, None], last.T.ravel(), (self.reach @ last).T.ravel())
            in_doubt[exact] = is_small[exact] & expected
        return np.flatnonzero(in_doubt.any(axis=1)) if in_doubt.any() else np.empty(0, np.intp)

    def _as_links(self, matrices: Floats) -> Floats:
        return matrices.mT.reshape(len(matrices), self.n_states**2)

    def _as_matrices(self, links: Floats) -> Floats:
        return links.reshape(len(links), self.n_states, self.n_states).mT

    def _in_matrices(self, by_move: Any) -> Floats:
        matrices = np.zeros((len(by_move), self.n_states, self.n_states))
        matrices[:, self._ways.sources, self._ways.targets] = by_move
        return matrices

    def distinct(self, covariates: Floats) -> tuple[Indices, Indices]:
        """Visits are often whole days apart, and only with changes does it matter when."""
        firsts, codes = super().distinct(covariates if self.periods else np.delete(covariates, _TIME, axis=1))
        if not self.terms:
            return firsts, codes
        order = distinct_rows(self._terms_in(covariates[firsts]))[1].argsort(kind="stable")  # for the kernels
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        return firsts[order], places[codes]

    def weights(self, covariates: Floats) -> Weights:
        firsts, codes = self.distinct(covariates)
        return self.distinct_weights(covariates[firsts]).of_rows(codes)

    def fill_tile(self, covariates: Floats, tile: Floats) -> None:
        firsts, codes = self.distinct(covariates)
        look_up(self.distinct_weights(covariates[firsts]).coarse, codes, len(firsts), tile)

    def distinct_weights(self, covariates: Floats) -> Weights:
        weights = self._weights_of(self._intervals_of(covariates))
        if self.exact != ALL or not len(rows := np.flatnonzero(covariates[:, -1])):
            return weights
        logs = np.array(weights.logs)
        logs[rows] = self._as_links(self._watched(covariates[rows]).log_watched(self._ways.in_logs))
        return Weights(logs, are_logs=True)

    def _watched(self, covariates: Floats) -> Intervals:
        may_move = (covariates[:, -1] == SEEN) & (covariates[:, _INTERVAL] > 0)
        return self._intervals_of(covariates)._replace(is_exact=may_move)

    def _weights_of(self, intervals: Intervals) -> Weights:
        links = self._as_links(intervals.matrices(self.plain))
        doubtful = self._rows_in_doubt(intervals, links)
        if not len(doubtful):
            return _PlainWeights(links, intervals)
        with np.errstate(divide="ignore"):
            logs = np.log(links)
        precise = self._as_links(intervals.taken(doubtful).matrices(self._ways.in_logs))
        logs[doubtful] = np.where(links[doubtful] < _SMALLEST, precise, logs[doubtful])
        return Weights(logs, are_logs=True)

    def _gradient(self, covariates: Floats, counts: Floats, links: Floats | None) -> Floats:
        """links: the weights, if they are at hand. Tiny ones need not be right."""
        if self.exact == ALL and (is_watched := covariates[:, -1] != UNSEEN).any():
            own = covariates[is_watched]
            slopes = self._watched(own).watched_slopes(self.plain, self._as_matrices(counts[is_watched]))
            others = self._gradient(covariates[~is_watched], counts[~is_watched], None)
            return self.gradient_of(self._terms_in(own), slopes) + others
        intervals, plain = self._intervals_of(covariates), self.plain
        links = self._as_links(intervals.matrices(plain)) if links is None else links
        pulls = plain.ratios(counts, links)
        doubtful = self._rows_in_doubt(intervals, links)
        pulls[doubtful] = 0
        terms = self._terms_in(covariates)
        gradient = self.gradient_of(terms, intervals.slopes(plain, self._as_matrices(pulls)))
        if len(doubtful):
            part, numbers = intervals.taken(doubtful), self._ways.in_logs
            pulls = numbers.ratios(self._as_matrices(counts[doubtful]), part.matrices(numbers))
            gradient += self.gradient_of(terms[doubtful], part.slopes(numbers, pulls))
        return gradient

    def _as_statistics(self, gradient: Floats) -> Tree:
        return {self.declared_names()[0]: gradient}

    def statistics(self, covariates: Floats, moves: Floats, stops: Floats) -> Tree:
        return self._as_statistics(self._gradient(covariates, moves, None))

    def statistics_given(self, covariates: Floats, moves: Floats, weights: Weights) -> Tree:
        if not isinstance(weights, _PlainWeights):
            return self._as_statistics(self._gradient(covariates, moves, weights.coarse))
        pulls = self._as_matrices(self.plain.ratios(moves, weights.plain))
        slopes = weights.intervals.slopes(self.plain, pulls)
        return self._as_statistics(self.gradient_of(self._terms_in(covariates), slopes))

    def statistics_of(self, covariates: Floats, moves: Moves, stops: Floats) -> Tree:
        assert moves.each
        firsts, codes = self.distinct(covariates)
        counts = np.zeros((len(firsts), self.n_states**2))
        add_tile(moves.each.tile(), codes, counts)
        links = moves.weights.at(firsts + moves.weights.covered.start) if moves.weights else None
        return self._as_statistics(self._gradient(covariates[firsts], counts, links))

    def obstacle(self, covariates: Floats) -> str:
        return (
            ""
            if covariates[0, _INTERVAL]
            else f", as {checks.show(self.time)} is the same as in the row before"
        )

    def guessed(self, shares: Floats, covariates: Floats) -> Self:
        """As if each interval held one move at most."""
        shares = shares / shares.sum(axis=1, keepdims=True)
        leaving = -np.log(shares.diagonal().clip(0.05, 1 - 1e-6)) / _usual_interval(covariates)
        moves = shares * self.is_move
        moves = (moves + 0.02 * moves.sum(axis=1, keepdims=True) + 1e-12) * self.is_move
        rates = leaving[:, None] * moves / moves.sum(axis=1, keepdims=True).clip(1e-300)
        return self.with_rates(rates, self._terms_in(covariates))

    def log_rates_at(self, terms: Floats, times: Floats) -> Floats:
        """As log_rates, with each row in the period of its time: (n, moves)."""
        periods = self._periods_at(times, "left")
        logs = np.empty((len(terms), len(self._ways.sources)))
        for period in np.unique(periods).tolist():
            logs[periods == period] = self.log_rates(terms[periods == period], period)
        return logs

    def levels(self, covariates: Floats) -> Levels:
        """The logarithm of each rate, per usual interval."""
        terms, periods = self._terms_in(covariates), self._periods_at(covariates[:, _TIME], "left")
        logs = self.log_rates_at(terms, covariates[:, _TIME])
        logs = np.where(logs > -np.inf, logs + np.log(_usual_interval(covariates)), 0)
        in_period = periods[:, None] == 1 + np.arange(len(self.periods))
        design = np.column_stack([np.ones(len(terms)), terms, in_period])
        return Levels(self._in_matrices(logs), design, _SATURATION)

    @property
    def scores_times(self) -> bool:
        return self.exact is not None

    @property
    def stationary_inputs(self) -> Inputs:
        """Those of the rates at one moment."""
        return (*self.terms, self.time, IsDated(self.time, self.dated)) if self.periods else self.terms

    @property
    def stationary_varies(self) -> bool:
        return bool(self.stationary_inputs)

    def _periods_of(self, inputs: Floats) -> Indices:
        if not (self.periods and len(inputs)):
            return np.zeros(len(inputs), np.intp)
        require_kind(checks.show(self.time), bool(inputs[0, -1]), self.dated)
        return self._periods_at(inputs[:, -2], "right")

    @np.errstate(under="ignore")
    def generators_in(self, terms: Floats, period: int) -> Floats:
        rates = np.broadcast_to(np.exp(self.log_rates(terms, period)), (len(terms), len(self._ways.sources)))
        matrices = self._in_matrices(rates)
        return np.asarray(matrices - np.eye(self.n_states) * matrices.sum(axis=2, keepdims=True))

    def generators(self, inputs: Floats) -> Floats:
        """Q, whose rows sum to 0, at (n, P) values of the stationary_inputs: (n, K, K)."""
        periods = self._periods_of(inputs)
        found = np.empty((len(inputs), self.n_states, self.n_states))
        for period in np.unique(periods).tolist():
            found[periods == period] = self.generators_in(
                inputs[periods == period, : len(self.terms)], period
            )
        return found

    def _uniformised(self, inputs: Floats) -> Floats:
        """The links of a chain in steps that has the same stationary distribution."""
        generators = self.generators(inputs)
        pace = 2 * sojourns.leaving(generators).max(axis=1).clip(1e-300)
        return self._as_links(np.eye(self.n_states) + generators / pace[:, None, None])

    def log_stationary(self, covariates: Floats) -> Floats:
        return log_stationary(self.graph, self._uniformised(covariates))

    def stationary_statistics(self, covariates: Floats, counts: Floats) -> Tree:
        links = self._uniformised(covariates)
        probs = np.exp(log_stationary(self.graph, links))
        pull = relative_values(self.graph, links, probs, counts / np.where(probs > 0, probs, 1))
        sources, targets = self._ways.sources, self._ways.targets
        flows = probs[:, sources] * self._as_matrices(links)[:, sources, targets]
        slopes = flows * (pull[:, targets] - pull[:, sources])
        periods = np.broadcast_to(self._periods_of(covariates), len(slopes))
        by_period = [slopes * (periods == period)[:, None] for period in range(1 + len(self.periods))]
        return self._as_statistics(self.gradient_of(covariates[:, : len(self.terms)], by_period))

    def require_constant(self, purpose: str) -> None:
        raise FwdbwdError(f"{purpose} cannot be had of these rates; fit.predict gives them at any covariates")

    def dwell_times(self) -> Floats:
        """The mean time that a stay in each state lasts."""
        if self.stationary_varies:
            raise FwdbwdError(
                'the rates vary, and so does a mean stay; fit.predict("dwell", at=...) gives it'
            )
        return np.asarray(sojourns.mean_stays(self.generators(NO_COVARIATES))[0])

    def predictions(self) -> dict[str, Predicted]:
        stationary = Predicted(self._long_run_shares, self.stationary_inputs, Link.LOGIT)
        return Reports(self).by_name() | {"stationary": stationary}
