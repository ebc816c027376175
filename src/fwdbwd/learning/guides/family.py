"""Starting values for a family of a user's own, which has no formula for them."""

from functools import reduce
from itertools import compress
from typing import Any

import numpy as np

from fwdbwd.data.design import Inputs
from fwdbwd.data.values import Values
from fwdbwd.emissions.collapse import Dispersion
from fwdbwd.emissions.family import ColumnGuide, Family
from fwdbwd.errors import FwdbwdError
from fwdbwd.learning.climbing import bounds, weighted
from fwdbwd.learning.guides.widths import Widths
from fwdbwd.parameters.coordinates import Scales
from fwdbwd.parameters.domains import Coefficients, Link, Positive, Simplex
from fwdbwd.parameters.part import as_tree, values_of
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_STARTING_ITERATIONS = 8
_UNCLIMBED = 0.7  # of the starts of a family with a bound
_PASSES, _FACTORS = 2, np.array([0.4, 0.7, 1.5, 2.5])


def _coarse(emission: Family, values: Floats, covariates: Floats) -> Family:
    """The best of a few values for each parameter in turn, as the data may be in any units."""
    sizes = np.array([abs(values).mean(), values.std(), values.var(), abs(values).max() * 2]).clip(
        1e-100, 1e100
    )

    def score(each: Family) -> float:
        with np.errstate(all="ignore"):
            total = float(each.log_pdf(values, covariates).sum())
        return total if np.isfinite(total) else -np.inf

    def best_for(now: Family, name: str) -> Family:
        domain, value = now.parameters()[name].domain, now.parameters()[name].value
        first = np.eye(1, value.shape[-1])[0] if isinstance(domain, Coefficients) else 1
        tried = np.empty(0)
        if isinstance(domain, Positive):
            tried = np.r_[sizes, 1 / sizes, value.mean() * _FACTORS].clip(domain.least, domain.most)
        elif domain.link is Link.IDENTITY:
            tried = np.array([np.median(values), values.min() - sizes[1], *np.log([sizes[0], 1 / sizes[0]])])
        others = (now.with_values({name: np.ones(value.shape) * first * each}) for each in tried)
        return max([now, *others], key=score)

    # A location that is chosen before its scale may be far off, and the other way round.
    names = [*emission.parameters()] * _PASSES
    return max((reduce(best_for, order, emission) for order in (names, names[::-1])), key=score)


class _FamilyGuide(ColumnGuide, family=Family):
    """It starts any family from its declarations alone."""

    def __init__(self, emission: Family, sample: Values) -> None:
        super().__init__(emission, sample)
        values, covariates, _ = emission.scored(sample)
        may_collapse = not (self._spreads or emission.discrete) and len(values) and np.ptp(values) > 0
        self._widths = Widths(values, covariates) if may_collapse else None

    def dispersions(self, emission: Any) -> list[Dispersion]:
        return [self._widths.of(emission)] if self._widths else super().dispersions(emission)

    @classmethod
    def template(cls, family: Any, x: Values, n_states: int, *, covariates: Inputs = ()) -> Any:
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
                coarse = cls(_coarse(one, values, covariates), x)
                (one,) = coarse.climbed(x, [np.ones((len(x), 1))], weighted.ITERATIONS)
                if bounds.jumping(bounds.ways_in(one, coarse.units), one.with_values, x):
                    one = coarse.emission  # or every start would be stuck there
        return one.taken(np.zeros(n_states, np.intp))

    def climbed(self, x: Values, weights: list[Floats], iterations: int) -> list[Any]:
        scales = Scales(self.floors, self.units, self._bases, self.curvatures)
        even = [(own + self.blur) / (own + self.blur).mean(axis=0) for own in weights]
        return weighted.emissions_for([self.emission] * len(even), x, even, scales, iterations)

    def _has_bounds_by_state(self, x: Values) -> bool:
        emission, ways = self.emission, bounds.ways_in(self.emission, self.units)
        by_state = all(each.state_axes == 1 for each in emission.parameters().values())
        return by_state and any(bounds.is_bound(emission, way, x) for way in ways)

    def _around_own_rows(self, x: Values, weights: Floats) -> Any:
        """It is not climbed, as a climb would stop each bound at the first row of another state."""
        values, covariates, rows = self.emission.scored(x)
        owners, states = weights[rows].argmax(axis=1), []
        for state in range(self.emission.n_states):
            one, own = self.emission.taken(np.array([state])), owners == state
            is_varied = own.any() and np.ptp(values[own]) > 0
            states.append(values_of(_coarse(one, values[own], covariates[own]) if is_varied else one))
        return self.emission.with_values(
            as_tree({key: np.concatenate([each[key] for each in states]) for key in states[0]})
        )

    def starts(self, x: Values, weights: list[Floats], rng: np.random.Generator) -> list[Any]:
        is_bounded = self._has_bounds_by_state(x)
        are_climbed = [not is_bounded or rng.random() >= _UNCLIMBED for _ in weights]
        chosen = list(compress(weights, are_climbed))
        climbed = iter(self.climbed(x, chosen, _STARTING_ITERATIONS) if chosen else ())
        pairs = zip(weights, are_climbed, strict=True)
        return [next(climbed) if is_climbed else self._around_own_rows(x, own) for own, is_climbed in pairs]
