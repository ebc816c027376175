"""Filtering and fixed-lag smoothing of a sequence that arrives in parts, in constant memory."""

import json
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fwdbwd import checks
from fwdbwd.atomic import FilePath, write_text
from fwdbwd.checks import Floats
from fwdbwd.engine.pieces import CACHE_CELLS, MAX_PRODUCTS
from fwdbwd.engine.problem import GivenEvidence, Problem, Span
from fwdbwd.engine.serial_pass import SerialPass
from fwdbwd.engine.transitions import Transitions, Weights
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.kernels.fixed_lag import add_in_turn
from fwdbwd.sequences import Data

if TYPE_CHECKING:
    from fwdbwd.inference import Inference

FORMAT = 1


class StreamState(NamedTuple):
    """All that a stream remembers. The window is its last max(lag, 1) steps, which each update runs again."""

    n_steps: int
    total: tuple[float, float]  # the log-likelihood, as a compensated sum
    entry: Floats  # the wide predicted probabilities of the window's first step, (2, K)
    log_evidence: Floats  # (window, K)
    finished: bool = False


class Stream:
    """Made by a model's stream(lag). Row t of its output is P(state at t, given the steps up to t + lag).

    However the input is cut, the output has the same bits. A refused update changes nothing.
    """

    def __init__(self, model: "Inference", lag: int, state: StreamState | None = None) -> None:
        self.model, self.lag = model, checks.whole_number("lag", lag, 0)
        self._graph = model._dynamics.graph
        size = 8 * self.lag * (len(self._graph.sources) + 16 * model.n_states)
        checks.fits_in_memory(f"a lag of {self.lag:,}", size, "use a shorter lag")
        self._state = state or StreamState(
            0, (0.0, 0.0), model._dynamics.start.wide, np.empty((0, model.n_states))
        )

    @property
    def log_likelihood(self) -> float:
        """Of the steps so far. The chance of stopping counts once the stream has finished."""
        return sum(self._state.total)

    @property
    def n_steps(self) -> int:
        """How many steps have come in."""
        return self._state.n_steps

    def _transitions(self, first: int, n_rows: int) -> Transitions:
        dynamics = self.model._dynamics
        if not dynamics.per_step:
            return dynamics.constant
        steps = len(dynamics.values) + dynamics.initial_time
        if first + n_rows > steps:
            raise StepError(f"the model's matrices are for {steps} steps, and no more", steps)
        rows = np.minimum(
            np.arange(first, first + n_rows) + 1 - dynamics.initial_time, len(dynamics.values) - 1
        )
        values = dynamics.values[rows] if len(dynamics.values) else np.zeros((1, len(self._graph.sources)))
        return Transitions(self._graph, lambda start, stop: Weights(values))

    def _run(self, state: StreamState, log_evidence: Floats, final: Floats | None = None) -> SerialPass:
        """The forward pass over the window and the new steps."""
        rows = np.concatenate([state.log_evidence, log_evidence])
        transitions = self._transitions(state.n_steps - len(state.log_evidence), len(rows))
        span = Span.whole(len(rows))._replace(entry=state.entry)
        return SerialPass(
            Problem(self.model._dynamics.start, transitions, final, GivenEvidence(rows), span.bounds), span
        )

    def _advance(self, state: StreamState, data: Data, start: int, stop: int) -> tuple[StreamState, Floats]:
        try:
            log_evidence = self.model._evidence(data.values).rows(start, stop)
        except StepError as error:
            raise StepError(error.problem, state.n_steps + error.step) from None
        forward, old = self._run(state, log_evidence), len(state.log_evidence)
        if not forward.possible:
            row = int(forward.log_scales.argmin()) - old
            described = self.model._describe(data.values, start + row)
            raise StepError(f"{described} is impossible after the steps before it", state.n_steps + row)
        settled = forward.smooth_by_lag(self.lag)[old if self.lag == 0 else 0 :]
        rows = np.concatenate([state.log_evidence, log_evidence])
        first = max(len(rows) - max(self.lag, 1), 0)
        total = add_in_turn(forward.log_scales[old:], *state.total)
        entry = forward.tables[1, :, first].copy()
        return StreamState(state.n_steps + stop - start, total, entry, rows[first:].copy()), settled

    def _unfinished(self) -> StreamState:
        if self._state.finished:
            raise FwdbwdError("this stream has finished; start a new one")
        return self._state

    def update(self, chunk: Any) -> Floats:
        """Take in some steps, and return the probabilities of those that are now settled: (n, K)."""
        state, data, n_states = self._unfinished(), self.model._data(chunk), self.model.n_states
        if len(data.offsets) != 2:
            raise FwdbwdError("a stream is one sequence; give each sequence a stream of its own")
        products = len(self._graph.sources) * (self.lag + 1) + 1
        size, parts = (
            max(min(CACHE_CELLS // n_states, MAX_PRODUCTS // 8 // products), 1),
            [np.empty((0, n_states))],
        )
        for start in range(0, len(data.values), size):
            state, settled = self._advance(state, data, start, min(start + size, len(data.values)))
            parts.append(settled)
        self._state = state
        return np.concatenate(parts)

    def finish(self) -> Floats:
        """End the sequence, and return the probabilities of its last `lag` steps, given all the data."""
        state = self._unfinished()
        probs = np.empty_like(state.log_evidence)
        if len(probs):
            going_on = self._run(state, probs[:0]).log_scales[-1]
            forward = self._run(state, probs[:0], self.model.final)
            if not forward.possible:
                raise StepError("the sequence cannot stop here", state.n_steps - 1)
            forward.smooth(probs, None, None)
            state = state._replace(total=add_in_turn(forward.log_scales[-1:] - going_on, *state.total))
        self._state = state._replace(finished=True)
        return probs[: self.lag]

    def save(self, path: FilePath) -> None:
        """Write the stream's state, for fwdbwd.load_stream. The file is replaced whole or not at all."""
        state = self._state

        def listed(values: Floats) -> Any:
            return np.where(values == -np.inf, np.array(None), values).tolist()  # JSON has no infinity

        fields = {
            "stream_format": FORMAT,
            "lag": self.lag,
            "n_steps": state.n_steps,
            "finished": state.finished,
            "log_likelihood": state.total,
            "entry": listed(state.entry),
            "log_evidence": listed(state.log_evidence),
            "model": self.model._as_json(),
        }
        write_text(path, json.dumps(fields) + "\n")

    @classmethod
    def restored(cls, model: "Inference", fields: dict[str, Any]) -> "Stream":
        """The inverse of save, from the file's fields."""
        lag, n_steps = (checks.whole_number(name, fields.get(name), 0) for name in ("lag", "n_steps"))

        def table(name: str, n_rows: int) -> Floats:
            cells = np.array(fields.get(name) or np.empty((0, model.n_states)), object)
            if cells.shape != (n_rows, model.n_states):
                checks.wrong_shape(name, cells.shape, (n_rows, model.n_states), "for this model")
            absent = np.equal(cells, np.array(None))
            return np.where(
                absent, -np.inf, checks.numbers(name, np.where(absent, 0, cells), 2) if n_rows else 0.0
            )

        entry, total = table("entry", 2), checks.numbers("log_likelihood", fields.get("log_likelihood"), 1)
        usable = (entry[0] == 0) | (
            (entry[0] > 1e-280) & (entry[0] < 1e30) & (entry[1] == np.floor(entry[1]))
        )
        if len(total) != 2 or not usable.all():
            raise FwdbwdError("its entry or its log_likelihood is damaged")
        log_evidence = table("log_evidence", min(max(lag, 1), n_steps))
        state = StreamState(
            n_steps, (total[0], total[1]), entry, log_evidence, fields.get("finished") is True
        )
        stream = cls(model, lag, state)
        if n_steps and not stream._run(state, log_evidence[:0]).possible:
            raise FwdbwdError("its steps are impossible under this model")
        return stream
