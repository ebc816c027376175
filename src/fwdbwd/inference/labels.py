"""The one reading of states that a user gives for the steps: where they are, and which state each means."""

from collections.abc import Iterable
from itertools import count
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.sequences import UNKNOWN_STATE, Sequences, as_sequences
from fwdbwd.data.values import Coded, Columns, advice_on_several, as_array, is_hashable
from fwdbwd.emissions.alphabet import factorise
from fwdbwd.errors import FwdbwdError, StepError, argument
from fwdbwd.inference.results import Path
from fwdbwd.support.checks import show
from fwdbwd.transitions.sojourns import reachable

States: TypeAlias = str | Iterable[Any] | Sequences | Coded
"""A state for each row, in the table's own order; or the name of a column of them."""


def names_a_column(states: Any, columns: Iterable[Any]) -> bool:
    return isinstance(states, str | int) and states in columns


def set_apart(x: Any, states: Any) -> tuple[Any, Any]:
    """x without the column that `states` may name, so that it is not taken for data; and the states."""
    if not isinstance(states, str | int):
        return x, states
    data = as_sequences(x)
    if not isinstance(table := data.values, Columns):
        return x, states
    if not names_a_column(states, table.columns):
        if isinstance(states, str) and len(states) == len(table):  # a letter for each step
            return x, states
        raise FwdbwdError(f"x has no column {show(states)}; its columns are {show(list(table.columns))}")
    others = {name: cells for name, cells in table.columns.items() if name != states}
    if not others:
        raise FwdbwdError(f"the column {show(states)} holds the states, and none is left to hold the data")
    return data.replace(values=Columns(others, table.inputs)), Sequences.of(
        table.columns[states], data.offsets
    )


def _refuse_another_order(states: Any, data: Sequences) -> None:
    """pandas would match such a column by its index, and we go by position."""
    own = data.origin.index if data.origin else None
    if own is None or not hasattr(states, "reindex") or not len(states) == len(own) == data.offsets[-1]:
        return
    index = states.index[as_array(data.matching("known", np.arange(len(states))))]
    if not index.equals(own) and index.isin(own).all() and own.isin(index).all():
        raise FwdbwdError(
            "known has the index of x in another order; reindex it, or to go by position pass an array"
        )


def labels_in(name: str, states: States, data: Sequences) -> Coded:
    """The label of each step of the data. name: of the argument."""
    given = data.matching(name, states)
    if name == "known":
        _refuse_another_order(states, data)
    is_nested = isinstance(given, np.ndarray) and len(given) and not is_hashable(given[0])
    if is_nested and not (isinstance(states, Iterable) and isinstance(next(iter(states)), tuple)):
        raise FwdbwdError(
            f"{name} holds lists, and not a label for each step; {advice_on_several()}, for x and for {name}"
        )
    try:
        return factorise(given)
    except StepError as error:
        raise data.error_at(error.step, f"in {name}, {error.problem}") from None


def as_indices(name: str, labels: Coded, states: tuple[Any, ...], data: Sequences, gaps: bool = True) -> Path:
    """A label is a state's name, or else its index. gaps: whether some may be missing."""
    by_name = {state: index for index, state in enumerate(states)}
    numbers = range(len(states))
    meant = [by_name.get(label, label if label in numbers else None) for label in labels.symbols]
    for code in (
        code for code, index in enumerate([*meant, UNKNOWN_STATE if gaps else None]) if index is None
    ):
        if (rows := labels.codes == (code if code < len(meant) else -1)).any():
            problem = f"is neither a state's name nor an index from 0 to {len(states) - 1}"
            raise data.error_at(
                int(rows.argmax()), f"{show([*labels.symbols, None][code])} in {name} {problem}"
            )
    indices = [label for label in labels.symbols if label not in by_name]
    both = [label for label in labels.symbols if label in numbers and by_name.get(label, label) != label]
    if indices and both:
        raise FwdbwdError(
            f"in {name}, {indices[0]} can only be an index, and {both[0]} is the name of one state and the "
            f"index of another; give the states by name, as a result's labels are: {show(list(states))}"
        )
    return np.array([*meant, UNKNOWN_STATE], np.intp).take(labels.codes)


def state_indices(name: str, given: States, states: tuple[Any, ...], data: Sequences, gaps: bool) -> Path:
    return as_indices(name, labels_in(name, given, data), states, data, gaps)


def names_for(labels: Coded, n_states: int) -> tuple[Any, ...] | None:
    """Those of a model that has none yet: the labels, then names for the rest. None if they are indices."""
    if all(label in range(n_states) and not isinstance(label, bool) for label in labels.symbols):
        return None
    if (n_others := n_states - len(labels.symbols)) < 0:
        raise FwdbwdError(
            f"{argument('known')} has {len(labels.symbols)} labels, {show(list(labels.symbols))}, and "
            f"{argument('n_states')} is {n_states}"
        )
    spare = (f"other {number}" if number > 1 or n_others > 1 else "other" for number in count(1))
    unused = (name for name in spare if name not in labels.symbols)
    return *labels.symbols, *(next(unused) for _ in range(n_others))


def require_places(labels: Coded, known: Path, allowed: NDArray[np.bool], data: Sequences) -> None:
    """Where only some moves are allowed, the sorted order of the labels must not be a mere guess."""
    if len(set(allowed[~np.eye(len(allowed), dtype=bool)])) < 2:
        return
    rows = np.flatnonzero(known != UNKNOWN_STATE)
    is_move = np.diff(data.offsets.searchsorted(rows, "right")) == 0
    is_possible = reachable(allowed)[known[rows[:-1]], known[rows[1:]]]
    if len(labels.symbols) < len(allowed) or (is_move & ~is_possible).any():
        raise FwdbwdError(
            f"the labels {show(list(labels.symbols))} do not say which state is which in "
            f"{argument('allowed')}; name all {len(allowed)} in their order, with {argument('states')}"
        )
