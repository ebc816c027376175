"""The emission of a Chain, whose observations are their own log-evidence."""

import numpy as np

from fwdbwd.data.values import Values, as_numbers
from fwdbwd.emissions.base import Emission
from fwdbwd.emissions.family import check_log_evidence
from fwdbwd.emissions.laws import Law
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats


class LogEvidence(Emission):
    def __init__(self, n_states: int) -> None:
        self.n_states = n_states
        self.n_columns = n_states

    def evidence(self, x: Values) -> Floats:
        return check_log_evidence(as_numbers(x, self.n_states), "log-evidence")

    def sample(self, states: Indices, rng: np.random.Generator, x: Values | None = None) -> None:
        return None

    def laws(self, x: Values | None) -> list[Law | None]:
        return [None] * self.n_columns
