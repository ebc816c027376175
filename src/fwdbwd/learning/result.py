"""What a fit returns."""

import html
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic

import numpy as np

from fwdbwd.learning.em import Run, Stop
from fwdbwd.learning.objective import Objective
from fwdbwd.learning.uncertainty import Estimate, Uncertainty
from fwdbwd.model import HMM, E
from fwdbwd.support import checks, text
from fwdbwd.support.checks import Floats, show

_FEW_ERRORS, _QUICK_ERRORS = 60, 2e7  # parameters; and those times steps times states


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Generic[E]):
    """A fitted model, and how the fit went."""

    model: HMM[E]
    log_likelihood: float  # of the data under model
    history: Floats  # the objective, from the starting model on
    stop_reason: str
    n_observations: float  # steps with at least one value, times the weights of their sequences
    warnings: tuple[str, ...]  # anything that went wrong, in plain words
    degenerate: bool  # a state has shrunk onto a few values that others explain, inflating the likelihood
    n_starts: int  # that the search made
    n_at_best: int  # of those, how many came to this peak by themselves; at least 1
    _objective: Objective
    _uncertainty: Uncertainty

    @property
    def n_parameters(self) -> int:
        """The free numbers. Zeros and what is fixed are none, and what is tied counts once."""
        return self._objective.n_parameters

    @property
    def converged(self) -> bool:
        return self.stop_reason == Stop.CONVERGED

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return self.n_parameters * math.log(self.n_observations) - 2 * self.log_likelihood

    def estimates(self, level: float = 0.95) -> list[Estimate]:
        """Each number of the model with its standard error and interval, or a note on why not."""
        return self._uncertainty.estimates(checks.share("level", level))

    def _estimates_table(self, level: float) -> str:
        rows: list[list[object]] = [
            ["parameter", "state", "estimate", "se", f"{100 * level:g}% interval", ""]
        ]
        for name, state, value, se, lower, upper, note in self.estimates(level):
            cells = (round(value, 10), "", "") if note else (value, se, f"{lower:.6g} to {upper:.6g}")
            rows.append([name, state, *cells, note])
        return text.table(rows)

    def summary(self, standard_errors: bool | None = None, level: float = 0.95) -> str:
        """The parameters, the measures of fit and any warnings, as text.

        standard_errors: by default, given if they are few and quick to work out.
        """
        if standard_errors is None:
            quick = self.n_parameters * self.n_observations * self.model.n_states <= _QUICK_ERRORS
            standard_errors = (
                quick
                and self.n_parameters <= _FEW_ERRORS
                and self.converged
                and self._uncertainty.obstacle is None
            )
        measures: list[list[object]] = [
            ["Log-likelihood", f"{self.log_likelihood:.4f}"],
            ["AIC", f"{self.aic:.4f}"],
            ["BIC", f"{self.bic:.4f}"],
            ["Parameters", self.n_parameters],
            ["Observations", self.n_observations],
            ["Stopped", f"{self.stop_reason}, after {len(self.history) - 1} iterations"],
        ]
        if self.n_starts > 1:
            measures.append(["Starts", f"{self.n_at_best} of {self.n_starts} reached this peak"])
        errors = self._estimates_table(level) if standard_errors else ""
        warnings = "\n".join(f"Warning: {warning}" for warning in self.warnings)
        return "\n\n".join(filter(None, [str(self.model), errors, text.table(measures), warnings]))

    def __repr__(self) -> str:
        return self.summary(standard_errors=False)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def _warnings(run: Run) -> Iterator[str]:
    def named(state: int) -> str:
        return f"state {show(run.model.states[state])}"

    if run.stop == Stop.MAX_ITER and len(run.history) > 1:
        gain = run.history[-1] - run.history[-2]
        yield f"the fit stopped at its limit of iterations; the last one gained {gain:.3g}"
    if run.stop == Stop.FELL:
        yield "an update lowered the likelihood, so the fit stopped before it; check the emission's refit"
    for state in run.unvisited:
        yield f"{named(state)} is never visited, so the data says nothing about its parameters"
    spikes = sorted(run.spikes, key=lambda spike: spike.spurious)
    for state, steps, spurious in sorted({spike.state: spike for spike in spikes}.values()):
        advice = "try fewer states" if spurious else "look for outliers, repeated values or redundant columns"
        spike = f"{named(state)} has almost no spread on {steps:.0f} step(s)"
        yield f"{spike}, which inflates the likelihood; {advice}"


def report(run: Run, objective: Objective, n_observations: float, n_starts: int = 1) -> Fit:
    return Fit(
        model=HMM.of(run.model),
        log_likelihood=run.counts.log_likelihood,
        history=np.array(run.history),
        stop_reason=run.stop.value,
        n_observations=int(n_observations) if n_observations % 1 == 0 else float(n_observations),
        warnings=(*run.corpus.warnings, *_warnings(run)),
        degenerate=run.degenerate,
        n_starts=n_starts,
        n_at_best=max(run.arrivals, 1),
        _objective=objective,
        _uncertainty=Uncertainty(run, objective),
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
