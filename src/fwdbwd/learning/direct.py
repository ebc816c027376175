"""Direct maximisation, for models whose M-step has no closed form."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fwdbwd.errors import FwdbwdError
from fwdbwd.learning.coordinates import Coordinates
from fwdbwd.learning.corpus import Corpus
from fwdbwd.learning.em import Run, Stop
from fwdbwd.learning.m_step import MaximumLikelihood
from fwdbwd.model import HMM
from fwdbwd.support.checks import Floats

_FINER = 1e-4  # a quasi-Newton step can gain little and still be far from the peak
_MEMORY = 40


class DirectRun(Run):
    """A climb by L-BFGS. It starts again from where it stops, until a whole climb gains less than tol."""

    rule: MaximumLikelihood

    def _climb(self, iterations: int, tol: float, on_step: Callable[[Run], None]) -> None:
        from scipy import optimize

        coordinates, start = Coordinates(self.model, self.rule), self.history[-1]
        scale = np.sqrt(self.occupancy.sum())  # the curvature grows with the data
        latest: list[Any] = []

        def loss(scaled: Floats) -> tuple[float, Floats]:
            try:
                with np.errstate(all="ignore"):
                    model = coordinates.model(scaled / scale)
                    counts = self.corpus.expect(model, self.rule.learns_emission)
                    gradient = coordinates.gradient(scaled / scale, model, counts)
            except (FwdbwdError, np.linalg.LinAlgError):
                gradient = np.full_like(scaled, np.nan)
            if not np.isfinite(gradient).all():  # the step left the valid models, and will be shortened
                return scale**2, 0 * scaled
            latest[:] = model, counts, counts.log_likelihood + self.rule.log_prior(model)
            return start - latest[2], -gradient / scale

        def accept(_: Floats) -> None:
            if latest[2] >= self.history[-1]:
                self.model, self.counts = latest[:2]
                self.history.append(latest[2])
                on_step(self)

        if len(coordinates.start):
            options = {
                "maxiter": iterations,
                "ftol": tol * _FINER,
                "gtol": 0,
                "maxcor": _MEMORY,
                "maxfun": 30 * iterations,
            }
            bounds = optimize.Bounds(coordinates.lower * scale, coordinates.upper * scale)
            optimize.minimize(
                loss,
                coordinates.start * scale,
                (),
                "L-BFGS-B",
                True,
                bounds=bounds,
                callback=accept,
                options=options,
            )

    def _refit_emission(self, on_step: Callable[[Run], None]) -> None:
        """A step of EM, for a user's emission, which has no gradient."""
        model = self.model.replace(
            emission=self.rule.refitted(self.model, self.rule.totals(self.model, self.counts))
        )
        counts = self.corpus.expect(model, True)
        if (objective := counts.log_likelihood + self.rule.log_prior(model)) >= self.history[-1]:
            self.model, self.counts = model, counts
            self.history.append(objective)
            on_step(self)

    def advance(
        self, iterations: int, tol: float | None, on_step: Callable[[Run], None], for_good: bool = False
    ) -> Run:
        self.stop, last = Stop.MAX_ITER, len(self.history) + iterations
        by_em = self.rule.learns_emission and not self.model._family.built_in
        while (left := last - len(self.history)) > 0:
            before = self.history[-1]
            self._climb(min(left, 2) if by_em else left, tol or 0, on_step)
            if by_em and len(self.history) < last:
                self._refit_emission(on_step)
            if self.history[-1] - before <= (tol or 0) and len(self.history) < last:
                self.stop = Stop.CONVERGED
                break
        return self


def start_run(corpus: Corpus, rule: MaximumLikelihood, model: HMM) -> Run:
    """A run of EM where its update has a closed form, and of direct maximisation elsewhere."""
    return (Run if rule.closed_form else DirectRun)(corpus, rule, model)
