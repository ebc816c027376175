"""Normal observations whose mean depends on covariates, or on the observations before them."""

from collections.abc import Hashable, Iterable
from typing import Any, Literal

import numpy as np
import scipy
from numpy.typing import ArrayLike

from fwdbwd.data.values import Values
from fwdbwd.emissions import mean_form  # noqa: F401 (it registers itself)
from fwdbwd.emissions.base import block_of
from fwdbwd.emissions.family import Family
from fwdbwd.emissions.linear import LinearModel, Squares, Triangle, triangles
from fwdbwd.emissions.special import LOG_ROOT_TWO_PI
from fwdbwd.engine.blocks import Block
from fwdbwd.engine.scratch import with_tile
from fwdbwd.kernels import regression
from fwdbwd.parameters.declarations import Parameter, Quantity
from fwdbwd.parameters.domains import Link, Positive
from fwdbwd.parameters.part import Tree
from fwdbwd.parameters.settling import Settle, ratio_or
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats


class Regression(LinearModel, Family, name="regression"):
    """Normal observations whose mean is linear in earlier observations and in covariates.

    The data are one column of real numbers, in a table with the covariates if there are any. The mean in
    state k is `intercepts[k] + slopes[k] @ regressors`, where the regressors are the last `lags` observations
    and then the P covariates. A step with a missing regressor, such as each of a sequence's first `lags`
    steps, is conditioned on and not scored.

    For a fit, `Regression.using(...)` takes `covariates` (names or a formula), `lags`, `form`, and
    `shared_variance=True` for one variance in all states. On several columns, the fit is a
    `VectorRegression`.

    Args:
        intercepts: (K,), the mean of each state when every regressor is 0.
        slopes: (K, lags + P), with the latest observation first. (K,) will do for one regressor.
        variances: (K,), the variance of the noise in each state, or one number for all.
        covariates: The names of P columns of the data. By default, there are none.
        lags: How many earlier observations the mean depends on.
        form: "intercept" for the model above. "mean" makes a `MeanForm`, in which the intercepts are the
            states' means.

    Examples:
        >>> family = fb.Regression(intercepts=[0, 5], slopes=[[0.5], [-0.5]], variances=0.1, lags=1)
        >>> x = fb.HMM([1, 0], [[0.9, 0.1], [0.1, 0.9]], family).simulate(500, seed=0).observations
        >>> fit = fb.fit(x, 2, fb.Regression.using(lags=1), n_starts=4)
        >>> fit.model.emission.slopes.round(1).tolist()
        [[0.5], [-0.5]]
    """

    def __init__(
        self,
        intercepts: ArrayLike,
        slopes: ArrayLike,
        variances: ArrayLike,
        covariates: Iterable[Hashable] = (),
        lags: int = 0,
        *,
        form: Literal["intercept", "mean"] = "intercept",
    ) -> None:
        levels = checks.numbers("intercepts", [intercepts] if np.isscalar(intercepts) else intercepts, 1)
        self._hold(levels, slopes, covariates, lags)
        self.variances = checks.positive("variances", variances, 0, 1)
        if self.variances.shape not in ((), levels.shape):
            checks.wrong_shape("variances", self.variances.shape, levels.shape, "or one number")

    @property
    def noise_factors(self) -> Floats:
        return np.sqrt(self.variances + np.zeros(self.n_states))[:, None, None]

    def arguments(self) -> dict[str, Any]:
        return {
            name: getattr(self, name) for name in ("covariates", "lags", "intercepts", "slopes", "variances")
        }

    def parameters(self) -> dict[str, Parameter]:
        return super().parameters() | {
            "variances": Parameter(Positive(), self.variances.ndim, value=self.variances)
        }

    def means(self, regressors: Floats) -> Floats:
        """(n, K), for (n, lags + P) regressors."""
        return np.asarray(self.intercepts + np.einsum("np,kp->nk", regressors, self.slopes))

    def log_pdf(self, x: Floats, covariates: Floats) -> Floats:
        squares = (x - self.means(covariates)) ** 2 / self.variances
        return np.asarray(np.fmax(-(squares + np.log(self.variances)) / 2 - LOG_ROOT_TWO_PI, -np.inf))

    def fill_tile(self, x: Values, tile: Floats) -> None:
        deviations = self.noise_factors.ravel()
        constants = -np.log(deviations) - LOG_ROOT_TWO_PI
        rows = with_tile(self._table(x), len(tile))
        if not regression.densities(
            *rows, np.array(self.coefficients), np.sqrt(0.5) / deviations, constants, tile
        ):
            self.scored(x)  # which refuses the infinity

    def distribution(self, covariates: Floats) -> Any:
        return scipy.stats.norm(self.means(covariates), np.sqrt(self.variances))

    def statistics(self, x: Values, weights: Floats) -> Triangle:
        self.scored(x)
        return Regression.statistics_of(self, x, block_of(weights, len(x), self.n_states))

    def statistics_of(self, x: Values, weights: Block) -> Triangle:
        return triangles(self._table(x), self.coefficients, weights)

    def squares(self, statistics: Triangle) -> Squares:
        return Squares(statistics.factors[..., :-1], statistics.factors[..., -1:])

    def spread_gradient(self, scatter: Floats, steps: Floats) -> Tree:
        slopes = (scatter.ravel() / self.variances - steps) / 2
        return {"variances": slopes if self.variances.ndim else slopes.sum()}

    def spread_update(self, scatter: Floats, steps: Floats, settle: Settle) -> Tree:
        sums = scatter.ravel()
        if not self.variances.ndim:
            sums, steps = sums.sum(), steps.sum()
        return {"variances": settle("variances", ratio_or(sums, steps, self.variances), steps)}

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        return [*self.coefficient_rows(names), Quantity("sd", self.noise_factors.ravel(), Link.LOG)]
