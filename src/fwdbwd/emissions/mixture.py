"""Observations that come from a mixture of normal distributions in each state."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from fwdbwd.data.values import Values, as_numbers, missing_rows
from fwdbwd.emissions.base import Emission, block_of
from fwdbwd.emissions.by_step import weighted
from fwdbwd.emissions.categorical import draw_columns
from fwdbwd.emissions.collapse import Dispersion
from fwdbwd.emissions.gaussian import Gaussian, GaussianGuide, NormalByStep
from fwdbwd.emissions.guide import Guide
from fwdbwd.emissions.laws import Law, MixedLaw, ScipyLaw
from fwdbwd.emissions.normal_forms import Moments
from fwdbwd.engine.blocks import Block
from fwdbwd.engine.scratch import from_tile, scratch, tile_length
from fwdbwd.errors import FwdbwdError, argument
from fwdbwd.kernels import combined
from fwdbwd.kernels.simd import LANES
from fwdbwd.parameters.declarations import Indices, Parameter, Quantity
from fwdbwd.parameters.domains import Link, Simplex
from fwdbwd.parameters.part import Tree
from fwdbwd.parameters.settling import Settle, ratio_or
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_SHARED_NDIM = {"variances": 0, "covariances": 2}


class GaussianMixture(Emission, name="gaussian-mixture"):
    """Observations from a mixture of M normal components in each state.

    The data are real numbers, (T,) or (T, D). Give either `variances` or `covariances`, but not both. The
    other attribute is None.

    For a fit, `GaussianMixture.using(components=2, covariance="diagonal")` sets M and the kind of covariance,
    which has the same choices as for `Gaussian`.

    Args:
        weights: (K, M), the probability of each component in each state. Each row sums to 1.
        means: (K, M) for one column, or (K, M, D) for several.
        variances: The variances of independent columns, in the shape of `means`. With several columns, (K, M)
            gives each component one variance for all of them. A single number is shared by all components.
        covariances: (K, M, D, D), a matrix for each component, or (D, D) for one that all of them share.

    Examples:
        >>> mixture = fb.GaussianMixture([[0.5, 0.5], [0.8, 0.2]], means=[[-4, 4], [0, 9]], variances=1)
        >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], mixture)
        >>> hmm.viterbi([-4.1, 3.8, 0.2, 9.3]).path.tolist()
        [0, 0, 1, 1]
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

    @np.errstate(divide="ignore")
    def _mixed(self, x: Values, tile: Floats, as_shares: bool) -> Floats:
        parts = scratch("components", (len(tile), self.weights.size, LANES))
        self.components.fill_tile(x, parts)
        combined.mix(np.log(self.weights), parts, tile, as_shares)
        return parts

    def fill_tile(self, x: Values, tile: Floats) -> None:
        self._mixed(x, tile, False)

    def evidence(self, x: Values) -> Floats:
        tile = scratch("mixed", (tile_length(len(x)), self.n_states, LANES))
        self._mixed(x, tile, False)
        return from_tile(tile, 0, np.empty((len(x), self.n_states)))

    def sample(self, states: Indices, rng: np.random.Generator, x: Values | None = None) -> Any:
        return self.components.sample(
            states * self.n_components + draw_columns(self.weights, states, rng), rng
        )

    def laws(self, x: Values | None) -> list[Law | None]:
        form, count = self.components.form, self.n_components
        return [
            MixedLaw(
                self.weights,
                [ScipyLaw(scipy.stats.norm(means[m::count], sds[m::count])) for m in range(count)],
            )
            for means, sds in zip(form.means.T, form.deviations.T, strict=True)
        ]

    def statistics(self, x: Values, weights: Floats) -> tuple[Floats, Moments]:
        return GaussianMixture.statistics_of(self, x, block_of(weights, len(x), self.n_states))

    def statistics_of(self, x: Values, weights: Block) -> tuple[Floats, Moments]:
        numbers = as_numbers(x, self.n_columns)
        shares = Block(
            "shares", self._mixed(numbers, weights.tile(), True), weights.covered, weights.low, weights.high
        )
        moments = self.components.statistics_of(numbers, shares)
        counts = moments.counts[:, 0]
        if self.n_columns > 1 and np.isnan(numbers).any():  # a row counts if any of it is observed
            counts = shares.rows()[~missing_rows(numbers[weights.low : weights.high])].sum(axis=0)
        return counts.reshape(self.weights.shape), moments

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
            for label, values, link, *_ in rows
        ]


def _flattened(name: str, array: Floats) -> Floats:
    return array if array.ndim == _SHARED_NDIM.get(name) else array.reshape(-1, *array.shape[2:])


class _MixtureGuide(Guide, family=GaussianMixture):
    def __init__(self, emission: GaussianMixture, sample: Values) -> None:
        super().__init__(emission, sample)
        self._components = GaussianGuide(emission.components, sample)
        self.floors = self._components.floors

    @classmethod
    def template(
        cls, family: Any, x: Values, n_states: int, *, components: int = 2, covariance: str = "diagonal"
    ) -> Any:
        shape = n_states, checks.whole_number("components", components, 1)
        if components > len(x):
            raise FwdbwdError(f"{argument('components')} is {components}, but there are only {len(x)} steps")
        checks.fits_in_memory(
            f"a search with {components} components", 40 * len(x) * n_states * components, "use fewer"
        )
        inner = GaussianGuide.template(Gaussian, x, n_states * components, covariance=covariance)
        arrays = {
            name: each.value.reshape(shape + each.value.shape[1:]) if each.state_axes else each.value
            for name, each in inner.parameters().items()
        }
        return family(np.full(shape, 1 / components), **arrays)

    def started(self, x: Values, weights: Floats, rng: np.random.Generator) -> Any:
        """Each state's steps are shared among its components along a random direction."""
        mixture = self.emission
        columns = np.ma.masked_invalid(as_numbers(x, mixture.n_columns))
        spread = ((columns - columns.mean(axis=0)) / columns.std(axis=0)).filled(0)
        order = np.argsort(spread @ rng.normal(size=mixture.n_columns), kind="stable")
        ranks = np.empty_like(weights)
        ranks[order] = ratio_or(weights[order].cumsum(axis=0), weights.sum(axis=0), 0 * weights)
        cuts = rng.dirichlet(np.full(mixture.n_components, 3), mixture.n_states).cumsum(axis=1)[:, :-1]
        shares = weights[..., None] * np.eye(mixture.n_components)[(ranks[..., None] > cuts).sum(axis=2)]
        components = self._components.started(x, shares.reshape(len(weights), -1), rng)
        return mixture.with_values(mixture.grouped(components.arguments()))

    def dispersions(self, emission: GaussianMixture) -> list[Dispersion]:
        (spread,) = self._components.dispersions(emission.components)
        return [
            spread._replace(states=spread.states // emission.n_components, shares=emission.weights.ravel())
        ]

    def _component_keys(self, emission: GaussianMixture) -> Floats:
        form = emission.components.form
        return np.hstack([form.means, form.deviations]).reshape(*emission.weights.shape, -1)

    def sort_keys(self, emission: GaussianMixture) -> Floats:
        return np.asarray((self._component_keys(emission) * emission.weights[..., None]).sum(axis=1))

    def tidied(self, emission: GaussianMixture) -> Any:
        within = self._component_keys(emission)[..., 0].argsort(axis=1)
        states = np.arange(emission.n_states)[:, None]
        parameters = emission.parameters().items()
        return emission.with_values(
            {name: each.value[states, within] for name, each in parameters if each.state_axes}
        )


class _MixtureByStep(NormalByStep, family=GaussianMixture):
    n_first_axes = 3

    def _joint(self, x: Values) -> Floats:
        return self._components(x) + np.log(self.value("weights"))

    def log_density(self, x: Values) -> Floats:
        return np.asarray(np.logaddexp.reduce(self._joint(x), axis=2))

    def gradient(self, x: Values, weights: Floats) -> Tree:
        shares = weighted(weights, scipy.special.softmax(self._joint(x), axis=2))
        expected = weighted(weights, self.value("weights")) if "weights" in self.linked else 0
        return super().gradient(x, shares) | {"weights": self.summed("weights", shares - expected)}

    def laws(self, x: Values) -> list[Law | None]:
        components = range(self.emission.n_components)
        return [
            MixedLaw(
                self.value("weights"),
                [ScipyLaw(scipy.stats.norm(means[..., m], deviations[..., m])) for m in components],
            )
            for means, deviations in self._by_column()
        ]
