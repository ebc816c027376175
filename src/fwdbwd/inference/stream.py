"""Filtering and fixed-lag smoothing of a sequence that arrives in parts, in constant memory."""

import json
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from fwdbwd.data.lags import lagged_in, last_values
from fwdbwd.data.reading import read
from fwdbwd.data.sequences import Data, Sequences, as_sequences
from fwdbwd.data.values import UNNAMED, Columns
from fwdbwd.engine import wide
from fwdbwd.engine.pieces import CACHE_CELLS, MAX_PRODUCTS
from fwdbwd.engine.problem import GivenEvidence, Problem, Span
from fwdbwd.engine.serial_pass import SerialPass, serial_pass
from fwdbwd.errors import FwdbwdError, StepError, counting_from
from fwdbwd.inference import precision
from fwdbwd.inference.core import Core
from fwdbwd.kernels.fixed_lag import add_in_turn
from fwdbwd.kernels.streams import step_on
from fwdbwd.support import checks
from fwdbwd.support.atomic import FilePath, write_text
from fwdbwd.support.checks import Floats
from fwdbwd.support.json_arrays import listed, unlisted

FORMAT = 1
_NUMBERS = float, int, np.number, np.bool


class Model(Protocol):
    core: Core

    def as_json(self) -> Any: ...


def first_probs(core: Core) -> Floats:
    """Of a sequence's first state. They are NaN if they depend on covariates that are yet to come."""
    if core.dynamics.starts_differ:
        return np.full(core.n_states, np.nan)
    return np.array(core.dynamics.common_start.plain)


class StreamState(NamedTuple):
    """All that a stream remembers. The window is its last max(lag, 1) steps, which each update runs again."""

    n_steps: int
    total: tuple[float, float]  # the log-likelihood, as a compensated sum
    entry: Floats  # the wide predicted probabilities of the window's first step, (2, K)
    log_evidence: Floats  # (window, K)
    covariates: Floats  # (window, P): the inputs of the transition
    recent: Floats  # (lags, lagged columns): the last observations
    finished: bool = False


class Stream:
    """The state probabilities of one sequence that arrives in parts, made by a model's `stream(lag)`.

    Row t of its output is the probability of each state at step t, given the steps up to t + lag. The output
    has the same bits however the input is cut into parts. A refused update changes nothing.

    Attributes:
        probs: (K,), each state's probability at the latest step, given all the steps so far. Before any step,
            it is that of the first step.
        log_likelihood: That of the steps so far. The chance of stopping counts once the stream has finished.
        n_steps: How many steps have come in.
        lag: How many later steps each row of the output waits for.
        model: The model that made the stream.

    Examples:
        >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
        >>> stream = hmm.stream()
        >>> for value in [0.1, 1.6, 3.2]:
        ...     probs = stream.update(value)
        >>> stream.n_steps, stream.probs.round(2).tolist()
        (3, [0.02, 0.98])
    """

    def __init__(self, model: Model, lag: int) -> None:
        self.model = model
        self.lag = checks.whole_number("lag", lag, 0)
        self._core = core = model.core.joint
        self._wanted = core.wanted
        self._n_links = core.dynamics.leaving(as_sequences([])).n_counts
        size = 8 * self.lag * (self._n_links + 16 * core.n_states)
        checks.fits_in_memory(f"a lag of {self.lag:,}", size, "use a shorter lag")
        lagged, depth = lagged_in(core.wanted.sources)
        self._state = StreamState(
            n_steps=0,
            total=(0.0, 0.0),
            entry=core.dynamics.common_start.wide,
            log_evidence=np.empty((0, core.n_states)),
            covariates=np.empty((0, len(core.transition.inputs))),
            recent=np.full((depth, len(lagged)), np.nan),
        )

    @property
    def log_likelihood(self) -> float:
        """Of the steps so far. The chance of stopping counts once the stream has finished."""
        return sum(self._state.total)

    @property
    def n_steps(self) -> int:
        """How many steps have come in."""
        return self._state.n_steps

    @property
    def probs(self) -> Floats:
        """Of the latest step's state, given all the steps so far: (K,). Before any, of the first step's."""
        if not self.n_steps:
            return first_probs(self.model.core)
        probs = np.empty_like(self._state.log_evidence)
        self._run(self._state).filter(probs)
        return self._core.reported(probs[-1])

    def __repr__(self) -> str:
        return f"<Stream: {self.n_steps:,} steps so far, with a lag of {self.lag:,}>"

    def _run(self, state: StreamState, final: Floats | None = None) -> SerialPass:
        """The forward pass over the window."""
        dynamics = self._core.dynamics
        span = Span.whole(len(state.log_evidence))._replace(entry=state.entry)
        inputs = dict(zip(self._core.transition.inputs, state.covariates.T, strict=True))
        transitions = dynamics.leaving(as_sequences(Columns({UNNAMED: state.log_evidence}, inputs)))
        problem = Problem(
            dynamics.common_start, transitions, final, GivenEvidence(state.log_evidence), span.bounds
        )
        problem.exact_final = self._core.transition.wide_final
        return serial_pass(problem.transitions, problem, span)

    def _widened(self, state: StreamState, steps: Sequences) -> StreamState:
        """The state with more steps in its window."""
        dynamics, n_steps = self._core.dynamics, len(steps.values)
        entry = state.entry
        with counting_from(state.n_steps):
            log_evidence = self._core.evidence(steps).rows(0, n_steps)
            if dynamics.entry and state.n_steps:
                latest = wide.log(self._run(state).tables[1, :, -1]) + state.log_evidence[-1]
                steps = dynamics.with_entries(steps, latest[None])
            covariates = dynamics.inputs_into(steps, 0, n_steps, openings_count=state.n_steps > 0)
            if not state.n_steps and dynamics.starts_differ:
                entry = wide.exp(dynamics.log_starts_of(steps)[0])
        return state._replace(
            n_steps=state.n_steps + n_steps,
            entry=entry,
            log_evidence=np.concatenate([state.log_evidence, log_evidence]),
            covariates=np.concatenate([state.covariates, covariates]),
        )

    def _advance(self, before: StreamState, steps: Sequences) -> tuple[StreamState, Floats]:
        state = self._widened(before, steps)
        old = len(before.log_evidence)
        forward = self._run(state)
        if not forward.possible:
            row = int(forward.log_scales.argmin()) - old
            problem = f"{self._core.speak_of(steps.values, row)} is impossible after the steps before it"
            raise StepError(problem, before.n_steps + row)
        if precision.is_in_doubt(forward.log_scales[old:]):
            exact = self._core.is_a_chain
            if lost := precision.first_lost(
                wide.log(forward.tables[1, :, old:]), state.log_evidence[old:], exact
            ):
                raise StepError(lost.problem, before.n_steps + lost.step)
        settled = forward.smooth_by_lag(self.lag)[old if self.lag == 0 else 0 :]
        first = max(len(state.log_evidence) - max(self.lag, 1), 0)
        return state._replace(
            total=add_in_turn(forward.log_scales[old:], *state.total),
            entry=forward.tables[1, :, first].copy(),
            log_evidence=state.log_evidence[first:].copy(),
            covariates=state.covariates[first:].copy(),
        ), settled

    def _unfinished(self) -> StreamState:
        if self._state.finished:
            raise FwdbwdError("this stream has finished; start a new one")
        return self._state

    def _read(self, chunk: Data) -> Sequences:
        data = as_sequences(chunk)
        if len(data) != 1:
            raise FwdbwdError("a stream is one sequence; give each sequence a stream of its own")
        if self.n_steps and self._wanted.columns:  # a few rows could by chance look like a clock
            data = data.replace(origin=None)
        data = read(data, self._wanted, self._state.recent[None])
        return self._core.transition.prepared(data, self._core.initial_time, self.n_steps)

    @cached_property
    def _step_on(self) -> Any:
        """That kernel with its first arguments, if the model can take that short cut."""
        core = self._core
        if self.lag or not core.has_plain_links:
            return None
        links, weights = core.transition.graph.incoming, core.transition.constant.leaving(0, 1).plain_and_wide
        return partial(step_on, links.starts, links.sources, weights, np.empty(2, np.intp))

    def _in_one_call(self, steps: Any) -> Floats | None:
        """For a short array. None leaves it to the general way, which knows how to refuse it."""
        n_steps, total, entry, before, covariates, recent, finished = self._state
        if finished or not n_steps or (step := self._step_on) is None:
            return None
        try:
            now = self._core.emission.evidence(steps)
        except StepError:
            return None
        (count, size), now = now.shape, now.copy()
        following, probs = np.empty(entry.shape), np.empty(now.shape)
        work = np.empty((2, 2, count + 1, size)), np.empty((count + 2) * (size + 1))
        largest, grown, lost = step(*work, entry, before, now, total[0], total[1], following, probs)
        if not largest < precision.HUGE:
            return None
        last = now[-1:].copy() if count > 1 else now
        self._state = StreamState(n_steps + count, (grown, lost), following, last, covariates, recent)
        return probs

    def update(self, chunk: Data | float) -> Floats:
        """Take in more steps, and return the state probabilities of those that are now settled.

        A step is settled once `lag` later steps have come in.

        Args:
            chunk: The next steps of the sequence, or a single number. A string is read as one symbol for each
                character, so put a word in a list. NaN or None is a missing observation.

        Returns:
            The probabilities, (n, K), of the n steps that this call settled. With a lag, n may be 0.

        Examples:
            >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
            >>> stream = hmm.stream(lag=1)
            >>> stream.update([0.1, 1.6]).round(2).tolist()
            [[0.98, 0.02]]
            >>> stream.update(3.2).round(2).tolist()
            [[0.44, 0.56]]
        """
        if isinstance(chunk, _NUMBERS) or chunk is None:
            probs = None if chunk is None else self._in_one_call(np.array((chunk,)))
            return self.update([chunk]) if probs is None else probs
        is_short = type(chunk) is np.ndarray and chunk.ndim and 0 < len(chunk) * self._n_links < CACHE_CELLS
        if is_short and (probs := self._in_one_call(chunk)) is not None:
            return probs
        state, n_states = self._unfinished(), self._core.n_states
        data = self._read(chunk)
        values = data.values
        products = self._n_links * (self.lag + 1) + 1
        size = max(min(CACHE_CELLS // n_states, MAX_PRODUCTS // 8 // products), 1)
        parts = [np.empty((0, n_states))]
        for start in range(0, len(values), size):
            state, settled = self._advance(state, as_sequences(values[start : start + size]))
            parts.append(settled)
        if isinstance(values, Columns) and len(values):
            if state.recent.size:
                state = state._replace(
                    recent=last_values(values, self._wanted.sources, data.offsets, state.recent[None])[0]
                )
            if data.origin and UNNAMED not in values.columns:
                self._wanted = self._wanted._replace(columns=tuple(values.columns))
        self._state = state
        return self._core.reported(np.concatenate(parts))

    def finish(self) -> Floats:
        """End the sequence, and return the state probabilities of the steps that were still waiting.

        Any chance of stopping is added to `log_likelihood`. The stream then takes no more updates.

        Returns:
            The probabilities of the last `lag` steps given all the data, (lag, K). There are fewer rows if
                fewer steps came in.

        Examples:
            >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
            >>> stream = hmm.stream(lag=1)
            >>> settled = stream.update([0.1, 1.6, 3.2])
            >>> len(settled), stream.finish().round(2).tolist()
            (2, [[0.02, 0.98]])
        """
        state = self._unfinished()
        probs = np.empty_like(state.log_evidence)
        if len(probs):
            going_on = self._run(state).log_scales[-1]
            forward = self._run(state, self._core.transition.final)
            if not forward.possible:
                raise StepError("the sequence cannot stop here", state.n_steps - 1)
            forward.smooth(probs, None)
            state = state._replace(total=add_in_turn(forward.log_scales[-1:] - going_on, *state.total))
        self._state = state._replace(finished=True)
        return self._core.reported(probs[: self.lag])

    def save(self, path: FilePath) -> None:
        """Write the stream to a JSON file, from which `load_stream` carries on.

        Args:
            path: The file to write. An existing one is replaced whole or not at all.

        Examples:
            >>> stream = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Poisson([1, 6])).stream()
            >>> probs = stream.update([0, 1, 7])
            >>> stream.save("stream.json")
            >>> fb.load_stream("stream.json").n_steps
            3
        """
        state = self._state

        fields = {
            "stream_format": FORMAT,
            "lag": self.lag,
            "n_steps": state.n_steps,
            "finished": state.finished,
            "log_likelihood": state.total,
            **self._entry_fields(),
            "log_evidence": listed(state.log_evidence),
        }
        if self._core.transition.covariates and state.covariates.size:
            fields["covariates"] = listed(state.covariates)
        if state.recent.size:
            fields["recent"] = listed(state.recent)
        fields["model"] = self.model.as_json()
        write_text(path, json.dumps(fields) + "\n")

    def _entry_fields(self) -> dict[str, Any]:
        return {"entry": listed(self._state.entry)}

    def _entry_in(self, fields: dict[str, Any], n_steps: int) -> Floats:
        entry = unlisted(fields, "entry", (2, self._core.n_states))
        if not wide.is_sound(entry):
            raise FwdbwdError("its entry or its log_likelihood is damaged")
        return entry

    def _is_possible(self) -> bool:
        return self._run(self._state).possible

    def restore(self, fields: dict[str, Any]) -> None:
        """The inverse of save, from the file's fields."""
        core, n_steps = self._core, checks.whole_number("n_steps", fields.get("n_steps"), 0)

        table = partial(unlisted, fields)
        window = min(max(self.lag, 1), n_steps)
        entry, total = self._entry_in(fields, n_steps), table("log_likelihood", (2,))
        if not np.isfinite(total).all():
            raise FwdbwdError("its entry or its log_likelihood is damaged")
        log_evidence = table("log_evidence", (window, core.n_states))
        if core.transition.covariates:
            covariates = table("covariates", (window, len(core.transition.inputs)))
        else:  # any inputs follow from the steps' numbers
            steps = core.transition.prepared(as_sequences(log_evidence), core.initial_time, n_steps - window)
            covariates = core.dynamics.inputs_into(steps, 0, window)
        recent = table("recent", self._state.recent.shape, np.nan)
        finished = fields.get("finished") is True
        self._state = StreamState(
            n_steps, (total[0], total[1]), entry, log_evidence, covariates, recent, finished
        )
        if n_steps and not self._is_possible():
            raise FwdbwdError("its steps are impossible under this model")
