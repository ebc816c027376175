"""Families for one column of numbers: the base for a user's own, and for most of those built in."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.design import design_matrix
from fwdbwd.data.values import Values, as_numbers, refuse_infinities, refuse_values
from fwdbwd.emissions.base import Emission, block_of
from fwdbwd.emissions.laws import Law, ScipyLaw
from fwdbwd.engine.blocks import Block
from fwdbwd.engine.scratch import from_tile, scratch, tile_length, with_tile
from fwdbwd.errors import FwdbwdError
from fwdbwd.kernels.families import N_TERMS
from fwdbwd.kernels.simd import LANES
from fwdbwd.parameters.constraints import UNVISITED
from fwdbwd.parameters.declarations import Indices
from fwdbwd.parameters.differences import gradient_by_differences
from fwdbwd.parameters.part import Tree
from fwdbwd.parameters.settling import Settle
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

# A gamma this narrow, or a t or negative binomial this near its limit, has no digits to spare.
MAX_SHAPE = 1e6


class Family(Emission):
    """For a family of your own, declare its parameters and write log_pdf.

    Its arguments are those parameters, then by keyword the names of any `covariates`. A step that lacks
    its observation or a covariate is not scored, and these methods never see it.
    """

    support: ClassVar[str] = "a finite number"  # as in "-1 is not ..."

    def supports(self, x: Floats) -> NDArray[np.bool]:
        """Which values it can produce. The others are refused."""
        return np.isfinite(x)

    @abstractmethod
    def log_pdf(self, x: Floats, covariates: Floats) -> Floats:
        """For (n, 1) observations and their (n, P) covariates, the log-density in each state: (n, K)."""

    def distribution(self, covariates: Floats) -> Any:
        """Optional, for simulation, forecasts and residuals: the same, as a distribution of scipy.stats."""
        return None

    def scored(self, x: Values) -> tuple[Floats, Floats, Any]:
        """The steps that count: their values, their covariates, and which rows they are."""
        values = as_numbers(x, 1)
        seen = ~np.isnan(values)
        refuse_values(values, seen & ~self.supports(values), f"is not {self.support}")
        covariates = design_matrix(x, self.inputs, len(values))
        if self.inputs:
            refuse_infinities(covariates)
            seen &= ~np.isnan(covariates).any(axis=1, keepdims=True)
        rows = slice(None) if seen.all() else seen[:, 0]
        return values[rows], covariates[rows], rows

    def outside(self, x: Values) -> NDArray[np.bool]:
        values = as_numbers(x, 1)
        return np.asarray((np.isfinite(values) & ~self.supports(values))[:, 0])

    def evidence(self, x: Values) -> Floats:
        values, covariates, rows = self.scored(x)
        method, shape = f"{type(self).__name__}.log_pdf", (len(values), self.n_states)
        with np.errstate(over="ignore", under="ignore", divide="ignore"):
            found = np.asarray(self.log_pdf(values, covariates))
        if found.shape != shape:
            checks.wrong_shape(f"the array from {method}", found.shape, shape, "with a column for each state")
        densities = np.zeros((len(x), self.n_states))
        densities[rows] = found
        return check_log_evidence(densities, f"as a result of {method}")

    def laws(self, x: Values | None) -> list[Law | None]:
        distribution = self.distribution(design_matrix(x, self.inputs, 1 if x is None else len(x)))
        return [None if distribution is None else ScipyLaw(distribution)]

    def sample(self, states: Indices, rng: np.random.Generator, x: Values | None = None) -> Any:
        covariates = design_matrix(x, self.inputs, len(states))
        refuse_values(covariates, np.isnan(covariates), "cannot be a covariate of a simulated step")
        distribution = self.distribution(covariates)
        if distribution is None:
            raise FwdbwdError(f"simulate needs {type(self).__name__} to have a distribution method")

        def by_step(argument: Any) -> Floats:
            return np.asarray(
                np.broadcast_to(argument, (len(states), self.n_states))[range(len(states)), states]
            )

        if not len(states):
            return np.empty(0)
        named = {name: by_step(argument) for name, argument in distribution.kwds.items()}
        return distribution.dist.rvs(
            *map(by_step, distribution.args), **named, size=len(states), random_state=rng
        )

    def statistics(self, x: Values, weights: Floats) -> Any:
        values, covariates, rows = self.scored(x)

        def log_probs(family: Any) -> Floats:
            return np.asarray(family.log_pdf(values, covariates))

        return gradient_by_differences(self, log_probs, weights[rows])

    def gradient(self, statistics: Any) -> Tree:
        return dict(statistics)

    @property
    def has_update(self) -> bool:
        return False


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

    _kernels: ClassVar[tuple[Callable[..., tuple[float, float]], Callable[..., None]]]

    @abstractmethod
    def _constants(self) -> list[Floats]:
        """What the kernels need to know of each state."""

    @cached_property
    def _table(self) -> Floats:
        return np.column_stack(self._constants())

    def _fill(self, values: Floats, tile: Floats) -> tuple[float, float]:
        return self._kernels[0](*with_tile(values, len(tile)), self._table, tile)

    def log_pdf(self, x: Floats, covariates: Floats) -> Floats:
        tile = scratch("densities", (tile_length(len(x)), self.n_states, LANES))
        self._fill(x, tile)
        return from_tile(tile, 0, np.empty((len(x), self.n_states)))

    def fill_tile(self, x: Values, tile: Floats) -> None:
        if not self.supports(np.array(self._fill(as_numbers(x, 1), tile))).all():
            self.scored(x)  # which refuses the first value that is to blame, unless all are missing

    def statistics(self, x: Values, weights: Floats) -> Floats:
        self.scored(x)
        return CompiledFamily.statistics_of(self, x, block_of(weights, len(x), self.n_states))

    def statistics_of(self, x: Values, weights: Block) -> Floats:
        tile, sums = weights.tile(), np.zeros((1 + N_TERMS, self.n_states))
        self._kernels[1](*with_tile(as_numbers(x, 1), len(tile)), self._table, tile, sums)
        return sums


def check_log_evidence(rows: Floats, what: str) -> Floats:
    if not rows.max(initial=0) < np.inf:
        refuse_values(rows, ~(rows < np.inf), f"is not valid {what}, which must be a number or -inf")
    return rows


def frozen(name: str, *arguments: Any) -> Any:
    """A distribution of scipy.stats, which is slow to import."""
    from scipy import stats

    return getattr(stats, name)(*arguments)


def gamma_shapes(gaps: Floats) -> Floats:
    """The shapes a with log(a) - digamma(a) = gap, where a gamma's log-mean exceeds its mean log by gap."""
    from scipy.special import digamma, zeta

    gaps = np.maximum(gaps, 0.5 / MAX_SHAPE)
    shapes = (3 - gaps + np.sqrt((gaps - 3) ** 2 + 24 * gaps)) / (12 * gaps)  # within 2%
    for _ in range(4):  # Newton's method on 1 / a, in which the equation is nearly straight
        excess = np.log(shapes) - digamma(shapes) - gaps
        shapes = 1 / (1 / shapes + excess / (shapes - shapes**2 * zeta(2, shapes)))
    return np.asarray(shapes.clip(max=MAX_SHAPE))
