"""What a fit returns."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic

import numpy as np

from fwdbwd.data.sequences import OneSequence
from fwdbwd.data.values import Columns
from fwdbwd.errors import FwdbwdError, argument
from fwdbwd.inference import summary
from fwdbwd.inference.core import Core
from fwdbwd.learning import effects
from fwdbwd.learning.climbing.effort import effort
from fwdbwd.learning.climbing.loop import Stop
from fwdbwd.learning.climbing.runs import Run
from fwdbwd.learning.estimates import Estimates, as_ratios
from fwdbwd.learning.information import Summary
from fwdbwd.learning.intervals.draws import Draws
from fwdbwd.learning.intervals.fitted import Fitted
from fwdbwd.learning.objective import Objective
from fwdbwd.learning.panels import require_a_peak
from fwdbwd.learning.penalised.blocks import blocks_in
from fwdbwd.learning.penalised.marginal import integrated
from fwdbwd.learning.plans import Plan
from fwdbwd.learning.uncertainty import Uncertainty
from fwdbwd.model import HMM, E
from fwdbwd.parameters.constraints import UNVISITED
from fwdbwd.parameters.domains import Link
from fwdbwd.parameters.part import parameters_of
from fwdbwd.support import checks, text
from fwdbwd.support.checks import Floats, Seed, show

_FEW_ERRORS, _QUICK_ERRORS = 60, 2e7  # parameters; and those times steps times states
_REASONS = {
    Stop.CONVERGED: "converged",
    Stop.MAX_ITER: "reached max_iter",
    Stop.FELL: "an update made the fit worse",
}
_LEAST_STEPS = 0.01  # a probability that would bring fewer in all the data prints as 0


@dataclass(frozen=True, eq=False, repr=False)
class Fit(text.Report, Generic[E]):
    """A fitted model, and how the fit went.

    `fit`, `baum_welch` and `fit_supervised` return it, and it prints as tables. It holds on to its data for
    standard errors. A pickled one does not, so call `estimates()` before pickling if you will want them.

    Attributes:
        model: The fitted `HMM`.
        log_likelihood: That of the data under the model, with any smooths and random effects integrated out.
        edf: A dict with the effective degrees of freedom of each smooth and random effect, by term.
        log_prior: The logarithm of the priors' density at the model, or 0 if there are none.
        aic: Akaike's information criterion. Lower is better.
        bic: The Bayesian information criterion. Lower is better.
        n_parameters: The number of free parameters. Structural zeros and fixed values do not count, and tied
            values count once.
        n_observations: The number of steps with at least one value, times the weights of their sequences.
        shares: (K,), the expected share of the steps in each state.
        covariance: The covariance matrix of the free parameters, as a pandas frame with their names. One with
            no standard error has NaN.
        converged: Whether the climb stopped because it had next to nothing left to gain.
        stop_reason: "converged", "reached max_iter", "reached max_seconds" or "an update made the fit worse".
        history: (iterations + 1,), the objective at the start of the last climb and after each iteration.
            It is the log-likelihood, with the terms of any priors or labels.
        n_starts: How many starts the search made.
        n_at_best: How many of those came to this peak by themselves, which is at least 1.
        degenerate: Whether a state has shrunk onto a few values that others explain, which inflates the
            likelihood.
        warnings: Anything that went wrong, as a tuple of sentences.

    Examples:
        >>> x = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 25))
        >>> fit = fb.fit(x, 2)
        >>> round(fit.log_likelihood, 1), fit.n_parameters, fit.converged, fit.warnings
        (-151.0, 7, True, ())
    """

    model: HMM[E]
    log_likelihood: float  # of the data under model
    history: Floats  # the objective, from the starting model on
    stop_reason: str
    n_observations: float  # steps with at least one value, times the weights of their sequences
    degenerate: bool  # a state has shrunk onto a few values that others explain, inflating the likelihood
    n_starts: int  # that the search made
    n_at_best: int  # of those, how many came to this peak by themselves; at least 1
    shares: Floats  # (K,): the expected share of the steps in each state
    _warnings: tuple[str, ...]
    _has_moves: bool  # if every sequence is one row, the transition is no part of the model
    _objective: Objective
    _uncertainty: Uncertainty

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """Anything that went wrong, in plain words."""
        return (*self._warnings, *self._uncertainty.warnings, *self._uncertainty.unknown_moves())

    @property
    def n_parameters(self) -> int:
        """The free numbers. Zeros and what is fixed are none, and what is tied counts once."""
        unseen = 0 if self._has_moves else self._objective.n_parameters_of("transition")
        return self._objective.n_parameters - unseen + self._uncertainty.n_variances

    @property
    def log_prior(self) -> float:
        return float(self._objective.log_prior(self._objective.layout.row(self.model.core)[None])[0])

    @property
    def converged(self) -> bool:
        return self.stop_reason == _REASONS[Stop.CONVERGED]

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return self.n_parameters * math.log(self.n_observations) - 2 * self.log_likelihood

    def estimates(self, level: float = 0.95) -> Estimates:
        """List each number of the model with its standard error and confidence interval.

        The errors come from the observed information, which takes a pass or so over the data for each
        parameter. A number that has no standard error has a note on why not.

        Args:
            level: The confidence level of the intervals.

        Returns:
            An `Estimates`, which is a list of `Estimate` that prints as a table.

        Examples:
            >>> x = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 25))
            >>> high = fb.fit(x, 2).estimates(level=0.9)[1]
            >>> high.name, high.state, round(high.lower, 1), round(high.upper, 1)
            ('mean', 1, 4.9, 5.4)
        """
        level = checks.share("level", level)
        return Estimates(
            self._uncertainty.estimates(level), self.model.all_states, level, self._uncertainty.kind
        )

    def ratios(self, level: float = 0.95) -> Estimates:
        """List the factor by which a unit of each covariate's term multiplies an odds, a rate or a hazard.

        Args:
            level: The confidence level of the intervals.

        Returns:
            An `Estimates` of the ratios, in which 1 means no effect. It is empty if the model has no such
                terms.

        Examples:
            >>> dose = np.tile([0, 1], 100)
            >>> data = {"count": np.random.default_rng(0).poisson(5 * 2**dose), "dose": dose}
            >>> fit = fb.fit(data, 1, fb.Poisson.using(rates="~ dose"))
            >>> [(each.name, round(each.value, 1)) for each in fit.ratios()]
            [('ratio rate: dose', 1.8)]
        """
        level = checks.share("level", level)
        return Estimates(
            as_ratios(self._uncertainty.estimates(level)),
            self.model.all_states,
            level,
            self._uncertainty.kind,
        )

    @property
    def covariance(self) -> Any:
        """Of the free parameters, as a pandas frame with their names. One with no standard error has NaN."""
        import pandas as pd

        entries = list(self._objective.constraints.free_entries())

        def values(model: Core) -> Floats:
            parameters = parameters_of(model)
            return np.array([parameters[key].value.flat[entry] for key, entry, *_ in entries])

        angles = [
            self._objective.constraints.parameters[key].domain.link is Link.ANGLE for key, *_ in entries
        ]
        errors = self._uncertainty.peak().errors(values, np.array(angles, bool))
        factors = np.where(errors.notes[:, None] == "", errors.factors, np.nan)
        names = []
        for key, _, name, index, n_axes in entries:
            states = self.model.states if key[0] == "emission" else self.model.all_states
            place = [" → ".join(str(states[at]) for at in index[:n_axes]), *map(str, index[n_axes:])]
            names.append(f"{name}[{', '.join(filter(None, place))}]" if index else name)
        return pd.DataFrame(factors @ factors.T, names, names)

    def predict(self, what: str, at: OneSequence | None = None, level: float = 0.95, **options: Any) -> Any:
        """Estimate a quantity of the model at given covariates, with confidence intervals.

        To predict future observations, use `fit.model.forecast`.

        Args:
            what: "transition", "stationary", "dwell", "initial", "mean" (of the observation), or the name of
                a parameter. A model with `Rates` also has "spent", "total", "next" and "intensity", and a
                mixture has "membership".
            at: A table of the covariates that it depends on, such as `{"hour": [6, 12]}`. A lag takes its
                row's own value. One that is left out has its mean or its reference level, and a random effect
                the population's values.
            level: The confidence level of the intervals.
            **options: With `Rates`, `since` is the time from which "transition", "spent" and "total" count.
                It is 0 by default, and must be given if the times are dates.

        Returns:
            A frame with a row for each row of `at` and each state, or each move. Beside the covariates and
                `state` (or `from` and `to`), it has the columns `estimate`, `se`, `lower`, `upper` and
                `note`.

        Examples:
            >>> x = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 25))
            >>> fb.fit(x, 2).predict("mean")[["state", "estimate", "lower", "upper"]].round(1)
              state  estimate  lower  upper
            0     0       0.0   -0.3    0.3
            1     1       5.2    4.9    5.4
        """
        level = checks.share("level", level)
        errors = self._uncertainty

        def summarised(*arguments: Any) -> Summary:
            return errors.peak().summarised(*arguments)

        return effects.predict(
            self.model.core,
            summarised,
            self.n_parameters,
            what,
            at,
            level,
            options,
            errors.kind,
            self.sample_of_data,
        )

    def robust(self, by: Hashable | None = None, lags: int = 0) -> "Fit[E]":
        """Give the same fit sandwich standard errors, which hold even if the model does not.

        Args:
            by: What is independent: "row", "sequence", or the groups of a column. By default, sequences if
                there are ten or more and no lags, and otherwise rows.
            lags: For errors by row, how many neighbours may be correlated, with Newey and West's weights.

        Returns:
            A `Fit` whose summary, estimates, ratios, predictions and pictures use those errors.

        Examples:
            >>> x = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 25))
            >>> round(fb.fit(x, 2).robust(lags=3).estimates()[1].se, 1)
            0.2
        """
        return replace(self, _uncertainty=self._uncertainty.robust(by, lags))

    def bootstrap(self, n: int = 1000, kind: str = "parametric", seed: Seed = 0) -> Draws:
        """Fit the model again to each of many replicates of its data, from its own estimates.

        Args:
            n: How many replicates to make.
            kind: "parametric" simulates from the model, with the data's lengths, covariates and gaps.
                "sequences" draws the data's own sequences with replacement.
            seed: A whole number or a NumPy Generator.

        Returns:
            A `Draws`. Replicates whose fits collapse or do not converge are left out, and counted.

        Examples:
            >>> x = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 25))
            >>> fb.fit(x, 2).bootstrap(200)["means"].std(axis=0).round().tolist()
            [0.0, 0.0]
        """
        n = checks.whole_number("n", n, 2)
        checks.one_of("kind", kind, "parametric", "sequences")
        checks.fits_in_memory(f"{n:,} replicates", 64.0 * n * self._objective.layout.size, "ask for fewer")
        drawn, values = self._uncertainty.bootstrap(n, kind, checks.generator(seed))
        if len(values := values[~np.isnan(values).any(axis=1)]) < 2:
            raise FwdbwdError(
                f"{n - len(values):,} of {n:,} replicates collapsed or did not converge; try fewer states"
            )
        name = "parametric bootstrap" if kind == "parametric" else "bootstrap of sequences"
        return Draws(drawn, self.sample_of_data, values, name, n - len(values))

    def sample(self, n: int = 1000, chains: int = 4, seed: Seed = 0) -> Draws:
        """Draw the parameters from their posterior, by NUTS with the states summed out.

        It needs the `posterior` extra. A parameter that the fit had no prior for gets a weak one on the
        data's scale, which the summary prints. The chains start around the fit, so they explore its peak.

        Args:
            n: How many draws to keep from each chain, after 400 of warm-up.
            chains: How many chains to run.
            seed: A whole number or a NumPy Generator.

        Returns:
            A `Draws` of `n * chains` draws, one chain after another.

        Examples:
            >>> x = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 25))
            >>> fb.fit(x, 2).sample(100, chains=1)["means"].shape
            (100, 2)
        """
        n, chains = checks.whole_number("n", n, 8), checks.whole_number("chains", chains, 1)
        drawn, (values, is_divergent) = self._uncertainty.posterior(n, chains, checks.generator(seed))
        return Draws(drawn, self.sample_of_data, values, "posterior", 0, is_divergent)

    def random_effects(self, level: float = 0.95) -> Any:
        """List each group's effects, which are the modes of their distributions given the data.

        Args:
            level: The confidence level of the intervals, which include the uncertainty of the parameters.

        Returns:
            A pandas frame with the columns `parameter`, `state` (or the move), `term`, `group`, `estimate`,
                `se`, `lower` and `upper`. The effects are on the scale of the parameter's link.

        Examples:
            >>> data = {"y": [1.0, 2, 3, 5, 6, 7, 9, 10, 11], "id": list("aaabbbccc")}
            >>> fit = fb.fit(data, 1, fb.Gaussian.using(means="~ (1 | id)"))
            >>> fit.random_effects().estimate.round(1).abs().tolist()
            [3.9, 0.0, 3.9]
        """
        return self._uncertainty.random_effects(checks.share("level", level))

    @property
    def edf(self) -> dict[str, float]:
        return self._uncertainty.edf()

    def fitted(self, purpose: str) -> Fitted:
        """What it takes to go over its data again."""
        return self._uncertainty.fitted(purpose)

    def sample_of_data(self) -> dict[Any, Any]:
        """Some rows of the columns that the fit read, by name."""
        values = self._uncertainty.sample()
        return values.columns | values.inputs if isinstance(values, Columns) else {}

    def fingerprint(self) -> Floats | None:
        """Numbers that differ if the observations do, if they can be had."""
        return self._uncertainty.fingerprint

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"warnings": self.warnings}  # some of which need the data

    def _why_no_errors(self) -> str | None:
        """Why a summary leaves out the standard errors by default, if it does."""
        if self._uncertainty.obstacle:
            return self._uncertainty.obstacle
        if not self.converged:
            return "the fit has not converged; summary(standard_errors=True) gives them all the same"
        cost = self.n_parameters * self.n_observations * self.model.n_states
        if cost > _QUICK_ERRORS or self.n_parameters > _FEW_ERRORS:
            return (
                f"they take a pass over the data for each of {self.n_parameters:,} parameters; "
                "summary(standard_errors=True) gives them"
            )
        return None

    def summary(self, standard_errors: bool | None = None, level: float = 0.95) -> str:
        """Describe the parameters, the measures of fit and any warnings.

        Args:
            standard_errors: Whether to give standard errors and intervals. By default, they are given if the
                fit converged and they are few and quick to work out; if not, the last line says why.
            level: The confidence level of the intervals.

        Returns:
            The tables as one string, which a notebook shows as tables.

        Examples:
            >>> x = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 25))
            >>> lines = fb.fit(x, 2).summary(standard_errors=True).splitlines()
            >>> for line in lines[2:5]:
            ...     print(line)
            parameter        state  estimate      se       95% interval
            mean             0        0.0062  0.1335  -0.2554 to 0.2678
            mean             1         5.154   0.138     4.883 to 5.426
        """
        level = checks.share("level", level)
        if standard_errors is None and (reason := self._why_no_errors()):
            return text.Text.of([*self.blocks(), f"No standard errors: {reason}."])
        return text.Text.of(self.blocks(None if standard_errors is False else level))

    def blocks(self, level: float | None = None) -> list[text.Block]:
        """level: of the intervals, or None for no standard errors."""
        core = self.model.core
        dust = min(_LEAST_STEPS / self.n_observations, 1e-5)
        if level is None:
            numbers = summary.without_errors(core, self.shares, dust, self._uncertainty.variances())
        else:
            numbers = summary.with_errors(core, self._uncertainty.estimates(level), self.shares, level, dust)
        measures: list[list[object]] = [
            ["Log-likelihood", f"{self.log_likelihood:.4f}"],
            ["AIC", f"{self.aic:.4f}"],
            ["BIC", f"{self.bic:.4f}"],
            ["Parameters", self.n_parameters],
            ["Observations", self.n_observations],
            ["Stopped", f"{self.stop_reason}, after {text.counted(len(self.history) - 1, 'iteration')}"],
        ]
        if self._objective.priors.texts:
            measures.insert(1, ["Log-prior", f"{self.log_prior:.4f}"])
            measures += [[f"Prior on {name}", prior] for name, prior in self._objective.priors.texts.items()]
        measures += [[f"edf of {term}", f"{edf:.3f}"] for term, edf in self.edf.items()]
        if self._uncertainty.kind:
            measures.append(["Errors", self._uncertainty.kind])
        if self.n_starts > 1:
            measures.append(["Starts", f"at least {self.n_at_best} of {self.n_starts} reached this peak"])
        warnings = "\n".join(f"Warning: {warning}" for warning in self.warnings)
        return [*numbers, text.Table(measures, has_header=False), *filter(None, [warnings])]


def _warnings(run: Run, was_cut: bool) -> Iterator[str]:
    def named(state: int) -> str:
        return f"state {show(run.model.states[state])}"

    if was_cut:
        yield f"the search was cut short by {argument('max_seconds')}, so there may be a higher peak"
    elif run.stop == Stop.MAX_ITER and len(run.history) > 1:
        gain = run.history[-1] - run.history[-2]
        yield f"the fit stopped at its limit of iterations; the last one gained {gain:.3g}"
    if run.stop == Stop.FELL:
        yield "an update lowered the likelihood, so the fit stopped before it; check the emission's refit"
    yield from run.model.transition.warnings(run.model.states)
    for state in np.flatnonzero(run.occupancy <= UNVISITED).tolist():
        yield f"{named(state)} is never visited, so the data says nothing about its parameters"
    spikes = sorted(run.spikes, key=lambda spike: spike.spurious)
    for _, state, steps, spurious in sorted({spike.state: spike for spike in spikes}.values()):
        advice = "try fewer states" if spurious else "look for outliers, repeated values or redundant columns"
        spike = f"{named(state)} has almost no spread on {steps:.0f} step(s)"
        yield f"{spike}, which inflates the likelihood; {advice}"


def report(
    run: Run,
    objective: Objective,
    n_observations: float,
    n_starts: int = 1,
    was_cut: bool = False,
    plan: Plan | None = None,
    limits: tuple[int, float | None] | None = None,
) -> Fit:
    """limits: max_iter and tol, for a model whose smooths and random effects are still to be fitted."""
    require_a_peak(run.model, run.corpus)
    if run.jumping_bound:
        raise FwdbwdError(
            f"{run.jumping_bound} moves a bound at which the density jumps to 0, and a fit follows slopes, "
            "so it cannot learn that; hold the bound with fixed=. If the density jumps only for some shapes, "
            "hold or limit the shape, or try fewer states"
        )
    if limits and (blocks := blocks_in(run.model, objective.constraints)):
        run, marginal = integrated(run, blocks, *limits)
        fit = report(run, objective, n_observations, n_starts, was_cut or effort().was_cut)
        return replace(fit, log_likelihood=marginal.log_likelihood, _uncertainty=marginal)
    if run.model.start.reads_evidence:
        n_observations = max(round(n_observations - run.state.first.sum(), 6), 1)
    return Fit(
        model=HMM.of(run.model),
        log_likelihood=run.log_likelihood,
        history=np.array(run.history),
        stop_reason="reached max_seconds" if was_cut else _REASONS[run.stop],
        n_observations=int(n_observations) if n_observations % 1 == 0 else float(n_observations),
        shares=run.occupancy / max(run.occupancy.sum(), 1e-300),
        _warnings=(*run.corpus.warnings, *_warnings(run, was_cut)),
        degenerate=run.degenerate,
        n_starts=n_starts,
        n_at_best=max(run.arrivals, 1),
        _has_moves=bool(
            run.state.links.any()
            or run.model.dynamics.reads_first_rows
            or run.model.transition.final is not None
        ),
        _objective=objective,
        _uncertainty=Uncertainty(run, objective, plan),
    )
