"""Any family, with a linear predictor behind some of its parameters."""

from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fwdbwd.data.design import Inputs, design_matrix, refuse_unusable, require_known
from fwdbwd.data.values import Values, missing_rows, once
from fwdbwd.emissions.base import Emission
from fwdbwd.emissions.by_step import ByStep, Compiled
from fwdbwd.emissions.family import check_log_evidence
from fwdbwd.emissions.laws import Law, SymbolLaw
from fwdbwd.engine.blocks import Block
from fwdbwd.engine.scratch import from_tile, scratch, tile_length
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.kernels.simd import LANES
from fwdbwd.parameters.declarations import (
    Effect,
    Indices,
    Key,
    Parameter,
    Predicted,
    Quantity,
    coefficient_rows,
    linear_predictor,
)
from fwdbwd.parameters.domains import Coefficients, Definite, Domain, Link, Simplex
from fwdbwd.parameters.part import Tree, as_tree, is_built_in, parameters_of, value_at
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_SCALES = {Link.LOG: ("log ", Effect.RATIO), Link.LOGIT: ("logit ", Effect.ODDS_RATIO)}


def require_linkable(base: Emission, name: str) -> Parameter:
    parameters = {key[-1]: each for key, each in parameters_of(base).items()}
    family = type(base).__name__
    ByStep.kind_for(type(base))
    if name not in parameters:
        raise FwdbwdError(f"{family} has no parameter {checks.show(name)}; it has {', '.join(parameters)}")
    if isinstance(parameters[name].domain, Definite | Coefficients):
        raise FwdbwdError(f"the {name} of {family} have no link, and so take no formula")
    if not parameters[name].state_axes:
        raise FwdbwdError(f"{name} with a formula must have a value for each state; to share them, use tied")
    return parameters[name]


class Linked(Emission, name="linked"):
    """A family in which some parameters depend on covariates.

    A fit of a family with formulas, such as `Poisson.using(rates="~ temp")`, gives one of these. You can also
    write one down. The data are a table with the observations and the covariates.

    Args:
        base: The family, with the values of its other parameters. For those in `terms`, only the shapes of
            its values matter.
        terms: A dict from the name of a parameter to the P columns that it depends on.
        coefficients: A dict with the same keys. Each array has the parameter's shape and a further last axis,
            such as (K, 1 + P), with an intercept and then a slope for each term. They are on the scale of the
            link: the logarithm of a positive parameter, and the log-odds of a probability.
        possible: For probabilities over categories, a dict with a (K, S) mask of those that each state can
            give. By default, every state can give them all.

    Examples:
        >>> family = fb.Linked(fb.Poisson([1, 1]), {"rates": ["temp"]}, {"rates": [[0, 0.1], [2, -0.1]]})
        >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], family)
        >>> hmm.viterbi({"count": [1, 7, 8, 1], "temp": [0, 20, 0, 20]}).path.tolist()
        [0, 0, 1, 1]
    """

    def __init__(
        self,
        base: Emission,
        terms: Mapping[str, Iterable[Hashable]],
        coefficients: Mapping[str, ArrayLike],
        possible: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        if not (
            isinstance(base, Emission)
            and isinstance(terms, Mapping)
            and isinstance(coefficients, Mapping)
            and terms
            and terms.keys() == coefficients.keys()
        ):
            raise FwdbwdError(
                "Linked takes a family, and dicts of terms and of coefficients with the same keys"
            )
        self.base = base
        self.n_states = base.n_states
        self.n_columns = base.n_columns
        self.discrete = base.discrete
        self.takes_numbers = base.takes_numbers
        self.terms = {
            name: self._taken_as_covariates(checks.column_names("terms", own)) for name, own in terms.items()
        }
        self.coefficients: dict[str, Floats] = {}
        self._domains: dict[str, Domain] = {}
        for name, inputs in self.terms.items():
            parameter = require_linkable(base, name)
            shape = *parameter.value.shape, 1 + len(inputs)
            given = checks.numbers(name, coefficients[name], 2, 3, 4)
            if given.shape != shape:
                checks.wrong_shape(name, given.shape, shape, "with an intercept, then a slope for each term")
            self.coefficients[name] = given
            self._domains[name] = parameter.domain
        self.possible = {name: self._checked_mask(name, mask) for name, mask in (possible or {}).items()}
        self._from_first = {name for name, each in base.parameters().items() if each.from_first}
        self._keys: dict[str, Key] = {key[-1]: key for key in parameters_of(base)}
        self._inputs = tuple(
            dict.fromkeys([*base.inputs, *(each for own in self.terms.values() for each in own)])
        )

    def _checked_mask(self, name: str, given: ArrayLike) -> NDArray[np.bool]:
        mask = checks.non_negative(f"possible[{name!r}]", given, 2) > 0
        is_table = isinstance(self._domains.get(name), Simplex)
        if not (is_table and mask.shape == self.coefficients[name].shape[:2] and mask.any(axis=1).all()):
            raise FwdbwdError(f"possible[{name!r}] must give each state some of the categories of a formula")
        return mask

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled"}  # a kernel's code

    def arguments(self) -> dict[str, Any]:
        masks = {name: tuple(map(tuple, mask.tolist())) for name, mask in self.possible.items()}
        own = {"base": self.base, "terms": self.terms, "coefficients": self.coefficients}
        return own | ({"possible": masks} if masks else {})

    def _has_odds(self, name: str) -> NDArray[np.bool]:
        """(K, S). The log-odds are against the first category that a state can give."""
        mask = self.possible.get(name, np.ones(self.coefficients[name].shape[:-1], bool))
        return np.asarray(mask & (mask.cumsum(axis=-1) > 1))

    def against_references(self) -> Self:
        """The same family, with 0 for the coefficients that are no parameters."""
        coefficients = dict(self.coefficients)
        for name, mask in self.possible.items():
            references = coefficients[name][np.arange(self.n_states), mask.argmax(axis=1), None]
            coefficients[name] = (coefficients[name] - references) * mask[..., None]
        return self._changed(coefficients=coefficients)

    @property
    def inputs(self) -> Inputs:
        return self._inputs

    def inputs_of(self, name: str) -> Inputs:
        return self.terms.get(name, self.base.inputs)

    def domain_of(self, name: str) -> Domain:
        """Of a parameter that has a formula."""
        return self._domains[name]

    def parameters(self) -> dict[str, Parameter]:
        found = {}
        for (*_, name), parameter in parameters_of(self.base).items():
            domain = parameter.domain
            if name in self.terms:
                value = self.coefficients[name]
                exists = None
                if isinstance(domain, Simplex):
                    exists = np.broadcast_to(self._has_odds(name)[..., None], value.shape)
                elif parameter.from_first:
                    exists = np.arange(value.size).reshape(value.shape) > 0
                parameter = linear_predictor(
                    name, Parameter(Coefficients(), value=value, exists=exists), self.terms[name]
                )
            found[name] = parameter
        return found

    def value_of(self, name: str) -> Any:
        return self.coefficients[name] if name in self.terms else value_at(self.base, self._keys[name])

    @property
    def without_formulas(self) -> Emission:
        return self.base

    def _base_with(self, values: Tree, base: Emission | None = None) -> Emission:
        return (base or self.base).with_values(
            as_tree({self._keys[name]: value for name, value in values.items()})
        )

    def with_values(self, values: Tree) -> Self:
        if "possible" in values:
            masks = {name: self._checked_mask(name, mask) for name, mask in values["possible"].items()}
            return self._changed(possible=masks).against_references()
        plain = {name: value for name, value in values.items() if name not in self.terms}
        coefficients = {name: values.get(name, own) for name, own in self.coefficients.items()}
        return self._changed(base=self._base_with(plain) if plain else self.base, coefficients=coefficients)

    def for_states(self, n_states: int, attributes: dict[str, Any]) -> Self:
        return self.taken(np.zeros(n_states, np.intp)).with_values(attributes)

    def taken(self, states: Indices) -> Self:
        coefficients = {name: own[states] for name, own in self.coefficients.items()}
        possible = {name: mask[states] for name, mask in self.possible.items()}
        base = self.base.taken(states)
        for name in (name for name in self.terms if name in self._from_first):
            base = base.moved_by(-coefficients[name][0, 0])
            coefficients[name][:, 0] -= coefficients[name][0, 0]
        return self._changed(base=base, coefficients=coefficients, possible=possible, n_states=len(states))

    def units(self) -> dict[str, Any]:
        units = (self.base.children().get("base") or self.base).units()
        return {
            name: np.asarray(unit)[..., None] if name in self.terms else unit for name, unit in units.items()
        }

    def _own_columns(self, design: Floats, name: str) -> Floats:
        return design[:, [self._inputs.index(each) for each in self.terms[name]]]

    def _linked(self, design: Floats) -> dict[str, Floats]:
        """The steps come first, and lie next to each other in memory, as NumPy is slow along short axes."""
        linked = {}
        for name, coefficients in self.coefficients.items():
            columns = np.ascontiguousarray(self._own_columns(design, name).T)
            sums = np.einsum("...p,pn->...n", coefficients[..., 1:], columns) + coefficients[..., :1]
            if name in self.possible:
                sums[~self.possible[name]] = -np.inf
            linked[name] = np.moveaxis(sums, -1, 0)
        return linked

    def _by_step(self, design: Floats) -> ByStep:
        return ByStep.kind_for(type(self.base))(self.base, self._linked(design), self._domains)

    @np.errstate(all="ignore")
    def values_at(self, design: Floats) -> dict[str, Floats]:
        """Of the parameters with a formula, at (n, inputs) values: (n, K, ...) each."""
        return {name: self._domains[name].from_linked(each) for name, each in self._linked(design).items()}

    def predictions(self) -> dict[str, Predicted]:
        return super().predictions() | {
            name: Predicted(partial(self._value_at, name), terms, self._domains[name].link)
            for name, terms in self.terms.items()
            if self.coefficients[name].ndim <= 3
        }

    def _value_at(self, name: str, terms: Floats) -> Floats:
        design = np.zeros((len(terms), len(self._inputs)))
        design[:, [self._inputs.index(each) for each in self.terms[name]]] = terms
        return self.values_at(design)[name]

    def at(self, inputs: Floats) -> Emission:
        """The plain family, at one row of inputs."""
        return self._base_with(
            {name: np.array(each[0]) for name, each in self.values_at(inputs[None]).items()}
        )

    def scored(self, x: Values) -> tuple[Values, Floats, Any]:
        """The steps that count, their inputs, and which rows they are."""
        return once(x, ("scored", self._inputs), partial(self._scored, x))

    def _scored(self, x: Values) -> tuple[Values, Floats, Any]:
        design = design_matrix(x, self._inputs, len(x))
        seen = ~missing_rows(x)
        if not np.isfinite(design.sum()):
            refuse_unusable(design, self._inputs, seen)
            seen &= ~np.isnan(design).any(axis=1)
        rows: Any = slice(None) if seen.all() else seen
        return x[rows], design[rows], rows

    @cached_property
    def _compiled(self) -> Compiled | None:
        (name, coefficients), *others = self.coefficients.items()
        is_simple = not others and coefficients.ndim == 2 and type(self.base).__module__.startswith("fwdbwd.")
        return ByStep.kind_for(type(self.base)).compiled(self.base, name) if is_simple else None

    def _by_kernel(self, x: Values, tile: Floats, has_weights: bool) -> Floats | None:
        """As Compiled.run, if the family has a kernel that can take x."""
        if not (compiled := self._compiled) or not len(x):
            return None
        rows = once(x, (compiled.kernel, self._inputs), lambda: compiled.rows_for(len(x), *self.scored(x)))
        (coefficients,) = self.coefficients.values()
        return None if rows is None else compiled.run(rows, coefficients, tile, has_weights)

    def fill_tile(self, x: Values, tile: Floats) -> None:
        if self._by_kernel(x, tile, False) is None:
            super().fill_tile(x, tile)

    def statistics_of(self, x: Values, weights: Block) -> Tree:
        compiled = self._compiled
        if not compiled or (sums := self._by_kernel(x, weights.tile(), True)) is None:
            return self._statistics(x[weights.low : weights.high], weights.rows())
        gradient = dict.fromkeys(self.terms, sums[:, :-1])
        if other := compiled.other:
            gradient[other] = sums[:, -1] if getattr(self.base, other).ndim else sums[:, -1].sum()
        return gradient

    @property
    def has_inputs_but_no_kernel(self) -> bool:
        return not self._compiled

    @np.errstate(all="ignore")
    def evidence(self, x: Values) -> Floats:
        if self._compiled:
            tile = scratch("densities", (tile_length(len(x)), self.n_states, LANES))
            if self._by_kernel(x, tile, False) is not None:
                return from_tile(tile, 0, np.empty((len(x), self.n_states)))
        values, design, rows = self.scored(x)
        densities = np.zeros((len(x), self.n_states))
        try:
            densities[rows] = self._by_step(design).log_density(values)
        except StepError as error:
            raise StepError(error.problem, np.arange(len(x))[rows][error.step]) from None
        return check_log_evidence(densities, "as a log-density")

    @np.errstate(all="ignore")
    def slopes(self, values: Values, design: Floats, weights: Floats) -> Tree:
        """The gradient of scored steps. Where there is a formula, it is for each step's linear predictor."""
        return self._by_step(design).gradient(values, np.asfortranarray(weights))

    def statistics(self, x: Values, weights: Floats) -> Tree:
        if self._compiled and len(x):
            return self.statistics_of(x, Block.of_rows("given weights", np.ascontiguousarray(weights)))
        return self._statistics(x, weights)

    def _statistics(self, x: Values, weights: Floats) -> Tree:
        values, design, rows = self.scored(x)
        gradient = self.slopes(values, design, weights[rows])
        for name in self.terms:
            slopes = np.ascontiguousarray(np.moveaxis(gradient[name], 0, -1))
            by_term = np.einsum(
                "...n,pn->...p", slopes, np.ascontiguousarray(self._own_columns(design, name).T)
            )
            gradient[name] = np.concatenate([slopes.sum(axis=-1, keepdims=True), by_term], axis=-1)
        return gradient

    def gradient(self, statistics: Tree) -> Tree:
        return dict(statistics)

    @property
    def has_update(self) -> bool:
        return False

    @property
    def is_ours(self) -> bool:
        return is_built_in(self.base)

    def outside(self, x: Values) -> NDArray[np.bool]:
        return self.base.outside(x)

    def observed(self, x: Values) -> Floats:
        return self.base.observed(x)

    def compact(self, x: Values) -> Values:
        return x

    @np.errstate(all="ignore")
    def laws(self, x: Values | None) -> list[Law | None]:
        design = design_matrix(x, self._inputs, 1 if x is None else len(x))
        return self._by_step(np.where(np.isinf(design), np.nan, design)).laws(
            np.full(1, np.nan) if x is None else x
        )

    def symbol_laws(self, x: Values | None) -> list[SymbolLaw | None]:
        design = design_matrix(x, self._inputs, 1 if x is None else len(x))
        return [
            law and law._replace(probs=self.values_at(np.where(np.isinf(design), np.nan, design))["probs"])
            for law in self.base.symbol_laws(x)
        ]

    def sample(self, states: Indices, rng: np.random.Generator, x: Values | None = None) -> Any:
        """Each step is drawn from a state of its own."""
        design = require_known(design_matrix(x, self._inputs, len(states)), self._inputs)
        steps = np.arange(len(states))
        if not len(steps):
            return self.base.sample(states, rng, x)
        own = {name: each[steps, states] for name, each in self.values_at(design).items()}
        return self._base_with(own, self.base.taken(states)).sample(steps, rng, x)

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        rows = []
        parameters = {key[-1]: each for key, each in parameters_of(self.base).items()}
        for name, coefficients in self.coefficients.items():
            parameter = parameters[name]
            scale, effect = _SCALES.get(parameter.domain.link, ("", Effect.DIFFERENCE))
            label = scale + parameter.singular(name)
            if name in self.possible:
                coefficients = np.where(self._has_odds(name)[..., None], coefficients, np.nan)
            entries = coefficients.reshape(self.n_states, -1, coefficients.shape[-1]).swapaxes(0, 1)
            own = getattr(self.base, "symbols", names)
            own = own if own and len(own) == len(entries) else range(1, len(entries) + 1)
            for entry, values in list(zip(own, entries, strict=True))[
                isinstance(parameter.domain, Simplex) :
            ]:
                rows += coefficient_rows(
                    f"{label} {entry}" if len(entries) > 1 else label, values, self.terms[name], effect
                )
        # A row that changes with the base's own values of those parameters says nothing.
        moved = {
            name: self._domains[name].moved(parameters[name].value, 0.1 + 0.1 * parameters[name].entries)
            for name in self.terms
        }
        pairs = zip(self.base.quantities(names), self._base_with(moved).quantities(names), strict=True)
        return rows + [row for row, other in pairs if np.array_equal(row.values, other.values)]

    def __repr__(self) -> str:
        return (
            f"<{type(self.base).__name__} with formulas for {', '.join(self.terms)}: {self.n_states} states>"
        )
