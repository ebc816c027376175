"""Any one-column family, with extra zeros."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fwdbwd.data.values import Values, as_numbers, blanked
from fwdbwd.data.wanted import Wanted
from fwdbwd.emissions.base import Emission
from fwdbwd.emissions.by_step import ByStep, weighted
from fwdbwd.emissions.collapse import THIN_SHARE, Dispersion
from fwdbwd.emissions.composite import CompositeGuide
from fwdbwd.emissions.laws import Law, WithZerosLaw
from fwdbwd.emissions.poisson import Poisson
from fwdbwd.emissions.recipes import as_recipe, template, wanted
from fwdbwd.engine.blocks import Block
from fwdbwd.engine.scratch import flat, with_tile
from fwdbwd.errors import FwdbwdError
from fwdbwd.kernels import combined
from fwdbwd.parameters.declarations import Indices, Parameter, Quantity
from fwdbwd.parameters.domains import Link, Probability
from fwdbwd.parameters.part import Recipe, Tree, tree_of
from fwdbwd.parameters.settling import Settle
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats


def for_base(x: Values, discrete: bool) -> Values:
    """A continuous family has no zeros of its own, so it sees them as missing."""
    return x if discrete else blanked(x, as_numbers(x, 1)[:, 0] == 0)


def _without_zeros(values: Floats) -> Floats:
    others = np.empty(len(values))
    combined.without_zeros(flat(values), others)
    return others


class ZeroInflated(Emission, name="zero-inflated"):
    """A family with extra zeros, such as for daily rainfall.

    The data are one column of numbers. In state k, an observation is 0 with probability `zeros[k]`, and
    otherwise a draw from `base`. A family of counts can give zeros of its own as well.

    For a fit, give the class of the base or its `.using(...)`, as in `fb.ZeroInflated(fb.Gamma)`. `zeros` may
    then be left out, or be a formula.

    Args:
        base: A family of one column of numbers, with K states and no covariates of its own.
        zeros: (K,), the probability of an extra zero in each state.

    Examples:
        >>> rain = fb.ZeroInflated(fb.Gamma(shapes=[1, 2], scales=[1, 5]), zeros=[0.9, 0.1])
        >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], rain)
        >>> hmm.viterbi([0, 0, 12.5, 7.1]).path.tolist()
        [0, 0, 1, 1]
    """

    zeros = Parameter(Probability(), label="zero mass")

    def __new__(cls, base: Any = None, zeros: Any = None) -> Any:
        if not isinstance(base, type | Recipe):
            return super().__new__(cls)
        return cls.using(base=base) if zeros is None else cls.using(base=base, zeros=zeros)

    def __init__(
        self, base: Emission | type[Emission] | Recipe[Emission], zeros: ArrayLike | None = None
    ) -> None:
        if not isinstance(base, Emission) or base.n_columns != 1 or base.inputs or not base.takes_numbers:
            raise FwdbwdError(
                "base must be a family of one column of numbers, without lags or covariates; "
                f"got {checks.show(base)}"
            )
        self.base: Any = base
        self.n_states = base.n_states
        super().__init__(zeros)  # type: ignore[arg-type]

    def children(self) -> Mapping[Any, Emission]:
        return {"base": self.base}

    @np.errstate(divide="ignore", invalid="ignore")
    def _parts(self, x: Values) -> tuple[Floats, Floats]:
        """The log-density, and the chance that each step is an extra zero."""
        values = as_numbers(x, 1)
        own = np.log1p(-self.zeros) + self.base.evidence(for_base(values, self.base.discrete))
        if not self.base.discrete:
            own[values[:, 0] == 0] = -np.inf
        extra = np.where(values == 0, np.log(self.zeros), -np.inf)
        total = np.logaddexp(own, extra)
        return np.where(np.isnan(values), 0, total), np.nan_to_num(np.exp(extra - total))

    def evidence(self, x: Values) -> Floats:
        return self._parts(x)[0]

    @property
    def rows_repeat(self) -> bool:
        return bool(self.base.discrete)

    @np.errstate(divide="ignore")
    def fill_tile(self, x: Values, tile: Floats) -> None:
        if self.base.discrete:
            super().fill_tile(x, tile)
            return
        values = as_numbers(x, 1)
        self.base.fill_tile(_without_zeros(values), tile)
        combined.add_zeros(*with_tile(values, len(tile)), np.log(self.zeros), np.log1p(-self.zeros), tile)

    def outside(self, x: Values) -> NDArray[np.bool]:
        return np.asarray(self.base.outside(for_base(x, self.base.discrete)))

    def sample(self, states: Indices, rng: np.random.Generator, x: Values | None = None) -> Any:
        return self.base.sample(states, rng).reshape(-1) * (rng.random(len(states)) >= self.zeros[states])

    def laws(self, x: Values | None) -> list[Law | None]:
        return [law and WithZerosLaw(law, self.zeros) for law in self.base.laws(None)]

    def statistics(self, x: Values, weights: Floats) -> Tree:
        values = as_numbers(x, 1)
        extra = weights * self._parts(values)[1]
        own = (weights - extra) * ~np.isnan(values)
        base = self.base.statistics(for_base(values, self.base.discrete), own)
        return {"base": base, "zeros": extra.sum(axis=0), "others": own.sum(axis=0)}

    def statistics_of(self, x: Values, weights: Block) -> Any:
        if self.base.discrete:
            return super().statistics_of(x, weights)
        values, tile, sums = as_numbers(x, 1), weights.tile(), np.empty((2, self.n_states))
        combined.count_zeros(*with_tile(values, len(tile)), tile, sums)
        base = self.base.statistics_of(_without_zeros(values), weights)
        return {"base": base, "zeros": sums[0], "others": sums[1]}

    def sufficient(self, x: Values) -> Floats | None:
        values = as_numbers(x, 1)
        others = None if self.base.discrete else self.base.sufficient(_without_zeros(values))
        return None if others is None else np.hstack([values == 0, abs(values) > 0, others])

    @np.errstate(divide="ignore")
    def natural(self) -> Floats:
        return np.column_stack([np.log(self.zeros), np.log1p(-self.zeros), self.base.natural()])

    def statistics_from(self, sums: Floats) -> Tree:
        return {"base": self.base.statistics_from(sums[:, 2:]), "zeros": sums[:, 0], "others": sums[:, 1]}

    def gradient(self, statistics: Tree) -> Tree:
        zeros = statistics["zeros"] - self.zeros * (statistics["zeros"] + statistics["others"])
        return super().gradient(statistics) | {"zeros": zeros}

    @property
    def closed_form(self) -> bool:
        return False

    def update(self, statistics: Tree, settle: Settle) -> Tree:
        zeros = settle.chances("zeros", statistics["zeros"], statistics["others"], self.zeros)
        return super().update(statistics, settle) | {"zeros": zeros}

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        return [*self.base.quantities(names), Quantity("zero mass", self.zeros, Link.LOGIT)]


class _ZeroInflatedByStep(ByStep, family=ZeroInflated):
    @cached_property
    def _base(self) -> ByStep:
        base = self.emission.base
        linked = {name: each for name, each in self.linked.items() if name != "zeros"}
        return self.kind_for(type(base))(base, linked, self.domains)

    def _parts(self, x: Values) -> tuple[Values, Floats, Floats]:
        """What the base sees, and the log-densities of an extra zero and of all."""
        values = as_numbers(x, 1)
        is_foreign = (values == 0) & (not self.emission.base.discrete)
        seen = np.where(is_foreign, 1.0, values)
        zero, other = self.log_chances("zeros")
        extra = np.where(values == 0, zero, -np.inf)
        own = np.where(is_foreign, -np.inf, other + self._base.log_density(seen))
        return (
            seen,
            extra,
            np.logaddexp(own, extra) if self.emission.base.discrete else np.maximum(own, extra),
        )

    def log_density(self, x: Values) -> Floats:
        return self._parts(x)[2]

    def gradient(self, x: Values, weights: Floats) -> Tree:
        seen, extra, total = self._parts(x)
        extras = weighted(weights, np.exp(extra - total))
        zeros = self.summed("zeros", extras - weights * self.value("zeros"))
        return self._base.gradient(seen, weights - extras) | {"zeros": zeros}

    def laws(self, x: Values) -> list[Law | None]:
        return [law and WithZerosLaw(law, self.value("zeros")) for law in self._base.laws(x)]


class _ZeroInflatedGuide(CompositeGuide, family=ZeroInflated):
    @classmethod
    def wanted(cls, family: Any, **options: Any) -> Wanted:
        wanted(as_recipe(options.get("base", Poisson)))
        return Wanted(n_columns=1)

    @classmethod
    def template(cls, family: Any, x: Values, n_states: int, *, base: Any = Poisson) -> Any:
        recipe = as_recipe(base)
        seen = for_base(as_numbers(x, 1), recipe.family.discrete)
        return family(template(recipe, seen, n_states), np.full(n_states, 0.1))

    def _seen(self, x: Values) -> dict[Any, Values]:
        return {"base": for_base(x, self.emission.base.discrete)}

    def features(self, x: Values) -> Floats:
        features = super().features(x)
        return np.where(as_numbers(x, 1) == 0, np.fmin.reduce(features, axis=0), features)

    def starts(self, x: Values, weights: list[Floats], rng: np.random.Generator) -> list[Any]:
        is_zero = as_numbers(x, 1) == 0
        share = 0.5 if self.emission.base.discrete else 1  # it has zeros of its own
        zeros = (share * ((own * is_zero).sum(axis=0) + 0.5) / (own.sum(axis=0) + 1) for own in weights)
        of_base = [own * np.where(is_zero, 0.5, 1) for own in weights]
        pairs = zip(self._guides["base"].starts(self._seen(x)["base"], of_base, rng), zeros, strict=True)
        return [self.emission.with_values({"base": tree_of(base), "zeros": own}) for base, own in pairs]

    def dispersions(self, emission: ZeroInflated) -> list[Dispersion]:
        """A state may rest on its zeros. A few small values beside them have a small spread by nature."""
        spreads = []
        for each in super().dispersions(emission):
            is_broad = (each.deviations > THIN_SHARE * each.centres).all(axis=1) & (each.centres > 0).all(
                axis=1
            )
            spreads.append(
                each._replace(shares=each.shares * np.where(is_broad, 1, 1 - emission.zeros[each.states]))
            )
        return spreads

    def sort_keys(self, emission: ZeroInflated) -> Floats:
        (law,) = emission.base.laws(None)
        with np.errstate(all="ignore"):
            means = 0 * emission.zeros if law is None else law.mixed_mean(np.eye(emission.n_states))
        inner = self._guides["base"].sort_keys(emission.base)
        return np.column_stack([np.nan_to_num(means * (1 - emission.zeros)), inner])
