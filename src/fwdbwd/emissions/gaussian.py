"""Observations that are normally distributed."""

from typing import Any

import numpy as np

from fwdbwd import checks
from fwdbwd.checks import Floats
from fwdbwd.emissions.base import Family
from fwdbwd.engine.scratch import from_tile, scratch, tile_length, to_tile
from fwdbwd.errors import FwdbwdError
from fwdbwd.kernels import gaussian
from fwdbwd.kernels.simd import LANES
from fwdbwd.results import Path
from fwdbwd.values import Values, as_numbers, refuse_values

_LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)
_ROOT_HALF = np.sqrt(0.5)


def _refuse_infinities(x: Floats) -> None:
    refuse_values(x, np.isinf(x), "is not a finite number")


class _Diagonal:
    """The density when the columns are independent."""

    def __init__(self, means: Floats, variances: Floats) -> None:
        self.means, self.deviations = means, np.sqrt(variances)
        self._scales, self._constants = (
            _ROOT_HALF / self.deviations,
            -np.log(self.deviations) - _LOG_ROOT_TWO_PI,
        )

    def fill(self, x: Floats, tile: Floats) -> None:
        if not gaussian.diagonal(to_tile("x", x, len(tile)), self.means, self._scales, self._constants, tile):
            _refuse_infinities(x)

    def colour(self, states: Path, noise: Floats) -> Floats:
        return noise * self.deviations[states]


class _Full:
    """The density when the columns are correlated."""

    def __init__(self, means: Floats, covariances: Floats) -> None:
        self.means, self.covariances = np.ascontiguousarray(means), covariances
        self._factors = np.linalg.cholesky(covariances)
        self._whiteners = np.ascontiguousarray(np.linalg.inv(self._factors)) * _ROOT_HALF
        self._constants = -(np.log(np.diagonal(self._factors, axis1=1, axis2=2)) + _LOG_ROOT_TWO_PI).sum(
            axis=1
        )

    def _fill_complete(self, x: Floats, tile: Floats) -> Floats:
        work = scratch("work", (x.shape[1], LANES))
        gaussian.full(to_tile("x", x, len(tile)), self.means, self._whiteners, self._constants, tile, work)
        return tile

    def fill(self, x: Floats, tile: Floats) -> None:
        self._fill_complete(x, tile)
        if np.isfinite(x).all():
            return
        _refuse_infinities(x)
        for observed, rows in missing_patterns(x):
            densities = np.zeros((len(rows), len(self.means)))
            if observed.any():
                marginal = _Full(self.means[:, observed], self.covariances[:, observed][:, :, observed])
                part = scratch("marginal", (tile_length(len(rows)), len(self.means), LANES))
                from_tile(marginal._fill_complete(x[rows][:, observed], part), 0, densities)
            tile[rows % len(tile), :, rows // len(tile)] = densities

    def colour(self, states: Path, noise: Floats) -> Floats:
        for state, factor in enumerate(self._factors):
            noise[states == state] @= factor.T
        return noise


def missing_patterns(x: Floats) -> list[tuple[np.ndarray, Path]]:
    """(which columns are observed, the rows like that), for the rows of x with a missing value."""
    missing = np.isnan(x)
    rows = np.flatnonzero(missing.any(axis=1))
    patterns, which, counts = np.unique(missing[rows], axis=0, return_inverse=True, return_counts=True)
    groups = np.split(rows[np.argsort(which.ravel(), kind="stable")], counts.cumsum())
    return list(zip(~patterns, groups, strict=False))


def _checked_covariances(value: Any, n_states: int, n_columns: int) -> Floats:
    matrices = checks.numbers("covariances", value, 2, 3)
    if matrices.shape not in ((n_states, n_columns, n_columns), (n_columns, n_columns)):
        checks.wrong_shape("covariances", matrices.shape, (n_states, n_columns, n_columns), "to match means")
    deviations, mirrored = np.sqrt(abs(np.diagonal(matrices, axis1=-2, axis2=-1))), matrices.swapaxes(-1, -2)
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


class Gaussian(Family):
    """Normal observations. means: (K,) for one column, or (K, D). Give one of:

    variances: shaped like means, for independent columns. (K,) with several columns is one variance
        per state, and a single number is shared by all.
    covariances: (K, D, D), or (D, D) shared by all states.
    """

    family = "gaussian"

    def __init__(self, means: Any, variances: Any = None, covariances: Any = None) -> None:
        self.means = checks.numbers("means", means, 1, 2)
        centres = self.means.reshape(len(self.means), -1).copy()
        self.n_states, self.n_columns = centres.shape
        if (variances is None) == (covariances is None):
            raise FwdbwdError("a Gaussian needs either variances or covariances, and not both")
        self._density: _Diagonal | _Full
        if variances is not None:
            variances = checks.positive("variances", variances, 0, 1, 2)
            if variances.shape not in (centres.shape, centres.shape[:1], ()):
                checks.wrong_shape("variances", variances.shape, self.means.shape, "to match means")
            self._density = _Diagonal(
                centres, np.ones_like(centres) * variances.reshape(*variances.shape[:1], -1)
            )
        else:
            covariances = _checked_covariances(covariances, *centres.shape)
            self._density = _Full(centres, np.ones((self.n_states, 1, 1)) * covariances)
        self.variances, self.covariances = variances, covariances

    def _log_density(self, x: Values) -> Floats:
        tile = scratch("densities", (tile_length(len(x)), self.n_states, LANES))
        self.fill_tile(x, tile)
        return from_tile(tile, 0, np.empty((len(x), self.n_states)))

    def fill_tile(self, x: Values, tile: Floats) -> None:
        self._density.fill(as_numbers(x, self.n_columns), tile)

    def sample(self, states: Path, rng: np.random.Generator) -> Any:
        noise = self._density.colour(states, rng.standard_normal((len(states), self.n_columns)))
        return (self._density.means[states] + noise).reshape(len(states), *self.means.shape[1:])

    def parameters(self) -> dict[str, Any]:
        spread = "variances" if self.covariances is None else "covariances"
        return {"means": self.means, spread: getattr(self, spread)}
