"""The record of a fit, which also decides when it stops."""

import logging
import sys
from collections import deque
from math import nan

log = logging.getLogger("hmmlearn.base")  # hmmlearn's own, which scripts silence or listen to by name
_ROUNDING = 1e-8  # a relative fall below this is noise


class ConvergenceMonitor:
    """The log-likelihood before each update. Assign a subclass to monitor_ to change when a fit stops."""

    def __init__(self, tol: float, n_iter: int, verbose: bool) -> None:
        self.tol, self.n_iter, self.verbose, self.iter = tol, n_iter, verbose, 0
        self.history: deque[float] = deque()

    def report(self, log_prob: float) -> None:
        if self.history and self.history[-1] - log_prob > _ROUNDING * max(abs(log_prob), 1):
            log.warning(
                "Model is not converging: the log-likelihood fell from %s to %s", self.history[-1], log_prob
            )
        self.history.append(log_prob)
        self.iter += 1
        if self.verbose:
            gain = log_prob - self.history[-2] if self.iter > 1 else nan
            print(f"{self.iter:10d} {log_prob:16.8f} {gain:+16.8f}", file=sys.stderr)

    @property
    def converged(self) -> bool:
        """Whether the last gain was below tol. Running out of iterations is not converging."""
        return len(self.history) > 1 and self.history[-1] - self.history[-2] < self.tol

    def __repr__(self) -> str:
        fields = vars(self) | {"history": list(self.history)}
        return f"{type(self).__name__}({', '.join(f'{name}={value}' for name, value in fields.items())})"
