"""Observations that are normally distributed."""

from collections.abc import Collection
from itertools import combinations
from typing import Any, Self

import numpy as np

from fwdbwd.data.values import Values, as_numbers, as_values, refuse_infinities, refuse_values
from fwdbwd.emissions.base import UNVISITED, Family, Spike, labelled_rows, ratio_or
from fwdbwd.emissions.collapse import deviation_floors
from fwdbwd.emissions.laws import Law, ScipyLaw
from fwdbwd.emissions.normal_forms import Diagonal, Full, Moments, safe_covariances
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.results import Path
from fwdbwd.parameters.domains import Definite, Domain, Positive, Real
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

COVARIANCE_KINDS = "diagonal", "full", "spherical", "tied"


def _checked_covariances(value: Any, n_states: int, n_columns: int) -> Floats:
    matrices = checks.numbers("covariances", value, 2, 3)
    if matrices.shape not in ((n_states, n_columns, n_columns), (n_columns, n_columns)):
        checks.wrong_shape("covariances", matrices.shape, (n_states, n_columns, n_columns), "to match means")
    deviations, mirrored = np.sqrt(abs(np.diagonal(matrices, axis1=-2, axis2=-1))), matrices.mT
    symmetric = abs(matrices - mirrored) <= 1e-6 * deviations[..., None] * deviations[..., None, :]
    checks.require("covariances", matrices, symmetric, "equal to its mirror image across the diagonal")
    matrices = np.where(matrices == mirrored, matrices, matrices / 2 + mirrored / 2)
    for index in np.ndindex(matrices.shape[:-2]):
        try:
            # A pivot that is all rounding error means that the matrix is singular.
            definite = all(np.diag(np.linalg.cholesky(matrices[index])) > 1e-7 * deviations[index])
        except np.linalg.LinAlgError:
            definite = False
        if not definite:
            matrix = checks.show(matrices[index].tolist())
            raise FwdbwdError(f"{checks.place('covariances', index)} is not positive definite: {matrix}")
    return matrices


def _refuse_extremes(x: Floats) -> None:
    refuse_infinities(x)
    refuse_values(x, abs(x) > 1e145, "is too large to be squared and summed; rescale the data")
    tiny = np.fmax.reduce(abs(x), axis=0, initial=0) < 1e-140
    refuse_values(x, tiny & (abs(x) > 0), "and the rest are too small to be squared; rescale the data")


class Gaussian(Family):
    """Normal observations. means: (K,) for one column, or (K, D). Give one of:

    variances: shaped like means, for independent columns. (K,) with several columns is one variance
        per state (spherical), and a single number is shared by all.
    covariances: (K, D, D), or (D, D) shared by all states (tied).

    To fit, the option is covariance="diagonal", "full", "spherical" or "tied".
    """

    family = "gaussian"
    learnt = "means", "variances", "covariances"
    _start_blur = 0.0

    def __init__(self, means: Any, variances: Any = None, covariances: Any = None) -> None:
        self.means = checks.numbers("means", means, 1, 2)
        centres = self.means.reshape(len(self.means), -1).copy()
        self.n_states, self.n_columns = centres.shape
        if (variances is None) == (covariances is None):
            raise FwdbwdError("a Gaussian needs either variances or covariances, and not both")
        self._form: Diagonal | Full
        if variances is not None:
            variances = checks.positive("variances", variances, 0, 1, 2)
            if variances.shape not in (centres.shape, centres.shape[:1], ()):
                checks.wrong_shape("variances", variances.shape, self.means.shape, "to match means")
            self._form = Diagonal(
                centres, np.ones_like(centres) * variances.reshape(*variances.shape[:1], -1)
            )
        else:
            covariances = _checked_covariances(covariances, *centres.shape)
            self._form = Full(centres, np.ones((self.n_states, 1, 1)) * covariances)
        self.variances, self.covariances = variances, covariances
        self._floors = np.full(self.n_columns, 1e-150)

    def _log_density(self, x: Values) -> Floats:
        return self._form.rows(as_numbers(x, self.n_columns))

    def fill_tile(self, x: Values, tile: Floats) -> None:
        self._form.fill(as_numbers(x, self.n_columns), tile)

    def sample(self, states: Path, rng: np.random.Generator) -> Any:
        noise = self._form.colour(states, rng.standard_normal((len(states), self.n_columns)))
        return (self._form.means[states] + noise).reshape(len(states), *self.means.shape[1:])

    def laws(self, x: Values | None) -> list[Law | None]:
        return [
            ScipyLaw("norm", *pair) for pair in zip(self._form.means.T, self._form.deviations.T, strict=True)
        ]

    def parameters(self) -> dict[str, Any]:
        spread = "variances" if self.covariances is None else "covariances"
        return {"means": self.means, spread: getattr(self, spread)}

    @property
    def parameter_counts(self) -> dict[str, int]:
        counts = super().parameter_counts
        if self.covariances is not None:
            counts["covariances"] = counts["covariances"] * (self.n_columns + 1) // (2 * self.n_columns)
        return counts

    def statistics(self, x: Any, weights: Floats) -> Moments:
        numbers = as_numbers(as_values(x), self.n_columns)
        return self._form.moments(numbers, checks.weights(weights, len(numbers), self.n_states))

    def _fitted_variances(self, scatter: Floats, counts: Floats) -> Floats:
        shared = tuple(range(self.variances.ndim, 2))
        floors = self._floors if self.variances.ndim == 2 else self._floors.min()
        fitted = ratio_or(scatter.sum(shared), counts.sum(shared), self.variances)
        return np.asarray(np.maximum(fitted, np.minimum(floors**2, self.variances)))

    def _fitted_covariances(self, scatter: Floats, counts: Floats) -> Floats:
        shared = (0,) if self.covariances.ndim == 2 else ()
        fitted = ratio_or(scatter.sum(shared), counts[..., None].sum(shared), self.covariances)
        return safe_covariances(fitted, self.covariances, self._floors)

    def domains(self) -> dict[Any, Domain]:
        means = Real(self.means, self._form.deviations.reshape(self.means.shape))
        if self.covariances is not None:
            return {"means": means, "covariances": Definite(self.covariances)}
        floors = self._floors if self.variances.ndim == 2 else self._floors.min()
        return {"means": means, "variances": Positive(self.variances, floors**2)}

    def gradient(self, statistics: Moments) -> dict[Any, Floats]:
        counts, first, second = statistics
        if isinstance(self._form, Diagonal):
            precisions = self._form.deviations**-2
            spread = ((second * precisions - counts) / 2).sum(tuple(range(self.variances.ndim, 2)))
            return {"means": (first * precisions).reshape(self.means.shape), "variances": spread}
        precisions = np.linalg.inv(self._form.covariances)
        spread = (precisions @ second @ precisions - counts[..., None] * precisions) / 2
        means = (precisions @ first[..., None]).reshape(self.means.shape)
        return {"means": means, "covariances": spread.sum(axis=0) if self.covariances.ndim == 2 else spread}

    def refit(self, statistics: Moments, fixed: Collection[str] = ()) -> Self:
        counts, first, second = statistics
        shifts = first / np.where(counts > UNVISITED, counts, np.inf) * ("means" not in fixed)
        changes = {"means": self.means + shifts.reshape(self.means.shape)}
        if self.variances is not None and "variances" not in fixed:
            changes["variances"] = self._fitted_variances(second - first * shifts, counts)
        if self.covariances is not None and "covariances" not in fixed:
            changes["covariances"] = self._fitted_covariances(
                second - first[..., None] * shifts[:, None], counts
            )
        return self._with(**changes)

    def _with(self, **changes: Any) -> Self:
        changed = super()._with(**changes)
        changed._floors[:] = self._floors
        return changed

    def guarded(self, sample: Values) -> Self:
        _refuse_extremes(as_numbers(sample, self.n_columns))
        guarded = self._with()
        guarded._floors[:] = deviation_floors(
            as_numbers(sample, self.n_columns), self.covariances is not None
        )
        return guarded

    @classmethod
    def blank(cls, x: Values, n_states: int, *, covariance: str = "diagonal") -> "Gaussian":
        checks.one_of("covariance", covariance, *COVARIANCE_KINDS)
        numbers = as_numbers(x, None)
        _refuse_extremes(numbers)
        known = np.ma.masked_invalid(numbers)
        means = np.tile(known.mean(axis=0).filled(0), (n_states, 1))
        variances = np.maximum(known.var(axis=0).filled(1), deviation_floors(numbers) ** 2)
        per_state = np.tile(variances, (n_states, 1))
        if covariance == "full":
            blank = cls(means, covariances=per_state[:, None] * np.eye(len(variances)))
        elif len(variances) == 1:
            blank = cls(means[:, 0], variances[0] if covariance == "tied" else per_state[:, 0])
        elif covariance == "tied":
            blank = cls(means, covariances=np.diag(variances))
        else:
            blank = cls(means, per_state if covariance == "diagonal" else per_state.mean(axis=1))
        return blank.guarded(x)

    def spikes(self, occupancy: Floats) -> list[Spike]:
        shared = self.variances is not None and self.variances.ndim < 2
        return self._form.spikes(
            np.full_like(self._floors, self._floors.min()) if shared else self._floors, occupancy
        )

    def sort_keys(self) -> Floats:
        return np.hstack([self._form.means, self._form.deviations])

    def reordered(self, order: Path) -> Self:
        per_state = {"means": 1, "variances": 1, "covariances": 3}
        given = self.parameters().items()
        return self._with(**{name: value[order] for name, value in given if value.ndim >= per_state[name]})

    def describe(self, columns: tuple[Any, ...] | None) -> dict[str, Floats]:
        form, names = self._form, columns or range(1, self.n_columns + 1)
        rows = labelled_rows("mean", form.means, columns) | labelled_rows("sd", form.deviations, columns)
        if isinstance(form, Full):
            for i, j in combinations(range(self.n_columns), 2):
                correlations = form.covariances[:, i, j] / form.deviations[:, i] / form.deviations[:, j]
                rows[f"correlation {names[i]}, {names[j]}"] = correlations
        return rows
