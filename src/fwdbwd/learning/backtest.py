"""Refitting on a moving window, and predicting each step from earlier ones alone."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.design import unscored_rows
from fwdbwd.data.reading import read
from fwdbwd.data.sequences import Data, Sequences
from fwdbwd.data.values import Values, blanked, missing_rows
from fwdbwd.emissions.gaussian import Gaussian
from fwdbwd.engine import jobs
from fwdbwd.errors import FwdbwdError, StepError, argument, counting_from
from fwdbwd.inference.core import Core
from fwdbwd.inference.prediction import Prediction
from fwdbwd.inference.results import Layout, Probabilities
from fwdbwd.learning.arguments import Families, SelectOptions, wanted_by
from fwdbwd.learning.each import check_options
from fwdbwd.learning.fitting import fit
from fwdbwd.learning.ordering import profiles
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
    """The predictions of `backtest`, each from a model that was fitted to earlier steps alone.

    The arrays have a row for each of the T steps of the data. The rows before `start` were only fitted to,
    and hold NaN. `to_frame()` puts them in one table, with `filtered` as `p_NAME` and `probs` as
    `predicted_NAME`.

    Attributes:
        probs: (T, K), each state's probability given the steps before.
        filtered: (T, K), each state's probability given the step itself too.
        path: (T,), the index of the likeliest state in `filtered`, and -1 before `start`.
        labels: (T,), that path as state names, and None before `start`.
        mean: (T,) or (T, D), the predicted mean of the observation, if it is a number.
        lower: The lower end of its interval, shaped like `mean`.
        upper: The upper end of that interval.
        forecasts: A dict of all that was predicted of the observations, each (T,), by its heading in
            `to_frame()`.
        log_score: (T,), the log-density that was predicted for the observation. It is NaN for a missing one,
            and -inf for one that the fit ruled out.
        mean_log_score: The mean of the scores that are not NaN. Higher is better.
        fits: A dict of each `Fit`, by the first step that it predicts.
        start: The first step that was predicted, which equals `window`.
        warnings: Those about the table, then those of the fits, each with the first step that it is about.
        times: The dates or other times of the steps, or None if they are not known.

    Examples:
        >>> x = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 25))
        >>> past = fb.backtest(x, 2, window=60, states=["low", "high"])
        >>> past.start, past.labels[[59, 60, 99]].tolist()
        (60, [None, 'low', 'high'])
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

    @property
    def warnings(self) -> tuple[str, ...]:
        """Those about the table, then those of the fits, each once with the first step that it is about."""
        first_steps = {
            warning: start for start, fit in reversed(self.fits.items()) for warning in fit.warnings
        }
        of_fits = (f"from step {start}: {warning}" for warning, start in reversed(first_steps.items()))
        return *(self.layout.origin.warnings if self.layout.origin else ()), *of_fits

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

    def columns(self) -> dict[str, Any]:
        tables = {"p": self.filtered, "predicted": self.probs}
        by_state = {
            f"{prefix}_{state}": table[:, k]
            for prefix, table in tables.items()
            for k, state in enumerate(self.layout.states)
        }
        return {"state": self.labels, **by_state, **self.forecasts, "log_score": self.log_score}

    def __repr__(self) -> str:
        size = f"{len(self.probs) - self.start:,} steps from {len(self.fits):,} fit(s)"
        size += f", {len(self.warnings)} warning(s)" if self.warnings else ""
        return f"<Backtest: {size}, mean log score {self.mean_log_score:.4f}>"


def _log_predicted(core: Core, data: Sequences, n_known: int) -> tuple[Floats, Sequences, NDArray[np.bool]]:
    """With the data, less the new observations that the model rules out, and which rows those are."""
    values = data.values[:]
    ruled_out = np.zeros(len(values), bool)
    if not core.emission.takes_numbers:  # a symbol that it has not seen; a wrong number is an error
        ruled_out = core.emission.outside(core.observations(values))
    logs = np.empty((len(values), core.n_states))
    while True:
        data = data.replace(values=blanked(values, ruled_out))
        job = _PredictInOrder(core.n_states, logs)
        row = core.solve(data, job, impossible_ok=True, stopping=False).first_impossible
        if row is None:
            return logs[n_known:], data, ruled_out[n_known:]
        if ruled_out[row]:
            raise core.refusal_of(data, row, can_stop=False)
        ruled_out[row] = True


@np.errstate(under="ignore")
def _predicted(hmm: HMM, values: Values, n_known: int, level: float) -> dict[Any, Floats]:
    """For the steps after the first n_known, by a Backtest's names; the headings of forecasts are tuples."""
    core = hmm.core.joint
    logs, data, ruled_out = _log_predicted(core, core.read(values), n_known)
    logs -= np.logaddexp.reduce(logs, axis=1, keepdims=True)
    evidence = core.evidence(data).rows(n_known, len(values))
    scores = np.logaddexp.reduce(logs + evidence, axis=1)
    unscored = unscored_rows(data.values[n_known:], core.emission.inputs)
    ahead = Prediction.of(core, np.exp(logs), level, Layout(core.states), data.values[n_known:])
    found: dict[Any, Floats] = {
        "probs": ahead.probs,
        "filtered": core.reported(np.exp(logs + evidence - scores[:, None])),
        "log_score": np.where(ruled_out, -np.inf, np.where(unscored, np.nan, scores)),
    }
    if any(ahead.laws):
        found |= {"mean": ahead.mean, "lower": ahead.lower, "upper": ahead.upper}
    return found | {(heading,): column for heading, column in ahead.observation_columns().items()}


def _fit_window(values: Values, first: int, n_states: int, emission: Families, options: SelectOptions) -> Fit:
    try:
        return fit(values, n_states, emission, **options)
    except StepError:
        raise
    except FwdbwdError as error:
        raise FwdbwdError(f"in the window of steps {first} to {first + len(values) - 1}: {error}") from None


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
    """Refit on a moving window, and predict each step of one sequence from earlier steps alone.

    The states of each fit are matched to those of the earlier fits, unless `order_by` names a parameter.

    Args:
        x: One sequence of T steps.
        n_states: K, the number of states.
        emission: The family of the observations, as for `fit`.
        window: How many steps each fit sees. It must be less than T.
        refit_every: How many steps each fit predicts, one at a time, before the next fit is made.
        growing: Whether each fit sees all the earlier steps. `window` is then the number that the first sees.
        level: The probability that each interval covers.
        **options: Passed to `fit`, except `checkpoint`.

    Returns:
        A `Backtest` with a row for each of the T steps, which holds NaN for the first `window` of them.

    Examples:
        >>> x = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 25))
        >>> past = fb.backtest(x, 2, window=60, refit_every=20)
        >>> list(past.fits), round(past.mean_log_score, 1)
        ([60, 80], -1.7)
    """
    window, refit_every = (
        checks.whole_number("window", window, 1),
        checks.whole_number("refit_every", refit_every, 1),
    )
    level = checks.share("level", level)
    check_options("backtest", options)
    if options.get("known") is not None:
        raise FwdbwdError("backtest takes no known states, as a label may rest on later steps")
    data = read(x, wanted_by(emission, options))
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
            seen = data.values[first:start]
            with counting_from(first):
                if not fits or not missing_rows(seen).all():  # across a long gap the last fit stands
                    fits[start] = latest = _fit_window(seen, first, n_states, emission, options)
                parts = _predicted(latest.model, data.values[first:stop], start - first, level)
            # Profiles are held against the first fit's, so that no odd window swaps the states for good.
            is_settled = options.get("order_by") is not None and profiles(latest.model.core) is not None
            if not (is_settled or isinstance(options.get("order_by"), str)):
                options["order_by"] = latest
            for name, part in parts.items():
                if name not in found:  # a symbol has probability 0 where a fit does not know it
                    found[name] = np.zeros((n_steps, *part.shape[1:]))
                    found[name][:window] = np.nan
                found[name][start:stop] = part
            step(f"step {stop:,} of {n_steps:,}", 1)
    forecasts = {name[0]: column for name, column in found.items() if isinstance(name, tuple)}
    layout = Layout(latest.model.states, None, data.origin)
    return Backtest(found["probs"], found["filtered"], found["log_score"], forecasts, fits, layout, found)
