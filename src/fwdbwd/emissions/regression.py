"""Normal observations whose mean depends on covariates, or on the observations before them."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from fwdbwd.data.design import Inputs, Lag, covariates_in, design_matrix
from fwdbwd.data.values import (
    UNNAMED,
    Values,
    as_numbers,
    refuse_values,
)
from fwdbwd.emissions.base import block_of
from fwdbwd.emissions.family import Family
from fwdbwd.emissions.special import LOG_ROOT_TWO_PI
from fwdbwd.engine.blocks import Block
from fwdbwd.engine.scratch import scratch, with_tile
from fwdbwd.errors import FwdbwdError, argument
from fwdbwd.kernels import regression
from fwdbwd.kernels.simd import LANES
from fwdbwd.parameters.constraints import UNVISITED
from fwdbwd.parameters.declarations import Indices, Parameter, Quantity, View, views_by_term
from fwdbwd.parameters.domains import Coefficients, Link, Positive
from fwdbwd.parameters.part import Tree
from fwdbwd.parameters.settling import Settle, ratio_or
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

MAX_LAGS = 1000


def regression_inputs(covariates: Any, lags: Any) -> Inputs:
    """The lags, latest first, then the covariates."""
    names = checks.column_names("covariates", covariates)
    if not (checks.whole_number("lags", lags, 0) or names) or lags > MAX_LAGS:
        raise FwdbwdError(
            f"a regression needs {argument('regressors (covariates=)')}, or {argument('lags')} from 1 to "
            f"{MAX_LAGS:,}, or both"
        )
    return (*(Lag(UNNAMED, steps + 1) for steps in range(lags)), *names)


class Triangle:
    """For each state, a triangular R whose R'R is the weighted sum of v v', with v = (1, regressors,
    residual).

    Unlike those sums, it keeps its digits for regressors that are far from 0 or nearly collinear.
    """

    def __init__(self, factors: Floats) -> None:
        self.factors = factors

    def __add__(self, other: "Triangle") -> "Triangle":
        factors: Any = np.linalg.qr(np.concatenate([self.factors, other.factors], axis=1), "r")
        return Triangle(factors)


class Regression(Family, name="regression"):
    """Normal about intercepts[k] + slopes[k] @ (the last `lags` observations, then the covariates).

    slopes: (K, lags + P), the latest observation first. variances: (K,), or one number for all.
    A step with a missing regressor is conditioned on and not scored, as are a sequence's first `lags`.
    To fit, the options are covariates, lags and shared_variance.
    """

    def __init__(
        self,
        intercepts: ArrayLike,
        slopes: ArrayLike,
        variances: ArrayLike,
        covariates: Iterable[Hashable] = (),
        lags: int = 0,
    ) -> None:
        self._inputs = regression_inputs(covariates, lags)
        self.covariates = covariates_in(self._inputs)
        self.lags = int(lags)
        levels = checks.numbers("intercepts", [intercepts] if np.isscalar(intercepts) else intercepts, 1)
        effects = checks.numbers("slopes", slopes, 1, 2)
        self.n_states = len(levels)
        wanted = self.n_states, len(self._inputs)
        if effects.reshape(len(effects), -1).shape != wanted:
            checks.wrong_shape("slopes", effects.shape, wanted, "with a column for each lag and covariate")
        self.coefficients = np.column_stack([levels, effects])
        self.variances = checks.positive("variances", variances, 0, 1)
        if self.variances.shape not in ((), wanted[:1]):
            checks.wrong_shape("variances", self.variances.shape, wanted[:1], "or one number")

    @property
    def intercepts(self) -> Floats:
        return self.coefficients[:, 0]

    @property
    def slopes(self) -> Floats:
        return self.coefficients[:, 1:]

    @property
    def inputs(self) -> Inputs:
        return self._inputs

    @property
    def _deviations(self) -> Floats:
        return np.broadcast_to(np.sqrt(self.variances), self.n_states)

    def arguments(self) -> dict[str, Any]:
        return {
            name: getattr(self, name) for name in ("covariates", "lags", "intercepts", "slopes", "variances")
        }

    def _views(self) -> dict[str, View]:
        entries = np.arange(self.coefficients.size).reshape(self.coefficients.shape)
        terms = [*(f"lag{steps + 1}" for steps in range(self.lags)), *map(str, self.covariates)]
        return {"intercepts": View.of(entries[:, 0], 1), **views_by_term("slopes", entries[:, 1:], 1, terms)}

    def parameters(self) -> dict[str, Parameter]:
        return {
            "coefficients": Parameter(Coefficients(), value=self.coefficients, named_parts=self._views),
            "variances": Parameter(Positive(), self.variances.ndim, value=self.variances),
        }

    def means(self, regressors: Floats) -> Floats:
        """(n, K), for (n, lags + P) regressors."""
        return np.asarray(self.intercepts + np.einsum("np,kp->nk", regressors, self.slopes))

    def log_pdf(self, x: Floats, covariates: Floats) -> Floats:
        squares = (x - self.means(covariates)) ** 2 / self.variances
        return np.asarray(np.fmax(-(squares + np.log(self.variances)) / 2 - LOG_ROOT_TWO_PI, -np.inf))

    def _table(self, x: Values) -> Floats:
        table = scratch("regressors", (len(x), len(self._inputs) + 1))
        design_matrix(x, self._inputs, len(x), out=table[:, :-1])
        table[:, -1] = as_numbers(x, 1)[:, 0]
        return table

    def fill_tile(self, x: Values, tile: Floats) -> None:
        scales = np.sqrt(0.5) / self._deviations
        constants = -np.log(self._deviations) - LOG_ROOT_TWO_PI
        rows = with_tile(self._table(x), len(tile))
        if not regression.densities(*rows, np.array(self.coefficients), scales, constants, tile):
            self.scored(x)  # which refuses the infinity

    def distribution(self, covariates: Floats) -> Any:
        return scipy.stats.norm(self.means(covariates), np.sqrt(self.variances))

    def sample(self, states: Indices, rng: np.random.Generator, x: Values | None = None) -> Any:
        """Lags before the first step stand at the level that its state would settle at, or else at 0."""
        design = design_matrix(x, self.covariates, len(states))
        if self.lags:
            refuse_values(design, np.isnan(design), "cannot be a regressor when simulating with lags")
        levels = self.intercepts[states] + (design * self.slopes[states, self.lags :]).sum(axis=1)
        pull = 1 - self.slopes[states[:1], : self.lags].sum()
        before = np.full(self.lags, levels[:1].sum() / pull if pull > 1e-3 else 0)
        drawn = np.append(before, levels + rng.standard_normal(len(states)) * self._deviations[states])
        for step, state in enumerate(states if self.lags else ()):
            drawn[step + self.lags] += self.slopes[state, : self.lags] @ drawn[step : step + self.lags][::-1]
        return drawn[self.lags :]

    def statistics(self, x: Values, weights: Floats) -> Triangle:
        self.scored(x)
        return Regression.statistics_of(self, x, block_of(weights, len(x), self.n_states))

    def statistics_of(self, x: Values, weights: Block) -> Triangle:
        tile, size = weights.tile(), len(self._inputs) + 2
        factors = np.zeros((self.n_states, size, size))
        work = scratch("work", (size + 1, regression.STEPS, LANES))
        regression.triangles(
            *with_tile(self._table(x), len(tile)), np.array(self.coefficients), tile, work, factors
        )
        return Triangle(factors)

    def units(self) -> dict[str, Any]:
        return {"coefficients": self._deviations[:, None]}

    def gradient(self, statistics: Triangle) -> Tree:
        sums = np.einsum("kiq,ki->kq", statistics.factors, statistics.factors[..., -1])
        sums /= self._deviations[:, None] ** 2
        variances = (sums[:, -1] - statistics.factors[:, 0, 0] ** 2) / 2
        return {
            "coefficients": sums[:, :-1],
            "variances": variances if self.variances.ndim else variances.sum(),
        }

    @property
    def has_update(self) -> bool:
        return True

    def update(self, statistics: Triangle, settle: Settle) -> Tree:
        steps = statistics.factors[:, 0, 0] ** 2
        designs, residuals = statistics.factors[..., :-1], statistics.factors[..., -1]
        weights = ((steps > UNVISITED) / self._deviations)[:, None]
        changes = settle.least_squares("coefficients", designs * weights[..., None], residuals * weights)
        scatter = np.square(residuals - np.einsum("kiq,kq->ki", designs, changes)).sum(axis=1)
        if not self.variances.ndim:
            scatter, steps = scatter.sum(), steps.sum()
        variances = settle("variances", ratio_or(scatter, steps, self.variances), steps)
        return {"coefficients": self.coefficients + changes, "variances": variances}

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        lags = (f"lag {steps + 1}" for steps in range(self.lags))
        labels = "intercept", *lags, *(f"slope {name}" for name in self.covariates)
        rows = [Quantity(label, values) for label, values in zip(labels, self.coefficients.T, strict=True)]
        return [*rows, Quantity("sd", self._deviations, Link.LOG)]
