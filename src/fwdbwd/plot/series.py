"""Data over time: its states, and its forecast. Long data is summarised to what a screen can show."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from fwdbwd.data.calendars import carried_on
from fwdbwd.data.sequences import Data, OneSequence, Sequences, rows_of
from fwdbwd.errors import FwdbwdError
from fwdbwd.model import HMM
from fwdbwd.plot import canvas, clock
from fwdbwd.plot.canvas import INK, colours, label
from fwdbwd.plot.columns import Column, columns_of, read, say_what_is_left_out, sequences_of
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_BINS = 1500
_SHOWN_SYMBOLS = 20
_MOST_BORDERS = 100
_FAN = 0.95, 0.8, 0.5


def _bounds(n_rows: int, n_bins: int = _BINS) -> Any:
    return np.linspace(0, n_rows, min(n_rows, n_bins) + 1).astype(int)


def _means(rows: Floats, bounds: Any) -> Floats:
    return np.asarray(np.add.reduceat(rows, bounds[:-1], dtype=float) / np.diff(bounds)[:, None])


def _draw_values(ax: Any, column: Column, rows: slice, breaks: Any) -> list[Any]:
    """breaks: the rows that open a further sequence. Returns what its label alone does not explain."""
    numbers = column.numbers[rows]
    ax.set_ylabel(column.name)
    if column.symbols and len(numbers) > _BINS:
        bounds = _bounds(len(numbers), 100)
        ax.set_ylabel("share of each symbol")
        counts = np.bincount(numbers[~np.isnan(numbers)].astype(int))
        commonest = np.sort(np.argsort(-counts, kind="stable")[:4])
        shares = _means(numbers[:, None] == commonest, bounds)
        return [
            ax.plot(
                (bounds[:-1] + bounds[1:]) / 2,
                own,
                dashes,
                color=INK,
                linewidth=1,
                label=f" {label(column.symbols[code])}",
            )[0]
            for code, own, dashes in zip(commonest, shares.T, ("-", "--", ":", "-."), strict=False)
        ]
    if len(numbers) > _BINS:
        bounds = _bounds(len(numbers))
        low, high = (extreme.reduceat(numbers, bounds[:-1]) for extreme in (np.fmin, np.fmax))
        ax.fill_between((bounds[:-1] + bounds[1:] - 1) / 2, low, high, color=INK, linewidth=0.5)
        return []
    steps = np.insert(np.arange(len(numbers)), breaks, breaks)  # no line joins one sequence to the next
    style = {
        "color": INK,
        "linewidth": 1 if len(numbers) < 500 else 0.6,
        "markersize": 2 if len(numbers) < 500 else 1,
    }
    ax.plot(steps, np.insert(numbers, breaks, np.nan), "." if column.symbols else ".-", **style)
    if column.symbols and len(column.symbols) <= _SHOWN_SYMBOLS:
        ax.set_yticks(range(len(column.symbols)), map(label, column.symbols))
    return []


def _shade(ax: Any, path: Any, n_states: int) -> None:
    shades = 0.62 + 0.38 * _means(colours(n_states)[:, :3].take(path, axis=0), _bounds(len(path)))
    extent = -0.5, len(path) - 0.5, *ax.get_ylim()
    ax.imshow(shades[None].clip(0, 1), extent=extent, aspect="auto", interpolation="nearest")


def _draw_probabilities(ax: Any, probs: Floats) -> None:
    bounds = _bounds(len(probs))
    heights = _means(probs, bounds)
    palette = colours(probs.shape[1])
    ax.stackplot(bounds - 0.5, np.vstack([heights, heights[-1:]]).T, colors=palette, step="post", linewidth=0)
    ax.set(ylim=(0, 1), xlim=(-0.5, len(probs) - 0.5), ylabel="probability", yticks=[0, 1])


def _times_of(hmm: HMM, data: Sequences, given: Any) -> tuple[Any, Any]:
    """The time of each row, or None; and the name of the clock."""
    origin = data.origin
    if given is not None:
        if len(given) != len(data.values):
            raise FwdbwdError(f"times has {len(given):,} entries, and there are {len(data.values):,} steps")
        return clock.cells_of(given), getattr(given, "name", None)
    if origin is not None and origin.times is not None:
        return clock.cells_of(origin.times), origin.clock or getattr(origin.times, "name", None)
    name = hmm.core.wanted.time
    return None if name is None else clock.cells_of(data.values.inputs[name][:]), name  # type: ignore[union-attr]


def _stacks(n_stacks: int, n_columns: int) -> list[list[Any]]:
    """For each sequence, a panel for each column and then one for the probabilities."""
    across = 1 if n_stacks < 3 else 2
    down = -(-n_stacks // across)
    height = (3.0 if n_stacks * n_columns == 1 else 1.3) * n_columns + 1.1
    figure = canvas.figure((9 if across == 1 else 11, height * down + 0.4))
    ratios = [3 if n_stacks * n_columns == 1 else 2] * n_columns + [1]
    grid = figure.add_gridspec(down * len(ratios), across, height_ratios=ratios * down)
    stacks = []
    for number in range(n_stacks):
        row, place = divmod(number, across)
        first = figure.add_subplot(grid[row * len(ratios), place])
        below = (grid[row * len(ratios) + step, place] for step in range(1, len(ratios)))
        stacks.append(canvas.tidy([first, *(figure.add_subplot(cell, sharex=first) for cell in below)]))
        for panel in stacks[-1][:-1]:
            panel.tick_params(labelbottom=False)
    return stacks


def states(
    hmm: HMM,
    x: Data,
    ax: Any = None,
    *,
    column: Hashable | list[Hashable] = None,
    sequences: Iterable[Hashable] | None = None,
    times: Any = None,
) -> tuple[Any, Any]:
    """The data shaded by its likeliest path, above the smoothed probabilities.

    Each column and each sequence has a panel of its own.

    Args:
        hmm: The model.
        x: The data.
        ax: An axes to split, or a pair. It gets one column, with the sequences end to end.
        column: The column to show, by name or from 0, or a list of them. By default, all.
        sequences: The names or numbers of those to show. By default, the first six.
        times: (T,), a date, number or label for each step. By default, the data's clock.

    Returns:
        The first panel of data, and the panel of probabilities below it.

    Examples:
        >>> top, bottom = fb.plot.states(hmm, x)
        >>> top.figure.savefig("states.png")
    """
    data = read(hmm, x)
    columns = columns_of(hmm, x, data, column, only_one=ax is not None)
    probs, path = hmm.smooth(data).probs, hmm.viterbi(data).path
    cells, clock_name = _times_of(hmm, data, times)
    parts = {title: rows_of(data.offsets, number) for title, number in sequences_of(data, sequences).items()}
    if ax is None:
        stacks = _stacks(len(parts), len(columns))
        say_what_is_left_out(stacks[0][0].figure, data, len(parts))
    else:
        stacks = [list(canvas.two_panels(ax, stacked=True))]
        if sequences is None:
            parts = {"": slice(0, len(path))}
        elif len(parts) > 1:
            raise FwdbwdError("with ax, sequences may name only one")
    handles = canvas.state_patches(hmm.states)
    for (title, rows), (*panels, bottom) in zip(parts.items(), stacks, strict=True):
        breaks = data.offsets[(data.offsets > rows.start) & (data.offsets < rows.stop)] - rows.start
        for panel, own in zip(panels, columns, strict=True):
            handles += _draw_values(panel, own, rows, breaks)
            _shade(panel, path[rows], hmm.n_states)
            if 0 < len(breaks) <= _MOST_BORDERS:
                style = {"color": "black", "linewidth": 0.6, "linestyle": ":"}
                panel.vlines(breaks - 0.5, *panel.get_ylim(), **style)
                handles.append(Line2D([], [], label="new sequence", **style))  # type: ignore[arg-type]
        _draw_probabilities(bottom, probs[rows])
        clock.label_steps(bottom, None if cells is None else cells[rows], clock_name)
        if title:
            panels[0].set_title(title, loc="right" if len(stacks) == 1 else "left", fontsize="medium")
    canvas.legend([stack[0] for stack in stacks], handles)
    if ax is None:
        stacks[0][0].figure.align_ylabels()
    return stacks[0][0], stacks[0][-1]


def _draw_fan(
    ax: Any, first: int, last_seen: float, mean: Floats, bands: list[tuple[Floats, Floats]]
) -> list[Any]:
    steps = first + np.arange(len(mean))
    edges = np.r_[steps[0] - 0.5, steps, steps[-1] + 0.5]
    colour = colours(1)[0, :3]
    handles = ax.plot(np.r_[first - 1, steps], np.r_[last_seen, mean], color=0.6 * colour, label="mean")
    for depth, (level, band) in enumerate(zip(_FAN, bands, strict=True)):
        shade = tuple(1 - (1 - colour) * (0.18 + 0.2 * depth))
        ax.fill_between(edges, *(np.pad(each, 1, "edge") for each in band), color=shade, linewidth=0)
        handles.insert(1, Patch(color=shade, label=f"{level:.0%}"))
    return list(handles)


def forecast(
    hmm: HMM,
    x: OneSequence,
    steps: int = 10,
    ax: Any = None,
    *,
    column: Hashable | list[Hashable] = None,
    history: int | None = None,
    future: OneSequence | None = None,
    times: Any = None,
) -> Any:
    """A fan: the last of the data, and the 50%, 80% and 95% intervals of what follows it.

    Args:
        hmm: The model.
        x: One sequence.
        steps: How far to look ahead.
        ax: An axes, which gets one column.
        column: The column to show, by name or from 0, or a list of them. By default, all.
        history: How many of the data's steps to show. By default, four times `steps`.
        future: A table of the covariates at the steps ahead, if the model has any.
        times: (T,), a date or number for each step of the data, to be carried on. By default, its clock.

    Returns:
        The first panel.

    Examples:
        >>> fb.plot.forecast(hmm, x, steps=12).figure.savefig("fan.png")
    """
    data = read(hmm, x)
    if len(data) > 1:
        raise FwdbwdError(f"a fan is for one sequence, and x has {len(data):,}; give x[0], say")
    columns = [each for each in columns_of(hmm, x, data, column, only_one=ax is not None) if each.law]
    ahead = hmm.forecast(data, steps, future=future)
    means = ahead.mean.reshape(steps, -1)
    if not columns:
        raise FwdbwdError("a fan needs a column of numbers")
    bands = [[each.reshape(steps, -1) for each in ahead.interval(level)] for level in _FAN]
    n_rows = len(data.values)
    n_shown = min(checks.whole_number("history", 4 * steps if history is None else history, 1), n_rows)
    rows = slice(n_rows - n_shown, n_rows)
    size = 8, 1.8 + 1.9 * len(columns)
    panels = np.ravel(canvas.axes(ax, size, len(columns), 1, sharex=True))
    for panel, own in zip(panels, columns, strict=True):
        _draw_values(panel, own, rows, np.empty(0, np.intp))
        own_bands = [(low[:, own.index], high[:, own.index]) for low, high in bands]
        handles = _draw_fan(panel, n_shown, own.numbers[-1], means[:, own.index], own_bands)
        panel.set_xlim(-0.5, n_shown + steps - 0.5)
    past, name = _times_of(hmm, data, times)
    later = ahead.times if times is None else carried_on(past, np.array([0, n_rows]), steps, is_index=False)
    if past is None or later is None:
        cells, name = np.arange(rows.start, n_rows + steps), "step"
    else:
        cells = clock.joined(past[rows], clock.cells_of(later))
    clock.label_steps(panels[-1], cells, name)
    canvas.legend(panels[0], [Line2D([], [], color=INK, linewidth=1, label="data"), *handles])
    return panels[0]
