"""Normal observations whose mean depends on covariates, or on the observations before them."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np

from fwdbwd.data.covariates import UNNAMED, Needs, regressors
from fwdbwd.data.sequences import Data
from fwdbwd.data.values import Values, as_numbers, refuse_infinities, refuse_values
from fwdbwd.emissions.base import UNVISITED, Family, Spike, ratio_or
from fwdbwd.emissions.collapse import deviation_floors, find_spikes
from fwdbwd.emissions.laws import Law, ScipyLaw
from fwdbwd.emissions.normal_forms import LOG_ROOT_TWO_PI
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.results import Path
from fwdbwd.parameters.domains import Domain, Positive, Real, whitening
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats


class Regression(Family):
    """Normal about intercepts[k] + slopes[k] @ (the last `lags` observations, then the covariates).

    slopes: (K, lags + P), the latest observation first. variances: (K,), or one number for all.
    A step with a missing regressor is conditioned on and not scored, as are a sequence's first `lags`.
    To fit, the options are covariates, lags and shared_variance.
    """

    family = "regression"
    learnt = "intercepts", "slopes", "variances"
    n_columns = 1
    _start_blur = 1e-9

    def __init__(
        self, intercepts: Any, slopes: Any, variances: Any, covariates: Any = (), lags: int = 0
    ) -> None:
        needs = self.needs_for(covariates=covariates, lags=lags)
        self.covariates, self.lags = needs.regressors, int(lags)
        self.intercepts = checks.numbers("intercepts", intercepts, 1)
        self.variances = checks.positive("variances", variances, 0, 1)
        self.n_states, slopes = len(self.intercepts), checks.numbers("slopes", slopes, 1, 2)
        self.slopes = slopes.reshape(len(slopes), -1)
        wanted = (self.n_states, self.lags + len(self.covariates))
        if self.slopes.shape != wanted:
            checks.wrong_shape("slopes", slopes.shape, wanted, "with a column for each lag and covariate")
        if self.variances.shape not in ((), wanted[:1]):
            checks.wrong_shape("variances", self.variances.shape, wanted[:1], "or one number")
        self._basis = np.eye(1 + wanted[1])
        self._floor = np.full(1, 1e-150)
        self._centre = np.zeros(wanted[1])

    @classmethod
    def needs_for(cls, **options: Any) -> Needs:
        given, lags = options.get("covariates", ()), checks.whole_number("lags", options.get("lags", 0), 0)
        names = checks.column_names("covariates", given)
        if not (names or lags) or lags > 1000:
            raise FwdbwdError("a Regression needs covariates, or from 1 to 1,000 lags, or both")
        return Needs((), names, ((UNNAMED, lags),) if lags else ())

    @property
    def needs(self) -> Needs:
        return Needs((), self.covariates, ((UNNAMED, self.lags),) if self.lags else ())

    @property
    def _deviations(self) -> Floats:
        return np.broadcast_to(np.sqrt(self.variances), self.n_states)

    def _read(self, x: Any) -> tuple[Floats, Floats, Any]:
        """The observations, (n, 1), their regressors, and which steps have them all."""
        x = Data(x).pick_columns(None, self.needs).values[:]
        values, design = as_numbers(x, 1), regressors(x, self.covariates, self.lags)
        refuse_infinities(np.hstack([values, design]))
        return values, design, ~(np.isnan(values[:, 0]) | np.isnan(design).any(axis=1))

    def _means(self, design: Floats) -> Floats:
        return np.asarray(self.intercepts + np.einsum("np,kp->nk", design, self.slopes))

    @np.errstate(over="ignore")
    def _log_density(self, x: Values) -> Floats:
        values, design, complete = self._read(x)
        logs = (
            -((values - self._means(design)) ** 2 / self.variances + np.log(self.variances)) / 2
            - LOG_ROOT_TWO_PI
        )
        return np.where(complete[:, None], np.fmax(logs, -np.inf), 0)

    def sample(self, states: Path, rng: np.random.Generator) -> Any:
        return self.sample_given(states, rng, None)

    def sample_given(self, states: Path, rng: np.random.Generator, x: Values | None) -> Any:
        """Lags before the first step stand at the level that its state would settle at, or else at 0."""
        design = regressors(x, self.covariates, 0) if self.covariates else np.empty((len(states), 0))
        if self.lags:
            refuse_values(design, np.isnan(design), "cannot be a regressor when simulating with lags")
        levels = self.intercepts[states] + (design * self.slopes[states, self.lags :]).sum(axis=1)
        pull = 1 - self.slopes[states[:1], : self.lags].sum()
        before = np.full(self.lags, levels[:1].sum() / pull if pull > 1e-3 else 0)
        drawn = np.append(before, levels + rng.standard_normal(len(states)) * self._deviations[states])
        for step, state in enumerate(states if self.lags else ()):
            drawn[step + self.lags] += self.slopes[state, : self.lags] @ drawn[step : step + self.lags][::-1]
        return drawn[self.lags :]

    def laws(self, x: Values | None) -> list[Law | None]:
        assert x is not None
        return [ScipyLaw("norm", self._means(self._read(x)[1]), np.sqrt(self.variances))]

    def parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("covariates", "lags", *self.learnt)}

    def statistics(self, x: Any, weights: Floats) -> Floats:
        """Weighted sums of v v', where v is the whitened 1 and regressors, then the residual."""
        values, design, complete = self._read(x)
        residuals, design = (values - self._means(design))[complete], design[complete]
        whitened = np.einsum("qp,np->qn", self._basis, np.column_stack([np.ones(len(design)), design]))
        stacks = (np.vstack([whitened, residual]) for residual in residuals.T)
        return np.array(
            [np.einsum("in,jn->ij", v * w, v) for v, w in zip(stacks, weights[complete].T, strict=True)]
        )

    def refit(self, statistics: Floats, fixed: Collection[str] = ()) -> Self:
        basis, floor = self._basis, self._floor
        free = self._free_coefficients(fixed)
        moves = np.eye(len(free)) if free.all() else np.linalg.inv(basis)[free]  # in whitened terms
        gram, cross = moves @ statistics[:, :-1, :-1] @ moves.T, statistics[:, -1:, :-1] @ moves.T
        counts = statistics[:, 0, 0]
        steps = (
            cross @ np.linalg.pinv(gram, 1e-12, hermitian=True) * (counts > UNVISITED)[:, None, None]
            if free.any()
            else cross
        )
        changes = (steps @ moves @ basis)[:, 0] * free
        scatter = statistics[:, -1, -1] - (steps * cross).sum(axis=(1, 2))
        shared = tuple(range(self.variances.ndim, 1))
        variances = ratio_or(
            scatter.sum(shared), counts.sum(shared) * ("variances" not in fixed), self.variances
        )
        variances = np.maximum(variances, np.minimum(floor[0] ** 2, self.variances))
        return self._with(
            intercepts=self.intercepts + changes[:, 0],
            slopes=self.slopes + changes[:, 1:],
            variances=variances,
        )

    def domains(self) -> dict[Any, Domain]:
        basis, floor = self._basis, self._floor
        units = np.sqrt(self.variances).reshape(-1, 1)
        return {
            ("intercepts", "slopes"): Real(np.column_stack([self.intercepts, self.slopes]), units, basis),
            "variances": Positive(self.variances, floor[0] ** 2),
        }

    def free_domains(self, fixed: Collection[str]) -> dict[Any, Domain]:
        domains = super().free_domains(fixed)
        if (free := self._free_coefficients(fixed)).any() and not free.all():
            units = np.sqrt(self.variances).reshape(-1, 1) * np.diag(self._basis) * free
            domains["intercepts", "slopes"] = Real(np.column_stack([self.intercepts, self.slopes]), units)
        return domains

    def _free_coefficients(self, fixed: Collection[str]) -> Any:
        return np.array(["intercepts" not in fixed, *["slopes" not in fixed] * self.slopes.shape[1]])

    def compact(self, x: Values) -> Values:
        return x

    def with_values(self, values: dict[Any, Floats]) -> Self:
        both = values.get(("intercepts", "slopes"), np.column_stack([self.intercepts, self.slopes]))
        return self._with(
            intercepts=both[:, 0], slopes=both[:, 1:], variances=values.get("variances", self.variances)
        )

    def gradient(self, statistics: Floats) -> dict[Any, Floats]:
        variances = (statistics[:, -1, -1] / self.variances - statistics[:, 0, 0]) / 2
        both = np.linalg.solve(self._basis, statistics[:, -1, :-1].T).T / self.variances.reshape(-1, 1)
        return {
            ("intercepts", "slopes"): both,
            "variances": variances.sum(tuple(range(self.variances.ndim, 1))),
        }

    def _with(self, **changes: Any) -> Self:
        changed = super()._with(**changes)
        changed._basis[:], changed._floor[:], changed._centre[:] = self._basis, self._floor, self._centre
        return changed

    def guarded(self, sample: Values) -> Self:
        (values, design, complete), guarded = self._read(sample), self._with()
        centre = design[complete].sum(axis=0) / max(complete.sum(), 1)
        guarded._basis[:], guarded._centre[:] = whitening(design), centre
        guarded._floor[:] = deviation_floors(values) / 100  # residuals can be far finer than the values
        return guarded

    @classmethod
    def blank(
        cls, x: Values, n_states: int, *, covariates: Any = (), lags: int = 0, shared_variance: bool = False
    ) -> Family:
        size = lags + len(cls.needs_for(covariates=covariates, lags=lags).regressors)
        variances = np.full(() if shared_variance else n_states, 1e300)
        empty = cls(np.zeros(n_states), np.zeros((n_states, size)), variances, covariates, lags).guarded(x)
        if not empty._read(x)[2].any():
            raise FwdbwdError(
                "no step has its observation and all its regressors, so there is nothing to learn from"
            )
        return empty.started(x, np.ones((len(x), n_states)), np.random.default_rng(0))

    def features(self, x: Values) -> Floats:
        """Residuals of the blank's one regression, their products with the regressors, and the values."""
        values, design, _ = self._read(x)
        residuals = values - self._means(design)[:, :1]
        return np.hstack([residuals, residuals * (design - self._centre), values])

    def _centres(self) -> Floats:
        return self._means(self._centre[None]).T

    def spikes(self, occupancy: Floats) -> list[Spike]:
        return find_spikes(self._centres(), self._deviations[:, None], self._floor, occupancy)

    def sort_keys(self) -> Floats:
        return self._centres()

    def reordered(self, order: Path) -> Self:
        variances = self.variances[order] if self.variances.ndim else self.variances
        return self._with(intercepts=self.intercepts[order], slopes=self.slopes[order], variances=variances)

    def describe(self, columns: tuple[Any, ...] | None) -> dict[str, Floats]:
        labels = [
            *(f"lag {lag + 1}" for lag in range(self.lags)),
            *(f"slope {name}" for name in self.covariates),
        ]
        return {
            "intercept": self.intercepts,
            **dict(zip(labels, self.slopes.T, strict=True)),
            "sd": self._deviations,
        }
