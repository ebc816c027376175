"""Any one-column family, with extra zeros."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np

from fwdbwd.data.values import Values, as_numbers, as_values
from fwdbwd.emissions.base import Family, Recipe, Spike, ratio_or
from fwdbwd.emissions.laws import Law, WithZerosLaw
from fwdbwd.emissions.poisson import Poisson
from fwdbwd.emissions.recipes import as_recipe, blank_from
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.results import Path
from fwdbwd.parameters.domains import Chance, Domain
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats


def _for_base(x: Values, base: Family | type[Family]) -> Floats:
    """A continuous family has no zeros of its own, so it sees them as missing."""
    values = as_numbers(x, 1)[:, 0]
    return values if base.discrete else np.where(values == 0, np.nan, values)


class ZeroInflated(Family):
    """0 with probability zeros[k] in state k, and otherwise a draw from base.

    To fit, give the class alone: ZeroInflated(Gamma).
    """

    family = "zero-inflated"
    learnt = ("zeros",)
    _closed_form = False
    n_columns = 1

    def __new__(cls, base: Any = None, zeros: Any = None) -> Any:
        return cls.using(base=base) if isinstance(base, type | Recipe) else super().__new__(cls)

    def __init__(self, base: Any, zeros: Any) -> None:
        if not isinstance(base, Family) or base.n_columns != 1 or base.needs or hasattr(base, "symbols"):
            raise FwdbwdError(
                f"base must be a built-in family of one column of numbers; got {checks.show(base)}"
            )
        self.base, self.zeros, self.n_states = base, checks.non_negative("zeros", zeros, 1), base.n_states
        checks.require("zeros", self.zeros, self.zeros <= 1, "1 or less")
        if len(self.zeros) != self.n_states:
            checks.wrong_shape("zeros", self.zeros.shape, (self.n_states,), "with an entry for each state")

    @np.errstate(divide="ignore", invalid="ignore")
    def _parts(self, x: Values) -> tuple[Floats, Floats]:
        """The log-density, and the chance that each step is an extra zero."""
        values, inner = as_numbers(x, 1), _for_base(x, self.base)
        own = np.where(
            np.isnan(inner)[:, None], -np.inf, np.log1p(-self.zeros) + self.base._log_density(inner)
        )
        extra = np.where(values == 0, np.log(self.zeros), -np.inf)
        total = np.logaddexp(own, extra)
        return np.where(np.isnan(values), 0, total), np.nan_to_num(np.exp(extra - total))

    def _log_density(self, x: Values) -> Floats:
        return self._parts(x)[0]

    def sample(self, states: Path, rng: np.random.Generator) -> Any:
        return self.base.sample(states, rng).reshape(-1) * (rng.random(len(states)) >= self.zeros[states])

    def laws(self, x: Values | None) -> list[Law | None]:
        return [law and WithZerosLaw(law, self.zeros) for law in self.base.laws(None)]

    def parameters(self) -> dict[str, Any]:
        return {"base": self.base, "zeros": self.zeros}

    @property
    def parameter_counts(self) -> dict[str, int]:
        return self.base.parameter_counts | {"zeros": self.n_states}

    def statistics(self, x: Any, weights: Floats) -> tuple[Floats, Any]:
        values = as_numbers(as_values(x), 1)
        extra = weights * self._parts(values)[1]
        own = (weights - extra) * ~np.isnan(values)
        return np.stack([own.sum(axis=0), extra.sum(axis=0)], axis=1), self.base.statistics(
            _for_base(values, self.base), own
        )

    def refit(self, statistics: tuple[Floats, Any], fixed: Collection[str] = ()) -> Self:
        counts, inner = statistics
        zeros = ratio_or(counts[:, 1], counts.sum(axis=1) * ("zeros" not in fixed), self.zeros)
        return type(self)(self.base.refit(inner, fixed), zeros)

    def domains(self) -> dict[Any, Domain]:
        return self.base.domains() | {"zeros": Chance(self.zeros)}

    def free_domains(self, fixed: Collection[str]) -> dict[Any, Domain]:
        return self.base.free_domains(fixed) | ({} if "zeros" in fixed else {"zeros": Chance(self.zeros)})

    def with_values(self, values: dict[Any, Floats]) -> Self:
        inner = {name: value for name, value in values.items() if name != "zeros"}
        return type(self)(self.base.with_values(inner), values.get("zeros", self.zeros))

    def gradient(self, statistics: tuple[Floats, Any]) -> dict[Any, Floats]:
        return self.base.gradient(statistics[1]) | {"zeros": statistics[0]}

    @classmethod
    def blank(cls, x: Values, n_states: int, *, base: Any = Poisson) -> Family:
        recipe = as_recipe(base)
        return cls(blank_from(recipe, _for_base(x, recipe.family), n_states), np.full(n_states, 0.1))

    def guarded(self, sample: Values) -> Self:
        return self._with(base=self.base.guarded(_for_base(sample, self.base)))

    def started(self, x: Values, weights: Floats, rng: np.random.Generator) -> Self:
        is_zero = as_numbers(x, 1) == 0
        zeros = ((weights * is_zero).sum(axis=0) + 0.5) / (weights.sum(axis=0) + 1) / (1 + self.base.discrete)
        return type(self)(
            self.base.started(_for_base(x, self.base), weights * np.where(is_zero, 0.5, 1), rng), zeros
        )

    def features(self, x: Values) -> Floats:
        features = self.base.features(_for_base(x, self.base))
        return np.where(as_numbers(x, 1) == 0, np.fmin.reduce(features, axis=0), features)

    def spikes(self, occupancy: Floats) -> list[Spike]:
        return self.base.spikes(occupancy * (1 - self.zeros))

    def sort_keys(self) -> Floats:
        (law,) = self.base.laws(None)
        assert law
        with np.errstate(all="ignore"):
            means = law.mixed_mean(np.eye(self.n_states)) * (1 - self.zeros)
        return np.column_stack([np.nan_to_num(means), self.base.sort_keys()])

    def reordered(self, order: Path) -> Self:
        return type(self)(self.base.reordered(order), self.zeros[order])

    def describe(self, columns: tuple[Any, ...] | None) -> dict[str, Floats]:
        return self.base.describe(columns) | {"zero mass": self.zeros}
