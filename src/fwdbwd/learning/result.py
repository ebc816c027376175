"""What a fit returns."""

import html
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fwdbwd import text
from fwdbwd.checks import Floats, show
from fwdbwd.learning.em import Run, Stop
from fwdbwd.model import HMM


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model, and how the fit went."""

    model: HMM
    log_likelihood: float  # of the data under model
    history: Floats  # the objective, from the starting model on
    stop_reason: str
    n_parameters: int
    n_observations: int  # steps with at least one value
    warnings: tuple[str, ...]  # anything that went wrong, in plain words
    degenerate: (
        bool  # a state has shrunk onto a few values that others explain, which inflates the likelihood
    )

    @property
    def converged(self) -> bool:
        return self.stop_reason == Stop.CONVERGED

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return self.n_parameters * math.log(self.n_observations) - 2 * self.log_likelihood

    def summary(self) -> str:
        """The parameters, the measures of fit and any warnings, as text."""
        measures: list[list[object]] = [
            ["Log-likelihood", f"{self.log_likelihood:.4f}"],
            ["AIC", f"{self.aic:.4f}"],
            ["BIC", f"{self.bic:.4f}"],
            ["Parameters", self.n_parameters],
            ["Observations", self.n_observations],
            ["Stopped", f"{self.stop_reason}, after {len(self.history) - 1} iterations"],
        ]
        warnings = "\n".join(f"Warning: {warning}" for warning in self.warnings)
        return "\n\n".join(filter(None, [str(self.model), text.table(measures), warnings]))

    __repr__ = summary

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.summary())}</pre>"


def _warnings(run: Run, watch_spikes: bool) -> Iterator[str]:
    def named(state: int) -> str:
        return f"state {show(run.model.states[state])}"

    if run.stop == Stop.MAX_ITER and len(run.history) > 1:
        gain = run.history[-1] - run.history[-2]
        yield f"the fit stopped at its limit of iterations; the last one gained {gain:.3g}"
    if run.stop == Stop.FELL:
        yield "an update lowered the likelihood, so the fit stopped before it; check the emission's refit"
    for state in run.unvisited:
        yield f"{named(state)} is never visited, so the data says nothing about its parameters"
    spikes = sorted(run.model._family.spikes(run.occupancy)) if watch_spikes else []
    for state, spurious in dict(spikes).items():
        advice = "try fewer states" if spurious else "look for outliers, repeated values or redundant columns"
        steps = f"{run.occupancy[state]:.0f} step(s)"
        yield f"{named(state)}, with {steps}, has almost no spread, which inflates the likelihood; {advice}"


def report(run: Run, n_parameters: int, n_observations: int, learnt_emission: bool = True) -> Fit:
    return Fit(
        model=run.model,
        log_likelihood=run.counts.log_likelihood,
        history=np.array(run.history),
        stop_reason=run.stop.value,
        n_parameters=n_parameters,
        n_observations=n_observations,
        warnings=tuple(_warnings(run, learnt_emission)),
        degenerate=learnt_emission and run.degenerate,
    )


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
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

    def __repr__(self) -> str:
        rows: list[list[object]] = [["states", "parameters", "log-likelihood", "AIC", "BIC", ""]]
        for n_states, fit in self.fits.items():
            notes = {
                f"best by {self.criterion.upper()}": fit is self.best,
                "degenerate": fit.degenerate,
                "not converged": not fit.converged,
            }
            measures = (f"{value:.3f}" for value in (fit.log_likelihood, fit.aic, fit.bic))
            rows.append([n_states, fit.n_parameters, *measures, ", ".join(filter(notes.get, notes))])
        return text.table(rows)
