"""Observations that come from a mixture of normal distributions in each state."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np

from fwdbwd.data.values import Values, as_numbers, as_values, missing_rows
from fwdbwd.emissions.base import Family, Spike, ratio_or
from fwdbwd.emissions.categorical import draw_columns
from fwdbwd.emissions.gaussian import Gaussian
from fwdbwd.emissions.laws import Law, MixedLaw, ScipyLaw
from fwdbwd.emissions.normal_forms import Moments
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.results import Path
from fwdbwd.parameters.domains import Domain, Simplex
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_SHARED_NDIM = {"variances": 0, "covariances": 2}


class GaussianMixture(Family):
    """M normal components in each state. weights: (K, M). means: (K, M) or (K, M, D).

    variances or covariances are as for a Gaussian, with (K, M) in place of K.
    To fit, the options are components=2, and covariance as for a Gaussian.
    """

    family = "gaussian-mixture"
    learnt = "weights", "means", "variances", "covariances"

    def __init__(self, weights: Any, means: Any, variances: Any = None, covariances: Any = None) -> None:
        self.weights = checks.distributions("weights", weights, 2)
        self.n_states, self.n_components = self.weights.shape
        flattened = {}
        for name, value in ("means", means), ("variances", variances), ("covariances", covariances):
            array = value if value is None and name != "means" else checks.numbers(name, value, 0, 2, 3, 4)
            setattr(self, name, array)
            if array is not None and array.ndim != _SHARED_NDIM.get(name):
                if array.shape[:2] != self.weights.shape:
                    checks.wrong_shape(
                        name, array.shape, f"{self.weights.shape} at first", "to match weights"
                    )
                array = array.reshape(-1, *array.shape[2:])
            flattened[name] = array
        self._components = Gaussian(**flattened)
        self.n_columns = self._components.n_columns

    @classmethod
    def _of(cls, weights: Floats, components: Gaussian) -> Self:
        def grouped(name: str, array: Floats) -> Floats:
            return (
                array
                if array.ndim == _SHARED_NDIM.get(name)
                else array.reshape(weights.shape + array.shape[1:])
            )

        mixture = cls(
            weights, **{name: grouped(name, array) for name, array in components.parameters().items()}
        )
        mixture._components._floors[:] = components._floors
        return mixture

    @np.errstate(divide="ignore", under="ignore", invalid="ignore")
    def _shares(self, x: Values) -> tuple[Floats, Floats]:
        """The log-density, (n, K), and each component's share of it, (n, K, M)."""
        terms = self._components._log_density(x).reshape(len(x), *self.weights.shape) + np.log(self.weights)
        terms = np.ascontiguousarray(np.moveaxis(terms, 2, 0))  # NumPy is slow to reduce a short last axis
        peaks = np.nan_to_num(terms.max(axis=0), neginf=0)
        terms = np.exp(terms - peaks)
        totals = terms.sum(axis=0)
        return peaks + np.log(totals), np.moveaxis(terms / np.maximum(totals, 1), 0, 2)

    def _log_density(self, x: Values) -> Floats:
        return self._shares(x)[0]

    def sample(self, states: Path, rng: np.random.Generator) -> Any:
        return self._components.sample(
            states * self.n_components + draw_columns(self.weights, states, rng), rng
        )

    def laws(self, x: Values | None) -> list[Law | None]:
        form, count = self._components._form, self.n_components
        return [
            MixedLaw(self.weights, [ScipyLaw("norm", means[m::count], sds[m::count]) for m in range(count)])
            for means, sds in zip(form.means.T, form.deviations.T, strict=True)
        ]

    def parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("weights", *self._components.parameters())}

    @property
    def parameter_counts(self) -> dict[str, int]:
        return {
            "weights": int(np.count_nonzero(self.weights)) - self.n_states,
            **self._components.parameter_counts,
        }

    def statistics(self, x: Any, weights: Floats) -> tuple[Floats, Moments]:
        numbers = as_numbers(as_values(x), self.n_columns)
        shares = self._shares(numbers)[1] * (weights * ~missing_rows(numbers)[:, None])[..., None]
        return shares.sum(axis=0), self._components.statistics(numbers, shares.reshape(len(numbers), -1))

    def domains(self) -> dict[Any, Domain]:
        return {"weights": Simplex(self.weights), **self._components.domains()}

    def with_values(self, values: dict[Any, Floats]) -> Self:
        inner = {name: value for name, value in values.items() if name != "weights"}
        return self._of(values.get("weights", self.weights), self._components.with_values(inner))

    def gradient(self, statistics: tuple[Floats, Moments]) -> dict[Any, Floats]:
        return {"weights": statistics[0], **self._components.gradient(statistics[1])}

    def refit(self, statistics: tuple[Floats, Moments], fixed: Collection[str] = ()) -> Self:
        counts, moments = statistics
        weights = ratio_or(counts, counts.sum(axis=1, keepdims=True) * ("weights" not in fixed), self.weights)
        return self._of(weights, self._components.refit(moments, fixed))

    @classmethod
    def blank(cls, x: Values, n_states: int, *, components: int = 2, covariance: str = "diagonal") -> Family:
        shape = n_states, checks.whole_number("components", components, 1)
        if components > len(x):
            raise FwdbwdError(f"components is {components}, but x has only {len(x)} steps")
        checks.fits_in_memory(
            f"a search with {components} components", 40 * len(x) * n_states * components, "use fewer"
        )
        return cls._of(
            np.full(shape, 1 / components), Gaussian.blank(x, n_states * components, covariance=covariance)
        )

    def guarded(self, sample: Values) -> Self:
        return self._of(self.weights, self._components.guarded(sample))

    def started(self, x: Values, weights: Floats, rng: np.random.Generator) -> Self:
        """Each state's steps are shared among its components along a random direction."""
        columns = np.ma.masked_invalid(as_numbers(x, self.n_columns))
        spread = ((columns - columns.mean(axis=0)) / columns.std(axis=0)).filled(0)
        order = np.argsort(spread @ rng.normal(size=self.n_columns), kind="stable")
        ranks = np.empty_like(weights)
        ranks[order] = ratio_or(weights[order].cumsum(axis=0), weights.sum(axis=0), 0 * weights)
        cuts = rng.dirichlet(np.full(self.n_components, 3), self.n_states).cumsum(axis=1)[:, :-1]
        shares = weights[..., None] * np.eye(self.n_components)[(ranks[..., None] > cuts).sum(axis=2)]
        even = np.full_like(self.weights, 1 / self.n_components)
        return self._of(even, self._components.started(x, shares.reshape(len(weights), -1), rng))

    def spikes(self, occupancy: Floats) -> list[Spike]:
        found = self._components.spikes((occupancy[:, None] * self.weights).ravel())
        return [spike._replace(state=spike.state // self.n_components) for spike in found]

    def sort_keys(self) -> Floats:
        keys = self._components.sort_keys().reshape(*self.weights.shape, -1)
        return np.asarray((keys * self.weights[..., None]).sum(axis=1))

    def reordered(self, order: Path) -> Self:
        """The components of each state are put in order too."""
        within = self._components.sort_keys()[:, 0].reshape(self.weights.shape).argsort(axis=1)
        moved = order[:, None] * self.n_components + within[order]
        return self._of(self.weights.ravel()[moved], self._components.reordered(moved.ravel()))

    def describe(self, columns: tuple[Any, ...] | None) -> dict[str, Floats]:
        rows = {"weight": self.weights.ravel(), **self._components.describe(columns)}
        count = self.n_components
        return {
            f"component {m + 1} {label}": row[m::count] for m in range(count) for label, row in rows.items()
        }
