"""What every kind of transition has: a graph of possible moves, and their weights into each row."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fwdbwd.data.design import Inputs, filled, refusal_of_input, steady
from fwdbwd.data.sequences import OneSequence, Sequences
from fwdbwd.data.values import Values, as_values
from fwdbwd.engine import wide
from fwdbwd.engine.blocks import Moves
from fwdbwd.engine.scratch import distinct_rows, flat
from fwdbwd.engine.transitions import Graph, Transitions, Weights
from fwdbwd.errors import FwdbwdError
from fwdbwd.kernels.sweep import Links
from fwdbwd.kernels.tiles import interleave
from fwdbwd.kernels.weights import take_logs
from fwdbwd.parameters.declarations import Indices, Move, Parameter, Predicted, Quantity
from fwdbwd.parameters.differences import gradient_by_differences
from fwdbwd.parameters.domains import Link
from fwdbwd.parameters.part import Part, Tree
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.long_run import log_stationary, stationary_moves

Allowed = ArrayLike | None
NO_COVARIATES = np.empty((1, 0))

OVERFLOW = "the log-odds of the moves are NaN, overflow or leave a state no move; rescale the covariates"

_LARGEST_COVARIATE = 1e150
_LARGEST_DENSE = 100  # states


def allowed_moves(allowed: Allowed, n_states: int, may_stay: bool = False) -> NDArray[np.bool] | None:
    """A (K, K) mask. "left-to-right" lets a state stay, or move on to the next."""
    if allowed is None:
        return None
    if isinstance(allowed, str):
        checks.one_of("allowed", allowed, "left-to-right")
        return np.eye(n_states, dtype=bool) | np.eye(n_states, k=1, dtype=bool)
    mask = checks.non_negative("allowed", allowed, 2)
    if mask.shape != (n_states, n_states):
        checks.wrong_shape("allowed", mask.shape, (n_states, n_states), "with a row for each state")
    checks.require("allowed", mask, (mask == 0) | (mask == 1), "True or False")
    mask = mask + np.eye(n_states) * may_stay
    if not mask.any(axis=1).all():
        state = int(mask.any(axis=1).argmin())
        raise FwdbwdError(f"allowed leaves state {state} no move; a state that absorbs may move to itself")
    return mask > 0


def require_numbers(covariates: Floats, names: tuple[Any, ...]) -> Floats:
    if not -_LARGEST_COVARIATE < covariates.min(initial=0) <= covariates.max(initial=0) < _LARGEST_COVARIATE:
        step, column = np.argwhere(~(abs(covariates) < _LARGEST_COVARIATE))[0]
        raise refusal_of_input(names[column], covariates[step, column], step, "a transition needs a number")
    return covariates


class Diagram(NamedTuple):
    """What a picture of the moves shows."""

    matrix: Floats
    caption: str
    are_chances: bool = True


class Transition(Part):
    """The base class for a kind of transition, which says how the state moves.

    For a kind of your own, declare each parameter as a class attribute with `Parameter`, and write
    `log_odds`. To fit it, give the class or its `.using(covariates=...)` as the transition. To save models
    that use it, register a name for it: `class Sticky(fb.Transition, name="sticky")`.

    Args:
        *values: The declared parameters, in the order of their declaration.
        covariates: The names of the P columns that `log_odds` receives. By default, there are none.
        allowed: A (K, K) mask of the possible moves, or "left-to-right". By default, all are possible.
        n_states: The number of states. It is needed only if no parameter has an axis for the states.
        **named: The declared parameters, by name.

    Examples:
        >>> class Sticky(fb.Transition):
        ...     stay = fb.Parameter(fb.Real())
        ...     def log_odds(self, covariates):
        ...         return np.diag(self.stay)
        >>> fb.Chain([1, 0], Sticky(np.log([9, 4]))).dwell_times().round(2).tolist()
        [10.0, 5.0]
    """

    _kinds: ClassVar[dict[str, Any]] = {}
    rows_repeat = False  # whether it is worth looking for equal inputs, to work each out once
    _short_cuts = frozenset({"fill_tile", "statistics_of"})
    _formulas = frozenset({"log_odds", "weights", "statistics"})

    allowed: NDArray[np.bool] | None = None
    final: Floats | None = None  # the probability of stopping after each state
    is_markov_chain = True  # whether the next state depends on the present one alone, by a matrix
    is_in_steps = True  # whether it has a step for each row, so that it can stop after one or take one before
    warns_of_unknowns = False  # whether a fit's warnings name the parameters that have no standard error

    def __init__(
        self,
        *values: ArrayLike,
        covariates: Iterable[Hashable] = (),
        allowed: Allowed = None,
        n_states: int | None = None,
        **named: ArrayLike,
    ) -> None:
        if n_states is not None:
            self.n_states = checks.whole_number("n_states", n_states, 1)
        super().__init__(*values, covariates=covariates, **named)
        if "n_states" not in vars(self):
            raise FwdbwdError(
                f"{type(self).__name__} needs n_states, as no parameter says how many there are"
            )
        self.allowed = allowed_moves(allowed, self.n_states)

    @classmethod
    def neutral(cls, n_states: int, /, **options: Any) -> Self:
        if not any(declared.state_axes for declared in cls._declarations.values()):
            options["n_states"] = n_states
        return super().neutral(n_states, **options)

    @classmethod
    def template(cls, n_states: int, allowed: NDArray[np.bool] | None, options: Mapping[str, Any]) -> Self:
        """For a fit from nothing."""
        neutral = cls.neutral(n_states, **options)
        return neutral if allowed is None else neutral.restricted(allowed)

    def suited_to(self, x: Values) -> Self:
        """A template, with whatever it must remember of its data."""
        return self

    @classmethod
    def covariates_for(cls, options: Mapping[str, Any]) -> tuple[Any, ...]:
        """The columns that it will read, when it is made with these options."""
        return checks.column_names("covariates", options.get("covariates", ()))

    @staticmethod
    def moves_in(allowed: Allowed, n_states: int) -> NDArray[np.bool] | None:
        """The `allowed` argument of a fit, as a mask."""
        return allowed_moves(allowed, n_states)

    @staticmethod
    def idle_rows(data: Sequences, starts_stationary: bool) -> Indices:
        """The rows whose covariates no move reads."""
        return data.first_rows[:0] if starts_stationary else data.first_rows

    @property
    def between_rows(self) -> NDArray[np.bool] | None:
        """Which states can follow which in the next row, unless all can."""
        return self.allowed

    @property
    def regressors(self) -> Inputs:
        """Those of its inputs that have slopes."""
        return self.covariates

    def _taken_as_covariates(self, columns: Inputs) -> Inputs:
        return filled(super()._taken_as_covariates(columns))

    def log_odds(self, covariates: Floats) -> Floats:
        """Compute the logarithm of each move's weight, before the weights are scaled.

        A kind of your own must define this. The weights in each row of each matrix are then scaled to sum
        to 1.

        Args:
            covariates: (n, P), the covariates of the rows that are entered.

        Returns:
            (n, K, K), from row to column. Without covariates, (K, K) will do.

        Examples:
            >>> moves = fb.LogitTransition([[0, -2], [-2, 0]], slopes=[[0, 1], [0, 0]], covariates=["wind"])
            >>> moves.log_odds(np.array([[3.0]])).tolist()
            [[[0.0, 1.0], [-2.0, 0.0]]]
        """
        raise NotImplementedError(f"{type(self).__name__} must have a log_odds method")

    def at(self, covariates: OneSequence) -> Floats:
        """Compute the transition matrix at given values of the covariates.

        Args:
            covariates: A data frame or a dict of columns, with n rows. A lag takes the row's own value. For
                `Rates`, the column of times says how much time has passed since time 0.

        Returns:
            (n, K, K), the probability of each move from row to column, for each row of the table. For
                `Durations`, it is (1, K, K) and holds the jumps.

        Examples:
            >>> moves = fb.LogitTransition([[0, -2], [-2, 0]], slopes=[[0, 1], [0, 0]], covariates=["wind"])
            >>> moves.at({"wind": [0, 2, 4]})[:, 0, 1].round(2).tolist()
            [0.12, 0.5, 0.88]
        """
        matrices = self.predictions()["transition"]
        return matrices.at(steady(as_values(covariates), matrices.inputs))

    @cached_property
    def graph(self) -> Graph:
        return (
            Graph.complete(self.n_states)
            if self.allowed is None
            else Graph.of(self.allowed.astype(np.float64))
        )

    @property
    def wide_final(self) -> Floats | None:
        return None if self.final is None else wide.of(self.final)

    def sized(self, n_states: Callable[[], int]) -> "Transition":
        """With the number of states of the rest of the model, if it has none of its own."""
        return self

    @property
    def varies(self) -> bool:
        return bool(self.inputs)

    @property
    def stationary_varies(self) -> bool:
        return self.varies

    @property
    def stationary_inputs(self) -> Inputs:
        return self.inputs

    @property
    def scores_times(self) -> bool:
        """Whether the likelihood has densities for the times, which so are among the observations."""
        return False

    def guessed(self, shares: Floats, covariates: Floats) -> Self | None:
        """Values that give about these (K, K) shares of the moves, if it knows a quick way to them."""
        return None

    def loosened(self, template: "Transition", share: float) -> Self:
        """With that share of a fit's even template mixed in, if it has chances that EM is slow to raise."""
        return self

    def mean_matrix(self, covariates: Floats) -> Floats:
        """The Markov chain that is most like it, at (n, P) inputs."""
        return self.graph.scatter(self.weights(covariates).plain.mean(axis=0))

    def warnings(self, names: tuple[Any, ...]) -> Iterable[str]:
        """What a fit that ends here should tell its user. names: of the states."""
        return ()

    def obstacle(self, covariates: Floats) -> str:
        """What to add to the refusal of an impossible move, from the (1, P) inputs of its row."""
        return ""

    @property
    def is_by_move_number(self) -> bool:
        """Whether it was given a value for each move, and so fits only data of that length."""
        return self.varies and not self.covariates

    @np.errstate(under="ignore", divide="ignore", invalid="ignore")
    def weights(self, covariates: Floats) -> Weights:
        """Of the graph's links into some rows, from the (n, P) inputs of those rows."""
        shape = len(covariates), self.n_states, self.n_states
        odds = np.asarray(self.log_odds(covariates), np.float64)
        if odds.shape not in (shape, shape[1:]):
            checks.wrong_shape(
                f"the array from {type(self).__name__}.log_odds", odds.shape, shape, "a matrix a row"
            )
        # With the rows last, as NumPy is slow to reduce a short last axis.
        logs = np.array(np.moveaxis(np.broadcast_to(odds, shape), 0, 2), order="C")
        if self.allowed is not None:
            logs[~self.allowed] = -np.inf
        logs -= logs.max(axis=1, keepdims=True)
        if np.isnan(logs).any():
            raise FwdbwdError(OVERFLOW)
        logs -= np.log(np.exp(logs).sum(axis=1, keepdims=True))
        return Weights(self.graph.gather(np.moveaxis(logs, 2, 0)), are_logs=True)

    def distinct(self, covariates: Floats) -> tuple[Indices, Indices]:
        """The rows that are the first to have their matrices, and which of those each row has."""
        return distinct_rows(covariates)

    def distinct_weights(self, covariates: Floats) -> Weights:
        """As weights, for rows that are known to differ."""
        return self.weights(covariates)

    def fill_tile(self, covariates: Floats, tile: Floats) -> None:
        """Write the same weights into one of the engine's tiles."""
        interleave(flat(self.weights(covariates).coarse), tile)

    @cached_property
    def constant(self) -> Transitions:
        """In the engine's form, if it does not vary."""
        return Transitions(self.graph, self.weights(NO_COVARIATES))

    def over_rows(self, inputs_of: Callable[[int, int], Floats]) -> Transitions:
        """In the engine's form, given the inputs of the moves out of rows start..stop."""
        if not self.varies:
            return self.constant
        return Transitions(
            self.graph,
            lambda start, stop: self.weights(inputs_of(start, stop)),
            lambda start, stop, tile: self.fill_tile(inputs_of(start, stop), tile),
            lambda start, stop, tile: self.fill_log_tile(inputs_of(start, stop), tile),
        )

    def fill_log_tile(self, covariates: Floats, tile: Floats) -> bool:
        """False if some weight is too small for this way."""
        if type(self).fill_tile is Transition.fill_tile:
            return False
        self.fill_tile(covariates, tile)
        return take_logs(tile)

    @property
    def filtering_links(self) -> Links:
        """For probabilities that sum to 1. The source K stands for all the states together."""
        return self.graph.incoming

    def filtering_weights(self, covariates: Floats) -> Weights:
        return self.weights(covariates) if self.varies else self.constant.leaving(0, 1)

    @property
    def takes_pseudo_moves(self) -> bool:
        """Whether a pseudocount stands for moves at the data's covariates, as it has no probabilities."""
        return False

    def require_constant(self, purpose: str) -> None:
        if self.varies:
            advice = "; transition.at(covariates) gives one" if self.covariates else ""
            raise FwdbwdError(f"{purpose} needs one transition matrix, not one for each step{advice}")

    def constant_values(self, purpose: str) -> Floats:
        """The probability of each link."""
        self.require_constant(purpose)
        return np.asarray(self.constant.leaving(0, 1).plain[0])

    def log_stationary(self, covariates: Floats) -> Floats:
        """Of the distribution that each row's matrix leaves unchanged, (n, K)."""
        return log_stationary(self.graph, self.weights(covariates).plain)

    def stationary_statistics(self, covariates: Floats, counts: Floats) -> Any:
        """What (n, K) counts of states, drawn from those distributions, add to its statistics."""
        moves = stationary_moves(self.graph, self.weights(covariates).plain, counts)
        return self.statistics(covariates, moves, np.zeros(self.n_states))

    def advanced(self, probs: Floats, covariates: Floats) -> Floats:
        """(n, K) probabilities after one move, each under its row of covariates."""
        if self.varies:
            return np.asarray((probs[:, None] @ self.graph.scatter(self.weights(covariates).plain))[:, 0])
        return np.asarray(probs @ self._matrix)

    @cached_property
    def _matrix(self) -> Any:
        values = self.constant_values("a move")
        return self.sparse_matrix(values) if self.n_states > _LARGEST_DENSE else self.graph.scatter(values)

    def prepared(self, data: Sequences, initial_time: int, steps_before: int | None = None) -> Sequences:
        """The data with any inputs that no column holds. steps_before: in a stream, those already taken."""
        return data

    @property
    def given(self) -> Any:
        """As its user knows it."""
        return self

    @property
    def whole(self) -> "Transition":
        """Between all the states, with any that are silent."""
        return self

    def all_names(self, names: tuple[Any, ...]) -> tuple[Any, ...]:
        """From those of the states that emit."""
        return names

    def over_all(self, rows: list[Quantity]) -> list[Quantity]:
        """Rows about the states that emit, with NaN for any others."""
        return rows

    def diagram(self) -> Diagram:
        return Diagram(
            self.graph.scatter(self.constant_values("a transition graph")), "chances of the moves, per step"
        )

    def sparse_matrix(self, values: Floats) -> Any:
        from scipy import sparse

        return sparse.csr_array(
            (values, (self.graph.sources, self.graph.targets)), shape=(self.n_states,) * 2
        )

    def as_matrix(self, values: Floats) -> Any:
        """A value for each link as a (K, K) array."""
        return self.graph.scatter(values)

    def parameters(self) -> dict[str, Parameter]:
        """Where a parameter has an entry for each move, a move that is not allowed has none."""
        found = super().parameters()
        for name, each in found.items():
            if each.state_axes == 2 and self.allowed is not None and each.exists is None:
                allowed = np.expand_dims(self.allowed, tuple(range(2, each.value.ndim)))
                found[name] = replace(each, exists=np.broadcast_to(allowed, each.value.shape))
        return found

    def taken(self, states: Indices) -> Self:
        allowed = {} if self.allowed is None else {"allowed": self.allowed[np.ix_(states, states)]}
        return super().taken(states).for_states(len(states), allowed)

    def restricted(self, allowed: NDArray[np.bool]) -> Self:
        """With no moves but these."""
        both = allowed if self.allowed is None else allowed & self.allowed
        return self._changed(allowed=allowed_moves(both, self.n_states))

    def statistics(self, covariates: Floats, moves: Floats, stops: Floats) -> Any:
        """moves: the expected count of each link into each row, (n, links).

        stops: (K,), of sequences ending.
        """

        def log_probs(transition: Any) -> Floats:
            return np.asarray(transition.weights(covariates).logs)

        return gradient_by_differences(self, log_probs, moves)

    def statistics_given(self, covariates: Floats, moves: Floats, weights: Weights) -> Any:
        """The same for a chain that does not stop, with the distinct_weights of those rows at hand."""
        return self.statistics(covariates, moves, np.zeros(self.n_states))

    @property
    def learns_from_each_move(self) -> bool:
        """If not, its statistics are made once, from the counts of all the moves."""
        return bool(self.covariates)

    def statistics_of(self, covariates: Floats, moves: Moves, stops: Floats) -> Any:
        """The same from the engine's own form. covariates: for all the rows that moves.each covers."""
        assert moves.each
        return self.statistics(covariates[moves.each.low : moves.each.high], moves.each.rows(), stops)

    def gradient(self, statistics: Any) -> Tree:
        return dict(statistics)

    @property
    def has_update(self) -> bool:
        return False

    def dwell_times(self) -> Floats:
        """The mean number of steps that a visit to each state lasts."""
        graph = self.graph
        leaving = graph.sum_by_source(self.constant_values("a dwell time") * (graph.sources != graph.targets))
        with np.errstate(divide="ignore", over="ignore"):
            return np.asarray(1 / (leaving + (0 if self.final is None else self.final)))

    def predictions(self) -> dict[str, Predicted]:
        return {
            "transition": Predicted(self._matrices, self.inputs, Link.LOGIT),
            "stationary": Predicted(self._long_run_shares, self.inputs, Link.LOGIT),
            "dwell": Predicted(self._mean_visits, self.inputs, Link.LOG_ABOVE_ONE),
        }

    def _matrices(self, covariates: Floats) -> Floats:
        return self.graph.scatter(np.exp(self.weights(covariates).logs))

    def _long_run_shares(self, covariates: Floats) -> Floats:
        if self.final is not None:
            raise FwdbwdError("a chain that stops has no stationary distribution")
        return np.exp(self.log_stationary(covariates))

    @np.errstate(divide="ignore")
    def _mean_visits(self, covariates: Floats) -> Floats:
        leaving = (self._matrices(covariates) * (1 - np.eye(self.n_states))).sum(axis=2)
        return np.asarray(1 / (leaving + (0 if self.final is None else self.final)))

    def chances_into(self, target: int) -> Floats:
        """A column of the matrix."""
        return self.graph.sum_by_source(self.constant_values("a summary") * (self.graph.targets == target))

    def move_probabilities(self, names: tuple[Any, ...]) -> list[Quantity]:
        """Of the moves to the first states, which have these names, and of stopping."""
        rows = []
        if not self.varies:
            for target, name in enumerate(names):
                rows.append(
                    Quantity(
                        f"to {name}", self.chances_into(target), Link.LOGIT, move=Move("transition", target)
                    )
                )
        if self.final is not None:
            rows.append(Quantity("stop", self.final, Link.LOGIT))
        return rows
