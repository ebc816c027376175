"""What follows from matrices of rates alone: where a chain can go, and how long it stays. Q is (n, K, K)."""

import numpy as np
from numpy.typing import NDArray

from fwdbwd.support.checks import Floats


def reachable(allowed: NDArray[np.bool]) -> NDArray[np.bool]:
    """[i, j] is whether state i leads to state j, in any number of moves."""
    reach = allowed | np.eye(len(allowed), dtype=bool)
    for _ in range(len(allowed).bit_length()):
        reach = reach.astype(float) @ reach > 0
    return reach


def leaving(generators: Floats) -> Floats:
    return -np.diagonal(generators, axis1=1, axis2=2)


@np.errstate(divide="ignore")
def mean_stays(generators: Floats) -> Floats:
    return np.asarray(1 / abs(leaving(generators)))


@np.errstate(invalid="ignore")
def next_states(generators: Floats) -> Floats:
    """NaN where there is no such move."""
    return np.where(generators > 0, generators, np.nan) / leaving(generators)[..., None]


def spent_before_settling(generators: Floats, reach: NDArray[np.bool]) -> Floats:
    """[i, j] is the expected time in state j, over all time, from state i.

    It is 0 for the states in which the chain ends up, where it would be infinite.
    """
    passing = np.flatnonzero((reach & ~reach.T).any(axis=1))
    spent = np.zeros(generators.shape)
    block = slice(None), passing[:, None], passing
    spent[block] = np.linalg.inv(-generators[block])
    return spent * reach
