"""The questions that a Chain and an HMM both answer."""

from abc import ABC, abstractmethod
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from fwdbwd.data.covariates import Needs, extra_columns
from fwdbwd.data.frames import Origin
from fwdbwd.data.sequences import Data, Offsets, Sequences, rows_of
from fwdbwd.data.values import Columns, Values, as_values
from fwdbwd.engine import jobs
from fwdbwd.engine.joins import Solution, solve
from fwdbwd.engine.problem import Evidence
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.inference import paths
from fwdbwd.inference.describe import dwell_times
from fwdbwd.inference.outputs import LastRows, output_array
from fwdbwd.inference.results import BestPath, Filtered, Layout, Path, Simulation, Smoothed, StateForecast
from fwdbwd.inference.stream import Stream
from fwdbwd.inference.trellis import Trellis, build_trellis
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.dynamics import Dynamics
from fwdbwd.transitions.stationary import log_stationary


def _pairs_of(pairwise: Floats, offsets: Offsets, index: int) -> Floats:
    return pairwise[rows_of(offsets, index)]


class Inference(checks.Immutable, ABC):
    """A Markov chain of K states, with some way to turn the input x into log-evidence.

    x is one sequence of T steps, or a Sequences. Data that the model rules out has log-likelihood
    -inf, and every other method refuses it with a StepError for the first impossible step.
    """

    def __init__(self, dynamics: Dynamics, states: tuple[Any, ...]) -> None:
        self._dynamics = dynamics
        self.states = states

    @property
    def n_states(self) -> int:
        return self._dynamics.n_states

    @property
    def initial(self) -> Floats:
        """The distribution of the state at initial_time, (K,)."""
        return self._dynamics.initial

    @property
    def transition(self) -> Any:
        """P(next state j given state i) at [i, j]: (K, K), sparse, or one matrix per step."""
        return self._dynamics.transition

    @property
    def final(self) -> Floats | None:
        """The probability of stopping after each state, (K,), if the model has one."""
        return self._dynamics.final

    @property
    def initial_time(self) -> int:
        return self._dynamics.initial_time

    @abstractmethod
    def _evidence(self, values: Values) -> Evidence: ...

    def _describe(self, values: Values, row: int) -> str:
        """How to speak of one step's input."""
        return "the evidence"

    @property
    def data_columns(self) -> tuple[Any, ...] | None:
        """The names of the columns of observations that the model reads from a table, if it has any."""
        return None

    @property
    def covariates(self) -> tuple[Any, ...]:
        """The names of the other columns that it reads."""
        return self._needs.columns

    @cached_property
    def _needs(self) -> Needs:
        return Needs(self._dynamics.logit.covariates if self._dynamics.logit else ())

    def _data(self, x: Any, before: Any = None) -> Data:
        data = Data(x)
        if self._needs or type(data.values) is Columns:
            data.pick_columns(self.data_columns, self._needs, before)
        return data

    def _layout(self, data: Data) -> Layout:
        return Layout(self.states, data.offsets if data.several else None, data.origin)

    def _solve(
        self,
        data: Data,
        job: jobs.Job,
        *,
        evidence: Evidence | None = None,
        impossible_ok: bool = False,
        stopping: bool = True,
    ) -> Solution:
        evidence = evidence or self._evidence(data.values)
        problem = self._dynamics.problem(data, evidence)
        problem.final = problem.final if stopping else None
        try:
            solution = solve(problem, job)
        except StepError as error:
            raise data.error_at(error.step, error.problem) from None
        row = solution.first_impossible
        if row is None or impossible_ok:
            return solution
        if evidence.rows(row, row + 1).max() == -np.inf:
            reason = "it has probability 0 in every state"
        else:
            reason = "no state that allows it can be reached here"
            if problem.final is not None and row in data.last_rows:
                reason += " and then stop"
        raise data.error_at(row, f"{self._describe(data.values, row)} is impossible: {reason}")

    def log_likelihood(self, x: Any) -> Any:
        """log P(x): a float, or an array with one for each of several sequences."""
        data = self._data(x)
        return data.per_sequence(self._solve(data, jobs.Job(), impossible_ok=True).log_likelihoods)

    def filter(self, x: Any, *, out: Any = None) -> Filtered:
        """Each state's probability given the data so far: .probs (T, K), .log_likelihood.

        out: where to write .probs, such as a memory-mapped array.
        """
        data = self._data(x)
        probs = output_array(out, data, (self.n_states,))
        solution = self._solve(data, jobs.Filter(self.n_states, probs))
        return Filtered(probs, data.per_sequence(solution.log_likelihoods), self._layout(data))

    def smooth(self, x: Any, pairwise: Literal["sum", "each"] | None = None, *, out: Any = None) -> Smoothed:
        """Each state's probability given all the data: .probs (T, K), .log_likelihood, .path (T,).

        .pairwise is the expected count of each transition, (K, K), for pairwise="sum", and its
        probability at each step, (T - 1, K, K), for "each". out: where to write .probs.
        """
        data, size = self._data(x), self._dynamics.n_states
        probs = output_array(out, data, (size,))
        pairs, pairs_of = None, None
        if pairwise is None:
            solution = self._solve(data, jobs.Smooth(size, probs, None))
        else:
            checks.one_of("pairwise", pairwise, None, "sum", "each")
            smooth = self._smooth_and_count if pairwise == "sum" else self._smooth_each_pair
            solution, pairs, pairs_of = smooth(data, probs)
        return Smoothed(
            probs, data.per_sequence(solution.log_likelihoods), self._layout(data), pairs, pairs_of
        )

    def _smooth_and_count(self, data: Data, probs: Floats) -> tuple[Solution, Any, Any]:
        n_links = len(self._dynamics.graph.sources)
        solution = self._solve(data, jobs.Smooth(self.n_states, probs, n_links))
        counts = solution.total[0] if solution.total else np.zeros(n_links)
        return (
            solution,
            self._dynamics.as_matrix(counts),
            partial(self._counts_of, data) if data.several else None,
        )

    def _counts_of(self, data: Data, index: int) -> Any:
        return self.smooth(data.values[rows_of(data.offsets, index)], "sum").pairwise

    def _smooth_each_pair(self, data: Data, probs: Floats) -> tuple[Solution, Any, Any]:
        graph, last_rows, size = self._dynamics.graph, data.last_rows, self.n_states
        what = f'pairwise="each" for {len(probs):,} steps and {size:,} states'
        checks.fits_in_memory(what, 8 * len(probs) * size**2, 'use pairwise="sum"')
        pairwise = np.zeros((len(probs) - len(last_rows), size, size))

        def write(start: int, stop: int, smoothed: Floats, pairs: Floats) -> None:
            before, upto = np.searchsorted(last_rows, (start, stop))
            probs[start:stop] = smoothed
            pairs = np.delete(pairs, last_rows[before:upto] - start, axis=0)
            graph.scatter(pairs, pairwise[start - before : stop - upto])

        solution = self._solve(data, jobs.SmoothEachPair(size, len(graph.sources), write))
        return (
            solution,
            pairwise,
            partial(_pairs_of, pairwise, data.offsets - np.searchsorted(last_rows, data.offsets)),
        )

    def viterbi(self, x: Any, *, out: Any = None) -> BestPath:
        """The likeliest whole path: .path (T,) of state indices, .labels, and .log_prob = log P(path, x)."""
        data = self._data(x)
        path = output_array(out, data, (), self.n_states)
        solution = self._solve(data, jobs.Viterbi(path))
        return BestPath(path, data.per_sequence(solution.log_likelihoods), self._layout(data))

    def path_log_prob(self, x: Any, path: Any) -> Any:
        """log P(path, x), or -inf. path: (T,) state indices or names, end to end for a Sequences."""
        data = self._data(x)
        indices = paths.state_indices(path, self.states, data)
        with data.placing_errors():
            terms = paths.log_probs(self._dynamics, data, indices)
            paths.add_evidence(terms, self._evidence(data.values), indices, self.n_states)
        sums = np.zeros(len(data.offsets) - 1)
        sums[np.diff(data.offsets) > 0] = np.add.reduceat(terms, data.first_rows)
        return data.per_sequence(sums)

    def sample_paths(self, x: Any, n: int = 1, seed: Any = None) -> Path:
        """n paths drawn from P(path given x), as state indices of shape (n, T)."""
        data = self._data(x)
        shape = checks.whole_number("n", n, 0), len(data.values)
        checks.fits_in_memory(f"drawing {n} paths", 8 * shape[0] * (shape[1] + 2), "draw them in batches")
        drawn = np.empty(shape, np.intp)
        self._solve(data, jobs.Sample(drawn, checks.generator(seed)))
        return drawn

    def trellis(self, x: Any) -> Any:
        """Every textbook quantity, as a Trellis that prints as a table; for a Sequences, a list of them."""
        data = self._data(x)
        what, size = f"a trellis of {len(data.values):,} steps", self.n_states
        checks.fits_in_memory(what, 8 * len(data.values) * size * (3 * size + 16), "use smooth")
        self._solve(data, jobs.Job())
        for sequence in np.flatnonzero(np.diff(data.offsets) == 0):
            raise StepError("an empty sequence has no trellis", 0, int(sequence) if data.several else None)
        if data.several:
            return [
                self._trellis(Data(values))
                for values in Sequences.from_lengths(data.values, np.diff(data.offsets))
            ]
        return self._trellis(data)

    def _trellis(self, data: Data) -> Trellis:
        data = data.with_values(data.values[: len(data.values)])
        log_evidence = self._evidence(data.values).rows(0, len(data.values))
        return build_trellis(self._dynamics, data, log_evidence, self.states, self._shown(data.values))

    def _log_predicted(self, data: Data, backwards: bool = False) -> Floats:
        """log P(state given the steps before it), or of the steps after given the state; up to scale."""
        logs = output_array(None, data, (self.n_states,))
        job = jobs.LogPredict(self.n_states, logs)
        if not backwards:
            self._solve(data, job)
            return np.asarray(logs)
        solve(self._dynamics.problem(data, self._evidence(data.values)).reversed(), job)
        return np.asarray(logs[::-1])

    def forecast(self, x: Any, steps: int, *, future: Any = None) -> Any:
        """The state probabilities after x: .probs (steps, K), for one sequence after another.

        future: a table of the covariates at those steps, if the model has any.
        """
        data, steps, dynamics = self._data(x), checks.whole_number("steps", steps, 1), self._dynamics
        filled, last = np.diff(data.offsets) > 0, LastRows(data, self.n_states)
        checks.fits_in_memory(
            f"a forecast of {steps:,} steps", 16 * steps * len(filled) * self.n_states, "ask for fewer"
        )
        self._solve(data, jobs.Filter(self.n_states, last), stopping=False)
        probs = np.empty((len(filled), steps, self.n_states))
        known = self._given("future", future, len(filled) * steps)
        logs = None
        if dynamics.logit and known:
            logs = dynamics.logit.log_matrices(dynamics.logit.read(known)).reshape(
                len(filled), steps, self.n_states, -1
            )
        probs[filled] = paths.ahead(dynamics, last.probs, steps, None if logs is None else logs[filled])
        if not filled.all():
            probs[~filled] = dynamics.start.plain / dynamics.start.plain.sum()
            probs[~filled, 1:] = paths.ahead(
                dynamics, probs[~filled, 0], steps - 1, None if logs is None else logs[~filled, 1:]
            )
        origin = data.origin and Origin(data.origin.library, by=data.origin.by, names=data.origin.names)
        layout = Layout(self.states, steps * np.arange(len(data.offsets)) if data.several else None, origin)
        return StateForecast(probs.reshape(-1, self.n_states), layout)

    def _given(self, name: str, table: Any, n_rows: int) -> Columns | None:
        """The covariates of steps that have no observations."""
        if not self.covariates:
            return None
        if table is None:
            raise FwdbwdError(
                f"the model depends on {checks.show(list(self.covariates))}; give their values as {name}"
            )
        columns = extra_columns(as_values(table), self.covariates)
        if len(columns) != n_rows:
            raise FwdbwdError(f"{name} has {len(columns)} rows; it must have {n_rows}, one for each step")
        return columns

    def stationary_distribution(self) -> Floats:
        """The share of time spent in each state in the long run, (K,). It must be unique."""
        self._dynamics.constant_values("a stationary distribution")
        if self.final is not None:
            raise FwdbwdError("a chain that stops has no stationary distribution")
        return np.asarray(np.exp(log_stationary(self.transition)))

    def dwell_times(self) -> Floats:
        """The mean number of steps that a visit to each state lasts, (K,)."""
        return dwell_times(self._dynamics)

    def stream(self, lag: int = 0) -> Stream:
        """For a sequence that arrives in parts: filtering, or smoothing by `lag` later steps."""
        return Stream(self, lag)

    def _as_json(self) -> Any:
        """What a model file would hold, or None if none can hold this model."""
        return None

    def _shown(self, values: Values) -> Values | None:
        """The observations to print in a trellis."""
        return None

    def _emit(self, states: Path, rng: np.random.Generator, covariates: Columns | None) -> Any:
        return None

    def simulate(self, length: int, seed: Any = None, *, covariates: Any = None) -> Simulation:
        """Random .states (length,) and their .observations. With stop probabilities it may end sooner.

        covariates: a table with a row for each step, if the model has any.
        """
        rng = checks.generator(seed)
        length = checks.whole_number("length", length, 0)
        checks.fits_in_memory(f"simulating {length} steps", 40 * length, "simulate several shorter sequences")
        known = self._given("covariates", covariates, length)
        states = paths.random_path(self._dynamics, length, rng, known)
        return Simulation(states, self._emit(states, rng, known), Layout(self.states))
