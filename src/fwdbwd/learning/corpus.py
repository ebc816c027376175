"""The data of a fit, and the E-step on it."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fwdbwd.data.design import Inputs, sources_of
from fwdbwd.data.lags import with_lags
from fwdbwd.data.sequences import Offsets, Sequences
from fwdbwd.data.values import Columns, Values
from fwdbwd.emissions.repeats import Repeats, repeats_in
from fwdbwd.engine import jobs
from fwdbwd.engine.blocks import Block, Moves
from fwdbwd.engine.joiner import add
from fwdbwd.engine.joins import Solution
from fwdbwd.inference.core import Core
from fwdbwd.inference.evidence import Emitted
from fwdbwd.learning import sampling
from fwdbwd.learning.counted import CountedMoves
from fwdbwd.learning.repeated_inputs import MoveTable, RepeatedInputs
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.base import NO_COVARIATES

Result = TypeVar("Result")


class Counts(NamedTuple):
    """Expected counts under the posterior, with the sequences' weights.

    They add up over parts of the data.
    """

    log_likelihood: float
    first: Floats  # (K,): sequences whose first observation comes from each state
    links: Floats  # moves of each kind that the engine counts: for a matrix, along each link of its graph
    steps: Floats  # (K,): steps spent in each state
    statistics: dict[str, Any]  # of the start, the transition and the emission


class Corpus(ABC):
    """Data that EM can run on, wherever it lies."""

    warnings: tuple[str, ...] = ()  # about the table that it came from
    is_on_the_host = False  # whether this process's own kernels go over it

    @property
    @abstractmethod
    def layout(self) -> Sequences:
        """Its sequences, their weights and the known states. Its values are not to be read."""

    @abstractmethod
    def with_known(self, known: Indices) -> "Corpus":
        """The same data, given each row's state or UNKNOWN_STATE."""

    @abstractmethod
    def expect(self, model: Core, with_emission: bool) -> Counts: ...

    @abstractmethod
    def score(self, model: Core) -> float: ...

    @abstractmethod
    def inspect(self, request: sampling.Request, use: Callable[[sampling.Survey], Result]) -> Result:
        """use(a survey of the data), run where the data lies."""

    @property
    def n_rows(self) -> int:
        return int(self.layout.offsets[-1])

    @cached_property
    def heaviest(self) -> float:
        """The largest weight of a sequence."""
        weights = self.layout.weights
        return 1.0 if weights is None else float(weights.max(initial=0)) or 1.0

    def rows_in(self, model: Core, steps: Floats) -> Floats:
        """Each state's expected rows, whatever they weigh, from its steps. Here it is by the mean weight."""
        weights, lengths = self.layout.weights, self.layout.lengths
        return steps if weights is None else steps * (lengths @ (weights > 0)) / (lengths @ weights)

    @abstractmethod
    def take(self, stretches: list[tuple[int, int]]) -> list[Values]:
        """The rows from each start to its stop."""

    @abstractmethod
    def by_part(self, work: Callable[["LocalCorpus", int], Result]) -> list[Result]:
        """work(a part of the data, its first row), run where each part lies. Parts are not joined."""

    def suited_to(self, model: Core) -> "Corpus":
        """The same data, in the form that this model reads fastest."""
        return self

    @abstractmethod
    def with_lags(self, inputs: Inputs) -> "Corpus":
        """The same data with the lags that these need, which were not known when it was read."""


def lagged(inputs: Inputs, data: Sequences) -> Sequences:
    if not isinstance(data.values, Columns):
        return data
    values = with_lags(data.values, sources_of(inputs), np.asarray(data.offsets))
    return data if values is data.values else data.replace(values=values)


class _Sums(NamedTuple):
    """What a piece of the data adds to the Counts."""

    moves: Floats
    first: Floats
    last: Floats
    emission: Any
    start: Any
    transition: Any
    by_input: Floats | None  # in place of the transition's statistics, if there is a MoveTable


class LocalCorpus(Corpus):
    is_on_the_host = True

    def __init__(
        self, data: Sequences, repeats: Repeats | None = None, inputs: RepeatedInputs | None = None
    ) -> None:
        self.data = data
        self.repeats = repeats
        self._inputs = inputs
        self.warnings = data.origin.warnings if data.origin else ()
        self._first_rows = data.first_rows
        self._last_rows = data.last_rows
        self._row_weights = None if data.weights is None else np.repeat(data.weights, data.lengths)

    def _total(self, log_likelihoods: Floats) -> float:
        return math.fsum(
            log_likelihoods if self.data.weights is None else log_likelihoods * self.data.weights
        )

    def expect(self, model: Core, with_emission: bool) -> Counts:
        counts: Counts = self.solve(model, with_emission).total
        return counts

    def emitted(self, model: Core) -> Emitted:
        if self.repeats is None:
            return model.emitted(self.data)
        with self.data.placing_errors():
            return model.emitted(self.data, self.repeats)

    def _table_for(self, model: Core) -> MoveTable | None:
        return self._inputs.table_for(model.transition) if self._inputs else None

    def _sums_of(
        self, model: Core, emitted: Emitted | None, table: MoveTable | None, states: Block, moves: Moves
    ) -> _Sums:
        dynamics, transition, wanted = model.dynamics, model.transition, states.wanted

        def among(rows: Offsets) -> Offsets:
            return rows[bisect_left(rows, wanted.start) : bisect_left(rows, wanted.stop)]

        states.scale(self._row_weights)
        first_rows = among(self._first_rows)
        firsts = states.at(first_rows)
        last = states.at(among(self._last_rows)).sum(axis=0)
        start = moved = None
        if dynamics.starts_differ and len(first_rows):
            start, moved = dynamics.before_first_rows(dynamics.first_inputs(self.data, first_rows), firsts)
        if moves.statistics:
            moved = add(moves.statistics(), moved)
        if model.start.reads_evidence:
            states.clear(first_rows)
        by_input = None
        if table and moves.each:
            by_input = table.tally(moves.each)
        elif transition.learns_from_each_move:
            assert moves.each
            inputs = dynamics.inputs_into(
                self.data, moves.each.covered.start + 1, moves.each.covered.stop + 1
            )
            moved = add(transition.statistics_of(inputs, moves, last), moved)
        return _Sums(
            moves.totals, firsts.sum(axis=0), last, emitted and emitted.tally(states), start, moved, by_input
        )

    def solve(self, model: Core, with_emission: bool, impossible_ok: bool = False) -> Solution:
        """The E-step, with its Counts as the total."""
        model = model.joint
        transition = model.transition
        table = self._table_for(model)
        transitions = table or model.dynamics.leaving(self.data)
        emitted = self.emitted(model)
        job = jobs.Expect(
            partial(self._sums_of, model, emitted if with_emission else None, table),
            transitions.n_counts if transition.learns_from_each_move else None,
        )
        solution = model.solve(
            self.data,
            job,
            impossible_ok=impossible_ok,
            row_weights=self._row_weights,
            emitted=emitted,
            transitions=table,
        )
        # A part has no total either if the impossible row is in its margin, where another part reports it.
        if solution.first_impossible is not None or solution.total is None:
            return solution._replace(total=None)
        links, first, last, tally, start, moved, by_input = solution.total
        if table:
            moved = add(moved, table.statistics(by_input))
        if not (transition.learns_from_each_move or transition.varies):
            moved = add(moved, transition.statistics(NO_COVARIATES, links[None], last))
        if not model.dynamics.starts_differ:
            start, implied = model.dynamics.before_first_rows(NO_COVARIATES, first[None])
            moved = add(moved, implied)
        if transition.final is not None and (is_empty := self.data.lengths == 0).any():
            count = is_empty.sum() if self.data.weights is None else self.data.weights[is_empty].sum()
            start, moved = add((start, moved), model.dynamics.of_empty_sequences(float(count)))
        emission = emitted.statistics(tally) if with_emission else None
        statistics = {"start": start, "transition": moved, "emission": emission}
        steps = model.reported(transitions.arrivals(links) + first)
        first, links = model.reported(first), model.reported_links(links)
        return solution._replace(
            total=Counts(self._total(solution.log_likelihoods), first, links, steps, statistics)
        )

    def score(self, model: Core) -> float:
        model = model.joint
        solution = model.solve(
            self.data, jobs.Job(), emitted=self.emitted(model), transitions=self._table_for(model)
        )
        return self._total(solution.log_likelihoods)

    def rows_in(self, model: Core, steps: Floats) -> Floats:
        weights = self.data.weights
        if weights is None or np.isin(weights, [0, self.heaviest]).all():
            return super().rows_in(model, steps)
        even = LocalCorpus(self.data.replace(weights=np.sign(weights)), self.repeats, self._inputs)
        return even.expect(model, False).steps

    def smoothed(self, model: Core) -> Floats:
        probs = np.empty((len(self.data.values), model.n_states))
        model.solve(self.data, jobs.Smooth(model.n_states, probs), emitted=self.emitted(model))
        return probs

    @property
    def layout(self) -> Sequences:
        return self.data

    def with_known(self, known: Indices) -> "LocalCorpus":
        return LocalCorpus(self.data.replace(known=known))

    def take(self, stretches: list[tuple[int, int]]) -> list[Values]:
        return [self.data.values[start:stop] for start, stop in stretches]

    def by_part(self, work: Callable[["LocalCorpus", int], Result]) -> list[Result]:
        return [work(self, 0)]

    def with_lags(self, inputs: Inputs) -> "LocalCorpus":
        data = lagged(inputs, self.data)
        return self if data is self.data else LocalCorpus(data)

    def suited_to(self, model: Core) -> "LocalCorpus":
        emission = model.emission
        with self.data.placing_errors():
            data = model.worked_out(self.data)
            if moves := CountedMoves.of(model, data):
                return _ObservedCorpus(data, moves)
            repeats = None
            if emission.rows_repeat or (emission.has_inputs_but_no_kernel and not emission.memory):
                repeats = self.repeats or repeats_in(data.values, emission.inputs)
            inputs = self._inputs or RepeatedInputs.of(model, data)
        is_same = data is self.data and repeats is self.repeats and inputs is self._inputs
        return self if is_same else LocalCorpus(data, repeats, inputs)

    def inspect(self, request: sampling.Request, use: Callable[[sampling.Survey], Result]) -> Result:
        data = self.data
        with data.placing_errors():
            scans = [sampling.scan(request, data, 0, len(data.values))]
        taken = self.take(sampling.stretches(self.n_rows, request.n_rows))
        return use(sampling.assemble(request, data, taken, scans))


class _ObservedCorpus(LocalCorpus):
    """It needs no forward-backward pass, but for a model of another kind, or to say what is impossible."""

    def __init__(self, data: Sequences, moves: CountedMoves) -> None:
        super().__init__(data)
        self._moves = moves

    def expect(self, model: Core, with_emission: bool) -> Counts:
        moves = self._moves
        if model.start.reads_evidence:
            log_likelihood, weights = moves.scored(model)
            if log_likelihood > -np.inf:
                transition = model.transition.statistics_given(moves.inputs, moves.counts, weights)
                statistics = {"start": moves.first, "transition": transition, "emission": None}
                return Counts(log_likelihood, moves.first, moves.links, moves.steps, statistics)
        return super().expect(model, with_emission)
