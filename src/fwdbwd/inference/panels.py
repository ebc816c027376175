"""Many sequences as a whole: their clusters, and the states' shares at each step."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from fwdbwd.data.frames import FILLED, Origin, make_frame
from fwdbwd.data.sequences import Sequences
from fwdbwd.data.values import UNNAMED, Columns, as_array, as_columns, missing_rows, objects
from fwdbwd.emissions.given import LogEvidence
from fwdbwd.engine import jobs
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.clusters import Clusters


def smoothed(core: Core, data: Sequences) -> Floats:
    probs = np.empty((len(data.values), core.n_states))
    core.infer(data, jobs.Smooth(core.n_states, probs))
    return probs


def cluster_columns(core: Core, data: Sequences) -> dict[str, Any]:
    if not isinstance(clusters := core.start, Clusters):
        raise FwdbwdError("membership needs a mixture of chains, as fit(x, n_states, clusters=2) gives")
    if not data.lengths.all():
        raise FwdbwdError(f"sequence {data.lengths.argmin()} is empty, and so in no cluster")
    probs = clusters.by_cluster(smoothed(core, data)[data.first_rows])
    return {"cluster": probs.argmax(axis=1)} | {f"p_{number}": own for number, own in enumerate(probs.T)}


def membership(core: Core, data: Sequences) -> Any:
    origin = data.origin
    keys = [origin.keys_of(number) for number in range(len(data))] if origin and origin.by else []
    names = (
        {name: [own[name] for own in keys] for name in keys[0]} if keys else {"sequence": range(len(data))}
    )
    columns = {name: np.array(cells) for name, cells in names.items()} | cluster_columns(core, data)
    return make_frame(columns, origin.library if origin else None)


def unobserved(core: Core, data: Sequences) -> tuple[Core, Sequences]:
    """A chain and evidence that know only the lengths, the covariates, and a start that is given."""
    evidence = np.zeros((len(data.values), core.n_states))
    if core.start.reads_evidence:
        evidence[data.first_rows] = core.emission.evidence(core.observations(data.values[data.first_rows]))
    inputs = data.values.inputs if isinstance(data.values, Columns) else {}
    chain = core.replace(emission=LogEvidence(core.n_states), columns=None)
    return chain, Sequences.of(Columns({UNNAMED: evidence}, inputs), data.offsets)


def steps_of(data: Sequences) -> tuple[Any, Any, Indices]:
    """The name and values of the time, and each row's step. A clock labels the steps if all agree on it."""
    steps = np.arange(len(data.values)) - data.offsets[:-1].repeat(data.lengths)
    numbers, origin = np.arange(data.lengths.max()), data.origin or Origin()
    if origin.clock is None:
        return "step", numbers, steps
    times, is_own = (
        np.asarray(origin.times),
        np.ones(len(steps), bool) if origin.rows is None else origin.rows != FILLED,
    )
    found, firsts = np.unique(steps[is_own], return_index=True)
    labels = times[is_own][firsts]
    if len(found) == len(numbers) and (labels[steps] == times)[is_own].all():
        return origin.clock, labels, steps
    return "step", numbers, steps


def _values_of(table: Sequences, name: Hashable) -> tuple[Any, Indices]:
    """The distinct values of a column, and each row's among them, or -1 if it has none."""
    cells = as_array(as_columns(table.values, (name,)).columns[name][:])
    codes, is_known = np.full(len(cells), -1), ~missing_rows(cells)
    values, codes[is_known] = np.unique(cells[is_known], return_inverse=True)
    return values, codes


def totals(values: Floats, codes: Indices, size: int) -> Floats:
    """(size, K): the sums of the rows that have each code."""
    return np.column_stack([np.bincount(codes + 1, own, size + 1)[1:] for own in values.T])


def prevalence_table(core: Core, data: Sequences, times: Any, observed: Floats, expected: Floats) -> Any:
    """expected: counts that are yet to be scaled to as many subjects as were observed."""
    counted = observed.sum(axis=1, keepdims=True)
    with np.errstate(invalid="ignore"):
        shares = observed / counted, expected / expected.sum(axis=1, keepdims=True)
    columns = {
        "time": times.repeat(core.n_states),
        "state": np.tile(objects(core.states), len(times)),
        "observed": observed.ravel(),
        "expected": np.nan_to_num(shares[1] * counted).ravel(),
        "observed_share": shares[0].ravel(),
        "expected_share": shares[1].ravel(),
    }
    return make_frame(columns, data.origin.library if data.origin else None)


def prevalence(core: Core, table: Sequences, times: Any) -> Any:
    """In discrete time. table: with the columns that the model does not read."""
    data = core.read(table)
    if isinstance(times, str):
        shown, codes = _values_of(table, times)
    else:
        _, shown, codes = steps_of(data)
    weights = 1 if data.weights is None else data.weights.repeat(data.lengths)[:, None]
    observed, expected = (
        totals(smoothed(*each) * weights, codes, len(shown))
        for each in ((core, data), unobserved(core, data))
    )
    kept: Any = slice(None)
    if not isinstance(times, str | None):
        asked = np.ravel(times)
        matches = (asked.astype(shown.dtype) if shown.dtype.kind == "M" else asked)[:, None] == shown
        if not matches.any(axis=1).all():
            raise FwdbwdError(
                f"times has {checks.show(asked[matches.any(axis=1).argmin()])}, which is no step of the "
                f"data; those go from {shown[0]} to {shown[-1]}"
            )
        kept = matches.argmax(axis=1)
    return prevalence_table(core, data, shown[kept], observed[kept], expected[kept])
