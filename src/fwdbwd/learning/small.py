"""EM on little data, where Python would be most of the time: whole climbs in a kernel, side by side."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fwdbwd.data.values import as_numbers
from fwdbwd.emissions.gaussian import Gaussian
from fwdbwd.emissions.normal_forms import Moments
from fwdbwd.engine.scratch import flat, scratch
from fwdbwd.engine.threads import in_order
from fwdbwd.inference.core import Core
from fwdbwd.kernels import small_em
from fwdbwd.kernels.simd import LANES
from fwdbwd.learning.corpus import Corpus, Counts, LocalCorpus
from fwdbwd.learning.em import Run, Stop
from fwdbwd.learning.objective import Objective
from fwdbwd.parameters.constraints import UNVISITED
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.matrix import Matrix
from fwdbwd.transitions.starts import Vector

_MOST_CELLS = 1 << 14  # rows times states
_MOST_STATES = 16
_PLAIN_UPDATES = 150  # in a call; a climb that needs more is better off leaping

OnStep = Callable[[Run], None]


def most_small_rows(objective: Objective, model: Core) -> int:
    """How many rows the kernel takes for such a model: 0 if it is of another kind."""
    emission, transition = model.emission, model.transition
    is_plain = (
        type(emission) is Gaussian
        and np.shape(emission.variances) == emission.means.shape
        and type(transition) is Matrix
        and transition.graph.n_links == len(transition.transition) == model.n_states**2
        and type(model.start) is Vector
        and model.initial_time == 1
        and model.n_states <= _MOST_STATES
    )
    return _MOST_CELLS // model.n_states if is_plain and objective.is_free else 0


def is_small(corpus: Corpus, objective: Objective, model: Core) -> bool:
    if (
        not isinstance(corpus, LocalCorpus)
        or corpus.data.weights is not None
        or corpus.data.known is not None
    ):
        return False
    return len(corpus.data.values) <= most_small_rows(objective, model)


def _packed(model: Any) -> Floats:
    emission = model.emission
    return np.concatenate(
        [model.start.initial, model.transition.transition, emission.means.ravel(), emission.variances.ravel()]
    )


def _unpacked(numbers: Floats, like: Any) -> Core:
    size, shape = like.n_states, like.emission.means.shape
    means, variances = numbers[size + size**2 :].reshape(2, *shape)
    model: Core = like.with_values(
        {
            "start": {"initial": numbers[:size]},
            "transition": {"transition": numbers[size : size + size**2]},
            "emission": {"means": means, "variances": variances},
        }
    )
    return model


def _counts(sums: Floats, size: int) -> Counts:
    first, links = sums[1 : 1 + size], sums[1 + size : 1 + size + size**2]
    moments = Moments(*sums[1 + size + size**2 :].reshape(3, size, -1))
    statistics = {"start": first, "transition": links, "emission": moments}
    return Counts(float(sums[0]), first, links, links.reshape(size, size).sum(axis=1) + first, statistics)


class SmallRun(Run):
    """Whatever the kernel cannot vouch for goes the general way.

    Its first E-step waits until it is needed.
    """

    rule: Objective

    def _begin(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        if name not in ("counts", "history"):
            raise AttributeError(name)
        super()._begin()
        return getattr(self, name)

    def on(self, corpus: Any) -> Run:
        assert self.history
        return super().on(corpus)

    def climbs(self, models: list[Core], iterations: int, tol: float | None) -> tuple[Floats, Floats, Floats]:
        """From each of some models on its data: those on the way, their sums, and the last one's states."""
        assert isinstance(self.corpus, LocalCorpus)
        data = self.corpus.data
        like: Any = self.model
        with data.placing_errors():
            x = as_numbers(like.observations(data.values[:]), like.emission.n_columns)
        opens = np.zeros(len(x), np.uint8)
        opens[data.offsets[data.offsets < len(x)]] = 1
        size, cells = like.n_states, like.n_states * x.shape[1]
        floors = np.empty_like(like.emission.means)
        floors[:] = self.rule.emission_floor("variances")
        trail = scratch("trail", (iterations + 1, size + size**2 + 2 * cells, LANES))
        trail[0] = _packed(models[0])[:, None]
        for lane, model in enumerate(models[1:], 1):
            trail[0, :, lane] = _packed(model)
        sums = np.zeros((iterations + 1, 1 + size + size**2 + 3 * cells, LANES))
        shape = len(x), size, LANES
        probs = scratch("predicted", shape)
        count = small_em.climb(
            flat(x).reshape(x.shape),
            opens,
            floors.ravel(),
            UNVISITED,
            -np.inf if tol is None else max(tol, 0.0),
            trail,
            sums,
            scratch("work", (2 * cells, LANES)),
            scratch("evidence", shape),
            probs,
        )
        return trail[:count].copy(), sums[:count], probs

    def _expect(self, model: Core) -> Counts:
        if is_small(self.corpus, self.rule, model):
            sums = self.climbs([model], 0, None)[1][0, :, 0].copy()
            if np.isfinite(sums).all():
                return _counts(sums, model.n_states)
        return super()._expect(model)

    def smoothed(self) -> Floats:
        _, sums, probs = self.climbs([self.model], 0, None)
        return probs[:, :, 0].copy() if np.isfinite(sums).all() else super().smoothed()

    def follow(self, trail: Floats, sums: Floats, tol: float | None) -> int:
        """Take one lane's updates as far as they hold and the rule for stopping allows. Returns how many."""
        sound = np.isfinite(sums).all(axis=1)
        scores = sums[: len(sums) if sound.all() else sound.argmin(), 0]
        self.stop = Stop.MAX_ITER
        if not len(scores):
            return 0
        gains = scores[1:] - scores[:-1]
        ends = [] if tol is None else np.flatnonzero((gains < tol) | (gains <= 0)).tolist()
        taken = int(ends[0] + (gains[ends[0]] >= 0)) if len(ends) else len(gains)
        self.history = [*vars(self).get("history", scores[:1].tolist()), *scores[1 : taken + 1].tolist()]
        self.counts = _counts(sums[taken].copy(), self.model.n_states)
        if taken:
            self.model = _unpacked(trail[taken].copy(), self.model)
        if len(ends):
            self.judge(gains[ends[0]], tol)
        return taken

    def advance(self, iterations: int, tol: float | None, on_step: OnStep, last: bool = False) -> Run:
        if not is_small(self.corpus, self.rule, self.model):  # it has been moved to more data
            return super().advance(iterations, tol, on_step, last)
        advance_all([self], iterations, tol, on_step)
        return self


def advance_all(runs: list[Run], iterations: int, tol: float | None, on_step: OnStep) -> None:
    """Advance runs that share their data and their objective."""
    small = [run for run in runs if isinstance(run, SmallRun) and is_small(run.corpus, run.rule, run.model)]

    def climb(batch: list[SmallRun]) -> tuple[Floats, Floats, Floats]:
        return batch[0].climbs([run.model for run in batch], min(iterations, _PLAIN_UPDATES), tol)

    def finish(batch: list[SmallRun], found: tuple[Floats, Floats, Floats]) -> None:
        for lane, run in enumerate(batch):
            if taken := run.follow(found[0][..., lane], found[1][..., lane], tol):
                on_step(run)
            if run.stop == Stop.MAX_ITER and taken < iterations:
                unfinished.append((run, iterations - taken))

    unfinished: list[tuple[SmallRun, int]] = []
    in_order(climb, [small[start : start + LANES] for start in range(0, len(small), LANES)], finish)
    for run, left in unfinished:
        Run.advance(run, left, tol, on_step)
    for other in runs:
        if other not in small:
            other.advance(iterations, tol, on_step)
