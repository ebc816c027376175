"""Covariances: the shapes in which they are set, and updates that stay clear of collapse."""

from typing import Any

import numpy as np

from fwdbwd.emissions.gaussian import Gaussian
from fwdbwd.errors import FwdbwdError
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

MATRIX_TYPES = "full", "tied"
_RIDGE = 1e-7  # relative to the variances
_COLLAPSE = 1e-14  # a variance that shrinks to this share of itself in one update
_ROUNDING = 1e-13  # a deviation this small beside its mean
_SINGULAR = 1e-10  # an eigenvalue of the correlations; below it, rounding shows in the likelihood


def _from_matrices(matrices: Floats, kind: str, n_states: int) -> Floats:
    size = matrices.shape[-1]
    if kind == "spherical" and len(matrices) == n_states * size:
        matrices = matrices[::size]  # hmmlearn repeats each one per feature
    if len(matrices) != n_states or matrices.shape[1] != size:
        checks.wrong_shape("covars_", matrices.shape, (n_states, size, size), "for n_components")
    if kind == "tied":
        if (matrices != matrices[0]).any():
            raise FwdbwdError("tied covars_ must be the same for all states")
        return np.array(matrices[0])
    if kind == "full":
        return matrices
    checks.require(f"{kind} covars_", matrices, (matrices == 0) | np.eye(size, dtype=bool), "0")
    return np.diagonal(matrices, 0, 1, 2).copy()


def in_own_shape(value: Any, kind: str, n_states: int) -> Floats:
    """A GaussianHMM's covars_, given in the shape of its type or as a matrix for each state."""
    name = f"{kind} covars_"
    covars = checks.numbers(name, value, *{"spherical": (1, 2, 3), "full": (3,)}.get(kind, (2, 3)))
    if covars.ndim == 3:
        covars = _from_matrices(covars, kind, n_states)
    if kind in MATRIX_TYPES:
        Gaussian(np.zeros((n_states, covars.shape[-1])), covariances=covars)  # refuses what is not definite
        return covars
    if len(covars) != n_states:
        checks.wrong_shape(name, covars.shape, (n_states, *covars.shape[1:]), "for n_components")
    return checks.positive(name, covars, 1, 2)


def usable_variances(fitted: Floats, previous: Floats, sizes: Floats) -> Floats:
    """A variance that has collapsed stays as it was. sizes: those of the means."""
    return np.where(fitted > np.maximum(_COLLAPSE * previous, (_ROUNDING * sizes) ** 2), fitted, previous)


def _flat_directions(matrices: Floats) -> np.ndarray:
    deviations = np.sqrt(abs(np.diagonal(matrices, 0, -2, -1)))
    correlations = matrices / deviations[..., :, None] / deviations[..., None, :]
    return np.asarray((np.linalg.eigvalsh(correlations) < _SINGULAR).sum(axis=-1))


def _misfit(matrix: Floats, fitted: Floats) -> float:
    """What the M-step minimises. The likelihood cannot fall unless this rises."""
    return float(np.linalg.slogdet(matrix)[1] + np.linalg.solve(matrix, fitted).trace())


def _held_where_flat(matrix: Floats, previous: Floats) -> Floats:
    """The matrix, with the spread that it had before along each direction in which it has none."""
    factor = np.linalg.cholesky(previous)
    whitener = np.linalg.inv(factor)
    ratios, axes = np.linalg.eigh(whitener @ matrix @ whitener.T)
    ratios[: _flat_directions(matrix)] = 1
    axes = factor @ axes
    return np.asarray((axes * ratios) @ axes.T)


def usable_matrices(fitted: Floats, previous: Floats, sizes: Floats) -> Floats:
    """The fitted matrices. One that has collapsed is mended, but never so as to fit worse than before."""
    identity = np.eye(fitted.shape[-1])
    found = np.diagonal(fitted, 0, -2, -1)
    variances = usable_variances(found, np.diagonal(previous, 0, -2, -1), sizes)
    matrices = np.where(identity, variances[..., None], fitted)
    flat = _flat_directions(matrices) > 0
    # One ridge for all states, so that it favours none.
    ridge = _RIDGE * identity * variances.reshape(-1, len(identity)).max(axis=0)
    for index in map(tuple, np.argwhere(flat | (variances != found).any(axis=-1))):
        matrix = matrices[index].copy()
        repairs = [matrix + ridge, _held_where_flat(matrix, previous[index])] if flat[index] else [matrix]
        before = _misfit(previous[index], fitted[index])
        sound = (m for m in repairs if not _flat_directions(m) and _misfit(m, fitted[index]) <= before)
        matrices[index] = next(sound, previous[index])
    return matrices
