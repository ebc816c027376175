"""The guide for a family with formulas, which builds on that of the plain family."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.design import Inputs, design_matrix, learnt_terms, neutral_coefficients, penalised_terms
from fwdbwd.data.values import Values
from fwdbwd.data.wanted import Wanted
from fwdbwd.emissions.collapse import Dispersion
from fwdbwd.emissions.guide import Guide, guide_for
from fwdbwd.emissions.linked import Linked, require_linkable
from fwdbwd.emissions.recipes import as_recipe, essential_rows, template, wanted
from fwdbwd.errors import FwdbwdError
from fwdbwd.learning.climbing.weighted import emissions_for
from fwdbwd.parameters.coordinates import Scales, whitening
from fwdbwd.parameters.declarations import Indices, Parameter
from fwdbwd.parameters.domains import Coefficients, Link, Simplex
from fwdbwd.parameters.part import parameters_of
from fwdbwd.support.checks import Floats

_STARTING_ITERATIONS, _POOLED_ITERATIONS = 6, 40
_MOST_PRODUCTS = 6  # of scores and terms, among the features
_NEAR_THE_EDGE = 1e-4


def _linked(parameter: Parameter) -> Floats:
    """Its value on the scale of its link."""
    value = parameter.value
    if isinstance(parameter.domain, Simplex):
        return np.asarray(np.log(value.clip(_NEAR_THE_EDGE) / value[..., :1].clip(_NEAR_THE_EDGE)))
    if parameter.domain.link is Link.LOGIT:
        value = value.clip(_NEAR_THE_EDGE, 1 - _NEAR_THE_EDGE)
    return np.nan_to_num(parameter.domain.link.of(value), neginf=np.log(_NEAR_THE_EDGE))


class _LinkedGuide(Guide, family=Linked):
    def __init__(self, emission: Linked, sample: Values) -> None:
        super().__init__(emission, sample)
        values, design, _ = emission.scored(sample)
        self._plain = guide_for(emission.base, values)
        self._centre = design.sum(axis=0) / max(len(design), 1)
        self.floors = {
            key[-1:]: floor for key, floor in self._plain.floors.items() if key[-1] not in emission.terms
        }
        self.units = {key[-1:]: unit for key, unit in self._plain.units.items()}
        self._bases = {}
        self._ones = {}  # for each formula, the coefficients that come nearest to adding 1 to every row
        for name, parameter in emission.parameters().items():
            if isinstance(parameter.domain, Coefficients):
                inputs = emission.inputs_of(name)
                own = design_matrix(values, inputs, len(values))
                learnt = learnt_terms(inputs)
                self._bases[name,] = whitening(own, has_intercept=learnt[0])
                ones = np.eye(len(learnt))[0]
                self._ones[name] = (
                    ones
                    if learnt[0]
                    else np.append(0, np.linalg.lstsq(own * learnt[1:], np.ones(len(own)))[0])
                )
        if len(design):
            self._measure_curvatures(sample)

    @classmethod
    def wanted(cls, family: Any, **options: Any) -> Wanted:
        plain = wanted(as_recipe(options["base"]))
        inputs = (each for terms in options["formulas"].values() for each in terms)
        return plain._replace(inputs=tuple(dict.fromkeys([*plain.inputs, *inputs])))

    @classmethod
    def essential_rows(cls, x: Values, **options: Any) -> Indices:
        return essential_rows(as_recipe(options["base"]), x)

    @classmethod
    def template(
        cls,
        family: Any,
        x: Values,
        n_states: int,
        *,
        base: object = None,
        formulas: Mapping[str, Inputs] = {},
    ) -> Any:
        plain = template(as_recipe(base), x, n_states)
        coefficients = {
            name: np.ones((*require_linkable(plain, name).value.shape, 1)) * neutral_coefficients(terms)
            for name, terms in formulas.items()
        }
        neutral = family(plain, formulas, coefficients)
        if not len(neutral.scored(x)[0]):
            raise FwdbwdError(
                "no step has its observation and all its terms, so there is nothing to learn from"
            )
        level = cls(neutral, x).moved_to(plain)
        return cls(level, x).improved([level], x, [np.ones((len(x), n_states))], _POOLED_ITERATIONS)[0]

    def moved_to(self, plain: Any) -> Any:
        """The template with the values of a plain family: where there is a formula, at the terms' means."""
        emission = self.emission
        now = {key[-1]: each for key, each in parameters_of(emission.at(self._centre)).items()}
        values = {}
        for (*_, name), parameter in parameters_of(plain).items():
            values[name] = parameter.value
            if name in emission.terms:
                change = _linked(parameter) - _linked(now[name])
                values[name] = emission.coefficients[name] + change[..., None] * self._ones[name]
        return emission.with_values(values).against_references()

    def improved(self, emissions: list[Any], x: Values, weights: list[Floats], iterations: int) -> list[Any]:
        scales = Scales(self.floors, self.units, self._bases, self.curvatures)
        return emissions_for(emissions, x, weights, scales, iterations)

    def starts(self, x: Values, weights: list[Floats], rng: np.random.Generator) -> list[Any]:
        weights = [own + 0.01 * own.mean() for own in weights]
        level = list(map(self.moved_to, self._plain.starts(x, weights, rng)))
        return self.improved(level, x, weights, _STARTING_ITERATIONS)

    def features(self, x: Values) -> Floats:
        """How each step would move the first linear predictor, that times its terms, and the values."""
        emission = self.emission
        name = next(iter(emission.terms))
        values, design, rows = emission.scored(x)
        scores = np.full((len(x), 1), np.nan)
        scores[rows] = emission.slopes(values, design, np.ones((len(design), emission.n_states)))[name][
            :, 0
        ].reshape(len(design), -1)[:, -1:]
        terms = np.ma.masked_invalid(design_matrix(x, emission.terms[name][:_MOST_PRODUCTS], len(x)))
        return np.hstack(
            [scores, scores * (terms - terms.mean(axis=0)).filled(np.nan), self._plain.features(x)]
        )

    def possible(self, x: Values) -> NDArray[np.bool] | None:
        return np.asarray(self.emission.evidence(x) > -np.inf) if self.emission.possible else None

    def dispersions(self, emission: Linked) -> list[Dispersion]:
        spreads = self._plain.dispersions(emission.at(self._centre))
        n_regressors = int(np.count_nonzero(~penalised_terms(emission.inputs)[1:]))
        return [each._replace(n_regressors=n_regressors) for each in spreads]

    def sort_keys(self, emission: Linked) -> Floats:
        return self._plain.sort_keys(emission.at(self._centre))
