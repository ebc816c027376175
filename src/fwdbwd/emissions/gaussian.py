"""Observations that are normally distributed."""

import math
from functools import cached_property
from itertools import combinations
from typing import Any, ClassVar, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from fwdbwd.data.values import Values, as_numbers, refuse_infinities, refuse_values
from fwdbwd.emissions.base import Emission, block_of
from fwdbwd.emissions.by_step import ByStep, Compiled, weighted
from fwdbwd.emissions.collapse import Dispersion, deviation_floors
from fwdbwd.emissions.guide import Guide, keys_by_separation
from fwdbwd.emissions.laws import Law, ScipyLaw
from fwdbwd.emissions.normal_forms import Diagonal, Full, Moments, safe_covariances
from fwdbwd.emissions.special import LOG_ROOT_TWO_PI
from fwdbwd.engine.blocks import Block
from fwdbwd.errors import FwdbwdError
from fwdbwd.kernels.jit import helper, kernel
from fwdbwd.kernels.predictors import Cell, Job, predict
from fwdbwd.kernels.simd import Lanes, Pointer
from fwdbwd.parameters.constraints import UNVISITED
from fwdbwd.parameters.declarations import Indices, Parameter, Quantity, quantities_of
from fwdbwd.parameters.domains import Definite, Link, Positive, Real
from fwdbwd.parameters.part import Tree
from fwdbwd.parameters.settling import Settle, ratio_or
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

COVARIANCE_KINDS = "diagonal", "full", "spherical", "tied"


def fitted_covariances(present: Floats, scatter: Floats, steps: Floats, settle: Settle) -> Tree:
    """From each state's (K, D, D) sums of products of residuals, and the steps behind them."""
    if not settle.learns("covariances"):
        return {}
    shared = (0,) if present.ndim == 2 else ()
    steps = steps.sum(shared)
    best = settle.with_prior("covariances", ratio_or(scatter.sum(shared), steps, present), steps)
    fitted = settle.pooled("covariances", *best)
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

    def sufficient(self, x: Values) -> Floats | None:
        values = as_numbers(x, self.n_columns)
        return (
            None if self.variances is None else np.nan_to_num(np.hstack([0 * values + 1, values, values**2]))
        )

    def natural(self) -> Floats:
        means, deviations = self.form.means, self.form.deviations
        slopes = means / deviations**2
        return np.concatenate([-0.5 * slopes * means - np.log(deviations), slopes, -0.5 / deviations**2], 1)

    def statistics_from(self, sums: Floats) -> Moments:
        means = self.form.means
        counts, first, second = sums.reshape(len(sums), 3, -1).swapaxes(0, 1)
        centred = first - means * counts
        return Moments(counts, centred, second - means * (first + centred))

    def centre_of(self, x: Values) -> Floats:
        return np.asarray(np.ma.masked_invalid(as_numbers(x, self.n_columns)).mean(axis=0).filled(0))

    def less(self, centre: Floats) -> Self:
        return self.with_values({"means": self.means - centre.reshape(self.means.shape[1:])})

    def conjugate_prior(self, name: str) -> str | None:
        return "invgamma" if name != "means" else None if self.variances is None else "norm"

    def profile(self) -> tuple[Floats, Floats]:
        return self.form.means, self.form.deviations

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


def _within_range(x: Floats) -> Floats:
    refuse_infinities(x)
    refuse_values(x, abs(x) > 1e145, "is too large to be squared and summed; rescale the data")
    tiny = np.fmax.reduce(abs(x), axis=0, initial=0) < 1e-140
    refuse_values(x, tiny & (abs(x) > 0), "and the rest are too small to be squared; rescale the data")
    return x


class GaussianGuide(Guide, family=Gaussian):
    blur, n_updates = 0.0, 2

    def __init__(self, emission: Gaussian, sample: Values) -> None:
        super().__init__(emission, sample)
        correlated = emission.variances is None
        self._least = deviation_floors(_within_range(as_numbers(sample, emission.n_columns)), correlated)
        if correlated:
            self.floors["covariances",] = self._least**2
        elif emission.variances.ndim == 2:
            self.floors["variances",] = self._least**2
        else:
            self._least = np.full_like(self._least, self._least.min())
            self.floors["variances",] = self._least[0] ** 2

    @classmethod
    def template(cls, family: Any, x: Values, n_states: int, *, covariance: str = "diagonal") -> Any:
        checks.one_of("covariance", covariance, *COVARIANCE_KINDS)
        numbers = _within_range(as_numbers(x, None))
        seen = ~np.isnan(numbers)
        counts = seen.sum(axis=0).astype(float)
        centres = ratio_or(np.nansum(numbers, axis=0), counts, np.zeros(1))
        spreads = ratio_or(np.nansum((numbers - centres) ** 2, axis=0), counts, np.ones(1))
        means = np.tile(centres, (n_states, 1))
        variances = np.maximum(spreads, deviation_floors(numbers) ** 2)
        per_state = np.tile(variances, (n_states, 1))
        if covariance == "full":
            return family(means, covariances=per_state[:, None] * np.eye(len(variances)))
        if len(variances) == 1:
            return family(means[:, 0], variances[0] if covariance == "tied" else per_state[:, 0])
        if covariance == "tied":
            return family(means, covariances=np.diag(variances))
        return family(means, per_state if covariance == "diagonal" else per_state.mean(axis=1))

    def dispersions(self, emission: Gaussian) -> list[Dispersion]:
        form = emission.form
        narrowest = form.factors.diagonal(0, 1, 2) if isinstance(form, Full) else None
        return [Dispersion.of(form.means, form.deviations, self._least, narrowest=narrowest)]

    def sort_keys(self, emission: Gaussian) -> Floats:
        return keys_by_separation(*emission.profile())


@helper
def _cell(value: Lanes, _: Lanes, linear: Lanes, constants: Pointer) -> Cell:
    """constants: 1 over the deviation, and the normaliser."""
    score = (value - linear) * constants[0]
    half_square = 0.5 * score * score
    return 0.0 - half_square - constants[1], score * constants[0], half_square - 0.5


@kernel
def _predicted(job: Job) -> bool:
    return predict(_cell, job)


def _themselves(x: Floats) -> tuple[Floats, Floats] | None:
    return (x, x) if np.isfinite(x).all() else None


class NormalByStep(ByStep, family=Gaussian):
    """Arrays run over the steps, the states, any components, and then the columns."""

    n_first_axes: ClassVar[int] = 2

    @staticmethod
    def compiled(emission: Any, name: str) -> Compiled | None:
        if name != "means" or emission.variances is None or emission.means.ndim > 1:
            return None
        deviations = np.sqrt(emission.variances).ravel()
        constants = 1 / deviations, np.log(deviations) + LOG_ROOT_TWO_PI
        return Compiled(_predicted, _themselves, constants, "variances")

    def _aligned(self, name: str) -> Floats:
        values = self.value(name)
        first = values.shape[: self.n_first_axes] if values.ndim > 1 else (1,) * self.n_first_axes
        return values.reshape(*first, math.prod(values.shape[self.n_first_axes :]))

    def _residuals(self, x: Values) -> tuple[Floats, Any]:
        """With 0 for those that are missing; and which are observed."""
        values = as_numbers(x, self.emission.n_columns)
        aligned = values.reshape(len(values), *[1] * (self.n_first_axes - 1), values.shape[1])
        residuals = aligned - self._aligned("means")
        if np.isfinite(values).all():
            return residuals, np.True_
        refuse_infinities(values)
        seen = ~np.isnan(aligned)
        return np.where(seen, residuals, 0), seen

    def _covariances(self, seen: Any) -> Floats:
        """A missing column gets the row of an identity matrix, so that it counts for nothing."""
        if not np.ndim(seen):
            return np.asarray(self.emission.covariances)
        both = seen[..., None] & seen[..., None, :]
        return np.where(both, self.emission.covariances, np.eye(self.emission.n_columns))

    def _components(self, x: Values) -> Floats:
        residuals, seen = self._residuals(x)
        if self.emission.variances is not None:
            variances = self._aligned("variances")
            terms = residuals**2 / (-2 * variances) - seen * (np.log(variances) / 2 + LOG_ROOT_TWO_PI)
            return np.asarray(terms[..., 0] if terms.shape[-1] == 1 else terms.sum(axis=-1))
        covariances = self._covariances(seen)
        squares = np.einsum("...i,...ij,...j->...", residuals, np.linalg.inv(covariances), residuals)
        n_seen = np.broadcast_to(seen, residuals.shape).sum(axis=-1)
        return np.asarray(-(squares + np.linalg.slogdet(covariances)[1]) / 2 - n_seen * LOG_ROOT_TWO_PI)

    def log_density(self, x: Values) -> Floats:
        return self._components(x)

    def gradient(self, x: Values, weights: Floats) -> Tree:
        residuals, seen = self._residuals(x)
        if self.emission.variances is not None:
            variances = self._aligned("variances")
            pulls = residuals / variances
            spread = weighted(weights, (pulls * residuals - seen) / 2)
            shared = tuple(
                axis for axis in range(1, spread.ndim) if variances.shape[axis] < spread.shape[axis]
            )
            spreads = {"variances": self.summed("variances", spread.sum(axis=shared) if shared else spread)}
        else:
            precisions = np.linalg.inv(self._covariances(seen))
            pulls = np.einsum("...ij,...j->...i", precisions, residuals)
            own = precisions * (seen[..., None] if np.ndim(seen) else 1)
            spread = weighted(weights, (pulls[..., None] * pulls[..., None, :] - own) / 2)
            spreads = {
                "covariances": spread.sum(axis=tuple(range(spread.ndim - self.emission.covariances.ndim)))
            }
        return {"means": self.summed("means", weighted(weights, pulls)), **spreads}

    def _by_column(self) -> list[tuple[Floats, Floats]]:
        if self.emission.variances is None:
            variances = np.diagonal(self.emission.covariances, axis1=-2, axis2=-1)
        else:
            variances = self._aligned("variances")
        means, deviations = np.broadcast_arrays(self._aligned("means"), np.sqrt(variances))
        return list(zip(np.moveaxis(means, -1, 0), np.moveaxis(deviations, -1, 0), strict=True))

    def laws(self, x: Values) -> list[Law | None]:
        return [ScipyLaw(scipy.stats.norm(means, deviations)) for means, deviations in self._by_column()]
