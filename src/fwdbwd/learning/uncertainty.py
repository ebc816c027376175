"""Standard errors and confidence intervals, from the observed information."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fwdbwd.emissions.custom import is_opaque
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.learning.corpus import Corpus
from fwdbwd.learning.em import Run, Stop
from fwdbwd.learning.objective import Objective
from fwdbwd.parameters.declarations import Quantity
from fwdbwd.parameters.domains import Coefficients, Link, wrapped
from fwdbwd.support.checks import Floats

MAX_PARAMETERS = 2000
_STEP = 1e-4
_FLAT = 0.01  # with less information than this, a log-odds or a logarithm is on its way to infinity
_NO_CURVATURE = 1e-6
_NEAR, _FAR = 5.0, 1e4  # steps in the free numbers
_RARE = 4.0  # log-odds, either way
_NEAR_ZERO = 15.0  # log-odds up to which a probability's effects can still be told from rounding


class Estimate(NamedTuple):
    """A parameter with its uncertainty. Where that cannot be had, it is NaN and the note says why."""

    name: str
    state: object
    value: float
    se: float
    lower: float
    upper: float
    note: str


def _jacobian(function: Callable[[Floats], Floats], at: Floats, size: int) -> Floats:
    steps = _STEP * np.eye(len(at))
    return np.reshape(
        [(function(at + step) - function(at - step)) / (2 * _STEP) for step in steps], (len(at), size)
    ).T


class _Peak:
    """The shape of the likelihood around a fit. Directions are columns, in the free numbers."""

    def __init__(self, model: Core, objective: Objective, corpus: Corpus, log_likelihood: float) -> None:
        self.coordinates = free = objective.coordinates(model)
        are_log_odds = ~np.isnan(free.log_odds)
        self.centre = np.nan_to_num(free.log_odds.clip(-_NEAR_ZERO, _NEAR_ZERO) - free.log_odds)

        def gradient(at: Floats) -> Floats:
            moved = free.model(at)
            return free.gradient(
                at, objective.gradient(moved, corpus.expect(moved, objective.learns_emission))
            )

        information = -_jacobian(gradient, self.centre, len(free))
        information = (information + information.T) / 2
        room = np.minimum(-free.lower, free.upper)
        extreme = np.where(are_log_odds, abs(free.log_odds) > _RARE, np.isfinite(room))
        self.on_boundary = (room < 1e-3) | (extreme & (np.diag(information) < _FLAT))
        curvatures, inner_axes = np.linalg.eigh(information[np.ix_(~self.on_boundary, ~self.on_boundary)])
        axes = np.zeros((len(free), len(curvatures)))
        axes[~self.on_boundary] = inner_axes
        domains = [objective.constraints.of(key).domain for key in free.keys]
        logits = np.array(
            [
                isinstance(d, Coefficients) and k[0] == "transition"
                for k, d in zip(free.keys, domains, strict=True)
            ]
        )

        def fall(step: Floats) -> float:
            return log_likelihood - corpus.score(free.model(self.centre + step))

        pairs = zip(axes.T, curvatures, strict=True)
        endless = np.array([_is_endless(axis * logits, curvature, fall) for axis, curvature in pairs], bool)
        curved = curvatures > max(1e-8 * curvatures.max(initial=0), _NO_CURVATURE)
        self.endless = axes[:, endless]
        self.flat = axes[:, ~curved & ~endless]
        known = curved & ~endless
        self.spread = axes[:, known] / np.sqrt(curvatures[known])  # its square is the covariance

    def note_on(self, slopes: Floats, converged: bool) -> str:
        """Why a quantity with these slopes has no standard error, if it has none."""
        steepest = abs(slopes).max()
        at_a_limit = abs(slopes[self.on_boundary]).max(initial=0) >= steepest / 2
        if at_a_limit or np.linalg.norm(slopes @ self.endless) > 0.01 * steepest:
            return "boundary"
        if np.linalg.norm(slopes @ self.flat) > 1e-3 * steepest:
            return "not identified" if converged else "not converged"
        return ""


def _is_endless(axis: Floats, curvature: float, fall: Callable[[Floats], float]) -> bool:
    """Whether logit coefficients are on their way to infinity along an axis.

    Around a true peak the log-likelihood falls on both sides, by about what its curvature says.
    """
    if curvature > 10 * _FLAT or axis @ axis < 0.5:
        return False
    reach = min(curvature**-0.5, _NEAR) if curvature > _NO_CURVATURE else _FAR
    falls = fall(reach * axis), fall(-reach * axis)
    if curvature > _NO_CURVATURE:
        return bool(min(falls) < 0.1 * curvature * reach**2 / 2)
    return max(falls) > _FLAT  # or else it is flat all the way


def _twins(values: Floats, errors: Floats) -> Any:
    """Which states have the same (rows, K) emission as another. How they share the steps is arbitrary."""
    margins = 0.01 * np.fmax(errors.T[:, None], errors.T)
    differ = (abs(values.T[:, None] - values.T) > np.nan_to_num(margins)) | (
        np.isnan(values.T[:, None]) != np.isnan(values.T)
    )
    alike = ~differ.any(axis=2) & (margins > 0).any(axis=2)
    return (alike & ~np.eye(len(alike), dtype=bool)).any(axis=1)


def _interval(link: Link, value: float, se: float, reach: float) -> tuple[float, float]:
    """Symmetric on the quantity's own scale, so that it stays in range."""
    centre = link.of(np.array(value))
    lower, upper = link.inverse(centre + np.array([-reach, reach]) * se * link.slope(value))
    return float(lower), float(upper)


class Uncertainty:
    """Works the standard errors out when they are first asked for.

    A pickle holds them, and never the data.
    """

    def __init__(self, run: Run, objective: Objective) -> None:
        self._model = run.model
        self._objective = objective
        self._corpus: Corpus | None = run.corpus
        self._log_likelihood = run.counts.log_likelihood
        self._converged = run.stop == Stop.CONVERGED
        self._found: list[tuple[Estimate, Link]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_corpus": None}

    def __deepcopy__(self, memo: Any) -> "Uncertainty":
        return self

    @property
    def obstacle(self) -> str | None:
        """Why they cannot be had, if they cannot."""
        if self._found is not None:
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

    def _slopes(self, peak: _Peak, rows: list[Quantity]) -> Floats:
        """Of each number in the rows, for each free number."""
        values = np.array([row.values for row in rows])
        angles = np.array([row.link is Link.ANGLE for row in rows])[:, None]

        def changes(free: Floats) -> Floats:
            by_label = {
                (row.label, row.link): row.values for row in peak.coordinates.model(free).quantities()
            }
            moved = np.array([by_label[row.label, row.link] for row in rows])
            return np.where(angles, wrapped(moved - values), moved).ravel()

        with np.errstate(invalid="ignore"):
            return np.nan_to_num(_jacobian(changes, peak.centre, values.size), posinf=0, neginf=0)

    def _work_out(self) -> list[tuple[Estimate, Link]]:
        model, corpus = self._model, self._corpus
        assert corpus
        peak = _Peak(model, self._objective, corpus, self._log_likelihood)
        rows = model.quantities()
        values = np.array([row.values for row in rows])
        slopes = self._slopes(peak, rows)
        moves = abs(slopes).max(axis=1, initial=0) > 1e-10 * np.nan_to_num(abs(values.ravel()), posinf=0)
        notes = [
            peak.note_on(each, self._converged) if moved else "fixed"
            for each, moved in zip(slopes, moves, strict=True)
        ]
        marks = np.array(notes, object).reshape(values.shape)
        errors = np.where(
            marks == "", np.linalg.norm(slopes @ peak.spread, axis=1).reshape(values.shape), np.nan
        )
        if peak.flat.size:  # otherwise the transitions tell any like states apart
            n_rows = len(model.emission.quantities(model.columns))
            marks[(marks == "") & _twins(values[:n_rows], errors[:n_rows])] = "not identified"
        errors[marks != ""] = np.nan
        return [
            (Estimate(row.label, state, float(value), float(se), np.nan, np.nan, note), row.link)
            for row, row_errors, row_notes in zip(rows, errors, marks, strict=True)
            for state, value, se, note in zip(model.states, row.values, row_errors, row_notes, strict=True)
            if not np.isnan(value)
        ]

    def estimates(self, level: float) -> list[Estimate]:
        from scipy.special import ndtri

        if self.obstacle:
            raise FwdbwdError(self.obstacle)
        if self._corpus and not np.isclose(self._corpus.score(self._model), self._log_likelihood, rtol=1e-9):
            raise FwdbwdError("the data has been changed since the fit, so its standard errors cannot be had")
        if self._found is None:
            self._found = self._work_out()
        estimates = []
        for each, link in self._found:
            lower, upper = (
                (np.nan, np.nan)
                if each.note
                else _interval(link, each.value, each.se, ndtri((1 + level) / 2))
            )
            estimates.append(each._replace(lower=lower, upper=upper))
        return estimates
