"""A model behind its public face: a start, a transition and an emission, and how they meet the engine."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from fwdbwd.data.design import feeds_back, sources_of, worked_out
from fwdbwd.data.lags import Grouping
from fwdbwd.data.reading import read
from fwdbwd.data.sequences import UNKNOWN_STATE, Sequences, as_sequences
from fwdbwd.data.values import Columns, Values, as_array
from fwdbwd.data.wanted import Wanted
from fwdbwd.emissions.base import Emission
from fwdbwd.emissions.given import LogEvidence
from fwdbwd.emissions.histories import histories
from fwdbwd.emissions.repeats import Repeats
from fwdbwd.engine.jobs import Job
from fwdbwd.engine.joins import Solution, solve
from fwdbwd.engine.pieces import MIN_ROWS
from fwdbwd.engine.problem import Evidence, Problem
from fwdbwd.engine.scratch import flat, scratch
from fwdbwd.engine.transitions import Transitions
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.inference import precision
from fwdbwd.inference.evidence import Emitted, Known, Remembered, Repeated
from fwdbwd.inference.joint import on_histories
from fwdbwd.kernels.short import solve_short
from fwdbwd.parameters.declarations import Indices, Quantity
from fwdbwd.parameters.domains import Link
from fwdbwd.parameters.part import Part
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.base import NO_COVARIATES, Transition
from fwdbwd.transitions.dynamics import Dynamics
from fwdbwd.transitions.histories import HistoryDynamics, HistoryTransition
from fwdbwd.transitions.starts import Start, Vector

_SHORT_ROWS = 64


def _plainest(emission: Emission, values: Values) -> Values:
    if type(values) is Columns and len(values.columns) == 1 and not emission.inputs:
        return next(iter(values.columns.values()))
    return values


def _evidence_of(emission: Emission, values: Values) -> Floats:
    return emission.evidence(_plainest(emission, values))


class Core(Part):
    """Its parts have been checked, and fit each other. Learning changes it through the walks of a Part."""

    def __init__(
        self,
        start: Start,
        transition: Transition,
        emission: Emission,
        initial_time: int = 1,
        states: tuple[Any, ...] | None = None,
        columns: tuple[Any, ...] | None = None,
    ) -> None:
        self.start = start
        self.transition = transition
        self.emission = emission
        self.initial_time = initial_time
        self.n_states = transition.n_states
        self.states = (emission.state_names or tuple(range(self.n_states))) if states is None else states
        self.columns = columns

    @property
    def all_states(self) -> tuple[Any, ...]:
        """With the silent ones."""
        return self.transition.all_names(self.states)

    def children(self) -> Mapping[Any, Part]:
        return {"start": self.start, "transition": self.transition, "emission": self.emission}

    @property
    def alike_states(self) -> Indices | None:
        return self.start.alike_states

    def replace(self, **changes: Any) -> "Core":
        return self._changed(**changes)

    @cached_property
    def dynamics(self) -> Dynamics:
        return Dynamics.class_for(self.transition)(
            self.start, self.transition, self.initial_time, partial(_evidence_of, self.emission)
        )

    @cached_property
    def _joint(self) -> "Core":
        return _JointCore(self)

    @property
    def joint(self) -> "Core":
        """The model that the engine runs. If the emission remembers, its states are histories of these."""
        return self._joint if self.emission.memory else self

    @property
    def without_hindsight(self) -> "Core":
        """For results that are given only the past."""
        start = self.start.without_hindsight()
        return self if start is self.start else self.replace(start=start)

    def reported(self, values: Floats) -> Floats:
        """Probabilities or counts of its states, along a last axis, as those of the user's states."""
        return values

    def reported_links(self, counts: Floats) -> Floats:
        return counts

    def lifted(self, path: Indices, offsets: Indices) -> Indices:
        """A path of the user's states, in its own."""
        return path

    @cached_property
    def wanted(self) -> Wanted:
        emission = self.emission
        inputs = tuple(dict.fromkeys((*self.start.inputs, *self.transition.covariates, *emission.inputs)))
        groups = tuple(each for each in sources_of(inputs) if isinstance(each, Grouping))
        columns = self.columns or emission.column_names
        return Wanted(columns, emission.n_wanted, emission.takes_numbers, inputs, groups)

    @property
    def feeds_back(self) -> bool:
        """Whether a step depends on earlier observations."""
        return feeds_back(self.wanted.inputs, self.wanted.columns)

    def read(self, x: Any) -> Sequences:
        data = read(x, self.wanted)
        self.start.require_suited_data(data)
        return self.transition.prepared(data, self.initial_time)

    def observations(self, values: Values) -> Values:
        """The values in the plainest form that the emission takes."""
        return _plainest(self.emission, values)

    def worked_out(self, data: Sequences) -> Sequences:
        """The data in a form that is quick to go over many times."""
        self.start.require_suited_data(data)
        values = data.values
        plain = self.observations(values)
        compact = self.emission.compact(plain)
        if compact is plain:
            compact = values
        elif isinstance(values, Columns) and plain is not values:
            compact = Columns(dict.fromkeys(values.columns, compact), values.inputs)
        compact = worked_out(compact, self.wanted.inputs)
        return self.dynamics.with_entries(data if compact is values else data.replace(values=compact))

    def emitted(self, data: Sequences, repeats: Repeats | None = None) -> Emitted:
        values = self.observations(data.values)
        if repeats is not None:
            return Repeated(self.emission, values, repeats)
        return (
            Remembered if self.emission.has_inputs_but_no_kernel and len(values) <= MIN_ROWS else Emitted
        )(self.emission, values)

    def evidence(self, data: Sequences, emitted: Emitted | None = None) -> Evidence:
        evidence = emitted or self.emitted(data)
        return evidence if data.known is None else Known(evidence, data.known, np.arange(self.n_states))

    def problem(self, data: Sequences, emitted: Emitted | None = None) -> Problem:
        return self.joint.dynamics.problem(data, self.joint.evidence(data, emitted))

    @property
    def is_a_chain(self) -> bool:
        """Whether its data is log-evidence, in the place of observations."""
        return isinstance(self.emission, LogEvidence)

    def speak_of(self, values: Values, row: int) -> str:
        if self.is_a_chain:
            return "the evidence"
        return f"the observation {checks.show(as_array(values[row : row + 1]).tolist()[0])}"

    def refusal_of(self, data: Sequences, row: int, can_stop: bool) -> StepError:
        if self.emitted(data).rows(row, row + 1).max() == -np.inf:
            reason = "it has probability 0 in every state"
        elif data.known is not None and data.known[row] != UNKNOWN_STATE:
            state = checks.show(self.states[data.known[row]])
            reason = f"the state there is known to be {state}, which cannot be reached or does not allow it"
        else:
            reason = "no state that allows it can be reached here"
            if can_stop and row in data.last_rows:
                reason += " and then stop"
            if row not in data.first_rows:
                reason += self._obstacle(data, row)
        return StepError(f"{self.speak_of(data.values, row)} is impossible: {reason}", row)

    def _obstacle(self, data: Sequences, row: int) -> str:
        before = np.flatnonzero(self.emitted(data).rows(row - 1, row)[0] > -np.inf)
        told = len(before) == 1 and len(self.states) == self.n_states > 1
        origin = f" from state {checks.show(self.states[before[0]])}" if told else ""
        return origin + self.transition.obstacle(self.dynamics.inputs_into(data, row, row + 1))

    def solve(
        self,
        data: Sequences,
        job: Job,
        *,
        impossible_ok: bool = False,
        stopping: bool = True,
        row_weights: Floats | None = None,
        emitted: Emitted | None = None,
        transitions: Transitions | None = None,
    ) -> Solution:
        """Do a job. Data that the model rules out is refused, unless impossible_ok.

        emitted, transitions: the model's own on this data, if the caller has them in a quicker form.
        """
        if isinstance(joint := self.joint, _JointCore) and joint is not self:
            job = on_histories(job, joint.transition)
            return joint.solve(
                data, job, impossible_ok=impossible_ok, stopping=stopping, row_weights=row_weights
            )
        try:
            problem = self.problem(data, emitted)
            problem.transitions = transitions or problem.transitions
            problem.pair_weights = row_weights
            if not stopping:
                problem.final = None
            solution = solve(problem, job)
            if stopping and problem.final is not None:
                solution.log_likelihoods[data.lengths == 0] = self.dynamics.log_empty
            if solution.first_impossible is not None and not impossible_ok:
                raise self.refusal_of(data, solution.first_impossible, problem.final is not None)
        except StepError as error:
            raise data.error_at(error.step, error.problem) from None
        return solution

    def infer(self, data: Sequences, job: Job, *, stopping: bool = True) -> Solution:
        """As solve, for a job whose result says which states the steps are in."""
        solution = self.solve(data, job, stopping=stopping)
        self.require_digits(data, solution)
        return solution

    @cached_property
    def has_plain_links(self) -> bool:
        """Whether one matrix and one start serve every row and every sequence, with no inputs."""
        dynamics = self.dynamics
        is_constant = not (self.transition.varies or self.wanted.inputs or dynamics.starts_differ)
        return is_constant and dynamics.leaving(as_sequences([])).has_links

    @cached_property
    def _solve_short(self) -> Any:
        """That kernel with its first arguments, if the model is plain enough."""
        transition = self.transition
        if not self.has_plain_links or transition.final is not None:
            return None
        links, weights = transition.graph.incoming, transition.constant.leaving(0, 1).plain_and_wide
        return partial(solve_short, links.starts, links.sources, weights, self.dynamics.common_start.wide)

    def solve_short(self, x: Any, looks_back: bool) -> tuple[Floats, float] | None:
        """The probabilities and the log-likelihood for a short array. None leaves it to the general way."""
        if (
            type(x) is not np.ndarray
            or not x.ndim
            or not 0 < len(x) < _SHORT_ROWS
            or not (solve := self._solve_short)
        ):
            return None
        try:
            evidence = flat(self.emission.evidence(x))
        except StepError:
            return None
        shape = len(x), self.n_states
        probs = np.empty(shape)
        tables, work = scratch("tables", (2, 2, *shape)), scratch("short", (1, sum(shape) + 1))
        total = solve(evidence, scratch("bounds", (2,), np.intp), tables, work, looks_back, probs)
        return (probs, total) if abs(total) < precision.HUGE else None

    def require_digits(self, data: Sequences, solution: Solution) -> None:
        if precision.is_in_doubt(solution.log_likelihoods):
            with data.placing_errors():
                precision.require_digits(self.problem(data), self.is_a_chain)

    @property
    def initial(self) -> Floats | None:
        """The distribution of the state at initial_time, unless it differs between sequences."""
        if isinstance(self.start, Vector):
            return self.start.given
        return None if self.dynamics.starts_differ else np.exp(self.dynamics.log_origins(NO_COVARIATES)[0])

    def chain_quantities(self, names: tuple[Any, ...]) -> tuple[list[Quantity], list[Quantity]]:
        """The chain's probabilities, then its other numbers. names: of the first states, or of all."""
        probabilities = self.transition.move_probabilities(names)
        if not self.start.has_own_rows and (initial := self.initial) is not None:
            label = "initial (stationary)" if self.start.follows_transition else "initial"
            probabilities.insert(0, Quantity(label, initial, Link.LOGIT))
        others = self.start.quantities(names) + self.transition.quantities(names)
        if self.transition.whole is self.transition and not self.transition.varies:
            others.append(Quantity("mean dwell time", self.transition.dwell_times(), Link.LOG_ABOVE_ONE))
        return probabilities, others

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        probabilities, others = self.chain_quantities(self.all_states)
        return [*self.transition.over_all(self.emission.quantities(self.columns)), *probabilities, *others]


class _JointCore(Core):
    """Its statistics are those of the plain model's parts."""

    transition: HistoryTransition

    def __init__(self, plain: Core) -> None:
        if not plain.transition.is_markov_chain or plain.transition.whole is not plain.transition:
            raise FwdbwdError('form="mean" takes neither Durations nor silent states')
        self._paths = histories(plain.n_states, plain.emission.memory)
        transition = HistoryTransition(plain.transition, len(self._paths))
        emission = plain.emission.over_histories(self._paths)
        super().__init__(plain.start, transition, emission, plain.initial_time, plain.states, plain.columns)
        self._plain = plain

    @cached_property
    def dynamics(self) -> Dynamics:
        return HistoryDynamics(self._plain.dynamics, self.transition)

    def evidence(self, data: Sequences, emitted: Emitted | None = None) -> Evidence:
        evidence = emitted or self.emitted(data)
        return evidence if data.known is None else Known(evidence, data.known, self._paths[:, 0])

    def reported(self, values: Floats) -> Floats:
        return self.transition.by_state(values)

    def reported_links(self, counts: Floats) -> Floats:
        return np.asarray(self.transition.by_link(counts[None])[0])

    def lifted(self, path: Indices, offsets: Indices) -> Indices:
        firsts = offsets[:-1].repeat(np.diff(offsets))
        joint = np.zeros_like(path)
        for steps in range(self._paths.shape[1]):
            joint = joint * self._plain.n_states + path[np.maximum(np.arange(len(path)) - steps, firsts)]
        return joint
