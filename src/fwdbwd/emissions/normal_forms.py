"""The arithmetic of normal distributions with independent columns, and with correlated ones."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fwdbwd.data.values import refuse_infinities
from fwdbwd.emissions.special import LOG_ROOT_TWO_PI
from fwdbwd.engine.blocks import Block
from fwdbwd.engine.scratch import flat, from_tile, scratch, tile_length, with_tile
from fwdbwd.kernels import gaussian
from fwdbwd.kernels.simd import LANES
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats

_ROOT_HALF = np.sqrt(0.5)
LEAST_CORRELATION_EIGENVALUE = 1e-12  # a last resort, for a state far wider than the floors foresaw


class Moments(NamedTuple):
    """Weighted sums of 1, x - mean and its square. Centring keeps them precise at any offset."""

    counts: Floats  # (K, D)
    first: Floats  # (K, D)
    second: Floats  # (K, D), or (K, D, D) for correlated columns


class Diagonal:
    def __init__(self, means: Floats, variances: Floats) -> None:
        self.means, self.deviations = means, np.sqrt(variances)

    @cached_property
    def _terms(self) -> Floats:
        return np.array(
            [self.means, _ROOT_HALF / self.deviations, -np.log(self.deviations) - LOG_ROOT_TWO_PI]
        )

    def fill(self, x: Floats, tile: Floats) -> None:
        if not gaussian.diagonal(*with_tile(x, len(tile)), self._terms, tile):
            refuse_infinities(x)

    def rows(self, x: Floats) -> Floats:
        rows = np.empty((len(x), len(self.means)))
        if len(x) > 4 * LANES:
            tile = scratch("densities", (tile_length(len(x)), len(self.means), LANES))
            self.fill(x, tile)
            return from_tile(tile, 0, rows)
        if not gaussian.diagonal_rows(flat(x), self._terms, rows):
            refuse_infinities(x)
        return rows

    def colour(self, states: Indices, noise: Floats) -> Floats:
        return noise * self.deviations[states]

    def moments(self, x: Floats, weights: Block) -> Moments:
        tile, sums = weights.tile(), np.zeros((3, *self.means.shape))
        gaussian.diagonal_moments(*with_tile(x, len(tile)), tile, self.means, sums)
        return Moments(*sums)


def _missing_patterns(x: Floats) -> list[tuple[np.ndarray, Indices]]:
    """(which columns are observed, the rows like that), for the rows of x with a missing value."""
    missing = np.isnan(x)
    rows = np.flatnonzero(missing.any(axis=1))
    rows = rows[np.lexsort(np.packbits(missing[rows], axis=1).T)]
    changes = np.flatnonzero(np.diff(missing[rows], axis=0).any(axis=1)) + 1
    return [(~missing[own[0]], own) for own in np.split(rows, changes) if len(own)]


class Full:
    def __init__(self, means: Floats, covariances: Floats) -> None:
        self.means, self.covariances = np.ascontiguousarray(means), covariances
        self.deviations = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
        self.factors = np.linalg.cholesky(covariances)
        self._whiteners = np.ascontiguousarray(np.linalg.inv(self.factors)) * _ROOT_HALF
        self._constants = -(np.log(np.diagonal(self.factors, axis1=1, axis2=2)) + LOG_ROOT_TWO_PI).sum(axis=1)

    def _marginal(self, observed: np.ndarray) -> "Full":
        return Full(self.means[:, observed], self.covariances[:, observed][:, :, observed])

    def fill_complete(self, x: Floats, tile: Floats) -> Floats:
        work = scratch("work", (x.shape[1], LANES))
        gaussian.full(*with_tile(x, len(tile)), self.means, self._whiteners, self._constants, tile, work)
        return tile

    def fill(self, x: Floats, tile: Floats) -> None:
        self.fill_complete(x, tile)
        if np.isfinite(x).all():
            return
        refuse_infinities(x)
        for observed, rows in _missing_patterns(x):
            densities = np.zeros((len(rows), len(self.means)))
            if observed.any():
                part = scratch("marginal", (tile_length(len(rows)), len(self.means), LANES))
                from_tile(self._marginal(observed).fill_complete(x[rows][:, observed], part), 0, densities)
            tile[rows % len(tile), :, rows // len(tile)] = densities

    def rows(self, x: Floats) -> Floats:
        tile = scratch("densities", (tile_length(len(x)), len(self.means), LANES))
        self.fill(x, tile)
        return from_tile(tile, 0, np.empty((len(x), len(self.means))))

    def colour(self, states: Indices, noise: Floats) -> Floats:
        for state, factor in enumerate(self.factors):
            noise[states == state] @= factor.T
        return noise

    def complete_moments(self, x: Floats, weights: Block) -> Floats:
        """Weighted sums of z z', where z is x - mean with a 1 appended: (K, D + 1, D + 1)."""
        tile, size = weights.tile(), x.shape[1] + 1
        sums = np.zeros((len(self.means), size, size))
        work = scratch("work", (2, size, gaussian.STEPS, LANES))
        gaussian.full_moments(*with_tile(x, len(tile)), tile, self.means, sums, work)
        return sums

    def _moments_with_gaps(self, x: Floats, weights: Floats) -> Floats:
        """A missing value counts as its expectation given the rest of its row, with its variance."""
        complete = ~np.isnan(x).any(axis=1)
        sums = self.complete_moments(x[complete], Block.of_rows("some weights", weights[complete]))
        for observed, rows in _missing_patterns(x):
            if not observed.any():
                continue
            marginal, across = self._marginal(observed), self.covariances[:, observed]
            seen = marginal.complete_moments(
                x[rows][:, observed], Block.of_rows("some weights", weights[rows])
            )
            slopes = np.zeros((len(sums), seen.shape[1], sums.shape[1]))
            slopes[:, :-1, :-1], slopes[:, -1, -1] = np.linalg.solve(marginal.covariances, across), 1
            sums += slopes.mT @ seen @ slopes
            sums[:, :-1, :-1] += seen[:, -1:, -1:] * (self.covariances - across.mT @ slopes[:, :-1, :-1])
        return sums

    def moments(self, x: Floats, weights: Block) -> Moments:
        if np.isnan(x).any():
            sums = self._moments_with_gaps(x[weights.low : weights.high], weights.rows())
        else:
            sums = self.complete_moments(x, weights)
        return Moments(sums[:, -1, -1:] * np.ones_like(self.means), sums[:, -1, :-1], sums[:, :-1, :-1])


def _raise_eigenvalues(matrices: Floats, scales: Floats, least: float) -> Floats:
    """The matrices with no eigenvalue below `least`, when each axis is measured in its scale."""
    units = scales[..., :, None] * scales[..., None, :]
    values, vectors = np.linalg.eigh(matrices / units)
    return np.asarray(matrices + (vectors * np.maximum(least - values, 0)[..., None, :]) @ vectors.mT * units)


def safe_covariances(fitted: Floats, previous: Floats, floors: Floats) -> Floats:
    """The fitted covariances kept clear of singularity, or the previous ones where those fit better."""
    scales = np.maximum(np.sqrt(abs(np.diagonal(fitted, axis1=-2, axis2=-1))), floors)
    lowest = np.maximum((floors / scales).max(axis=-1) ** 2, LEAST_CORRELATION_EIGENVALUE)
    fitted = (fitted + fitted.mT) / 2
    healthy = np.linalg.eigvalsh(fitted / (scales[..., :, None] * scales[..., None, :]))[..., 0] > lowest
    if healthy.all():
        return fitted
    poor, before = fitted[~healthy], previous[~healthy]
    safe = _raise_eigenvalues(
        poor, np.maximum(floors, scales[~healthy] * LEAST_CORRELATION_EIGENVALUE**0.5), 1
    )

    def misfit(covariances: Floats) -> Floats:
        return np.asarray(
            np.linalg.slogdet(covariances)[1] + np.linalg.solve(covariances, poor).trace(0, -2, -1)
        )

    fitted[~healthy] = np.where((misfit(safe) <= misfit(before))[:, None, None], (safe + safe.mT) / 2, before)
    return fitted
