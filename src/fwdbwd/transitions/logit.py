"""Transition probabilities that depend on covariates."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fwdbwd.data.design import learnt_terms, neutral_coefficients
from fwdbwd.engine.blocks import Moves
from fwdbwd.engine.scratch import scratch, with_tile
from fwdbwd.kernels import logit
from fwdbwd.kernels.jit import Ints
from fwdbwd.kernels.pairs import PAIR_STEPS
from fwdbwd.kernels.simd import LANES
from fwdbwd.parameters.declarations import (
    Effect,
    Indices,
    Move,
    Parameter,
    Quantity,
    View,
    coefficient_rows,
    views_by_term,
    with_terms,
)
from fwdbwd.parameters.domains import Coefficients
from fwdbwd.parameters.part import Tree
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.base import Allowed
from fwdbwd.transitions.log_linear import Levels, LogLinear

_LARGEST_COEFFICIENT = 1e150
_RAREST = 1e-4  # a starting chance; from a lower one the slope is too slight to climb
_SATURATION = 10.0  # log-odds


class LogitTransition(LogLinear, name="logit"):
    """Transition probabilities that depend on covariates, through a multinomial logit.

    The weight of the move from state i to state j is `exp(intercepts[i, j] + slopes[i, j] @ covariates)`,
    with the covariates of the row that is entered. The weights out of each state are scaled to sum to 1.

    For a fit, give a formula such as `transition="~ wind"`. A fit leaves the diagonals at 0, so the other
    coefficients are log-odds against staying. For a state that cannot stay, they are against its first
    allowed move.

    Args:
        intercepts: (K, K), from row to column. An intercept of -inf rules a move out.
        slopes: (K, K, P), or (K, K) for one covariate.
        covariates: The names of P columns of the data.
        allowed: A (K, K) mask of the possible moves, or "left-to-right". By default, all are possible.

    Attributes:
        coefficients: (K, K, 1 + P), the intercepts and the slopes together.

    Examples:
        >>> moves = fb.LogitTransition([[0, -2], [-2, 0]], slopes=[[0, 1], [0, 0]], covariates=["wind"])
        >>> moves.at({"wind": [0, 2]}).round(2).tolist()
        [[[0.88, 0.12], [0.12, 0.88]], [[0.5, 0.5], [0.12, 0.88]]]
    """

    coefficients = Parameter(Coefficients(), state_axes=2)

    def __init__(
        self,
        intercepts: ArrayLike,
        slopes: ArrayLike,
        covariates: Iterable[Hashable],
        allowed: Allowed = None,
    ) -> None:
        names = checks.column_names("covariates", covariates)
        ruled_out = np.equal(np.array(intercepts, object), -np.inf)
        levels = checks.numbers("intercepts", np.where(ruled_out, 0, np.array(intercepts, object)), 2)
        size = len(levels)
        if levels.shape != (size, size):
            checks.wrong_shape("intercepts", levels.shape, "square", "with a row for each state")
        effects = np.atleast_3d(checks.numbers("slopes", slopes, 2, 3))
        if effects.shape != (size, size, len(names)):
            checks.wrong_shape("slopes", effects.shape, (size, size, len(names)), "to match the rest")
        super().__init__(np.dstack([levels, effects]), covariates=names, allowed=allowed)
        if ruled_out.any():
            self.__setstate__({"allowed": self.restricted(~ruled_out).allowed})

    @classmethod
    def neutral(cls, n_states: int, /, **options: Any) -> "LogitTransition":
        names = checks.column_names("covariates", options.pop("covariates", ()))
        slopes = (1 - np.eye(n_states))[..., None] * neutral_coefficients(names)[1:]
        return cls(np.zeros((n_states, n_states)), slopes, names, **options)

    @property
    def intercepts(self) -> Floats:
        return self.coefficients[..., 0]

    @property
    def slopes(self) -> Floats:
        return self.coefficients[..., 1:]

    def arguments(self) -> dict[str, Any]:
        arguments = {"covariates": self.covariates, "intercepts": self.intercepts, "slopes": self.slopes}
        return arguments if self.allowed is None else arguments | {"allowed": self.allowed}

    def log_odds(self, covariates: Floats) -> Floats:
        effects = np.einsum("ijp,pn->ijn", self.slopes, np.ascontiguousarray(covariates.T))
        return np.asarray(np.moveaxis(self.intercepts[..., None] + effects, 2, 0))

    @cached_property
    def _by_source(self) -> tuple[Ints, Ints, Floats]:
        """Where each source's links begin, where each link is in a tile, and its coefficients."""
        graph = self.graph
        coefficients = self.coefficients[graph.sources, graph.targets]
        order = graph.by_source
        if self.allowed is not None:
            order = order[self.allowed[graph.sources, graph.targets][order]]
        starts = np.searchsorted(graph.sources[order], np.arange(self.n_states + 1))
        return starts.astype(np.uint32), order.astype(np.uint32), coefficients[order]

    def fill_tile(self, covariates: Floats, tile: Floats) -> None:
        if len(self._by_source[1]) < tile.shape[1]:
            tile[:] = 0
        is_tame = self.covariates and abs(self.coefficients).max() < _LARGEST_COEFFICIENT  # so no sum is NaN
        if not (is_tame and logit.weights(*self._by_source, *with_tile(covariates, len(tile)), tile)):
            super().fill_tile(covariates, tile)

    def statistics_of(self, covariates: Floats, moves: Moves, stops: Floats) -> Any:
        if not (moves.each and moves.weights):
            return super().statistics_of(covariates, moves, stops)
        starts, columns, coefficients = self._by_source
        counts, sums = moves.each.tile(), np.zeros_like(coefficients)
        left = scratch("departures", (PAIR_STEPS, LANES))
        logit.gradient(
            starts, columns, *with_tile(covariates, len(counts)), counts, moves.weights.tile(), left, sums
        )
        gradient = np.zeros_like(self.coefficients)
        gradient[self.graph.sources[columns], self.graph.targets[columns]] = sums
        return {"coefficients": gradient}

    def _views(self) -> dict[str, View]:
        entries = np.arange(self.coefficients.size).reshape(self.coefficients.shape)
        views = views_by_term("transition", entries, 2, ["Intercept", *self.covariates])
        return views | {"intercepts": View.of(entries[..., 0], 2), "slopes": View.of(entries[..., 1:], 2)}

    def _compared(self) -> tuple[NDArray[np.bool], Indices]:
        """The moves that have odds, and what each state's are against: staying, or else its first move."""
        states = np.arange(self.n_states)
        moves = np.ones((self.n_states,) * 2, bool) if self.allowed is None else self.allowed.copy()
        against = np.where(moves.diagonal(), states, moves.argmax(axis=1))
        moves[states, against] = False
        return moves, against

    def guessed(self, shares: Floats, covariates: Floats) -> Self | None:
        if not learnt_terms(self.covariates)[0] or neutral_coefficients(self.covariates).any():
            return None
        moves, against = self._compared()
        logs = np.log(np.maximum(shares, _RAREST * shares.sum(axis=1, keepdims=True)))
        coefficients = np.zeros(self.coefficients.shape)
        coefficients[..., 0] = moves * (logs - logs[np.arange(self.n_states), against, None])
        return self.with_values({"coefficients": coefficients})

    def levels(self, covariates: Floats) -> Levels:
        moves, against = self._compared()
        odds = self.log_odds(covariates)
        odds = odds - odds[:, np.arange(self.n_states), against, None]
        terms = np.column_stack([np.ones(len(odds)), covariates])
        return Levels(np.where(moves, odds, 0), terms, _SATURATION)

    def parameters(self) -> dict[str, Parameter]:
        declared = replace(LogitTransition.coefficients, value=self.coefficients, named_parts=self._views)
        return {"coefficients": with_terms(declared, self._compared()[0][..., None], self.covariates)}

    @property
    def takes_pseudo_moves(self) -> bool:
        return True

    def statistics(self, covariates: Floats, moves: Floats, stops: Floats) -> Tree:
        counts = self.graph.scatter(moves)
        expected = counts.sum(axis=2, keepdims=True) * self.graph.scatter(
            np.exp(self.weights(covariates).logs)
        )
        terms = np.column_stack([np.ones(len(moves)), covariates])
        return {"coefficients": np.einsum("nij,np->ijp", counts - expected, terms)}

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        coefficients = self.coefficients.copy()
        if self.allowed is not None:
            coefficients[~self.allowed] = [-np.inf] + [0] * len(self.covariates)
        return [
            row
            for target, name in enumerate(names or range(self.n_states))
            for row in coefficient_rows(
                f"logit to {name}",
                coefficients[:, target],
                self.covariates,
                Effect.ODDS_RATIO,
                Move("log-odds against staying", target),
            )
        ]

    def __repr__(self) -> str:
        return f"<LogitTransition: {self.n_states} states, on {checks.show(list(self.covariates))}>"
