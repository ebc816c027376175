"""The bases of the built-in families of one column, which are learnt from weighted means."""

from abc import abstractmethod
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.values import COUNT, Values, as_numbers, is_count
from fwdbwd.emissions.base import block_of, weighted_sums
from fwdbwd.emissions.collapse import Dispersion
from fwdbwd.emissions.family import ColumnGuide, Family
from fwdbwd.emissions.guide import Guide
from fwdbwd.emissions.special import MAX_SHAPE
from fwdbwd.engine.blocks import Block
from fwdbwd.engine.scratch import from_tile, padded_width, scratch, tile_length, with_tile
from fwdbwd.kernels.families import N_CONSTANTS, N_TERMS, Kernels
from fwdbwd.kernels.simd import LANES
from fwdbwd.parameters.constraints import UNVISITED
from fwdbwd.parameters.part import Tree
from fwdbwd.parameters.settling import Settle
from fwdbwd.support.checks import Floats


class MomentFamily(Family):
    """A family whose gradient and update need only each state's weighted means of a few terms.

    Its statistics are the sums of the weights, then of their products with each term: (1 + terms, K).
    """

    _exact: ClassVar[bool] = False  # whether the update is the best there is, and not merely better

    @abstractmethod
    def _slopes(self, means: Floats) -> Tree:
        """The gradient for one step."""

    @abstractmethod
    def _fitted(self, means: Floats, settled: Any) -> Tree:
        """The update. settled(name, best, precision=1) gives the values that a parameter may take."""

    def gradient(self, statistics: Floats) -> Tree:
        slopes = self._slopes(statistics[1:] / np.maximum(statistics[0], 1e-300))
        return {name: slope * statistics[0] for name, slope in slopes.items()}

    @property
    def has_update(self) -> bool:
        return True

    @property
    def closed_form(self) -> bool:
        return self._exact

    @np.errstate(all="ignore")
    def update(self, statistics: Floats, settle: Settle) -> Tree:
        steps = statistics[0]

        def settled(name: str, best: Floats, precision: Any = 1.0) -> Floats:
            usable = (steps > UNVISITED) & np.isfinite(best)
            return settle(
                name, np.where(usable, best, getattr(self, name)), np.where(usable, steps * precision, 0)
            )

        return self._fitted(statistics[1:] / steps, settled)


class CompiledFamily(MomentFamily):
    """One whose density and terms are kernels. Its support is an interval."""

    _kernels: ClassVar[Kernels]

    @abstractmethod
    def _constants(self) -> list[Floats]:
        """What the kernels need to know of each state."""

    @cached_property
    def _table(self) -> Floats:
        return np.column_stack(self._constants())

    def _fill(self, values: Floats, tile: Floats) -> tuple[float, float]:
        return self._kernels.densities(*with_tile(values, len(tile)), self._table, tile)

    def _by_cell(self, x: Floats) -> Floats:
        """The log-densities, then the terms: (1 + terms, n, K)."""
        shape = self.n_states, padded_width(len(x))
        cells = scratch("cells", (1 + N_CONSTANTS, *shape))
        cells[:, :, len(x) :] = 1
        for row, values in zip(cells, [x, *self._constants()], strict=False):
            row[:, : len(x)] = np.atleast_2d(values).T
        out = np.empty((1 + N_TERMS, *shape))
        self._kernels.by_cell(cells.reshape(len(cells), -1), out.reshape(len(out), -1))
        return out[:, :, : len(x)].mT

    def scores(self, x: Floats, covariates: Floats) -> Tree:
        return self._slopes(self._by_cell(x)[1:])

    def log_pdf(self, x: Floats, covariates: Floats) -> Floats:
        if any(vars(self)[name].ndim > 1 for name in self.declared_names()):
            return np.asarray(self._by_cell(x)[0])
        tile = scratch("densities", (tile_length(len(x)), self.n_states, LANES))
        self._fill(x, tile)
        return from_tile(tile, 0, np.empty((len(x), self.n_states)))

    def fill_tile(self, x: Values, tile: Floats) -> None:
        if not self.supports(np.array(self._fill(as_numbers(x, 1), tile))).all():
            self.scored(x)  # which refuses the first value that is to blame, unless all are missing

    def _features(self, x: Floats) -> list[Floats]:
        """Beside 1, if it is an exponential family."""
        return []

    def sufficient(self, x: Values) -> Floats | None:
        values = as_numbers(x, 1)
        features = self._features(values)
        return np.nan_to_num(np.hstack([0 * values + 1, *features])) if features else None

    def statistics(self, x: Values, weights: Floats) -> Floats:
        self.scored(x)
        return CompiledFamily.statistics_of(self, x, block_of(weights, len(x), self.n_states))

    def statistics_of(self, x: Values, weights: Block) -> Floats:
        tile, sums = weights.tile(), np.zeros((1 + N_TERMS, self.n_states))
        self._kernels.sums(*with_tile(as_numbers(x, 1), len(tile)), self._table, tile, sums)
        return sums


class PositiveFamily(Family):
    support = "a finite number above 0; for zeros, use ZeroInflated"

    def supports(self, x: Floats) -> NDArray[np.bool]:
        return (x > 0) & (x < np.inf)


class AngleFamily(Family):
    support = "an angle in radians, from -2π to 2π"

    def supports(self, x: Floats) -> NDArray[np.bool]:
        return abs(x) <= 6.3


class CountFamily(MomentFamily):
    """Its terms come from NumPy, as each distinct count is worked out only once."""

    support = COUNT
    discrete = True

    def supports(self, x: Floats) -> NDArray[np.bool]:
        return is_count(x)

    @abstractmethod
    def _terms(self, x: Floats) -> list[Floats]: ...

    def statistics(self, x: Values, weights: Floats) -> Floats:
        counts, _, rows = self.scored(x)
        terms = np.ones((1, 1)), *self._terms(counts)
        return np.array([np.einsum("nk,nk->k", weights[rows], term) for term in terms])

    def scores(self, x: Floats, covariates: Floats) -> Tree:
        return self._slopes(np.array(np.broadcast_arrays(*self._terms(x))))


def weighted_moments(x: Floats, weights: Floats, floor: Floats) -> tuple[Floats, Floats]:
    """Each state's weighted mean and variance."""
    means = weighted_sums(weights, x)[:, 0]
    return means, np.maximum((weights * (x - means) ** 2).sum(axis=0), floor**2)


class MomentGuide(ColumnGuide):
    """For the built-in families, whose starting values have a formula."""

    @classmethod
    def template(cls, family: Any, x: Values, n_states: int) -> Any:
        return cls.pooled(family.neutral(n_states), x)

    @classmethod
    def pooled(cls, emission: Any, x: Values) -> Any:
        """With the values of all of x in every state."""
        return cls(emission, x).starts(x, [np.ones((len(x), emission.n_states))], np.random.default_rng(0))[0]

    def _summarised(self, values: Floats, covariates: Floats) -> Floats:
        """Each step as the one number that starting values are made from."""
        return values

    def _values(self, x: Floats, weights: Floats) -> tuple[Floats, ...]:
        """Rough parameters from (n, 1) values and (n, K) weights whose columns sum to 1."""
        raise NotImplementedError

    def starts(self, x: Values, weights: list[Floats], rng: np.random.Generator) -> list[Any]:
        values, covariates, rows = self.emission.scored(x)
        if not len(values):
            return [self.emission] * len(weights)
        values = self._summarised(values, covariates)
        blurred = np.hstack(weights)[rows] + self.blur  # the states of all the models at once
        found = np.reshape(
            self._values(values, blurred / blurred.sum(axis=0)), (-1, len(weights), self.emission.n_states)
        )
        names = self.emission.declared_names()
        return [
            self.emission.with_values(dict(zip(names, own.copy(), strict=True)))
            for own in found.swapaxes(0, 1)
        ]

    def _capped(self, centres: Floats, deviations: Floats, shapes: Floats) -> list[Dispersion]:
        """A state whose shape has run up to its cap counts as collapsed."""
        narrowest = np.where(shapes < MAX_SHAPE / 2, deviations, 0)[:, None]
        return [Dispersion.of(centres, deviations, self._least, narrowest=narrowest)]

    def sort_keys(self, emission: Any) -> Floats:
        return Guide.sort_keys(self, emission)


class PositiveGuide(MomentGuide):
    def features(self, x: Values) -> Floats:
        return np.log(super().features(x))


class AngleGuide(MomentGuide):
    def features(self, x: Values) -> Floats:
        angles = super().features(x)
        return np.hstack([np.cos(angles), np.sin(angles)])
