"""A state that always gives one value."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.values import Values, as_array, is_missing, missing_rows, objects, once
from fwdbwd.data.wanted import Wanted
from fwdbwd.emissions.base import Emission
from fwdbwd.emissions.guide import Guide
from fwdbwd.emissions.laws import Law, TableLaw
from fwdbwd.errors import FwdbwdError
from fwdbwd.parameters.declarations import Indices, Quantity
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats


class Exactly(Emission, name="exactly"):
    """The emission of a state that always gives one value, such as a code for death.

    It stands for one state in a list of families, and no other family in the list then gives that value. It
    has nothing to learn, so a fit takes it as it is: `[fb.Gaussian, fb.Gaussian, fb.Exactly(999)]`.

    Args:
        value: The number or symbol that the state gives.

    Examples:
        >>> hmm = fb.HMM([1, 0], [[0.9, 0.1], [0, 1]], [fb.Gaussian(80, 100), fb.Exactly(999)])
        >>> hmm.viterbi([85, 71, 999]).path.tolist()
        [0, 0, 1]
    """

    discrete = True

    def __init__(self, value: Hashable) -> None:
        (self.value,) = checks.names("value", [value], 1)
        self.n_states = 1
        self.takes_numbers = isinstance(self.value, int | float)

    def matches(self, x: Values) -> NDArray[np.bool]:
        """The rows in which every column that is observed has the value."""
        cells = as_array(x).reshape(len(x), -1 if len(x) else 1)
        if self.takes_numbers and cells.dtype.kind in "biuf":
            same = cells == self.value
        else:
            with np.errstate(invalid="ignore"):
                same = np.frompyfunc(lambda cell: not is_missing(cell) and cell == self.value, 1, 1)(cells)
        missing = missing_rows(cells.ravel()).reshape(cells.shape)
        return np.asarray((same.astype(bool) | missing).all(axis=1) & ~missing.all(axis=1))

    def evidence(self, x: Values) -> Floats:
        is_possible = once(x, ("exactly", self.value), lambda: self.matches(x) | missing_rows(x))
        return np.where(is_possible, 0.0, -np.inf)[:, None].repeat(self.n_states, axis=1)

    def sample(self, states: Indices, rng: np.random.Generator, x: Values | None = None) -> Any:
        return np.full(len(states), self.value) if self.takes_numbers else objects([self.value] * len(states))

    def laws(self, x: Values | None) -> list[Law | None]:
        return [
            TableLaw(np.array([self.value], float), np.ones((self.n_states, 1)))
            if self.takes_numbers
            else None
        ]

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        return [Quantity("exactly", np.full(self.n_states, self.value, float))] if self.takes_numbers else []


class _ExactlyGuide(Guide, family=Exactly):
    @classmethod
    def wanted(cls, family: Any, **options: Any) -> Wanted:
        return Wanted(numbers=family(**options).takes_numbers)

    @classmethod
    def template(cls, family: Any, x: Values, n_states: int, *, value: Any = None) -> Any:
        if n_states > 1:
            raise FwdbwdError(
                "Exactly is the emission of one state; give a list with a family for each state"
            )
        return family(value)

    @classmethod
    def essential_rows(cls, x: Values, **options: Any) -> Indices:
        return np.flatnonzero(Exactly(**options).matches(x))[:1]

    def features(self, x: Values) -> Floats:
        return np.empty((len(x), 0))

    def started(self, x: Values, weights: Floats, rng: np.random.Generator) -> Any:
        return self.emission
