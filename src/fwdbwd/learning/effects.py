"""What a fitted model says at given covariates, with intervals."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fwdbwd.data.design import (
    Inputs,
    coding_of,
    covariates_in,
    design_at,
    require_covariates,
    steady,
    warn_of_strangers,
)
from fwdbwd.data.frames import make_frame
from fwdbwd.data.sequences import OneSequence, as_sequences
from fwdbwd.data.times import as_dates
from fwdbwd.data.values import UNNAMED, Columns, as_array, as_quantities, as_values, objects
from fwdbwd.emissions.base import emissions_in
from fwdbwd.emissions.independent import joint_inputs
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.learning.information import Summary
from fwdbwd.parameters.declarations import Key
from fwdbwd.parameters.domains import Link
from fwdbwd.parameters.part import parts_of
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_OWN_COLUMNS = "state", "cluster", "from", "to", "entry", "estimate", "se", "lower", "upper", "note", "errors"


class Predictable(NamedTuple):
    """values(model, table, **options) has an axis for the table's rows, then one or two for the states."""

    values: Callable[..., Floats]
    inputs: Inputs
    link: Link
    entries: Sequence[Any] | None = None  # names for a further axis, if that is not the states'


def _of_transition(name: str, model: Core, table: Columns, **options: Any) -> Floats:
    predicted = model.transition.predictions()[name]
    takes = list(inspect.signature(predicted.function).parameters)[1:]
    if set(options) - set(takes):
        raise FwdbwdError(f"{name} takes {', '.join(takes) or 'no further argument'}")
    return predicted.at(table, **options)


def _of_start(model: Core, table: Columns) -> Floats:
    return np.exp(model.dynamics.log_origins(design_at(table, model.dynamics.first_names)))


def _of_parameter(path: Key, name: str, model: Core, table: Columns) -> Floats:
    """With NaN for the states whose family has no such parameter."""
    part = model.emission
    states = np.arange(model.n_states)
    for child in path:
        states = states[part.states_of.get(child, slice(None))]
        part = part.children()[child]
    own = part.predictions()[name].at(table)
    values = np.full((len(own), model.n_states, *own.shape[2:]), np.nan)
    values[:, states] = own
    return values


def _of_any_family(each: list[Predictable], model: Core, table: Columns) -> Floats:
    return np.asarray(np.fmax.reduce(np.broadcast_arrays(*(own.values(model, table) for own in each))))


def _of_mean(column: int, model: Core, table: Columns) -> Floats:
    emission = model.emission
    names = emission.column_names
    if names:
        emission = emission.children()[names[column]]
        table = Columns({names[column]: table.columns[names[column]]}, table.inputs)
    design_at(table, emission.inputs)
    law = emission.laws(table if emission.inputs else None)[0 if names else column]
    if law is None:
        raise FwdbwdError("a mean needs observations that are numbers")
    return np.atleast_2d(law.mean())


def _of_emission(model: Core) -> dict[str, Predictable]:
    by_name: dict[str, list[Predictable]] = {}
    for path, prefix, part in emissions_in(model.emission):
        entries = getattr(part.without_formulas, "symbols", None) or model.columns or ()
        for name, value in part.predictions().items():
            by_name.setdefault(prefix + name, []).append(
                Predictable(partial(_of_parameter, path, name), value.inputs, value.link, entries)
            )
    found = {
        name: each[0]._replace(
            values=partial(_of_any_family, each), inputs=tuple(term for own in each for term in own.inputs)
        )
        for name, each in by_name.items()
    }
    emission = model.emission
    columns = model.wanted.columns or range(1, emission.n_columns + 1)
    for number, column in enumerate(columns):
        own = emission.children()[column] if emission.column_names else emission
        inputs = joint_inputs({column: own.inputs}) if emission.column_names else own.inputs
        name = f"{column}.mean" if len(columns) > 1 or emission.column_names else "mean"
        found[name] = Predictable(partial(_of_mean, number), inputs, Link.IDENTITY)
    return found


def _with_start(name: str, model: Core, table: Columns) -> Floats:
    return model.start.predictions(model.transition)[name].at(table)


def predictable(model: Core, what: str) -> Predictable:
    transition = model.transition
    known = {}
    if not model.start.reads_evidence:
        known["initial"] = Predictable(_of_start, model.dynamics.first_names, Link.LOGIT)
    if not transition.is_by_move_number:
        for name, own in transition.predictions().items():
            known[name] = Predictable(partial(_of_transition, name), own.inputs, own.link)
    for name, own in model.start.predictions(transition).items():
        known[name] = Predictable(partial(_with_start, name), own.inputs, own.link)
    known = _of_emission(model) | known
    checks.one_of("what", what, *known)
    return known[what]


def typical(model: Core, inputs: Inputs, name: Any, sample: dict[Any, Any]) -> Any:
    """A covariate's reference level, or else its mean."""
    coding = coding_of(inputs)
    if coding and (levels := coding.levels_of(name)):
        return levels[0]
    mean = float(
        np.nanmean(as_quantities(as_dates(sample[name], bool(coding and coding.has_dates_in(name)))))
    )
    is_trials = any(getattr(part, "trials", None) == name for _, _, part in parts_of(model.emission))
    return round(mean) if is_trials else mean


def _defaults(
    model: Core, what: str, inputs: Inputs, given: set[Any], sample: Callable[[], dict[Any, Any]]
) -> dict[Any, Any]:
    """For the covariates that are not given. Groups need none, and a name that is unknown may be a slip."""
    needed = [name for name in covariates_in(inputs) if name not in given and name not in model.wanted.groups]
    if not needed:
        return {}
    if model.wanted.time in needed or given - {*model.wanted.named, UNNAMED}:
        raise FwdbwdError(f"{what} depends on {checks.show(needed)}; give their values as at=")
    data = sample()
    return {name: typical(model, inputs, name, data) for name in needed}


def predict(
    model: Core,
    summarised: Callable[[Callable[[Core], Floats], Link, float], Summary],
    n_copies: int,
    what: str,
    at: OneSequence | None,
    level: float,
    options: dict[str, Any],
    kind: str,
    sample: Callable[[], dict[Any, Any]],
) -> Any:
    """n_copies: of the prediction, that summarising it takes. kind: of the errors, unless the usual."""
    wanted = predictable(model, what)
    # A total has no end, so the only time that it may need is its start.
    start = {model.wanted.time: options["since"]} if what == "total" and "since" in options else {}
    if options and what not in model.transition.predictions():
        raise FwdbwdError(f"{what} takes no further argument")
    given = as_sequences(_as_columns(at))
    n_rows = len(given.values)
    own = given.values.columns if isinstance(given.values, Columns) else {UNNAMED: given.values}
    usual = _defaults(model, what, wanted.inputs, {*own, *start}, sample)
    others = {name: as_values([value] * n_rows) for name, value in (start | usual).items()}
    table = steady(Columns(own | others), wanted.inputs, model.wanted.columns)
    if named := own.keys() & model.wanted.groups:
        warn_of_strangers(
            require_covariates(given.values, model.wanted.groups),
            tuple(each for each in wanted.inputs if named & set(covariates_in((each,)))),
        )

    def values_of(model: Core) -> Floats:
        values = wanted.values(model, table, **options)
        return np.broadcast_to(values, (n_rows, *values.shape[1:]))

    estimates = values_of(model)
    checks.fits_in_memory("this prediction", 24.0 * estimates.size * n_copies, "give fewer rows")
    values, se, lower, upper, notes = summarised(lambda model: values_of(model).ravel(), wanted.link, level)
    is_fixed = notes == "fixed"
    rows, states, *further = np.indices(estimates.shape).reshape(estimates.ndim, -1)
    shown = given.values.columns if isinstance(given.values, Columns) and at is not None else {}
    shown = shown | {name: others[name] for name in usual}
    columns = {
        f"at_{name}" if name in _OWN_COLUMNS else name: as_array(cells)[rows] for name, cells in shown.items()
    }
    names = objects(model.states)
    if what == "membership":
        columns["cluster"] = states
    elif further and wanted.entries is None:
        columns |= {"from": names[states], "to": names[further[0]]}
    else:
        columns["state"] = names[states]
        if further:
            size, entries = estimates.shape[2], wanted.entries or ()
            columns["entry"] = objects(entries if len(entries) == size else range(size))[further[0]]
    columns |= {
        "estimate": values,
        "se": np.where(is_fixed, 0, se),
        "lower": np.where(is_fixed, estimates.ravel(), lower),
        "upper": np.where(is_fixed, estimates.ravel(), upper),
        "note": notes,
    }
    if kind:
        columns["errors"] = np.full(len(values), kind, object)
    kept = ~np.isnan(estimates.ravel())
    return make_frame(
        {name: cells[kept] for name, cells in columns.items()}, given.origin.library if given.origin else None
    )


def _as_columns(at: Any) -> Any:
    """In a dict, a single value stands for every row."""
    if at is None:
        return np.zeros(1)
    if not isinstance(at, dict):
        return at
    n_rows = max((len(cells) for cells in at.values() if np.ndim(cells)), default=1)
    return {name: cells if np.ndim(cells) else [cells] * n_rows for name, cells in at.items()} or np.zeros(1)
