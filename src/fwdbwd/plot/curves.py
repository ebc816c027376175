"""How a fitted model changes with a covariate, or with time."""

from collections.abc import Hashable, Mapping
from typing import Any

import narwhals as nw
import numpy as np
from matplotlib.dates import ConciseDateFormatter
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from fwdbwd.data.dates import have_zone
from fwdbwd.data.design import coding_of, covariates_in
from fwdbwd.data.frames import IN_UTC
from fwdbwd.data.sequences import Data, Sequences
from fwdbwd.data.times import as_dates
from fwdbwd.data.values import are_numbers, as_array, as_quantities, as_values
from fwdbwd.engine.visits import Visits
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.panels import steps_of
from fwdbwd.inference.results import runs
from fwdbwd.kernels.visits import ENDS
from fwdbwd.learning.effects import predictable, typical
from fwdbwd.learning.intervals.draws import Draws
from fwdbwd.learning.result import Fit
from fwdbwd.model import HMM
from fwdbwd.plot.canvas import (
    INK,
    PALE,
    axes,
    colours,
    in_a_grid,
    label,
    legend,
    line_of_move,
    lines,
    marker,
    state_label,
)
from fwdbwd.plot.columns import read
from fwdbwd.support import checks

_POINTS, _MOST_POINTS = 100, 5000
_MOST_BARS = 50
_TITLES = {
    "stationary": "share of time",
    "dwell": "mean dwell time",
    "transition": "chance of the move",
    "spent": "expected time in the state",
    "total": "expected time in the state",
    "next": "chance of being the next state",
    "intensity": "rate of the move",
    "initial": "chance of starting",
    "membership": "chance of the cluster",
}


def _grid(cells: Any, levels: list[Any] | None, periods: list[float]) -> Any:
    """periods: of the terms that use it. A grid that is coarser than a cycle would draw a false one."""
    if levels:
        return levels
    numbers = as_quantities(cells)
    low, high = np.nanmin(numbers), np.nanmax(numbers)
    cycles = [each for each in periods if each != np.inf]
    if cycles and len(set(periods)) == 1 and not np.isnan(cycles[0]):
        grid = np.linspace(low, min(high, low + cycles[0]), _POINTS)
    elif cycles and len(seen := np.unique(numbers[~np.isnan(numbers)])) > _POINTS:
        if len(seen) > _MOST_POINTS:
            raise FwdbwdError(
                "the data holds too many of this cycle to draw; give a stretch of values in at="
            )
        grid = seen
    else:
        grid = np.linspace(low, high, _POINTS)
    if are_numbers(as_array(cells)):
        return grid
    dates = (grid * 86400).astype("datetime64[s]")
    return dates.view(np.dtype(dates.dtype, metadata=IN_UTC)) if have_zone(as_array(cells)) else dates


def effects(
    fit: Fit | Draws,
    what: str = "stationary",
    covariate: Hashable | None = None,
    at: Mapping[Any, Any] | None = None,
    level: float = 0.95,
    ax: Any = None,
    **options: Any,
) -> Any:
    """How something about a fitted model changes with a covariate: a curve with its band for each state.

    A factor gets a point with its interval at each level.

    Args:
        fit: The result of a fit.
        what: What to draw, as for `Fit.predict`: "stationary", "dwell", "transition", a parameter, and so on.
        covariate: The one along the axis, if there are several.
        at: A value for each other covariate, by default its mean or its reference level. It may also hold the
            values of this one, which are by default its range in the data, or one period of its cycle.
        level: What the band holds.
        ax: An axes to draw on.
        **options: Further arguments of `Fit.predict`, such as `since`.

    Returns:
        The axes.

    Examples:
        >>> fit = fb.fit({"x": x, "hour": np.arange(200) % 24}, 2, transition="~ cosinor(hour, 24)")
        >>> fb.plot.effects(fit, "stationary", "hour").figure.savefig("hours.png")
    """
    if not isinstance(fit, Fit | Draws):
        raise FwdbwdError(
            "effects takes the result of a fit or its draws, as its bands need the standard errors"
        )
    inputs = predictable(fit.model.core, what).inputs
    groups = fit.model.core.wanted.groups
    names = tuple(name for name in covariates_in(inputs) if name not in groups)
    table = {
        name: as_array(as_values(cells)) if np.ndim(cells) else cells
        for name, cells in dict(at if at is not None else {}).items()
    }
    for name in table:
        checks.one_of("a name in at", name, *fit.model.covariates)
    if covariate is None:
        varied = [name for name in names if np.size(table.get(name, 0)) > 1] or list(names)
        if len(varied) != 1:
            raise FwdbwdError(
                f"{what} depends on {checks.show(list(names)) if names else 'no covariate'}"
                + "; name one as covariate=" * bool(names)
            )
        (covariate,) = varied
    checks.one_of("covariate", covariate, *names)
    coding = coding_of(inputs)
    levels = {name: coding.levels_of(name) if coding else None for name in names}
    data = fit.sample_of_data() if set(names) - set(table) else {}
    for name in set(names) - set(table):
        if name != covariate:
            table[name] = typical(fit.model.core, inputs, name, data)
            continue
        data[name] = as_dates(data[name], coding is not None and coding.has_dates_in(name))
        if not levels[name] and np.isin(as_quantities(data[name]), (0, 1)).all():
            levels[name] = [0, 1]
        table[name] = _grid(data[name], levels[name], coding.periods_of(name) if coding else [])
    found = nw.from_native(fit.predict(what, table, level, **options)).to_dict(as_series=False)
    along = np.atleast_1d(table[covariate])
    keys = [key for key in ("state", "cluster", "from", "to", "entry") if key in found]
    curves = list(zip(*(found[key] for key in keys), strict=True))[: len(found["estimate"]) // len(along)]
    estimates, lower, upper = (
        np.array(found[key], float).reshape(len(along), -1).T for key in ("estimate", "lower", "upper")
    )
    shown = [
        at
        for at, curve in enumerate(curves)
        if np.isfinite(estimates[at]).any()
        and ("to" not in keys or (curve[0] != curve[1] and estimates[at].any()))
    ]
    styles = lines(len(curves))
    if "to" in keys:
        states = fit.model.states
        styles = [line_of_move(states.index(a), states.index(b), len(states)) for a, b in curves]
    ax = axes(ax, (7, 4))
    for place, number in enumerate(shown):
        curve, style = curves[number], styles[number]
        name = (
            " " + (" → " if "to" in keys else ": ").join(map(label, curve))
            if len(curve) > 1
            else (f"cluster {curve[0]}" if "cluster" in keys else state_label(*curve))
        )
        colour = style["color"]
        if levels[covariate]:
            places = np.arange(len(along)) + 0.4 * ((place + 0.5) / len(shown) - 0.5)
            ax.vlines(places, lower[number], upper[number], color=colour)
            ax.plot(places, estimates[number], marker(place), color=colour, label=name)
            ax.set_xticks(range(len(along)), list(map(label, along)))
        else:
            ax.fill_between(along, lower[number], upper[number], color=colour, alpha=0.2, linewidth=0)
            ax.plot(along, estimates[number], label=name, **style)
    ax.set(xlabel=label(covariate), ylabel=_TITLES.get(what, label(what)))
    if along.dtype.kind == "M":
        ax.set_xlabel(label(covariate) + " (UTC)" * bool(have_zone(along)))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    name = f"{100 * level:g}% interval" + (f": {found['errors'][0]}" if "errors" in found else "")
    interval = (
        Line2D([], [], color=INK, marker="|", markersize=12, linestyle="", label=name)
        if levels[covariate]
        else Patch(color=PALE, label=name)
    )
    legend(ax, [*ax.get_legend_handles_labels()[0], interval])
    return ax


def prevalence(hmm: HMM, x: Data, times: Any = None, ax: Any = None) -> Any:
    """The share of the subjects in each state over time: observed as points, and expected as a line.

    Args:
        hmm: The model.
        x: The data, with a sequence for each subject.
        times: The times at which to count, or a column of them, as for `HMM.prevalence`.
        ax: An axes to draw on.

    Returns:
        The axes.

    Examples:
        >>> illness = fb.HMM([1, 0], fb.Rates([[0, 0.3], [0.1, 0]], time="year"), fb.Observed)
        >>> visits = pd.DataFrame({"id": [1, 1, 2, 2], "year": [0, 2, 0, 3], "state": [0, 1, 0, 0]})
        >>> ax = fb.plot.prevalence(illness, fb.Sequences.from_frame(visits, by="id"))
    """
    table = nw.from_native(hmm.prevalence(x, times)).to_dict(as_series=False)
    size = hmm.n_states
    ax = axes(ax, (7, 4))
    for number, (state, style) in enumerate(zip(hmm.states, lines(size), strict=True)):
        along, observed, expected = (
            table[key][number::size] for key in ("time", "observed_share", "expected_share")
        )
        ax.plot(
            along,
            np.array(expected, float),
            label=state_label(state),
            marker=marker(number),
            markevery=[],
            markersize=4,
            **style,
        )
        ax.plot(along, np.array(observed, float), marker(number), color=style["color"], markersize=4)
    ax.plot([], [], "o", color="grey", markersize=4, label="observed")
    ax.plot([], [], color="grey", label="expected")
    name = times if isinstance(times, str) else hmm.core.wanted.time or steps_of(read(hmm, x))[0]
    ax.set(xlabel=label(name), ylabel="share of the subjects", ylim=(-0.02, 1.02))
    legend(ax)
    return ax


def durations(hmm: HMM, x: Data, ax: Any = None) -> Any:
    """A panel for each state: the lengths of its decoded visits as bars, under the model's law for them.

    A sequence's last visit is left out, as it is unfinished. So is the first with a stationary start, as it
    may have begun earlier.

    Args:
        hmm: The model. If it has no `Durations`, its laws are geometric.
        x: The data.
        ax: K axes, one for each state.

    Returns:
        An array of the K panels.

    Examples:
        >>> fb.plot.durations(hmm, x)[0].figure.savefig("visits.png")
    """
    data = read(hmm, x)
    if hmm.core.wanted.time is not None:
        raise FwdbwdError(
            "in continuous time a stay is not seen whole, so it has no decoded length; draw the prevalence"
        )
    bounds, _, states = runs(hmm.viterbi(data).path, data.offsets)
    began_earlier = np.isin(bounds[:-1], data.offsets) & hmm.core.start.follows_transition
    is_whole = ~(began_earlier | np.isin(bounds[1:], data.offsets))
    panels = np.ravel(in_a_grid(hmm.n_states, (3.8, 3.2)) if ax is None else ax)
    if len(panels) != hmm.n_states:
        raise FwdbwdError(f"ax must have {hmm.n_states} axes, one for each state")
    for state, (panel, colour) in enumerate(zip(panels, colours(hmm.n_states), strict=True)):
        is_own = is_whole & (states == state)
        lengths = np.diff(bounds)[is_own]
        longest = int(max(lengths.max(initial=0) * 1.2, 10))
        width = longest // _MOST_BARS + 1
        longest += -longest % width
        edges = np.arange(0.5, longest + 1, width)
        shares = np.histogram(lengths, edges)[0] / max(len(lengths), 1)
        panel.stairs(shares, edges, fill=True, color=colour, alpha=0.5, label="decoded")
        law = _law_of_lengths(hmm, data, state, bounds[:-1][is_own], longest)
        in_bars = law.reshape(-1, width).sum(axis=1)
        panel.plot(edges[:-1] + width / 2, in_bars, ".-", color=INK, linewidth=1, markersize=3, label="model")
        panel.set(title=state_label(hmm.states[state]), xlabel="length of a visit")
        panel.legend(frameon=False)
    panels[0].set_ylabel("share of the visits")
    return panels


def _law_of_lengths(hmm: HMM, data: Sequences, state: int, rows: Any, longest: int) -> Any:
    """With covariates, the mean of the laws at the rows where the visits open."""
    visits = hmm.core.dynamics.leaving(data)
    if not isinstance(visits, Visits):
        stay = 1 - 1 / hmm.dwell_times()[state]
    elif not (stay := visits.jumps[state, state]):
        codes = [0] if visits.codes is None or not len(rows) else visits.codes[rows]
        return np.exp(visits.tables_for(longest)[codes, ENDS, state, :longest]).mean(axis=0)
    return (1 - stay) * stay ** np.arange(longest)
