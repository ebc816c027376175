"""What regressions on one column and on several share: coefficients, and least squares on triangles."""

from abc import abstractmethod
from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fwdbwd.data.design import Inputs, design_matrix, has_lags, learnt_terms, refuse_unusable, require_known
from fwdbwd.data.lags import Lag
from fwdbwd.data.values import UNNAMED, Values, as_numbers, refuse_infinities
from fwdbwd.emissions.base import Emission
from fwdbwd.emissions.special import LOG_ROOT_TWO_PI
from fwdbwd.engine.blocks import Block
from fwdbwd.engine.scratch import scratch, with_tile
from fwdbwd.errors import FwdbwdError, argument
from fwdbwd.kernels import regression
from fwdbwd.kernels.regression import carry_on
from fwdbwd.kernels.simd import LANES
from fwdbwd.parameters.constraints import UNVISITED
from fwdbwd.parameters.declarations import Effect, Indices, Parameter, Quantity, View, views_by_term
from fwdbwd.parameters.domains import Coefficients
from fwdbwd.parameters.part import Tree
from fwdbwd.parameters.settling import Settle
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

MAX_LAGS = 1000


def regression_inputs(covariates: Any, lags: Any, places: Iterable[int] = (0,)) -> Inputs:
    """The lags, latest first and each for every column, then the covariates."""
    names = checks.column_names("covariates", covariates)
    if not (checks.whole_number("lags", lags, 0) or names) or lags > MAX_LAGS:
        raise FwdbwdError(
            f"a regression needs {argument('regressors (covariates=)')}, or {argument('lags')} from 1 to "
            f"{MAX_LAGS:,}, or both"
        )
    if not learnt_terms(names).all():
        raise FwdbwdError(
            "a regression has an intercept, and no offset, smooth or random effect; use "
            'Gaussian.using(means="~ ..."), in which lag(...) gives the lags'
        )
    return (*(Lag(UNNAMED, steps + 1, place) for steps in range(lags) for place in places), *names)


class Triangle:
    """For each state, a triangular R whose R'R is the weighted sum of v v', with v = (1, inputs, values).

    Unlike those sums, it keeps its digits for regressors that are far from 0 or nearly collinear.
    """

    def __init__(self, factors: Floats) -> None:
        self.factors = factors

    def __add__(self, other: "Triangle") -> "Triangle":
        factors: Any = np.linalg.qr(np.concatenate([self.factors, other.factors], axis=1), "r")
        return Triangle(factors)


class Squares(NamedTuple):
    """A few rows for each state that have the same weighted sums of products as its data."""

    designs: Floats  # (K, rows, 1 + inputs)
    residuals: Floats  # (K, rows, D)

    @property
    def steps(self) -> Floats:
        return self.designs[:, 0, 0] ** 2

    @property
    def scatter(self) -> Floats:
        return self.residuals.mT @ self.residuals

    def after(self, changes: Floats) -> "Squares":
        """Those in the coefficients, (K, D, 1 + inputs)."""
        return Squares(self.designs, self.residuals - self.designs @ changes.mT)

    def gradient(self, whiteners: Floats) -> Floats:
        """The gradient for the coefficients."""
        return np.asarray(whiteners.mT @ (self.residuals @ whiteners.mT).mT @ self.designs)

    def whitened(self, whiteners: Floats) -> tuple[Floats, Floats]:
        """As ordinary least squares for each state's flattened coefficients. An unvisited state has none."""
        whiteners = whiteners * (self.steps > UNVISITED)[:, None, None]
        targets = (whiteners @ self.residuals.mT).reshape(len(whiteners), -1)
        designs = np.einsum("kab,krq->karbq", whiteners, self.designs)
        return designs.reshape(*targets.shape, -1), targets


class LinearModel(Emission):
    """Normal about an intercept, plus slopes times the lags and the covariates."""

    coefficients: Floats  # (K, 1 + inputs), or (K, D, 1 + inputs)

    def __new__(cls, *arguments: Any, form: str = "intercept", **named: Any) -> Any:
        checks.one_of("form", form, "intercept", "mean")
        if form == "intercept":
            return super().__new__(cls)
        return Emission.kinds()["mean-form"](cls(*arguments, **named))

    def _hold(self, levels: Floats, slopes: ArrayLike, covariates: Iterable[Hashable], lags: int) -> None:
        self.n_states = len(levels)
        self.n_columns = levels[0].size
        self._inputs = regression_inputs(covariates, lags, range(self.n_columns))
        self.lags = int(lags)
        self.covariates = self._taken_as_covariates(self._inputs[self.lags * self.n_columns :])
        effects = checks.numbers("slopes", slopes, levels.ndim, levels.ndim + 1)
        wanted = *levels.shape, len(self._inputs)
        if effects.ndim == levels.ndim:
            effects = effects[..., None]
        if effects.shape != wanted:
            checks.wrong_shape("slopes", np.shape(slopes), wanted, "with a column for each lag and covariate")
        self.coefficients = np.concatenate([levels[..., None], effects], axis=-1)

    @property
    def intercepts(self) -> Floats:
        return self.coefficients[..., 0]

    @property
    def slopes(self) -> Floats:
        return self.coefficients[..., 1:]

    @property
    def inputs(self) -> Inputs:
        return self._inputs

    @property
    def matrices(self) -> Floats:
        """The coefficients, (K, D, 1 + inputs)."""
        return self.coefficients.reshape(self.n_states, self.n_columns, -1)

    @property
    @abstractmethod
    def noise_factors(self) -> Floats:
        """The Cholesky factor of each state's covariance, (K, D, D)."""

    @property
    def whiteners(self) -> Floats:
        factors = self.noise_factors
        return 1 / factors if self.n_columns == 1 else np.asarray(np.linalg.inv(factors), np.float64)

    @property
    def deviations(self) -> Floats:
        """(K, D)."""
        return np.asarray(np.linalg.norm(self.noise_factors, axis=2))

    @cached_property
    def _conditionals(self) -> tuple[Floats, Floats, Floats]:
        """As the kernel takes them: a regression for each column, given the columns before it."""
        whiteners, own = self.whiteners, self.matrices
        scales = whiteners.diagonal(0, 1, 2)
        mixing = whiteners / scales[..., None]
        coefficients = np.concatenate([mixing @ own, -mixing[..., :-1]], axis=2)
        return coefficients, np.sqrt(0.5) * scales, (np.log(scales) - LOG_ROOT_TWO_PI).sum(axis=1)

    def fill_tile(self, x: Values, tile: Floats) -> None:
        table = self._table(x)
        if not regression.densities(*with_tile(table, len(tile)), *self._conditionals, tile):
            inputs, values = np.split(table, [len(self._inputs)], axis=1)
            refuse_infinities(values)
            refuse_unusable(inputs, self._inputs, ~np.isnan(values.sum(axis=1)))

    def statistics_of(self, x: Values, weights: Block) -> Triangle:
        table, tile = self._table(x), weights.tile()
        size = table.shape[1] + 1
        factors = np.zeros((self.n_states, size, size))
        work = scratch("work", (size + 1, regression.STEPS, LANES))
        regression.triangles(*with_tile(table, len(tile)), tile, work, factors)
        return Triangle(factors)

    def squares(self, statistics: Triangle) -> Squares:
        factors, width = statistics.factors, self.n_columns
        return Squares(factors[..., :-width], factors[..., -width:]).after(self.matrices)

    @abstractmethod
    def spread_gradient(self, scatter: Floats, steps: Floats) -> Tree: ...

    @abstractmethod
    def spread_update(self, scatter: Floats, steps: Floats, settle: Settle) -> Tree: ...

    def with_inputs(self, inputs: Inputs, matrices: Floats) -> Self:
        coefficients = matrices if self.coefficients.ndim == 3 else matrices[:, 0]
        return self._changed(_inputs=inputs, coefficients=coefficients)

    def _table(self, x: Values) -> Floats:
        """The inputs, then the observations."""
        n_inputs = len(self._inputs)
        table = scratch("regressors", (len(x), n_inputs + self.n_columns))
        design_matrix(x, self._inputs, len(x), out=table[:, :n_inputs])
        table[:, n_inputs:] = as_numbers(x, self.n_columns)
        return table

    def _views(self) -> dict[str, View]:
        entries = np.arange(self.coefficients.size).reshape(self.coefficients.shape)
        lags = [f"lag{steps + 1}" for steps in range(self.lags) for _ in range(self.n_columns)]
        return {
            "intercepts": View.of(entries[..., 0], 1),
            **views_by_term("slopes", entries[..., 1:], 1, [*lags, *self.covariates]),
        }

    def parameters(self) -> dict[str, Parameter]:
        return {"coefficients": Parameter(Coefficients(), value=self.coefficients, named_parts=self._views)}

    def units(self) -> dict[str, Any]:
        return {"coefficients": self.deviations.reshape(*self.coefficients.shape[:-1], 1)}

    def gradient(self, statistics: Triangle) -> Tree:
        squares = self.squares(statistics)
        pull = squares.gradient(self.whiteners).reshape(self.coefficients.shape)
        return {"coefficients": pull} | self.spread_gradient(squares.scatter, squares.steps)

    @property
    def has_update(self) -> bool:
        return True

    def update(self, statistics: Triangle, settle: Settle) -> Tree:
        squares = self.squares(statistics)
        if settle.is_free("coefficients"):  # every column then has a regression of its own
            designs = squares.designs * (squares.steps > UNVISITED)[:, None, None]
            changes = settle.least_squares("coefficients", designs[:, None], squares.residuals.mT)
        else:
            changes = settle.least_squares("coefficients", *squares.whitened(self.whiteners))
        scatter = squares.after(changes.reshape(self.matrices.shape)).scatter
        coefficients = self.coefficients + changes.reshape(self.coefficients.shape)
        return {"coefficients": coefficients} | self.spread_update(scatter, squares.steps, settle)

    def noise(self, states: Indices, rng: np.random.Generator) -> Floats:
        draws = rng.standard_normal((len(states), self.n_columns))
        return np.asarray(np.einsum("nij,nj->ni", self.noise_factors[states], draws))

    def carried_on(self, states: Indices, shocks: Floats, before: Floats) -> Floats:
        """(n, D) shocks, each plus its state's slopes times the values before it. before: (D,)."""
        size = self.lags * self.n_columns
        slopes = self.matrices[:, :, 1 : 1 + size]
        drawn = np.ascontiguousarray(np.vstack([np.tile(before, (self.lags, 1)), shocks]))
        carry_on(np.array(slopes, order="C"), np.array(states, np.intp), drawn)
        return drawn[self.lags :].reshape(len(states), *self.intercepts.shape[1:])

    def levels(self, states: Indices, x: Values | None) -> Floats:
        """What the intercepts and the covariates add to each step, (n, D)."""
        design = design_matrix(x, self.covariates, len(states))
        own = self.matrices[:, :, 1 + self.lags * self.n_columns :][states]
        levels = np.einsum("ndp,np->nd", own, require_known(design, self.covariates) if self.lags else design)
        return np.asarray(self.matrices[states, :, 0] + levels)

    def sample(self, states: Indices, rng: np.random.Generator, x: Values | None = None) -> Any:
        """Unless x has the lags, the steps follow each other, from the level that the first settles at."""
        if has_lags(x):
            design = require_known(design_matrix(x, self._inputs, len(states)), self._inputs)
            own = self.matrices[states]
            drawn = own[..., 0] + np.einsum("ndp,np->nd", own[..., 1:], design) + self.noise(states, rng)
            return drawn.reshape(len(states), *self.intercepts.shape[1:])
        levels = self.levels(states, x)
        size = self.n_columns
        slopes = (
            self.matrices[states[:1], :, 1 : 1 + self.lags * size].reshape(-1, size, self.lags, size)
            if self.lags
            else np.zeros((0, size, 0, size))
        )
        pull = np.eye(size) - slopes.sum(axis=(0, 2))
        settles = np.linalg.eigvals(pull).real.min() > 1e-3
        before = np.linalg.solve(pull, levels[:1].sum(axis=0)) if settles else np.zeros(size)
        return self.carried_on(states, levels + self.noise(states, rng), before)

    def coefficient_rows(self, names: tuple[Any, ...] | None, intercept: str = "intercept") -> list[Quantity]:
        own = names if names and len(names) == self.n_columns else range(1, self.n_columns + 1)
        columns = [f" {name}" for name in own] if self.n_columns > 1 else [""]
        lags = [f"lag {steps + 1}{column}" for steps in range(self.lags) for column in columns]
        terms = intercept, *lags, *(f"slope {name}" for name in self.covariates)
        return [
            Quantity(
                f"{column[1:]}: {term}" if column else term,
                self.matrices[:, d, at],
                effect=Effect.DIFFERENCE if at else Effect.INTERCEPT,
            )
            for d, column in enumerate(columns)
            for at, term in enumerate(terms)
        ]
