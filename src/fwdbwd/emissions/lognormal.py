"""Positive observations whose logarithms are normal."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np

from fwdbwd.emissions.gamma import Gamma
from fwdbwd.emissions.normal_forms import LOG_ROOT_TWO_PI
from fwdbwd.emissions.scalar import ScalarFamily, moments
from fwdbwd.parameters.domains import Domain, Positive, Real
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats


class LogNormal(ScalarFamily):
    """Values above 0 whose logarithm has mean log_means[k] and standard deviation log_sds[k]."""

    family = "log-normal"
    learnt = "log_means", "log_sds"
    _closed_form = True
    support, _supports = Gamma.support, staticmethod(Gamma._supports)
    log_means: Floats
    log_sds: Floats

    def __init__(self, log_means: Any, log_sds: Any) -> None:
        super().__init__(
            log_means=checks.numbers("log_means", log_means, 1),
            log_sds=checks.positive("log_sds", log_sds, 1),
        )

    @classmethod
    def _known(cls, x: Any) -> tuple[Floats, Any]:
        """The logarithms, on which the other methods work."""
        values, rows = super()._known(x)
        return np.log(values), rows

    def _scipy(self) -> tuple[Any, ...]:
        return "lognorm", self.log_sds, 0, np.exp(self.log_means)

    def _log_pdf(self, x: Floats) -> Floats:
        return np.asarray(-self._terms(x)[1] / 2 - x - (np.log(self.log_sds) + LOG_ROOT_TWO_PI))

    def _terms(self, x: Floats) -> list[Floats]:
        scores = (x - self.log_means) / self.log_sds
        return [scores, scores**2]

    def _fitted(self, means: Floats, fixed: Collection[str]) -> dict[str, Floats]:
        shifts = means[0] * ("log_means" not in fixed)
        sds = np.fmax(self.log_sds * np.sqrt(means[1] - shifts**2), np.minimum(self._floor, self.log_sds))
        return {"log_means": self.log_means + self.log_sds * shifts, "log_sds": sds}

    def _slopes(self, means: Floats) -> dict[str, Floats]:
        return {"log_means": means[0] / self.log_sds, "log_sds": means[1] - 1}

    def domains(self) -> dict[Any, Domain]:
        return {
            "log_means": Real(self.log_means, self.log_sds),
            "log_sds": Positive(self.log_sds, self._floor),
        }

    @classmethod
    def _matching(cls, x: Floats, weights: Floats, floor: float) -> Self:
        means, variances = moments(x, weights, floor)
        return cls(means, np.sqrt(variances))

    def _centre_and_spread(self) -> tuple[Floats, Floats]:
        return self.log_means, self.log_sds

    def features(self, x: Any) -> Floats:
        return np.log(super().features(x))
