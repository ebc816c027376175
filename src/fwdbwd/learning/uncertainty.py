"""Standard errors and confidence intervals, from the observed information."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from fwdbwd.data.values import Values, concatenate
from fwdbwd.emissions.custom import is_opaque
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.summary import Entry
from fwdbwd.learning import sampling
from fwdbwd.learning.climbing.back_ends import evaluator_for
from fwdbwd.learning.climbing.loop import Stop
from fwdbwd.learning.climbing.runs import Run
from fwdbwd.learning.corpus import Corpus, LocalCorpus
from fwdbwd.learning.estimates import values_of_rows
from fwdbwd.learning.fingerprints import fingerprint
from fwdbwd.learning.information import Errors, Information, interval, observed
from fwdbwd.learning.intervals.bootstrap import refits
from fwdbwd.learning.intervals.fitted import Drawn, Fitted
from fwdbwd.learning.intervals.posterior import Chains, sampled, whitened
from fwdbwd.learning.intervals.sandwich import sandwich
from fwdbwd.learning.intervals.weak_priors import completed
from fwdbwd.learning.objective import Objective
from fwdbwd.learning.plans import Plan
from fwdbwd.parameters.declarations import Quantity
from fwdbwd.parameters.domains import Link
from fwdbwd.support.checks import Floats

MAX_PARAMETERS = 2000
_FEW_PARAMETERS = 200
_CREEPING = 1e-3  # the gain of an iteration, as a coefficient runs away
_SAMPLE_ROWS = 1 << 16
_UNKNOWN = {
    "boundary": "it runs off to a limit, or the data says nothing of it; tie it, fix it or rule the move out",
    "not identified": "other values fit as well; tie it, fix it or rule the move out",
}


def _twins(values: Floats, errors: Floats) -> Any:
    """Which states have the same (rows, K) emission as another. How they share the steps is arbitrary."""
    margins = 0.01 * np.fmax(errors.T[:, None], errors.T)
    differ = (abs(values.T[:, None] - values.T) > np.nan_to_num(margins)) | (
        np.isnan(values.T[:, None]) != np.isnan(values.T)
    )
    alike = ~differ.any(axis=2) & (margins > 0).any(axis=2)
    return (alike & ~np.eye(len(alike), dtype=bool)).any(axis=1)


class Uncertainty:
    """Works the standard errors out when they are first asked for.

    A pickle holds them, and never the data.
    """

    warnings: tuple[str, ...] = ()
    n_variances = 0  # and correlations, of smooths and random effects

    def __init__(self, run: Run, objective: Objective, plan: Plan | None) -> None:
        """plan: of the search, if there was one."""
        self._plan = plan
        self.kind = ""  # of the errors, unless they are the usual ones
        self._model = run.model
        self._objective = objective
        self._corpus: Corpus | None = run.corpus
        self._log_likelihood = run.log_likelihood
        self._converged = run.stop == Stop.CONVERGED
        self._is_near_the_top = self._converged or (np.diff(run.history[-2:]) < _CREEPING).any()
        self._information: Information | None = None
        self._errors: Errors | None = None  # of the model's quantities

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_corpus": None, "_plan": None, "fingerprint": self.fingerprint}

    def __deepcopy__(self, memo: Any) -> "Uncertainty":
        return self

    @property
    def obstacle(self) -> str | None:
        """Why they cannot be had, if they cannot."""
        if self._information is not None:
            return None
        if self._corpus is None:
            return (
                "a pickled Fit holds no data; call estimates() before pickling it, or baum_welch on its model"
            )
        if self._objective.learns_emission and is_opaque(self._model.emission):
            return "standard errors need a built-in emission, or a subclass of Family"
        if (count := self._objective.n_parameters) > MAX_PARAMETERS:
            return f"standard errors take up to {MAX_PARAMETERS:,} parameters; this has {count:,}"
        return None

    def _require_same_data(self, log_likelihood: float) -> None:
        if not np.isclose(log_likelihood, self._log_likelihood, rtol=1e-9):
            raise FwdbwdError("the data has been changed since the fit, so its standard errors cannot be had")

    def _measured(self, corpus: Corpus) -> Information:
        return observed(
            self._model, evaluator_for(self._objective, corpus), self._log_likelihood, self._converged
        )

    def peak(self) -> Information:
        if self.obstacle:
            raise FwdbwdError(self.obstacle)
        if self._corpus:
            self._require_same_data(self._corpus.score(self._model))
            self._information = self._information or self._measured(self._corpus)
        assert self._information
        return self._information

    def fitted(self, purpose: str) -> Fitted:
        """All that it takes to go over the data again."""
        if self._corpus is None:
            raise FwdbwdError(
                f"a pickled Fit holds no data, which {purpose} needs; call baum_welch on its model"
            )
        if not isinstance(self._corpus, LocalCorpus):
            raise FwdbwdError(f"{purpose} needs the data in one process, and not in Dask")
        if self._objective.learns_emission and is_opaque(self._model.emission):
            raise FwdbwdError(f"{purpose} needs a built-in emission, or a subclass of Family")
        self._require_same_data(self._corpus.score(self._model))
        return Fitted(self._model, self._objective, self._corpus, self._plan)

    def robust(self, by: Any, lags: int) -> "Uncertainty":
        corpus, robust = self.fitted("a sandwich").corpus, object.__new__(Uncertainty)
        vars(robust).update(vars(self), _errors=None, _information=None if self.kind else self.peak())
        robust._information = peak = sandwich(robust.peak(), corpus, by, lags)
        robust.kind, robust.warnings = peak.kind, peak.warnings
        return robust

    def sample(self) -> Values:
        """Some rows of the data."""
        if self._corpus is None:
            raise FwdbwdError("a pickled Fit holds no data, so give the covariates' values as at=")
        return concatenate(self._corpus.take(sampling.stretches(self._corpus.n_rows, _SAMPLE_ROWS)))

    @cached_property
    def fingerprint(self) -> Floats | None:
        """Of the observations, unless they are objects that only their emission can read."""
        if self._corpus is None:
            return None
        try:
            return fingerprint(self._model, self._corpus)
        except (FwdbwdError, TypeError, ValueError):
            return None

    def unknown_moves(self) -> list[str]:
        """A warning for each rate or effect that the data does not settle, if the transition asks for it."""
        model = self._model
        is_quick = self._objective.n_parameters <= _FEW_PARAMETERS and not self.obstacle
        if not (model.transition.warns_of_unknowns and self._is_near_the_top and is_quick):
            return []
        try:
            estimates = self.estimates(0.95)
        except FwdbwdError as error:
            return [f"the rates could not be checked for any that the data cannot identify: {error}"]
        return [
            f'the data cannot identify the {each.row.move.kind} "{each.label(model.states)}": '
            + _UNKNOWN[each.note]
            for each in estimates
            if each.row.move and each.row.move.kind != "random effect" and each.note in _UNKNOWN
        ]

    def estimates(self, level: float) -> list[Entry]:
        peak = self.peak()
        model = self._model
        rows = model.quantities()
        values = np.array([row.values for row in rows])

        are_angles = np.repeat([row.link is Link.ANGLE for row in rows], len(model.all_states))
        found = self._errors = self._errors or peak.errors(
            lambda each: values_of_rows(rows, each.quantities()), are_angles
        )
        notes = found.notes.reshape(values.shape).copy()
        errors = found.se.reshape(values.shape)
        if peak.flat.size:  # otherwise the transitions tell any like states apart
            n_rows = len(model.emission.quantities(model.columns))
            notes[(notes == "") & _twins(values[:n_rows], errors[:n_rows])] = "not identified"
        errors[notes != ""] = np.nan
        return entries_with(rows, errors, notes, level)

    def variances(self) -> list[Quantity]:
        """Those of any random effects."""
        return []

    def edf(self) -> dict[str, float]:
        return {}

    def random_effects(self, level: float) -> Any:
        raise FwdbwdError('this model has no random effects; a formula such as "~ (1 | id)" gives it some')

    def bootstrap(self, n: int, kind: str, rng: np.random.Generator) -> tuple[Drawn, Floats]:
        """What the replicates are of, and a row for each, with NaN if it failed."""
        fitted = self.fitted("a bootstrap")
        values = refits(fitted, n, kind, rng)
        if (is_kept := ~np.isnan(values).any(axis=1)).any():
            values[is_kept] = fitted.matched(values[is_kept])
        return Drawn(fitted.model, fitted.objective), values

    def with_priors_on_all(self) -> Fitted:
        fitted = self.fitted("sampling")
        return fitted._replace(
            objective=fitted.objective.with_priors(completed(fitted.objective, fitted.model))
        )

    def posterior(self, n: int, chains: int, rng: np.random.Generator) -> tuple[Drawn, Chains]:
        fitted = self.with_priors_on_all()
        found = sampled(whitened(fitted), n, chains, rng)
        return Drawn(fitted.model, fitted.objective), found._replace(values=fitted.matched(found.values))


def entries_with(rows: list[Quantity], errors: Floats, notes: Any, level: float) -> list[Entry]:
    """errors, notes: (rows, K)."""
    entries = []
    for row, own_errors, own_notes in zip(rows, errors, notes, strict=True):
        table = np.array([row.values, own_errors, *interval(row.link, row.values, own_errors, level)])
        for state, (own, note) in enumerate(zip(table.T.tolist(), own_notes, strict=True)):
            if not math.isnan(own[0]):
                entries.append(Entry(row, state, *own)._replace(note=str(note)))
    return entries
