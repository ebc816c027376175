"""Tracks on a map."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from fwdbwd.data.sequences import Data, as_sequences, rows_of
from fwdbwd.data.values import Columns, as_quantities, naming_column
from fwdbwd.errors import FwdbwdError
from fwdbwd.model import HMM
from fwdbwd.plot import canvas
from fwdbwd.plot.canvas import INK, colours, label, state_label
from fwdbwd.plot.columns import read, say_what_is_left_out, sequences_of
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_START = {"marker": "^", "color": INK, "linestyle": "", "markersize": 7, "label": "start"}


def _positions(data: Data, names: tuple[Hashable, Hashable]) -> Floats:
    values = as_sequences(data).values
    table = values.columns | values.inputs if isinstance(values, Columns) else {}
    found = []
    for name in names:
        if name not in table:
            raise FwdbwdError(
                f"the data has no column {checks.show(name)} of positions; name them with x= and y=, from "
                f"{checks.show(list(table))}"
            )
        with naming_column(name):
            found.append(as_quantities(table[name][:]))
    return np.column_stack(found)


def track(
    hmm: HMM,
    data: Data,
    ax: Any = None,
    *,
    x: Hashable = "x",
    y: Hashable = "y",
    degrees: bool = False,
    sequences: Iterable[Hashable] | None = None,
) -> Any:
    """A map of each track, with every step in the colour of its state on the likeliest path.

    Args:
        hmm: The model.
        data: What the model takes, with the positions as further columns, as `tracks` leaves them.
        ax: An axes, which gets all the tracks on one map.
        x: The column of eastings or longitudes.
        y: The column of northings or latitudes.
        degrees: Whether those are degrees, so that the map must be narrowed by its latitude.
        sequences: The names or numbers of the tracks to show. By default the first six get a panel each.

    Returns:
        The first panel.

    Examples:
        >>> moves = fb.tracks(pd.DataFrame({"x": np.cumsum(x), "y": np.sin(np.arange(len(x)))}))
        >>> walk = fb.fit(moves, 2, fb.Gamma, columns="step").model
        >>> fb.plot.track(walk, moves).figure.savefig("track.png")
    """
    steps = read(hmm, data)
    points = _positions(data, (x, y))
    path = hmm.viterbi(steps).path
    chosen = sequences_of(steps, sequences)
    if ax is None:
        panels = canvas.in_a_grid(len(chosen), (6, 5.5) if len(chosen) == 1 else (3.7, 3.7))
        say_what_is_left_out(panels[0].figure, steps, len(chosen))
        shown = list(zip(panels, chosen.values(), strict=True))
        for panel, title in zip(panels, chosen, strict=True):
            panel.set_title(title, loc="right" if len(panels) == 1 else "left", fontsize="medium")
    else:
        panels = [ax]
        shown = [
            (ax, number)
            for number in (np.flatnonzero(steps.lengths).tolist() if sequences is None else chosen.values())
        ]
    palette = colours(hmm.n_states)
    for panel, number in shown:
        rows = rows_of(steps.offsets, number)
        own = points[rows]
        is_known = np.isfinite(own).all(axis=1)
        if degrees:
            own[is_known, 0] = np.unwrap(own[is_known, 0], period=360)
        segments: Any = np.stack([own[:-1], own[1:]], axis=1)
        panel.add_collection(LineCollection(segments, colors=palette[path[rows][:-1]], linewidths=1))
        panel.scatter(*own.T, s=3, c=palette[path[rows]], linewidths=0)
        panel.plot(*own[is_known][:1].T, **_START)
        narrowing = np.cos(np.radians(np.nanmean(points[:, 1]))) if degrees else 1
        panel.set_aspect(1 / narrowing, adjustable="datalim")
        panel.set(xlabel=label(x), ylabel=label(y))
        panel.locator_params(axis="x", nbins=3 if np.nanmax(abs(own), initial=0) > 1e4 else 5)
        panel.ticklabel_format(style="plain", useOffset=False)
    handles = [
        Line2D([], [], color=colour, label=state_label(state))
        for state, colour in zip(hmm.states, palette, strict=True)
    ]
    canvas.legend(panels, [*handles, panels[0].lines[-1]])
    return panels[0]
