"""Angles with a von Mises distribution."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np

from fwdbwd.emissions.laws import CircularLaw, Law
from fwdbwd.emissions.scalar import MAX_SHAPE, ScalarFamily
from fwdbwd.parameters.domains import Domain, Positive, Real
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats


def _mean_length(concentrations: Floats) -> Floats:
    from scipy.special import i0e, i1e

    return np.asarray(i1e(concentrations) / i0e(concentrations))


def _concentrations(lengths: Floats) -> Floats:
    """The inverse of _mean_length, by Newton's method."""
    lengths = lengths.clip(1e-9, 1 - 0.5 / MAX_SHAPE)
    found = lengths * (2 - lengths**2) / (1 - lengths**2)
    for _ in range(4):
        length = _mean_length(found)
        found = found - (length - lengths) / (1 - length**2 - length / found)
    return np.asarray(found.clip(max=MAX_SHAPE))


def _wrapped(angles: Floats) -> Floats:
    return np.where(abs(angles) <= np.pi, angles, (angles + np.pi) % (2 * np.pi) - np.pi)


class VonMises(ScalarFamily):
    """Angles in radians, gathered about means[k] the more tightly the larger concentrations[k] is."""

    family = "von-mises"
    learnt = "means", "concentrations"
    support = "an angle in radians, from -2π to 2π"
    means: Floats
    concentrations: Floats

    def __init__(self, means: Any, concentrations: Any) -> None:
        concentrations = checks.non_negative("concentrations", concentrations, 1)
        super().__init__(means=_wrapped(checks.numbers("means", means, 1)), concentrations=concentrations)

    @staticmethod
    def _supports(x: Floats) -> Any:
        return abs(x) <= 6.3

    def _scipy(self) -> tuple[Any, ...]:
        return "vonmises", np.maximum(self.concentrations, 1e-300), self.means

    def laws(self, x: Any) -> list[Law | None]:
        return [CircularLaw(*self._scipy())]

    def _log_pdf(self, x: Floats) -> Floats:
        from scipy.special import i0e

        return np.asarray(
            self.concentrations * (np.cos(x - self.means) - 1) - np.log(2 * np.pi * i0e(self.concentrations))
        )

    def _terms(self, x: Floats) -> list[Floats]:
        return [np.cos(x - self.means), np.sin(x - self.means)]

    def _fitted(self, means: Floats, fixed: Collection[str]) -> dict[str, Floats]:
        return {
            "means": self.means + np.arctan2(means[1], means[0]),
            "concentrations": _concentrations(np.hypot(*means)),
        }

    def _slopes(self, means: Floats) -> dict[str, Floats]:
        tightness = self.concentrations
        return {
            "means": tightness * means[1],
            "concentrations": tightness * (means[0] - _mean_length(tightness)),
        }

    def domains(self) -> dict[Any, Domain]:
        means = Real(self.means, 1 / np.sqrt(1 + self.concentrations))
        return {"means": means, "concentrations": Positive(self.concentrations, most=MAX_SHAPE)}

    @classmethod
    def _matching(cls, x: Floats, weights: Floats, floor: float) -> Self:
        centres = (weights * np.exp(1j * x)).sum(axis=0)
        return cls(np.angle(centres), _concentrations(abs(centres)))

    def _centre_and_spread(self) -> tuple[Floats, Floats]:
        spread = 1 / np.sqrt(self.concentrations + 0.3)
        return self.means, self._floored_at_cap(spread, self.concentrations)

    def features(self, x: Any) -> Floats:
        angles = super().features(x)
        return np.hstack([np.cos(angles), np.sin(angles)])

    def describe(self, columns: tuple[Any, ...] | None) -> dict[str, Floats]:
        return {"mean angle": self.means, "concentration": self.concentrations}
