"""Fits with different numbers of states, side by side."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fwdbwd.learning.result import Fit
from fwdbwd.support import text


@dataclass(frozen=True, eq=False, repr=False)
class Selection(text.Report):
    """Fits with different numbers of states, as `select` returns them.

    It prints as a table. `selection[k]` is the fit with k states, and a loop over it gives each fit.

    Attributes:
        best: The `Fit` with the lowest criterion. A degenerate fit is chosen only if all are degenerate.
        fits: A dict of each `Fit`, by its number of states; or by the numbers of states and of clusters, if
            those were listed too.
        criterion: "bic" or "aic".

    Examples:
        >>> x = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 25))
        >>> selection = fb.select(x, [1, 2])
        >>> selection.best is selection[2], [round(fit.bic) for fit in selection]
        (True, [495, 334])
    """

    fits: dict[Any, Fit]
    criterion: str

    @property
    def best(self) -> Fit:
        """The fit with the lowest criterion, among those that are not degenerate if there are any."""
        return min(self.fits.values(), key=lambda fit: (fit.degenerate, getattr(fit, self.criterion)))

    def __getitem__(self, n_states: int | tuple[int, int]) -> Fit:
        return self.fits[n_states]

    def __iter__(self) -> Iterator[Fit]:
        return iter(self.fits.values())

    def __len__(self) -> int:
        return len(self.fits)

    def to_frame(self) -> Any:
        """Make a pandas frame with a row for each number of states.

        Returns:
            A frame with the columns `n_states`, `n_parameters`, `log_likelihood`, `aic`, `bic`, `converged`,
                `degenerate` and `best`.

        Examples:
            >>> x = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 25))
            >>> fb.select(x, [1, 2]).to_frame()[["n_states", "aic", "bic", "best"]].round(1)
               n_states    aic    bic   best
            0         1  489.9  495.1  False
            1         2  315.9  334.2   True
        """
        import pandas as pd

        names = "n_parameters", "log_likelihood", "aic", "bic", "converged", "degenerate"
        columns = {name: [getattr(fit, name) for fit in self] for name in names}
        keys = zip(("n_states", "n_clusters"), np.reshape(list(self.fits), (len(self), -1)).T, strict=False)
        return pd.DataFrame({**dict(keys), **columns, "best": [fit is self.best for fit in self]})

    def blocks(self) -> list[text.Block]:
        sizes = ["states", "clusters"][: np.size(next(iter(self.fits)))]
        rows: list[list[object]] = [[*sizes, "parameters", "log-likelihood", "AIC", "BIC", ""]]
        for n_states, fit in self.fits.items():
            notes = {
                f"best by {self.criterion.upper()}": fit is self.best,
                "degenerate": fit.degenerate,
                "not converged": not fit.converged,
            }
            measures = (f"{value:.3f}" for value in (fit.log_likelihood, fit.aic, fit.bic))
            rows.append(
                [
                    *np.ravel(n_states).tolist(),
                    fit.n_parameters,
                    *measures,
                    ", ".join(filter(notes.get, notes)),
                ]
            )
        return [text.Table(rows, range(len(sizes), len(sizes) + 4))]
