"""Angles with a wrapped Cauchy distribution."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fwdbwd.data.values import Values
from fwdbwd.emissions.collapse import Dispersion
from fwdbwd.emissions.laws import CircularLaw
from fwdbwd.emissions.moments import AngleFamily, AngleGuide
from fwdbwd.parameters.declarations import Indices, Parameter
from fwdbwd.parameters.domains import Angle, Probability, wrapped
from fwdbwd.parameters.part import Tree
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats


class _Circle(NamedTuple):
    """SciPy's own does not go on round the circle. args: the concentrations and the means."""

    args: tuple[Floats, Floats]

    def distances(self, x: Floats) -> Floats:
        """Squared, from the angles' unit vectors to the mean vectors."""
        lengths, means = self.args
        return np.asarray((1 - lengths) ** 2 + 4 * lengths * np.sin((x - means) / 2) ** 2).clip(1e-300)

    def logpdf(self, x: Floats) -> Floats:
        return np.asarray(np.log1p(-(self.args[0] ** 2)) - np.log(2 * np.pi * self.distances(x)))

    def cdf(self, x: Floats) -> Floats:
        lengths, turns = self.args[0], x - self.args[1]
        return np.asarray((turns / 2 - np.angle(1 - lengths * np.exp(1j * turns))) / np.pi)


class _Law(CircularLaw):
    @staticmethod
    def _mean_length(concentrations: Floats) -> Floats:
        return concentrations


class WrappedCauchy(AngleFamily, name="wrapped-cauchy", gives_way=True):
    """Angles in radians, with a sharper peak and heavier tails than those of a `VonMises`.

    Args:
        means: (K,), the mean angle of each state. It is stored within -π to π.
        concentrations: (K,), from 0, at which all angles are equally likely, to below 1.

    Examples:
        >>> fb.WrappedCauchy(means=[0, 0], concentrations=[0, 0.5]).log_density([0.0]).round(2).tolist()
        [[-1.84, -0.74]]
    """

    means = Parameter(Angle(), label="mean angle")
    concentrations = Parameter(Probability())
    _law = _Law

    def __init__(self, means: ArrayLike, concentrations: ArrayLike) -> None:
        super().__init__(means, concentrations)
        checks.require("concentrations", self.concentrations, self.concentrations < 1, "below 1")

    def distribution(self, covariates: Floats) -> Any:
        return _Circle((self.concentrations, self.means))

    def log_pdf(self, x: Floats, covariates: Floats) -> Floats:
        return np.asarray(self.distribution(covariates).logpdf(x))

    def scores(self, x: Floats, covariates: Floats) -> Tree:
        lengths, turns = self.concentrations, x - self.means
        pulls = 2 * lengths / self.distribution(covariates).distances(x)
        outward = pulls * (1 - lengths) * (np.cos(turns) - lengths) - 2 * lengths**2 / (1 + lengths)
        return {"means": pulls * np.sin(turns), "concentrations": outward}

    def sample(self, states: Indices, rng: np.random.Generator, x: Values | None = None) -> Any:
        scales = -np.log(self.concentrations.clip(1e-300))
        return wrapped(self.means[states] + scales[states] * rng.standard_cauchy(len(states)))


class _WrappedCauchyGuide(AngleGuide, family=WrappedCauchy):
    def _values(self, x: Floats, weights: Floats) -> tuple[Floats, ...]:
        centres = (weights * np.exp(1j * x)).sum(axis=0)
        return np.angle(centres), abs(centres).clip(0.01, 0.999)

    def dispersions(self, emission: WrappedCauchy) -> list[Dispersion]:
        widths = (1 - emission.concentrations).clip(1e-300)
        return self._capped(emission.means, widths, 1 / widths)
