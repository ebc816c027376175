"""Positive observations whose logarithms are normal."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fwdbwd.emissions.family import MomentFamily, frozen
from fwdbwd.emissions.normal_forms import LOG_ROOT_TWO_PI
from fwdbwd.parameters.declarations import Parameter
from fwdbwd.parameters.domains import Positive, Real
from fwdbwd.parameters.part import Tree
from fwdbwd.support.checks import Floats


class LogNormal(MomentFamily, name="log-normal"):
    """Values above 0 whose logarithm has mean log_means[k] and standard deviation log_sds[k]."""

    log_means = Parameter(Real(unit="log_sds"))
    log_sds = Parameter(Positive())
    support = "a finite number above 0; for zeros, use ZeroInflated"
    _exact = True

    def __init__(self, log_means: ArrayLike, log_sds: ArrayLike) -> None:
        super().__init__(log_means, log_sds)

    def supports(self, x: Floats) -> NDArray[np.bool]:
        return (x > 0) & (x < np.inf)

    def distribution(self, covariates: Floats) -> Any:
        return frozen("lognorm", self.log_sds, 0, np.exp(self.log_means))

    def log_pdf(self, x: Floats, covariates: Floats) -> Floats:
        return np.asarray(-self._terms(x)[1] / 2 - np.log(x) - (np.log(self.log_sds) + LOG_ROOT_TWO_PI))

    def _terms(self, x: Floats) -> list[Floats]:
        scores = (np.log(x) - self.log_means) / self.log_sds
        return [scores, scores**2]

    def _slopes(self, means: Floats) -> Tree:
        return {"log_means": means[0] / self.log_sds, "log_sds": means[1] - 1}

    def _fitted(self, means: Floats, settled: Any) -> Tree:
        log_means = settled("log_means", self.log_means + self.log_sds * means[0], self.log_sds**-2)
        shifts = (log_means - self.log_means) / self.log_sds
        squares = np.maximum(means[1] - shifts * (2 * means[0] - shifts), 0)
        return {"log_means": log_means, "log_sds": settled("log_sds", self.log_sds * np.sqrt(squares))}
