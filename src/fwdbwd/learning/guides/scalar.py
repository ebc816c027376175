"""Guides for the families of one column. The first serves any, from its declarations alone."""

from typing import Any

import numpy as np

from fwdbwd.data.values import Values
from fwdbwd.data.wanted import Wanted
from fwdbwd.emissions.base import weighted_sums
from fwdbwd.emissions.family import Family
from fwdbwd.emissions.gamma import Gamma
from fwdbwd.emissions.lognormal import LogNormal
from fwdbwd.emissions.negative_binomial import NegativeBinomial
from fwdbwd.emissions.special import MAX_SHAPE, concentrations_for, gamma_shapes
from fwdbwd.emissions.student_t import StudentT
from fwdbwd.emissions.von_mises import VonMises
from fwdbwd.errors import FwdbwdError
from fwdbwd.learning.climbing import weighted
from fwdbwd.learning.guides.base import Guide, keys_by_separation
from fwdbwd.learning.guides.collapse import Spike, deviation_floors, find_spikes
from fwdbwd.parameters.coordinates import Scales, whitening
from fwdbwd.parameters.differences import units_by_differences
from fwdbwd.parameters.domains import Coefficients, Link, Positive, Real, Simplex
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_STARTING_ITERATIONS = 8


class _FamilyGuide(Guide, family=Family):
    """A parameter that is the unit of another is a spread, and gets a floor."""

    blur = 1e-9

    def __init__(self, emission: Family, sample: Values) -> None:
        super().__init__(emission, sample)
        values, covariates, _ = emission.scored(sample)
        self._least = deviation_floors(self._scaled(values))
        parameters = emission.parameters().items()
        self._spreads = {
            name: each.domain.unit
            for name, each in parameters
            if isinstance(each.domain, Real) and each.domain.unit
        }
        self.floors = {(spread,): self._least[0] for spread in self._spreads.values()}
        unknown = [
            name
            for name, each in parameters
            if each.domain.link is Link.IDENTITY and name not in emission.units()
        ]
        if unknown and len(values):
            weights = np.ones((len(values), emission.n_states))
            units = units_by_differences(emission, lambda each: each.log_pdf(values, covariates), weights)
            self.units = {(name,): units[name] for name in unknown}
        if len(values) and not emission.closed_form:
            self._measure_curvatures(sample)
        self._bases = {
            (name,): whitening(covariates)
            for name, each in parameters
            if isinstance(each.domain, Coefficients)
        }

    @staticmethod
    def _scaled(x: Floats) -> Floats:
        """The values on the scale of its centres and spreads."""
        return x

    @classmethod
    def wanted(cls, family: Any, **options: Any) -> Wanted:
        return Wanted(n_columns=1, inputs=checks.column_names("covariates", options.get("covariates", ())))

    @classmethod
    def template(cls, family: Any, x: Values, n_states: int, *, covariates: Any = ()) -> Any:
        options = {"covariates": covariates} if checks.column_names("covariates", covariates) else {}
        one = family.neutral(1, **options)
        for name, parameter in one.parameters().items():
            if isinstance(parameter.domain, Simplex) and parameter.value.shape[-1] == 1:
                raise FwdbwdError(
                    f"a fit cannot tell how many probabilities {family.__name__}.{name} holds; use "
                    "baum_welch, or give the class a classmethod neutral(n_states) that makes an instance"
                )
        for _ in range(2):  # the second time, in units that suit the data
            values, covariates, _ = one.scored(x)
            if len(values):
                coarse = cls(cls(one, x).coarse(values, covariates), x)
                (one,) = coarse.climbed(x, [np.ones((len(x), 1))], weighted.ITERATIONS)
        return one.taken(np.zeros(n_states, np.intp))

    def coarse(self, values: Floats, covariates: Floats) -> Any:
        """The best of a few values for each parameter in turn, as the data may be in any units."""
        emission = self.emission
        sizes = np.array([abs(values).mean(), values.std(), values.var(), abs(values).max() * 2]).clip(
            1e-100, 1e100
        )

        def score(each: Family) -> float:
            with np.errstate(all="ignore"):
                return float(
                    np.nan_to_num(each.log_pdf(values, covariates).sum(), nan=-np.inf, neginf=-np.inf)
                )

        for name, parameter in [*emission.parameters().items()] * 2:
            first = (
                np.eye(1, parameter.value.shape[-1])[0] if isinstance(parameter.domain, Coefficients) else 1
            )
            tried: Any = ()
            if isinstance(parameter.domain, Positive):
                tried = np.append(sizes, 1 / sizes).clip(parameter.domain.least, parameter.domain.most)
            elif parameter.domain.link is Link.IDENTITY:
                tried = np.median(values), values.min() - sizes[1], np.log(sizes[0]), -np.log(sizes[0])
            others = (
                emission.with_values({name: np.ones(parameter.value.shape) * first * value})
                for value in tried
            )
            emission = max([emission, *others], key=score)
        return emission

    def climbed(self, x: Values, weights: list[Floats], iterations: int) -> list[Any]:
        scales = Scales(self.floors, self.units, self._bases, self.curvatures)
        even = [(own + self.blur) / (own + self.blur).mean(axis=0) for own in weights]
        return weighted.emissions_for([self.emission] * len(even), x, even, scales, iterations)

    def starts(self, x: Values, weights: list[Floats], rng: np.random.Generator) -> list[Any]:
        return self.climbed(x, weights, _STARTING_ITERATIONS)

    def _centres_and_spreads(self, emission: Any) -> list[tuple[Floats, Floats]]:
        return [
            (getattr(emission, centre), getattr(emission, spread)) for centre, spread in self._spreads.items()
        ]

    def spikes(self, emission: Any, occupancy: Floats) -> list[Spike]:
        spikes = []
        for pair in self._centres_and_spreads(emission):
            centres, spreads = (np.broadcast_to(each, emission.n_states)[:, None] for each in pair)
            spikes += find_spikes(centres, spreads, self._least, occupancy)
        return spikes

    def sort_keys(self, emission: Any) -> Floats:
        """By mean, if the family has a distribution to ask."""
        law = None if emission.inputs else emission.laws(None)[0]
        with np.errstate(all="ignore"):
            means = np.zeros(emission.n_states) if law is None else np.nan_to_num(law.mean()).ravel()
        return np.column_stack([np.broadcast_to(means, emission.n_states), super().sort_keys(emission)])


def _moments(x: Floats, weights: Floats, floor: Floats) -> tuple[Floats, Floats]:
    """Each state's weighted mean and variance."""
    means = weighted_sums(weights, x)[:, 0]
    return means, np.maximum((weights * (x - means) ** 2).sum(axis=0), floor**2)


class _MomentGuide(_FamilyGuide):
    """For the built-in families, whose starting values have a formula."""

    @classmethod
    def template(cls, family: Any, x: Values, n_states: int) -> Any:  # type: ignore[override]
        guide = cls(family.neutral(n_states), x)
        return guide.starts(x, [np.ones((len(x), n_states))], np.random.default_rng(0))[0]

    def _values(self, x: Floats, weights: Floats) -> tuple[Floats, ...]:
        """Rough parameters from (n, 1) values and (n, K) weights whose columns sum to 1."""
        raise NotImplementedError

    def starts(self, x: Values, weights: list[Floats], rng: np.random.Generator) -> list[Any]:
        values, _, rows = self.emission.scored(x)
        if not len(values):
            return [self.emission] * len(weights)
        names, blurred = self.emission.declared_names(), (own[rows] + self.blur for own in weights)
        found = (self._values(values, own / own.sum(axis=0)) for own in blurred)
        return [self.emission.with_values(dict(zip(names, each, strict=True))) for each in found]

    def _collapsed_at_cap(self, spreads: Floats, shapes: Floats) -> Floats:
        """A state whose shape has run up to its cap counts as collapsed."""
        return np.where(shapes < MAX_SHAPE / 2, spreads, np.minimum(spreads, self._least))

    def sort_keys(self, emission: Any) -> Floats:
        return Guide.sort_keys(self, emission)


class _GammaGuide(_MomentGuide, family=Gamma):
    def _values(self, x: Floats, weights: Floats) -> tuple[Floats, ...]:
        means = weighted_sums(weights, x)[:, 0]
        shapes = gamma_shapes(np.log(means) - weighted_sums(weights, np.log(x))[:, 0])
        return shapes, means / shapes

    def _centres_and_spreads(self, emission: Gamma) -> list[tuple[Floats, Floats]]:
        spreads = self._collapsed_at_cap(np.sqrt(emission.shapes) * emission.scales, emission.shapes)
        return [(emission.shapes * emission.scales, spreads)]

    def features(self, x: Values) -> Floats:
        return np.log(super().features(x))

    def sort_keys(self, emission: Gamma) -> Floats:
        return (emission.shapes * emission.scales)[:, None]


class _LogNormalGuide(_MomentGuide, family=LogNormal):
    @staticmethod
    def _scaled(x: Floats) -> Floats:
        return np.log(x)

    def _values(self, x: Floats, weights: Floats) -> tuple[Floats, ...]:
        means, variances = _moments(np.log(x), weights, self._least)
        return means, np.sqrt(variances)

    def features(self, x: Values) -> Floats:
        return np.log(super().features(x))


class _NegativeBinomialGuide(_MomentGuide, family=NegativeBinomial):
    blur = 1e-4

    def _values(self, x: Floats, weights: Floats) -> tuple[Floats, ...]:
        means, variances = _moments(x, weights, self._least)
        means = np.maximum(means, 1e-3)
        return means, means**2 / np.maximum(variances - means, means / 2)

    def features(self, x: Values) -> Floats:
        return np.sqrt(super().features(x))


class _StudentTGuide(_MomentGuide, family=StudentT):
    def sort_keys(self, emission: StudentT) -> Floats:
        return keys_by_separation(emission.locations[:, None], emission.scales[:, None])

    def _values(self, x: Floats, weights: Floats) -> tuple[Floats, ...]:
        """By quartiles, as the moments of a heavy tail say nothing of the bulk."""
        order = x[:, 0].argsort(kind="stable")
        shares = weights[order].cumsum(axis=0)
        low, middle, high = (x[order, 0][(shares >= level).argmax(axis=0)] for level in (0.25, 0.5, 0.75))
        deviations = np.sqrt(_moments(x, weights, self._least)[1])
        return (
            middle,
            np.where(high - low > self._least, (high - low) / 1.45, deviations),
            np.full(len(middle), 5.0),
        )


class _VonMisesGuide(_MomentGuide, family=VonMises):
    def _values(self, x: Floats, weights: Floats) -> tuple[Floats, ...]:
        centres = (weights * np.exp(1j * x)).sum(axis=0)
        return np.angle(centres), concentrations_for(abs(centres))

    def _centres_and_spreads(self, emission: VonMises) -> list[tuple[Floats, Floats]]:
        spreads = 1 / np.sqrt(emission.concentrations + 0.3)
        return [(emission.means, self._collapsed_at_cap(spreads, emission.concentrations))]

    def features(self, x: Values) -> Floats:
        angles = super().features(x)
        return np.hstack([np.cos(angles), np.sin(angles)])
