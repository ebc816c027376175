"""A family for one column of numbers: the base of a user's own, and of most that are built in."""

from abc import abstractmethod
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.design import design_matrix, refuse_unusable, require_known
from fwdbwd.data.values import Values, as_numbers, refuse_values
from fwdbwd.data.wanted import Wanted
from fwdbwd.emissions.base import Emission
from fwdbwd.emissions.by_step import ByStep, weighted
from fwdbwd.emissions.collapse import Dispersion, deviation_floors
from fwdbwd.emissions.guide import Guide
from fwdbwd.emissions.laws import Law, ScipyLaw
from fwdbwd.errors import FwdbwdError
from fwdbwd.parameters.coordinates import whitening
from fwdbwd.parameters.declarations import Indices
from fwdbwd.parameters.differences import gradient_by_differences, units_by_differences
from fwdbwd.parameters.domains import Coefficients, Link, Real
from fwdbwd.parameters.part import Tree
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_STEP = 1e-5


class Family(Emission):
    """The base class for a family of your own, for one column of numbers.

    Declare each parameter as a class attribute with `Parameter`, and write `log_pdf`. The family can then be
    fitted, constrained and given formulas as a built-in one can. `supports` and `distribution` are optional.
    A step that lacks its observation or a covariate is not scored, and `log_pdf` never sees it.

    To save models that use the family, register a name for it: `class Waits(fb.Family, name="waits")`.

    Args:
        *values: The declared parameters, in the order of their declaration.
        covariates: The names of the P columns that the methods receive. By default, there are none.
        **named: The declared parameters, by name.

    Attributes:
        support: The words for the values that `supports` accepts, which complete the error "-1 is not ...".
        discrete: Set it to True in a family of counts.

    Examples:
        >>> class Waits(fb.Family):
        ...     means = fb.Parameter(fb.Positive())
        ...     def log_pdf(self, x, covariates):
        ...         return -np.log(self.means) - x / self.means
        >>> fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], Waits([1, 20])).viterbi([0.5, 0.2, 30]).path.tolist()
        [0, 0, 1]
    """

    support: ClassVar[str] = "a finite number"  # as in "-1 is not ..."
    _short_cuts = Emission._short_cuts | {"scores"}  # noqa: SLF001
    _law: ClassVar[type[ScipyLaw]] = ScipyLaw

    def supports(self, x: Floats) -> NDArray[np.bool]:
        """Say which values the family can produce.

        Data with any other value is refused, in the words of the class attribute `support`. By default, every
        finite number is accepted.

        Args:
            x: (n, 1), the observations. The answer for a missing one, which is NaN, is ignored.

        Returns:
            (n, 1) booleans, true for the values that the family can produce.

        Examples:
            >>> fb.Gamma([2, 6], [0.5, 1]).supports(np.array([[-1.0], [0.0], [2.5]])).tolist()
            [[False], [False], [True]]
        """
        return np.isfinite(x)

    @abstractmethod
    def log_pdf(self, x: Floats, covariates: Floats) -> Floats:
        """Compute the log-density of each observation in each state.

        Every family must define this. A parameter that has a formula arrives as (n, K) in place of (K,), so
        write the method to broadcast.

        Args:
            x: (n, 1), the observations. They are never missing, and `supports` has accepted them all.
            covariates: (n, P), the covariates of the same steps.

        Returns:
            (n, K) log-densities, or log-probabilities for counts. -inf rules a state out.

        Examples:
            >>> family = fb.Gamma(shapes=[1, 1], scales=[1, 10])
            >>> family.log_pdf(np.array([[2.0]]), np.empty((1, 0))).round(2).tolist()
            [[-2.0, -2.5]]
        """

    def distribution(self, covariates: Floats) -> Any:
        """Give the states' distributions as one distribution of `scipy.stats`.

        This is optional. Simulation, forecasts and residuals need it, and it must agree with `log_pdf`.

        Args:
            covariates: (n, P), the covariates of n steps.

        Returns:
            A frozen distribution whose parameters broadcast to (n, K). By default, None.

        Examples:
            >>> family = fb.Gamma(shapes=[2, 6], scales=[0.5, 1])
            >>> family.distribution(np.empty((1, 0))).mean().tolist()
            [1.0, 6.0]
        """
        return None

    def scored(self, x: Values) -> tuple[Floats, Floats, Any]:
        """The steps that count: their values, their covariates, and which rows they are."""
        values = as_numbers(x, 1)
        seen = ~np.isnan(values)
        refuse_values(values, seen & ~self.supports(values), f"is not {self.support}")
        covariates = design_matrix(x, self.inputs, len(values))
        if self.inputs:
            refuse_unusable(covariates, self.inputs, seen[:, 0])
            seen &= ~np.isnan(covariates).any(axis=1, keepdims=True)
        rows = slice(None) if seen.all() else seen[:, 0]
        return values[rows], covariates[rows], rows

    def outside(self, x: Values) -> NDArray[np.bool]:
        values = as_numbers(x, 1)
        return np.asarray((np.isfinite(values) & ~self.supports(values))[:, 0])

    def evidence(self, x: Values) -> Floats:
        values, covariates, rows = self.scored(x)
        method, shape = f"{type(self).__name__}.log_pdf", (len(values), self.n_states)
        with np.errstate(over="ignore", under="ignore", divide="ignore"):
            found = np.asarray(self.log_pdf(values, covariates))
        if found.shape != shape:
            checks.wrong_shape(f"the array from {method}", found.shape, shape, "with a column for each state")
        densities = np.zeros((len(x), self.n_states))
        densities[rows] = found
        return check_log_evidence(densities, f"as a result of {method}")

    def laws(self, x: Values | None) -> list[Law | None]:
        distribution = self.distribution(design_matrix(x, self.inputs, 1 if x is None else len(x)))
        return [None if distribution is None else self._law(distribution)]

    def sample(self, states: Indices, rng: np.random.Generator, x: Values | None = None) -> Any:
        covariates = design_matrix(x, self.inputs, len(states))
        require_known(covariates, self.inputs)
        distribution = self.distribution(covariates)
        if distribution is None:
            raise FwdbwdError(f"simulate needs {type(self).__name__} to have a distribution method")

        def by_step(argument: Any) -> Floats:
            return np.asarray(
                np.broadcast_to(argument, (len(states), self.n_states))[range(len(states)), states]
            )

        if not len(states):
            return np.empty(0)
        named = {name: by_step(argument) for name, argument in distribution.kwds.items()}
        return distribution.dist.rvs(
            *map(by_step, distribution.args), **named, size=len(states), random_state=rng
        )

    def statistics(self, x: Values, weights: Floats) -> Any:
        values, covariates, rows = self.scored(x)
        if scores := self.scores(values, covariates):
            sums = {name: weighted(weights[rows], each).sum(axis=0) for name, each in scores.items()}
            return {
                name: own.sum(axis=0) if own.ndim > vars(self)[name].ndim else own
                for name, own in sums.items()
            }

        def log_probs(family: Any) -> Floats:
            return np.asarray(family.log_pdf(values, covariates))

        return gradient_by_differences(self, log_probs, weights[rows])

    def scores(self, x: Floats, covariates: Floats) -> Tree:
        """Optional: the gradient of log_pdf for each parameter on its link's scale, (n, K, ...) each."""
        return {}

    def at_steps(self, values: Tree) -> Self:
        """With (n, K) values for some parameters, for log_pdf, scores and distribution alone."""
        return self._copied(**values)

    def gradient(self, statistics: Any) -> Tree:
        return dict(statistics)

    @property
    def has_update(self) -> bool:
        return False


class ColumnGuide(Guide):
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
            units = units_by_differences(emission, lambda each: each.log_pdf(values, covariates))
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

    def dispersions(self, emission: Any) -> list[Dispersion]:
        zeros, n_regressors = np.zeros(emission.n_states), len(emission.inputs)
        return [
            Dispersion.of(
                zeros + getattr(emission, centre),
                zeros + getattr(emission, spread),
                self._least,
                n_regressors=n_regressors,
            )
            for centre, spread in self._spreads.items()
        ]

    def sort_keys(self, emission: Any) -> Floats:
        """By mean, if the family has a distribution to ask."""
        law = None if emission.inputs else emission.laws(None)[0]
        with np.errstate(all="ignore"):
            means = np.zeros(emission.n_states) if law is None else np.nan_to_num(law.mean()).ravel()
        return np.column_stack([np.broadcast_to(means, emission.n_states), super().sort_keys(emission)])


class FamilyByStep(ByStep, family=Family):
    @cached_property
    def _family(self) -> Family:
        family: Family = self.emission.at_steps({name: self.value(name) for name in self.linked})
        return family

    def _read(self, x: Values) -> tuple[Floats, Floats]:
        return as_numbers(x, 1), design_matrix(x, self.emission.inputs, len(x))

    def log_density(self, x: Values) -> Floats:
        return self._family.log_pdf(*self.emission.scored(x)[:2])

    def gradient(self, x: Values, weights: Floats) -> Tree:
        values, covariates = self._read(x)
        if scores := self._family.scores(values, covariates):
            return {name: self.summed(name, weighted(weights, each)) for name, each in scores.items()}
        now = {name: self.value(name) for name in self.linked}

        def log_probs(family: Any, **others: Floats) -> Floats:
            return np.asarray(family.at_steps(now | others).log_pdf(values, covariates))

        gradient = gradient_by_differences(self.emission, log_probs, weights)
        for name, linked in self.linked.items():
            domain = self.domains[name]
            step = _STEP * (self.emission.units().get(name, 1.0) if domain.link is Link.IDENTITY else 1.0)
            up, down = (
                log_probs(self.emission, **{name: domain.from_linked(linked + each)})
                for each in (step, -step)
            )
            slopes = (up - down) / (2 * step)
            # A row within a step of a state's bound has next to no weight in it.
            gradient[name] = weighted(weights, np.where(np.isfinite(slopes), slopes, 0))
        return gradient

    def laws(self, x: Values) -> list[Law | None]:
        return self._family.laws(x)


def check_log_evidence(rows: Floats, what: str) -> Floats:
    if not rows.max(initial=0) < np.inf:
        refuse_values(rows, ~(rows < np.inf), f"is not valid {what}, which must be a number or -inf")
    return rows
