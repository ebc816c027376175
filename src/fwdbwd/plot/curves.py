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
from fwdbwd.data.values import are_numbers, as_array, as_quantities, as_values
from fwdbwd.engine.visits import Visits
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.results import runs
from fwdbwd.kernels.visits import ENDS
from fwdbwd.learning.effects import predictable
from fwdbwd.learning.result import Fit
from fwdbwd.model import HMM
from fwdbwd.plot.canvas import INK, PALE, axes, colours, in_a_grid, label, legend, lines, marker, state_label
from fwdbwd.support import checks

_POINTS = 100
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
}


def _grid(cells: Any, levels: list[Any] | None) -> Any:
    if levels:
        return levels
    numbers = as_quantities(cells)
    grid = np.linspace(np.nanmin(numbers), np.nanmax(numbers), _POINTS)
    if are_numbers(as_array(cells)):
        return grid
    dates = (grid * 86400).astype("datetime64[s]")
    return dates.view(np.dtype(dates.dtype, metadata=IN_UTC)) if have_zone(as_array(cells)) else dates


def _typical(cells: Any, levels: list[Any] | None) -> Any:
    return levels[0] if levels else float(np.nanmean(as_quantities(cells)))


def effects(
    fit: Fit,
    what: str = "stationary",
    covariate: Hashable | None = None,
    at: Mapping[Any, Any] | None = None,
    level: float = 0.95,
    ax: Any = None,
    **options: Any,
) -> Any:
    """A curve with its band for each state: fb.plot.effects(fit, "stationary", "hour").

    what: as for fit.predict. covariate: the one along the axis, if there are several.
    at: a value for each other covariate, by default its mean or its reference level; and perhaps the values
        of this one, by default its range in the data.
    """
    if not isinstance(fit, Fit):
        raise FwdbwdError("effects takes the result of a fit, as its bands need the standard errors")
    inputs = predictable(fit.model.core, what).inputs
    names = covariates_in(inputs)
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
        table[name] = (_grid if name == covariate else _typical)(data[name], levels[name])
    found = nw.from_native(fit.predict(what, table, level, **options)).to_dict(as_series=False)
    along = np.atleast_1d(table[covariate])
    keys = [key for key in ("state", "from", "to", "entry") if key in found]
    curves = list(zip(*(found[key] for key in keys), strict=True))[: len(found["estimate"]) // len(along)]
    estimates, lower, upper = (
        np.array(found[key], float).reshape(len(along), -1).T for key in ("estimate", "lower", "upper")
    )
    shown = [
        at
        for at, curve in enumerate(curves)
        if "to" not in keys or (curve[0] != curve[1] and estimates[at].any())
    ]
    ax = axes(ax, (7, 4))
    for place, (number, style) in enumerate(zip(shown, lines(len(shown)), strict=True)):
        curve = curves[number]
        name = (
            " " + (" → " if "to" in keys else ": ").join(map(label, curve))
            if len(curve) > 1
            else state_label(*curve)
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
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    name = f"{100 * level:g}% interval"
    interval = (
        Line2D([], [], color=INK, marker="|", markersize=12, linestyle="", label=name)
        if levels[covariate]
        else Patch(color=PALE, label=name)
    )
    legend(ax, [*ax.get_legend_handles_labels()[0], interval])
    return ax


def prevalence(hmm: HMM, x: Data, times: Any = None, ax: Any = None) -> Any:
    """With Rates, the share in each state over time: observed as points, and expected as a line."""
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
    ax.set(xlabel=label(hmm.core.wanted.time), ylabel="share of the subjects", ylim=(-0.02, 1.02))
    legend(ax)
    return ax


def durations(hmm: HMM, x: Data, ax: Any = None) -> Any:
    """A panel for each state: the lengths of its decoded visits as bars, under the model's law for them.

    A sequence's first and last visit are left out, as they may be cut short. ax: an axes for each state.
    """
    data = hmm.core.read(x)
    bounds, _, states = runs(hmm.viterbi(data).path, data.offsets)
    is_whole = ~(np.isin(bounds[:-1], data.offsets) | np.isin(bounds[1:], data.offsets))
    panels = np.ravel(in_a_grid(hmm.n_states, (3.8, 3.2)) if ax is None else ax)
    if len(panels) != hmm.n_states:
        raise FwdbwdError(f"ax must have {hmm.n_states} axes, one for each state")
    for state, (panel, colour) in enumerate(zip(panels, colours(hmm.n_states), strict=True)):
        is_own = is_whole & (states == state)
        lengths = np.diff(bounds)[is_own]
        longest = int(max(lengths.max(initial=0) * 1.2, 10))
        width = longest // _MOST_BARS + 1
        panel.hist(
            lengths,
            np.arange(0.5, longest + width, width),
            density=len(lengths) > 0,
            color=colour,
            alpha=0.5,
            label="decoded",
        )
        law = _law_of_lengths(hmm, data, state, bounds[:-1][is_own], longest)
        panel.plot(np.arange(1, longest + 1), law, color="black", label="model")
        panel.set(title=label(hmm.states[state]), xlabel="length of a visit")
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
