"""The base of the families of successes out of a number of trials."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from fwdbwd.data.design import Inputs, design_matrix
from fwdbwd.data.values import COUNT, Values, as_numbers, is_count, refuse_values
from fwdbwd.data.wanted import Wanted
from fwdbwd.emissions.family import Family
from fwdbwd.emissions.laws import Law
from fwdbwd.emissions.moments import MomentGuide
from fwdbwd.errors import FwdbwdError, argument
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats


class TrialsFamily(Family):
    """trials: a number, or the name of a column."""

    support = COUNT
    discrete = True
    trials: Any

    def _set_trials(self, trials: Hashable) -> None:
        self.trials = trials if isinstance(trials, str) else checks.whole_number("trials", trials, 1)

    @property
    def inputs(self) -> Inputs:
        return (self.trials,) if isinstance(self.trials, str) else ()

    def supports(self, x: Floats) -> NDArray[np.bool]:
        return is_count(x) if self.inputs else is_count(x) & (x <= self.trials)

    def totals(self, covariates: Floats) -> Any:
        """(n, 1), or one number."""
        return covariates if self.inputs else self.trials

    def scored(self, x: Values) -> tuple[Floats, Floats, Any]:
        counts, totals = as_numbers(x, 1), self.totals(design_matrix(x, self.inputs, len(x)))
        is_seen = ~np.isnan(counts)
        refuse_values(
            counts, is_seen & np.isnan(totals), f"has no number of trials: {self.trials!r} is missing"
        )
        is_wrong = is_seen & ~(is_count(totals + 0 * counts) & (counts <= totals))
        refuse_values(
            counts, is_wrong, f"needs a whole number of trials that is no less, and trials is {self.trials!r}"
        )
        return super().scored(x)

    def laws(self, x: Values | None) -> list[Law | None]:
        totals = design_matrix(x, self.inputs, 0 if x is None else len(x))
        refuse_values(totals, ~(is_count(totals) | np.isnan(totals)), "is no whole number of trials")
        return super().laws(x)

    def log_ways(self, x: Floats, covariates: Floats) -> Floats:
        totals = self.totals(covariates)
        return np.asarray(-np.log1p(totals) - scipy.special.betaln(x + 1, totals - x + 1))


class TrialsGuide(MomentGuide, family=TrialsFamily):
    blur = 1e-4

    @classmethod
    def wanted(cls, family: Any, **options: Any) -> Wanted:
        trials = options.get("trials")
        return Wanted(n_columns=1, inputs=(trials,) if isinstance(trials, str) else ())

    @classmethod
    def template(cls, family: Any, x: Values, n_states: int, *, trials: Any = None) -> Any:
        if trials is None:
            raise FwdbwdError(f"{family.__name__} needs {argument('trials')}: a number, or a column's name")
        return cls.pooled(family.neutral(n_states, trials=trials), x)

    def _summarised(self, values: Floats, covariates: Floats) -> Floats:
        """The shares of successes, kept off 0 and 1."""
        return np.asarray((values + 0.01) / (self.emission.totals(covariates) + 0.02))

    def features(self, x: Values) -> Floats:
        return self._summarised(as_numbers(x, 1), design_matrix(x, self.emission.inputs, len(x)))
