"""What the kinds of lanes share: the layout of a chain, and of its sums."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fwdbwd.inference.core import Core
from fwdbwd.learning.corpus import Counts, LocalCorpus
from fwdbwd.learning.objective import Objective
from fwdbwd.parameters.part import Tree
from fwdbwd.support.checks import Floats


class Climb(NamedTuple):
    """One model's updates. The first score is that of the model itself."""

    scores: Floats  # NaN from where the kernel cannot vouch for them
    after: Callable[[int], tuple[Core, Counts]]  # so many updates
    n_wasted: int = 0  # iterations whose leaps gained nothing


def packed_chain(model: Any) -> Floats:
    return np.concatenate([model.start.initial, model.transition.transition])


def with_chain(like: Core, numbers: Floats, emission: Tree) -> Core:
    size = like.n_states
    start = {"initial": numbers[:size]}
    transition = {"transition": numbers[size : size + size**2]}
    return like.with_values({"start": start, "transition": transition, "emission": emission})


def counts_from(sums: Floats, size: int, emission: Any) -> Counts:
    first = sums[1 : 1 + size]
    links = sums[1 + size : 1 + size + size**2]
    statistics = {"start": first, "transition": links, "emission": emission}
    return Counts(float(sums[0]), first, links, links.reshape(size, size).sum(axis=1) + first, statistics)


class Lanes(ABC):
    """For one corpus and one objective."""

    most_cells: int  # rows times states
    width: int  # how many models climb together
    fewest: int  # below this many, they are better off apart

    def __init__(self, corpus: LocalCorpus, objective: Objective) -> None:
        self.corpus = corpus
        self.objective = objective
        self._template: Any = objective.constraints.model
        self._size: int = self._template.n_states
        self._opens = np.zeros(len(corpus.data.values), np.uint8)
        self._opens[corpus.data.first_rows] = 1

    @abstractmethod
    def climb(self, models: list[Core], iterations: int, tol: float) -> list[Climb]:
        """A model's climb ends early once it gains no more than tol."""
