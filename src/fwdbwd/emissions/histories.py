"""Joint states for an emission that remembers: each is a history of states, the present one first."""

from functools import lru_cache

import numpy as np

from fwdbwd.errors import FwdbwdError
from fwdbwd.parameters.declarations import Indices

MAX_HISTORIES = 4096


def require_few_histories(n_states: int, memory: int) -> None:
    if n_states ** (memory + 1) > MAX_HISTORIES:
        raise FwdbwdError(
            f'form="mean" with {n_states} states and {memory} lags has {n_states}^{memory + 1} joint '
            f'states, and the limit is {MAX_HISTORIES:,}; use fewer, or form="intercept"'
        )


@lru_cache(maxsize=8)
def histories(n_states: int, memory: int) -> Indices:
    """(K ** (memory + 1), memory + 1), in order, so that those of one present state lie together."""
    numbers = np.arange(n_states ** (memory + 1))[:, None]
    return np.asarray(numbers // n_states ** np.arange(memory, -1, -1) % n_states)
