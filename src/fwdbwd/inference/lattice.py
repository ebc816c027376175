"""A chain of scores that are not normalised, as map matching and conditional random fields have them."""

from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from fwdbwd.data.sequences import Data, Sequences
from fwdbwd.emissions.given import LogEvidence
from fwdbwd.engine import jobs
from fwdbwd.engine.joins import Solution
from fwdbwd.engine.problem import Evidence
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference import precision
from fwdbwd.inference.calls import Inference
from fwdbwd.inference.core import Core
from fwdbwd.inference.evidence import Emitted
from fwdbwd.inference.labels import States
from fwdbwd.inference.outputs import Output
from fwdbwd.inference.results import Filtered
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.potentials import RULE, Potentials
from fwdbwd.transitions.starts import Vector


def _checked(name: str, scores: ArrayLike, n_states: int) -> Floats:
    vector = checks.numbers(name, scores, 1, finite=False)
    if len(vector) != n_states:
        checks.wrong_shape(name, vector.shape, (n_states,), "with an entry for each row of log_transition")
    checks.require(name, vector, vector < np.inf, RULE)
    return vector


class _WithScores(Evidence):
    """What the engine's weights cannot hold goes into the evidence: the ends, and each matrix's shift."""

    def __init__(self, evidence: Evidence, core: "_LatticeCore", data: Sequences) -> None:
        self._evidence = evidence
        self._core = core
        self._data = data
        window = data.window  # the outer rows of its margins neither open nor end a sequence
        self._first_rows = data.first_rows[1:] if window and window.low else data.first_rows
        self._last_rows = data.last_rows[:-1] if window and window.high < len(data.values) else data.last_rows

    def rows(self, start: int, stop: int) -> Floats:
        core = self._core
        firsts = self._first_rows[slice(*self._first_rows.searchsorted((start, stop)))] - start
        lasts = self._last_rows[slice(*self._last_rows.searchsorted((start, stop)))] - start
        shifts = core.transition.shifts(core.dynamics.inputs_into(self._data, start, stop))
        shifts[firsts] = 0
        rows = self._evidence.rows(start, stop) + shifts[:, None]
        rows[firsts] += core.log_initial
        rows[lasts] += core.log_final
        return rows


class _LatticeCore(Core):
    transition: Potentials
    _solve_short = None

    def __init__(self, log_initial: Floats, transition: Potentials, log_final: Floats) -> None:
        size = transition.n_states
        every_state = Vector(np.full(size, 1 / size)).with_values({"initial": np.ones(size)})
        super().__init__(every_state, transition, LogEvidence(size))
        self.log_initial = log_initial
        self.log_final = log_final

    def evidence(self, data: Sequences, emitted: Emitted | None = None) -> Evidence:
        return _WithScores(super().evidence(data, emitted), self, data)

    def require_digits(self, data: Sequences, solution: Solution) -> None:
        """What a whole row or matrix has in common is added to the evidence, and may have drowned it."""
        if precision.is_in_doubt(solution.log_likelihoods):
            shifts = self.transition.shifts(self.dynamics.inputs_into(data, 0, len(data.values)))
            shifts[data.first_rows] = self.log_initial.max()
            shifts[data.last_rows] += self.log_final.max()
            if (is_huge := abs(shifts) > precision.HUGE).any():
                raise data.error_at(int(is_huge.argmax()), precision.LOST)
        super().require_digits(data, solution)


def _refuse(*arguments: Any, **named: Any) -> NoReturn:
    raise FwdbwdError(
        "this needs probabilities, and a chain from log-potentials has only scores; it has log_likelihood, "
        "filter, smooth, viterbi, best_paths, path_log_prob and sample_paths"
    )


class Lattice(Inference):
    """A chain of scores that are not normalised, made by `Chain.from_log_potentials`.

    Its methods take log-evidence of shape (T, K). `log_likelihood` is the logarithm of the sum of exp(score)
    over all paths. `filter`, `smooth`, `viterbi`, `best_paths`, `path_log_prob` and `sample_paths` work as
    for any chain. Calls that need probabilities, such as `forecast`, `simulate` and `stream`, are refused.

    Attributes:
        n_states: K, the number of states.
        states: The numbers 0 to K - 1.

    Examples:
        >>> lattice = fb.Chain.from_log_potentials([0, 0], [[0, -1], [-np.inf, 0]])
        >>> scores = [[2, 0], [0, 3]]
        >>> round(lattice.log_likelihood(scores), 2), lattice.smooth(scores).probs.round(2).tolist()
        (4.41, [[0.76, 0.24], [0.09, 0.91]])
    """

    core: _LatticeCore

    def __init__(
        self, log_initial: ArrayLike, log_transition: ArrayLike, log_final: ArrayLike | None
    ) -> None:
        moves = Potentials(log_transition)
        ends = (
            np.zeros(moves.n_states)
            if log_final is None
            else _checked("log_final", log_final, moves.n_states)
        )
        super().__init__(_LatticeCore(_checked("log_initial", log_initial, moves.n_states), moves, ends))

    def filter(self, x: Data, *, known: States | None = None, out: Output | None = None) -> Filtered:
        """As for any chain. log_final counts in the log-likelihood, and not in the last row."""
        if not self.core.log_final.any():
            return super().filter(x, known=known, out=out)
        data = self._read(x, known)
        total = self.core.infer(data, jobs.Job()).log_likelihoods
        open_ended = Inference(self.core.replace(log_final=np.zeros(self.n_states)))
        probs = open_ended.filter(data, out=out).probs
        return Filtered(probs, data.per_sequence(total), self._layout(data))

    forecast = trellis = stream = streams = simulate = stationary_distribution = dwell_times = _refuse
    initial = final = property(_refuse)

    def __repr__(self) -> str:
        return f"<Chain from log-potentials: {self.n_states} states>"
