"""Starting values for a family of a user's own, which has no formula for them."""

from typing import Any

import numpy as np

from fwdbwd.data.design import Inputs
from fwdbwd.data.values import Values
from fwdbwd.emissions.family import ColumnGuide, Family
from fwdbwd.errors import FwdbwdError
from fwdbwd.learning.climbing import weighted
from fwdbwd.parameters.coordinates import Scales
from fwdbwd.parameters.domains import Coefficients, Link, Positive, Simplex
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_STARTING_ITERATIONS = 8


class _FamilyGuide(ColumnGuide, family=Family):
    """It starts any family from its declarations alone."""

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
            tried = np.empty(0)
            if isinstance(parameter.domain, Positive):
                tried = np.append(sizes, 1 / sizes).clip(parameter.domain.least, parameter.domain.most)
            elif parameter.domain.link is Link.IDENTITY:
                tried = np.array(
                    [np.median(values), values.min() - sizes[1], *np.log([sizes[0], 1 / sizes[0]])]
                )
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
