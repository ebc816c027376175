"""Draws from the posterior by nutpie's NUTS, with the states summed out."""

import warnings
from collections import Counter
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from threading import get_ident
from typing import Any, NamedTuple, Protocol

import numpy as np

from fwdbwd.errors import FwdbwdError
from fwdbwd.learning.climbing.back_ends import evaluator_for
from fwdbwd.learning.climbing.points import Models, Need
from fwdbwd.learning.intervals.fitted import Fitted
from fwdbwd.learning.intervals.lockstep import Lockstep
from fwdbwd.learning.progress import progress
from fwdbwd.parameters.declarations import Key
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

WARM_UP = 400  # draws; the whitening leaves little to adapt
_ACCEPTANCE = 0.85
_STEP = 1e-4  # of the differences for the curvature
_LEAST_CURVATURE = 0.05  # so that no chain starts far out along a flat direction
_MOST_WHITENED = 2000  # parameters
_LOST = 1e300


def library(name: str) -> Any:
    if find_spec(name) is None:
        raise FwdbwdError(f'this needs {name}; in a clone of fwdbwd, run: pip install ".[posterior]"')
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of changes to come in its own later versions
        return import_module(name)


class Density:
    """Of the free numbers, whitened by the curvature at its peak once `whiten` has run."""

    def __init__(self, fitted: Fitted) -> None:
        self._layout, self._free = fitted.objective.layout, fitted.objective.coordinates(fitted.model)
        self._evaluate = evaluator_for(fitted.objective, fitted.corpus)
        self._one = Models.of(self._layout, [fitted.model])
        self.size = len(self._free)
        self._centre, self._factor = np.zeros(self.size), np.eye(self.size)

    def _row(self, values: dict[Any, Floats]) -> Floats:
        return np.concatenate([values[key] for key in self._layout.spans], axis=None)

    def row(self, point: Floats) -> Floats:
        return self._row(self._free.values(self._centre + self._factor @ point))

    def _values(self, free: Floats) -> dict[Key, Floats] | None:
        try:
            return self._free.values(free)
        except (FwdbwdError, np.linalg.LinAlgError):  # it is no model
            return None

    @np.errstate(all="ignore")
    def of_each(self, points: Floats) -> list[tuple[float, Floats]]:
        """The logarithm and its gradient."""
        each = [(-np.inf, np.zeros(self.size))] * len(points)
        frees = self._centre + points @ self._factor.T
        models = {at: values for at, free in enumerate(frees) if (values := self._values(free))}
        rows = np.reshape(list(map(self._row, models.values())), (len(models), self._layout.size))
        found = self._evaluate(self._one[np.zeros(len(rows), np.intp)].with_values(rows), Need.GRADIENTS)
        for (at, values), score, gradient in zip(models.items(), found.scores, found.gradient, strict=True):
            log_jacobian, slopes = self._free.log_jacobian(frees[at], values)
            gradient = self._free.gradient(frees[at], self._layout.split(gradient + self._row(slopes)))
            if np.isfinite(score + log_jacobian + gradient.sum()):
                each[at] = float(score + log_jacobian), gradient @ self._factor
        return each

    def __call__(self, point: Floats) -> tuple[float, Floats]:
        return self.of_each(point[None])[0]

    def whiten(self) -> None:
        from scipy.optimize import minimize

        def loss(point: Floats) -> tuple[float, Floats]:
            score, gradient = self(point)
            return min(-score, _LOST), -gradient

        # A probability at its limit would round to 0 or 1, where the density has no slope.
        start = np.nan_to_num(self._free.log_odds.clip(-10, 10) - self._free.log_odds)
        self._centre = minimize(loss, start, jac=True, method="L-BFGS-B").x
        moved = [gradient for _, gradient in self.of_each(_STEP * np.eye(self.size))]
        curvature = (self(0 * start)[1] - np.array(moved)) / _STEP
        sizes, axes = np.linalg.eigh((curvature + curvature.T) / 2)
        self._factor = axes / np.sqrt(np.maximum(abs(sizes), _LEAST_CURVATURE))


class Chains(NamedTuple):
    values: Floats  # (chains × draws, layout.size)
    is_divergent: Any  # (chains, draws)


def whitened(fitted: Fitted) -> Density:
    """fitted: with a proper prior on everything."""
    density = Density(fitted)
    if not 0 < density.size <= _MOST_WHITENED:
        raise FwdbwdError(
            f"sampling takes from 1 to {_MOST_WHITENED:,} free parameters; this has {density.size:,}"
        )
    density.whiten()
    return density


class Target(Protocol):
    """A density of numbers that are about standard normal."""

    size: int

    def of_each(self, points: Floats) -> list[tuple[float, Floats]]: ...
    def row(self, point: Floats) -> Floats: ...


def sampled(density: Target, n: int, chains: int, rng: np.random.Generator) -> Chains:
    checks.fits_in_memory(f"{n:,} draws", 128.0 * n * chains * density.size, "ask for fewer")
    nutpie = library("nutpie")
    total, together = chains * (n + WARM_UP), Lockstep(chains)
    seeds: dict[int, int] = {}  # by thread, of which each chain has its own
    drawn: Counter[int] = Counter()

    def start(seed: int) -> Floats:
        seeds[get_ident()] = seed
        return np.random.default_rng(seed).normal(size=density.size)

    def kept(point: Floats) -> dict[str, Floats]:
        drawn[get_ident()] += 1
        if drawn[get_ident()] == n + WARM_UP:
            together.leave()
        return {"point": point}

    model = nutpie.compiled_pyfunc.from_pyfunc(
        density.size,
        lambda: lambda point: together.ask(seeds[get_ident()], point) or (-np.inf, 0 * point),
        lambda *_: kept,
        [np.dtype(np.float64)],
        [(density.size,)],
        ["point"],
        make_initial_point_fn=start,
    )
    options = {"cores": chains, "progress_bar": False, "save_warmup": False, "target_accept": _ACCEPTANCE}
    with progress("sampling", total) as show:
        shown = 0

        def answers(points: Floats) -> list[tuple[float, Floats]]:
            nonlocal shown
            if (done := sum(list(drawn.values()))) > shown:
                show(f"{done:,} of {total:,} draws, with those of the warm-up", done - shown)
                shown = done
            return density.of_each(points)

        options["seed"] = int(rng.integers(2**63))
        sampler = nutpie.sample(model, draws=n, tune=WARM_UP, chains=chains, blocking=False, **options)
        try:
            together.serve(answers, lambda: sampler.is_finished)
        except BaseException:
            with suppress(RuntimeError):
                sampler.cancel()
            raise
    trace = sampler.wait()
    points = np.asarray(trace.posterior["point"]).reshape(chains * n, -1)
    return Chains(np.array(list(map(density.row, points))), np.asarray(trace.sample_stats["diverging"], bool))
