"""Many sets of a model's parameters, from the bootstrap or the posterior."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.sequences import Data, OneSequence
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference import summary
from fwdbwd.inference.core import Core
from fwdbwd.inference.prediction import Prediction
from fwdbwd.inference.results import Smoothed
from fwdbwd.inference.summary import Entry
from fwdbwd.learning import effects
from fwdbwd.learning.climbing.stacks import Stacks
from fwdbwd.learning.estimates import Estimates, values_of_rows
from fwdbwd.learning.information import Summary
from fwdbwd.learning.intervals.fitted import Drawn
from fwdbwd.learning.intervals.forecasts import Pooled
from fwdbwd.learning.intervals.posterior import library
from fwdbwd.model import HMM
from fwdbwd.parameters.declarations import Key
from fwdbwd.parameters.domains import Link, wrapped
from fwdbwd.parameters.part import values_of
from fwdbwd.support import checks, text
from fwdbwd.support.checks import Floats

_MOST_MODELS, _MOST_SIMULATED = 400, 40  # that go over the data; and that each simulate a forecast
_WORST_R_HAT, _FEWEST_EFFECTIVE = 1.01, 100  # the second is for each chain
_ROUNDING = 1e-12


class Draws(text.Report):
    """Sets of a model's parameters, as `Fit.bootstrap` and `Fit.sample` return them.

    Their states are matched to the fit's. `draws["means"]` has an axis for the draws and then the parameter's
    own, and takes the names that `fixed` does. `len(draws)` is their number, and it prints as its summary.

    Attributes:
        model: The fitted `HMM` that they belong to.
        kind: "posterior", "parametric bootstrap" or "bootstrap of sequences".
        n_failed: How many of a bootstrap's fits collapsed or did not converge, and so were left out.
        n_divergent: How many of the sampler's paths diverged.
        diagnostics: For the posterior, a frame with each number's `r_hat`, `ess_bulk` and `ess_tail`.
        priors: Each prior as text, by its name, with the defaults.
        warnings: Anything that went wrong, as a tuple of sentences.

    Examples:
        >>> x = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 25))
        >>> draws = fb.fit(x, 2).bootstrap(200)
        >>> draws["means"].shape[1:], np.median(draws["means"], axis=0).round().tolist()[1]
        ((2,), 5.0)
    """

    def __init__(
        self,
        drawn: Drawn,
        sample: Callable[[], dict[Any, Any]] | None,
        values: Floats,
        kind: str,
        n_failed: int = 0,
        is_divergent: NDArray[np.bool] | None = None,
    ) -> None:
        """is_divergent: (chains, draws), for the posterior."""
        self.model: HMM[Any] = HMM.of(drawn.fitted)
        self.kind, self.n_failed = kind, n_failed
        self.n_divergent = 0 if is_divergent is None else int(is_divergent.sum())
        self.priors = drawn.objective.priors.texts | dict(drawn.priors)
        self._drawn, self._objective = drawn, drawn.objective
        self._values, self._is_divergent = values, is_divergent
        self._sample = sample

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sample": None}

    def sample_of_data(self) -> dict[Any, Any]:
        """As that of the fit."""
        if self._sample is None:
            raise FwdbwdError("pickled Draws hold no data, so give the covariates' values as at=")
        return self._sample()

    def __len__(self) -> int:
        return len(self._values)

    def _of_key(self, key: Key) -> Floats:
        if span := self._objective.layout.spans.get(key):
            return self._values[:, span]
        return np.tile(values_of(self.model.core)[key].ravel(), (len(self), 1))

    def __getitem__(self, name: str) -> Floats:
        return self._objective.constraints.as_named("draws", name, self._of_key)

    def _thinned(self, most: int) -> Floats:
        return self._values[np.linspace(0, len(self) - 1, min(most, len(self))).round().astype(np.intp)]

    def _models(self, values: Floats) -> Iterator[Core]:
        return map(self._drawn.model, values)

    @np.errstate(invalid="ignore")
    def _summary_of(self, fitted: Floats, drawn: Floats, are_angles: Any, level: float) -> Summary:
        drawn = np.where(are_angles, fitted + wrapped(drawn - fitted), drawn)
        is_fixed = (np.isclose(drawn, fitted, _ROUNDING, 0, equal_nan=True)).all(axis=0)
        ends = np.quantile(drawn, [(1 - level) / 2, (1 + level) / 2], axis=0, method="nearest")
        se, lower, upper = np.where(is_fixed, np.nan, [drawn.std(axis=0, ddof=len(drawn) > 1), *ends])
        values = fitted if self._is_divergent is None else np.where(is_fixed, fitted, drawn.mean(axis=0))
        return Summary(values, se, lower, upper, np.where(is_fixed, "fixed", "").astype(object))

    def _summarised(self, function: Callable[[Core], Floats], link: Link, level: float) -> Summary:
        drawn = np.array(list(map(function, self._models(self._values))))
        return self._summary_of(function(self.model.core), drawn, link is Link.ANGLE, level)

    @cached_property
    def _quantities(self) -> Floats:
        rows = self._drawn.quantities(None)
        return np.array([values_of_rows(rows, self._drawn.quantities(row)) for row in self._values])

    def _entries(self, level: float) -> list[Entry]:
        rows = self._drawn.quantities(None)
        places = [(row, state) for row in rows for state in range(len(row.values))]
        are_angles = np.array([row.link is Link.ANGLE for row, _ in places])
        found = self._summary_of(np.ravel([row.values for row in rows]), self._quantities, are_angles, level)
        cells = zip(places, *(each.tolist() for each in found), strict=True)
        return [Entry(*place, *own) for place, *own in cells if not np.isnan(own[0])]

    def estimates(self, level: float = 0.95) -> Estimates:
        """List each number of the model with the deviation and the central interval of its draws.

        Args:
            level: The share of the draws that an interval holds.

        Returns:
            An `Estimates`. Its values are the posterior means, or for a bootstrap those of the fit.

        Examples:
            >>> x = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 25))
            >>> high = fb.fit(x, 2).bootstrap(200).estimates()[1]
            >>> high.name, high.lower < 5 < high.upper
            ('mean', True)
        """
        level = checks.share("level", level)
        return Estimates(self._entries(level), self.model.all_states, level, self.kind)

    def predict(self, what: str, at: OneSequence | None = None, level: float = 0.95, **options: Any) -> Any:
        """Estimate a quantity of the model at given covariates, with the intervals of the draws.

        Args:
            what: As for `Fit.predict`, such as "transition", "dwell" or "mean".
            at: A table of the covariates that it depends on, with defaults as for `Fit.predict`.
            level: The share of the draws that an interval holds.
            **options: As for `Fit.predict`.

        Returns:
            A frame as `Fit.predict` gives one.

        Examples:
            >>> x = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 25))
            >>> fb.fit(x, 2).bootstrap(100).predict("mean").estimate.round().tolist()
            [0.0, 5.0]
        """
        level = checks.share("level", level)
        return effects.predict(
            self.model.core,
            self._summarised,
            len(self),
            what,
            at,
            level,
            options,
            self.kind,
            self.sample_of_data,
        )

    def smooth(self, x: Data) -> Smoothed:
        """Compute each state's probability at each step, averaged over up to 400 of the draws.

        Args:
            x: One sequence of T steps, or a `Sequences`.

        Returns:
            A `Smoothed`, whose `log_likelihood` is that of the mean of the draws' likelihoods.

        Examples:
            >>> x = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 25))
            >>> fb.fit(x, 2).bootstrap(100).smooth(x).path[[0, 30]].tolist()
            [0, 1]
        """
        data, values = self.model.core.read(x), self._thinned(_MOST_MODELS)
        probs, logs = np.zeros((len(data.values), self.model.n_states)), np.array(-np.inf)
        for model in self._models(values):
            found = HMM.of(model).smooth(data)
            probs, logs = probs + found.probs, np.logaddexp(logs, found.log_likelihood)
        mean = data.per_sequence(np.atleast_1d(logs - np.log(len(values))))
        return replace(found, probs=probs / len(values), log_likelihood=mean)

    def forecast(
        self, x: Data, steps: int, level: float = 0.95, *, future: OneSequence | None = None
    ) -> Prediction:
        """Predict the steps after the data, as the mixture of the forecasts of up to 400 of the draws.

        Args:
            x: One sequence of T steps, or a `Sequences`.
            steps: How many steps to look ahead.
            level: The probability that an interval holds its observation.
            future: A table of the covariates at those steps, if the model has any.

        Returns:
            A `Prediction`, as `HMM.forecast` gives one.

        Examples:
            >>> x = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 25))
            >>> fb.fit(x, 2).bootstrap(100).forecast(x, 1).mean.round().tolist()
            [5.0]
        """
        core = self.model.core
        data, is_simulated = core.read(x), core.emission.memory or (core.feeds_back and steps != 1)
        values = self._thinned(_MOST_SIMULATED if is_simulated else _MOST_MODELS)
        first, *others = (
            HMM.of(model).forecast(data, steps, level, future=future, seed=seed)
            for seed, model in enumerate(self._models(values))
        )
        stacks, rows = Stacks(self._objective.layout, ("emission",)), core.observations(data.values[:])
        if (
            not is_simulated
            and values.shape[1] == self._objective.layout.size
            and stacks.can_stack(values, rows)
        ):
            return first.mixed_with(others, stacks.of(len(values)).emission(values))
        return Pooled.of_each([first, *others])

    def _by_chain(self, values: Floats) -> Floats:
        return values.reshape(
            1 if self._is_divergent is None else len(self._is_divergent), -1, *values.shape[1:]
        )

    def to_arviz(self) -> Any:
        """Give the draws to ArviZ, with a variable for each parameter that is learnt.

        Returns:
            An `InferenceData`, with the groups `posterior` and, from the sampler, `sample_stats`.

        Examples:
            >>> x = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 25))
            >>> fb.fit(x, 2).bootstrap(100).to_arviz().posterior["means"].dims[:2]
            ('chain', 'draw')
        """
        constraints = self._objective.constraints
        names = [name for key in self._objective.layout.spans for name in constraints.names_of(key)]
        stats = None if self._is_divergent is None else {"diverging": self._is_divergent}
        return library("arviz").from_dict(
            {name: self._by_chain(self[name]) for name in names}, sample_stats=stats
        )

    @cached_property
    def diagnostics(self) -> Any:
        """For the posterior, a frame with each number's `r_hat`, `ess_bulk` and `ess_tail`."""
        import pandas as pd

        if self._is_divergent is None:
            raise FwdbwdError("the replicates of a bootstrap are independent, so they need no diagnostics")
        arviz, states, rows = library("arviz"), self.model.all_states, []
        size = len(states)
        labels = {(row.label, row.link): at for at, row in enumerate(self._drawn.quantities(None))}
        for entry in summary.telling(self._entries(0.95)):
            if not entry.note:
                own = self._by_chain(
                    self._quantities[:, size * labels[entry.row.label, entry.row.link] + entry.state]
                )
                r_hat = arviz.rhat(own if len(own) > 1 else own[0, : own.size // 2 * 2].reshape(2, -1))
                rows.append(
                    (
                        entry.label(states),
                        states[entry.state],
                        r_hat,
                        arviz.ess(own),
                        arviz.ess(own, method="tail"),
                    )
                )
        return pd.DataFrame(rows, columns=["parameter", "state", "r_hat", "ess_bulk", "ess_tail"])

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        found = []
        if self.n_failed:
            found.append(
                f"{self.n_failed:,} of {self.n_failed + len(self):,} replicates collapsed or did not "
                "converge, and are left out"
            )
        if self.n_divergent:
            found.append(f"{self.n_divergent:,} draw(s) diverged, which may bias them; try firmer priors")
        if self._is_divergent is not None:
            table = self.diagnostics
            if not (worst := table.r_hat.max()) <= _WORST_R_HAT:
                found.append(f"R-hat is up to {worst:.3f}, so the chains disagree; draw more")
            if not (least := table[["ess_bulk", "ess_tail"]].min(axis=None)) >= _FEWEST_EFFECTIVE * len(
                self._is_divergent
            ):
                found.append(f"the effective number of draws is as low as {least:.0f}; draw more")
        return tuple(found)

    def summary(self, level: float = 0.95) -> str:
        """Describe the estimates, the priors, the sampler's diagnostics and any warnings.

        Args:
            level: The share of the draws that an interval holds.

        Returns:
            The tables as one string, which a notebook shows as tables.

        Examples:
            >>> x = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 25))
            >>> fb.fit(x, 2).bootstrap(100).summary().splitlines()[0]
            'Gaussian HMM with 2 states: parametric bootstrap'
        """
        return text.Text.of(self.blocks(checks.share("level", level)))

    def blocks(self, level: float = 0.95) -> list[text.Block]:
        states, is_posterior = self.model.all_states, self._is_divergent is not None
        entries = [each for each in summary.telling(self._entries(level)) if not each.note]
        rows: list[list[object]] = [
            [
                each.label(states),
                "" if each.row.move else states[each.state],
                *(f"{own:.4g}" for own in each[2:4]),
                f"{each.lower:.4g} to {each.upper:.4g}",
            ]
            for each in entries
        ]
        heads: list[object] = [
            "parameter",
            "state",
            *(("mean", "sd") if is_posterior else ("estimate", "se")),
            f"{100 * level:g}% interval",
        ]
        counts: list[list[object]] = [["Replicates", len(self)], ["Failed", self.n_failed]]
        if self._is_divergent is not None:
            heads += ["R-hat", "ESS bulk", "ESS tail"]
            for row, own in zip(rows, self.diagnostics.itertuples(), strict=True):
                row += [f"{own.r_hat:.3f}", f"{own.ess_bulk:.0f}", f"{own.ess_tail:.0f}"]
            counts = [
                ["Draws", f"{len(self):,} in {len(self._is_divergent)} chain(s)"],
                ["Divergences", self.n_divergent],
            ]
        counts += [[f"Prior on {name}", prior] for name, prior in self.priors.items()]
        tables = text.Table([heads, *rows], range(2, len(heads))), text.Table(counts, has_header=False)
        warnings = "\n".join(f"Warning: {warning}" for warning in self.warnings)
        return [f"{summary.title_of(self.model.core)}: {self.kind}", *tables, *filter(None, [warnings])]
