"""Filtering many live sequences together, a step at a time."""

import json
from collections.abc import Hashable, Iterable, Set
from typing import Any

import numpy as np

from fwdbwd.data.design import design_matrix
from fwdbwd.data.lags import lagged_in, pushed
from fwdbwd.data.reading import read
from fwdbwd.data.sequences import Offsets, OneSequence, Sequences
from fwdbwd.data.values import UNNAMED, Columns, as_values, is_hashable
from fwdbwd.engine import wide
from fwdbwd.engine.scratch import aligned_copy, from_tile, scratch, tile_length, to_tile
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.inference import precision
from fwdbwd.inference.stream import Model, first_probs
from fwdbwd.kernels.simd import LANES
from fwdbwd.kernels.streams import LOST, STEPS, TOTAL, step_many
from fwdbwd.support import checks
from fwdbwd.support.atomic import FilePath, write_text
from fwdbwd.support.checks import Floats
from fwdbwd.support.json_arrays import listed, unlisted
from fwdbwd.transitions.base import NO_COVARIATES, require_numbers

FORMAT = 1
FORMAT_KEY = "bank_format"

Ids = Iterable[Hashable]


def _listed_ids(ids: Ids) -> list[Any]:
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        raise FwdbwdError(f"ids must be a list; for one stream, pass [{checks.show(ids)}]")
    return [item.item() if isinstance(item, np.integer | np.str_) else item for item in ids]


class Streams:
    """A bank of n live sequences that are filtered together, made by a model's `streams(n)`.

    Each stream is filtered as if it were alone, and `len(bank)` is their number. A refused call changes
    nothing.

    Attributes:
        ids: The streams' ids, in the order of the arrays below and of an update without ids.
        probs: (n, K), each state's probability at each stream's latest step. Before a stream's first step, it
            is that of the state that it will start in.
        log_likelihood: (n,), that of each stream's steps so far, without any chance of stopping.
        n_steps: (n,), how many steps each stream has taken.
        model: The model that made the bank.

    Examples:
        >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
        >>> bank = hmm.streams(["north", "south"])
        >>> probs = bank.update([2.5], ids=["south"])
        >>> bank.n_steps.tolist(), bank.probs.round(2).tolist()
        ([0, 1], [[0.5, 0.5], [0.05, 0.95]])
    """

    def __init__(self, model: Model, ids: int | Ids) -> None:
        self.model = model
        self._core = core = model.core.joint
        if core.transition.is_by_move_number:
            raise FwdbwdError("streams needs one transition matrix, not one for each step; use covariates")
        if not core.transition.is_markov_chain:
            raise FwdbwdError("with Durations each stream remembers its own visits; make a stream() for each")
        self._wanted = core.wanted
        lagged, depth = lagged_in(core.wanted.sources)
        self._hold([], np.empty((0, 2 * core.n_states + 3)), np.empty((0, depth, len(lagged))))
        if not isinstance(ids, Iterable):
            count = checks.whole_number("n", ids, 0)
            checks.fits_in_memory(f"{count:,} streams", count * (200 + 100 * core.n_states), "use fewer")
            ids = range(count)
        self.add(ids)

    def _hold(self, ids: list[Any], rows: Floats, recent: Floats) -> None:
        """rows: for each stream its wide probabilities, its log-likelihood and its number of steps."""
        self._ids = checks.names("ids", ids, len(ids))
        self._slot_of = {name: slot for slot, name in enumerate(ids)}
        self._ids_are_slots = ids == list(range(len(ids)))
        self._states = aligned_copy(to_tile("streams", rows, tile_length(len(rows))))
        self._spare = aligned_copy(self._states)
        self._recent = recent

    def _rows(self) -> Floats:
        return from_tile(self._states, 0, np.empty((len(self), self._states.shape[1])))

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def ids(self) -> tuple[Any, ...]:
        """In the order of probs, log_likelihood and n_steps, and of an update without ids."""
        return self._ids

    @property
    def probs(self) -> Floats:
        """Of each stream's latest state, (n, K).

        Before its first step, of the state that it will start in.
        """
        rows = self._rows()
        probs = np.exp(wide.log(self._wide(rows)))
        probs[rows[:, STEPS] == 0] = first_probs(self._core)
        return self._core.reported(probs)

    @property
    def log_likelihood(self) -> Floats:
        """Of each stream's steps so far, (n,)."""
        rows = self._rows()
        return rows[:, TOTAL] + rows[:, LOST]

    @property
    def n_steps(self) -> Offsets:
        return self._rows()[:, STEPS].astype(np.intp)

    def _wide(self, rows: Floats) -> Floats:
        """A view of the probabilities in some rows, (2, n, K)."""
        return rows[:, :TOTAL].reshape(len(rows), 2, self._core.n_states).swapaxes(0, 1)

    def add(self, ids: Ids) -> None:
        """Start more streams.

        This takes time in proportion to the size of the bank, so add many in one call.

        Args:
            ids: A list with an id for each new stream. None of them may be in use.

        Examples:
            >>> bank = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Poisson([1, 6])).streams(["north"])
            >>> bank.add(["south", "east"])
            >>> bank.ids
            ('north', 'south', 'east')
        """
        names = _listed_ids(ids)
        rows = np.zeros((len(names), self._states.shape[1]))
        self._wide(rows)[:] = self._core.dynamics.common_start.wide[:, None]
        recent = np.full((len(names), *self._recent.shape[1:]), np.nan)
        self._hold([*self._ids, *names], np.vstack([self._rows(), rows]), np.vstack([self._recent, recent]))

    def remove(self, ids: Ids) -> None:
        """Drop some streams, and keep the others in their order.

        This takes time in proportion to the size of the bank, so remove many in one call.

        Args:
            ids: A list of the ids to drop.

        Examples:
            >>> bank = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Poisson([1, 6])).streams(3)
            >>> bank.remove([1])
            >>> bank.ids
            (0, 2)
        """
        kept = np.delete(np.arange(len(self)), self._slots(ids))
        self._hold([self._ids[slot] for slot in kept], self._rows()[kept], self._recent[kept])

    def _slots(self, ids: Ids) -> Offsets:
        is_plain = (
            self._ids_are_slots and isinstance(ids, np.ndarray) and ids.ndim == 1 and ids.dtype.kind in "iu"
        )
        slots = np.asarray(ids, np.intp) if is_plain else None
        if slots is None or not 0 <= slots.min(initial=0) <= slots.max(initial=0) < len(self):
            names = _listed_ids(ids)
            for name in names:
                if isinstance(name, bool) or not is_hashable(name) or name not in self._slot_of:
                    raise FwdbwdError(f"there is no stream {checks.show(name)}; add([...]) starts new ones")
            slots = np.array([self._slot_of[name] for name in names], np.intp)
        ordered = np.sort(slots)
        if len(twice := ordered[1:][ordered[1:] == ordered[:-1]]):
            raise FwdbwdError(
                f"ids has {checks.show(self._ids[twice[0]])} twice; an update is one step of a stream"
            )
        return slots

    def _refuse_doubtful_order(self, x: Any, ids: Ids | None) -> None:
        if isinstance(ids, Set):
            raise FwdbwdError("ids must be in the order of x, and a set has none")
        index: Any = getattr(x, "index", None)
        if ids is None and hasattr(index, "is_unique") and not hasattr(index, "step"):  # pandas' own labels
            labels = _listed_ids(index)
            if labels != list(self._ids) and set(labels) == set(self._ids):
                raise FwdbwdError("the index of x has the streams in another order; pass ids=x.index")

    def _read(self, x: OneSequence, recent: Floats) -> Sequences:
        """Each row as a sequence of its own. No clock is looked for, as the rows are not in time."""
        values = as_values(x)
        if len(values) != len(recent):
            raise FwdbwdError(
                f"x has {len(values)} steps; it must have one for each of the {len(recent)} streams"
            )
        return read(Sequences.of(values, np.arange(len(values) + 1)), self._wanted, recent)

    def _weights(self, data: Sequences, states: Floats) -> Floats:
        """Those into each row, for step_many. A start that depends on the row is written to its states."""
        transition, dynamics = self._core.transition, self._core.dynamics
        if dynamics.starts_differ or transition.varies:
            rows = from_tile(states, 0, np.empty((len(data), states.shape[1])))
            opening = np.flatnonzero(rows[:, STEPS] == 0)
            if dynamics.starts_differ and len(opening):
                self._wide(rows)[:, opening] = wide.exp(
                    dynamics.log_starts(dynamics.first_inputs(data, opening))
                )
                states[:] = to_tile("streams", rows, len(states))
        if not transition.varies:
            return transition.filtering_weights(NO_COVARIATES).plain_and_wide.reshape(-1)
        values = (dynamics.with_entries(data, wide.log(self._wide(rows))) if dynamics.entry else data).values
        inputs = design_matrix(values, transition.inputs, len(data))
        inputs[opening] = 0
        require_numbers(inputs, transition.inputs)
        forms = transition.filtering_weights(inputs).plain_and_wide
        return to_tile("link weights", np.hstack(list(forms)), len(states))

    def _step(self, data: Sequences, states: Floats, updated: Floats) -> Floats:
        core, n_rows = self._core, len(data)
        links, weights = core.transition.filtering_links, self._weights(data, states)
        tile = scratch("evidence", (len(states), core.n_states, LANES))
        core.evidence(data).fill(0, n_rows, tile)
        gain_tile, plain = (
            scratch("shifts", (len(states), 1, LANES)),
            scratch("work", (core.n_states + 1, LANES)),
        )
        step_many(links, weights, states, tile, updated, gain_tile, plain)
        probs = from_tile(tile, 0, np.empty((n_rows, core.n_states)))
        gains = from_tile(gain_tile, 0, scratch("log_scales", (n_rows,)))
        if gains.min() == -np.inf:
            row = int(gains.argmin())
            raise StepError(f"{core.speak_of(data.values, row)} is impossible after the steps before it", row)
        if max(-gains.min(), gains.max()) > precision.HUGE:
            tile[:] = 0
            predicted = np.empty_like(states)
            step_many(links, weights, states, tile, predicted, gain_tile, plain)
            logs = wide.log(self._wide(from_tile(predicted, 0, np.empty((n_rows, states.shape[1])))))
            evidence = core.evidence(data).rows(0, n_rows)
            if lost := precision.first_lost(logs, evidence, core.is_a_chain):
                raise lost
        return probs

    def update(self, x: OneSequence, ids: Ids | None = None) -> Floats:
        """Take one step of every stream, or of some of them.

        Args:
            x: An observation for each of those streams, or a table with a row for each. NaN or None is a
                missing observation, which still counts as a step.
            ids: The streams that `x` is for, in its order; the others do not move. By default, all of them.

        Returns:
            The filtered state probabilities of those streams, (len(x), K).

        Examples:
            >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
            >>> bank = hmm.streams(["north", "south"])
            >>> bank.update([0.1, None]).round(2).tolist()
            [[0.99, 0.01], [0.5, 0.5]]
            >>> bank.update([2.5], ids=["south"]).round(2).tolist()
            [[0.06, 0.94]]
        """
        self._refuse_doubtful_order(x, ids)
        slots = slice(None) if ids is None else self._slots(ids)
        recent = self._recent[slots]
        states, updated = self._states, self._spare
        if not isinstance(slots, slice):
            lanes, steps = np.divmod(slots, len(states))
            states = to_tile("some streams", states[steps, :, lanes], tile_length(len(slots)))
            updated = scratch("updated streams", states.shape)
        try:
            data = self._read(x, recent)
            if not len(data):
                return np.empty((0, self.model.core.n_states))
            probs = self._step(data, states, updated)
        except StepError as error:
            slot = np.arange(len(self))[slots][error.step]
            problem = f"in the stream {checks.show(self._ids[slot])}, {error.problem}"
            raise StepError(problem, self.n_steps[slot]) from None
        if isinstance(data.values, Columns) and UNNAMED not in data.values.columns:
            self._wanted = self._wanted._replace(columns=tuple(data.values.columns))  # for later tables too
        if recent.size:
            assert isinstance(data.values, Columns)
            self._recent[slots] = pushed(recent, data.values, self._core.wanted.sources)
        if isinstance(slots, slice):
            self._states, self._spare = updated, states
        else:
            self._states[steps, :, lanes] = from_tile(updated, 0, np.empty((len(slots), states.shape[1])))
        return self._core.reported(probs)

    def save(self, path: FilePath) -> None:
        """Write all the streams to a JSON file, from which `load_stream` carries on.

        The ids must be strings or whole numbers.

        Args:
            path: The file to write. An existing one is replaced whole or not at all.

        Examples:
            >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
            >>> hmm.streams(["north", "south"]).save("bank.json")
            >>> fb.load_stream("bank.json").ids
            ('north', 'south')
        """
        for name in self._ids:
            if type(name) not in (str, int):
                raise FwdbwdError(f"a file holds ids that are text or whole numbers; got {checks.show(name)}")
        fields = {FORMAT_KEY: FORMAT, "ids": self._ids, "streams": listed(self._rows())}
        if self._recent.size:
            fields["recent"] = listed(self._recent)
        write_text(path, json.dumps(fields | {"model": self.model.as_json()}) + "\n")

    def restore(self, fields: dict[str, Any]) -> None:
        """The inverse of save, from the file's fields."""
        ids = _listed_ids(fields.get("ids", 0))
        rows = unlisted(fields, "streams", (len(ids), self._states.shape[1]))
        probs = self._wide(rows)
        sound = wide.is_sound(probs) and np.isfinite(rows[:, TOTAL:]).all() and (rows[:, STEPS] >= 0).all()
        if not (sound and np.allclose(np.logaddexp.reduce(wide.log(probs), axis=1)[rows[:, STEPS] > 0], 0)):
            raise FwdbwdError("its streams are damaged")
        self._hold(ids, rows, unlisted(fields, "recent", (len(ids), *self._recent.shape[1:]), np.nan))

    def __repr__(self) -> str:
        return f"<Streams: {len(self):,} of {self.model.core.n_states} states>"
