"""Positive observations whose logarithms are normal."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fwdbwd.emissions.family import CompiledFamily, frozen
from fwdbwd.emissions.normal_forms import LOG_ROOT_TWO_PI
from fwdbwd.kernels import families
from fwdbwd.parameters.declarations import Parameter
from fwdbwd.parameters.domains import Positive, Real
from fwdbwd.parameters.part import Tree
from fwdbwd.support.checks import Floats


class LogNormal(CompiledFamily, name="log-normal"):
    """Values above 0 whose logarithm has mean log_means[k] and standard deviation log_sds[k]."""

    log_means = Parameter(Real(unit="log_sds"))
    log_sds = Parameter(Positive())
    support = "a finite number above 0; for zeros, use ZeroInflated"
    _exact = True
    _kernels = families.log_normal_densities, families.log_normal_sums

    def __init__(self, log_means: ArrayLike, log_sds: ArrayLike) -> None:
        super().__init__(log_means, log_sds)

    def supports(self, x: Floats) -> NDArray[np.bool]:
        return (x > 0) & (x < np.inf)

    def distribution(self, covariates: Floats) -> Any:
        return frozen("lognorm", self.log_sds, 0, np.exp(self.log_means))

    def _constants(self) -> list[Floats]:
        return [self.log_means, 1 / self.log_sds, np.log(self.log_sds) + LOG_ROOT_TWO_PI]

    def _slopes(self, means: Floats) -> Tree:
        return {"log_means": means[0] / self.log_sds, "log_sds": means[1] - 1}

    def _fitted(self, means: Floats, settled: Any) -> Tree:
        log_means = settled("log_means", self.log_means + self.log_sds * means[0], self.log_sds**-2)
        shifts = (log_means - self.log_means) / self.log_sds
        squares = np.maximum(means[1] - shifts * (2 * means[0] - shifts), 0)
        return {"log_means": log_means, "log_sds": settled("log_sds", self.log_sds * np.sqrt(squares))}
