"""One column's distribution in each state: what forecasts, residuals and plots need of a family.

Methods take values of shape (n, 1) and answer with (n, K).
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fwdbwd.emissions.special import mean_length
from fwdbwd.parameters.domains import wrapped
from fwdbwd.support.checks import Floats

_BISECTIONS = 64


class SymbolLaw(NamedTuple):
    """For a column whose values need have no order."""

    symbols: tuple[Any, ...]
    probs: Floats  # (n, K, symbols), where n is 1 unless they differ from step to step

    def mixed(self, weights: Floats) -> Floats:
        """Under each row's mixture of states: (n, symbols)."""
        return np.asarray((weights[:, None] @ self.probs)[:, 0])


class Law(ABC):
    discrete = False

    @abstractmethod
    def mean(self) -> Floats:
        """(K,), or (n, K) if the law differs from step to step."""

    @abstractmethod
    def log_cdf(self, x: Floats) -> Floats: ...

    @abstractmethod
    def log_density(self, x: Floats) -> Floats: ...

    @abstractmethod
    def bracket(self, level: float) -> tuple[Any, Any]:
        """Bounds on this quantile that hold for every state."""

    def mixed_mean(self, weights: Floats) -> Floats:
        """The mean of each row's mixture of states."""
        return np.asarray((weights * self.mean()).sum(axis=1))

    def log_tails(self, x: Floats, share: Any) -> Floats:
        """log P(X < x) and log P(X > x), stacked.

        The first gets this share of P(X = x), and the second the rest.
        """
        below = np.exp(self.log_cdf(x)) - (np.exp(self.log_density(x)) * (1 - share) if self.discrete else 0)
        return np.asarray(np.log(np.stack([below, 1 - below]).clip(0)))

    def quick_log_tails(self, x: Floats) -> Floats:
        """log P(X <= x) and log P(X > x), which may be -inf where a tail is too small for a float."""
        return self.log_tails(x, 1.0)

    def facing(self, weights: Floats) -> "Law":
        """The law as it is to be ordered for each row's mixture of states. Only angles have a choice."""
        return self

    @np.errstate(all="ignore")
    def quantile(self, weights: Floats, level: float) -> Floats:
        """The least value that this share of each row's mixture of states lies at or below."""
        low, high = (
            np.broadcast_to(np.reshape(end, (-1, 1)), (len(weights), 1)) for end in self.bracket(level)
        )
        for _ in range(_BISECTIONS):
            middle = low / 2 + high / 2
            enough = (weights * np.exp(self.log_cdf(middle))).sum(axis=1, keepdims=True) >= level
            low, high = np.where(enough, low, middle), np.where(enough, middle, high)
        return np.asarray(high[:, 0].round(9) + 0.0 if self.discrete else high[:, 0])


class ScipyLaw(Law):
    """A distribution of scipy.stats whose parameters have the states on their last axis."""

    def __init__(self, distribution: Any) -> None:
        self._law = distribution
        self.discrete = hasattr(distribution, "pmf")

    def mean(self) -> Floats:
        return np.asarray(self._law.mean())

    def log_cdf(self, x: Floats) -> Floats:
        return np.asarray(self._law.logcdf(x))

    def log_density(self, x: Floats) -> Floats:
        return np.asarray(self._law.logpmf(x) if self.discrete else self._law.logpdf(x))

    def bracket(self, level: float) -> tuple[Any, Any]:
        quantiles = self._law.ppf(level)
        return quantiles.min(axis=-1), quantiles.max(axis=-1)

    def quick_log_tails(self, x: Floats) -> Floats:
        tails = np.stack([self._law.cdf(x), self._law.sf(x)])  # SciPy's own logarithms first find the median
        return np.asarray(np.where(tails < 0.5, np.log(tails), np.log1p(-tails[::-1])))

    def log_tails(self, x: Floats, share: Any) -> Floats:
        if not self.discrete:
            return np.stack([self._law.logcdf(x), self._law.logsf(x)])
        tails = np.stack([self._law.logcdf(x - 1), self._law.logsf(x)])
        shares = np.stack(np.broadcast_arrays(share, 1 - share, x)[:2])
        return np.asarray(np.logaddexp(tails, self.log_density(x) + np.log(shares)))


class TableLaw(Law):
    """A few values, and each state's probabilities for them: (K, values), or (n, K, values)."""

    discrete = True

    def __init__(self, values: Floats, probs: Floats) -> None:
        self._values, self._probs = values, probs

    def mean(self) -> Floats:
        return self._probs @ self._values

    def _log_total(self, chosen: Any) -> Any:
        return np.log(np.einsum("...s,...ks->...k", chosen * 1.0, self._probs))

    def log_cdf(self, x: Floats) -> Floats:
        return np.asarray(self._log_total(self._values <= x))

    def log_density(self, x: Floats) -> Floats:
        return np.asarray(self._log_total(self._values == x))

    def bracket(self, level: float) -> tuple[Any, Any]:
        return self._values.min(), self._values.max()


class MixedLaw(Law):
    """In state k, laws[m] with probability weights[k, m]."""

    def __init__(self, weights: Floats, laws: list[Law]) -> None:
        self._weights = np.moveaxis(weights, -1, 0)
        self._laws = laws
        self.discrete = all(law.discrete for law in laws)

    def _mixed(self, method: str, *arguments: Any) -> Floats:
        parts = zip(self._weights, self._laws, strict=True)
        return np.asarray(
            np.logaddexp.reduce(
                [np.log(weights) + getattr(law, method)(*arguments) for weights, law in parts]
            )
        )

    def mean(self) -> Floats:
        return np.asarray(sum(w * law.mean() for w, law in zip(self._weights, self._laws, strict=True)))

    def log_cdf(self, x: Floats) -> Floats:
        return self._mixed("log_cdf", x)

    def log_density(self, x: Floats) -> Floats:
        return self._mixed("log_density", x)

    def log_tails(self, x: Floats, share: Any) -> Floats:
        return self._mixed("log_tails", x, share)

    def bracket(self, level: float) -> tuple[Any, Any]:
        return _widest(self._laws, level)


def _widest(laws: Sequence[Law], level: float) -> tuple[Any, Any]:
    ends = np.broadcast_arrays(*(end for law in laws for end in law.bracket(level)))
    return np.min(ends, axis=0), np.max(ends, axis=0)


class SideBySideLaw(Law):
    """Laws that each serve some of the states. order: where each state is among theirs, end to end."""

    def __init__(self, laws: Sequence[Any], sizes: list[int], order: Any) -> None:
        self._laws = laws
        self._sizes = sizes
        self._order = order
        self.discrete = all(law.discrete for law in laws)

    def _joined(self, method: str, *arguments: Any) -> Floats:
        parts = [getattr(law, method)(*arguments) for law in self._laws]
        rows = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
        whole = [np.broadcast_to(part, (*rows, size)) for part, size in zip(parts, self._sizes, strict=True)]
        return np.asarray(np.concatenate(whole, axis=-1)[..., self._order])

    def mean(self) -> Floats:
        return self._joined("mean")

    def log_cdf(self, x: Floats) -> Floats:
        return self._joined("log_cdf", x)

    def log_density(self, x: Floats) -> Floats:
        return self._joined("log_density", x)

    def log_tails(self, x: Floats, share: Any) -> Floats:
        return self._joined("log_tails", x, share)

    def bracket(self, level: float) -> tuple[Any, Any]:
        return _widest(self._laws, level)


class CustomLaw(Law):
    """From a user's emission with cdf(x), and perhaps mean() and a `discrete` flag."""

    def __init__(self, emission: Any, n_states: int) -> None:
        self._emission, self._n_states = emission, n_states
        self.discrete = getattr(emission, "discrete", False)

    def mean(self) -> Floats:
        known = callable(getattr(self._emission, "mean", None))
        return np.asarray(self._emission.mean() if known else np.full(self._n_states, np.nan))

    def log_cdf(self, x: Floats) -> Floats:
        return np.asarray(np.log(np.clip(self._emission.cdf(x[:, 0]), 0, 1)))

    def log_density(self, x: Floats) -> Floats:
        return np.asarray(self._emission.log_density(x[:, 0]))

    def bracket(self, level: float) -> tuple[Any, Any]:
        sizes = 2.0 ** np.arange(-100, 100)
        grid = np.concatenate([-sizes[::-1], [0], sizes])
        above = np.exp(self.log_cdf(grid[:, None])) >= level
        return grid[max(int(above.any(axis=1).argmax()) - 1, 0)], grid[above.all(axis=1).argmax()]


class CircularLaw(ScipyLaw):
    """An angle, taken within half a turn of a centre: one number, or (n, 1)."""

    _mean_length = staticmethod(mean_length)  # of unit vectors, from the concentration

    def __init__(self, distribution: Any, centre: Any = 0.0) -> None:
        super().__init__(distribution)
        self._centre = centre

    def mean(self) -> Floats:
        """The mean direction. SciPy would integrate for each one."""
        return np.array(np.broadcast_arrays(*self._law.args)[1])

    def facing(self, weights: Floats) -> Law:
        """The circle is cut opposite the mean direction, so that an interval is the arc around that."""
        return type(self)(self._law, self.mixed_mean(weights)[:, None])

    def log_cdf(self, x: Floats) -> Floats:
        return np.asarray(np.log((self._law.cdf(x) - self._law.cdf(self._centre - np.pi)).clip(1e-300, 1)))

    def log_tails(self, x: Floats, share: Any) -> Floats:
        return Law.log_tails(self, self._centre + wrapped(x - self._centre), share).clip(-40)

    def bracket(self, level: float) -> tuple[Any, Any]:
        return self._centre - np.pi, self._centre + np.pi

    def mixed_mean(self, weights: Floats) -> Floats:
        """The direction of the mean of the unit vectors."""
        concentrations, means = self._law.args
        vectors = self._mean_length(concentrations) * np.exp(1j * means)
        return np.asarray(np.angle((weights * vectors).sum(axis=1)))


class WithZerosLaw(MixedLaw):
    """A law with extra zeros."""

    def __init__(self, base: Law, zeros: Floats) -> None:
        super().__init__(
            np.stack([1 - zeros, zeros], axis=-1),
            [base, TableLaw(np.zeros(1), np.ones((zeros.shape[-1], 1)))],
        )

    def quantile(self, weights: Floats, level: float) -> Floats:
        quantiles = super().quantile(weights, level)
        return np.where(abs(quantiles) < 1e-15 * abs(np.max(self.bracket(level)[1])), 0, quantiles)
