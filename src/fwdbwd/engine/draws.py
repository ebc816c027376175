"""Forward filtering, backward sampling."""

from abc import ABC, abstractmethod

import numpy as np

from fwdbwd.engine.problem import Span
from fwdbwd.kernels.jit import Floats, Ints


class DrawsBack(ABC):
    """A forward pass from which paths can be drawn."""

    _span: Span

    @abstractmethod
    def last_rows(self) -> Floats:
        """In proportion to the smoothed probabilities of each sequence's last row."""

    @abstractmethod
    def _draw(self, uniforms: Floats, paths: Ints) -> None:
        """Fill in each sequence, back from its last row."""

    def sample(self, n_draws: int, last: Ints | None, rng: np.random.Generator) -> Ints:
        """Paths from the posterior, (rows, n_draws). last: their states in the last row, if known."""
        ends = self._span.bounds[1:] - 1
        uniforms = rng.random((ends[-1] + 1, n_draws))
        paths, marks = np.empty(uniforms.shape, np.intp), uniforms[ends]
        sums = self.last_rows().cumsum(axis=1)
        sums /= sums[:, -1:]
        if len(sums) > sums.shape[1]:  # whichever loop is shorter
            paths[ends] = sum(column[:, None] <= marks for column in sums.T)
        else:
            paths[ends] = [row.searchsorted(own, "right") for row, own in zip(sums, marks, strict=True)]
        if last is not None:
            paths[-1] = last
        self._draw(uniforms, paths)
        return paths
