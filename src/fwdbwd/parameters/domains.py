"""Where a parameter's values may lie, and the scale on which they are free to move."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fwdbwd.errors import FwdbwdError
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

Mask = NDArray[np.bool]

LOGIT_LIMIT = 40.0  # beyond it, a probability rounds to 1


def wrapped(angles: Floats) -> Floats:
    """The same angles, within half a turn of 0."""
    return np.where(abs(angles) <= np.pi, angles, (angles + np.pi) % (2 * np.pi) - np.pi)


class Link(Enum):
    """A scale without ends. Gradients are taken, and intervals made, on it."""

    IDENTITY = auto()
    ANGLE = auto()
    LOG = auto()
    LOGIT = auto()
    LOG_ABOVE_ONE = auto()  # for a mean dwell time, so that it agrees with the logit of staying
    ATANH = auto()  # for a correlation

    @np.errstate(divide="ignore", invalid="ignore")
    def of(self, values: Floats) -> Floats:
        match self:
            case Link.LOG:
                return np.log(values)
            case Link.LOGIT:
                return np.asarray(np.log(values) - np.log1p(-values))
            case Link.LOG_ABOVE_ONE:
                return np.log(values - 1)
            case Link.ATANH:
                return np.arctanh(values)
        return values

    def slope(self, values: Floats) -> Floats:
        """The derivative of `of`."""
        match self:
            case Link.LOG:
                widths = values
            case Link.LOGIT:
                widths = values * (1 - values)
            case Link.LOG_ABOVE_ONE:
                widths = values - 1
            case Link.ATANH:
                widths = 1 - values**2
            case _:
                widths = np.ones_like(values)
        return 1 / np.maximum(widths, 1e-300)

    @np.errstate(over="ignore", under="ignore")
    def inverse(self, linked: Floats) -> Floats:
        match self:
            case Link.LOG:
                return np.exp(linked)
            case Link.LOGIT:
                return np.asarray(1 / (1 + np.exp(-linked)))
            case Link.LOG_ABOVE_ONE:
                return 1 + np.exp(linked)
            case Link.ATANH:
                return np.tanh(linked)
        return linked


class Domain:
    """The values that a parameter may take."""

    link: ClassVar[Link] = Link.IDENTITY
    own_axes: ClassVar[int] = 0  # the last axes, which make up one value

    def from_linked(self, linked: Floats) -> Floats:
        """The value for a linear predictor."""
        return self.link.inverse(linked.clip(*self.limits()))

    def neutral(self) -> float:
        """A value that says nothing."""
        return float(self.link.inverse(np.zeros(()).clip(*self.limits())))

    def checked(self, name: str, value: object, *ndims: int) -> Floats:
        return checks.numbers(name, value, *ndims)

    def interior(self, value: Floats) -> Mask:
        """The entries that can move. A probability or a rate of 0 stays there, and is no parameter."""
        return np.ones(value.shape, bool)

    def limits(self) -> tuple[float, float]:
        """On the link's scale."""
        return -np.inf, np.inf

    def moved(self, value: Floats, steps: Any) -> Floats:
        """The value after some steps on the link's scale."""
        return self.link.inverse(self.link.of(value).clip(*self.limits()) + steps)


@dataclass(frozen=True)
class Real(Domain):
    """The domain of a parameter that may be any finite number.

    Args:
        unit: For a location, the name of the parameter that is its scale. A fit then keeps that scale from
            collapsing to 0. By default, there is none.

    Examples:
        >>> class Laplace(fb.Family):
        ...     centres, scales = fb.Parameter(fb.Real(unit="scales")), fb.Parameter(fb.Positive())
        ...     def log_pdf(self, x, covariates):
        ...         return -abs(x - self.centres) / self.scales - np.log(2 * self.scales)
        >>> Laplace(centres=[-3, 3], scales=[1, 1]).log_density([3]).round(2).tolist()
        [[-6.69, -0.69]]
    """

    unit: str | None = None


class Angle(Domain):
    """The domain of a parameter that is an angle in radians.

    A value is stored as the same angle within -π to π.

    Examples:
        >>> class Cardioid(fb.Family):
        ...     headings = fb.Parameter(fb.Angle())
        ...     def log_pdf(self, x, covariates):
        ...         return np.log((1 + np.cos(x - self.headings)) / (2 * np.pi))
        >>> Cardioid(headings=[0, 1.5 * np.pi]).headings.round(2).tolist()
        [0.0, -1.57]
    """

    link = Link.ANGLE

    def checked(self, name: str, value: object, *ndims: int) -> Floats:
        return wrapped(super().checked(name, value, *ndims))

    def moved(self, value: Floats, steps: Any) -> Floats:
        return wrapped(value + steps)


class Coefficients(Domain):
    """The domain of an intercept and a slope for each covariate.

    They lie along a last axis with the intercept first, so a parameter for each state is (K, 1 + P). In
    `fixed` and `tied`, one slope goes by the names of the parameter and the covariate, as in `"line.age"`.
    The covariates need no scaling for a fit.

    Examples:
        >>> class Trend(fb.Family):
        ...     line = fb.Parameter(fb.Coefficients())
        ...     def log_pdf(self, x, covariates):
        ...         return -abs(x - self.line[:, 0] - covariates @ self.line[:, 1:].T) - np.log(2)
        >>> Trend([[0, 1], [5, -1]], covariates=["age"]).log_density({"x": [1], "age": [1]}).round().tolist()
        [[-1.0, -4.0]]
    """

    own_axes = 1


@dataclass(frozen=True)
class Positive(Domain):
    """The domain of a parameter that is above 0.

    A fit works with its logarithm.

    Args:
        least: The smallest value that a fit may give it.
        most: The largest value that a fit may give it.
        or_zero: Whether it may also be given as exactly 0. Such an entry stays at 0 in a fit.
        against: The name of a parameter that the data determines mainly through its product with this one, as
            a gamma's scale is with its shape. By default, there is none.

    Examples:
        >>> class Waits(fb.Family):
        ...     means = fb.Parameter(fb.Positive())
        ...     def log_pdf(self, x, covariates):
        ...         return -np.log(self.means) - x / self.means
        >>> fb.fit([1.0, 2.0, 6.0], 1, Waits).model.emission.means.round(2).tolist()
        [3.0]
    """

    least: float = 1e-300
    most: float = 1e300
    or_zero: bool = False
    against: str | None = None

    link = Link.LOG

    def checked(self, name: str, value: object, *ndims: int) -> Floats:
        return (checks.non_negative if self.or_zero else checks.positive)(name, value, *ndims)

    def interior(self, value: Floats) -> Mask:
        return value > 0

    def limits(self) -> tuple[float, float]:
        return np.log(self.least), np.log(self.most)

    def moved(self, value: Floats, steps: Any) -> Floats:
        return np.asarray(np.where(value > 0, value, self.least) * np.exp(steps))


class Probability(Domain):
    """The domain of a parameter that lies from 0 to 1.

    A fit works with its log-odds.

    Examples:
        >>> class Geometric(fb.Family):
        ...     chances, discrete = fb.Parameter(fb.Probability()), True
        ...     def log_pdf(self, x, covariates):
        ...         return np.log(self.chances) + x * np.log1p(-self.chances)
        >>> fb.fit([0, 2, 7], 1, Geometric).model.emission.chances.round(2).tolist()
        [0.25]
    """

    link = Link.LOGIT

    def checked(self, name: str, value: object, *ndims: int) -> Floats:
        probs = checks.non_negative(name, value, *ndims)
        checks.require(name, probs, probs <= 1, "1 or less")
        return probs

    def interior(self, value: Floats) -> Mask:
        return (value > 0) & (value < 1)

    def limits(self) -> tuple[float, float]:
        return -LOGIT_LIMIT, LOGIT_LIMIT


@dataclass(frozen=True, eq=False)
class Simplex(Domain):
    """The domain of probabilities that sum to 1 along the last axis.

    A fit works with their log-odds. To be fitted from nothing, a family with such a parameter must define the
    class method `neutral(n_states)`, which returns an instance and so says how many probabilities there are.
    If you write your own `gradient`, it is for the logarithm of each entry as if the others stood still,
    which is an expected count.

    Args:
        rows: For probabilities that are stored flat, as those of a sparse matrix are, the number of the row
            that each entry is in. Each row then sums to 1. By default, the rows lie along the last axis.

    Examples:
        >>> class Moves(fb.Transition):
        ...     probs = fb.Parameter(fb.Simplex(), state_axes=0)  # (K,), the same from every state
        ...     def log_odds(self, covariates):
        ...         return np.tile(np.log(self.probs), (self.n_states, 1))
        >>> fb.Chain([1, 0], Moves([0.8, 0.2], n_states=2)).stationary_distribution().round(2).tolist()
        [0.8, 0.2]
    """

    rows: NDArray[np.integer[Any]] | None = None

    link = Link.LOGIT
    own_axes = 1

    def checked(self, name: str, value: object, *ndims: int) -> Floats:
        return checks.distributions(name, value, *ndims)

    def interior(self, value: Floats) -> Mask:
        return value > 0

    def row_numbers(self, value: Floats) -> NDArray[np.integer[Any]]:
        return np.arange(value.size) // value.shape[-1] if self.rows is None else self.rows

    def from_linked(self, linked: Floats) -> Floats:
        odds = np.exp(linked - linked.max(axis=-1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=-1, keepdims=True))

    def moved(self, value: Floats, steps: Any) -> Floats:
        grown, rows = (value * np.exp(steps)).ravel(), self.row_numbers(value)
        return np.reshape(grown / np.bincount(rows, grown)[rows], value.shape)


class Definite(Domain):
    """Symmetric, positive definite matrices on the last two axes. Its gradient is for the matrix itself."""

    own_axes = 2

    def checked(self, name: str, value: object, *ndims: int) -> Floats:
        matrices = checks.numbers(name, value, *ndims)
        if matrices.shape[-1] != matrices.shape[-2]:
            checks.wrong_shape(name, matrices.shape, "square", "with a row for each column of the data")
        deviations = np.sqrt(abs(np.diagonal(matrices, axis1=-2, axis2=-1)))
        symmetric = abs(matrices - matrices.mT) <= 1e-6 * deviations[..., None] * deviations[..., None, :]
        checks.require(name, matrices, symmetric, "equal to its mirror image across the diagonal")
        matrices = np.where(matrices == matrices.mT, matrices, matrices / 2 + matrices.mT / 2)
        for index in np.ndindex(matrices.shape[:-2]):
            try:
                # A pivot that is all rounding error means that the matrix is singular.
                definite = all(np.diag(np.linalg.cholesky(matrices[index])) > 1e-7 * deviations[index])
            except np.linalg.LinAlgError:
                definite = False
            if not definite:
                matrix = checks.show(matrices[index].tolist())
                raise FwdbwdError(f"{checks.place(name, index)} is not positive definite: {matrix}")
        return matrices


@dataclass(frozen=True)
class Opaque(Domain):
    """Numbers that only their owner understands: they can be counted, held still and refitted."""

    count: int
