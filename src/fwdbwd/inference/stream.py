"""Filtering and fixed-lag smoothing of a sequence that arrives in parts, in constant memory."""

import json
from numbers import Number
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fwdbwd.data.covariates import lagged_columns
from fwdbwd.data.values import Columns, Values, as_columns, as_numbers
from fwdbwd.engine.pieces import CACHE_CELLS, MAX_PRODUCTS
from fwdbwd.engine.problem import GivenEvidence, Problem, Span
from fwdbwd.engine.serial_pass import SerialPass
from fwdbwd.engine.transitions import Transitions, Weights
from fwdbwd.errors import FwdbwdError, StepError, counting_from
from fwdbwd.kernels.fixed_lag import add_in_turn
from fwdbwd.support import checks
from fwdbwd.support.atomic import FilePath, write_text
from fwdbwd.support.checks import Floats

if TYPE_CHECKING:
    from fwdbwd.inference.calls import Inference

FORMAT = 1


class StreamState(NamedTuple):
    """All that a stream remembers. The window is its last max(lag, 1) steps, which each update runs again."""

    n_steps: int
    total: tuple[float, float]  # the log-likelihood, as a compensated sum
    entry: Floats  # the wide predicted probabilities of the window's first step, (2, K)
    log_evidence: Floats  # (window, K)
    covariates: Floats  # (window, P): those of the transitions
    recent: Floats  # (lags, lagged columns): the last observations
    finished: bool = False


class Stream:
    """Made by a model's stream(lag). Row t of its output is P(state at t, given the steps up to t + lag).

    However the input is cut, the output has the same bits. A refused update changes nothing.
    """

    def __init__(self, model: "Inference", lag: int) -> None:
        self.model, self.lag = model, checks.whole_number("lag", lag, 0)
        self._graph = model._dynamics.graph
        size = 8 * self.lag * (len(self._graph.sources) + 16 * model.n_states)
        checks.fits_in_memory(f"a lag of {self.lag:,}", size, "use a shorter lag")
        needs, start = model._needs, model._dynamics.start.wide
        recent = np.full((max((count for _, count in needs.lags), default=0), len(needs.lags)), np.nan)
        window = np.empty((0, model.n_states)), np.empty((0, len(needs.transition)))
        self._state = StreamState(0, (0.0, 0.0), start, *window, recent)

    @property
    def log_likelihood(self) -> float:
        """Of the steps so far. The chance of stopping counts once the stream has finished."""
        return sum(self._state.total)

    @property
    def n_steps(self) -> int:
        """How many steps have come in."""
        return self._state.n_steps

    def _transitions(self, state: StreamState) -> Transitions:
        dynamics, n_rows = self.model._dynamics, len(state.log_evidence)
        if dynamics.logit:
            weights = dynamics.logit_weights(np.roll(state.covariates, -1, axis=0))
        elif dynamics.per_step:
            steps = len(dynamics.values) + dynamics.initial_time
            if state.n_steps > steps:
                raise StepError(f"the model's matrices are for {steps} steps, and no more", steps)
            values = dynamics.values[state.n_steps - n_rows + 1 - dynamics.initial_time :][:n_rows]
            weights = Weights(np.pad(values, ((0, n_rows - len(values)), (0, 0))))
        else:
            return dynamics.constant
        return Transitions(self._graph, lambda start, stop: weights)

    def _run(self, state: StreamState, final: Floats | None = None) -> SerialPass:
        """The forward pass over the window."""
        span = Span.whole(len(state.log_evidence))._replace(entry=state.entry)
        evidence = GivenEvidence(state.log_evidence)
        return SerialPass(
            Problem(self.model._dynamics.start, self._transitions(state), final, evidence, span.bounds), span
        )

    def _widened(self, state: StreamState, values: Values) -> StreamState:
        """The state with more steps in its window."""
        logit = self.model._dynamics.logit
        with counting_from(state.n_steps):
            log_evidence = self.model._evidence(values).rows(0, len(values))
            covariates = (
                logit.read(values, [] if state.n_steps else [0]) if logit else np.empty((len(values), 0))
            )
        return state._replace(
            n_steps=state.n_steps + len(values),
            log_evidence=np.concatenate([state.log_evidence, log_evidence]),
            covariates=np.concatenate([state.covariates, covariates]),
        )

    def _advance(self, before: StreamState, values: Values) -> tuple[StreamState, Floats]:
        state, old = self._widened(before, values), len(before.log_evidence)
        forward = self._run(state)
        if not forward.possible:
            row = int(forward.log_scales.argmin()) - old
            problem = f"{self.model._describe(values, row)} is impossible after the steps before it"
            raise StepError(problem, before.n_steps + row)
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

    def update(self, chunk: Any) -> Floats:
        """Take in some steps, and return the probabilities of those that are now settled: (n, K)."""
        state, n_states = self._unfinished(), self.model.n_states
        if isinstance(chunk, Number):
            raise FwdbwdError(f"a chunk is a list of steps; for one step, pass [{chunk}]")
        data = self.model._data(chunk, list(state.recent.T))
        if len(data.offsets) != 2:
            raise FwdbwdError("a stream is one sequence; give each sequence a stream of its own")
        products = len(self._graph.sources) * (self.lag + 1) + 1
        size = max(min(CACHE_CELLS // n_states, MAX_PRODUCTS // 8 // products), 1)
        parts = [np.empty((0, n_states))]
        for start in range(0, len(data.values), size):
            state, settled = self._advance(state, data.values[start : start + size])
            parts.append(settled)
        if state.recent.size and isinstance(last := data.values[-len(state.recent) :], Columns):
            names = tuple(name for name, _ in lagged_columns(last, self.model._needs))
            rows = np.concatenate([state.recent, as_numbers(as_columns(last, names), len(names))])
            state = state._replace(recent=rows[-len(state.recent) :])
        self._state = state
        return np.concatenate(parts)

    def finish(self) -> Floats:
        """End the sequence, and return the probabilities of its last `lag` steps, given all the data."""
        state = self._unfinished()
        probs = np.empty_like(state.log_evidence)
        if len(probs):
            going_on = self._run(state).log_scales[-1]
            forward = self._run(state, self.model.final)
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
            """JSON has no infinity or NaN."""
            return np.where(np.isfinite(values), values, np.array(None)).tolist()

        fields = {
            "stream_format": FORMAT,
            "lag": self.lag,
            "n_steps": state.n_steps,
            "finished": state.finished,
            "log_likelihood": state.total,
            "entry": listed(state.entry),
            "log_evidence": listed(state.log_evidence),
            **{
                name: listed(getattr(state, name))
                for name in ("covariates", "recent")
                if getattr(state, name).size
            },
            "model": self.model._as_json(),
        }
        write_text(path, json.dumps(fields) + "\n")

    @classmethod
    def restored(cls, model: "Inference", fields: dict[str, Any]) -> "Stream":
        """The inverse of save, from the file's fields."""
        lag, n_steps = (checks.whole_number(name, fields.get(name), 0) for name in ("lag", "n_steps"))

        def table(name: str, shape: tuple[int, ...], absent: float = -np.inf) -> Floats:
            if 0 in shape:
                return np.empty(shape)
            cells = np.array(fields.get(name), object)
            if cells.shape != shape:
                checks.wrong_shape(name, cells.shape, shape, "for this model")
            nulls = np.equal(cells, np.array(None))
            return np.where(nulls, absent, checks.numbers(name, np.where(nulls, 0, cells), len(shape)))

        stream, window = cls(model, lag), min(max(lag, 1), n_steps)
        entry, total = table("entry", (2, model.n_states)), table("log_likelihood", (2,))
        usable = (entry[0] > 1e-280) & (entry[0] < 1e30) & (entry[1] == np.floor(entry[1]))
        if not (np.isfinite(total).all() and (usable | (entry[0] == 0)).all()):
            raise FwdbwdError("its entry or its log_likelihood is damaged")
        stream._state = StreamState(
            n_steps,
            (total[0], total[1]),
            entry,
            table("log_evidence", (window, model.n_states)),
            table("covariates", (window, stream._state.covariates.shape[1])),
            table("recent", stream._state.recent.shape, np.nan),
            fields.get("finished") is True,
        )
        if n_steps and not stream._run(stream._state).possible:
            raise FwdbwdError("its steps are impossible under this model")
        return stream
