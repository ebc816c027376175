"""Normal observations whose mean depends on covariates, or on the observations before them."""

from collections.abc import Hashable, Iterable
from typing import Any, Literal

import numpy as np
import scipy
from numpy.typing import ArrayLike

from fwdbwd.data.design import design_matrix, unscored_rows
from fwdbwd.data.lags import EVERY
from fwdbwd.data.values import Values, as_numbers
from fwdbwd.data.wanted import Wanted
from fwdbwd.emissions import mean_form  # noqa: F401 (it registers itself)
from fwdbwd.emissions.base import block_of
from fwdbwd.emissions.collapse import Dispersion, deviation_floors
from fwdbwd.emissions.family import Family
from fwdbwd.emissions.guide import Guide, guide_for
from fwdbwd.emissions.linear import LinearModel, Triangle, regression_inputs
from fwdbwd.emissions.mean_form import MeanForm, lagged_covariates
from fwdbwd.emissions.special import LOG_ROOT_TWO_PI
from fwdbwd.emissions.vector_regression import VectorRegression
from fwdbwd.errors import FwdbwdError
from fwdbwd.parameters.declarations import Parameter, Quantity
from fwdbwd.parameters.domains import Link, Positive
from fwdbwd.parameters.part import Tree
from fwdbwd.parameters.settling import Settle, ratio_or
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_MOST_PRODUCTS = 300  # of residuals and regressors, among the features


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

    fill_tile, statistics_of = LinearModel.fill_tile, LinearModel.statistics_of  # they agree with log_pdf

    def distribution(self, covariates: Floats) -> Any:
        return scipy.stats.norm(self.means(covariates), np.sqrt(self.variances))

    def statistics(self, x: Values, weights: Floats) -> Triangle:
        self.scored(x)
        return LinearModel.statistics_of(self, x, block_of(weights, len(x), self.n_states))

    def spread_gradient(self, scatter: Floats, steps: Floats) -> Tree:
        slopes = (scatter.ravel() / self.variances - steps) / 2
        return {"variances": slopes if self.variances.ndim else slopes.sum()}

    def conjugate_prior(self, name: str) -> str | None:
        return "invgamma" if name == "variances" else None

    def spread_update(self, scatter: Floats, steps: Floats, settle: Settle) -> Tree:
        sums = scatter.ravel()
        if not self.variances.ndim:
            sums, steps = sums.sum(), steps.sum()
        return {"variances": settle("variances", ratio_or(sums, steps, self.variances), steps)}

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        return [*self.coefficient_rows(names), Quantity("sd", self.noise_factors.ravel(), Link.LOG)]


class _RegressionGuide(Guide, family=LinearModel):
    blur = 1e-9

    def __init__(self, emission: LinearModel, sample: Values) -> None:
        super().__init__(emission, sample)
        regressors = design_matrix(sample, emission.inputs, len(sample))
        regressors = regressors[np.isfinite(regressors).all(axis=1)]
        self._centre = regressors.sum(axis=0) / max(len(regressors), 1)
        floors = deviation_floors(as_numbers(sample, emission.n_columns), emission.n_columns > 1)
        self._least = floors / 100  # residuals can be far finer than the values
        if isinstance(emission, Regression):
            self.floors["variances",] = self._least[0] ** 2
        else:
            self.floors["covariances",] = self._least**2

    @classmethod
    def wanted(cls, family: Any, **options: Any) -> Wanted:
        checks.one_of("form", options.get("form", "intercept"), "intercept", "mean")
        covariates = checks.column_names("covariates", options.get("covariates", ()))
        inputs = regression_inputs(covariates, options.get("lags", 0), [EVERY])
        if options.get("form") == "mean":
            inputs += lagged_covariates(covariates, options.get("lags", 0))
        return Wanted(inputs=inputs)

    @classmethod
    def template(
        cls,
        family: Any,
        x: Values,
        n_states: int,
        *,
        covariates: Any = (),
        lags: int = 0,
        form: str = "intercept",
        shared_variance: bool = False,
    ) -> Any:
        size = as_numbers(x, None).shape[1]
        slopes = np.zeros((n_states, size, len(regression_inputs(covariates, lags, range(size)))))
        spreads = np.ones(() if shared_variance else n_states)
        if size > 1 or family is VectorRegression:
            empty: LinearModel = VectorRegression(
                np.zeros((n_states, size)), slopes, np.multiply.outer(spreads, np.eye(size)), covariates, lags
            )
        else:
            empty = family(np.zeros(n_states), slopes[:, 0], spreads, covariates, lags)
        empty.evidence(x)
        if unscored_rows(x, empty.inputs).all():
            raise FwdbwdError(
                "no step has its observation and all its regressors, so there is nothing to learn from"
            )
        weights = np.ones((len(x), n_states))
        rng = np.random.default_rng(0)
        fitted = cls(empty, x).started(x, weights, rng)
        return (
            fitted
            if form == "intercept" or not lags
            else guide_for(MeanForm(fitted), x).started(x, weights, rng)
        )

    def features(self, x: Values) -> Floats:
        """Residuals of the template's one regression, their products with the regressors, and the values."""
        values = as_numbers(x, self.emission.n_columns)
        regressors = design_matrix(x, self.emission.inputs, len(x))
        own = self.emission.matrices[0]
        residuals = (
            values
            - own[:, 0]
            - np.einsum("np,dp->nd", np.nan_to_num(regressors, nan=np.nan, posinf=np.nan), own[:, 1:])
        )
        products = (residuals[:, None] * (regressors - self._centre)[..., None]).reshape(len(x), -1)
        return np.hstack([residuals, products[:, :_MOST_PRODUCTS], values])

    def dispersions(self, emission: LinearModel) -> list[Dispersion]:
        more = {"narrowest": emission.noise_factors.diagonal(0, 1, 2), "n_regressors": len(emission.inputs)}
        return [Dispersion.of(self.sort_keys(emission), emission.deviations, self._least, **more)]

    def sort_keys(self, emission: LinearModel) -> Floats:
        return np.asarray(emission.matrices @ np.append(1, self._centre))
