"""Starting values: rough guesses at each step's state, of several kinds, made from the data."""

import numpy as np

from fwdbwd.inference.results import Path
from fwdbwd.support.checks import Floats

_LLOYD_STEPS = 4


def _standardised(features: Floats) -> Floats:
    """Centred and scaled by medians, with outliers pulled in and missing values at the centre."""
    columns = []
    for column in features.T:
        known = column[~np.isnan(column)]
        if len(known) and known.min() < known.max():
            centre = np.median(known)
            scale = np.median(abs(known - centre)) or abs(known - centre).mean()
            spread = np.arcsinh(np.nan_to_num(column - centre) / (3 * scale))
            columns.append((spread / spread.std()).round(6))  # so that the data's units leave no trace
    return np.stack(columns, axis=1) if columns else np.zeros((len(features), 1))


def _moving_average(points: Floats, window: int) -> Floats:
    sums, rows = np.vstack([0 * points[:1], points.cumsum(axis=0)]), np.arange(len(points))
    low, high = np.maximum(rows - window // 2, 0), np.minimum(rows + (window + 1) // 2, len(points))
    return np.asarray((sums[high] - sums[low]) / (high - low)[:, None])


def _k_means(points: Floats, count: int, rng: np.random.Generator) -> Path:
    """Seeds that lie far apart, then a few rounds of Lloyd's algorithm."""
    centres, distances = np.empty((count, points.shape[1])), np.full(len(points), np.inf)
    for index in range(count):
        chances = (distances + 1e-12).cumsum() if index else np.arange(1.0, len(points) + 1)
        centres[index] = points[chances.searchsorted(rng.random() * chances[-1])]
        distances = np.minimum(distances, np.square(points - centres[index]).sum(axis=1))
    for _ in range(rng.integers(1, _LLOYD_STEPS + 1)):
        labels = (np.square(centres).sum(axis=1) - 2 * np.einsum("nd,kd->nk", points, centres)).argmin(axis=1)
        sizes = np.maximum(np.bincount(labels, minlength=count), 1)
        centres = np.stack([np.bincount(labels, column, count) / sizes for column in points.T], axis=1)
    return np.asarray(labels)


def _quantiles(values: Floats, count: int, rng: np.random.Generator) -> Path:
    cuts = rng.dirichlet(np.full(count, 3)).cumsum()[:-1] * len(values)
    return np.asarray(cuts.searchsorted(values.argsort(kind="stable").argsort()))


class Guesser:
    """Guesses by level or by volatility, of single steps or of stretches, or by time alone."""

    def __init__(self, features: Floats, rng: np.random.Generator) -> None:
        self.points, self._rng = _standardised(features), rng

    def labels(self, number: int, count: int, rows: Path | slice = slice(None)) -> tuple[Path, int]:
        """A label below count for each of the rows, and the length of stretch that it is based on."""
        rng, points, kind = self._rng, self.points, number % 8
        longest = max(len(points) / (4 * count), 3)
        window = 1 if kind in (0, 2, 5) else round(np.exp(rng.uniform(np.log(2), np.log(longest))))
        if kind == 7:
            stretches = np.arange(len(points))[rows] // window
            return (rng.permutation(stretches[-1] + 1) % count)[stretches], window
        if kind in (3, 6):
            changes = abs(np.diff(points, axis=0, prepend=points[:1]))
            points = abs(points) if kind == 3 else np.hstack([points, changes])
        points = (_moving_average(points, window) if window > 1 else points)[rows]
        if kind in (2, 4):
            return _quantiles(
                np.einsum("nd,d->n", points, rng.normal(size=points.shape[1])), count, rng
            ), window
        return _k_means(points * rng.lognormal(0, 0.5 * (kind != 0), points.shape[1]), count, rng), window

    def transition(self, weights: Floats, window: int) -> Floats:
        """The moves that the guess makes, with every other move left possible."""
        size = weights.shape[1]
        counts = np.einsum("ni,nj->ij", weights[:-1], weights[1:]) + 1 / size
        seen = counts / counts.sum(axis=1, keepdims=True)
        sticky = self._rng.choice([0, 0.8]) if window == 1 else 1 - 1 / window
        return np.asarray(sticky * np.eye(size) + (1 - sticky) * (0.8 * seen + 0.2 / size))
