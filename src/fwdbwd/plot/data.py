"""Pictures of data under a model. Long data is summarised to what a screen can show."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from matplotlib.ticker import FuncFormatter, MaxNLocator
from scipy.special import ndtri

from fwdbwd.data.sequences import Data, Sequences
from fwdbwd.data.values import Columns
from fwdbwd.emissions.alphabet import Alphabet
from fwdbwd.emissions.independent import by_column
from fwdbwd.errors import FwdbwdError
from fwdbwd.model import HMM
from fwdbwd.plot.canvas import axes, colours, label, legend, two_panels
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_BINS = 1500
_SHOWN_SYMBOLS = 20
_LAGS = 30


class _Column:
    """One column of the data: numbers, or the codes of symbols. NaN is missing."""

    def __init__(self, hmm: HMM, x: Data, column: Any) -> None:
        self.data = data = hmm.core.read(x)
        if not len(data.values):
            raise FwdbwdError("x is empty, so there is nothing to plot")
        values, family = data.values[: len(data.values)], hmm.core.emission
        names = hmm.data_columns or (tuple(values.columns) if isinstance(values, Columns) else ())
        numbers = family.observed(values)
        names = names[: numbers.shape[1]]
        if column not in names:
            checks.one_of(
                "column", column, *(names if names and isinstance(column, str) else range(numbers.shape[1]))
            )
        self.index = names.index(column) if column in names else column
        self.name = label(names[self.index]) if names else "observation"
        self.numbers, self.law = numbers[:, self.index], family.laws(values)[self.index]
        part = getattr(family, "parts", {}).get(self.index if not names else names[self.index], family)
        self.symbols = part.symbols if self.law is None and hasattr(part, "symbols") else None
        if self.symbols:
            self.probs = part.probs
            codes = Alphabet(self.symbols, part.unknown).encode(
                by_column(values, names)[names[self.index]] if family.column_names else values
            )
            self.numbers = np.where(codes < len(self.symbols), codes, np.nan)


def _label_steps(ax: Any, data: Sequences, times: Any) -> None:
    times = times if times is not None or data.origin is None else data.origin.times

    def text(step: float, _: object) -> str:
        inside = 0 <= step < len(data.values)
        return label(times[int(step)]).removesuffix(" 00:00:00") if inside else ""

    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if times is None:
        ax.set_xlabel("step")
    else:
        ax.xaxis.set_major_formatter(FuncFormatter(text))


def states(hmm: HMM, x: Data, ax: Any = None, *, column: Hashable = 0, times: Any = None) -> tuple[Any, Any]:
    """The data shaded by its Viterbi path, above the smoothed probabilities. times: a label for each step."""
    shown = _Column(hmm, x, column)
    probs, path, n_rows = hmm.smooth(shown.data).probs, hmm.viterbi(shown.data).path, len(shown.numbers)
    top, bottom = two_panels(ax, stacked=True)
    bounds = np.linspace(0, n_rows, min(n_rows, _BINS) + 1).astype(int)
    starts, edges, palette = bounds[:-1], bounds - 0.5, colours(hmm.n_states)
    middles = (edges[:-1] + edges[1:]) / 2

    def binned(rows: Floats) -> Floats:
        return np.asarray(np.add.reduceat(rows, starts) / np.diff(bounds)[:, None])

    if shown.symbols and n_rows > _BINS:
        wide = np.linspace(0, n_rows, 101).astype(int)
        for code, (symbol, dashes) in enumerate(zip(shown.symbols, ("-", "--", ":", "-."), strict=False)):
            shares = np.add.reduceat(shown.numbers == code, wide[:-1], dtype=float) / np.diff(wide)
            top.plot(
                wide[:-1] + np.diff(wide) / 2, shares, dashes, color="0.15", linewidth=1, label=label(symbol)
            )
        top.add_artist(top.legend(ncols=4, loc="upper left", fontsize=8))
        top.set_ylabel("share of each symbol")
    elif n_rows > _BINS:
        low, high = (extreme.reduceat(shown.numbers, starts) for extreme in (np.fmin, np.fmax))
        top.fill_between(middles, low, high, color="0.15", linewidth=0.5)
    else:
        breaks = shown.data.offsets[1:-1]  # no line joins one sequence to the next
        steps = np.insert(np.arange(n_rows), breaks, breaks)
        numbers = np.insert(shown.numbers, breaks, np.nan)
        top.plot(steps, numbers, "." if shown.symbols else ".-", color="0.15", linewidth=1, markersize=2)
        if shown.symbols and len(shown.symbols) <= _SHOWN_SYMBOLS:
            top.set_yticks(range(len(shown.symbols)), map(label, shown.symbols))
    top.set_ylabel(top.get_ylabel() or shown.name)
    limits, shades = top.get_ylim(), 0.7 + 0.3 * binned(palette[:, :3].take(path, axis=0))
    top.imshow(
        shades[None].clip(0, 1), extent=(edges[0], edges[-1], *limits), aspect="auto", interpolation="nearest"
    )
    if 1 < len(shown.data.offsets) - 1 <= 100:
        top.vlines(shown.data.offsets[1:-1] - 0.5, *limits, color="black", linewidth=0.6, linestyle=":")
    heights = binned(probs)
    bottom.stackplot(edges, np.vstack([heights, heights[-1:]]).T, colors=palette, step="post", linewidth=0)
    bottom.set(ylim=(0, 1), xlim=(edges[0], edges[-1]), ylabel="probability")
    _label_steps(bottom, shown.data, times)
    legend(top, hmm.states)
    return top, bottom


def emissions(hmm: HMM, x: Data, ax: Any = None, *, column: Hashable = 0) -> Any:
    """Each state's distribution, scaled by its share of the steps, over the histogram of the data."""
    shown = _Column(hmm, x, column)
    probs, seen = hmm.smooth(shown.data).probs, ~np.isnan(shown.numbers)
    if not seen.any() or not (shown.symbols or shown.law):
        raise FwdbwdError("this plot needs observed values, and an emission with a cdf method")
    values, shares, ax = shown.numbers[seen], probs[seen].mean(axis=0), axes(ax, (7, 4))
    grid: Any
    if shown.symbols:
        counts = np.bincount(values.astype(int), minlength=len(shown.symbols))
        kept = np.sort(np.argsort(-counts, kind="stable")[:_SHOWN_SYMBOLS])
        grid, curves, style = np.arange(len(kept)), shown.probs.T[kept] * shares, "o"
        ax.bar(
            grid, counts[kept] / len(values), color="0.85", tick_label=[label(shown.symbols[k]) for k in kept]
        )
    elif shown.law:
        low, high = values.min(), values.max()
        whole = shown.law.discrete and not (values % 1).any()
        width = np.ceil((high - low + 1) / 60)
        bins: Any = (
            np.arange(low - 0.5, high + width, width)
            if whole
            else int(np.clip(len(values) ** 0.5 * 2, 8, 80))
        )
        ax.hist(values, bins, density=True, color="0.85")
        grid = np.linspace(low, high, 400)
        grid, style = (
            (np.unique(grid.round() if whole else values), ".-") if shown.law.discrete else (grid, "-")
        )
        with np.errstate(all="ignore"):
            if shown.law.mean().ndim == 1:
                curves = np.exp(shown.law.log_density(grid[:, None])) * shares
            else:  # a law that differs by step is averaged over some of the steps
                rows = np.flatnonzero(seen)[:: len(values) // 500 + 1]
                law = hmm.core.emission.laws(shown.data.values[rows])[shown.index]
                assert law
                curves = np.nanmean(np.exp(law.log_density(grid[:, None, None])) * probs[rows], axis=1)
    for curve, colour in zip(curves.T, colours(hmm.n_states), strict=True):
        ax.plot(grid, curve, style, color=colour)
    ax.plot(
        grid, curves.sum(axis=1), "_" if shown.symbols else "--", color="0.15", linewidth=1, markersize=20
    )
    ax.set(xlabel=shown.name, ylabel="probability" if style != "-" else "density")
    legend(ax, hmm.states)
    return ax


def residuals(hmm: HMM, x: Data, ax: Any = None, *, column: Hashable = 0) -> tuple[Any, Any]:
    """A QQ plot and the autocorrelation of the one-step-ahead pseudo-residuals.

    Under a good model these are independent and standard normal.
    """
    shown = _Column(hmm, x, column)
    scores = hmm.pseudo_residuals(shown.data, "forecast", seed=0).reshape(len(shown.numbers), -1)[
        :, shown.index
    ]
    usable = np.isfinite(scores)
    ordered, count = np.sort(scores[usable]), int(usable.sum())
    if count < 3:
        raise FwdbwdError("this plot needs at least 3 observed numbers")
    left, right = two_panels(ax, stacked=False)
    normal = ndtri((np.arange(count) + 0.5) / count)
    kept = np.unique(normal.searchsorted(np.linspace(normal[0], normal[-1], _BINS)))
    left.axline((0, 0), slope=1, color="0.6", linewidth=1)
    left.plot(normal[kept], ordered[kept], ".", color="0.15", markersize=4)
    left.set(xlabel="normal quantile", ylabel="pseudo-residual")

    centred = np.where(usable, scores - ordered.mean(), 0)
    sequence = np.repeat(np.arange(len(shown.data.offsets) - 1), np.diff(shown.data.offsets))
    lags = np.arange(1, min(_LAGS, count // 3) + 1)
    products = [centred[lag:] @ (centred[:-lag] * (sequence[lag:] == sequence[:-lag])) for lag in lags]
    right.axhspan(-1.96 / count**0.5, 1.96 / count**0.5, color="0.9")
    right.bar(lags, np.array(products) / max(centred @ centred, 1e-300), width=0.4, color="0.15")
    right.set(xlabel="lag", ylabel="autocorrelation")
    return left, right
