"""What fit.predict says of a chain in continuous time."""

from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.design import Inputs, covariates_in, design_at
from fwdbwd.data.lags import column_behind
from fwdbwd.data.times import IsDated, Period, as_times, require_kind
from fwdbwd.data.values import Columns
from fwdbwd.errors import FwdbwdError
from fwdbwd.parameters.declarations import Indices, Predicted
from fwdbwd.parameters.domains import Link
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats
from fwdbwd.transitions import sojourns
from fwdbwd.transitions.course import Course

_SETTLED = 1e-12  # the chance of a passing state that is left out of a total
_DOUBLINGS = 60  # of the time that is followed, before a total counts as infinite


class Process(Protocol):
    """What the reports need of a transition in continuous time."""

    time: Any
    dated: bool | None
    terms: Inputs
    periods: tuple[Period, ...]

    @property
    def is_move(self) -> NDArray[np.bool]: ...
    @property
    def reach(self) -> NDArray[np.bool]: ...
    @property
    def stationary_inputs(self) -> Inputs: ...
    def log_rates_at(self, terms: Floats, times: Floats) -> Floats: ...
    def generators(self, inputs: Floats) -> Floats: ...
    def generators_in(self, terms: Floats, period: int) -> Floats: ...


class Reports:
    def __init__(self, rates: Process) -> None:
        self._rates = rates
        self._drifts = rates.time in covariates_in(rates.terms)  # as with "~ age", where age is the time

    def _start_at(self, since: Any, is_dated: bool) -> float:
        if since is None and is_dated:
            raise FwdbwdError(f"{checks.show(self._rates.time)} holds dates, so give the first one as since=")
        if np.ndim(since):
            raise FwdbwdError("since must be one time")
        (start,), is_a_date = as_times("since", 0 if since is None else since, is_dated)
        require_kind("since", is_a_date, is_dated)
        return float(start)

    def _log_rates(self, table: Columns, rows: Indices, times: Floats) -> Floats:
        """For these rows of the table, with their times set to those given."""
        rates = self._rates
        if self._drifts:
            table = table[rows]
            clocks = [name for name in table.inputs if column_behind(name) == rates.time]
            terms = design_at(
                Columns(table.columns, table.inputs | dict.fromkeys(clocks, times)), rates.terms
            )
        else:
            terms = design_at(table, rates.terms)[rows]
        return rates.log_rates_at(terms, times)

    def _followed(self, table: Columns, starts: Floats, ends: Floats) -> tuple[Floats, Floats]:
        changes = [np.clip(period.start, starts, ends) for period in self._rates.periods]
        course = Course(self._rates.is_move, partial(self._log_rates, table), self._drifts)
        return course.followed(np.column_stack([starts, *changes, ends]))

    def _times_in(self, table: Columns) -> tuple[Floats, bool]:
        """And whether they are dates. If the rates do not depend on the time, days will do for dates."""
        rates = self._rates
        times, are_dates = design_at(table, (rates.time, IsDated(rates.time))).T
        if are_dates.any() or rates.periods or self._drifts:
            require_kind(checks.show(rates.time), bool(are_dates.any()), rates.dated)
        return times, bool(are_dates.any())

    def _until(self, table: Columns, since: Any) -> tuple[Floats, Floats]:
        ends, is_dated = self._times_in(table)
        start = self._start_at(since, is_dated)
        if (ends < start).any():
            raise FwdbwdError(
                f"{checks.show(self._rates.time)} must not be before since=, which is {since or 0}"
            )
        return self._followed(table, np.full(len(ends), start), ends)

    def _chances(self, table: Columns, since: Any = None) -> Floats:
        return self._until(table, since)[0]

    def _spent(self, table: Columns, since: Any = None) -> Floats:
        return self._until(table, since)[1]

    def _total(self, table: Columns, since: Any = None) -> Floats:
        rates, reach = self._rates, self._rates.reach
        rows = np.arange(len(table))
        is_passing = (reach & ~reach.T).any(axis=1)
        if self._drifts and since is None:
            starts = self._times_in(table)[0]
        else:
            is_timed = self._drifts or rates.periods
            starts = np.full(len(rows), self._start_at(since, bool(rates.dated)) if is_timed else 0.0)
        ends = np.maximum(starts, rates.periods[-1].start if rates.periods else -np.inf)
        chances, spent = self._followed(table, starts, ends)
        for _ in range(_DOUBLINGS if self._drifts else 0):
            if not len(rows := rows[(chances[rows] * is_passing).max(axis=(1, 2)) > _SETTLED]):
                break
            further = np.maximum(ends[rows] - starts[rows], 1.0)
            later, more = self._followed(table[rows], ends[rows], ends[rows] + further)
            spent[rows] += chances[rows] @ more
            chances[rows] = chances[rows] @ later
            ends[rows] += further
        if self._drifts:
            spent[(chances * is_passing > _SETTLED)] = np.inf
        else:
            generators = rates.generators_in(design_at(table, rates.terms), len(rates.periods))
            spent += chances @ sojourns.spent_before_settling(generators, reach)
        return np.where(reach & ~is_passing, np.inf, spent)

    def by_name(self) -> dict[str, Predicted]:
        now, until = (
            self._rates.stationary_inputs,
            (*self._rates.terms, self._rates.time, IsDated(self._rates.time, self._rates.dated)),
        )
        return {
            "transition": Predicted(self._chances, until, Link.LOGIT, takes_table=True),
            "spent": Predicted(self._spent, until, Link.LOG, takes_table=True),
            "total": Predicted(self._total, until if self._drifts else self._rates.terms, Link.LOG, True),
            "dwell": Predicted(lambda at: sojourns.mean_stays(self._rates.generators(at)), now, Link.LOG),
            "next": Predicted(lambda at: sojourns.next_states(self._rates.generators(at)), now, Link.LOGIT),
            "intensity": Predicted(
                lambda at: np.where(self._rates.is_move, self._rates.generators(at), np.nan), now, Link.LOG
            ),
        }
