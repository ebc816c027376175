"""Pictures of states and the moves between them."""

from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.patches import Arc, Circle, FancyArrowPatch

from fwdbwd.data.values import as_array
from fwdbwd.errors import FwdbwdError
from fwdbwd.model import HMM
from fwdbwd.plot.canvas import axes, colours, label, legend, state_patches

MAX_STATES, MAX_STEPS = 20, 50
_BEND = 0.18
_NAME_WIDTH = 9
_ON_WHITE = {"ha": "center", "va": "center", "fontsize": 9, "bbox": {"color": "white", "pad": 1}}


def _refuse_over(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise FwdbwdError(f"this picture is legible up to {limit} {what}, and there are {count}")


def transitions(hmm: HMM, ax: Any = None, *, least: float | None = None) -> Any:
    """The transition graph, with each move's probability on its arrow; or its rate, in continuous time.

    Args:
        hmm: A model of up to 20 states, whose transitions have no covariates.
        ax: An axes to draw on.
        least: Moves that are rarer are left out. By default none are, or from 6 states those below 0.02.

    Returns:
        The axes.

    Examples:
        >>> fb.plot.transitions(hmm).figure.savefig("graph.png")
    """
    size = len(hmm.all_states)
    _refuse_over("states", size, MAX_STATES)
    moves = hmm.core.transition.whole
    matrix, caption, are_chances = moves.diagram()
    least = 0.02 * (size > 5 and moves.is_in_steps) if least is None else least
    if ((matrix.round(8) > 0) & (matrix <= least)).any():
        caption += f"; those up to {least:g} are left out"
    widths = 0.8 + 3 * matrix / (1 if are_chances else matrix.max(initial=1e-300))
    ax, radius = axes(ax, (6, 6 if size > 2 else 3)), min(0.26, 1.6 / size)
    turns = np.pi - 2 * np.pi * np.arange(size) / size
    places = np.stack([np.cos(turns), np.sin(turns)], axis=1)
    palette = colours(size)
    nodes = [
        Circle(place, radius, fc=0.6 + 0.4 * c, ec=c, zorder=3)
        for place, c in zip(places, palette, strict=True)
    ]
    names = [fill(label(state), _NAME_WIDTH, break_long_words=False) for state in hmm.all_states]
    longest = max(len(line) for name in names for line in name.splitlines() or [""])
    if longest > 1.5 * _NAME_WIDTH or max(name.count("\n") for name in names) > 2:
        names = list(map(str, range(size)))
        numbered = [f"{number}: {state}" for number, state in enumerate(hmm.all_states)]
        legend(ax, state_patches(numbered))
        longest = 2
    for node, name in zip(nodes, names, strict=True):
        ax.add_patch(node)
        font_size = min(10, 300 * radius / max(longest, 1))
        ax.text(*node.center, name, ha="center", va="center", fontsize=font_size, zorder=4)
    for i, j in np.argwhere(matrix.round(8) > least):
        style = {"color": palette[i], "linewidth": widths[i, j]}
        if i == j:
            ax.add_patch(Arc(places[i] * (1 + 1.1 * radius), 1.2 * radius, 1.2 * radius, **style))
            spot = places[i] * (1 + 1.7 * radius + 0.2)
        else:
            ends = {"patchA": nodes[i], "patchB": nodes[j], "connectionstyle": f"arc3,rad={_BEND}"}
            ax.add_patch(
                FancyArrowPatch(places[i], places[j], arrowstyle="-|>", mutation_scale=15, **ends, **style)
            )
            along, share = places[j] - places[i], 0.5 if size < 4 else 0.38
            spot = (
                places[i] + share * along + 2 * share * (1 - share) * _BEND * np.array([along[1], -along[0]])
            )
        ax.text(
            *spot,
            f"{matrix[i, j]:.3g}" if not 0.999 <= matrix[i, j] < 1 else f"{matrix[i, j]:.6g}",
            **_ON_WHITE,
        )
    reach = 1.45 + 1.7 * radius
    ax.set(xlim=(-reach, reach), ylim=np.array([-1, 1]) * (reach if size > 2 else 0.6), aspect="equal")
    ax.set(xticks=[], yticks=[], xlabel=caption, frame_on=False)
    return ax


def _observation(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(map(_observation, value[:4])) + "\n..." * (len(value) > 4)
    return f"{value:.4g}" if isinstance(value, float) else label(value)[:12]


def trellis(hmm: HMM, x: Any, ax: Any = None) -> Any:
    """Smoothed probabilities on the nodes, pairwise ones as the links' widths, and the likeliest path ringed.

    Args:
        hmm: A model of up to 20 states.
        x: One sequence of up to 50 steps.
        ax: An axes to draw on.

    Returns:
        The axes.

    Examples:
        >>> fb.plot.trellis(hmm, x[:6]).figure.savefig("trellis.png")
    """
    data, size = hmm.core.read(x), hmm.n_states
    _refuse_over("states", size, MAX_STATES)
    _refuse_over("steps", len(data.values), MAX_STEPS)
    if len(data.offsets) != 2 or not len(data.values):
        raise FwdbwdError("a trellis is drawn for one sequence, which is not empty")
    smoothed, path, n_steps = hmm.smooth(data, "each"), hmm.viterbi(data).path, len(data.values)
    ax = axes(ax, (min(2 + 0.9 * n_steps, 24), 1.4 + 0.8 * size))
    links = np.argwhere(smoothed.pairwise > 0)
    widths = 0.3 + 6 * smoothed.pairwise[tuple(links.T)]
    ax.add_collection(
        LineCollection([[(t, i), (t + 1, j)] for t, i, j in links], linewidths=widths, color="0.6")
    )
    steps, rows = np.indices(smoothed.probs.shape)
    fills = 1 - 0.7 * smoothed.probs[..., None].clip(0, 1) * (1 - colours(size))
    rings = np.where(rows == path[:, None], 2.5, 0.5).ravel()
    area = 900 * min(24 / (2 + 0.9 * n_steps), 1) ** 2
    ax.scatter(steps, rows, area, fills.reshape(-1, 4), edgecolors="black", linewidths=rings, zorder=3)
    for (t, state), chance in np.ndenumerate(smoothed.probs):
        ax.text(t, state, f"{chance:.2f}", ha="center", va="center", fontsize=0.3 * area**0.5, zorder=4)
    seen = as_array(data.values[:n_steps]).tolist()
    ax.set_xticks(range(n_steps), [f"{t + 1}\n{_observation(value)}" for t, value in enumerate(seen)])
    ax.set_yticks(range(size), map(label, hmm.states))
    ax.set(xlim=(-0.5, n_steps - 0.5), ylim=(size - 0.5, -0.5), xlabel="step and observation")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ring = {"marker": "o", "markersize": 11, "linestyle": "", "color": "black", "markerfacecolor": "white"}
    handles = [
        ax.plot([], [], markeredgewidth=0.5, label="chance of the state", **ring),
        ax.plot([], [], markeredgewidth=2.5, label="likeliest path", **ring),
        ax.plot([], [], color="0.6", linewidth=3, label="chance of the move"),
    ]
    legend(ax, [line for (line,) in handles])
    return ax
