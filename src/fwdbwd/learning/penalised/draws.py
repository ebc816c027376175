"""The bootstrap and the posterior of a model with smooths or random effects."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from fwdbwd.data.sequences import Sequences
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.learning.corpus import LocalCorpus
from fwdbwd.learning.intervals import replicates
from fwdbwd.learning.intervals.fitted import Drawn, Fitted
from fwdbwd.learning.objective import Objective
from fwdbwd.learning.penalised.climb import LOST, Top, climbed, rough_information
from fwdbwd.learning.penalised.conditional import Conditional
from fwdbwd.learning.penalised.effects import Effects, Pair
from fwdbwd.learning.penalised.laplace import Laplace
from fwdbwd.learning.progress import progress
from fwdbwd.parameters.declarations import Quantity
from fwdbwd.parameters.domains import Mask
from fwdbwd.support.checks import Floats

_MOST_STEPS, _TOL = 200, 1e-4  # of a replicate's climb
_WIDTH = 2.5  # of the prior on a root, in its units or in its estimates
_RARE = 5.0  # log-odds, beyond which no chain starts


class DrawnWithEffects(Drawn):
    """A row goes on with the roots, and then the subjects' effects if those are drawn."""

    def __init__(self, model: Core, objective: Objective, effects: Effects, roots: Floats) -> None:
        super().__init__(model, objective)
        self._effects, self._roots = effects, roots

    def model(self, row: Floats) -> Core:
        effects, size = self._effects, self.objective.layout.size
        if not len(own := row[size + effects.n_roots :]):
            return super().model(row)
        return effects.with_own(
            effects.layout.model(row[:size], effects.model), own.reshape(-1, effects.n_own)
        )

    def quantities(self, row: Floats | None) -> list[Quantity]:
        roots = self._roots if row is None else row[self.objective.layout.size :][: len(self._roots)]
        return [*super().quantities(row), *self._effects.quantities(roots)]


def _are_of_groups(effects: Effects) -> Mask:
    """Marks the dense coefficients that are random effects, and no smooth's."""
    marks = np.zeros(effects.n_dense, bool)
    for block, places in zip(effects.blocks, effects.places, strict=True):
        if block.factor and not block.is_by_subject:
            marks[places] = True
    return marks


def _replicates(top: Top, data: Sequences, kind: str, rng: np.random.Generator) -> Iterator[Sequences]:
    """A simulation keeps the smooths, and draws new effects for the groups. Subjects are drawn whole."""
    laplace, effects, subjects = top.laplace, top.laplace.effects, top.laplace.conditional.subjects
    while kind == "sequences" and not subjects:
        yield replicates.resampled(effects.model, data, rng)
    while kind == "sequences" and subjects:
        weights = replicates.resampled_weights(subjects.weights, subjects.owners.max() + 1, rng)
        yield data.replace(weights=weights[subjects.owners])
    if subjects and (subjects.weights != 1).any():
        raise FwdbwdError('subjects with weights cannot be simulated; use kind="sequences"')
    data = replicates.repeated(effects.model, data) if not subjects else data
    while True:
        normals = effects.pair(rng.normal(size=top.mode.normals.flat().size))
        normals.dense[:] = np.where(_are_of_groups(effects), normals.dense, top.mode.normals.dense)
        drawn = laplace.scaled(laplace.maps(top.mode.point), normals)
        model = effects.with_own(
            laplace.conditional.model(laplace.row(top.mode.point), drawn.dense), drawn.own
        )
        yield replicates.in_place_of(
            effects.model, data, next(replicates.simulated(model, model.read(data), 1, rng))
        )


def refits(top: Top, fitted: Fitted, n: int, kind: str, rng: np.random.Generator) -> Floats:
    """A row for each replicate, with NaN if it failed. The real groups keep their own effects."""
    effects, size = top.laplace.effects, len(top.laplace.free)
    rows = np.full((n, effects.layout.size + effects.n_roots), np.nan)
    centre = effects.layout.model(fitted.objective.layout.row(fitted.model), effects.model)
    with progress("bootstrap", n) as show:
        for number, data in zip(range(n), _replicates(top, fitted.corpus.data, kind, rng), strict=False):
            with suppress(*LOST):
                laplace = Laplace(Conditional(effects, fitted.objective, LocalCorpus(data)), centre)
                start = laplace.mode(np.append(np.zeros(size), top.mode.point[size:]), effects.zeros())
                laplace, mode, _, converged = climbed(laplace, start, _MOST_STEPS, _TOL, lambda _: None)
                dense = np.where(_are_of_groups(effects), top.mode.effects.dense, mode.effects.dense)
                if converged:
                    rows[number] = np.append(
                        effects.with_dense(laplace.row(mode.point), dense), mode.point[size:]
                    )
            show(f"{number + 1:,} of {n:,} replicates", 1)
    return rows


class JointDensity:
    """Of the point and the standard normals together, whitened by the curvature at the top."""

    def __init__(self, top: Top, fitted: Fitted) -> None:
        effects, old = top.laplace.effects, top.laplace.free
        centre = effects.layout.model(fitted.objective.layout.row(fitted.model), effects.model)
        self._laplace = laplace = Laplace(Conditional(effects, fitted.objective, fitted.corpus), centre)
        if (laplace.weights != 1).any():
            raise FwdbwdError("sampling takes no weights for subjects with random effects")
        roots, odds = top.mode.point[len(old) :], laplace.free.log_odds
        self.widths = _WIDTH * np.maximum(abs(roots), 1)
        point = np.append(np.nan_to_num(odds.clip(-_RARE, _RARE) - odds), roots + 0.01 * (abs(roots) < 0.01))
        self._mode = mode = laplace.mode(point, top.mode.normals)
        information, moves = rough_information(laplace, mode)
        sizes, axes = np.linalg.eigh(information)
        self._factor = axes / np.sqrt(abs(sizes) + 1 / _WIDTH**2)
        self._moves = np.column_stack([each.flat() for each in moves])
        self.size = len(point) + len(self._moves)

    def _placed(self, white: Floats) -> tuple[Floats, Pair]:
        effects, curvature = self._laplace.effects, self._mode.curvature
        step, given = self._factor @ white[: len(self._factor)], effects.pair(white[len(self._factor) :])
        dense = curvature.dense @ given.dense
        own = np.einsum("gij,gj->gi", curvature.own, given.own) + curvature.follows @ dense
        return self._mode.point + step, self._mode.normals.plus(effects.pair(self._moves @ step)).plus(
            Pair(dense, own)
        )

    def row(self, point: Floats) -> Floats:
        laplace, (point, normals) = self._laplace, self._placed(point)
        dense, own = laplace.scaled(laplace.maps(point), normals)
        return np.concatenate(
            [laplace.effects.with_dense(laplace.row(point), dense), point[len(laplace.free) :], own], None
        )

    @np.errstate(all="ignore")
    def _at(self, white: Floats) -> tuple[float, Floats]:
        laplace, curvature, (point, normals) = self._laplace, self._mode.curvature, self._placed(white)
        (free, roots), maps = np.split(point, [len(laplace.free)]), laplace.maps(point)
        try:
            (slopes,) = laplace.conditional.slopes([laplace.row(point)], [laplace.scaled(maps, normals)])
            log_jacobian, by_key = laplace.free.log_jacobian(free, laplace.free.values(free))
        except LOST:
            return -np.inf, np.zeros(self.size)
        pull = laplace.for_normals(maps, normals, slopes)
        of_point = laplace.for_point(point, normals, slopes) + pull.flat() @ self._moves
        of_point += np.append(laplace.free.gradient(free, by_key), -roots / self.widths**2)
        dense = (pull.dense + np.einsum("gqm,gq->m", curvature.follows, pull.own)) @ curvature.dense
        gradient = np.concatenate(
            [of_point @ self._factor, dense, np.einsum("gij,gi->gj", curvature.own, pull.own)], None
        )
        score = (
            slopes.score
            + log_jacobian
            - (laplace.dot(normals, normals) + np.sum((roots / self.widths) ** 2)) / 2
        )
        return (score, gradient) if np.isfinite(score + gradient.sum()) else (-np.inf, np.zeros(self.size))

    def of_each(self, points: Floats) -> list[tuple[float, Floats]]:
        return list(map(self._at, points))

    def priors(self) -> dict[str, str]:
        effects = self._laplace.effects
        factors, states = effects.factors(self.widths * effects.are_diagonal), effects.model.all_states
        return {
            f"the sd of {block.label(states)}": f"halfnorm(scale={abs(factor[0, 0]):.4g}), by default"
            for block, factor in zip(effects.blocks, factors, strict=True)
        }
