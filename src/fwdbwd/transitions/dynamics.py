"""How the hidden state starts, moves and stops: checked once, and kept in the engine's form."""

from functools import cached_property
from typing import Any

import numpy as np

from fwdbwd.data.sequences import Data
from fwdbwd.engine import wide
from fwdbwd.engine.problem import Evidence, GivenEvidence, Problem, Span, Start
from fwdbwd.engine.serial_pass import SerialPass
from fwdbwd.engine.transitions import Graph, Transitions, Weights
from fwdbwd.errors import FwdbwdError, counting_from
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.logit import LogitTransition
from fwdbwd.transitions.stationary import log_stationary

_LARGEST_DENSE_RESULT = 1000
_BYTES_PER_ENTRY = 32


def _is_sparse(matrix: object) -> bool:
    return type(matrix).__module__.startswith("scipy.sparse")  # without importing SciPy


def _sparse_links(transition: Any) -> tuple[Graph, Floats]:
    from scipy import sparse

    try:
        if transition.dtype.kind not in "biuf":
            raise ValueError(f"its values are {transition.dtype}")
        copy = transition.copy()
        if hasattr(copy, "check_format"):
            copy.check_format(full_check=True)
        entries = copy.tocoo()
        matrix = sparse.coo_array((entries.data.astype(np.float64), entries.coords), shape=copy.shape).tocsc()
    except ValueError as error:
        raise FwdbwdError(f"transition is not a valid sparse matrix: {error}") from None
    matrix.eliminate_zeros()
    size = matrix.shape[0]
    sources, targets = matrix.indices.astype(np.intp), np.repeat(np.arange(size), np.diff(matrix.indptr))
    bad = np.flatnonzero(~(np.isfinite(matrix.data) & (matrix.data > 0)))
    if len(bad):
        place = checks.place("transition", (sources[bad[0]], targets[bad[0]]))
        raise FwdbwdError(f"{place} is {matrix.data[bad[0]]}; it must be a probability")
    return Graph(size, sources, targets), matrix.data


class Dynamics(checks.Immutable):
    """The arguments of a Chain. values[s, link] is the probability of a link of the graph at step s."""

    def __init__(self, initial: Any, transition: Any, final: Any, initial_time: int) -> None:
        checks.one_of("initial_time", initial_time, 0, 1)
        self.initial_time = int(initial_time)
        self.sparse = _is_sparse(transition)
        self.logit = transition if isinstance(transition, LogitTransition) else None
        if self.logit:
            if final is not None or initial_time == 0 or isinstance(initial, str):
                raise FwdbwdError(
                    "a LogitTransition takes no final, no initial_time=0 and no stationary start"
                )
            transition = np.full(self.logit.intercepts.shape, 1 / len(self.logit.intercepts))  # for its graph
        if isinstance(transition, np.ndarray):
            size = _BYTES_PER_ENTRY * transition.size
            checks.fits_in_memory(f"a dense transition of shape {transition.shape}", size, "use scipy.sparse")
        matrix = transition if self.sparse else checks.non_negative("transition", transition, 2, 3)
        if len(matrix.shape) < 2 or matrix.shape[-1] != matrix.shape[-2] or not matrix.shape[-1]:
            checks.wrong_shape("transition", matrix.shape, "square", "with a row and a column for each state")
        self.n_states = size = int(matrix.shape[-1])
        self.per_step = len(matrix.shape) == 3
        self.varies = self.per_step or self.logit is not None

        if self.sparse:
            graph, values = _sparse_links(matrix)
            sums = graph.sum_by_source(values)
            counts = np.bincount(graph.sources, minlength=size)
        else:
            graph = Graph.of(matrix.sum(axis=0) if self.per_step else matrix)
            values, sums, counts = graph.gather(matrix), matrix.sum(axis=-1), (matrix > 0).sum(axis=-1)
        if final is None:
            divisors = checks.row_divisors("transition", sums, counts)
        else:
            final = self._per_state("final", checks.non_negative("final", final, 1))
            divisors = checks.row_divisors(
                "transition", sums + final, counts + (final > 0), ", with its final,"
            )
            if self.per_step:  # one final serves every step, so only the rows can give way
                divisors = np.where(
                    (divisors == 1) | (sums == 0) | (final >= 1), 1, sums / np.maximum(1 - final, 1e-300)
                )
            else:
                final /= divisors
        self.graph = graph
        self.final: Floats | None = final
        self._values = np.atleast_2d(values / divisors[..., graph.sources])

        self.stationary = isinstance(initial, str)
        if self.stationary:
            checks.one_of("initial", initial, "stationary")
            if self.per_step or final is not None:
                raise FwdbwdError(
                    'initial="stationary" needs one transition matrix, and no stop probabilities'
                )
            self._log_initial = log_stationary(self.transition)
            initial = np.exp(self._log_initial)
        self.initial = self._per_state("initial", checks.distributions("initial", initial, 1))
        if self.per_step and self.initial_time == 0 and not len(self._values):
            raise FwdbwdError("with initial_time=0, transition needs a matrix for the step from time 0")

    def _per_state(self, name: str, vector: Floats) -> Floats:
        if len(vector) != self.n_states:
            checks.wrong_shape(
                name, vector.shape, (self.n_states,), "with an entry for each row of transition"
            )
        return vector

    @property
    def values(self) -> Floats:
        return self._values

    @property
    def transition(self) -> Any:
        """The matrix or matrices, dense or sparse as they were given."""
        return self.logit or self.like_transition(self._values if self.per_step else self._values[0])

    def like_transition(self, values: Floats) -> Any:
        if self.sparse:
            return self.sparse_matrix(values)
        matrix = self.graph.scatter(values)
        matrix.flags.writeable = False
        return matrix

    def sparse_matrix(self, values: Floats) -> Any:
        from scipy import sparse

        return sparse.csr_array(
            (values, (self.graph.sources, self.graph.targets)), shape=(self.n_states,) * 2
        )

    def as_matrix(self, values: Floats) -> Any:
        """One value per link as a (K, K) array; a sparse one if the transitions are, and K is large."""
        large = self.sparse and self.n_states > _LARGEST_DENSE_RESULT
        return self.sparse_matrix(values) if large else self.graph.scatter(values)

    @cached_property
    def constant(self) -> Transitions:
        return Transitions(self.graph, Weights(self._values[:1]))

    @property
    def can_forget(self) -> bool:
        return self.varies or self.constant.can_forget

    @cached_property
    def origin(self) -> Start:
        """The distribution of the state at initial_time."""
        return Start(wide.exp(self._log_initial)) if self.stationary else Start.of(self.initial)

    @cached_property
    def start(self) -> Start:
        """The distribution of the state that emits the first observation."""
        if self.initial_time == 1:
            return self.origin
        bounds = np.array([0, 2])
        problem = Problem(
            self.origin, self.constant, None, GivenEvidence(np.zeros((2, self.n_states))), bounds
        )
        return Start(SerialPass(problem, Span.whole(2)).message(1))

    def check_length(self, length: int, whose: str) -> None:
        steps = len(self._values) + self.initial_time
        if length != steps:
            raise FwdbwdError(
                f"transition holds {len(self._values)} matrices, which is right for {steps} steps, "
                f"but {whose} has {length}"
            )

    def _covariates_after(self, data: Data, start: int, stop: int) -> Floats:
        """Those of the row after each of start..stop, which rule the move into it; 0 if there is no move."""
        assert self.logit
        first, last = data.offsets.searchsorted((start + 1, min(stop + 1, len(data.values))))
        with counting_from(1):
            values = self.logit.read(data.values[start + 1 : stop + 1], data.offsets[first:last] - start - 1)
        return np.pad(values, ((0, stop - start - len(values)), (0, 0)))

    def logit_weights(self, covariates: Floats) -> Weights:
        assert self.logit
        return Weights(self.graph.gather(self.logit.log_matrices(covariates)), are_logs=True)

    def logit_gradient(self, data: Data, start: int, pairs: Floats) -> Floats:
        """The gradient for the coefficients, from the probabilities of the links out of some rows."""
        assert self.logit
        covariates, moves = self._covariates_after(data, start, start + len(pairs)), self.graph.scatter(pairs)
        surprises = moves - moves.sum(axis=2, keepdims=True) * np.exp(self.logit.log_matrices(covariates))
        return np.asarray(
            np.einsum("nij,np->ijp", surprises, np.column_stack([np.ones(len(pairs)), covariates]))
        )

    def transitions(self, data: Data) -> Transitions:
        if self.logit:
            return Transitions(
                self.graph, lambda *rows: self.logit_weights(self._covariates_after(data, *rows))
            )
        if not self.per_step:
            return self.constant
        lengths = np.diff(data.offsets)
        for number in np.flatnonzero(lengths * (lengths != len(self._values) + self.initial_time)):
            self.check_length(lengths[number], f"sequence {number}" if data.several else "x")
        # No link leaves a sequence's last row, so any matrix does there.
        values = self._values[1 - self.initial_time :]
        steps = len(values) + 1
        values = values if len(values) else np.zeros((1, values.shape[1]))
        return Transitions(
            self.graph, lambda start, stop: Weights(values[np.arange(start, stop) % steps % len(values)])
        )

    def from_origin(self, data: Data, evidence: Evidence) -> Problem:
        """One sequence whose first row is the state at initial_time."""
        transitions, offsets = self.transitions(data), np.array([0, len(data.values) + 1 - self.initial_time])
        if self.per_step and self.initial_time == 0:
            transitions = Transitions(self.graph, lambda start, stop: Weights(self._values[start:stop]))
        return Problem(self.origin, transitions, self.final, evidence, offsets)

    def problem(self, data: Data, evidence: Evidence) -> Problem:
        return Problem(self.start, self.transitions(data), self.final, evidence, data.offsets, data.window)

    def constant_values(self, purpose: str) -> Floats:
        if self.varies:
            advice = "; transition.at(covariates) gives one" if self.logit else ""
            raise FwdbwdError(f"{purpose} needs one transition matrix, not one for each step{advice}")
        return np.asarray(self._values[0])
