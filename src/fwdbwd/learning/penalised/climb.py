"""Maximising Laplace's criterion: Fellner-Schall updates for the variances, and then BFGS on everything."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fwdbwd.errors import FwdbwdError
from fwdbwd.learning.climbing.effort import effort
from fwdbwd.learning.penalised.conditional import Conditional
from fwdbwd.learning.penalised.effects import Pair
from fwdbwd.learning.penalised.laplace import Laplace, Mode
from fwdbwd.support.checks import Floats

LOST = FwdbwdError, np.linalg.LinAlgError
_UPDATES, _LEAST_GAIN = 8, 0.3  # of Fellner and Schall's, in a round
_STEPS = 30  # of BFGS, before it begins afresh
_MOST_CHANGE = 25.0  # of a variance, in one update
_LEAST_ROOT = 1e-3  # as a round begins, since 0 is a stationary point
_STEP, _FLATTEST, _LONGEST = 1e-4, 1e-4, 3.0
_NEAR_ZERO, _RARE = 10.0, 4.0  # log-odds
_NO_GAIN = 1e-3  # of a whole round


class Top(NamedTuple):
    laplace: Laplace
    mode: Mode
    history: list[float]
    converged: bool


def fellner_schall(laplace: Laplace, mode: Mode) -> Floats:
    """The point at which each variance is its effects' sum of squares over their degrees of freedom."""
    effects, size = laplace.effects, len(laplace.free)
    weighted = Pair(mode.normals.dense, mode.normals.own * np.sqrt(laplace.weights)[:, None])
    each = effects.triangles(mode.point[size:]), effects.units_of(weighted), laplace.shrinkage(mode)
    triangles = []
    for triangle, normals, freedom in zip(*each, strict=True):
        sizes, axes = np.linalg.eigh(freedom)
        scaled = normals @ (axes / np.sqrt(sizes.clip(1e-9))) @ axes.T
        changes, axes = np.linalg.eigh(scaled.T @ scaled)
        triangles.append(
            triangle @ np.linalg.cholesky(axes * changes.clip(1 / _MOST_CHANGE, _MOST_CHANGE) @ axes.T)
        )
    return np.append(mode.point[:size], effects.roots(triangles))


def rough_information(laplace: Laplace, mode: Mode) -> tuple[Floats, list[Pair]]:
    """That of the criterion without its determinant, and how the mode moves with each number of the point."""
    size, points = len(laplace.free), mode.point + _STEP * np.eye(len(mode.point))
    maps = list(map(laplace.maps, points))
    found = laplace.conditional.slopes(
        list(map(laplace.row, points)), [laplace.scaled(each, mode.normals) for each in maps]
    )
    here = laplace.for_normals(laplace.maps(mode.point), mode.normals, mode.slopes).flat()
    pulls = [
        laplace.effects.pair((laplace.for_normals(own, mode.normals, slopes).flat() - here) / _STEP)
        for own, slopes in zip(maps, found, strict=True)
    ]
    moves = list(map(mode.curvature.solved, pulls))
    there = [
        laplace.for_point(point, mode.normals, slopes) for point, slopes in zip(points, found, strict=True)
    ]
    information = (laplace.for_point(mode.point, mode.normals, mode.slopes) - np.array(there)) / _STEP
    information -= [[laplace.dot(pull, move) for move in moves] for pull in pulls]
    # For the roots the determinant matters, so they get their expected information.
    information[size:], information[:, size:], expected = 0, 0, []
    each = (
        laplace.effects.triangles(mode.point[size:]),
        laplace.shrinkage(mode),
        laplace.effects.units_of(mode.normals),
    )
    for triangle, freedom, units in zip(*each, strict=True):
        shares = abs(freedom.diagonal()) + 1e-9
        by_row = shares / np.maximum(triangle.diagonal() ** 2, _LEAST_ROOT**2 / 10)
        expected.append(
            by_row[:, None] * (0.5 + (0.5 + np.eye(len(shares))) * np.minimum(shares / len(units), 1))
        )
    information[size:, size:] = np.diag(laplace.effects.roots(expected))
    return (information + information.T) / 2, moves


def _stepped(laplace: Laplace, mode: Mode, step: Floats) -> Mode | None:
    free, bounds = laplace.free, np.full(laplace.effects.n_roots, np.inf)
    step = step / max(abs(step).max() / _LONGEST, 1)
    for share in 0.3 ** np.arange(5):
        point = (mode.point + share * step).clip(
            np.append(free.lower, -bounds), np.append(free.upper, bounds)
        )
        with suppress(*LOST):
            if (tried := laplace.near(point, mode)).criterion > mode.criterion:
                return tried
    return None


def _by_bfgs(
    laplace: Laplace, mode: Mode, n_steps: int, tol: float, record: Callable[[Mode], None]
) -> tuple[Mode, bool]:
    """And whether it has nothing left to gain."""
    if effort().is_late():
        return mode, False
    sizes, axes = np.linalg.eigh(rough_information(laplace, mode)[0])
    inverse, gradient = axes / np.maximum(abs(sizes), _FLATTEST) @ axes.T, laplace.gradient(mode)
    for _ in range(n_steps):
        if gradient @ (step := inverse @ gradient) < 2 * tol:
            return mode, True
        if effort().is_late() or not (higher := _stepped(laplace, mode, step)):
            break
        moved, mode = higher.point - mode.point, higher
        record(mode)
        change = gradient - (gradient := laplace.gradient(mode))
        if (bend := moved @ change) > 0:
            turn = np.eye(len(moved)) - np.outer(moved, change) / bend
            inverse = turn @ inverse @ turn.T + np.outer(moved, moved) / bend
    return mode, False


def recentred(laplace: Laplace, mode: Mode) -> tuple[Laplace, Mode]:
    size = len(laplace.free)
    around = Laplace(
        laplace.conditional, laplace.conditional.model(laplace.row(mode.point), mode.effects.dense)
    )
    point = np.append(np.zeros(size), mode.point[size:])
    return around, mode._replace(point=point)


def _off_the_edges(laplace: Laplace, mode: Mode) -> Mode:
    """A probability or a variance at 0 has next to no slope, so it is tried a little way off."""
    odds, size = laplace.free.log_odds, len(laplace.free)
    point = mode.point.copy()
    point[size:][laplace.effects.are_diagonal & (abs(point[size:]) < _LEAST_ROOT)] = _LEAST_ROOT
    is_far = abs(odds) > _NEAR_ZERO
    if is_far.any():
        probe = np.append(np.where(is_far, np.sign(odds) * _NEAR_ZERO - odds, 0), mode.point[size:])
        (slopes,) = laplace.conditional.slopes([laplace.row(probe)], [mode.effects])
        is_rising = is_far & (laplace.for_point(probe, mode.normals, slopes)[:size] * odds < 0)
        raised = np.append(np.where(is_rising, np.sign(odds) * _RARE - odds, 0), point[size:])
        if is_rising.any() and (tried := laplace.near(raised, mode)).criterion > mode.criterion:
            return tried
        point[:size] = np.where(is_rising, probe[:size], 0)
    return mode if np.array_equal(point, mode.point) else laplace.near(point, mode)


def settled(laplace: Laplace, mode: Mode, rng: np.random.Generator) -> Mode:
    """With about the best variances for the rest of the point, and each subject on its highest peak."""
    for _ in range(_UPDATES):
        before = mode
        with suppress(*LOST):
            mode = max(
                mode, laplace.near(fellner_schall(laplace, mode), mode), key=lambda each: each.criterion
            )
        if mode.criterion < before.criterion + _LEAST_GAIN or effort().is_late():
            break
    return mode if effort().is_late() else laplace.highest(mode, rng)


def climbed(laplace: Laplace, mode: Mode, max_iter: int, tol: float, show: Callable[[float], None]) -> Top:
    history, rng = [mode.criterion], np.random.default_rng(0)
    tol *= 1 + laplace.weights.sum() / 100  # as the rounding in the differences adds up

    def record(higher: Mode) -> None:
        history.append(higher.criterion)
        show(higher.criterion)

    best, converged = (laplace, mode), False
    for number in range(0 if effort().is_late() else max_iter):
        laplace, mode = recentred(laplace, mode)
        mode = settled(laplace, _off_the_edges(laplace, mode), rng)
        if converged and mode.criterion < best[1].criterion + _NO_GAIN:
            return Top(*best, history, True)
        mode, converged = _by_bfgs(laplace, mode, min(_STEPS, max_iter + 1 - len(history)), tol, record)
        if number and mode.criterion < best[1].criterion + _NO_GAIN:  # as where a subject changes peaks
            best = max(best, (laplace, mode), key=lambda pair: pair[1].criterion)
            return Top(*best, history, not effort().was_cut)
        best = laplace, mode
        if len(history) > max_iter or effort().is_late():
            break
    return Top(*best, history, False)


def from_roots(conditional: Conditional, size: float) -> tuple[Laplace, Mode]:
    """The mode that the model has if all its variances are of this size."""
    effects = conditional.effects
    laplace = Laplace(conditional, effects.model)
    point = np.append(np.zeros(len(laplace.free)), size * effects.are_diagonal)
    return laplace, laplace.mode(point, effects.zeros())
