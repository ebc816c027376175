"""Many subjects at once: the states' shares, every sequence's path, and each subject's effects."""

from typing import Any

import numpy as np
from matplotlib.dates import date2num

from fwdbwd.data.sequences import Data, Sequences
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.panels import smoothed, steps_of, totals
from fwdbwd.learning.result import Fit
from fwdbwd.model import HMM
from fwdbwd.plot import canvas
from fwdbwd.plot.canvas import INK, colours, label
from fwdbwd.plot.columns import read
from fwdbwd.support.checks import Floats

_MOST_LINES, _MOST_COLUMNS = 1500, 1500  # of an index plot, which is about what a screen can show
_NAMED_ROWS = 40
_MOST_EFFECTS = 12


def _in_steps(hmm: HMM, x: Data) -> Sequences:
    data = read(hmm, x)
    if hmm.core.wanted.time is not None:
        raise FwdbwdError("in continuous time the subjects have no steps in common; draw the prevalence")
    return data


def _panels(hmm: HMM, ax: Any, size: tuple[float, float], **options: Any) -> Any:
    count = len(hmm.core.start.blocks)
    panels = np.ravel(canvas.in_a_grid(count, size if count > 1 else (7, 4), **options) if ax is None else ax)
    if len(panels) != count:
        raise FwdbwdError(f"ax must have {count} axes, one for each cluster")
    return panels


def _coloured(hmm: HMM) -> tuple[Floats, list[Any]]:
    """Each state's colour, and a legend. States that share an emission across clusters share a colour."""
    if (alike := hmm.core.alike_states) is None:
        return colours(hmm.n_states), canvas.state_patches(hmm.states)
    names = [
        each.removesuffix(" (0)") if isinstance(each, str) else each for each in hmm.states[: alike.max() + 1]
    ]
    return colours(len(names))[alike], canvas.state_patches(names)


def _axis(data: Sequences) -> tuple[str, Any, Any]:
    name, times, steps = steps_of(data)
    if times.dtype.kind not in "iufM":
        name, times = "step", np.arange(len(times))
    return label(name), times, steps


def shares(hmm: HMM, x: Data, ax: Any = None) -> Any:
    """The share of the sequences in each state at each step, stacked; a panel for each cluster of a mixture.

    Args:
        hmm: The model.
        x: The data, with a sequence for each subject.
        ax: An axes for each cluster.

    Returns:
        An array of the panels.

    Examples:
        >>> fb.plot.shares(hmm, fb.Sequences.from_lengths(x, [20] * 10))[0].figure.savefig("shares.png")
    """
    data = _in_steps(hmm, x)
    name, times, steps = _axis(data)
    weights = 1 if data.weights is None else data.weights.repeat(data.lengths)[:, None]
    counts = totals(smoothed(hmm.core, data) * weights, steps, len(times))
    firsts = np.linspace(0, len(times), min(len(times), _MOST_COLUMNS), endpoint=False).astype(int)
    pooled, (palette, patches) = np.add.reduceat(counts, firsts), _coloured(hmm)
    panels = _panels(hmm, ax, (4, 3.4), sharey=True)
    for number, (panel, own) in enumerate(zip(panels, hmm.core.start.blocks, strict=True)):
        sums = pooled[:, own].sum(axis=1)
        panel.stackplot(times[firsts], pooled[:, own].T / np.where(sums > 0, sums, 1), colors=palette[own])
        title = f"cluster {number}: {counts[0, own].sum() / counts[0].sum():.0%}" if len(panels) > 1 else ""
        panel.set(xlabel=name, ylim=(0, 1), xmargin=0, title=title)
    panels[0].set_ylabel("share of the sequences")
    canvas.legend(panels, patches)
    return panels


def _sorted_paths(path: Any, data: Sequences, numbers: Any, columns: Any) -> tuple[Any, Any]:
    """These sequences' states at these steps, with -1 past an end, so that like paths lie together."""
    rows = data.offsets[numbers, None] + columns
    grid = np.where(columns < data.lengths[numbers, None], path[rows.clip(max=len(path) - 1)], -1)
    order = np.lexsort(grid.T) if len(numbers) > _NAMED_ROWS else np.arange(len(numbers))
    order = order[np.linspace(0, len(order), min(len(order), _MOST_LINES), endpoint=False).astype(int)]
    return grid[order], numbers[order]


def sequences(hmm: HMM, x: Data, ax: Any = None) -> Any:
    """An index plot: a line for each sequence, coloured by its Viterbi path; a panel for each cluster.

    Up to 40 sequences are named. More are sorted by their states, from the last step back.

    Args:
        hmm: The model.
        x: The data, with a sequence for each subject.
        ax: An axes for each cluster.

    Returns:
        An array of the panels.

    Examples:
        >>> fb.plot.sequences(hmm, fb.Sequences.from_lengths(x, [20] * 10))[0].figure.savefig("index.png")
    """
    data = _in_steps(hmm, x)
    name, times, _ = _axis(data)
    path, kept = hmm.viterbi(data).path, np.flatnonzero(data.lengths)
    columns = np.linspace(0, len(times), min(len(times), _MOST_COLUMNS), endpoint=False).astype(int)
    places = date2num(times) if times.dtype.kind == "M" else times
    half = np.ptp(places) / (len(places) - 1) / 2 if len(places) > 1 else 0.5
    panels, (palette, patches) = _panels(hmm, ax, (4, 4.4)), _coloured(hmm)
    for number, (panel, own) in enumerate(zip(panels, hmm.core.start.blocks, strict=True)):
        members = kept[np.isin(path[data.first_rows], np.arange(hmm.n_states)[own])]
        panel.set(
            xlabel=name, title=f"cluster {number}: {len(members):,} sequences" if len(panels) > 1 else ""
        )
        if not len(members):
            continue
        grid, shown = _sorted_paths(path, data, members, columns)
        extent = places[0] - half, places[-1] + half, len(members), 0
        panel.imshow(
            np.vstack([palette, np.zeros(4)])[grid], aspect="auto", extent=extent, interpolation="nearest"
        )
        if len(members) <= _NAMED_ROWS:
            names = data.names
            panel.set_yticks(
                np.arange(len(shown)) + 0.5, [label(names[each]) for each in shown], fontsize="small"
            )
        if times.dtype.kind == "M":
            panel.xaxis_date()
    panels[0].set_ylabel("sequence")
    canvas.legend(panels, patches)
    return panels


def random_effects(fit: Fit, level: float = 0.95, ax: Any = None) -> Any:
    """Each group's effect with its interval, in order of size; a panel for each term in each state or move.

    Args:
        fit: The result of a fit with random effects.
        level: What an interval holds.
        ax: An axes for each panel.

    Returns:
        An array of the panels, of which there are at most 12.

    Examples:
        >>> data = {"y": [1.0, 2, 3, 5, 6, 7, 9, 10, 11], "id": list("aaabbbccc")}
        >>> fit = fb.fit(data, 1, fb.Gaussian.using(means="~ (1 | id)"))
        >>> fb.plot.random_effects(fit)[0].figure.savefig("subjects.png")
    """
    if not isinstance(fit, Fit):
        raise FwdbwdError("random_effects takes the result of a fit, as its intervals need the data")
    found = fit.random_effects(level)
    each = list(found.groupby(["parameter", "state", "term"], sort=False, dropna=False))
    count = min(len(each), _MOST_EFFECTS)
    height = float(np.clip(1.2 + 0.17 * max(len(own) for _, own in each), 2.5, 6))
    panels = np.ravel(canvas.in_a_grid(count, (3.6, height)) if ax is None else ax)
    if len(panels) != count:
        raise FwdbwdError(f"ax must have {count} axes, one for each term in each state or move")
    for panel, ((parameter, state, term), rows) in zip(panels, each, strict=False):
        own, places = rows.sort_values("estimate"), np.arange(len(rows))
        is_few = len(own) <= _NAMED_ROWS
        panel.axvline(0, color=INK, linewidth=0.8)
        panel.hlines(places, own.lower, own.upper, color=colours(1)[0], alpha=1 if is_few else 0.25)
        panel.plot(own.estimate, places, "o", color=colours(1)[0], markersize=4 if is_few else 1)
        if is_few:
            panel.set_yticks(places, list(map(label, own.group)), fontsize="small")
        panel.set_title(f"{label(parameter)} [{label(state)}]", fontsize="medium")
        panel.set_xlabel(label(term))
    if len(each) > count:
        panels[0].figure.supxlabel(f"{len(each) - count} more are in fit.random_effects()", fontsize="small")
    return panels
