"""A stream for a model with Durations, which remembers every visit that may still be under way."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.sequences import Sequences
from fwdbwd.errors import FwdbwdError, StepError, counting_from
from fwdbwd.inference.stream import Model, Stream, StreamState, first_probs
from fwdbwd.kernels.fixed_lag import add_in_turn
from fwdbwd.kernels.visits import ENDS, FIRST_ENDS, LASTS
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats
from fwdbwd.support.json_arrays import listed, unlisted
from fwdbwd.transitions.durations import Durations

_LOG_FORGOTTEN = -700.0
_AHEAD = np.array([0, 1, 4, 16, 64, 256])  # steps, at which visits are held against each other
_BETWEEN_PURGES = 16  # visits


class _Open(NamedTuple):
    """The visits under way at a row, by the rows at which they opened."""

    ages: Indices  # (n,)
    kinds: Indices  # (n,): ENDS, or FIRST_ENDS for one that was under way at the start
    inputs: Floats  # (n, P)
    weights: Floats  # (..., n, K): logarithms, without the chance of having lasted

    def as_rows(self) -> Floats:
        return np.column_stack([self.ages, self.kinds, self.inputs, self.weights])

    @staticmethod
    def of_rows(rows: Floats, n_states: int) -> "_Open":
        return _Open(
            rows[:, 0].astype(np.intp), rows[:, 1].astype(np.intp), rows[:, 2:-n_states], rows[:, -n_states:]
        )


def _log_sum(logs: Floats, axis: Any) -> Floats:
    return np.asarray(np.logaddexp.reduce(logs, axis=axis, initial=-np.inf))


class VisitStream(Stream):
    """Its entry holds the visits under way at the first row of its window, with that row's evidence.

    One is forgotten once a later one of its state is e^700 times as likely to go on and to end, now and
    further ahead. An earlier one cannot stand in for it, as that must end sooner.
    """

    def __init__(self, model: Model, lag: int) -> None:
        super().__init__(model, lag)
        assert isinstance(self._core.transition, Durations)
        self._durations = self._core.transition
        self._under_way = self._core.start.follows_transition
        laws = self._durations.children()
        self._has_gaps = np.zeros(self._core.n_states, bool)
        for number, states in self._durations.states_of.items():
            self._has_gaps[states] = hasattr(laws[number].without_formulas, "symbols")
        self._tables: dict[bytes, Floats] = {}
        width = 2 + len(self._durations.inputs) + self._core.n_states
        self._state = self._state._replace(entry=np.empty((0, width)))

    def _chances(self, visits: _Open) -> Floats:
        """Of ending at its age and of reaching it, for each: (2, n, K)."""
        firsts, codes = self._durations.distinct(visits.inputs)
        found = np.empty((2, len(codes), self._core.n_states))
        tables = {}
        for code, inputs in enumerate(visits.inputs[firsts]):
            own = np.flatnonzero(codes == code)
            size = 64 << (int(visits.ages[own].max()) // 64).bit_length()
            table = self._tables.get(key := inputs.tobytes() + str(size).encode())
            table = tables[key] = (
                self._durations.tables(inputs[None], size, self._under_way)[0] if table is None else table
            )
            for kind in ENDS, LASTS:
                found[kind, own] = table[visits.kinds[own] + kind, :, visits.ages[own]]
        self._tables = tables if len(self._tables) > 2 * len(tables) + 8 else self._tables | tables
        return found

    @np.errstate(divide="ignore")
    def _moved(self, visits: _Open, inputs: Floats, log_evidence: Floats) -> _Open:
        """At the next row."""
        left = _log_sum(visits.weights + self._chances(visits)[ENDS], -2)
        entered = _log_sum(left[..., None] + np.log(self._durations.jumps), -2)
        weights = np.concatenate([visits.weights, entered[..., None, :]], axis=-2) + log_evidence
        return _Open(
            np.append(visits.ages + 1, 0),
            np.append(visits.kinds, ENDS),
            np.vstack([visits.inputs, inputs]),
            weights,
        )

    def _are_outdone(self, visits: _Open) -> NDArray[np.bool]:
        """(n, K). A law that rules some lengths out can make any visit the only one left."""
        ahead = np.concatenate([self._chances(visits._replace(ages=visits.ages + steps)) for steps in _AHEAD])
        chances = ahead + visits.weights
        best_later = np.maximum.accumulate(chances[:, ::-1], axis=1)[:, ::-1]
        return np.asarray((chances < best_later + _LOG_FORGOTTEN).all(axis=0) & ~self._has_gaps)

    def _tidied(self, visits: _Open) -> tuple[_Open, float]:
        """Normalised, and without those that are forgotten; and what they were divided by."""
        chances = self._chances(visits) + visits.weights
        total = float(_log_sum(chances[LASTS].ravel(), 0))
        matters = chances[LASTS] > -np.inf
        if len(visits.ages) % _BETWEEN_PURGES == 0:
            matters &= ~self._are_outdone(visits)
        kept = matters.any(axis=1)
        weights = np.where(matters, visits.weights, -np.inf)[kept] - (total if total > -np.inf else 0)
        return _Open(visits.ages[kept], visits.kinds[kept], visits.inputs[kept], weights), total

    @np.errstate(under="ignore", divide="ignore")
    def _given_later(self, visits: _Open, inputs: Floats, log_evidence: Floats) -> Floats:
        """The probabilities of the states at the visits' row, given these later rows too."""
        size = self._core.n_states
        visits = visits._replace(weights=visits.weights + np.log(np.eye(size))[:, None])
        for own, evidence in zip(inputs, log_evidence, strict=True):
            visits = self._moved(visits, own, evidence)
        logs = _log_sum((visits.weights + self._chances(visits)[LASTS]).reshape(size, -1), 1)
        return np.asarray(np.exp(logs - _log_sum(logs, 0)))

    def _in_window(self, state: StreamState) -> list[_Open]:
        """The visits at each row of the window."""
        each = [_Open.of_rows(state.entry, self._core.n_states)][: len(state.log_evidence)]
        for inputs, evidence in zip(state.covariates[1:], state.log_evidence[1:], strict=True):
            each.append(self._tidied(self._moved(each[-1], inputs, evidence))[0])
        return each

    def _advance(self, before: StreamState, steps: Sequences) -> tuple[StreamState, Floats]:
        core, n_new = self._core, len(steps.values)
        with counting_from(before.n_steps):
            new_evidence = core.evidence(steps).rows(0, n_new)
            new_inputs = core.dynamics.inputs_into(steps, 0, n_new, openings_count=True)
        shifts = np.nan_to_num(new_evidence.max(axis=1), neginf=0)
        evidence = np.vstack([before.log_evidence, new_evidence - shifts[:, None]])
        inputs = np.vstack([before.covariates, new_inputs])
        each, settled = self._in_window(before), []
        for step, row in enumerate(range(len(each), len(evidence))):
            if each:
                visits = self._moved(each[-1], inputs[row], evidence[row])
            else:
                kinds = np.array([FIRST_ENDS if self._under_way else ENDS])
                visits = _Open(
                    np.zeros(1, np.intp), kinds, inputs[:1], core.dynamics.log_starts_of(steps) + evidence[0]
                )
            visits, gain = self._tidied(visits)
            if gain == -np.inf:
                problem = f"{core.speak_of(steps.values, step)} is impossible after the steps before it"
                raise StepError(problem, before.n_steps + step)
            shifts[step] += gain
            each = [*each[max(len(each) - self.lag, 0) :], visits]
            if len(each) > self.lag:
                later = slice(row + 1 - self.lag, row + 1)
                settled.append(self._given_later(each[0], inputs[later], evidence[later]))
        window = min(max(self.lag, 1), len(evidence))
        state = before._replace(
            n_steps=before.n_steps + n_new,
            total=add_in_turn(shifts, *before.total),
            entry=each[-window].as_rows(),
            log_evidence=evidence[-window:].copy(),
            covariates=inputs[-window:].copy(),
        )
        return state, np.reshape(settled, (-1, core.n_states))

    def _smoothed_window(self, state: StreamState) -> Floats:
        each = enumerate(self._in_window(state), 1)
        probs = [
            self._given_later(visits, state.covariates[row:], state.log_evidence[row:])
            for row, visits in each
        ]
        return np.reshape(probs, (-1, self._core.n_states))

    @property
    def probs(self) -> Floats:
        if not self.n_steps:
            return first_probs(self._core)
        state = self._state
        return self._given_later(self._in_window(state)[-1], state.covariates[:0], state.log_evidence[:0])

    def finish(self) -> Floats:
        state = self._unfinished()
        self._state = state._replace(finished=True)
        return self._smoothed_window(state)[: self.lag]

    def _entry_fields(self) -> dict[str, Any]:
        return {"n_visits": len(self._state.entry), "visits": listed(self._state.entry)}

    def _entry_in(self, fields: dict[str, Any], n_steps: int) -> Floats:
        rows = unlisted(fields, "visits", (fields.get("n_visits", 0), self._state.entry.shape[1]))
        ages, kinds = rows[:, :2].T
        is_sound = (ages >= 0) & (ages < n_steps) & np.isin(kinds, [ENDS, FIRST_ENDS * self._under_way])
        if not (is_sound.all() and (rows < np.inf).all() and bool(len(rows)) == bool(n_steps)):
            raise FwdbwdError("its visits are damaged")
        return rows

    def _is_possible(self) -> bool:
        return bool(np.isfinite(self.probs).all())
