"""Laplace's approximation to the likelihood with the penalised coefficients integrated out, and its gradient.

A point is the model's free numbers, and then the roots. The integral is over standard normals. Its Hessian
has a block for each subject, and a border for the dense coefficients.
"""

from typing import NamedTuple

import numpy as np

from fwdbwd.inference.core import Core
from fwdbwd.learning.penalised.conditional import Conditional, Slopes
from fwdbwd.learning.penalised.effects import Pair
from fwdbwd.support.checks import Floats

_NEWTON_STEPS, _HALVINGS = 60, 8
_AT_THE_MODE, _QUADRATIC = 1e-11, 1e-5  # of Newton's decrement: to stop, and to step without checking
_LONGEST = 1.0  # step of a subject, in its prior's deviations
_FLATTEST = (
    0.2  # curvature, beside the prior's 1; on a flatter peak the approximation would grow without bound
)
_REACH = 0.02  # of the differences for third derivatives, in the posterior's deviations
_PROBES, _APART = np.arange(-3, 3.1, 0.5), 1.0  # in the prior's deviations
_PROBE_ROUNDS = 3


def _factored(information: Floats) -> tuple[Floats, Floats]:
    """Matrices whose squares are the inverses, and the logarithms of the determinants."""
    sizes, axes = np.linalg.eigh(information)
    sizes = np.maximum(abs(sizes), _FLATTEST)
    return axes / np.sqrt(sizes)[..., None, :], np.log(sizes).sum(axis=-1)


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return np.asarray((matrices @ vectors[..., None])[..., 0])


class Curvature:
    """Of the integrand's logarithm, from the likelihood's information for the effects."""

    def __init__(self, own: Floats, dense: Floats, cross: Floats, maps: Pair, weights: Floats) -> None:
        self.information, self._weights = (own, dense, cross), weights
        self.own, logs = _factored(np.eye(len(maps.own)) + maps.own.T @ own @ maps.own)
        self._cross = maps.own.T @ cross @ maps.dense
        self.follows = -self.own @ (self.own.mT @ self._cross)  # how the subjects' modes move with the dense
        rest = np.einsum("g,gqm,gqn->mn", weights, self._cross, self.follows, optimize=True)
        self.dense, log = _factored(np.eye(len(dense)) + maps.dense.T @ dense @ maps.dense + rest)
        self.log_determinant = float(log + weights @ logs)

    def solved(self, slopes: Pair) -> Pair:
        """Newton's step."""
        pull = slopes.dense + np.einsum("g,gqm,gq->m", self._weights, self.follows, slopes.own)
        dense = self.dense @ (pull @ self.dense)
        return Pair(dense, _times(self.own, _times(self.own.mT, slopes.own)) + self.follows @ dense)

    def directions(self) -> list[Pair]:
        """Their squares sum to the covariance, but for that between subjects, who all share the last ones."""
        dense = [Pair(column, self.follows @ column) for column in self.dense.T]
        return dense + [Pair(np.zeros(len(self.dense)), own) for own in np.moveaxis(self.own, 2, 0)]


class Mode(NamedTuple):
    point: Floats
    normals: Pair
    effects: Pair
    slopes: Slopes
    curvature: Curvature
    criterion: float


class Laplace:
    """Around a model. Its methods raise FwdbwdError at a point that has no likelihood."""

    def __init__(self, conditional: Conditional, model: Core) -> None:
        self.conditional, self.effects, self.weights = conditional, conditional.effects, conditional.weights
        self.free = conditional.objective.coordinates(model)

    def row(self, point: Floats) -> Floats:
        values = self.free.values(point[: len(self.free)])
        return np.concatenate([[], *(values[key].ravel() for key in self.effects.layout.spans)])

    def maps(self, point: Floats) -> Pair:
        return self.effects.maps(point[len(self.free) :])

    @staticmethod
    def scaled(maps: Pair, normals: Pair) -> Pair:
        return Pair(maps.dense @ normals.dense, normals.own @ maps.own.T)

    def dot(self, first: Pair, second: Pair) -> float:
        return float(first.dense @ second.dense + self.weights @ (first.own * second.own).sum(axis=1))

    @staticmethod
    def for_normals(maps: Pair, normals: Pair, slopes: Slopes) -> Pair:
        """The integrand's gradient."""
        return Pair(slopes.effects.dense @ maps.dense, slopes.effects.own @ maps.own).plus(normals, -1)

    def for_point(self, point: Floats, normals: Pair, slopes: Slopes) -> Floats:
        by_key = self.effects.layout.split(slopes.row)
        weighted = Pair(slopes.effects.dense, slopes.effects.own * self.weights[:, None])
        own = self.free.gradient(point[: len(self.free)], by_key)
        return np.append(own, self.effects.slopes_of_roots(weighted, normals))

    def _subjects_climbed(
        self, model: Core, factor: Floats, normals: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Each subject's mode, its height, and the information there, by Newton's method."""
        if not (subjects := self.conditional.subjects):
            return normals, np.empty(0), np.empty((0, 0, 0))
        scores, is_stuck = subjects.scores(model, normals @ factor.T), np.zeros(len(normals), bool)
        for _ in range(_NEWTON_STEPS):
            slopes, information = subjects.derivatives(model, normals @ factor.T, scores)
            if not np.isfinite(information).all():
                raise np.linalg.LinAlgError
            slopes, roots = (
                slopes @ factor - normals,
                _factored(np.eye(len(factor)) + factor.T @ information @ factor)[0],
            )
            steps = _times(roots, _times(roots.mT, slopes))
            gains = np.where(is_stuck, 0, (steps * slopes).sum(axis=1))
            if gains.max() < _AT_THE_MODE:
                break
            steps /= np.maximum(abs(steps).max(axis=1, keepdims=True) / _LONGEST, 1)
            is_left = ~is_stuck
            for _ in range(_HALVINGS):
                tried = subjects.scores(model, (moved := normals + steps) @ factor.T)
                rises = tried - scores - ((moved**2).sum(axis=1) - (normals**2).sum(axis=1)) / 2
                is_taken = is_left & ((rises > 0) | (gains < _QUADRATIC))
                normals, scores = (
                    np.where(is_taken[:, None], moved, normals),
                    np.where(is_taken, tried, scores),
                )
                if not (is_left := is_left & ~is_taken).any():
                    break
                steps /= 3
            is_stuck |= is_left
        return normals, scores - (normals**2).sum(axis=1) / 2, information

    @np.errstate(all="ignore")
    def mode(self, point: Floats, normals: Pair, near: Curvature | None = None) -> Mode:
        """The one that is nearest to these normals. near: a curvature that will do for the first steps."""
        conditional, row, maps = self.conditional, self.row(point), self.maps(point)

        def settled(start: Pair) -> tuple[Pair, Slopes, Floats, float]:
            model = (
                conditional.model(row, maps.dense @ start.dense)
                if conditional.subjects
                else self.effects.model
            )
            own, _, information = self._subjects_climbed(model, maps.own, start.own)
            found = Pair(start.dense, own)
            (slopes,) = conditional.slopes([row], [self.scaled(maps, found)])
            return found, slopes, information, slopes.score - self.dot(found, found) / 2

        normals, slopes, own, height = settled(normals)
        border, earlier = near and near.information[1:], np.inf
        for _ in range(_NEWTON_STEPS):
            is_fresh = border is None or not len(normals.dense)
            border = border or conditional.dense_information(row, self.scaled(maps, normals))
            curvature = Curvature(own, *border, maps, self.weights)
            pull = Pair(self.for_normals(maps, normals, slopes).dense, 0 * normals.own)
            step = curvature.solved(pull)
            gain = self.dot(step, pull)
            if gain < _AT_THE_MODE and is_fresh:
                break
            for share in 0.3 ** np.arange(_HALVINGS) if gain >= _AT_THE_MODE else ():
                if (tried := settled(normals.plus(step, share)))[-1] > height or gain < _QUADRATIC:
                    normals, slopes, own, height = tried
                    break
            else:
                if is_fresh:
                    break
                border = None
            border, earlier = (border, gain) if border and gain < 0.3 * earlier else (None, np.inf)
        criterion = height - curvature.log_determinant / 2
        return Mode(point, normals, self.scaled(maps, normals), slopes, curvature, criterion)

    def near(self, point: Floats, mode: Mode) -> Mode:
        """The mode that another becomes at this point."""
        (own, dense, cross), maps, effects = mode.curvature.information, self.maps(point), mode.effects
        weighted = np.einsum("g,gqm,gq->m", self.weights, cross, effects.own)
        pull = mode.slopes.effects.plus(
            Pair(dense @ effects.dense + weighted, _times(own, effects.own) + cross @ effects.dense)
        )
        curvature = Curvature(own, dense, cross, maps, self.weights)
        guess = curvature.solved(Pair(pull.dense @ maps.dense, pull.own @ maps.own))
        return self.mode(point, guess, curvature)

    def gradient(self, mode: Mode) -> Floats:
        """The determinant's share comes from second differences of the integrand's own gradient."""
        point, row, maps = mode.point, self.row(mode.point), self.maps(mode.point)

        def around(steps: list[Pair]) -> tuple[Floats, Floats]:
            """Both gradients, (2, steps, size), on either side of the mode."""
            moved = [mode.normals.plus(step, sign * _REACH) for sign in (1, -1) for step in steps]
            found = self.conditional.slopes([row] * len(moved), [self.scaled(maps, each) for each in moved])
            of_point = [self.for_point(point, *pair) for pair in zip(moved, found, strict=True)]
            of_normals = [self.for_normals(maps, *pair).flat() for pair in zip(moved, found, strict=True)]
            return np.reshape(of_point, (2, len(steps), -1)), np.reshape(of_normals, (2, len(steps), -1))

        here = (
            self.for_point(point, mode.normals, mode.slopes),
            self.for_normals(maps, mode.normals, mode.slopes).flat(),
        )
        direct, through = (
            (sides - own).sum(axis=(0, 1)) / (2 * _REACH**2)
            for sides, own in zip(around(mode.curvature.directions()), here, strict=True)
        )
        # The mode moves with the point, and takes the determinant with it.
        shift = mode.curvature.solved(self.effects.pair(through))
        size = max(abs(shift.flat()).max() * 10, 1e-9)
        up, down = around([Pair(shift.dense / size, shift.own / size)])[0][:, 0]
        return np.asarray(here[0] + direct + size * (up - down) / (2 * _REACH))

    @np.errstate(all="ignore")
    def highest(self, mode: Mode, rng: np.random.Generator) -> Mode:
        """A subject's integrand has several peaks if its steps could be in other states, at other effects."""
        if not (subjects := self.conditional.subjects):
            return mode
        model, factor = (
            self.conditional.model(self.row(mode.point), mode.effects.dense),
            self.maps(mode.point).own,
        )
        normals, size = mode.normals.own, len(factor)
        heights = subjects.scores(model, normals @ factor.T) - (normals**2).sum(axis=1) / 2
        for _ in range(_PROBE_ROUNDS * (model.n_states > 1)):
            best, tops = normals.copy(), np.full(len(normals), -np.inf)
            for mask in np.unique(np.vstack([np.eye(size), np.ones(size)]), axis=0):
                for value in _PROBES + rng.uniform(-0.25, 0.25):
                    tried = np.where(mask, value, normals)
                    own = subjects.scores(model, tried @ factor.T) - (tried**2).sum(axis=1) / 2
                    is_better = (own > tops) & (abs(tried - normals).max(axis=1) > _APART)
                    best[is_better], tops[is_better] = tried[is_better], own[is_better]
            found, tops, _ = self._subjects_climbed(model, factor, best)
            if not (is_higher := tops > heights + 1e-3).any():
                break
            normals, heights = np.where(is_higher[:, None], found, normals), np.fmax(tops, heights)
        return (
            mode if normals is mode.normals.own else self.mode(mode.point, Pair(mode.normals.dense, normals))
        )

    def shrinkage(self, mode: Mode) -> list[Floats]:
        """For each block, the sum over its units of 1 less their covariances. The trace is its edf."""
        effects, squares = self.effects, [np.zeros((len(block.slopes),) * 2) for block in self.effects.blocks]
        ones = Pair(np.ones(effects.n_dense), self.weights[:, None] * np.ones(effects.n_own))
        counts = effects.units_of(ones)
        for direction in mode.curvature.directions():
            for square, own, count in zip(squares, effects.units_of(direction), counts, strict=True):
                square += own.T @ (count * own)
        return [np.diag(count.sum(axis=0)) - square for square, count in zip(squares, counts, strict=True)]
