"""The gradient for a law of lengths, as the family's own under weights on the values behind each length.

A visit that lasts at least so long counts for each length that it may have had, as in EM for censored data.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fwdbwd.data.values import Values
from fwdbwd.parameters.declarations import Indices
from fwdbwd.parameters.part import Tree
from fwdbwd.support.checks import Floats
from fwdbwd.transitions import lengths

_NEGLIGIBLE = 1e-14  # an expected count
_FEW_CELLS = 1 << 12  # of the tables; these can afford the finer rule
_ROUGH, _FINE = 6, 20  # nodes of Gauss-Legendre within a step
_LEAST_EXTENT = 128  # beyond it, a length is as good as its value plus a half
_LARGE_REST = 1e-4  # a chance that keeps its digits as 1 less the others
_MOST_CELLS = 1 << 22


def _imputed(counts: Floats, of_means: Floats, log_masses: Floats, sizes: Floats) -> Floats:
    """Weights on some lengths, with the same gradient as the counts of visits that lasted or were under way.

    counts: (codes, 2 or 4, states, lengths), as the tables lie. log_masses: of lengths that hold all the law.
    """
    counts = np.pad(counts, [(0, 0)] * 3 + [(0, len(sizes) - counts.shape[-1])])
    lasts = np.logaddexp.accumulate(log_masses[..., ::-1], axis=-1)[..., ::-1]
    biased = log_masses + np.log(sizes)

    def shares(own: Floats, log_totals: Floats) -> Floats:
        return np.logaddexp.accumulate(
            np.where(own * (log_totals > -np.inf) > 0, np.log(own) - log_totals, -np.inf), axis=-1
        )

    weights = np.exp(log_masses + shares(counts[:, 1:3].sum(axis=1), lasts))
    if counts.shape[1] > 2:
        widths = np.log(np.diff(sizes, prepend=0))
        remaining = np.logaddexp.accumulate((lasts + widths)[..., ::-1], axis=-1)[..., ::-1]
        weights += np.exp(
            log_masses + np.logaddexp.accumulate(shares(counts[:, 3], remaining) + widths, axis=-1)
        )
        of_means = of_means - counts[:, 2:].sum(axis=(1, 3))
    return np.asarray(
        weights + of_means[..., None] * np.exp(biased - np.logaddexp.reduce(biased, axis=-1, keepdims=True))
    )


def _far_lengths(law: Any, inputs: Floats, size: int, needs_means: bool) -> tuple[Floats, Floats]:
    """Lengths that stand for all the law, and their log-masses. A density's last ones lie far apart.

    Counts end with one that stands for all the rest, if that is large and no mean is needed.
    """
    extent = max(size + 1, _LEAST_EXTENT)
    masses = lengths.log_masses(law, inputs, extent)[0]
    while law.discrete:
        least = np.logaddexp.reduce(masses[..., size - 1 :], axis=-1) + np.log(_NEGLIGIBLE / extent)
        rest = -np.expm1(np.logaddexp.reduce(masses, axis=-1, keepdims=True))
        rest *= (rest > _LARGE_REST) & (not needs_means)
        if ((masses[..., -1] <= least) | (rest[..., 0] > 0)).all() or 3 * masses.size > _MOST_CELLS:
            return np.arange(1.0, extent + 2), np.concatenate([masses, np.log(abs(rest))], axis=-1)
        extent *= 3
        masses = lengths.log_masses(law, inputs, extent)[0]
    values, log_weights = lengths.beyond(extent)
    far = lengths.log_densities(law, inputs, values) + log_weights
    return np.append(np.arange(1.0, extent + 1), values + 0.5), np.concatenate([masses, far], axis=-1)


def _within_steps(
    law: Any, inputs: Floats, codes: Indices, ends: Floats, weights: Floats
) -> Iterator[tuple[Values, Floats]]:
    """Values that round up to these lengths, which share their (n, states) weights by the density."""
    rules = (
        (ends == 1, *lengths.UNIT_RULE),
        ((ends > 1) & (ends % 1 == 0), *lengths.gauss_rule(_FINE if len(ends) < _FEW_CELLS else _ROUGH)),
        (ends % 1 > 0, np.full(1, 0.5), np.zeros(1)),
    )
    for own, places, log_shares in rules:
        if own.any():
            x = lengths.rows_of(
                law, inputs, (ends[own, None] - 1 + places).ravel(), codes[own].repeat(len(places))
            )
            logs = law.evidence(x).reshape(-1, len(places), law.n_states) + log_shares[:, None]
            odds = np.nan_to_num(np.exp(logs - logs.max(axis=1, keepdims=True)))
            totals = odds.sum(axis=1, keepdims=True).clip(1)
            yield x, (weights[own, None] * odds / totals).reshape(-1, law.n_states)


@np.errstate(all="ignore")
def law_gradient(law: Any, inputs: Floats, counts: Floats, of_means: Floats) -> Tree:
    """Of the sum of counts times its log-tables, plus (codes, states) of_means times its log-means."""
    counts = counts * (counts > _NEGLIGIBLE)
    size = int(np.flatnonzero(counts.any(axis=(0, 1, 2))).max(initial=0)) + 1
    parts = [(np.arange(len(counts)), np.arange(1.0, size + 1), counts[:, 0, :, :size])]
    if len(open_ended := np.flatnonzero(counts[:, 1:].any(axis=(1, 2, 3)) | of_means.any(axis=1))):
        needs_means = counts.shape[1] > 2 or bool(of_means.any())
        sizes, masses = _far_lengths(law, inputs[open_ended], size, needs_means)
        weights = _imputed(counts[open_ended, ..., :size], of_means[open_ended], masses, sizes)
        if law.discrete:  # the scores have a mean of 0, so that of the rest is known from the others
            weights -= np.nan_to_num(weights[..., -1:] / np.exp(masses[..., -1:])) * np.exp(masses)
        parts.append((open_ended, sizes, weights))
    cells = []
    for codes, sizes, weights in parts:
        rows, places = np.nonzero((abs(weights) > _NEGLIGIBLE).any(axis=1))
        cells.append((codes[rows], sizes[places], weights[rows, :, places]))
    codes, ends, weights = map(np.concatenate, zip(*cells, strict=True))

    gradient: Tree = {name: np.zeros(each.value.shape) for name, each in law.parameters().items()}
    pairs = (
        [(lengths.rows_of(law, inputs, ends - 1, codes), weights)]
        if law.discrete
        else _within_steps(law, inputs, codes, ends, weights)
    )
    for x, own in pairs:
        for sign in (
            (1, -1) if (own < 0).any() else (1,) * bool(len(own))
        ):  # a family takes no negative weights
            for name, slopes in law.gradient(law.statistics(x, (sign * own).clip(0))).items():
                gradient[name] += sign * slopes
    return gradient
