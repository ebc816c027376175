"""Guides for regressions: on one column or several, and in either form."""

from typing import Any

import numpy as np

from fwdbwd.data.design import design_matrix, unscored_rows
from fwdbwd.data.lags import EVERY
from fwdbwd.data.values import Values, as_numbers
from fwdbwd.data.wanted import Wanted
from fwdbwd.emissions.collapse import Dispersion, deviation_floors
from fwdbwd.emissions.guide import Guide
from fwdbwd.emissions.linear import LinearModel, regression_inputs
from fwdbwd.emissions.mean_form import MeanForm, lagged_covariates
from fwdbwd.emissions.regression import Regression
from fwdbwd.emissions.vector_regression import VectorRegression
from fwdbwd.errors import FwdbwdError
from fwdbwd.parameters.coordinates import whitening
from fwdbwd.parameters.settling import ratio_or
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_MOST_PRODUCTS = 12  # of residuals and regressors, among the features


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
            else _MeanFormGuide(MeanForm(fitted), x).started(x, weights, rng)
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


class _MeanFormGuide(Guide, family=MeanForm):
    def __init__(self, emission: MeanForm, sample: Values) -> None:
        super().__init__(emission, sample)
        base = emission.base
        self._plain = _RegressionGuide(base, sample)
        self.floors = {("base", *key): floor for key, floor in self._plain.floors.items()}
        self._n_lags = base.lags * base.n_columns
        design = design_matrix(sample, base.inputs, len(sample))
        self._centre = np.ma.masked_invalid(design[:, self._n_lags :]).mean(axis=0).filled(0)
        # A lag is measured from its mean already, so its slope leaves the level alone.
        lags = np.arange(1, 1 + self._n_lags)
        others = np.delete(np.arange(1 + design.shape[1]), lags)
        basis = np.zeros((1 + design.shape[1],) * 2)
        basis[np.ix_(lags, lags)] = whitening(design[:, : self._n_lags])[1:, 1:]
        basis[np.ix_(others, others)] = whitening(design[:, self._n_lags :])
        self.bases = {("base", "coefficients"): basis}

    def features(self, x: Values) -> Floats:
        values = as_numbers(x, self.emission.n_columns)
        base = self.emission.base
        latest = design_matrix(x, base.inputs[: base.n_columns], len(x))
        return np.hstack([values, abs(values - latest)])

    def started(self, x: Values, weights: Floats, rng: np.random.Generator) -> Any:
        """The slopes of the intercept form, and each state's mean."""
        plain = self._plain.started(x, weights, rng)
        matrices = plain.matrices.copy()
        covariates = design_matrix(x, plain.covariates, len(x))
        levels = as_numbers(x, plain.n_columns)[:, None] - np.einsum(
            "np,kdp->nkd", covariates, matrices[..., 1 + self._n_lags :]
        )
        counted = (weights[..., None] + 1e-9) * np.isfinite(levels)
        matrices[..., 0] = ratio_or(
            (counted * np.nan_to_num(levels)).sum(axis=0), counted.sum(axis=0), matrices[..., 0]
        )
        return MeanForm(plain.with_values({"coefficients": matrices.reshape(plain.coefficients.shape)}))

    def dispersions(self, emission: MeanForm) -> list[Dispersion]:
        return self._plain.dispersions(emission.base)

    def sort_keys(self, emission: MeanForm) -> Floats:
        matrices = emission.base.matrices
        return np.asarray(matrices[..., 0] + matrices[..., 1 + self._n_lags :] @ self._centre)
