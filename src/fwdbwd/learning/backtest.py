"""Refitting on a moving window, and predicting each step from earlier ones alone."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Unpack

import numpy as np

from fwdbwd.data.sequences import Data
from fwdbwd.emissions.gaussian import Gaussian
from fwdbwd.engine import jobs
from fwdbwd.errors import FwdbwdError, argument, counting_from
from fwdbwd.inference.prediction import Prediction
from fwdbwd.inference.results import Layout, Probabilities
from fwdbwd.learning.arguments import Families, SelectOptions
from fwdbwd.learning.each import read_for_many
from fwdbwd.learning.fitting import fit
from fwdbwd.learning.progress import progress
from fwdbwd.learning.result import Fit
from fwdbwd.model import HMM
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats


class _PredictInOrder(jobs.LogPredict):
    """One step after another, so that later rows cannot change even the last bit of earlier ones."""

    serial_only = True
    speculates = False


@dataclass(eq=False, repr=False)
class Backtest(Probabilities):
    """A row for each step of the data, from a model that was fitted to earlier steps alone.

    The rows before `start` were only fitted to, and hold NaN.
    """

    probs: Floats  # (T, K): of each state, given the steps before
    filtered: Floats  # (T, K): and given the step itself too
    log_score: Floats  # (T,): the log-density that was predicted for the observation; NaN if it has none
    forecasts: dict[str, Floats]  # of the observation, by the headings of to_frame
    fits: dict[int, Fit]  # by the first step that each predicts
    layout: Layout = field(repr=False)
    _spreads: dict[str, Floats] = field(repr=False)

    @property
    def start(self) -> int:
        return min(self.fits)

    @property
    def mean_log_score(self) -> float:
        return float(np.nanmean(self.log_score))

    def _of_observations(self, name: str) -> Floats:
        if name not in self._spreads:
            raise FwdbwdError(f"{name} needs observations that are numbers; see forecasts")
        return self._spreads[name]

    @property
    def mean(self) -> Floats:
        return self._of_observations("mean")

    @property
    def lower(self) -> Floats:
        return self._of_observations("lower")

    @property
    def upper(self) -> Floats:
        return self._of_observations("upper")

    @cached_property
    def path(self) -> Any:  # type: ignore[override]
        """The likeliest state of `filtered` at each step, and -1 before start."""
        return np.where(np.isnan(self.filtered[:, 0]), -1, self.filtered.argmax(axis=1))

    @cached_property
    def labels(self) -> Any:
        return np.where(self.path < 0, np.array(None), super().labels)

    def columns(self) -> dict[str, Any]:
        tables = {"p": self.filtered, "predicted": self.probs}
        by_state = {
            f"{prefix}_{state}": table[:, k]
            for prefix, table in tables.items()
            for k, state in enumerate(self.layout.states)
        }
        return {"state": self.labels, **by_state, **self.forecasts, "log_score": self.log_score}

    def __repr__(self) -> str:
        size = f"{len(self.probs) - self.start:,} steps from {len(self.fits):,} fits"
        return f"<Backtest: {size}, mean log score {self.mean_log_score:.4f}>"


@np.errstate(under="ignore")
def _predicted(hmm: HMM, values: Any, n_known: int, level: float) -> tuple[Prediction, Floats, Floats]:
    """For the steps after the first n_known: their prediction, filtered probabilities and log scores."""
    core = hmm.core
    data = core.read(values)
    logs = np.empty((len(values), core.n_states))
    core.solve(data, _PredictInOrder(core.n_states, logs), stopping=False)
    logs = logs[n_known:] - np.logaddexp.reduce(logs[n_known:], axis=1, keepdims=True)
    evidence = core.evidence(data).rows(n_known, len(values))
    scores = np.logaddexp.reduce(logs + evidence, axis=1)
    ahead = Prediction(
        np.exp(logs), level, Layout(core.states), core.emission, hmm.data_columns, data.values[n_known:]
    )
    return ahead, np.exp(logs + evidence - scores[:, None]), np.where(evidence.any(axis=1), scores, np.nan)


def backtest(
    x: Data,
    n_states: int,
    emission: Families = Gaussian,
    *,
    window: int,
    refit_every: int = 20,
    growing: bool = False,
    level: float = 0.95,
    **options: Unpack[SelectOptions],
) -> Backtest:
    """Predict each step of one sequence from earlier ones alone: fb.backtest(x, 2, window=500).

    window: the steps that each fit sees; if growing, those that the first sees, and later ones see all.
    refit_every: how many steps each fit predicts. level: what the intervals hold.
    The options go to fit. Each fit's states are matched to those of the one before, unless order_by is a
    name.
    """
    window, refit_every = (
        checks.whole_number("window", window, 1),
        checks.whole_number("refit_every", refit_every, 1),
    )
    level = checks.share("level", level)
    data = read_for_many("backtest", x, emission, options)
    n_steps = len(data.values)
    if len(data) != 1:
        raise FwdbwdError(f"a backtest is of one sequence, and there are {len(data)}; take one at a time")
    if window >= n_steps:
        raise FwdbwdError(
            f"{argument('window')} is {window}, which leaves none of the {n_steps} steps to predict"
        )

    fits: dict[int, Fit] = {}
    found: dict[Any, Floats] = {}
    starts = range(window, n_steps, refit_every)
    with progress("backtest", len(starts)) as step, data.placing_errors():
        for start in starts:
            first, stop = 0 if growing else start - window, min(start + refit_every, n_steps)
            with counting_from(first):
                fits[start] = latest = fit(data.values[first:start], n_states, emission, **options)
                ahead, filtered, scores = _predicted(
                    latest.model, data.values[first:stop], start - first, level
                )
            if not isinstance(options.get("order_by"), str):
                options["order_by"] = latest
            parts = {"probs": ahead.probs, "filtered": filtered, "log_score": scores}
            parts |= {name: getattr(ahead, name) for name in ("mean", "lower", "upper") if any(ahead.laws)}
            headed = {("heading", name): column for name, column in ahead.observation_columns().items()}
            for name, part in (parts | headed).items():
                if name not in found:
                    found[name] = np.full((n_steps, *part.shape[1:]), np.nan)
                found[name][start:stop] = part
            step(f"step {stop:,} of {n_steps:,}")
    forecasts = {name[1]: column for name, column in found.items() if isinstance(name, tuple)}
    layout = Layout(latest.model.states, None, data.origin)
    return Backtest(found["probs"], found["filtered"], found["log_score"], forecasts, fits, layout, found)
