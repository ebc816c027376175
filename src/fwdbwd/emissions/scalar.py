"""What the one-column families share whose M-step has no closed form."""

from abc import abstractmethod
from collections.abc import Collection
from typing import Any, ClassVar, Self

import numpy as np

from fwdbwd.data.values import Values, as_numbers, as_values, refuse_values
from fwdbwd.emissions.base import UNVISITED, Family, Spike, weighted_sums
from fwdbwd.emissions.collapse import deviation_floors, find_spikes
from fwdbwd.emissions.laws import Law, ScipyLaw
from fwdbwd.inference.results import Path
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

# A gamma this narrow, or a t or negative binomial this near its limit, has no digits to spare.
MAX_SHAPE = 1e6


def gamma_shapes(gaps: Floats) -> Floats:
    """The shapes a with log(a) - digamma(a) = gap, where a gamma's log-mean exceeds its mean log by gap."""
    from scipy.special import digamma, zeta

    gaps = np.maximum(gaps, 0.5 / MAX_SHAPE)
    shapes = (3 - gaps + np.sqrt((gaps - 3) ** 2 + 24 * gaps)) / (12 * gaps)  # within 2%
    for _ in range(4):  # Newton's method on 1 / a, in which the equation is nearly straight
        shapes = 1 / (
            1 / shapes + (np.log(shapes) - digamma(shapes) - gaps) / (shapes - shapes**2 * zeta(2, shapes))
        )
    return np.asarray(shapes.clip(max=MAX_SHAPE))


class ScalarFamily(Family):
    """Each parameter is (K,). Methods on x take (n, 1) values, none of them missing."""

    _closed_form = False
    n_columns = 1
    support: ClassVar[str] = "a finite number"
    _start_blur = 1e-9

    def __init__(self, **parameters: Floats) -> None:
        self.n_states, self._floor = len(next(iter(parameters.values()))), np.full(1, 1e-150)
        for name, value in parameters.items():
            if len(value) != self.n_states:
                checks.wrong_shape(name, value.shape, (self.n_states,), "with an entry for each state")
            setattr(self, name, value)

    @staticmethod
    def _supports(x: Floats) -> Any:
        return np.isfinite(x)

    @abstractmethod
    def _scipy(self) -> tuple[Any, ...]:
        """The name of the distribution in scipy.stats, then its arguments."""

    @abstractmethod
    def _log_pdf(self, x: Floats) -> Floats: ...

    @abstractmethod
    def _terms(self, x: Floats) -> list[Floats]:
        """What the M-step needs the weighted means of, each (n, K) or (n, 1)."""

    @abstractmethod
    def _fitted(self, means: Floats, fixed: Collection[str]) -> dict[str, Floats]: ...

    @abstractmethod
    def _slopes(self, means: Floats) -> dict[str, Floats]:
        """The gradient per step, from the means of the terms."""

    @classmethod
    @abstractmethod
    def _matching(cls, x: Floats, weights: Floats, floor: float) -> Self:
        """Rough parameters from (n, K) weights whose columns sum to 1."""

    def _centre_and_spread(self) -> tuple[Floats, Floats] | None:
        """For a family that can collapse onto a point."""
        return None

    def _floored_at_cap(self, spreads: Floats, shapes: Floats) -> Floats:
        """A state whose shape has run up to its cap counts as collapsed."""
        return np.where(shapes < MAX_SHAPE / 2, spreads, np.minimum(spreads, self._floor))

    @classmethod
    def _known(cls, x: Values) -> tuple[Floats, Any]:
        """The values that are not missing, and which those are."""
        numbers = as_numbers(x, 1)
        seen = ~np.isnan(numbers)
        refuse_values(numbers, seen & ~cls._supports(numbers), f"is not {cls.support}")
        return (numbers, slice(None)) if seen.all() else (numbers[seen[:, 0]], seen[:, 0])

    def _log_density(self, x: Values) -> Floats:
        (values, rows), densities = self._known(x), np.zeros((len(x), self.n_states))
        with np.errstate(over="ignore", under="ignore"):
            densities[rows] = self._log_pdf(values)
        return densities

    def laws(self, x: Values | None) -> list[Law | None]:
        return [ScipyLaw(*self._scipy())]

    def sample(self, states: Path, rng: np.random.Generator) -> Any:
        from scipy import stats

        name, *arguments = self._scipy()
        by_step = (np.broadcast_to(argument, self.n_states)[states] for argument in arguments)
        return (
            getattr(stats, name).rvs(*by_step, size=len(states), random_state=rng)
            if len(states)
            else np.empty(0)
        )

    def parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.learnt}

    def statistics(self, x: Any, weights: Floats) -> Floats:
        values, rows = self._known(as_values(x))
        shape, weights = (len(values), self.n_states), weights[rows]
        terms = (np.broadcast_to(term, shape) for term in (np.ones(1), *self._terms(values)))
        return np.array([np.einsum("nk,nk->k", weights, term) for term in terms])

    @np.errstate(all="ignore")
    def refit(self, statistics: Floats, fixed: Collection[str] = ()) -> Self:
        fitted, visited = self._fitted(statistics[1:] / statistics[0], fixed), statistics[0] > UNVISITED
        return self._with(
            **{n: np.where(visited & (n not in fixed), v, getattr(self, n)) for n, v in fitted.items()}
        )

    def gradient(self, statistics: Floats) -> dict[Any, Floats]:
        slopes = self._slopes(statistics[1:] / np.maximum(statistics[0], 1e-300))
        return {name: slope * statistics[0] for name, slope in slopes.items()}

    def _with(self, **changes: Any) -> Self:
        changed = super()._with(**changes)
        changed._floor[:] = self._floor
        return changed

    def guarded(self, sample: Values) -> Self:
        guarded = self._with()
        guarded._floor[:] = deviation_floors(self._known(sample)[0])
        return guarded

    def started(self, x: Values, weights: Floats, rng: np.random.Generator) -> Self:
        values, rows = self._known(x)
        weights = weights[rows] + self._start_blur
        return (
            self._with(**self._matching(values, weights / weights.sum(axis=0), self._floor[0]).parameters())
            if len(values)
            else self
        )

    @classmethod
    def blank(cls, x: Values, n_states: int) -> Family:
        values = cls._known(x)[0]
        values = values if len(values) else np.ones((1, 1))
        weights = np.full((len(values), n_states), 1 / len(values))
        return cls._matching(values, weights, deviation_floors(values)[0]).guarded(x)

    def spikes(self, occupancy: Floats) -> list[Spike]:
        found = self._centre_and_spread()
        return (
            [] if found is None else find_spikes(found[0][:, None], found[1][:, None], self._floor, occupancy)
        )


def moments(x: Floats, weights: Floats, floor: float) -> tuple[Floats, Floats]:
    """Each state's weighted mean and variance."""
    means = weighted_sums(weights, x)[:, 0]
    return means, np.maximum((weights * (x - means) ** 2).sum(axis=0), floor**2)
