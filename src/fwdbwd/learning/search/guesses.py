"""Starting values: rough guesses at each step's state, of several kinds, made from the data."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from fwdbwd.data.sequences import Sequences
from fwdbwd.engine.scratch import matrix_product
from fwdbwd.kernels import clusters
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats

_LLOYD_STEPS = 4
_MANY_COLUMNS = 12  # with more, guesses are made from as many components as there are states
_MEASURED_ROWS = 2000
_TIME_BINS = 200
IN_TURNS = 0  # in place of a length of stretch, for a guess that is of the moves alone
AS_IT_IS = -1  # the same for one whose moves need no loosening
LEVELLED = -2  # and for one whose rare moves are all to start from one count
_LEVEL, _LEVELLED = 2.0, (0.12, 0.3)  # that count, and the range of a state's steps that such moves take
_LONGEST_CYCLE = 3
_PHASE_CYCLES = 6, 60  # the fewest and the most over which a phase is taken


class _Of(Enum):
    LEVELS = auto()
    SIZES = auto()  # distances from the centre, for states that differ in their spread
    CHANGES = auto()  # levels, and how far they move in a step
    TIME = auto()
    TURNS = auto()  # some states follow each other round, as the places in a codon do


class _Kind(NamedTuple):
    of: _Of
    smoothed: bool  # over stretches, or step by step
    by_quantiles: bool = False  # along a random direction, or by k-means
    jitter: float = 0.5  # of the columns' weights in k-means


_KINDS = (
    _Kind(_Of.LEVELS, smoothed=False, jitter=0),
    _Kind(_Of.LEVELS, smoothed=True),
    _Kind(_Of.LEVELS, smoothed=False, by_quantiles=True),
    _Kind(_Of.SIZES, smoothed=True),
    _Kind(_Of.LEVELS, smoothed=True, by_quantiles=True),
    _Kind(_Of.LEVELS, smoothed=False),
    _Kind(_Of.CHANGES, smoothed=True),
    _Kind(_Of.TIME, smoothed=True),
    _Kind(_Of.TURNS, smoothed=True),
)
N_KINDS = len(_KINDS)


def _standardised(features: Floats) -> Floats:
    """Centred and scaled by medians, with outliers pulled in and missing values at the centre."""
    columns = np.array(features.T, order="C")
    columns = columns[
        np.fmin.reduce(columns, axis=1, initial=np.inf) < np.fmax.reduce(columns, axis=1, initial=-np.inf)
    ]
    for column in columns:
        known = column[~np.isnan(column)][:: len(column) // _MEASURED_ROWS + 1]
        column -= np.median(known)
        column[np.isnan(column)] = 0
        np.arcsinh(
            column / (3 * (np.median(abs(known - np.median(known))) or abs(column).mean())), out=column
        )
        column /= column.std()
    # Rounded, so that the data's units leave no trace.
    return np.ascontiguousarray(columns.round(6).T) if len(columns) else np.zeros((len(features), 1))


def _leading(points: Floats, count: int) -> Floats:
    """The principal components of the sums of three neighbours, in which what lasts outweighs the noise."""
    if points.shape[1] <= count or len(points) < 4:
        return points
    centred = points - points.mean(axis=0)
    lasting = centred[:-2] + centred[1:-1] + centred[2:]
    axes = np.linalg.eigh(matrix_product(lasting, lasting, True) + matrix_product(centred, centred, True))[1]
    axes = axes[:, : -count - 1 : -1]
    return matrix_product(centred, axes * np.sign(axes.sum(axis=0) + 1e-9)).round(6)


def moving_average(points: Floats, window: int) -> Floats:
    n_rows, before, after = len(points), window // 2, (window + 1) // 2
    rows, sums = np.arange(n_rows), np.zeros((n_rows + window + 1, points.shape[1]), points.dtype)
    points.cumsum(axis=0, out=sums[before + 1 : before + 1 + n_rows])
    sums[before + 1 + n_rows :] = sums[before + n_rows]
    counts = np.minimum(rows + after, n_rows) - np.maximum(rows - before, 0)
    return np.asarray((sums[window:-1] - sums[:n_rows]) / counts[:, None])


def k_means(
    points: Floats, count: int, rng: np.random.Generator, n_tries: int = 1, n_rounds: int | None = None
) -> Indices:
    """A label for each. By default it is rough, so that starts differ. n_tries: for each seed."""
    n_rows, columns = points.shape
    labels, uniforms = np.zeros(n_rows, np.intp), rng.random((count, n_tries))
    n_rounds = int(rng.integers(_LLOYD_STEPS)) if n_rounds is None else n_rounds
    work = np.zeros((count, columns)), np.zeros(count), np.zeros(n_rows)
    clusters.k_means(np.array(points, order="C"), uniforms, n_rounds, *work, labels)
    return labels


def halves_of(points: Floats) -> Floats:
    """A label of 0 or 1 for each, by k-means from the two sides of their main axis."""
    along = _leading(points, 1)[:, 0]
    labels = along > along.mean()
    for _ in range(_LLOYD_STEPS if points.shape[1] > 1 else 0):
        if labels.any() and not labels.all():
            ones, zeros = points[labels].mean(axis=0), points[~labels].mean(axis=0)
            labels = np.einsum("nd,d->n", points - (ones + zeros) / 2, ones - zeros) > 0
    return np.asarray(labels, np.float64)


def _quantiles(values: Floats, count: int, rng: np.random.Generator) -> Indices:
    cuts = rng.dirichlet(np.full(count, 3)).cumsum()[:-1] * len(values)
    labels = np.empty(len(values), np.intp)
    labels[values.argsort(kind="stable")] = cuts.searchsorted(np.arange(len(values)))
    return labels


def _in_turns(points: Floats, period: int, count: int, rng: np.random.Generator) -> Indices:
    """Labels below the period follow a rhythm's local phase; the others share the rows where it is weak."""
    window = period * round(np.exp(rng.uniform(*np.log(_PHASE_CYCLES))))
    times = np.arange(len(points))
    along = np.einsum("nd,d->n", points - points.mean(axis=0), rng.normal(size=points.shape[1]))
    rhythm = moving_average(
        (along * np.exp(-2j * np.pi * np.arange(period) / period)[times % period])[:, None], window
    )[:, 0]
    turns = (times + np.rint(np.angle(rhythm) * period / (2 * np.pi)).astype(np.intp)) % period
    if count == period:
        return np.asarray(turns)
    strength = moving_average(abs(rhythm)[:, None], 2 * window)[:, 0]
    others = period + k_means(moving_average(points, 2 * window), count - period, rng)
    return np.where(strength >= np.quantile(strength, rng.uniform(0.2, 0.6)), turns, others)


def _best_cuts(points: Floats, bins: Indices, count: int) -> Indices:
    """The bins at which `count` stretches should start, for the least scatter within them."""
    sizes = np.append(0, np.bincount(bins, minlength=_TIME_BINS).cumsum())
    sums = np.stack(
        [np.append(0, np.bincount(bins, column, _TIME_BINS).cumsum()) for column in points.T], axis=1
    )
    between = sizes - sizes[:, None]
    squares = np.square(sums).sum(axis=1)
    products = squares + squares[:, None] - 2 * np.einsum("id,jd->ij", sums, sums)
    gains = np.where(between > 0, products / np.maximum(between, 1), -np.inf)
    best, choices = gains[0], []
    for _ in range(count - 1):
        choices.append((best[:, None] + gains).argmax(axis=0))
        best = (best[:, None] + gains).max(axis=0)
    cuts = [_TIME_BINS]
    for choice in reversed(choices):
        cuts.insert(0, int(choice[cuts[0]]))
    return np.array(cuts[:-1], np.intp)


class Guesser:
    """Guesses by level or by volatility, of single steps or of stretches, by time alone, or in turns."""

    def __init__(self, features: Floats, n_states: int, rng: np.random.Generator) -> None:
        self._rng = rng
        self.points = points = _standardised(features)
        self.sizes = abs(points)
        if points.shape[1] > max(n_states, _MANY_COLUMNS):
            self.points, self.sizes = _leading(points, n_states), _leading(self.sizes, n_states)

    def labels(
        self, number: int, count: int, rows: Indices | slice = slice(None), longest: float = np.inf
    ) -> tuple[Indices, int]:
        """A label below count for each of the rows, and the length of stretch that it is based on."""
        rng, points = self._rng, self.points
        kind = _KINDS[number % N_KINDS]
        longest = max(min(len(points) / (4 * count), longest), 3)
        window = round(np.exp(rng.uniform(np.log(2), np.log(longest)))) if kind.smoothed else 1
        if kind.of is _Of.TIME:
            stretches = np.arange(len(points))[rows] // window
            return (rng.permutation(stretches[-1] + 1) % count)[stretches], window
        if kind.of is _Of.TURNS:
            period = min(_LONGEST_CYCLE - number // N_KINDS % 2, count)
            return _in_turns(points[rows], period, count, rng), IN_TURNS
        if kind.of is _Of.SIZES:
            points = self.sizes
        elif kind.of is _Of.CHANGES:
            points = np.hstack([points, abs(np.diff(points, axis=0, prepend=points[:1]))])
        points = (moving_average(points, window) if window > 1 else points)[rows]
        if kind.by_quantiles:
            along = np.einsum("nd,d->n", points, rng.normal(size=points.shape[1]))
            return _quantiles(along, count, rng), window
        return k_means(points * rng.lognormal(0, kind.jitter, points.shape[1]), count, rng), window

    def cluster(self) -> Floats:
        """A weight for each row, which is 0 but for some that lie close around one of them."""
        distances = np.square(self.points - self.points[self._rng.integers(len(self.points))]).sum(axis=1)
        share = np.exp(self._rng.uniform(np.log(0.02), np.log(0.2)))
        apart = distances[distances > 0]
        inside = distances <= (np.quantile(apart, share) if len(apart) else 0)
        return np.asarray(
            inside * min(3 * share / inside.mean(), 1)
        )  # a value that repeats may fill the data

    @staticmethod
    def progress(data: Sequences) -> Floats:
        """How far through its sequence each row is, from 0 to 1."""
        steps = np.arange(len(data.values)) - np.repeat(data.offsets[:-1], data.lengths)
        return np.asarray((steps + 0.5) / np.repeat(data.lengths, data.lengths))

    def stages(
        self, number: int, count: int, data: Sequences, rows: Indices | slice = slice(None)
    ) -> Indices:
        """Labels that only rise along a sequence: cut where levels or sizes change, evenly, or at random."""
        progress, points = self.progress(data)[rows], self.points[rows]
        progress = (progress - progress.min()) / (np.ptp(progress) + 1e-9)
        by_change = points, np.hstack([points, abs(points)]), abs(points)
        if number < len(by_change):
            bins = (progress * _TIME_BINS).astype(np.intp)
            return np.asarray(np.sort(_best_cuts(by_change[number], bins, count)).searchsorted(bins, "right"))
        shares = (
            np.full(count, 1 / count) if number == len(by_change) else self._rng.dirichlet(np.full(count, 2))
        )
        return np.asarray(shares.cumsum()[:-1].searchsorted(progress))

    def transition(self, weights: Floats, window: int) -> Floats:
        """The moves that the guess makes, with every other move left possible."""
        size = weights.shape[1]
        counts = matrix_product(weights[:-1], weights[1:], True) + 1 / size
        if window == LEVELLED:
            counts = np.maximum(counts, np.clip(_LEVEL, *np.outer(_LEVELLED, counts.mean(axis=1)))[:, None])
        seen = counts / counts.sum(axis=1, keepdims=True)
        if window in (AS_IT_IS, LEVELLED):
            return np.asarray(seen)
        if window == IN_TURNS:
            return np.asarray(0.9 * seen + 0.1 / size)
        sticky = 0.8 * self._rng.integers(2) if window == 1 else 1 - 1 / window
        return np.asarray(sticky * np.eye(size) + (1 - sticky) * (0.8 * seen + 0.2 / size))
