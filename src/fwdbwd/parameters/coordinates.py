"""A model as a vector of free numbers, for an optimiser to move and for standard errors to be taken in."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from fwdbwd.errors import FwdbwdError
from fwdbwd.parameters.constraints import Constraint, Shares
from fwdbwd.parameters.declarations import Key
from fwdbwd.parameters.domains import LOGIT_LIMIT, Coefficients, Definite, Link, Opaque, Positive
from fwdbwd.parameters.naming import Constraints
from fwdbwd.parameters.part import Part, as_tree, parts_of
from fwdbwd.support.checks import Floats

P = TypeVar("P", bound=Part)

_ROUNDING = 1e-13
_COLLINEAR = 1e-9
_LEAST_LOG_FACTOR = -3.0  # how far one climb may shrink a covariance matrix


class Scales(NamedTuple):
    """What the data says of the parameters' sizes, by their keys."""

    floors: Mapping[Key, Any] = {}
    units: Mapping[Key, Any] = {}  # for those whose part gives none
    bases: Mapping[Key, Floats] = {}  # for coefficients; see whitening
    curvatures: Mapping[Key, float] = {}  # of one step's log-density, per squared unit; by default, 1


class Chart(ABC):
    """One parameter's free numbers. They are all 0 at its present value."""

    lower: Floats
    upper: Floats
    log_odds: Floats | None = None  # where each stands now, if they are log-odds

    @cached_property
    def present(self) -> Floats:
        """Most parameters stay there while differences are taken."""
        return self.value(np.zeros(len(self.lower)))

    @abstractmethod
    def value(self, free: Floats) -> Floats: ...

    @abstractmethod
    def gradient(self, free: Floats, gradient: Floats) -> Floats:
        """The gradient for the free numbers, from the one for the parameter."""

    @abstractmethod
    def log_jacobian(self, free: Floats, value: Floats) -> tuple[float, Floats]:
        """Up to a constant, and its gradient for the parameter. value: that at these free numbers."""


class _AlongLink(Chart):
    def __init__(
        self, value: Floats, constraint: Constraint, units: Any, floor: Any, basis: Floats | None
    ) -> None:
        self._value = value
        self._constraint = constraint
        self._units = constraint.means(units)
        self._basis = basis
        link = constraint.domain.link
        least, most = constraint.domain.limits()
        present = link.of(constraint.means(value))
        present = (
            present.clip(least, most) if link is Link.LOGIT else np.where(present > -np.inf, present, least)
        )
        lowest = least if floor is None else link.of(constraint.means(floor))
        self.lower = np.minimum(lowest - present, 0) / self._units
        self.upper = np.maximum(most - present, 0) / self._units
        self.log_odds = present if link is Link.LOGIT else None

    def _projected(self, steps: Floats) -> Floats:
        return self._constraint.projected(steps)

    def value(self, free: Floats) -> Floats:
        steps = self._constraint.spread(free * self._units)
        if self._basis is not None:
            steps = self._projected(steps @ self._basis)
        moved = self._constraint.domain.moved(self._value, steps)
        return np.where(self._constraint.moves.reshape(moved.shape), moved, self._value)

    def gradient(self, free: Floats, gradient: Floats) -> Floats:
        gradient = gradient.reshape(self._value.shape)
        if self._basis is not None:
            gradient = self._projected(gradient) @ self._basis.T
        return self._constraint.sums(gradient) * self._units

    @cached_property
    def _shares(self) -> Floats:
        return self._constraint.spread(1 / self._constraint.sums(1.0))

    def log_jacobian(self, free: Floats, value: Floats) -> tuple[float, Floats]:
        link, shares = self._constraint.domain.link, self._shares
        if link not in (Link.LOG, Link.LOGIT):
            return 0.0, 0 * shares
        total = -float(np.vdot(shares, np.log(link.slope(value))))
        return total, shares if link is Link.LOG else shares * (1 - 2 * value)


class _LogOdds(Chart):
    """Probabilities that sum to 1, against the largest in their rows."""

    def __init__(self, value: Floats, shares: Shares) -> None:
        self._shares = shares
        self._probs = np.maximum(shares.means(value), np.exp(-LOGIT_LIMIT))
        self._moves = np.ones(shares.n_groups, bool)
        self._moves[shares.references(self._probs)] = False
        largest = np.zeros(len(shares.room))
        np.maximum.at(largest, shares.rows, self._probs[shares.groups])
        against = np.empty(shares.n_groups)
        against[shares.groups] = largest[shares.rows]
        self.log_odds = np.log(self._probs / against)[self._moves]
        self.lower = np.minimum(-LOGIT_LIMIT - self.log_odds, 0)
        self.upper = LOGIT_LIMIT - self.log_odds

    def _normalised(self, free: Floats) -> Floats:
        odds = self._probs.copy()
        odds[self._moves] *= np.exp(free)
        return self._shares.normalised(odds)

    def value(self, free: Floats) -> Floats:
        return self._shares.spread(self._normalised(free), self._shares.held)

    def gradient(self, free: Floats, gradient: Floats) -> Floats:
        return self._shares.gradient(self._normalised(free), self._shares.sums(gradient))[self._moves]

    def log_jacobian(self, free: Floats, value: Floats) -> tuple[float, Floats]:
        return self._shares.log_volume(value)


class _Factors(Chart):
    """Positive definite matrices, by a triangular factor that multiplies their present one."""

    def __init__(self, value: Floats, constraint: Constraint) -> None:
        size = value.shape[-1]
        self._constraint = constraint
        self._factors = np.linalg.cholesky(constraint.means(value).reshape(-1, size, size))
        self._moves = np.broadcast_to(np.tri(size, dtype=bool), self._factors.shape)
        self._diagonal = np.broadcast_to(np.eye(size, dtype=bool), self._factors.shape)[self._moves]
        self.lower = np.where(self._diagonal, _LEAST_LOG_FACTOR, -np.inf)
        self.upper = np.full(len(self.lower), np.inf)

    def _factor(self, free: Floats) -> Floats:
        change = np.zeros_like(self._factors)
        change[self._moves] = np.where(self._diagonal, np.exp(free * self._diagonal), free)
        return np.asarray(self._factors @ change)

    def value(self, free: Floats) -> Floats:
        factors = self._factor(free)
        matrices = self._constraint.domain.checked(self._constraint.name, factors @ factors.mT, 3)
        return self._constraint.spread(matrices.ravel(), self._constraint.held)

    def gradient(self, free: Floats, gradient: Floats) -> Floats:
        gradient = self._constraint.sums(gradient).reshape(self._factors.shape)
        by_change = (2 * self._factors.mT @ gradient @ self._factor(free))[self._moves]
        return np.asarray(by_change * np.exp(free * self._diagonal))

    def log_jacobian(self, free: Floats, value: Floats) -> tuple[float, Floats]:
        """Row i of D counts D + 1 - i times, from 0."""
        inverses = np.linalg.inv(self._factor(free))
        powers = np.arange(inverses.shape[-1] + 1, 1, -1)
        gradient = (inverses.mT * powers / 2 @ inverses).ravel() / self._constraint.sums(1.0)
        return -float((powers * np.log(inverses.diagonal(0, 1, 2))).sum()), self._constraint.spread(gradient)


class Coordinates(Generic[P]):
    """Free numbers around a model, which are all 0 at that model. What is held still has none."""

    def __init__(self, model: P, constraints: Constraints, scales: Scales) -> None:
        self._model = model
        self._charts: dict[Key, Chart] = {}
        self._products: list[tuple[Key, Key, Floats]] = []
        for path, _, part in parts_of(model):
            units = part.units()
            for name, parameter in part.parameters().items():
                key = *path, name
                constraint = constraints.of(key)
                if constraint.n_groups and not isinstance(parameter.domain, Opaque):
                    unit = units.get(name, scales.units.get(key, 1.0))
                    self._charts[key] = _chart(parameter.value, constraint, unit, scales, key)
                if isinstance(parameter.domain, Positive) and parameter.domain.against:
                    other = *path, parameter.domain.against
                    is_plain = isinstance(constraints.parameters[other].domain, Positive)
                    if is_plain and not {key, other} & constraints.imposed.keys():
                        self._products.append((key, other, parameter.value))
        charts = self._charts.values()
        self.keys = [key for key, chart in self._charts.items() for _ in chart.lower]
        ends = accumulate((len(chart.lower) for chart in charts), initial=0)
        self._places = [slice(*pair) for pair in pairwise(ends)]
        self.lower = np.concatenate([[], *(chart.lower for chart in charts)])
        self.upper = np.concatenate([[], *(chart.upper for chart in charts)])
        odds = (np.full(len(c.lower), np.nan) if c.log_odds is None else c.log_odds for c in charts)
        self.log_odds = np.concatenate([[], *odds])  # NaN for a number of another kind

    def __len__(self) -> int:
        return len(self.lower)

    def _split(self, free: Floats) -> list[tuple[Key, Chart, Floats]]:
        return list(
            zip(self._charts, self._charts.values(), (free[own] for own in self._places), strict=True)
        )

    def values(self, free: Floats) -> dict[Key, Floats]:
        values = {
            key: chart.value(part) if part.any() else chart.present for key, chart, part in self._split(free)
        }
        for key, other, before in self._products:
            values[other] = values[other] * before / values[key]
        return values

    def model(self, free: Floats) -> P:
        values = self.values(free)
        if not all(np.isfinite(value).all() for value in values.values()):
            raise FwdbwdError("a parameter has left the range of floats")
        return self._model.with_values(as_tree(values))

    def log_jacobian(self, free: Floats, values: Mapping[Key, Floats]) -> tuple[float, dict[Key, Floats]]:
        """What turns a density of the values into one of the free numbers, with its gradient."""
        found = {key: chart.log_jacobian(part, values[key]) for key, chart, part in self._split(free)}
        return sum(own for own, _ in found.values()), {key: slopes for key, (_, slopes) in found.items()}

    def gradient(self, free: Floats, by_parameter: Mapping[Key, Floats]) -> Floats:
        """by_parameter: the gradient that model(free) gives."""
        gradients = dict(by_parameter)
        for key, other, _ in self._products:
            gradients[key] = gradients[key] - gradients[other]
        return np.concatenate(
            [[], *(chart.gradient(part, gradients[key]) for key, chart, part in self._split(free))]
        )


def _chart(value: Floats, constraint: Constraint, units: Any, scales: Scales, key: Key) -> Chart:
    if isinstance(constraint, Shares):
        return _LogOdds(value, constraint)
    if isinstance(constraint.domain, Definite):
        return _Factors(value, constraint)
    basis = scales.bases.get(key) if isinstance(constraint.domain, Coefficients) else None
    return _AlongLink(value, constraint, units, scales.floors.get(key), basis)


def whitening(covariates: Floats, has_intercept: bool = True) -> Floats:
    """A basis for (intercept, slopes) whose steps move the fitted values by about 1, and independently.

    It is triangular, so that it is still a basis for whatever some constraints leave free.
    """
    known = covariates[np.isfinite(covariates).all(axis=1)]
    columns = np.vstack(
        [np.ones(max(len(known), 1)), known.T if len(known) else np.zeros((known.shape[1], 1))]
    )
    columns[0] *= has_intercept  # without one, nothing can take up the terms' means
    basis = np.eye(len(columns))

    def spread_of(column: Floats) -> float:
        return float(column.std() if has_intercept else np.sqrt(np.square(column).mean()))

    for term in range(1, len(columns)):
        size = max(abs(columns[term].mean()), 1)
        spread = spread_of(columns[term])
        varies = spread > _ROUNDING * abs(columns[term].mean())
        for _ in range(2):  # once leaves the rounding of a large offset behind
            overlaps = np.einsum("in,n->i", columns[:term], columns[term]) / columns.shape[1]
            columns[term] -= np.einsum("i,in->n", overlaps, columns[:term])
            basis[term] -= overlaps @ basis[:term]
        left = spread_of(columns[term])
        independent = varies and left > _COLLINEAR * spread
        columns[term] = columns[term] / left if independent else 0
        basis[term] /= left if independent else spread if varies else size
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
