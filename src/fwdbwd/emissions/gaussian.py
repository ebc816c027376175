"""Observations that are normally distributed."""

from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from fwdbwd.data.values import Values, as_numbers
from fwdbwd.emissions.base import Emission, block_of
from fwdbwd.emissions.laws import Law, ScipyLaw
from fwdbwd.emissions.normal_forms import Diagonal, Full, Moments, safe_covariances
from fwdbwd.engine.blocks import Block
from fwdbwd.errors import FwdbwdError
from fwdbwd.parameters.constraints import UNVISITED
from fwdbwd.parameters.declarations import Indices, Parameter, Quantity, quantities_of
from fwdbwd.parameters.domains import Definite, Link, Positive, Real
from fwdbwd.parameters.part import Tree
from fwdbwd.parameters.settling import Settle, ratio_or
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats


def fitted_covariances(present: Floats, scatter: Floats, steps: Floats, settle: Settle) -> Tree:
    """From each state's (K, D, D) sums of products of residuals, and the steps behind them."""
    if not settle.learns("covariances"):
        return {}
    shared = (0,) if present.ndim == 2 else ()
    steps = steps.sum(shared)
    fitted = settle.pooled("covariances", ratio_or(scatter.sum(shared), steps, present), steps)
    floors = np.broadcast_to(np.sqrt(settle.floor("covariances")), present.shape[-1])
    return {"covariances": settle.pooled("covariances", safe_covariances(fitted, present, floors), 1.0)}


class Gaussian(Emission, name="gaussian"):
    """Normally distributed observations, in one column or several.

    The data are real numbers, (T,) or (T, D). Give either `variances` or `covariances`, but not both. The
    other attribute is None.

    For a fit, `Gaussian.using(covariance=...)` takes "diagonal" (the default) for independent columns, "full"
    for a matrix in each state, "spherical" for one variance in each state, or "tied" for one matrix that all
    states share.

    Args:
        means: (K,) for one column, or (K, D) for several.
        variances: The variances of independent columns, in the shape of `means`. With several columns, (K,)
            gives each state one variance for all of them. A single number is shared by all states.
        covariances: (K, D, D), a covariance matrix for each state, or (D, D) for one that all states share.

    Examples:
        >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], fb.Gaussian(means=[1, 6], variances=[1, 1]))
        >>> hmm.viterbi([1.2, 0.6, 6.1, 5.7]).path.tolist()
        [0, 0, 1, 1]
        >>> x = hmm.simulate(300, seed=0).observations
        >>> fb.fit(x, 2, fb.Gaussian).model.emission.means.round().tolist()
        [1.0, 6.0]
    """

    variances: Any = None  # whichever was not given stays None
    covariances: Any = None

    def __init__(
        self, means: ArrayLike, variances: ArrayLike | None = None, covariances: ArrayLike | None = None
    ) -> None:
        self.means = checks.numbers("means", [means] if np.isscalar(means) else means, 1, 2)
        self.n_states = len(self.means)
        self.n_columns = self.means[0].size
        if (variances is None) == (covariances is None):
            raise FwdbwdError("a Gaussian needs either variances or covariances, and not both")
        rows, matrix = (self.n_states, self.n_columns), (self.n_columns, self.n_columns)
        if variances is not None:
            self.variances = checks.positive("variances", variances, 0, 1, 2)
            if self.variances.shape not in (rows, rows[:1], ()):
                checks.wrong_shape("variances", self.variances.shape, self.means.shape, "to match means")
        else:
            self.covariances = Definite().checked("covariances", covariances, 2, 3)
            if self.covariances.shape not in ((self.n_states, *matrix), matrix):
                wanted = self.n_states, *matrix
                checks.wrong_shape("covariances", self.covariances.shape, wanted, "to match means")

    def parameters(self) -> dict[str, Parameter]:
        means = Parameter(Real(), value=self.means)
        if self.variances is None:
            return {
                "means": means,
                "covariances": Parameter(Definite(), self.covariances.ndim - 2, value=self.covariances),
            }
        return {
            "means": means,
            "variances": Parameter(Positive(), min(self.variances.ndim, 1), value=self.variances),
        }

    @cached_property
    def form(self) -> Diagonal | Full:
        """The arithmetic, with a mean and a spread of its own for each state and column."""
        centres = self.means.reshape(self.n_states, -1).copy()
        if self.variances is None:
            return Full(centres, np.ones((self.n_states, 1, 1)) * self.covariances)
        return Diagonal(
            centres, np.ones_like(centres) * self.variances.reshape(*self.variances.shape[:1], -1)
        )

    def evidence(self, x: Values) -> Floats:
        return self.form.rows(as_numbers(x, self.n_columns))

    def fill_tile(self, x: Values, tile: Floats) -> None:
        self.form.fill(as_numbers(x, self.n_columns), tile)

    def sample(self, states: Indices, rng: np.random.Generator, x: Values | None = None) -> Any:
        noise = self.form.colour(states, rng.standard_normal((len(states), self.n_columns)))
        return (self.form.means[states] + noise).reshape(len(states), *self.means.shape[1:])

    def laws(self, x: Values | None) -> list[Law | None]:
        columns = zip(self.form.means.T, self.form.deviations.T, strict=True)
        return [ScipyLaw(scipy.stats.norm(means, deviations)) for means, deviations in columns]

    def statistics(self, x: Values, weights: Floats) -> Moments:
        return self.statistics_of(x, block_of(weights, len(x), self.n_states))

    def statistics_of(self, x: Values, weights: Block) -> Moments:
        return self.form.moments(as_numbers(x, self.n_columns), weights)

    def units(self) -> dict[str, Any]:
        return {"means": self.form.deviations.reshape(self.means.shape)}

    def gradient(self, statistics: Moments) -> Tree:
        counts, first, second = statistics
        if isinstance(self.form, Diagonal):
            precisions = self.form.deviations**-2
            spread = ((second * precisions - counts) / 2).sum(tuple(range(self.variances.ndim, 2)))
            return {"means": (first * precisions).reshape(self.means.shape), "variances": spread}
        precisions = np.linalg.inv(self.form.covariances)
        spread = (precisions @ second @ precisions - counts[..., None] * precisions) / 2
        means = (precisions @ first[..., None]).reshape(self.means.shape)
        return {"means": means, "covariances": spread.sum(axis=0) if self.covariances.ndim == 2 else spread}

    def update(self, statistics: Moments, settle: Settle) -> Tree:
        counts, first, second = statistics
        shape = self.means.shape
        shifts = first / np.where(counts > UNVISITED, counts, np.inf)
        best = self.means + shifts.reshape(shape)
        means = settle("means", best, (counts / self.form.deviations**2).reshape(shape))
        misses = (means - best).reshape(first.shape)
        if self.variances is not None:
            shared = tuple(range(self.variances.ndim, 2))
            scatter = (second - first * shifts + counts * misses**2).sum(shared)
            steps = counts.sum(shared)
            return {
                "means": means,
                "variances": settle("variances", ratio_or(scatter, steps, self.variances), steps),
            }
        scatter = second - first[..., None] * shifts[:, None] + (counts * misses)[..., None] * misses[:, None]
        return {"means": means} | fitted_covariances(self.covariances, scatter, counts[..., None], settle)

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        form = self.form
        rows = quantities_of("mean", form.means, Link.IDENTITY, names)
        rows += quantities_of("sd", form.deviations, Link.LOG, names)
        if isinstance(form, Full):
            labels = names or range(1, self.n_columns + 1)
            for i, j in combinations(range(self.n_columns), 2):
                correlations = form.covariances[:, i, j] / form.deviations[:, i] / form.deviations[:, j]
                rows.append(Quantity(f"correlation {labels[i]}, {labels[j]}", correlations, Link.ATANH))
        return rows
