"""Figures, colours and legends that the pictures share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch
from mpl_toolkits.axes_grid1 import make_axes_locatable

from fwdbwd.support.checks import Floats
from fwdbwd.support.text import printable

INK, PALE = "0.15", "0.85"
MOST_PANELS = 6
# Okabe and Ito's colours, for colour-blind readers. Those that are most alike come last.
_PALETTE = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#555555", "#D55E00", "#56B4E9", "#F0E442"
_DASHES = "-", (0, (5, 1.5)), (0, (4, 1.2, 1, 1.2)), (0, (1, 1))
_MARKERS = "osD^vP"
_LEGEND_ENTRIES = 12


def label(name: object) -> str:
    """A user's name as text that matplotlib will not take for mathematics."""
    return printable(name).replace("$", r"\$")


def state_label(state: object) -> str:
    """The space keeps a name such as "_a" in view, which a legend would leave out."""
    return f" state {state}" if isinstance(state, int) else f" {label(state)}"


def colours(count: int) -> Floats:
    """An RGBA row for each state."""
    if count <= len(_PALETTE):
        return np.asarray(to_rgba_array(_PALETTE[:count]))
    return np.asarray(colormaps["viridis"](np.linspace(0, 1, count)))


def lines(count: int) -> list[dict[str, Any]]:
    """A style for each state's curve, which tells it from the others without its colour too."""
    return [
        {"color": colour, "linestyle": _DASHES[number % len(_DASHES)]}
        for number, colour in enumerate(colours(count))
    ]


def line_of_move(source: int, target: int, n_states: int) -> dict[str, Any]:
    return {"color": colours(n_states)[target], "linestyle": _DASHES[source % len(_DASHES)]}


def marker(number: int) -> str:
    return _MARKERS[number % len(_MARKERS)]


def figure(size: tuple[float, float]) -> Any:
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained")


def tidy(panels: Any) -> Any:
    for panel in np.ravel(panels):
        panel.spines[["top", "right"]].set_visible(False)
    return panels


def axes(ax: Any, size: tuple[float, float], *grid: int, **options: Any) -> Any:
    """The caller's, or else those of a new figure."""
    return tidy(figure(size).subplots(*grid, **options)) if ax is None else ax


def in_a_grid(count: int, size: tuple[float, float], across: int = 3, **options: Any) -> list[Any]:
    """So many panels of a new figure, each of about this size."""
    n_rows = -(-count // across)
    n_columns = -(-count // n_rows)
    panels = list(np.ravel(axes(None, (size[0] * n_columns, size[1] * n_rows), n_rows, n_columns, **options)))
    for spare in panels[count:]:
        spare.remove()
    return panels[:count]


def two_panels(ax: Any, stacked: bool) -> tuple[Any, Any]:
    """From the caller's pair of axes, or from one."""
    if np.ndim(ax):
        return ax[0], ax[1]
    if stacked:
        ax.tick_params(labelbottom=False)
        return ax, make_axes_locatable(ax).append_axes("bottom", "33%", pad=0.1, sharex=ax)
    return ax, make_axes_locatable(ax).append_axes("right", "100%", pad=0.8)


def state_patches(states: Sequence[Any]) -> list[Any]:
    return [
        Patch(color=colour, label=state_label(state))
        for state, colour in zip(states, colours(len(states)), strict=True)
    ]


def legend(panels: Any, handles: Sequence[Any] | None = None) -> None:
    """Above a lone panel, or above the figure of several. By default it has all that is labelled in them."""
    panels = np.ravel(panels)
    if handles is None:
        handles = [each for panel in panels for each in panel.get_legend_handles_labels()[0]]
    distinct = list({each.get_label(): each for each in handles}.values())
    if len(distinct) > _LEGEND_ENTRIES + 3:
        distinct = [*distinct[: _LEGEND_ENTRIES - 2], Patch(alpha=0, label="..."), *distinct[-4:]]
    style = {"handles": distinct, "frameon": False, "columnspacing": 1.2, "handletextpad": 0.5}
    width = panels[0].figure.get_figwidth() * (panels[0].get_position().width if len(panels) == 1 else 0.9)
    longest = max(len(each.get_label()) for each in distinct)
    style["ncols"] = max(int(width / (0.5 + 0.06 * longest)), 1)
    if len(panels) == 1:
        panels[0].legend(loc="lower left", bbox_to_anchor=(0, 1), **style)
    else:
        panels[0].figure.legend(loc="outside upper center", **style)
