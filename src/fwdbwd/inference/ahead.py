"""The steps after the data."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from fwdbwd.data.design import Term, design_matrix, feeds_back
from fwdbwd.data.frames import Origin
from fwdbwd.data.lags import lagged_in, pushed
from fwdbwd.data.sequences import Sequences
from fwdbwd.data.values import UNNAMED, Columns, as_array, concatenate
from fwdbwd.emissions.given import LogEvidence
from fwdbwd.engine import jobs
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference import paths, unseen
from fwdbwd.inference.core import Core
from fwdbwd.inference.results import Layout
from fwdbwd.inference.unseen import Unseen
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats, Seed

_MOST_PATHS, _FEWEST_PATHS = 20_000, 1000
_DRAWS = 1 << 24  # over all the steps, as far as those limits allow


class Ahead:
    """core: the engine's. last: the filtered probabilities of each sequence's last row."""

    def __init__(self, core: Core, past: Sequences, last: Floats, steps: Unseen, seed: Seed = 0) -> None:
        self.core = core
        self.steps = steps
        self.n_steps = int(steps.data.lengths.max(initial=1))
        self._last = last
        self._past = past
        self._has_past = past.lengths > 0
        self._seed = checks.generator(seed).integers(2**63)
        self._observed = tuple(steps.table.columns)
        origin = _origin(past, self.n_steps, core.wanted.time is None)
        if origin and (time := core.wanted.time) is not None:
            origin = replace(origin, times=as_array(steps.table.inputs[time]), clock=time, shows_times=True)
        self.layout = Layout(core.states, steps.data.offsets if past.several else None, origin)
        self.first_rows = steps.table[steps.data.first_rows]
        if feeds_back(core.emission.inputs, self._observed):
            design = design_matrix(self.first_rows, core.emission.inputs, len(past))
            if np.isnan(design).any():
                depth = lagged_in(core.wanted.sources)[1]
                raise FwdbwdError(
                    f"an autoregression is forecast from its last {depth} value(s); one is missing"
                )

    @property
    def depends_on_itself(self) -> bool:
        """Whether some step depends on observations that are themselves ahead."""
        return self.n_steps > 1 and feeds_back(self.core.wanted.inputs, self._observed)

    @cached_property
    def _by_filtering(self) -> Floats:
        """With Durations, the last row does not say how long its visit has lasted, so the data goes on."""
        past, ahead = self._past, self.steps.data
        if self.depends_on_itself:
            raise FwdbwdError(
                "with Durations, observations that depend on earlier ones are forecast one step ahead"
            )
        known = (
            past.values[:]
            if isinstance(past.values, Columns)
            else Columns({self._observed[0]: past.values[:]})
        )
        assert isinstance(known, Columns)
        inputs = (
            concatenate([Columns(known.inputs), Columns(self.steps.table.inputs)])
            if known.inputs
            else Columns({})
        )
        owners = np.append(
            np.arange(len(past)).repeat(past.lengths), np.arange(len(past)).repeat(self.n_steps)
        )
        order = np.argsort(owners, kind="stable")
        is_ahead = order >= len(known)
        with past.placing_errors():
            evidence = np.vstack(
                [
                    self.core.evidence(past).rows(0, len(known)),
                    np.zeros((len(ahead.values), self.core.n_states)),
                ]
            )
        assert isinstance(inputs, Columns)
        longer = Sequences.of(
            Columns({UNNAMED: evidence}, inputs.columns)[order], past.offsets + ahead.offsets
        )
        probs = np.empty(evidence.shape)
        chain = self.core.replace(emission=LogEvidence(self.core.n_states), columns=None)
        chain.solve(longer, jobs.Filter(self.core.n_states, probs))
        return probs[is_ahead]

    @cached_property
    def first_probs(self) -> Floats:
        if not self.core.transition.is_markov_chain:
            return self._by_filtering[:: self.n_steps]
        firsts = Sequences.of(self.first_rows, np.arange(len(self._last) + 1))
        return paths.ahead(self.core.dynamics, self._last, self._has_past, firsts)[:, 0]

    @cached_property
    def probs(self) -> Floats:
        """Of the engine's states, (sequences × steps, K)."""
        if not self.core.transition.is_markov_chain:
            return self._by_filtering
        if self.depends_on_itself and feeds_back(self.core.transition.inputs, self._observed):
            probs = self._drawn[0].copy()
            probs[:: self.n_steps] = self.first_probs
            return probs
        return paths.ahead(self.core.dynamics, self._last, self._has_past, self.steps.data).reshape(
            -1, self.core.n_states
        )

    @cached_property
    def _drawn(self) -> tuple[Floats, Floats, dict[int, list[Floats]]]:
        """From simulated paths: each step's share in each state, the values (steps, paths, D), and the
        probabilities of the symbols of each column that has any.
        """
        core = self.core
        n_rows = len(self.steps.table)
        n_paths = int(np.clip(_DRAWS // (n_rows * core.emission.n_columns), _FEWEST_PATHS, _MOST_PATHS))
        shape = n_rows, n_paths, core.emission.n_columns
        checks.fits_in_memory(
            "simulating this forecast", 8.0 * np.prod(shape), "ask for fewer steps or sequences"
        )
        rng = np.random.default_rng(self._seed)
        shares = np.empty((n_rows, core.n_states))
        values = np.empty(shape)
        symbols: dict[int, list[Floats]] = {}
        for sequence, probs in enumerate(self.first_probs):
            first = rng.choice(core.n_states, n_paths, p=probs)
            for number, (states, row) in enumerate(
                unseen.rows_in_turn(core, self.steps, sequence, first, rng), sequence * self.n_steps
            ):
                shares[number] = np.bincount(states, minlength=core.n_states) / n_paths
                values[number] = core.emission.observed(row)
                for column, law in enumerate(core.emission.symbol_laws(row)):
                    if law:
                        symbols.setdefault(column, []).append(
                            law.mixed(np.eye(core.n_states)[states]).mean(axis=0)
                        )
        return shares, values, symbols

    def symbol_probs(self, column: int) -> Floats:
        return np.array(self._drawn[2][column])

    def quantile(self, level: float) -> Floats:
        return np.asarray(np.quantile(self._drawn[1], level, axis=1, method="inverted_cdf"))

    def mean(self) -> Floats:
        """(sequences × steps, D). It is exact unless a formula takes a lag of the observations."""
        terms = tuple(each for each in self.core.wanted.inputs if isinstance(each, Term))
        if feeds_back(terms, self._observed):
            return np.asarray(self._drawn[1].mean(axis=1))
        return np.vstack([self._linear_means(sequence) for sequence in range(len(self._last))])

    def _linear_means(self, sequence: int) -> Floats:
        """A mean is linear in the lags, so it needs only their own means, given each state."""
        core = self.core
        sources = core.wanted.sources
        size = core.n_states
        rows = range(sequence * self.n_steps, (sequence + 1) * self.n_steps)
        before = self.steps.before[sequence : sequence + 1].repeat(size, axis=0)
        means = []
        for number in rows:
            row = self.steps.with_before(number, before, sources)
            if number > rows.start:
                before = self._given_next_state(before, self.probs[number - 1], row)
                row = self.steps.with_before(number, before, sources)
            laws = core.emission.laws(row)
            by_state = np.column_stack(
                [law.mixed_mean(np.eye(size)) if law else np.full(size, np.nan) for law in laws]
            )
            weights = np.broadcast_to(self.probs[number], (size, size))
            means.append(
                [
                    self.probs[number] @ own if not law or law.mean().ndim > 1 else law.mixed_mean(weights)[0]
                    for law, own in zip(laws, by_state.T, strict=True)
                ]
            )
            columns = (
                {UNNAMED: by_state}
                if self._observed == (UNNAMED,)
                else dict(zip(self._observed, by_state.T, strict=True))
            )
            before = pushed(before, Columns(columns, row.inputs), sources)
        return np.array(means)

    def _given_next_state(self, before: Floats, probs: Floats, row: Columns) -> Floats:
        transition = self.core.transition
        graph = transition.graph
        flows = (
            probs[graph.sources] * transition.weights(design_matrix(row[:1], transition.inputs, 1)).plain[0]
        )
        sums = np.zeros_like(before)
        np.add.at(sums, graph.targets, flows[:, None, None] * before[graph.sources])
        return np.asarray(
            sums / np.bincount(graph.targets, flows, graph.n_states).clip(1e-300)[:, None, None]
        )


def _origin(past: Sequences, n_steps: int, on_a_grid: bool) -> Origin | None:
    """With the times of the steps ahead, if the data's can be carried on."""
    if not past.origin:
        return None
    origin = Origin(past.origin.library, by=past.origin.by, names=past.origin.names)
    if (
        past.origin.times is None
        or not on_a_grid
        or not past.lengths.all()
        or (past.origin.clock is None and past.origin.times is not past.origin.index)
    ):
        return origin
    from fwdbwd.data.calendars import carried_on

    times = carried_on(past.origin.times, past.offsets, n_steps, past.origin.clock is None)
    return (
        origin if times is None else replace(origin, times=times, clock=past.origin.clock, shows_times=True)
    )
