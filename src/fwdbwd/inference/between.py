"""The states at times between the visits, for a model in continuous time."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.design import design_matrix
from fwdbwd.data.frames import Origin
from fwdbwd.data.sequences import Sequences, offsets_of
from fwdbwd.data.times import Entry, Flag, Interval, IsDated, Seen, as_times
from fwdbwd.data.values import Columns, as_array, as_values, blanked
from fwdbwd.engine import jobs
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.inference.panels import prevalence_table, smoothed, totals
from fwdbwd.inference.results import Layout, StateForecast
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.continuous import ALL, STILL, UNSEEN, ContinuousTime

_USUAL_TIMES = 21


class _WithTimes(NamedTuple):
    """Data with an unobserved row for each sequence at each of some times, from its first visit on."""

    data: Sequences
    is_added: NDArray[np.bool]
    # For each added row: its sequence, which of the times it has, and the row of the last visit until then.
    sequences: Indices
    which: Indices
    visits: Indices


def _rates_of(core: Core, purpose: str) -> ContinuousTime:
    if not isinstance(core.transition, ContinuousTime):
        raise FwdbwdError(f"{purpose} needs a model in continuous time, whose transition is Rates")
    return core.transition


def _clock(rates: ContinuousTime, data: Sequences) -> Floats:
    with data.placing_errors():
        return design_matrix(data.values, (rates.time, Interval(rates.time)), len(data.values))[:, 0]


def _asked(rates: ContinuousTime, data: Sequences, times: Any) -> tuple[Any, Floats]:
    """The times as they are to be shown, and as numbers."""
    assert isinstance(data.values, Columns)
    is_dated = bool(IsDated(rates.time).column_in(data.values).any())
    if times is None:
        clock = _clock(rates, data)
        numbers = np.linspace(clock.min(), clock.max(), _USUAL_TIMES)
        return (numbers * 86400e3).astype("datetime64[ms]") if is_dated else numbers, numbers
    numbers, are_dates = as_times("times", times, is_dated)
    cells = as_array(as_values(list(times) if np.ndim(times) else [times]))
    if (np.diff(numbers) < 0).any():
        raise FwdbwdError("times must rise")
    if len(cells) and len(data.values) and is_dated != are_dates:
        raise FwdbwdError(
            f"times must be {'dates' if is_dated else 'numbers'}, as {checks.show(rates.time)} is"
        )
    return cells, numbers


def _with_times(core: Core, rates: ContinuousTime, data: Sequences, times: Floats) -> _WithTimes:
    """Each interval keeps the rates that it had, so the likelihood of the visits stays the same."""
    n_bytes = 8.0 * len(data) * len(times) * (3 * core.n_states + len(core.wanted.sources) + 10)
    checks.fits_in_memory(f"{len(times):,} times for each of {len(data):,} sequences", n_bytes, "give fewer")
    clock = _clock(rates, data)
    following = np.append(clock[1:], np.inf)
    following[data.last_rows] = np.inf
    firsts = times.searchsorted(clock)
    counts = times.searchsorted(following) - firsts  # of the times from each visit until the next
    rows = np.arange(len(clock)).repeat(counts + 1)
    places = np.arange(len(rows)) - offsets_of(counts + 1)[rows]
    is_added = places > 0
    visits = rows[is_added]
    which = firsts[visits] + places[is_added] - 1
    offsets = offsets_of(counts + 1)[data.offsets]
    new_clock = clock[rows]
    new_clock[is_added] = times[which]
    with data.placing_errors():
        inputs = design_matrix(core.dynamics.with_entries(data).values, rates.inputs, len(clock))[rows]
        terms = design_matrix(data.values, rates.terms, len(clock))[visits]
    columns = dict(zip(rates.inputs, inputs.T, strict=True))
    columns[rates.time] = new_clock
    columns[Interval(rates.time)] = np.diff(new_clock, prepend=np.nan)
    for name, own in zip(rates.regressors, terms.T, strict=True):
        columns[name][is_added] = own
    for flag in (name for name in rates.inputs if isinstance(name, Flag | Entry)):
        columns[flag][is_added] = 0
    if rates.exact == ALL:
        columns[Seen()][is_added] = np.where(following[visits] < np.inf, STILL, UNSEEN)
    columns[IsDated(rates.time)] = design_matrix(data.values, (IsDated(rates.time),), len(clock))[rows, 0]
    values = blanked(data.values[rows], is_added)
    assert isinstance(values, Columns)
    longer = Sequences.of(Columns(values.columns, values.inputs | columns), offsets)
    return _WithTimes(longer, is_added, data.offsets.searchsorted(visits, "right") - 1, which, visits)


def probs_at(core: Core, data: Sequences, times: Any) -> StateForecast:
    rates = _rates_of(core, "probs_at")
    shown, numbers = _asked(rates, data, times)
    core.infer(data, jobs.Job())  # so that a refusal names the user's rows
    longer = _with_times(core, rates, data, numbers)
    known = data.origin or Origin()
    origin = Origin(
        known.library,
        by=known.by,
        names=known.names,
        times=shown[longer.which],
        clock=rates.time,
        shows_times=True,
    )
    offsets = longer.sequences.searchsorted(np.arange(len(data) + 1)) if data.several else None
    return StateForecast(smoothed(core, longer.data)[longer.is_added], Layout(core.states, offsets, origin))


def _unobserved(core: Core, data: Sequences) -> Sequences:
    """With nothing but the covariates, and the first observations if the start is given."""
    is_hidden = np.ones(len(data.values), bool)
    is_hidden[data.first_rows] = not core.start.reads_evidence
    values = blanked(data.values, is_hidden)
    assert isinstance(values, Columns)
    flags = {name: np.zeros(len(values)) for name in values.inputs if isinstance(name, Flag | Entry | Seen)}
    return data.replace(values=Columns(values.columns, values.inputs | flags))


def prevalence(core: Core, data: Sequences, times: Any) -> Any:
    rates = _rates_of(core, "prevalence")
    shown, numbers = _asked(rates, data, times)
    at_visits = smoothed(core, data)
    longer = _with_times(core, rates, data, numbers)
    weights = np.ones(len(data)) if data.weights is None else data.weights
    weights = weights[longer.sequences]

    def by_time(values: Floats) -> Floats:
        return totals(values * weights[:, None], longer.which, len(numbers))

    seen = at_visits[longer.visits]
    last_visits = data.offsets[longer.sequences + 1] - 1
    is_followed = numbers[longer.which] <= _clock(rates, data)[last_visits]
    has_ended = seen[:, ~rates.absorbing].sum(axis=1) < 1e-9
    observed = by_time(seen * (is_followed | has_ended)[:, None])
    expected = by_time(smoothed(core, _unobserved(core, longer.data))[longer.is_added])
    return prevalence_table(core, data, shown, observed, expected)
