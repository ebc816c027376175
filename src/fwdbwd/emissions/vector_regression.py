"""Several correlated columns whose means depend on covariates, or on the rows before them: a VAR."""

from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any, Literal

import numpy as np
import scipy
from numpy.typing import ArrayLike

from fwdbwd.data.design import design_matrix
from fwdbwd.data.values import Values
from fwdbwd.emissions import mean_form  # noqa: F401 (it registers itself)
from fwdbwd.emissions.base import block_of
from fwdbwd.emissions.gaussian import Gaussian, fitted_covariances
from fwdbwd.emissions.laws import Law, ScipyLaw
from fwdbwd.emissions.linear import LinearModel, Triangle
from fwdbwd.engine.scratch import from_tile, scratch, tile_length
from fwdbwd.kernels.simd import LANES
from fwdbwd.parameters.declarations import Parameter, Quantity
from fwdbwd.parameters.domains import Definite
from fwdbwd.parameters.part import Tree
from fwdbwd.parameters.settling import Settle
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats


class VectorRegression(LinearModel, name="vector-regression"):
    """Several correlated columns whose means are linear in earlier rows and in covariates.

    With lags, this is a vector autoregression. The data are D columns of real numbers, in a table with the
    covariates if there are any. A row that lacks any value or regressor is conditioned on and not scored.

    A fit of `Regression.using(...)` to several columns gives this family, and the options are the same.

    Args:
        intercepts: (K, D), the means of each state when every regressor is 0.
        slopes: (K, D, lags * D + P). Each column has slopes on all columns of the latest row, then on those
            of the row before it, and so on, and then on the covariates.
        covariances: (K, D, D), the covariance of the noise in each state, or (D, D) for all states.
        covariates: The names of P columns of the data. By default, there are none.
        lags: How many earlier rows the means depend on.
        form: "intercept" for the model above. "mean" makes a `MeanForm`, in which the intercepts are the
            states' means.

    Examples:
        >>> slopes = [[[0.5, 0], [0, 0.5]], [[0, 0.2], [0.2, 0]]]
        >>> family = fb.VectorRegression([[0, 0], [4, 4]], slopes, covariances=np.eye(2), lags=1)
        >>> hmm = fb.HMM([1, 0], [[0.9, 0.1], [0.1, 0.9]], family)
        >>> hmm.viterbi([[0.1, 0.3], [0.2, -0.1], [4.2, 3.9], [4.7, 5.0]]).path.tolist()
        [0, 0, 1, 1]
    """

    def __init__(
        self,
        intercepts: ArrayLike,
        slopes: ArrayLike,
        covariances: ArrayLike,
        covariates: Iterable[Hashable] = (),
        lags: int = 0,
        *,
        form: Literal["intercept", "mean"] = "intercept",
    ) -> None:
        self._hold(checks.numbers("intercepts", intercepts, 2), slopes, covariates, lags)
        self.covariances: Floats = Gaussian(self.intercepts, covariances=covariances).covariances

    @cached_property
    def noise_factors(self) -> Floats:
        return np.asarray(np.linalg.cholesky(self.covariances) * np.ones((self.n_states, 1, 1)))

    def arguments(self) -> dict[str, Any]:
        return {
            name: getattr(self, name)
            for name in ("covariates", "lags", "intercepts", "slopes", "covariances")
        }

    def parameters(self) -> dict[str, Parameter]:
        return super().parameters() | {
            "covariances": Parameter(Definite(), self.covariances.ndim - 2, value=self.covariances)
        }

    def means(self, regressors: Floats) -> Floats:
        """(n, K, D), for (n, inputs) regressors."""
        return np.asarray(self.intercepts + np.einsum("np,kdp->nkd", regressors, self.slopes))

    fill_tile, statistics_of = LinearModel.fill_tile, LinearModel.statistics_of

    def evidence(self, x: Values) -> Floats:
        tile = scratch("densities", (tile_length(len(x)), self.n_states, LANES))
        LinearModel.fill_tile(self, x, tile)
        return from_tile(tile, 0, np.empty((len(x), self.n_states)))

    def laws(self, x: Values | None) -> list[Law | None]:
        means = self.means(design_matrix(x, self.inputs, 1 if x is None else len(x)))
        return [
            ScipyLaw(scipy.stats.norm(means[..., d], self.deviations[:, d])) for d in range(self.n_columns)
        ]

    def statistics(self, x: Values, weights: Floats) -> Triangle:
        return LinearModel.statistics_of(self, x, block_of(weights, len(x), self.n_states))

    def spread_gradient(self, scatter: Floats, steps: Floats) -> Tree:
        precisions = np.linalg.inv(self.covariances)
        slopes = (precisions @ scatter @ precisions - steps[:, None, None] * precisions) / 2
        return {"covariances": slopes.sum(axis=0) if self.covariances.ndim == 2 else slopes}

    def spread_update(self, scatter: Floats, steps: Floats, settle: Settle) -> Tree:
        return fitted_covariances(self.covariances, scatter, steps[:, None, None], settle)

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        noise = Gaussian(self.intercepts, covariances=self.covariances).quantities(names)
        return [*self.coefficient_rows(names), *noise[self.n_columns :]]
