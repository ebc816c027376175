"""Transition probabilities that depend on covariates."""

from typing import Any

import numpy as np

from fwdbwd.data.covariates import extra_columns
from fwdbwd.data.values import Values, as_numbers, as_values
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats


class LogitTransition(checks.Immutable):
    """The odds of moving from i to j at a step are exp(intercepts[i, j] + slopes[i, j] @ its covariates).

    intercepts: (K, K). slopes: (K, K, P), or (K, K) for one covariate. A fit leaves the diagonals at 0.
    covariates: the names of P columns of the data.
    """

    def __init__(self, intercepts: Any, slopes: Any, covariates: Any) -> None:
        self.covariates = checks.column_names("covariates", covariates)
        self.intercepts = checks.numbers("intercepts", intercepts, 2)
        self.slopes = np.atleast_3d(checks.numbers("slopes", slopes, 2, 3))
        size = len(self.intercepts)
        if self.intercepts.shape != (size, size):
            checks.wrong_shape("intercepts", self.intercepts.shape, "square", "with a row for each state")
        if self.slopes.shape != (size, size, len(self.covariates)):
            checks.wrong_shape(
                "slopes", self.slopes.shape, (size, size, len(self.covariates)), "to match the rest"
            )

    @property
    def coefficients(self) -> Floats:
        """(K, K, 1 + P): the intercepts, then the slopes."""
        return np.dstack([self.intercepts, self.slopes])

    def with_coefficients(self, coefficients: Floats) -> "LogitTransition":
        return LogitTransition(coefficients[..., 0], coefficients[..., 1:], self.covariates)

    def read(self, x: Values, unused: Any = ()) -> Floats:
        """The covariates of x, (n, P). The unused rows open a sequence, and so may lack them."""
        values = np.array(as_numbers(extra_columns(x, self.covariates), len(self.covariates)))
        values[np.asarray(unused, np.intp)] = 0
        for step, column in np.argwhere(~(abs(values) < 1e150))[:1]:
            name = checks.show(self.covariates[column])
            raise StepError(
                f"the covariate {name} is {values[step, column]}; a transition needs a number", step
            )
        return values

    def log_matrices(self, values: Floats) -> Floats:
        """(n, K, K) log-probabilities for (n, P) covariates."""
        logits = self.intercepts[..., None] + np.einsum(
            "ijp,pn->ijn", self.slopes, np.ascontiguousarray(values.T)
        )
        if not np.isfinite(logits).all():
            raise FwdbwdError("the slopes times the covariates overflow; rescale them")
        logits -= logits.max(axis=1, keepdims=True)
        with np.errstate(under="ignore"):
            logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
        return np.asarray(np.moveaxis(logits, 2, 0))

    def at(self, covariates: Any) -> Floats:
        """The matrix for each row of a table or dict of covariates: (n, K, K)."""
        return np.asarray(np.exp(self.log_matrices(self.read(as_values(covariates)))))

    def parameters(self) -> dict[str, Any]:
        return {"covariates": self.covariates, "intercepts": self.intercepts, "slopes": self.slopes}

    def __repr__(self) -> str:
        return f"<LogitTransition: {len(self.intercepts)} states, on {checks.show(list(self.covariates))}>"
