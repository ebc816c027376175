"""Data over time: its states, and its forecast. Long data is summarised to what a screen can show."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from fwdbwd.data.calendars import carried_on
from fwdbwd.data.sequences import Data, OneSequence, Sequences, rows_of
from fwdbwd.errors import FwdbwdError
from fwdbwd.model import HMM
from fwdbwd.plot import canvas
from fwdbwd.plot.canvas import INK, colours, label
from fwdbwd.plot.clock import Clock
from fwdbwd.plot.columns import SHOWN_SYMBOLS, Column, columns_of, read, say_what_is_left_out, sequences_of
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_BINS = 1500
_MOST_BORDERS = 100
_LABEL_WIDTH = 15
_DASHES = "-", "--", ":", "-."
_FAN = 0.95, 0.8, 0.5


def _bounds(n_rows: int, n_bins: int = _BINS) -> Any:
    return np.linspace(0, n_rows, min(n_rows, n_bins) + 1).astype(int)


def _means(rows: Floats, bounds: Any) -> Floats:
    return np.asarray(np.add.reduceat(rows, bounds[:-1], dtype=float) / np.diff(bounds)[:, None])


def _middles(places: Floats, bounds: Any) -> Floats:
    return np.asarray((places[bounds[:-1]] + places[bounds[1:] - 1]) / 2)


def _draw_shares(ax: Any, symbols: Any, codes: Floats, places: Floats) -> list[Any]:
    bounds = _bounds(len(codes), 100)
    is_seen = ~np.isnan(codes)
    counts = np.bincount(codes[is_seen].astype(int))
    commonest = np.sort(np.argsort(-counts, kind="stable")[: len(_DASHES)])
    ax.set_ylabel("share of each symbol" if len(counts) <= len(_DASHES) else "share of the commonest symbols")
    with np.errstate(invalid="ignore"):
        shares = _means(codes[:, None] == commonest, bounds) / _means(is_seen[:, None], bounds)
    middles = _middles(places, bounds)
    return [
        ax.plot(middles, own, dashes, color=INK, linewidth=1, label=f" {label(symbols[code])}")[0]
        for code, own, dashes in zip(commonest, shares.T, _DASHES, strict=False)
    ]


def _draw_values(ax: Any, column: Column, rows: slice, places: Floats, breaks: Any) -> list[Any]:
    """breaks: the rows that no line leads into. Returns what its label alone does not explain."""
    numbers = column.numbers[rows]
    ax.set_ylabel(fill(column.name, _LABEL_WIDTH))
    if column.symbols and len(numbers) > _BINS:
        return _draw_shares(ax, column.symbols, numbers, places)
    if len(numbers) > _BINS:
        breaks = breaks if len(breaks) <= _BINS else breaks[:0]
        bounds = np.union1d(_bounds(len(numbers)), breaks)
        low, high = (extreme.reduceat(numbers, bounds[:-1]) for extreme in (np.fmin, np.fmax))
        outline = (
            np.insert(each, bounds.searchsorted(breaks), np.nan)
            for each in (_middles(places, bounds), low, high)
        )
        ax.fill_between(*outline, color=INK, linewidth=0.5)
        return []
    style = {
        "color": INK,
        "linewidth": 1 if len(numbers) < 500 else 0.6,
        "markersize": 6 if len(numbers) < 50 else 2 if len(numbers) < 500 else 1,
    }
    line = (np.insert(each, breaks, np.nan) for each in (places, numbers))
    ax.plot(*line, "." if column.symbols else ".-", **style)
    if column.symbols and len(column.symbols) <= SHOWN_SYMBOLS:
        ax.set_yticks(range(len(column.symbols)), map(label, column.symbols))
    return []


class _Bins:
    """Stretches of steps, each about as wide as a pixel or else of one step. None reaches over a hole."""

    def __init__(self, starts: Floats, ends: Floats) -> None:
        self.after_holes = np.flatnonzero(starts[1:] > ends[:-1]) + 1
        self.bounds = np.union1d(_bounds(len(starts)), self.after_holes)
        self.starts, self.ends = starts[self.bounds[:-1]], ends[self.bounds[1:] - 1]

    def shade(self, ax: Any, path: Any, n_states: int) -> None:
        """By the commonest state of each."""
        states = [np.bincount(part).argmax() for part in np.split(path, self.bounds[1:-1])]
        boxes = [[(a, 0), (b, 0), (b, 1), (a, 1)] for a, b in zip(self.starts, self.ends, strict=True)]
        shades = 0.6 + 0.4 * colours(n_states)[states]
        style: dict[str, Any] = {"linewidths": 0, "antialiaseds": False, "zorder": 0, "rasterized": True}
        ax.add_collection(
            PolyCollection(boxes, facecolors=shades, transform=ax.get_xaxis_transform(), **style), False
        )

    def stack(self, ax: Any, probs: Floats) -> None:
        holes = 2 * (np.flatnonzero(self.starts[1:] > self.ends[:-1]) + 1)
        corners = np.insert(np.column_stack([self.starts, self.ends]).ravel(), holes, np.nan)
        heights = np.insert(_means(probs, self.bounds).repeat(2, axis=0), holes, np.nan, axis=0)
        ax.stackplot(corners, heights.T, colors=colours(probs.shape[1]), linewidth=0)
        ax.set(ylim=(0, 1), xlim=(self.starts[0], self.ends[-1]), ylabel="probability", yticks=[0, 1])


def _clock_of(hmm: HMM, data: Sequences, given: Any) -> Clock | None:
    origin = data.origin
    if given is not None:
        if len(given) != len(data.values):
            raise FwdbwdError(f"times has {len(given):,} entries, and there are {len(data.values):,} steps")
        return Clock.of(given, getattr(given, "name", None))
    if origin is not None and origin.times is not None:
        clock = Clock.of(origin.times, origin.clock or getattr(origin.times, "name", None))
        are_row_numbers = clock.name is None and clock.cells.dtype.kind in "iu"
        return None if are_row_numbers and (data.several or clock.cells[0] == 0) else clock
    name = hmm.core.wanted.time
    return None if name is None else Clock.of(data.values.inputs[name][:], name)  # type: ignore[union-attr]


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

    Each column and each sequence has a panel of its own. Steps lie at their times, so a long hole in the
    clock is left blank. In continuous time, a visit's state is shaded until the next visit.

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
    whole_clock = _clock_of(hmm, data, times)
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
        clock = whole_clock.taken(rows) if whole_clock else Clock.counting(0, rows.stop - rows.start)
        clock = replace(clock, are_visits=hmm.core.wanted.time is not None)
        bins = _Bins(*clock.spans())
        openings = data.offsets[(data.offsets > rows.start) & (data.offsets < rows.stop)] - rows.start
        for panel, own in zip(panels, columns, strict=True):
            handles += _draw_values(panel, own, rows, clock.places, np.union1d(openings, bins.after_holes))
            bins.shade(panel, path[rows], hmm.n_states)
            if 0 < len(openings) <= _MOST_BORDERS:
                style: dict[str, Any] = {"color": "black", "linewidth": 0.6, "linestyle": ":"}
                borders = (clock.places[openings - 1] + clock.places[openings]) / 2
                panel.vlines(borders, 0, 1, transform=panel.get_xaxis_transform(), **style)
                handles.append(Line2D([], [], label="new sequence", **style))
        bins.stack(bottom, probs[rows])
        clock.label_axis(bottom)
        if title:
            panels[0].set_title(title, loc="right" if len(stacks) == 1 else "left", fontsize="medium")
    canvas.legend([stack[0] for stack in stacks], handles)
    if ax is None:
        stacks[0][0].figure.align_ylabels()
    return stacks[0][0], stacks[0][-1]


def _draw_fan(
    ax: Any, places: Floats, last_seen: float, mean: Floats, bands: list[tuple[Floats, Floats]]
) -> list[Any]:
    """places: of the last step of the data, and of those ahead."""
    margin = (places[1] - places[0]) / 2
    edges = np.r_[places[1] - margin, places[1:], places[-1] + margin]
    colour = colours(1)[0, :3]
    handles = ax.plot(places, np.r_[last_seen, mean], color=0.6 * colour, label="mean")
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
    past, later = _clock_of(hmm, data, times), ahead.times
    if past and times is not None:
        later = carried_on(past.cells, np.array([0, n_rows]), steps, is_index=False)
    if past and later is not None:
        clock = past.taken(rows).followed_by(Clock.of(later))
    else:
        clock = Clock.counting(rows.start, n_rows + steps)
    starts, ends = clock.spans()
    for panel, own in zip(panels, columns, strict=True):
        _draw_values(panel, own, rows, clock.places[:n_shown], np.empty(0, np.intp))
        own_bands = [(low[:, own.index], high[:, own.index]) for low, high in bands]
        places = clock.places[n_shown - 1 :]
        handles = _draw_fan(panel, places, own.numbers[-1], means[:, own.index], own_bands)
        panel.set_xlim(starts[0], ends[-1])
    clock.label_axis(panels[-1])
    canvas.legend(panels[0], [Line2D([], [], color=INK, linewidth=1, label="data"), *handles])
    return panels[0]
