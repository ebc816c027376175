"""Guides for the normal families, plain and mixed."""

from typing import Any

import numpy as np

from fwdbwd.data.values import Values, as_numbers, refuse_infinities, refuse_values
from fwdbwd.emissions.gaussian import Gaussian
from fwdbwd.emissions.mixture import GaussianMixture
from fwdbwd.emissions.normal_forms import LEAST_CORRELATION_EIGENVALUE, Full
from fwdbwd.errors import FwdbwdError, argument
from fwdbwd.learning.guides.base import Guide, keys_by_separation
from fwdbwd.learning.guides.collapse import Spike, deviation_floors, find_spikes
from fwdbwd.parameters.settling import ratio_or
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

COVARIANCE_KINDS = "diagonal", "full", "spherical", "tied"
_FEW_ROWS = 4096  # up to which NumPy is quicker than setting up the kernels


def _within_range(x: Floats) -> Floats:
    refuse_infinities(x)
    refuse_values(x, abs(x) > 1e145, "is too large to be squared and summed; rescale the data")
    tiny = np.fmax.reduce(abs(x), axis=0, initial=0) < 1e-140
    refuse_values(x, tiny & (abs(x) > 0), "and the rest are too small to be squared; rescale the data")
    return x


def _moments(x: Floats, weights: Floats, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """(K, D) weighted means and variances, or the given ones where the data says nothing."""
    seen = ~np.isnan(x.T)
    columns = np.where(seen, x.T, 0)
    by_state = np.ascontiguousarray(weights.T)
    steps = np.einsum("kn,dn->kd", by_state, seen * 1.0)
    means = ratio_or(np.einsum("kn,dn->kd", by_state, columns), steps, means)
    squares = [
        np.einsum("n,dn->d", own, ((columns - mean[:, None]) * seen) ** 2)
        for own, mean in zip(by_state, means, strict=True)
    ]
    return means, ratio_or(np.array(squares), steps, variances)


def spikes_along_own_axes(form: Full, floors: Floats, occupancy: Floats) -> list[Spike]:
    """Each state is judged along its own principal axes."""
    spikes = []
    for state, (covariance, scale) in enumerate(zip(form.covariances, form.deviations, strict=True)):
        axes = np.linalg.eigh(covariance / np.outer(scale, scale))[1] / scale[:, None]
        deviations = np.linalg.norm(form.factors.mT @ axes, axis=1)
        least = np.sqrt(np.maximum(floors**2 @ axes**2, LEAST_CORRELATION_EIGENVALUE / 100))
        found = find_spikes(form.means @ axes, deviations, least, occupancy)
        spikes += [spike for spike in found if spike.state == state]
    return spikes


class _GaussianGuide(Guide, family=Gaussian):
    blur = 0.0

    def __init__(self, emission: Gaussian, sample: Values) -> None:
        super().__init__(emission, sample)
        correlated = emission.variances is None
        self._least = deviation_floors(_within_range(as_numbers(sample, emission.n_columns)), correlated)
        if correlated:
            self.floors["covariances",] = self._least**2
        elif emission.variances.ndim == 2:
            self.floors["variances",] = self._least**2
        else:
            self._least = np.full_like(self._least, self._least.min())
            self.floors["variances",] = self._least[0] ** 2

    @classmethod
    def template(cls, family: Any, x: Values, n_states: int, *, covariance: str = "diagonal") -> Any:
        checks.one_of("covariance", covariance, *COVARIANCE_KINDS)
        numbers = _within_range(as_numbers(x, None))
        centres, spreads = _moments(numbers, np.ones((len(numbers), 1)), np.zeros(1), np.ones(1))
        means = np.tile(centres, (n_states, 1))
        variances = np.maximum(spreads[0], deviation_floors(numbers) ** 2)
        per_state = np.tile(variances, (n_states, 1))
        if covariance == "full":
            return family(means, covariances=per_state[:, None] * np.eye(len(variances)))
        if len(variances) == 1:
            return family(means[:, 0], variances[0] if covariance == "tied" else per_state[:, 0])
        if covariance == "tied":
            return family(means, covariances=np.diag(variances))
        return family(means, per_state if covariance == "diagonal" else per_state.mean(axis=1))

    def started(self, x: Values, weights: Floats, rng: np.random.Generator) -> Any:
        emission = self.emission
        shape = emission.means.shape
        if np.shape(emission.variances) != shape or len(x) > _FEW_ROWS:
            return super().started(x, weights, rng)
        form = emission.form
        means, variances = _moments(
            as_numbers(x, emission.n_columns), weights, form.means, form.deviations**2
        )
        variances = np.maximum(variances, self._least**2)
        return emission.with_values({"means": means.reshape(shape), "variances": variances.reshape(shape)})

    def spikes(self, emission: Gaussian, occupancy: Floats) -> list[Spike]:
        form = emission.form
        if isinstance(form, Full):
            return spikes_along_own_axes(form, self._least, occupancy)
        return find_spikes(form.means, form.deviations, self._least, occupancy)

    def sort_keys(self, emission: Gaussian) -> Floats:
        return keys_by_separation(emission.form.means, emission.form.deviations)


class _MixtureGuide(Guide, family=GaussianMixture):
    def __init__(self, emission: GaussianMixture, sample: Values) -> None:
        super().__init__(emission, sample)
        self._components = _GaussianGuide(emission.components, sample)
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
        inner = _GaussianGuide.template(Gaussian, x, n_states * components, covariance=covariance)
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

    def spikes(self, emission: GaussianMixture, occupancy: Floats) -> list[Spike]:
        found = self._components.spikes(emission.components, (occupancy[:, None] * emission.weights).ravel())
        return [spike._replace(state=spike.state // emission.n_components) for spike in found]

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
