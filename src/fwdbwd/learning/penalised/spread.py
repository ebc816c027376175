"""The uncertainty around the top of Laplace's criterion."""

import numpy as np
import scipy

from fwdbwd.inference.core import Core
from fwdbwd.learning.information import Information, centre_of, may_run_off
from fwdbwd.learning.penalised.climb import LOST, Top, rough_information
from fwdbwd.learning.penalised.effects import Effects, Pair
from fwdbwd.learning.penalised.laplace import Curvature, Laplace, Mode
from fwdbwd.parameters.coordinates import Coordinates
from fwdbwd.parameters.domains import Mask
from fwdbwd.support.checks import Floats

_REACH = 0.02  # of the differences, in standard errors
_SMALL = 1e-5
_ROUGH = 0.1  # asymmetry or negative curvature, as a correlation
_NO_FREEDOM = 1e-3  # the edf of a variance that is at 0


class Around:
    """The numbers of a point, and then standard normals for the effects given those.

    The effects follow both to first order. moves: a column for each number.
    """

    def __init__(
        self, effects: Effects, free: Coordinates[Core], model: Core, top: tuple[Floats, Pair], moves: Floats
    ) -> None:
        self._effects, self._free, self._model, self.moves = effects, free, model, moves
        self._roots, self._top = top
        more = np.full(moves.shape[1] - len(free), np.inf)
        self.lower, self.upper = np.append(free.lower, -more), np.append(free.upper, more)
        self.log_odds = np.append(free.log_odds, more * np.nan)

    def roots(self, free: Floats) -> Floats:
        return self._roots + free[len(self._free) :][: len(self._roots)]

    def model(self, free: Floats) -> Core:
        effects, layout = self._effects, self._effects.layout
        pair = self._top.plus(effects.pair(self.moves @ free))
        row = effects.with_dense(layout.row(self._free.model(free[: len(self._free)])), pair.dense)
        if np.array_equal(pair.own, self._top.own):
            return layout.model(row, self._model)
        return effects.with_own(layout.model(row, effects.model), pair.own)


def are_at_zero(top: Top) -> Mask:
    """Of the roots. A whole column goes with its diagonal."""
    own = [np.ones(each.shape) * (each.diagonal() < _NO_FREEDOM) for each in top.laplace.shrinkage(top.mode)]
    return top.laplace.effects.roots(own) > 0


def _is_at_a_fold(information: Floats) -> bool:
    """Where a subject's peak is about to vanish, the determinant has no second derivative worth the name."""
    sizes = np.sqrt(abs(information.diagonal()) + 1)
    scaled = information / np.outer(sizes, sizes)
    return bool(max(abs(scaled - scaled.T).max(), -np.linalg.eigvalsh(scaled + scaled.T)[0]) > _ROUGH)


def _concave(laplace: Laplace, mode: Mode) -> Mode:
    """As if no subject's data made its integrand flatter than its prior."""
    own, dense, cross = mode.curvature.information
    sizes, axes = np.linalg.eigh(own)
    own = axes * sizes.clip(0)[:, None] @ axes.mT
    return mode._replace(curvature=Curvature(own, dense, cross, laplace.maps(mode.point), laplace.weights))


def marginal_information(top: Top, model: Core) -> Information:
    """From differences of the criterion's gradient. model: with the effects of the top."""
    laplace, effects, size = top.laplace, top.laplace.effects, len(top.laplace.free)
    free = laplace.free
    centre = top.mode.point + np.append(centre_of(free), np.zeros(effects.n_roots))
    mode = laplace.near(centre, top.mode)
    rough = rough_information(laplace, mode)[0]
    is_free = np.append(np.minimum(-free.lower, free.upper) > _REACH, ~are_at_zero(top))
    information, moves = np.zeros((len(centre),) * 2), np.zeros((mode.effects.flat().size, len(centre)))
    for number in np.flatnonzero(is_free):
        step = _REACH / np.sqrt(max(abs(rough[number, number]), 1))
        up, down = (laplace.near(centre + each * np.eye(len(centre))[number], mode) for each in (step, -step))
        information[number] = is_free * (laplace.gradient(down) - laplace.gradient(up)) / (2 * step)
        moves[:, number] = (up.effects.flat() - down.effects.flat()) / (2 * step)
    if _is_at_a_fold(information):
        mode = _concave(laplace, mode)
        rough, rough_moves = rough_information(laplace, mode)
        information = rough * np.outer(is_free, is_free)
        for number in np.flatnonzero(is_free):
            maps = laplace.maps(centre + _SMALL * np.eye(len(centre))[number])
            moved = laplace.scaled(maps, mode.normals.plus(rough_moves[number], _SMALL))
            moves[:, number] = (moved.flat() - mode.effects.flat()) / _SMALL

    def fall(step: Floats) -> float:
        try:
            return mode.criterion - laplace.near(centre + step[: len(centre)], mode).criterion
        except LOST:
            return np.inf

    given = [laplace.scaled(laplace.maps(centre), each).flat() for each in mode.curvature.directions()]
    around = Around(effects, free, model, (centre[size:], top.mode.effects), np.column_stack([moves, *given]))
    whole = scipy.linalg.block_diag((information + information.T) / 2, np.eye(len(given)))
    logits = np.pad(may_run_off(model, laplace.conditional.objective, free.keys), (0, len(whole) - size))
    is_free = np.pad(is_free, (0, len(given)), constant_values=True)
    return Information(model, around, whole, is_free, logits, fall, top.converged)
