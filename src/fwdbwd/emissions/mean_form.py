"""Hamilton's autoregression, in which each lag is measured from the mean of the state that it was in."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from fwdbwd.data.design import Inputs, coding_of, design_matrix
from fwdbwd.data.lags import Lag
from fwdbwd.data.values import Values, as_numbers
from fwdbwd.emissions.base import Emission
from fwdbwd.emissions.collapse import Dispersion
from fwdbwd.emissions.guide import Guide, guide_for
from fwdbwd.emissions.histories import histories, require_few_histories
from fwdbwd.emissions.laws import Law
from fwdbwd.emissions.linear import LinearModel, Triangle
from fwdbwd.errors import FwdbwdError
from fwdbwd.parameters.coordinates import whitening
from fwdbwd.parameters.declarations import Indices, Quantity
from fwdbwd.parameters.part import Tree
from fwdbwd.parameters.settling import Settle, ratio_or
from fwdbwd.support.checks import Floats


def lagged_covariates(covariates: Inputs, lags: int) -> Inputs:
    if coding_of(covariates) or any(isinstance(name, Lag) for name in covariates):
        raise FwdbwdError('form="mean" takes its covariates as a list of columns, and not as a formula')
    return tuple(Lag(name, steps + 1) for steps in range(lags) for name in covariates)


class MeanForm(Emission, name="mean-form"):
    """Hamilton's autoregression, in which each lag is measured from the mean of the state that it was in.

    A regression with `form="mean"` becomes this family, and a fit takes
    `Regression.using(lags=..., form="mean")`. A change of state moves the level at once:

        x[t] - m[t] = sum over j of slope[j] * (x[t - j] - m[t - j]) + noise

    Here `m[t]` is the intercept of the state at t, plus that state's slopes times the covariates at t. The
    slopes of the lags and the noise are also those of the state at t. `log_density` gives the density for a
    state that has lasted through all the lags.

    Args:
        base: A `Regression` or `VectorRegression` with at least one lag, which holds the parameters. Its
            covariates cannot be a formula, and K ** (lags + 1) may be at most 4,096.

    Attributes:
        intercepts: (K,) or (K, D), the mean of each state when the covariates are 0.
        slopes: The slopes of `base`.
        variances: The variances of `base`, if it is a `Regression`.
        covariances: The covariances of `base`, if it is a `VectorRegression`.

    Examples:
        >>> family = fb.Regression([0, 5], slopes=[[0.8], [0.8]], variances=0.1, lags=1, form="mean")
        >>> isinstance(family, fb.MeanForm)
        True
        >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], family)
        >>> hmm.viterbi([0.1, 0.2, 5.1, 5.2]).path.tolist()
        [0, 0, 1, 1]
    """

    def __init__(self, base: LinearModel) -> None:
        if not isinstance(base, LinearModel) or not base.lags:
            raise FwdbwdError('form="mean" is for a regression with lags')
        require_few_histories(base.n_states, base.lags)
        self.base = base
        self.n_states = base.n_states
        self.n_columns = base.n_columns
        self.memory = base.lags
        self._inputs = (*base.inputs, *lagged_covariates(base.covariates, base.lags))

    intercepts = property(lambda self: self.base.intercepts)
    slopes = property(lambda self: self.base.slopes)
    variances = property(lambda self: self.base.variances)
    covariances = property(lambda self: self.base.covariances)

    @property
    def inputs(self) -> Inputs:
        return self._inputs

    def children(self) -> Mapping[Any, Emission]:
        return {"base": self.base}

    @property
    def _lag_slopes(self) -> slice:
        return slice(1, 1 + self.memory * self.n_columns)

    def _multiplied_out(self, matrices: Floats, paths: Indices) -> Floats:
        """From (..., K, D, terms) coefficients, those of a plain regression for each history of states."""
        size = self.n_columns
        now = matrices[..., paths[:, 0], :, :]
        slopes = now[..., self._lag_slopes].reshape(*now.shape[:-1], self.memory, size)
        levels = np.delete(matrices, self._lag_slopes, axis=-1)[..., paths[:, 1 : 1 + self.memory], :, :]
        earlier = np.einsum("...dle,...lep->...dlp", slopes, levels)
        now[..., 0] -= earlier[..., 0].sum(axis=-1)
        return np.concatenate([now, -earlier[..., 1:].reshape(*now.shape[:-1], -1)], axis=-1)

    def over_histories(self, paths: Indices) -> LinearModel:
        if paths.shape[1] not in self._joints:
            self._joints[paths.shape[1]] = self._over(paths)
        return self._joints[paths.shape[1]]

    @cached_property
    def _joints(self) -> dict[int, LinearModel]:
        """By the length of the histories, as an E-step and its gradient both ask."""
        return {}

    def _over(self, paths: Indices) -> LinearModel:
        return self.base.taken(paths[:, 0]).with_inputs(
            self._inputs, self._multiplied_out(self.base.matrices, paths)
        )

    @cached_property
    def _lasting(self) -> LinearModel:
        return self._over(np.arange(self.n_states)[:, None].repeat(1 + self.memory, axis=1))

    def evidence(self, x: Values) -> Floats:
        return self._lasting.evidence(x)

    def laws(self, x: Values | None) -> list[Law | None]:
        return self._lasting.laws(x)

    def sample(self, states: Indices, rng: np.random.Generator, x: Values | None = None) -> Any:
        base = self.base
        deviations = base.carried_on(states, base.noise(states, rng), np.zeros(self.n_columns))
        return deviations + base.levels(states, x).reshape(deviations.shape)

    def _paths_of(self, statistics: Triangle) -> Indices:
        """A model may remember more states than this emission needs."""
        n_states = self.n_states
        return histories(
            n_states,
            round(np.log(len(statistics.factors)) / np.log(n_states)) - 1 if n_states > 1 else self.memory,
        )

    def _jacobian(self, matrices: Floats, paths: Indices) -> Floats:
        """Of _multiplied_out, with an axis for the entries first. Differences are exact for a quadratic."""
        steps = np.eye(matrices.size).reshape(-1, *matrices.shape)
        up, down = self._multiplied_out(np.stack([matrices + steps, matrices - steps]), paths)
        return np.asarray((up - down) / 2)

    def _pulled_back(self, pull: Floats, paths: Indices) -> Floats:
        """A gradient for what _multiplied_out makes, as one for the matrices."""
        matrices = self.base.matrices
        lags = self._lag_slopes
        n_terms = matrices.shape[-1]
        is_level = np.ones(n_terms, bool)
        is_level[lags] = False
        past = paths[:, 1 : 1 + self.memory]
        slopes = matrices[paths[:, 0], :, lags].reshape(len(paths), self.n_columns, self.memory, -1)
        levels = matrices[..., is_level][past]
        by_earlier = np.empty((*slopes.shape[:3], levels.shape[-1]))
        by_earlier[..., 0] = -pull[..., :1]
        by_earlier[..., 1:] = -pull[..., n_terms:].reshape(by_earlier[..., 1:].shape)
        now = pull[..., :n_terms].copy()
        now[..., lags] += np.einsum("jdlp,jlep->jdle", by_earlier, levels).reshape(now[..., lags].shape)
        gradient = self._by_state(now)
        was_in = past[..., None] == np.arange(self.n_states)
        gradient[..., is_level] += np.einsum("jlk,jdlp,jdle->kep", was_in, by_earlier, slopes)
        return gradient

    def _by_state(self, by_history: Floats) -> Floats:
        return np.asarray(by_history.reshape(self.n_states, -1, *by_history.shape[1:]).sum(axis=1))

    def gradient(self, statistics: Triangle) -> Tree:
        base = self.base
        paths = self._paths_of(statistics)
        joint = self.over_histories(paths)
        squares = joint.squares(statistics)
        pull = self._pulled_back(squares.gradient(joint.whiteners), paths)
        spread = base.spread_gradient(self._by_state(squares.scatter), self._by_state(squares.steps))
        return {"base": {"coefficients": pull.reshape(base.coefficients.shape)} | spread}

    @property
    def closed_form(self) -> bool:
        return False

    def update(self, statistics: Triangle, settle: Settle) -> Tree:
        """The levels given the lags' slopes, then those given the levels: each is least squares."""
        base = self.base
        settle = settle.within("base")
        paths = self._paths_of(statistics)
        joint = self.over_histories(paths)
        squares = joint.squares(statistics)
        matrices = base.matrices
        is_lag = np.zeros(matrices.shape, bool)
        is_lag[..., self._lag_slopes] = True
        for moving in ~is_lag, is_lag:
            jacobian = self._jacobian(matrices, paths) * moving.reshape(-1, 1, 1, 1)
            designs, targets = squares.whitened(joint.whiteners)
            design = np.einsum("jrq,mjq->jrm", designs, jacobian.reshape(*jacobian.shape[:2], -1))
            changes = settle.least_squares(
                "coefficients", design.reshape(1, targets.size, -1), targets.reshape(1, -1)
            )
            matrices = matrices + changes.reshape(matrices.shape) * moving
            squares = squares.after(np.einsum("m,mjdq->jdq", changes.ravel(), jacobian))
        spread = base.spread_update(self._by_state(squares.scatter), self._by_state(squares.steps), settle)
        return {"base": {"coefficients": matrices.reshape(base.coefficients.shape)} | spread}

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        coefficients = self.base.coefficient_rows(names, "mean")
        return coefficients + self.base.quantities(names)[len(coefficients) :]


class _MeanFormGuide(Guide, family=MeanForm):
    def __init__(self, emission: MeanForm, sample: Values) -> None:
        super().__init__(emission, sample)
        base = emission.base
        self._plain = guide_for(base, sample)
        self.floors = {("base", *key): floor for key, floor in self._plain.floors.items()}
        self._n_lags = base.lags * base.n_columns
        design = design_matrix(sample, base.inputs, len(sample))
        self._centre = np.ma.masked_invalid(design[:, self._n_lags :]).mean(axis=0).filled(0)
        # A lag is measured from its mean already, so its slope leaves the level alone.
        lags = np.arange(1, 1 + self._n_lags)
        others = np.delete(np.arange(1 + design.shape[1]), lags)
        basis = np.zeros((1 + design.shape[1],) * 2)
        basis[np.ix_(lags, lags)] = whitening(design[:, : self._n_lags])[1:, 1:]
        basis[np.ix_(others, others)] = whitening(design[:, self._n_lags :])
        self.bases = {("base", "coefficients"): basis}

    def features(self, x: Values) -> Floats:
        values = as_numbers(x, self.emission.n_columns)
        base = self.emission.base
        latest = design_matrix(x, base.inputs[: base.n_columns], len(x))
        return np.hstack([values, abs(values - latest)])

    def started(self, x: Values, weights: Floats, rng: np.random.Generator) -> Any:
        """The slopes of the intercept form, and each state's mean."""
        plain = self._plain.started(x, weights, rng)
        matrices = plain.matrices.copy()
        covariates = design_matrix(x, plain.covariates, len(x))
        levels = as_numbers(x, plain.n_columns)[:, None] - np.einsum(
            "np,kdp->nkd", covariates, matrices[..., 1 + self._n_lags :]
        )
        counted = (weights[..., None] + 1e-9) * np.isfinite(levels)
        matrices[..., 0] = ratio_or(
            (counted * np.nan_to_num(levels)).sum(axis=0), counted.sum(axis=0), matrices[..., 0]
        )
        return MeanForm(plain.with_values({"coefficients": matrices.reshape(plain.coefficients.shape)}))

    def dispersions(self, emission: MeanForm) -> list[Dispersion]:
        return self._plain.dispersions(emission.base)

    def sort_keys(self, emission: MeanForm) -> Floats:
        matrices = emission.base.matrices
        return np.asarray(matrices[..., 0] + matrices[..., 1 + self._n_lags :] @ self._centre)
