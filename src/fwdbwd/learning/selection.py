"""Fits with different numbers of states, side by side."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fwdbwd.learning.result import Fit
from fwdbwd.support import text


@dataclass(frozen=True, eq=False, repr=False)
class Selection(text.Report):
    """Fits by their number of states. It prints as a table."""

    fits: dict[int, Fit]
    criterion: str

    @property
    def best(self) -> Fit:
        """The fit with the lowest criterion, among those that are not degenerate if there are any."""
        return min(self.fits.values(), key=lambda fit: (fit.degenerate, getattr(fit, self.criterion)))

    def __getitem__(self, n_states: int) -> Fit:
        return self.fits[n_states]

    def __iter__(self) -> Iterator[Fit]:
        return iter(self.fits.values())

    def __len__(self) -> int:
        return len(self.fits)

    def to_frame(self) -> Any:
        """A pandas frame with a row for each number of states."""
        import pandas as pd

        names = "n_parameters", "log_likelihood", "aic", "bic", "converged", "degenerate"
        columns = {name: [getattr(fit, name) for fit in self] for name in names}
        return pd.DataFrame(
            {"n_states": list(self.fits), **columns, "best": [fit is self.best for fit in self]}
        )

    def blocks(self) -> list[text.Block]:
        rows: list[list[object]] = [["states", "parameters", "log-likelihood", "AIC", "BIC", ""]]
        for n_states, fit in self.fits.items():
            notes = {
                f"best by {self.criterion.upper()}": fit is self.best,
                "degenerate": fit.degenerate,
                "not converged": not fit.converged,
            }
            measures = (f"{value:.3f}" for value in (fit.log_likelihood, fit.aic, fit.bic))
            rows.append([n_states, fit.n_parameters, *measures, ", ".join(filter(notes.get, notes))])
        return [text.Table(rows, range(1, 5))]
