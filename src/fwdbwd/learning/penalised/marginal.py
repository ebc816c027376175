"""A fit whose smooths and random effects are integrated out, from one in which they were held at 0."""

from contextlib import suppress
from typing import Any

import numpy as np

from fwdbwd.data.values import objects
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.summary import Entry
from fwdbwd.learning.climbing.effort import effort
from fwdbwd.learning.climbing.engine import ByEngine
from fwdbwd.learning.climbing.loop import Stop
from fwdbwd.learning.climbing.runs import Run, run_from
from fwdbwd.learning.corpus import Corpus
from fwdbwd.learning.information import Information, interval
from fwdbwd.learning.intervals.fitted import Drawn
from fwdbwd.learning.intervals.posterior import Chains, sampled
from fwdbwd.learning.objective import Objective
from fwdbwd.learning.penalised import draws
from fwdbwd.learning.penalised.blocks import Block
from fwdbwd.learning.penalised.climb import LOST, Top, climbed, from_roots, recentred
from fwdbwd.learning.penalised.conditional import Conditional
from fwdbwd.learning.penalised.effects import Effects
from fwdbwd.learning.penalised.spread import Around, are_at_zero, marginal_information
from fwdbwd.learning.progress import progress
from fwdbwd.learning.uncertainty import Uncertainty, entries_with
from fwdbwd.parameters.declarations import Quantity
from fwdbwd.parameters.domains import Link
from fwdbwd.support.checks import Floats

_ROOTS = 0.3, 2.0  # to start from. Effects on an emission may take over what the states explained, or not.
_TOL = 1e-6


class Marginal(Uncertainty):
    """run: of the model with the effects at their modes."""

    def __init__(self, run: Run, objective: Objective, top: Top) -> None:
        super().__init__(run, objective, None)
        self._top: Top | None = top
        self._effects, self._at_modes = top.laplace.effects, top.mode.effects
        self._are_at_zero = are_at_zero(top)
        self._roots = np.where(self._are_at_zero, 0, top.mode.point[len(top.laplace.free) :])
        self._freedoms = [float(each.trace()) for each in top.laplace.shrinkage(top.mode)]
        self.n_variances = self._effects.n_roots
        self.log_likelihood = top.mode.criterion - float(objective.log_prior(run.state.values)[0])

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_top": None}

    def _measured(self, corpus: Corpus) -> Information:
        assert self._top
        return marginal_information(self._top, self._model)

    def robust(self, by: Any, lags: int) -> Uncertainty:
        raise FwdbwdError('smooths and random effects have no robust errors; use bootstrap(kind="sequences")')

    def variances(self) -> list[Quantity]:
        return self._effects.quantities(self._roots)

    def edf(self) -> dict[str, float]:
        pairs = zip(self._effects.blocks, self._freedoms, strict=True)
        return {block.label(self._model.all_states): max(own, 0) + block.n_free for block, own in pairs}

    def _around(self) -> Around:
        around = self.peak().coordinates
        assert isinstance(around, Around)
        return around

    def estimates(self, level: float) -> list[Entry]:
        if not (rows := self.variances()):
            return super().estimates(level)
        around, values = self._around(), np.array([row.values for row in rows])

        def at(free: Floats) -> Floats:
            return np.ravel(
                [row.values for row in self._effects.quantities(around.roots(free) * ~self._are_at_zero)]
            )

        found = self.peak().errors_at(at, values.ravel())
        notes = np.where(found.notes == "fixed", "boundary", found.notes).reshape(values.shape)
        return [*super().estimates(level), *entries_with(rows, found.se.reshape(values.shape), notes, level)]

    def random_effects(self, level: float) -> Any:
        import pandas as pd

        effects, states = self._effects, self._model.all_states
        if not any(block.factor for block in effects.blocks):
            return super().random_effects(level)
        errors = effects.pair(np.linalg.norm(self._around().moves @ self.peak().spread, axis=1))
        frames = []
        for block, own, se in zip(
            effects.blocks, *map(effects.units_of, (self._at_modes, errors)), strict=True
        ):
            if block.factor:
                groups = objects(effects.subjects if block.is_by_subject else block.state["levels"])
                names = (
                    [f"{block.term.penalty} {name}" for name in block.slopes]
                    if own.shape[1] > 1
                    else [block.term.penalty]
                )
                lower, upper = interval(Link.IDENTITY, own, se, level)
                labels = {
                    "parameter": block.name,
                    "state": [block.place(states)] * own.size,
                    "term": np.repeat(names, len(own)),
                }
                numbers = {"estimate": own, "se": se, "lower": lower, "upper": upper}
                columns = {name: each.T.ravel() for name, each in numbers.items()}
                frames.append(
                    pd.DataFrame(labels | {"group": np.tile(groups, len(names)).tolist()} | columns)
                )
        return pd.concat(frames, ignore_index=True)

    def bootstrap(self, n: int, kind: str, rng: np.random.Generator) -> tuple[Drawn, Floats]:
        fitted = self.fitted("a bootstrap")
        assert self._top
        drawn = draws.DrawnWithEffects(fitted.model, fitted.objective, self._effects, self._roots)
        return drawn, draws.refits(self._top, fitted, n, kind, rng)

    def posterior(self, n: int, chains: int, rng: np.random.Generator) -> tuple[Drawn, Chains]:
        fitted = self.with_priors_on_all()
        assert self._top
        density = draws.JointDensity(self._top, fitted)
        drawn = draws.DrawnWithEffects(fitted.model, fitted.objective, self._effects, self._roots)
        drawn.priors = density.priors()
        return drawn, sampled(density, n, chains, rng)


def integrated(run: Run, blocks: list[Block], max_iter: int, tol: float | None) -> tuple[Run, Marginal]:
    objective, tops = run.objective, list[Top]()
    effects = Effects(run.model, objective, blocks, run.corpus)
    conditional = Conditional(effects, objective, run.corpus)
    may_differ = run.model.n_states > 1 and any(block.key[0] == "emission" for block in blocks)
    with progress("integrating the effects out", 20) as show:
        for size in _ROOTS[: 1 + may_differ]:
            with suppress(*LOST):
                if not (tops and effort().is_late()):
                    start = from_roots(conditional, size)
                    tops.append(
                        climbed(
                            *start,
                            max_iter,
                            tol or _TOL,
                            lambda best: show(f"marginal log-likelihood {best:.3f}", 1),
                        )
                    )
    if not tops:
        raise FwdbwdError(
            "the likelihood is too steep to integrate the effects out, as when a state has no spread"
        )
    top = max(tops, key=lambda each: each.mode.criterion)
    laplace, mode = recentred(top.laplace, top.mode)
    model = effects.with_own(conditional.model(laplace.row(mode.point), mode.effects.dense), mode.effects.own)
    last = run_from(
        ByEngine([objective], [conditional.corpus.with_lags(model.wanted.inputs).suited_to(model)]),
        model,
        run.arrivals,
    )
    last.history, last.stop = top.history, Stop.CONVERGED if top.converged else Stop.MAX_ITER
    return last, Marginal(last, objective, top._replace(laplace=laplace, mode=mode))
