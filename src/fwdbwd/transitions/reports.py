"""What fit.predict says of a chain in continuous time."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fwdbwd.data.times import IsDated, are_dates, as_times, require_kind
from fwdbwd.errors import FwdbwdError
from fwdbwd.parameters.domains import Link
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats
from fwdbwd.transitions import sojourns
from fwdbwd.transitions.base import Predicted
from fwdbwd.transitions.intervals import Intervals

if TYPE_CHECKING:
    from fwdbwd.transitions.continuous import ContinuousTime


class Reports:
    def __init__(self, rates: "ContinuousTime") -> None:
        self._rates = rates

    def _start_at(self, since: Any, is_dated: bool) -> float:
        if since is None and is_dated:
            raise FwdbwdError(f"{checks.show(self._rates.time)} holds dates, so give the first one as since=")
        if np.ndim(since):
            raise FwdbwdError("since must be one time")
        if since is not None:
            require_kind("since", are_dates(since), is_dated)
        return float(as_times("since", 0 if since is None else since)[0])

    def _until(self, inputs: Floats, since: Any) -> Intervals:
        """inputs: the terms, the time, and whether that is a date.

        Without changes, days will do for dates.
        """
        is_dated = bool(inputs[:, -1].any())
        if is_dated or self._rates.periods:
            require_kind(checks.show(self._rates.time), is_dated, self._rates.dated)
        ends = inputs[:, -2]
        lengths = ends - self._start_at(since, is_dated)
        if (lengths < 0).any():
            raise FwdbwdError(
                f"{checks.show(self._rates.time)} must not be before since=, which is {since or 0}"
            )
        return self._rates.intervals(lengths, ends, inputs[:, :-2], np.zeros(len(inputs), bool))

    def _chances(self, inputs: Floats, since: Any = None) -> Floats:
        return self._until(inputs, since).matrices(self._rates.plain)

    def _spent_and_chances(self, terms: Floats, times: Floats) -> tuple[Floats, Floats]:
        """times: (periods, n). The expected time in each state, and the chance of being in it at the end."""
        chances = self._rates.plain.identities(len(terms))
        spent = np.zeros(chances.shape)
        for period, own in enumerate(times):
            spent += chances @ sojourns.spent_within(self._rates.generators_in(terms, period), own)
            chances = chances @ self._rates.plain.exponentials(self._rates.log_rates(terms, period), own)
        return spent, chances

    def _spent(self, inputs: Floats, since: Any = None) -> Floats:
        return self._spent_and_chances(inputs[:, :-2], self._until(inputs, since).times)[0]

    def _total(self, terms: Floats, since: Any = None) -> Floats:
        first = self._start_at(since, bool(self._rates.dated)) if self._rates.periods else 0
        starts = np.maximum([-np.inf, *(period.start for period in self._rates.periods)], first)
        spent, chances = self._spent_and_chances(terms, np.outer(np.diff(starts), np.ones(len(terms))))
        reach = self._rates.reach
        spent += chances @ sojourns.spent_before_settling(
            self._rates.generators_in(terms, len(self._rates.periods)), reach
        )
        return np.where(reach & ~(reach & ~reach.T).any(axis=1), np.inf, spent)

    def by_name(self) -> dict[str, Predicted]:
        now, until = (
            self._rates.stationary_inputs,
            (*self._rates.terms, self._rates.time, IsDated(self._rates.time)),
        )
        return {
            "transition": Predicted(self._chances, until, Link.LOGIT),
            "spent": Predicted(self._spent, until, Link.LOG),
            "total": Predicted(self._total, self._rates.terms, Link.LOG),
            "dwell": Predicted(lambda at: sojourns.mean_stays(self._rates.generators(at)), now, Link.LOG),
            "next": Predicted(lambda at: sojourns.next_states(self._rates.generators(at)), now, Link.LOGIT),
            "intensity": Predicted(
                lambda at: np.where(self._rates.is_move, self._rates.generators(at), np.nan), now, Link.LOG
            ),
        }
