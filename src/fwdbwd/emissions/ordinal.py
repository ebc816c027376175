"""Ordered ratings, by the model of proportional odds."""

from typing import Any, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from fwdbwd.data.values import Values, as_numbers
from fwdbwd.emissions.family import ColumnGuide, Family
from fwdbwd.emissions.laws import Law, TableLaw
from fwdbwd.errors import FwdbwdError
from fwdbwd.parameters.declarations import Indices, Parameter
from fwdbwd.parameters.domains import Real
from fwdbwd.parameters.part import Tree
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_MOST_LEVELS = 100


class Ordinal(Family, name="ordinal", gives_way=True):
    """Ratings on a scale of numbers. The log-odds of level j or less is `cuts[j] - shifts[state]`.

    A fit takes the levels that occur, and holds the first state's shift, or its intercept, at 0.

    Args:
        cuts: (levels - 1,), rising. All the states share them.
        shifts: (K,). A state with a larger one gives higher ratings.
        levels: The ratings, rising. By default, 0, 1, 2 and so on.

    Examples:
        >>> fb.Ordinal(cuts=[0, 2], shifts=[0, 2], levels=[1, 2, 3]).log_density([3]).round(2).tolist()
        [[-2.13, -0.69]]
    """

    cuts = Parameter(Real(), state_axes=0, ndims=(1,))
    shifts = Parameter(Real(), from_first=True)
    support = "one of the levels"
    discrete = True

    def __init__(self, cuts: ArrayLike, shifts: ArrayLike, levels: ArrayLike | None = None) -> None:
        super().__init__(cuts, shifts)
        self.levels = checks.numbers("levels", range(len(self.cuts) + 1) if levels is None else levels, 1)
        is_rising = all((np.diff(each) > 0).all() for each in (self.cuts, self.levels))
        if not is_rising or len(self.levels) != len(self.cuts) + 1:
            raise FwdbwdError("cuts and levels must rise, and there must be one more level than cuts")

    def supports(self, x: Floats) -> NDArray[np.bool]:
        return np.isin(x, self.levels)

    def _ends(self, x: Floats) -> tuple[Indices, Floats, Floats]:
        places, cuts = self.levels.searchsorted(x), np.concatenate([[-np.inf], self.cuts, [np.inf]])
        return places, cuts[places] - self.shifts, cuts[places + 1] - self.shifts

    def log_pdf(self, x: Floats, covariates: Floats) -> Floats:
        _, low, high = self._ends(x)
        gaps = np.log(-np.expm1(np.minimum(low - high, 0)))  # cuts out of order give no chance
        return np.asarray(gaps - np.logaddexp(0, low) - np.logaddexp(0, -high))

    def scores(self, x: Floats, covariates: Floats) -> Tree:
        (places, low, high), cuts = self._ends(x), np.arange(len(self.cuts))
        below, above, pull = scipy.special.expit(low), scipy.special.expit(-high), 1 / np.expm1(high - low)
        by_cut = (above + pull)[..., None] * (places == cuts)[:, None]
        by_cut -= (below + pull)[..., None] * (places == cuts + 1)[:, None]
        return {"cuts": by_cut, "shifts": below - above}

    def laws(self, x: Values | None) -> list[Law | None]:
        shares = scipy.special.expit(self.cuts - self.shifts[..., None])
        return [TableLaw(self.levels, np.diff(shares, prepend=0, append=1))]

    def sample(self, states: Indices, rng: np.random.Generator, x: Values | None = None) -> Any:
        return self.levels[self.cuts.searchsorted(rng.logistic(self.shifts[states]))]

    def moved_by(self, change: float) -> Self:
        return self._changed(cuts=self.cuts + change)


class _OrdinalGuide(ColumnGuide, family=Ordinal):
    @classmethod
    def essential_rows(cls, x: Values, **options: Any) -> Indices:
        return np.unique(as_numbers(x, 1), return_index=True)[1][: _MOST_LEVELS + 1]

    @classmethod
    def template(cls, family: Any, x: Values, n_states: int) -> Any:
        values = as_numbers(x, 1)
        levels, counts = np.unique(values[np.isfinite(values)], return_counts=True)
        if not 2 <= len(levels) <= _MOST_LEVELS:
            raise FwdbwdError(
                f"Ordinal takes from 2 to {_MOST_LEVELS} levels, and the data has {len(levels):,}"
            )
        return family(scipy.special.logit(counts.cumsum()[:-1] / counts.sum()), np.zeros(n_states), levels)

    def started(self, x: Values, weights: Floats, rng: np.random.Generator) -> Any:
        """Each state's shift is its mean log-odds of a higher level."""
        values, _, rows = self.emission.scored(x)
        tables = (weights[rows] + 0.05).T @ (values == self.emission.levels) + 0.01
        odds = scipy.special.logit(tables.cumsum(axis=1)[:, :-1] / tables.sum(axis=1, keepdims=True))
        shifts = odds[0].mean() - odds.mean(axis=1)
        return self.emission.with_values({"cuts": (odds + shifts[:, None]).mean(axis=0), "shifts": shifts})

    def sort_keys(self, emission: Ordinal) -> Floats:
        return emission.shifts[:, None]
