"""Starting values. They depend on which rows there are, and not on their order or their sequences."""

from collections.abc import Callable

import numpy as np

from fwdbwd.emissions.base import Emission
from fwdbwd.learning.search.guesses import k_means
from fwdbwd.support.checks import Floats

Fitter = Callable[[Floats, Floats], Emission]  # from (n, D) rows and their (n, K) weights

_SAMPLE_ROWS = 2048
_SEED_TRIES, _LLOYD_STEPS = 3, 6
_MIXTURE_STEPS = 3
_EVEN_MOVES = 50.0  # the Dirichlet concentration of the moves
_EVEN_SHELLS = 5.0  # and of the shells' sizes


def sample_of(rows: Floats) -> Floats:
    """Observed rows at evenly spaced ranks in their sorted order."""
    if np.isnan(rows).any():
        rows = rows[~np.isnan(rows).all(axis=1)]
    ranks = np.linspace(0, len(rows) - 1, min(len(rows), _SAMPLE_ROWS)).round().astype(np.intp)
    first = np.sort(rows[:, 0])
    if rows.shape[1] == 1:
        return first[ranks, None]
    if (first[1:] > first[:-1]).all():  # no ties, so the slow sort by every column is not needed
        return rows[np.argsort(rows[:, 0])[ranks]]
    return rows[np.lexsort(rows.T[::-1])[ranks]]


def standardised(features: Floats, tame_outliers: bool) -> Floats:
    """The columns that vary, each centred and of unit spread. A missing value is put at the centre."""
    columns = []
    for column in features.T:
        known = column[~np.isnan(column)]
        if not len(known) or known.min() == known.max():
            continue
        centred = np.nan_to_num(column - np.median(known))
        if tame_outliers:
            centred = np.arcsinh(centred / (3 * (np.median(abs(centred)) or abs(centred).mean())))
        columns.append(centred / centred.std())
    return np.stack(columns, axis=1) if columns else np.zeros((len(features), 1))


def _shells(points: Floats, count: int, rng: np.random.Generator) -> np.ndarray:
    """Labels by distance from the centre, for states that differ in volatility."""
    ranks = np.square(points).sum(axis=1).argsort(kind="stable").argsort()
    cuts = rng.dirichlet(np.full(count, _EVEN_SHELLS)).cumsum()[:-1] * len(points)
    return np.asarray(cuts.searchsorted(ranks))


def _mixture(rows: Floats, weights: Floats, fit: Fitter) -> tuple[float, Emission]:
    """A few steps of EM that take the rows as independent: the log-likelihood, and the components."""
    for _ in range(_MIXTURE_STEPS):
        family = fit(rows, weights)
        shares = (weights.sum(axis=0) + 1) / (len(rows) + weights.shape[1])
        logs = np.ascontiguousarray(family.log_density(rows).T) + np.log(shares)[:, None]
        peaks = logs.max(axis=0)
        densities = np.exp(logs - peaks)
        totals = densities.sum(axis=0)
        weights = (densities / totals).T
    return float((peaks + np.log(totals)).sum()), family


def best_mixture(
    rows: Floats, features: Floats, count: int, fit: Fitter, rng: np.random.Generator
) -> Emission:
    """The likeliest of a few mixtures, begun from clusters by level and by volatility."""
    plain = standardised(features, tame_outliers=False)
    tamed = standardised(features, tame_outliers=True)
    guesses = [k_means(each, count, rng, _SEED_TRIES, _LLOYD_STEPS) for each in (plain, tamed)]
    guesses.append(_shells(tamed, count, rng))
    mixtures = [_mixture(rows, np.eye(count)[labels], fit) for labels in guesses]
    return max(mixtures, key=lambda mixture: mixture[0])[1]


def transition(count: int, staying_range: tuple[float, float], rng: np.random.Generator) -> Floats:
    """A chain that can make any move, with some extra weight on staying where it is."""
    staying = rng.uniform(*staying_range)
    return staying * np.eye(count) + (1 - staying) * rng.dirichlet(np.full(count, _EVEN_MOVES), count)


def along_the_chain(rough: Emission, rows: Floats, lengths: np.ndarray, fit: Fitter) -> list[Emission]:
    """Two guesses for a left-to-right chain: the rough states by when they occur, and equal stretches.

    Only these read a row's place in its sequence, as nothing else says which state comes first.
    """
    count = rough.n_states
    steps = np.arange(len(rows)) - (lengths.cumsum() - lengths).repeat(lengths)
    times = steps / lengths.repeat(lengths)
    labels = rough.log_density(rows).argmax(axis=1)
    mean_times = np.bincount(labels, times, count) / np.maximum(np.bincount(labels, minlength=count), 1)
    stretches = np.eye(count)[(times * count).astype(np.intp)]
    return [rough.taken(mean_times.round(9).argsort(kind="stable")), fit(rows, stretches)]
