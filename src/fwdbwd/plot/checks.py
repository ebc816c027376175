"""Pictures that hold a model against its data."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from scipy.special import ndtri

from fwdbwd.data.sequences import Data, Sequences
from fwdbwd.emissions.laws import WithZerosLaw
from fwdbwd.errors import FwdbwdError
from fwdbwd.learning.selection import Selection
from fwdbwd.model import HMM
from fwdbwd.plot import canvas
from fwdbwd.plot.canvas import INK, PALE, label, lines, marker, state_label
from fwdbwd.plot.columns import SHOWN_SYMBOLS, Column, columns_of, read
from fwdbwd.support.checks import Floats

_POINTS = 1500
_LAGS = 30
_AVERAGED_STEPS = 500
_TOTAL = {"color": INK, "linewidth": 1, "label": "all states"}


@np.errstate(all="ignore")
def _weighted_densities(
    hmm: HMM, data: Sequences, column: Column, probs: Floats, grid: Floats, method: str = "log_density"
) -> Floats:
    """Each state's, times its share of the observed steps: (grid, K)."""
    assert column.law
    rows = np.flatnonzero(~np.isnan(column.numbers))
    if column.law.mean().ndim == 1:
        return np.asarray(np.exp(getattr(column.law, method)(grid[:, None])) * probs[rows].mean(axis=0))
    rows = rows[:: len(rows) // _AVERAGED_STEPS + 1]  # a law that differs by step is averaged over some
    law = hmm.core.emission.laws(data.values[rows])[column.index]
    assert law
    return np.asarray(np.nanmean(np.exp(getattr(law, method)(grid[:, None, None])) * probs[rows], axis=1))


def _draw_masses(ax: Any, hmm: HMM, places: Any, masses: Floats, totals: Floats | None = None) -> None:
    totals = masses.sum(axis=1) if totals is None else totals
    for number, (state, own, style) in enumerate(zip(hmm.states, masses.T, lines(hmm.n_states), strict=True)):
        ax.plot(places, own, marker(number), color=style["color"], markersize=5, label=state_label(state))
    ax.plot(places, totals, "_", markersize=max(min(200 / len(places), 20), 5), **_TOTAL)
    ax.set_ylabel("probability")


def _draw_symbols(ax: Any, hmm: HMM, column: Column, probs: Floats) -> None:
    """Probabilities within each state. Any that differ by step are averaged over the state's steps."""
    assert column.symbol_law
    symbols, table = column.symbol_law
    seen = ~np.isnan(column.codes) & ~np.isnan(table).any(axis=(1, 2))
    counts = np.bincount(column.codes[seen].astype(int), minlength=len(symbols))
    kept = np.sort(np.argsort(-counts, kind="stable")[:SHOWN_SYMBOLS])
    names = [label(symbols[code]) for code in kept]
    ax.bar(range(len(kept)), counts[kept] / seen.sum(), color=PALE, tick_label=names, label="data")
    weights = probs[seen] + 1e-300
    within = (
        table[0] if len(table) == 1 else np.einsum("nk,nks->ks", weights / weights.sum(axis=0), table[seen])
    )
    _draw_masses(ax, hmm, range(len(kept)), within.T[kept], within.T[kept] @ weights.mean(axis=0))


def _draw_zeros(ax: Any, hmm: HMM, share: float, masses: Floats) -> None:
    """A mass is no density, so it has a narrow panel with a scale of its own."""
    panel = canvas.tidy(ax.inset_axes([0.9, 0.45, 0.1, 0.5]))
    panel.bar([0], [share], color=PALE, tick_label=["exactly 0"])
    _draw_masses(panel, hmm, [0], masses)
    panel.set(xlim=(-0.6, 0.6), ylim=(0, 1.25 * max(share, masses.sum(), 1e-3)))
    panel.tick_params(labelsize="small")
    panel.yaxis.label.set_size("small")


def _bins_for(values: Floats, are_counts: bool) -> Floats:
    """Each holds equally many of the values that rounded data can take, or the histogram would be a comb."""
    low, high = values.min(), values.max()
    n_bins = 60 if are_counts else int(np.clip(len(values) ** 0.5 * 2, 8, 80))
    gaps = np.diff(np.unique(values))
    unit = 1 if are_counts else np.median(gaps) if 2 * len(gaps) < len(values) and len(gaps) > 1 else 0
    if not unit > 1e-6 * (high - low):
        return np.histogram_bin_edges(values, n_bins)
    width = unit * np.ceil((high - low + unit) / unit / n_bins)
    return np.arange(low - unit / 2, high + width, width)


def _draw_numbers(ax: Any, hmm: HMM, data: Sequences, column: Column, values: Floats, probs: Floats) -> None:
    assert column.law
    n_values = len(values)
    has_zeros = isinstance(column.law, WithZerosLaw) and not column.law.discrete
    if has_zeros:
        below = _weighted_densities(hmm, data, column, probs, np.array([-1e-300, 0]), "log_cdf")
        _draw_zeros(ax, hmm, float(np.mean(values == 0)), np.diff(below, axis=0))
        values = values[values != 0] if values.any() else np.ones(1)
    low, high = values.min(), values.max()
    is_whole = column.law.discrete and not (values % 1).any()
    bins = _bins_for(values, is_whole)
    if is_whole:
        ax.locator_params(axis="x", integer=True)
    heights = np.histogram(values, bins)[0] / np.diff(bins) / n_values
    ax.stairs(heights, bins, fill=True, color=PALE, label="data")
    grid = np.linspace(low, high, 400)
    if column.law.discrete:
        grid = np.unique(grid.round() if is_whole else values)
        _draw_masses(ax, hmm, grid, _weighted_densities(hmm, data, column, probs, grid))
        return
    grid = grid[grid != 0] if has_zeros else grid
    curves = _weighted_densities(hmm, data, column, probs, grid)
    for number, (state, curve, style) in enumerate(
        zip(hmm.states, curves.T, lines(hmm.n_states), strict=True)
    ):
        dots = {"marker": marker(number), "markevery": [], "markersize": 5} if has_zeros else {}
        ax.plot(grid, curve, linewidth=2, label=state_label(state), **style, **dots)
    ax.plot(grid, curves.sum(axis=1), **_TOTAL)
    top = np.clip(np.nan_to_num(curves.sum(axis=1)).max(), heights.max(), 1.5 * heights.max())
    ax.set(ylabel="density", ylim=(0, 1.05 * top))


def emissions(hmm: HMM, x: Data, ax: Any = None, *, column: Hashable | list[Hashable] = None) -> Any:
    """Each state's distribution, scaled by its share of the steps, over the histogram of the data.

    Symbols get their probabilities within each state, unscaled. The zeros of a zero-inflated density have
    a small panel of their own.

    Args:
        hmm: The model.
        x: The data.
        ax: An axes, which gets one column.
        column: The column to show, by name or from 0, or a list of them. By default each has a panel.

    Returns:
        The first panel.

    Examples:
        >>> fb.plot.emissions(hmm, x).figure.savefig("emissions.png")
    """
    data = read(hmm, x)
    columns = columns_of(hmm, x, data, column, only_one=ax is not None)
    if any(np.isnan(each.numbers).all() or not (each.symbols or each.law) for each in columns):
        raise FwdbwdError("this plot needs observed values, and an emission with a cdf method")
    probs = hmm.smooth(data).probs
    panels = (
        [ax]
        if ax is not None
        else canvas.in_a_grid(len(columns), (7, 4) if len(columns) == 1 else (4.4, 3.4))
    )
    for panel, own in zip(panels, columns, strict=True):
        seen = ~np.isnan(own.numbers)
        if own.symbol_law:
            _draw_symbols(panel, hmm, own, probs)
        else:
            _draw_numbers(panel, hmm, data, own, own.numbers[seen], probs)
        panel.set_xlabel(own.name)
    canvas.legend(panels, [each for panel in panels[::-1] for each in panel.get_legend_handles_labels()[0]])
    return panels[0]


def _draw_residuals(left: Any, right: Any, scores: Floats, data: Sequences) -> None:
    usable = np.isfinite(scores)
    ordered, count = np.sort(scores[usable]), int(usable.sum())
    if count < 3:
        raise FwdbwdError("this plot needs at least 3 observed numbers")
    normal = ndtri((np.arange(count) + 0.5) / count)
    kept = np.unique(normal.searchsorted(np.linspace(normal[0], normal[-1], _POINTS)))
    colour = canvas.colours(1)[0]
    left.axline((0, 0), slope=1, color=INK, linewidth=1, label="a right model")
    left.plot(normal[kept], ordered[kept], ".", color=colour, markersize=4, label="residuals")
    left.set(xlabel="normal quantile", ylabel="pseudo-residual")

    centred = np.where(usable, scores - ordered.mean(), 0)
    sequence = np.repeat(np.arange(len(data)), data.lengths)
    lags = np.arange(1, max(min(_LAGS, count // 3, data.lengths.max() - 1), 1) + 1)
    sums, n_pairs = np.zeros((2, len(lags)))
    for place, lag in enumerate(lags):
        is_pair = (sequence[lag:] == sequence[:-lag]) & usable[lag:] & usable[:-lag]
        sums[place], n_pairs[place] = centred[lag:] @ (centred[:-lag] * is_pair), is_pair.sum()
    n_pairs[n_pairs < 2] = np.nan
    band = np.minimum(1.96 / n_pairs**0.5, 1)
    right.bar(lags, 2 * band, 1, -band, color=PALE, antialiased=False, label="95% band for no correlation")
    right.bar(lags, sums / n_pairs / max(ordered.var(), 1e-300), width=0.4, color=colour)
    reach = 1.25 * np.abs(right.get_ylim()).max()
    right.set(xlabel="lag", ylabel="autocorrelation", ylim=(-reach, reach))
    right.locator_params(axis="x", integer=True)


def residuals(
    hmm: HMM, x: Data, ax: Any = None, *, column: Hashable | list[Hashable] = None
) -> tuple[Any, Any]:
    """A QQ plot and the autocorrelation of the one-step-ahead pseudo-residuals.

    Under a good model these are independent and standard normal.

    Args:
        hmm: The model.
        x: The data.
        ax: An axes to split, or a pair. It gets one column.
        column: The column to show, by name or from 0, or a list of them. By default each has a row of panels.

    Returns:
        The first column's two panels.

    Examples:
        >>> left, right = fb.plot.residuals(hmm, x)
    """
    data = read(hmm, x)
    scores = hmm.pseudo_residuals(data, "forecast", seed=0).reshape(len(data.values), -1)
    columns = columns_of(hmm, x, data, column, only_one=ax is not None)
    columns = [each for each in columns if each.law] or columns
    if ax is None:
        pairs = canvas.axes(None, (9, 1 + 2.8 * len(columns)), len(columns), 2, squeeze=False)
    else:
        pairs = [canvas.two_panels(ax, stacked=False)]
    for (left, right), own in zip(pairs, columns, strict=True):
        _draw_residuals(left, right, scores[:, own.index], data)
        if scores.shape[1] > 1:
            left.set_title(own.name, loc="left" if ax is None else "right", fontsize="medium")
    handles = [each for panel in pairs[0] for each in panel.get_legend_handles_labels()[0]]
    canvas.legend(pairs if ax is None else pairs[0][0], handles)
    return pairs[0][0], pairs[0][1]


def selection(fits: Selection, ax: Any = None) -> Any:
    """AIC and BIC against the number of states, with the best marked. Lower is better.

    Args:
        fits: What `select` returns.
        ax: An axes to draw on.

    Returns:
        The axes.

    Examples:
        >>> fb.plot.selection(fb.select(x, range(1, 4))).figure.savefig("selection.png")
    """
    if not isinstance(fits, Selection):
        raise FwdbwdError(f"this picture takes what select returns, and got a {type(fits).__name__}")
    ax = canvas.axes(ax, (6, 3.8))
    keys = np.reshape(list(fits.fits), (len(fits), -1))
    sizes = np.unique(keys[:, 0]).tolist()
    counts = keys[:, 1] if keys.shape[1] > 1 else np.zeros(len(keys), int)  # of clusters
    for count, colour in zip(np.unique(counts), canvas.colours(len(set(counts))), strict=True):
        for number, (name, style) in enumerate(zip(("bic", "aic"), lines(2), strict=True)):
            values = np.array([getattr(fit, name) for fit in fits])[counts == count]
            title = name.upper() + f", {count} cluster(s)" * bool(count)
            own = style | ({"color": colour} if count else {})
            ax.plot(keys[counts == count, 0], values, marker=marker(number), label=title, **own)
    size_of = {id(fit): size for fit, size in zip(fits, keys[:, 0], strict=True)}
    doubtful = [fit for fit in fits if fit.degenerate or not fit.converged]
    for chosen, shape, name in (
        ([fits.best], "o", f"best by {fits.criterion.upper()}"),
        (doubtful, "x", "degenerate or not converged"),
    ):
        if chosen:
            places = [size_of[id(fit)] for fit in chosen], [getattr(fit, fits.criterion) for fit in chosen]
            ax.plot(*places, shape, markersize=14, markerfacecolor="none", color=INK, label=name)
    ax.set(
        xlabel="number of states", ylabel="criterion (lower is better)", xticks=sizes[:: len(sizes) // 15 + 1]
    )
    ax.margins(0.08)
    canvas.legend(ax)
    return ax
