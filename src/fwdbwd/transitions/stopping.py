"""Stop probabilities for any kind of transition that has none of its own."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.sequences import Sequences
from fwdbwd.engine.transitions import Graph, Weights
from fwdbwd.errors import FwdbwdError
from fwdbwd.parameters.declarations import Parameter, Quantity
from fwdbwd.parameters.domains import Probability
from fwdbwd.parameters.part import Part, Tree
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.base import Transition
from fwdbwd.transitions.matrix import checked_final


class Stopping(Transition):
    """After state k the chain stops with probability final[k], and otherwise moves as `going_on` says."""

    final: Floats = Parameter(Probability())  # type: ignore[assignment]

    def __init__(self, going_on: Transition, final: object) -> None:
        if not going_on.is_in_steps:
            raise FwdbwdError("Rates and Durations take no stop probabilities; use an absorbing state")
        self.going_on = going_on
        super().__init__(checked_final(final, going_on.n_states), covariates=going_on.covariates)

    def children(self) -> Mapping[Any, Part]:
        return {"going_on": self.going_on}

    @property
    def graph(self) -> Graph:
        return self.going_on.graph

    @property
    def inputs(self) -> tuple[Any, ...]:
        return self.going_on.inputs

    @property
    def given(self) -> Any:
        return self.going_on

    def prepared(self, data: Sequences, initial_time: int, steps_before: int | None = None) -> Sequences:
        return self.going_on.prepared(data, initial_time, steps_before)

    @np.errstate(divide="ignore")
    def weights(self, covariates: Floats) -> Weights:
        logs = self.going_on.weights(covariates).logs + np.log1p(-self.final)[self.graph.sources]
        return Weights(logs, are_logs=True)

    def restricted(self, allowed: NDArray[np.bool]) -> Self:
        return self._changed(going_on=self.going_on.restricted(allowed))

    def statistics(self, covariates: Floats, moves: Floats, stops: Floats) -> Any:
        departures = self.graph.sum_by_source(moves.sum(axis=0))
        return self.going_on.statistics(covariates, moves, stops), np.stack([stops, departures])

    def gradient(self, statistics: Any) -> Tree:
        inner, (stops, departures) = statistics
        return {"going_on": self.going_on.gradient(inner), "final": stops - self.final * (stops + departures)}

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        return self.going_on.quantities(names)
