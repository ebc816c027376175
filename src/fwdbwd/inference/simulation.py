"""Drawing states and observations: one sequence, or a panel with the lengths and covariates of some data."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fwdbwd.data.design import require_covariates
from fwdbwd.data.frames import Origin
from fwdbwd.data.reading import completed
from fwdbwd.data.sequences import OneSequence, Sequences, offsets_of, rows_of
from fwdbwd.data.values import UNNAMED, Columns, Values, as_array, as_values, concatenate
from fwdbwd.engine import jobs
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference import unseen
from fwdbwd.inference.core import Core
from fwdbwd.inference.panels import unobserved
from fwdbwd.inference.results import Layout, Simulation
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.starts import Vector

_CELLS_AT_ONCE = 1 << 20
Drawn = tuple[Indices, Any]
"""The states, and the observations."""


def _result(core: Core, drawn: Drawn, table: Any, layout: Layout, observed: Any = None) -> Simulation:
    """It keeps the table's other columns, or only the covariates if the observed ones are not known."""
    given = table.inputs | table.columns if isinstance(table, Columns) else {}
    names = core.wanted.columns or observed
    kept = (
        [name for name in given if isinstance(name, str) and name not in names]
        if names
        else (*(layout.origin.by if layout.origin else ()), *core.wanted.covariates)
    )
    return Simulation(*drawn, layout, names, {name: given[name] for name in kept if name in given})


def _one(core: Core, length: int, covariates: OneSequence | None, rng: np.random.Generator) -> Drawn:
    if core.start.reads_evidence and length:
        core = unseen.started_as_in(core, covariates)
    steps = unseen.from_the_start(core, covariates, length)
    if unseen.is_drawn_row_by_row(core):
        return unseen.simulated(core.joint, steps, rng)
    states = core.dynamics.random_path(core.transition.prepared(steps.data, core.initial_time), rng)
    return states, core.emission.sample(states, rng, steps.known(len(states)))


def one(core: Core, length: int, covariates: OneSequence | None, rng: np.random.Generator) -> Simulation:
    checks.fits_in_memory(f"simulating {length} steps", 40 * length, "simulate several shorter sequences")
    drawn = _one(core, length, covariates, rng)
    table = None if covariates is None else as_values(covariates)[: len(drawn[0])]
    return _result(core, drawn, table, Layout(core.states))


def _starts_of_groups(core: Core, data: Sequences, rng: np.random.Generator) -> Floats | None:
    """If sequences go together, their starts within a cluster that is drawn for each group."""
    start, groups = core.start, core.start.groups(data)
    if groups is None:
        return None
    probs = np.exp(core.dynamics.log_origins(core.dynamics.first_inputs(data, data.first_rows)))
    probs = np.broadcast_to(probs, (len(groups), core.n_states))
    return start.drawn_together(probs, groups, lambda chances: unseen.drawn_from(chances, rng))


def _paths(core: Core, data: Sequences, n: int, rng: np.random.Generator) -> Indices:
    """Those of the posterior when nothing has been observed, for all the sequences in one pass."""
    (chain, blank), drawn = unobserved(core, data), np.empty((n, len(data.values)), np.intp)
    if (starts := _starts_of_groups(core, data, rng)) is not None:
        evidence: Any = blank.values.columns[UNNAMED]  # type: ignore[union-attr]
        evidence[data.first_rows] = np.where(starts > 0, 0, -np.inf)
    chain.solve(blank, jobs.Sample(drawn, rng))
    return drawn


def _each_in_turn(core: Core, data: Sequences, rng: np.random.Generator) -> Iterator[Drawn]:
    starts, table = _starts_of_groups(core, data, rng), data.values
    given = (
        table.columns | require_covariates(table, core.wanted.covariates)
        if isinstance(table, Columns)
        else {}
    )
    for place, number in enumerate(np.flatnonzero(data.lengths).tolist()):
        rows = rows_of(data.offsets, number)
        own = core if starts is None else core.replace(start=Vector(starts[place]))
        yield _one(
            own, rows.stop - rows.start, {name: cells[rows] for name, cells in given.items()} or None, rng
        )


def _joined(each: list[Drawn]) -> Drawn:
    states, parts = zip(*each, strict=True)
    if parts[0] is None:
        return np.concatenate(states), None
    values: Values = concatenate(list(map(as_values, parts)))
    return np.concatenate(states), values.columns if isinstance(values, Columns) else as_array(values)


def replicates(core: Core, data: Sequences, n: int, rng: np.random.Generator) -> Iterator[Drawn]:
    """With the lengths and covariates of data that the model has read."""
    if core.feeds_back or core.emission.memory:
        yield from (_joined(list(_each_in_turn(core, data, rng))) for _ in range(n))
        return
    x = core.observations(data.values[:])
    size = _CELLS_AT_ONCE // len(data.values) + 1 if core.start.groups(data) is None else 1
    for done in range(0, n, size):
        for states in _paths(core, data, min(size, n - done), rng):
            yield states, core.emission.sample(states, rng, x)


def template(lengths: Any, covariates: OneSequence | None) -> Sequences:
    if isinstance(lengths, Sequences):
        if covariates is not None:
            raise FwdbwdError(
                "a Sequences brings its own covariates; with covariates=, give a list of lengths"
            )
        return lengths
    sizes = checks.non_negative("length", list(lengths), 1)
    checks.fits_in_memory(f"simulating {sizes.sum():,.0f} steps", 40 * sizes.sum(), "simulate fewer")
    return Sequences.from_lengths(np.zeros(int(sizes.sum())) if covariates is None else covariates, sizes)


def panel(core: Core, like: Sequences, rng: np.random.Generator) -> Simulation:
    """like: which need not hold any observations, unless the start is given."""
    if not len(like.values):
        raise FwdbwdError("a panel to simulate needs a sequence with at least one step")
    like, lengths = completed(like, core.wanted), like.lengths
    with like.placing_errors():
        data = core.read(like) if core.start.reads_evidence else unseen.like(core, like)
    core.start.require_suited_data(data)
    if core.transition.final is None and not (core.transition.scores_times or core.feeds_back):
        drawn = next(replicates(core, data, 1, rng))
    else:
        each = list(_each_in_turn(core, data, rng))
        drawn, lengths[lengths > 0] = _joined(each), [len(states) for states, _ in each]
    offsets, known = offsets_of(lengths), like.origin or Origin()
    rows = np.arange(offsets[-1]) + np.repeat(like.offsets[:-1] - offsets[:-1], lengths)
    table: Any = like.values[rows] if isinstance(like.values, Columns) else None
    if known.rows is None or table is None:
        layout = Layout(core.states, offsets, Origin(known.library))
    else:
        keys = {
            name: as_array(as_values([known.keys_of(own)[name] for own in range(len(like))])).repeat(lengths)
            for name in known.by
        }
        table = Columns(table.columns, keys | table.inputs)
        layout = Layout(core.states, offsets, replace(known, frames=None).taken(rows))
    return _result(core, drawn, table, layout, known.observed)
