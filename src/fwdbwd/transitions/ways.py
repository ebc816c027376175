"""What follows from the possible moves of a chain in continuous time, whatever their rates."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fwdbwd.support.checks import Immutable
from fwdbwd.transitions.exponentials import InLogs, Plain
from fwdbwd.transitions.sojourns import reachable


class Ways(Immutable):
    """The masks are (K, K). Moves are listed row by row."""

    def __init__(self, allowed: NDArray[np.bool], has_rate: NDArray[np.bool]) -> None:
        self.is_move = allowed & ~np.eye(len(allowed), dtype=bool)
        self.sources, self.targets = np.nonzero(self.is_move)
        self.can_happen = self.is_move & has_rate
        self.reach = reachable(self.can_happen)
        self.absorbing = np.asarray(~self.can_happen.any(axis=1))
        self.plain = Plain(len(allowed), np.array(self.sources), np.array(self.targets))
        self.in_logs = InLogs(len(allowed), self.sources, self.targets)


@lru_cache(maxsize=16)
def _ways_of(masks: bytes, n_states: int) -> Ways:
    return Ways(*np.frombuffer(masks, bool).reshape(2, n_states, n_states))


def ways_of(allowed: NDArray[np.bool], has_rate: NDArray[np.bool]) -> Ways:
    """All the models of a fit share one."""
    return _ways_of(allowed.tobytes() + has_rate.tobytes(), len(allowed))
