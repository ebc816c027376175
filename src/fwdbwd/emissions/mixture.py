"""Observations that come from a mixture of normal distributions in each state."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fwdbwd.data.values import (
    Values,
    as_numbers,
    missing_rows,
)
from fwdbwd.emissions.base import Emission
from fwdbwd.emissions.categorical import draw_columns
from fwdbwd.emissions.family import frozen
from fwdbwd.emissions.gaussian import Gaussian
from fwdbwd.emissions.laws import Law, MixedLaw, ScipyLaw
from fwdbwd.emissions.normal_forms import Moments
from fwdbwd.parameters.declarations import Indices, Parameter, Quantity
from fwdbwd.parameters.domains import Link, Simplex
from fwdbwd.parameters.part import Tree
from fwdbwd.parameters.settling import Settle
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_SHARED_NDIM = {"variances": 0, "covariances": 2}


class GaussianMixture(Emission, name="gaussian-mixture"):
    """M normal components in each state. weights: (K, M). means: (K, M) or (K, M, D).

    variances or covariances are as for a Gaussian, with (K, M) in place of K.
    To fit, the options are components=2, and covariance as for a Gaussian.
    """

    means: Floats
    variances: Any  # whichever was not given is None
    covariances: Any

    def __init__(
        self,
        weights: ArrayLike,
        means: ArrayLike,
        variances: ArrayLike | None = None,
        covariances: ArrayLike | None = None,
    ) -> None:
        self.weights = checks.distributions("weights", weights, 2)
        self.n_states, self.n_components = self.weights.shape
        for name, value in ("means", means), ("variances", variances), ("covariances", covariances):
            array = None if value is None and name != "means" else checks.numbers(name, value, 0, 2, 3, 4)
            if (
                array is not None
                and array.ndim != _SHARED_NDIM.get(name)
                and array.shape[:2] != self.weights.shape
            ):
                checks.wrong_shape(name, array.shape, f"{self.weights.shape} at first", "to match weights")
            setattr(self, name, array)
        self.n_columns = self.components.n_columns

    @cached_property
    def components(self) -> Gaussian:
        """All K M of them, a state's after another's."""
        arrays = {name: vars(self)[name] for name in ("means", *_SHARED_NDIM) if vars(self)[name] is not None}
        return Gaussian(**{name: _flattened(name, array) for name, array in arrays.items()})

    def grouped(self, by_component: Tree) -> Tree:
        """Arrays like those of the components, in the shapes of the mixture's own."""
        return {name: np.reshape(array, vars(self)[name].shape) for name, array in by_component.items()}

    def parameters(self) -> dict[str, Parameter]:
        inner = {
            name: replace(each, value=vars(self)[name]) for name, each in self.components.parameters().items()
        }
        return {"weights": Parameter(Simplex(), value=self.weights), **inner}

    @np.errstate(divide="ignore", under="ignore", invalid="ignore")
    def _shares(self, x: Values) -> tuple[Floats, Floats]:
        """The log-density, (n, K), and each component's share of it, (n, K, M)."""
        terms = self.components.evidence(x).reshape(len(x), *self.weights.shape) + np.log(self.weights)
        terms = np.ascontiguousarray(np.moveaxis(terms, 2, 0))  # NumPy is slow to reduce a short last axis
        peaks = np.nan_to_num(terms.max(axis=0), neginf=0)
        terms = np.exp(terms - peaks)
        totals = terms.sum(axis=0)
        return peaks + np.log(totals), np.moveaxis(terms / np.maximum(totals, 1), 0, 2)

    def evidence(self, x: Values) -> Floats:
        return self._shares(x)[0]

    def sample(self, states: Indices, rng: np.random.Generator, x: Values | None = None) -> Any:
        return self.components.sample(
            states * self.n_components + draw_columns(self.weights, states, rng), rng
        )

    def laws(self, x: Values | None) -> list[Law | None]:
        form, count = self.components.form, self.n_components
        return [
            MixedLaw(
                self.weights, [ScipyLaw(frozen("norm", means[m::count], sds[m::count])) for m in range(count)]
            )
            for means, sds in zip(form.means.T, form.deviations.T, strict=True)
        ]

    def statistics(self, x: Values, weights: Floats) -> tuple[Floats, Moments]:
        numbers = as_numbers(x, self.n_columns)
        shares = self._shares(numbers)[1] * (weights * ~missing_rows(numbers)[:, None])[..., None]
        by_component = shares.reshape(len(numbers), self.weights.size)
        return shares.sum(axis=0), self.components.statistics(numbers, by_component)

    def units(self) -> dict[str, Any]:
        return self.grouped(self.components.units())

    def gradient(self, statistics: tuple[Floats, Moments]) -> Tree:
        return {"weights": statistics[0], **self.grouped(self.components.gradient(statistics[1]))}

    def update(self, statistics: tuple[Floats, Moments], settle: Settle) -> Tree:
        counts, moments = statistics
        components = self.grouped(self.components.update(moments, settle))
        return {"weights": settle.shares("weights", counts, self.weights), **components}

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        rows = [Quantity("weight", self.weights.ravel(), Link.LOGIT), *self.components.quantities(names)]
        count = self.n_components
        return [
            Quantity(f"component {m + 1} {label}", values[m::count], link)
            for m in range(count)
            for label, values, link in rows
        ]


def _flattened(name: str, array: Floats) -> Floats:
    return array if array.ndim == _SHARED_NDIM.get(name) else array.reshape(-1, *array.shape[2:])
