"""The dynamics of the transitions that have more to them than a matrix for each row."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from fwdbwd.data.sequences import Sequences
from fwdbwd.data.values import Values
from fwdbwd.engine import problem as engine
from fwdbwd.engine import wide
from fwdbwd.engine.routes import Routes
from fwdbwd.engine.visits import Visits
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.base import NO_COVARIATES, Transition
from fwdbwd.transitions.durations import Durations
from fwdbwd.transitions.dynamics import Dynamics
from fwdbwd.transitions.silent import Silent
from fwdbwd.transitions.starts import Start


class VisitDynamics(Dynamics):
    """A visit follows the inputs of its first row. A stationary start joins one that is under way."""

    transition: Durations

    def inputs_of_visits(self, data: Sequences) -> Floats:
        if not (self.transition.covariates and len(data.values)):
            return NO_COVARIATES[:0].reshape(0, len(self.transition.covariates))
        return self.inputs_into(data, 0, len(data.values), openings_count=True)

    def leaving(self, data: Sequences, from_origin: bool = False) -> Visits:
        return self.transition.visits(self.inputs_of_visits(data), self.start.follows_transition)


class SilentDynamics(Dynamics):
    """Its start is a vector over all the states."""

    transition: Silent

    @cached_property
    def _routes(self) -> Routes:
        return self.transition.routes(self.start.given)

    def leaving(self, data: Sequences, from_origin: bool = False) -> Routes:
        return self._routes

    def log_origins(self, inputs: Floats) -> Floats:
        return self._routes.folded.initial[None]

    @cached_property
    def common_start(self) -> engine.Start:
        return engine.Start(wide.exp(self._routes.folded.initial))

    @cached_property
    def log_empty(self) -> float:
        total = float(np.logaddexp.reduce(self.transition.log_silent_ends(self.start.given)))
        return total if total > -np.inf else 0.0

    def of_empty_sequences(self, count: float) -> tuple[Any, Any]:
        shares = np.exp(self.transition.log_silent_ends(self.start.given) - self.log_empty)
        return self.transition.before_first_rows(self.start.given, count * shares)

    def before_first_rows(self, inputs: Floats, counts: Floats) -> tuple[Floats, Any]:
        return self.transition.before_first_rows(self.start.given, counts.sum(axis=0))


def dynamics_of(
    start: Start, transition: Transition, initial_time: int, evidence_of: Callable[[Values], Floats]
) -> Dynamics:
    kind: type[Dynamics] = Dynamics
    if isinstance(transition, Durations):
        kind = VisitDynamics
    elif isinstance(transition, Silent):
        kind = SilentDynamics
    return kind(start, transition, initial_time, evidence_of)
