"""Axes, colours and labels that the pictures share."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.patches import Patch
from mpl_toolkits.axes_grid1 import make_axes_locatable

from fwdbwd.support.checks import Floats
from fwdbwd.support.text import printable

_LEGEND_ENTRIES = 12


def label(name: object) -> str:
    """A user's name as text that matplotlib will not take for mathematics."""
    return printable(name).replace("$", r"\$")


def colours(count: int) -> Floats:
    """An RGBA row for each state."""
    if count <= 10:
        return np.asarray(colormaps["tab10"](np.arange(count)))
    return np.asarray(colormaps["turbo"](np.linspace(0, 1, count)))


def axes(ax: Any, size: tuple[float, float], *grid: int, **options: Any) -> Any:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(*grid, figsize=size, layout="constrained", **options)[1]


def two_panels(ax: Any, stacked: bool) -> tuple[Any, Any]:
    layout: dict[str, Any] = {"sharex": True, "height_ratios": [3, 1]} if stacked else {}
    ax = axes(ax, (9, 4.5 if stacked else 4), *((2, 1) if stacked else (1, 2)), **layout)
    if np.ndim(ax):
        return ax[0], ax[1]
    if stacked:
        ax.tick_params(labelbottom=False)
        return ax, make_axes_locatable(ax).append_axes("bottom", "33%", pad=0.1, sharex=ax)
    return ax, make_axes_locatable(ax).append_axes("right", "100%", pad=0.8)


def legend(ax: Any, states: tuple[Any, ...]) -> None:
    if len(states) <= _LEGEND_ENTRIES:
        handles = [Patch(color=colour) for colour in colours(len(states))]
        names = [f" {label(state)}" for state in states]  # the space keeps "_name" from being hidden
        ax.legend(handles, names, ncols=6, loc="lower left", bbox_to_anchor=(0, 1), frameon=False)
