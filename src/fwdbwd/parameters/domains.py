"""Parameters as unconstrained numbers, for an optimiser to move and for standard errors to be taken in.

Each domain is built around a parameter's present value. The gradient that it takes is with respect to
the parameter itself, except that for positive numbers and probabilities it is for their logarithms.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from fwdbwd.support.checks import Floats

_LOGIT_LIMIT = 40.0
_ROUNDING = 1e-13


class Domain(ABC):
    start: Floats  # the present value's free numbers, flat
    lower: Any = -np.inf
    upper: Any = np.inf

    @abstractmethod
    def value(self, free: Floats) -> Floats: ...

    @abstractmethod
    def pull(self, free: Floats, gradient: Floats) -> Floats:
        """The gradient with respect to the free numbers."""


class Real(Domain):
    """units: how far a free step of 1 moves each entry. basis: mixes the last axis, to undo correlations."""

    def __init__(self, value: Floats, units: Any = 1.0, basis: Floats | None = None) -> None:
        self._value, self._units, self._basis = value, np.broadcast_to(units, value.shape), basis
        self._moves = self._units != 0
        self.start = np.zeros(self._moves.sum())

    def value(self, free: Floats) -> Floats:
        steps = np.zeros(self._value.shape)
        steps[self._moves] = free * self._units[self._moves]
        return self._value + (steps if self._basis is None else steps @ self._basis)

    def pull(self, free: Floats, gradient: Floats) -> Floats:
        gradient = gradient if self._basis is None else gradient @ self._basis.T
        return np.asarray((gradient * self._units)[self._moves])


class Positive(Domain):
    """Entries that are zero stay so."""

    def __init__(self, value: Floats, least: Any = 1e-300, most: Any = 1e300) -> None:
        self._moves = np.asarray(value > 0)
        self.start = np.log(value[self._moves])
        self.lower, self.upper = (
            np.log(limit(value, end)[self._moves]) for limit, end in ((np.minimum, least), (np.maximum, most))
        )

    def value(self, free: Floats) -> Floats:
        values = np.zeros(self._moves.shape)
        values[self._moves] = np.exp(free)
        return values

    def pull(self, free: Floats, gradient: Floats) -> Floats:
        return np.asarray(np.reshape(gradient, self._moves.shape)[self._moves])


class ShapeAndScale(Domain):
    """(2, K) shapes and scales, by the logarithms of the shape and of the mean, which are uncorrelated."""

    def __init__(self, shapes: Floats, scales: Floats, most: float) -> None:
        self._means, self._units = shapes * scales, 1 / np.sqrt(np.maximum(shapes, 1))
        self.start = np.append(np.log(shapes), np.zeros(len(shapes)))
        self.upper = np.append(np.log(np.maximum(shapes, most)), np.full(len(shapes), np.inf))

    def value(self, free: Floats) -> Floats:
        log_shapes, shifts = free.reshape(2, -1)
        return np.stack([np.exp(log_shapes), self._means * np.exp(shifts * self._units - log_shapes)])

    def pull(self, free: Floats, gradient: Floats) -> Floats:
        return np.append(gradient[0] - gradient[1], gradient[1] * self._units)


class Simplex(Domain):
    """Rows that keep their sums and their zeros, as log-odds against each row's largest entry.

    rows: each entry's row, if not the last axis.
    """

    lower, upper = -_LOGIT_LIMIT, _LOGIT_LIMIT

    def __init__(self, value: Floats, rows: Any = None) -> None:
        self._shape, flat = value.shape, value.ravel()
        self._rows = np.arange(flat.size) // value.shape[-1] if rows is None else rows
        self._totals, largest = np.bincount(self._rows, flat), np.zeros(self._rows.max() + 1, np.intp)
        largest[self._rows[flat.argsort()]] = flat.argsort()
        self._fixed = np.zeros(flat.size)
        self._fixed[largest[self._totals > 0]] = 1
        self._moves = (flat > 0) & (self._fixed == 0)
        self.start = np.log(flat[self._moves] / flat[largest][self._rows[self._moves]]).clip(self.lower)

    def _shares(self, free: Floats) -> Floats:
        odds = self._fixed.copy()
        odds[self._moves] = np.exp(free)
        return np.asarray(odds / np.maximum(np.bincount(self._rows, odds), 1)[self._rows])

    def value(self, free: Floats) -> Floats:
        return np.reshape(self._shares(free) * self._totals[self._rows], self._shape)

    def pull(self, free: Floats, gradient: Floats) -> Floats:
        counts = gradient.ravel()
        return np.asarray(
            (counts - self._shares(free) * np.bincount(self._rows, counts)[self._rows])[self._moves]
        )


class Chance(Simplex):
    """Single probabilities. The gradient has a last axis for no and yes."""

    def __init__(self, value: Floats) -> None:
        super().__init__(np.stack([1 - value, value], axis=-1))

    def value(self, free: Floats) -> Floats:
        return super().value(free)[..., 1].clip(max=1)


class Definite(Domain):
    """Positive definite matrices, by a triangular factor that multiplies their present one."""

    def __init__(self, value: Floats) -> None:
        self._factors, eye = np.linalg.cholesky(value), np.eye(value.shape[-1], dtype=bool)
        self._moves = np.broadcast_to(np.tri(value.shape[-1], dtype=bool), value.shape)
        self._diagonal = np.broadcast_to(eye, value.shape)[self._moves]
        self.start, self.lower = np.zeros(len(self._diagonal)), np.where(self._diagonal, -3, -np.inf)

    def _factor(self, free: Floats) -> Floats:
        change = np.zeros_like(self._factors)
        change[self._moves] = np.where(self._diagonal, np.exp(free * self._diagonal), free)
        return np.asarray(self._factors @ change)

    def value(self, free: Floats) -> Floats:
        return np.asarray(self._factor(free) @ self._factor(free).mT)

    def pull(self, free: Floats, gradient: Floats) -> Floats:
        return np.asarray(
            (2 * self._factors.mT @ gradient @ self._factor(free))[self._moves]
            * np.exp(free * self._diagonal)
        )


def whitening(regressors: Floats) -> Floats:
    """A basis for (intercept, slopes) whose steps move the fitted values by about 1, and independently."""
    known = regressors[np.isfinite(regressors).all(axis=1)]
    known = known if len(known) else np.zeros((1, regressors.shape[1]))
    centre, spread = known.mean(axis=0), known.std(axis=0)
    varies = spread > _ROUNDING * abs(centre)
    scales = 1 / np.where(varies, spread, np.maximum(abs(centre), 1))
    scores = (known - centre) * scales * varies
    variances, axes = np.linalg.eigh(np.einsum("ni,nj->ij", scores, scores) / len(scores))
    mixing = axes / np.sqrt(np.where(variances > _ROUNDING, variances, 1)) @ axes.T * scales
    basis = np.eye(1 + len(centre))
    basis[1:] = np.column_stack([-mixing @ centre, mixing])
    return basis


def without_outliers(covariates: Floats) -> Floats:
    """Values far beyond the bulk of their column, pulled in. One of them would set the scale of a slope."""
    tamed = covariates.copy()
    for column in tamed.T:
        known = column[np.isfinite(column)]
        low, high = np.quantile(known, [0.05, 0.95]) if len(known) else (0, 0)
        if low < high:
            column.clip(low - 3 * (high - low), high + 3 * (high - low), out=column)
    return tamed
