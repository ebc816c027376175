"""The questions that a Chain and an HMM both answer."""

from collections.abc import Hashable, Iterable
from functools import partial
from typing import Any, Literal, overload

import numpy as np

from fwdbwd.data.sequences import Data, Offsets, OneSequence, Sequences, as_sequences, rows_of
from fwdbwd.data.values import copied
from fwdbwd.engine import jobs
from fwdbwd.engine.blocks import Block, Moves
from fwdbwd.engine.joins import Solution
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.inference import between, panels, paths, ranking, simulation, unseen
from fwdbwd.inference.ahead import Ahead
from fwdbwd.inference.bank import Streams
from fwdbwd.inference.core import Core
from fwdbwd.inference.labels import States, set_apart, state_indices
from fwdbwd.inference.outputs import LastRows, Output, output_array
from fwdbwd.inference.results import BestPath, Filtered, Layout, Path, Simulation, Smoothed, StateForecast
from fwdbwd.inference.stream import Stream
from fwdbwd.inference.trellis import Trellis, build_trellis
from fwdbwd.inference.visit_stream import VisitStream
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats, Seed
from fwdbwd.transitions.base import NO_COVARIATES


def _pairs_of(pairwise: Floats, offsets: Offsets, index: int) -> Floats:
    return pairwise[rows_of(offsets, index)]


def _count_pairs(core: Core, data: Sequences, probs: Floats | None) -> tuple[Solution, Any]:
    solution = core.infer(data, jobs.CountLinks(probs))
    counts = np.zeros(core.transition.graph.n_links) if solution.total is None else solution.total
    return solution, core.transition.as_matrix(counts)


def _counts_of(core: Core, data: Sequences, log_likelihoods: Floats, index: int) -> Any:
    solution, counts = _count_pairs(core, data.one(index), None)
    if not np.isclose(solution.log_likelihoods[0], log_likelihoods[index], rtol=1e-10, atol=1e-10):
        raise FwdbwdError("x has been changed since it was smoothed, so one sequence's counts cannot be had")
    return counts


def each_pair(core: Core, data: Sequences, probs: Floats) -> tuple[Solution, Floats]:
    graph, last_rows, size = core.transition.graph, data.last_rows, core.n_states
    what = f'pairwise="each" for {len(probs):,} steps and {size:,} states'
    checks.fits_in_memory(what, 8 * len(probs) * size**2, 'use pairwise="sum"')
    pairwise = np.zeros((len(probs) - len(last_rows), size, size))

    def write(states: Block, moves: Moves) -> None:
        assert moves.each
        start, stop = states.wanted.start, states.wanted.stop
        before, upto = np.searchsorted(last_rows, (start, stop))
        probs[start:stop] = states.rows()
        pairs = np.delete(moves.each.rows(), last_rows[before:upto] - start, axis=0)
        graph.scatter(pairs, pairwise[start - before : stop - upto])

    return core.infer(data, jobs.EachLink(write, graph.n_links)), pairwise


class Inference(checks.Immutable):
    """A Markov chain of K states, with some way to turn the input x into log-evidence.

    x is one sequence of T steps, or a Sequences. Data that the model rules out has log-likelihood
    -inf, and every other method refuses it with a StepError for the first impossible step.

    known, where a method takes it, has a state for each step, and None where that is not known. The
    results are then given those states, and the likelihood is that of the data and those states together.
    """

    def __init__(self, core: Core) -> None:
        self.core = core

    @property
    def n_states(self) -> int:
        return self.core.n_states

    @property
    def states(self) -> tuple[Any, ...]:
        return self.core.states

    @property
    def initial(self) -> Any:
        """The distribution of the state at initial_time, (K,); or a LogitStart, or "given"."""
        if self.core.start.has_own_rows or self.core.start.reads_evidence:
            return self.core.start.given
        if (initial := self.core.initial) is None:
            raise FwdbwdError(
                "each sequence starts from the stationary distribution of its own first row's matrix"
            )
        return initial

    @property
    def transition(self) -> Any:
        """P(next state j given state i) at [i, j]: (K, K), sparse, a matrix per step, or a Transition."""
        return self.core.transition.given

    @property
    def final(self) -> Floats | None:
        """The probability of stopping after each state, (K,), if the model has one."""
        return self.core.transition.whole.final

    @property
    def all_states(self) -> tuple[Any, ...]:
        """With the silent ones, as initial, transition and final have them. `states` are those that emit."""
        return self.core.all_states

    @property
    def silent(self) -> tuple[Any, ...]:
        return tuple(state for state in self.all_states if state not in self.states)

    @property
    def initial_time(self) -> int:
        return self.core.initial_time

    @property
    def data_columns(self) -> tuple[Any, ...] | None:
        """The names of the columns of observations that the model reads from a table, if it has any."""
        return self.core.wanted.columns

    @property
    def covariates(self) -> tuple[Any, ...]:
        """The names of the other columns that it reads."""
        return self.core.wanted.covariates

    def _read(self, x: Data, known: States | None = None) -> Sequences:
        if known is None:
            return self.core.read(x)
        x, known = set_apart(x, known)
        data = self.core.read(x)
        return data.replace(known=state_indices("known", known, self.states, data, gaps=True))

    def _layout(self, data: Sequences) -> Layout:
        return Layout(self.core.states, data.offsets if data.several else None, data.origin)

    @overload
    def log_likelihood(self, x: Sequences, *, known: States | None = None) -> Floats: ...
    @overload
    def log_likelihood(self, x: OneSequence, *, known: States | None = None) -> float: ...
    def log_likelihood(self, x: Data, *, known: States | None = None) -> Any:
        """Compute the log-probability of the data, log P(x).

        Args:
            x: One sequence of T steps, or a `Sequences`.
            known: (T,), each row's state, and None where it is not known; or the name of a column of those.
                A label is a state's name, or else its index. By default, no state is known.

        Returns:
            A float, or an array with one for each of several sequences. It is -inf for data that the model
                rules out. With `known`, it is the log-probability of the data and those states together.

        Examples:
            >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
            >>> round(hmm.log_likelihood([0.1, 1.6, 3.2]), 2)
            -6.29
        """
        if known is None and (short := self.core.solve_short(x, False)):
            return short[1]
        data = self._read(x, known)
        return data.per_sequence(self.core.solve(data, jobs.Job(), impossible_ok=True).log_likelihoods)

    def filter(self, x: Data, *, known: States | None = None, out: Output | None = None) -> Filtered:
        """Compute each state's probability at each step, given the data up to that step.

        Args:
            x: One sequence of T steps, or a `Sequences`.
            known: (T,), each row's state, and None where it is not known; or the name of a column of those.
                A label is a state's name, or else its index. By default, no state is known.
            out: (T, K), an array to write `probs` to, such as a memory-mapped one. By default, a new one.

        Returns:
            A `Filtered` with `probs` (T, K) and `log_likelihood`.

        Examples:
            >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
            >>> hmm.filter([0.1, 1.6, 3.2]).probs.round(2).tolist()
            [[0.99, 0.01], [0.86, 0.14], [0.02, 0.98]]
        """
        if known is None and out is None and (short := self.core.solve_short(x, False)):
            return Filtered(*short, Layout(self.core.states))
        data = self._read(x, known)
        probs = output_array(out, data, (self.n_states,))
        solution = self.core.without_hindsight.infer(data, jobs.Filter(self.n_states, probs))
        return Filtered(probs, data.per_sequence(solution.log_likelihoods), self._layout(data))

    def smooth(
        self,
        x: Data,
        pairwise: Literal["sum", "each"] | None = None,
        *,
        known: States | None = None,
        out: Output | None = None,
    ) -> Smoothed:
        """Compute each state's probability at each step, given all the data.

        This is the forward-backward algorithm.

        Args:
            x: One sequence of T steps, or a `Sequences`.
            pairwise: "sum" also gives the expected count of each transition, (K, K). "each" gives its
                probability at each step, (T - 1, K, K). By default, neither is computed.
            known: (T,), each row's state, and None where it is not known; or the name of a column of those.
                A label is a state's name, or else its index. By default, no state is known.
            out: (T, K), an array to write `probs` to, such as a memory-mapped one. By default, a new one.

        Returns:
            A `Smoothed` with `probs` (T, K), `log_likelihood`, `path` (T,) and `pairwise`.

        Examples:
            >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
            >>> hmm.smooth([0.1, 1.6, 3.2]).probs.round(2).tolist()
            [[0.94, 0.06], [0.44, 0.56], [0.02, 0.98]]
            >>> hmm.smooth([0.1, 1.6, 3.2], known=[None, 1, None]).probs.round(2).tolist()
            [[0.89, 0.11], [0.0, 1.0], [0.0, 1.0]]
        """
        core = self.core
        if pairwise is None and known is None and out is None and (short := core.solve_short(x, True)):
            return Smoothed(*short, Layout(core.states), None, None)
        data = self._read(x, known)
        probs = output_array(out, data, (core.n_states,))
        pairs, pairs_of = None, None
        if pairwise is None:
            solution = core.infer(data, jobs.Smooth(core.n_states, probs))
        elif isinstance(pairwise, str) and pairwise == "sum":
            solution, pairs = _count_pairs(core, data, probs)
            if data.several:  # one sequence's counts are worked out when they are asked for
                kept = data if out is not None else data.replace(values=copied(data.values))
                pairs_of = partial(_counts_of, core, kept, solution.log_likelihoods.copy())
        else:
            checks.one_of("pairwise", pairwise, None, "sum", "each")
            solution, pairs = each_pair(core, data, probs)
            pairs_of = partial(_pairs_of, pairs, data.offsets - np.searchsorted(data.last_rows, data.offsets))
        return Smoothed(
            probs, data.per_sequence(solution.log_likelihoods), self._layout(data), pairs, pairs_of
        )

    def viterbi(self, x: Data, *, known: States | None = None, out: Output | None = None) -> BestPath:
        """Find the likeliest whole path of states.

        Args:
            x: One sequence of T steps, or a `Sequences`.
            known: (T,), each row's state, and None where it is not known; or the name of a column of those.
                A label is a state's name, or else its index. By default, no state is known.
            out: (T,), an integer array to write `path` to, such as a memory-mapped one. By default, a new
                one.

        Returns:
            A `BestPath` with `path` (T,) as state indices, `labels` (T,) as their names, and `log_prob`,
                which is log P(path, x).

        Examples:
            >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
            >>> best = hmm.viterbi([0.1, 1.6, 3.2])
            >>> best.path.tolist(), round(best.log_prob, 2)
            ([0, 1, 1], -6.98)
        """
        data = self._read(x, known)
        path = output_array(out, data, (), self.n_states)
        if len(self.core.all_states) > self.core.n_states:
            return ranking.through_silent_states(self.core, data, self._layout(data), path)
        solution = self.core.infer(data, jobs.Viterbi(path))
        return BestPath(path, data.per_sequence(solution.log_likelihoods), self._layout(data))

    @overload
    def best_paths(self, x: Sequences, n: int, *, known: States | None = None) -> list[list[BestPath]]: ...
    @overload
    def best_paths(self, x: OneSequence, n: int, *, known: States | None = None) -> list[BestPath]: ...
    def best_paths(self, x: Data, n: int, *, known: States | None = None) -> Any:
        """Find the n likeliest paths of states, best first.

        Args:
            x: One sequence of T steps, or a `Sequences`.
            n: How many paths to find. Fewer come back if fewer are possible.
            known: (T,), each row's state, and None where it is not known; or the name of a column of those.
                A label is a state's name, or else its index. By default, no state is known.

        Returns:
            A list of `BestPath`, each as `viterbi` gives one. For a `Sequences`, a list of such lists.

        Examples:
            >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
            >>> [(best.path.tolist(), round(best.log_prob, 2)) for best in hmm.best_paths([0.1, 1.6, 3.2], 2)]
            [([0, 1, 1], -6.98), ([0, 0, 1], -7.16)]
        """
        data = self._read(x, known)
        each = ranking.of_each(self.core, data, checks.whole_number("n", n, 1), self._layout(data))
        return each if data.several else each[0]

    @overload
    def path_log_prob(self, x: Sequences, path: States) -> Floats: ...
    @overload
    def path_log_prob(self, x: OneSequence, path: States) -> float: ...
    def path_log_prob(self, x: Data, path: States) -> Any:
        """Compute the log-probability of a given path together with the data, log P(path, x).

        Args:
            x: One sequence of T steps, or a `Sequences`.
            path: (T,), each row's state, in the table's own order; or the name of a column of those. A label
                is a state's name, or else its index.

        Returns:
            A float, or an array with one for each of several sequences. It is -inf for an impossible path.

        Examples:
            >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
            >>> round(hmm.path_log_prob([0.1, 1.6, 3.2], [0, 0, 1]), 2)
            -7.16
        """
        x, path = set_apart(x, path)
        data = self._read(x)
        indices = state_indices("path", path, self.states, data, gaps=False)
        core = self.core.joint
        indices = core.lifted(indices, data.offsets)
        with data.placing_errors():
            terms = paths.log_probs(core.dynamics, data, indices)
            paths.add_evidence(terms, core.evidence(data), indices, core.n_states)
        sums = np.full(len(data), core.dynamics.log_empty)
        sums[data.lengths > 0] = np.add.reduceat(terms, data.first_rows)
        return data.per_sequence(sums)

    def sample_paths(self, x: Data, n: int = 1, seed: Seed = None, *, known: States | None = None) -> Path:
        """Draw random paths of states, each with its probability given the data.

        Args:
            x: One sequence of T steps, or a `Sequences`.
            n: How many paths to draw.
            seed: A whole number or a NumPy Generator. By default, each call draws afresh.
            known: (T,), each row's state, and None where it is not known; or the name of a column of those.
                A label is a state's name, or else its index. By default, no state is known.

        Returns:
            The paths as state indices, (n, T).

        Examples:
            >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
            >>> hmm.sample_paths([0.1, 1.6, 3.2], n=4, seed=0).tolist()
            [[0, 1, 1], [0, 0, 1], [0, 1, 1], [0, 1, 1]]
        """
        data = self._read(x, known)
        shape = checks.whole_number("n", n, 0), len(data.values)
        checks.fits_in_memory(f"drawing {n} paths", 8 * shape[0] * (shape[1] + 2), "draw them in batches")
        drawn = np.empty(shape, np.intp)
        self.core.infer(data, jobs.Sample(drawn, checks.generator(seed)))
        return drawn

    @overload
    def trellis(self, x: Sequences) -> list[Trellis]: ...
    @overload
    def trellis(self, x: OneSequence) -> Trellis: ...
    def trellis(self, x: Data) -> Any:
        """Compute every table of the textbook forward-backward algorithm.

        It is meant for small problems, such as checking sums by hand. A model with `Durations`, or a
        regression with `form="mean"`, has no trellis.

        Args:
            x: One sequence of T steps, or a `Sequences`.

        Returns:
            A `Trellis`, which prints as tables. For a `Sequences`, a list of them.

        Examples:
            >>> coins = fb.Categorical([[0.5, 0.5], [0.9, 0.1]], symbols="HT")
            >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], coins)
            >>> hmm.trellis("HT").alpha.round(4).tolist()
            [[0.25, 0.45], [0.1575, 0.0385]]
        """
        if self.core.emission.memory:
            raise FwdbwdError(
                'with form="mean" an observation depends on earlier states, so there is no trellis'
            )
        if not self.core.transition.is_markov_chain:
            raise FwdbwdError(
                "with Durations a step depends on how long its visit has lasted, so there is no trellis"
            )
        data = self._read(x)
        n_bytes = 8 * len(data.values) * self.n_states * (3 * self.n_states + 16)
        checks.fits_in_memory(f"a trellis of {len(data.values):,} steps", n_bytes, "use smooth")
        self.core.infer(data, jobs.Job())
        if not data.lengths.all():
            raise StepError(
                "an empty sequence has no trellis", 0, int(data.lengths.argmin()) if data.several else None
            )
        each = [build_trellis(self.core, data.one(index)) for index in range(len(data))]
        return each if data.several else each[0]

    def _forecast(self, data: Sequences, steps: int, future: OneSequence | None, seed: Seed = 0) -> Ahead:
        steps = checks.whole_number("steps", steps, 1)
        core = self.core.joint
        n_bytes = 16 * steps * len(data) * core.n_states
        checks.fits_in_memory(f"a forecast of {steps:,} steps", n_bytes, "ask for fewer")
        last_rows = LastRows(data, core.n_states)
        core.infer(data, jobs.Filter(core.n_states, last_rows), stopping=False)
        last = np.zeros((len(data), core.n_states))
        last[data.lengths > 0] = last_rows.probs
        return Ahead(core, data, last, unseen.after(core, data, future, steps), seed)

    def probs_at(self, x: Data, times: Any) -> StateForecast:
        """Compute each state's probability at any times, given all the data.

        The model must be in continuous time, with `Rates`. Between visits, covariates keep their latest
        values.

        Args:
            x: A table with a row for each visit, or a `Sequences` with one for each subject.
            times: The times to report, in rising order: numbers or dates, as the data has them.

        Returns:
            A `StateForecast` with `probs` (n, K). Each sequence has a row for each of the times from its
                first visit on.

        Examples:
            >>> rates = fb.Rates([[0, 0.2], [0.1, 0]], time="years")
            >>> hmm = fb.HMM([1, 0], rates, fb.Observed, states=["well", "ill"], columns=["state"])
            >>> visits = {"years": [0, 4], "state": ["well", "ill"]}
            >>> hmm.probs_at(visits, [1, 3, 6]).probs.round(2).tolist()
            [[0.7, 0.3], [0.22, 0.78], [0.15, 0.85]]
        """
        return between.probs_at(self.core, self._read(x), times)

    def prevalence(self, x: Data, times: Any = None) -> Any:
        """Compare the observed and the expected number of subjects in each state over time.

        The observed number is the sum of the states' probabilities given all the data. With `Rates` it goes
        by the latest visit, among those who are still followed or have reached an absorbing state. The
        expected number is what the model says of as many subjects, from their starts and covariates alone.

        Args:
            x: A `Sequences` with one for each subject.
            times: The times to report. By default, every step from the start of a sequence, labelled by the
                clock if all sequences have the same; or with `Rates`, 21 evenly spaced times. In discrete
                time it may also name a column, such as the hour of the day, whose values are then the times.

        Returns:
            A frame with a row for each time and state, and the columns `time`, `state`, `observed`,
                `expected`, `observed_share` and `expected_share`.

        Examples:
            >>> rates = fb.Rates([[0, 0.2], [0.1, 0]], time="years")
            >>> hmm = fb.HMM([1, 0], rates, fb.Observed, states=["well", "ill"], columns=["state"])
            >>> x = fb.Sequences([{"years": [0, 4], "state": ["well", last]} for last in ["well", "ill"]])
            >>> hmm.prevalence(x, [4]).round(2)
               time state  observed  expected  observed_share  expected_share
            0     4  well       1.0      1.07             0.5            0.53
            1     4   ill       1.0      0.93             0.5            0.47
        """
        table = as_sequences(x)
        if not len(table.values):
            raise FwdbwdError("prevalence needs data, and x is empty")
        if self.core.wanted.time is None:
            return panels.prevalence(self.core, table, times)
        return between.prevalence(self.core, self._read(table), times)

    def membership(self, x: Data) -> Any:
        """Compute each sequence's probability of being in each cluster of a mixture of chains.

        Args:
            x: One sequence of T steps, or a `Sequences`.

        Returns:
            A frame with a row for each sequence. It has the columns of `by` or else `sequence`, the likeliest
                `cluster`, and the probabilities `p_0`, `p_1` and so on.

        Examples:
            >>> hmm = fb.HMM(fb.Clusters([1, 1], [0.5, 0.5], [1, 1]), np.eye(2), fb.Poisson([1, 4]))
            >>> hmm.membership(fb.Sequences([[0, 1], [2]])).round(2)
               sequence  cluster   p_0   p_1
            0         0        0  0.99  0.01
            1         1        0  0.56  0.44
        """
        return panels.membership(self.core, self._read(x))

    def stationary_distribution(self) -> Floats:
        """Compute the share of time that the chain spends in each state in the long run.

        The distribution must be unique. A model that stops, or whose transitions vary, is refused.

        Returns:
            The shares, (K,), which sum to 1.

        Examples:
            >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
            >>> hmm.stationary_distribution().round(2).tolist()
            [0.67, 0.33]
        """
        transition = self.core.transition
        if transition.stationary_varies:
            transition.require_constant("a stationary distribution")
        if self.final is not None:
            raise FwdbwdError("a chain that stops has no stationary distribution")
        return np.asarray(np.exp(transition.log_stationary(NO_COVARIATES)[0]))

    def dwell_times(self) -> Floats:
        """Compute how long a visit to each state lasts on average.

        Returns:
            The mean lengths, (K,), in steps, or in units of time with `Rates`. A state that is never left has
                inf.

        Examples:
            >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
            >>> hmm.dwell_times().round(2).tolist()
            [10.0, 5.0]
        """
        return self.core.transition.dwell_times()

    def stream(self, lag: int = 0) -> Stream:
        """Start a stream, for one sequence that arrives in parts.

        Args:
            lag: How many later steps to wait for before a step's probabilities are given. The default, 0, is
                filtering, and more is fixed-lag smoothing.

        Returns:
            A `Stream` that has seen no steps yet.

        Examples:
            >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
            >>> stream = hmm.stream()
            >>> stream.update([0.1, 1.6]).round(2).tolist()
            [[0.99, 0.01], [0.86, 0.14]]
        """
        return (Stream if self.core.transition.is_markov_chain else VisitStream)(self, lag)

    def streams(self, n: int | Iterable[Hashable]) -> Streams:
        """Start a bank of streams, to filter many live sequences a step at a time.

        Args:
            n: How many streams to start, with ids from 0; or a list of their ids.

        Returns:
            A `Streams` that has seen no steps yet.

        Examples:
            >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
            >>> bank = hmm.streams(["north", "south"])
            >>> bank.update([0.1, 2.5]).round(2).tolist()
            [[0.99, 0.01], [0.05, 0.95]]
        """
        return Streams(self, n)

    def as_json(self) -> Any:
        """What a model file would hold, or None if none can hold this model."""
        return None

    def simulate(
        self,
        length: int | Iterable[int] | Sequences,
        seed: Seed = None,
        *,
        covariates: OneSequence | None = None,
    ) -> Simulation:
        """Draw a random sequence of states and their observations, or a whole panel of them.

        Args:
            length: The number of steps, T, or a list with that of each sequence. A `Sequences` gives a panel
                with its own lengths, names and covariates. A model with stop probabilities may end sooner.
            seed: A whole number or a NumPy Generator. By default, each call draws afresh.
            covariates: A table with a row for each step, if the model has covariates. With `initial="given"`,
                each first row must also have an observation, which tells the state to start in.

        Returns:
            A `Simulation` with `states` (T,) and `observations`, (T,) or (T, D). For several sequences, the
                rows run end to end.

        Examples:
            >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
            >>> drawn = hmm.simulate(6, seed=0)
            >>> drawn.states.tolist(), drawn.observations.round(1).tolist()
            ([1, 1, 0, 0, 0, 1], [3.9, 2.3, -1.3, -0.6, 0.0, 0.7])
        """
        rng = checks.generator(seed)
        if isinstance(length, Iterable) and not isinstance(length, str):
            return simulation.panel(self.core, simulation.template(length, covariates), rng)
        return simulation.one(self.core, checks.whole_number("length", length, 0), covariates, rng)
