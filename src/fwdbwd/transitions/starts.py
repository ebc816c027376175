"""Where a sequence starts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fwdbwd.data.design import Inputs, filled, neutral_coefficients
from fwdbwd.data.sequences import Sequences
from fwdbwd.errors import FwdbwdError, StepError, argument
from fwdbwd.parameters.declarations import (
    Effect,
    Indices,
    Parameter,
    Predicted,
    Quantity,
    coefficient_rows,
    linear_predictor,
)
from fwdbwd.parameters.domains import Coefficients, Simplex
from fwdbwd.parameters.part import Part, Tree
from fwdbwd.parameters.settling import Settle
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.base import Transition


class Start(Part, ABC):
    """The distribution of the state at initial_time."""

    follows_transition = False  # whether it depends on the matrix of a sequence's first row
    reads_evidence = False  # whether its inputs are the log-evidence of that row
    has_own_rows = False  # whether a summary and its user see it as more than a vector

    @property
    @abstractmethod
    def given(self) -> Any:
        """As its user knows it."""

    @abstractmethod
    def log_vectors(self, transition: Transition, inputs: Floats) -> Floats:
        """(n or 1, K), from the first rows of n sequences: any inputs of the transition's, then its own."""

    def implied_by(self, transition: Transition, inputs: Floats, counts: Floats) -> Any:
        """If it follows the transition, what (n, K) counts of first states add to that one's statistics."""
        return transition.stationary_statistics(inputs, counts)

    def require_suited(self, transition: Transition) -> None:
        """Refuse a transition that it cannot go with."""
        return

    def require_suited_data(self, data: Sequences) -> None:
        """The checks of every row, which are too slow to make in each pass."""

    def groups(self, data: Sequences) -> Indices | None:
        """If some sequences are not independent, a number from 0 for each that is not empty."""
        return None

    def without_hindsight(self) -> "Start":
        """The same, but with each sequence given only the earlier ones of its group."""
        return self

    def coupled(
        self, logs: Floats, inputs: Floats, groups: Indices, score: Callable[[Floats], Floats]
    ) -> Floats:
        """Starts under which such sequences can be taken one by one. score: of each, under other starts."""
        raise NotImplementedError

    def drawn_together(self, probs: Floats, groups: Indices, draw: Callable[[Floats], Indices]) -> Floats:
        """Their (n, K) starts, after a draw of whatever each group shares. draw: of a column in each row."""
        raise NotImplementedError

    @property
    def blocks(self) -> list[slice]:
        """The states of each of the chains that it chooses between."""
        return [slice(None)]

    def predictions(self, transition: Transition) -> dict[str, Predicted]:
        """Beside the first state's chances. They take the place of the transition's of the same name."""
        return {}

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        return []

    def statistics(self, inputs: Floats, counts: Floats) -> Any:
        """From each sequence's expected counts of that state, (n, K)."""
        return np.asarray(counts.sum(axis=0))


class Vector(Start):
    """The same probabilities for every sequence."""

    initial = Parameter(Simplex(), state_axes=1, ndims=(1,))

    @property
    def given(self) -> Floats:
        return self.initial

    @np.errstate(divide="ignore")
    def log_vectors(self, transition: Transition, inputs: Floats) -> Floats:
        return np.log(self.initial)[None]

    def gradient(self, statistics: Floats) -> Tree:
        return {"initial": statistics}

    def update(self, statistics: Floats, settle: Settle) -> Tree:
        return {"initial": settle.shares("initial", statistics, self.initial)}


class Stationary(Start):
    """The distribution that the matrix leaves unchanged; with covariates, the matrix of the first row."""

    follows_transition = True

    def __init__(self, n_states: int) -> None:
        self.n_states = n_states

    @property
    def given(self) -> str:
        return "stationary"

    def log_vectors(self, transition: Transition, inputs: Floats) -> Floats:
        return transition.log_stationary(inputs)


class Given(Start):
    """The first observation tells the state, and is not scored: the start is 1 over its probability.

    If it is censored, the states that it stands for are equally likely.
    """

    reads_evidence = True

    def __init__(self, n_states: int) -> None:
        self.n_states = n_states

    @property
    def given(self) -> str:
        return "given"

    def log_vectors(self, transition: Transition, inputs: Floats) -> Floats:
        counts = np.count_nonzero(inputs > -np.inf, axis=1, keepdims=True)
        return np.where(inputs > -np.inf, -inputs - np.log(counts.clip(1)), -np.inf)

    @staticmethod
    def require_told(log_evidence: Floats) -> Floats:
        counts = np.count_nonzero(log_evidence > -np.inf, axis=1)
        is_censored = (counts < log_evidence.shape[1]) & np.isin(log_evidence, (0, -np.inf)).all(axis=1)
        if ((counts := np.where(is_censored, 1, counts)) > 1).any():
            raise StepError(
                f'with {argument("initial")}="given" the first observation must tell the state, but this one '
                f'allows {counts.max()}; have the start learnt, as "free", or give its probabilities',
                int(counts.argmax()),
            )
        return log_evidence


class LogitStart(Start):
    """Starting probabilities that depend on the covariates in a sequence's first row.

    The weight of state k is `exp(coefficients[k, 0] + coefficients[k, 1:] @ covariates)`, and the weights are
    scaled to sum to 1. For a fit, give a formula such as `initial="~ age"`. A fit leaves the first state's
    coefficients at 0, so the others are log-odds against that state.

    Args:
        coefficients: (K, 1 + P), an intercept and then a slope for each covariate.
        covariates: The names of P columns of the data. There must be at least one.

    Examples:
        >>> start = fb.LogitStart([[0, 0], [-5, 0.1]], covariates=["age"])
        >>> hmm = fb.HMM(start, [[0.9, 0.1], [0.1, 0.9]], fb.Gaussian([0, 4], [1, 1]))
        >>> hmm.filter({"score": [2.0], "age": [70]}).probs.round(2).tolist()
        [[0.12, 0.88]]
    """

    coefficients = Parameter(Coefficients())
    has_own_rows = True

    def __init__(self, coefficients: ArrayLike, covariates: Iterable[Hashable]) -> None:
        super().__init__(coefficients, covariates=covariates)
        if not self.covariates or neutral_coefficients(self.covariates).any():
            raise FwdbwdError("a start with covariates needs at least one, and takes no offset")

    def _taken_as_covariates(self, columns: Inputs) -> Inputs:
        return filled(super()._taken_as_covariates(columns))

    @property
    def given(self) -> "LogitStart":
        return self

    def parameters(self) -> dict[str, Parameter]:
        exists = np.broadcast_to(np.arange(self.n_states)[:, None] > 0, self.coefficients.shape)
        declared = Parameter(Coefficients(), value=self.coefficients, exists=exists)
        return {"coefficients": linear_predictor("initial", declared, self.covariates)}

    def taken(self, states: Indices) -> Self:
        return self._changed(
            n_states=len(states), coefficients=self.coefficients[states] - self.coefficients[states[0]]
        )

    def log_weights(self, inputs: Floats) -> Floats:
        odds = self.coefficients[:, :1] + np.einsum("kp,np->kn", self.coefficients[:, 1:], inputs)
        odds -= odds.max(axis=0)
        return np.asarray((odds - np.log(np.exp(odds).sum(axis=0))).T)

    def log_vectors(self, transition: Transition, inputs: Floats) -> Floats:
        return self.log_weights(inputs[:, -len(self.covariates) :])

    def statistics(self, inputs: Floats, counts: Floats) -> Floats:
        excess = counts - counts.sum(axis=1, keepdims=True) * np.exp(self.log_weights(inputs))
        return np.column_stack([excess.sum(axis=0), np.einsum("nk,np->kp", excess, inputs)])

    def gradient(self, statistics: Floats) -> Tree:
        return {"coefficients": statistics}

    @property
    def has_update(self) -> bool:
        return False

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        coefficients = self.coefficients.copy()
        if not coefficients[0].any():  # the reference, which says nothing
            coefficients[0] = np.nan
        return coefficient_rows("logit of starting", coefficients, self.covariates, Effect.ODDS_RATIO)
