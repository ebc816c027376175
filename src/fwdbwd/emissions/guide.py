"""What a fit needs to know of a family: how to start it from data, and how to keep it from collapsing."""

from contextlib import suppress
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.values import Values, as_numbers
from fwdbwd.data.wanted import Wanted
from fwdbwd.emissions.base import Emission
from fwdbwd.emissions.collapse import Dispersion
from fwdbwd.errors import FwdbwdError
from fwdbwd.parameters.declarations import Indices, Key
from fwdbwd.parameters.differences import curvatures_by_differences
from fwdbwd.parameters.domains import Probability, Simplex
from fwdbwd.parameters.part import is_built_in, parameters_of
from fwdbwd.parameters.settling import Settle
from fwdbwd.support.checks import Floats

_GUIDES: dict[type, type["Guide"]] = {}
_MEASURED_ROWS = 500


class Guide:
    """For an emission and a sample of its data. It keeps what it has measured, and none of the sample."""

    blur: ClassVar[float] = 0.05  # keeps a starting value off zero, which EM could never leave
    n_updates: ClassVar[int] = 1  # for a start; statistics that are precise only near their own fit need 2

    def __init_subclass__(cls, family: type | None = None) -> None:
        if family is not None:
            _GUIDES[family] = cls

    def __init__(self, emission: Any, sample: Values) -> None:
        self.emission = emission
        self.floors: dict[Key, Any] = {}  # the least value of each parameter that could collapse
        self.units: dict[Key, Any] = {}
        self.curvatures: dict[Key, float] = {}  # as in Scales
        self.bases: dict[Key, Floats] = {}  # for coefficients that the usual whitening does not suit

    @classmethod
    def wanted(cls, family: Any, **options: Any) -> Wanted:
        """What a fit of this family reads from a table."""
        return Wanted()

    @classmethod
    def template(cls, family: Any, x: Values, n_states: int) -> Any:
        """An emission shaped for x, whose states are all alike. A family's options come as keywords."""
        raise FwdbwdError(f"{family.__name__} cannot be fitted from nothing; give a model to baum_welch")

    @classmethod
    def essential_rows(cls, x: Values, **options: Any) -> Indices:
        """Rows that a sample of x must hold, or a model fitted to it might rule out the rest."""
        numbers = as_numbers(x, None)
        missing = np.isnan(numbers)
        return np.append(
            np.where(missing, np.inf, numbers).argmin(0), np.where(missing, -np.inf, numbers).argmax(0)
        )

    def features(self, x: Values) -> Floats:
        """(n, any) numbers in which steps of one state tend to lie close together. NaN is missing."""
        return as_numbers(x, self.emission.n_columns)

    def possible(self, x: Values) -> NDArray[np.bool] | None:
        """(n, K): which states could give each step whatever their parameters, unless all could."""
        return None

    def starts(self, x: Values, weights: list[Floats], rng: np.random.Generator) -> list[Any]:
        """Starting values from each of some rough assignments of steps to states, (n, K)."""
        emission, size = self.emission, self.emission.n_states
        by_state = all(each.state_axes == 1 for each in emission.parameters().values())
        if not (by_state and is_built_in(emission) and type(self).started is Guide.started):
            return [self.started(x, own, rng) for own in weights]
        states = np.arange(len(weights) * size).reshape(-1, size)  # of all the models, as one family
        found = self._updated(emission.taken(states.ravel() % size), x, np.hstack(weights))
        return [found.taken(own) for own in states]

    def _measure_curvatures(self, sample: Values) -> None:
        """For an emission that will be climbed by its gradient."""
        emission, x = self.emission, sample[:][:: len(sample) // _MEASURED_ROWS + 1]
        units = {key[0]: unit for key, unit in self.units.items()} | emission.units()
        with suppress(FwdbwdError):  # a step may leave what the family can work out
            found = curvatures_by_differences(emission, lambda each: each.evidence(x), units)
            self.curvatures = {(name,): each for name, each in found.items()}

    def started(self, x: Values, weights: Floats, rng: np.random.Generator) -> Any:
        """The same from one, for a guide that gains nothing by a batch."""
        return self._updated(self.emission, x, weights)

    def _updated(self, emission: Any, x: Values, weights: Floats) -> Any:
        if self.blur:
            weights = weights + self.blur * weights.mean(axis=0)
        declared = parameters_of(emission).items()
        smoothing = {
            key: np.array([1e-3, 2e-3])
            for key, each in declared
            if isinstance(each.domain, Simplex | Probability)
        }
        settle = Settle(floors=self.floors, pseudocounts=smoothing)
        for _ in range(self.n_updates):
            emission = emission.with_values(emission.update(emission.statistics(x, weights), settle))
        return emission

    def dispersions(self, emission: Any) -> list[Dispersion]:
        """Those that could collapse."""
        return []

    def sort_keys(self, emission: Any) -> Floats:
        """(K, any) numbers that put the states in their canonical order."""
        by_state = [each.value for each in emission.parameters().values() if each.state_axes]
        return np.hstack(
            [np.zeros((emission.n_states, 1)), *(v.reshape(emission.n_states, -1) for v in by_state)]
        )

    def tidied(self, emission: Any) -> Any:
        """The same emission, with anything inside a state in its canonical order."""
        return emission


def guide_class(family: type) -> type[Guide]:
    return next((_GUIDES[base] for base in family.__mro__ if base in _GUIDES), Guide)


def guide_for(emission: Emission, sample: Values) -> Guide:
    return guide_class(type(emission))(emission, sample)


def keys_by_separation(means: Floats, deviations: Floats) -> Floats:
    """Sort keys from (K, D) arrays: the first column's means, unless all those lie within one state's spread.

    Then whichever column of means or deviations adds most to the Bhattacharyya distances between the states.
    """
    keys = np.hstack([means, deviations])
    if np.ptp(means[:, 0]) >= deviations[:, 0].max():
        return keys
    pooled = np.hypot(deviations, deviations[:, None])
    by_mean = ((means - means[:, None]) / pooled) ** 2 / 4
    by_spread = np.log((pooled / deviations) * (pooled / deviations[:, None]) / 2) / 2
    best = np.argmax(np.concatenate([by_mean, by_spread], axis=2).sum(axis=(0, 1)))
    return np.column_stack([keys[:, best], keys])


class TableGuide(Guide):
    def sort_keys(self, emission: Any) -> Floats:
        return np.asarray(
            -emission.probs.round(4)
        )  # so that two near-zeros tie, and the next category decides
