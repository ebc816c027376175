"""Steps that have no observations yet, and drawing them a row at a time where each depends on the last."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fwdbwd.data.design import (
    Term,
    covariates_in,
    design_matrix,
    feeds_back,
    require_covariates,
    warn_of_strangers,
)
from fwdbwd.data.lags import Lag, lagged_in, last_values, pushed, with_lags
from fwdbwd.data.sequences import OneSequence, Sequences
from fwdbwd.data.times import Flag
from fwdbwd.data.values import (
    UNNAMED,
    Columns,
    Values,
    as_array,
    as_columns,
    as_values,
    concatenate,
    missing_rows,
)
from fwdbwd.errors import FwdbwdError, StepError, argument
from fwdbwd.inference.core import Core
from fwdbwd.parameters.declarations import Indices
from fwdbwd.parameters.part import parts_of
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.base import NO_COVARIATES, require_numbers
from fwdbwd.transitions.starts import Vector


class Unseen(NamedTuple):
    """Sequences that are all as long. before: what their lags reach back to, as last_values gives it."""

    data: Sequences
    before: Floats

    @property
    def table(self) -> Columns:
        assert isinstance(self.data.values, Columns)
        return self.data.values

    def known(self, n_rows: int) -> Columns:
        """The first rows, without the lags of their own observations."""
        table = self.table[:n_rows]
        inputs = table.inputs.items()
        return Columns(
            table.columns,
            {
                name: each
                for name, each in inputs
                if not (isinstance(name, Lag) and name.column in table.columns)
            },
        )

    def with_before(self, row: int, before: Floats, sources: tuple[Any, ...]) -> Columns:
        """Copies of one row, each after other values."""
        table = self.table
        plain = Columns(
            table.columns, {name: each for name, each in table.inputs.items() if not isinstance(name, Lag)}
        )
        return with_lags(plain[np.full(len(before), row)], sources, np.arange(len(before) + 1), before)[:]


def covariates_ahead(core: Core, with_start: bool) -> tuple[Any, ...]:
    """Those that a user must give for steps that are yet to be seen."""
    inputs = (*core.start.inputs * with_start, *core.transition.covariates, *core.emission.inputs)
    names = covariates_in(tuple(each for each in inputs if not isinstance(each, Flag)), core.wanted.columns)
    return tuple(name for name in names if name not in core.wanted.groups)


def _blank(
    core: Core,
    names: tuple[Any, ...],
    name: str,
    table: OneSequence | None,
    n_rows: int,
    with_start: bool = True,
    before: Floats | None = None,
) -> Columns:
    """Rows with nothing observed, and their covariates from the table."""
    wanted = covariates_ahead(core, with_start)
    unused: dict[Any, Any] = {
        name: np.full(n_rows, np.nan) for name in core.wanted.covariates if name not in wanted
    }
    covariates = {}
    if wanted:
        if table is None:
            raise FwdbwdError(
                f"the model depends on {checks.show(list(wanted))}; give their values as {argument(name)}"
            )
        values = as_values(table)
        covariates = core.wanted.read_in(require_covariates(values, wanted), before)
        if len(values) != n_rows:
            raise FwdbwdError(
                f"{argument(name)} has {len(values)} rows; it must have {n_rows}, one for each step"
            )
    if isinstance(given := None if table is None else as_values(table), Columns) and len(given) == n_rows:
        groups = unused.keys() & core.wanted.groups & given.columns.keys()
        unused |= {name: given.columns[name] for name in groups}
    width = core.emission.n_columns
    shape = (n_rows, width) if names == (UNNAMED,) and width > 1 else (n_rows,)
    return Columns(dict.fromkeys(names, np.broadcast_to(np.nan, shape)), covariates | unused)


def _with_lags(core: Core, table: Columns, offsets: Indices, before: Floats) -> Unseen:
    return Unseen(
        Sequences.of(with_lags(table, core.wanted.sources, offsets, before)[:], offsets).replace(
            several=False
        ),
        before,
    )


def in_order_of(names: Sequence[Any], owners: list[Any], by: Sequence[Any]) -> Indices:
    """The order of the rows of `future` that puts the sequences as the data has them."""
    number_of = {name: number for number, name in enumerate(names)}
    numbers = np.array([number_of.get(owner, -1) for owner in owners], np.intp)
    if (numbers < 0).any() or np.ptp(np.bincount(numbers, minlength=max(len(names), 1))):
        keys = " and ".join(map(checks.show, by))
        raise FwdbwdError(
            f"{argument('future')} must have as many rows for each {keys} of the data, and no others"
        )
    return np.argsort(numbers, kind="stable")


def after(core: Core, past: Sequences, future: OneSequence | None, n_steps: int) -> Unseen:
    names = (
        tuple(past.values.columns) if isinstance(past.values, Columns) else core.wanted.columns or (UNNAMED,)
    )
    given: Any = None if future is None else as_values(future)
    origin = past.origin
    if origin and origin.names and isinstance(given, Columns) and set(origin.by) & set(given.columns):
        owners = zip(
            *(as_array(cells).tolist() for cells in as_columns(given, origin.by).columns.values()),
            strict=True,
        )
        own = [tuple(origin.keys_of(sequence).values()) for sequence in range(len(past))]
        future = given[in_order_of(own, list(owners), origin.by)]
    sources = core.wanted.sources
    before = np.empty((len(past), 0, 0))
    if lagged_in(sources)[1]:
        assert isinstance(past.values, Columns)
        before = last_values(past.values, sources, past.offsets)
    table = _blank(core, names, "future", future, len(past) * n_steps, not past.lengths.all(), before)
    for name in core.wanted.groups:
        if missing_rows(table.inputs[name]).all() and past.lengths.all():  # a subject goes on being itself
            table.inputs[name] = require_covariates(past.values, (name,))[name][
                past.last_rows.repeat(n_steps)
            ]
    return _with_lags(core, table, n_steps * np.arange(len(past) + 1), before)


def from_the_start(core: Core, covariates: OneSequence | None, length: int) -> Unseen:
    """Before it, covariates stand at their first values and observations at 0."""
    table = _blank(core, core.wanted.columns or (UNNAMED,), "covariates", covariates, length)
    lagged, depth = lagged_in(core.wanted.sources)
    before = np.zeros((1, depth, len(lagged)))
    if depth and length:
        first = with_lags(table[:1], core.wanted.sources, np.arange(2))[:]
        before[:] = np.nan_to_num(pushed(before[:, :1], first, core.wanted.sources))
    return _with_lags(core, table, np.array([0, length]), before)


def like(core: Core, data: Sequences) -> Sequences:
    """Sequences with the same lengths and covariates, and nothing observed."""
    values = data.values
    table = Columns(values.columns | values.inputs) if isinstance(values, Columns) else None
    blank = _blank(core, core.wanted.columns or (UNNAMED,), "covariates", table, len(values))
    warn_of_strangers(blank.inputs, core.wanted.inputs)
    lagged = with_lags(blank, core.wanted.sources, np.asarray(data.offsets))
    return core.transition.prepared(Sequences.of(lagged, data.offsets), core.initial_time)


def started_as_in(core: Core, table: OneSequence | None) -> Core:
    """For a start that is given: the model that starts in the state that the table's first row tells."""
    values = None if table is None else as_values(table)
    names = core.wanted.columns
    if not (names and isinstance(values, Columns) and set(names) <= values.columns.keys()):
        raise FwdbwdError(
            'with initial="given" the model does not say where to start; give a first observation among the '
            "covariates, or give the model a start, as in hmm.replace(initial=[1, 0, 0])"
        )
    first = core.read(values[:1])
    possible = core.dynamics.log_origin_of(first) > -np.inf
    return core.replace(start=Vector(possible / max(possible.sum(), 1)))


def is_drawn_row_by_row(core: Core) -> bool:
    """A regression carries its own lags on, unless it has only some of the states."""
    wanted = core.wanted
    if any(part.states_of for _, _, part in parts_of(core.emission)):
        return feeds_back(wanted.inputs, wanted.columns)
    return feeds_back(tuple(each for each in wanted.inputs if isinstance(each, Term)), wanted.columns)


def drawn_from(probs: Floats, rng: np.random.Generator) -> Indices:
    """A column for each row, whose numbers need not sum to 1."""
    sums = probs.cumsum(axis=1)
    return np.asarray((sums <= rng.random((len(sums), 1)) * sums[:, -1:]).sum(axis=1))


def _moved(core: Core, states: Indices, row: Columns, rng: np.random.Generator) -> Indices:
    transition = core.transition
    graph = transition.graph
    inputs = NO_COVARIATES
    if transition.varies:
        inputs = require_numbers(design_matrix(row, transition.inputs, len(row)), transition.inputs)
    weights = np.broadcast_to(transition.weights(inputs).plain, (len(states), graph.n_links))
    starts = graph.outgoing.starts.astype(np.intp)
    places = starts[states, None] + np.arange(np.diff(starts).max())
    links = graph.by_source[places.clip(max=graph.n_links - 1)]
    paths = np.arange(len(states))
    chosen = drawn_from(weights[paths[:, None], links] * (places < starts[states + 1, None]), rng)
    return np.asarray(graph.targets[links[paths, chosen]])


def rows_in_turn(
    core: Core, steps: Unseen, sequence: int, first_states: Indices, rng: np.random.Generator
) -> Iterator[tuple[Indices, Columns]]:
    """Many paths through one sequence, from their states in its first row: each row's states and values."""
    if core.transition.final is not None or core.transition.is_by_move_number:
        raise FwdbwdError(
            "steps that depend on earlier observations cannot be drawn with stop probabilities, or with a "
            "matrix for each step"
        )
    sources = core.wanted.sources
    before = steps.before[sequence : sequence + 1].repeat(len(first_states), axis=0)
    states = first_states
    start, stop = steps.data.offsets[sequence : sequence + 2]
    for number in range(start, stop):
        row = steps.with_before(number, before, sources)
        try:
            if number > start:
                states = _moved(core, states, row, rng)
            drawn = core.emission.sample(states, rng, row)
        except StepError as error:
            raise StepError(error.problem, number - start) from None
        if not isinstance(drawn, dict):
            names = list(row.columns)
            drawn = {names[0]: drawn} if len(names) == 1 else dict(zip(names, drawn.T, strict=True))
        row = Columns(drawn, row.inputs)
        before = pushed(before, row, sources)
        yield states, row


def simulated(core: Core, steps: Unseen, rng: np.random.Generator) -> tuple[Indices, Any]:
    """One sequence: the user's states, and the observations."""
    if not len(steps.table):
        return np.empty(0, np.intp), np.empty(0)
    first = drawn_from(np.exp(core.dynamics.log_starts_of(steps.data)), rng)
    states, rows = zip(*rows_in_turn(core, steps, 0, first, rng), strict=True)
    values: Values = concatenate([Columns(row.columns) for row in rows])
    assert isinstance(values, Columns)
    own = np.concatenate(states) // (core.n_states // len(core.states))
    return own, values.columns if core.emission.column_names else as_array(values)
