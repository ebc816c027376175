"""Chains that stay where they are, or jump to a state that is drawn afresh."""

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fwdbwd.data.sequences import Sequences
from fwdbwd.engine.blocks import Moves
from fwdbwd.engine.jumps import Jumps, link_weights
from fwdbwd.engine.transitions import Transitions, Weights
from fwdbwd.errors import FwdbwdError
from fwdbwd.kernels.jumps import JUMP, STAY
from fwdbwd.kernels.sweep import Links
from fwdbwd.parameters.declarations import Indices, Parameter, Quantity
from fwdbwd.parameters.domains import Positive, Probability, Simplex
from fwdbwd.parameters.part import Tree
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.base import NO_COVARIATES, Transition
from fwdbwd.transitions.per_step import MOVE_NUMBER, with_move_numbers

_MOST_AS_A_MATRIX = 8  # states; up to here, K² products with time in the lanes beat K with the states there
_FIRST_JUMP, _MOST_GUESSED = 0.1, 0.95


class StayOrJump(Transition, name="stay-or-jump"):
    """Transitions that either keep the state or draw a new one from a fixed distribution.

    The matrix is `(1 - jump) * I + jump * target`. A step costs O(K) in place of O(K²), which suits models
    with many states.

    For a fit, give the class as the transition, or `StayOrJump.using(distance="column")`. Both `jump` and
    `target` are then learnt.

    Args:
        jump: The probability of drawing the state afresh, which may give the same state. It is one number, or
            (T - 1,) with one for each move, which a fit leaves as given.
        target: (K,), the distribution that a jump draws from. By default it is uniform, and stays so when the
            model is improved by `baum_welch`.
        distance: The name of a column with each row's distance from the row before. `jump` is then a single
            rate, and the probability of a jump is `1 - exp(-jump * distance)`. By default, there is none.

    Examples:
        >>> moves = fb.StayOrJump(jump=0.1, target=[0.5, 0.3, 0.2])
        >>> hmm = fb.HMM("stationary", moves, fb.Gaussian([0, 5, 10], [1, 1, 1]))
        >>> hmm.viterbi([0.1, 0.3, 9.8, 5.2]).path.tolist()
        [0, 0, 2, 1]
    """

    def __init__(
        self, jump: ArrayLike, target: ArrayLike | None = None, distance: Hashable | None = None
    ) -> None:
        self.distance = distance
        if distance is None:
            has_no_moves = np.shape(np.array(jump, object)) == (0,)
            self.jump = np.empty(0) if has_no_moves else Probability().checked("jump", jump, 0, 1)
        else:
            self.covariates = checks.column_names("distance", [distance])
            self.jump = checks.non_negative("jump", jump, 0)
        self.target = None if target is None else checks.distributions("target", target, 1)
        if self.target is not None:
            self.n_states = len(self.target)

    @classmethod
    def neutral(cls, n_states: int, /, **options: Any) -> "StayOrJump":
        if unknown := options.keys() - {"distance"}:
            raise FwdbwdError(
                f"to fit, StayOrJump takes only distance; to hold its {min(unknown)}, use fixed="
            )
        return cls(_FIRST_JUMP, np.full(n_states, 1 / n_states), options.get("distance"))

    @classmethod
    def covariates_for(cls, options: Mapping[str, Any]) -> tuple[Any, ...]:
        return () if options.get("distance") is None else (options["distance"],)

    def sized(self, n_states: Callable[[], int]) -> Transition:
        return self if self.target is not None else self._changed(n_states=n_states())

    @property
    def inputs(self) -> tuple[Any, ...]:
        return (MOVE_NUMBER,) if self.jump.ndim else self.covariates

    @property
    def stationary_varies(self) -> bool:
        return False

    def guessed(self, shares: Floats, covariates: Floats) -> "StayOrJump":
        """Each state's chance of being jumped to is its share of the moves out of the others."""
        steps = shares.sum(axis=1)
        chances = (shares.sum(axis=0) - shares.diagonal() + 1e-6) / (steps.sum() - steps + 1e-4)
        jump, apart = min(chances.sum(), _MOST_GUESSED), covariates[covariates > 0]
        jump = -np.log1p(-jump) / np.median(apart) if len(apart) else jump
        return self._changed(jump=np.array(jump), target=chances / chances.sum())

    def prepared(self, data: Sequences, initial_time: int, steps_before: int | None = None) -> Sequences:
        if self.jump.ndim:
            return with_move_numbers(data, initial_time, steps_before, len(self.jump), "chances of a jump")
        return data

    def parameters(self) -> dict[str, Parameter]:
        found = {}
        if not self.jump.ndim:
            domain = Probability() if self.distance is None else Positive(or_zero=True)
            found["jump"] = Parameter(domain, 0, value=self.jump)
        if self.target is not None:
            found["target"] = Parameter(Simplex(), 1, ndims=(1,), value=self.target)
        return found

    @cached_property
    def landing(self) -> Floats:
        return np.full(self.n_states, 1 / self.n_states) if self.target is None else np.array(self.target)

    def _exposures(self, covariates: Floats) -> Floats:
        distances = covariates[:, 0]
        if distances.min(initial=0) < 0:
            raise FwdbwdError(
                f"the column {checks.show(self.distance)} holds {distances.min()}; it must hold each row's "
                "distance from the row before, which is 0 or more"
            )
        return np.asarray(self.jump * distances)

    @np.errstate(divide="ignore", under="ignore", over="ignore")
    def chances(self, covariates: Floats) -> Weights:
        """Of staying and of jumping, into some rows."""
        if self.distance is not None:
            exposures = self._exposures(covariates)
            return Weights(np.column_stack([-exposures, np.log(-np.expm1(-exposures))]), are_logs=True)
        is_by_move = self.jump.ndim and self.jump.size
        jumps = (
            self.jump[covariates[:, 0].astype(np.intp)]
            if is_by_move
            else np.full(len(covariates), self.jump.sum())
        )
        return Weights(np.column_stack([1 - jumps, jumps]))

    def weights(self, covariates: Floats) -> Weights:
        what = f"this, which needs every move between {self.n_states:,} states,"
        checks.fits_in_memory(what, 32 * len(covariates) * self.n_states**2, "use fewer states")
        return link_weights(self.chances(covariates), self.graph.ones, self.landing)

    @cached_property
    def filtering_links(self) -> Links:
        size = self.n_states
        sources = np.column_stack([np.arange(size), np.full(size, size)]).astype(np.uint32).ravel()
        return Links(2 * np.arange(size + 1, dtype=np.uint32), sources, False)

    @np.errstate(divide="ignore")
    def filtering_weights(self, covariates: Floats) -> Weights:
        shares = np.column_stack([np.zeros(self.n_states), np.log(self.landing)]).ravel()
        return Weights(np.tile(self.chances(covariates).logs, self.n_states) + shares, are_logs=True)

    @property
    def _is_a_small_matrix(self) -> bool:
        return not self.varies and self.n_states <= _MOST_AS_A_MATRIX

    @cached_property
    def constant(self) -> Transitions:
        jumps = Jumps(self.chances(NO_COVARIATES), self.landing)
        return jumps.by_links if self._is_a_small_matrix else jumps

    def over_rows(self, inputs_of: Callable[[int, int], Floats]) -> Transitions:
        if not self.varies:
            return self.constant
        return Jumps(lambda start, stop: self.chances(inputs_of(start, stop)), self.landing)

    @np.errstate(divide="ignore")
    def log_stationary(self, covariates: Floats) -> Floats:
        return np.log(self.landing)[None]

    def advanced(self, probs: Floats, covariates: Floats) -> Floats:
        chances = self.chances(covariates).plain
        return np.asarray(probs * chances[:, [STAY]] + self.landing * chances[:, [JUMP]])

    def chances_into(self, target: int) -> Floats:
        return np.asarray(
            self.jump * self.landing[target] + (1 - self.jump) * (np.arange(self.n_states) == target)
        )

    @np.errstate(divide="ignore", over="ignore")
    def dwell_times(self) -> Floats:
        self.require_constant("a dwell time")
        return np.asarray(1 / (self.jump * (1 - self.landing)))

    def restricted(self, allowed: NDArray[np.bool]) -> "StayOrJump":
        raise FwdbwdError(
            "StayOrJump takes no allowed, as any state can jump; a 0 in its target rules out jumps to a state"
        )

    def taken(self, states: Indices) -> "StayOrJump":
        return self._changed(
            n_states=len(states), target=None if self.target is None else self.target[states]
        )

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        rows = super().quantities()
        return [
            row._replace(label="jump rate") if row.label == "jump" and self.covariates else row
            for row in rows
        ]

    @property
    def learns_from_each_move(self) -> bool:
        return not self._is_a_small_matrix

    def _counted(self, covariates: Floats, stays: Floats, jumps: Floats) -> Tree:
        """From the (n, K) expected arrivals in each state, by staying and by jumping."""
        stayed, jumped = stays.sum(axis=1), jumps.sum(axis=1)
        if self.distance is not None:
            # A jump stands for the expected number of events, given that there was one.
            exposures = np.maximum(self._exposures(covariates), 1e-300)
            events = jumped * exposures / -np.expm1(-exposures)
            stayed, jumped = (stayed + jumped) * covariates[:, 0], events
        return {"jump": np.array([jumped.sum(), stayed.sum()]), "target": jumps.sum(axis=0)}

    def statistics_of(self, covariates: Floats, moves: Moves, stops: Floats) -> Tree:
        assert moves.each
        arrivals = moves.each.rows().reshape(len(covariates), 2, -1)
        return self._counted(covariates, arrivals[:, STAY], arrivals[:, JUMP])

    @np.errstate(invalid="ignore")
    def statistics(self, covariates: Floats, moves: Floats, stops: Floats) -> Tree:
        chances = self.chances(covariates).plain
        unmoved = np.nan_to_num(chances[:, [STAY]] / (chances[:, [STAY]] + chances[:, [JUMP]] * self.landing))
        stays = moves[:, :: self.n_states + 1] * unmoved
        return self._counted(
            covariates, stays, moves.reshape(len(moves), self.n_states, -1).sum(axis=2) - stays
        )

    def stationary_statistics(self, covariates: Floats, counts: Floats) -> Tree:
        return {"jump": np.zeros(2), "target": counts.sum(axis=0)}

    def gradient(self, statistics: Tree) -> Tree:
        jumps, rest = statistics["jump"]
        expected = self.jump * (rest if self.covariates else jumps + rest)
        found = {"jump": np.asarray(jumps - expected), "target": statistics["target"]}
        return {name: found[name] for name in self.parameters()}
