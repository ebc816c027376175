"""A start and a transition, on some data: the one place that says which weights lead into a row."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from fwdbwd.data.design import design_matrix
from fwdbwd.data.sequences import Offsets, Sequences
from fwdbwd.data.times import Entry
from fwdbwd.data.values import Columns, Values
from fwdbwd.engine import problem as engine
from fwdbwd.engine import wide
from fwdbwd.engine.jobs import Job
from fwdbwd.engine.joins import solve
from fwdbwd.engine.problem import Evidence, Problem
from fwdbwd.engine.transitions import Transitions
from fwdbwd.errors import FwdbwdError, StepError, counting_from
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.base import NO_COVARIATES, Transition, require_numbers
from fwdbwd.transitions.matrix import given_matrix
from fwdbwd.transitions.per_step import PerStep, is_per_step
from fwdbwd.transitions.starts import Given, Start, Stationary, Vector
from fwdbwd.transitions.stopping import Stopping

_ROWS_AT_ONCE = 1 << 16


def as_transition(transition: Any, final: object) -> Transition:
    if isinstance(transition, type):
        raise FwdbwdError(f"transition is the class {transition.__name__}; give it parameters")
    if not isinstance(transition, Transition):
        return (PerStep if is_per_step(transition) else given_matrix)(transition, final)
    return transition if final is None else Stopping(transition, final)


def as_start(initial: Any, transition: Transition) -> Start:
    if transition.whole is not transition and isinstance(initial, str | Start):
        raise FwdbwdError("with silent states, initial must be a vector over all the states")
    transition = transition.whole
    if isinstance(initial, str):
        checks.one_of("initial", initial, "stationary", "given")
        if initial == "given":
            return Given(transition.n_states)
        if transition.is_by_move_number or transition.final is not None:
            raise FwdbwdError('initial="stationary" needs one transition matrix, and no stop probabilities')
        if not transition.stationary_varies:  # it must be unique
            transition.log_stationary(NO_COVARIATES)
        return Stationary(transition.n_states)
    start = initial if isinstance(initial, Start) else Vector(checks.distributions("initial", initial, 1))
    if start.n_states != transition.n_states:
        reason = "with an entry for each row of transition"
        checks.wrong_shape("initial", (start.n_states,), (transition.n_states,), reason)
    start.require_suited(transition)
    return start


class _WithStarts(Evidence):
    """The engine has one start for all sequences, so starts that differ go into the evidence."""

    def __init__(self, evidence: Evidence, first_rows: Offsets, log_starts: Floats) -> None:
        self._evidence = evidence
        self._first_rows = first_rows
        self._log_starts = log_starts

    def rows(self, start: int, stop: int) -> Floats:
        rows = np.array(self._evidence.rows(start, stop))
        low, high = self._first_rows.searchsorted((start, stop))
        rows[self._first_rows[low:high] - start] += self._log_starts[low:high]
        return rows


class Dynamics:
    """The move into a row follows that row's inputs. With initial_time=0, a move leads into the first too."""

    _kinds: ClassVar[dict[type, type["Dynamics"]]] = {}

    def __init_subclass__(cls, kind: type[Transition] | None = None) -> None:
        """kind: a transition that has more to it than a matrix for each row."""
        if kind:
            cls._kinds[kind] = cls

    @classmethod
    def class_for(cls, transition: Transition) -> type["Dynamics"]:
        return next((own for kind, own in cls._kinds.items() if isinstance(transition, kind)), cls)

    def __init__(
        self, start: Start, transition: Transition, initial_time: int, evidence_of: Callable[[Values], Floats]
    ) -> None:
        """evidence_of: the emission's, for the inputs that depend on what an observation tells."""
        self.evidence_of = evidence_of
        self.start = start
        self.transition = transition
        self.initial_time = initial_time
        self.graph = transition.graph
        self.reads_first_rows = start.follows_transition or initial_time == 0
        follows = (
            transition.stationary_varies
            if start.follows_transition
            else initial_time == 0 and transition.varies
        )
        self.starts_differ = follows or bool(start.inputs) or start.reads_evidence
        # What a sequence's first row must have: the transition's inputs if it needs them, then the start's.
        borrowed = transition.stationary_inputs if start.follows_transition else transition.inputs
        self._n_borrowed = len(borrowed) if self.reads_first_rows else 0
        self.first_names = (*borrowed[: self._n_borrowed], *start.inputs)

    @cached_property
    def entry(self) -> Entry | None:
        """The one input of a transition that depends on what the observations tell."""
        return next((name for name in self.transition.inputs if isinstance(name, Entry)), None)

    def with_entries(self, data: Sequences, before: Floats | None = None) -> Sequences:
        """The data with that input. Only the first row of a sequence to tell an absorbing state enters it.

        before: for sequences that are under way, the logarithms of their states' probabilities: (N, K).
        """
        table = data.values
        if not (self.entry and isinstance(table, Columns)) or self.entry in table.inputs:
            return data
        told = np.empty(len(table))
        for start in range(0, len(table), _ROWS_AT_ONCE):
            with counting_from(start):
                rows = slice(start, start + _ROWS_AT_ONCE)
                told[rows] = self.entry.is_told(self.evidence_of(table[rows]))
        counts = np.append(0, told.cumsum())
        earlier = (0 if before is None else self.entry.is_told(before)) - counts[data.offsets[:-1]]
        entered = told * (counts[:-1] + earlier.repeat(data.lengths) == 0)
        return data.replace(values=Columns(table.columns, table.inputs | {self.entry: entered}))

    def inputs_into(self, data: Sequences, start: int, stop: int, openings_count: bool = False) -> Floats:
        """The inputs of rows start..stop, (n, P). A row that no move leads into may lack them, and gets 0."""
        names = self.transition.inputs
        rows = self.with_entries(data).values[start:stop]
        with counting_from(start):
            inputs = design_matrix(rows, names, len(rows))
            if len(rows) < stop - start:
                inputs = np.concatenate([inputs, np.zeros((stop - start - len(rows), len(names)))])
            if not openings_count:
                low, high = data.offsets.searchsorted((start, stop))
                inputs[data.offsets[low:high] - start] = 0
            return require_numbers(inputs, names)

    def first_inputs(self, data: Sequences, rows: Offsets) -> Floats:
        """Those of some rows that open sequences."""
        names = self.first_names
        if not (names or self.start.reads_evidence):
            return NO_COVARIATES
        try:
            if self.start.reads_evidence:
                return Given.require_told(self.evidence_of(data.values[rows]))
            inputs = require_numbers(design_matrix(data.values[rows], names, len(rows)), names)
            if (groups := self.start.groups(data)) is not None:
                inputs[:, -1] = 1 / np.bincount(groups)[groups[data.first_rows.searchsorted(rows)]]
            return inputs
        except StepError as error:
            raise StepError(error.problem, rows[error.step]) from None

    def leaving(self, data: Sequences, from_origin: bool = False) -> Transitions:
        """The weights out of each row.

        from_origin: for one sequence, counting a row for time 0 if it has one.
        """
        if not self.transition.varies:
            return self.transition.constant
        data = self.with_entries(data)
        shift = self.initial_time if from_origin else 1

        def inputs_of(start: int, stop: int) -> Floats:
            with counting_from(-start):
                return self.inputs_into(data, start + shift, stop + shift, shift == 0)

        return self.transition.over_rows(inputs_of)

    def _own(self, inputs: Floats) -> Floats:
        return inputs[:, self._n_borrowed :]

    def _borrowed(self, inputs: Floats) -> Floats:
        return inputs[:, : self._n_borrowed]

    def log_origins(self, inputs: Floats) -> Floats:
        """Of the state at initial_time, (n or 1, K), for sequences whose first rows have these inputs."""
        return self.start.log_vectors(self.transition, inputs)

    def log_origin_of(self, one: Sequences) -> Floats:
        """The same for one sequence that is not empty, (K,)."""
        inputs = self.first_inputs(one, one.first_rows) if self.starts_differ else NO_COVARIATES
        return np.asarray(self.log_origins(inputs)[0])

    def _log_first_moves(self, inputs: Floats) -> tuple[Floats, Floats]:
        """Of each link from time 0, (n, links), and of the state that it leads to, (n, K)."""
        joint = (
            self.log_origins(inputs)[:, self.graph.sources]
            + self.transition.weights(self._borrowed(inputs)).logs
        )
        entered = np.full((self.graph.n_states, len(joint)), -np.inf)
        np.logaddexp.at(entered, self.graph.targets, joint.T)
        return joint, entered.T

    @np.errstate(under="ignore")
    def log_starts(self, inputs: Floats) -> Floats:
        """As log_origins, for the state that emits the first observation."""
        if self.initial_time == 1 or self.start.follows_transition:
            return self.log_origins(inputs)
        return self._log_first_moves(inputs)[1]

    @cached_property
    def common_start(self) -> engine.Start:
        if self.starts_differ:
            return engine.Start.of(np.ones(self.graph.n_states))
        if self.reads_first_rows or self.start.has_own_rows:
            return engine.Start(wide.exp(self.log_starts(NO_COVARIATES)[0]))
        return engine.Start.of(self.start.given)

    def log_starts_of(self, data: Sequences) -> Floats:
        """For each sequence that is not empty: (n, K), or (1, K) for all."""
        if not self.starts_differ:
            return wide.log(self.common_start.wide)[None]
        return self.log_starts(self.first_inputs(data, data.first_rows))

    def log_starts_given(self, data: Sequences, evidence: Evidence) -> Floats:
        """As log_starts_of, but given the sequences that each one goes together with."""
        logs, groups = self.log_starts_of(data), self.start.groups(data)
        if groups is None or groups.max(initial=-1) + 1 == len(groups):
            return logs

        def scores(log_starts: Floats) -> Floats:
            problem = self._under(data, evidence, data.first_rows, log_starts)
            return solve(problem, Job()).log_likelihoods[data.lengths > 0]

        return self.start.coupled(logs, self.first_inputs(data, data.first_rows), groups, scores)

    def _under(self, data: Sequences, evidence: Evidence, first_rows: Offsets, log_starts: Floats) -> Problem:
        each = np.broadcast_to(log_starts, (len(first_rows), log_starts.shape[1]))
        return self._problem(data, _WithStarts(evidence, first_rows, each))

    def problem(self, data: Sequences, evidence: Evidence) -> Problem:
        if not self.starts_differ:
            return self._problem(data, evidence)
        if data.window and data.window.low:  # a margin's first row does not open its sequence
            first_rows = data.first_rows[1:]
            return self._under(
                data, evidence, first_rows, self.log_starts(self.first_inputs(data, first_rows))
            )
        return self._under(data, evidence, data.first_rows, self.log_starts_given(data, evidence))

    def _problem(self, data: Sequences, evidence: Evidence) -> Problem:
        final, offsets = self.transition.final, np.array(data.offsets)
        problem = Problem(self.common_start, self.leaving(data), final, evidence, offsets, data.window)
        problem.exact_final = self.transition.wide_final
        return problem

    def first_state(self, steps: Sequences, rng: np.random.Generator) -> int | None:
        """A draw of the state at initial_time, unless the chain stops before it."""
        return int(rng.choice(self.graph.n_states, p=np.exp(self.log_origin_of(steps))))

    def random_path(self, steps: Sequences, rng: np.random.Generator) -> Indices:
        """For one sequence of steps, which holds their inputs. With stop probabilities it may end sooner."""
        if not len(steps.values) or (first := self.first_state(steps, rng)) is None:
            return np.empty(0, np.intp)
        return self.path_from(first, steps, rng)

    def path_from(self, first: int, steps: Sequences, rng: np.random.Generator) -> Indices:
        skipped, final = 1 - self.initial_time, self.transition.final
        path = np.full(len(steps.values) + skipped, first, np.intp)
        uniforms = rng.random(len(path))
        stops = np.zeros(self.graph.n_states) if final is None else final.copy()
        transitions = self.leaving(steps, from_origin=True)
        block = transitions.block_rows(len(path))
        for start in range(0, len(path) - 1, block):
            part = path[start : start + block + 1]
            with counting_from(start):
                reached = transitions.walk(start, stops, uniforms[start:], part)
            if reached < len(part):
                return path[skipped : start + reached]
        return path[skipped:]

    @property
    def log_empty(self) -> float:
        """What an empty sequence scores."""
        return 0.0

    def of_empty_sequences(self, count: float) -> tuple[Any, Any]:
        """What they add to the statistics of the start and of the transition."""
        return None, None

    @np.errstate(under="ignore")
    def before_first_rows(self, inputs: Floats, counts: Floats) -> tuple[Floats, Any]:
        """From the (n, K) counts of first states: the start's statistics, and more of the transition's."""
        if self.start.follows_transition:
            own = self.start.statistics(self._own(inputs), counts)
            return own, self.start.implied_by(self.transition, inputs, counts)
        if self.initial_time == 1:
            return self.start.statistics(self._own(inputs), counts), None
        joint, entered = self._log_first_moves(inputs)
        targets = self.graph.targets
        moves = np.exp(joint - np.where(counts > 0, entered, np.inf)[:, targets]) * counts[:, targets]
        origins = np.zeros((self.graph.n_states, len(moves)))
        np.add.at(origins, self.graph.sources, moves.T)
        start = self.start.statistics(self._own(inputs), origins.T)
        if not self.transition.varies:
            inputs, moves = NO_COVARIATES, moves.sum(axis=0, keepdims=True)
        return start, self.transition.statistics(self._borrowed(inputs), moves, np.zeros(self.graph.n_states))
